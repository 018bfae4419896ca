//! The table of partitions that the producer has written to.
//!
//! A producer may have many thousands, so no event visits them all. The table keeps lists of those
//! that hold records and of those that are due, which `update.rs` keeps true.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Instant;

use super::batch_queue::BatchQueue;
use super::context::ConnectionId;
use crate::cluster::Topic;
use crate::producer::buffer::{BufferId, PartitionBuffer, ProducerBatch};
use crate::types::{NodeId, TopicPartition};

pub(super) struct Partition {
    pub(super) name: TopicPartition,
    /// Where senders append records.
    pub(super) buffer: Arc<PartitionBuffer>,
    /// Its sealed batches.
    pub(super) queue: BatchQueue<ProducerBatch>,
    pub(super) metadata: Arc<Topic>,
    pub(super) leader: Option<NodeId>,
    /// Its last known leader, and its number among the partitions that this has led. It should use the
    /// connection with that index, modulo their count.
    pub(super) lane: Option<(NodeId, usize)>,
    /// The connection to its leader that it does use.
    pub(super) connection_index: usize,
    timer: Option<Instant>,
}

impl Partition {
    pub(super) fn new(
        name: TopicPartition,
        buffer: Arc<PartitionBuffer>,
        queue: BatchQueue<ProducerBatch>,
        metadata: Arc<Topic>,
    ) -> Self {
        Self {
            name,
            buffer,
            queue,
            metadata,
            leader: None,
            lane: None,
            connection_index: 0,
            timer: None,
        }
    }

    pub(super) fn connection(&self) -> Option<ConnectionId> {
        Some(ConnectionId { node: self.leader?, index: self.connection_index })
    }
}

/// A partition is never removed, because its sequence numbers must last. So an id that the core has
/// once been given can always be looked up.
#[derive(Default)]
pub(super) struct Partitions {
    /// Its hasher is fixed, so that a simulation repeats exactly.
    all: HashMap<BufferId, Partition, foldhash::fast::FixedState>,
    /// Those that hold records.
    busy: BTreeSet<BufferId>,
    /// Those of them that lack a leader, a producer id or a place in the transaction.
    stalled: BTreeSet<BufferId>,
    timers: BTreeSet<(Instant, BufferId)>,
}

impl Partitions {
    pub(super) fn contains(&self, id: BufferId) -> bool {
        self.all.contains_key(&id)
    }

    pub(super) fn insert(&mut self, partition: Partition) {
        let replaced = self.all.insert(partition.buffer.id, partition);
        debug_assert!(replaced.is_none());
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Partition> {
        self.all.values()
    }

    pub(super) fn busy(&self) -> impl Iterator<Item = &Partition> {
        self.busy.iter().map(|id| &self.all[id])
    }

    pub(super) fn busy_ids(&self) -> Vec<BufferId> {
        self.busy.iter().copied().collect()
    }

    pub(super) fn stalled_ids(&self) -> Vec<BufferId> {
        self.stalled.iter().copied().collect()
    }

    pub(super) fn is_any_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    pub(super) fn is_busy(&self, id: BufferId) -> bool {
        self.busy.contains(&id)
    }

    pub(super) fn is_stalled(&self, id: BufferId) -> bool {
        self.stalled.contains(&id)
    }

    /// Gives true if the partition has just stalled.
    pub(super) fn set_status(&mut self, id: BufferId, is_busy: bool, is_stalled: bool) -> bool {
        debug_assert!(is_busy || !is_stalled, "only a partition with records can stall");
        if is_busy {
            self.busy.insert(id);
        } else {
            self.busy.remove(&id);
        }
        if is_stalled {
            self.stalled.insert(id)
        } else {
            self.stalled.remove(&id);
            false
        }
    }

    /// Sets when the partition is next to be updated, if nothing else happens to it.
    pub(super) fn set_timer(&mut self, id: BufferId, timer: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self[id].timer, timer) {
            self.timers.remove(&(old, id));
        }
        if let Some(at) = timer {
            self.timers.insert((at, id));
        }
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<BufferId> {
        if self.next_timer()? > now {
            return None;
        }
        self.timers.pop_first().map(|(_, id)| id)
    }

    /// Those whose timers end by `moment`, in the order of their ids.
    pub(super) fn due_by(&self, moment: Instant) -> Vec<BufferId> {
        let timers = self.timers.iter().take_while(|(at, _)| *at <= moment);
        let mut ids: Vec<_> = timers.map(|(_, id)| *id).collect();
        ids.sort_unstable();
        ids
    }
}

impl Index<BufferId> for Partitions {
    type Output = Partition;

    fn index(&self, id: BufferId) -> &Partition {
        &self.all[&id]
    }
}

impl IndexMut<BufferId> for Partitions {
    fn index_mut(&mut self, id: BufferId) -> &mut Partition {
        self.all.get_mut(&id).expect("a partition is never removed")
    }
}
