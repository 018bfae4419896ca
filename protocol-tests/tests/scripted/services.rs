//! How services that speak Kafka's protocol differ from Kafka.

use std::sync::Arc;

use ottla::{Acks, Isolation};
use ottla_testkit::{Api, Effect, Fault};
use ottla_wire::batch::Attributes;
use ottla_wire::frame::{RequestHead, encode_request};
use ottla_wire::messages::fetch_response::AbortedTransaction;
use ottla_wire::messages::*;
use ottla_wire::{Uuid, guard};
use parking_lot::Mutex;
use protocol_tests::eventually;
use protocol_tests::workload::*;
use tokio::time::sleep;

use crate::consuming::batch;
use crate::{SECOND, logged, script};

#[test]
fn idle_connections_are_retired_before_a_load_balancer_drops_them() {
    script(async |_, cx| {
        let (client, tap) = cx.tapped();
        let producer = client.build().unwrap().producer().build().unwrap();
        for (idle, new_connections) in [(0, None), (170, Some(0)), (190, Some(1))] {
            sleep(idle * SECOND).await;
            let dials = tap.dials();
            producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
            let made = tap.dials() - dials;
            assert!(
                new_connections.is_none_or(|expected| expected == made),
                "{made} after {idle} s"
            );
        }
    });
}

#[test]
fn a_connection_on_which_a_request_times_out_is_closed() {
    script(async |cluster, cx| {
        let producer = cx
            .builder(cx.seeds())
            .request_timeout(SECOND)
            .build()
            .unwrap()
            .producer()
            .delivery_timeout(5 * SECOND);
        cluster.inject(Fault::new(Api::Produce, Effect::DelayAnswer(3600 * SECOND)));
        producer.build().unwrap().send(numbered("t", 0)).await.unwrap().await.unwrap();
        assert_eq!(logged(cluster), [0]);
    });
}

#[test]
fn a_hang_up_on_api_versions_is_met_with_the_oldest_version() {
    script(async |cluster, cx| {
        let (client, tap) = cx.tapped();
        tap.record();
        cluster.inject(Fault::new(Api::ApiVersions, Effect::Disconnect));
        client.connect().await.unwrap();
        assert_eq!((tap.recorded()[0].key, tap.recorded()[0].version), (ApiKey::ApiVersions, 0));
    });
}

#[test]
fn answers_to_unacknowledged_writes_are_discarded() {
    script(async |cluster, cx| {
        let (client, tap) = cx.tapped();
        tap.rewrite_requests(|request| {
            let body = (request.key == ApiKey::Produce).then(|| request.body.clone())?;
            let head = RequestHead {
                version: request.version,
                correlation_id: request.correlation_id,
                client_id: "",
            };
            encode_request(
                head,
                &guard::decode::<ProduceRequest>(body, request.version).unwrap().with_acks(1),
            )
            .ok()
        });
        let (producer, mut dials) =
            (client.build().unwrap().producer().acks(Acks::None).build().unwrap(), Vec::new());
        for number in 0..5 {
            producer.send(numbered("t", number)).await.unwrap().await.unwrap();
            sleep(SECOND).await;
            dials.push(tap.dials());
        }
        assert_eq!((logged(cluster), dials[0]), (Vec::from_iter(0..5), dials[4]));
    });
}

#[test]
fn topic_ids_and_leader_epochs_may_be_missing() {
    script(async |cluster, cx| {
        let (client, tap) = cx.tapped();
        tap.rewrite_answers::<MetadataRequest>(|metadata| {
            for topic in &mut metadata.topics {
                topic.topic_id = Uuid::nil();
                topic.partitions.iter_mut().for_each(|partition| partition.leader_epoch = -1);
            }
        });
        let client = client.build().unwrap();
        let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
        for (round, leader) in [(0, 2), (1, 3)] {
            write(&client, "t", round..round + 1).await;
            assert_eq!(read(&mut consumer, 1).await, [round]);
            consumer.control().commit().await.unwrap();
            assert_eq!(cluster.committed("g", "t", 0), Some(round as i64 + 1));
            cluster.move_leader("t", 0, leader);
        }
    });
}

#[test]
fn aborted_transactions_count_in_any_order_and_only_under_read_committed() {
    script(async |cluster, cx| {
        for producer in 0..3 {
            let transactional = Attributes(Attributes::TRANSACTIONAL);
            cluster.append_batch(
                "t",
                0,
                &batch(&[producer], |header| {
                    (header.producer_id, header.attributes) = (producer as i64, transactional)
                }),
            );
        }
        let (client, tap) = cx.tapped();
        tap.rewrite_answers::<FetchRequest>(|fetch| {
            let aborted = [1, 0].map(|n| {
                AbortedTransaction::default().with_producer_id(n.into()).with_first_offset(n)
            });
            let partitions = fetch.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions
                .for_each(|partition| partition.aborted_transactions = Some(aborted.to_vec()));
        });
        let client = client.build().unwrap();
        for (isolation, first) in [(Isolation::ReadCommitted, 2), (Isolation::ReadUncommitted, 0)] {
            assert_eq!(
                read(&mut client.consumer().isolation(isolation).subscribe(["t"]).unwrap(), 1)
                    .await,
                [first]
            );
        }
    });
}

#[test]
fn writes_are_pipelined_and_the_client_id_passes_unchanged() {
    script(async |_, cx| {
        const ID: &str = "app,ws_az=us-east-1a, é";
        let ((client, tap), ids) = (cx.tapped(), Arc::new(Mutex::new(Vec::new())));
        let seen = ids.clone();
        tap.rewrite_requests(move |request| {
            seen.lock().push(request.client_id.clone());
            None
        });
        let producer =
            client.client_id(ID).build().unwrap().producer().batch_size(200).build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
        tap.hold_produce_answers(true);
        send(&producer, "t", 1..100).await;
        eventually("five in flight", || async {
            (tap.requests(ApiKey::Produce) == 6).then_some(())
        })
        .await;
        assert!(ids.lock().iter().all(|id| id == ID));
    });
}

#[test]
fn health_says_why_an_admin_call_is_retried_for_as_long_as_it_is() {
    script(async |_, cx| {
        let (builder, tap) = cx.tapped();
        let client = builder.build().unwrap();
        tap.rewrite_answers::<ListOffsetsRequest>(|response| response.topics.clear());
        let admin = client.admin();
        let mut call = Box::pin(admin.list_offsets([(("t", 0), ottla::Position::Latest)]));
        for _ in 0..5 {
            assert!(tokio::time::timeout(2 * crate::SECOND, &mut call).await.is_err());
            assert_eq!(
                client.health().trouble.unwrap().to_string(),
                "cannot list the offsets of t-0: the response leaves it out"
            );
        }
        drop(call);
        assert!(client.health().trouble.is_none());
    });
}
