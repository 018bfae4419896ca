//! Taking what comes next: notices first, and then each ready partition in turn.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::batch::Batch;
use super::buffer::{ConsumerBuffer, Notice, PartitionQueue, receive, retry, stream};
use super::event::Event;
use super::message::Message;
use super::reader::{Read, Reader};
use crate::error::Result;
use crate::runtime::Runtime;

pub(super) struct Receiver {
    buffer: Arc<ConsumerBuffer>,
    pub(super) runtime: Arc<Runtime>,
    takes_events: bool,
    current: Option<Reader>,
    /// Whether it has returned the error with which the consumer ended.
    pub(super) has_ended: bool,
}

impl Receiver {
    pub(super) fn new(buffer: Arc<ConsumerBuffer>, runtime: Arc<Runtime>) -> Self {
        Self { buffer, runtime, takes_events: false, current: None, has_ended: false }
    }

    #[inline(always)]
    pub(super) fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Message>>> {
        cooperate(
            cx,
            #[inline(always)]
            |cx| {
                self.set_takes_events(false);
                loop {
                    if let Some(message) = self.take_message() {
                        return Poll::Ready(Ok(Some(message)));
                    }
                    if let Step::Stopped = ready!(self.step(cx, false))? {
                        return Poll::Ready(Ok(None));
                    }
                }
            },
        )
    }

    #[inline]
    pub(super) fn poll_message_or_event(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Event>>> {
        cooperate(cx, |cx| {
            self.set_takes_events(self.buffer.subscribes);
            loop {
                if let Some(message) = self.take_message() {
                    return Poll::Ready(Ok(Some(Event::Message(message))));
                }
                match ready!(self.step(cx, false))? {
                    Step::Event(event) => return Poll::Ready(Ok(Some(event))),
                    Step::Stopped => return Poll::Ready(Ok(None)),
                    Step::Again => {}
                }
            }
        })
    }

    pub(super) fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Batch>>> {
        self.set_takes_events(false);
        loop {
            match ready!(self.poll_next(cx))? {
                Some(Event::Batch(batch)) => return Poll::Ready(Ok(Some(batch))),
                Some(_) => {}
                None => return Poll::Ready(Ok(None)),
            }
        }
    }

    pub(super) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        self.set_takes_events(true);
        self.poll_next(cx)
    }

    /// From now on each queue is read through a stream of its own.
    pub(super) fn split(&mut self) {
        self.set_takes_events(false);
        self.current = None;
        receive::split_into_streams(&self.buffer);
    }

    /// Leaves `queue` to the stream that it has just been given.
    pub(super) fn split_off(&mut self, queue: &Arc<PartitionQueue>) {
        self.current.take_if(|reader| Arc::ptr_eq(&reader.queue, queue));
        receive::on_split_off(&self.buffer);
    }

    /// After `split`, the next queue that may lack a stream.
    pub(super) fn poll_queue(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Arc<PartitionQueue>>>> {
        while self.buffer.has_notice() {
            if let Step::Stopped = self.take_notice()? {
                return Poll::Ready(Ok(None));
            }
        }
        match receive::next_ready(&self.buffer, cx.waker()) {
            Some(queue) => Poll::Ready(Ok(Some(queue))),
            None => Poll::Pending,
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        cooperate(cx, |cx| {
            loop {
                match ready!(self.step(cx, true))? {
                    // `recv_event` promises partitions with each `Assigned`.
                    Step::Event(Event::Assigned(assigned)) if assigned.partitions().is_empty() => {}
                    Step::Event(event) => return Poll::Ready(Ok(Some(event))),
                    Step::Stopped => return Poll::Ready(Ok(None)),
                    Step::Again => {}
                }
            }
        })
    }

    #[inline(always)]
    fn take_message(&mut self) -> Option<Message> {
        if self.buffer.has_notice() {
            return None;
        }
        self.current.as_mut()?.take_message()
    }

    #[inline]
    fn set_takes_events(&mut self, takes_events: bool) {
        if self.takes_events != takes_events {
            self.takes_events = takes_events;
            receive::set_takes_events(&self.buffer, takes_events);
        }
    }

    fn step(&mut self, cx: &mut Context<'_>, as_batch: bool) -> Poll<Result<Step>> {
        if self.current.as_mut().is_some_and(Reader::is_decoding) {
            receive::watch_notices(&self.buffer, cx.waker());
        }
        if self.buffer.has_notice() {
            return Poll::Ready(self.take_notice());
        }
        let Some(reader) = &mut self.current else {
            let Some(queue) = receive::next_ready(&self.buffer, cx.waker()) else {
                return Poll::Pending;
            };
            // It may have been split off since it was listed.
            if !stream::is_open(&queue) {
                self.current = Some(Reader::new(queue));
            }
            return Poll::Ready(Ok(Step::Again));
        };
        let read = ready!(reader.poll_step(cx, &self.buffer, &self.runtime, as_batch))?;
        match read {
            Read::Event(Event::Batch(_)) | Read::Later => {
                // It goes to the back, so that the other ready partitions have their turns.
                reader.queue.owner.on_ready(reader.queue.clone());
                self.current = None;
            }
            Read::Nothing | Read::Ended => self.current = None,
            Read::Event(_) | Read::Again => {}
        }
        Poll::Ready(Ok(if let Read::Event(event) = read {
            Step::Event(event)
        } else {
            Step::Again
        }))
    }

    fn take_notice(&mut self) -> Result<Step> {
        match receive::next_notice(&self.buffer) {
            Some(Notice::Announcement(announcement)) => {
                Ok(Step::Event(Event::announced(announcement)))
            }
            Some(Notice::Failure(error)) => Err(error),
            Some(Notice::Ended(error)) => {
                self.has_ended = true;
                Err(error)
            }
            Some(Notice::Abandoned(queue)) => {
                retry::take_abandoned(&queue, self.runtime.backoff()).map_or(Ok(Step::Again), Err)
            }
            Some(Notice::Stopped) => Ok(Step::Stopped),
            None => Ok(Step::Again),
        }
    }
}

/// Unlike `poll_fn`, this is always inlined. A message that a call returns is copied through memory
/// several times, which costs as much as taking it.
pub(super) struct NextMessage<'a>(pub(super) &'a mut Receiver);

impl Future for NextMessage<'_> {
    type Output = Result<Option<Message>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_message(cx)
    }
}

/// Charges each result to the task's budget, errors and the end included, so that a loop which
/// never has to wait still lets the consumer's task and others run.
#[inline(always)]
pub(super) fn cooperate<T>(
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    let budget = ready!(tokio::task::coop::poll_proceed(cx));
    let result = poll(cx);
    if result.is_ready() {
        budget.made_progress();
    }
    result
}

enum Step {
    Event(Event),
    Again,
    Stopped,
}
