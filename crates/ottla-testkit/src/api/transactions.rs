//! The requests of transactions, under KIP-890 and before it.

use std::time::Duration;

use ottla_wire::ResponseError::{self, *};
use ottla_wire::messages::add_partitions_to_txn_response::*;
use ottla_wire::messages::txn_offset_commit_response::*;
use ottla_wire::messages::*;

use super::{Call, code};
use crate::authorizer::{CLUSTER_NAME, Operation, Resource};
use crate::group::Committed;
use crate::state::State;
use crate::transaction::Producer;

/// From this version EndTxn and TxnOffsetCommit speak KIP-890.
const FIRST_OF_V2: i16 = 5;
/// A broker's default for `transaction.max.timeout.ms`.
const LONGEST_MS: i32 = 900_000;

fn coordinates(state: &State, call: &Call<'_>, id: &str) -> Result<(), ResponseError> {
    call.admit_to(state, Resource::TransactionalId, id)?;
    (state.transaction_coordinator(id) == Some(call.broker)).then_some(()).ok_or(NotCoordinator)
}

/// Since Kafka 2.8 it is enough to be allowed to write to any topic (KIP-679).
fn may_write_idempotently(state: &State, call: &Call<'_>) -> bool {
    call.may(state, Operation::IdempotentWrite, Resource::Cluster, CLUSTER_NAME)
        || state
            .authorizer
            .iter()
            .any(|acls| acls.allows_any(call.principal, Operation::Write, Resource::Topic))
}

pub(super) fn init_producer_id(
    state: &mut State,
    call: &Call<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let claimed = Some((request.producer_id.0, request.producer_epoch)).filter(|own| own.0 >= 0);
    let outcome = call.admit().and_then(|()| {
        match (&request.transactional_id, request.transaction_timeout_ms) {
            (None, _) if !may_write_idempotently(state, call) => Err(ClusterAuthorizationFailed),
            (None, _) => Ok((state.next_id().into(), 0)),
            (Some(id), timeout @ 1..=LONGEST_MS) => {
                coordinates(state, call, id)?;
                state.init_transactions(id, claimed, Duration::from_millis(timeout as u64))
            }
            _ => Err(InvalidTransactionTimeout),
        }
    });
    let (id, epoch) = outcome.unwrap_or((-1, -1));
    let response = InitProducerIdResponse::default().with_error_code(code(&outcome));
    response.with_producer_id(id.into()).with_producer_epoch(epoch)
}

pub(super) fn add_partitions(
    state: &mut State,
    call: &Call<'_>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let (id, topics) = (&request.v3_and_below_transactional_id, &request.v3_and_below_topics);
    let producer = (request.v3_and_below_producer_id.0, request.v3_and_below_producer_epoch);
    let wanted =
        topics.iter().flat_map(|t| t.partitions.iter().map(|&at| (t.name.to_string(), at)));
    let outcome = coordinates(state, call, id).and_then(|()| {
        topics.iter().try_for_each(|topic| call.admit_to(state, Resource::Topic, &topic.name))?;
        let injected = topics.iter().find_map(|topic| state.topic_errors.get(topic.name.as_str()));
        if let Some(error) = injected.and_then(|&code| ResponseError::try_from_code(code)) {
            return Err(error);
        }
        let exist = wanted.clone().all(|(topic, index)| state.partition(&topic, index).is_some());
        exist.then_some(()).ok_or(UnknownTopicOrPartition)?;
        state.transactor(id, producer).map(|own| own.open(false).partitions.extend(wanted))
    });
    let results = topics.iter().map(|topic| {
        let result =
            AddPartitionsToTxnPartitionResult::default().with_partition_error_code(code(&outcome));
        let partitions = topic.partitions.iter().map(|&at| result.clone().with_partition_index(at));
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
}

pub(super) fn add_offsets(
    state: &mut State,
    call: &Call<'_>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let (id, producer) =
        (&request.transactional_id, (request.producer_id.0, request.producer_epoch));
    let admitted =
        coordinates(state, call, id).and(call.admit_to(state, Resource::Group, &request.group_id));
    let outcome = admitted.and_then(|()| state.transactor(id, producer));
    let outcome = outcome.map(|own| own.open(false).groups.insert(request.group_id.to_string()));
    AddOffsetsToTxnResponse::default().with_error_code(code(&outcome))
}

pub(super) fn commit_offsets(
    state: &mut State,
    call: &Call<'_>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let (name, producer) = (&request.group_id, (request.producer_id.0, request.producer_epoch));
    let mut admit = || {
        call.admit_to(state, Resource::TransactionalId, &request.transactional_id)?;
        call.coordinated(state, name)?;
        let own =
            state.transactor(&request.transactional_id, producer).or(Err(InvalidProducerEpoch))?;
        if call.version >= FIRST_OF_V2 {
            own.open(true).groups.insert(name.to_string());
        }
        own.groups.contains(name.as_str()).then_some(()).ok_or(InvalidTxnState)?;
        let who = (&request.member_id, &request.group_instance_id);
        match state.group(name).admit_commit(who, request.generation_id) {
            Err(StaleMemberEpoch) if !call.has_ids_for_names => Err(IllegalGeneration),
            Err(RebalanceInProgress) => Ok(()),
            outcome => outcome,
        }
    };
    let outcome = admit();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let outcome = outcome.and(call.offset_key(state, &topic.name, asked.partition_index));
            if let Ok(key) = outcome.clone() {
                let committed = Committed {
                    offset: asked.committed_offset,
                    leader_epoch: asked.committed_leader_epoch,
                    metadata: asked.committed_metadata.clone(),
                };
                let pending = state.group(name).pending.entry(producer.0).or_default();
                pending.insert(key, committed);
            }
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code(&outcome))
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name.clone())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

pub(super) fn end(state: &mut State, call: &Call<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let (id, producer) =
        (&request.transactional_id, (request.producer_id.0, request.producer_epoch));
    let is_v2 = call.version >= FIRST_OF_V2;
    let outcome = coordinates(state, call, id)
        .and_then(|()| state.end_transaction(id, producer, request.committed, is_v2));
    let (id, epoch) =
        outcome.ok().filter(|_| is_v2 && call.late_error.is_none()).unwrap_or((-1, -1));
    let response =
        EndTxnResponse::default().with_error_code(call.late_error.unwrap_or(code(&outcome)));
    response.with_producer_id(id.into()).with_producer_epoch(epoch)
}

/// A leader asks the coordinator before it appends. From Produce v12 that enrols the partition.
pub(super) fn verify_write(
    state: &mut State,
    call: &Call<'_>,
    id: &str,
    producer: Producer,
    partition: (String, i32),
) -> Result<(), ResponseError> {
    let own = state.transactor(id, producer).or(Err(InvalidProducerEpoch))?;
    if call.version >= 12 {
        own.open(true).partitions.insert(partition.clone());
    }
    own.partitions.contains(&partition).then_some(()).ok_or(InvalidTxnState)
}
