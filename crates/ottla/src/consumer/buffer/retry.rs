//! Delivering records again: after `retry_after`, and after a message was dropped unacknowledged.
//!
//! The partition keeps what it has fetched, and delivers nothing until a delay has passed. The core
//! ends the delay, and sees to it that what is kept meanwhile starves no other partition.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ledger::Claim;
use super::prefetch::Missing;
use super::queue::{AfterUnlock, PartitionQueue, Phase, Restart, State};
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind};
use crate::runtime::now;

/// What the core has to know of a partition that has gone back.
pub(crate) struct Retrying {
    /// When its delay ends.
    pub(crate) until: Option<Instant>,
    /// About how much it must fetch again before it reaches the records that it has kept.
    pub(crate) gap_bytes: Option<usize>,
}

pub(crate) fn retry_after(queue: &Arc<PartitionQueue>, claim: Claim, delay: Duration) {
    let now = now();
    queue.change(|state, after| {
        let mut live = state.ledger.live(claim);
        if claim.needs_ack {
            state.ledger.release(claim);
            // `ack_through` has acknowledged whatever lies below the floor. That does not hold
            // where transactions commit, as an abort must bring all of its input back.
            if state.txn.is_none()
                && let Some(floor) = state.ledger.committable()
            {
                live.start = live.start.max(floor.offset);
            }
        }
        if !live.is_empty() && state.phase == Phase::Live {
            state.retry.delay(now, delay);
            go_back(queue, state, live.start, after);
        } else if !live.is_empty() {
            // It will deliver nothing more, but its last commit must stop before these records.
            state.ledger.rewind(live.start);
        }
        after.wake_task |= state.lets_revocation_proceed();
    });
}

/// Goes back to the first message that was dropped unacknowledged, and gives the error that says so.
pub(crate) fn take_abandoned(queue: &Arc<PartitionQueue>, backoff: Backoff) -> Option<Error> {
    let now = now();
    let offset = queue.change(|state, after| {
        let offset = state.ledger.take_abandoned()?;
        if state.phase != Phase::Live {
            return None;
        }
        let pause = state.retry.dropped_messages.on_drop(offset, backoff);
        state.retry.delay_at_least(now, pause);
        go_back(queue, state, offset, after);
        Some(offset)
    })?;
    Some(abandoned(queue, offset, "without an answer, so it will be delivered again"))
}

/// Names the record that holds the partition up by being dropped each time, if one does.
pub(crate) fn dropped_repeatedly(queue: &PartitionQueue) -> Option<Error> {
    let state = queue.lock();
    let drops = &state.retry.dropped_messages;
    if drops.count < 2 || state.ledger.committable()?.offset > drops.offset {
        return None;
    }
    let how = format!("unanswered {} times, and holds its partition up", drops.count);
    Some(abandoned(queue, drops.offset, &how))
}

/// Has a new stream given out in place of one that was dropped before its end.
pub(crate) fn replace_stream(queue: &Arc<PartitionQueue>, backoff: Backoff) {
    let now = now();
    let pause = queue.change(|state, after| {
        let floor = state.ledger.committable().map_or(-1, |floor| floor.offset);
        let pause = state.retry.dropped_streams.on_drop(floor, backoff);
        if !pause.is_zero() {
            state.retry.awaits_stream = true;
            state.retry.delay_at_least(now, pause);
            after.wake_task = true;
        }
        pause
    });
    if pause.is_zero() {
        queue.owner.on_ready(queue.clone());
    }
}

/// Ends the delay if it is over. Gives `None` once the partition reads on as usual.
pub(crate) fn review(queue: &Arc<PartitionQueue>, now: Instant) -> Option<Retrying> {
    let (retrying, needs_stream) = queue.change(|state, after| {
        let is_live = state.phase == Phase::Live;
        let retry = &mut state.retry;
        if retry.until.is_some_and(|until| until <= now || !is_live) {
            retry.until = None;
            after.wake_task = true;
        }
        let needs_stream = !retry.is_delayed() && std::mem::take(&mut retry.awaits_stream);
        let retrying = Retrying { until: retry.until, gap_bytes: state.prefetched.gap_bytes() };
        (retrying, needs_stream && is_live)
    });
    if needs_stream {
        queue.owner.on_ready(queue.clone());
    }
    (retrying.until.is_some() || retrying.gap_bytes.is_some()).then_some(retrying)
}

/// Gives up what it has kept, unless it will soon deliver that without a fetch.
pub(crate) fn free_memory(queue: &Arc<PartitionQueue>) {
    queue.change(|state, after| {
        if state.retry.has_waited_long() || state.prefetched.gap_bytes().is_some() {
            state.free_memory(after);
        }
    });
}

/// Delivers again from `offset`, which lies before the position, once the delay has ended.
fn go_back(queue: &PartitionQueue, state: &mut State, offset: i64, after: &mut AfterUnlock) {
    debug_assert!(state.retry.is_delayed());
    after.wake_task = true;
    let position = state.ledger.position().unwrap_or(offset);
    state.ledger.rewind(offset);
    state.decoding_turn += 1;
    let restart =
        Restart::Resume { at: state.ledger.with_epoch(offset), not_before: state.retry.until };
    match state.prefetched.rewind(position, offset, queue.owner.budget(), &mut after.discarded) {
        Missing::Nothing => {}
        Missing::Gap => state.restart_fetching(restart, after),
        Missing::Everything => state.start_over(restart, after),
    }
}

fn abandoned(queue: &PartitionQueue, offset: i64, how: &str) -> Error {
    let message = format!(
        "the message at offset {offset} of {} was dropped {how}; \
         call `ack` once a message is processed (in a transaction, give its receipt to `Transaction::ack`), \
         or `retry_after` to have it again later",
        queue.name
    );
    Error::new(ErrorKind::Abandoned, message).about(&queue.name)
}
