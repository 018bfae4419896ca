//! Produce: appending a record batch to each of some partitions that one broker leads.
//!
//! With acks=all the leader responds once every in-sync replica has the batch, with acks=1 once it
//! has the batch itself, and with acks=0 never. An idempotent producer numbers its batches, and the
//! leader responds to a resend of any of the last five as it did to the original (KIP-98).
//!
//! | Version | Adds |
//! |---|---|
//! | 3 | record batches with producer ids and sequence numbers, and transactions (KIP-98) |
//! | 7 | zstd (KIP-110) |
//! | 8 | an error for each invalid record (KIP-467) |
//! | 10 | the partition's new leader, with NOT_LEADER_OR_FOLLOWER (KIP-951) |
//! | 12 | a transactional write adds its partition to the transaction (KIP-890) |
//! | 13 | topic ids in place of names (KIP-516) |

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ottla_wire::ResponseError::{self, *};
use ottla_wire::batch::{BatchHeader, Body};
use ottla_wire::frame::RequestHead;
use ottla_wire::messages::produce_response::{NodeEndpoint, PartitionProduceResponse};
use ottla_wire::messages::{ApiKey, ProduceRequest, ProduceResponse};
use ottla_wire::produce::{FIRST_WITH_TOPIC_IDS, Outgoing, Produce};
use ottla_wire::{StrBytes, Uuid, WireError};

use super::api_versions::SupportedVersions;
use super::init_producer_id::IDEMPOTENCE_NEEDS_ACL;
use super::leader_hint::{CurrentLeader, LeaderHint};
use crate::error::{BrokerError, ErrorAction, ErrorTable, Result};
use crate::types::{TopicPartition, known, millis, response_key};

/// By a later version, a transactional producer says that it speaks KIP-890.
const LAST_OF_OLDER_TRANSACTIONS: i16 = 11;

/// What a request says beside its batches.
pub(crate) struct Params<'a> {
    pub(crate) transactional_id: Option<&'a str>,
    pub(crate) acks: i16,
    pub(crate) request_timeout: Duration,
}

#[derive(Debug)]
pub(crate) struct PartitionBatch {
    pub(crate) partition: TopicPartition,
    pub(crate) topic_id: Option<Uuid>,
    pub(crate) header: BatchHeader,
    pub(crate) body: Body,
}

/// What a response says about one batch.
#[derive(Debug)]
pub(crate) enum PartitionResponse {
    Appended(Appended),
    Refused(Box<PartitionError>),
    LeftOut,
}

/// Where a batch was written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Appended {
    pub(crate) partition: i32,
    pub(crate) base_offset: Option<i64>,
    /// The broker's timestamp, if the topic uses `LogAppendTime`.
    pub(crate) append_time: Option<i64>,
}

#[derive(Debug)]
pub(crate) struct PartitionError {
    pub(crate) error: BrokerError,
    pub(crate) message: Option<StrBytes>,
    /// The reason for each invalid record, by its place in the batch.
    pub(crate) invalid_records: BTreeMap<u32, Option<StrBytes>>,
    pub(crate) new_leader: Option<LeaderHint>,
}

/// The versions to use with one broker.
#[derive(Clone, Copy)]
pub(crate) struct Versions {
    newest: i16,
    newest_by_name: Option<i16>,
}

impl Versions {
    pub(crate) fn of(broker: &impl SupportedVersions, is_transaction_v1: bool) -> Result<Self> {
        let cap = if is_transaction_v1 { LAST_OF_OLDER_TRANSACTIONS } else { i16::MAX };
        Ok(Self {
            newest: broker.version_up_to::<ProduceRequest>(cap)?,
            newest_by_name: broker
                .version_up_to::<ProduceRequest>(cap.min(FIRST_WITH_TOPIC_IDS - 1))
                .ok(),
        })
    }

    pub(crate) fn choose(self, batches: &[PartitionBatch]) -> i16 {
        // Some services offer versions that need topic ids, and supply none.
        let lacks_ids = batches.iter().any(|batch| batch.topic_id.is_none());
        match self.newest_by_name {
            Some(by_name) if lacks_ids => by_name,
            _ => self.newest,
        }
    }
}

/// Gives the frame as a list of buffers, into which the bodies of the batches are moved, not copied.
/// The batches of one topic must be next to each other.
pub(crate) fn request(
    head: RequestHead<'_>,
    params: &Params<'_>,
    batches: &mut [PartitionBatch],
) -> Result<Vec<Bytes>, WireError> {
    let batches = batches.iter_mut().map(|batch| {
        let body = std::mem::take(&mut batch.body);
        Outgoing {
            topic: batch.partition.topic(),
            topic_id: batch.topic_id.unwrap_or_default(),
            partition: batch.partition.partition,
            header: batch.header.encode_for_pieces(body.pieces()),
            body,
        }
    });
    let request = Produce {
        transactional_id: params.transactional_id,
        acks: params.acks,
        // The broker's own time-out comes first, so that it can say what held it up.
        timeout_ms: millis(params.request_timeout - params.request_timeout / 10),
        batches: &batches.collect::<Vec<_>>(),
    };
    request.encode(head)
}

/// An entry for each of the request's `batches`, in their order.
pub(crate) fn parse(
    version: i16,
    batches: &[PartitionBatch],
    response: &ProduceResponse,
) -> Vec<PartitionResponse> {
    let by_id = version >= FIRST_WITH_TOPIC_IDS;
    let mut entries = BTreeMap::new();
    for topic in &response.responses {
        for entry in &topic.partition_responses {
            entries.insert(response_key(by_id, &topic.name, topic.topic_id, entry.index), entry);
        }
    }
    let parse_batch = |batch: &PartitionBatch| {
        let TopicPartition { topic, partition } = &batch.partition;
        match entries.get(&response_key(
            by_id,
            topic,
            batch.topic_id.unwrap_or_default(),
            *partition,
        )) {
            Some(entry) => parse_partition(batch, entry, &response.node_endpoints),
            None => PartitionResponse::LeftOut,
        }
    };
    batches.iter().map(parse_batch).collect()
}

fn parse_partition(
    batch: &PartitionBatch,
    entry: &PartitionProduceResponse,
    endpoints: &[NodeEndpoint],
) -> PartitionResponse {
    let Err(error) = check(entry.error_code) else {
        return PartitionResponse::Appended(Appended {
            partition: entry.index,
            base_offset: known(entry.base_offset),
            append_time: known(entry.log_append_time_ms),
        });
    };
    let mut invalid_records = BTreeMap::new();
    for record in &entry.record_errors {
        if (0..batch.header.count).contains(&record.batch_index) {
            invalid_records
                .insert(record.batch_index as u32, record.batch_index_error_message.clone());
        }
    }
    let leader = CurrentLeader::parse(
        entry.current_leader.leader_id.0,
        entry.current_leader.leader_epoch,
        endpoints.iter().map(|broker| (broker.node_id.0, &*broker.host, broker.port)),
    );
    PartitionResponse::Refused(Box::new(PartitionError {
        error,
        message: entry.error_message.clone(),
        invalid_records,
        new_leader: leader.map(|leader| leader.of(&batch.partition, batch.topic_id)),
    }))
}

/// `producer/core/response.rs` decides what each action does to a batch. Besides the codes in this
/// API's own table:
///
/// | Code | Means | Action |
/// |---|---|---|
/// | NOT_LEADER_OR_FOLLOWER | the broker does not lead the partition, or has just stopped | find the leader |
/// | UNKNOWN_TOPIC_OR_PARTITION, UNKNOWN_TOPIC_ID | the topic is new to the broker, deleted or recreated | find the leader |
/// | REQUEST_TIMED_OUT | the followers did not get the batch in time | retry |
/// | TRANSACTION_ABORTABLE, INVALID_TXN_STATE | the partition is not in an open transaction | abort |
/// | TOPIC_AUTHORIZATION_FAILED | Write on the topic is denied | tell the application |
pub(crate) fn check(code: i16) -> Result<(), BrokerError> {
    ErrorTable::new(ApiKey::Produce).actions(action).remedy_hints(remedy_hint).check(code)
}

fn action(error: ResponseError) -> Option<ErrorAction> {
    Some(match error {
        MessageTooLarge | RecordListTooLarge => ErrorAction::Split,
        // Before Kafka 2.4 there is no INVALID_RECORD, and CORRUPT_MESSAGE stands for it.
        InvalidRecord | InvalidTimestamp | CorruptMessage => ErrorAction::DropRecords,
        DuplicateSequenceNumber => ErrorAction::AlreadyWritten,
        OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch => {
            ErrorAction::BumpEpoch
        }
        NotEnoughReplicas | NotEnoughReplicasAfterAppend => ErrorAction::Retry,
        _ => return None,
    })
}

fn remedy_hint(error: ResponseError) -> Option<&'static str> {
    Some(match error {
        ClusterAuthorizationFailed => IDEMPOTENCE_NEEDS_ACL,
        UnsupportedForMessageFormat => {
            "idempotence needs a message.format.version of 0.11 or later: raise the topic's, or set enable.idempotence=false"
        }
        UnsupportedCompressionType => "choose another compression.type",
        InvalidRequiredAcks => "choose another value for acks",
        RecordListTooLarge => "the record exceeds the topic's segment.bytes",
        InvalidTimestamp => {
            "the topic's message.timestamp.*.max.ms limit how far a timestamp may be from the broker's clock"
        }
        CorruptMessage => {
            "before Kafka 2.4, this is also how a compacted topic refuses a record without a key"
        }
        _ => return None,
    })
}

/// Whether a broker may send this code after it has appended the batch. Only codes that are known to
/// come before the append count as certain.
pub(crate) fn may_follow_append(error: BrokerError) -> bool {
    !matches!(
        error.response_error(),
        CorruptMessage
            | MessageTooLarge
            | RecordListTooLarge
            | InvalidRecord
            | InvalidTimestamp
            | InvalidTopicException
            | InvalidRequiredAcks
            | NotEnoughReplicas
            | LeaderNotAvailable
            | TopicAuthorizationFailed
            | ClusterAuthorizationFailed
            | UnsupportedVersion
            | UnsupportedForMessageFormat
            | UnsupportedCompressionType
            | OutOfOrderSequenceNumber
            | UnknownProducerId
            | InvalidProducerEpoch
            | UnknownTopicId
            | PolicyViolation
            | ConcurrentTransactions
            | TransactionAbortable
            | InvalidTxnState
            | InvalidProducerIdMapping
            | TransactionalIdAuthorizationFailed
    )
}
