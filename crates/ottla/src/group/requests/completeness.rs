//! Reading from a description of the group whether a member has its whole assignment.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::context::MemberContext;
use crate::cluster::CoordinatorConnection;
use crate::error::Result;
use crate::group::assignment_wait::Completeness;
use crate::group::membership::AssignmentCheck;
use crate::group::payload;
use crate::rpc::consumer_group_describe::{self, ConsumerGroup};
use crate::rpc::describe_groups::{self, ClassicGroup};
use crate::types::{Assignment, Gather};

type Topics = BTreeSet<Arc<str>>;

/// It cannot fail, because a member does not need the description in order to read.
pub(super) async fn check(
    member: &MemberContext,
    coordinator: &CoordinatorConnection,
    check: &AssignmentCheck,
) -> Completeness {
    let group = &*member.group;
    describe(group, coordinator, check).await.unwrap_or_else(|error| {
        tracing::debug!(group, %error, "cannot describe the group");
        if error.is_retriable() { Completeness::Undecided } else { Completeness::Unknowable }
    })
}

async fn describe(
    group: &str,
    coordinator: &CoordinatorConnection,
    check: &AssignmentCheck,
) -> Result<Completeness> {
    if check.is_classic {
        let response =
            coordinator.call(Duration::ZERO, |_| describe_groups::request(group)).await?;
        match describe_groups::parse(response) {
            Ok(group) if !group.members.is_empty() => {
                return Ok(in_classic_group(&group, &check.topics));
            }
            Err(broker_error) if !broker_error.rules_out_protocol() => {
                return Err(broker_error.into());
            }
            // A KIP-848 group admits classic members, and DescribeGroups denies that it exists.
            _ => {}
        }
    }
    let response =
        coordinator.call(Duration::ZERO, |_| consumer_group_describe::request(group)).await?;
    let group = consumer_group_describe::parse(response)?;
    Ok(in_consumer_group(&group, &check.member_id, &check.topics))
}

fn in_classic_group(group: &ClassicGroup, topics: &Topics) -> Completeness {
    // The next round has begun.
    if !group.is_stable {
        return Completeness::Handover;
    }
    let mut assigned = Assignment::new();
    let mut owned = Assignment::new();
    for member in &group.members {
        if let Ok((assignment, _)) = payload::decode_assignment(&member.assignment) {
            assigned.extend(assignment);
        }
        owned.extend(payload::owned_partitions(&member.subscription));
    }
    // The owner of a partition that was held back starts another round once it has let go (KIP-429).
    if owned.difference(&assigned).any(|held_back| topics.contains(held_back.topic())) {
        return Completeness::Handover;
    }
    complete_if_all_assigned(topics, assigned.iter().map(|partition| partition.topic()))
}

fn in_consumer_group(group: &ConsumerGroup, member_id: &str, topics: &Topics) -> Completeness {
    let Some(member) = group.members.iter().find(|member| member.id == member_id) else {
        return Completeness::Unknowable;
    };
    if !member.target.is_subset(&member.assignment) {
        return Completeness::Handover;
    }
    // The latest change of the group may be this member's.
    if group.are_targets_outdated {
        return Completeness::Undecided;
    }
    complete_if_all_assigned(topics, group.target_topics.iter().map(String::as_str))
}

/// Whoever assigns may not have heard of a new topic yet, or not have resolved a pattern.
fn complete_if_all_assigned<'a>(
    topics: &Topics,
    assigned: impl Iterator<Item = &'a str>,
) -> Completeness {
    let assigned: BTreeSet<&str> = assigned.gather();
    if topics.iter().all(|topic| assigned.contains(&**topic)) {
        Completeness::Complete
    } else {
        Completeness::Undecided
    }
}
