//! Receiving records, and acknowledging them in order, without their queue's lock.
//!
//! A receive takes the lock once to get a *lease* on the chunk that is being read. The records of a
//! lease are numbered, and two counters say which number is next to be delivered and which to be
//! acknowledged. Either step is one compare-and-swap. Whoever takes the lock next ends the lease by
//! setting both counters to `ENDED`, and enters in the ledger how far they had come. So a step either
//! is in the ledger that the lock's holder sees, or fails and goes by the lock itself.
//!
//! No number is used twice, so a message or a lease from before a seek matches no later counter.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use super::ledger::{Claim, Ledger};
use super::prefetch::{Chunk, Reading};
use crate::fetch::{RecordCursor, RecordIndex};

const ENDED: u64 = 0;

/// A record's number in its queue's leases.
#[derive(Clone, Copy)]
pub(super) struct LeaseNumber(u64);

impl LeaseNumber {
    /// For a record that came by no lease. No counter gets so far.
    pub(super) const NONE: Self = Self(u64::MAX);
}

/// The part of a queue that is outside its lock.
#[derive(Default)]
pub(super) struct LeaseCounters {
    next_to_deliver: AtomicU64,
    next_to_ack: AtomicU64,
}

impl LeaseCounters {
    /// Gives false if the record must be acknowledged under the lock.
    #[inline]
    pub(super) fn try_ack(&self, number: LeaseNumber) -> bool {
        step(&self.next_to_ack, number.0)
    }

    #[inline]
    pub(super) fn try_deliver(&self, number: LeaseNumber) -> bool {
        step(&self.next_to_deliver, number.0)
    }
}

#[inline]
fn step(counter: &AtomicU64, number: u64) -> bool {
    // A swap that fails costs as much as one that succeeds.
    counter.load(Relaxed) == number
        && counter.compare_exchange(number, number + 1, AcqRel, Relaxed).is_ok()
}

/// A receive's side of a lease.
pub(crate) struct Lease<Q> {
    /// A receive that is not called again must not keep the chunk in memory.
    chunk: Weak<Chunk<Q>>,
    cursor: RecordCursor,
    next_number: u64,
    /// Each record's claim is this one, but for its offset.
    empty_claim: Claim,
    position: i64,
    /// It ends once the position is here or beyond.
    stop_at: i64,
}

/// A record that is delivered if its number can be taken.
pub(super) struct LeasedRecord<Q> {
    pub(super) chunk: Arc<Chunk<Q>>,
    pub(super) index: RecordIndex,
    pub(super) claim: Claim,
    pub(super) number: LeaseNumber,
}

impl<Q> Lease<Q> {
    #[inline(always)]
    pub(super) fn next(&mut self) -> Option<LeasedRecord<Q>> {
        if self.position >= self.stop_at {
            return None;
        }
        let chunk = self.chunk.upgrade()?;
        let (index, record) = self.cursor.advance(&chunk.decoded_batches)?;
        let offset = record.offset();
        self.position = offset + 1;
        let claim = self.empty_claim.for_offsets(offset..offset + 1);
        let number = LeaseNumber(self.next_number);
        self.next_number += 1;
        Some(LeasedRecord { chunk, index, claim, number })
    }
}

/// The lock's side: how much of the current lease the ledger knows of.
#[derive(Default)]
pub(super) struct LeaseBook {
    /// The first number whose delivery has not been entered.
    delivered: u64,
    open: Option<OpenLease>,
}

struct OpenLease {
    /// The first number that has not been entered as acknowledged in order, and its record.
    acked: u64,
    ack_cursor: RecordCursor,
    needs_ack: bool,
}

/// How a lease's records are acknowledged.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LeaseAcks {
    InOrderWithoutLock,
    UnderLock,
    NotNeeded,
}

impl LeaseBook {
    /// Leases the rest of `reading`. The last lease must have ended.
    pub(super) fn open<Q>(
        &mut self,
        counters: &LeaseCounters,
        reading: &Reading<Q>,
        ledger: &Ledger,
        acks: LeaseAcks,
        stop_at: i64,
    ) -> Lease<Q> {
        debug_assert!(self.open.is_none());
        // The holder of the last lease may yet try the number at which that ended.
        self.delivered += 1;
        let first = self.delivered;
        let needs_ack = acks != LeaseAcks::NotNeeded;
        self.open = Some(OpenLease { acked: first, ack_cursor: reading.cursor, needs_ack });
        if acks == LeaseAcks::InOrderWithoutLock {
            counters.next_to_ack.store(first, Release);
        }
        counters.next_to_deliver.store(first, Release);
        Lease {
            chunk: Arc::downgrade(&reading.chunk),
            cursor: reading.cursor,
            next_number: first,
            empty_claim: ledger.empty_claim(needs_ack),
            position: ledger.position().unwrap_or(i64::MIN),
            stop_at,
        }
    }

    /// Ends the lease, if there is one, and enters all that was done under it.
    #[inline]
    pub(super) fn end<Q>(
        &mut self,
        counters: &LeaseCounters,
        reading: Option<&mut Reading<Q>>,
        ledger: &mut Ledger,
    ) {
        self.enter(counters, |counter| counter.swap(ENDED, AcqRel), reading, ledger);
        self.open = None;
    }

    /// Enters what has been done so far, and lets the lease go on.
    #[inline]
    pub(super) fn catch_up<Q>(
        &mut self,
        counters: &LeaseCounters,
        reading: Option<&mut Reading<Q>>,
        ledger: &mut Ledger,
    ) {
        self.enter(counters, |counter| counter.load(Acquire), reading, ledger);
    }

    fn enter<Q>(
        &mut self,
        counters: &LeaseCounters,
        read: impl Fn(&AtomicU64) -> u64,
        reading: Option<&mut Reading<Q>>,
        ledger: &mut Ledger,
    ) {
        let (Some(open), Some(reading)) = (&mut self.open, reading) else { return };
        // In this order, no record is seen acknowledged without being seen delivered.
        let acked = read(&counters.next_to_ack);
        let delivered = read(&counters.next_to_deliver);
        let batches = &reading.chunk.decoded_batches;

        // Acknowledgements of earlier deliveries come first, which keeps the ledger in order.
        let earlier = acked.min(self.delivered);
        while let Some(offsets) =
            open.ack_cursor.pass_run(batches, earlier.saturating_sub(open.acked))
        {
            open.acked += offsets.end.abs_diff(offsets.start);
            ledger.ack(ledger.empty_claim(true).for_offsets(offsets));
        }
        let settled = if open.needs_ack { acked } else { delivered };
        while let Some(offsets) =
            reading.cursor.pass_run(batches, settled.saturating_sub(self.delivered))
        {
            self.delivered += offsets.end.abs_diff(offsets.start);
            (open.acked, open.ack_cursor) = (self.delivered, reading.cursor);
            ledger.deliver_acknowledged(offsets);
        }
        while let Some(offsets) = reading.cursor.pass_run(batches, delivered - self.delivered) {
            self.delivered += offsets.end.abs_diff(offsets.start);
            ledger.deliver(offsets);
        }
    }
}
