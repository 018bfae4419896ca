//! Keeping one partition in step with what the application does to its queue, and with the metadata.

use super::id_check::IdCheck;
use super::partition::{OwnedPartition, Stored};
use super::position::NextRequest;
use super::{fetch_size, start};
use crate::cluster::Snapshot;
use crate::consumer::buffer::{Restart, fill};
use crate::rpc::metadata::Leader;
use crate::types::Position;

/// `share` is its part of the buffer, if it has a stream of its own.
pub(super) fn follow_queue(partition: &mut OwnedPartition, share: Option<usize>, wall_ms: i64) {
    let changes = fill::take_changes(&partition.queue, share);
    partition.version = changes.version;
    partition.fetch_demand = changes.fetch_demand;
    partition.is_retrying = changes.is_retrying;
    partition.max_bytes =
        fetch_size::partition_max_bytes(partition.settings(), share, partition.largest_batch);
    match changes.restart {
        Some(Restart::Seek(Position::Committed)) if !partition.settings().keeps_offsets() => {
            start::on_committed_offset(partition, None);
        }
        Some(Restart::Seek(position)) => partition.position.on_seek(position.at_time(wall_ms)),
        Some(Restart::Resume { at, not_before }) => {
            start::on_begun(partition, at);
            partition.position.on_resume(at, not_before);
        }
        Some(Restart::Stop) => partition.position.on_stop(),
        None => {}
    }
}

pub(super) fn follow_metadata(partition: &mut OwnedPartition, snapshot: &Snapshot) {
    let index = partition.queue.name.partition;
    let Some(topic) = snapshot.topics.get(partition.queue.name.topic()) else { return };
    let is_found = !topic.partitions.is_empty();
    let mut is_recreated = false;
    if is_found {
        is_recreated = partition.topic_id.zip(topic.id).is_some_and(|(old, new)| old != new);
        partition.topic_id = topic.id;
    }
    // Otherwise a partition that the metadata lacks has just been added.
    let may_be_deleted = !is_found || is_recreated || partition.is_deleted;
    partition.is_deleted = may_be_deleted && index as usize >= topic.partitions.len();
    if is_recreated {
        on_recreated(partition);
    }
    let mut leader = topic.leader(index);
    leader.node = leader.node.filter(|node| snapshot.brokers.contains_key(node));
    partition.position.on_leader(leader);
}

fn on_recreated(partition: &mut OwnedPartition) {
    // If nothing was read under the old id, that id may have been stale all along, and the commit
    // may belong to the new topic. The coordinator knows, since it deletes a topic's offsets with
    // the topic. A store does not.
    let is_in_store =
        partition.settings().has_store && !matches!(partition.commit.stored, Stored::Nothing);
    let may_reload = !partition.start.was_owned_before && !is_in_store;
    let reloads =
        fill::on_recreated(&partition.queue, partition.position_lost(start::RECREATED), may_reload);

    let had_begun = partition.start.began_at.take().is_some();
    partition.start.is_recreated |= had_begun && !reloads;
    partition.start.is_uncommitted = false;
    // Every partition of the new topic has come after the group began to read.
    partition.start.origin = partition.start.origin.map(|_| 0);
    partition.commit.stored = Stored::Nothing;
    partition.commit.overruled = None;
    partition.commit.id_check = IdCheck::default();
    partition.readable_end = None;

    if partition.position.next_request() == Some(NextRequest::OffsetFetch) {
        // A response that is on its way may hold the old topic's offset, so this forgets it.
        partition.position.on_seek(Position::Committed);
    } else if reloads {
        partition.position.on_stop();
    }
    // The new topic's leader epochs start again.
    partition.position.on_leader(Leader::default());
}
