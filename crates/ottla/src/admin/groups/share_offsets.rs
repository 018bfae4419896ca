//! The offsets of share groups (KIP-932).
//!
//! A share group has no committed offset. What stands in for it is each partition's start offset:
//! the first record that the group has not finished with.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use ottla_wire::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use ottla_wire::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use ottla_wire::messages::{
    AlterShareGroupOffsetsRequest, ApiKey, DeleteShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequest,
};
use ottla_wire::newer::LAG;
use ottla_wire::text;

use crate::admin::call::AdminConnection;
use crate::admin::response::{check, missing_from_response, only_entry};
use crate::error::Result;
use crate::types::{Gather, TopicPartition, by_topic, known};

/// Each start offset, with the number of unfinished records if the broker counts them.
pub(super) async fn describe(
    connection: &AdminConnection,
    group: &str,
) -> Result<BTreeMap<TopicPartition, (i64, Option<i64>)>> {
    const API: ApiKey = ApiKey::DescribeShareGroupOffsets;
    let entry = DescribeShareGroupOffsetsRequestGroup::default()
        .with_group_id(text(group))
        .with_topics(None);
    let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![entry]);
    let response = only_entry(connection.send(request).await?.groups)?;
    check(API, response.error_code, &response.error_message)?;

    let mut offsets = BTreeMap::new();
    for topic in &response.topics {
        for entry in &topic.partitions {
            check(API, entry.error_code, &entry.error_message)?;
            if let Some(offset) = known(entry.start_offset) {
                let partition =
                    TopicPartition::new(topic.topic_name.as_str(), entry.partition_index);
                let lag = LAG.get(&entry.unknown_tagged_fields).map(i64::from_be_bytes);
                offsets.insert(partition, (offset, lag.and_then(known)));
            }
        }
    }
    Ok(offsets)
}

pub(super) async fn alter(
    connection: &AdminConnection,
    group: &str,
    offsets: &[(TopicPartition, i64)],
) -> Result<BTreeMap<TopicPartition, Result<()>>> {
    const API: ApiKey = ApiKey::AlterShareGroupOffsets;
    let mut entries = Vec::new();
    for (partition, offset) in offsets {
        let entry = AlterShareGroupOffsetsRequestPartition::default()
            .with_partition_index(partition.partition)
            .with_start_offset(*offset);
        entries.push((partition, entry));
    }
    let mut topics = Vec::new();
    for (name, partitions) in by_topic(entries) {
        let topic = AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(text(name))
            .with_partitions(partitions);
        topics.push(topic);
    }
    let request =
        AlterShareGroupOffsetsRequest::default().with_group_id(text(group)).with_topics(topics);
    let response = connection.send(request).await?;
    check(API, response.error_code, &response.error_message)?;

    let mut results = BTreeMap::new();
    for topic in &response.responses {
        for entry in &topic.partitions {
            let partition = TopicPartition::new(topic.topic_name.as_str(), entry.partition_index);
            results.insert(partition, check(API, entry.error_code, &entry.error_message));
        }
    }
    Ok(results)
}

/// The request names whole topics, so each partition gets the result of its topic.
pub(super) async fn delete(
    connection: &AdminConnection,
    group: &str,
    partitions: &[TopicPartition],
) -> Result<Vec<Result<()>>> {
    const API: ApiKey = ApiKey::DeleteShareGroupOffsets;
    let names: BTreeSet<_> = partitions.iter().map(TopicPartition::topic).gather();
    let mut topics = Vec::new();
    for name in names {
        topics.push(DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(text(name)));
    }
    let request =
        DeleteShareGroupOffsetsRequest::default().with_group_id(text(group)).with_topics(topics);
    let response = connection.send(request).await?;
    check(API, response.error_code, &response.error_message)?;

    let mut results = Vec::new();
    for partition in partitions {
        let topic =
            response.responses.iter().find(|topic| topic.topic_name.as_str() == partition.topic());
        results.push(match topic {
            Some(topic) => check(API, topic.error_code, &topic.error_message),
            None => Err(missing_from_response()),
        });
    }
    Ok(results)
}
