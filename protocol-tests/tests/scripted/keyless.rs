//! Records without a key, among leaders that are slow.

use std::sync::Arc;
use std::time::Duration;

use ottla::Record;
use ottla_testkit::{Api, Effect, Fault};
use parking_lot::Mutex;
use protocol_tests::Embedded;
use tokio::time::sleep;

use crate::{SECOND, script, spread};

/// Sends 16 KiB every 20 ms for 20 s, and gives each partition's share.
async fn shares(cluster: &Embedded, mut producer: ottla::Producer) -> [usize; 3] {
    let before = [0, 1, 2].map(|partition| cluster.records("t", partition).len());
    for _ in 0..1000 {
        drop(producer.send(Record::new("t").value(vec![0; 16 << 10])).await.unwrap());
        sleep(SECOND / 50).await;
    }
    producer.flush().await.unwrap();
    [0, 1, 2].map(|p| cluster.records("t", p).len() - before[p as usize])
}

fn racks(cluster: &Embedded) {
    spread(cluster);
    [(1, "a"), (2, "b"), (3, "c")].into_iter().for_each(|(id, rack)| cluster.set_rack(id, rack));
}

#[test]
fn they_leave_their_rack_when_its_only_leader_is_slow() {
    script(async |cluster, cx| {
        racks(cluster);
        let producer = cx.client().producer().prefer_rack("a").build().unwrap();
        producer.send(Record::new("t")).await.unwrap().await.unwrap();
        cluster.set_latency(1, 2 * SECOND);
        assert!(shares(cluster, producer).await[0] < 500);
    });
}

#[test]
fn they_stay_in_their_rack_when_all_are_equally_slow() {
    script(async |cluster, cx| {
        racks(cluster);
        let producer = cx.client().producer().prefer_rack("a").build().unwrap();
        for partition in 0..3 {
            producer.send(Record::new("t").partition(partition)).await.unwrap().await.unwrap();
        }
        cluster.inject(
            Fault::new(Api::Produce, Effect::DelayAnswer(SECOND * 15 / 100)).times(u32::MAX),
        );
        assert!(shares(cluster, producer).await[0] > 900);
    });
}

#[test]
fn they_spread_when_all_are_equally_slow() {
    script(async |cluster, cx| {
        racks(cluster);
        (1..=3).for_each(|id| cluster.set_latency(id, SECOND * 3 / 10));
        let shares = shares(cluster, cx.client().producer().build().unwrap()).await;
        assert!(shares.iter().all(|share| *share > 280));
    });
}

#[test]
fn they_avoid_one_slow_leader() {
    script(async |cluster, cx| {
        racks(cluster);
        cluster.set_latency(1, 2 * SECOND);
        assert!(shares(cluster, cx.client().producer().build().unwrap()).await[0] < 100);
    });
}

#[test]
fn they_return_to_a_leader_that_has_recovered() {
    script(async |cluster, cx| {
        racks(cluster);
        let producer = cx.client().producer().build().unwrap();
        cluster.set_latency(1, 2 * SECOND);
        shares(cluster, producer.clone()).await;
        cluster.set_latency(1, Duration::ZERO);
        let before = cluster.records("t", 0).len();
        for _ in 0..90 {
            producer.send(Record::new("t").value(vec![0; 16 << 10])).await.unwrap().await.unwrap();
            sleep(SECOND).await;
        }
        assert!(cluster.records("t", 0).len() - before > 25);
    });
}

#[test]
fn they_stay_in_their_rack_when_all_have_the_same_latency() {
    script(async |cluster, cx| {
        racks(cluster);
        let producer = cx.client().producer().prefer_rack("a").build().unwrap();
        for partition in 0..3 {
            producer.send(Record::new("t").partition(partition)).await.unwrap().await.unwrap();
        }
        (1..=3).for_each(|id| cluster.set_latency(id, SECOND * 15 / 100));
        assert!(shares(cluster, producer).await[0] > 900);
    });
}

#[test]
fn they_use_a_leader_on_which_another_topic_is_stuck() {
    script(async |cluster, cx| {
        racks(cluster);
        cluster.create_topic("u", 1);
        cluster.move_leader("u", 0, 1);
        let (client, tap) = cx.tapped();
        // As when `u` alone is below its min.insync.replicas.
        let id = Arc::new(Mutex::new(None));
        tap.rewrite_answers::<ottla_wire::messages::ProduceRequest>(move |response| {
            for topic in &mut response.responses {
                let name = (topic.name.clone(), topic.topic_id);
                if *id.lock().get_or_insert(name.clone()) == name {
                    topic.partition_responses.iter_mut().for_each(|data| data.error_code = 19);
                }
            }
        });
        let producer = client.build().unwrap().producer().build().unwrap();
        let _stuck = producer.send(Record::new("u")).await.unwrap();
        sleep(SECOND).await;
        for _ in 0..300 {
            producer.send(Record::new("t").value(vec![0; 16 << 10])).await.unwrap().await.unwrap();
            sleep(SECOND / 10).await;
        }
        let shares = [0, 1, 2].map(|p| cluster.records("t", p).len());
        assert!(shares[0] > 50, "{shares:?}");
    });
}
