//! What a strategy has to go on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use crate::group::Assignment;
use crate::types::TopicPartition;

pub(crate) type PartitionCounts = BTreeMap<Arc<str>, usize>;
/// The racks that hold a replica of each partition.
pub(crate) type Racks = BTreeMap<TopicPartition, Vec<Arc<str>>>;

/// A group, as an [`Assignor`](crate::Assignor) sees it.
#[derive(Debug)]
pub struct AssignContext {
    members: Vec<GroupMember>,
    pub(super) counts: PartitionCounts,
    racks: Racks,
}

impl AssignContext {
    pub(crate) fn new(
        mut members: Vec<GroupMember>,
        counts: PartitionCounts,
        racks: Racks,
    ) -> Self {
        members
            .sort_by_cached_key(|m| (m.instance_id.is_none(), m.instance_id.clone(), m.id.clone()));
        Self { members, counts, racks }
    }

    /// The members. Static ones come first, by instance id, so that a restart keeps the order.
    pub fn members(&self) -> &[GroupMember] {
        &self.members
    }

    /// Every partition of every topic that some member subscribes to, in order.
    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.counts.iter().flat_map(|(topic, &count)| {
            (0..count as i32).map(move |index| TopicPartition::sharing(topic, index))
        })
    }

    /// The racks that hold a replica of a partition. They are known only if some member has a rack.
    pub fn racks(&self, partition: &TopicPartition) -> impl Iterator<Item = &str> + use<'_> {
        self.racks.get(partition).into_iter().flatten().map(|rack| &**rack)
    }

    /// The indexes of the members that subscribe to a topic.
    pub(super) fn takers(&self, topic: &str) -> Vec<usize> {
        (0..self.members.len()).filter(|&at| self.members[at].subscribes_to(topic)).collect()
    }
}

/// One member of a classic group.
#[derive(Debug, Clone)]
#[cfg_attr(test, derive(Default))]
pub struct GroupMember {
    pub(crate) id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) rack: Option<Arc<str>>,
    pub(crate) topics: BTreeSet<Arc<str>>,
    pub(crate) owned: Assignment,
    /// What it had before this rebalance, whether or not it has let go, and in which generation.
    pub(crate) previous: Assignment,
    pub(crate) generation: i32,
    pub(crate) user_data: Bytes,
}

impl GroupMember {
    /// The id that the coordinator gave it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its instance id, if it is static.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    /// Its rack.
    pub fn rack(&self) -> Option<&str> {
        self.rack.as_deref()
    }

    /// Whether it wants partitions of this topic.
    pub fn subscribes_to(&self, topic: &str) -> bool {
        self.topics.contains(topic)
    }

    /// The partitions that it is still reading. Under an eager strategy there are none.
    pub fn owned(&self) -> impl Iterator<Item = &TopicPartition> {
        self.owned.iter()
    }

    /// What it gave to [`CustomStrategy::user_data`](crate::CustomStrategy::user_data).
    pub fn user_data(&self) -> &[u8] {
        &self.user_data
    }
}
