//! Closing in order: first the acknowledgements, then the sessions, and then the membership.

use std::time::{Duration, Instant};

use super::action::Action;
use super::context::Context;
use crate::error::Error;
use crate::group::ShareGroupMember;

/// Leaving only spares the coordinator a session timeout, so it is not worth a long wait. The same
/// goes for closing a session.
const COURTESY_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Closing {
    deadline: Instant,
    /// When the brokers first had all acknowledgements.
    settled_at: Option<Instant>,
    pub(super) is_leaving: bool,
}

impl Closing {
    pub(super) fn new(cx: &Context<'_>) -> Self {
        Self { deadline: cx.now + cx.settings.close_timeout, settled_at: None, is_leaving: false }
    }

    /// Takes the next step if it is time to, and gives the moment at which to look again.
    pub(super) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        are_sessions_closed: bool,
        membership: &mut ShareGroupMember,
    ) -> Option<Instant> {
        if !self.is_leaving {
            let wait_until = self.wait_for_sessions_until(cx);
            if !are_sessions_closed && cx.now < wait_until {
                return Some(wait_until);
            }
            if !cx.shared.is_settled() {
                let cause = cx.shared.status.last_error.clone();
                cx.shared.on_acks_lost(
                    Error::timed_out("close", cx.settings.close_timeout, "close.timeout.ms")
                        .because(cause),
                );
            }
            self.is_leaving = true;
            match membership.leave(cx.now) {
                Some(heartbeat) => {
                    self.deadline = self.deadline.min(cx.now + COURTESY_TIMEOUT);
                    cx.actions.push_back(Action::Heartbeat(heartbeat));
                }
                None => self.deadline = cx.now,
            }
        }
        if cx.now < self.deadline {
            return Some(self.deadline);
        }
        cx.actions.push_back(Action::Finish);
        None
    }

    /// The last heartbeat has ended, well or not.
    pub(super) fn on_left(&mut self, now: Instant) {
        self.deadline = now;
    }

    /// A session may be stuck behind a long fetch or a silent broker. Once it has nothing to
    /// acknowledge, closing its connection releases its records just as well.
    fn wait_for_sessions_until(&mut self, cx: &Context<'_>) -> Instant {
        if !cx.shared.is_settled() {
            return self.deadline;
        }
        let settled_at = *self.settled_at.get_or_insert(cx.now);
        self.deadline.min(settled_at + COURTESY_TIMEOUT.min(cx.settings.close_timeout / 2))
    }
}
