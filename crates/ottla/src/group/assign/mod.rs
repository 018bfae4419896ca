//! Sharing partitions out among the members of a classic group. Its leader does this.
//!
//! Whatever the strategy, a partition that another member may still be reading is given to nobody
//! in this round. Its owner lets it go and rejoins, and the next round hands it out (KIP-429).

mod context;
mod custom;
mod racks;
mod range;
mod round_robin;
mod sticky;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::collections::BTreeMap;

pub use context::{AssignContext, GroupMember};
pub(crate) use context::{PartitionCounts, Racks};
pub use custom::{Assignor, CustomStrategy};

use super::Assignment;
use crate::error::Result;
use crate::types::TopicPartition;

/// How a classic group shares out its partitions. The names on the wire are the Java client's.
///
/// The built-in ones prefer, for each partition, a member in a rack that holds it (KIP-881), as
/// far as that costs neither balance nor stickiness.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Balances partitions over all topics and moves as few as it can. Members keep consuming
    /// through a rebalance, except from the partitions that move.
    CooperativeSticky,
    /// Shares out as `CooperativeSticky` does, but every rebalance stops every member.
    Sticky,
    /// Gives each member a run of each topic's partitions, so that the same partition of equally
    /// large topics has one owner. Every rebalance stops every member.
    Range,
    /// Deals the partitions of all topics out in turn. Every rebalance stops every member.
    RoundRobin,
    /// One of the application's own.
    Custom(CustomStrategy),
}

impl Strategy {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::CooperativeSticky => "cooperative-sticky",
            Self::Sticky => "sticky",
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::Custom(custom) => &custom.name,
        }
    }

    pub(crate) fn is_cooperative(&self) -> bool {
        match self {
            Self::Custom(custom) => custom.is_cooperative,
            _ => *self == Self::CooperativeSticky,
        }
    }

    /// One assignment for each member, and whether any partition was held back.
    pub(crate) fn assign(&self, group: &AssignContext) -> Result<(Vec<Assignment>, bool)> {
        let _span = tracing::debug_span!("assign", strategy = self.name()).entered();
        let owners = match self {
            Self::CooperativeSticky | Self::Sticky => sticky::assign(group),
            Self::Range => range::assign(group),
            Self::RoundRobin => round_robin::assign(group),
            Self::Custom(custom) => custom.assign(group)?,
        };
        let readers = claims(group.members(), |member| &member.owned);
        let (mut shares, mut withheld) = (vec![Assignment::new(); group.members().len()], false);
        for (partition, member) in owners {
            match readers.get(&partition) {
                Some(reader) if *reader != Some(member) => withheld = true,
                _ => drop(shares[member].insert(partition)),
            }
        }
        Ok((shares, withheld))
    }
}

/// Each partition that is given out, with the index of its member.
type Owners = Vec<(TopicPartition, usize)>;

/// Who has each claimed partition. The highest generation wins, and a tie has no winner.
fn claims(
    members: &[GroupMember],
    claimed: impl Fn(&GroupMember) -> &Assignment,
) -> BTreeMap<&TopicPartition, Option<usize>> {
    let mut claims = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        for partition in claimed(member) {
            let (generation, owner) = claims.entry(partition).or_insert((i64::MIN, None));
            match i64::from(member.generation).cmp(generation) {
                Ordering::Greater => {
                    (*generation, *owner) = (member.generation.into(), Some(index))
                }
                Ordering::Equal => *owner = None,
                Ordering::Less => {}
            }
        }
    }
    claims.into_iter().map(|(partition, (_, owner))| (partition, owner)).collect()
}
