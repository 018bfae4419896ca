//! The blocking producer.

use super::background::Background;
use crate::error::Result;
use crate::producer::{self, Delivery, Record, Written};

/// A [`Producer`](crate::Producer) whose calls block. Threads can share one by reference.
///
/// Dropping it closes it, and blocks for that, so that records are not lost at the end of `main`.
/// Only [`close`](Self::close) returns the result.
#[derive(Debug)]
pub struct Producer {
    inner: producer::Producer,
    background: Background,
    is_closed: bool,
}

impl Producer {
    pub(super) fn new(inner: producer::Producer, background: Background) -> Self {
        Self { inner, background, is_closed: false }
    }

    /// Copies a record into the buffer, and blocks only for room. **The record is not written yet**:
    /// [`wait`](Self::wait) for its delivery, or flush.
    ///
    /// # Errors
    ///
    /// As for [`Producer::send`](crate::Producer::send).
    pub fn send(&self, record: Record<'_>) -> Result<Delivery> {
        self.background.block_on(self.inner.send(record))
    }

    /// Blocks until a record is confirmed, or has failed.
    ///
    /// # Errors
    ///
    /// As for awaiting the [`Delivery`].
    pub fn wait(&self, delivery: Delivery) -> Result<Written> {
        self.background.block_on(delivery)
    }

    /// Blocks until every record accepted so far is confirmed, or has failed.
    ///
    /// # Errors
    ///
    /// As for [`Producer::flush_shared`](crate::Producer::flush_shared).
    pub fn flush(&self) -> Result<()> {
        self.background.block_on(self.inner.flush_shared())
    }

    /// Writes what is buffered, within the close timeout.
    ///
    /// # Errors
    ///
    /// As for [`Producer::close`](crate::Producer::close).
    pub fn close(mut self) -> Result<()> {
        self.is_closed = true;
        self.background.block_on(self.inner.clone().close())
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        if !self.is_closed
            && let Err(error) = self.background.block_on_anywhere(self.inner.clone().close())
        {
            tracing::warn!(%error, "a producer that was dropped has not written every record");
        }
    }
}
