//! Alone in its binary, since a subscriber's interest in each event is cached for the process.

use ottla_testkit::Cluster;
use protocol_tests::workload::*;
use protocol_tests::{Embedded, simulate};

#[test]
fn changes_are_logged_and_records_are_not() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_env_filter("ottla=trace").with_ansi(false);
    subscriber.with_writer(file.reopen().unwrap()).init();
    simulate(async {
        let cluster = Embedded::start(Cluster::builder()).await;
        cluster.create_topic("t", 1);
        let client = cluster.context().client();
        let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
        write(&client, "t", 0..10_000).await;
        read(&mut consumer, 10_000).await;
        cluster.stop(1);
        write(&client, "t", 0..10_000).await;
        read(&mut consumer, 10_000).await;
        consumer.close().await.unwrap();
    });
    let log = std::fs::read_to_string(file).unwrap();
    for event in [
        "connected",
        "connection lost",
        "the leader changed",
        "found the coordinator",
        "joined the group",
        "partitions assigned",
        "partitions released",
    ] {
        assert!(log.contains(event), "no {event:?} in {log}");
    }
    assert!(log.lines().count() < 100, "{log}");
}
