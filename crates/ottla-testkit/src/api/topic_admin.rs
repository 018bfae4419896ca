//! Growing topics, trimming their logs, and their settings.

use ottla_wire::ResponseError::{self, *};
use ottla_wire::messages::*;
use ottla_wire::text;

use super::metadata::MAX_PARTITIONS;
use super::{Call, code};
use crate::authorizer::Resource;
use crate::state::State;

/// The type of resource, and the source of a value, that stand for a topic.
pub(super) const TOPIC_RESOURCE: i8 = 2;
const TOPIC_SOURCE: i8 = 1;
/// The operations of IncrementalAlterConfigs.
const SET: i8 = 0;
const DELETE: i8 = 1;

pub(super) fn grow(
    state: &mut State,
    call: &Call<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let results = request.topics.into_iter().map(|asked| {
        let outcome = call.admit_to(state, Resource::Topic, &asked.name).and_then(|()| {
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
            let config = state.topics.get(topic.name.as_str()).map(|topic| &topic.config);
            let only_compacts = config.is_some_and(|config| config.compacts && !config.deletes);
            let start =
                call.led(state, &topic.name, asked.partition_index, -1).and_then(|partition| {
                    if only_compacts {
                        return Err(PolicyViolation);
                    }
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

/// Only topics are described, and only with the settings that they were given.
pub(super) fn describe_configs(
    state: &mut State,
    call: &Call<'_>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    use describe_configs_response::*;
    let results = request.resources.into_iter().map(|asked| {
        let topic =
            call.admit_to(state, Resource::Topic, &asked.resource_name).and_then(|()| match asked
                .resource_type
            {
                TOPIC_RESOURCE => {
                    state.topics.get(asked.resource_name.as_str()).ok_or(UnknownTopicOrPartition)
                }
                _ => Err(InvalidRequest),
            });
        let configs = topic.iter().flat_map(|topic| &topic.config.given).map(|(name, value)| {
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

/// Sets or deletes some of a topic's settings: all of them, or none.
pub(super) fn alter_configs(
    state: &mut State,
    resource: &incremental_alter_configs_request::AlterConfigsResource,
    validate_only: bool,
) -> Result<(), ResponseError> {
    let topic = state.topics.get_mut(resource.resource_name.as_str());
    let topic = topic.ok_or(UnknownTopicOrPartition)?;
    let mut config = topic.config.clone();
    for change in &resource.configs {
        config = match (change.config_operation, change.value.as_deref()) {
            (SET, Some(value)) => config.with(&change.name, Some(value))?,
            (DELETE, _) => config.with(&change.name, None)?,
            _ => return Err(InvalidRequest),
        };
    }
    if !validate_only {
        topic.config = config;
    }
    Ok(())
}
