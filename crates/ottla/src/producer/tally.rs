//! Counts unsettled batches and failed records, which is all that `flush` and `close` need.
//!
//! Each batch belongs to the generation in which it opened, and a flush ends a generation.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::{Error, Result, WriteOutcome};

#[derive(Default)]
pub(super) struct Tally {
    /// Whether a failed record dooms a transaction, so that its error needs a recovery.
    pub(super) is_transactional: bool,
    generation: AtomicU64,
    state: Mutex<State>,
    generation_settled: Notify,
}

#[derive(Default)]
struct State {
    unsettled: BTreeMap<u64, usize>,
    closed: bool,
    failed: Failures,
    last_failure: Option<Error>,
}

/// How many records had failed by some moment.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Failures {
    not_written: u64,
    unknown: u64,
}

impl Tally {
    pub(super) fn new(is_transactional: bool) -> Self {
        Self { is_transactional, ..Self::default() }
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// Counts a new batch, unless the producer is closed. A batch that takes over records
    /// `inherits` their generation, and is always let in.
    pub(super) fn open(&self, inherits: Option<u64>) -> Option<u64> {
        let mut state = self.state.lock();
        let generation = inherits.or((!state.closed).then(|| self.generation()))?;
        *state.unsettled.entry(generation).or_default() += 1;
        Some(generation)
    }

    pub(super) fn settle(&self, generation: u64) {
        let mut state = self.state.lock();
        let left = state.unsettled.entry(generation).or_insert(1);
        *left -= 1;
        if *left == 0 {
            state.unsettled.remove(&generation);
            drop(state);
            self.generation_settled.notify_waiters();
        }
    }

    pub(super) fn fail(&self, records: u32, error: &Error) {
        let mut state = self.state.lock();
        match error.write_outcome() {
            Some(WriteOutcome::NotWritten) => state.failed.not_written += u64::from(records),
            _ => state.failed.unknown += u64::from(records),
        }
        state.last_failure = Some(error.clone());
    }

    pub(super) fn failed(&self) -> u64 {
        let failed = self.state.lock().failed;
        failed.not_written + failed.unknown
    }

    pub(super) fn close(&self) {
        self.state.lock().closed = true;
    }

    /// Ends the current generation, and gives its number.
    pub(super) fn end_generation(&self) -> u64 {
        self.generation.fetch_add(1, SeqCst)
    }

    /// Waits until every batch up to `generation` is settled.
    pub(super) async fn settled(&self, generation: u64) {
        loop {
            let news = self.generation_settled.notified();
            if self.state.lock().unsettled.range(..=generation).next().is_none() {
                return;
            }
            news.await;
        }
    }

    /// Fails if any record has failed since `mark`, and moves the mark.
    pub(super) fn report(&self, mark: &mut Failures) -> Result<()> {
        let (now, last) = {
            let state = self.state.lock();
            (state.failed, state.last_failure.clone())
        };
        let before = std::mem::replace(mark, now);
        let (not_written, unknown) =
            (now.not_written - before.not_written, now.unknown - before.unknown);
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
        Err(Error::new(last.kind(), message).because(last).with_outcome(outcome))
    }
}
