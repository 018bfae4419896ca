//! Offsets that are kept outside Kafka.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use ottla::{
    ErrorKind, OffsetStore, Position, StoreContext, StoredOffset, StoredOffsets, TopicPartition,
    UserFuture,
};
use protocol_tests::workload::*;
use protocol_tests::{Context, MemoryStore, scenarios, within};

use crate::rebalances::Pair;

scenarios! {
    shared a_consumer_without_a_group_resumes_from_its_store;
    shared a_partition_moves_between_members_by_way_of_the_store in both;
    shared a_sink_that_saves_its_own_offsets_only_loads;
    shared a_failing_store_is_reported_and_moves_no_position;
    shared a_stored_offset_of_a_deleted_topic_is_not_used_for_its_successor since "2.8";
}

async fn filled(cx: &Context) -> String {
    let topic = cx.topic(1).await;
    write(&cx.client(), &topic, 0..10).await;
    topic
}

async fn a_consumer_without_a_group_resumes_from_its_store(cx: &Context) {
    let (topic, store) = (filled(cx).await, MemoryStore::default());
    let start = || cx.client().consumer().offset_store(store.clone()).subscribe([&topic]).unwrap();
    let mut consumer = start();
    read(&mut consumer, 3).await;
    let unfinished = next(&mut consumer).await;
    read(&mut consumer, 2).await;
    consumer.control().commit().await.unwrap();
    assert_eq!(store.offset(&topic, 0), Some(3));
    unfinished.ack();
    consumer.close().await.unwrap();
    assert_eq!(read(&mut start(), 1).await, [6]);
}

async fn a_partition_moves_between_members_by_way_of_the_store(cx: &Context) {
    let (pair, store) = (Pair::new(cx).await, MemoryStore::default());
    let mut first = pair.member(|builder| builder.offset_store(store.clone()));
    for _ in 0..2 {
        let message = next(&mut first).await;
        first.control().pause(message.topic_partition()).unwrap();
        message.ack();
    }
    let mut second = pair.member(|builder| builder.offset_store(store.clone()));
    assert_eq!(read(&mut second, 2).await, [1, 2]);
    first.close().await.unwrap();
    second.close().await.unwrap();
    assert_eq!(
        [0, 1].map(|index| store.offset(&pair.topic, index).unwrap()).iter().sum::<i64>(),
        4
    );
    assert_eq!([pair.committed(0).await, pair.committed(1).await], [None; 2]);
}

struct Sink(AtomicI64);

impl OffsetStore for Sink {
    fn load<'a>(
        &'a self,
        partitions: &'a [TopicPartition],
        context: &'a StoreContext,
    ) -> UserFuture<'a, StoredOffsets> {
        assert!(context.group.is_some() && context.epoch > Some(0));
        Box::pin(async {
            Ok([(partitions[0].clone(), StoredOffset::new(self.0.load(SeqCst)))].into())
        })
    }
}

async fn a_sink_that_saves_its_own_offsets_only_loads(cx: &Context) {
    let (topic, sink) = (filled(cx).await, Arc::new(Sink(AtomicI64::new(4))));
    let builder = cx.client().consumer().group(cx.name()).offset_store(sink.clone());
    let mut consumer = builder.subscribe([&topic]).unwrap();
    assert_eq!(read(&mut consumer, 3).await, [4, 5, 6]);
    // Its transaction for record 6 was rolled back.
    sink.0.store(6, SeqCst);
    consumer.control().rewind().await.unwrap();
    assert_eq!(read(&mut consumer, 1).await, [6]);
    consumer.close().await.unwrap();
}

async fn a_failing_store_is_reported_and_moves_no_position(cx: &Context) {
    let (topic, store) = (filled(cx).await, MemoryStore::default());
    store
        .save(&[((&topic[..], 0).into(), StoredOffset::new(4))].into(), &StoreContext::default())
        .await
        .unwrap();
    store.fail(3);
    let builder = cx.client().consumer().offset_store(store.clone()).start_at(Position::Latest);
    let mut consumer = builder.commit_interval(None).subscribe([&topic]).unwrap();
    let error = within("an error", consumer.recv()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OffsetStore);
    assert!(error.to_string().ends_with("the offset store failed: it is out of order"), "{error}");
    assert_eq!(read(&mut consumer, 1).await, [4]);

    store.fail(1);
    assert_eq!(consumer.control().commit().await.unwrap_err().kind(), ErrorKind::OffsetStore);
    store.fail(2);
    consumer.close().await.unwrap();
    assert_eq!(store.offset(&topic, 0), Some(5));
}

async fn a_stored_offset_of_a_deleted_topic_is_not_used_for_its_successor(cx: &Context) {
    let (topic, store) = (filled(cx).await, MemoryStore::default());
    let start = || cx.client().consumer().offset_store(store.clone()).subscribe([&topic]).unwrap();
    let mut consumer = start();
    read(&mut consumer, 5).await;
    consumer.close().await.unwrap();
    cx.probe.delete_topic(&topic).await;
    cx.probe.create_topic(&topic, 1, 3, &[]).await;
    write(&cx.client(), &topic, 100..120).await;
    let error = within("an error", start().recv()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::PositionLost && error.to_string().contains("created again"),
        "{error}"
    );
}
