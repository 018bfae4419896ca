//! Taking what comes next: notices first, and then each ready partition in turn.
//!
//! All progress is kept here and not in a future, so every receive is cancel-safe.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::feed::{Feed, Packed, Taken};
use super::inbox::{Inbox, Notice};
use super::{Batch, Event, Message};
use crate::error::Result;
use crate::fetch::Decoded;
use crate::runtime::Runtime;

type Decoding = BoxFuture<'static, Result<(Packed, Decoded)>>;

pub(super) struct Receiver {
    inbox: Arc<Inbox>,
    runtime: Arc<Runtime>,
    listening: bool,
    current: Option<Arc<Feed>>,
    /// For the current feed. The lock is never taken; it only makes the consumer `Sync`.
    decoding: parking_lot::Mutex<Option<Decoding>>,
}

impl Receiver {
    pub(super) fn new(inbox: Arc<Inbox>, runtime: Arc<Runtime>) -> Self {
        Self { inbox, runtime, listening: false, current: None, decoding: Default::default() }
    }

    #[inline]
    pub(super) fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Message>>> {
        // A loop that never has to wait must still let the driver run.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        self.listen(false);
        loop {
            if !self.inbox.needs_attention()
                && let Some(message) = self.current.as_ref().and_then(|feed| feed.take_message())
            {
                budget.made_progress();
                return Poll::Ready(Ok(Some(message)));
            }
            if let Step::Stopped = ready!(self.step(cx, false))? {
                return Poll::Ready(Ok(None));
            }
        }
    }

    pub(super) fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Batch>>> {
        self.listen(false);
        loop {
            match ready!(self.poll_next(cx))? {
                Some(Event::Batch(batch)) => return Poll::Ready(Ok(Some(batch))),
                Some(_) => {}
                None => return Poll::Ready(Ok(None)),
            }
        }
    }

    pub(super) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        self.listen(true);
        self.poll_next(cx)
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let event = loop {
            match ready!(self.step(cx, true))? {
                Step::Event(event) => break Some(event),
                Step::Stopped => break None,
                Step::Again => {}
            }
        };
        budget.made_progress();
        Poll::Ready(Ok(event))
    }

    #[inline]
    fn listen(&mut self, listening: bool) {
        if std::mem::replace(&mut self.listening, listening) != listening {
            self.inbox.set_listening(listening);
        }
    }

    fn step(&mut self, cx: &mut Context<'_>, as_batch: bool) -> Poll<Result<Step>> {
        if self.decoding.get_mut().is_some() {
            self.inbox.watch_notices(cx.waker());
        }
        if self.inbox.needs_attention() {
            return Poll::Ready(match self.inbox.next_notice() {
                Some(Notice::Event(event)) => Ok(Step::Event(event)),
                Some(Notice::Failure(error)) => Err(error),
                Some(Notice::Abandoned(feed)) => feed.take_abandoned().map_or(Ok(Step::Again), Err),
                Some(Notice::Stopped) => Ok(Step::Stopped),
                None => Ok(Step::Again),
            });
        }
        let Some(feed) = &self.current else {
            self.current = self.inbox.next_ready(cx.waker());
            return if self.current.is_some() {
                Poll::Ready(Ok(Step::Again))
            } else {
                Poll::Pending
            };
        };
        if let Some(decoding) = self.decoding.get_mut() {
            let outcome = ready!(decoding.poll_unpin(cx));
            *self.decoding.get_mut() = None;
            // The records went down with the job, so they have to be fetched again.
            let (packed, decoded) = outcome.inspect_err(|_| feed.refetch())?;
            feed.on_decoded(packed, decoded);
            return Poll::Ready(Ok(Step::Again));
        }
        Poll::Ready(self.take_from(feed.clone(), as_batch))
    }

    fn take_from(&mut self, feed: Arc<Feed>, as_batch: bool) -> Result<Step> {
        let step = match feed.take(as_batch) {
            Taken::Packed(mut packed) => {
                let (runtime, limit) =
                    (self.runtime.clone(), self.inbox.settings.max_decompressed_size);
                *self.decoding.get_mut() =
                    Some(self.runtime.job(packed.fetched.is_heavy(), move || {
                        let decoded =
                            packed.fetched.decode_some(packed.from, &runtime.codecs, limit);
                        (packed, decoded)
                    }));
                return Ok(Step::Again);
            }
            Taken::CaughtUp(offset) => {
                self.inbox.on_caught_up(&feed.name);
                return Ok(Step::Event(Event::PartitionCaughtUp {
                    partition: feed.name.clone(),
                    offset,
                }));
            }
            Taken::Reset(error) => {
                tracing::warn!(%error, "resetting the position");
                return Ok(Step::Event(Event::PositionReset(error)));
            }
            Taken::Failed(error) => return Err(error),
            Taken::Nothing => {
                self.current = None;
                return Ok(Step::Again);
            }
            Taken::Batch(batch) => Step::Event(Event::Batch(batch)),
            Taken::Later => Step::Again,
        };
        self.current = None;
        self.inbox.list(feed);
        Ok(step)
    }
}

enum Step {
    Event(Event),
    Again,
    Stopped,
}
