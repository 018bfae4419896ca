use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use ottla::{Consumer, ErrorKind, Event, OffsetReset, Position, TopicPartition};
use ottla_wire::messages::ApiKey;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, scenarios, within};

scenarios! {
    shared a_whole_topic_is_read_up_to_caught_up;
    shared an_empty_topic_is_caught_up_at_once;
    shared reading_starts_and_seeks_where_it_is_told;
    shared a_seek_does_not_wait_for_a_long_poll;
    shared pausing_never_moves_the_position;
    shared a_paused_partition_does_not_starve_the_others;
    shared a_batch_has_what_arrived_while_the_reader_was_busy;
    shared tiny_fetches_get_through_large_batches;
    shared an_offset_outside_the_log_moves_only_by_policy;
    alone a_recreated_topic_is_reported since "2.8";
    shared the_stream_ends_on_stop;
}

/// The numbers up to the next `CaughtUp`.
pub(crate) async fn until_caught_up(consumer: &mut Consumer) -> Vec<u64> {
    let mut numbers = Vec::new();
    loop {
        match within("an event", consumer.recv_event()).await.unwrap().unwrap() {
            Event::Batch(batch) => {
                numbers.extend(batch.iter().map(|record| number(record.value())));
                batch.ack();
            }
            Event::CaughtUp => return numbers,
            _ => {}
        }
    }
}

async fn a_whole_topic_is_read_up_to_caught_up(cx: &Context) {
    let (topic, client) = (cx.topic(5).await, cx.client());
    write(&client, &topic, 0..5000).await;
    let mut consumer = client.consumer().subscribe([&topic]).unwrap();
    assert_once_in_order(&until_caught_up(&mut consumer).await, 0..5000);
    let control = consumer.control();
    assert_eq!(
        control.assignment().iter().map(|partition| control.lag(partition)).collect::<Vec<_>>(),
        [Some(0); 5]
    );
    write(&client, &topic, 5000..5001).await;
    assert_eq!(read(&mut consumer, 1).await, [5000]);
}

async fn an_empty_topic_is_caught_up_at_once(cx: &Context) {
    let consumer = cx.client().consumer().fetch_max_wait(Duration::from_secs(3600));
    assert_eq!(
        until_caught_up(&mut consumer.subscribe([cx.topic(3).await]).unwrap()).await,
        [0_u64; 0]
    );
}

async fn reading_starts_and_seeks_where_it_is_told(cx: &Context) {
    let (topic, client) = (cx.topic_with(1, &[("retention.ms", "-1")]).await, cx.client());
    let producer = client.producer().build().unwrap();
    for number in 0..100 {
        producer.send(numbered(&topic, number).timestamp(number as i64 * 1000)).await.unwrap();
    }
    producer.close().await.unwrap();

    let partition = TopicPartition::new(&topic[..], 0);
    let mut seeker = client.consumer().assign([partition.clone()]).unwrap();
    for (position, first) in [
        (Position::Offset(42), 42),
        (Position::Latest, 100),
        (Position::Earliest, 0),
        (Position::Timestamp(6500), 7),
        (Position::Timestamp(1_000_000), 100),
        (Position::FromEnd(3), 97),
        (Position::FromEnd(300), 0),
    ] {
        let mut starter = client.consumer().start_at(position).subscribe([&topic]).unwrap();
        assert_eq!(
            until_caught_up(&mut starter).await,
            (first..100).collect::<Vec<_>>(),
            "{position:?}"
        );
        seeker.control().seek(&partition, position).await.unwrap();
        assert_eq!(seeker.control().position(&partition), Some(first as i64), "{position:?}");
        if first < 100 {
            assert_eq!(read(&mut seeker, 1).await, [first]);
        }
    }
    let elsewhere = seeker.control().seek(&("other", 0).into(), Position::Earliest).await;
    assert_eq!(elsewhere.unwrap_err().kind(), ErrorKind::NotAssigned);
}

async fn a_seek_does_not_wait_for_a_long_poll(cx: &Context) {
    let (topic, (client, tap)) = (cx.topic(1).await, cx.tapped());
    write(&cx.client(), &topic, 0..10).await;
    let partition = TopicPartition::new(&topic[..], 0);
    let consumer = client.build().unwrap().consumer().fetch_max_wait(Duration::from_secs(3600));
    let mut consumer = consumer.assign([partition.clone()]).unwrap();
    read(&mut consumer, 10).await;
    eventually("the long poll", || async { (tap.requests(ApiKey::Fetch) >= 2).then_some(()) })
        .await;
    consumer.control().seek(&partition, Position::Offset(4)).await.unwrap();
    assert_eq!(read(&mut consumer, 1).await, [4]);
}

async fn pausing_never_moves_the_position(cx: &Context) {
    let (topic, client) = (cx.topic(1).await, cx.client());
    write(&client, &topic, 0..100).await;
    let partition = TopicPartition::new(&topic[..], 0);
    let mut consumer = client.consumer().assign([partition.clone()]).unwrap();
    let control = consumer.control();
    assert_eq!(read(&mut consumer, 2).await, [0, 1]);
    control.resume(&partition).unwrap();
    assert_eq!(read(&mut consumer, 1).await, [2]);

    control.pause(&partition).unwrap();
    assert!(consumer.recv().now_or_never().is_none(), "buffered records stay back");
    control.resume(&partition).unwrap();
    assert_eq!(read(&mut consumer, 1).await, [3]);

    control.seek(&partition, Position::Offset(50)).await.unwrap();
    control.pause(&partition).unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(300), consumer.recv()).await.is_err());
    control.resume(&partition).unwrap();
    assert_eq!(read(&mut consumer, 50).await, (50..100).collect::<Vec<_>>());
}

async fn a_paused_partition_does_not_starve_the_others(cx: &Context) {
    let (paused, flowing, client) = (cx.topic(1).await, cx.topic(1).await, cx.client());
    write(&client, &paused, 0..2000).await;
    // One batch of the paused topic is more than the whole buffer.
    let mut consumer = client.consumer().buffer_size(2000).subscribe([&paused, &flowing]).unwrap();
    assert_eq!(read(&mut consumer, 1).await, [0]);
    let partition = TopicPartition::new(&paused[..], 0);
    consumer.control().pause(&partition).unwrap();
    write(&client, &flowing, 5000..6000).await;
    assert_once_in_order(&read(&mut consumer, 1000).await, 5000..6000);
    consumer.control().resume(&partition).unwrap();
    assert_once_in_order(&read(&mut consumer, 1999).await, 1..2000);
}

async fn a_batch_has_what_arrived_while_the_reader_was_busy(cx: &Context) {
    let (topic, client) = (cx.topic(1).await, cx.client());
    let mut consumer = client.consumer().subscribe([&topic]).unwrap();
    until_caught_up(&mut consumer).await;
    let (control, partition) = (consumer.control(), TopicPartition::new(&topic[..], 0));
    for written in 1..=12 {
        write(&client, &topic, written - 1..written).await;
        eventually("a fetch", || async {
            control.lag(&partition).filter(|lag| *lag == written as i64)
        })
        .await;
    }
    let batch = within("a batch", consumer.recv_batch()).await.unwrap().unwrap();
    // A response may name the new end of the log before one brings the last record.
    let numbers = Vec::from_iter(batch.iter().take(11).map(|record| number(record.value())));
    assert_eq!(numbers, Vec::from_iter(0..11));
}

async fn tiny_fetches_get_through_large_batches(cx: &Context) {
    let (topic, client) = (cx.topic(4).await, cx.client());
    let producer = client.producer().batch_size(2000).build().unwrap();
    send(&producer, &topic, 0..4000).await;
    producer.close().await.unwrap();
    // Less than one batch, and then one and a half.
    for bytes in [100, 3000] {
        let mut consumer = client
            .consumer()
            .fetch_max_bytes(bytes)
            .partition_max_bytes(bytes)
            .subscribe([&topic])
            .unwrap();
        assert_once_in_order(&until_caught_up(&mut consumer).await, 0..4000);
    }
}

async fn an_offset_outside_the_log_moves_only_by_policy(cx: &Context) {
    let (topic, client) = (cx.topic(1).await, cx.client());
    write(&client, &topic, 0..10).await;
    let partition = TopicPartition::new(&topic[..], 0);
    let beyond = || client.consumer().start_at(Position::Offset(500));

    let mut strict = beyond().subscribe([&topic]).unwrap();
    let error = within("an error", strict.recv()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.partition(), error.broker_code()),
        (ErrorKind::PositionLost, Some(&partition), Some(1))
    );
    assert_eq!(strict.control().position(&partition), Some(500));
    strict.control().seek(&partition, Position::Offset(8)).await.unwrap();
    assert_eq!(read(&mut strict, 2).await, [8, 9]);

    let mut lenient = beyond().offset_reset(OffsetReset::Earliest).subscribe([&topic]).unwrap();
    within("the reset", async {
        while !matches!(lenient.recv_event().await.unwrap(), Some(Event::PositionReset { .. })) {}
    })
    .await;
    assert_once_in_order(&until_caught_up(&mut lenient).await, 0..10);
}

async fn a_recreated_topic_is_reported(cx: &Context) {
    let topic = cx.topic(1).await;
    // An election raises the leader epoch above the one that the new topic will start with.
    let leader = cx.probe.leader(&topic, 0).await;
    cx.freeze(leader);
    eventually("an election", || async {
        (cx.probe.leader(&topic, 0).await != leader).then_some(())
    })
    .await;
    cx.revive(&[leader]).await;
    cx.probe.in_sync().await;

    let client = cx.builder(cx.seeds()).metadata_max_age(Duration::from_secs(1)).build().unwrap();
    let mut producer = client.producer().build().unwrap();
    send(&producer, &topic, 0..10).await;
    let mut strict = client.consumer().subscribe([&topic]).unwrap();
    let mut lenient =
        client.consumer().offset_reset(OffsetReset::Earliest).subscribe([&topic]).unwrap();
    read(&mut strict, 10).await;
    read(&mut lenient, 10).await;

    cx.probe.delete_topic(&topic).await;
    cx.probe.create_topic(&topic, 1, 3, &[]).await;
    // On a slow machine the topic is gone for long enough to be reported missing first.
    let lost = async {
        loop {
            match strict.recv().await.unwrap_err() {
                error if error.kind() == ErrorKind::UnknownTopic => {}
                error => break error,
            }
        }
    };
    assert_eq!(within("an error", lost).await.kind(), ErrorKind::PositionLost);
    send(&producer, &topic, 100..120).await;
    producer.flush().await.unwrap();
    let reset = lenient
        .by_ref()
        .filter_map(|message| async { message.ok().map(|message| number(message.value())) });
    assert_once_in_order(
        &within("the new records", reset.take(20).collect::<Vec<_>>()).await,
        100..120,
    );
}

async fn the_stream_ends_on_stop(cx: &Context) {
    let (topic, client) = (cx.topic(1).await, cx.client());
    write(&client, &topic, 0..3).await;
    let consumer = client.consumer().subscribe([&topic]).unwrap();
    let control = consumer.control();
    let reader =
        tokio::spawn(consumer.map(|message| number(message.unwrap().value())).collect::<Vec<_>>());
    eventually("the last record", || async {
        control.position(&(&topic[..], 0).into()).filter(|position| *position == 3)
    })
    .await;
    control.stop();
    assert_eq!(within("the stream to end", reader).await.unwrap(), [0, 1, 2]);
}
