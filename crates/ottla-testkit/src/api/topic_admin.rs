//! Growing topics, trimming their logs, and reading their settings back.

use ottla_wire::ResponseError::*;
use ottla_wire::messages::*;
use ottla_wire::text;

use super::metadata::MAX_PARTITIONS;
use super::{Call, code};
use crate::state::State;

/// The type of resource, and the source of a value, that stand for a topic.
const TOPIC_RESOURCE: i8 = 2;
const TOPIC_SOURCE: i8 = 1;

pub(super) fn grow(
    state: &mut State,
    call: &Call<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let results = request.topics.into_iter().map(|asked| {
        let outcome = call.admit().and_then(|()| {
            let has = state
                .topics
                .get(asked.name.as_str())
                .ok_or(UnknownTopicOrPartition)?
                .partitions
                .len();
            (has as i32 + 1..=MAX_PARTITIONS)
                .contains(&asked.count)
                .then_some(())
                .ok_or(InvalidPartitions)
        });
        if outcome.is_ok() && !request.validate_only {
            state.ensure_topic(&asked.name, asked.count as usize);
        }
        let result = create_partitions_response::CreatePartitionsTopicResult::default();
        result.with_name(asked.name).with_error_code(code(&outcome))
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

pub(super) fn delete_records(
    state: &mut State,
    call: &Call<'_>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    use delete_records_response::*;
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let start =
                call.led(state, &topic.name, asked.partition_index, -1).and_then(|partition| {
                    let (log, offset) = (&mut partition.log, asked.offset);
                    (-1..=log.end).contains(&offset).then_some(()).ok_or(OffsetOutOfRange)?;
                    log.start = if offset < 0 { log.end } else { offset.max(log.start) };
                    Ok(log.start)
                });
            let result =
                DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            result.with_low_watermark(start.unwrap_or(-1)).with_error_code(code(&start))
        });
        DeleteRecordsTopicResult::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

/// Only topics are described, and only with the settings that they were created with.
pub(super) fn describe_configs(
    state: &mut State,
    call: &Call<'_>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    use describe_configs_response::*;
    let results = request.resources.into_iter().map(|asked| {
        let topic = call.admit().and_then(|()| match asked.resource_type {
            TOPIC_RESOURCE => {
                state.topics.get(asked.resource_name.as_str()).ok_or(UnknownTopicOrPartition)
            }
            _ => Err(InvalidRequest),
        });
        let configs = topic.iter().flat_map(|topic| &topic.configs).map(|(name, value)| {
            let entry = DescribeConfigsResourceResult::default().with_config_source(TOPIC_SOURCE);
            entry.with_name(text(name)).with_value(Some(text(value)))
        });
        let result = DescribeConfigsResult::default()
            .with_error_code(code(&topic))
            .with_configs(configs.collect());
        result.with_resource_type(asked.resource_type).with_resource_name(asked.resource_name)
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}
