//! Message formats 0 and 1. No broker since 4.0 writes them, but each serves those that its logs hold.

use std::sync::Arc;

use ottla::{Client, Position};
use protocol_tests::kafka::{Kafka, Peer, Release};
use protocol_tests::workload::*;
use protocol_tests::{Context, Harness, Probe, kafka_scenarios};

kafka_scenarios! {
    shared a_log_that_began_before_kafka_0_11_is_read_from_any_offset;
}

async fn a_log_that_began_before_kafka_0_11_is_read_from_any_offset(_: &Context) {
    let kafka = Arc::new(Kafka::start(Release::chosen(), 1, false));
    Probe::new(kafka.clone()).create_topic("old", 1, 1, &[]).await;
    kafka.shut_down(1);
    let directory = kafka.log_directory(1, "old");
    Peer::write_old_segment(directory.join("00000000000000000000.log").to_str().unwrap()).await;
    // Without its index, the broker reads the segment through at its start.
    std::fs::remove_file(directory.join("00000000000000000000.index")).unwrap();
    kafka.revive(&[1]).await;

    let client = Client::builder(kafka.seeds()).build().unwrap();
    for start in [0, 5, 6, 21, 31] {
        let mut consumer =
            client.consumer().start_at(Position::Offset(start)).assign([("old", 0)]).unwrap();
        for offset in (start..48).filter(|offset| offset % 4 != 2) {
            let message = next(&mut consumer).await;
            let key = (offset % 4 != 0).then(|| format!("key-{offset}").into_bytes());
            assert_eq!((message.offset(), number(message.value())), (offset, offset as u64));
            assert_eq!(message.key(), key.as_deref());
            assert_eq!(message.timestamp(), if offset < 16 { -1 } else { 1000 + offset });
        }
    }
}
