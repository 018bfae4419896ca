//! The offsets of groups: OffsetFetch, OffsetCommit and OffsetDelete (KIP-496).
//!
//! A share group has other requests for the same things, so each call first describes the group.

use std::collections::BTreeMap;

use ottla_wire::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_wire::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use ottla_wire::messages::{ApiKey, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest};
use ottla_wire::text;

use super::describe::{GroupInfo, GroupKind, describe, describe_or_list};
use super::share_offsets;
use crate::admin::call::{AdminCall, AdminConnection, CallKind, Target};
use crate::admin::handle::partition_items;
use crate::admin::response::{check_code, in_order};
use crate::admin::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{Gather, Position, TopicPartition, by_topic, known};

/// Later versions of OffsetFetch take a list of groups, in other fields (KIP-709).
const LAST_WITH_ONE_GROUP: i16 = 7;

/// Each offset of a group, with the number of unfinished records if the broker counts them.
type Offsets = BTreeMap<TopicPartition, (i64, Option<i64>)>;

/// How far a group is from the end of one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lag {
    /// The group's offset, if it has one.
    pub committed: Option<i64>,
    /// The partition's high watermark.
    pub end: i64,
    /// For a share group, how many records it has yet to finish (KIP-1226), from Kafka 4.2.
    pub unfinished: Option<i64>,
}

impl Lag {
    /// How many offsets lie between the two. A share group may have finished some of them.
    pub fn behind(&self) -> Option<i64> {
        self.committed.map(|committed| self.end.saturating_sub(committed).max(0))
    }
}

/// The offsets of groups.
impl Admin {
    /// Every offset that a group has. A group that does not exist has none.
    #[doc(
        alias = "listConsumerGroupOffsets",
        alias = "listShareGroupOffsets",
        alias = "listStreamsGroupOffsets"
    )]
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, i64>> {
        let (_, offsets) = self.group_with_offsets(group).await?;
        Ok(offsets.into_iter().map(|(partition, (offset, _))| (partition, offset)).gather())
    }

    /// The lag in each partition that a group has an offset for, or has assigned to a member.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::UnknownGroup`] if it does not exist. Each partition has its own result.
    pub async fn group_lag(&self, group: &str) -> Result<Outcomes<TopicPartition, Lag>> {
        let (info, offsets) = self.group_with_offsets(group).await?;
        let Some(info) = info else {
            let message = format!("group {group:?} does not exist");
            return Err(Error::new(ErrorKind::UnknownGroup, message));
        };
        let mut positions = BTreeMap::new();
        for member in info.members {
            for partition in member.partitions {
                positions.insert(partition, Position::Latest);
            }
        }
        for partition in offsets.keys() {
            positions.insert(partition.clone(), Position::Latest);
        }

        let mut lags = Vec::new();
        for (partition, end) in self.list_offsets(positions).await {
            let (committed, unfinished) = offsets.get(&partition).copied().unzip();
            let unfinished = unfinished.flatten();
            lags.push((partition, end.map(|end| Lag { committed, end, unfinished })));
        }
        Ok(Outcomes(lags))
    }

    async fn group_with_offsets(&self, group: &str) -> Result<(Option<GroupInfo>, Offsets)> {
        let description = format!("read the offsets of group {group:?}");
        let call = AdminCall::new(Target::GroupCoordinator(group.into()), description);
        let send = async |connection: AdminConnection| {
            let info = describe_or_list(&connection, group).await?;
            let offsets = match info.as_ref().map(|info| info.kind) {
                None => BTreeMap::new(),
                Some(GroupKind::Share) => share_offsets::describe(&connection, group).await?,
                Some(_) => fetch_offsets(&connection, group).await?,
            };
            Ok((info, offsets))
        };
        self.runner.one(CallKind::Read, call, send).await
    }

    /// Sets offsets exactly as given, for a group without members. If it does not exist, it becomes
    /// a consumer group.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::Refused`] if the group has members, and `InvalidInput` for a negative offset.
    #[doc(
        alias = "alterConsumerGroupOffsets",
        alias = "alterShareGroupOffsets",
        alias = "alterStreamsGroupOffsets"
    )]
    pub async fn alter_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Outcomes<TopicPartition> {
        let call = |(partition, _): &(TopicPartition, i64)| {
            let description = format!("set the offset of group {group:?} in {partition}");
            AdminCall::new(Target::GroupCoordinator(group.into()), description)
        };
        let send = |connection, offsets| alter_offsets(connection, group, offsets);
        let outcomes =
            self.runner.batched(CallKind::Change, partition_items(offsets), call, send).await;
        outcomes.map_keys(|(partition, _)| partition)
    }

    /// Sets the offsets that [`list_offsets`](Self::list_offsets) gives for these positions, and
    /// gives them.
    pub async fn reset_group_offsets(
        &self,
        group: &str,
        positions: impl IntoIterator<Item = (impl Into<TopicPartition>, Position)>,
    ) -> Outcomes<TopicPartition, i64> {
        let Outcomes(mut outcomes) = self.list_offsets(positions).await;
        let mut indexes = Vec::new();
        let mut offsets = Vec::new();
        for (index, (partition, result)) in outcomes.iter().enumerate() {
            if let Ok(offset) = result {
                indexes.push(index);
                offsets.push((partition.clone(), *offset));
            }
        }
        let altered = self.alter_group_offsets(group, offsets).await;
        for (index, (partition, result)) in indexes.into_iter().zip(altered) {
            if let Err(error) = result {
                outcomes[index] = (partition, Err(error));
            }
        }
        Outcomes(outcomes)
    }

    /// Deletes a group's offsets in topics that none of its members reads. A share group loses
    /// those of each whole topic. It needs Kafka 2.4.
    #[doc(
        alias = "deleteConsumerGroupOffsets",
        alias = "deleteShareGroupOffsets",
        alias = "deleteStreamsGroupOffsets"
    )]
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Outcomes<TopicPartition> {
        let partitions = partitions.into_iter().map(Into::into).collect();
        let call = |partition: &TopicPartition| {
            let description = format!("delete the offset of group {group:?} in {partition}");
            AdminCall::new(Target::GroupCoordinator(group.into()), description)
        };
        let send = |connection, partitions| delete_offsets(connection, group, partitions);
        self.runner.batched(CallKind::Change, partitions, call, send).await
    }
}

async fn fetch_offsets(connection: &AdminConnection, group: &str) -> Result<Offsets> {
    // A null list of topics stands for all that the group has offsets for.
    let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None);
    let response = connection.send_up_to(LAST_WITH_ONE_GROUP, request).await?;
    check_code(ApiKey::OffsetFetch, response.error_code)?;

    let mut offsets = BTreeMap::new();
    for topic in &response.topics {
        for entry in &topic.partitions {
            check_code(ApiKey::OffsetFetch, entry.error_code)?;
            if let Some(offset) = known(entry.committed_offset) {
                let partition = TopicPartition::new(topic.name.as_str(), entry.partition_index);
                offsets.insert(partition, (offset, None));
            }
        }
    }
    Ok(offsets)
}

async fn alter_offsets(
    connection: AdminConnection,
    group: &str,
    offsets: Vec<(TopicPartition, i64)>,
) -> Result<Vec<Result<()>>> {
    let info = describe(&connection, group).await?;
    // The coordinator would refuse the commit too, but with UNKNOWN_MEMBER_ID, which explains nothing.
    if let Some(info) = &info
        && !info.members.is_empty()
    {
        return Err(Error::new(ErrorKind::Refused, "the group has members; stop them first"));
    }
    if offsets.iter().any(|(_, offset)| *offset < 0) {
        return Err(Error::invalid("an offset is negative"));
    }
    let results = match info.map(|info| info.kind) {
        Some(GroupKind::Share) => share_offsets::alter(&connection, group, &offsets).await?,
        _ => commit_offsets(&connection, group, &offsets).await?,
    };
    Ok(in_order(offsets.into_iter().map(|(partition, _)| partition), results))
}

/// Commits with no member id and generation -1, which a coordinator accepts for an empty group.
async fn commit_offsets(
    connection: &AdminConnection,
    group: &str,
    offsets: &[(TopicPartition, i64)],
) -> Result<BTreeMap<TopicPartition, Result<()>>> {
    let mut entries = Vec::new();
    for (partition, offset) in offsets {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition)
            .with_committed_offset(*offset);
        entries.push((partition, entry));
    }
    let mut topics = Vec::new();
    for (name, partitions) in by_topic(entries) {
        let topic =
            OffsetCommitRequestTopic::default().with_name(text(name)).with_partitions(partitions);
        topics.push(topic);
    }
    let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(topics);
    let response = connection.send(request).await?;

    let mut results = BTreeMap::new();
    for topic in &response.topics {
        for entry in &topic.partitions {
            let partition = TopicPartition::new(topic.name.as_str(), entry.partition_index);
            results.insert(partition, check_code(ApiKey::OffsetCommit, entry.error_code));
        }
    }
    Ok(results)
}

async fn delete_offsets(
    connection: AdminConnection,
    group: &str,
    partitions: Vec<TopicPartition>,
) -> Result<Vec<Result<()>>> {
    let info = describe_or_list(&connection, group).await?;
    if info.is_some_and(|info| info.kind == GroupKind::Share) {
        return share_offsets::delete(&connection, group, &partitions).await;
    }
    let mut entries = Vec::new();
    for partition in &partitions {
        let entry =
            OffsetDeleteRequestPartition::default().with_partition_index(partition.partition);
        entries.push((partition, entry));
    }
    let mut topics = Vec::new();
    for (name, partitions) in by_topic(entries) {
        let topic =
            OffsetDeleteRequestTopic::default().with_name(text(name)).with_partitions(partitions);
        topics.push(topic);
    }
    let request = OffsetDeleteRequest::default().with_group_id(text(group)).with_topics(topics);
    let response = connection.send(request).await?;
    check_code(ApiKey::OffsetDelete, response.error_code)?;

    let mut results = BTreeMap::new();
    for topic in &response.topics {
        for entry in &topic.partitions {
            let partition = TopicPartition::new(topic.name.as_str(), entry.partition_index);
            results.insert(partition, check_code(ApiKey::OffsetDelete, entry.error_code));
        }
    }
    Ok(in_order(partitions, results))
}
