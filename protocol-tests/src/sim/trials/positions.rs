//! Short-lived members, one after another, read a topic that is compacted, trimmed and recreated,
//! in a group whose offsets expire. Each record must come once, and `PositionLost` exactly when
//! records have been taken away unread.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla::{Client, Consumer, ErrorKind, Message, Position, Record};
use ottla_testkit::{Cluster, Release};
use tokio::time::{sleep, timeout};

use super::{Dice, GROUP, SECOND, Stage, Summary, TOPIC};

/// Members come more often than this, so no offset should ever expire.
const OFFSETS_RETENTION: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default)]
struct Reading {
    /// The offset after the last record that was acknowledged.
    next: i64,
    /// How far retention can go without an alarm: to `next`, and past the markers and aborted
    /// records after it if a member has seen those.
    harmless: i64,
    /// The log's start, if retention has taken records that were not acknowledged.
    lost_until: Option<i64>,
}

struct Trial {
    stage: Stage,
    writer: Client,
    reading: Vec<Reading>,
    is_recreating: bool,
    positions_lost: u64,
}

pub(super) async fn run(dice: &mut Dice) -> Summary {
    let stage = Stage::new(Cluster::builder().offsets_retention(OFFSETS_RETENTION), dice).await;
    let writer = stage.context.client();
    let reading = vec![Reading::default(); stage.partitions as usize];
    let mut trial = Trial { stage, writer, reading, is_recreating: false, positions_lost: 0 };
    for _ in 0..3 + dice.below(6) {
        for _ in 0..dice.below(5) {
            trial.change_the_log(dice).await;
        }
        trial.run_member(dice).await;
        sleep(dice.millis(0..25_000)).await;
    }
    Summary { positions_lost: trial.positions_lost, ..Summary::default() }
}

impl Trial {
    async fn change_the_log(&mut self, dice: &mut Dice) {
        let cluster = &self.stage.cluster;
        let partition = self.stage.any_partition(dice);
        let kind = dice.below(9);
        tracing::debug!(kind, partition, "the log changes");
        match kind {
            0..4 => self.write(partition, dice).await,
            // Records on both sides of an election, so that a gap can span two leader epochs.
            4 | 5 => {
                self.write(partition, dice).await;
                cluster.move_leader(TOPIC, partition, self.stage.any_broker(dice));
                self.write(partition, dice).await;
                cluster.compact(TOPIC, partition);
            }
            6 | 7 => {
                cluster.delete_records(TOPIC, partition, self.reading[partition as usize].harmless)
            }
            _ => {
                let unread = self.unread(partition);
                if !unread.is_empty() && cluster.committed(GROUP, TOPIC, partition).is_some() {
                    let start = dice.pick(&unread) + 1;
                    cluster.delete_records(TOPIC, partition, start);
                    self.reading[partition as usize].lost_until = Some(start);
                }
            }
        }
    }

    /// Writes a few records of few keys: plainly, idempotently, or in a transaction of either end.
    async fn write(&self, partition: i32, dice: &mut Dice) {
        let keys = dice.pick(&[1, 3]);
        let records = (0..=dice.below(5)).map(|_| vec![dice.below(keys) as u8]);
        let records: Vec<_> = records
            .map(|key| Record::new(TOPIC).partition(partition).key(key).value("v"))
            .collect();
        let builder = self.writer.producer();
        // A transaction that meets a recreated topic has to abort.
        if self.stage.release != Release::Kafka2_1 && !self.is_recreating && dice.one_in(3) {
            let mut producer =
                builder.transactional_id("writer").build_transactional().await.unwrap();
            let transaction = producer.begin().await.unwrap();
            for record in records {
                transaction.send(record).await.unwrap().await.unwrap();
            }
            let ended =
                if dice.one_in(3) { transaction.abort().await } else { transaction.commit().await };
            return ended.unwrap();
        }
        let producer = builder.idempotence(dice.one_in(3)).build().unwrap();
        for record in records {
            producer.send(record).await.unwrap();
        }
        producer.close().await.unwrap();
    }

    /// The offsets of the records that are still to be acknowledged.
    fn unread(&self, partition: i32) -> Vec<i64> {
        let next = self.reading[partition as usize].next;
        let records = self.stage.cluster.committed_records(TOPIC, partition);
        records.iter().map(|record| record.offset).filter(|offset| *offset >= next).collect()
    }

    fn has_unread(&self) -> bool {
        (0..self.stage.partitions).any(|partition| !self.unread(partition).is_empty())
    }

    async fn run_member(&mut self, dice: &mut Dice) {
        let builder = self.stage.context.builder(self.stage.context.seeds());
        let client = builder.metadata_max_age(dice.pick(&[2, 300]) * SECOND).build().unwrap();
        let mut consumer = client.consumer().group(GROUP).subscribe([TOPIC]).unwrap();
        let is_alarm_due = self.reading.iter().any(|reading| reading.lost_until.is_some());
        let mut unanswered = None;
        if !is_alarm_due && self.has_unread() && dice.one_in(2) {
            // It leaves early, with one record in its hands.
            for _ in 0..dice.below(3) {
                if let Some(message) = self.receive(&mut consumer, &mut BTreeSet::new()).await {
                    self.acknowledge(message);
                }
            }
            unanswered = self.receive(&mut consumer, &mut BTreeSet::new()).await;
            sleep(SECOND).await;
        } else {
            self.read_to_the_end(&mut consumer, BTreeSet::new()).await;
            // Only from Fetch v13 on does a leader know which of two topics of one name is meant.
            if self.stage.release == Release::Newest && dice.one_in(5) {
                self.recreate_under(&mut consumer, dice).await;
            }
        }
        consumer
            .close()
            .await
            .unwrap_or_else(|error| panic!("alarms: close failed with nothing wrong: {error}"));
        drop(unanswered);
        tracing::debug!(reading = ?self.reading, "a member has left");
    }

    /// `may_be_lost` has the partitions for which one alarm is allowed but not required.
    async fn read_to_the_end(&mut self, consumer: &mut Consumer, mut may_be_lost: BTreeSet<i32>) {
        while let Some(message) = self.receive(consumer, &mut may_be_lost).await {
            self.acknowledge(message);
        }
        for partition in 0..self.stage.partitions {
            let leader = self.stage.cluster.leader(TOPIC, partition).unwrap();
            let end =
                self.stage.context.probe.latest_offset_at(leader, TOPIC, partition).await.unwrap();
            let reading = &mut self.reading[partition as usize];
            // A member that has been given nothing need not commit anything.
            if reading.next > 0 {
                reading.harmless = end;
            }
        }
    }

    /// The next record, or `None` once all have come and nothing more does.
    async fn receive(
        &mut self,
        consumer: &mut Consumer,
        may_be_lost: &mut BTreeSet<i32>,
    ) -> Option<Message> {
        loop {
            let is_alarm_due = self.reading.iter().any(|reading| reading.lost_until.is_some());
            let expects_more = is_alarm_due || self.has_unread();
            let patience = if expects_more { 30 * SECOND } else { 2 * SECOND };
            let Ok(received) = timeout(patience, consumer.recv()).await else {
                assert!(!is_alarm_due, "alarms: records were lost in silence: {:?}", self.reading);
                assert!(!expects_more, "progress: records do not arrive: {:?}", self.reading);
                return None;
            };
            let error = match received {
                Ok(message) => return Some(self.check(message.unwrap())),
                Err(error) => error,
            };
            assert_eq!(error.kind(), ErrorKind::PositionLost, "alarms: a receive failed: {error}");
            let name = error.partition().unwrap();
            let reading = &mut self.reading[name.partition() as usize];
            let start = reading.lost_until.take();
            let is_true = start.is_some() || may_be_lost.remove(&name.partition());
            assert!(is_true, "alarms: PositionLost, though no record was lost: {error}");
            reading.next = start.unwrap_or(0);
            self.positions_lost += 1;
            consumer.control().seek(name, Position::Earliest).await.unwrap();
        }
    }

    fn check(&self, message: Message) -> Message {
        let partition = message.partition();
        let reading = &self.reading[partition as usize];
        assert!(
            reading.lost_until.is_none(),
            "alarms: partition {partition} is read on past lost records"
        );
        let expected = self.unread(partition).first().copied();
        assert_eq!(
            Some(message.offset()),
            expected,
            "a record of partition {partition} is skipped or repeated"
        );
        message
    }

    fn acknowledge(&mut self, message: Message) {
        let reading = &mut self.reading[message.partition() as usize];
        reading.next = message.offset() + 1;
        reading.harmless = reading.harmless.max(reading.next);
        message.ack();
    }

    /// Recreates the topic under a member, while one broker goes on describing the old one.
    async fn recreate_under(&mut self, consumer: &mut Consumer, dice: &mut Dice) {
        let cluster = self.stage.cluster.clone();
        let laggard = self.stage.any_broker(dice);
        tracing::debug!(laggard, reading = ?self.reading, "the topic is recreated");
        self.is_recreating = true;
        cluster.lag_metadata(laggard, true);
        cluster.delete_topic(TOPIC);
        cluster.create_topic(TOPIC, self.stage.partitions as usize);
        let mut may_be_lost = BTreeSet::new();
        for (partition, reading) in (0..).zip(&mut self.reading) {
            let lost_until = (reading.next > 0).then_some(0);
            if lost_until.is_none() {
                may_be_lost.insert(partition);
            }
            *reading = Reading { lost_until, ..Reading::default() };
        }
        for round in 0..3 {
            for partition in 0..self.stage.partitions {
                self.write(partition, dice).await;
            }
            let may_be_lost = if round == 0 { may_be_lost.clone() } else { BTreeSet::new() };
            self.read_to_the_end(consumer, may_be_lost).await;
            // The member has to ask for metadata again, and may come to the laggard.
            for broker in (1..=self.stage.brokers).filter(|broker| *broker != laggard) {
                cluster.cut_connections(broker);
            }
            sleep(SECOND).await;
        }
        cluster.lag_metadata(laggard, false);
        self.is_recreating = false;
    }
}
