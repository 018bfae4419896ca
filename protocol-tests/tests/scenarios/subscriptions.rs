//! Patterns, and subscriptions that change.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla::{Client, Control, ErrorKind, Position, Record};
use protocol_tests::kafka::Peer;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, kafka_scenarios, scenarios};

use crate::consuming::until_caught_up;

scenarios! {
    shared a_group_follows_a_pattern_as_topics_come_and_go in both;
    shared so_does_a_consumer_without_a_group;
    shared a_subscription_changes_without_a_gap_or_a_repeat in both;
    shared assigned_partitions_can_be_changed;
}

kafka_scenarios! {
    shared a_partition_added_while_the_group_was_down_is_read_from_its_beginning in both;
    shared a_pattern_leaves_internal_topics_out in both;
}

fn watchful(cx: &Context) -> Client {
    cx.builder(cx.seeds()).metadata_max_age(Duration::from_millis(500)).build().unwrap()
}

async fn until_reading(control: &Control, topics: &[&String]) {
    let wanted: BTreeSet<_> = topics.iter().map(|topic| topic.to_string()).collect();
    let now = || control.assignment().iter().map(|p| p.topic().to_owned()).collect::<BTreeSet<_>>();
    eventually("the right topics", || async { (now() == wanted).then_some(()) }).await;
}

async fn a_group_follows_a_pattern_as_topics_come_and_go(cx: &Context) {
    follow_a_pattern(cx, watchful(cx).consumer().group(cx.name())).await;
}

async fn so_does_a_consumer_without_a_group(cx: &Context) {
    follow_a_pattern(cx, watchful(cx).consumer()).await;
}

async fn follow_a_pattern(cx: &Context, builder: ottla::ConsumerBuilder) {
    let (stem, client) = (cx.name(), cx.client());
    let [old, new, longer] = ["a", "b", "b.retry"].map(|end| format!("{stem}-{end}"));
    cx.probe.create_topic(&old, 1, 3, &[]).await;
    cx.probe.create_topic(&longer, 1, 3, &[]).await;
    write(&client, &old, 0..5).await;
    let mut consumer =
        builder.start_at(Position::Latest).subscribe_matching(&format!("{stem}-[a-z]")).unwrap();
    let control = consumer.control();
    until_reading(&control, &[&old]).await;
    assert_eq!(until_caught_up(&mut consumer).await, [0_u64; 0]);

    cx.probe.create_topic(&new, 1, 3, &[]).await;
    write(&client, &new, 5..8).await;
    assert_eq!(read(&mut consumer, 3).await, [5, 6, 7], "all of a new topic is \"from now on\"");
    cx.probe.delete_topic(&old).await;
    until_reading(&control, &[&new]).await;
    write(&client, &new, 8..9).await;
    assert_eq!(read(&mut consumer, 1).await, [8], "a topic that goes is no error");
}

async fn a_subscription_changes_without_a_gap_or_a_repeat(cx: &Context) {
    let (a, b, client) = (cx.topic(1).await, cx.topic(1).await, cx.client());
    write(&client, &a, 0..10).await;
    write(&client, &b, 100..110).await;
    let mut consumer =
        client.consumer().group(cx.name()).commit_interval(None).subscribe([&a]).unwrap();
    let control = consumer.control();
    assert_eq!(read(&mut consumer, 2).await, [0, 1]);
    control.subscribe([&b]).unwrap();
    until_reading(&control, &[&b]).await;
    assert_eq!(read(&mut consumer, 2).await, [100, 101]);
    control.subscribe([""; 0]).unwrap();
    until_reading(&control, &[]).await;
    control.subscribe_matching(&a).unwrap();
    assert_eq!(read(&mut consumer, 2).await, [2, 3]);
    // Changes in quick succession meet requests that are still in flight.
    for topics in [&[][..], &[&a, &b], &[], &[&b]] {
        control.subscribe(topics).unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    until_reading(&control, &[&b]).await;
    assert_eq!(read(&mut consumer, 2).await, [102, 103]);

    for refused in
        [control.subscribe_matching("a)(b"), control.subscribe(["a b"]), control.assign([("a", 0)])]
    {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    consumer.close().await.unwrap();
}

async fn assigned_partitions_can_be_changed(cx: &Context) {
    let (a, b, client) = (cx.topic(1).await, cx.topic(1).await, cx.client());
    write(&client, &a, 0..10).await;
    write(&client, &b, 100..110).await;
    let mut consumer = client.consumer().group(cx.name()).assign([(&a[..], 0)]).unwrap();
    for (topic, expected) in [(&a, 0), (&b, 100), (&a, 1)] {
        consumer.control().assign([(&topic[..], 0)]).unwrap();
        until_reading(&consumer.control(), &[topic]).await;
        assert_eq!(read(&mut consumer, 1).await, [expected]);
    }
}

async fn a_partition_added_while_the_group_was_down_is_read_from_its_beginning(cx: &Context) {
    let (topic, group) = (cx.topic(1).await, cx.name());
    write(&cx.client(), &topic, 0..5).await;
    let start = |group: &str| {
        watchful(cx).consumer().group(group).start_at(Position::Latest).subscribe([&topic]).unwrap()
    };
    let mut consumer = start(&group);
    assert_eq!(until_caught_up(&mut consumer).await, [0_u64; 0]);
    consumer.close().await.unwrap();

    Peer(cx.seeds()).admin(&["grow", &topic, "2"]).await;
    cx.probe.leader(&topic, 1).await;
    let producer = cx.client().producer().build().unwrap();
    producer.send(Record::new(&topic).partition(1).value("5")).await.unwrap().await.unwrap();
    assert_eq!(read(&mut start(&group), 1).await, [5]);
    assert_eq!(
        until_caught_up(&mut start(&cx.name())).await,
        [0_u64; 0],
        "for a new group it is old"
    );
}

async fn a_pattern_leaves_internal_topics_out(cx: &Context) {
    let topic = cx.topic(1).await;
    let consumer =
        cx.client().consumer().group(cx.name()).subscribe_matching(&format!("__.*|{topic}"));
    let consumer = consumer.unwrap();
    until_reading(&consumer.control(), &[&topic]).await;
}
