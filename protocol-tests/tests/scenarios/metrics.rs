//! The metrics of each broker, topic and partition.

use std::time::Duration;

use ottla::Record;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, scenarios};

scenarios! {
    shared a_producer_counts_for_each_partition_and_broker;
    shared a_consumer_shows_its_offsets_in_each_partition;
}

async fn a_producer_counts_for_each_partition_and_broker(cx: &Context) {
    let topic = cx.topic_with(3, &[("max.message.bytes", "4000")]).await;
    let client = cx.client();
    let mut producer = client.producer().linger(Duration::from_secs(60)).build().unwrap();
    for number in 0..5 {
        producer.send(numbered(&topic, number).partition(2)).await.unwrap();
    }
    producer.send(Record::new(&topic).partition(0).value(&[0; 5000])).await.unwrap();
    producer.flush().await.unwrap_err();
    producer.send(numbered(&topic, 5).partition(2)).await.unwrap();
    let missing = cx.name();
    producer.send(numbered(&missing, 0)).await.unwrap();

    let metrics = client.metrics();
    assert_eq!(metrics.topics[&missing].records_unassigned, 1);
    let partitions = &metrics.topics[&topic].partitions;
    let counts = partitions.iter().map(|(index, partition)| {
        (*index, partition.records_written, partition.records_failed, partition.records_unconfirmed)
    });
    assert_eq!(Vec::from_iter(counts), [(0, 0, 1, 0), (2, 5, 0, 1)]);
    assert_eq!(partitions[&2].bytes_written, metrics.batch_bytes.sum());

    let leader = Some(cx.probe.leader(&topic, 2).await);
    assert_eq!(partitions[&2].leader, leader);
    let broker = metrics.brokers.values().find(|broker| broker.id == leader).unwrap();
    assert!(broker.requests["Produce"] >= 1 && broker.bytes_sent > partitions[&2].bytes_written);
    assert!(broker.bytes_received > 0 && broker.connections > broker.disconnects);
    for broker in metrics.brokers.values() {
        let ended = broker.request_micros.count() + broker.requests_lost;
        assert_eq!(broker.requests.values().sum::<u64>(), ended + broker.requests_in_flight);
    }
}

async fn a_consumer_shows_its_offsets_in_each_partition(cx: &Context) {
    let topic = cx.topic(1).await;
    write(&cx.client(), &topic, 0..10).await;
    let client = cx.client();
    let builder = client.consumer().group(cx.name()).commit_interval(Duration::from_secs(3600));
    let mut consumer = builder.subscribe([&topic]).unwrap();
    read(&mut consumer, 4).await;
    assert_eq!(client.metrics().topics[&topic].partitions[&0].committed, None);
    consumer.control().commit().await.unwrap();
    read(&mut consumer, 2).await;

    let partition = eventually("the whole log and the commit to show", || async {
        let partition = client.metrics().topics[&topic].partitions[&0].clone();
        (partition.readable_end == Some(10) && partition.committed > Some(0)).then_some(partition)
    })
    .await;
    assert_eq!((partition.position, partition.committed), (Some(6), Some(4)));
    assert_eq!((partition.log_start, partition.high_watermark), (Some(0), Some(10)));
    let totals = client.metrics();
    assert_eq!((partition.records_read, partition.bytes_read), (10, totals.bytes_read));
}
