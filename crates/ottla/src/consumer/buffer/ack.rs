//! Acknowledging delivered records, or failing to.

use std::sync::Arc;
use std::time::Duration;

use super::lease::LeaseNumber;
use super::ledger::Claim;
use super::prefetch::Chunk;
use super::queue::{PartitionQueue, Phase, State};
use super::retry;

/// Delivered records, with the duty to acknowledge them. Dropping it abandons them.
pub(crate) struct Unacked {
    pub(crate) chunk: Arc<Chunk<PartitionQueue>>,
    claim: Claim,
}

/// What has become of a message's partition since the message was delivered.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct MessageStatus {
    /// It has been moved, so that the message no longer counts.
    pub(crate) is_void: bool,
    /// It is paused, or no longer asked for.
    pub(crate) is_held_back: bool,
    /// It is being revoked, or has gone.
    pub(crate) is_going: bool,
}

impl Unacked {
    #[inline]
    pub(super) fn new(chunk: Arc<Chunk<PartitionQueue>>, claim: Claim) -> Self {
        Self { chunk, claim }
    }

    #[inline]
    pub(crate) fn queue(&self) -> &Arc<PartitionQueue> {
        &self.chunk.queue
    }

    #[inline]
    pub(crate) fn ack(mut self) {
        let claim = self.take_claim();
        ack(self.queue(), claim);
    }

    /// The same for one record, which needs no lock if it is the next of its lease.
    #[inline(always)]
    pub(super) fn ack_leased(mut self, number: LeaseNumber) {
        let claim = self.take_claim();
        if claim.needs_ack && !self.queue().lease_counters.try_ack(number) {
            ack(self.queue(), claim);
        }
    }

    pub(crate) fn retry_after(mut self, delay: Duration) {
        let claim = self.take_claim();
        retry::retry_after(self.queue(), claim, delay);
    }

    /// Hands the duty on to the caller.
    #[inline]
    pub(crate) fn take_claim(&mut self) -> Claim {
        let claim = self.claim;
        self.claim.needs_ack = false;
        claim
    }

    /// Hands on the duty for its records up to and including `offset`.
    pub(crate) fn split_through(&mut self, offset: i64) -> Self {
        Self::new(self.chunk.clone(), self.claim.split_through(offset))
    }

    pub(crate) fn status(&self) -> MessageStatus {
        let state = self.queue().lock_keeping_lease();
        MessageStatus {
            is_void: state.ledger.live(self.claim).is_empty(),
            is_held_back: state.holds_handlers_back(),
            is_going: state.phase != Phase::Live,
        }
    }
}

impl Drop for Unacked {
    #[inline]
    fn drop(&mut self) {
        if self.claim.needs_ack {
            abandon(self.queue(), self.claim);
        }
    }
}

/// This may run for every record, so it does without [`PartitionQueue::change`].
pub(crate) fn ack(queue: &PartitionQueue, claim: Claim) {
    if !claim.needs_ack {
        return;
    }
    let mut state = queue.lock_keeping_lease();
    state.ledger.ack(claim);
    if state.txn.is_some() {
        note_plain_ack(&mut state, claim);
    }
    if state.lets_revocation_proceed() {
        drop(state);
        queue.owner.mailbox().on_queue_changed();
    }
}

pub(crate) fn ack_through(queue: &Arc<PartitionQueue>, offset: i64) {
    queue.change(|state, after| {
        state.ledger.ack_through(offset);
        note_plain_acks_to(state, offset.saturating_add(1));
        after.wake_task = state.lets_revocation_proceed();
    });
}

/// The claim was dropped unacknowledged. The next receive says so, and has the partition go back.
pub(crate) fn abandon(queue: &Arc<PartitionQueue>, claim: Claim) {
    let tell_owner = queue.change(|state, after| {
        let is_first = state.ledger.abandon(claim);
        after.wake_task = state.lets_revocation_proceed();
        let must_report = is_first && state.phase == Phase::Live;
        state.abandoned |= must_report && state.stream.is_some();
        must_report && state.stream.is_none()
    });
    if tell_owner {
        queue.owner.on_abandoned(queue.clone());
    }
}

#[cold]
fn note_plain_ack(state: &mut State, claim: Claim) {
    let live = state.ledger.live(claim);
    if !live.is_empty() {
        note_plain_acks_to(state, live.end);
    }
}

fn note_plain_acks_to(state: &mut State, end: i64) {
    if let (Some(txn), Some(position)) = (&mut state.txn, state.ledger.position()) {
        txn.plain_acks_end = txn.plain_acks_end.max(end.min(position));
    }
}
