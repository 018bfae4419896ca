//! A few bad records travel among many good ones, while leaders move and responses get lost. A
//! good record may fail only with its transaction, or as `Unknown` where a resend could repeat it.

use std::collections::BTreeMap;

use ottla::{Compression, Delivery, ProducerBuilder, Record, WriteOutcome};
use ottla_testkit::{Api, Effect, Fault, Release};
use ottla_wire::ResponseError::{NotEnoughReplicas, NotLeaderOrFollower};
use tokio::time::sleep;

use super::{Dice, Stage, Summary, TOPIC};
use crate::within;
use crate::workload::number;

const MAX_MESSAGE_BYTES: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    TooLarge,
    NoKey,
    FromTheFuture,
}

struct Trial {
    stage: Stage,
    flaws: Vec<Flaw>,
    has_faults: bool,
    /// By their numbers, which are their values.
    sent: Vec<(Option<Flaw>, Delivery)>,
    /// Whether anything has happened that leaves a producer unsure if a batch was written.
    has_doubt: bool,
}

pub(super) async fn run(dice: &mut Dice) -> Summary {
    let stage = Stage::plain(dice).await;
    stage.cluster.set_topic_config(TOPIC, "cleanup.policy", "compact");
    stage.cluster.set_topic_config(TOPIC, "max.message.bytes", &MAX_MESSAGE_BYTES.to_string());
    stage.cluster.set_topic_config(TOPIC, "message.timestamp.after.max.ms", "3600000");
    // Before KIP-467, a broker does not say which record of a batch it has rejected.
    let names_records = stage.release != Release::Kafka2_1;
    let mut flaws = vec![Flaw::TooLarge];
    if names_records {
        flaws.extend([Flaw::NoKey, Flaw::FromTheFuture]);
    }
    flaws.retain(|_| !dice.one_in(3));
    let builder = stage.context.client().producer().linger(dice.millis(0..30));
    let builder = builder.batch_size(dice.pick(&[500, 1 << 20])).compression(Compression::None);
    let has_faults = dice.one_in(2);
    tracing::debug!(?flaws, has_faults);
    let mut trial = Trial { stage, flaws, has_faults, sent: Vec::new(), has_doubt: false };
    let is_aborted = if names_records && dice.one_in(5) {
        within("a transaction", trial.transact(builder, dice)).await
    } else {
        within("the records", trial.produce(builder, dice)).await;
        false
    };
    Summary { rejected: trial.check(is_aborted).await, ..Summary::default() }
}

impl Trial {
    async fn produce(&mut self, builder: ProducerBuilder, dice: &mut Dice) {
        let mut producer = builder.build().unwrap();
        for _ in 0..300 {
            let (flaw, record) = self.next_record(dice).await;
            self.sent.push((flaw, producer.send(record).await.unwrap()));
        }
        let has_flaws = self.sent.iter().any(|(flaw, _)| flaw.is_some());
        assert_eq!(
            producer.flush().await.is_err(),
            has_flaws,
            "failures: flush disagrees with the records"
        );
    }

    /// Gives true if the transaction was aborted.
    async fn transact(&mut self, builder: ProducerBuilder, dice: &mut Dice) -> bool {
        let mut producer = builder.transactional_id("writer").build_transactional().await.unwrap();
        let transaction = producer.begin().await.unwrap();
        for _ in 0..60 {
            let (flaw, record) = self.next_record(dice).await;
            // A transaction that has to abort takes no more records.
            let Ok(delivery) = transaction.send(record).await else { break };
            self.sent.push((flaw, delivery));
        }
        let has_flaws = self.sent.iter().any(|(flaw, _)| flaw.is_some());
        let ended = transaction.commit().await;
        assert_eq!(ended.is_err(), has_flaws, "failures: a transaction ended with {ended:?}");
        has_flaws
    }

    async fn next_record(&mut self, dice: &mut Dice) -> (Option<Flaw>, Record<'static>) {
        if dice.one_in(40) {
            sleep(dice.millis(0..100)).await;
        }
        if self.has_faults && dice.one_in(60) {
            self.strike(dice);
        }
        let flaw = (!self.flaws.is_empty() && dice.one_in(80)).then(|| dice.pick(&self.flaws));
        let record = Record::new(TOPIC).partition(self.stage.any_partition(dice));
        let record = record.value(self.sent.len().to_string());
        let record = match flaw {
            None => record.key(vec![0; 40]),
            Some(Flaw::TooLarge) => record.key(vec![0; MAX_MESSAGE_BYTES]),
            Some(Flaw::NoKey) => record,
            Some(Flaw::FromTheFuture) => record.key("key").timestamp(i64::MAX / 2),
        };
        (flaw, record)
    }

    fn strike(&mut self, dice: &mut Dice) {
        let cluster = &self.stage.cluster;
        self.has_doubt = true;
        let effect = dice.pick(&[
            None,
            Some(Effect::Error(NotEnoughReplicas.code())),
            Some(Effect::ErrorAfterApplying(NotLeaderOrFollower.code())),
            Some(Effect::LoseAnswer),
            Some(Effect::Disconnect),
        ]);
        match effect {
            Some(effect) => cluster.inject(Fault::new(Api::Produce, effect)),
            None => cluster.move_leader(
                TOPIC,
                self.stage.any_partition(dice),
                self.stage.any_broker(dice),
            ),
        }
    }

    /// Gives the number of records that failed through their own fault.
    async fn check(self, is_aborted: bool) -> u64 {
        let mut logged = BTreeMap::new();
        for partition in 0..self.stage.partitions {
            let records = self.stage.cluster.committed_records(TOPIC, partition);
            let numbers: Vec<_> =
                records.iter().map(|record| number(record.value.as_deref())).collect();
            assert!(numbers.is_sorted_by(|a, b| a < b), "records are repeated or out of order");
            logged.extend(numbers.into_iter().zip(records.iter().map(|record| record.offset)));
        }
        let flawed = self.sent.iter().filter(|(flaw, _)| flaw.is_some()).count();
        // A rejection breaks the sequence, and a batch in doubt cannot move to a new one.
        let may_be_unknown = self.has_doubt && flawed > 0;
        for (number, (flaw, delivery)) in (0..).zip(self.sent) {
            let found = logged.get(&number).copied();
            match delivery.await {
                _ if is_aborted => assert_eq!(found, None, "record {number} was aborted"),
                Ok(written) => assert!(
                    found.is_some() && found == written.offset(),
                    "record {number} was confirmed"
                ),
                Err(error) if error.write_outcome() == Some(WriteOutcome::Unknown) => {
                    assert!(
                        may_be_unknown,
                        "failures: record {number} is in doubt for no reason: {error}"
                    );
                }
                Err(error) => {
                    assert!(
                        flaw.is_some(),
                        "failures: record {number} failed through another's fault: {error}"
                    );
                    assert_eq!(found, None, "record {number} was reported as not written");
                }
            }
        }
        flawed as u64
    }
}
