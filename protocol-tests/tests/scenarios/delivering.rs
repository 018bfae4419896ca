//! What is delivered and committed around transaction markers, retries and calls through `Control`.

use std::time::Duration;

use ottla::{
    Client, Consumer, ErrorKind, Event, Position, Record, TopicPartition, TransactionalProducer,
};
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, scenarios, within};

scenarios! {
    alone a_commit_after_a_compaction_gap_survives_a_restart;
    shared a_commit_passes_the_marker_after_the_last_record;
    shared a_pipelines_commit_passes_markers_and_aborted_records since "2.5";
    shared calls_after_assign_apply_to_the_new_partitions;
    shared a_topic_that_is_unsubscribed_delivers_nothing_more in both;
    shared only_a_seek_moves_a_commit_back;
    shared a_retry_does_not_fetch_the_buffer_again;
}

async fn a_commit_after_a_compaction_gap_survives_a_restart(cx: &Context) {
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let (topic, group, client) = (cx.topic_with(1, &settings).await, cx.name(), cx.client());
    // The cleaner would keep an idempotent producer's last batch, and so its epoch.
    let producer = client.producer().idempotence(false).build().unwrap();
    let write_key = async |key: &str| {
        let delivery = producer.send(Record::new(&topic).key(key).value("0")).await.unwrap();
        delivery.await.unwrap();
    };
    let start = || client.consumer().group(&group).assign([(&topic[..], 0)]).unwrap();
    write_key("key").await;
    let mut consumer = start();
    read(&mut consumer, 1).await;
    consumer.close().await.unwrap();

    // The first leader epoch ends at offset 1, and the first record to survive comes later.
    let leader = cx.probe.leader(&topic, 0).await;
    cx.kill(leader);
    write_key("key").await;
    write_key("key").await;
    cx.revive(&[leader]).await;
    let survivor = cx.probe.end(&topic, 0).await - 1;
    eventually("the cleaner", || async {
        write_key("roll").await;
        (cx.probe.records(&topic).await[0].offset == survivor).then_some(())
    })
    .await;
    for _ in 0..2 {
        let mut consumer = start();
        assert_eq!(next(&mut consumer).await.offset(), survivor);
        consumer.close().await.unwrap();
        assert_eq!(cx.probe.committed(&group, &topic, 0).await, Some(survivor));
    }
}

async fn transactional(cx: &Context) -> TransactionalProducer {
    cx.client().producer().transactional_id(cx.name()).build_transactional().await.unwrap()
}

/// Writes one transaction, and waits until its marker makes the log end at `end`.
async fn write_transaction(cx: &Context, topic: &str, count: u64, commit: bool, end: i64) {
    let mut producer = transactional(cx).await;
    let transaction = producer.begin().await.unwrap();
    for number in 0..count {
        transaction.send(numbered(topic, number)).await.unwrap().await.unwrap();
    }
    if commit {
        transaction.commit().await.unwrap();
    } else {
        transaction.abort().await.unwrap();
    }
    eventually("the marker", || async { (cx.probe.end(topic, 0).await == end).then_some(()) })
        .await;
}

/// Deletes the whole log as retention would, and checks that the group goes on with the next record.
async fn assert_restart_survives_retention(
    cx: &Context,
    client: &Client,
    topic: &str,
    group: &str,
) {
    let end = cx.probe.end(topic, 0).await;
    let partition = TopicPartition::new(topic, 0);
    client.admin().delete_records([(partition, end)]).await.all().unwrap();
    write(client, topic, 100..101).await;
    let mut consumer = client.consumer().group(group).assign([(topic, 0)]).unwrap();
    assert_eq!(read(&mut consumer, 1).await, [100]);
}

async fn a_commit_passes_the_marker_after_the_last_record(cx: &Context) {
    let (topic, group, client) = (cx.topic(1).await, cx.name(), cx.client());
    write_transaction(cx, &topic, 3, true, 4).await;
    let mut consumer = client.consumer().group(&group).assign([(&topic[..], 0)]).unwrap();
    assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);
    consumer.close().await.unwrap();
    assert_eq!(cx.probe.committed(&group, &topic, 0).await, Some(4));
    assert_restart_survives_retention(cx, &client, &topic, &group).await;
}

async fn a_pipelines_commit_passes_markers_and_aborted_records(cx: &Context) {
    let (topic, group, client) = (cx.topic(1).await, cx.name(), cx.client());
    write_transaction(cx, &topic, 3, true, 4).await;
    let builder = client.consumer().group(&group).commit_interval(Duration::from_millis(100));
    let mut consumer = builder.subscribe([&topic]).unwrap();
    let mut producer = transactional(cx).await;
    let mut transaction = producer.begin().await.unwrap();
    for _ in 0..3 {
        transaction.ack(next(&mut consumer).await.into_receipt());
    }
    transaction.commit().await.unwrap();
    let until_committed = async |offset| {
        eventually("the commit", || async {
            (cx.probe.committed(&group, &topic, 0).await == Some(offset)).then_some(())
        })
        .await;
    };
    until_committed(4).await;

    // No transaction of the pipeline will ever hold these, as none of them is delivered.
    write_transaction(cx, &topic, 2, false, 7).await;
    until_committed(7).await;
    consumer.close().await.unwrap();
    assert_restart_survives_retention(cx, &client, &topic, &group).await;
}

async fn calls_after_assign_apply_to_the_new_partitions(cx: &Context) {
    let (old, new, client) = (cx.topic(1).await, cx.topic(1).await, cx.client());
    write(&client, &old, 0..100).await;
    write(&client, &new, 100..200).await;
    let (old, new) = (TopicPartition::new(&old, 0), TopicPartition::new(&new, 0));
    let mut consumer = client.consumer().group(cx.name()).assign([old.clone()]).unwrap();
    let control = consumer.control();
    assert_eq!(read(&mut consumer, 1).await, [0]);

    control.assign([new.clone()]).unwrap();
    control.seek(&new, Position::Offset(50)).await.unwrap();
    let refused = control.seek(&old, Position::Offset(0)).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::NotAssigned);
    assert_eq!(read(&mut consumer, 2).await, [150, 151]);

    // The partition comes back in a new assignment, without its pause and from its commit.
    control.pause(&new).unwrap();
    control.assign([old.clone()]).unwrap();
    control.assign([old.clone(), new.clone()]).unwrap();
    control.pause(&old).unwrap();
    assert_eq!(read(&mut consumer, 48).await, Vec::from_iter(152..200));
    control.resume(&old).unwrap();
    assert_eq!(read(&mut consumer, 1).await, [1]);

    control.assign([old.clone()]).unwrap();
    control.pause(&old).unwrap();
    control.assign([new.clone()]).unwrap();
    control.seek(&new, Position::FromEnd(1)).await.unwrap();
    assert_eq!(numbers_until_caught_up(&mut consumer).await, [199]);
}

async fn numbers_until_caught_up(consumer: &mut Consumer) -> Vec<u64> {
    let mut numbers = Vec::new();
    loop {
        match within("the end", consumer.recv_event()).await.unwrap().unwrap() {
            Event::Batch(batch) => {
                numbers.extend(batch.iter().map(|record| number(record.value())));
                batch.ack();
            }
            Event::CaughtUp => return numbers,
            _ => {}
        }
    }
}

async fn a_topic_that_is_unsubscribed_delivers_nothing_more(cx: &Context) {
    let (old, new, client) = (cx.topic(1).await, cx.topic(1).await, cx.client());
    write(&client, &old, 0..100).await;
    write(&client, &new, 100..102).await;
    let mut consumer = client.consumer().group(cx.name()).subscribe([&old]).unwrap();
    let control = consumer.control();
    assert_eq!(read(&mut consumer, 1).await, [0]);
    // The group never hears of a change that is taken back at once.
    control.subscribe([&new]).unwrap();
    control.subscribe([&old]).unwrap();
    assert_eq!(read(&mut consumer, 1).await, [1]);
    control.subscribe([&new]).unwrap();
    assert_eq!(read(&mut consumer, 2).await, [100, 101]);
}

async fn only_a_seek_moves_a_commit_back(cx: &Context) {
    let (topic, client) = (cx.topic(1).await, cx.client());
    write(&client, &topic, 0..10).await;
    let partition = TopicPartition::new(&topic, 0);
    // What needs no answer counts as acknowledged from the start, and can be retried all the same.
    for (ack_on_recv, after_retry) in [(false, 5), (true, 0)] {
        let group = cx.name();
        let builder = client.consumer().group(&group).ack_on_recv(ack_on_recv);
        let mut consumer = builder.assign([partition.clone()]).unwrap();
        let control = consumer.control();
        let commit = async || {
            control.commit().await.unwrap();
            cx.probe.committed(&group, &topic, 0).await
        };
        let earlier = next(&mut consumer).await.into_receipt();
        read(&mut consumer, 4).await;
        control.ack_through(&partition, 4).unwrap();
        assert_eq!(commit().await, Some(5));

        earlier.retry_after(Duration::ZERO);
        assert_eq!(commit().await, Some(5));
        assert_eq!(next(&mut consumer).await.offset(), after_retry);
        control.seek(&partition, Position::Offset(2)).await.unwrap();
        assert_eq!(commit().await, Some(2));
    }
}

async fn a_retry_does_not_fetch_the_buffer_again(cx: &Context) {
    const RECORDS: i64 = 2000;
    let (topic, client) = (cx.topic(1).await, cx.client());
    let producer = client.producer().batch_size(50_000).build().unwrap();
    for _ in 0..RECORDS {
        producer.send(Record::new(&topic).value(&[7; 2000])).await.unwrap();
    }
    producer.close().await.unwrap();

    let mut consumer = client.consumer().group(cx.name()).assign([(&topic[..], 0)]).unwrap();
    for offset in 0..RECORDS {
        if offset % 100 == 50 {
            next(&mut consumer).await.retry_after(Duration::from_millis(5));
        }
        let message = next(&mut consumer).await;
        assert_eq!(message.offset(), offset);
        message.ack();
    }
    let metrics = client.metrics();
    assert!(metrics.bytes_read < metrics.batch_bytes.sum() * 5 / 4, "{}", metrics.bytes_read);
}
