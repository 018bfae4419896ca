//! ShareFetch: acquiring records from a partition's leader, as a member of a share group (KIP-932).
//!
//! The request names no offsets. The leader chooses the records, locks them for this member, and
//! lists them as *acquired*. It sends whole batches, so a response can hold other records too.
//!
//! Each request belongs to a *share session* between one member and one broker. Epoch 0 opens the
//! session, and each later ShareFetch or ShareAcknowledge carries the next epoch. The protocol lets
//! a ShareFetch carry acknowledgements, but ottla sends those by ShareAcknowledge: the broker may
//! hold a fetch, and their result would be held with it.
//!
//! | Version | Adds |
//! |---|---|
//! | 1 | the first stable version, in Kafka 4.1; `max_records` is rounded up to whole batches |
//! | 2 | a mode in which `max_records` is a strict limit (KIP-1206) |

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ottla_wire::ResponseError::{self, InvalidShareSessionEpoch, ShareSessionNotFound};
use ottla_wire::messages::share_fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use ottla_wire::messages::share_fetch_response::{NodeEndpoint, PartitionData};
use ottla_wire::messages::{ApiKey, ShareFetchRequest, ShareFetchResponse};
use ottla_wire::{Uuid, text};

use super::leader_hint::CurrentLeader;
use crate::error::{BrokerError, Error, ErrorAction, ErrorTable, Result};
use crate::types::millis;

/// The epoch of the request that opens a share session.
pub(crate) const INITIAL_EPOCH: i32 = 0;

/// A partition as the share APIs name it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TopicIdPartition {
    pub(crate) topic_id: Uuid,
    pub(crate) partition: i32,
}

#[derive(Debug)]
pub(crate) struct Params {
    pub(crate) session_epoch: i32,
    pub(crate) max_wait: Duration,
    pub(crate) max_bytes: usize,
    pub(crate) max_records: usize,
    pub(crate) partitions: Vec<TopicIdPartition>,
    /// The partitions to remove from the session.
    pub(crate) forgotten: Vec<TopicIdPartition>,
}

pub(crate) struct Response {
    /// How long the acquired records stay locked.
    pub(crate) lock_duration: Duration,
    pub(crate) partitions: Vec<PartitionResponse>,
}

pub(crate) struct PartitionResponse {
    pub(crate) id: TopicIdPartition,
    pub(crate) result: Result<PartitionRecords, PartitionError>,
}

#[derive(Debug)]
pub(crate) struct PartitionRecords {
    /// Record batches, as they are in the log.
    pub(crate) batches: Bytes,
    pub(crate) acquired: Vec<AcquiredRange>,
}

/// Offsets that are now locked for this member. Some may hold no record.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AcquiredRange {
    pub(crate) first_offset: i64,
    pub(crate) last_offset: i64,
    /// How often the group has been given them, this time included.
    pub(crate) delivery_count: u16,
}

pub(crate) struct PartitionError {
    pub(crate) error: Error,
    pub(crate) new_leader: Option<CurrentLeader>,
}

pub(crate) fn request(group: &str, member_id: &str, params: &Params) -> ShareFetchRequest {
    let mut topics = Vec::new();
    for (topic_id, indexes) in by_topic_id(&params.partitions) {
        let partition = |index| FetchPartition::default().with_partition_index(index);
        let partitions = indexes.into_iter().map(partition).collect();
        topics.push(FetchTopic::default().with_topic_id(topic_id).with_partitions(partitions));
    }
    let mut forgotten = Vec::new();
    for (topic_id, indexes) in by_topic_id(&params.forgotten) {
        forgotten.push(ForgottenTopic::default().with_topic_id(topic_id).with_partitions(indexes));
    }
    ShareFetchRequest::default()
        .with_group_id(Some(text(group)))
        .with_member_id(Some(text(member_id)))
        .with_share_session_epoch(params.session_epoch)
        .with_max_wait_ms(millis(params.max_wait))
        .with_min_bytes(1)
        .with_max_bytes(params.max_bytes as i32)
        .with_max_records(params.max_records as i32)
        .with_batch_size(params.max_records as i32)
        .with_topics(topics)
        .with_forgotten_topics_data(forgotten)
}

fn by_topic_id(partitions: &[TopicIdPartition]) -> BTreeMap<Uuid, Vec<i32>> {
    let mut topics = BTreeMap::<Uuid, Vec<i32>>::new();
    for id in partitions {
        topics.entry(id.topic_id).or_default().push(id.partition);
    }
    topics
}

/// It fails if the whole request was refused.
pub(crate) fn parse(response: ShareFetchResponse) -> Result<Response> {
    if let Err(error) = check(response.error_code) {
        return Err(Error::from_broker(error, response.error_message.as_deref()));
    }
    let mut partitions = Vec::new();
    for topic in response.responses {
        for data in topic.partitions {
            let id = TopicIdPartition { topic_id: topic.topic_id, partition: data.partition_index };
            let result = parse_partition(data, &response.node_endpoints);
            partitions.push(PartitionResponse { id, result });
        }
    }
    let lock_duration = Duration::from_millis(response.acquisition_lock_timeout_ms.max(1) as u64);
    Ok(Response { lock_duration, partitions })
}

fn parse_partition(
    data: PartitionData,
    endpoints: &[NodeEndpoint],
) -> Result<PartitionRecords, PartitionError> {
    if let Err(error) = check(data.error_code) {
        let new_leader = match error.error_action() {
            ErrorAction::FindLeader => new_leader(&data, endpoints),
            _ => None,
        };
        let error = Error::from_broker(error, data.error_message.as_deref());
        return Err(PartitionError { error, new_leader });
    }
    let acquired = data.acquired_records.iter().map(|range| AcquiredRange {
        first_offset: range.first_offset,
        last_offset: range.last_offset,
        delivery_count: range.delivery_count.max(1) as u16,
    });
    let acquired = acquired.collect();
    Ok(PartitionRecords { batches: data.records.unwrap_or_default(), acquired })
}

fn new_leader(data: &PartitionData, endpoints: &[NodeEndpoint]) -> Option<CurrentLeader> {
    let leader = &data.current_leader;
    // Both fields default to 0 in this API, so one that is left unset reads as broker 0 in epoch 0.
    // A leader that has taken over from another always has a later epoch.
    if leader.leader_epoch <= 0 {
        return None;
    }
    let endpoints = endpoints.iter().map(|broker| (broker.node_id.0, &*broker.host, broker.port));
    CurrentLeader::parse(leader.leader_id, leader.leader_epoch, endpoints)
}

/// The common codes that this API returns:
///
/// | Code | Meaning |
/// |---|---|
/// | SHARE_SESSION_LIMIT_REACHED | The broker has no room for another session yet. |
/// | NOT_LEADER_OR_FOLLOWER, FENCED_LEADER_EPOCH | The partition has moved, and the response may say where. |
/// | UNKNOWN_TOPIC_ID, UNKNOWN_TOPIC_OR_PARTITION | The topic is deleted, or new to this broker. |
/// | GROUP_AUTHORIZATION_FAILED, TOPIC_AUTHORIZATION_FAILED | The client may not read it. |
pub(crate) fn check(code: i16) -> Result<(), BrokerError> {
    ErrorTable::new(ApiKey::ShareFetch).actions(action).check(code)
}

fn action(error: ResponseError) -> Option<ErrorAction> {
    match error {
        // The broker has dropped the session, or has counted its requests differently.
        ShareSessionNotFound | InvalidShareSessionEpoch => Some(ErrorAction::ResetSession),
        _ => None,
    }
}
