//! Share groups.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla::{Client, ErrorKind, Record, ShareConsumer, ShareMessage};
use ottla_testkit::Link;
use ottla_wire::messages::{ApiKey, ApiVersionsRequest};
use protocol_tests::workload::*;
use protocol_tests::{Context, scenarios, within};

scenarios! {
    shared each_record_is_answered_by_itself since "4.2";
    shared a_close_releases_what_it_holds since "4.2";
    shared no_more_than_max_records_are_taken_from_one_batch since "4.2";
    shared markers_do_not_hold_the_queue_up since "4.2";
    shared a_cut_connection_gives_its_records_back since "4.2";
    shared a_lock_outlasts_the_idle_timeout since "4.2";
    shared a_consumer_groups_name_or_a_missing_topic_is_reported since "4.2";
    shared a_slow_link_takes_only_what_it_can_acknowledge_in_time since "4.2";
    shared a_cluster_without_share_groups_says_so;
    alone the_queue_follows_its_leader since "4.2";
}

fn join(client: &Client, group: &str, topic: &str) -> ShareConsumer {
    client.share_consumer().group(group).subscribe([topic]).unwrap()
}

async fn take(consumer: &mut ShareConsumer) -> ShareMessage {
    within("a shared message", consumer.recv()).await.unwrap()
}

/// Acknowledges so many, and gives their numbers.
async fn drain(consumer: &mut ShareConsumer, count: usize) -> BTreeSet<u64> {
    let mut numbers = BTreeSet::new();
    while numbers.len() < count {
        let message = take(consumer).await;
        numbers.insert(number(message.value()));
        message.ack();
    }
    numbers
}

async fn each_record_is_answered_by_itself(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(1).await, cx.share_group().await);
    write(&client, &topic, 0..4).await;
    let mut consumer = join(&client, &group, &topic);
    let mut first = Vec::new();
    for offset in 0..4 {
        first.push(take(&mut consumer).await);
        assert_eq!((first[offset].offset(), first[offset].delivery_count()), (offset as i64, 1));
    }
    let [acked, rejected, released, dropped] = first.try_into().unwrap();
    drop(dropped);
    rejected.reject();
    released.release();
    acked.ack();
    consumer.flush().await.unwrap();
    for offset in 2..4 {
        let again = take(&mut consumer).await;
        assert_eq!((again.offset(), again.delivery_count()), (offset, 2));
        again.ack();
    }
    consumer.close().await.unwrap();

    write(&client, &topic, 4..5).await;
    assert_eq!(take(&mut join(&client, &group, &topic)).await.offset(), 4);
}

async fn a_close_releases_what_it_holds(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(1).await, cx.share_group().await);
    cx.probe.set_group(&group, &[("share.record.lock.duration.ms", "60000")]).await;
    write(&client, &topic, 0..10).await;
    let mut first = join(&client, &group, &topic);
    take(&mut first).await.ack();
    let _unanswered = take(&mut first).await;
    first.close().await.unwrap();
    let mut second = join(&client, &group, &topic);
    let rest = tokio::time::timeout(Duration::from_secs(45), drain(&mut second, 9));
    assert_eq!(rest.await.expect("the locks were left to run out"), (1..10).collect());
}

async fn no_more_than_max_records_are_taken_from_one_batch(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(1).await, cx.share_group().await);
    write(&client, &topic, 0..1000).await;
    let builder = client.share_consumer().group(&group).max_records(3);
    let mut slow = builder.subscribe([&topic]).unwrap();
    let _held = take(&mut slow).await;
    assert_eq!(drain(&mut join(&client, &group, &topic), 997).await, (3..1000).collect());
}

/// A broker stops handing out records at 2,000 past the first that is not finished.
async fn markers_do_not_hold_the_queue_up(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(1).await, cx.share_group().await);
    let mut producer =
        client.producer().transactional_id(cx.name()).build_transactional().await.unwrap();
    for numbers in [0..1, 1..2, 2..3000, 3000..6000] {
        let transaction = producer.begin().await.unwrap();
        for number in numbers {
            transaction.send(numbered(&topic, number)).await.unwrap();
        }
        transaction.commit().await.unwrap();
    }
    let mut consumer = join(&client, &group, &topic);
    let all = tokio::time::timeout(Duration::from_secs(60), drain(&mut consumer, 6000));
    assert_eq!(all.await.unwrap(), (0..6000).collect());
    consumer.close().await.unwrap();
}

async fn a_cut_connection_gives_its_records_back(cx: &Context) {
    let ((builder, tap), topic, group) = (cx.tapped(), cx.topic(1).await, cx.share_group().await);
    write(&cx.client(), &topic, 0..1).await;
    let mut consumer = join(&builder.build().unwrap(), &group, &topic);
    let message = take(&mut consumer).await;
    tap.cut();
    message.ack();
    assert!(consumer.flush().await.unwrap_err().to_string().contains("may come again"));
    assert_eq!(drain(&mut consumer, 1).await, [0].into());
    consumer.close().await.unwrap();
}

async fn a_consumer_groups_name_or_a_missing_topic_is_reported(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(1).await, cx.name());
    write(&client, &topic, 0..1).await;
    let mut member = client.consumer().group(&group).subscribe([&topic]).unwrap();
    read(&mut member, 1).await;
    let error = within("an error", join(&client, &group, &topic).recv()).await.unwrap_err();
    assert!(error.to_string().contains("GROUP_ID_NOT_FOUND"), "{error}");
    let error = within("an error", join(&client, &cx.name(), &cx.name()).recv()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic);
}

async fn a_cluster_without_share_groups_says_so(cx: &Context) {
    let ((builder, tap), topic) = (cx.tapped(), cx.topic(1).await);
    tap.rewrite_answers::<ApiVersionsRequest>(|answer| {
        answer.api_keys.retain(|api| api.api_key != ApiKey::ShareGroupHeartbeat as i16)
    });
    let mut consumer = join(&builder.build().unwrap(), &cx.name(), &topic);
    let error = within("an error", consumer.recv()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("the cluster has no share groups"), "{error}");
    consumer.close().await.unwrap();
}

async fn the_queue_follows_its_leader(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(1).await, cx.share_group().await);
    write(&client, &topic, 0..10).await;
    let mut consumer = join(&client, &group, &topic);
    drain(&mut consumer, 5).await;
    consumer.flush().await.unwrap();
    let held = take(&mut consumer).await;
    cx.kill(cx.probe.leader(&topic, 0).await);
    held.ack();
    assert!(consumer.flush().await.is_err());
    write(&client, &topic, 10..20).await;
    assert_eq!(drain(&mut consumer, 15).await, (5..20).collect());
    consumer.close().await.unwrap();
}

async fn a_lock_outlasts_the_idle_timeout(cx: &Context) {
    let (topic, group) = (cx.topic(1).await, cx.share_group().await);
    write(&cx.client(), &topic, 0..1).await;
    let client = cx.builder(cx.seeds()).idle_timeout(Duration::from_secs(1)).build().unwrap();
    let mut consumer = join(&client, &group, &topic);
    let job = take(&mut consumer).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    job.ack();
    consumer.flush().await.unwrap();
}

/// The whole backlog would take 20 s, and the lock lasts for 15 s.
async fn a_slow_link_takes_only_what_it_can_acknowledge_in_time(cx: &Context) {
    let (topic, group) = (cx.topic(1).await, cx.share_group().await);
    cx.probe.set_group(&group, &[("share.record.lock.duration.ms", "15000")]).await;
    let producer = cx.client().producer().build().unwrap();
    for _ in 0..100 {
        producer.send(Record::new(&topic).value(vec![7; 10_000])).await.unwrap().await.unwrap();
    }
    let (client, _) = cx.tapped_over(&Link::new(50_000, Duration::from_millis(40)));
    let mut consumer = join(&client.build().unwrap(), &group, &topic);
    for offset in 0..100 {
        let message = take(&mut consumer).await;
        assert_eq!((message.offset(), message.delivery_count()), (offset, 1));
        message.ack();
    }
    consumer.close().await.unwrap();
}
