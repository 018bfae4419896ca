//! The result of a send. All records of a batch share one; a `Delivery` is that and an index.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::partition::Appended;
use super::tally::Tally;
use crate::error::{Error, ErrorKind, Result, WriteOutcome};

/// Where a record was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Written {
    partition: i32,
    offset: Option<i64>,
    timestamp: i64,
}

impl Written {
    /// Its partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Its offset. This is `None` under [`Acks::None`](crate::Acks::None), and when an old broker
    /// recognised a resend without saying where the original is.
    pub fn offset(&self) -> Option<i64> {
        self.offset
    }

    /// Its timestamp in milliseconds since the Unix epoch: the broker's, if the topic uses
    /// `LogAppendTime`.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }
}

/// Resolves when a record is confirmed or has failed for good.
///
/// Awaiting it is optional: dropping it does not cancel the send, and
/// [`flush`](crate::Producer::flush) reports failures too. An error's
/// [`write_outcome`](Error::write_outcome) says whether the record may be in the log.
/// Awaiting `&mut delivery` is cancel-safe.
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
                    let (first, result) =
                        &parts[parts.partition_point(|(first, _)| *first <= self.index) - 1];
                    return Poll::Ready(result.clone().map(|appended| {
                        Written {
                            partition: appended.partition,
                            offset: appended
                                .base_offset
                                .map(|base| base.saturating_add((self.index - first).into())),
                            timestamp: appended.append_time.unwrap_or(self.timestamp),
                        }
                    }));
                }
                Some(Settled::Moved(homes)) => match &homes[self.index as usize] {
                    Ok(home) => *self = Self { result: home.result.clone(), waker: None, ..*home },
                    Err(error) => return Poll::Ready(Err(error.clone())),
                },
                None => {
                    if self.register(cx.waker()) {
                        return Poll::Pending;
                    }
                }
            }
        }
    }
}

impl Delivery {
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

/// The index of a part's first record, and its result. A batch has several parts once split.
type Part = (u32, Result<Appended>);

enum Settled {
    Parts(Vec<Part>),
    /// The records waited for their topic, and have gone on to batches of their partitions.
    Moved(Vec<Result<Delivery>>),
}

struct BatchResult {
    settled: OnceLock<Settled>,
    pending: Mutex<Pending>,
    tally: Arc<Tally>,
    generation: u64,
}

#[derive(Default)]
struct Pending {
    wakers: Vec<Waker>,
    parts: Vec<Part>,
    splits: usize,
}

impl BatchResult {
    fn publish(&self, settled: Settled) {
        let _ = self.settled.set(settled);
        let wakers = std::mem::take(&mut self.pending.lock().wakers);
        wakers.into_iter().for_each(Waker::wake);
        self.tally.settle(self.generation);
    }
}

/// The duty to settle a run of a batch's records. Dropping it fails them, so no delivery hangs.
pub(super) struct Promise {
    result: Arc<BatchResult>,
    first: u32,
    count: u32,
    /// What to report if it is dropped, or `None` once it is kept.
    if_dropped: Option<WriteOutcome>,
}

impl Promise {
    /// Gives `None` if the producer is closed.
    pub(super) fn new(tally: &Arc<Tally>, inherits: Option<u64>) -> Option<Self> {
        let (generation, tally) = (tally.open(inherits)?, tally.clone());
        let result = Arc::new(BatchResult {
            settled: OnceLock::new(),
            pending: Mutex::default(),
            tally,
            generation,
        });
        Some(Self { result, first: 0, count: 0, if_dropped: Some(WriteOutcome::NotWritten) })
    }

    pub(super) fn generation(&self) -> u64 {
        self.result.generation
    }

    /// Takes on one more record.
    #[inline]
    pub(super) fn extend(&mut self, timestamp: i64) -> Delivery {
        self.count += 1;
        Delivery { result: self.result.clone(), index: self.count - 1, timestamp, waker: None }
    }

    /// Gives true if it was sent before.
    pub(super) fn mark_sent(&mut self) -> bool {
        self.if_dropped.replace(WriteOutcome::Unknown) == Some(WriteOutcome::Unknown)
    }

    /// Hands the records from `at` on to a promise of their own.
    pub(super) fn split_off(&mut self, at: u32) -> Self {
        self.result.pending.lock().splits += 1;
        let count = std::mem::replace(&mut self.count, at) - at;
        Self {
            result: self.result.clone(),
            first: self.first + at,
            count,
            if_dropped: self.if_dropped,
        }
    }

    pub(super) fn settle(mut self, result: Result<Appended>) {
        self.settle_part(result);
    }

    /// Passes each record's delivery on to the one in its place in `homes`.
    pub(super) fn forward(mut self, homes: Vec<Result<Delivery>>) {
        self.if_dropped = None;
        homes
            .iter()
            .filter_map(|home| home.as_ref().err())
            .for_each(|error| self.result.tally.fail(1, error));
        self.result.publish(Settled::Moved(homes));
    }

    fn settle_part(&mut self, result: Result<Appended>) {
        self.if_dropped = None;
        if let Err(error) = &result
            && self.count > 0
        {
            tracing::warn!(records = self.count, %error, outcome = ?error.write_outcome(), "a batch failed");
            self.result.tally.fail(self.count, error);
        }
        let mut pending = self.result.pending.lock();
        pending.parts.push((self.first, result));
        if pending.parts.len() > pending.splits {
            let mut parts = std::mem::take(&mut pending.parts);
            drop(pending);
            parts.sort_by_key(|(first, _)| *first);
            self.result.publish(Settled::Parts(parts));
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if let Some(outcome) = self.if_dropped {
            let error = Error::new(
                ErrorKind::Closed,
                "the producer stopped before the record was confirmed",
            );
            self.settle_part(Err(error.with_outcome(outcome)));
        }
    }
}
