//! Sharing partitions out among the members of a classic group. Its leader does this.

mod range;
mod sticky;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Assignment;

/// How a classic group shares out its partitions. The names on the wire are the Java client's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Balances partitions over all topics and moves as few as it can. Members keep consuming
    /// through a rebalance, except from the partitions that move.
    CooperativeSticky,
    /// Gives each member a run of each topic's partitions, so that the same partition of equally
    /// large topics has one owner. Every rebalance stops every member.
    Range,
}

impl Strategy {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::CooperativeSticky => "cooperative-sticky",
            Self::Range => "range",
        }
    }

    pub(crate) fn is_cooperative(self) -> bool {
        self == Self::CooperativeSticky
    }

    /// One assignment for each of `members`, which are in the order of their ids.
    pub(crate) fn assign(
        self,
        members: &[Subscriber],
        partitions: &PartitionCounts,
    ) -> Vec<Assignment> {
        match self {
            Self::CooperativeSticky => sticky::assign(members, partitions),
            Self::Range => range::assign(members, partitions),
        }
    }
}

pub(crate) type PartitionCounts = BTreeMap<Arc<str>, usize>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Subscriber {
    pub(crate) topics: BTreeSet<Arc<str>>,
    /// What it says that it owns, and in which generation it got that.
    pub(crate) owned: Assignment,
    pub(crate) generation: i32,
}
