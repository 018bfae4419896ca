//! Produce.

use ottla_wire::batch::RawBatch;
use ottla_wire::messages::produce_request::PartitionProduceData;
use ottla_wire::messages::produce_response::*;
use ottla_wire::messages::*;
use ottla_wire::{ResponseError, WireError};

use super::{Call, leader_hint, topic_name, transactions};
use crate::state::State;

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
            match name.clone().and_then(|name| append(state, call, &name, &data, transactional_id))
            {
                Ok(offset) => match call.late_error {
                    Some(code) => answer.error_code = code,
                    None => answer.base_offset = offset,
                },
                Err(error) => {
                    answer.error_code = error.code();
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

fn append(
    state: &mut State,
    call: &Call<'_>,
    topic: &str,
    data: &PartitionProduceData,
    transactional_id: Option<&str>,
) -> Result<i64, ResponseError> {
    let limit = state.topics.get(topic).map_or(0, |topic| topic.max_batch);
    call.led(state, topic, data.index, -1)?;
    let batch = data.records.as_deref().unwrap_or_default();
    if batch.len() > limit {
        return Err(ResponseError::MessageTooLarge);
    }
    if let (Some(id), Ok(Some(RawBatch { header, .. }))) =
        (transactional_id, RawBatch::split_off(&mut &batch[..]))
    {
        let producer = (header.producer_id, header.producer_epoch);
        transactions::verify_write(state, call, id, producer, (topic.to_owned(), data.index))?;
    }
    call.led(state, topic, data.index, -1)?.log.append(batch)
}
