//! One partition, for the length of one assignment: what has been fetched for it, and its ledger.
//!
//! The core fills it, a receive drains it, and messages are acknowledged to it. One lock covers all
//! that, so nothing is delivered after a seek or a revocation has returned. Whatever moves the
//! place to fetch from raises the *version*, and results that carry an older one are dropped.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::arrivals::Arrivals;
use super::lag::Lag;
use super::lease::{LeaseBook, LeaseCounters};
use super::ledger::{Claim, Ledger};
use super::mailbox::Mailbox;
use super::prefetch::Prefetched;
use super::read_counts::ReadCounts;
use super::retry_delay::RetryDelay;
use super::txn_progress::TxnProgress;
use crate::consumer::settings::ConsumerSettings;
use crate::error::Error;
use crate::runtime::Budget;
use crate::types::{OffsetAndEpoch, Position, TopicPartition};

pub(crate) struct PartitionQueue {
    pub(crate) name: TopicPartition,
    /// It tells this assignment of the partition from the consumer's others.
    pub(crate) id: u64,
    pub(crate) owner: Arc<dyn QueueOwner>,
    /// Whether the application has stopped asking for the partition. The owner sets it under its own
    /// lock, which orders the changes, and then has it copied into the state.
    pub(super) withdrawn: AtomicBool,
    state: Mutex<State>,
    pub(super) lease_counters: LeaseCounters,
    pub(crate) counts: ReadCounts,
    /// Fires when the position has been found, when a pause ends, and when the phase changes.
    changed: Notify,
}

/// What a queue needs of its consumer.
pub(crate) trait QueueOwner: Send + Sync {
    fn settings(&self) -> &ConsumerSettings;

    /// The memory for the records of all queues.
    fn budget(&self) -> &Arc<Budget>;

    fn mailbox(&self) -> &Mailbox;

    /// The queue has something for a receive, or needs a stream.
    fn on_ready(&self, queue: Arc<PartitionQueue>);

    /// One of its messages was dropped unacknowledged.
    fn on_abandoned(&self, queue: Arc<PartitionQueue>);
}

/// What the core is to do with the partition's fetch position.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Restart {
    Seek(Position),
    Resume { at: OffsetAndEpoch, not_before: Option<Instant> },
    Stop,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Live,
    /// Nothing more is delivered, but acknowledgements still count.
    Revoking,
    Closed,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) version: u64,
    pub(super) restart: Option<Restart>,
    pub(super) ledger: Ledger,
    pub(super) lease_book: LeaseBook,
    /// Whether what is delivered has to be acknowledged.
    pub(super) tracks_acks: bool,
    /// Set once any of its receipts has entered a transaction.
    pub(super) txn: Option<TxnProgress>,
    /// The application's text for commits, once it has been read back or set.
    pub(super) metadata: Option<Arc<str>>,
    pub(super) prefetched: Prefetched<PartitionQueue>,
    /// Raised when the front of `prefetched` changes during a decoding, whose result is then dropped.
    pub(super) decoding_turn: u64,
    pub(super) retry: RetryDelay,
    /// Whether the application has ever chosen its position.
    pub(super) was_sought: bool,
    pub(super) paused: bool,
    pub(super) withdrawn: bool,
    /// How many `Assigned`, `Revoked` and `Lost` events for it are still alive.
    pub(super) holds: usize,
    /// Whether a receive will look at it without being told.
    pub(super) is_listed: bool,
    pub(super) stream: Option<Stream>,
    /// The core leaves the partition out of fetches until the queue holds less than this.
    pub(super) refill_below: usize,
    /// These two are for its own stream to act on before it delivers another record.
    pub(super) stopped: bool,
    pub(super) abandoned: bool,
    pub(super) lag: Lag,
    /// The end of the log as first seen. Reaching it is "catching up".
    pub(super) first_end: Option<i64>,
    /// Under read_committed, an open transaction puts this beyond `first_end`.
    pub(super) first_high_watermark: Option<i64>,
    pub(super) caught_up: bool,
    /// Whether the application hears of each end that it reaches, and which was the last.
    pub(super) reports_ends: bool,
    pub(super) reported_end: Option<i64>,
    /// Whether a fetch has shown the end since the last seek or pause.
    pub(super) is_end_current: bool,
    pub(super) arrivals: Arrivals,
    /// Why it has stopped until a seek, once the application has been told.
    pub(super) halted_by: Option<Error>,
}

/// What a queue knows of the `PartitionStream` that reads it.
#[derive(Default)]
pub(super) struct Stream {
    /// Set while the stream waits.
    pub(super) waker: Option<Waker>,
    /// Whether `process` reads the stream, ahead of its handlers.
    pub(super) is_for_handlers: bool,
}

/// What is left to do about a change, once the lock is released.
#[derive(Default)]
pub(super) struct AfterUnlock {
    /// Dropping records frees memory and wakes the task, which is too slow to do under the lock.
    pub(super) discarded: Prefetched<PartitionQueue>,
    pub(super) wake_task: bool,
    pub(super) wake_waiters: bool,
}

impl State {
    #[inline]
    pub(super) fn is_deliverable(&self) -> bool {
        self.is_wanted() && !self.retry.is_delayed()
    }

    /// Whether the application wants its records, if perhaps only after a delay.
    #[inline]
    pub(super) fn is_wanted(&self) -> bool {
        self.phase == Phase::Live && !self.paused && !self.withdrawn && self.holds == 0
    }

    #[inline]
    pub(super) fn has_just_caught_up(&self) -> bool {
        !self.caught_up && self.first_end.is_some() && self.ledger.position() >= self.first_end
    }

    /// The end of the log, if delivery has reached it and the application is yet to be told.
    pub(super) fn unreported_end(&self) -> Option<i64> {
        let end = self.lag.end().filter(|_| self.reports_ends && self.is_end_current)?;
        (self.ledger.position() == Some(end) && self.reported_end != Some(end)).then_some(end)
    }

    #[inline]
    pub(super) fn lets_revocation_proceed(&self) -> bool {
        self.phase == Phase::Revoking && self.ledger.is_drained()
    }

    /// Whether `process` must begin no handler for it. Once a withdrawn partition is being revoked,
    /// it finishes what lies before its running handlers, as in any rebalance.
    pub(super) fn holds_handlers_back(&self) -> bool {
        self.paused || (self.withdrawn && self.phase == Phase::Live)
    }

    #[inline]
    pub(super) fn deliver(&mut self, offsets: Range<i64>) -> Claim {
        if self.tracks_acks {
            self.ledger.deliver(offsets)
        } else {
            self.ledger.deliver_acknowledged(offsets)
        }
    }

    /// Called before a commit is worked out. One that stopped before a transaction's marker would
    /// lie outside the log once retention has deleted up to there, though no record is lost.
    pub(super) fn pass_hidden(&mut self) {
        self.prefetched.pass_hidden(&mut self.ledger);
    }

    /// Has the core fetch from another place.
    pub(super) fn restart_fetching(&mut self, restart: Restart, after: &mut AfterUnlock) {
        self.version += 1;
        self.restart = Some(restart);
        after.wake_task = true;
    }

    /// The same, and drops all that has been fetched.
    pub(super) fn start_over(&mut self, restart: Restart, after: &mut AfterUnlock) {
        self.restart_fetching(restart, after);
        self.decoding_turn += 1;
        after.discarded = std::mem::take(&mut self.prefetched);
        after.wake_waiters = true;
    }

    pub(super) fn seek(&mut self, position: Position, after: &mut AfterUnlock) {
        let (at, restart) = match position {
            Position::Offset(offset) => {
                let at = OffsetAndEpoch::at(offset);
                (Some(at), Restart::Resume { at, not_before: None })
            }
            _ => (None, Restart::Seek(position)),
        };
        self.ledger.restart(at);
        if let Some(txn) = &mut self.txn {
            txn.on_seek(at);
        }
        self.retry.on_seek();
        self.arrivals = Arrivals::default();
        self.halted_by = None;
        self.reported_end = None;
        self.is_end_current = false;
        self.start_over(restart, after);
    }

    /// Drops all that has been fetched, and fetches again from the position.
    pub(super) fn refetch(&mut self, after: &mut AfterUnlock) {
        if let Some(position) = self.ledger.position() {
            let at = self.ledger.with_epoch(position);
            self.start_over(Restart::Resume { at, not_before: self.retry.until }, after);
        }
    }

    /// Frees the memory of records that cannot be received now.
    pub(super) fn free_memory(&mut self, after: &mut AfterUnlock) {
        if self.prefetched.holds_memory() {
            self.pass_hidden();
            self.refetch(after);
        }
    }
}

impl PartitionQueue {
    /// This takes no lock, so the owner may hold its own.
    pub(super) fn new(
        name: TopicPartition,
        id: u64,
        owner: Arc<dyn QueueOwner>,
        start: Position,
    ) -> Arc<Self> {
        let mut state = State {
            tracks_acks: owner.settings().tracks_acks(),
            reports_ends: owner.settings().end_events,
            was_sought: start != Position::Committed,
            ..State::default()
        };
        state.seek(start, &mut AfterUnlock::default());
        Arc::new(Self {
            name,
            id,
            owner,
            withdrawn: AtomicBool::new(false),
            state: Mutex::new(state),
            lease_counters: LeaseCounters::default(),
            counts: ReadCounts::default(),
            changed: Notify::new(),
        })
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.withdrawn.load(Ordering::SeqCst)
    }

    /// Locks the state and ends the lease, so that nothing is delivered or acknowledged meanwhile.
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let State { lease_book, prefetched, ledger, .. } = &mut *state;
        lease_book.end(&self.lease_counters, prefetched.reading.as_mut(), ledger);
        state
    }

    /// For a caller that only reads the state or acknowledges, as may happen for every record. The
    /// lease goes on, so the next receive needs no lock.
    #[inline]
    pub(super) fn lock_keeping_lease(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let State { lease_book, prefetched, ledger, .. } = &mut *state;
        lease_book.catch_up(&self.lease_counters, prefetched.reading.as_mut(), ledger);
        state
    }

    /// Changes the state, and then tells everyone whom that concerns.
    pub(super) fn change<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State, &mut AfterUnlock) -> T,
    ) -> T {
        let mut after = AfterUnlock::default();
        let mut state = self.lock();
        let result = change(&mut state, &mut after);

        let has_event = state.has_just_caught_up() || state.unreported_end().is_some();
        let can_deliver = state.is_deliverable() && (has_event || !state.prefetched.is_empty());
        let stream_must_look =
            can_deliver || state.phase != Phase::Live || state.stopped || state.abandoned;
        let mut stream_waker = None;
        let mut became_ready = false;
        if let Some(stream) = &mut state.stream {
            stream_waker = stream.waker.take_if(|_| stream_must_look);
        } else if can_deliver && !state.is_listed {
            state.is_listed = true;
            became_ready = true;
        }
        drop(state);

        if let Some(waker) = stream_waker {
            waker.wake();
        }
        if became_ready {
            self.owner.on_ready(self.clone());
        }
        if after.wake_task {
            self.owner.mailbox().on_queue_changed();
        }
        if after.wake_waiters {
            self.changed.notify_waiters();
        }
        result
    }

    /// Waits until `ready` gives something. It looks again after each change that wakes waiters.
    pub(super) async fn until<T>(&self, ready: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = ready(&self.lock_keeping_lease()) {
                return result;
            }
            changed.await;
        }
    }
}
