//! Which member has each partition: as an assignor decides it, and as the members claim it.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::context::GroupMember;
use crate::types::{Assignment, Gather, TopicPartition};

/// Each partition that is given out, with the index of its member.
pub(super) type Owners = Vec<(TopicPartition, usize)>;

/// Who has each claimed partition. The highest generation wins, and a tie has no winner.
pub(super) fn claims(
    members: &[GroupMember],
    claimed: impl Fn(&GroupMember) -> &Assignment,
) -> BTreeMap<&TopicPartition, Option<usize>> {
    let mut claims = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        for partition in claimed(member) {
            let (generation, owner) = claims.entry(partition).or_insert((i64::MIN, None));
            match i64::from(member.generation).cmp(generation) {
                Ordering::Greater => {
                    *generation = member.generation.into();
                    *owner = Some(index);
                }
                Ordering::Equal => *owner = None,
                Ordering::Less => {}
            }
        }
    }
    claims.into_iter().map(|(partition, (_, owner))| (partition, owner)).gather()
}
