//! What transactions do to a partition's queue, and what that leaves for plain commits.
//!
//! Once a transaction has held one of its receipts, only transactions commit what is delivered. A
//! plain commit that reached the coordinator later would win over a transaction that is still open.

use std::sync::Arc;
use std::time::Duration;

use super::ledger::{Claim, CommitBlocker};
use super::queue::PartitionQueue;
use super::retry;
use super::txn_progress::TxnProgress;
use crate::error::{Error, ErrorKind, Result};
use crate::types::OffsetAndEpoch;

/// What a commit outside a transaction may hold.
pub(crate) fn plain_commit_point(queue: &PartitionQueue) -> Option<OffsetAndEpoch> {
    let state = &mut *queue.lock();
    state.pass_hidden();
    let Some(txn) = &mut state.txn else { return state.ledger.commit_point() };
    if txn.is_pending() || state.ledger.position().is_none() {
        return None;
    }
    // No transaction will hold the markers and aborted records that follow the last one.
    let past_hidden = state.ledger.past_hidden(txn.committed);
    txn.start = txn.start.map(|start| past_hidden.unwrap_or(start));
    txn.latest = txn.latest.map(|latest| past_hidden.unwrap_or(latest));
    past_hidden.or(txn.start)
}

/// What the last transaction committed, unless another has been given an offset since. A plain
/// commit may repeat it, because the next transaction waits for that commit's response.
pub(crate) fn last_committed(queue: &PartitionQueue) -> Option<OffsetAndEpoch> {
    let state = queue.lock();
    let txn = state.txn.as_ref()?;
    if txn.is_pending() { None } else { txn.latest }
}

pub(crate) fn has_committed(queue: &PartitionQueue) -> bool {
    queue.lock().txn.as_ref().is_some_and(|txn| txn.has_committed)
}

/// A transaction has been given one of its receipts.
pub(crate) fn on_receipt_added(queue: &PartitionQueue) {
    let mut state = queue.lock();
    if state.txn.is_none() {
        let start = state.ledger.commit_point();
        let floor = state.ledger.committable().map_or(0, |at| at.offset);
        state.txn = Some(TxnProgress::new(floor, start));
    }
}

/// What a transaction that holds `claims` is to commit. That offset is pending from now on.
pub(crate) fn offset_after(queue: &PartitionQueue, claims: &[Claim]) -> Result<OffsetAndEpoch> {
    let name = &queue.name;
    let mut state = queue.lock();
    state.pass_hidden();
    match state.ledger.floor_after(claims) {
        Ok(floor) => {
            if let Some(txn) = &mut state.txn {
                txn.pending = floor.offset;
            }
            Ok(floor)
        }
        Err(CommitBlocker::WentBack) => {
            let message = format!("{name} has gone back since its records were received");
            Err(Error::new(ErrorKind::NotAssigned, message))
        }
        Err(CommitBlocker::Unacknowledged(offset)) => {
            let message = format!(
                "offset {offset} of {name} is neither acknowledged nor in the transaction, and later ones are"
            );
            Err(Error::new(ErrorKind::Abandoned, message))
        }
    }
}

/// The transaction that held `claims` has committed.
pub(crate) fn on_committed(queue: &Arc<PartitionQueue>, claims: Vec<Claim>) {
    queue.change(|state, after| {
        for claim in claims {
            state.ledger.ack(claim);
        }
        if let Some(txn) = &mut state.txn {
            txn.committed = txn.pending;
            txn.has_committed = true;
            txn.start = None;
            txn.latest = Some(state.ledger.with_epoch(txn.committed));
        }
        state.lag.committed = state.txn.as_ref().map(|txn| txn.committed);
        // This makes the ledger remember the floor, so that no later commit goes below it.
        state.ledger.commit_point();
        after.wake_task = state.lets_revocation_proceed();
    });
}

/// The transaction that held `claim` has aborted, so its records are delivered again.
pub(crate) fn on_aborted(queue: &Arc<PartitionQueue>, claim: Claim) {
    let is_too_old = queue.change(|state, after| {
        // If the transaction's end is in doubt, a seek has voided the claim and its offset stays pending.
        let live = state.ledger.live(claim);
        if let Some(txn) = &mut state.txn
            && !live.is_empty()
            && live.start < txn.pending
        {
            txn.clear_pending();
        }
        let is_too_old = state.ledger.is_too_old(claim);
        if is_too_old && claim.needs_ack {
            state.ledger.ack(claim);
            after.wake_task = state.lets_revocation_proceed();
        }
        is_too_old
    });
    if !is_too_old {
        retry::retry_after(queue, claim, Duration::ZERO);
    }
}

/// An error if records were acknowledged outside a transaction, and none has committed them since.
pub(crate) fn stranded_work(queue: &PartitionQueue) -> Option<Error> {
    let state = queue.lock();
    let txn = state.txn.as_ref()?;
    let floor = state.ledger.committable()?;
    if floor.offset.min(txn.plain_acks_end) <= txn.committed {
        return None;
    }
    let message = format!(
        "{} will be delivered again from offset {}: since a transaction has held its receipts, \
         `ack` alone commits nothing; give every receipt to `Transaction::ack`",
        queue.name, txn.committed
    );
    Some(Error::invalid(message).about(&queue.name))
}
