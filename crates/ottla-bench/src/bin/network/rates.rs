//! The cases in which both libraries do a fixed amount of work on a slow link, start-up included.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ottla_bench::runner::median;

use crate::clients::{Library, Membership, RECORD_SIZE, Running};
use crate::cluster::Cluster;
use crate::link::Shape;
use crate::report::{Row, Target};
use crate::traffic::Traffic;
use crate::{is_chosen, requests};

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Produce,
    Consume,
    /// Each is in a group of its own, and reads every record.
    TenConsumers,
    /// It reads only the start of a long backlog: librdkafka drops a response whose partition was
    /// paused meanwhile, so it might never finish those partitions.
    Pausing,
}

struct Case {
    work: Work,
    shape: Shape,
    records: u64,
    /// What consumers read.
    backlog: String,
}

/// One library's attempt at a case.
struct Attempt {
    records: u64,
    kilobytes_per_second: f64,
    fault: Option<String>,
    traffic: Traffic,
}

/// Each link's rate, with how many records cross it.
///
/// Up to 10 Mbit/s that takes longer than a request may, which is 30 s in ottla. At 200 kbit/s it
/// takes less than librdkafka's 60 s, beyond which that would time out and be no yardstick.
const LINKS: [(u64, u64); 4] = [(200, 1200), (1000, 8000), (10_000, 60_000), (100_000, 200_000)];
const TEN_MEGABITS: Shape = Shape { kilobits: 10_000, round_trip_ms: 40 };

/// The chosen cases, with their backlogs written.
pub struct Plan {
    timed: Vec<Case>,
    counted: Vec<Case>,
}

impl Plan {
    pub async fn prepare(cluster: &Cluster) -> Self {
        let mut timed = Vec::new();
        for work in [Work::Produce, Work::Consume] {
            for (kilobits, records) in LINKS {
                for round_trip_ms in [40, 150] {
                    timed.push(Case::new(work, Shape { kilobits, round_trip_ms }, records));
                }
            }
        }
        timed.push(Case::new(Work::TenConsumers, TEN_MEGABITS, 8000));
        timed.push(Case::new(Work::Pausing, TEN_MEGABITS, 25_000));
        timed.retain(|case| is_chosen(&case.name()));
        let mut counted = Vec::new();
        for work in [Work::Produce, Work::Consume] {
            counted.push(Case::new(work, TEN_MEGABITS, 120_000));
        }
        counted.retain(|case| is_chosen(&case.healthy_name()));

        let mut backlogs = std::collections::BTreeMap::new();
        for case in timed.iter_mut().chain(&mut counted) {
            let records = match case.work {
                Work::Produce => continue,
                Work::Pausing => 120_000,
                Work::Consume | Work::TenConsumers => case.records,
            };
            if let std::collections::btree_map::Entry::Vacant(entry) = backlogs.entry(records) {
                entry.insert(cluster.backlog(records).await);
            }
            case.backlog = backlogs[&records].clone();
        }
        Self { timed, counted }
    }

    /// Compares the medians of the rates.
    pub async fn measure_rates(&self, cluster: &Cluster, rounds: usize) -> Vec<Row> {
        let mut attempts = Vec::from_iter(self.timed.iter().map(|_| Vec::new()));
        for _ in 0..rounds {
            // Slow links take little CPU, and all run side by side. The fastest take turns.
            let turn = tokio::sync::Mutex::new(());
            let round = self.timed.iter().map(async |case| {
                let is_fast = case.shape.kilobits > TEN_MEGABITS.kilobits;
                let _turn = if is_fast { Some(turn.lock().await) } else { None };
                case.compare(cluster).await
            });
            for (all, pair) in attempts.iter_mut().zip(join_all(round).await) {
                all.push(pair);
            }
        }
        self.timed.iter().zip(attempts).map(|(case, all)| case.rate_row(&all)).collect()
    }

    /// Compares what is asked of the brokers over a slow link on which nothing is wrong.
    pub async fn count_requests(&self, cluster: &Cluster) -> Vec<Row> {
        let cases = self.counted.iter().map(async |case| {
            let [ours, theirs] = case.compare(cluster).await;
            let traffic = [ours.traffic, theirs.traffic];
            let name = case.healthy_name();
            let mut rows = requests::requests_and_metadata(&name, &traffic, ours.fault);
            if let Some(fault) = theirs.fault {
                rows[0].note += &format!("; librdkafka failed: {fault}");
            }
            rows
        });
        join_all(cases).await.into_iter().flatten().collect()
    }
}

/// More than librdkafka can write on the slowest link without timing out. ottla must write it all.
pub async fn long_write(cluster: &Cluster) -> Option<Row> {
    const CASE: &str = "Produce 2 MB at 200 kbit/s, against all of it";
    if !is_chosen(CASE) {
        return None;
    }
    let case = Case::new(Work::Produce, Shape { kilobits: 200, round_trip_ms: 150 }, 2000);
    let attempt = case.attempt(cluster, Library::Ottla).await;
    Some(Row {
        case: CASE.to_owned(),
        measure: "records",
        ottla: attempt.records as f64,
        yardstick: case.records as f64,
        target: Target::AtLeast(1.0),
        fault: attempt.fault,
        note: String::new(),
    })
}

impl Case {
    fn new(work: Work, shape: Shape, records: u64) -> Self {
        Self { work, shape, records, backlog: String::new() }
    }

    fn name(&self) -> String {
        let work = match self.work {
            Work::Produce => "Produce",
            Work::Consume => "Consume",
            Work::TenConsumers => "Ten consumers",
            Work::Pausing => "Pausing and resuming",
        };
        format!("{work} at {}", self.shape)
    }

    fn healthy_name(&self) -> String {
        let verb = if self.work == Work::Produce { "writing" } else { "reading" };
        format!("Healthy slow link, {verb} 120 MB")
    }

    async fn compare(&self, cluster: &Cluster) -> [Attempt; 2] {
        let (ours, theirs) = tokio::join!(
            self.attempt(cluster, Library::Ottla),
            self.attempt(cluster, Library::Librdkafka)
        );
        eprintln!(
            "{}: {:.1} and {:.1} kB/s; ottla sent {}",
            self.name(),
            ours.kilobytes_per_second,
            theirs.kilobytes_per_second,
            ours.traffic.by_api(),
        );
        [ours, theirs]
    }

    async fn attempt(&self, cluster: &Cluster, library: Library) -> Attempt {
        let (access, link) = cluster.link(library, self.shape);
        let mut output = None;
        let mut memberships = Vec::new();
        if self.work == Work::Produce {
            output = Some(cluster.topic(1).await);
        } else {
            for _ in 0..if self.work == Work::TenConsumers { 10 } else { 1 } {
                let pauses = self.work == Work::Pausing;
                memberships.push(Membership { pauses, ..cluster.group_on(&self.backlog).await });
            }
        }

        let began = Instant::now();
        let mut clients = Vec::new();
        for membership in memberships {
            clients.push(Running::member(access.clone(), membership));
        }
        if let Some(topic) = &output {
            let producer = Running::producer(access);
            for _ in 0..self.records {
                producer.send(topic, None);
            }
            clients.push(producer);
        }
        let wanted = self.records * clients.len() as u64;
        let at_line_rate = (wanted as usize * RECORD_SIZE) as f64 / self.shape.bytes_per_second();
        let deadline = began + Duration::from_secs_f64(1.5 * at_line_rate + 30.0);
        for client in &clients {
            client.reaches(self.records, deadline).await;
        }
        let traffic = link.take_traffic();
        let tallies = Vec::from_iter(clients.into_iter().map(|client| client.tally()));

        let done: u64 = tallies.iter().map(|tally| tally.records).sum();
        let failures: u64 = tallies.iter().map(|tally| tally.failures).sum();
        let mut ended = tallies.iter().filter_map(|tally| tally.last_record_at).max();
        let mut faults = Vec::new();
        if done < wanted {
            ended = None;
            faults.push(format!("only {done} of {wanted} records in {:.0?}", deadline - began));
        }
        if let Some(last) = tallies.into_iter().find_map(|tally| tally.last_failure) {
            faults.push(format!("{failures} failures, such as: {last}"));
        }
        if let Some(topic) = &output {
            let logged = cluster.logged(topic).await;
            if logged != wanted {
                faults.push(format!("the log has {logged} records for {wanted}"));
            }
            cluster.direct.probe.delete_topic(topic).await;
        }
        let seconds = (ended.unwrap_or(deadline) - began).as_secs_f64();
        Attempt {
            records: done,
            kilobytes_per_second: (done as usize * RECORD_SIZE) as f64 / 1000.0 / seconds,
            fault: (!faults.is_empty()).then(|| faults.join("; ")),
            traffic,
        }
    }

    fn rate_row(&self, rounds: &[[Attempt; 2]]) -> Row {
        let rate = |side: usize| {
            median(rounds.iter().map(|pair| pair[side].kilobytes_per_second)).unwrap()
        };
        let fault = |side: usize| rounds.iter().find_map(|pair| pair[side].fault.clone());
        Row {
            case: self.name(),
            measure: "kB/s",
            ottla: rate(0),
            yardstick: rate(1),
            target: Target::AtLeast(0.95),
            fault: fault(0),
            note: fault(1).map(|fault| format!("librdkafka failed: {fault}")).unwrap_or_default(),
        }
    }
}
