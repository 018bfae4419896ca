//! Taking records out of a partition's queue.

use std::sync::Arc;
use std::task::Waker;

use super::ack::Unacked;
use super::lease::{self, LeaseAcks, LeaseNumber, LeasedRecord};
use super::prefetch::{Chunk, Item, Reading};
use super::queue::{AfterUnlock, PartitionQueue, Phase, Restart, State};
use crate::error::{Error, ErrorKind};
use crate::fetch::{Decoded, Fetched, RecordCursor, RecordIndex, RecordRef};
use crate::runtime::Codecs;
use crate::types::{OffsetAndEpoch, Position};

pub(crate) type Lease = lease::Lease<PartitionQueue>;

/// One delivered record.
pub(crate) struct TakenRecord {
    pub(crate) unacked: Unacked,
    pub(crate) index: RecordIndex,
    number: LeaseNumber,
}

impl TakenRecord {
    /// For a record that came by no lease.
    pub(crate) fn new(unacked: Unacked, index: RecordIndex) -> Self {
        Self { unacked, index, number: LeaseNumber::NONE }
    }

    #[inline]
    pub(crate) fn record(&self) -> RecordRef<'_> {
        self.index.record(&self.unacked.chunk.decoded_batches)
    }

    #[inline(always)]
    pub(crate) fn ack(self) {
        self.unacked.ack_leased(self.number);
    }
}

/// Records that have to be decoded, away from the lock, before they can be delivered. They stay
/// at the front of the queue meanwhile, so a decoding that is given up loses nothing.
pub(crate) struct Undecoded {
    /// One for each of the queue's first items.
    parts: Vec<Fetched>,
    from: i64,
    turn: u64,
}

impl Undecoded {
    pub(crate) fn is_heavy(&self) -> bool {
        Fetched::are_heavy(&self.parts)
    }

    /// Decodes one chunk, and forgets the parts that it has not got to.
    pub(crate) fn decode(&mut self, codecs: &Codecs, size_limit: usize) -> Decoded {
        let mut decoded = Decoded { next_offset: self.from, ..Decoded::default() };
        self.parts.retain_mut(|part| {
            let is_needed = !decoded.is_complete();
            part.decode_more(&mut decoded, codecs, size_limit);
            is_needed
        });
        decoded
    }
}

pub(crate) enum Taken {
    /// The records of a chunk from this place on.
    Batch(Unacked, RecordCursor),
    Undecoded(Undecoded),
    CaughtUp {
        offset: i64,
        high_watermark: i64,
    },
    /// Delivery has reached the end of the log, which is at this offset.
    End(i64),
    /// The position was lost in this way, and has been reset.
    Reset(Error),
    Failed(Error),
    /// Try again, after the other partitions have had their turn.
    Later,
    /// The queue will list itself as ready, or wake its stream, when it has more.
    Nothing,
    /// These two are only for a queue that has a stream of its own.
    Abandoned,
    Ended,
}

/// The next decoded record, if there is one and nothing must be said before it.
#[inline(always)]
pub(crate) fn take_record(
    queue: &PartitionQueue,
    lease: &mut Option<Lease>,
) -> Option<TakenRecord> {
    loop {
        if let Some(LeasedRecord { chunk, index, claim, number }) =
            lease.as_mut().and_then(Lease::next)
            && queue.lease_counters.try_deliver(number)
        {
            return Some(TakenRecord { unacked: Unacked::new(chunk, claim), index, number });
        }
        *lease = take_lease(queue);
        lease.as_ref()?;
    }
}

/// A lease that has a record to give, unless it is ended first.
#[cold]
fn take_lease(queue: &PartitionQueue) -> Option<Lease> {
    let state = &mut *queue.lock();
    if !state.is_deliverable() || state.has_just_caught_up() || state.stopped || state.abandoned {
        return None;
    }
    let reading = state.prefetched.reading.as_ref().filter(|reading| reading.cursor.left > 0)?;
    let acks = match (state.tracks_acks, &state.txn) {
        (false, _) => LeaseAcks::NotNeeded,
        // A transaction must know which records were acknowledged outside it.
        (true, Some(_)) => LeaseAcks::UnderLock,
        (true, None) => LeaseAcks::InOrderWithoutLock,
    };
    let stop_at = state.first_end.filter(|_| !state.caught_up).unwrap_or(i64::MAX);
    Some(state.lease_book.open(&queue.lease_counters, reading, &state.ledger, acks, stop_at))
}

/// Whatever comes next. Decoded records come only `as_batch`; otherwise they wait for [`take_record`].
pub(crate) fn take(queue: &Arc<PartitionQueue>, as_batch: bool, waker: &Waker) -> Taken {
    // Cloning or dropping a waker may run any code, so both are done outside the lock.
    let mut waker = Some(waker.clone());
    queue.change(|state, after| {
        let has_stream = state.stream.is_some();
        let taken = if has_stream && (state.stopped || state.phase != Phase::Live) {
            Taken::Ended
        } else if has_stream && std::mem::take(&mut state.abandoned) {
            Taken::Abandoned
        } else if state.is_deliverable() {
            take_next(queue, state, as_batch, after)
        } else {
            Taken::Nothing
        };
        state.is_listed = !matches!(taken, Taken::Nothing);
        if !state.is_listed {
            // The core may have left the partition out of its fetches for lack of room.
            after.wake_task |= state.refill_below > 0;
            if let Some(stream) = &mut state.stream {
                std::mem::swap(&mut stream.waker, &mut waker);
                after.wake_task |= !queue.owner.budget().has_room();
            }
        }
        taken
    })
}

fn take_next(
    queue: &PartitionQueue,
    state: &mut State,
    as_batch: bool,
    after: &mut AfterUnlock,
) -> Taken {
    if state.prefetched.is_empty() {
        state.pass_hidden();
    }
    let position = state.ledger.position().unwrap_or_default();
    if state.has_just_caught_up() {
        state.caught_up = true;
        let high_watermark = state.first_high_watermark.or(state.first_end).unwrap_or(position);
        return Taken::CaughtUp { offset: position, high_watermark };
    }
    if let Some(reading) =
        state.prefetched.reading.take_if(|reading| as_batch || reading.cursor.left == 0)
    {
        let rest = deliver_rest(&reading, state);
        state.ledger.pass(reading.chunk.next_offset);
        state.prefetched.remember(&reading.chunk);
        after.discarded.reading = Some(reading);
        return rest.unwrap_or(Taken::Later);
    }
    if state.prefetched.reading.is_some() {
        return Taken::Later;
    }
    // A reader that pays for each batch, as with a transaction, catches up only if its batches grow
    // while it is behind. So a batch takes in the responses that have arrived meanwhile.
    let most = if as_batch { usize::MAX } else { 1 };
    let parts = Vec::from_iter(state.prefetched.undecoded_for_one_chunk().take(most).cloned());
    if !parts.is_empty() {
        return Taken::Undecoded(Undecoded { parts, from: position, turn: state.decoding_turn });
    }
    match state.prefetched.pop_front() {
        Some(Item::Decoded(mut reading)) => {
            if reading.chunk.next_offset > position {
                reading.cursor = RecordCursor::at_offset(&reading.chunk.decoded_batches, position);
                state.prefetched.reading = Some(reading);
            } else {
                after.discarded.reading = Some(reading);
            }
            Taken::Later
        }
        Some(Item::Corrupt(error)) => halt(state, error),
        Some(Item::Lost(error, truncated_at)) => {
            reset_position(state, queue.owner.settings().reset_to(), error, truncated_at, after)
        }
        Some(Item::Records(..)) | None => match state.unreported_end() {
            Some(end) => {
                state.reported_end = Some(end);
                Taken::End(end)
            }
            None => Taken::Nothing,
        },
    }
}

fn deliver_rest(reading: &Reading<PartitionQueue>, state: &mut State) -> Option<Taken> {
    let decoded_batches = &reading.chunk.decoded_batches;
    let mut cursor = reading.cursor;
    let (_, first) = cursor.advance(decoded_batches)?;
    let claim = state.deliver(first.offset()..decoded_batches.last()?.last_offset + 1);
    Some(Taken::Batch(Unacked::new(reading.chunk.clone(), claim), reading.cursor))
}

/// Applies `auto.offset.reset`, now that all records from before the loss have been delivered.
fn reset_position(
    state: &mut State,
    target: Option<Position>,
    error: Error,
    truncated_at: Option<OffsetAndEpoch>,
    after: &mut AfterUnlock,
) -> Taken {
    match (target, truncated_at) {
        (None, _) => return halt(state, error),
        (_, Some(at)) => {
            state.ledger.truncate(at);
            state.start_over(Restart::Resume { at, not_before: None }, after);
        }
        (Some(position), None) => state.seek(position, after),
    }
    Taken::Reset(error)
}

fn halt(state: &mut State, error: Error) -> Taken {
    state.halted_by = Some(error.clone());
    Taken::Failed(error)
}

/// Puts the records that came out of `source`, and what is left of it, in its place.
pub(crate) fn on_decoded(queue: &Arc<PartitionQueue>, mut source: Undecoded, decoded: Decoded) {
    let Decoded { decoded_batches, next_offset, inflated, weight, wire_bytes, failure } = decoded;
    let failure = failure.map(|cause| {
        let name = &queue.name;
        let message =
            format!("cannot read {name} at offset {next_offset}, and it stops there until a seek");
        Error::new(ErrorKind::CorruptRecords, message).about(name).because(Error::wire(cause))
    });
    let cursor = RecordCursor::start(&decoded_batches);
    queue.counts.on_decoded(cursor.left);
    let chunk = Chunk {
        queue: queue.clone(),
        decoded_batches,
        first_offset: source.from,
        next_offset,
        weight,
        wire_bytes,
    };
    let inflated_charge = queue.owner.budget().charge(inflated);
    let mut reading =
        Reading { chunk: Arc::new(chunk), cursor, _charges: (Vec::new(), inflated_charge) };
    let _unused = queue.change(|state, after| {
        if state.decoding_turn != source.turn {
            return Some(reading);
        }
        let charges = &mut reading._charges.0;
        for _ in &source.parts {
            let Some(Item::Records(_, charge)) = state.prefetched.pop_front() else {
                return Some(reading);
            };
            charges.push(charge);
        }
        if let Some(error) = failure {
            state.start_over(Restart::Stop, after);
            state.prefetched.push_back(Item::Corrupt(error));
        } else if let Some(rest) = source.parts.pop_if(|last| !last.is_empty())
            && let Some(charge) = charges.last()
        {
            state.prefetched.push_front(Item::Records(rest, charge.clone()));
        }
        after.wake_task |= state.prefetched.queued() < state.refill_below;
        // If it was paused meanwhile, what has been decompressed may have filled the budget.
        after.wake_task |= !state.is_wanted();
        state.prefetched.reading.replace(reading)
    });
}
