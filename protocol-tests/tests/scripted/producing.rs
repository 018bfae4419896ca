use std::sync::Arc;

use ottla::{ErrorKind, RetryPolicy, WriteOutcome};
use ottla_testkit::{Api, Effect, Fault};
use ottla_wire::ResponseError::*;
use ottla_wire::messages::ApiKey;
use parking_lot::Mutex;
use protocol_tests::workload::*;

use crate::{SECOND, logged, script};

#[test]
fn sequences_outlive_a_topic_that_is_briefly_unknown() {
    script(async |cluster, cx| {
        let mut producer = cx.client().producer().build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
        for api in [Api::Produce, Api::Metadata] {
            cluster.inject(Fault::new(api, Effect::Error(UnknownTopicOrPartition.code())).times(5));
        }
        send(&producer, "t", 1..2).await;
        producer.flush().await.unwrap();
        assert_eq!(logged(cluster), [0, 1]);
    });
}

#[test]
fn an_error_after_the_append_is_unknown_and_its_sequence_is_not_reused() {
    for error in [
        RequestTimedOut,
        NotLeaderOrFollower,
        NotEnoughReplicasAfterAppend,
        KafkaStorageError,
        UnknownServerError,
    ] {
        script(async |cluster, cx| {
            let client =
                cx.builder(cx.seeds()).retry(RetryPolicy::default().attempts(1)).build().unwrap();
            let producer = client.producer().build().unwrap();
            cluster.inject(Fault::new(Api::Produce, Effect::ErrorAfterApplying(error.code())));
            let failed = producer.send(numbered("t", 0)).await.unwrap().await.unwrap_err();
            assert_eq!(
                (failed.write_outcome(), failed.broker_code()),
                (Some(WriteOutcome::Unknown), Some(error.code()))
            );
            producer.send(numbered("t", 1)).await.unwrap().await.unwrap();
            assert_eq!(logged(cluster), [0, 1]);
        });
    }
}

#[test]
fn a_retried_batch_is_sent_byte_for_byte_as_before() {
    script(async |cluster, cx| {
        let ((client, tap), bodies) = (cx.tapped(), Arc::new(Mutex::new(Vec::new())));
        let seen = bodies.clone();
        tap.rewrite_requests(move |request| {
            seen.lock().extend((request.key == ApiKey::Produce).then(|| request.body.clone()));
            None
        });
        cluster.inject(Fault::new(Api::Produce, Effect::Error(NotEnoughReplicas.code())).times(3));
        let producer = client.build().unwrap().producer().build().unwrap();
        for number in 0..50 {
            send(&producer, "t", number..number + 1).await;
            tokio::time::sleep(SECOND / 200).await;
        }
        producer.close().await.unwrap();
        assert!(bodies.lock()[..4].windows(2).all(|pair| pair[0] == pair[1]));
        assert_eq!(logged(cluster), Vec::from_iter(0..50));
    });
}

#[test]
fn a_forgotten_producer_carries_on_under_a_new_epoch() {
    script(async |cluster, cx| {
        let producer = cx.client().producer().build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
        cluster.forget_producers("t", 0);
        cluster.inject(Fault::new(Api::Produce, Effect::Error(UnknownProducerId.code())));
        assert_eq!(producer.send(numbered("t", 1)).await.unwrap().await.unwrap().offset(), Some(1));
    });
}

#[test]
fn failed_records_give_their_room_back_though_nobody_awaits_them() {
    script(async |cluster, cx| {
        cluster.inject(
            Fault::new(Api::Produce, Effect::Error(TopicAuthorizationFailed.code()))
                .times(u32::MAX),
        );
        let mut producer = cx.client().producer().buffer_size(2000).build().unwrap();
        drop(send(&producer, "t", 0..20_000).await);
        let error = producer.flush().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unauthorized
                && error.to_string().starts_with("20000 records not written"),
            "{error}"
        );
    });
}

#[test]
fn a_refused_producer_id_fails_records_at_once_and_not_for_ever() {
    script(async |cluster, cx| {
        cluster.inject(
            Fault::new(Api::InitProducerId, Effect::Error(ClusterAuthorizationFailed.code()))
                .times(u32::MAX),
        );
        let producer = cx.client().producer().build().unwrap();
        let delivery = producer.send(numbered("t", 0)).await.unwrap();
        assert_eq!(
            tokio::time::timeout(SECOND, delivery).await.unwrap().unwrap_err().kind(),
            ErrorKind::Unauthorized
        );
        cluster.clear_faults();
        producer.send(numbered("t", 1)).await.unwrap().await.unwrap();
    });
}

#[test]
fn a_timeout_says_what_stood_in_the_way() {
    script(async |cluster, cx| {
        cluster.inject(
            Fault::new(Api::Produce, Effect::Error(NotEnoughReplicas.code())).times(u32::MAX),
        );
        let producer = cx.client().producer().delivery_timeout(5 * SECOND).build().unwrap();
        let error = producer.send(numbered("t", 0)).await.unwrap().await.unwrap_err();
        assert_eq!(
            (error.kind(), error.write_outcome()),
            (ErrorKind::TimedOut, Some(WriteOutcome::NotWritten))
        );
        assert_eq!(
            error.to_string(),
            "cannot write to t-0: could not confirm the record within 5s: broker-1.invalid:9092: Produce was refused \
             with NOT_ENOUGH_REPLICAS (fewer replicas are in sync than the topic's min.insync.replicas)"
        );
    });
}
