//! What the core knows. Each part keeps its own rules, and the steps that cross parts are functions
//! in the files beside this one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::action::Action;
use super::broker_queue::BrokerQueue;
use super::connection_count::ConnectionCount;
use super::context::ConnectionId;
use super::job::JobInput;
use super::partitions::Partitions;
use super::producer_id::ProducerIdSource;
use super::topics::Topics;
use crate::cluster::{RefreshReason, Snapshot};
use crate::producer::buffer::{Accumulator, BufferId, OpenBatch, ProducerBatch};
use crate::types::NodeId;

pub(super) struct State {
    pub(super) accumulator: Arc<Accumulator>,
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) topics: Topics,
    pub(super) partitions: Partitions,
    pub(super) connections: BTreeMap<ConnectionId, BrokerQueue>,
    /// Empty if their number is fixed.
    pub(super) connection_counts: BTreeMap<NodeId, ConnectionCount>,
    /// How many partitions each broker has been seen to lead.
    pub(super) lanes_given: BTreeMap<NodeId, usize>,
    pub(super) producer_id: ProducerIdSource,
    /// Those that keyless records keep away from.
    pub(super) slow_leaders: BTreeSet<NodeId>,
    /// When a sender last found no room, unless there has been a flush since.
    pub(super) out_of_room_at: Option<Instant>,
    /// The flush number up to which batches have been purged. It lasts, because a batch that is in
    /// a job or in flight can be failed only when it comes back.
    pub(super) purged_through: Option<u64>,
    /// Sealed batches that are gathered for the next jobs.
    pub(super) to_compress: Vec<JobInput>,
    pub(super) actions: VecDeque<Action>,
}

impl State {
    /// Seals a partition's full batches and queues them, and the open one too if `seal` says so.
    /// Gives what is left open.
    pub(super) fn seal_batches(
        &mut self,
        id: BufferId,
        seal: impl FnOnce(OpenBatch) -> bool,
    ) -> Option<OpenBatch> {
        let partition = &mut self.partitions[id];
        let (taken, open) = partition.buffer.take(seal);
        for batch in taken {
            let batch = ProducerBatch::seal(batch, &partition.buffer, &self.accumulator);
            if self.accumulator.settings.compression.codec().is_some() {
                let batch_id = partition.queue.on_sealed(None);
                self.to_compress.push(JobInput { partition: id, id: batch_id, batch });
            } else {
                partition.queue.on_sealed(Some(batch));
            }
        }
        open
    }

    /// Requests newer metadata for a partition's topic.
    pub(super) fn refresh_topic_of(&mut self, id: BufferId, reason: RefreshReason) {
        let topic = self.partitions[id].name.topic.clone();
        self.actions.push_back(Action::RefreshMetadata(reason, vec![topic]));
    }
}
