//! OffsetFetch: reading a group's committed offsets back from its coordinator.
//!
//! | Version | Adds |
//! |---|---|
//! | 2 | an error code for the group as a whole |
//! | 5 | the leader epoch of each offset (KIP-320) |
//! | 7 | holding back an offset that an open transaction may change (KIP-447) |
//! | 8 | many groups in one request, in new fields (KIP-709) |
//! | 10 | topic ids in place of names; see [`topic_ids`](super::topic_ids) |

use std::collections::BTreeSet;

use ottla_wire::ResponseError;
use ottla_wire::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use ottla_wire::messages::{ApiKey, OffsetFetchRequest, OffsetFetchResponse};
use ottla_wire::text;

use super::offset_commit::{Commit, Results};
use super::topic_ids::Naming;
use crate::error::{BrokerError, ErrorTable};
use crate::types::{Gather, OffsetAndEpoch, TopicPartition, by_topic, known};

const FIRST_WITH_REQUIRE_STABLE: i16 = 7;
const FIRST_WITH_MANY_GROUPS: i16 = 8;

/// What is committed for each partition, if anything is.
pub(crate) type CommittedOffsets = Results<Option<Commit>>;

pub(crate) fn request(
    naming: &Naming<'_>,
    group: &str,
    partitions: &BTreeSet<TopicPartition>,
) -> OffsetFetchRequest {
    let topics = by_topic(partitions.iter().map(|name| (name, name.partition))).into_iter();
    let request = OffsetFetchRequest::default()
        .with_require_stable(naming.version >= FIRST_WITH_REQUIRE_STABLE);
    if naming.version >= FIRST_WITH_MANY_GROUPS {
        let topics = topics.map(|(name, indexes)| {
            OffsetFetchRequestTopics::default()
                .with_name(naming.to_wire(name))
                .with_partition_indexes(indexes)
        });
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(text(group))
            .with_topics(Some(topics.collect()));
        request.with_groups(vec![group])
    } else {
        let topics = topics.map(|(name, indexes)| {
            OffsetFetchRequestTopic::default().with_name(text(name)).with_partition_indexes(indexes)
        });
        request.with_group_id(text(group)).with_topics(Some(topics.collect()))
    }
}

/// An error for the whole group is given as the result of each of the `requested` partitions.
pub(crate) fn parse(
    naming: &Naming<'_>,
    requested: &BTreeSet<TopicPartition>,
    response: &OffsetFetchResponse,
) -> CommittedOffsets {
    parse_partitions(naming, response).unwrap_or_else(|broker_error| {
        // Kafka says of an unknown group that nothing is committed. Other servers refuse it.
        let is_unknown = broker_error.response_error() == ResponseError::GroupIdNotFound;
        let result = if is_unknown { Ok(None) } else { Err(broker_error) };
        requested.iter().map(|name| (name.clone(), result.clone())).gather()
    })
}

/// A response has either `topics` or `groups`, whose partitions are alike but for their types.
fn parse_partitions(
    naming: &Naming<'_>,
    response: &OffsetFetchResponse,
) -> Result<CommittedOffsets, BrokerError> {
    let mut results = CommittedOffsets::new();
    check(response.error_code)?;
    for topic in &response.topics {
        for found in &topic.partitions {
            let name = TopicPartition::new(naming.to_name(&topic.name), found.partition_index);
            let metadata = found.metadata.as_deref();
            let commit = commit(found.committed_offset, found.committed_leader_epoch, metadata);
            results.insert(name, check(found.error_code).map(|()| commit));
        }
    }
    for group in &response.groups {
        check(group.error_code)?;
        for topic in &group.topics {
            for found in &topic.partitions {
                let name = TopicPartition::new(naming.to_name(&topic.name), found.partition_index);
                let metadata = found.metadata.as_deref();
                let commit = commit(found.committed_offset, found.committed_leader_epoch, metadata);
                results.insert(name, check(found.error_code).map(|()| commit));
            }
        }
    }
    Ok(results)
}

/// A partition with no commit has the offset -1, and no error.
fn commit(offset: i64, leader_epoch: i32, metadata: Option<&str>) -> Option<Commit> {
    let at = OffsetAndEpoch { offset: known(offset)?, epoch: known(leader_epoch) };
    Some(Commit { at, metadata: metadata.unwrap_or_default().to_owned() })
}

/// No code has a meaning of its own here.
///
/// | Code | Means | Action |
/// |---|---|---|
/// | NOT_COORDINATOR, COORDINATOR_NOT_AVAILABLE | the group has moved | find the coordinator |
/// | COORDINATOR_LOAD_IN_PROGRESS | it has just moved here | retry |
/// | UNSTABLE_OFFSET_COMMIT | an open transaction holds an offset for the partition | retry |
/// | UNKNOWN_TOPIC_ID | the topic is new to the coordinator, deleted or recreated | refresh the metadata, and retry |
/// | GROUP_AUTHORIZATION_FAILED, TOPIC_AUTHORIZATION_FAILED | Describe is denied | tell the application |
pub(crate) fn check(code: i16) -> Result<(), BrokerError> {
    ErrorTable::new(ApiKey::OffsetFetch).check(code)
}
