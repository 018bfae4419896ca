//! Many received records at once.

use std::fmt;
use std::time::Duration;

use super::buffer::ack::Unacked;
use super::buffer::drain::TakenRecord;
use super::message::Message;
use super::receipt::Receipt;
use crate::fetch::{RecordCursor, Records};
use crate::types::TopicPartition;

/// One or more consecutive records of one partition. It is the cheapest way to read, and is
/// answered as a whole, by the same rules as a [`Message`].
#[doc(alias = "ConsumerRecords")]
pub struct Batch {
    unacked: Unacked,
    start: RecordCursor,
}

impl Batch {
    pub(super) fn new(unacked: Unacked, start: RecordCursor) -> Self {
        Self { unacked, start }
    }

    /// Its records, in order.
    #[inline]
    pub fn iter(&self) -> Records<'_> {
        Records::new(&self.unacked.chunk.decoded_batches, self.start)
    }

    /// How many records it has.
    #[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.start.left
    }

    /// Its topic and partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.unacked.chunk.queue.name
    }

    /// Marks all of its records as processed.
    pub fn ack(self) {
        self.unacked.ack();
    }

    /// Has its partition delivered again from its first record, after `delay`.
    pub fn retry_after(self, delay: Duration) {
        self.unacked.retry_after(delay);
    }

    /// Lets go of the records, and keeps only the duty to acknowledge them.
    pub fn into_receipt(mut self) -> Receipt {
        self.take_receipt()
    }

    /// Like [`into_receipt`](Self::into_receipt), but the records can still be read. The batch then
    /// needs no answer of its own.
    pub fn take_receipt(&mut self) -> Receipt {
        Receipt::take_from(&mut self.unacked)
    }

    /// Its records as messages, each to be answered by itself. Any that are not taken count as
    /// dropped.
    pub fn into_messages(self) -> impl Iterator<Item = Message> + Send + Sync + 'static {
        let Self { mut unacked, mut start } = self;
        std::iter::from_fn(move || {
            let (index, record) = start.advance(&unacked.chunk.decoded_batches)?;
            let offset = record.offset();
            Some(Message { taken: TakenRecord::new(unacked.split_through(offset), index) })
        })
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = <Records<'a> as Iterator>::Item;
    type IntoIter = Records<'a>;

    #[inline]
    fn into_iter(self) -> Records<'a> {
        self.iter()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("partition", self.topic_partition())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
