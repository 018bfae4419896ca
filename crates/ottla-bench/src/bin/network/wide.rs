//! One partition in a large cluster, which must take as many fetches as in a small one.

use std::time::Duration;

use ottla::{Client, Record};
use ottla_bench::runner::median;
use ottla_testkit::{Api, Cluster};

use crate::clients::{Access, Library, Membership, RECORD_SIZE, Running};
use crate::cluster::patience;
use crate::is_chosen;
use crate::report::{Row, Target};

const CASE: &str = "One partition on 96 brokers, against ottla on 3";
const TOPIC: &str = "narrow";
const RECORDS: u64 = 64_000;

pub async fn one_partition(rounds: usize) -> Option<Row> {
    if !is_chosen(CASE) {
        return None;
    }
    Some(Row {
        case: CASE.to_owned(),
        measure: "fetches",
        ottla: fetches(96, rounds).await,
        yardstick: fetches(3, rounds).await,
        target: Target::AtMost(1.0),
        fault: None,
        note: String::new(),
    })
}

async fn fetches(brokers: u16, rounds: usize) -> f64 {
    let cluster = Cluster::start(brokers).await.unwrap();
    cluster.create_topic(TOPIC, 1);
    let client = Client::builder(cluster.bootstrap()).build().unwrap();
    // Only a flush ends a batch, so that both clusters hold the same batches.
    let mut producer = client.producer().linger(Duration::from_secs(10)).build().unwrap();
    for number in 1..=RECORDS {
        producer.send(Record::new(TOPIC).value(&[0; RECORD_SIZE][..])).await.unwrap();
        if number % 50 == 0 {
            producer.flush().await.unwrap();
        }
    }

    let mut counts = Vec::new();
    for round in 0..rounds {
        let before = cluster.requests_seen(Api::Fetch);
        let seeds = cluster.bootstrap();
        let access = Access { library: Library::Ottla, seeds, client_id: "reader".to_owned() };
        let (group, topics) = (format!("round-{round}"), vec![TOPIC.to_owned()]);
        let member = Running::member(access, Membership { group, topics, ..Membership::default() });
        assert!(member.reaches(RECORDS, patience()).await, "{:?}", member.tally());
        // The poll that follows the last record is then always counted, and the next never.
        tokio::time::sleep(Duration::from_millis(200)).await;
        counts.push((cluster.requests_seen(Api::Fetch) - before) as f64);
    }
    median(counts).unwrap()
}
