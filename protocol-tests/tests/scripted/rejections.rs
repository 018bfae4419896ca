//! What a broker refuses of a producer: records, batches, idempotence and logins.

mod logins;

use ottla::{Client, ErrorKind, Producer, Record, Recovery, WriteOutcome};
use ottla_testkit::{Api, Cluster, Effect, Fault, Release};
use ottla_wire::ResponseError::*;
use ottla_wire::messages::produce_response::BatchIndexAndErrorMessage;
use ottla_wire::messages::{ApiKey, ApiVersionsRequest, ProduceRequest};
use protocol_tests::workload::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::{SECOND, logged, script, script_on};

const COMPACTED: &[(&str, &str)] = &[("cleanup.policy", "compact")];

/// A producer whose records share a batch until it is flushed.
fn lingering(client: &Client) -> Producer {
    client.producer().linger(60 * SECOND).build().unwrap()
}

#[test]
fn a_broker_that_names_no_record_has_the_batch_searched() {
    script_on(Cluster::builder().pose_as(Release::Kafka2_1), async |cluster, cx| {
        let topic = cx.topic_with(1, COMPACTED).await;
        let mut producer = lingering(&cx.client());
        send(&producer, &topic, 0..700).await;
        let keyless = producer.send(Record::new(&topic)).await.unwrap();
        send(&producer, &topic, 700..1000).await;
        producer.flush().await.unwrap_err();

        let error = keyless.await.unwrap_err();
        assert!(error.to_string().contains("without a key"), "{error}");
        assert_eq!(numbers_in(&cx.probe.records(&topic).await), Vec::from_iter(0..1000));
        let requests = cluster.requests_seen(Api::Produce);
        assert!(requests < 40, "{requests} requests");

        // Size was not the trouble, so later batches are as large as ever.
        send(&producer, &topic, 1000..2000).await;
        producer.flush().await.unwrap();
        assert_eq!(cluster.requests_seen(Api::Produce), requests + 1);
    });
}

#[test]
fn the_search_ends_where_every_record_is_refused() {
    script_on(Cluster::builder().pose_as(Release::Kafka2_1), async |cluster, cx| {
        let topic = cx.topic_with(1, COMPACTED).await;
        let mut producer = lingering(&cx.client());
        for _ in 0..10_000 {
            producer.send(Record::new(&topic)).await.unwrap();
        }
        let error = producer.flush().await.unwrap_err();
        assert!(error.to_string().starts_with("10000 records not written"), "{error}");
        let requests = cluster.requests_seen(Api::Produce);
        assert!(requests < 100, "{requests} requests");
    });
}

#[test]
fn a_batch_in_doubt_is_not_rebuilt() {
    script(async |cluster, cx| {
        let (client, tap) = cx.tapped();
        let mut producer = lingering(&client.build().unwrap());
        // The batch is appended, and its resend is refused: the topic's settings have changed.
        cluster.inject(Fault::new(Api::Produce, Effect::LoseAnswer));
        tap.rewrite_answers::<ProduceRequest>(|response| {
            let partition = &mut response.responses[0].partition_responses[0];
            partition.error_code = InvalidRecord.code();
            partition.record_errors = vec![BatchIndexAndErrorMessage::default()];
        });
        send(&producer, "t", 0..10).await;
        let error = producer.flush().await.unwrap_err();
        assert!(error.to_string().starts_with("10 records in doubt"), "{error}");
        assert_eq!(logged(cluster), Vec::from_iter(0..10));
    });
}

#[test]
fn the_halves_of_a_batch_that_was_appended_are_not_written_again() {
    script(async |cluster, cx| {
        let mut producer = lingering(&cx.client());
        // A broker checks the size before it looks for a duplicate, and its limit may have fallen.
        cluster.inject(Fault::new(Api::Produce, Effect::LoseAnswer));
        send(&producer, "t", 0..10).await;
        let shrink = async {
            while logged(cluster).is_empty() {
                tokio::time::sleep(SECOND / 1000).await;
            }
            cluster.inject(Fault::new(Api::Produce, Effect::Error(MessageTooLarge.code())));
        };
        let error = tokio::join!(producer.flush(), shrink).0.unwrap_err();
        assert!(error.to_string().starts_with("10 records in doubt"), "{error}");

        send(&producer, "t", 10..11).await;
        producer.flush().await.unwrap();
        assert_eq!(logged(cluster), Vec::from_iter(0..11));
    });
}

/// Each seed mixes refused records with lost requests, lost responses and changes of leader and
/// of the size limit.
#[test]
fn every_outcome_is_true_when_refusals_meet_faults() {
    for seed in 0..40_u64 {
        let release = if seed % 2 == 0 { Release::Newest } else { Release::Kafka2_1 };
        script_on(Cluster::builder().pose_as(release), async |cluster, cx| {
            let mut random = SmallRng::seed_from_u64(seed);
            cluster.set_topic_config("t", "cleanup.policy", "compact");
            let mut producer = cx.client().producer().batch_size(3000).build().unwrap();
            let mut deliveries = Vec::new();
            for number in 0..1500 {
                let is_valid = random.random_range(0..150) > 0;
                let record = Record::new("t").value(number.to_string());
                let record = if is_valid { record.key(number.to_string()) } else { record };
                deliveries.push((number, is_valid, producer.send(record).await.unwrap()));
                let strike = |effect| cluster.inject(Fault::new(Api::Produce, effect));
                match random.random_range(0..600) {
                    0 => strike(Effect::LoseAnswer),
                    1 => strike(Effect::Disconnect),
                    2 => strike(Effect::ErrorAfterApplying(RequestTimedOut.code())),
                    3 => cluster.move_leader("t", 0, random.random_range(1..=3)),
                    4 => cluster.set_topic_config("t", "max.message.bytes", "500"),
                    5 => cluster.set_topic_config("t", "max.message.bytes", "5000"),
                    6..10 => tokio::time::sleep(SECOND / 20).await,
                    _ => {}
                }
            }
            let _failures = producer.flush().await;

            let log = logged(cluster);
            assert!(
                log.is_sorted_by(|a, b| a < b),
                "seed {seed}: a duplicate or a change of order"
            );
            for (number, is_valid, delivery) in deliveries {
                let offset = log.binary_search(&number).ok().map(|offset| offset as i64);
                match delivery.await {
                    Ok(written) => assert_eq!(written.offset(), offset, "seed {seed}"),
                    Err(error) if error.write_outcome() == Some(WriteOutcome::NotWritten) => {
                        assert!(!is_valid && offset.is_none(), "seed {seed}, {number}: {error}");
                    }
                    Err(_in_doubt) => {}
                }
            }
        });
    }
}

#[test]
fn indexes_that_are_repeated_or_outside_the_batch_are_passed_over() {
    script(async |cluster, cx| {
        let (client, tap) = cx.tapped();
        let mut producer = lingering(&client.build().unwrap());
        cluster.inject(Fault::new(Api::Produce, Effect::Error(InvalidRecord.code())));
        tap.rewrite_answers::<ProduceRequest>(|response| {
            let named = |index| BatchIndexAndErrorMessage::default().with_batch_index(index);
            response.responses[0].partition_responses[0].record_errors =
                [3, -1, 1, 5, 3, i32::MAX].map(named).into();
        });
        send(&producer, "t", 0..5).await;
        let error = producer.flush().await.unwrap_err();
        assert!(error.to_string().starts_with("2 records not written"), "{error}");
        assert_eq!(logged(cluster), [0, 2, 4]);
    });
}

#[test]
fn a_refusal_of_idempotence_names_the_setting() {
    for (api, code) in [
        (Api::InitProducerId, ClusterAuthorizationFailed),
        (Api::InitProducerId, UnsupportedVersion),
        (Api::Produce, ClusterAuthorizationFailed),
        (Api::Produce, UnsupportedForMessageFormat),
    ] {
        script(async |cluster, cx| {
            cluster.inject(Fault::new(api, Effect::Error(code.code())).times(u32::MAX));
            let producer = cx.client().producer().build().unwrap();
            let error = producer.send(numbered("t", 0)).await.unwrap().await.unwrap_err();
            assert!(error.to_string().contains("enable.idempotence=false"), "{error}");
        });
    }
}

#[test]
fn a_server_without_producer_ids_names_the_setting() {
    script(async |_, cx| {
        let (client, tap) = cx.tapped();
        tap.rewrite_answers::<ApiVersionsRequest>(|response| {
            response.api_keys.retain(|api| api.api_key != ApiKey::InitProducerId as i16);
        });
        let builder = client.build().unwrap().producer();
        let producer = builder.clone().build().unwrap();
        let error = producer.send(numbered("t", 0)).await.unwrap().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("enable.idempotence=false"), "{error}");

        let producer = builder.idempotence(false).build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
    });
}

#[test]
fn other_refusals_that_a_setting_cures_name_it() {
    for (code, setting) in [
        (UnsupportedCompressionType, "compression.type"),
        (InvalidRequiredAcks, "acks"),
        (InvalidTimestamp, "message.timestamp."),
        (RecordListTooLarge, "segment.bytes"),
    ] {
        script(async |cluster, cx| {
            cluster.inject(Fault::new(Api::Produce, Effect::Error(code.code())));
            let producer = cx.client().producer().build().unwrap();
            let error = producer.send(numbered("t", 0)).await.unwrap().await.unwrap_err();
            assert!(error.to_string().contains(setting), "{error}");
        });
    }
}

#[test]
fn every_failed_delivery_of_a_transaction_has_a_recovery() {
    script(async |cluster, cx| {
        let builder = cx.client().producer().delivery_timeout(10 * SECOND).transactional_id("id");
        let mut producer = builder.build_transactional().await.unwrap();

        for (code, recovery) in
            [(NotEnoughReplicas, Recovery::Retry), (TopicAuthorizationFailed, Recovery::Abort)]
        {
            cluster.inject(Fault::new(Api::Produce, Effect::Error(code.code())).times(u32::MAX));
            let transaction = producer.begin().await.unwrap();
            let error = transaction.send(numbered("t", 0)).await.unwrap().await.unwrap_err();
            assert_eq!(error.recovery(), Some(recovery), "{error}");
            cluster.clear_faults();
        }

        let transaction = producer.begin().await.unwrap();
        let error = transaction.send(numbered("missing", 0)).await.unwrap().await.unwrap_err();
        assert_eq!(error.recovery(), Some(Recovery::Abort), "{error}");
        drop(transaction);

        // Nothing is wrong with a record whose transaction was dropped.
        let transaction = producer.begin().await.unwrap();
        let delivery = transaction.send(numbered("missing", 0)).await.unwrap();
        drop(transaction);
        let error = delivery.await.unwrap_err();
        assert_eq!(error.recovery(), Some(Recovery::Retry), "{error}");
        assert_eq!(error.write_outcome(), Some(WriteOutcome::NotWritten));
    });
}
