//! The result of a send. All records of a batch share one; a `Delivery` is that and an index.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::incomplete::IncompleteBatches;
use crate::error::{Error, ErrorKind, Recovery, Result, WriteOutcome};
use crate::producer::report::{DeliveryReport, KeptRecords};
use crate::producer::written::{Part, Written, result_at};
use crate::rpc::produce::Appended;
use crate::runtime::panic_text;
use crate::types::Arrange;

/// Resolves when a record is confirmed or has failed for good.
///
/// Awaiting it is optional: dropping it does not cancel the send, and
/// [`flush`](crate::Producer::flush) reports failures too. An error's
/// [`write_outcome`](Error::write_outcome) says whether the record may be in the log, and in a
/// transaction its [`recovery`](Error::recovery) says what to do next.
/// Awaiting `&mut delivery` is cancel-safe.
#[doc(alias = "DeliveryFuture", alias = "DeliveryReport")]
pub struct Delivery {
    result: Arc<BatchResult>,
    index: u32,
    timestamp: i64,
    /// Its place in the batch's list of wakers.
    waker: Option<u32>,
}

impl Future for Delivery {
    type Output = Result<Written>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.result.settled.get() {
                Some(Settled::Parts(parts)) => {
                    let result = result_at(parts, self.index, self.timestamp);
                    return Poll::Ready(result.map_err(|error| self.result.with_recovery(error)));
                }
                Some(Settled::Moved(new_deliveries)) => {
                    match &new_deliveries[self.index as usize] {
                        Ok(delivery) => {
                            *self =
                                Self { result: delivery.result.clone(), waker: None, ..*delivery }
                        }
                        Err(error) => return Poll::Ready(Err(self.result.with_recovery(error))),
                    }
                }
                None => {
                    if self.register(cx.waker()) {
                        return Poll::Pending;
                    }
                }
            }
        }
    }
}

/// A record's place in its batch. It fits in two registers, where a whole [`Delivery`] would be
/// copied through memory by each function that returns it.
pub(crate) struct PlaceInBatch {
    result: Arc<BatchResult>,
    index: u32,
}

impl Delivery {
    #[inline(always)]
    pub(crate) fn new(PlaceInBatch { result, index }: PlaceInBatch, timestamp: i64) -> Self {
        Self { result, index, timestamp, waker: None }
    }

    /// Gives false if the result has come meanwhile.
    fn register(&mut self, waker: &Waker) -> bool {
        let mut pending = self.result.pending.lock();
        if self.result.settled.get().is_some() {
            return false;
        }
        match self.waker {
            Some(place) => pending.wakers[place as usize].clone_from(waker),
            None => {
                self.waker = Some(pending.wakers.len() as u32);
                pending.wakers.push(waker.clone());
            }
        }
        true
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").finish_non_exhaustive()
    }
}

enum Settled {
    Parts(Vec<Part>),
    /// The records waited for their topic, and have gone on to batches of their partitions.
    Moved(Vec<Result<Delivery>>),
}

struct BatchResult {
    settled: OnceLock<Settled>,
    pending: Mutex<Pending>,
    incomplete: Arc<IncompleteBatches>,
    flush_number: u64,
}

#[derive(Default)]
struct Pending {
    wakers: Vec<Waker>,
    parts: Vec<Part>,
    /// How many completions there are for its records, beyond the last one to be settled.
    splits: usize,
    /// Set once the batch is closed, if the producer has a delivery callback.
    records: Option<Box<KeptRecords>>,
}

impl BatchResult {
    #[cold]
    fn with_recovery(&self, error: &Error) -> Error {
        let error = error.clone();
        if !self.incomplete.is_transactional || error.recovery().is_some() {
            error
        } else if error.kind() == ErrorKind::Closed {
            error.with_recovery(Recovery::Rebuild)
        } else {
            error.with_recovery_by_cause()
        }
    }

    /// Calls the application's delivery callback, so no lock may be held.
    fn report(&self, records: KeptRecords, parts: &[Part]) {
        let Some(callback) = &self.incomplete.on_delivery else { return };
        let mut parts = parts.to_vec();
        for (_, result) in &mut parts {
            if let Err(error) = result {
                *error = self.with_recovery(error);
            }
        }
        let report = DeliveryReport::new(records, parts);
        // A panic must not end the producer's task, and with it every other record.
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| callback(report))) {
            tracing::error!("the delivery callback {}", panic_text(panic));
        }
    }

    fn publish(&self, settled: Settled) {
        let _ = self.settled.set(settled);
        let wakers = std::mem::take(&mut self.pending.lock().wakers);
        for waker in wakers {
            waker.wake();
        }
        self.incomplete.on_settled(self.flush_number);
    }
}

/// Why the broker refuses one record. Lists of these are in the order of the batch.
#[derive(Debug, Clone)]
pub(crate) struct RecordError {
    pub(crate) index: u32,
    pub(crate) error: Error,
}

/// The duty to settle a run of a batch's records. Dropping it fails them, so no delivery hangs.
pub(crate) struct Completion {
    result: Arc<BatchResult>,
    first: u32,
    count: u32,
    /// The index of each of its records, once records between them have failed.
    scattered: Option<Vec<u32>>,
    /// What to report if it is dropped, or `None` once it has been settled.
    if_dropped: Option<WriteOutcome>,
}

impl Completion {
    /// Gives `None` if the producer is closed.
    pub(crate) fn new(
        incomplete: &Arc<IncompleteBatches>,
        inherited_flush_number: Option<u64>,
    ) -> Option<Self> {
        let flush_number = incomplete.on_opened(inherited_flush_number)?;
        let result = Arc::new(BatchResult {
            settled: OnceLock::new(),
            pending: Mutex::default(),
            incomplete: incomplete.clone(),
            flush_number,
        });
        let if_dropped = Some(WriteOutcome::NotWritten);
        Some(Self { result, first: 0, count: 0, scattered: None, if_dropped })
    }

    pub(crate) fn flush_number(&self) -> u64 {
        self.result.flush_number
    }

    /// Whether the producer has a delivery callback, which needs the batch's records.
    pub(crate) fn needs_records(&self) -> bool {
        self.result.incomplete.on_delivery.is_some()
    }

    /// Keeps the records for the report that follows the last part's result.
    pub(crate) fn keep(&self, records: KeptRecords) {
        self.result.pending.lock().records = Some(Box::new(records));
    }

    /// Reports a record that could not be moved on to a partition, and so is in no other batch.
    pub(crate) fn report_unmoved(&self, record: KeptRecords, error: &Error) {
        self.result.report(record, &[(0, Err(error.clone()))]);
    }

    /// Takes on one more record.
    #[inline]
    pub(crate) fn extend(&mut self) -> PlaceInBatch {
        self.count += 1;
        PlaceInBatch { result: self.result.clone(), index: self.count - 1 }
    }

    /// The same, for a record whose result only a flush or the callback reports.
    #[inline]
    pub(crate) fn extend_unwatched(&mut self) {
        self.count += 1;
    }

    /// Gives true if it was sent before.
    pub(crate) fn mark_sent(&mut self) -> bool {
        self.if_dropped.replace(WriteOutcome::Unknown) == Some(WriteOutcome::Unknown)
    }

    /// Hands the records from `at` on to a completion of their own.
    pub(crate) fn split_off(&mut self, at: u32) -> Self {
        debug_assert!(at <= self.count);
        self.result.pending.lock().splits += 1;
        let count = std::mem::replace(&mut self.count, at) - at;
        Self {
            result: self.result.clone(),
            first: self.first + at,
            count,
            scattered: self.scattered.as_mut().map(|indexes| indexes.split_off(at as usize)),
            if_dropped: self.if_dropped,
        }
    }

    /// Fails these records, and goes on with the others.
    pub(crate) fn reject(&mut self, records: Vec<RecordError>) {
        if let Some(first) = records.first() {
            tracing::warn!(records = records.len(), error = %first.error, "records were refused");
        }
        let indexes = self
            .scattered
            .take()
            .unwrap_or_else(|| (self.first..self.first + self.count).collect());
        let mut records = records.into_iter().peekable();
        let mut kept = Vec::new();
        for (place, index) in (0..).zip(indexes) {
            match records.next_if(|record| record.index == place) {
                Some(RecordError { error, .. }) => {
                    self.result.incomplete.on_failed(1, &error);
                    self.result.pending.lock().parts.push((index, Err(error)));
                }
                None => kept.push(index),
            }
        }
        self.count = kept.len() as u32;
        self.scattered = Some(kept);
    }

    /// Fails its records, as in doubt if they were ever sent.
    pub(crate) fn abandon(mut self, error: Error) {
        let outcome = self.if_dropped.unwrap_or(WriteOutcome::Unknown);
        self.settle_part(Err(error.with_write_outcome(outcome)));
    }

    pub(crate) fn settle(mut self, result: Result<Appended>) {
        self.settle_part(result);
    }

    /// Passes each record's delivery on to the one in its place in `new_deliveries`.
    pub(crate) fn forward(mut self, new_deliveries: Vec<Result<Delivery>>) {
        self.if_dropped = None;
        for delivery in &new_deliveries {
            if let Err(error) = delivery {
                self.result.incomplete.on_failed(1, error);
            }
        }
        self.result.publish(Settled::Moved(new_deliveries));
    }

    fn settle_part(&mut self, result: Result<Appended>) {
        self.if_dropped = None;
        if let Err(error) = &result
            && self.count > 0
        {
            tracing::warn!(records = self.count, %error, outcome = ?error.write_outcome(), "a batch failed");
            self.result.incomplete.on_failed(self.count, error);
        }
        let mut pending = self.result.pending.lock();
        match self.scattered.take() {
            None => pending.parts.push((self.first, result)),
            Some(indexes) => {
                for (place, index) in (0..).zip(indexes) {
                    let own = result.clone().map(|batch| Appended {
                        base_offset: batch.base_offset.map(|base| base.saturating_add(place)),
                        ..batch
                    });
                    pending.parts.push((index, own));
                }
            }
        }
        if pending.splits > 0 {
            pending.splits -= 1;
        } else {
            let mut parts = std::mem::take(&mut pending.parts);
            let records = pending.records.take();
            drop(pending);
            if parts.len() > 1 {
                parts.arrange_by_key(|(first, _)| *first);
            }
            // The callback comes first, so that it has run by the time that a flush returns.
            if let Some(records) = records {
                self.result.report(*records, &parts);
            }
            self.result.publish(Settled::Parts(parts));
        }
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let Some(outcome) = self.if_dropped {
            self.settle_part(Err(stopped().with_write_outcome(outcome)));
        }
    }
}

pub(super) fn stopped() -> Error {
    Error::new(ErrorKind::Closed, "the producer stopped before the record was confirmed")
}
