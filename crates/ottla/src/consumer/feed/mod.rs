//! One partition, for the length of one assignment: what has been fetched for it, and its ledger.
//!
//! The driver fills it, the receiver drains it, and messages answer to it. One lock covers all
//! that, so nothing is delivered after a seek or a revocation has returned. Whatever empties the
//! buffer raises the *version*, and results that carry an older one are dropped.

mod answer;
mod arrivals;
mod drain;
mod fill;
mod outlet;
mod transacted;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Position;
use super::inbox::Inbox;
use super::ledger::{Claim, Ledger};
use crate::error::Error;
use crate::fetch::{Fetched, Part, Place};
use crate::runtime::Charge;
use crate::types::{Bookmark, TopicPartition};
pub(super) use drain::{Packed, Taken};
pub(super) use outlet::Appetite;
use outlet::Outlet;
use transacted::Transacted;

/// What an item in a queue takes, beside its records.
pub(super) const PER_ITEM: usize = 256;

pub(super) struct Feed {
    pub(super) name: TopicPartition,
    inbox: Arc<Inbox>,
    state: Mutex<State>,
    /// Fires when the position has been found, and when the phase changes.
    changed: Notify,
}

/// Decoded records. Messages and batches share it.
pub(super) struct Chunk {
    pub(super) feed: Arc<Feed>,
    pub(super) parts: Vec<Part>,
    /// The offset after it, and the memory that it keeps alive.
    pub(super) next_offset: i64,
    pub(super) weight: usize,
}

/// What the driver is to do with the partition's cursor.
#[derive(Debug, Clone, Copy)]
pub(super) enum Restart {
    Seek(Position),
    Resume { at: Bookmark, not_before: Option<Instant> },
    Stop,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Live,
    /// Nothing more is delivered, but acknowledgements still count.
    Revoking,
    Closed,
}

#[derive(Default)]
struct State {
    phase: Phase,
    version: u64,
    restart: Option<Restart>,
    ledger: Ledger,
    /// Whether what is delivered needs an answer.
    tracks_acks: bool,
    /// Set once any of its receipts has entered a transaction.
    transacted: Option<Transacted>,
    /// The application's text for commits, once it has been read back or set.
    metadata: Option<Arc<str>>,
    buffer: Buffer,
    paused: bool,
    /// How many `Assigned` and `Revoked` events for it are still alive.
    holds: usize,
    /// Whether the receiver will look at it without being told.
    listed: bool,
    outlet: Option<Outlet>,
    /// What its own stream has to say before any record.
    stopped: bool,
    abandoned: bool,
    /// The end of the log as last seen, and as first seen.
    end: Option<i64>,
    first_end: Option<i64>,
    /// Under read_committed, an open transaction puts this beyond `first_end`.
    first_high_watermark: Option<i64>,
    caught_up: bool,
    arrivals: arrivals::Arrivals,
    /// Why it has stopped until a seek, once the application has been told.
    halted_by: Option<Error>,
}

/// Its contents hold memory charges, so they are dropped only after the lock is released.
#[derive(Default)]
struct Buffer {
    reading: Option<Reading>,
    queue: VecDeque<Item>,
    /// The memory of the records in the queue.
    queued: usize,
}

struct Reading {
    chunk: Arc<Chunk>,
    place: Place,
    last_offset: i64,
    _charges: (Arc<Charge>, Charge),
}

enum Item {
    /// All partitions of one response share its charge, unless each has a stream of its own.
    Records(Fetched, Arc<Charge>),
    /// The position is gone. After a truncation, this is where the logs part.
    Lost(Error, Option<Bookmark>),
    Corrupt(Error),
}

/// Who has to hear of a change, once the lock is released.
#[derive(Default)]
struct Aftermath {
    discarded: Buffer,
    tell_driver: bool,
    tell_waiters: bool,
}

impl State {
    #[inline]
    fn is_deliverable(&self) -> bool {
        self.phase == Phase::Live && !self.paused && self.holds == 0
    }

    #[inline]
    fn has_just_caught_up(&self) -> bool {
        !self.caught_up && self.first_end.is_some() && self.ledger.position() >= self.first_end
    }

    #[inline]
    fn deliver(&mut self, offsets: Range<i64>) -> Claim {
        if self.tracks_acks { self.ledger.deliver(offsets) } else { self.ledger.give_away(offsets) }
    }

    fn has_records(&self) -> bool {
        self.buffer.reading.is_some() || !self.buffer.queue.is_empty()
    }

    fn start_over(&mut self, restart: Restart, after: &mut Aftermath) {
        (self.version, self.restart) = (self.version + 1, Some(restart));
        after.discarded = std::mem::take(&mut self.buffer);
        (after.tell_driver, after.tell_waiters) = (true, true);
    }

    fn seek(&mut self, position: Position, after: &mut Aftermath) {
        let at = match position {
            Position::Offset(offset) => Some(Bookmark::at(offset)),
            _ => None,
        };
        self.ledger.restart(at);
        self.transacted.iter_mut().for_each(Transacted::on_seek);
        (self.arrivals, self.halted_by) = Default::default();
        self.start_over(
            at.map_or(Restart::Seek(position), |at| Restart::Resume { at, not_before: None }),
            after,
        );
    }

    /// Fetches again from `offset`, which is not past the position.
    fn go_back(&mut self, offset: i64, not_before: Option<Instant>, after: &mut Aftermath) {
        self.ledger.rewind(offset);
        self.start_over(Restart::Resume { at: self.ledger.bookmark(offset), not_before }, after);
    }
}

impl Feed {
    pub(super) fn new(name: TopicPartition, inbox: Arc<Inbox>) -> Arc<Self> {
        let state =
            Mutex::new(State { tracks_acks: inbox.settings.tracks_acks(), ..State::default() });
        Arc::new(Self { name, inbox, state, changed: Notify::new() })
    }

    pub(super) fn inbox(&self) -> &Arc<Inbox> {
        &self.inbox
    }

    /// Changes the state, and then tells everyone whom that concerns.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, &mut Aftermath) -> T) -> T {
        let mut after = Aftermath::default();
        let mut state = self.state.lock();
        let result = change(&mut state, &mut after);
        let has_news =
            state.is_deliverable() && (state.has_records() || state.has_just_caught_up());
        let must_look = has_news || state.phase != Phase::Live || state.stopped || state.abandoned;
        let (list, waker) = match &mut state.outlet {
            Some(outlet) => (false, outlet.waker.take_if(|_| must_look)),
            None => (has_news && !std::mem::replace(&mut state.listed, true), None),
        };
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        if list {
            self.inbox.list(self.clone());
        }
        if after.tell_driver {
            self.inbox.touch();
        }
        if after.tell_waiters {
            self.changed.notify_waiters();
        }
        result
    }

    async fn until<T>(&self, ready: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = ready(&self.state.lock()) {
                return result;
            }
            changed.await;
        }
    }
}
