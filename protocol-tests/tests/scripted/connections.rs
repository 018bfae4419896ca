use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ottla::{DialFuture, DialTarget, Dialer, ErrorKind, RetryPolicy, Socket};
use ottla_testkit::{Api, Cluster, Effect, Fault, Release};
use ottla_wire::ResponseError::*;
use parking_lot::Mutex;
use protocol_tests::workload::*;
use protocol_tests::{Embedded, Tap, within};
use tokio::time::{Instant, sleep, timeout};

use crate::{SECOND, logged, script, script_on};

/// Every name has the addresses 127.0.0.N that are listed, and only `live` leads anywhere. Of the
/// others, 127.0.0.9 is silent and the rest refuse.
#[derive(Clone)]
struct Dns {
    cluster: Embedded,
    records: Arc<Mutex<(Vec<u8>, u8)>>,
}

impl Dialer for Dns {
    fn resolve<'a>(&'a self, target: DialTarget<'a>) -> DialFuture<'a, Vec<SocketAddr>> {
        Box::pin(async move {
            Ok(self
                .records
                .lock()
                .0
                .iter()
                .map(|&last| ([127, 0, 0, last], target.port).into())
                .collect())
        })
    }

    fn connect<'a>(
        &'a self,
        target: DialTarget<'a>,
        address: SocketAddr,
    ) -> DialFuture<'a, Box<dyn Socket>> {
        let is = |last| address.ip() == Ipv4Addr::new(127, 0, 0, last);
        match self.records.lock().1 {
            live if is(live) => Dialer::connect(&self.cluster, target, address),
            _ if is(9) => Box::pin(std::future::pending()),
            _ => Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) }),
        }
    }
}

#[test]
fn every_address_of_a_name_is_tried_and_names_are_resolved_again() {
    script(async |cluster, cx| {
        let dns =
            Dns { cluster: cluster.clone(), records: Arc::new(Mutex::new((vec![1, 9, 3], 3))) };
        let (began, client) = (
            Instant::now(),
            cx.builder([&cx.seeds()[0]]).dialer(dns.clone()).connect().await.unwrap(),
        );
        assert!(began.elapsed() <= Duration::from_millis(110));
        let producer = client.producer().build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
        *dns.records.lock() = (vec![4], 4);
        (1..=3).for_each(|broker| cluster.cut_connections(broker));
        producer.send(numbered("t", 1)).await.unwrap().await.unwrap();
    });
}

#[test]
fn a_silent_seed_costs_a_tenth_of_a_second() {
    script(async |_, cx| {
        let mut slowest = Duration::ZERO;
        for _ in 0..8 {
            let began = Instant::now();
            cx.builder([Tap::SILENT, &cx.seeds()[0]]).connect().await.unwrap();
            slowest = slowest.max(began.elapsed());
        }
        assert!((100..=110).contains(&slowest.as_millis()), "{slowest:?}");
    });
}

#[test]
fn a_new_leader_is_used_within_a_quarter_of_a_second_of_its_election() {
    for frozen in [false, true] {
        script_on(Cluster::builder().failover_delay(9 * SECOND), async |cluster, cx| {
            let client = cx.client();
            let (producer, mut consumer) =
                (client.producer().build().unwrap(), client.consumer().subscribe(["t"]).unwrap());
            send(&producer, "t", 0..1).await;
            read(&mut consumer, 1).await;
            if frozen {
                cluster.freeze(1)
            } else {
                cluster.stop(1)
            }
            let elected = Instant::now() + 9 * SECOND;
            send(&producer, "t", 1..2).await;
            read(&mut consumer, 1).await;
            assert!(elected.elapsed() <= SECOND / 4, "{:?}", elected.elapsed());
        });
    }
}

#[test]
fn with_every_broker_down_the_client_settles_to_a_few_dials_a_second() {
    script(async |cluster, cx| {
        let (client, tap) = cx.tapped();
        let client = client.build().unwrap();
        let (producer, mut consumer) = (
            client.producer().build().unwrap(),
            client.consumer().group("g").subscribe(["t"]).unwrap(),
        );
        send(&producer, "t", 0..1).await;
        read(&mut consumer, 1).await;
        (1..=3).for_each(|broker| cluster.stop(broker));
        send(&producer, "t", 1..2).await;
        sleep(10 * SECOND).await;
        let dials = tap.dials();
        sleep(20 * SECOND).await;
        assert!((20..=8 * 20).contains(&(tap.dials() - dials)), "{} in 20 s", tap.dials() - dials);
    });
}

#[test]
fn older_brokers_get_older_requests() {
    for release in [Release::Kafka2_1, Release::Kafka2_8] {
        script_on(Cluster::builder().pose_as(release), async |cluster, cx| {
            write(&cx.client(), "t", 0..10).await;
            let mut consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
            assert_once_in_order(&read(&mut consumer, 10).await, 0..10);
            consumer.close().await.unwrap();
            assert_eq!(cluster.committed("g", "t", 0), Some(10));
        });
    }
}

#[test]
fn metadata_without_brokers_or_from_a_lagging_broker_does_no_harm() {
    script(async |cluster, cx| {
        cluster.lag_metadata(1, true);
        cluster.move_leader("t", 0, 2);
        cluster.create_topic("t", 2);
        let client = cx.builder([&cx.seeds()[1]]).metadata_max_age(SECOND / 5).build().unwrap();
        let producer = client.producer().delivery_timeout(SECOND).build().unwrap();
        producer.send(numbered("t", 0).partition(1)).await.unwrap().await.unwrap();
        // From here on the only answers have no brokers, or the old leader and one partition.
        cluster.inject(
            Fault::new(Api::Metadata, Effect::Error(BrokerNotAvailable.code()))
                .on_broker(2)
                .times(u32::MAX),
        );
        cluster.stop(3);
        let produced = cluster.requests_seen(Api::Produce);
        for number in 0..40 {
            producer
                .send(numbered("t", number).partition(number as i32 % 2))
                .await
                .unwrap()
                .await
                .unwrap();
            sleep(SECOND / 2).await;
        }
        assert_eq!(
            cluster.requests_seen(Api::Produce),
            produced + 40,
            "nothing went to the old leader"
        );
    });
}

#[test]
fn metadata_expires_and_a_demand_for_a_new_bootstrap_is_met() {
    script(async |cluster, cx| {
        let (client, tap) = cx.tapped();
        let mut consumer = client
            .metadata_max_age(60 * SECOND)
            .idle_timeout(600 * SECOND)
            .build()
            .unwrap()
            .consumer()
            .subscribe(["t"])
            .unwrap();
        sleep(SECOND).await;
        let (dials, refreshes) = (tap.dials(), cluster.requests_seen(Api::Metadata));
        sleep(50 * SECOND).await;
        assert_eq!(cluster.requests_seen(Api::Metadata), refreshes);
        cluster.inject(Fault::new(Api::Metadata, Effect::Error(RebootstrapRequired.code())));
        sleep(10 * SECOND).await;
        assert_eq!((tap.dials(), cluster.requests_seen(Api::Metadata)), (dials + 1, refreshes + 2));
        write(&cx.client(), "t", 0..1).await;
        assert_eq!(read(&mut consumer, 1).await, [0]);
    });
}

#[test]
fn a_leader_hint_is_followed_without_any_metadata() {
    script(async |cluster, cx| {
        let client = cx.client();
        let producer = client.producer().delivery_timeout(SECOND).build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
        (1..=3).for_each(|broker| cluster.lag_metadata(broker, true));
        cluster.move_leader("t", 0, 3);
        producer.send(numbered("t", 1)).await.unwrap().await.unwrap();
    });
}

#[test]
fn a_topic_that_is_wanted_during_a_refresh_gets_the_next_one() {
    script(async |cluster, cx| {
        cluster.create_topic("u", 1);
        let client = cx.builder(cx.seeds()).connect().await.unwrap();
        cluster.inject(Fault::new(Api::Metadata, Effect::DelayAnswer(SECOND / 10)));
        let _first = client.consumer().subscribe(["u"]).unwrap();
        sleep(SECOND / 20).await;
        timeout(SECOND / 10, write(&client, "t", 0..1)).await.unwrap();
    });
}

/// Takes three bytes at a time.
struct Narrow(Embedded);

impl Dialer for Narrow {
    fn resolve<'a>(&'a self, target: DialTarget<'a>) -> DialFuture<'a, Vec<SocketAddr>> {
        self.0.resolve(target)
    }

    fn connect<'a>(
        &'a self,
        target: DialTarget<'a>,
        address: SocketAddr,
    ) -> DialFuture<'a, Box<dyn Socket>> {
        Box::pin(async move {
            let (mut broker, (ours, mut theirs)) =
                (Dialer::connect(&self.0, target, address).await?, tokio::io::duplex(3));
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut theirs, &mut broker).await },
            );
            Ok(Box::new(ours) as Box<dyn Socket>)
        })
    }
}

#[test]
fn short_writes_and_cancelled_callers_break_no_frame() {
    script(async |cluster, cx| {
        let client =
            cx.builder([&cx.seeds()[0]]).dialer(Narrow(cluster.clone())).connect().await.unwrap();
        let (admin, handshakes) = (client.admin(), cluster.requests_seen(Api::ApiVersions));
        for _ in 0..20 {
            assert!(admin.list_topics().now_or_never().is_none());
            tokio::task::yield_now().await;
        }
        assert_eq!(admin.list_topics().await.unwrap()[0].name, "t");
        assert_eq!(cluster.requests_seen(Api::ApiVersions), handshakes, "the connection lasted");
        write(&client, "t", 0..100).await;
        assert_once_in_order(&logged(cluster), 0..100);
    });
}

#[test]
fn a_cancelled_caller_does_not_cancel_shared_work() {
    script(async |cluster, cx| {
        cluster.inject(Fault::new(Api::FindCoordinator, Effect::Delay(SECOND / 10)));
        let client = cx.client();
        let (mut producer, mut consumer) = (
            client.producer().build().unwrap(),
            client.consumer().group("g").subscribe(["t"]).unwrap(),
        );
        let delivery = producer.send(numbered("t", 0)).await.unwrap();
        assert!(
            client.ready().now_or_never().is_none() && producer.flush().now_or_never().is_none()
        );
        assert!(consumer.recv().now_or_never().is_none());
        within("the write", delivery).await.unwrap();
        read(&mut consumer, 1).await;
        assert!(consumer.control().commit().now_or_never().is_none());
        sleep(SECOND).await;
        assert_eq!(cluster.committed("g", "t", 0), Some(1));
    });
}

#[test]
fn attempts_and_the_deadline_limit_one_off_calls() {
    script(async |cluster, cx| {
        let client = |policy| cx.builder([Tap::REFUSES]).retry(policy).build().unwrap();
        let error = client(RetryPolicy::default().deadline(5 * SECOND)).ready().await.unwrap_err();
        assert_eq!(
            error.to_string(),
            "could not reach the cluster within 5s (default.api.timeout.ms): cannot connect to refuses.invalid:9092: connection refused"
        );
        assert_eq!(
            client(RetryPolicy::default().attempts(2)).ready().await.unwrap_err().kind(),
            ErrorKind::Connection
        );

        // They do not limit fetching or membership.
        for api in [Api::Fetch, Api::JoinGroup] {
            cluster.inject(Fault::new(api, Effect::Disconnect).times(10));
        }
        write(&cx.client(), "t", 0..1).await;
        let hasty = cx
            .builder(cx.seeds())
            .retry(RetryPolicy::default().attempts(1).deadline(SECOND))
            .build()
            .unwrap();
        assert_eq!(read(&mut hasty.consumer().group("g").subscribe(["t"]).unwrap(), 1).await, [0]);
    });
}

#[test]
fn health_names_the_partitions_that_have_no_leader() {
    script(async |_, cx| {
        let (builder, tap) = cx.tapped();
        tap.rewrite_answers::<ottla_wire::messages::MetadataRequest>(|answer| {
            answer.topics.iter_mut().for_each(|topic| topic.partitions[0].leader_id = (-1).into());
        });
        let client = builder.build().unwrap();
        let (producer, consumer) =
            (client.producer().build().unwrap(), client.consumer().subscribe(["t"]).unwrap());
        producer.send(numbered("t", 0)).await.unwrap();
        tokio::time::sleep(SECOND).await;
        for health in [producer.health(), consumer.control().health()] {
            assert_eq!(health.leaderless, [ottla::TopicPartition::new("t", 0)]);
            assert!(health.trouble.unwrap().to_string().contains("has no leader"));
        }
    });
}
