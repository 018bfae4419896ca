//! The work of a classic group's leader: gathering the facts, and running the strategy on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::messages::DescribeGroupsRequest;

use super::context::MemberContext;
use crate::cluster::{Cluster, CoordinatorConnection, MetadataWatch, Snapshot};
use crate::error::Result;
use crate::group::assign::{AssignContext, GroupMember, PartitionCounts, Racks, Strategy};
use crate::group::membership::Outcome;
use crate::group::payload;
use crate::rpc::join_group::JoinedMember;
use crate::rpc::{describe_groups, metadata};
use crate::types::{Assignment, Gather, TopicPartition};

/// To assign more partitions than this is worth a thread of its own.
const MANY_PARTITIONS: usize = 1000;

/// What a leader based its assignment on. It must start a rebalance when that changes.
pub(crate) struct AssignmentInputs {
    partitions: PartitionCounts,
    /// The metadata round that they come from.
    round: u64,
}

impl AssignmentInputs {
    pub(crate) fn topics(&self) -> BTreeSet<Arc<str>> {
        self.partitions.keys().cloned().gather()
    }

    pub(crate) fn is_outdated(&self, snapshot: &Snapshot) -> bool {
        let has_changed = |(name, count): (&Arc<str>, &usize)| {
            snapshot.topics.get(name).is_some_and(|topic| topic.partitions.len() != *count)
        };
        snapshot.round >= self.round && self.partitions.iter().any(has_changed)
    }
}

pub(super) async fn assign(
    leader: &MemberContext,
    strategy: Strategy,
    joined: Vec<JoinedMember>,
    inputs: &mut Option<(AssignmentInputs, MetadataWatch)>,
) -> Result<Outcome> {
    let (members, topics) = read_subscriptions(joined, &strategy);
    let (counted, _) = inputs.insert(count_partitions(&leader.cluster, &topics).await?);
    let has_racks = members.iter().any(|member| member.rack.is_some());
    let racks =
        if has_racks { replica_racks(&leader.cluster, &topics).await? } else { Racks::new() };

    // Java members can outvote the others for an eager strategy, and one of them may lead then.
    let is_guarded = strategy != Strategy::CooperativeSticky
        || members.iter().all(|member| payload::java_generation(member).is_none());
    let is_custom = matches!(strategy, Strategy::Custom(_));
    let is_heavy = counted.partitions.values().sum::<usize>() > MANY_PARTITIONS;
    let group = AssignContext::new(members, counted.partitions.clone(), racks);
    let work = move || -> Result<Outcome> {
        let (partitions, is_partial) = strategy.assign(&group)?;
        let mut assignments = Vec::new();
        for (member, partitions) in group.members().iter().zip(partitions) {
            assignments
                .push((member.id.clone(), payload::encode_assignment(&partitions, is_guarded)?));
        }
        Ok(Outcome::Assigned { assignments, is_partial })
    };
    let runtime = leader.cluster.runtime();
    if is_custom {
        runtime.user_work("the assignor", leader.settings.session_timeout(), work).await?
    } else {
        runtime.job(is_heavy, work).await?
    }
}

/// For a static leader that has returned to a stable group, whose assignment stands (KIP-814).
pub(super) async fn take_over(
    leader: &MemberContext,
    strategy: &Strategy,
    joined: Vec<JoinedMember>,
    inputs: &mut Option<(AssignmentInputs, MetadataWatch)>,
) -> Result<()> {
    let (_, topics) = read_subscriptions(joined, strategy);
    *inputs = Some(count_partitions(&leader.cluster, &topics).await?);
    Ok(())
}

/// The members, and every topic that any of them wants.
fn read_subscriptions(
    joined: Vec<JoinedMember>,
    strategy: &Strategy,
) -> (Vec<GroupMember>, BTreeSet<Arc<str>>) {
    let read = |member: JoinedMember| {
        payload::decode_subscription(member.id, member.instance_id, &member.subscription, strategy)
    };
    let members: Vec<_> = joined.into_iter().map(read).collect();
    let topics = members.iter().flat_map(|member| &member.topics).cloned().gather();
    (members, topics)
}

/// Finds out whether every partition of these topics has an owner.
pub(super) async fn check_coverage(
    member: &MemberContext,
    coordinator: &CoordinatorConnection,
    topics: &BTreeSet<Arc<str>>,
    inputs: &mut Option<(AssignmentInputs, MetadataWatch)>,
) -> Result<Outcome> {
    let (counted, _) = inputs.insert(count_partitions(&member.cluster, topics).await?);
    if coordinator.connection().version::<DescribeGroupsRequest>().is_err() {
        return Ok(Outcome::CoverageChecked { is_complete: true });
    }
    let response =
        coordinator.call(Duration::ZERO, |_| describe_groups::request(&member.group)).await?;
    let group = match describe_groups::parse(response) {
        Ok(group) if group.is_stable => group,
        // Only a stable classic group shows its assignments. Any other is being assigned anyway.
        _ => return Ok(Outcome::CoverageChecked { is_complete: true }),
    };
    let mut assigned = Assignment::new();
    for member in &group.members {
        if let Ok((assignment, _)) = payload::decode_assignment(&member.assignment) {
            assigned.extend(assignment);
        }
    }
    let wanted = AssignContext::new(Vec::new(), counted.partitions.clone(), Racks::new());
    let is_complete = wanted.partitions().all(|partition| assigned.contains(&partition));
    Ok(Outcome::CoverageChecked { is_complete })
}

async fn count_partitions(
    cluster: &Cluster,
    topics: &BTreeSet<Arc<str>>,
) -> Result<(AssignmentInputs, MetadataWatch)> {
    let mut watch = cluster.watch();
    watch.set(topics);
    let snapshot = watch.fresh().await?;
    let partitions = topics.iter().map(|name| (name.clone(), snapshot.partition_count(name)));
    Ok((AssignmentInputs { partitions: partitions.gather(), round: snapshot.round }, watch))
}

/// The racks that hold a replica of each partition (KIP-881). The metadata cache keeps only leaders.
async fn replica_racks(cluster: &Cluster, topics: &BTreeSet<Arc<str>>) -> Result<Racks> {
    let response = cluster.describe(Some(metadata::by_name(topics))).await?;
    let rack_of: BTreeMap<_, Arc<str>> = (response.brokers.iter())
        .filter_map(|broker| Some((broker.node_id, broker.rack.as_deref()?.into())))
        .gather();
    let mut racks = Racks::new();
    for topic in &response.topics {
        let Some(name) = topic.name.as_ref().and_then(|name| topics.get(name.as_str())) else {
            continue;
        };
        for partition in &topic.partitions {
            let held_in = partition.replica_nodes.iter().filter_map(|id| rack_of.get(id));
            let partition = TopicPartition::sharing(name, partition.partition_index);
            racks.insert(partition, held_in.cloned().collect());
        }
    }
    Ok(racks)
}
