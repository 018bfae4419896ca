//! A producer and then a group work through about a minute's worth of records, on a slow link or
//! under a quota. Nothing is broken, so nothing may fail, stop or be blamed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use ottla::{Client, Compression, Record, TopicPartition};
use ottla_testkit::{Link, Quota, Release};
use ottla_wire::messages::ApiKey;
use tokio::time::{Instant, sleep, timeout};

use super::{Dice, GROUP, SECOND, Stage, Summary, TOPIC, beside, forbid_false_alarms};
use crate::Tap;

/// The least that each connection is promised, in bytes a second.
const FLOOR: u64 = 1024;
const CLIENT_ID: &str = "slow";

struct Trial {
    stage: Stage,
    link: Link,
    /// The lowest rate that the link or the quota allows.
    rate: u64,
    /// Whether the link swings between that rate and ten times as much.
    swings: bool,
    records: u64,
    record_size: u64,
}

pub(super) async fn run(dice: &mut Dice) -> Summary {
    let stage = Stage::plain(dice).await;
    let members = dice.pick(&[1, 1, 2]);
    // Each client has a connection to each leader, one for metadata and one to its coordinator.
    let connections = members * (stage.partitions as u64 + 2);
    let rate = FLOOR * connections * dice.pick(&[1, 1, 1, 2, 8]);
    let link = Link::new(rate, dice.millis(0..300));
    let has_quota = dice.one_in(4);
    if has_quota {
        link.set_rate(u64::MAX);
        for quota in [Quota::ProducerByteRate, Quota::ConsumerByteRate] {
            stage.cluster.set_quota(Some(CLIENT_ID), quota, Some(rate as f64));
        }
        let percentage = dice.pick(&[None, Some(0.1)]);
        stage.cluster.set_quota(Some(CLIENT_ID), Quota::RequestPercentage, percentage);
    }
    let swings = !has_quota && dice.one_in(4);
    let record_size = rate / dice.pick(&[2, 5]);
    let records = rate * dice.pick(&[20, 50, 150]) / record_size;
    tracing::debug!(rate, has_quota, swings, members, records, record_size);
    let trial = Trial { stage, link, rate, swings, records, record_size };

    // Kafka never serves a batch of more than ten seconds' worth of a fetch quota.
    if !has_quota && dice.one_in(2) {
        trial.produce(None, dice).await;
    } else {
        trial.produce(Some(2 * record_size as usize), dice).await;
    }
    trial.consume(members, dice).await;
    Summary { carried_slowly: records, ..Summary::default() }
}

impl Trial {
    fn client(&self) -> (Client, Tap) {
        let (builder, tap) = self.stage.context.tapped_over(&self.link);
        (builder.client_id(CLIENT_ID).build().unwrap(), tap)
    }

    fn time_for(&self, bytes: u64) -> Duration {
        Duration::from_millis(1000 * bytes / self.rate)
    }

    /// Generous for any client that keeps the link busy with work that it does not throw away.
    fn patience(&self) -> Duration {
        60 * SECOND + 3 * self.time_for(self.records * self.record_size)
    }

    async fn produce(&self, batch_size: Option<usize>, dice: &mut Dice) {
        // Small batches are written from nearby half of the time, which leaves a sudden backlog.
        let (client, tap) = match batch_size.is_some() && dice.one_in(2) {
            true => {
                let (builder, tap) = self.stage.context.tapped();
                (builder.build().unwrap(), tap)
            }
            false => self.client(),
        };
        let mut builder = client.producer().compression(Compression::None);
        if let Some(batch_size) = batch_size {
            builder = builder.batch_size(batch_size);
        }
        let mut producer = builder.build().unwrap();
        let began = Instant::now();
        let value = vec![0; self.record_size as usize];
        let work = async {
            for number in 0..self.records {
                let partition = (number % self.stage.partitions as u64) as i32;
                producer.send(Record::new(TOPIC).partition(partition).value(&value[..])).await?;
            }
            producer.flush().await
        };
        let written =
            beside(timeout(self.patience(), work), self.watch(&client, dice.fork())).await;
        let written = written.expect("progress: the records were not written in time");
        written.unwrap_or_else(|error| panic!("failures: a record failed on a slow link: {error}"));
        self.check_questions(&tap, began);
        let sent = tap.traffic(ApiKey::Produce).request_bytes;
        let size = self.records * self.record_size;
        assert!(sent <= 2 * size, "budget: {sent} bytes were sent to write {size}");
    }

    async fn consume(&self, members: u64, dice: &mut Dice) {
        let seen = RefCell::new(BTreeSet::new());
        let members = join_all((0..members).map(|_| self.read(&seen, dice.fork())));
        let fetched = timeout(self.patience(), members).await;
        let fetched: u64 =
            fetched.expect("progress: the records were not read in time").iter().sum();
        let size = self.records * self.record_size;
        assert!(fetched <= 3 * size, "budget: {fetched} bytes were fetched to deliver {size}");
    }

    /// Reads until the group has seen every record, and gives the bytes that it has fetched.
    async fn read(&self, seen: &RefCell<BTreeSet<(i32, i64)>>, mut dice: Dice) -> u64 {
        let (client, tap) = self.client();
        let mut consumer = client.consumer().group(GROUP).subscribe([TOPIC]).unwrap();
        let control = consumer.control();
        let watch = self.watch(&client, dice.fork());
        let pauses = dice.one_in(3);
        let retries = dice.one_in(3);
        let began = Instant::now();
        let work = async {
            let mut paused: Option<TopicPartition> = None;
            while (seen.borrow().len() as u64) < self.records {
                match timeout(SECOND, consumer.recv()).await {
                    Ok(Ok(Some(message))) if retries && dice.one_in(40) => {
                        message.retry_after(SECOND / 10)
                    }
                    Ok(Ok(Some(message))) => {
                        seen.borrow_mut().insert((message.partition(), message.offset()));
                        message.ack();
                    }
                    Ok(other) => panic!("alarms: a receive failed on a slow link: {other:?}"),
                    // The partition may be another member's, so either call may fail.
                    Err(_) => match paused.take() {
                        Some(partition) => drop(control.resume(&partition)),
                        None if pauses => {
                            let partition = (TOPIC, self.stage.any_partition(&mut dice)).into();
                            paused = control.pause(&partition).ok().map(|()| partition);
                        }
                        None => {}
                    },
                }
            }
        };
        beside(work, watch).await;
        self.check_questions(&tap, began);
        tap.traffic(ApiKey::Fetch).response_bytes
    }

    async fn watch(&self, client: &Client, mut dice: Dice) -> Infallible {
        if !self.swings {
            return forbid_false_alarms(client, None).await;
        }
        // When the rate falls in the middle of an upload, the broker is rightly taken for silent.
        loop {
            self.link.set_rate(self.rate * dice.pick(&[1, 1, 3, 10]));
            sleep(dice.millis(1000..20_000)).await;
        }
    }

    /// Nothing has moved, so there is little to ask. Each connection checks the cluster's id.
    fn check_questions(&self, tap: &Tap, began: Instant) {
        let asked = tap.requests(ApiKey::Metadata) + tap.requests(ApiKey::FindCoordinator);
        let seconds = began.elapsed().as_secs();
        // Where topics have ids and commits cannot name them, a commit may have to check them first.
        let id_checks = if self.stage.release == Release::Kafka2_8 {
            tap.requests(ApiKey::OffsetCommit)
        } else {
            0
        };
        let budget = tap.dials() + id_checks + 8 + if self.swings { seconds } else { seconds / 30 };
        assert!(asked <= budget, "budget: {asked} questions in {seconds} s on a healthy link");
    }
}
