//! Holding senders back neither loses, reorders nor starves their records.

use std::time::Duration;

use ottla::{Acks, Compression, Producer, Record, WriteOutcome};
use ottla_testkit::{Api, Cluster, Effect, Fault, Link, Release};
use ottla_wire::ResponseError::RequestTimedOut;
use ottla_wire::messages::ApiKey;
use protocol_tests::workload::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, timeout};

use super::slow_links::{VALUE, producer_over};
use crate::{SECOND, script, script_on};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Sends `count` records to `t` and flushes. Gives what went wrong.
async fn bulk(producer: &mut Producer, count: usize, size: usize) -> Option<String> {
    let value = vec![7; size];
    for _ in 0..count {
        if let Err(error) = producer.send(Record::new("t").value(&value[..])).await {
            return Some(format!("send: {error}"));
        }
    }
    producer.flush().await.err().map(|error| error.to_string())
}

#[test]
fn a_steady_slow_link_writes_everything() {
    let mut failures = Vec::new();
    for (rate, size, total) in [
        (1_000, 100, 400_000),
        (1_000, 1_000, 400_000),
        (1_000, 10_000, 400_000),
        (1_200, 1_000, 500_000),
        (2_000, 1_000, 800_000),
        (2_000, 50_000, 800_000),
        (4_000, 1_000, 1_500_000),
        (4_000, 100_000, 1_500_000),
        (8_000, 200_000, 3_000_000),
        (8_000, 300_000, 3_000_000),
        (12_500, 500_000, 5_000_000),
        (25_000, 900_000, 9_000_000),
    ] {
        script(async |_, cx| {
            let mut producer =
                producer_over(cx, &Link::new(rate, 50 * MILLISECOND)).build().unwrap();
            if let Some(error) = bulk(&mut producer, total / size, size).await {
                failures.push(format!("{} of {size} B at {rate} B/s: {error}", total / size));
            }
        });
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_broker_that_takes_seconds_to_answer_keeps_its_large_requests() {
    let mut failures = Vec::new();
    for seconds in [2, 3, 4, 5, 6, 8] {
        script(async |cluster, cx| {
            // A fast link, and a lagging follower under acks=all.
            let slow = Effect::DelayAnswer(seconds * SECOND);
            cluster.inject(Fault::new(Api::Produce, slow).times(u32::MAX));
            let mut producer = cx.client().producer().build().unwrap();
            let began = Instant::now();
            let error = bulk(&mut producer, 3000, 1000).await;
            let (took, requests) = (began.elapsed(), cluster.requests_seen(Api::Produce));
            if error.is_some() || requests > 25 {
                failures.push(format!(
                    "{seconds} s: 3 MB took {took:?}, {requests} requests, {error:?}"
                ));
            }
        });
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_broker_that_becomes_slow_to_answer_loses_no_record() {
    script(async |cluster, cx| {
        let mut producer = cx.client().producer().build().unwrap();
        assert_eq!(bulk(&mut producer, 3000, 1000).await, None);
        cluster.inject(Fault::new(Api::Produce, Effect::DelayAnswer(6 * SECOND)).times(u32::MAX));
        // Requests of a megabyte take three minutes over this, and ever smaller ones would never end.
        assert_eq!(bulk(&mut producer, 3000, 10_000).await, None);
    });
}

#[test]
fn a_partition_stuck_at_its_frozen_old_leader_does_not_hold_back_its_new_one() {
    script(async |cluster, cx| {
        cluster.create_topic("bulk", 3);
        let producer = cx.client().producer().acks(Acks::Leader).build().unwrap();
        let record = |partition| Record::new("bulk").partition(partition).value(VALUE);
        for partition in 0..3 {
            producer.send(record(partition)).await.unwrap().await.unwrap();
        }
        cluster.freeze(1);
        let mut longest = Duration::ZERO;
        for partition in (0..3).cycle().take(900) {
            let began = Instant::now();
            producer.send(record(partition)).await.unwrap();
            longest = longest.max(began.elapsed());
            sleep(10 * MILLISECOND).await;
        }
        assert!(longest < 5 * SECOND, "one send waited {longest:?}");
    });
}

#[test]
fn a_bulk_sender_does_not_starve_another_task() {
    script_on(Cluster::builder().brokers(1), async |cluster, cx| {
        cluster.create_topic("alerts", 1);
        let producer = producer_over(cx, &Link::new(100_000, 50 * MILLISECOND)).build().unwrap();
        producer.send(numbered("alerts", 0)).await.unwrap().await.unwrap();
        let other = producer.clone();
        let bulk = tokio::spawn(async move {
            for _ in 0..4000 {
                other.send(Record::new("t").value(VALUE)).await.unwrap();
            }
        });
        sleep(20 * SECOND).await;
        let mut waits = Vec::new();
        for number in 1..6 {
            let began = Instant::now();
            let sent = producer.send(numbered("alerts", number)).await;
            waits.push((began.elapsed(), sent.err().map(|error| error.to_string())));
            sleep(10 * SECOND).await;
        }
        bulk.abort();
        assert!(waits.iter().all(|(wait, _)| *wait < 30 * SECOND), "{waits:#?}");
    });
}

#[test]
fn sends_that_are_polled_in_order_are_written_in_order() {
    script(async |cluster, cx| {
        let mut producer = cx.client().producer().build().unwrap();
        let sends = (0..20_u64).map(|number| {
            let size = if number % 2 == 0 { 20_000 } else { 10 };
            producer.send(Record::new("t").key(number.to_string()).value(vec![7; size]))
        });
        futures_util::future::try_join_all(sends).await.unwrap();
        producer.flush().await.unwrap();
        let log: Vec<_> =
            cluster.records("t", 0).iter().map(|r| number(r.key.as_deref())).collect();
        assert_eq!(log, Vec::from_iter(0..20));
    });
}

#[test]
fn a_record_is_not_failed_by_a_refusal_that_was_lifted_long_ago() {
    let mut failures = Vec::new();
    for (round_trip, has_consumer) in [(1, false), (1, true), (80, false), (150, false)] {
        for shift in 0..4 {
            script(async |cluster, cx| {
                cluster.create_topic("acl", 1);
                let link = Link::new(u64::MAX, round_trip * MILLISECOND);
                let client = cx.tapped_over(&link).0.build().unwrap();
                let _waits_for_a_topic = has_consumer.then(|| {
                    let mut consumer = client.consumer().subscribe(["later"]).unwrap();
                    tokio::spawn(async move {
                        loop {
                            let _ = consumer.recv().await;
                            sleep(SECOND).await;
                        }
                    })
                });
                let producer = client.producer().build().unwrap();
                producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
                cluster.deny_topic("acl", true);
                producer.send(numbered("acl", 0)).await.unwrap().await.unwrap_err();
                sleep(3 * SECOND).await;
                cluster.deny_topic("acl", false);
                sleep(60 * SECOND + shift * 300 * MILLISECOND).await;
                if let Err(error) = producer.send(numbered("acl", 1)).await.unwrap().await {
                    failures.push(format!(
                        "rtt {round_trip}, consumer {has_consumer}, {shift}: {error}"
                    ));
                }
            });
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_record_for_a_topic_that_exists_is_not_failed_as_unknown() {
    script(async |cluster, cx| {
        let producer = cx.client().producer().build().unwrap();
        let other = producer.clone();
        let noise = tokio::spawn(async move {
            loop {
                for index in 0..100 {
                    other.send(numbered(&format!("m{index}"), 0)).await.unwrap();
                }
                sleep(SECOND).await;
            }
        });
        sleep(30 * SECOND).await;
        let mut failures = Vec::new();
        for index in [3, 27, 51, 75, 99] {
            let name = format!("m{index}");
            cluster.create_topic(&name, 1);
            sleep(SECOND).await;
            failures.extend(producer.send(numbered(&name, 1)).await.unwrap().await.err());
        }
        noise.abort();
        assert!(failures.is_empty(), "{failures:#?}");
    });
}

#[test]
fn outcomes_are_true_on_a_slow_link_with_refusals_and_faults() {
    let mut failures = Vec::new();
    for seed in 0..60_u64 {
        let release = if seed % 4 == 3 { Release::Kafka2_1 } else { Release::Newest };
        script_on(Cluster::builder().pose_as(release), async |cluster, cx| {
            let mut random = SmallRng::seed_from_u64(seed);
            cluster.create_topic("c", 3);
            cluster.set_topic_config("c", "cleanup.policy", "compact");
            let link = Link::new([20_000, 200_000, u64::MAX][seed as usize % 3], 40 * MILLISECOND);
            let codec = if seed % 5 < 2 { Compression::Lz4 } else { Compression::None };
            let mut producer = producer_over(cx, &link).compression(codec).build().unwrap();
            let mut deliveries = Vec::new();
            for n in 0..2000_u64 {
                let (is_valid, partition) =
                    (random.random_range(0..200) > 0, random.random_range(0..3));
                let value = format!("{n:0>width$}", width = random.random_range(5..900));
                let record = Record::new("c").partition(partition).value(value);
                let record = if is_valid { record.key(n.to_string()) } else { record };
                deliveries.push((n, partition, is_valid, producer.send(record).await.unwrap()));
                let strike = |effect| cluster.inject(Fault::new(Api::Produce, effect));
                let broker = random.random_range(1..=3);
                match random.random_range(0..1200) {
                    0 => strike(Effect::LoseAnswer),
                    1 => strike(Effect::Disconnect),
                    2 => strike(Effect::ErrorAfterApplying(RequestTimedOut.code())),
                    3 => cluster.move_leader("c", partition, broker),
                    4 => cluster.set_topic_config("c", "max.message.bytes", "3000"),
                    5 => cluster.set_topic_config("c", "max.message.bytes", "500000"),
                    6 => strike(Effect::Delay(random.random_range(1..40) * SECOND)),
                    7 => cluster.cut_connections(broker),
                    8 => {
                        cluster.freeze(broker);
                        sleep(3 * SECOND).await;
                        cluster.resume(broker)
                    }
                    9..20 => sleep(SECOND / 20).await,
                    _ => {}
                }
            }
            let _ = timeout(300 * SECOND, producer.flush()).await.expect("a hang");
            sleep(60 * SECOND).await;
            let logs: Vec<Vec<u64>> = (0..3)
                .map(|p| {
                    cluster.records("c", p).iter().map(|r| number(r.value.as_deref())).collect()
                })
                .collect();
            if !logs.iter().all(|log| log.is_sorted_by(|a, b| a < b)) {
                return failures.push(format!("seed {seed}: a duplicate or a change of order"));
            }
            for (n, partition, is_valid, delivery) in deliveries {
                let offset = logs[partition as usize].binary_search(&n).ok().map(|o| o as i64);
                match delivery.await {
                    Ok(written) if written.offset() != offset => {
                        return failures
                            .push(format!("seed {seed}, {n}: {written:?} at {offset:?}"));
                    }
                    Err(e)
                        if e.write_outcome() == Some(WriteOutcome::NotWritten)
                            && (is_valid || offset.is_some()) =>
                    {
                        return failures.push(format!("seed {seed}, {n} at {offset:?}: {e}"));
                    }
                    _ => {}
                }
            }
        });
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_few_invalid_records_do_not_make_valid_ones_expire() {
    let mut failures = Vec::new();
    for rate in [25_000, 375_000] {
        script(async |cluster, cx| {
            cluster.set_topic_config("t", "cleanup.policy", "compact");
            let mut producer =
                producer_over(cx, &Link::new(rate, 50 * MILLISECOND)).build().unwrap();
            let (began, count) = (Instant::now(), rate as usize / 10);
            let mut valid = Vec::new();
            for n in 0..count {
                let record = Record::new("t").value(&VALUE[..1000]);
                // The second half has a record without a key in every 50.
                if n > count / 2 && n % 50 == 0 {
                    producer.send(record).await.unwrap();
                } else {
                    valid.push(producer.send(record.key(n.to_string())).await.unwrap());
                }
            }
            let _ = producer.flush().await;
            let mut errors = Vec::new();
            for delivery in valid {
                errors.extend(delivery.await.err());
            }
            if let Some(first) = errors.first() {
                failures.push(format!(
                    "{rate}: {} of {count} after {:?}: {first}",
                    errors.len(),
                    began.elapsed()
                ));
            }
        });
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn requests_to_a_slow_broker_exceed_a_mebibyte_only_by_default_and_until_one_is_lost() {
    for (is_set, loses_one) in [(false, false), (true, false), (false, true)] {
        script_on(Cluster::builder().brokers(1), async |cluster, cx| {
            cluster.create_topic("wide", 8);
            let slow = Fault::new(Api::Produce, Effect::DelayAnswer(2 * SECOND));
            cluster.inject(slow.times(u32::MAX));
            let (client, tap) = cx.tapped();
            let builder = client.build().unwrap().producer();
            let builder = if is_set { builder.max_request_size(1 << 20) } else { builder };
            let mut producer = builder.build().unwrap();
            for partition in (0..8).cycle().take(6000) {
                producer.try_send(Record::new("wide").partition(partition).value(VALUE)).unwrap();
                if partition == 7 {
                    sleep(MILLISECOND).await;
                }
            }
            let traffic =
                || (tap.requests(ApiKey::Produce), tap.traffic(ApiKey::Produce).request_bytes);
            sleep(25 * SECOND).await;
            if loses_one {
                tap.cut();
            }
            let before = traffic();
            sleep(10 * SECOND).await;
            let average = (traffic().1 - before.1) / (traffic().0 - before.0);
            assert_eq!(average > 1_100_000, !is_set && !loses_one, "{average}");
            cluster.clear_faults();
            producer.flush().await.unwrap();
        });
    }
}
