//! A consumer that is read through one stream for each partition.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::batch::Batch;
use super::buffer::{ConsumerBuffer, announce, receive, retry, stream};
use super::control::Control;
use super::event::Event;
use super::handle::Consumer;
use super::message::Message;
use super::reader::{Read, Reader};
use super::receiver::cooperate;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::Runtime;
use crate::types::TopicPartition;

impl Consumer {
    /// Turns the consumer into one stream for each partition, each with its own back-pressure.
    pub fn into_partitions(self) -> PartitionStreams {
        PartitionStreams::new(self, false)
    }

    /// Gives one partition a stream of its own, for the rest of its assignment or until that stream
    /// is dropped. The consumer's own receives go on with the other partitions, and with the group's
    /// events and errors.
    ///
    /// # Errors
    ///
    /// If the partition is not assigned, or has a stream already.
    #[doc(alias = "split_partition_queue")]
    pub fn split_partition(&mut self, partition: &TopicPartition) -> Result<PartitionStream> {
        let control = self.control();
        let queue = control.next_queue(partition)?;
        if stream::is_open(&queue) {
            return Err(Error::invalid(format!("{partition} has a stream already")));
        }
        if !stream::open(&queue, false) {
            return Err(control.not_assigned(partition));
        }
        self.receiver.split_off(&queue);
        if self.buffer.is_stopped() {
            stream::stop(&queue);
        }
        let runtime = self.receiver.runtime.clone();
        Ok(PartitionStream { reader: Reader::new(queue), buffer: self.buffer.clone(), runtime })
    }
}

/// Gives a [`PartitionStream`] for each partition as it is assigned. It comes from
/// [`Consumer::into_partitions`], and dropping it closes the consumer in the background.
///
/// ```no_run
/// # async fn example(consumer: ottla::Consumer) -> ottla::Result<()> {
/// let mut partitions = consumer.into_partitions();
/// while let Some(mut partition) = partitions.recv().await? {
///     tokio::spawn(async move {
///         while let Some(message) = partition.recv().await? {
///             println!("{:?}", message.value());
///             message.ack();
///         }
///         Ok::<_, ottla::Error>(()) // The partition has been revoked.
///     });
/// }
/// partitions.close().await
/// # }
/// ```
#[derive(Debug)]
pub struct PartitionStreams {
    consumer: Consumer,
    /// Whether `process` reads the streams.
    is_for_handlers: bool,
}

impl PartitionStreams {
    pub(crate) fn new(mut consumer: Consumer, is_for_handlers: bool) -> Self {
        consumer.receiver.split();
        Self { consumer, is_for_handlers }
    }

    /// The stream of the next partition that has none. `Ok(None)` follows only [`Control::stop`].
    ///
    /// # Errors
    ///
    /// As for [`Consumer::recv`], except for what a partition's own stream returns. If a stream is
    /// dropped before its end, this fails with [`ErrorKind::Abandoned`], and then gives a new one.
    /// It fails with [`ErrorKind::Stalled`] if a member finishes no record for its stall timeout.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn recv(&mut self) -> Result<Option<PartitionStream>> {
        poll_fn(|cx| cooperate(cx, |cx| self.poll_recv(cx))).await
    }

    /// As [`Consumer::control`].
    pub fn control(&self) -> Control {
        self.consumer.control()
    }

    /// Ends every stream, and closes as [`Consumer::close`] does.
    ///
    /// # Errors
    ///
    /// If acknowledged records could not be committed.
    ///
    /// # Cancel safety
    ///
    /// Closing carries on without this future.
    pub async fn close(self) -> Result<()> {
        self.consumer.close().await
    }

    pub(crate) fn begin_closing(&self) {
        receive::request_close(&self.consumer.buffer);
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.consumer.receiver.runtime
    }

    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<PartitionStream>>> {
        while let Some(queue) = ready!(self.consumer.receiver.poll_queue(cx))? {
            if stream::open(&queue, self.is_for_handlers) {
                let buffer = self.consumer.buffer.clone();
                let runtime = self.runtime().clone();
                let reader = Reader::new(queue);
                return Poll::Ready(Ok(Some(PartitionStream { reader, buffer, runtime })));
            }
        }
        Poll::Ready(Ok(None))
    }
}

/// The streams of [`recv`](PartitionStreams::recv). It ends as the [`Consumer`]'s own does.
impl futures_core::Stream for PartitionStreams {
    type Item = Result<PartitionStream>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let streams = self.get_mut();
        cooperate(cx, |cx| {
            if streams.consumer.receiver.has_ended {
                return Poll::Ready(None);
            }
            streams.poll_recv(cx).map(Result::transpose)
        })
    }
}

/// The records of one partition, for as long as it is assigned. It has a share of the buffer to
/// itself, so however slowly it is read, the other partitions carry on.
///
/// It ends when the partition is revoked or lost, or the consumer stops. A revocation then waits
/// for the messages that are still unanswered, as it does under [`Consumer::recv`].
pub struct PartitionStream {
    reader: Reader,
    buffer: Arc<ConsumerBuffer>,
    runtime: Arc<Runtime>,
}

impl PartitionStream {
    /// Its topic and partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.reader.queue.name
    }

    /// The next record, or `None` once the stream has ended.
    ///
    /// # Errors
    ///
    /// If this partition's records are corrupt, its position is lost, or one of its messages was
    /// dropped unanswered. The stream stays usable.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn recv(&mut self) -> Result<Option<Message>> {
        poll_fn(|cx| self.poll_message(cx)).await
    }

    /// The next records: as many as have arrived, up to about a megabyte.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn recv_batch(&mut self) -> Result<Option<Batch>> {
        poll_fn(|cx| cooperate(cx, |cx| self.poll_batch(cx))).await
    }

    /// The next record as an [`Event::Message`], or another event that concerns this partition alone.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn recv_message_or_event(&mut self) -> Result<Option<Event>> {
        poll_fn(|cx| cooperate(cx, |cx| self.poll_message_or_event(cx))).await
    }

    fn poll_message_or_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        loop {
            if let Some(message) = self.reader.take_message() {
                return Poll::Ready(Ok(Some(Event::Message(message))));
            }
            match ready!(self.poll_step(cx, false))? {
                Read::Event(event) => return Poll::Ready(Ok(Some(event))),
                Read::Ended => return Poll::Ready(Ok(None)),
                _ => {}
            }
        }
    }

    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Batch>>> {
        loop {
            match ready!(self.poll_step(cx, true))? {
                Read::Event(Event::Batch(batch)) => return Poll::Ready(Ok(Some(batch))),
                Read::Ended => return Poll::Ready(Ok(None)),
                _ => {}
            }
        }
    }

    #[inline]
    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Message>>> {
        cooperate(cx, |cx| {
            loop {
                if let Some(message) = self.reader.take_message() {
                    return Poll::Ready(Ok(Some(message)));
                }
                if let Read::Ended = ready!(self.poll_step(cx, false))? {
                    return Poll::Ready(Ok(None));
                }
            }
        })
    }

    fn poll_step(&mut self, cx: &mut Context<'_>, as_batch: bool) -> Poll<Result<Read>> {
        match ready!(self.reader.poll_step(cx, &self.buffer, &self.runtime, as_batch)) {
            Ok(Read::Nothing) => Poll::Pending,
            read => Poll::Ready(read),
        }
    }
}

/// The messages of [`recv`](PartitionStream::recv).
impl futures_core::Stream for PartitionStream {
    type Item = Result<Message>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_message(cx).map(Result::transpose)
    }
}

impl Drop for PartitionStream {
    fn drop(&mut self) {
        let queue = &self.reader.queue;
        if !self.buffer.has_streams() {
            stream::give_back(queue);
        } else if stream::close(queue) && !self.buffer.is_stopping() {
            let message = format!(
                "the stream of {} was dropped before its end, so it will be given out again; \
                 call `pause` to stop reading a partition",
                queue.name
            );
            announce::report(
                &self.buffer,
                Error::new(ErrorKind::Abandoned, message).about(&queue.name),
            );
            retry::replace_stream(queue, self.runtime.backoff());
        }
    }
}

impl fmt::Debug for PartitionStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PartitionStream").field(self.topic_partition()).finish()
    }
}
