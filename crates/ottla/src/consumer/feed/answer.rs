//! The application's side of a feed: answering for messages, and steering.

use std::sync::Arc;
use std::time::Duration;

use super::{Feed, Phase, State};
use crate::cluster::WaitingRecord;
use crate::consumer::Position;
use crate::consumer::ledger::Claim;
use crate::error::Error;
use crate::runtime::now;

/// A longer delay would overflow the clock, and means "never" all the same.
const LONGEST_DELAY: Duration = Duration::from_secs(10 * 365 * 86_400);

impl State {
    #[inline]
    pub(super) fn lets_revocation_proceed(&self) -> bool {
        self.phase == Phase::Revoking && self.ledger.is_drained()
    }
}

impl Feed {
    #[inline]
    pub(in crate::consumer) fn ack(&self, claim: Claim) {
        if claim.needs_answer {
            let mut state = self.state.lock();
            state.ledger.ack(claim);
            if state.transacted.is_some() {
                state.on_plain_ack(claim);
            }
            if state.lets_revocation_proceed() {
                drop(state);
                self.inbox.touch();
            }
        }
    }

    pub(in crate::consumer) fn ack_through(self: &Arc<Self>, offset: i64) {
        self.change(|state, after| {
            state.ledger.ack_through(offset);
            state.on_plain_ack_to(offset.saturating_add(1));
            after.tell_driver = state.lets_revocation_proceed();
        });
    }

    pub(in crate::consumer) fn retry_after(self: &Arc<Self>, claim: Claim, delay: Duration) {
        let not_before = now() + delay.min(LONGEST_DELAY);
        self.change(|state, after| {
            let live = if claim.needs_answer {
                state.ledger.release(claim)
            } else {
                state.ledger.live(claim)
            };
            if !live.is_empty() {
                match state.phase {
                    Phase::Live => state.go_back(live.start, Some(not_before), after),
                    _ => state.ledger.rewind(live.start),
                }
            }
            after.tell_driver |= state.lets_revocation_proceed();
        });
    }

    pub(in crate::consumer) fn abandon(self: &Arc<Self>, claim: Claim) {
        let report = self.change(|state, after| {
            let first = state.ledger.drop_unanswered(claim);
            after.tell_driver = state.lets_revocation_proceed();
            let report = first && state.phase == Phase::Live;
            state.abandoned |= report && state.outlet.is_some();
            report && state.outlet.is_none()
        });
        if report {
            self.inbox.report_abandoned(self.clone());
        }
    }

    /// Gives false if the partition is no longer this consumer's.
    pub(in crate::consumer) fn seek(self: &Arc<Self>, position: Position) -> bool {
        self.change(|state, after| {
            (state.phase == Phase::Live).then(|| state.seek(position, after)).is_some()
        })
    }

    /// Gives false if the partition is taken away first.
    pub(in crate::consumer) async fn positioned(&self) -> bool {
        self.until(|state| match state.phase {
            Phase::Live => state.ledger.position().map(|_| true),
            _ => Some(false),
        })
        .await
    }

    pub(in crate::consumer) async fn revoked(&self) {
        self.until(|state| (state.phase != Phase::Live).then_some(())).await;
    }

    pub(in crate::consumer) fn is_live(&self) -> bool {
        self.state.lock().phase == Phase::Live
    }

    /// Ends once acknowledgements no longer count.
    pub(in crate::consumer) async fn released(&self) {
        self.until(|state| (state.phase == Phase::Closed).then_some(())).await;
    }

    /// Gives `None` if the partition is taken away first.
    pub(in crate::consumer) async fn metadata(&self) -> Option<Arc<str>> {
        let known = |state: &State| state.metadata.is_some() || state.phase == Phase::Closed;
        self.until(|state| known(state).then(|| state.metadata.clone())).await
    }

    pub(in crate::consumer) fn set_metadata(self: &Arc<Self>, text: &str) {
        self.change(|state, after| {
            (state.metadata, after.tell_waiters) = (Some(text.into()), true)
        });
    }

    pub(in crate::consumer) fn set_paused(self: &Arc<Self>, paused: bool) {
        self.change(|state, after| {
            after.tell_driver = std::mem::replace(&mut state.paused, paused) != paused
        });
    }

    /// While any hold lasts, nothing is delivered and a revocation waits.
    pub(in crate::consumer) fn set_held(self: &Arc<Self>, held: bool) {
        self.change(|state, after| {
            state.holds = if held { state.holds + 1 } else { state.holds - 1 };
            after.tell_driver = true;
        });
    }

    pub(in crate::consumer) fn position(&self) -> Option<i64> {
        self.state.lock().ledger.position()
    }

    pub(in crate::consumer) fn halted_by(&self) -> Option<Error> {
        self.state.lock().halted_by.clone()
    }

    pub(in crate::consumer) fn oldest_waiting(&self) -> Option<WaitingRecord> {
        let state = self.state.lock();
        let offset = state.ledger.committable()?.offset;
        let since = state
            .arrivals
            .of(offset)
            .filter(|_| state.has_records() || !state.ledger.is_drained())?;
        Some(WaitingRecord::new(self.name.topic(), Some(self.name.partition), Some(offset), since))
    }

    pub(in crate::consumer) fn lag(&self) -> Option<i64> {
        let state = self.state.lock();
        Some((state.end? - state.ledger.position()?).max(0))
    }
}
