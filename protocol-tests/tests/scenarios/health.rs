//! What health and metrics say, while things work and when they stop.

use std::time::Duration;

use ottla::{BrokerState, ErrorKind, Health, MemberState, Record, RetryPolicy, TopicPartition};
use ottla_wire::messages::{MetadataRequest, ProduceRequest};
use protocol_tests::workload::*;
use protocol_tests::{Context, Tap, eventually, scenarios, within};

scenarios! {
    shared an_advertised_address_that_cannot_be_reached_is_called_that;
    shared a_consumer_shows_its_group_and_the_record_that_holds_it_back in both;
    shared metrics_count_what_was_done;
    alone a_dead_or_silent_broker_and_its_partitions_are_named;
}

async fn until(mut health: Health, is_so: impl Fn(&Health) -> bool) -> Health {
    while !is_so(&health) {
        health = within("a change of health", health.changed()).await;
    }
    health
}

async fn an_advertised_address_that_cannot_be_reached_is_called_that(cx: &Context) {
    let ((builder, tap), topic) = (cx.tapped(), cx.topic(1).await);
    tap.rewrite_answers::<MetadataRequest>(|answer| {
        let host = Tap::UNKNOWN.split_once(':').unwrap().0;
        answer
            .brokers
            .iter_mut()
            .for_each(|broker| (broker.host, broker.port) = (host.into(), 9092));
    });
    let client = builder
        .retry(RetryPolicy::default().deadline(Duration::from_secs(3)))
        .connect()
        .await
        .unwrap();
    assert_eq!(client.admin().cluster().await.unwrap().brokers[0].host, "unknown.invalid");

    let consumer = client.consumer().subscribe([&topic]).unwrap();
    let write = async { client.producer().build()?.send(numbered(&topic, 0)).await?.await };
    let errors = [
        write.await.unwrap_err(),
        client.admin().delete_topics([&topic]).await.all().unwrap_err(),
        until(consumer.control().health(), |health| health.trouble.is_some())
            .await
            .trouble
            .unwrap(),
    ];
    for error in errors.map(|error| error.to_string()) {
        assert!(
            error.contains("advertises unknown.invalid:9092")
                && error.contains("advertised.listeners"),
            "{error}"
        );
    }
}

async fn a_consumer_shows_its_group_and_the_record_that_holds_it_back(cx: &Context) {
    let (client, topic) = (cx.client(), cx.topic(1).await);
    write(&client, &topic, 0..3).await;
    let mut consumer = client.consumer().group(cx.name()).subscribe([&topic]).unwrap();
    let control = consumer.control();
    let health = until(control.health(), |health| health.group == Some(MemberState::Stable)).await;
    assert!(health.brokers.iter().any(|broker| broker.state == BrokerState::Connected));

    next(&mut consumer).await.ack();
    let held = next(&mut consumer).await;
    next(&mut consumer).await.ack();
    assert_eq!(control.health().oldest_waiting.unwrap().offset, Some(1));
    held.ack();
    assert!(control.health().oldest_waiting.is_none() && control.health().trouble.is_none());
    consumer.close().await.unwrap();
    until(control.health(), |health| health.group == Some(MemberState::Closed)).await;
}

async fn metrics_count_what_was_done(cx: &Context) {
    let ((builder, tap), topic, group) =
        (cx.tapped(), cx.topic_with(1, &[("max.message.bytes", "100000")]).await, cx.name());
    let (client, once) = (builder.build().unwrap(), std::sync::Once::new());
    tap.rewrite_answers::<ProduceRequest>(move |answer| {
        once.call_once(|| answer.responses[0].partition_responses[0].error_code = 7)
    });
    let producer = client.producer().linger(Duration::from_secs(60)).build().unwrap();
    send(&producer, &topic, 0..1000).await;
    assert!(client.metrics().producer_buffer_bytes > 10_000);
    producer.clone().flush().await.unwrap();
    tap.cut();
    producer.send(Record::new(&topic).value(vec![0; 200_000])).await.unwrap();
    producer.close().await.unwrap_err();

    let mut consumer = client.consumer().group(&group).subscribe([&topic]).unwrap();
    read(&mut consumer, 400).await;
    let metrics = client.metrics();
    assert_eq!(
        (metrics.records_written, metrics.records_failed, metrics.records_read),
        (1000, 1, 1000)
    );
    assert_eq!((metrics.batch_bytes.sum(), metrics.producer_buffer_bytes), (metrics.bytes_read, 0));
    assert_eq!((metrics.errors[&7], metrics.errors[&10], metrics.rebalances), (1, 1, 1));
    assert!(
        metrics.retries >= 1 && metrics.reconnects >= 1 && metrics.connections > metrics.reconnects
    );
    assert!(metrics.request_micros["Produce"].count() >= 3 && metrics.consumer_buffer_bytes > 0);
    assert_eq!(metrics.lag, [((group, TopicPartition::new(&topic[..], 0)), 600)].into());
}

async fn a_dead_or_silent_broker_and_its_partitions_are_named(cx: &Context) {
    let (client, topic) = (cx.client(), cx.topic(1).await);
    let builder = client.producer().delivery_timeout(Duration::from_secs(10));
    let producer = builder.build().unwrap();
    producer.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
    let leader = cx.probe.leader(&topic, 0).await;
    let state =
        |health: &Health| health.brokers.iter().find(|b| b.id == Some(leader)).map(|b| b.state);

    (1..=3).for_each(|broker| cx.freeze(broker));
    let delivery = producer.send(numbered(&topic, 1)).await.unwrap();
    let health =
        until(producer.health(), |health| state(health) == Some(BrokerState::Silent)).await;
    assert!(health.trouble.as_ref().unwrap().to_string().contains("does not answer"), "{health}");
    assert_eq!(
        health.oldest_waiting.as_ref().map(|record| (&record.topic, record.partition)),
        Some((&topic, Some(0)))
    );

    (1..=3).for_each(|broker| cx.kill(broker));
    let broker = eventually("a next retry", || async {
        client.health().brokers.into_iter().find(|b| b.id == Some(leader) && b.next_retry.is_some())
    })
    .await;
    assert_eq!(
        (broker.state, broker.last_error.unwrap().kind()),
        (BrokerState::Unreachable, ErrorKind::Connection)
    );
    assert!(delivery.await.unwrap_err().last_cause().is_some());

    cx.revive(&[1, 2, 3]).await;
    cx.probe.in_sync().await;
    producer.send(numbered(&topic, 2)).await.unwrap().await.unwrap();
    until(producer.health(), |health| health.trouble.is_none()).await;
}
