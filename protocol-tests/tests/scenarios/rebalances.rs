//! A second member takes one of two partitions from the first.

use std::time::Duration;

use futures_util::future::select_all;
use ottla::{Consumer, ConsumerBuilder, ErrorKind, Event, Receipt, Record, TopicPartition};
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, scenarios, within};

scenarios! {
    shared a_partition_moves_only_after_its_work_however_long_that_takes in both;
    shared work_that_outlasts_its_assignment_is_void_even_if_the_partition_returns in both;
    shared a_stalled_member_hands_its_partitions_on_and_rejoins in both;
    shared a_record_that_is_left_behind_is_reported in both;
}

const SESSION: Duration = Duration::from_secs(5);

pub(crate) struct Pair<'a> {
    cx: &'a Context,
    pub(crate) topic: String,
    pub(crate) group: String,
}

impl<'a> Pair<'a> {
    /// Two partitions, each with the records 0 to 9.
    pub(crate) async fn new(cx: &'a Context) -> Self {
        let (topic, producer) = (cx.topic(2).await, cx.client().producer().build().unwrap());
        for number in 0..20 {
            let record =
                Record::new(&topic).partition(number / 10).value((number % 10).to_string());
            producer.send(record).await.unwrap();
        }
        producer.close().await.unwrap();
        Self { cx, topic, group: cx.group(SESSION).await }
    }

    pub(crate) fn member(&self, tune: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Consumer {
        let builder = self.cx.client().consumer().group(&self.group).session_timeout(SESSION);
        tune(builder.commit_interval(None)).subscribe([&self.topic]).unwrap()
    }

    pub(crate) async fn committed(&self, partition: i32) -> Option<i64> {
        self.cx.probe.committed(&self.group, &self.topic, partition).await
    }
}

/// Takes offset 0 of both partitions, and pauses them with the rest in their buffers.
pub(crate) async fn hold_both(consumer: &mut Consumer) -> Vec<(TopicPartition, Receipt)> {
    let mut held = Vec::new();
    for _ in 0..2 {
        let message = next(consumer).await;
        consumer.control().pause(message.topic_partition()).unwrap();
        held.push((message.topic_partition().clone(), message.into_receipt()));
    }
    held
}

async fn revoked(held: &mut Vec<(TopicPartition, Receipt)>) -> (TopicPartition, Receipt) {
    let waits = select_all(held.iter().map(|(_, receipt)| Box::pin(receipt.revoked())));
    let index = within("a revocation", waits).await.1;
    held.remove(index)
}

async fn a_partition_moves_only_after_its_work_however_long_that_takes(cx: &Context) {
    let pair = Pair::new(cx).await;
    let mut first = pair.member(|builder| builder);
    let mut held = hold_both(&mut first).await;
    let mut second = pair.member(|builder| builder);
    let (moving, receipt) = revoked(&mut held).await;
    first.control().resume(&moving).unwrap();
    let either = async {
        tokio::select! { message = first.recv() => message, message = second.recv() => message }
    };
    let early = tokio::time::timeout(SESSION + Duration::from_secs(1), either).await;
    assert!(early.is_err(), "{early:?}");

    receipt.ack();
    let message = next(&mut second).await;
    assert_eq!((message.topic_partition(), message.offset()), (&moving, 1));
    let (staying, receipt) = held.remove(0);
    receipt.ack();
    first.control().commit().await.unwrap();
    assert_eq!(pair.committed(staying.partition()).await, Some(1), "it was never taken away");
}

async fn work_that_outlasts_its_assignment_is_void_even_if_the_partition_returns(cx: &Context) {
    let pair = Pair::new(cx).await;
    let mut first = pair.member(|builder| builder.revoke_timeout(Duration::from_millis(300)));
    let mut held = hold_both(&mut first).await;
    let mut second = pair.member(|builder| builder);
    let (moving, stale) = revoked(&mut held).await;
    assert_eq!(read(&mut second, 5).await, [0, 1, 2, 3, 4]);
    second.close().await.unwrap();

    assert_eq!(read(&mut first, 1).await, [5]);
    stale.ack();
    assert_eq!(first.control().commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
    assert_eq!(pair.committed(moving.partition()).await, Some(6));
}

async fn a_stalled_member_hands_its_partitions_on_and_rejoins(cx: &Context) {
    let pair = Pair::new(cx).await;
    let mut stuck = pair.member(|builder| builder.stall_timeout(Duration::from_secs(2)));
    let done = loop {
        if let Some(Event::Batch(batch)) = within("a batch", stuck.recv_event()).await.unwrap() {
            stuck.control().ack_through(batch.topic_partition(), 2).unwrap();
            break batch;
        }
    };
    let control = stuck.control();
    eventually("the member to leave", || async { control.assignment().is_empty().then_some(()) })
        .await;
    assert_eq!(pair.committed(done.topic_partition().partition()).await, Some(3));

    let mut other = pair.member(|builder| builder);
    read(&mut other, 17).await;
    other.close().await.unwrap();
    assert!(control.assignment().is_empty(), "it rejoins only when it receives");
    let mut events = Vec::new();
    while events.last() != Some(&"assigned") {
        events.extend(match within("an event", stuck.recv_event()).await.unwrap().unwrap() {
            Event::Stalled => Some("stalled"),
            Event::Lost(_) => Some("lost"),
            Event::Assigned(_) => Some("assigned"),
            _ => None,
        });
    }
    assert_eq!(events, ["stalled", "lost", "assigned"]);
}

async fn a_record_that_is_left_behind_is_reported(cx: &Context) {
    let pair = Pair::new(cx).await;
    let mut consumer = pair.member(|builder| builder.stall_timeout(Duration::from_secs(2)));
    read(&mut consumer, 3).await;
    let forgotten = next(&mut consumer).await;
    loop {
        match within("the report", consumer.recv_event()).await.unwrap().unwrap() {
            Event::Batch(batch) => batch.ack(),
            Event::Overdue { partition, offset, .. } => {
                return assert_eq!(
                    (&partition, offset),
                    (forgotten.topic_partition(), forgotten.offset())
                );
            }
            event => assert!(!matches!(event, Event::Stalled | Event::Lost(_))),
        }
    }
}
