//! Leaving the group: for good on a close, or for a while until the member can take part again.

use std::time::{Duration, Instant};

use super::action::Action;
use super::context::Context;
use super::release::release;
use super::state::{Absence, Closing, State};
use crate::consumer::buffer::{announce, receive};
use crate::error::Error;
use crate::group::{LeaveMode, Reconciler};
use crate::types::Assignment;

/// Leaving only spares the others a session timeout, so it is not worth a long wait.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// Revokes every partition, and then leaves. `closed_at` is when the application asked for that.
pub(super) fn begin_closing(state: &mut State, now: Instant, closed_at: Instant) {
    let timeout = state.buffer.settings.close_timeout;
    state.closing =
        Some(Closing { deadline: closed_at + timeout, has_released_all: false, result: Ok(()) });
    // The other half is for the last commit.
    state.reconciler.shorten_timeout(now, timeout / 2);
    let mode = match *state.buffer.leaves_on_close.lock() {
        None => LeaveMode::KeepPlace,
        Some(true) => LeaveMode::GiveUpPlace(LeaveMode::CLOSING),
        Some(false) => LeaveMode::Remain,
    };
    match state.membership_mut() {
        Some(membership) => membership.on_close(mode),
        None => state.reconciler.on_target(Assignment::new()),
    }
}

/// Ends at once, since another consumer is this static member now.
pub(super) fn on_replaced(state: &mut State, now: Instant, error: Error) {
    tracing::warn!(%error, "the consumer has been replaced");
    announce::set_fatal_error(&state.buffer, error.clone());
    state.closing = Some(Closing { deadline: now, has_released_all: true, result: Err(error) });
}

/// Ends the consumer if it is closing, and has done all that it had to or has run out of time.
/// Otherwise gives the moment at which it runs out.
pub(super) fn finish_closing(state: &mut State, cx: Context<'_>) -> Option<Instant> {
    let has_left = state.membership().map(|membership| membership.has_left());
    let is_leaving = state.membership().is_some_and(|membership| membership.is_leaving());
    let closing = state.closing.as_mut()?;
    if is_leaving {
        closing.deadline = closing.deadline.min(cx.now + LEAVE_TIMEOUT);
    }
    let is_done = has_left.unwrap_or(closing.has_released_all);
    if !is_done && cx.now < closing.deadline {
        return Some(closing.deadline);
    }

    state.reconciler.on_lost();
    release(state, cx, &state.partitions.names(), None);
    tracing::info!(group = state.group(), left = has_left, "the consumer has closed");
    let result = state.closing.take()?.result;
    if let Some(offsets) = &mut state.offsets {
        offsets.commits.on_closed(&result);
    }
    let result = match state.stalled_work.take() {
        Some(error) if result.is_ok() => Err(error),
        _ => result,
    };
    state.actions.push_back(Action::Finish(result));
    None
}

/// Gives false if the consumer is no member.
pub(super) fn leave_for_a_while(state: &mut State, now: Instant, why: Absence) -> bool {
    let Some(membership) = state.membership_mut() else { return false };
    membership.on_close(LeaveMode::GiveUpPlace(why.reason()));
    state.reconciler.shorten_timeout(now, Duration::ZERO);
    state.absence = Some(why);
    true
}

pub(super) fn rejoin_if_recovered(state: &mut State) {
    let (Some(member), Some(absence)) = (&mut state.member, state.absence) else { return };
    if state.closing.is_some() || !member.is_out() {
        return;
    }
    if absence == Absence::Stalled && !receive::is_waiting(&state.buffer) {
        return;
    }
    let settings = &state.buffer.settings.group;
    member.join(settings.protocol(), &mut state.actions);
    state.reconciler = Reconciler::new(settings.revoke_timeout());
    state.absence = None;
    // The work is being done again, so closing need not fail for it.
    state.stalled_work = None;
}
