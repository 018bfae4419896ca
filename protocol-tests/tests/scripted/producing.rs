mod extremes;
mod heavy_load;
mod pacing;
mod slow_links;

use std::sync::Arc;

use ottla::{Acks, ErrorKind, PartitionContext, RetryPolicy, WriteOutcome};
use ottla_testkit::{Api, Effect, Fault};
use ottla_wire::ResponseError::*;
use ottla_wire::messages::ApiKey;
use parking_lot::Mutex;
use protocol_tests::workload::*;
use tokio::time::sleep;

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
            sleep(SECOND / 200).await;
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
            "cannot write to t-0: could not confirm the record within 5s (delivery.timeout.ms): broker-1.invalid:9092: Produce was refused \
             with NOT_ENOUGH_REPLICAS (fewer replicas are in sync than the topic's min.insync.replicas)"
        );
    });
}

#[test]
fn without_acknowledgements_a_moved_leader_is_still_followed() {
    script(async |cluster, cx| {
        let producer = cx.client().producer().acks(Acks::None).build().unwrap();
        for number in 0..10 {
            if number == 1 {
                cluster.move_leader("t", 0, 2);
            }
            producer.send(numbered("t", number)).await.unwrap().await.unwrap();
            sleep(SECOND).await;
        }
        assert!(logged(cluster).ends_with(&[3, 4, 5, 6, 7, 8, 9]), "{:?}", logged(cluster));
    });
}

#[test]
fn a_broker_that_is_cut_off_from_its_cluster_does_not_keep_the_client() {
    script(async |cluster, cx| {
        let producer = cx
            .builder([&cx.seeds()[0]])
            .build()
            .unwrap()
            .producer()
            .delivery_timeout(10 * SECOND)
            .build()
            .unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
        cluster.lag_metadata(1, true);
        cluster.inject(
            Fault::new(Api::Produce, Effect::Delay(3600 * SECOND)).on_broker(1).times(u32::MAX),
        );
        cluster.move_leader("t", 0, 2);
        producer.send(numbered("t", 1)).await.unwrap().await.unwrap();
    });
}

#[test]
fn an_idle_topic_is_not_asked_about_and_its_next_record_gets_fresh_metadata() {
    script(async |cluster, cx| {
        let client = cx.builder(cx.seeds()).metadata_max_age(10 * SECOND).build().unwrap();
        let last = |record: &PartitionContext<'_>| Some(record.partitions - 1);
        let mut producer = client.producer().partitioner(last).build().unwrap();
        for partitions in 1..=4 {
            cluster.create_topic("t", partitions);
            let written = producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
            assert_eq!(written.partition() as usize, partitions - 1);
            if partitions == 3 {
                producer = client.producer().partitioner(last).build().unwrap();
            }
            sleep(610 * SECOND).await;
            let refreshes = cluster.requests_seen(Api::Metadata);
            sleep(100 * SECOND).await;
            assert_eq!(cluster.requests_seen(Api::Metadata), refreshes);
        }
    });
}

#[test]
fn records_gather_briefly_behind_a_small_request() {
    script(async |cluster, cx| {
        let producer = cx.client().producer().linger(std::time::Duration::ZERO).build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
        cluster.inject(Fault::new(Api::Produce, Effect::DelayAnswer(SECOND / 2)));
        for number in 1..10 {
            producer.send(numbered("t", number)).await.unwrap();
            tokio::task::yield_now().await;
        }
        producer.close().await.unwrap();
        assert_eq!(
            (cluster.requests_seen(Api::Produce), logged(cluster)),
            (3, Vec::from_iter(0..10))
        );
    });
}

#[test]
fn large_requests_follow_each_other_at_once() {
    script(async |cluster, cx| {
        let mut producer = cx.client().producer().build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
        let (began, value) = (tokio::time::Instant::now(), vec![0; 600_000]);
        for _ in 0..10 {
            producer.send(ottla::Record::new("t").value(&value[..])).await.unwrap();
        }
        producer.flush().await.unwrap();
        // The clock is paused, and moves only for a timer.
        assert_eq!(
            (cluster.requests_seen(Api::Produce), began.elapsed()),
            (11, std::time::Duration::ZERO)
        );
    });
}

#[test]
fn a_batch_grows_for_seconds_while_its_leader_is_busy() {
    script(async |cluster, cx| {
        let mut producer = cx.client().producer().build().unwrap();
        cluster.inject(Fault::new(Api::Produce, Effect::DelayAnswer(4 * SECOND)));
        for number in 0..35 {
            producer.send(numbered("t", number)).await.unwrap();
            sleep(SECOND / 10).await;
        }
        producer.flush().await.unwrap();
        assert_eq!(
            (cluster.requests_seen(Api::Produce), logged(cluster)),
            (2, Vec::from_iter(0..35))
        );
    });
}

#[test]
fn a_batch_is_charged_for_its_capacity_and_its_bookkeeping_until_it_is_confirmed() {
    script(async |_, cx| {
        let client = cx.client();
        let mut producer = client.producer().linger(60 * SECOND).build().unwrap();
        producer.send(numbered("t", 0).value(vec![7; 600])).await.unwrap();
        sleep(SECOND).await;
        assert_eq!(client.metrics().producer_buffer_bytes, 1024 + 768);
        producer.flush().await.unwrap();
        sleep(SECOND).await;
        assert_eq!(client.metrics().producer_buffer_bytes, 0);
    });
}

#[test]
fn a_slow_broker_serves_each_of_a_producers_connections_at_once() {
    script(async |cluster, cx| {
        cluster.create_topic("wide", 12);
        cluster.inject(Fault::new(Api::Produce, Effect::Delay(SECOND)).times(u32::MAX));
        // Each broker leads four partitions, and each record needs a request of its own.
        let builder = cx.client().producer().max_request_size(1000);
        for (connections, seconds) in [(1, 4), (2, 2), (4, 1)] {
            let producer = builder.clone().connections_per_broker(connections).build().unwrap();
            let began = tokio::time::Instant::now();
            for partition in 0..12 {
                let record = numbered("wide", 0).value(vec![0; 600]).partition(partition);
                producer.send(record).await.unwrap();
            }
            producer.close().await.unwrap();
            assert_eq!(began.elapsed().as_secs(), seconds, "on {connections}");
        }
        let error = builder.connections_per_broker(0).build().unwrap_err();
        assert!(
            error
                .to_string()
                .ends_with("1 to 64 connections to each broker (connections.per.broker), not 0"),
            "{error}"
        );
    });
}

#[test]
fn a_full_buffer_ends_the_linger() {
    script(async |cluster, cx| {
        let builder = cx.client().producer().linger(60 * SECOND).buffer_size(2000);
        let (mut producer, began) = (builder.build().unwrap(), tokio::time::Instant::now());
        send(&producer, "t", 0..2000).await;
        producer.flush().await.unwrap();
        assert!(began.elapsed() < SECOND, "{:?}", began.elapsed());
        assert_eq!(logged(cluster), Vec::from_iter(0..2000));
    });
}

#[test]
fn compressed_batches_linger_as_long_as_others() {
    script(async |cluster, cx| {
        cluster.create_topic("t", 6);
        (0..6).for_each(|partition| cluster.move_leader("t", partition, 1));
        let producer = cx
            .client()
            .producer()
            .compression(ottla::Compression::Lz4)
            .linger(SECOND)
            .build()
            .unwrap();
        for number in 0..3000 {
            producer.send(numbered("t", number).partition(number as i32 % 6)).await.unwrap();
            // Work comes unevenly, so that some is always waiting when a request leaves.
            if number % 4 == 0 {
                tokio::time::sleep(SECOND / 250).await;
            }
            tokio::task::yield_now().await;
        }
        producer.close().await.unwrap();
        let requests = cluster.requests_seen(Api::Produce);
        assert!(requests <= 5, "{requests} requests in three lingers");
    });
}
