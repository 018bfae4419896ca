//! Offsets in logs: ListOffsets and DeleteRecords (KIP-107). Both go to each partition's leader.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use ottla_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_wire::messages::{ApiKey, BrokerId, DeleteRecordsRequest, ListOffsetsRequest};
use ottla_wire::text;

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::handle::partition_items;
use super::response::{check_code, in_order, missing_from_response};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{EARLIEST, LATEST, Position, TopicPartition, by_topic, known};

/// The replica id by which a request says that it comes from a client, and not from a follower.
const CLIENT_REPLICA_ID: BrokerId = BrokerId(-1);

// Isolation levels.
const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;

/// A place in a log that only its leader can tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "OffsetSpec")]
pub enum LogMark {
    /// The record with the latest timestamp (KIP-734), from Kafka 3.0.
    MaxTimestamp,
    /// The oldest record on the leader's own disk (KIP-405), from Kafka 3.5.
    EarliestLocal,
    /// The newest record in tiered storage (KIP-1005), from Kafka 3.9.
    LatestTiered,
    /// The oldest record that has yet to be copied there (KIP-1023), from Kafka 4.2.
    EarliestPendingUpload,
}

impl LogMark {
    /// The timestamp that stands for it, the first version of ListOffsets that knows that, and its release.
    fn on_wire(self) -> (i64, i16, &'static str) {
        match self {
            Self::MaxTimestamp => (-3, 7, "3.0"),
            Self::EarliestLocal => (-4, 8, "3.5"),
            Self::LatestTiered => (-5, 9, "3.9"),
            Self::EarliestPendingUpload => (-6, 11, "4.2"),
        }
    }
}

/// Offsets in logs.
impl Admin {
    /// The offset of that mark in each partition. It is `None` if there is no such record.
    pub async fn list_marks(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
        mark: LogMark,
    ) -> Outcomes<TopicPartition, Option<i64>> {
        let call = |partition: &TopicPartition| {
            AdminCall::new(
                Target::Leader(partition.clone()),
                format!("find {mark:?} in {partition}"),
            )
        };
        let send = |connection, partitions| find_marks(connection, partitions, mark);
        self.runner
            .batched(CallKind::Read, partitions.into_iter().map(Into::into).collect(), call, send)
            .await
    }

    /// The offset that each position stands for now. `Latest` is the high watermark, a time after
    /// the last record gives that too, and an offset outside the log gives its nearer end.
    /// `Committed` is an error here: see [`group_offsets`](Self::group_offsets).
    #[doc(alias = "listOffsets", alias = "fetch_watermarks", alias = "offsetsForTimes")]
    pub async fn list_offsets(
        &self,
        positions: impl IntoIterator<Item = (impl Into<TopicPartition>, Position)>,
    ) -> Outcomes<TopicPartition, i64> {
        self.resolve(partition_items(positions), READ_UNCOMMITTED).await
    }

    /// The same, as a consumer under read_committed sees the log. It ends at the last stable offset,
    /// which is where the oldest open transaction begins.
    pub async fn list_stable_offsets(
        &self,
        positions: impl IntoIterator<Item = (impl Into<TopicPartition>, Position)>,
    ) -> Outcomes<TopicPartition, i64> {
        self.resolve(partition_items(positions), READ_COMMITTED).await
    }

    async fn resolve(
        &self,
        items: Vec<(TopicPartition, Position)>,
        isolation: i8,
    ) -> Outcomes<TopicPartition, i64> {
        let wall_ms = self.runner.runtime().wall_ms();
        let items =
            items.into_iter().map(|(name, position)| (name, position.at_time(wall_ms))).collect();
        let call = |(partition, _): &(TopicPartition, Position)| {
            let description = format!("list the offsets of {partition}");
            AdminCall::new(Target::Leader(partition.clone()), description)
        };
        let send = |connection, items| resolve_positions(connection, items, isolation);
        let outcomes = self.runner.batched(CallKind::Read, items, call, send).await;
        outcomes.map_keys(|(partition, _)| partition)
    }

    /// Deletes the records before each offset, and gives each log's new start.
    #[doc(alias = "deleteRecords")]
    pub async fn delete_records(
        &self,
        before: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Outcomes<TopicPartition, i64> {
        let call = |(partition, _): &(TopicPartition, i64)| {
            let description = format!("delete records of {partition}");
            AdminCall::new(Target::Leader(partition.clone()), description)
        };
        let items = partition_items(before);
        let outcomes = self.runner.batched(CallKind::Change, items, call, delete_before).await;
        outcomes.map_keys(|(partition, _)| partition)
    }
}

async fn find_marks(
    connection: AdminConnection,
    partitions: Vec<TopicPartition>,
    mark: LogMark,
) -> Result<Vec<Result<Option<i64>>>> {
    let (timestamp, first_version, release) = mark.on_wire();
    if connection.version::<ListOffsetsRequest>()? < first_version {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!("that needs Kafka {release} or later"),
        ));
    }
    let lookups = partitions.iter().enumerate().map(|(index, partition)| Lookup {
        index,
        partition,
        timestamp,
    });
    let offsets = look_up(&connection, lookups.collect(), READ_UNCOMMITTED).await?;
    Ok(offsets.into_values().map(|offset| offset.map(known)).collect())
}

async fn resolve_positions(
    connection: AdminConnection,
    items: Vec<(TopicPartition, Position)>,
    isolation: i8,
) -> Result<Vec<Result<i64>>> {
    let mut start_lookups = Vec::new();
    let mut time_lookups = Vec::new();
    let mut end_lookups = Vec::new();
    for (index, (partition, position)) in items.iter().enumerate() {
        if *position != Position::Latest {
            start_lookups.push(Lookup { index, partition, timestamp: EARLIEST });
        }
        if let Position::Timestamp(timestamp @ 0..) = *position {
            time_lookups.push(Lookup { index, partition, timestamp });
        }
        if *position != Position::Earliest {
            end_lookups.push(Lookup { index, partition, timestamp: LATEST });
        }
    }
    // Both ends of a log only move forward. The start is read first, so it cannot be past the end.
    let mut starts = look_up(&connection, start_lookups, isolation).await?;
    let mut times = look_up(&connection, time_lookups, isolation).await?;
    let mut ends = look_up(&connection, end_lookups, isolation).await?;

    let mut offsets = Vec::new();
    for (index, (_, position)) in items.iter().enumerate() {
        let found = Found {
            start: starts.remove(&index),
            at_time: times.remove(&index),
            end: ends.remove(&index),
        };
        offsets.push(found.offset_of(*position));
    }
    Ok(offsets)
}

/// One entry of a ListOffsets request, for the item at `index`.
struct Lookup<'a> {
    index: usize,
    partition: &'a TopicPartition,
    timestamp: i64,
}

/// The results of one item's lookups. Those that its position does not need are `None`.
struct Found {
    start: Option<Result<i64>>,
    at_time: Option<Result<i64>>,
    end: Option<Result<i64>>,
}

impl Found {
    fn offset_of(self, position: Position) -> Result<i64> {
        position.check().map_err(Error::invalid)?;
        let start = self.start.transpose()?;
        let end = self.end.transpose()?;
        match (position, start, end) {
            (Position::Earliest, Some(start), _) => Ok(start),
            (Position::Latest, _, Some(end)) => Ok(end),
            (Position::Timestamp(_), _, Some(end)) => {
                // The offset is -1 if no record is as late as the timestamp.
                let offset = self.at_time.transpose()?.and_then(known);
                Ok(offset.unwrap_or(end))
            }
            (Position::Offset(offset), Some(start), Some(end)) => Ok(offset.min(end).max(start)),
            (Position::FromEnd(count), Some(start), Some(end)) => {
                Ok(end.saturating_sub_unsigned(count).max(start))
            }
            (Position::Committed, ..) => Err(Error::invalid("only a group has a committed offset")),
            _ => Err(missing_from_response()),
        }
    }
}

/// Gives the result of each lookup, by the index of its item.
async fn look_up(
    connection: &AdminConnection,
    mut lookups: Vec<Lookup<'_>>,
    isolation: i8,
) -> Result<BTreeMap<usize, Result<i64>>> {
    let mut results = BTreeMap::new();
    while !lookups.is_empty() {
        // A broker refuses a partition that one request names twice, with INVALID_REQUEST. So the
        // repeats wait for the next request.
        let mut seen = BTreeSet::new();
        let batch: Vec<_> =
            lookups.extract_if(.., |lookup| seen.insert(lookup.partition)).collect();
        let request = list_offsets_request(&batch).with_isolation_level(isolation);
        let response = connection.send(request).await?;

        let mut offsets = BTreeMap::new();
        for topic in &response.topics {
            for entry in &topic.partitions {
                let partition = TopicPartition::new(topic.name.as_str(), entry.partition_index);
                let result = check_code(ApiKey::ListOffsets, entry.error_code);
                offsets.insert(partition, result.map(|()| entry.offset));
            }
        }
        for lookup in batch {
            let offset = offsets.remove(lookup.partition);
            results.insert(lookup.index, offset.unwrap_or_else(|| Err(missing_from_response())));
        }
    }
    Ok(results)
}

fn list_offsets_request(lookups: &[Lookup<'_>]) -> ListOffsetsRequest {
    let mut entries = Vec::new();
    for lookup in lookups {
        let entry = ListOffsetsPartition::default()
            .with_partition_index(lookup.partition.partition)
            .with_timestamp(lookup.timestamp);
        entries.push((lookup.partition, entry));
    }
    let mut topics = Vec::new();
    for (name, partitions) in by_topic(entries) {
        topics.push(ListOffsetsTopic::default().with_name(text(name)).with_partitions(partitions));
    }
    ListOffsetsRequest::default().with_replica_id(CLIENT_REPLICA_ID).with_topics(topics)
}

async fn delete_before(
    connection: AdminConnection,
    items: Vec<(TopicPartition, i64)>,
) -> Result<Vec<Result<i64>>> {
    let mut entries = Vec::new();
    for (partition, offset) in &items {
        // To a broker -1 means the high watermark. A slip in the caller's arithmetic must not
        // delete every record.
        let entry = DeleteRecordsPartition::default()
            .with_partition_index(partition.partition)
            .with_offset(0.max(*offset));
        entries.push((partition, entry));
    }
    let mut topics = Vec::new();
    for (name, partitions) in by_topic(entries) {
        topics
            .push(DeleteRecordsTopic::default().with_name(text(name)).with_partitions(partitions));
    }
    let request = DeleteRecordsRequest::default()
        .with_topics(topics)
        .with_timeout_ms(connection.timeout_ms());
    let response = connection.send(request).await?;

    let mut results = BTreeMap::new();
    for topic in &response.topics {
        for entry in &topic.partitions {
            let partition = TopicPartition::new(topic.name.as_str(), entry.partition_index);
            let result = check_code(ApiKey::DeleteRecords, entry.error_code);
            results.insert(partition, result.map(|()| entry.low_watermark));
        }
    }
    Ok(in_order(items.into_iter().map(|(partition, _)| partition), results))
}
