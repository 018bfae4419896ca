//! Giving a partition's queue a `PartitionStream` of its own, and taking that away.

use std::sync::Arc;

use super::queue::{PartitionQueue, Phase};

/// Gives false if it has a stream already, or is going.
pub(crate) fn open(queue: &Arc<PartitionQueue>, is_for_handlers: bool) -> bool {
    queue.change(|state, after| {
        let is_free = state.stream.is_none() && state.phase == Phase::Live;
        state.stream.get_or_insert_default().is_for_handlers = is_for_handlers;
        // A revocation waits for handlers even where nothing is committed.
        state.tracks_acks |= is_for_handlers;
        after.wake_task = true;
        is_free
    })
}

pub(crate) fn is_open(queue: &PartitionQueue) -> bool {
    queue.lock().stream.is_some()
}

/// Lets the consumer's own receives read it again.
pub(crate) fn give_back(queue: &Arc<PartitionQueue>) {
    let (_stream, is_abandoned) = queue.change(|state, _| {
        state.is_listed = false;
        (state.stream.take(), std::mem::take(&mut state.abandoned))
    });
    if is_abandoned {
        queue.owner.on_abandoned(queue.clone());
    }
}

/// Gives true if the stream had not ended.
pub(crate) fn close(queue: &Arc<PartitionQueue>) -> bool {
    let (_stream, is_live) =
        queue.change(|state, _| (state.stream.take(), state.phase == Phase::Live));
    is_live
}

/// Ends its stream, but not its assignment.
pub(crate) fn stop(queue: &Arc<PartitionQueue>) {
    queue.change(|state, _| state.stopped = true);
}
