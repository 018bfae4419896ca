//! The receiver's side of a feed.

use std::sync::Arc;
use std::task::Waker;

use super::{Aftermath, Chunk, Feed, Item, PER_ITEM, Phase, Reading, Restart, State};
use crate::consumer::{Batch, Message, OffsetReset, Position};
use crate::error::{Error, ErrorKind};
use crate::fetch::{Decoded, Fetched, Place, RecordRef};
use crate::runtime::Charge;

/// Records that have to be decoded, away from the lock, before they can be delivered.
pub(in crate::consumer) struct Packed {
    pub(in crate::consumer) fetched: Fetched,
    pub(in crate::consumer) from: i64,
    version: u64,
    charge: Arc<Charge>,
}

pub(in crate::consumer) enum Taken {
    Batch(Batch),
    Packed(Packed),
    CaughtUp {
        offset: i64,
        high_watermark: i64,
    },
    Reset(Error),
    Failed(Error),
    /// Ask again, after the other partitions have had their turn.
    Later,
    /// The feed will list itself, or wake its stream, when it has more.
    Nothing,
    /// These two are only for a feed that has a stream of its own.
    Abandoned,
    Ended,
}

impl Feed {
    /// The next decoded record, if there is one and nothing must be said before it.
    #[inline]
    pub(in crate::consumer) fn take_message(&self) -> Option<Message> {
        let state = &mut *self.state.lock();
        if !state.is_deliverable() || state.has_just_caught_up() || state.stopped || state.abandoned
        {
            return None;
        }
        let reading = state.buffer.reading.as_mut()?;
        let (part, layout) = reading.place.advance(&reading.chunk.parts)?;
        let offset = RecordRef::new(&reading.chunk.parts[part], layout).offset();
        let chunk = reading.chunk.clone();
        Some(Message::new(chunk, part, layout, state.deliver(offset..offset + 1)))
    }

    /// Whatever comes next. Decoded records come only `as_batch`.
    pub(in crate::consumer) fn take(self: &Arc<Self>, as_batch: bool, waker: &Waker) -> Taken {
        let mut waker = Some(waker.clone());
        self.change(|state, after| {
            let taken = match state.outlet {
                Some(_) if state.stopped || state.phase != Phase::Live => Taken::Ended,
                Some(_) if std::mem::take(&mut state.abandoned) => Taken::Abandoned,
                _ if state.is_deliverable() => self.next(state, as_batch, after),
                _ => Taken::Nothing,
            };
            state.listed = !matches!(taken, Taken::Nothing);
            if let Some(outlet) = state.outlet.as_mut().filter(|_| !state.listed) {
                std::mem::swap(&mut outlet.waker, &mut waker);
                after.tell_driver |= outlet.refill_below > 0 || !self.inbox.budget.has_room();
            }
            taken
        })
    }

    fn next(&self, state: &mut State, as_batch: bool, after: &mut Aftermath) -> Taken {
        if let Some(position) = state.ledger.position().filter(|_| state.has_just_caught_up()) {
            state.caught_up = true;
            let high_watermark = state.first_high_watermark.or(state.first_end).unwrap_or(position);
            return Taken::CaughtUp { offset: position, high_watermark };
        }
        if let Some(reading) =
            state.buffer.reading.take_if(|reading| as_batch || reading.place.left == 0)
        {
            let batch = self.rest_of(&reading, state);
            state.ledger.pass(reading.chunk.next_offset);
            after.discarded.reading = Some(reading);
            return batch.map_or(Taken::Later, Taken::Batch);
        }
        if state.buffer.reading.is_some() {
            return Taken::Later;
        }
        match state.buffer.queue.pop_front() {
            Some(Item::Records(fetched, charge)) => {
                state.buffer.queued -= fetched.len() + PER_ITEM;
                let from = state.ledger.position().unwrap_or_default();
                Taken::Packed(Packed { fetched, from, version: state.version, charge })
            }
            Some(Item::Corrupt(error)) => Taken::Failed(state.halted_by.insert(error).clone()),
            Some(Item::Lost(error, parted_at)) => {
                match (self.inbox.settings.reset, parted_at) {
                    (OffsetReset::Fail, _) => {
                        return Taken::Failed(state.halted_by.insert(error).clone());
                    }
                    (_, Some(at)) => {
                        state.ledger.rewind(at.offset);
                        state.ledger.note_epochs(&[(at.offset - 1, at.epoch)]);
                        state.start_over(Restart::Resume { at, not_before: None }, after);
                    }
                    (OffsetReset::Earliest, None) => state.seek(Position::Earliest, after),
                    (OffsetReset::Latest, None) => state.seek(Position::Latest, after),
                }
                Taken::Reset(error)
            }
            None => Taken::Nothing,
        }
    }

    fn rest_of(&self, reading: &Reading, state: &mut State) -> Option<Batch> {
        let (parts, mut place) = (&reading.chunk.parts, reading.place);
        let (part, first) = place.advance(parts)?;
        let claim =
            state.deliver(RecordRef::new(&parts[part], first).offset()..reading.last_offset + 1);
        Some(Batch::new(reading.chunk.clone(), reading.place, claim))
    }

    /// Takes back what `take` gave out as `Packed`, with the records that came out of it.
    pub(in crate::consumer) fn on_decoded(self: &Arc<Self>, packed: Packed, decoded: Decoded) {
        let Decoded { parts, next_offset, inflated, weight, failure } = decoded;
        let failure = failure.map(|cause| {
            let message = format!(
                "cannot read {} at offset {next_offset}, and it stops there until a seek",
                self.name
            );
            Error::new(ErrorKind::CorruptRecords, message)
                .about(&self.name)
                .because(Error::wire(cause))
        });
        let reading = Reading {
            place: Place::start(&parts),
            last_offset: parts.last().map_or(0, |part| part.last_offset),
            chunk: Arc::new(Chunk { feed: self.clone(), parts, next_offset, weight }),
            _charges: (packed.charge.clone(), self.inbox.budget.charge(inflated)),
        };
        let _unused = self.change(|state, after| {
            if state.version != packed.version {
                return (Some(reading), Some(packed));
            }
            let mut rest = Some(packed);
            if let Some(error) = failure {
                state.start_over(Restart::Stop, after);
                state.buffer.queue.push_back(Item::Corrupt(error));
            } else if let Some(Packed { fetched, charge, .. }) =
                rest.take_if(|rest| !rest.fetched.is_empty())
            {
                state.buffer.queued += fetched.len() + PER_ITEM;
                state.buffer.queue.push_front(Item::Records(fetched, charge));
            }
            after.tell_driver |= state.outlet.iter().any(|o| state.buffer.queued < o.refill_below);
            (state.buffer.reading.replace(reading), rest)
        });
    }

    pub(in crate::consumer) fn refetch(self: &Arc<Self>) {
        self.change(|state, after| {
            if let Some(position) = state.ledger.position().filter(|_| state.phase == Phase::Live) {
                state.go_back(position, None, after);
            }
        });
    }

    /// Goes back to the first message that was dropped unanswered, and says so.
    pub(in crate::consumer) fn take_abandoned(self: &Arc<Self>) -> Option<Error> {
        let offset = self.change(|state, after| {
            let offset = state.ledger.take_dropped().filter(|_| state.phase == Phase::Live)?;
            state.go_back(offset, None, after);
            Some(offset)
        })?;
        let message = format!(
            "the message at offset {offset} of {} was dropped without an answer, so it will be delivered again; \
             call `ack` once a message is processed (in a transaction, give its receipt to `Transaction::ack`), \
             or `retry_after` to have it again later",
            self.name
        );
        Some(Error::new(ErrorKind::Abandoned, message).about(&self.name))
    }
}
