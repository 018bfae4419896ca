//! What the core does to a partition's queue: it fills it, and ends its assignment.
//!
//! A `version` is the one that the core had last seen when it sent its request. If the application
//! has moved the partition since, the result is dropped.

use std::sync::Arc;
use std::time::Instant;

use super::prefetch::Item;
use super::queue::{PartitionQueue, Phase, Restart, State};
use crate::error::Error;
use crate::fetch::{Fetched, HeaderScan};
use crate::runtime::Charge;
use crate::types::{OffsetAndEpoch, Position};

/// What the application has done to a queue, as far as that concerns fetching.
pub(crate) struct Changes {
    pub(crate) version: u64,
    pub(crate) restart: Option<Restart>,
    pub(crate) fetch_demand: FetchDemand,
    /// It has gone back, and waits for a delay to end or for records that it had let go.
    pub(crate) is_retrying: bool,
}

/// Whether to fetch for a partition.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum FetchDemand {
    /// It is paused, held or going, or has a long wait for a retry.
    None,
    /// It has its share of the buffer already.
    Full,
    /// Whenever the buffer has room.
    Normal,
    /// Its reader is waiting, and must not do so because other partitions fill the buffer.
    Starving,
}

/// One partition's part of a Fetch response.
pub(crate) struct FetchResult<'a> {
    /// The first offset that cannot be read yet, at the consumer's isolation level.
    pub(crate) end: i64,
    pub(crate) high_watermark: i64,
    pub(crate) records: Option<(Fetched, Arc<Charge>)>,
    pub(crate) scan: &'a HeaderScan,
}

/// `share` is how much it may hold, if the buffer is divided among the partitions.
pub(crate) fn take_changes(queue: &PartitionQueue, share: Option<usize>) -> Changes {
    let mut state = queue.lock();
    Changes {
        version: state.version,
        restart: state.restart.take(),
        fetch_demand: fetch_demand(&mut state, share),
        is_retrying: state.retry.is_delayed()
            || state.retry.awaits_stream
            || state.prefetched.gap_bytes().is_some(),
    }
}

fn fetch_demand(state: &mut State, share: Option<usize>) -> FetchDemand {
    let filled_share = share.filter(|&share| state.prefetched.queued() >= share);
    state.refill_below = filled_share.unwrap_or(0);
    let is_awaited = state.stream.as_ref().is_some_and(|stream| stream.waker.is_some());
    // A partition with nothing fetched ahead stays in the long poll during its delay, because it
    // could rejoin that poll only by ending it.
    let is_resting = state.retry.has_waited_long() && state.prefetched.has_undecoded();
    if !state.is_wanted() || is_resting {
        FetchDemand::None
    } else if filled_share.is_some() {
        FetchDemand::Full
    } else if is_awaited && !state.retry.is_delayed() {
        FetchDemand::Starving
    } else {
        FetchDemand::Normal
    }
}

/// The metadata of its last commit has been read back. Text that the application has set meanwhile stands.
pub(crate) fn on_commit_metadata(queue: &Arc<PartitionQueue>, text: &str) {
    queue.change(|state, after| {
        state.metadata.get_or_insert_with(|| text.into());
        after.wake_waiters = true;
    });
}

/// Nothing is committed, not even by a transaction whose end was in doubt, so it starts at `position`.
pub(crate) fn on_no_commit(queue: &Arc<PartitionQueue>, version: u64, position: Position) {
    queue.change(|state, after| {
        if state.version == version {
            if let Some(txn) = &mut state.txn {
                txn.clear_pending();
            }
            state.seek(position, after);
        }
    });
}

pub(crate) fn on_position(queue: &Arc<PartitionQueue>, version: u64, at: OffsetAndEpoch) {
    queue.change(|state, after| {
        if state.version == version {
            state.ledger.restart(Some(at));
            if let Some(txn) = &mut state.txn {
                txn.on_position();
            }
            after.wake_waiters = true;
        }
    });
}

pub(crate) fn on_fetched(
    queue: &Arc<PartitionQueue>,
    now: Instant,
    version: u64,
    result: FetchResult<'_>,
) {
    let FetchResult { end, high_watermark, records, scan } = result;
    let _stale = queue.change(|state, after| {
        let floor = state.ledger.committable().map(|floor| floor.offset);
        state.lag.on_fetched(end, floor);
        state.first_end.get_or_insert(end);
        state.first_high_watermark.get_or_insert(high_watermark);
        if state.version != version {
            return records;
        }
        state.is_end_current = true;
        if let Some((fetched, charge)) = records {
            state.prefetched.push_back(Item::Records(fetched, charge));
            state.retry.on_records();
        }
        if let Some(next) = scan.next {
            state.arrivals.on_fetched(now, next.offset, floor.unwrap_or_default());
            let is_same_log = state.ledger.with_epoch(next.offset) == next;
            match state.prefetched.on_fetched_to(next, is_same_log, &mut after.discarded) {
                // A gap has been filled, so fetching goes on after the records that were kept.
                Some(at) if !scan.damaged => {
                    state.restart_fetching(Restart::Resume { at, not_before: None }, after);
                }
                // The ledger knows the epochs of a gap already, and must not forget those after it.
                None if state.prefetched.gap_bytes().is_none() => {
                    state.ledger.note_epochs(&scan.epochs)
                }
                _ => {}
            }
        }
        if scan.damaged {
            state.prefetched.on_fetching_stopped(&mut after.discarded);
        }
        None
    });
}

/// A fetch session has left the partition out of a response, so its end is where it was.
pub(crate) fn on_unchanged(queue: &Arc<PartitionQueue>, version: u64) {
    if queue.owner.settings().end_events {
        queue.change(|state, _| state.is_end_current |= state.version == version);
    }
}

/// Takes the end of the log from a ListOffsets response.
pub(crate) fn on_log_end(queue: &PartitionQueue, end: i64) {
    queue.lock().lag.on_listed_end(end);
}

/// The coordinator or the store holds `offset`, unless a transaction has committed more since.
pub(crate) fn on_commit_known(queue: &PartitionQueue, offset: i64) {
    let mut state = queue.lock();
    if state.txn.is_none() || state.lag.committed < Some(offset) {
        state.lag.committed = Some(offset);
    }
}

/// What was fetched before is still sound, so it is delivered ahead of `error`.
pub(crate) fn on_position_lost(queue: &Arc<PartitionQueue>, version: u64, error: Error) {
    queue.change(|state, after| {
        if state.version == version {
            state.prefetched.on_fetching_stopped(&mut after.discarded);
            state.prefetched.push_back(Item::Lost(error, None));
        }
    });
}

/// The log now differs from what was fetched, from `at` on.
pub(crate) fn on_truncated(
    queue: &Arc<PartitionQueue>,
    version: u64,
    at: OffsetAndEpoch,
    error: Error,
) {
    queue.change(|state, after| {
        state.first_end = state.first_end.map(|end| end.min(at.offset));
        state.first_high_watermark = state.first_high_watermark.map(|end| end.min(at.offset));
        let Some(position) = state.ledger.position() else { return };
        if state.version != version {
            return;
        }
        if position <= at.offset {
            // The application has seen none of what is gone.
            state.refetch(after);
        } else if state.ledger.end_of_records() <= at.offset {
            // It has passed some of that, but only offsets that held no record for it.
            state.ledger.truncate(at);
            state.refetch(after);
        } else {
            state.start_over(Restart::Stop, after);
            state.prefetched.push_back(Item::Lost(error, Some(at)));
        }
    });
}

/// Offsets of the old topic mean nothing in the new one, and must not be committed to it.
///
/// With `may_reload`, a position that was neither fetched from nor chosen by the application is
/// not lost: it starts from the committed offset again, and this gives true.
pub(crate) fn on_recreated(queue: &Arc<PartitionQueue>, error: Error, may_reload: bool) -> bool {
    queue.change(|state, after| {
        let is_unused = state.first_end.is_none() && !state.was_sought;
        state.lag = Default::default();
        state.first_end = None;
        state.first_high_watermark = None;
        state.txn = None;
        if state.ledger.position().is_none() {
            return false;
        }
        if may_reload && is_unused {
            state.seek(Position::Committed, after);
            return true;
        }
        state.ledger.restart(None);
        state.start_over(Restart::Stop, after);
        state.prefetched.push_back(Item::Lost(error, None));
        false
    })
}

/// Gives up records that nobody can receive now, to be fetched again later.
pub(crate) fn free_unwanted(queue: &Arc<PartitionQueue>) {
    queue.change(|state, after| {
        if !state.is_wanted() {
            state.free_memory(after);
        }
    });
}

pub(crate) fn begin_revoking(queue: &Arc<PartitionQueue>) {
    stop_delivering(queue, Phase::Revoking);
}

pub(crate) fn close(queue: &Arc<PartitionQueue>) {
    stop_delivering(queue, Phase::Closed);
}

fn stop_delivering(queue: &Arc<PartitionQueue>, next: Phase) {
    queue.change(|state, after| {
        state.pass_hidden();
        state.phase = next;
        state.start_over(Restart::Stop, after);
    });
}
