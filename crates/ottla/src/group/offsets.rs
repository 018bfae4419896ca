//! Committing a group's offsets, and reading them back.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_wire::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use ottla_wire::messages::{ApiKey, OffsetCommitRequest, OffsetFetchRequest};
use ottla_wire::text;

use super::payload::indexes;
use super::requests::Profile;
use super::{Assignment, Credentials};
use crate::cluster::Line;
use crate::error::{Refusal, Result};
use crate::types::{Bookmark, TopicPartition, by_topic, known};

/// From this version the broker can hold back offsets that a transaction may change (KIP-447).
const FIRST_WITH_STABLE: i16 = 7;
/// From this version one request can ask about many groups (KIP-709).
const FIRST_BATCHED: i16 = 8;

/// A position, and the text that is kept with it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Commit {
    pub(crate) at: Bookmark,
    pub(crate) metadata: String,
}

pub(crate) type Offsets = BTreeMap<TopicPartition, Commit>;

/// What a transaction commits for one consumer, and in whose name.
#[derive(Debug)]
pub(crate) struct Pledge {
    pub(crate) group: String,
    pub(crate) member: Option<Credentials>,
    pub(crate) instance_id: Option<String>,
    pub(crate) offsets: Offsets,
}

/// A result for each partition that the coordinator answered for.
pub(crate) type Results<T> = BTreeMap<TopicPartition, Result<T, Refusal>>;

/// Without credentials, it commits as a consumer that is no member.
pub(crate) async fn commit(
    line: &Line,
    profile: &Profile,
    member: Option<&Credentials>,
    offsets: &Offsets,
) -> Result<Results<()>> {
    let partitions = offsets.iter().map(|(partition, Commit { at, metadata })| {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition)
            .with_committed_offset(at.offset)
            .with_committed_metadata(Some(text(metadata)))
            .with_committed_leader_epoch(at.epoch.unwrap_or(-1));
        (partition, entry)
    });
    let topics = by_topic(partitions).into_iter();
    let topics = topics.map(|(name, partitions)| {
        OffsetCommitRequestTopic::default().with_name(text(name)).with_partitions(partitions)
    });
    let request = OffsetCommitRequest::default()
        .with_group_id(text(&profile.group))
        .with_member_id(text(member.map_or("", |member| &member.member_id)))
        .with_group_instance_id(member.and(profile.instance_id()))
        .with_generation_id_or_member_epoch(member.map_or(-1, |member| member.epoch))
        .with_topics(topics.collect());

    let mut results = Results::new();
    for topic in line.call(Duration::ZERO, |_| request).await?.topics {
        for partition in topic.partitions {
            let name = TopicPartition::new(topic.name.as_str(), partition.partition_index);
            results.insert(name, Refusal::check(ApiKey::OffsetCommit, partition.error_code));
        }
    }
    Ok(results)
}

pub(crate) async fn fetch(
    line: &Line,
    group: &str,
    partitions: &Assignment,
) -> Result<Results<Option<Commit>>> {
    let request = |version| {
        let request =
            OffsetFetchRequest::default().with_require_stable(version >= FIRST_WITH_STABLE);
        if version >= FIRST_BATCHED {
            let topics = indexes(partitions).map(|(name, all)| {
                OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(all)
            });
            request.with_groups(vec![
                OffsetFetchRequestGroup::default()
                    .with_group_id(text(group))
                    .with_topics(Some(topics.collect())),
            ])
        } else {
            let topics = indexes(partitions).map(|(name, all)| {
                OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(all)
            });
            request.with_group_id(text(group)).with_topics(Some(topics.collect()))
        }
    };
    let answer = line.call(Duration::ZERO, request).await?;

    let mut results = Results::new();
    // The two forms of the answer have the same fields in types of different names.
    macro_rules! read {
        ($answer:expr) => {
            if let Err(refusal) = Refusal::check(ApiKey::OffsetFetch, $answer.error_code) {
                return Ok(partitions
                    .iter()
                    .map(|partition| (partition.clone(), Err(refusal)))
                    .collect());
            }
            for topic in &$answer.topics {
                for found in &topic.partitions {
                    let epoch = known(found.committed_leader_epoch);
                    let metadata = found.metadata.as_deref().unwrap_or_default().to_owned();
                    let commit = known(found.committed_offset)
                        .map(|offset| Commit { at: Bookmark { offset, epoch }, metadata });
                    let result =
                        Refusal::check(ApiKey::OffsetFetch, found.error_code).map(|()| commit);
                    results.insert(
                        TopicPartition::new(topic.name.as_str(), found.partition_index),
                        result,
                    );
                }
            }
        };
    }
    read!(answer);
    for group in &answer.groups {
        read!(group);
    }
    Ok(results)
}
