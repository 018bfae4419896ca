//! Random answers, seeks, pauses and leader changes, checked against a model of what is delivered
//! and what is committed.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla::{Client, Consumer, ErrorKind, Message, Position, Receipt, Record, TopicPartition};
use protocol_tests::Embedded;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::transactional;
use crate::{SECOND, script};

const PARTITIONS: usize = 3;

/// A partition. Places in it are indexes into `visible`.
#[derive(Default)]
struct Partition {
    /// The offsets of its committed records.
    visible: Vec<i64>,
    next: usize,
    acked: BTreeSet<usize>,
    paused: bool,
}

/// A record that is delivered and not answered.
struct Held {
    partition: usize,
    index: usize,
    /// False once its partition has gone back past it.
    is_live: bool,
    handle: Handle,
}

/// A message keeps its records in memory and a receipt does not, so they are retried differently.
enum Handle {
    Message(Message),
    Receipt(Receipt),
}

struct Run {
    rng: SmallRng,
    consumer: Consumer,
    partitions: Vec<Partition>,
    held: Vec<Held>,
}

#[test]
fn random_steering_matches_a_model() {
    for seed in 0..8 {
        println!("seed {seed}");
        script(async |cluster, cx| {
            let mut run = Run::start(cluster, &cx.client(), seed).await;
            for _ in 0..1500 {
                run.step(cluster).await;
            }
        });
    }
}

fn name(partition: usize) -> TopicPartition {
    TopicPartition::new("t", partition as i32)
}

/// Writes plain records, committed transactions and aborted ones.
async fn fill(client: &Client, rng: &mut SmallRng) {
    let mut producer = transactional(client).await;
    let plain = client.producer().build().unwrap();
    for _ in 0..60 {
        let partition = rng.random_range(0..PARTITIONS) as i32;
        let record = || Record::new("t").partition(partition).value(vec![b'x'; 200]);
        let count = rng.random_range(1..12);
        let mut last = None;
        if rng.random_ratio(1, 4) {
            for _ in 0..count {
                last = Some(plain.send(record()).await.unwrap());
            }
            last.unwrap().await.unwrap();
            continue;
        }
        let transaction = producer.begin().await.unwrap();
        for _ in 0..count {
            last = Some(transaction.send(record()).await.unwrap());
        }
        last.unwrap().await.unwrap();
        if rng.random_ratio(1, 3) {
            transaction.abort().await.unwrap();
        } else {
            transaction.commit().await.unwrap();
        }
    }
    sleep(SECOND).await;
}

impl Run {
    async fn start(cluster: &Embedded, client: &Client, seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        cluster.create_topic("t", PARTITIONS);
        fill(client, &mut rng).await;
        let partitions = (0..PARTITIONS as i32).map(|index| Partition {
            visible: cluster.committed_records("t", index).iter().map(|r| r.offset).collect(),
            ..Partition::default()
        });
        let consumer = (client.consumer().group("g"))
            .buffer_size([1, 3000, 12_000, 1 << 20][rng.random_range(0..4)])
            .partition_max_bytes([1, 2500, 6000, 1 << 20][rng.random_range(0..4)])
            .assign((0..PARTITIONS).map(name))
            .unwrap();
        Self { rng, consumer, partitions: partitions.collect(), held: Vec::new() }
    }

    async fn step(&mut self, cluster: &Embedded) {
        let partition = self.rng.random_range(0..PARTITIONS);
        match self.rng.random_range(0..100) {
            0..55 => self.receive().await,
            55..80 => {
                for _ in 0..self.rng.random_range(1..5) {
                    self.acknowledge();
                }
            }
            80..86 => self.retry(),
            86 => self.abandon().await,
            87 => {
                self.consumer.control().pause(&name(partition)).unwrap();
                self.partitions[partition].paused = true;
            }
            88..91 => {
                self.consumer.control().resume(&name(partition)).unwrap();
                self.partitions[partition].paused = false;
            }
            91 => self.seek(partition).await,
            92 => cluster.move_leader("t", partition as i32, self.rng.random_range(1..4)),
            93..96 => sleep(Duration::from_millis(self.rng.random_range(1..1500))).await,
            _ => self.commit(cluster).await,
        }
    }

    async fn receive(&mut self) {
        if self.partitions.iter().all(|model| model.paused || model.next == model.visible.len()) {
            return;
        }
        let message = timeout(600 * SECOND, self.consumer.recv()).await.expect("a record");
        let message = message.unwrap().unwrap();
        let partition = message.partition() as usize;
        let model = &mut self.partitions[partition];
        assert!(!model.paused);
        assert_eq!(Some(&message.offset()), model.visible.get(model.next));
        let handle = if self.rng.random_ratio(1, 4) {
            Handle::Message(message)
        } else {
            Handle::Receipt(message.into_receipt())
        };
        self.held.push(Held { partition, index: model.next, is_live: true, handle });
        model.next += 1;
    }

    fn take_any(&mut self) -> Option<Held> {
        let count = self.held.len();
        (count > 0).then(|| self.held.remove(self.rng.random_range(0..count)))
    }

    fn acknowledge(&mut self) {
        let Some(held) = self.take_any() else { return };
        match held.handle {
            Handle::Message(message) => message.ack(),
            Handle::Receipt(receipt) => receipt.ack(),
        }
        if held.is_live {
            self.partitions[held.partition].acked.insert(held.index);
        }
    }

    fn retry(&mut self) {
        let Some(held) = self.take_any() else { return };
        let delay = Duration::from_millis([0, 20, 3000][self.rng.random_range(0..3)]);
        match held.handle {
            Handle::Message(message) => message.retry_after(delay),
            Handle::Receipt(receipt) => receipt.retry_after(delay),
        }
        if held.is_live {
            self.go_back(held.partition, held.index);
        }
    }

    async fn abandon(&mut self) {
        let Some(held) = self.take_any() else { return };
        drop(held.handle);
        if held.is_live {
            assert_eq!(self.consumer.recv().await.unwrap_err().kind(), ErrorKind::Abandoned);
            self.go_back(held.partition, held.index);
        }
    }

    fn go_back(&mut self, partition: usize, index: usize) {
        let model = &mut self.partitions[partition];
        model.next = index;
        model.acked.retain(|&acked| acked < index);
        for held in &mut self.held {
            held.is_live &= held.partition != partition || held.index < index;
        }
    }

    async fn seek(&mut self, partition: usize) {
        let visible = &self.partitions[partition].visible;
        let index = self.rng.random_range(0..visible.len());
        let position = Position::Offset(visible[index]);
        self.consumer.control().seek(&name(partition), position).await.unwrap();
        self.go_back(partition, 0);
        let model = &mut self.partitions[partition];
        model.next = index;
        model.acked = (0..index).collect();
    }

    async fn commit(&mut self, cluster: &Embedded) {
        self.consumer.control().commit().await.unwrap();
        for (partition, model) in (0..).zip(&self.partitions) {
            let floor = (0..).find(|index| !model.acked.contains(index)).unwrap();
            let at = cluster.committed("g", "t", partition).unwrap_or(0);
            assert!(model.visible.get(floor).is_none_or(|&first| at <= first), "too far: {at}");
            assert!(floor == 0 || at > model.visible[floor - 1], "behind: {at}");
        }
    }
}
