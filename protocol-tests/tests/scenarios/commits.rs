//! What is committed, when, and to which topic.

use std::time::Duration;

use ottla::{Consumer, ErrorKind, Position, TopicPartition};
use ottla_testkit::Cluster;
use protocol_tests::workload::*;
use protocol_tests::{Context, Embedded, eventually, kafka_scenarios, scenarios, simulate, within};
use tokio::time::{Instant, sleep};

scenarios! {
    shared a_commit_does_not_reach_a_recreated_topic in both since "2.8";
    shared a_transactions_commit_does_not_reach_a_recreated_topic since "4.4";
    shared a_member_hears_every_time_that_its_topic_was_recreated in both since "3.1";
}

kafka_scenarios! {
    brief_offsets short_runs_keep_a_quiet_partitions_offset;
}

const SECOND: Duration = Duration::from_secs(1);

async fn recreate(cx: &Context, topic: &str) {
    cx.probe.delete_topic(topic).await;
    cx.probe.create_topic(topic, 1, 3, &[]).await;
}

async fn a_commit_does_not_reach_a_recreated_topic(cx: &Context) {
    let (topic, group, client) = (cx.topic(1).await, cx.name(), cx.client());
    write(&client, &topic, 0..100).await;
    let mut consumer = client.consumer().group(&group).subscribe([&topic]).unwrap();
    let mut messages = Vec::new();
    for _ in 0..100 {
        messages.push(next(&mut consumer).await);
    }
    consumer.control().pause(&TopicPartition::new(&*topic, 0)).unwrap();
    recreate(cx, &topic).await;
    write(&cx.client(), &topic, 1000..1150).await;
    messages.into_iter().for_each(|message| message.ack());
    // It fails if the consumer had not yet noticed, and so still had work to commit.
    let _ = consumer.close().await;

    let mut successor = cx.client().consumer().group(&group).subscribe([&topic]).unwrap();
    assert_once_in_order(&read(&mut successor, 150).await, 1000..1150);
}

async fn a_transactions_commit_does_not_reach_a_recreated_topic(cx: &Context) {
    let (topic, group, client) = (cx.topic(1).await, cx.name(), cx.client());
    write(&client, &topic, 0..1).await;
    let mut consumer = client.consumer().group(&group).assign([(&topic[..], 0)]).unwrap();
    let mut producer =
        client.producer().transactional_id(cx.name()).build_transactional().await.unwrap();
    let receipt = next(&mut consumer).await.into_receipt();
    consumer.control().pause(&TopicPartition::new(&*topic, 0)).unwrap();
    recreate(cx, &topic).await;
    let mut transaction = producer.begin().await.unwrap();
    transaction.ack(receipt);
    let error = within("the transaction to fail", transaction.commit()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotAssigned, "{error}");
    assert_ne!(cx.probe.committed(&group, &topic, 0).await, Some(1));
}

/// On a slow machine the topic is gone for long enough to be reported missing first.
async fn next_failure(consumer: &mut Consumer) -> ErrorKind {
    loop {
        match within("an error", consumer.recv()).await.unwrap_err().kind() {
            ErrorKind::UnknownTopic => {}
            kind => break kind,
        }
    }
}

async fn a_member_hears_every_time_that_its_topic_was_recreated(cx: &Context) {
    let (topic, group) = (cx.topic(1).await, cx.name());
    let mut consumer = cx.client().consumer().group(&group).subscribe([&topic]).unwrap();
    write(&cx.client(), &topic, 0..5).await;
    read(&mut consumer, 5).await;
    // The longer waits leave a KIP-848 coordinator time to revoke the partition and assign it again.
    for wait in [0, 7] {
        recreate(cx, &topic).await;
        write(&cx.client(), &topic, 100..105).await;
        sleep(wait * SECOND).await;
        assert_eq!(next_failure(&mut consumer).await, ErrorKind::PositionLost);
        let control = consumer.control();
        eventually("a seek", || async {
            control.seek(&TopicPartition::new(&*topic, 0), Position::Earliest).await.ok()
        })
        .await;
        assert_once_in_order(&read(&mut consumer, 5).await, 100..105);
    }
}

#[test]
fn short_runs_keep_a_quiet_partitions_offset_on_the_testkit() {
    simulate(async {
        let cluster = Embedded::start(Cluster::builder().offsets_retention(60 * SECOND)).await;
        short_runs_keep_a_quiet_partitions_offset(&cluster.context()).await;
    });
}

async fn short_runs_keep_a_quiet_partitions_offset(cx: &Context) {
    let (topic, client) = (cx.topic(1).await, cx.client());
    let (renewed, forgotten) = (cx.name(), cx.name());
    let start = |group| client.consumer().group(group).assign([(&topic[..], 0)]).unwrap();
    write(&client, &topic, 0..3).await;
    for group in [&renewed, &forgotten] {
        let mut consumer = start(group);
        read(&mut consumer, 3).await;
        consumer.close().await.unwrap();
    }

    // The group that never runs again shows when the retention has passed.
    let give_up_at = Instant::now() + 180 * SECOND;
    while cx.probe.committed(&forgotten, &topic, 0).await.is_some() {
        assert!(Instant::now() < give_up_at, "no offset expires");
        let mut consumer = start(&renewed);
        while let Some(event) = within("the end", consumer.recv_event()).await.unwrap() {
            match event {
                ottla::Event::Batch(_) => panic!("the records came again"),
                ottla::Event::CaughtUp => break,
                _ => {}
            }
        }
        consumer.close().await.unwrap();
        sleep(5 * SECOND).await;
    }
    assert_eq!(cx.probe.committed(&renewed, &topic, 0).await, Some(3));
}
