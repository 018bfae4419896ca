use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Arc, Mutex};

use protocol_tests::workload::numbers_in;
use protocol_tests::{Context, eventually, kafka_scenarios};
use rustix::process::Signal;

use crate::{numbers, run, start};

kafka_scenarios! {
    alone records_pass_through_the_command_while_a_broker_and_a_member_are_killed;
    shared the_demo_runs_on_a_real_cluster;
    shared a_compressible_backlog_is_not_decompressed_ahead;
}

async fn records_pass_through_the_command_while_a_broker_and_a_member_are_killed(cx: &Context) {
    let (seeds, topic) = (cx.seeds().join(","), cx.name());
    run(&seeds, &format!("topics create {topic} --partitions 3 --replication-factor 3"), "");
    // Which member printed which number.
    let printed = Arc::new(Mutex::new(Vec::<(usize, u64)>::new()));
    let mut members = [0, 1, 2].map(|id| {
        let (member, lines) =
            start(&seeds, &format!("consume -t {topic} -g {topic} -X session.timeout.ms=10000"));
        let printed = printed.clone();
        std::thread::spawn(move || {
            lines
                .for_each(|line| printed.lock().unwrap().push((id, line.unwrap().parse().unwrap())))
        });
        member
    });
    let (mut producer, _) = start(&seeds, &format!("produce -t {topic} -z lz4"));
    let (mut input, mut sent) = (producer.0.stdin.take().unwrap(), 0);
    let mut send = |count| {
        input.write_all(numbers(sent..sent + count).as_bytes()).unwrap();
        sent += count;
        sent
    };
    eventually("every member to have work", || {
        send(1000);
        let busy: BTreeSet<_> = printed.lock().unwrap().iter().map(|(id, _)| *id).collect();
        std::future::ready((busy.len() == 3).then_some(()))
    })
    .await;

    send(20_000);
    cx.kill(cx.probe.leader(&topic, 0).await);
    members[0].signal(Signal::KILL);
    let total = send(20_000);
    drop(input);
    assert!(producer.0.wait().unwrap().success());
    let distinct =
        || printed.lock().unwrap().iter().map(|(_, number)| *number).collect::<BTreeSet<_>>();
    eventually("every record", || async { (distinct().len() as u64 == total).then_some(()) }).await;
    for member in &mut members[1..] {
        member.signal(Signal::TERM);
        assert!(member.0.wait().unwrap().success());
    }
    assert_eq!(run(&seeds, &format!("consume -t {topic} -g {topic} -e"), ""), "");
    let mut logged = numbers_in(&cx.probe.records(&topic).await);
    logged.sort();
    assert!(logged.into_iter().eq(0..total));
}

async fn the_demo_runs_on_a_real_cluster(cx: &Context) {
    let output = run(&cx.seeds().join(","), "demo", "");
    assert!(output.contains("killed a member") && output.contains("lost 0"), "{output}");
}

async fn a_compressible_backlog_is_not_decompressed_ahead(cx: &Context) {
    let (seeds, topic) = (cx.seeds().join(","), cx.topic(30).await);
    // 400 MB that compress to about 2, so that all of it is fetched at once.
    run(&seeds, &format!("perf produce -t {topic} --count 4000 --size 100000 -z lz4"), "");
    let (consumer, mut lines) = start(&seeds, &format!("consume -t {topic}"));
    assert!(lines.by_ref().take(4000).all(|line| line.unwrap().len() == 100_000));
    let status = std::fs::read_to_string(format!("/proc/{}/status", consumer.0.id())).unwrap();
    let peak_kib: u64 =
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak_kib < 80 << 10, "the peak was {peak_kib} KiB");
}
