//! The command waits for a slow cluster, and says why it waits for a failing one.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use ottla_testkit::{Api, Cluster, ClusterBuilder, Effect, Fault, Link};
use protocol_tests::kafka::Process;
use tokio::runtime::Runtime;

use crate::{command, run};

/// A cluster in this process, so that a test can script it. Its topic `t` has one partition.
fn scripted_cluster(builder: ClusterBuilder) -> (Runtime, Cluster, String) {
    let runtime = Runtime::new().unwrap();
    let cluster = runtime.block_on(builder.brokers(1).start()).unwrap();
    cluster.create_topic("t", 1);
    let seeds = cluster.bootstrap().join(",");
    (runtime, cluster, seeds)
}

#[test]
fn a_call_that_is_retried_on_a_healthy_connection_gives_its_reason() {
    const REQUEST_TIMED_OUT: i16 = 7;
    let (_runtime, cluster, seeds) = scripted_cluster(Cluster::builder());
    for api in [Api::CreateTopics, Api::ListGroups, Api::InitProducerId, Api::ListOffsets] {
        cluster.inject(Fault::new(api, Effect::Error(REQUEST_TIMED_OUT)).times(u32::MAX));
    }
    let commands = [
        "topics create new",
        "groups list",
        "produce -t t --transactional-id a",
        "perf consume -t t -c 1",
    ];
    let running = commands.map(|arguments| {
        let mut command = command(&seeds, &format!("{arguments} -X default.api.timeout.ms=30000"));
        (arguments, Process::spawn(command.stderr(Stdio::piped())))
    });
    for (arguments, mut process) in running {
        let first = BufReader::new(process.0.stderr.take().unwrap()).lines().next();
        let first = first.unwrap().unwrap();
        assert!(
            first.starts_with("ottla: still waiting: ") && first.contains("REQUEST_TIMED_OUT"),
            "{arguments}: {first}"
        );
    }
}

#[test]
fn input_that_takes_longer_than_the_delivery_timeout_to_send_is_all_written() {
    let link = Link::new(375_000, Duration::from_millis(40));
    let (_runtime, cluster, seeds) = scripted_cluster(Cluster::builder().link(link));
    // Sixteen seconds' worth.
    let lines = Vec::from_iter((0..6000).map(|number| format!("{number:1000}")));
    run(&seeds, "produce -t t -X delivery.timeout.ms=10000", lines.join("\n"));
    let logged = cluster.records("t", 0).into_iter().map(|record| record.value.unwrap());
    assert!(logged.eq(lines));
}
