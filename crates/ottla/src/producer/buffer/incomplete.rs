//! Counts unsettled batches and failed records, which is all that `flush` and `close` need.
//!
//! Flushes are numbered. Each batch notes the number of the next flush when it opens, and a flush
//! waits for the batches that have its number or a lower one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::{Error, Result, WriteOutcome};
use crate::producer::report::DeliveryCallback;

#[derive(Default)]
pub(crate) struct IncompleteBatches {
    /// Whether a failed record aborts a transaction, so that its error needs a recovery.
    pub(crate) is_transactional: bool,
    /// The application's callback for each batch that is settled.
    pub(crate) on_delivery: Option<DeliveryCallback>,
    /// The number of the next flush.
    flush_number: AtomicU64,
    state: Mutex<State>,
    flush_completed: Notify,
}

#[derive(Default)]
struct State {
    /// How many batches there are with each flush number.
    unsettled: BTreeMap<u64, usize>,
    closed: bool,
    failed: Failures,
    last_failure: Option<Error>,
}

/// How many records had failed by some moment.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Failures {
    not_written: u64,
    unknown: u64,
}

impl Failures {
    /// Whichever of the two is from the later moment.
    pub(crate) fn later(self, other: Self) -> Self {
        Self {
            not_written: self.not_written.max(other.not_written),
            unknown: self.unknown.max(other.unknown),
        }
    }
}

impl IncompleteBatches {
    pub(crate) fn new(is_transactional: bool, on_delivery: Option<DeliveryCallback>) -> Self {
        Self { is_transactional, on_delivery, ..Self::default() }
    }

    pub(crate) fn flush_number(&self) -> u64 {
        self.flush_number.load(SeqCst)
    }

    /// Counts a new batch and gives its flush number, unless the producer is closed. A batch that
    /// takes over accepted records has `inherited` their number, and is always let in.
    pub(crate) fn on_opened(&self, inherited: Option<u64>) -> Option<u64> {
        let mut state = self.state.lock();
        let flush_number = match inherited {
            Some(number) => number,
            None if state.closed => return None,
            None => self.flush_number(),
        };
        *state.unsettled.entry(flush_number).or_default() += 1;
        Some(flush_number)
    }

    pub(crate) fn on_settled(&self, flush_number: u64) {
        let mut state = self.state.lock();
        let left = state.unsettled.entry(flush_number).or_insert(1);
        *left -= 1;
        if *left == 0 {
            state.unsettled.remove(&flush_number);
            drop(state);
            self.flush_completed.notify_waiters();
        }
    }

    pub(crate) fn on_failed(&self, records: u32, error: &Error) {
        let mut state = self.state.lock();
        match error.write_outcome() {
            Some(WriteOutcome::NotWritten) => state.failed.not_written += u64::from(records),
            _ => state.failed.unknown += u64::from(records),
        }
        state.last_failure = Some(error.clone());
    }

    pub(crate) fn failed(&self) -> u64 {
        let failed = self.state.lock().failed;
        failed.not_written + failed.unknown
    }

    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
    }

    /// Makes every open batch due, and gives the flush's number.
    pub(crate) fn begin_flush(&self) -> u64 {
        self.flush_number.fetch_add(1, SeqCst)
    }

    /// Waits until every batch up to `flush_number` is settled.
    pub(crate) async fn settled(&self, flush_number: u64) {
        loop {
            let completed = self.flush_completed.notified();
            if self.state.lock().unsettled.range(..=flush_number).next().is_none() {
                return;
            }
            completed.await;
        }
    }

    /// Fails if any record has failed since `mark`, and moves the mark.
    pub(crate) fn report(&self, mark: &mut Failures) -> Result<()> {
        let (now, last) = {
            let state = self.state.lock();
            (state.failed, state.last_failure.clone())
        };
        let before = std::mem::replace(mark, now);
        let not_written = now.not_written - before.not_written;
        let unknown = now.unknown - before.unknown;
        let Some(last) = last.filter(|_| not_written + unknown > 0) else { return Ok(()) };
        let records = |count: u64| {
            if count == 1 { "1 record".to_owned() } else { format!("{count} records") }
        };
        let (outcome, message) = match (not_written, unknown) {
            (_, 0) => (WriteOutcome::NotWritten, format!("{} not written", records(not_written))),
            (0, _) => (WriteOutcome::Unknown, format!("{} in doubt", records(unknown))),
            _ => (
                WriteOutcome::Unknown,
                format!("{} not written and {unknown} in doubt", records(not_written)),
            ),
        };
        let mut error = Error::new(last.kind(), message).with_write_outcome(outcome);
        if last.is_retriable() {
            error = error.retriable();
        }
        Err(error.because(last))
    }
}
