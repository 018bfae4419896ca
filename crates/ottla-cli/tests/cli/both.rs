//! Tests that run on the embedded cluster and on real Kafka.

use std::io::Write;
use std::time::{Duration, Instant};

use ottla::{Client, GroupProtocol};

use crate::{attempt, numbers, run, start};

/// Makes two tests of each `fn(seeds, topic)`. The topic does not exist yet.
macro_rules! on_both {
    ($($name:ident $(since $since:tt)?;)*) => {$(
        mod $name {
            #[test]
            fn embedded() {
                let (_cluster, seeds) = crate::embedded::cluster();
                super::$name(&seeds, "new");
            }

            async fn real(cx: &protocol_tests::Context) {
                let topic = concat!("command-", stringify!($name));
                tokio::task::block_in_place(|| super::$name(&cx.seeds().join(","), topic));
            }

            protocol_tests::kafka_scenarios!(shared real $(since $since)?;);
        }
    )*};
}

on_both! {
    stopping_at_an_open_transaction_is_explained;
    a_time_before_1970_is_copied;
    a_rejected_record_is_blamed_on_its_own_line since "2.4";
    a_newcomer_to_a_classic_group_reads_its_share_to_the_end;
    so_does_a_newcomer_under_kip_848 since "4.0";
}

fn create(seeds: &str, topic: &str, options: &str) {
    run(
        seeds,
        &format!(
            "topics create {topic} --replication-factor 1 --config min.insync.replicas=1 {options}"
        ),
        "",
    );
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(Duration::from_millis(25));
    }
}

fn stopping_at_an_open_transaction_is_explained(seeds: &str, topic: &str) {
    create(seeds, topic, "--partitions 1");
    let produce = format!("produce -t {topic}");
    let consume = format!("consume -t {topic} -e");
    let uncommitted = format!("{consume} -X isolation.level=read_uncommitted");
    run(seeds, &produce, numbers(0..1));
    let (mut transaction, _) = start(seeds, &format!("{produce} --transactional-id {topic}"));
    let mut input = transaction.0.stdin.take().unwrap();
    input.write_all(numbers(1..2).as_bytes()).unwrap();
    wait_until(|| run(seeds, &uncommitted, "") == numbers(0..2));
    run(seeds, &produce, numbers(2..5));

    let (status, output, errors) = attempt(seeds, &consume, "");
    assert_eq!((status, output), (0, numbers(0..1)));
    let expected = format!(
        "ottla: stopped at offset 1 of {topic}-0, where a transaction is still open, though the log goes on to 5;"
    );
    assert!(errors.starts_with(&expected), "{errors}");
    assert_eq!(attempt(seeds, &uncommitted, ""), (0, numbers(0..5), String::new()));

    drop(input);
    assert!(transaction.0.wait().unwrap().success());
    // The marker is written a moment after the commit returns.
    wait_until(|| attempt(seeds, &consume, "") == (0, numbers(0..5), String::new()));
}

fn a_time_before_1970_is_copied(seeds: &str, topic: &str) {
    create(seeds, topic, "--partitions 1");
    let input = "{\"timestamp\":-14182940000,\"value\":\"a\"}\n{\"timestamp\":7,\"value\":\"b\"}";
    for codec in ["none", "gzip"] {
        run(seeds, &format!("produce -t {topic} --json -z {codec}"), input);
    }
    let times = run(seeds, &format!("consume -t {topic} -e -f %T,"), "");
    assert_eq!(times, "-14182940000,7,".repeat(2));
}

fn a_rejected_record_is_blamed_on_its_own_line(seeds: &str, topic: &str) {
    create(seeds, topic, "--partitions 1 --config cleanup.policy=compact");
    let line =
        |number| if number == 700 { "no key\n".into() } else { format!("{number}:{number}\n") };
    let input: String = (1..=1000).map(line).collect();
    let (status, _, errors) = attempt(seeds, &format!("produce -t {topic} -K :"), input);
    assert!(status == 1 && errors.starts_with("ottla: line 700: "), "{errors}");

    // It stops reading at the failure, so how many later lines are written depends on the pipe.
    let logged = run(seeds, &format!("consume -t {topic} -e"), "");
    let count = logged.lines().count() as u64;
    assert_eq!(logged, numbers(1..700) + &numbers(701..count + 2));
    assert!(errors.ends_with(&format!("({count} written)\n")), "{errors}");
}

fn a_newcomer_to_a_classic_group_reads_its_share_to_the_end(seeds: &str, topic: &str) {
    join_a_live_group(seeds, topic, GroupProtocol::Classic);
}

fn so_does_a_newcomer_under_kip_848(seeds: &str, topic: &str) {
    join_a_live_group(seeds, topic, GroupProtocol::Consumer);
}

/// The first member holds both partitions and reads neither, so the newcomer is first given nothing.
fn join_a_live_group(seeds: &str, topic: &str, protocol: GroupProtocol) {
    create(seeds, topic, "--partitions 2");
    for partition in 0..2 {
        run(seeds, &format!("produce -t {topic} -p {partition}"), numbers(0..100));
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let entered = runtime.enter();
    let builder = Client::builder([seeds]).build().unwrap().consumer();
    let first = builder.group(topic).group_protocol(protocol).subscribe([topic]).unwrap();
    wait_until(|| first.control().assignment().len() == 2);

    let arguments = format!("consume -t {topic} -g {topic} -e -X group.protocol={protocol:?}");
    assert_eq!(run(seeds, &arguments, ""), numbers(0..100));
    drop(entered);
    runtime.shutdown_background();
}
