//! What the users saw, and the invariants that it has to satisfy.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use ottla::{WriteOutcome, Written};
use tokio::time::Instant;

use super::{GROUP, Summary, TOPIC};
use crate::{Embedded, MemoryStore};

pub(super) const MOST_PARTITIONS: i32 = 6;

/// A producer, and the number that it gave the record.
pub(super) type Name = (u64, u64);

#[derive(Debug, Clone, Copy, Hash, PartialEq)]
enum Fate {
    At(i32, Option<i64>),
    Failed(WriteOutcome),
}

#[derive(Default)]
struct Reading {
    acknowledged: BTreeSet<i64>,
    /// The first offset that nobody has acknowledged, and that nobody has been given.
    floor: i64,
    unseen: i64,
}

pub(super) struct History {
    cluster: Embedded,
    store: Option<MemoryStore>,
    began: Instant,
    trace: DefaultHasher,
    summary: Summary,
    fates: BTreeMap<Name, Fate>,
    reading: BTreeMap<i32, Reading>,
    /// The length of each partition's log, once nothing writes any more.
    ends: BTreeMap<i32, i64>,
}

impl History {
    pub(super) fn new(cluster: Embedded, store: Option<MemoryStore>) -> Self {
        let (began, trace, summary) = (Instant::now(), DefaultHasher::new(), Summary::default());
        Self {
            cluster,
            store,
            began,
            trace,
            summary,
            fates: BTreeMap::new(),
            reading: BTreeMap::new(),
            ends: BTreeMap::new(),
        }
    }

    pub(super) fn note(&mut self, what: impl Hash + std::fmt::Debug) {
        tracing::debug!(at = ?self.began.elapsed(), ?what);
        (self.began.elapsed(), what).hash(&mut self.trace);
    }

    pub(super) fn on_sent(&mut self, name: Name, result: ottla::Result<Written>) {
        let fate = match result {
            Ok(written) => Fate::At(written.partition(), written.offset()),
            Err(error) => {
                Fate::Failed(error.write_outcome().expect("every failed write has an outcome"))
            }
        };
        *match fate {
            Fate::At(..) => &mut self.summary.confirmed,
            Fate::Failed(WriteOutcome::NotWritten) => &mut self.summary.not_written,
            Fate::Failed(WriteOutcome::Unknown) => &mut self.summary.unknown,
        } += 1;
        self.note(("sent", name, fate));
        self.fates.insert(name, fate);
    }

    pub(super) fn on_delivered(&mut self, partition: i32, offset: i64) {
        self.note(("delivered", partition, offset));
        self.summary.delivered += 1;
        let reading = self.reading.entry(partition).or_default();
        assert!(
            offset <= reading.unseen,
            "offset {} of partition {partition} was skipped",
            reading.unseen
        );
        reading.unseen = reading.unseen.max(offset + 1);
    }

    /// It is called just before the acknowledgement, which is when a commit that came too early
    /// can last be caught.
    pub(super) fn on_acknowledged(&mut self, partition: i32, offset: i64) {
        self.check_commit(partition);
        let reading = self.reading.entry(partition).or_default();
        reading.acknowledged.insert(offset);
        while reading.acknowledged.contains(&reading.floor) {
            reading.floor += 1;
        }
    }

    pub(super) fn on_streamed(&mut self) {
        self.summary.streamed += 1;
    }

    /// A handler may begin only when every earlier record that `precedes` its own is finished.
    /// Handlers begin out of order, so this also stands in for the check against skipping.
    pub(super) fn on_handling(
        &mut self,
        partition: i32,
        offset: i64,
        precedes: impl Fn(Option<&[u8]>) -> bool,
    ) {
        self.note(("handling", partition, offset));
        let reading = self.reading.entry(partition).or_default();
        reading.unseen = reading.unseen.max(offset + 1);
        if reading.floor < offset {
            let log = self.cluster.records(TOPIC, partition);
            let mut open = log[reading.floor as usize..offset as usize]
                .iter()
                .filter(|r| !reading.acknowledged.contains(&r.offset));
            let overtaken =
                open.find(|record| precedes(record.key.as_deref())).map(|record| record.offset);
            assert_eq!(
                overtaken, None,
                "offset {offset} of partition {partition} is handled too early"
            );
        }
    }

    pub(super) fn on_handled(&mut self, partition: i32, offset: i64) {
        self.summary.processed += 1;
        self.on_acknowledged(partition, offset);
    }

    pub(super) fn on_lost(&mut self) {
        self.summary.losses += 1;
    }

    pub(super) fn floor(&self, partition: i32) -> i64 {
        self.reading.get(&partition).map_or(0, |reading| reading.floor)
    }

    pub(super) fn check_commit(&self, partition: i32) {
        let stored = self.store.as_ref().and_then(|store| store.offset(TOPIC, partition));
        let in_group = self.cluster.committed(GROUP, TOPIC, partition);
        assert!(self.store.is_none() || in_group.is_none(), "an offset went past the store");
        let (committed, floor) = (stored.or(in_group), self.floor(partition));
        assert!(
            committed <= Some(floor),
            "partition {partition} is committed to {committed:?}, past unacknowledged offset {floor}"
        );
    }

    pub(super) fn check_log(&mut self) {
        let mut logged = BTreeMap::new();
        for partition in 0..self.cluster.partitions(TOPIC) as i32 {
            let (records, mut latest) = (self.cluster.records(TOPIC, partition), BTreeMap::new());
            self.ends.insert(partition, records.len() as i64);
            for record in records {
                let name = super::producers::name_of(&record.value.unwrap());
                assert!(
                    logged.insert(name, (partition, record.offset)).is_none(),
                    "{name:?} is in the log twice"
                );
                assert!(
                    self.fates.contains_key(&name),
                    "{name:?} is in the log, but its send was refused or cancelled"
                );
                assert!(latest.insert(name.0, name.1) < Some(name.1), "{name:?} is out of order");
            }
        }
        for (name, fate) in &self.fates {
            let found =
                logged.get(name).map(|&(partition, offset)| Fate::At(partition, Some(offset)));
            match fate {
                Fate::At(..) => assert_eq!(found, Some(*fate), "{name:?} was confirmed"),
                Fate::Failed(WriteOutcome::NotWritten) => {
                    assert_eq!(found, None, "{name:?} was reported as not written")
                }
                Fate::Failed(WriteOutcome::Unknown) => {}
            }
        }
    }

    pub(super) fn everything_is_acknowledged(&self) -> bool {
        self.ends.iter().all(|(&partition, &end)| self.floor(partition) == end)
    }

    pub(super) fn summary(&self) -> Summary {
        Summary { trace: self.trace.finish(), ..self.summary }
    }
}
