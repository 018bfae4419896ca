//! The offsets of groups. A share group's is the first that it has not finished, and has requests
//! of its own.

use std::collections::BTreeMap;

use ottla_wire::messages::alter_share_group_offsets_request::*;
use ottla_wire::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use ottla_wire::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use ottla_wire::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_wire::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use ottla_wire::messages::*;
use ottla_wire::text;

use super::{GroupInfo, GroupKind, describe, describe_what_shows};
use crate::admin::errand::{
    Contact, Effect, Target, by_partition, check, in_order, named, nested, only,
};
use crate::admin::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{Position, TopicPartition, known};

/// The last version of OffsetFetch that asks about one group.
const LAST_UNBATCHED: i16 = 7;

/// How far a group is from the end of one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lag {
    /// The group's offset, if it has one.
    pub committed: Option<i64>,
    /// The partition's high watermark.
    pub end: i64,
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
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, i64>> {
        Ok(self.standing(group).await?.1)
    }

    /// The lag in each partition that a group has an offset for, or has assigned to a member.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::UnknownGroup`] if it does not exist. Each partition has its own result.
    pub async fn group_lag(&self, group: &str) -> Result<Outcomes<TopicPartition, Lag>> {
        let (info, offsets) = self.standing(group).await?;
        let missing =
            || Error::new(ErrorKind::UnknownGroup, format!("group {group:?} does not exist"));
        let assigned =
            info.ok_or_else(missing)?.members.into_iter().flat_map(|member| member.partitions);
        let wanted: BTreeMap<_, _> =
            assigned.chain(offsets.keys().cloned()).map(|name| (name, Position::Latest)).collect();
        let lags = self.list_offsets(wanted).await.into_iter().map(|(name, end)| {
            let committed = offsets.get(&name).copied();
            (name, end.map(|end| Lag { committed, end }))
        });
        Ok(Outcomes(lags.collect()))
    }

    async fn standing(
        &self,
        group: &str,
    ) -> Result<(Option<GroupInfo>, BTreeMap<TopicPartition, i64>)> {
        let errand = Target::Group(group.into()).to(format!("read the offsets of group {group:?}"));
        let call = async |contact: Contact| {
            let info = describe_what_shows(&contact, group).await?;
            let offsets = match &info {
                None => BTreeMap::new(),
                Some(info) => read(&contact, group, info.kind).await?,
            };
            Ok((info, offsets))
        };
        self.one(Effect::Reads, errand, call).await
    }

    /// Sets offsets exactly as given, for a group without members. If it does not exist, it becomes
    /// a consumer group.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::Refused`] if the group has members, and `InvalidInput` for a negative offset.
    pub async fn alter_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Outcomes<TopicPartition> {
        type Item = (TopicPartition, i64);
        let errand = |(name, _): &Item| {
            Target::Group(group.into()).to(format!("set the offset of group {group:?} in {name}"))
        };
        let call = async |contact: Contact, items: Vec<Item>| {
            let info = describe(&contact, group).await?;
            if info.as_ref().is_some_and(|info| !info.members.is_empty()) {
                return Err(Error::new(
                    ErrorKind::Refused,
                    "the group has members; stop them first",
                ));
            } else if items.iter().any(|(_, offset)| *offset < 0) {
                return Err(Error::invalid("an offset is negative"));
            }
            let results = match info.map(|info| info.kind) {
                Some(GroupKind::Share) => alter_shared(&contact, group, &items).await?,
                _ => commit(&contact, group, &items).await?,
            };
            Ok(in_order(items.into_iter().map(|(name, _)| name), results))
        };
        self.batched(Effect::Changes, named(offsets), errand, call).await.keyed(|(name, _)| name)
    }

    /// Sets the offsets that [`list_offsets`](Self::list_offsets) gives for these positions, and
    /// gives them.
    pub async fn reset_group_offsets(
        &self,
        group: &str,
        positions: impl IntoIterator<Item = (impl Into<TopicPartition>, Position)>,
    ) -> Outcomes<TopicPartition, i64> {
        let Outcomes(mut found) = self.list_offsets(positions).await;
        let offsets: Vec<_> = found
            .iter()
            .filter_map(|(name, at)| Some((name.clone(), *at.as_ref().ok()?)))
            .collect();
        let altered = self.alter_group_offsets(group, offsets).await;
        for ((_, result), (_, altered)) in
            found.iter_mut().filter(|(_, at)| at.is_ok()).zip(altered)
        {
            *result = altered.and(result.clone());
        }
        Outcomes(found)
    }

    /// Deletes a group's offsets in topics that none of its members reads. A share group loses
    /// those of each whole topic. It needs Kafka 2.4.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Outcomes<TopicPartition> {
        let errand = |name: &TopicPartition| {
            Target::Group(group.into())
                .to(format!("delete the offset of group {group:?} in {name}"))
        };
        let call = async |contact: Contact, names: Vec<TopicPartition>| {
            if describe_what_shows(&contact, group)
                .await?
                .is_some_and(|info| info.kind == GroupKind::Share)
            {
                return delete_shared(&contact, group, &names).await;
            }
            let entries = names.iter().map(|name| {
                (name, OffsetDeleteRequestPartition::default().with_partition_index(name.partition))
            });
            let request = OffsetDeleteRequest::default().with_group_id(text(group));
            let answer = contact
                .ask(request.with_topics(nested!(
                    OffsetDeleteRequestTopic,
                    with_name,
                    with_partitions,
                    entries
                )))
                .await?;
            check(ApiKey::OffsetDelete, answer.error_code, &None)?;
            Ok(in_order(
                names,
                by_partition!(answer.topics, name, partitions, partition_index, |entry| {
                    check(ApiKey::OffsetDelete, entry.error_code, &None)
                }),
            ))
        };
        self.batched(
            Effect::Changes,
            partitions.into_iter().map(Into::into).collect(),
            errand,
            call,
        )
        .await
    }
}

type Results<T> = Vec<(TopicPartition, Result<T>)>;

async fn read(
    contact: &Contact,
    group: &str,
    kind: GroupKind,
) -> Result<BTreeMap<TopicPartition, i64>> {
    let results: Results<i64> = if kind == GroupKind::Share {
        const API: ApiKey = ApiKey::DescribeShareGroupOffsets;
        let asked = DescribeShareGroupOffsetsRequestGroup::default()
            .with_group_id(text(group))
            .with_topics(None);
        let answer = only(
            contact
                .ask(DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked]))
                .await?
                .groups,
        )?;
        check(API, answer.error_code, &answer.error_message)?;
        Vec::from_iter(by_partition!(
            answer.topics,
            topic_name,
            partitions,
            partition_index,
            |entry| {
                check(API, entry.error_code, &entry.error_message).map(|()| entry.start_offset)
            }
        ))
    } else {
        let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None);
        let answer = contact.ask_up_to(LAST_UNBATCHED, request).await?;
        check(ApiKey::OffsetFetch, answer.error_code, &None)?;
        Vec::from_iter(by_partition!(answer.topics, name, partitions, partition_index, |entry| {
            check(ApiKey::OffsetFetch, entry.error_code, &None).map(|()| entry.committed_offset)
        }))
    };
    let offsets =
        results.into_iter().map(|(name, offset)| Ok(known(offset?).map(|offset| (name, offset))));
    offsets.filter_map(Result::transpose).collect()
}

async fn commit(
    contact: &Contact,
    group: &str,
    items: &[(TopicPartition, i64)],
) -> Result<Results<()>> {
    let entries = items.iter().map(|(name, offset)| {
        (
            name,
            OffsetCommitRequestPartition::default()
                .with_partition_index(name.partition)
                .with_committed_offset(*offset),
        )
    });
    let request = OffsetCommitRequest::default().with_group_id(text(group));
    let answer = contact
        .ask(request.with_topics(nested!(
            OffsetCommitRequestTopic,
            with_name,
            with_partitions,
            entries
        )))
        .await?;
    Ok(Vec::from_iter(by_partition!(answer.topics, name, partitions, partition_index, |entry| {
        check(ApiKey::OffsetCommit, entry.error_code, &None)
    })))
}

async fn alter_shared(
    contact: &Contact,
    group: &str,
    items: &[(TopicPartition, i64)],
) -> Result<Results<()>> {
    const API: ApiKey = ApiKey::AlterShareGroupOffsets;
    let entries = items.iter().map(|(name, offset)| {
        (
            name,
            AlterShareGroupOffsetsRequestPartition::default()
                .with_partition_index(name.partition)
                .with_start_offset(*offset),
        )
    });
    let topics =
        nested!(AlterShareGroupOffsetsRequestTopic, with_topic_name, with_partitions, entries);
    let answer = contact
        .ask(
            AlterShareGroupOffsetsRequest::default().with_group_id(text(group)).with_topics(topics),
        )
        .await?;
    check(API, answer.error_code, &answer.error_message)?;
    Ok(Vec::from_iter(by_partition!(
        answer.responses,
        topic_name,
        partitions,
        partition_index,
        |entry| { check(API, entry.error_code, &entry.error_message) }
    )))
}

async fn delete_shared(
    contact: &Contact,
    group: &str,
    names: &[TopicPartition],
) -> Result<Vec<Result<()>>> {
    const API: ApiKey = ApiKey::DeleteShareGroupOffsets;
    let topics =
        std::collections::BTreeSet::from_iter(names.iter().map(TopicPartition::topic)).into_iter();
    let topics = topics
        .map(|name| DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(text(name)));
    let answer = contact
        .ask(
            DeleteShareGroupOffsetsRequest::default()
                .with_group_id(text(group))
                .with_topics(topics.collect()),
        )
        .await?;
    check(API, answer.error_code, &answer.error_message)?;
    let result = |name: &TopicPartition| {
        let topic = only(
            answer
                .responses
                .iter()
                .filter(|topic| topic.topic_name.as_str() == name.topic())
                .collect(),
        )?;
        check(API, topic.error_code, &topic.error_message)
    };
    Ok(names.iter().map(result).collect())
}
