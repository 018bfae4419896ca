//! Share consumers whose brokers misbehave.

use std::time::Duration;

use ottla::{ErrorKind, Record, ShareConsumer};
use ottla_testkit::{Api, Effect, Fault, Link};
use ottla_wire::ResponseError::*;
use ottla_wire::frame::{self, RequestHead};
use ottla_wire::messages::{ApiKey, ShareAcknowledgeRequest, ShareFetchRequest};
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually};
use tokio::time::{Instant, sleep, timeout};

use crate::{SECOND, script};

fn join(cx: &Context, group: &str) -> ShareConsumer {
    cx.client().share_consumer().group(group).subscribe(["t"]).unwrap()
}

async fn assert_nothing_comes_again(cx: &Context, group: &str) {
    assert!(timeout(60 * SECOND, join(cx, group).recv()).await.is_err());
}

#[test]
fn a_fetch_that_returns_empty_at_once_is_not_repeated_at_once() {
    script(async |cluster, cx| {
        let (client, tap) = cx.tapped();
        tap.rewrite_requests(|request| {
            if request.key != ApiKey::ShareFetch {
                return None;
            }
            let (version, correlation_id) = (request.version, request.correlation_id);
            let fetch: ShareFetchRequest = request.decode().unwrap();
            let head = RequestHead { version, correlation_id, client_id: "impatient" };
            Some(frame::encode_request(head, &fetch.with_max_wait_ms(0)).unwrap())
        });
        // Without a delay, a spinning client would keep the paused clock from moving.
        let delay = Effect::DelayAnswer(Duration::from_millis(1));
        cluster.inject(Fault::new(Api::ShareFetch, delay).times(u32::MAX));
        let builder = client.build().unwrap().share_consumer().group(cx.share_group().await);
        let mut consumer = builder.subscribe(["t"]).unwrap();
        assert!(timeout(10 * SECOND, consumer.recv()).await.is_err());
        let fetches = cluster.requests_seen(Api::ShareFetch);
        assert!(fetches < 30, "{fetches}");

        write(&cx.client(), "t", 0..1).await;
        timeout(SECOND, consumer.recv()).await.unwrap().unwrap();
    });
}

#[test]
fn a_fetchs_trouble_lasts_until_a_fetch_succeeds() {
    script(async |cluster, cx| {
        let refusal = Effect::Error(RequestTimedOut.code());
        cluster.inject(Fault::new(Api::ShareFetch, refusal).times(u32::MAX));
        let mut consumer = join(cx, "g");
        assert!(timeout(SECOND, consumer.recv()).await.is_err());
        for _ in 0..200 {
            assert!(timeout(SECOND / 10, consumer.recv()).await.is_err());
            assert_eq!(consumer.health().trouble.unwrap().broker_code(), Some(7));
        }
        cluster.clear_faults();
        assert!(timeout(2 * SECOND, consumer.recv()).await.is_err());
        assert!(consumer.health().trouble.is_none());
    });
}

#[test]
fn a_missing_topic_stays_in_the_health_until_it_exists() {
    script(async |cluster, cx| {
        let mut consumer = cx.client().share_consumer().group("g").subscribe(["u"]).unwrap();
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::UnknownTopic);
        sleep(10 * SECOND).await;
        assert_eq!(consumer.health().trouble.unwrap().kind(), ErrorKind::UnknownTopic);
        cluster.create_topic("u", 1);
        eventually("health", || async { consumer.health().trouble.is_none().then_some(()) }).await;
    });
}

#[test]
fn a_message_that_is_dropped_during_a_close_does_not_fail_it() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..1).await;
        cluster.create_topic("t", 2);
        cluster.move_leader("t", 1, 2);
        let mut consumer = join(cx, &cx.share_group().await);
        let message = consumer.recv().await.unwrap();
        // Broker 2 still holds a fetch, so the close outlasts the session with broker 1.
        let drop_it = async {
            sleep(SECOND / 10).await;
            drop(message);
        };
        tokio::join!(consumer.close(), drop_it).0.unwrap();
    });
}

#[test]
fn a_release_that_is_lost_with_its_connection_does_not_fail_a_close() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..1).await;
        let mut consumer = join(cx, &cx.share_group().await);
        let message = consumer.recv().await.unwrap();
        cluster.cut_connections(1);
        message.release();
        consumer.close().await.unwrap();
    });
}

#[test]
fn a_close_with_nothing_to_acknowledge_does_not_wait_long_for_a_held_fetch() {
    script(async |cluster, cx| {
        let builder = cx.client().share_consumer().group("g").fetch_max_wait(600 * SECOND);
        let mut consumer = builder.subscribe(["t"]).unwrap();
        assert!(timeout(20 * SECOND, consumer.recv()).await.is_err());
        let heartbeats = cluster.requests_seen(Api::ShareGroupHeartbeat);
        timeout(5 * SECOND, consumer.close()).await.unwrap().unwrap();
        assert!(cluster.requests_seen(Api::ShareGroupHeartbeat) > heartbeats, "it never left");
    });
}

#[test]
fn an_acknowledgement_that_meets_a_passing_error_is_sent_again() {
    for error in [RequestTimedOut, CoordinatorNotAvailable, UnknownServerError] {
        for flushes in [true, false] {
            script(async |cluster, cx| {
                write(&cx.client(), "t", 0..1).await;
                let group = cx.share_group().await;
                let mut consumer = join(cx, &group);
                let refusal = Effect::Error(error.code());
                cluster.inject(Fault::new(Api::ShareAcknowledge, refusal).times(3));
                consumer.recv().await.unwrap().ack();
                if flushes {
                    consumer.flush().await.unwrap();
                }
                consumer.close().await.unwrap();
                assert_nothing_comes_again(cx, &group).await;
            });
        }
    }
}

#[test]
fn a_passing_error_for_the_whole_request_does_not_end_the_session() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..1).await;
        let group = cx.share_group().await;
        let (client, tap) = cx.tapped();
        let builder = client.build().unwrap().share_consumer().group(&group);
        let mut consumer = builder.subscribe(["t"]).unwrap();
        let message = consumer.recv().await.unwrap();

        tap.rewrite_answers::<ShareFetchRequest>(|response| {
            response.error_code = RequestTimedOut.code();
        });
        assert!(timeout(2 * SECOND, consumer.recv()).await.is_err());
        let refusal = Effect::Error(RequestTimedOut.code());
        cluster.inject(Fault::new(Api::ShareAcknowledge, refusal).times(2));
        tap.rewrite_answers::<ShareAcknowledgeRequest>(|response| {
            if let Some(topic) = response.responses.first() {
                response.error_code = topic.partitions[0].error_code;
            }
        });
        message.ack();
        consumer.close().await.unwrap();
        assert_nothing_comes_again(cx, &group).await;
    });
}

#[test]
fn an_acknowledgement_is_given_up_when_its_lock_ends_or_its_leader_has_moved() {
    for (error, took) in [(RequestTimedOut, 25..31), (NotLeaderOrFollower, 0..1)] {
        script(async |cluster, cx| {
            write(&cx.client(), "t", 0..1).await;
            let mut consumer = join(cx, &cx.share_group().await);
            let refusal = Effect::Error(error.code());
            cluster.inject(Fault::new(Api::ShareAcknowledge, refusal).times(u32::MAX));
            consumer.recv().await.unwrap().ack();
            let began = Instant::now();
            assert_eq!(consumer.flush().await.unwrap_err().broker_code(), Some(error.code()));
            assert!(took.contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
            assert!(cluster.requests_seen(Api::ShareAcknowledge) < 50);
        });
    }
}

#[test]
fn receives_that_fail_for_good_let_other_tasks_run() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    // Its task never runs, so nothing is dialled.
    let mut consumer = runtime().block_on(async {
        let client = ottla::Client::builder(["broker.invalid:9092"]).build().unwrap();
        client.share_consumer().group("g").subscribe(["t"]).unwrap()
    });
    runtime().block_on(async {
        let other = tokio::spawn(async {});
        for _ in 0..1000 {
            assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Closed);
        }
        assert!(other.is_finished());
    });
}

#[test]
fn a_batch_that_takes_longer_than_its_lock_to_arrive_is_delivered_and_explained() {
    script(async |_, cx| {
        let producer = cx.client().producer().build().unwrap();
        producer.send(Record::new("t").value(vec![7; 900_000])).await.unwrap().await.unwrap();
        let (client, _) = cx.tapped_over(&Link::new(25_000, SECOND / 10));
        let builder = client.build().unwrap().share_consumer().group(cx.share_group().await);
        let mut consumer = builder.subscribe(["t"]).unwrap();
        let message = timeout(60 * SECOND, consumer.recv()).await.unwrap().unwrap();
        assert_eq!(message.delivery_count(), 1);
        let trouble = consumer.health().trouble.unwrap();
        assert!(trouble.to_string().contains("share.record.lock.duration.ms"), "{trouble}");
        message.ack();
        assert!(consumer.flush().await.is_err());
    });
}

#[test]
fn a_share_session_that_an_acknowledgement_ends_is_replaced_at_once() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..1).await;
        let (client, tap) = cx.tapped();
        let builder = client.build().unwrap().share_consumer().group(cx.share_group().await);
        let mut consumer = builder.subscribe(["t"]).unwrap();
        let message = consumer.recv().await.unwrap();
        write(&cx.client(), "t", 1..2).await;
        tap.rewrite_answers::<ShareAcknowledgeRequest>(|response| {
            response.error_code = ShareSessionNotFound.code();
        });
        message.ack();
        let next = tokio::time::timeout(SECOND / 50, consumer.recv()).await;
        assert!(next.is_ok(), "the next fetch has waited for a back-off");
        assert!(consumer.health().trouble.is_none());
    });
}

#[test]
fn a_share_close_that_times_out_still_leaves_the_group() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..1).await;
        let client = cx.client();
        let builder = client.share_consumer().group(cx.share_group().await);
        let mut consumer = builder.close_timeout(SECOND).subscribe(["t"]).unwrap();
        let message = consumer.recv().await.unwrap();
        cluster.inject(Fault::new(Api::ShareAcknowledge, Effect::DelayAnswer(10 * SECOND)));
        message.ack();
        let heartbeats = cluster.requests_seen(Api::ShareGroupHeartbeat);
        assert!(consumer.close().await.is_err());
        sleep(SECOND).await;
        assert!(cluster.requests_seen(Api::ShareGroupHeartbeat) > heartbeats, "it never left");
    });
}
