//! Transactions whose requests are lost, late or refused.

use ottla::{Client, ErrorKind, Recovery, RetryPolicy, TransactionalProducer, WriteOutcome};
use ottla_testkit::{Api, Cluster, Effect, Fault, Release};
use ottla_wire::ResponseError::*;
use protocol_tests::workload::*;
use protocol_tests::{Context, Embedded};
use tokio::time::sleep;

use crate::{SECOND, script, script_on};

fn under_both_versions(test: impl AsyncFn(&Embedded, &Context)) {
    for version in [0, 2] {
        println!("under transaction.version={version}");
        script_on(Cluster::builder().transaction_version(version), &test);
    }
}

async fn start(client: &Client) -> TransactionalProducer {
    client.producer().transactional_id("id").build_transactional().await.unwrap()
}

async fn commit(producer: &mut TransactionalProducer, number: u64) -> ottla::Result<()> {
    let transaction = producer.begin().await?;
    transaction.send(numbered("t", number)).await?;
    transaction.commit().await
}

fn committed(cluster: &Embedded) -> Vec<u64> {
    cluster.committed_records("t", 0).iter().map(|record| number(record.value.as_deref())).collect()
}

#[test]
fn a_late_ending_does_not_end_the_next_transaction() {
    under_both_versions(async |cluster, cx| {
        let client = cx.builder(cx.seeds()).request_timeout(SECOND).build().unwrap();
        let mut producer = start(&client).await;
        cluster.inject(Fault::new(Api::EndTxn, Effect::Delay(5 * SECOND)));
        commit(&mut producer, 1).await.unwrap();
        let next = producer.begin().await.unwrap();
        next.send(numbered("t", 100)).await.unwrap().await.unwrap();
        sleep(10 * SECOND).await;
        next.abort().await.unwrap();
        assert_eq!(committed(cluster), [1]);
    });
}

#[test]
fn a_sequence_error_aborts_and_only_then_brings_a_new_epoch() {
    under_both_versions(async |cluster, cx| {
        let mut producer = start(&cx.client()).await;
        for code in [OutOfOrderSequenceNumber, UnknownProducerId, TransactionAbortable] {
            let transaction = producer.begin().await.unwrap();
            transaction.send(numbered("t", 100)).await.unwrap().await.unwrap();
            cluster.inject(Fault::new(Api::Produce, Effect::Error(code.code())));
            transaction.send(numbered("t", 101)).await.unwrap();
            let error = transaction.commit().await.unwrap_err();
            assert_eq!(
                (error.recovery(), error.broker_code()),
                (Some(Recovery::Retry), Some(code.code()))
            );
            commit(&mut producer, 1).await.unwrap();
        }
        assert_eq!(committed(cluster), [1, 1, 1]);
    });
}

#[test]
fn a_busy_coordinator_is_waited_for_whatever_the_number_of_attempts() {
    under_both_versions(async |cluster, cx| {
        for api in [Api::InitProducerId, Api::AddPartitionsToTxn, Api::EndTxn] {
            cluster.inject(Fault::new(api, Effect::Error(ConcurrentTransactions.code())).times(20));
        }
        let client =
            cx.builder(cx.seeds()).retry(RetryPolicy::default().attempts(1)).build().unwrap();
        commit(&mut start(&client).await, 1).await.unwrap();
        assert_eq!(committed(cluster), [1]);
    });
}

#[test]
fn only_a_clean_answer_counts_as_a_commit_and_none_is_a_doubt() {
    under_both_versions(async |cluster, cx| {
        let mut producer = start(&cx.client()).await;
        let unknown = UnknownServerError.code();
        for effect in
            [Effect::LoseAnswer, Effect::Error(unknown), Effect::ErrorAfterApplying(unknown)]
        {
            cluster.inject(Fault::new(Api::EndTxn, effect));
            commit(&mut producer, 1).await.unwrap();
        }
        cluster.inject(Fault::new(Api::EndTxn, Effect::LoseAnswer).times(u32::MAX));
        let error = commit(&mut producer, 2).await.unwrap_err();
        assert_eq!(
            (error.write_outcome(), error.recovery()),
            (Some(WriteOutcome::Unknown), Some(Recovery::Rebuild))
        );
        assert_eq!(producer.begin().await.unwrap_err().recovery(), Some(Recovery::Rebuild));
        assert_eq!(committed(cluster), [1, 1, 1, 2]);
    });
}

#[test]
fn after_a_doubt_the_consumer_goes_on_from_what_was_really_committed() {
    for (effect, next_offset) in [(Effect::LoseAnswer, 1), (Effect::Disconnect, 0)] {
        script(async |cluster, cx| {
            let client = cx.client();
            write(&client, "t", 0..2).await;
            let (mut consumer, mut producer) =
                (client.consumer().group("g").subscribe(["t"]).unwrap(), start(&client).await);
            let mut transaction = producer.begin().await.unwrap();
            transaction.ack(next(&mut consumer).await.into_receipt());
            cluster.inject(Fault::new(Api::EndTxn, effect).times(u32::MAX));
            assert_eq!(
                transaction.commit().await.unwrap_err().write_outcome(),
                Some(WriteOutcome::Unknown)
            );
            assert_eq!(next(&mut consumer).await.offset(), next_offset);
        });
    }
}

#[test]
fn a_stale_epoch_is_no_lost_partition() {
    script(async |cluster, cx| {
        let client = cx.client();
        write(&client, "t", 0..1).await;
        let (mut consumer, mut producer) =
            (client.consumer().group("g").subscribe(["t"]).unwrap(), start(&client).await);
        let mut transaction = producer.begin().await.unwrap();
        transaction.ack(next(&mut consumer).await.into_receipt());
        cluster.inject(
            Fault::new(Api::TxnOffsetCommit, Effect::Error(IllegalGeneration.code())).times(3),
        );
        transaction.commit().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0), Some(1));
    });
}

#[test]
fn a_transaction_that_outlives_its_timeout_never_commits() {
    for (version, recovery) in [(0, Recovery::Rebuild), (2, Recovery::Retry)] {
        script_on(Cluster::builder().transaction_version(version), async |cluster, cx| {
            let mut producer = start(&cx.client()).await;
            let transaction = producer.begin().await.unwrap();
            transaction.send(numbered("t", 100)).await.unwrap();
            sleep(61 * SECOND).await;
            let error = transaction.commit().await.unwrap_err();
            assert_eq!(
                (error.recovery(), error.write_outcome()),
                (Some(recovery), Some(WriteOutcome::NotWritten))
            );
            assert_eq!(committed(cluster), [0_u64; 0]);
        });
    }
}

#[test]
fn before_kafka_2_5_a_lost_request_means_a_new_producer() {
    script_on(Cluster::builder().pose_as(Release::Kafka2_1), async |cluster, cx| {
        let mut producer = start(&cx.client()).await;
        cluster.inject(Fault::new(Api::EndTxn, Effect::LoseAnswer));
        commit(&mut producer, 1).await.unwrap();
        let error = producer.begin().await.unwrap_err();
        assert_eq!(
            (error.kind(), error.recovery()),
            (ErrorKind::Unsupported, Some(Recovery::Rebuild))
        );
    });
}

#[test]
fn settings_that_would_silently_write_outside_transactions_are_refused() {
    script(async |_, cx| {
        let named = || cx.client().producer().transactional_id("id");
        assert!(named().build().unwrap_err().to_string().contains("build_transactional"));
        for builder in [cx.client().producer(), named().acks(ottla::Acks::Leader)] {
            assert_eq!(
                builder.build_transactional().await.unwrap_err().kind(),
                ErrorKind::InvalidInput
            );
        }
        let error =
            named().transaction_timeout(3600 * SECOND).build_transactional().await.unwrap_err();
        assert!(error.to_string().contains("transaction.max.timeout.ms"), "{error}");
    });
}

#[test]
fn a_plain_ack_that_no_transaction_has_carried_fails_the_close() {
    for (plain, committed) in [([false, true, false], 3), ([false, false, true], 2)] {
        script(async |cluster, cx| {
            let client = cx.client();
            write(&client, "t", 0..3).await;
            let (mut consumer, mut producer) =
                (client.consumer().group("g").subscribe(["t"]).unwrap(), start(&client).await);
            for is_plain in plain {
                let receipt = next(&mut consumer).await.into_receipt();
                if is_plain {
                    receipt.ack();
                } else {
                    let mut transaction = producer.begin().await.unwrap();
                    transaction.ack(receipt);
                    transaction.commit().await.unwrap();
                }
            }
            let error = consumer.close().await.err().map(|error| error.to_string());
            assert_eq!(cluster.committed("g", "t", 0), Some(committed));
            assert_eq!(
                error.as_ref().map(|error| error.contains("again from offset 2")),
                (committed == 2).then_some(true),
                "{error:?}"
            );
        });
    }
}

#[test]
fn offsets_that_hold_no_record_need_no_transaction() {
    script(async |cluster, cx| {
        let client = cx.client();
        let mut producer = start(&client).await;
        commit(&mut producer, 0).await.unwrap();
        let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
        let mut transaction = producer.begin().await.unwrap();
        transaction.ack(next(&mut consumer).await.into_receipt());
        transaction.commit().await.unwrap();
        let aborted = producer.begin().await.unwrap();
        aborted.send(numbered("t", 1)).await.unwrap().await.unwrap();
        aborted.abort().await.unwrap();
        tokio::time::timeout(SECOND, consumer.recv()).await.unwrap_err();
        let position = consumer.control().position(&("t", 0).into());
        assert!(position > cluster.committed("g", "t", 0));
        consumer.close().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0), position);
    });
}

#[test]
fn an_input_that_no_transaction_can_commit_names_its_setting() {
    script(async |_, cx| {
        let client = cx.client();
        write(&client, "t", 0..1).await;
        let mut producer = start(&client).await;
        for (builder, setting) in [
            (client.consumer(), "no `group`"),
            (client.consumer().group("g").ack_on_recv(true), "`ack_on_recv`"),
        ] {
            let mut consumer = builder.subscribe(["t"]).unwrap();
            let mut transaction = producer.begin().await.unwrap();
            transaction.ack(next(&mut consumer).await.into_receipt());
            let error = transaction.commit().await.unwrap_err();
            assert!(error.to_string().contains(setting), "{error}");
        }
    });
}
