//! Slow links, silent brokers, and the requests that a client may spend on them.

use std::time::Duration;

use ottla::{BrokerState, Client, Consumer, Record, TopicPartition};
use ottla_testkit::{Api, Cluster, Effect, Fault, Link, Quota};
use ottla_wire::messages::{ApiKey, FetchRequest, MetadataRequest};
use protocol_tests::workload::*;
use protocol_tests::{Context, GroupProtocol, Tap, within};
use tokio::time::{Instant, sleep, timeout};

use crate::{SECOND, script, script_on};

const KILOBYTE: u64 = 1000;
const MEGABIT: u64 = 125_000;
const FAR: Duration = Duration::from_millis(150);

/// Writes `count` records of 10 KB to each of the topic's `partitions`, in batches of `per_batch`.
async fn fill(cx: &Context, topic: &str, partitions: i32, count: u64, per_batch: usize) {
    let producer = cx.client().producer().batch_size(per_batch * 10_100 + 100).linger(SECOND);
    let mut producer = producer.build().unwrap();
    for partition in 0..partitions {
        for _ in 0..count {
            let record = Record::new(topic).value(vec![7; 10_000]).partition(partition);
            producer.send(record).await.unwrap();
        }
    }
    producer.flush().await.unwrap();
}

async fn drain(consumer: &mut Consumer, count: u64) {
    for _ in 0..count {
        timeout(600 * SECOND, consumer.recv()).await.unwrap().unwrap().unwrap().ack();
    }
}

/// Runs `work`, and fails if the client calls a broker silent meanwhile.
async fn never_silent<T>(client: &Client, work: impl Future<Output = T>) -> T {
    let watch = async {
        loop {
            let health = client.health();
            assert!(health.brokers.iter().all(|b| b.state != BrokerState::Silent), "{health}");
            sleep(SECOND / 10).await;
        }
    };
    tokio::select! {
        biased;
        output = work => output,
        () = watch => unreachable!(),
    }
}

/// Metadata requests beyond the one by which each new connection checks the cluster id.
fn refreshes(tap: &Tap) -> u64 {
    tap.requests(ApiKey::Metadata).saturating_sub(tap.dials())
}

#[test]
fn a_backlog_is_read_at_the_rate_of_any_link() {
    for (rate, per_batch) in [(KILOBYTE, 1), (MEGABIT / 5, 2), (MEGABIT, 99), (MEGABIT, 9)] {
        script(async |_, cx| {
            let count = rate * 120 / 10_000;
            fill(cx, "t", 1, count, per_batch).await;
            let (client, tap) = cx.tapped_over(&Link::new(rate, FAR));
            let (client, began) = (client.build().unwrap(), Instant::now());
            let mut consumer = client.consumer().subscribe(["t"]).unwrap();
            never_silent(&client, drain(&mut consumer, count)).await;
            assert!(began.elapsed() < 132 * SECOND, "{:?} at {rate}", began.elapsed());
            assert_eq!(refreshes(&tap), 0);
        });
    }
}

#[test]
fn a_backlog_is_written_at_the_rate_of_any_link() {
    for rate in [KILOBYTE, MEGABIT / 5, MEGABIT] {
        script(async |cluster, cx| {
            let (client, tap) = cx.tapped_over(&Link::new(rate, FAR));
            let (client, began) = (client.build().unwrap(), Instant::now());
            let (mut producer, count) = (client.producer().build().unwrap(), rate * 80 / 1000);
            for _ in 0..count {
                producer.try_send(Record::new("t").value(vec![7; 1000])).unwrap();
            }
            never_silent(&client, producer.flush()).await.unwrap();
            assert_eq!(cluster.records("t", 0).len() as u64, count);
            assert!(began.elapsed() < 92 * SECOND, "{:?} at {rate}", began.elapsed());
            assert_eq!((tap.resent_batches(), refreshes(&tap)), (0, 0));
        });
    }
}

#[test]
fn a_link_that_slows_down_delays_records_and_fails_none() {
    script(async |cluster, cx| {
        let link = Link::new(100 * MEGABIT, FAR);
        let client = cx.tapped_over(&link).0.build().unwrap();
        let mut producer = client.producer().delivery_timeout(600 * SECOND).build().unwrap();
        for rate in [100 * MEGABIT, MEGABIT / 10] {
            link.set_rate(rate);
            for _ in 0..200 {
                producer.send(Record::new("t").value(vec![7; 10_000])).await.unwrap();
            }
            producer.flush().await.unwrap();
        }
        assert_eq!(cluster.records("t", 0).len(), 400);
    });
}

#[test]
fn ten_consumers_share_a_link() {
    script(async |_, cx| {
        fill(cx, "t", 1, 800, 99).await;
        let (link, began) = (Link::new(10 * MEGABIT, FAR), Instant::now());
        let read_all = |_| async {
            let client = cx.tapped_over(&link).0.build().unwrap();
            let mut consumer = client.consumer().subscribe(["t"]).unwrap();
            never_silent(&client, drain(&mut consumer, 800)).await;
        };
        futures_util::future::join_all((0..10).map(read_all)).await;
        // Until it has seen a full batch, each may download most of one that the broker cuts off.
        assert!(began.elapsed() < (64 + 8) * SECOND, "{:?} for 64 s of bytes", began.elapsed());
    });
}

#[test]
fn a_response_that_has_begun_is_not_cut_off_for_a_resumed_partition() {
    script_on(Cluster::builder().brokers(1), async |cluster, cx| {
        cluster.create_topic("t", 6);
        fill(cx, "t", 6, 500, 50).await;
        let (client, tap) = cx.tapped_over(&Link::new(10 * MEGABIT, FAR));
        let mut consumer = client.build().unwrap().consumer().subscribe(["t"]).unwrap();
        tap.record();
        drain(&mut consumer, 1).await;
        let control = consumer.control();
        let toggle = async {
            loop {
                for change in [ottla::Control::pause, ottla::Control::resume] {
                    (0..3).for_each(|at| change(&control, &TopicPartition::new("t", at)).unwrap());
                    sleep(SECOND).await;
                }
            }
        };
        tokio::select! {
            biased;
            read = timeout(20 * SECOND, drain(&mut consumer, 1400)) => read.unwrap(),
            () = toggle => {}
        }
        sleep(5 * SECOND).await;
        let answered = tap.recorded().iter().filter(|answer| answer.key == ApiKey::Fetch).count();
        assert_eq!(answered as u64, tap.requests(ApiKey::Fetch));
    });
}

#[test]
fn a_trickle_cannot_hold_a_fetch_for_ever() {
    script(async |_, cx| {
        fill(cx, "t", 1, 99, 99).await;
        let link = Link::new(MEGABIT, FAR);
        let (client, tap) = cx.tapped_over(&link);
        let _consumer = client.build().unwrap().consumer().subscribe(["t"]).unwrap();
        sleep(3 * SECOND).await;
        link.set_rate(100);
        let dials = tap.dials();
        sleep(45 * SECOND).await;
        assert!(tap.dials() > dials);
    });
}

#[test]
fn a_throttled_member_reads_on_and_asks_nobody_else() {
    script(async |cluster, _| {
        let cx = cluster.context_under(GroupProtocol::Consumer);
        write(&cx.client(), "t", 0..100).await;
        cluster.set_quota(None, Quota::RequestPercentage, Some(0.05));
        let (client, tap) = cx.tapped();
        let client = client.build().unwrap();
        let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
        never_silent(&client, async {
            read(&mut consumer, 100).await;
            sleep(60 * SECOND).await;
        })
        .await;
        assert!(client.metrics().throttled > SECOND);
        assert_eq!(tap.requests(ApiKey::FindCoordinator), 1);
    });
}

#[test]
fn a_pause_of_five_seconds_costs_a_few_questions() {
    script_on(Cluster::builder().failover_delay(9 * SECOND), async |cluster, cx| {
        cluster.move_coordinator("g", 1);
        let (client, tap) = cx.tapped();
        let client = client.build().unwrap();
        let producer = client.producer().build().unwrap();
        let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
        send(&producer, "t", 0..1).await;
        read(&mut consumer, 1).await;
        let questions = || tap.requests(ApiKey::Metadata) + tap.requests(ApiKey::FindCoordinator);
        let before = questions();
        cluster.freeze(1);
        send(&producer, "t", 1..2).await;
        sleep(5 * SECOND).await;
        assert_eq!(client.health().brokers[0].state, BrokerState::Silent);
        cluster.resume(1);
        read(&mut consumer, 1).await;
        sleep(5 * SECOND).await;
        assert!((4..=14).contains(&(questions() - before)), "{}", questions() - before);
    });
}

#[test]
fn a_partition_without_a_leader_does_not_hurry_the_fetches_of_the_others() {
    script(async |cluster, cx| {
        cluster.create_topic("t", 3);
        let (client, tap) = cx.tapped();
        tap.rewrite_answers::<MetadataRequest>(|response| {
            for topic in &mut response.topics {
                topic.partitions[0].leader_id = (-1).into();
            }
        });
        let _consumer = client.build().unwrap().consumer().subscribe(["t"]).unwrap();
        sleep(15 * SECOND).await;
        let (fetches, all) = (tap.requests(ApiKey::Fetch), tap.total_traffic().requests);
        sleep(60 * SECOND).await;
        let fetches = tap.requests(ApiKey::Fetch) - fetches;
        assert!(fetches <= 2 * 13, "{fetches}");
        assert!(tap.total_traffic().requests - all - fetches <= 60);
    });
}

#[test]
fn of_many_topics_in_doubt_only_a_few_are_asked_about_until_one_has_moved() {
    script_on(Cluster::builder().failover_delay(9 * SECOND), async |cluster, cx| {
        let topics: Vec<_> = (0..600).map(|index| format!("topic-{index}")).collect();
        for topic in &topics {
            cluster.create_topic(topic, 1);
            cluster.move_leader(topic, 0, 1);
        }
        let (client, tap) = cx.tapped();
        let mut producer = client.build().unwrap().producer().build().unwrap();
        let mut write_to_all = async || {
            for topic in &topics {
                producer.try_send(numbered(topic, 0)).unwrap();
            }
            producer.flush().await.unwrap();
        };
        write_to_all().await;
        let everything = tap.traffic(ApiKey::Metadata).response_bytes;
        cluster.stop(1);
        let elected = Instant::now() + 9 * SECOND;
        write_to_all().await;
        assert!(elected.elapsed() <= SECOND / 4, "{:?}", elected.elapsed());
        let bytes = tap.traffic(ApiKey::Metadata).response_bytes - everything;
        assert!(
            bytes < 10 * everything,
            "{bytes} bytes in 90 requests; all topics take {everything}"
        );
    });
}

#[test]
fn a_new_topic_is_asked_about_alone() {
    script(async |cluster, cx| {
        let (client, tap) = cx.tapped();
        let producer = client.build().unwrap().producer().build().unwrap();
        tap.record();
        for index in 0..50 {
            let topic = format!("topic-{index}");
            cluster.create_topic(&topic, 1);
            producer.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
        }
        let responses = tap.recorded().into_iter().filter_map(|e| e.answer_to::<MetadataRequest>());
        assert_eq!(responses.map(|response| response.topics.len()).sum::<usize>(), 50);
    });
}

#[test]
fn one_partition_takes_as_many_fetches_on_96_brokers_as_on_3() {
    let fetches = [3, 96].map(|brokers| {
        let mut fetches = 0;
        script_on(Cluster::builder().brokers(brokers), async |cluster, cx| {
            fill(cx, "t", 1, 2000, 9).await;
            drain(&mut cx.client().consumer().subscribe(["t"]).unwrap(), 2000).await;
            fetches = cluster.requests_seen(Api::Fetch);
        });
        fetches
    });
    assert!(fetches[0] == fetches[1] && fetches[0] <= 9, "{fetches:?}");
}

#[test]
fn idle_polls_grow_and_delay_no_record() {
    script(async |_, cx| {
        let (client, tap) = cx.tapped();
        let mut consumer = client.build().unwrap().consumer().subscribe(["t"]).unwrap();
        sleep(10 * SECOND).await;
        let before = tap.total_traffic().requests;
        sleep(60 * SECOND).await;
        assert_eq!(tap.total_traffic().requests - before, 12);
        write(&cx.client(), "t", 0..1).await;
        timeout(SECOND / 100, read(&mut consumer, 1)).await.unwrap();
    });
}

#[test]
fn a_lagging_broker_does_not_bring_back_a_retired_topic_id() {
    for lagging in 1..=3 {
        script(async |cluster, cx| {
            cluster.lag_metadata(lagging, true);
            cluster.delete_topic("t");
            cluster.create_topic("t", 1);
            let current = &cx.seeds()[lagging as usize % 3];
            write(&cx.builder([current]).build().unwrap(), "t", 0..100).await;
            let (client, tap) = cx.tapped();
            // Until it has read the records, this client hears only from a broker that is up to date.
            cluster
                .inject(Fault::new(Api::Metadata, Effect::Disconnect).on_broker(lagging).times(1));
            let client = client.metadata_max_age(SECOND).build().unwrap();
            let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
            read(&mut consumer, 100).await;
            tap.record();
            assert!(timeout(60 * SECOND, consumer.recv()).await.is_err());
            let responses =
                tap.recorded().into_iter().filter_map(|e| e.answer_to::<MetadataRequest>());
            let ids: std::collections::BTreeSet<_> = responses
                .flat_map(|response| response.topics)
                .map(|topic| topic.topic_id)
                .collect();
            assert_eq!(ids.len(), 2, "it has heard both ids");
            consumer.close().await.unwrap();
            assert_eq!(cluster.committed("g", "t", 0), Some(100));
        });
    }
}

#[test]
fn a_server_that_leaves_partitions_out_of_a_fetch_without_a_wait_is_asked_with_one() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    script(async |_, cx| {
        write(&cx.client(), "t", 0..10).await;
        let (client, tap) = cx.tapped();
        let has_wait = Arc::new(AtomicBool::new(false));
        let seen = has_wait.clone();
        tap.rewrite_requests(move |request| {
            if request.key == ApiKey::Fetch {
                let fetch: FetchRequest =
                    ottla_wire::guard::decode(request.body.clone(), request.version).unwrap();
                seen.store(fetch.max_wait_ms > 0, SeqCst);
            }
            None
        });
        tap.rewrite_answers::<FetchRequest>(move |response| {
            if !has_wait.load(SeqCst) {
                response.responses.clear();
            }
        });
        let mut consumer = client.build().unwrap().consumer().subscribe(["t"]).unwrap();
        timeout(SECOND, read(&mut consumer, 10)).await.unwrap();
    });
}

#[test]
fn a_malformed_refusal_of_api_versions_is_followed_by_version_0() {
    script(async |_, cx| {
        let (client, tap) = cx.tapped();
        tap.rewrite_frames(|exchange| {
            // UNSUPPORTED_VERSION, and then a compact array where v0 has a plain one.
            let body = [0, 35, 2, 0, 18, 0, 0, 0, 2, 0];
            let frame = [&14u32.to_be_bytes(), &exchange.frame[4..8], &body].concat();
            (exchange.key == ApiKey::ApiVersions && exchange.version > 0).then(|| frame.into())
        });
        within("a connection", client.connect()).await.unwrap();
    });
}

#[test]
fn a_backlog_for_three_brokers_on_one_link_goes_in_full_requests_and_blames_nobody() {
    script(async |cluster, cx| {
        cluster.create_topic("six", 6);
        let (client, tap) = cx.tapped_over(&Link::new(10 * MEGABIT, Duration::from_millis(40)));
        let client = client.build().unwrap();
        let mut producer = client.producer().build().unwrap();
        let work = async {
            for key in 0..12_000_u64 {
                let record = Record::new("six").key(key.to_string()).value(vec![7; 10_000]);
                producer.send(record).await.unwrap();
            }
            producer.flush().await.unwrap();
        };
        never_silent(&client, work).await;
        // That is one for each full batch, although the first ones to each broker are small.
        assert!(tap.requests(ApiKey::Produce) <= 123, "{}", tap.requests(ApiKey::Produce));
        assert_eq!(refreshes(&tap), 0);
    });
}
