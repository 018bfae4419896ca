//! `send` keeps to the pace of the brokers, and a long round trip need not set that pace.

use std::time::Duration;

use futures_util::FutureExt;
use ottla::{Acks, Compression, Delivery, ErrorKind, Producer, ProducerBuilder, Record};
use ottla_testkit::{Api, Cluster, Effect, Fault, Link, Quota};
use ottla_wire::ResponseError::{
    CoordinatorLoadInProgress, NotEnoughReplicas, NotLeaderOrFollower,
};
use protocol_tests::Context;
use protocol_tests::workload::*;
use tokio::time::{Instant, sleep};

use crate::{SECOND, script, script_on};

const MEGABYTE: usize = 1_000_000;
pub(super) const VALUE: &[u8] = &[7; 10_000];
const ROUND_TRIP: Duration = Duration::from_millis(50);
/// Rates in bytes a second.
const THREE_MEGABITS: u64 = 375_000;
const TWO_HUNDRED_KILOBITS: u64 = 25_000;

pub(super) fn producer_over(cx: &Context, link: &Link) -> ProducerBuilder {
    cx.tapped_over(link).0.build().unwrap().producer()
}

/// Sends so many bytes to the topic's first `partitions` in turn, and gives the deliveries of each.
async fn fill(
    producer: &Producer,
    topic: &str,
    partitions: usize,
    bytes: usize,
) -> Vec<Vec<Delivery>> {
    let mut deliveries: Vec<_> = (0..partitions).map(|_| Vec::new()).collect();
    for partition in (0..partitions).cycle().take(bytes / VALUE.len()) {
        let record = Record::new(topic).partition(partition as i32).value(VALUE);
        deliveries[partition].push(producer.send(record).await.unwrap());
    }
    deliveries
}

async fn await_all(deliveries: Vec<Delivery>) {
    for delivery in deliveries {
        delivery.await.unwrap();
    }
}

#[test]
fn everything_is_written_over_a_slow_link() {
    for (rate, megabytes, brokers) in [
        (THREE_MEGABITS, 60, 1),
        (THREE_MEGABITS, 60, 3),
        (TWO_HUNDRED_KILOBITS, 2, 1),
        (TWO_HUNDRED_KILOBITS, 6, 3),
        (TWO_HUNDRED_KILOBITS, 6, 30),
    ] {
        println!("{megabytes} MB at {rate} bytes a second, to {brokers} brokers");
        script_on(Cluster::builder().brokers(brokers), async |cluster, cx| {
            cluster.create_topic("bulk", brokers.into());
            let mut producer = producer_over(cx, &Link::new(rate, ROUND_TRIP)).build().unwrap();
            let began = Instant::now();
            fill(&producer, "bulk", brokers.into(), megabytes * MEGABYTE).await;
            producer.flush().await.unwrap();
            let at_full_rate = (megabytes * MEGABYTE) as f64 / rate as f64;
            assert!(began.elapsed().as_secs_f64() < at_full_rate * 1.1, "{:?}", began.elapsed());
        });
    }
}

#[test]
fn a_fast_start_does_not_let_in_more_than_a_quota_can_take() {
    script(async |cluster, cx| {
        // A quota lets ten seconds' worth through at once, before it first throttles.
        cluster.set_quota(None, Quota::ProducerByteRate, Some(100_000.0));
        let mut producer = cx.client().producer().build().unwrap();
        let began = Instant::now();
        fill(&producer, "t", 1, 60 * MEGABYTE).await;
        producer.flush().await.unwrap();
        assert!((500..700).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    });
}

#[test]
fn a_producer_that_was_idle_starts_modestly_again() {
    script(async |_, cx| {
        let link = Link::new(u64::MAX, Duration::ZERO);
        let mut producer = producer_over(cx, &link).build().unwrap();
        fill(&producer, "t", 1, 30 * MEGABYTE).await;
        producer.flush().await.unwrap();
        sleep(150 * SECOND).await;
        link.set_rate(100_000);
        fill(&producer, "t", 1, 20 * MEGABYTE).await;
        producer.flush().await.unwrap();
    });
}

#[test]
fn brief_refusals_do_not_open_a_slow_link_to_a_flood() {
    script(async |cluster, cx| {
        let refuse = |api, code| cluster.inject(Fault::new(api, Effect::Error(code)).times(3));
        refuse(Api::InitProducerId, CoordinatorLoadInProgress.code());
        refuse(Api::Produce, NotLeaderOrFollower.code());
        let mut producer = producer_over(cx, &Link::new(100_000, ROUND_TRIP)).build().unwrap();
        let outage = async {
            sleep(40 * SECOND).await;
            cluster.stop(1);
            sleep(8 * SECOND).await;
            cluster.resume(1);
        };
        tokio::join!(fill(&producer, "t", 1, 20 * MEGABYTE), outage);
        producer.flush().await.unwrap();
    });
}

#[test]
fn a_fast_link_is_open_after_a_few_round_trips() {
    for compression in [Compression::None, Compression::Lz4] {
        script(async |_, cx| {
            let builder = producer_over(cx, &Link::new(u64::MAX, ROUND_TRIP));
            let mut producer = builder.compression(compression).build().unwrap();
            producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
            let began = Instant::now();
            fill(&producer, "t", 1, 20 * MEGABYTE).await;
            producer.flush().await.unwrap();
            // Five requests of a megabyte for each round trip would take four.
            assert!(began.elapsed() < 12 * ROUND_TRIP, "{:?}", began.elapsed());
        });
    }
}

#[test]
fn try_send_refuses_only_at_the_configured_limit() {
    script(async |_, cx| {
        let builder = producer_over(cx, &Link::new(TWO_HUNDRED_KILOBITS, ROUND_TRIP));
        let producer = builder.buffer_size(20 * MEGABYTE).build().unwrap();
        let record = || Record::new("t").value(VALUE);
        let mut sent = 0;
        while tokio::task::unconstrained(producer.send(record())).now_or_never().is_some() {
            sent += VALUE.len();
        }
        assert!(sent < 2 * MEGABYTE, "send took {sent} bytes");
        let refused = loop {
            match producer.try_send(record()) {
                Ok(_) => sent += VALUE.len(),
                Err(refused) => break refused,
            }
        };
        assert_eq!(refused.error().kind(), ErrorKind::BufferFull);
        assert!(sent > 18 * MEGABYTE, "try_send took {sent} bytes");
    });
}

#[test]
fn a_broker_or_partition_that_is_stuck_does_not_hold_back_the_others() {
    let troubles: [fn(&Cluster); 3] = [
        |cluster| cluster.stop(1),
        |cluster| cluster.freeze(1),
        |cluster| {
            let refusal = Fault::new(Api::Produce, Effect::Error(NotEnoughReplicas.code()));
            cluster.inject(refusal.on_broker(1).times(u32::MAX));
        },
    ];
    for (number, trouble) in troubles.into_iter().enumerate() {
        for was_used in [false, true] {
            println!("trouble {number}, after the broker was used: {was_used}");
            script_on(Cluster::builder().failover_delay(3600 * SECOND), async |cluster, cx| {
                cluster.create_topic("bulk", 3);
                let mut producer = cx.client().producer().build().unwrap();
                if was_used {
                    fill(&producer, "bulk", 3, 3 * VALUE.len()).await;
                    producer.flush().await.unwrap();
                }
                trouble(cluster);
                let began = Instant::now();
                let deliveries = fill(&producer, "bulk", 3, 30 * MEGABYTE).await;
                for (partition, deliveries) in (0..).zip(deliveries) {
                    if cluster.leader("bulk", partition) != Some(1) {
                        await_all(deliveries).await;
                    }
                }
                assert!(began.elapsed() < 8 * SECOND, "{:?}", began.elapsed());
            });
        }
    }
}

#[test]
fn a_slow_broker_holds_back_only_the_records_that_must_go_to_it() {
    script(async |cluster, cx| {
        cluster.create_topic("bulk", 3);
        let slow = Fault::new(Api::Produce, Effect::Delay(3 * SECOND));
        cluster.inject(slow.on_broker(1).times(u32::MAX));
        let mut producer = cx.client().producer().batch_size(100_000).build().unwrap();
        let pinned = fill(&producer, "t", 1, 6 * MEGABYTE);
        let keyless = async {
            let began = Instant::now();
            for _ in 0..30 * MEGABYTE / VALUE.len() {
                producer.send(Record::new("bulk").value(VALUE)).await.unwrap();
            }
            began.elapsed()
        };
        let (_, took) = tokio::join!(pinned, keyless);
        assert!(took < 15 * SECOND, "{took:?}");
        producer.flush().await.unwrap();
    });
}

#[test]
fn while_every_broker_is_down_the_whole_buffer_is_used() {
    script(async |cluster, cx| {
        for broker in 1..=3 {
            cluster.stop(broker);
        }
        let mut producer = cx.client().producer().build().unwrap();
        let began = Instant::now();
        fill(&producer, "t", 1, 30 * MEGABYTE).await;
        assert!(began.elapsed() < 3 * SECOND, "{:?}", began.elapsed());
        for broker in 1..=3 {
            cluster.resume(broker);
        }
        producer.flush().await.unwrap();
    });
}

#[test]
fn reordering_lets_one_partition_fill_a_long_round_trip() {
    script(async |cluster, cx| {
        let round_trip = Duration::from_millis(150);
        let builder = producer_over(cx, &Link::new(u64::MAX, round_trip)).acks(Acks::Leader);
        let mut took = Vec::new();
        for builder in [builder.clone(), builder.allow_reordering(true)] {
            let mut producer = builder.build().unwrap();
            let began = Instant::now();
            fill(&producer, "t", 1, 60 * MEGABYTE).await;
            producer.flush().await.unwrap();
            took.push(began.elapsed());
        }
        println!("{took:?}");
        assert!(took[0] >= 60 * round_trip, "by default, one batch at a time: {took:?}");
        assert!(took[1] < 25 * round_trip, "{took:?}");
        assert_eq!(cluster.records("t", 0).len(), 2 * 60 * MEGABYTE / VALUE.len());
    });
}
