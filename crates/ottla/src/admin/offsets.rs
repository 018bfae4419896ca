//! Offsets in logs.

use ottla_wire::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use ottla_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_wire::messages::*;

use super::errand::{Contact, Effect, Target, by_partition, check, in_order, named, nested};
use super::{Admin, Outcomes};
use crate::error::{Error, Result};
use crate::types::{EARLIEST, LATEST, Position, TopicPartition, known};

/// Offsets in logs.
impl Admin {
    /// The offset that each position stands for now. `Latest` is the high watermark, a time after
    /// the last record gives that too, and an offset outside the log gives its nearer end.
    /// `Committed` is an error here: see [`group_offsets`](Self::group_offsets).
    pub async fn list_offsets(
        &self,
        positions: impl IntoIterator<Item = (impl Into<TopicPartition>, Position)>,
    ) -> Outcomes<TopicPartition, i64> {
        type Item = (TopicPartition, Position);
        let call = async |contact: Contact, items: Vec<Item>| {
            // The start is read first, so that it cannot have passed the end.
            let starts =
                look_up(&contact, &items, |at| (at != Position::Latest).then_some(EARLIEST))
                    .await?;
            let times = look_up(&contact, &items, |at| {
                if let Position::Timestamp(time @ 0..) = at { Some(time) } else { None }
            })
            .await?;
            let ends = look_up(&contact, &items, |at| (at != Position::Earliest).then_some(LATEST))
                .await?;
            let found = items.iter().zip(starts).zip(times).zip(ends);
            let offsets = found.map(|((((_, position), start), time), end)| {
                position.check().map_err(Error::invalid)?;
                let (start, end) = (start?, end?);
                Ok(match *position {
                    Position::Earliest => start,
                    Position::Latest => end,
                    Position::Timestamp(_) => known(time?).unwrap_or(end),
                    Position::Offset(offset) => offset.min(end).max(start),
                    Position::FromEnd(back) => end.saturating_sub_unsigned(back).max(start),
                    Position::Committed => {
                        Err(Error::invalid("only a group has a committed offset"))?
                    }
                })
            });
            Ok(offsets.collect())
        };
        let errand = |(name, _): &Item| {
            Target::Leader(name.clone()).to(format!("list the offsets of {name}"))
        };
        self.batched(Effect::Reads, named(positions), errand, call).await.keyed(|(name, _)| name)
    }

    /// Deletes the records before each offset, and gives each log's new start.
    pub async fn delete_records(
        &self,
        before: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Outcomes<TopicPartition, i64> {
        type Item = (TopicPartition, i64);
        let call = async |contact: Contact, items: Vec<Item>| {
            // To a broker -1 means everything, which no slip of arithmetic should ask for.
            let entries = items.iter().map(|(name, offset)| {
                (
                    name,
                    DeleteRecordsPartition::default()
                        .with_partition_index(name.partition)
                        .with_offset(0.max(*offset)),
                )
            });
            let request = DeleteRecordsRequest::default().with_topics(nested!(
                DeleteRecordsTopic,
                with_name,
                with_partitions,
                entries
            ));
            let answer = contact.ask(request.with_timeout_ms(contact.timeout_ms())).await?;
            let results =
                by_partition!(answer.topics, name, partitions, partition_index, |entry| {
                    check(ApiKey::DeleteRecords, entry.error_code, &None)
                        .map(|()| entry.low_watermark)
                });
            Ok(in_order(items.into_iter().map(|(name, _)| name), results))
        };
        let errand =
            |(name, _): &Item| Target::Leader(name.clone()).to(format!("delete records of {name}"));
        self.batched(Effect::Changes, named(before), errand, call).await.keyed(|(name, _)| name)
    }
}

/// A result for each item. It is -1 for those of which `time` asks nothing.
async fn look_up(
    contact: &Contact,
    items: &[(TopicPartition, Position)],
    time: fn(Position) -> Option<i64>,
) -> Result<Vec<Result<i64>>> {
    let mut results = vec![Ok(-1); items.len()];
    let mut left: Vec<_> =
        (0..items.len()).filter_map(|at| Some((at, &items[at].0, time(items[at].1)?))).collect();
    // A request may name a partition only once.
    while !left.is_empty() {
        let mut seen = std::collections::BTreeSet::new();
        let asked: Vec<_> = left.extract_if(.., |(_, name, _)| seen.insert(*name)).collect();
        let entries = asked.iter().map(|&(_, name, time)| {
            (
                name,
                ListOffsetsPartition::default()
                    .with_partition_index(name.partition)
                    .with_timestamp(time),
            )
        });
        let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1));
        let answer = contact
            .ask(request.with_topics(nested!(
                ListOffsetsTopic,
                with_name,
                with_partitions,
                entries
            )))
            .await?;
        let found = by_partition!(answer.topics, name, partitions, partition_index, |entry| {
            check(ApiKey::ListOffsets, entry.error_code, &None).map(|()| entry.offset)
        });
        let found = in_order(asked.iter().map(|(_, name, _)| (*name).clone()), found);
        asked.iter().zip(found).for_each(|((at, ..), result)| results[*at] = result);
    }
    Ok(results)
}
