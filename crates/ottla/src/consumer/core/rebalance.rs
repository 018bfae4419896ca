//! Taking partitions on and giving them up. The membership says which the consumer should have, and
//! the reconciler says in which steps to get there.

use std::time::Instant;

use super::context::Context;
use super::release::release;
use super::state::{Absence, State};
use super::{committable, departure};
use crate::consumer::buffer::{announce, fill, inspect};
use crate::group::{Change, GroupProtocol, Step};
use crate::types::{Assignment, TopicPartition};

/// Takes every step that can be taken now.
pub(super) fn reconcile(state: &mut State, cx: Context<'_>) {
    loop {
        if let Some(change) =
            state.membership_mut().and_then(|membership| membership.next_action(cx.now))
        {
            on_change(state, cx, change);
            continue;
        }
        if let Some(leaving) = state.reconciler.draining()
            && state.partitions.queues(leaving).iter().all(|queue| inspect::is_drained(queue))
        {
            state.reconciler.on_drained(cx.now);
        }
        match state.reconciler.next_action(cx.now, &state.partitions.owned) {
            Some(step) => take_step(state, cx, step),
            None => return,
        }
    }
}

/// Lets a revocation go on if its commit has just ended, and gives true then.
pub(super) fn follow_last_commit(state: &mut State, now: Instant) -> bool {
    let Some(offsets) = &mut state.offsets else { return false };
    if !offsets.commits.take_revocation_done() {
        return false;
    }
    let is_worth_another_commit = |name: &TopicPartition| {
        let has_work = !state.buffer.settings.manual_commits
            && state.partitions.owned.get(name).is_some_and(committable::has_uncommitted_work);
        let is_given = offsets.commits.given.has(name);
        offsets.commits.last_error.is_none() && (has_work || is_given)
    };
    if state.reconciler.on_committed(now, is_worth_another_commit) {
        offsets.commits.on_revocation(now);
    }
    true
}

/// Counts how long each rebalance takes this member.
pub(super) fn keep_time(state: &mut State, now: Instant) {
    if state.membership().is_some_and(|membership| !membership.is_between_rebalances()) {
        state.rebalancing_since.get_or_insert(now);
    } else if let Some(since) = state.rebalancing_since.take() {
        let took = now.saturating_duration_since(since).as_micros() as u64;
        state.runtime.stats.count(|counts| counts.pushed.rebalance_micros.add(took));
    }
}

fn on_change(state: &mut State, cx: Context<'_>, change: Change) {
    let Some(member) = &mut state.member else { return };
    match change {
        Change::Target(target) => state.reconciler.on_target(target),
        Change::Lost(why) => {
            state.reconciler.on_lost();
            let partitions = state.partitions.names();
            if !partitions.is_empty() {
                tracing::warn!(group = state.group(), ?partitions, why, "partitions lost");
                release(state, cx, &partitions, Some(why));
            }
        }
        Change::Interrupt => member.coordinator.interrupt(&mut state.actions),
        Change::Report(error) => announce::report(&state.buffer, member.explain(error)),
        Change::Replaced(error) => {
            let error = member.explain(error);
            departure::on_replaced(state, cx.now, error);
        }
        Change::FallBack(_) if state.closing.is_some() => {}
        Change::FallBack(why) => {
            member.join(GroupProtocol::Classic, &mut state.actions);
            tracing::info!(group = state.group(), why, "using the classic protocol");
        }
    }
}

fn take_step(state: &mut State, cx: Context<'_>, step: Step) {
    if matches!(step, Step::Start(_) | Step::Stop(_))
        && state.closing.is_none()
        && state.membership().is_some()
    {
        state.runtime.stats.count(|counts| counts.rebalances += 1);
    }
    match step {
        Step::Start(partitions) => start(state, partitions),
        Step::Stop(partitions) => {
            tracing::info!(group = state.group(), ?partitions, "revoking partitions");
            let queues = state.partitions.queues(&partitions);
            for queue in &queues {
                fill::begin_revoking(queue);
            }
            // A member that leaves for a while waits for nothing, so its partitions go as lost.
            if state.absence.is_none() {
                announce::on_revoking(&state.buffer, queues);
            }
        }
        Step::Commit => match &mut state.offsets {
            Some(offsets) => {
                // The application may have asked for a commit, and then let the partitions go, since
                // the mail was read. That commit must not come after the release.
                let requests = state.buffer.mailbox.take_commits();
                offsets.commits.on_requests(cx.now, requests, &mut state.partitions);
                offsets.commits.on_revocation(cx.now);
            }
            None => {
                state.reconciler.on_committed(cx.now, |_| false);
            }
        },
        Step::Release(partitions) => {
            tracing::info!(group = state.group(), ?partitions, "partitions released");
            release(state, cx, &partitions, state.absence.map(Absence::reason));
        }
        Step::Reached => {
            if let Some(closing) = &mut state.closing {
                closing.has_released_all = state.partitions.owned.is_empty();
            }
            if state.closing.is_none() && state.absence.is_none() && note_identity(state) {
                announce::on_nothing_gained(&state.buffer);
            }
            if let Some(membership) = state.membership_mut() {
                membership.on_reconciled();
            }
        }
    }
}

fn start(state: &mut State, partitions: Assignment) {
    tracing::info!(group = state.group(), ?partitions, "partitions assigned");
    // The group has a newer epoch than that of any commit from an earlier assignment.
    if let Some(offsets) = &mut state.offsets
        && state.buffer.is_member()
    {
        offsets.commits.in_doubt.on_fenced(&partitions);
    }
    note_identity(state);
    state.partitions.add(partitions, &state.snapshot);
    state.partitions.note_origins(|topic| state.topics.origin(topic));
    // The positions must be waiting by the first OffsetFetch, or they would need a second.
    state.partitions.follow_queues();
}

/// Gives true if the member has a generation or an epoch of which the application has not heard.
fn note_identity(state: &mut State) -> bool {
    let identity = state.membership().and_then(|membership| membership.identity());
    let Some(new) = identity.filter(|identity| Some(identity) != state.announced_as.as_ref())
    else {
        return false;
    };
    announce::set_identity(&state.buffer, new.clone());
    state.announced_as = Some(new);
    true
}
