//! The one table of the partitions that a consumer owns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::partition::{EarlierAssignment, OwnedPartition};
use super::position::RequestTag;
use super::{fetch_size, follow, start};
use crate::cluster::Snapshot;
use crate::consumer::buffer::{
    ConsumerBuffer, PartitionQueue, announce, assignment, fill, inspect,
};
use crate::error::{Error, ErrorKind, Result};
use crate::rpc::topic_ids::TopicIds;
use crate::runtime::Runtime;
use crate::types::{Assignment, Gather, TopicPartition};

pub(super) struct Partitions {
    pub(super) owned: BTreeMap<TopicPartition, OwnedPartition>,
    /// Those that the group has taken away, for as long as their topics are subscribed to.
    earlier: BTreeMap<TopicPartition, EarlierAssignment>,
    /// Those that went with no revocation, and have not come back. Others may be reading them.
    pub(super) lost: BTreeMap<TopicPartition, Arc<PartitionQueue>>,
    /// Set when any is given up.
    pub(super) has_released: bool,
    pub(super) buffer: Arc<ConsumerBuffer>,
    pub(super) runtime: Arc<Runtime>,
    tags_issued: u64,
}

impl Partitions {
    pub(super) fn new(buffer: Arc<ConsumerBuffer>, runtime: Arc<Runtime>) -> Self {
        Self {
            owned: BTreeMap::new(),
            earlier: BTreeMap::new(),
            lost: BTreeMap::new(),
            has_released: false,
            buffer,
            runtime,
            tags_issued: 0,
        }
    }

    pub(super) fn add(&mut self, names: Assignment, snapshot: &Snapshot) {
        let queues = assignment::adopt(&self.buffer, names);
        for queue in &queues {
            if !self.buffer.settings.keeps_offsets() {
                fill::on_commit_metadata(queue, "");
            }
            self.lost.remove(&queue.name);
            let earlier = self.earlier.remove(&queue.name);
            let mut partition = OwnedPartition::new(queue.clone(), earlier, self.runtime.backoff());
            follow::follow_metadata(&mut partition, snapshot);
            let replaced = self.owned.insert(queue.name.clone(), partition);
            debug_assert!(
                replaced.is_none(),
                "a partition is released before it is assigned again"
            );
        }
        announce::on_assigned(&self.buffer, &queues);
    }

    pub(super) fn remove(&mut self, names: &Assignment, is_lost: bool) {
        let mut queues = Vec::new();
        for name in names {
            let Some(partition) = self.owned.remove(name) else { continue };
            if let Some(earlier) = partition.left_behind()
                && self.buffer.is_member()
            {
                self.earlier.insert(name.clone(), earlier);
            }
            if is_lost {
                self.lost.insert(name.clone(), partition.queue.clone());
            }
            fill::close(&partition.queue);
            queues.push(partition.queue);
        }
        self.has_released = true;
        announce::on_released(&self.buffer, queues, is_lost);
    }

    /// An application that works by offset number names partitions, and not assignments of them. So
    /// until it has heard of a loss, its seeks, commits and transactions must find no new assignment.
    pub(super) fn has_unheard_loss(&self) -> bool {
        self.buffer.settings.manual_commits
            && self.lost.values().any(|queue| inspect::is_held(queue))
    }

    pub(super) fn names(&self) -> Assignment {
        self.owned.keys().cloned().gather()
    }

    pub(super) fn queues(&self, names: &Assignment) -> Vec<Arc<PartitionQueue>> {
        names.iter().filter_map(|name| Some(self.owned.get(name)?.queue.clone())).collect()
    }

    /// The partition, unless it has been released since it had the queue with this id.
    pub(super) fn still_owned(
        &mut self,
        name: &TopicPartition,
        queue_id: u64,
    ) -> Option<&mut OwnedPartition> {
        self.owned.get_mut(name).filter(|partition| partition.queue.id == queue_id)
    }

    /// The ids of the topics that these partitions' offsets belong to.
    pub(super) fn topic_ids<'a>(
        &self,
        names: impl Iterator<Item = &'a TopicPartition>,
    ) -> TopicIds {
        let mut ids = TopicIds::new();
        for name in names {
            // A partition that is not owned has no id, and takes that of a sibling which is.
            let id = self.owned.get(name).and_then(|partition| partition.topic_id);
            let known = ids.entry(name.topic.clone()).or_default();
            *known = id.or(*known);
        }
        ids
    }

    pub(super) fn follow_queues(&mut self) {
        let share = fetch_size::stream_share(&self.buffer.settings, self.owned.len());
        let share = self.buffer.is_divided().then_some(share);
        let wall_ms = self.runtime.wall_ms();
        for partition in self.owned.values_mut() {
            follow::follow_queue(partition, share, wall_ms);
        }
    }

    pub(super) fn follow_metadata(&mut self, snapshot: &Snapshot) {
        for partition in self.owned.values_mut() {
            follow::follow_metadata(partition, snapshot);
        }
    }

    /// `origin` gives a topic's partition count at a time when the group had begun to read it.
    pub(super) fn note_origins(&mut self, origin: impl Fn(&str) -> Option<i32>) {
        for (name, partition) in &mut self.owned {
            start::note_origin(partition, origin(name.topic()));
        }
    }

    pub(super) fn forget_earlier_outside(&mut self, subscribed: &BTreeSet<Arc<str>>) {
        self.earlier.retain(|name, _| subscribed.contains(name.topic()));
        self.lost
            .retain(|name, queue| subscribed.contains(name.topic()) || inspect::is_held(queue));
    }

    /// Marks `names` as waiting for one request, and gives its tag.
    pub(super) fn on_sent<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> RequestTag {
        self.tags_issued += 1;
        let tag = RequestTag(self.tags_issued);
        for name in names {
            if let Some(partition) = self.owned.get_mut(name) {
                partition.position.on_sent(tag);
            }
        }
        tag
    }

    /// Hands each partition that still waits for `tag` to `apply`. A failure is retried after a
    /// back-off; one that waiting will not cure is also reported, once.
    pub(super) fn on_response(
        &mut self,
        now: Instant,
        tag: RequestTag,
        mut apply: impl FnMut(&mut OwnedPartition) -> Result<()>,
    ) {
        let mut has_failed = false;
        for (name, partition) in &mut self.owned {
            if !partition.position.accept(tag) {
                continue;
            }
            let Err(error) = apply(partition) else {
                partition.last_error = None;
                partition.is_error_reported = false;
                continue;
            };
            let error = error.context(format_args!("cannot read {name}")).about(name);
            let is_first_failure = partition.position.on_failure(now, error.broker_error());
            if is_first_failure {
                tracing::debug!(%error, "retrying");
            }
            if !error.is_retriable() && !partition.is_error_reported {
                partition.is_error_reported = true;
                announce::report(&self.buffer, error.clone());
            }
            self.runtime.stats.on_error(&error);
            partition.last_error = Some(error);
            has_failed = true;
        }
        if has_failed {
            self.runtime.stats.on_retry();
        }
    }
}

impl Drop for Partitions {
    /// However the task ends, no receive or seek is left waiting.
    fn drop(&mut self) {
        for partition in self.owned.values() {
            fill::close(&partition.queue);
        }
        announce::on_task_ended(&self.buffer);
    }
}

/// For a partition that a response should have had, and did not.
pub(super) fn left_out() -> Error {
    Error::new(ErrorKind::Protocol, "the response leaves the partition out")
}
