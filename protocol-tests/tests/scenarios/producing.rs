use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use ottla::{Acks, Bytes, Compression, ErrorKind, Header, PartitionContext, Record, WriteOutcome};
use ottla_testkit::Link;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, scenarios, within};

scenarios! {
    shared every_part_of_a_record_survives;
    shared weaker_acknowledgements_work;
    shared several_connections_keep_each_partition_in_order;
    shared partitions_are_chosen_by_hand_by_partitioner_or_in_runs;
    shared a_batch_too_large_for_its_topic_is_split;
    shared values_that_go_by_reference_survive_beside_copies_and_a_split;
    shared many_records_are_sent_in_one_call_up_to_the_first_refusal;
    shared a_record_too_large_fails_alone;
    shared a_missing_topic_or_partition_is_named;
    shared a_topic_created_after_the_send_gets_the_record;
    shared a_full_buffer_holds_senders_back;
    shared a_slow_link_holds_senders_back;
    shared an_unanswered_write_is_unknown_and_an_unsent_one_not_written;
    shared each_handle_hears_of_each_failure_once;
    shared flush_and_close_do_not_wait_for_the_linger;
    shared old_timestamps_are_written_in_order;
}

async fn every_part_of_a_record_survives(cx: &Context) {
    let (topic, client) = (cx.topic_with(1, &[("retention.ms", "-1")]).await, cx.client());
    let headers =
        [Header::new("a", "1"), Header::null("b"), Header::new("a", ""), Header::new("", b"\xff")];
    let producer = client.producer().linger(Duration::from_secs(60)).build().unwrap();
    // Sixty days apart, which overflows a 32-bit delta.
    producer
        .send(Record::new(&topic).timestamp(6_000_000_000).key("k").value("v").headers(&headers))
        .await
        .unwrap();
    producer.send(Record::new(&topic).timestamp(816_000_000).key("").value("")).await.unwrap();
    producer.send(Record::new(&topic).timestamp(0)).await.unwrap();
    producer.close().await.unwrap();

    let mut consumer = client.consumer().assign([(&topic[..], 0)]).unwrap();
    let batch = within("a batch", consumer.recv_batch()).await.unwrap().unwrap();
    let seen: Vec<_> = batch
        .iter()
        .map(|r| {
            (
                r.offset(),
                r.timestamp(),
                r.key(),
                r.value(),
                r.headers().map(Header::from).collect::<Vec<_>>(),
            )
        })
        .collect();
    let bytes = |text: &'static str| Some(text.as_bytes());
    assert_eq!(
        seen,
        [
            (0, 6_000_000_000, bytes("k"), bytes("v"), headers.to_vec()),
            (1, 816_000_000, bytes(""), bytes(""), vec![]),
            (2, 0, None, None, vec![])
        ]
    );
    assert_eq!(batch.iter().next().unwrap().header("a"), bytes(""));
}

async fn weaker_acknowledgements_work(cx: &Context) {
    for (acks, first_offset) in [(Acks::Leader, Some(0)), (Acks::None, None)] {
        let topic = cx.topic(1).await;
        let mut producer = cx.client().producer().acks(acks).batch_size(1000).build().unwrap();
        let first = send(&producer, &topic, 0..1000).await.remove(0);
        producer.flush().await.unwrap();
        assert_eq!(first.await.unwrap().offset(), first_offset);
        let log = eventually("replication", || async {
            Some(cx.probe.records(&topic).await).filter(|log| log.len() >= 1000)
        })
        .await;
        assert_once_in_order(&numbers_in(&log), 0..1000);
    }
}

async fn several_connections_keep_each_partition_in_order(cx: &Context) {
    let topic = cx.topic(12).await;
    let producer =
        cx.client().producer().connections_per_broker(4).batch_size(500).build().unwrap();
    for number in 0..12_000 {
        producer.send(numbered(&topic, number).partition(number as i32 % 12)).await.unwrap();
    }
    producer.close().await.unwrap();
    let by_partition = (0..12).flat_map(|first| (first..12_000).step_by(12));
    assert_eq!(numbers_in(&cx.probe.records(&topic).await), Vec::from_iter(by_partition));
}

async fn values_that_go_by_reference_survive_beside_copies_and_a_split(cx: &Context) {
    let topic = cx.topic_with(1, &[("max.message.bytes", "30000")]).await;
    let mut producer = cx.client().producer().linger(Duration::from_secs(60)).build().unwrap();
    // Until the topic is known, every value is copied.
    producer.send(Record::new(&topic).value("first")).await.unwrap();
    producer.flush().await.unwrap();

    let lens = [4096, 10, 9000, 4095, 0, 20_000, 5000, 5000];
    let values = Vec::from_iter((0..).zip(lens).map(|(byte, len)| Bytes::from(vec![byte; len])));
    for value in &values {
        let record = Record::new(&topic).key("k").value(value.clone()).header("after", "it");
        // `send` might wait for room, and so let the earlier ones leave.
        producer.try_send(record).unwrap();
    }
    for value in values.iter().filter(|value| !value.is_empty()) {
        assert_eq!(value.is_unique(), value.len() < 4096, "only a large one is kept");
    }
    producer.flush().await.unwrap();
    let logged = cx.probe.records(&topic).await.into_iter().skip(1);
    assert!(Vec::from_iter(logged.map(|record| record.value.unwrap())) == values);
    eventually("the values to be let go", async || values[0].is_unique().then_some(())).await;
}

async fn many_records_are_sent_in_one_call_up_to_the_first_refusal(cx: &Context) {
    let topics = [cx.topic(1).await, cx.topic(1).await];
    // The buffer is far smaller than the records, so some of them wait.
    let producer = cx.client().producer().buffer_size(20_000).build().unwrap();
    let mut records =
        (0..6001).map(|number| match numbered(&topics[number as usize / 3 % 2], number) {
            record if number == 6000 / 2 => record.partition(-1),
            record => record,
        });
    let error = producer.send_all(&mut records).await.unwrap_err();
    assert_eq!(error.write_outcome(), Some(WriteOutcome::NotWritten));
    producer.send_all(records).await.unwrap();
    producer.close().await.unwrap();
    for (index, topic) in (0..).zip(&topics) {
        let expected = (0..6001).filter(|number| number / 3 % 2 == index && *number != 3000);
        assert_eq!(numbers_in(&cx.probe.records(topic).await), Vec::from_iter(expected));
    }
}

async fn partitions_are_chosen_by_hand_by_partitioner_or_in_runs(cx: &Context) {
    // On a busy machine, a broker's first write can be slow enough for keyless records to avoid it.
    let client = cx.configured("partitioner.adaptive.partitioning.enable=false").build().unwrap();
    let topic = cx.topic(4).await;
    let by_length = |record: &PartitionContext<'_>| record.key.map(|key| key.len() as i32);
    // The first round is sent before the topic is known, and the second after.
    let producer = client.producer().partitioner(by_length).build().unwrap();
    for _ in 0..2 {
        let chosen = producer.send(Record::new(&topic).key("abc").partition(1)).await.unwrap();
        let computed = producer.send(Record::new(&topic).key("abc")).await.unwrap();
        let wrong = async { producer.send(Record::new(&topic).key("too long")).await?.await }
            .await
            .unwrap_err();
        assert_eq!(
            (chosen.await.unwrap().partition(), computed.await.unwrap().partition()),
            (1, 3)
        );
        assert_eq!(
            (wrong.kind(), wrong.write_outcome()),
            (ErrorKind::Application, Some(WriteOutcome::NotWritten))
        );
    }

    let mut deliveries = Vec::new();
    for _ in 0..1000 {
        deliveries.push(producer.send(Record::new(&topic).value(&[0; 100])).await.unwrap());
    }
    let mut partitions: Vec<_> = futures_util::future::try_join_all(deliveries)
        .await
        .unwrap()
        .iter()
        .map(|written| written.partition())
        .collect();
    partitions.dedup();
    assert!(partitions.len() <= 9, "keyless records stick: {partitions:?}");
    assert_eq!(BTreeSet::from_iter(partitions).len(), 4);
}

async fn a_batch_too_large_for_its_topic_is_split(cx: &Context) {
    for compression in [Compression::None, Compression::Lz4] {
        let (topic, client) =
            (cx.topic_with(1, &[("max.message.bytes", "4000")]).await, cx.client());
        let producer = client
            .producer()
            .compression(compression)
            .linger(Duration::from_secs(60))
            .build()
            .unwrap();
        let mut deliveries = Vec::new();
        for number in 0..2000 {
            deliveries.push(
                producer
                    .send(numbered(&topic, number).header("n", number.to_string()))
                    .await
                    .unwrap(),
            );
        }
        producer.close().await.unwrap();
        let mut consumer = client.consumer().subscribe([&topic]).unwrap();
        for (expected, delivery) in (0..).zip(deliveries) {
            let message = next(&mut consumer).await;
            assert_eq!(
                (number(message.value()), number(message.header("n"))),
                (expected, expected)
            );
            assert_eq!(delivery.await.unwrap().offset(), Some(message.offset()));
        }
    }
}

async fn a_record_too_large_fails_alone(cx: &Context) {
    let topic = cx.topic_with(1, &[("max.message.bytes", "4000")]).await;
    let mut producer = cx.client().producer().linger(Duration::from_secs(60)).build().unwrap();
    let refused = producer.send(Record::new(&topic).value(vec![0; 2 << 20])).await.unwrap_err();
    send(&producer, &topic, 0..10).await;
    let large = producer.send(Record::new(&topic).value(&[0; 5000])).await.unwrap();
    send(&producer, &topic, 10..20).await;
    let flushed = producer.flush().await.unwrap_err();
    assert!(flushed.to_string().starts_with("1 record not written: "), "{flushed}");
    for error in [refused, large.await.unwrap_err(), flushed] {
        assert_eq!(
            (error.kind(), error.write_outcome()),
            (ErrorKind::RecordTooLarge, Some(WriteOutcome::NotWritten))
        );
    }
    assert_eq!(numbers_in(&cx.probe.records(&topic).await), (0..20).collect::<Vec<_>>());
}

async fn a_missing_topic_or_partition_is_named(cx: &Context) {
    let (topic, missing, client) = (cx.topic(1).await, cx.name(), cx.client());
    let producer = client.producer().build().unwrap();
    let no_topic = producer.send(Record::new(&missing)).await.unwrap();
    let no_partition = producer.send(Record::new(&topic).partition(7)).await.unwrap();
    let mut of_no_topic = client.consumer().group(cx.name()).subscribe([&missing]).unwrap();
    let mut of_no_partition = client.consumer().assign([(&topic[..], 7)]).unwrap();
    for (error, expected) in [
        (no_topic.await.unwrap_err(), format!("topic {missing:?} does not exist")),
        (
            no_partition.await.unwrap_err(),
            format!("cannot write to {topic}-7: topic {topic:?} has no such partition: it has 1"),
        ),
        (
            within("an error", of_no_topic.recv()).await.unwrap_err(),
            format!("topic {missing:?} does not exist"),
        ),
        (
            within("an error", of_no_partition.recv()).await.unwrap_err(),
            format!("topic {topic:?} has no partition 7: it has 1"),
        ),
    ] {
        assert_eq!((error.kind(), error.to_string()), (ErrorKind::UnknownTopic, expected));
    }

    // Both carry on once it is there.
    cx.probe.create_topic(&missing, 1, 3, &[]).await;
    producer.send(numbered(&missing, 5)).await.unwrap().await.unwrap();
    assert_eq!(read(&mut of_no_topic, 1).await, [5]);
}

async fn a_topic_created_after_the_send_gets_the_record(cx: &Context) {
    let (topic, producer) = (cx.name(), cx.client().producer().build().unwrap());
    let delivery = producer.try_send(numbered(&topic, 1)).unwrap();
    cx.probe.create_topic(&topic, 1, 3, &[]).await;
    assert_eq!(delivery.await.unwrap().offset(), Some(0));
}

async fn a_full_buffer_holds_senders_back(cx: &Context) {
    let topic = cx.topic(1).await;
    let (client, tap) = cx.tapped();
    let producer =
        client.build().unwrap().producer().buffer_size(20_000).batch_size(4000).build().unwrap();
    producer.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
    tap.hold_produce_answers(true);
    let (accepted, refused) = (1..)
        .find_map(|number| Some((number, producer.try_send(numbered(&topic, number)).err()?)))
        .unwrap();
    assert_eq!(refused.error().kind(), ErrorKind::BufferFull);
    // The first batch's memory may come back a moment after its delivery, and let a few more in.
    let later = (accepted + 1..).map(|number| numbered(&topic, number));
    let mut records = [refused.into_record()].into_iter().chain(later);
    let cancelled = records.position(|record| producer.send(record).now_or_never().is_none());
    let accepted = accepted + cancelled.unwrap() as u64;
    assert!((500..2000).contains(&accepted), "{accepted} records fitted");

    // Had the cancelled send gone through, this record would be in the log twice.
    let waiting = producer.send(numbered(&topic, accepted));
    tap.hold_produce_answers(false);
    within("room", waiting).await.unwrap();
    send(&producer, &topic, accepted + 1..10_000).await;
    producer.close().await.unwrap();
    assert_once_in_order(&numbers_in(&cx.probe.records(&topic).await), 0..10_000);
}

async fn a_slow_link_holds_senders_back(cx: &Context) {
    let topic = cx.topic(3).await;
    let link = Link::new(300_000, Duration::from_millis(20));
    let client = cx.tapped_over(&link).0.build().unwrap();
    let producer = client.producer().delivery_timeout(Duration::from_secs(10)).build().unwrap();
    // The buffer could hold all of it, but the link needs 15 s.
    for number in 0..450 {
        producer.send(numbered(&topic, number).header("padding", &[0; 10_000])).await.unwrap();
    }
    producer.close().await.unwrap();
    assert_once_in_order(&numbers_in(&cx.probe.records(&topic).await), 0..450);
}

async fn an_unanswered_write_is_unknown_and_an_unsent_one_not_written(cx: &Context) {
    let topic = cx.topic(1).await;
    let (client, tap) = cx.tapped();
    let producer =
        client.build().unwrap().producer().close_timeout(Duration::from_secs(1)).build().unwrap();
    tap.hold_produce_answers(true);
    let unanswered = producer.send(numbered(&topic, 0)).await.unwrap();
    eventually("the append", || async { (tap.held_answers() > 0).then_some(()) }).await;
    let unsent = producer.send(numbered(&topic, 1)).await.unwrap();

    let (other, error) =
        (producer.clone(), within("the close timeout", producer.close()).await.unwrap_err());
    assert!(error.to_string().starts_with("1 record not written and 1 in doubt: "), "{error}");
    assert_eq!(unanswered.await.unwrap_err().write_outcome(), Some(WriteOutcome::Unknown));
    assert_eq!(unsent.await.unwrap_err().write_outcome(), Some(WriteOutcome::NotWritten));
    assert_eq!(other.send(numbered(&topic, 2)).await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(numbers_in(&cx.probe.records(&topic).await), [0]);
}

async fn each_handle_hears_of_each_failure_once(cx: &Context) {
    let topic = cx.topic_with(1, &[("max.message.bytes", "4000")]).await;
    let mut first = cx.client().producer().build().unwrap();
    let mut second = first.clone();
    first.send(Record::new(&topic).value(&[0; 5000])).await.unwrap();
    assert!(second.flush().await.is_err());
    assert!(second.flush().await.is_ok());
    assert!(second.clone().flush().await.is_ok());
    assert!(first.flush().await.is_err());
}

async fn flush_and_close_do_not_wait_for_the_linger(cx: &Context) {
    let topic = cx.topic(1).await;
    let hour = Duration::from_secs(3600);
    let mut producer =
        cx.client().producer().linger(hour).delivery_timeout(2 * hour).build().unwrap();
    for round in 0..2 {
        send(&producer, &topic, round..round + 1).await;
        within("a flush", producer.flush()).await.unwrap();
    }
    let last = send(&producer, &topic, 2..3).await.remove(0);
    drop(producer);
    assert_eq!(within("a dropped producer to drain", last).await.unwrap().offset(), Some(2));
}

async fn old_timestamps_are_written_in_order(cx: &Context) {
    let topic = cx.topic_with(1, &[("retention.ms", "-1")]).await;
    let producer = cx.client().producer().batch_size(1000).build().unwrap();
    for number in 0..1000 {
        producer.send(numbered(&topic, number).timestamp(1000)).await.unwrap();
    }
    producer.close().await.unwrap();
    assert_eq!(numbers_in(&cx.probe.records(&topic).await), (0..1000).collect::<Vec<_>>());
}
