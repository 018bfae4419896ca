//! The settings of [`Consumer::process`](crate::Consumer::process).

use std::hash::BuildHasher;
use std::time::Duration;

use crate::backoff::RetryPolicy;
use crate::error::{Error, Result, check_duration};
use crate::producer::Producer;
use crate::types::{TopicPartition, check_topic_name};

/// Which records must be handled one after another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Those of one partition that have the same key. Records without a key have no order.
    #[default]
    PerKey,
    /// Those of one partition.
    PerPartition,
    /// None.
    Unordered,
}

impl Order {
    /// Records with the same number wait for one another. Keys that collide only make more of them wait.
    pub(super) fn key(self, partition: &TopicPartition, key: Option<&[u8]>) -> Option<u64> {
        let key = match self {
            Self::PerKey => key?,
            Self::PerPartition => &[],
            Self::Unordered => return None,
        };
        Some(foldhash::quality::FixedState::default().hash_one((partition, key)))
    }
}

/// What becomes of a record whose handler has failed for the last time.
#[derive(Debug, Clone)]
pub(super) enum OnFailure {
    Stop,
    Skip,
    DeadLetter(Producer, String),
}

/// How [`Consumer::process`](crate::Consumer::process) and
/// [`ShareConsumer::process`](crate::ShareConsumer::process) run their handlers.
#[derive(Debug, Clone)]
#[must_use]
pub struct ProcessOptions {
    pub(super) concurrency: usize,
    pub(super) order: Order,
    pub(super) retry: RetryPolicy,
    pub(super) timeout: Option<Duration>,
    pub(super) on_failure: OnFailure,
    pub(super) window: usize,
    pub(super) window_bytes: usize,
}

impl ProcessOptions {
    /// Up to `concurrency` handlers at once, in order for each key. A record is tried 5 times,
    /// and its last failure stops the processing.
    pub fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            order: Order::default(),
            retry: RetryPolicy::default().attempts(5),
            timeout: None,
            on_failure: OnFailure::Stop,
            window: concurrency.max(10_000),
            window_bytes: 64 << 20,
        }
    }

    /// Which records must be handled one after another. The default is [`Order::PerKey`].
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// How often a record is tried, and with which pauses. No try begins after the policy's
    /// deadline. A record keeps its handler's place, and holds up its key, while it waits. This
    /// replaces the default of 5 tries, so set [`attempts`](RetryPolicy::attempts) too.
    pub fn retry(self, retry: RetryPolicy) -> Self {
        Self { retry, ..self }
    }

    /// How long one try may take before it is cancelled and counts as failed. By default there
    /// is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// After its last failure a record is logged, and counts as processed.
    pub fn skip_failures(self) -> Self {
        Self { on_failure: OnFailure::Skip, ..self }
    }

    /// After its last failure a record is written to `topic`, and then counts as processed. If
    /// that write fails, or the record came from `topic` itself, the processing stops.
    ///
    /// The copy has the record's key, value and headers, and these headers as text:
    /// `ottla.topic`, `ottla.partition`, `ottla.offset`, `ottla.timestamp`, `ottla.attempts` and
    /// `ottla.error`.
    pub fn dead_letter(self, producer: Producer, topic: impl Into<String>) -> Self {
        Self { on_failure: OnFailure::DeadLetter(producer, topic.into()), ..self }
    }

    /// How far a partition may be read past its oldest unfinished record. That is also the most
    /// that a crash repeats beyond the last commit interval. The default is 10,000 records, or
    /// the concurrency if that is more. Under [`Order::PerPartition`] it is always 1.
    pub fn window(self, records: usize) -> Self {
        Self { window: records, ..self }
    }

    /// The memory that the records in those windows may keep alive, shared equally among the
    /// partitions. Each may pass its share by one fetch. The default is 64 MiB.
    pub fn window_bytes(self, bytes: usize) -> Self {
        Self { window_bytes: bytes, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        self.retry.validate()?;
        self.timeout
            .into_iter()
            .try_for_each(|time| check_duration("the handler's timeout", time))?;
        if let OnFailure::DeadLetter(_, topic) = &self.on_failure {
            check_topic_name(topic).map_err(Error::invalid)?;
        }
        if self.concurrency == 0 || self.window == 0 {
            return Err(Error::invalid("the concurrency and the window must not be 0"));
        }
        Ok(())
    }
}
