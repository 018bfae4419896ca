//! The blocking consumer.

use std::time::Duration;

use futures_util::StreamExt;

use super::background::Background;
use crate::consumer::{self, Batch, Control, Event, Message};
use crate::error::Result;

/// A [`Consumer`](crate::Consumer) whose receives block. As an iterator it gives messages until
/// [`Control::stop`], or until the error that ends it.
///
/// Dropping it closes it, and blocks for that, so that what is acknowledged is committed at the end of
/// `main`. Only [`close`](Self::close) returns the result.
#[derive(Debug)]
pub struct Consumer {
    inner: consumer::Consumer,
    background: Background,
    is_closed: bool,
}

impl Consumer {
    pub(super) fn new(inner: consumer::Consumer, background: Background) -> Self {
        Self { inner, background, is_closed: false }
    }

    /// The next record, or `None` after [`Control::stop`].
    ///
    /// # Errors
    ///
    /// Only when the application must act; see [`Consumer`](crate::Consumer).
    pub fn recv(&mut self) -> Result<Option<Message>> {
        self.background.block_on(self.inner.recv())
    }

    /// Like [`recv`](Self::recv), but it also gives `None` if nothing comes within `timeout`.
    /// [`Control::is_stopped`] tells the two apart.
    ///
    /// # Errors
    ///
    /// As for `recv`.
    #[doc(alias = "poll")]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Message>> {
        let receive = async { tokio::time::timeout(timeout, self.inner.recv()).await };
        self.background.block_on(receive).unwrap_or(Ok(None))
    }

    /// See [`Consumer::recv_batch`](crate::Consumer::recv_batch).
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn recv_batch(&mut self) -> Result<Option<Batch>> {
        self.background.block_on(self.inner.recv_batch())
    }

    /// See [`Consumer::recv_event`](crate::Consumer::recv_event).
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn recv_event(&mut self) -> Result<Option<Event>> {
        self.background.block_on(self.inner.recv_event())
    }

    /// Commits what has been acknowledged.
    ///
    /// # Errors
    ///
    /// As for [`Control::commit`].
    pub fn commit(&self) -> Result<()> {
        self.background.block_on(self.control().commit())
    }

    /// A handle to pause and stop with, from any thread. Its async calls go to
    /// [`Client::block_on`](super::Client::block_on).
    pub fn control(&self) -> Control {
        self.inner.control()
    }

    /// Commits what has been acknowledged and leaves the group, within the close timeout.
    ///
    /// # Errors
    ///
    /// As for [`Consumer::close`](crate::Consumer::close).
    pub fn close(mut self) -> Result<()> {
        self.is_closed = true;
        self.background.block_on(self.inner.close_in_place())
    }
}

impl Iterator for Consumer {
    type Item = Result<Message>;

    fn next(&mut self) -> Option<Result<Message>> {
        self.background.block_on(self.inner.next())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if !self.is_closed
            && let Err(error) = self.background.block_on_anywhere(self.inner.close_in_place())
        {
            tracing::warn!(%error, "a consumer that was dropped has not committed all of its work");
        }
    }
}
