//! What follows when the application has stopped making progress. A member leaves its group, as it
//! does in Java after `max.poll.interval.ms`, so that others take its partitions over.

use std::time::Instant;

use super::departure;
use super::state::{Absence, State};
use super::watchdog::Alarm;
use crate::consumer::buffer::{Announcement, announce, inspect, receive};
use crate::error::{Error, ErrorKind};

/// Gives the moment at which to look again.
pub(super) fn watch_progress(state: &mut State, now: Instant) -> Option<Instant> {
    if state.absence.is_some() || state.closing.is_some() {
        return None;
    }
    let watchdog = state.watchdog.as_mut()?;
    if watchdog.next_deadline() > now {
        return Some(watchdog.next_deadline());
    }
    let owned = state.partitions.owned.iter();
    let progress = owned
        .map(|(name, partition)| (name.clone(), inspect::take_progress(&partition.queue)))
        .collect();
    // A wait for the next stream says nothing about the streams that there are.
    let is_receiving = !state.buffer.has_streams() && receive::take_was_waiting(&state.buffer);
    let alarms = watchdog.on_look(now, is_receiving, progress);
    let next_look = watchdog.next_deadline();
    for alarm in alarms {
        match alarm {
            Alarm::Stalled => on_stalled(state, now),
            Alarm::Overdue(partition, offset) => {
                tracing::warn!(%partition, offset, "a record is still unanswered, and holds commits back");
                announce::post(&state.buffer, Announcement::Overdue { partition, offset });
            }
        }
    }
    Some(next_look)
}

fn on_stalled(state: &mut State, now: Instant) {
    let Some(limit) = state.buffer.settings.stall_timeout else { return };
    if !departure::leave_for_a_while(state, now, Absence::Stalled) {
        return;
    }
    tracing::warn!(
        group = state.group(),
        ?limit,
        "records are waiting and the application does nothing, so the consumer leaves its group until the next receive"
    );
    announce::post(&state.buffer, Announcement::Stalled);
    // Streams have no events, and the wait for the next stream would rejoin without a word.
    if state.buffer.has_streams() {
        let message = format!(
            "no record was finished for {limit:?}, so the consumer has left its group; if work can take that long, raise `stall_timeout` (stall.timeout.ms)"
        );
        announce::report(&state.buffer, Error::new(ErrorKind::Stalled, message));
    }

    // Acknowledgements that are still to come will be too late. Work that is always that slow would
    // be repeated for ever, so this must not pass in silence.
    let mut queues = state.partitions.owned.values().map(|partition| &partition.queue);
    if let Some(queue) = queues.find(|queue| inspect::has_unacked(queue)) {
        let message = format!(
            "a message of {} was not answered within {limit:?}, so the consumer has left its group \
             and that work will be repeated; if work can take that long, raise `stall_timeout` (stall.timeout.ms)",
            queue.name
        );
        let error = Error::new(ErrorKind::Stalled, message).about(&queue.name);
        if state.buffer.skips_events() {
            announce::report(&state.buffer, error.clone());
        }
        state.stalled_work = Some(error);
    }
}
