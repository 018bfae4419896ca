//! One received record.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use super::buffer::drain::TakenRecord;
use super::buffer::{MessageStatus, detached, steer};
use super::receipt::Receipt;
use crate::fetch::{HeaderIter, RecordRef};
use crate::types::TopicPartition;

/// A received record. It owns what it shows and can go to any task, but it shares the buffer of
/// its whole fetch: to keep a few records for long, copy them.
///
/// With a group or an offset store it needs an answer: [`ack`](Self::ack), [`retry_after`](Self::retry_after) or
/// [`into_receipt`](Self::into_receipt). No commit passes it until then. If it is dropped
/// unanswered, the next receive fails with [`ErrorKind::Abandoned`](crate::ErrorKind::Abandoned)
/// and it is delivered again. With neither, or under
/// [`ack_on_recv`](crate::ConsumerBuilder::ack_on_recv), `ack` and dropping do nothing.
#[doc(alias = "ConsumerRecord", alias = "BorrowedMessage")]
pub struct Message {
    pub(super) taken: TakenRecord,
}

impl Message {
    /// Marks it as processed, so that it can be committed. Messages may be acknowledged in any
    /// order. After its partition has been released or has gone back past it, this does nothing.
    #[inline(always)]
    pub fn ack(self) {
        self.taken.ack();
    }

    /// Has it delivered again after `delay`, and with it every later record of its partition.
    /// Other partitions carry on meanwhile. If [`ack_through`](crate::Control::ack_through) has
    /// answered for it already, this does nothing.
    pub fn retry_after(self, delay: Duration) {
        self.taken.unacked.retry_after(delay);
    }

    /// Lets go of the record, and keeps only the duty to acknowledge it.
    pub fn into_receipt(mut self) -> Receipt {
        self.take_receipt()
    }

    /// Like [`into_receipt`](Self::into_receipt), but the record can still be read. The message then
    /// needs no answer of its own.
    pub fn take_receipt(&mut self) -> Receipt {
        Receipt::take_from(&mut self.taken.unacked)
    }

    /// The record at `offset` of a batch that no consumer has fetched.
    pub(crate) fn first_of(partition: TopicPartition, offset: i64, batch: Bytes) -> Option<Self> {
        Some(Self { taken: detached::take_record(partition, offset, batch)? })
    }

    pub(crate) fn status(&self) -> MessageStatus {
        self.taken.unacked.status()
    }

    /// Ends once its partition is no longer held back, or is going.
    pub(crate) fn resumed(&self) -> impl Future<Output = ()> + use<> {
        let queue = self.taken.unacked.chunk.queue.clone();
        async move { steer::resumed(&queue).await }
    }

    /// A number for the buffer that it keeps alive, which its neighbours share, and that one's size.
    pub(crate) fn pinned(&self) -> (i64, usize) {
        (self.taken.unacked.chunk.next_offset, self.taken.unacked.chunk.weight)
    }

    /// Its topic and partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.taken.unacked.chunk.queue.name
    }

    /// Its topic.
    pub fn topic(&self) -> &str {
        self.topic_partition().topic()
    }

    /// Its partition.
    pub fn partition(&self) -> i32 {
        self.topic_partition().partition()
    }

    /// The record, in the form that a [`Batch`](crate::Batch) gives.
    #[inline]
    pub fn record(&self) -> RecordRef<'_> {
        self.taken.record()
    }

    /// Its offset in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.record().offset()
    }

    /// Its timestamp, in milliseconds since the Unix epoch. It is -1 if the producer set none.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        self.record().timestamp()
    }

    /// Its key, or `None` for null.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.record().key()
    }

    /// Its value, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.record().value()
    }

    /// Its key, without a copy. This too keeps the buffer of the whole fetch alive.
    pub fn key_bytes(&self) -> Option<Bytes> {
        Some(self.body().slice_ref(self.key()?))
    }

    /// Its value, without a copy. This too keeps the buffer of the whole fetch alive.
    pub fn value_bytes(&self) -> Option<Bytes> {
        Some(self.body().slice_ref(self.value()?))
    }

    fn body(&self) -> &Bytes {
        &self.taken.index.batch(&self.taken.unacked.chunk.decoded_batches).body
    }

    /// Its headers, in order and with repeats.
    pub fn headers(&self) -> HeaderIter<'_> {
        self.record().headers()
    }

    /// The value of the last header with this name, unless there is none or that value is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.record().header(name)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("partition", self.topic_partition())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}
