//! What waits for each broker, so that `send` takes in no more than can be written in time.
//!
//! The buffer limits memory. On a slow link or under a quota, far less than a full buffer can be
//! confirmed within the delivery timeout, and the rest would expire. [`Windows`] decides how much
//! may wait; this file shares it between the senders and the producer's task. It hears only of batches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::buffer_id::BufferId;
use super::windows::{Ticket, Windows};
use crate::runtime::Budget;

pub(crate) struct Backlog {
    state: Mutex<State>,
    /// A sender that is held back waits for the same signal as one that finds the buffer full.
    budget: Arc<Budget>,
}

struct State {
    windows: Windows,
    defers_wake_up: bool,
}

impl Backlog {
    pub(crate) fn new(windows: Windows, budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new(State { windows, defers_wake_up: false }), budget })
    }

    /// Reads or changes the windows, and then wakes the senders for whom there may be room.
    pub(crate) fn with<T>(&self, visit: impl FnOnce(&mut Windows) -> T) -> T {
        self.with_state(|state| visit(&mut state.windows))
    }

    /// Does `work`, and wakes senders once at its end. One on another thread would otherwise wake for
    /// each batch of a request and of its response, and find little room each time.
    pub(crate) fn wake_once_after<T>(&self, work: impl FnOnce() -> T) -> T {
        self.state.lock().defers_wake_up = true;
        let output = work();
        self.with_state(|state| state.defers_wake_up = false);
        output
    }

    fn with_state<T>(&self, visit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let output = visit(&mut state);
        let must_wake = !state.defers_wake_up && state.windows.take_wake_up();
        drop(state);
        if must_wake {
            self.budget.freed.notify_waiters();
        }
        output
    }

    /// For as long as this lasts, a window that has turned `ticket` away may keep its next room for it.
    pub(crate) fn claim(&self, ticket: Ticket) -> Claim<'_> {
        Claim(self, ticket)
    }

    pub(crate) fn add(self: &Arc<Self>, buffer: BufferId, bytes: usize) -> Unconfirmed {
        self.with(|windows| windows.add(buffer, bytes));
        Unconfirmed { backlog: self.clone(), buffer, bytes, stage: Stage::Open }
    }
}

pub(crate) struct Claim<'a>(&'a Backlog, Ticket);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.with(|windows| windows.on_left(self.1));
    }
}

/// One batch's bytes in the backlog. They leave it when this is dropped, so none can leak.
pub(crate) struct Unconfirmed {
    backlog: Arc<Backlog>,
    buffer: BufferId,
    bytes: usize,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Open,
    Sealed,
    Sent,
}

impl Unconfirmed {
    /// An open batch counts for as much as it can hold, and a sealed one for its length.
    pub(crate) fn on_sealed(&mut self, bytes: usize) {
        self.backlog.with(|windows| windows.on_sealed(self.buffer, self.bytes, bytes));
        self.bytes = bytes;
        self.stage = Stage::Sealed;
    }

    /// The batch is in a request. It counts as sent from now on, even while it waits to be sent again.
    pub(crate) fn on_sent(&mut self, now: Instant) {
        if std::mem::replace(&mut self.stage, Stage::Sent) != Stage::Sent {
            self.backlog.with(|windows| windows.on_sent(now, self.buffer, self.bytes));
        }
    }

    /// The same place in the backlog, for a batch that takes over some of this one's records.
    pub(crate) fn for_piece(&self, bytes: usize) -> Self {
        let mut piece = self.backlog.add(self.buffer, bytes);
        piece.on_sealed(bytes);
        piece
    }

    /// The leader has confirmed the batch, so long after it was ready to leave.
    pub(crate) fn confirm(mut self, now: Instant, latency: Duration) {
        let bytes = std::mem::take(&mut self.bytes);
        self.backlog.with(|windows| {
            windows.on_settled(self.buffer, bytes, self.stage == Stage::Sent);
            windows.on_confirmed(now, self.buffer, bytes, latency);
        });
    }
}

impl Drop for Unconfirmed {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.backlog.with(|windows| {
                if self.stage != Stage::Open {
                    windows.on_settled(self.buffer, self.bytes, self.stage == Stage::Sent);
                }
                windows.remove(self.buffer, self.bytes);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_sender_that_is_held_back_wakes_only_at_the_end_of_the_tasks_turn() {
        let (budget, buffer, now) = (Budget::new(64 << 20), BufferId(0), Instant::now());
        let windows = Windows::new(Duration::from_secs(120), 64 << 20, 1 << 20);
        let backlog = Backlog::new(windows, budget.clone());
        let hold_back = || {
            let batch = backlog.add(buffer, 1 << 20);
            assert_eq!(backlog.with(|windows| windows.admit(now, buffer, 0, Ticket(1))), None);
            batch
        };

        let (batch, mut woken) = (hold_back(), pin!(budget.freed.notified()));
        backlog.wake_once_after(|| {
            drop(batch);
            assert!(woken.as_mut().now_or_never().is_none());
        });
        assert!(woken.now_or_never().is_some());

        let (batch, woken) = (hold_back(), budget.freed.notified());
        drop(batch);
        assert!(woken.now_or_never().is_some(), "between turns it wakes at once");
    }
}
