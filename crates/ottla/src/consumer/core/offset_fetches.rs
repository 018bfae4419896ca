//! Reading committed offsets back, from the coordinator or from the application's store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::partitions::{Partitions, left_out};
use super::position::{NextRequest, RequestTag};
use super::start;
use crate::backoff::Backoff;
use crate::cluster::Snapshot;
use crate::consumer::buffer::PartitionQueue;
use crate::consumer::offset_metadata::OffsetMetadata;
use crate::error::{Error, Result};
use crate::group::offsets::OffsetsToFetch;
use crate::rpc::offset_commit::Commit;
use crate::rpc::offset_fetch::CommittedOffsets;
use crate::types::{Assignment, Gather, TopicPartition};

/// The most siblings that are inferred from a partition's index, which a faulty leader may have made up.
const MAX_INFERRED_SIBLINGS: i32 = 1000;

pub(super) struct OffsetFetches {
    /// The partitions that are being read back, with the tag of those whose positions wait for that.
    in_flight: Option<(RequestTag, Vec<Arc<PartitionQueue>>)>,
    /// After a failure, the back-off of those that are read only for their metadata.
    pub(super) not_before: Option<Instant>,
    backoff: Backoff,
}

impl OffsetFetches {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self { in_flight: None, not_before: None, backoff }
    }

    /// The partitions whose commits are to be read now.
    pub(super) fn due(&self, now: Instant, partitions: &Partitions) -> Assignment {
        let mut due = Assignment::new();
        for (name, partition) in &partitions.owned {
            let is_due = if partition.position.next_request() == Some(NextRequest::OffsetFetch) {
                partition.position.ready_request(now).is_some()
            } else {
                !partition.commit.was_read && self.not_before.is_none_or(|at| at <= now)
            };
            if is_due {
                due.insert(name.clone());
            }
        }
        due
    }

    /// Marks `names` as being read, and gives the request for that.
    pub(super) fn begin(
        &mut self,
        names: Assignment,
        partitions: &mut Partitions,
        snapshot: &Snapshot,
    ) -> OffsetsToFetch {
        let needs_position = |name: &&TopicPartition| {
            partitions.owned[*name].position.next_request() == Some(NextRequest::OffsetFetch)
        };
        let waiting: Vec<_> = names.iter().filter(needs_position).collect();
        self.in_flight = Some((partitions.on_sent(waiting), partitions.queues(&names)));

        let siblings = if partitions.buffer.settings.start.follows_the_end() {
            siblings_of(&names, snapshot)
        } else {
            Assignment::new()
        };
        // A topic that is gone is requested by name, which gives no error.
        let id = |topic| snapshot.topics.get(topic).filter(|found| !found.is_absent())?.id;
        let ids = names.iter().map(|name| (name.topic.clone(), id(name.topic()))).gather();
        OffsetsToFetch { names, siblings, ids }
    }

    pub(super) fn on_response(
        &mut self,
        now: Instant,
        response: &Result<CommittedOffsets>,
        partitions: &mut Partitions,
    ) {
        let Some((tag, queues)) = self.in_flight.take() else { return };
        if let Ok(offsets) = response {
            let origins = least_origins(offsets);
            partitions.note_origins(|topic| origins.get(topic).copied());
        }

        let mut failure = None;
        for queue in queues {
            let Some(partition) = partitions.still_owned(&queue.name, queue.id) else { continue };
            match commit_of(response, &queue.name) {
                Ok(commit) => start::on_commit_metadata(partition, commit),
                Err(error) => failure = Some(error),
            }
        }
        self.not_before = failure.map(|error| now + self.backoff.after(error.broker_error()));
        if self.not_before.is_none() {
            self.backoff.reset();
        }

        partitions.on_response(now, tag, |partition| {
            let commit = commit_of(response, &partition.queue.name)?;
            start::on_committed_offset(partition, commit);
            Ok(())
        });
    }
}

fn commit_of<'a>(
    response: &'a Result<CommittedOffsets>,
    name: &TopicPartition,
) -> Result<Option<&'a Commit>> {
    match response.as_ref().map_err(Error::clone)?.get(name) {
        Some(Ok(commit)) => Ok(commit.as_ref()),
        Some(Err(broker_error)) => Err(Error::from(*broker_error)),
        None => Err(left_out()),
    }
}

/// For each topic, the smallest partition count that the metadata of its commits records.
fn least_origins(offsets: &CommittedOffsets) -> BTreeMap<&str, i32> {
    let mut origins = BTreeMap::new();
    for (name, result) in offsets {
        if let Ok(Some(commit)) = result
            && let Some(origin) = OffsetMetadata::read(&commit.metadata).origin
        {
            let least = origins.entry(name.topic()).or_insert(origin);
            *least = origin.min(*least);
        }
    }
    origins
}

/// The other partitions of the same topics. Only their commits can tell whether a partition without
/// one was added after the group began to read.
fn siblings_of(names: &Assignment, snapshot: &Snapshot) -> Assignment {
    let last_indexes: BTreeMap<_, _> =
        names.iter().map(|name| (&name.topic, name.partition)).gather();
    let mut siblings = Assignment::new();
    for (topic, last_index) in last_indexes {
        // The metadata may not have the topic yet.
        let count =
            (snapshot.partition_count(topic) as i32).max(last_index.min(MAX_INFERRED_SIBLINGS));
        siblings.extend((0..count).map(|index| TopicPartition::sharing(topic, index)));
    }
    &siblings - names
}
