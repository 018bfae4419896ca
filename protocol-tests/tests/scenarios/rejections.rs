//! A record that its topic refuses fails alone, and the others of its batch are written.

use std::time::Duration;

use ottla::{Acks, Compression, Delivery, Producer, Record, Recovery, WriteOutcome};
use ottla_wire::ResponseError;
use protocol_tests::kafka::Release;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, kafka_scenarios, scenarios, within};

scenarios! {
    shared a_keyless_record_to_a_compacted_topic_fails_alone;
    shared keyless_records_fail_alone_among_batches_in_flight;
    shared a_keyless_record_aborts_its_transaction;
    shared a_batch_in_doubt_that_is_too_large_is_split;
}

kafka_scenarios! {
    shared a_record_with_a_wild_timestamp_fails_alone;
}

const COMPACTED: &[(&str, &str)] = &[("cleanup.policy", "compact")];
/// Long enough for all of a test's records to share a batch.
const LINGER: Duration = Duration::from_secs(60);

fn keyless(topic: &str, number: u64) -> Record<'_> {
    Record::new(topic).value(number.to_string())
}

/// Sends the records `0..count`, of which those in `bad` have no key.
async fn send_with_keyless(
    producer: &Producer,
    topic: &str,
    count: u64,
    bad: &[u64],
) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    for number in 0..count {
        let record =
            if bad.contains(&number) { keyless(topic, number) } else { numbered(topic, number) };
        deliveries.push(producer.send(record).await.unwrap());
    }
    deliveries
}

/// Asserts that the records in `bad` were refused, and that the log has all others, in order and
/// at the offsets that their deliveries give.
async fn assert_only_these_failed(
    cx: &Context,
    topic: &str,
    deliveries: Vec<Delivery>,
    bad: &[u64],
) {
    let mut written = Vec::new();
    for (number, delivery) in (0..).zip(deliveries) {
        match within("a delivery", delivery).await {
            Ok(place) => {
                assert!(!bad.contains(&number), "record {number} was written");
                assert_eq!(place.offset(), Some(written.len() as i64));
                written.push(number);
            }
            Err(error) => {
                assert!(bad.contains(&number), "record {number} failed: {error}");
                assert_eq!(error.write_outcome(), Some(WriteOutcome::NotWritten));
                assert_eq!(error.partition().map(|partition| partition.topic()), Some(topic));
            }
        }
    }
    let log = eventually("replication", || async {
        Some(cx.probe.records(topic).await).filter(|log| log.len() >= written.len())
    })
    .await;
    assert_eq!(numbers_in(&log), written);
}

async fn a_keyless_record_to_a_compacted_topic_fails_alone(cx: &Context) {
    for (acks, compression) in [(Acks::All, Compression::None), (Acks::Leader, Compression::Lz4)] {
        let topic = cx.topic_with(1, COMPACTED).await;
        let builder = cx.client().producer().acks(acks).compression(compression);
        let mut producer = builder.linger(LINGER).build().unwrap();
        let deliveries = send_with_keyless(&producer, &topic, 1000, &[699]).await;

        let error = within("a flush", producer.flush()).await.unwrap_err().to_string();
        assert!(error.starts_with("1 record not written: "), "{error}");
        assert!(error.contains("without key") || error.contains("without a key"), "{error}");
        assert_only_these_failed(cx, &topic, deliveries, &[699]).await;
    }
}

async fn keyless_records_fail_alone_among_batches_in_flight(cx: &Context) {
    let topic = cx.topic_with(1, COMPACTED).await;
    let producer = cx.client().producer().batch_size(1000).build().unwrap();
    let bad = [0, 300, 301, 310, 360, 700, 999];
    let deliveries = send_with_keyless(&producer, &topic, 1000, &bad).await;
    assert_only_these_failed(cx, &topic, deliveries, &bad).await;
}

async fn a_keyless_record_aborts_its_transaction(cx: &Context) {
    let topic = cx.topic_with(1, COMPACTED).await;
    let builder = cx.client().producer().linger(Duration::from_millis(200));
    let mut producer = builder.transactional_id(cx.name()).build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    let good = transaction.send(numbered(&topic, 0)).await.unwrap();
    let bad = transaction.send(keyless(&topic, 1)).await.unwrap();

    let error = within("a delivery", bad).await.unwrap_err();
    assert_eq!(error.recovery(), Some(Recovery::Abort), "{error}");
    let error = within("a delivery", good).await.unwrap_err();
    assert_eq!(error.recovery(), Some(Recovery::Abort), "{error}");
    assert!(transaction.commit().await.is_err());
    assert!(cx.probe.records(&topic).await.is_empty());
}

async fn a_batch_in_doubt_that_is_too_large_is_split(cx: &Context) {
    let topic = cx.topic_with(1, &[("max.message.bytes", "4000")]).await;
    let (client, tap) = cx.tapped();
    let mut producer = client.build().unwrap().producer().linger(LINGER).build().unwrap();
    let deliveries = send(&producer, &topic, 0..2000).await;

    // The first refusal is lost with its connection, so the producer cannot know that it was one.
    tap.hold_produce_answers(true);
    let lose_the_response = async {
        eventually("the refusal", || async { (tap.held_answers() > 0).then_some(()) }).await;
        tap.cut();
        tap.hold_produce_answers(false);
    };
    let (flushed, ()) = tokio::join!(within("a flush", producer.flush()), lose_the_response);
    flushed.unwrap();
    assert_only_these_failed(cx, &topic, deliveries, &[]).await;
}

async fn a_record_with_a_wild_timestamp_fails_alone(cx: &Context) {
    let setting = if Release::chosen().is_at_least("3.6") {
        "message.timestamp.after.max.ms"
    } else {
        "message.timestamp.difference.max.ms"
    };
    let topic = cx.topic_with(1, &[(setting, "3600000")]).await;
    let mut producer = cx.client().producer().linger(LINGER).build().unwrap();
    let mut deliveries = send(&producer, &topic, 0..70).await;
    let in_the_year_2100 = numbered(&topic, 70).timestamp(4_102_444_800_000);
    deliveries.push(producer.send(in_the_year_2100).await.unwrap());
    deliveries.extend(send(&producer, &topic, 71..100).await);

    let error = within("a flush", producer.flush()).await.unwrap_err();
    assert_eq!(error.broker_code(), Some(ResponseError::InvalidTimestamp.code()), "{error}");
    assert_only_these_failed(cx, &topic, deliveries, &[70]).await;
}
