//! Where records without a key go.

use std::time::Duration;

use ottla::{Producer, Record};
use protocol_tests::{Context, scenarios};

scenarios! {
    shared they_prefer_their_rack_if_it_has_a_leader;
    alone they_keep_away_from_a_broker_that_does_not_respond;
}

/// Each record takes a turn of its own.
fn record(topic: &str) -> Record<'_> {
    Record::new(topic).value(vec![0; 16 << 10])
}

/// How many of 30 records each broker gets, by id from 1.
async fn shares(cx: &Context, producer: Producer, topic: &str) -> [u32; 3] {
    let mut shares = [0; 3];
    for _ in 0..30 {
        let written = producer.send(record(topic)).await.unwrap().await.unwrap();
        shares[cx.probe.leader(topic, written.partition()).await as usize - 1] += 1;
    }
    shares
}

async fn they_prefer_their_rack_if_it_has_a_leader(cx: &Context) {
    let topic = cx.topic(6).await;
    let client = cx.configured("partitioner.rack.aware=true\nclient.rack=rack-2\npartitioner.adaptive.partitioning.enable=false").build().unwrap();
    assert_eq!(shares(cx, client.producer().build().unwrap(), &topic).await, [0, 30, 0]);
    assert_eq!(
        shares(cx, client.producer().prefer_rack("elsewhere").build().unwrap(), &topic).await,
        [10; 3]
    );
}

/// The topic has one replica, so the others confirm records without the frozen broker.
async fn they_keep_away_from_a_broker_that_does_not_respond(cx: &Context) {
    let topic = cx.name();
    cx.probe.create_topic(&topic, 3, 1, &[("min.insync.replicas", "1")]).await;
    let producer = cx.client().producer().prefer_rack("rack-2").build().unwrap();
    producer.send(record(&topic)).await.unwrap().await.unwrap();
    cx.freeze(2);
    let held = producer.send(record(&topic)).await.unwrap();
    // The cluster takes 3 s to notice, and until then the metadata still names the broker.
    let mut missed = 0;
    while tokio::time::timeout(
        Duration::from_millis(250),
        producer.send(record(&topic)).await.unwrap(),
    )
    .await
    .is_err()
    {
        missed += 1;
    }
    assert!(missed < 8, "{missed}");
    cx.revive(&[2]).await;
    held.await.unwrap();
}
