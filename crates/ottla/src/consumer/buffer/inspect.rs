//! What the core, `Control` and the health read from a partition's queue.

use std::sync::Arc;

use super::queue::PartitionQueue;
use crate::cluster::WaitingRecord;
use crate::error::Error;
use crate::stats::PartitionMetrics;

/// What the application has done with one partition since the last look.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Progress {
    /// Something was received or acknowledged.
    pub(crate) moved: bool,
    /// Records wait to be received or acknowledged.
    pub(crate) has_work: bool,
    /// Its own stream is waiting for records.
    pub(crate) is_awaited: bool,
    /// The first offset that is delivered and not acknowledged.
    pub(crate) oldest: Option<i64>,
}

/// A stream may no longer be polled, so it is woken, and counts again only if it waits again.
pub(crate) fn take_progress(queue: &PartitionQueue) -> Progress {
    let mut state = queue.lock();
    let is_ignored = state.holds > 0 || (state.is_deliverable() && state.prefetched.has_unread());
    let waker = state.stream.as_mut().and_then(|stream| stream.waker.take());
    let activity = state.ledger.take_activity();
    let mut progress = Progress {
        moved: activity.delivered || activity.acknowledged,
        has_work: is_ignored || !state.ledger.is_drained(),
        is_awaited: waker.is_some(),
        oldest: state.ledger.oldest_outstanding(),
    };
    // `process` takes records in whether or not its handlers end, so only acknowledgements show life.
    if state.stream.as_ref().is_some_and(|stream| stream.is_for_handlers) {
        progress.moved = activity.acknowledged;
        progress.is_awaited = false;
        if state.holds_handlers_back() {
            progress.has_work = false;
            progress.oldest = None;
        }
    }
    drop(state);
    if let Some(waker) = waker {
        waker.wake();
    }
    progress
}

/// The next offset to deliver.
pub(crate) fn position(queue: &PartitionQueue) -> Option<i64> {
    queue.lock().ledger.position()
}

/// The number of offsets from the position to the end of the log.
pub(crate) fn lag(queue: &PartitionQueue) -> Option<i64> {
    let state = queue.lock();
    state.lag.behind(state.ledger.position())
}

/// The number of offsets from the last commit to the end of the log.
pub(crate) fn committed_lag(queue: &PartitionQueue) -> Option<i64> {
    let state = queue.lock();
    state.lag.behind(state.lag.restarts_at().or(state.ledger.position()))
}

/// Adds the partition's counts and offsets to a snapshot, which may have another consumer's.
pub(crate) fn add_metrics(queue: &PartitionQueue, metrics: &mut PartitionMetrics) {
    let lowest = |a: Option<i64>, b: Option<i64>| a.into_iter().chain(b).min();
    let keeps_offsets = queue.owner.settings().keeps_offsets();
    queue.counts.add_to(metrics);
    let state = queue.lock();
    metrics.position = lowest(metrics.position, state.ledger.position());
    metrics.committed = lowest(metrics.committed, state.lag.committed.filter(|_| keeps_offsets));
    metrics.readable_end = lowest(metrics.readable_end, state.lag.end());
}

/// Whether a fetch has shown the end of the log since the last call.
pub(crate) fn take_end_is_fresh(queue: &PartitionQueue) -> bool {
    queue.lock().lag.take_end_is_fresh()
}

/// The application's text for its commits.
pub(crate) fn commit_metadata(queue: &PartitionQueue) -> Option<Arc<str>> {
    queue.lock().metadata.clone()
}

/// Whether an event that names it is still alive.
pub(crate) fn is_held(queue: &PartitionQueue) -> bool {
    queue.lock().holds > 0
}

/// Whether a revocation has nothing left to wait for.
pub(crate) fn is_drained(queue: &PartitionQueue) -> bool {
    let state = queue.lock();
    state.holds == 0 && state.ledger.is_drained()
}

/// Whether the application holds messages whose acknowledgement would let a commit go further.
pub(crate) fn has_unacked(queue: &PartitionQueue) -> bool {
    !queue.lock().ledger.is_drained()
}

/// Whether it could deliver, and has nothing.
pub(crate) fn is_starved(queue: &PartitionQueue) -> bool {
    let state = queue.lock();
    state.is_deliverable() && state.prefetched.is_empty()
}

pub(crate) fn halted_by(queue: &PartitionQueue) -> Option<Error> {
    queue.lock().halted_by.clone()
}

/// The first record that has been fetched and is not acknowledged.
pub(crate) fn oldest_waiting(queue: &PartitionQueue) -> Option<WaitingRecord> {
    let state = queue.lock();
    if state.prefetched.is_empty() && state.ledger.is_drained() {
        return None;
    }
    let offset = state.ledger.committable()?.offset;
    let since = state.arrivals.of(offset)?;
    Some(WaitingRecord::new(queue.name.topic(), Some(queue.name.partition), Some(offset), since))
}
