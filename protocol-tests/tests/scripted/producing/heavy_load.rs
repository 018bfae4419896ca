//! A producer that is faster than its broker: how much it queues, and how many connections it uses.

use std::sync::Arc;
use std::time::Duration;

use ottla::{Acks, Bytes, Producer, Record};
use ottla_testkit::{Api, Effect, Fault};
use protocol_tests::{Embedded, Tap};
use tokio::time::{Instant, sleep};

use crate::{SECOND, script};

const PARTITIONS: i32 = 8;
/// One connection then carries 50 MB a second.
const PER_REQUEST: Duration = Duration::from_millis(20);

fn one_busy_leader(cluster: &Embedded) {
    cluster.create_topic("t", PARTITIONS as usize);
    (0..PARTITIONS).for_each(|partition| cluster.move_leader("t", partition, 1));
    (1..=3).for_each(|broker| cluster.set_latency(broker, PER_REQUEST));
}

/// Each has 50 KB, and its number as its key.
async fn send(producer: &Producer, numbers: std::ops::Range<i32>) {
    let value = Bytes::from(vec![7; 50_000]);
    let record = |number: i32| {
        Record::new("t").partition(number % PARTITIONS).key(number.to_string()).value(value.clone())
    };
    producer.send_all(numbers.map(record)).await.unwrap();
}

fn assert_once_in_order(cluster: &Embedded, count: i32) {
    for partition in 0..PARTITIONS {
        let keys = cluster.records("t", partition).into_iter().map(|record| record.key.unwrap());
        let expected = (partition..count).step_by(PARTITIONS as usize);
        assert_eq!(Vec::from_iter(keys), Vec::from_iter(expected.map(|n| n.to_string())));
    }
}

#[test]
fn connections_are_added_while_they_raise_the_rate_and_closed_afterwards() {
    script(async |cluster, cx| {
        one_busy_leader(cluster);
        let (builder, tap) = cx.tapped();
        let mut producer = builder.build().unwrap().producer().build().unwrap();
        send(&producer, 0..3000).await;
        let began = Instant::now();
        send(&producer, 3000..6000).await;
        producer.flush().await.unwrap();
        assert!(began.elapsed() < SECOND, "one connection takes 3 s: {:?}", began.elapsed());
        assert!(tap.open_connections() > 4);

        // A trickle needs only the first again.
        for number in 6000..6020 {
            send(&producer, number..number + 1).await;
            sleep(SECOND).await;
        }
        assert!(tap.open_connections() <= 2, "{}", tap.open_connections());
        assert_once_in_order(cluster, 6020);
    });
}

#[test]
fn a_chosen_number_of_connections_and_acks_0_get_no_more() {
    for (acks, chosen) in [(Acks::All, Some(1)), (Acks::None, None)] {
        script(async |cluster, cx| {
            one_busy_leader(cluster);
            let (builder, tap) = cx.tapped();
            let builder = builder.build().unwrap().producer().acks(acks);
            let builder =
                chosen.into_iter().fold(builder, |own, count| own.connections_per_broker(count));
            let mut producer = builder.build().unwrap();
            send(&producer, 0..1000).await;
            producer.flush().await.unwrap();
            assert!(tap.dials() <= 3, "{}", tap.dials());
        });
    }
}

#[test]
fn order_holds_when_connections_come_and_go_among_faults() {
    // Each fault strikes at every stage of the first trials.
    for millis in (200..900).step_by(170) {
        for fault in 0..3 {
            script(async |cluster, cx| {
                one_busy_leader(cluster);
                let producer = cx.client().producer().build().unwrap();
                let strike = async {
                    sleep(Duration::from_millis(millis)).await;
                    match fault {
                        0 => cluster.cut_connections(1),
                        1 => cluster.inject(Fault::new(Api::Produce, Effect::LoseAnswer)),
                        _ => (0..4).for_each(|partition| cluster.move_leader("t", partition, 2)),
                    }
                };
                tokio::join!(send(&producer, 0..1600), strike);
                producer.close().await.unwrap();
                assert_once_in_order(cluster, 1600);
            });
        }
    }
}

#[test]
fn little_waits_for_a_busy_broker_and_the_whole_buffer_for_one_that_has_paused() {
    script(async |cluster, cx| {
        one_busy_leader(cluster);
        let client = cx.client();
        let producer = client.producer().connections_per_broker(1).build().unwrap();
        send(&producer, 0..2000).await;
        let buffered = client.metrics().producer_buffer_bytes;
        // Sixteen requests may be in flight on a link with this round trip, and four wait.
        assert!(buffered < 21 << 20, "{buffered}");

        cluster.freeze(1);
        let began = Instant::now();
        send(&producer, 2000..2700).await;
        assert!(began.elapsed() < SECOND / 2, "{:?}", began.elapsed());
        cluster.resume(1);
        producer.close().await.unwrap();
        assert_once_in_order(cluster, 2700);
    });
}

#[test]
fn a_broker_that_refuses_further_connections_costs_no_record_and_few_dials() {
    script(async |cluster, cx| {
        one_busy_leader(cluster);
        let (builder, tap) = cx.tapped();
        let mut producer = builder.build().unwrap().producer().build().unwrap();
        send(&producer, 0..8).await;
        producer.flush().await.unwrap();

        let dials = tap.dials();
        tap.redirect(Arc::new(tap.clone()), Tap::REFUSES);
        let began = Instant::now();
        send(&producer, 8..4000).await;
        producer.flush().await.unwrap();
        assert!(began.elapsed() < 5 * SECOND, "one connection takes 4 s: {:?}", began.elapsed());
        assert!((1..=4).contains(&(tap.dials() - dials)), "{}", tap.dials() - dials);
        assert_once_in_order(cluster, 4000);
    });
}

#[test]
fn an_iterator_of_records_may_send_to_other_topics_itself() {
    script(async |cluster, cx| {
        let topics = ["a", "b", "c", "d", "e", "f"];
        topics.iter().for_each(|topic| cluster.create_topic(topic, 1));
        let mut producer = cx.client().producer().build().unwrap();
        for _ in 0..3 {
            let records = topics[1..].iter().map(|topic| {
                producer.try_send(Record::new(*topic)).unwrap();
                Record::new("a")
            });
            producer.send_all(records).await.unwrap();
            producer.flush().await.unwrap();
        }
        assert_eq!(topics.map(|topic| cluster.records(topic, 0).len()), [15, 3, 3, 3, 3, 3]);
    });
}
