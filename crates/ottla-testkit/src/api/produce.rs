//! Produce.

use ottla_wire::messages::produce_request::PartitionProduceData;
use ottla_wire::messages::produce_response::*;
use ottla_wire::messages::*;
use ottla_wire::{ResponseError, WireError, text};

use super::{Call, leader_hint, topic_name, transactions};
use crate::authorizer::Resource;
use crate::log::{Rejection, validate};
use crate::release::Release;
use crate::state::State;

const FIRST_WITH_RECORD_ERRORS: i16 = 8;
const FIRST_WITH_HINTS: i16 = 10;

/// Without acknowledgements there is no response, and a failure closes the connection.
pub(super) fn produce(
    state: &mut State,
    call: &Call<'_>,
    request: ProduceRequest,
) -> Result<Option<ProduceResponse>, WireError> {
    let mut response = ProduceResponse::default();
    let transactional_id = request.transactional_id.as_ref().map(|id| id.as_str());
    let mut failed = false;
    for topic in request.topic_data {
        let name = topic_name(state, &topic.name, topic.topic_id);
        let mut answers =
            TopicProduceResponse::default().with_name(topic.name).with_topic_id(topic.topic_id);
        for data in topic.partition_data {
            let mut answer =
                PartitionProduceResponse::default().with_index(data.index).with_base_offset(-1);
            let appended = match &name {
                Ok(name) => append(state, call, name, &data, transactional_id),
                Err(error) => Err((*error).into()),
            };
            match appended {
                Ok(offset) => match call.late_error {
                    Some(code) => answer.error_code = code,
                    None => answer.base_offset = offset,
                },
                Err(rejection) => {
                    let error = rejection.error;
                    explain(&mut answer, rejection, state.release, call.version);
                    let hint = leader_hint(state, name.as_deref().unwrap_or(""), data.index, error);
                    if let Some((id, epoch)) = hint.filter(|_| call.version >= FIRST_WITH_HINTS) {
                        answer.current_leader.leader_id = BrokerId(id);
                        answer.current_leader.leader_epoch = epoch;
                    }
                }
            }
            failed |= answer.error_code != 0;
            answers.partition_responses.push(answer);
        }
        response.responses.push(answers);
    }
    match request.acks {
        0 if failed => Err(WireError::Message("a write without acknowledgement failed".to_owned())),
        0 => Ok(None),
        _ => Ok(Some(response)),
    }
}

fn explain(
    answer: &mut PartitionProduceResponse,
    rejection: Rejection,
    release: Release,
    version: i16,
) {
    let error = match rejection.error {
        // INVALID_RECORD came with KIP-467, in Kafka 2.4.
        ResponseError::InvalidRecord if release == Release::Kafka2_1 => {
            ResponseError::CorruptMessage
        }
        error => error,
    };
    answer.error_code = error.code();
    if version < FIRST_WITH_RECORD_ERRORS || rejection.records.is_empty() {
        return;
    }
    answer.error_message = Some(text(match error {
        ResponseError::InvalidTimestamp => {
            "One or more records have been rejected due to invalid timestamp"
        }
        _ => "One or more records have been rejected",
    }));
    for (index, reason) in rejection.records {
        let named = BatchIndexAndErrorMessage::default().with_batch_index(index);
        answer.record_errors.push(named.with_batch_index_error_message(Some(text(&reason))));
    }
}

fn append(
    state: &mut State,
    call: &Call<'_>,
    topic: &str,
    data: &PartitionProduceData,
    transactional_id: Option<&str>,
) -> Result<i64, Rejection> {
    if let Some(id) = transactional_id {
        call.admit_to(state, Resource::TransactionalId, id)?;
    }
    call.led(state, topic, data.index, -1)?;
    let bytes = data.records.as_deref().unwrap_or_default();
    let config = state.topics[topic].config.clone();
    let batch = validate(bytes, (topic, data.index), &config, state.clock.now_ms())?;
    if let Some(id) = transactional_id {
        let producer = (batch.header.producer_id, batch.header.producer_epoch);
        transactions::verify_write(state, call, id, producer, (topic.to_owned(), data.index))?;
    }
    Ok(call.led(state, topic, data.index, -1)?.log.append(&batch, &config)?)
}
