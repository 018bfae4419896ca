use std::time::Duration;

use ottla::{Event, WriteOutcome};
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, scenarios, within};

scenarios! {
    alone a_killed_leader_loses_and_repeats_nothing;
    alone a_frozen_leader_is_left_without_waiting_for_a_timeout;
    alone a_frozen_coordinator_is_left_without_waiting_for_a_timeout in both;
    alone a_short_outage_leaves_no_gap_and_no_repeat in both;
    alone a_long_outage_repeats_only_what_was_not_committed in both;
    alone a_client_built_during_an_outage_works_after_it;
    shared cut_connections_do_not_move_the_position;
    shared a_lost_answer_is_no_duplicate;
}

const NEVER: Duration = Duration::from_secs(3600);
const ALL: [i32; 3] = [1, 2, 3];

async fn a_killed_leader_loses_and_repeats_nothing(cx: &Context) {
    let topic = cx.topic(3).await;
    let (client, tap) = cx.tapped();
    let mut producer = client.build().unwrap().producer().batch_size(16_000).build().unwrap();
    let mut deliveries = send(&producer, &topic, 0..50_000).await;
    producer.flush().await.unwrap();

    // Each broker appends a batch that the producer never hears of, with more in flight behind it.
    tap.hold_produce_answers(true);
    deliveries.extend(send(&producer, &topic, 50_000..100_000).await);
    let leaders = std::collections::BTreeSet::from([
        cx.probe.leader(&topic, 0).await,
        cx.probe.leader(&topic, 1).await,
        cx.probe.leader(&topic, 2).await,
    ]);
    eventually("batches in flight", || async {
        (tap.held_answers() >= leaders.len() as u64).then_some(())
    })
    .await;
    let leader = cx.probe.leader(&topic, 0).await;
    cx.kill(leader);
    tap.cut();
    tap.hold_produce_answers(false);
    deliveries.extend(send(&producer, &topic, 100_000..150_000).await);
    within("the new leader", producer.flush()).await.unwrap();
    assert!(tap.resent_batches() > 0, "no batch was in flight");

    let (_, rest) = tokio::join!(
        cx.revive(std::slice::from_ref(&leader)),
        send(&producer, &topic, 150_000..200_000)
    );
    deliveries.extend(rest);
    producer.close().await.unwrap();

    let log = cx.probe.records(&topic).await;
    assert_once_in_order(&numbers_in(&log), 0..200_000);
    let places: std::collections::BTreeMap<_, _> =
        log.iter().map(|r| (number(r.value.as_deref()), (r.partition, Some(r.offset)))).collect();
    for (delivery, place) in deliveries.into_iter().zip(places.into_values()) {
        let written = delivery.await.unwrap();
        assert_eq!((written.partition(), written.offset()), place);
    }
    let mut consumer = cx.client().consumer().group(cx.name()).subscribe([&topic]).unwrap();
    assert_once_in_order(&read(&mut consumer, 200_000).await, 0..200_000);
    consumer.close().await.unwrap();
}

async fn a_frozen_leader_is_left_without_waiting_for_a_timeout(cx: &Context) {
    let topic = cx.topic(1).await;
    let client =
        cx.builder(cx.seeds()).request_timeout(NEVER).connect_timeout(NEVER).build().unwrap();
    let (mut producer, mut consumer) =
        (client.producer().build().unwrap(), client.consumer().subscribe([&topic]).unwrap());
    send(&producer, &topic, 0..1000).await;
    let mut numbers = read(&mut consumer, 1000).await;

    cx.freeze(cx.probe.leader(&topic, 0).await);
    send(&producer, &topic, 1000..2000).await;
    within("the new leader", producer.flush()).await.unwrap();
    numbers.extend(read(&mut consumer, 1000).await);
    assert_once_in_order(&numbers, 0..2000);

    // The old leader wakes with a request that it never answered.
    cx.revive(&ALL).await;
    cx.probe.in_sync().await;
    assert_once_in_order(&numbers_in(&cx.probe.records(&topic).await), 0..2000);
}

async fn a_frozen_coordinator_is_left_without_waiting_for_a_timeout(cx: &Context) {
    let (topic, group) = (cx.topic(1).await, cx.name());
    let client =
        cx.builder(cx.seeds()).request_timeout(NEVER).connect_timeout(NEVER).build().unwrap();
    write(&client, &topic, 0..10).await;
    let mut consumer =
        client.consumer().group(&group).commit_interval(None).subscribe([&topic]).unwrap();
    read(&mut consumer, 10).await;
    let coordinator = cx.probe.coordinator(&group).await;
    cx.freeze(coordinator);
    within("the new coordinator", consumer.control().commit()).await.unwrap();
    assert_eq!(cx.probe.committed(&group, &topic, 0).await, Some(10));
}

async fn a_short_outage_leaves_no_gap_and_no_repeat(cx: &Context) {
    let (topic, client) = (cx.topic(3).await, cx.client());
    let mut producer = client.producer().delivery_timeout(NEVER).build().unwrap();
    let session = Duration::from_secs(240);
    let consumer = client.consumer().group(cx.group(session).await).session_timeout(session);
    // With nothing committed, only an unbroken assignment can avoid a repeat.
    let mut consumer = consumer.commit_interval(None).subscribe([&topic]).unwrap();
    send(&producer, &topic, 0..5000).await;
    let mut numbers = read(&mut consumer, 2500).await;

    send(&producer, &topic, 5000..6000).await;
    ALL.into_iter().for_each(|broker| cx.kill(broker));
    send(&producer, &topic, 6000..10_000).await;
    cx.revive(&ALL).await;
    within("the brokers", producer.flush()).await.unwrap();
    numbers.extend(read(&mut consumer, 7500).await);
    assert_once_in_order(&numbers, 0..10_000);
    assert_once_in_order(&numbers_in(&cx.probe.records(&topic).await), 0..10_000);
    consumer.close().await.unwrap();
}

async fn a_long_outage_repeats_only_what_was_not_committed(cx: &Context) {
    let (topic, client) = (cx.topic(1).await, cx.client());
    let producer = client.producer().delivery_timeout(NEVER).build().unwrap();
    let session = Duration::from_secs(6);
    let consumer = client.consumer().group(cx.group(session).await).session_timeout(session);
    let mut consumer = consumer.commit_interval(None).subscribe([&topic]).unwrap();
    send(&producer, &topic, 0..60).await;
    read(&mut consumer, 60).await;
    consumer.control().commit().await.unwrap();
    send(&producer, &topic, 60..100).await;
    read(&mut consumer, 40).await;

    ALL.into_iter().for_each(|broker| cx.kill(broker));
    send(&producer, &topic, 100..120).await;
    within("the session to end", async {
        while !matches!(consumer.recv_event().await.unwrap(), Some(Event::Lost(_))) {}
    })
    .await;
    cx.revive(&ALL).await;
    assert_eq!(read(&mut consumer, 60).await, (60..120).collect::<Vec<_>>());
}

async fn a_client_built_during_an_outage_works_after_it(cx: &Context) {
    let (topic, client) = (cx.topic(1).await, cx.client());
    let mut hasty = client.producer().delivery_timeout(Duration::from_secs(6)).build().unwrap();
    send(&hasty, &topic, 0..10).await;
    hasty.flush().await.unwrap();
    ALL.into_iter().for_each(|broker| cx.kill(broker));

    let late = cx.client();
    let mut patient = late.producer().delivery_timeout(NEVER).build().unwrap();
    let mut consumer = late.consumer().group(cx.name()).subscribe([&topic]).unwrap();
    send(&patient, &topic, 10..20).await;
    // The first of these may reach a socket that the client has not yet seen close.
    hasty.send(numbered(&topic, 1000)).await.unwrap().await.unwrap_err();
    let error = hasty.send(numbered(&topic, 1001)).await.unwrap().await.unwrap_err();
    assert_eq!(error.write_outcome(), Some(WriteOutcome::NotWritten));
    assert!(error.to_string().contains("cannot connect to"), "{error}");
    assert!(hasty.flush().await.is_err());

    cx.revive(&ALL).await;
    within("the brokers", late.ready()).await.unwrap();
    within("the brokers", patient.flush()).await.unwrap();
    cx.probe.in_sync().await;
    send(&hasty, &topic, 20..30).await;
    hasty.flush().await.unwrap();
    assert_eq!(read(&mut consumer, 30).await, (0..30).collect::<Vec<_>>());
}

async fn cut_connections_do_not_move_the_position(cx: &Context) {
    let topic = cx.topic(3).await;
    let producer = cx.client().producer().batch_size(500).build().unwrap();
    send(&producer, &topic, 0..3000).await;
    producer.close().await.unwrap();
    let (client, tap) = cx.tapped();
    let consumer = client.build().unwrap().consumer().group(cx.name()).commit_interval(None);
    let (mut consumer, mut numbers) =
        (consumer.buffer_size(6000).subscribe([&topic]).unwrap(), Vec::new());
    for _ in 0..10 {
        numbers.extend(read(&mut consumer, 300).await);
        tap.cut();
    }
    assert_once_in_order(&numbers, 0..3000);
}

async fn a_lost_answer_is_no_duplicate(cx: &Context) {
    let topic = cx.topic(1).await;
    let (client, tap) = cx.tapped();
    let producer = client.build().unwrap().producer().build().unwrap();
    tap.hold_produce_answers(true);
    let delivery = producer.send(numbered(&topic, 0)).await.unwrap();
    eventually("the append", || async { (tap.held_answers() > 0).then_some(()) }).await;
    tap.cut();
    tap.hold_produce_answers(false);
    assert_eq!(delivery.await.unwrap().offset(), Some(0));
    assert!(tap.resent_batches() > 0);
    assert_eq!(numbers_in(&cx.probe.records(&topic).await), [0]);
}
