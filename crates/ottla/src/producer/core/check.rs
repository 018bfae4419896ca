//! The periodic check, which runs for as long as records wait.
//!
//! A leader that has died sends no error code. So the check looks at what each record is waiting for,
//! and keeps the metadata fresh while that is a leader that is missing, refusing or silent.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::action::Action;
use super::context::Context;
use super::state::State;
use super::update::{final_if_opened_by, longest_open, update_all};
use super::{health, keyless};
use crate::cluster::RefreshReason;
use crate::error::Error;

pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Gives true if any records still wait for their topic.
pub(super) fn check(state: &mut State, cx: Context<'_>) -> bool {
    update_all(state, cx, state.partitions.stalled_ids());
    let has_unassigned = expire_unassigned(state, cx.now);
    for (id, queue) in &mut state.connections {
        queue.problem = match state.snapshot.broker(id.node) {
            Some(broker) if queue.has_records() => cx.network.problem(&broker, cx.now),
            _ => None,
        };
    }
    request_refreshes(state);
    leave_silent_leaders(state, cx);
    report_blocked_partitions(state, cx.now);
    keyless::review_leaders(state, cx.now);
    state.accumulator.mailbox.set_health(health::report(state));
    has_unassigned
}

/// Fails the records that have waited too long for their topic. Gives true if any still wait.
fn expire_unassigned(state: &State, now: Instant) -> bool {
    let timeout = state.accumulator.delivery_timeout;
    let mut is_any_left = false;
    for (buffer, metadata) in state.topics.unassigned() {
        // The next look is a whole interval away.
        let longest_open = longest_open(&state.accumulator, false);
        buffer.close_if_opened_by((now + CHECK_INTERVAL).checked_sub(longest_open));

        let problem = match &state.snapshot.last_error {
            Some(error) if !error.is_retriable() => Some((error.clone(), now)),
            _ => {
                let described_at = state.snapshot.described_at.get(&buffer.topic).copied();
                metadata.problem(&buffer.topic, now).zip(described_at)
            }
        };
        if let Some((error, reported_at)) = problem {
            let opened_by = final_if_opened_by(&state.accumulator, &error, reported_at);
            let failed = buffer.take_opened_by(opened_by);
            if !failed.is_empty() && state.accumulator.settings.is_gapless {
                state.accumulator.halt(&error);
            }
            buffer.fail(failed, &error);
        }
        let expired = buffer.take_opened_by(now.checked_sub(timeout));
        if !expired.is_empty() {
            let cause = health::why_unassigned(&state.snapshot, &buffer.topic);
            buffer.fail(
                expired,
                &Error::timed_out("confirm the record", timeout, "delivery.timeout.ms")
                    .because(cause),
            );
        }
        is_any_left |= buffer.oldest().is_some();
    }
    is_any_left
}

/// Fails every record that waits for its topic.
pub(super) fn fail_unassigned(state: &State, error: &Error) {
    for (buffer, _) in state.topics.unassigned() {
        let (batches, _) = buffer.take(|_| true);
        let cause = health::why_unassigned(&state.snapshot, &buffer.topic);
        buffer.fail(batches, &error.clone().because(cause));
    }
}

fn request_refreshes(state: &mut State) {
    let mut topics = BTreeMap::<RefreshReason, Vec<_>>::new();
    for partition in state.partitions.busy() {
        let reason = match partition.connection() {
            Some(connection) => {
                let problem = state.connections.get(&connection).and_then(|queue| queue.problem);
                // A leader that refuses a record for good is still the leader.
                let has_failed = partition.queue.last_error().is_some_and(Error::is_retriable);
                problem.or(has_failed.then_some(RefreshReason::Failed(connection.node)))
            }
            None => Some(RefreshReason::NoLeader),
        };
        if let Some(reason) = reason {
            topics.entry(reason).or_default().push(partition.name.topic.clone());
        }
    }
    // The first request about a topic needs no prompting.
    for (buffer, _) in state.topics.unassigned() {
        if state.snapshot.topics.contains_key(&buffer.topic) && buffer.oldest().is_some() {
            topics.entry(RefreshReason::Missing).or_default().push(buffer.topic.clone());
        }
    }
    for (reason, topics) in topics {
        state.actions.push_back(Action::RefreshMetadata(reason, topics));
    }
}

/// Hangs up on a silent broker that has lost a partition. Idempotence makes the resend safe.
pub(super) fn leave_silent_leaders(state: &mut State, cx: Context<'_>) {
    if !state.accumulator.settings.is_idempotent() {
        return;
    }
    for (&connection, queue) in &state.connections {
        let has_moved =
            |id| state.partitions[id].leader.is_some_and(|leader| leader != connection.node);
        let mut batches = queue.in_flight.iter().flat_map(|request| &request.batches);
        if cx.network.is_silent(connection, cx.now) && batches.any(|(id, _)| has_moved(*id)) {
            state.actions.push_back(Action::HangUp(connection));
        }
    }
}

/// Tells records that wait because something is wrong from those that wait for a slow link. Only the
/// second kind is a reason to hold senders back.
fn report_blocked_partitions(state: &State, now: Instant) {
    let backlog = &state.accumulator.backlog;
    // On a slow link, a broker that is working can look silent. It is given up on only when
    // waiting for it would keep records from one that is ready for them.
    let mut unreachable = Vec::new();
    for (id, queue) in &state.connections {
        let another_keeps_up = || backlog.with(|windows| windows.another_keeps_up(now, id.node));
        if queue.connect_error.is_some() || (queue.is_silent() && another_keeps_up()) {
            unreachable.push(*id);
        }
    }

    let mut blocked = Vec::new();
    for partition in state.partitions.busy() {
        let id = partition.buffer.id;
        let is_cut_off = partition.connection().is_none_or(|via| unreachable.contains(&via));
        let lacks_producer_id =
            state.producer_id.last_error.is_some() && state.partitions.is_stalled(id);
        let must_wait = partition.queue.is_backing_off() || partition.queue.awaits_former_leader();
        if is_cut_off || lacks_producer_id || must_wait {
            blocked.push(id);
        }
    }
    for (buffer, _) in state.topics.unassigned() {
        // The metadata has come without the topic's partitions, or cannot be had.
        if state.snapshot.topics.contains_key(&buffer.topic) || state.snapshot.last_error.is_some()
        {
            blocked.push(buffer.id);
        }
    }

    backlog.with(|windows| {
        for id in blocked {
            windows.on_blocked(now, id);
        }
        windows.on_tick(now);
    });
}
