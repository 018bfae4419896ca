//! Topics that are deleted and created again under a consumer.

use ottla::{ErrorKind, OffsetReset, Recovery};
use ottla_testkit::{Api, Cluster, Effect, Fault, Release};
use protocol_tests::workload::*;
use protocol_tests::{Context, Embedded, GroupProtocol};
use tokio::time::{Instant, sleep, timeout};

use super::{by_name, receipts, t0, transactional};
use crate::{SECOND, script, script_both, script_on};

fn recreate(cluster: &Embedded, partitions: usize) {
    cluster.delete_topic("t");
    cluster.create_topic("t", partitions);
}

async fn first_of_next_member(cx: &Context) -> i64 {
    let mut consumer = cx.client().consumer().group("g").assign([("t", 0)]).unwrap();
    next(&mut consumer).await.offset()
}

#[test]
fn a_refused_id_check_is_not_retried_without_the_check() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..100).await;
        let mut consumer = by_name(cx).consumer().group("g").assign([("t", 0)]).unwrap();
        let (receipt, control) = (receipts(&mut consumer, 100).await, consumer.control());
        control.pause(&t0()).unwrap();
        sleep(11 * SECOND).await;
        recreate(cluster, 1);
        write(&cx.client(), "t", 0..150).await;
        // The new id is confirmed by a fetch, and the leader takes 300 ms over that.
        cluster.inject(Fault::new(Api::Fetch, Effect::Delay(SECOND * 3 / 10)).times(2));
        receipt.ack();
        let _ = control.commit().await;
        let _ = consumer.close().await;
        assert_eq!(first_of_next_member(cx).await, 0);
    });
}

#[test]
fn a_stream_with_a_full_share_does_not_commit_to_a_recreated_topic() {
    script(async |cluster, cx| {
        let writer = cx.client();
        for batch in 0..40 {
            write(&writer, "t", batch * 500..(batch + 1) * 500).await;
        }
        let builder = by_name(cx).consumer().group("g").buffer_size(400_000);
        cluster.create_topic("u", 3);
        let all = [("t", 0), ("u", 0), ("u", 1), ("u", 2)];
        let mut streams = builder.assign(all).unwrap().into_partitions();
        let mut stream = streams.recv().await.unwrap().unwrap();
        assert_eq!(*stream.topic_partition(), t0());
        let mut receipt = stream.recv().await.unwrap().unwrap().into_receipt();
        for _ in 1..100 {
            receipt.merge(stream.recv().await.unwrap().unwrap().into_receipt());
        }
        sleep(11 * SECOND).await;
        recreate(cluster, 1);
        write(&cx.client(), "t", 0..150).await;
        receipt.ack();
        sleep(60 * SECOND).await;
        let _ = streams.close().await;
        assert_eq!(first_of_next_member(cx).await, 0);
    });
}

#[test]
fn a_partition_that_waits_for_a_retry_does_not_commit_to_a_recreated_topic() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..101).await;
        let mut consumer = by_name(cx).consumer().group("g").assign([("t", 0)]).unwrap();
        let receipt = receipts(&mut consumer, 100).await;
        let last = next(&mut consumer).await.into_receipt();
        assert!(timeout(SECOND, consumer.recv()).await.is_err());
        last.retry_after(120 * SECOND);
        sleep(11 * SECOND).await;
        recreate(cluster, 1);
        write(&cx.client(), "t", 0..150).await;
        receipt.ack();
        sleep(30 * SECOND).await;
        let _ = consumer.close().await;
        assert_eq!(first_of_next_member(cx).await, 0);
    });
}

#[test]
fn on_2_8_a_clean_close_leaves_no_old_offset_in_a_recreated_topic() {
    script_on(Cluster::builder().brokers(1).pose_as(Release::Kafka2_8), async |cluster, cx| {
        write(&cx.client(), "t", 0..100).await;
        let mut consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        let receipt = receipts(&mut consumer, 100).await;
        sleep(11 * SECOND).await;
        recreate(cluster, 1);
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::PositionLost);
        write(&cx.client(), "t", 0..150).await;
        receipt.ack();
        sleep(6 * SECOND).await;
        let _ = consumer.close().await;
        assert_eq!(first_of_next_member(cx).await, 0);
    });
}

#[test]
fn closing_undoes_a_commit_that_reached_a_recreated_topic_unchecked() {
    script_on(Cluster::builder().brokers(1).pose_as(Release::Kafka2_8), async |cluster, cx| {
        write(&cx.client(), "t", 0..100).await;
        let mut consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        let receipt = receipts(&mut consumer, 100).await;
        // By the time of the next fetch, the position is inside the new log.
        cluster.inject(Fault::new(Api::Fetch, Effect::Delay(10 * SECOND)));
        sleep(6 * SECOND).await;
        recreate(cluster, 1);
        write(&cx.client(), "t", 0..150).await;
        receipt.ack();
        consumer.control().commit().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0), Some(100));
        consumer.close().await.unwrap();
        assert_eq!(first_of_next_member(cx).await, 0);
    });
}

#[test]
fn closing_does_not_wait_long_for_a_check_that_saves_no_work() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..1).await;
        let mut consumer = by_name(cx).consumer().group("g").assign([("t", 0)]).unwrap();
        read(&mut consumer, 1).await;
        sleep(11 * SECOND).await;
        cluster.inject(Fault::new(Api::OffsetCommit, Effect::Delay(60 * SECOND)));
        let began = Instant::now();
        consumer.close().await.unwrap();
        assert!((SECOND..5 * SECOND).contains(&began.elapsed()), "{:?}", began.elapsed());
    });
}

#[test]
fn a_consumer_that_starts_after_a_recreation_keeps_the_groups_commit() {
    script(async |cluster, cx| {
        let client = by_name(cx);
        let producer = client.producer().build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
        recreate(cluster, 1);
        let other = cx.client();
        write(&other, "t", 0..60).await;
        let mut first = other.consumer().group("g").subscribe(["t"]).unwrap();
        read(&mut first, 50).await;
        first.close().await.unwrap();

        let mut consumer = client.consumer().group("g").assign([("t", 0)]).unwrap();
        assert_eq!(next(&mut consumer).await.offset(), 50);
        consumer.close().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0), Some(50));
    });
}

#[test]
fn an_offset_loaded_for_the_old_topic_is_not_used_in_the_new_one() {
    script(async |cluster, cx| {
        let client = cx.client();
        write(&client, "t", 0..100).await;
        let mut first = client.consumer().group("g").assign([("t", 0)]).unwrap();
        read(&mut first, 100).await;
        first.close().await.unwrap();
        cluster.inject(Fault::new(Api::OffsetFetch, Effect::DelayAnswer(SECOND * 8 / 10)));
        let seen = cluster.requests_seen(Api::OffsetFetch);
        let client = cx.builder(cx.seeds()).metadata_max_age(SECOND / 5).build().unwrap();
        let builder = client.consumer().group("g").group_protocol(GroupProtocol::Classic);
        let mut consumer = builder.subscribe(["t"]).unwrap();
        while cluster.requests_seen(Api::OffsetFetch) == seen {
            sleep(SECOND / 100).await;
        }
        recreate(cluster, 1);
        write(&cx.client(), "t", 0..150).await;
        assert_eq!(next(&mut consumer).await.offset(), 0);
    });
}

#[test]
fn a_topic_that_was_recreated_while_unsubscribed_is_no_lost_position() {
    for shares_client in [false, true] {
        println!("shares a client with a producer: {shares_client}");
        script_both(async |cluster, cx| {
            cluster.create_topic("u", 1);
            let client = cx.client();
            let writer = if shares_client { client.clone() } else { cx.client() };
            let producer = writer.producer().build().unwrap();
            producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
            let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
            read(&mut consumer, 1).await;
            consumer.control().subscribe(["u"]).unwrap();
            sleep(30 * SECOND).await;
            recreate(cluster, 1);
            let _ = producer.send(numbered("t", 1)).await.unwrap().await;
            sleep(30 * SECOND).await;
            producer.send(numbered("t", 2)).await.unwrap().await.unwrap();
            consumer.control().subscribe(["t"]).unwrap();
            assert_eq!(next(&mut consumer).await.offset(), 0);
        });
    }
}

#[test]
fn commits_go_on_after_a_topic_is_recreated_with_fewer_partitions() {
    script(async |cluster, cx| {
        cluster.create_topic("t", 2);
        write(&cx.client(), "t", 0..20).await;
        let builder = cx.client().consumer().group("g").offset_reset(OffsetReset::Earliest);
        let mut consumer = builder.assign([("t", 0), ("t", 1)]).unwrap();
        read(&mut consumer, 20).await;
        recreate(cluster, 1);
        write(&cx.client(), "t", 0..5).await;
        let mut count = 0;
        while count < 5 {
            // The partition that has gone is reported.
            if let Ok(message) = consumer.recv().await {
                message.unwrap().ack();
                count += 1;
            }
        }
        consumer.control().commit().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0), Some(5));
        consumer.close().await.unwrap();
    });
}

#[test]
fn a_transaction_over_a_recreated_input_ends_soon() {
    script(async |cluster, cx| {
        cluster.create_topic("out", 1);
        let client = cx.client();
        write(&cx.client(), "t", 0..10).await;
        let mut consumer = client.consumer().group("g").assign([("t", 0)]).unwrap();
        let mut producer = transactional(&client).await;
        let mut transaction = producer.begin().await.unwrap();
        transaction.send(numbered("out", 0)).await.unwrap();
        transaction.ack(receipts(&mut consumer, 10).await);
        consumer.control().pause(&t0()).unwrap();
        sleep(6 * SECOND).await;
        recreate(cluster, 1);
        let began = Instant::now();
        let error = transaction.commit().await.unwrap_err();
        assert_eq!(error.recovery(), Some(Recovery::Retry), "{error}");
        assert!(began.elapsed() < 15 * SECOND);
        assert_eq!(cluster.committed("g", "t", 0).unwrap_or(0), 0);
    });
}
