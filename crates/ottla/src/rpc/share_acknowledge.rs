//! ShareAcknowledge: telling a leader what became of records that a member acquired (KIP-932).
//!
//! It belongs to the share session that acquired them, and takes that session's next epoch. It
//! cannot open a session. With epoch -1 it closes one, which releases all that is still acquired.
//!
//! | Version | Adds |
//! |---|---|
//! | 1 | the first stable version, in Kafka 4.1 |
//! | 2 | renewing a lock (KIP-1222) |

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::ResponseError::{self, InvalidShareSessionEpoch, ShareSessionNotFound};
use ottla_wire::messages::share_acknowledge_request::{
    self, AcknowledgePartition, AcknowledgeTopic,
};
use ottla_wire::messages::{ApiKey, ShareAcknowledgeRequest, ShareAcknowledgeResponse};
use ottla_wire::newer::{ACQUISITION_LOCK_TIMEOUT_MS, IS_RENEW_ACK};
use ottla_wire::{Uuid, text};

use super::share_fetch::TopicIdPartition;
use crate::error::{BrokerError, Error, ErrorAction, ErrorTable, Result};

/// The epoch of the request that closes a share session.
pub(crate) const FINAL_EPOCH: i32 = -1;
pub(crate) const FIRST_WITH_RENEWAL: i16 = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum AcknowledgeType {
    /// The offset holds no record: it was compacted away, or is a transaction marker.
    Gap = 0,
    Accept = 1,
    /// The record is to be delivered again.
    Release = 2,
    /// The record cannot be processed, and is not to be delivered again.
    Reject = 3,
    /// The record is still being processed, so its lock is to start afresh.
    Renew = 4,
}

/// Consecutive offsets that are acknowledged in the same way.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct AcknowledgementBatch {
    pub(crate) first_offset: i64,
    pub(crate) last_offset: i64,
    pub(crate) kind: AcknowledgeType,
}

pub(crate) type Acknowledgements = BTreeMap<TopicIdPartition, Vec<AcknowledgementBatch>>;

#[derive(Default)]
pub(crate) struct Response {
    /// The partitions whose acknowledgements were refused, and why.
    pub(crate) errors: BTreeMap<TopicIdPartition, Error>,
    /// How long a renewed lock lasts.
    pub(crate) lock_duration: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct Params {
    pub(crate) session_epoch: i32,
    /// A broker refuses a partition's batches unless they ascend and do not overlap.
    pub(crate) acknowledgements: Acknowledgements,
}

pub(crate) fn request(group: &str, member_id: &str, params: &Params) -> ShareAcknowledgeRequest {
    let mut by_topic_id = BTreeMap::<Uuid, Vec<AcknowledgePartition>>::new();
    for (id, batches) in &params.acknowledgements {
        debug_assert!(batches.is_sorted_by(|a, b| a.last_offset < b.first_offset));
        let partition = AcknowledgePartition::default()
            .with_partition_index(id.partition)
            .with_acknowledgement_batches(batches.iter().map(batch_on_wire).collect());
        by_topic_id.entry(id.topic_id).or_default().push(partition);
    }
    let topics = by_topic_id.into_iter().map(|(topic_id, partitions)| {
        AcknowledgeTopic::default().with_topic_id(topic_id).with_partitions(partitions)
    });
    let mut request = ShareAcknowledgeRequest::default();
    if params.acknowledgements.values().flatten().any(|batch| batch.kind == AcknowledgeType::Renew)
    {
        IS_RENEW_ACK.set(&mut request.unknown_tagged_fields, &[1]);
    }
    request
        .with_group_id(Some(text(group)))
        .with_member_id(Some(text(member_id)))
        .with_share_session_epoch(params.session_epoch)
        .with_topics(topics.collect())
}

fn batch_on_wire(batch: &AcknowledgementBatch) -> share_acknowledge_request::AcknowledgementBatch {
    // The list has either a type for each offset, or a single type for all of them.
    share_acknowledge_request::AcknowledgementBatch::default()
        .with_first_offset(batch.first_offset)
        .with_last_offset(batch.last_offset)
        .with_acknowledge_types(vec![batch.kind as i8])
}

/// It fails if the whole request was refused.
pub(crate) fn parse(response: &ShareAcknowledgeResponse) -> Result<Response> {
    if let Err(error) = check(response.error_code) {
        return Err(Error::from_broker(error, response.error_message.as_deref()));
    }
    let mut errors = BTreeMap::new();
    for topic in &response.responses {
        for data in &topic.partitions {
            let id = TopicIdPartition { topic_id: topic.topic_id, partition: data.partition_index };
            if let Err(error) = check(data.error_code) {
                errors.insert(id, Error::from_broker(error, data.error_message.as_deref()));
            }
        }
    }
    let millis =
        ACQUISITION_LOCK_TIMEOUT_MS.get(&response.unknown_tagged_fields).map(i32::from_be_bytes);
    Ok(Response {
        errors,
        lock_duration: millis.map(|millis| Duration::from_millis(millis.max(0) as u64)),
    })
}

/// The common codes that this API returns:
///
/// | Code | Meaning |
/// |---|---|
/// | INVALID_RECORD_STATE | A record is not acquired by this member, as when its lock has ended. |
/// | NOT_LEADER_OR_FOLLOWER | The partition has moved, and its locks are gone. |
/// | COORDINATOR_NOT_AVAILABLE | The leader could not store the result with the share coordinator. |
pub(crate) fn check(code: i16) -> Result<(), BrokerError> {
    ErrorTable::new(ApiKey::ShareAcknowledge).actions(action).check(code)
}

fn action(error: ResponseError) -> Option<ErrorAction> {
    match error {
        // The broker has dropped the session, or has counted its requests differently.
        ShareSessionNotFound | InvalidShareSessionEpoch => Some(ErrorAction::ResetSession),
        _ => None,
    }
}
