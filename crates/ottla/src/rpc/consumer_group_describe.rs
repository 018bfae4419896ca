//! ConsumerGroupDescribe: the members of a KIP-848 group, with what each has and what it is to have.
//!
//! A member uses it to learn what no heartbeat says: whether more partitions are on their way to it.
//! It needs Describe on the group, which Read implies.

use std::collections::BTreeSet;

use ottla_wire::messages::consumer_group_describe_response::Assignment;
use ottla_wire::messages::{ApiKey, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use ottla_wire::{Uuid, text};

use crate::error::{BrokerError, ErrorTable};
use crate::types::Gather;

pub(crate) struct ConsumerGroup {
    /// Whether the group has changed since the coordinator computed the members' targets.
    pub(crate) are_targets_outdated: bool,
    /// The topics that are in any member's target.
    pub(crate) target_topics: BTreeSet<String>,
    pub(crate) members: Vec<Member>,
}

/// Its partitions are given by topic id and index.
pub(crate) struct Member {
    pub(crate) id: String,
    pub(crate) assignment: BTreeSet<(Uuid, i32)>,
    /// What it will have once their present owners have let go.
    pub(crate) target: BTreeSet<(Uuid, i32)>,
}

pub(crate) fn request(group: &str) -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)])
}

/// The codes are those of [DescribeGroups](super::describe_groups), but here it is a classic group
/// that gets GROUP_ID_NOT_FOUND.
pub(crate) fn parse(response: ConsumerGroupDescribeResponse) -> Result<ConsumerGroup, BrokerError> {
    let group = response.groups.into_iter().next().unwrap_or_default();
    ErrorTable::new(ApiKey::ConsumerGroupDescribe).check(group.error_code)?;
    let targets =
        group.members.iter().flat_map(|member| &member.target_assignment.topic_partitions);
    let members = group.members.iter().map(|member| Member {
        id: member.member_id.to_string(),
        assignment: partitions_in(&member.assignment),
        target: partitions_in(&member.target_assignment),
    });
    Ok(ConsumerGroup {
        are_targets_outdated: group.assignment_epoch < group.group_epoch,
        target_topics: targets.map(|topic| topic.topic_name.to_string()).gather(),
        members: members.collect(),
    })
}

fn partitions_in(assignment: &Assignment) -> BTreeSet<(Uuid, i32)> {
    let mut partitions = BTreeSet::new();
    for topic in &assignment.topic_partitions {
        partitions.extend(topic.partitions.iter().map(|index| (topic.topic_id, *index)));
    }
    partitions
}
