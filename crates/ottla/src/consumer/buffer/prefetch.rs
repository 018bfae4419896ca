//! What has been fetched for one partition and not yet delivered, and how to go back in it.
//!
//! ```text
//!   history (no memory) │ reading │ queue │ gap: to fetch again │ kept │ not yet fetched
//!                          position                                  fetched_to
//! ```
//!
//! Going back never fetches what is still in memory. Delivered records are in memory for as long
//! as the application holds a message of their chunk. Any others leave a *gap*, which alone is
//! fetched again while the records after it are kept aside.
//!
//! Items may overlap, so each is read from the position and not from its own start. They hold
//! memory charges, so whatever leaves the buffer is dropped only after the queue's lock is released.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::ledger::Ledger;
use crate::error::Error;
use crate::fetch::{DecodedBatch, Fetched, RecordCursor, STEP};
use crate::runtime::{Budget, Charge};
use crate::types::OffsetAndEpoch;

/// How many delivered chunks are remembered. Going back further leaves a gap of unknown size.
const HISTORY: usize = 64;

/// A chunk keeps alive the whole of each response that it came in, with other partitions' records.
/// It takes no further response once they are this large together.
const KEPT_ALIVE: usize = 4 << 20;

/// The memory that an item takes, beside its records.
pub(crate) const ITEM_OVERHEAD: usize = 256;

/// Decoded records. The messages and batches that show them share it.
///
/// `Q` is the partition's queue, to which acknowledgements go. Keeping it here, once, spares each
/// message a reference count of its own.
pub(crate) struct Chunk<Q> {
    pub(crate) queue: Arc<Q>,
    pub(crate) decoded_batches: Vec<DecodedBatch>,
    /// It has every record from the first of these offsets up to the second.
    pub(super) first_offset: i64,
    pub(crate) next_offset: i64,
    /// The memory that it keeps alive.
    pub(crate) weight: usize,
    pub(super) wire_bytes: usize,
}

pub(super) struct Prefetched<Q> {
    pub(super) reading: Option<Reading<Q>>,
    queue: VecDeque<Item<Q>>,
    /// The size of the records in the queue.
    queued: usize,
    /// Where the records end. It is `None` before the first, and once fetching has failed.
    fetched_to: Option<OffsetAndEpoch>,
    history: VecDeque<Delivered<Q>>,
    gap: Option<Gap<Q>>,
}

pub(super) struct Reading<Q> {
    pub(super) chunk: Arc<Chunk<Q>>,
    pub(super) cursor: RecordCursor,
    /// For the responses that the chunk came in, and for what decoding has added.
    pub(super) _charges: (Vec<Arc<Charge>>, Charge),
}

pub(super) enum Item<Q> {
    /// All partitions of one response share its charge, unless each has a stream of its own.
    Records(Fetched, Arc<Charge>),
    /// Records that are to be delivered again.
    Decoded(Reading<Q>),
    /// The position is gone. After a truncation, this is where the logs part.
    Lost(Error, Option<OffsetAndEpoch>),
    Corrupt(Error),
}

struct Delivered<Q> {
    first_offset: i64,
    next_offset: i64,
    wire_bytes: usize,
    chunk: Weak<Chunk<Q>>,
}

struct Gap<Q> {
    /// `kept` has every record from this offset on.
    end: i64,
    /// About how much is still missing, as it is on the wire.
    bytes: usize,
    kept: VecDeque<Item<Q>>,
}

/// What has to be fetched after going back.
#[derive(Debug, PartialEq)]
pub(super) enum Missing {
    Nothing,
    Gap,
    Everything,
}

impl<Q> Item<Q> {
    fn size(&self) -> usize {
        match self {
            Self::Records(fetched, _) => fetched.len() + ITEM_OVERHEAD,
            Self::Decoded(reading) => reading.chunk.wire_bytes + ITEM_OVERHEAD,
            Self::Lost(..) | Self::Corrupt(_) => 0,
        }
    }
}

impl<Q> Default for Prefetched<Q> {
    fn default() -> Self {
        Self {
            reading: None,
            queue: VecDeque::new(),
            queued: 0,
            fetched_to: None,
            history: VecDeque::new(),
            gap: None,
        }
    }
}

impl<Q> Prefetched<Q> {
    /// Whether there is nothing to deliver or to report.
    pub(super) fn is_empty(&self) -> bool {
        self.reading.is_none() && self.queue.is_empty()
    }

    /// Whether a receive would get something. A chunk stays until the receive after its last record.
    pub(super) fn has_unread(&self) -> bool {
        let is_used_up = |item: &Item<Q>| matches!(item, Item::Records(rest, _) if rest.is_empty());
        self.reading.as_ref().is_some_and(|reading| reading.cursor.left > 0)
            || !self.queue.iter().all(is_used_up)
    }

    /// Whether emptying it would free memory.
    pub(super) fn holds_memory(&self) -> bool {
        self.reading.is_some() || self.queued > 0 || self.gap.is_some()
    }

    /// Whether it has fetched beyond what has been delivered once.
    pub(super) fn has_undecoded(&self) -> bool {
        matches!(self.queue.back(), Some(Item::Records(..)))
    }

    pub(super) fn queued(&self) -> usize {
        self.queued
    }

    pub(super) fn gap_bytes(&self) -> Option<usize> {
        self.gap.as_ref().map(|gap| gap.bytes)
    }

    /// The undecoded items at the front of the queue, as far as one chunk may take them.
    pub(super) fn undecoded_for_one_chunk(&self) -> impl Iterator<Item = &Fetched> {
        let (mut size, mut kept_alive) = (0, 0);
        self.queue.iter().map_while(move |item| match item {
            Item::Records(fetched, charge) if size < STEP && kept_alive < KEPT_ALIVE => {
                size += item.size();
                kept_alive += charge.bytes();
                Some(fetched)
            }
            _ => None,
        })
    }

    pub(super) fn pop_front(&mut self) -> Option<Item<Q>> {
        let item = self.queue.pop_front()?;
        self.queued -= item.size();
        Some(item)
    }

    pub(super) fn push_front(&mut self, item: Item<Q>) {
        self.queued += item.size();
        self.queue.push_front(item);
    }

    pub(super) fn push_back(&mut self, item: Item<Q>) {
        if let Some(gap) = &mut self.gap {
            gap.bytes = gap.bytes.saturating_sub(item.size());
        }
        self.queued += item.size();
        self.queue.push_back(item);
    }

    /// A fetch has brought the records before `next`. Gives the place to fetch from instead, if
    /// they have filled the gap. `is_same_log` is false if their leader epoch is not the one that
    /// the first fetch of them showed, in which case a truncation has outdated what is kept.
    pub(super) fn on_fetched_to(
        &mut self,
        next: OffsetAndEpoch,
        is_same_log: bool,
        discarded: &mut Self,
    ) -> Option<OffsetAndEpoch> {
        let keeps_more = is_same_log && self.fetched_to.is_some_and(|to| to.offset > next.offset);
        if self.gap.is_none() || !keeps_more {
            discarded.gap = self.gap.take();
            self.fetched_to = Some(next);
            return None;
        }
        let filled = self.gap.take_if(|gap| next.offset >= gap.end)?;
        for item in filled.kept {
            self.push_back(item);
        }
        self.fetched_to
    }

    /// Nothing more comes until fetching starts over.
    pub(super) fn on_fetching_stopped(&mut self, discarded: &mut Self) {
        self.fetched_to = None;
        if let Some(gap) = self.gap.take() {
            discarded.gap = Some(gap);
        }
    }

    /// Notes that all of `chunk` has been delivered.
    pub(super) fn remember(&mut self, chunk: &Arc<Chunk<Q>>) {
        if chunk.decoded_batches.is_empty() {
            return;
        }
        if self.history.len() >= HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(Delivered {
            first_offset: chunk.first_offset,
            next_offset: chunk.next_offset,
            wire_bytes: chunk.wire_bytes,
            chunk: Arc::downgrade(chunk),
        });
    }

    /// Moves the position over whatever comes before the next record and is hidden from the
    /// application: transaction markers, aborted records, and batches that compaction has emptied.
    pub(super) fn pass_hidden(&mut self, ledger: &mut Ledger) {
        let Some(mut position) = ledger.position() else { return };
        if let Some(reading) = &self.reading {
            if reading.cursor.left > 0 {
                return;
            }
            position = position.max(reading.chunk.next_offset);
            ledger.pass(position);
        }
        for item in &mut self.queue {
            let Item::Records(fetched, _) = item else { return };
            let before = fetched.len();
            position = fetched.skip_hidden(position);
            self.queued -= before - fetched.len();
            ledger.pass(position);
            if !fetched.is_empty() {
                return;
            }
        }
        if let Some(end) = self.fetched_to.filter(|_| self.gap.is_none()) {
            ledger.pass(end.offset);
        }
    }

    /// Goes back from `position` to `offset`.
    pub(super) fn rewind(
        &mut self,
        position: i64,
        offset: i64,
        budget: &Arc<Budget>,
        discarded: &mut Self,
    ) -> Missing {
        if self.fetched_to.is_none() {
            return Missing::Everything;
        }
        if let Some(reading) = self.reading.take() {
            self.push_front(Item::Decoded(reading));
        }
        let mut held_from = match self.queue.front() {
            Some(Item::Decoded(reading)) => reading.chunk.first_offset.min(position),
            _ => position,
        };
        while held_from > offset {
            let Some(delivered) = self.history.back() else { break };
            if delivered.next_offset <= offset {
                // Only hidden offsets lie between that chunk and what is held.
                return Missing::Nothing;
            }
            let Some(chunk) = delivered.chunk.upgrade() else { break };
            self.history.pop_back();
            held_from = held_from.min(chunk.first_offset);
            let cursor = RecordCursor::start(&chunk.decoded_batches);
            let charge = budget.charge(chunk.weight);
            self.push_front(Item::Decoded(Reading {
                chunk,
                cursor,
                _charges: (Vec::new(), charge),
            }));
        }
        if held_from <= offset {
            return Missing::Nothing;
        }
        if self.queue.is_empty() && self.gap.is_none() {
            return Missing::Everything;
        }

        let bytes = self.forget_from(offset);
        let queue = std::mem::take(&mut self.queue);
        let queued = std::mem::take(&mut self.queued);
        match &mut self.gap {
            // There is one gap at most, so it grows over the part that had been filled.
            Some(gap) => {
                gap.bytes = gap.bytes.saturating_add(bytes).saturating_add(queued);
                discarded.queue = queue;
            }
            None => self.gap = Some(Gap { end: held_from, bytes, kept: queue }),
        }
        Missing::Gap
    }

    /// Cuts the history off at `offset`, and gives the size on the wire of what came after it.
    fn forget_from(&mut self, offset: i64) -> usize {
        let mut bytes = 0;
        while let Some(last) = self.history.back_mut() {
            if last.next_offset <= offset {
                return bytes;
            }
            bytes += last.wire_bytes;
            if last.first_offset < offset {
                last.next_offset = offset;
                last.chunk = Weak::new();
                return bytes;
            }
            let is_first = last.first_offset == offset;
            self.history.pop_back();
            if is_first {
                return bytes;
            }
        }
        usize::MAX
    }
}
