//! One record of a share group.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::buffer::{AcquiredRecord, Acquisition};
use crate::error::Result;
use crate::fetch::RecordRef;
use crate::rpc::share_acknowledge::AcknowledgeType;
use crate::types::TopicPartition;

/// A record that is locked for this consumer, by default for 30 s. It can go to any task.
///
/// It needs an answer: [`ack`](Self::ack), [`release`](Self::release) or [`reject`](Self::reject).
/// Dropping it releases it. Answers reach the broker in the background, and
/// [`flush`](crate::ShareConsumer::flush) tells whether they did.
pub struct ShareMessage {
    acquisition: Arc<Acquisition>,
    acquired: AcquiredRecord,
    is_answered: AtomicBool,
}

impl ShareMessage {
    pub(super) fn new(acquisition: Arc<Acquisition>, acquired: AcquiredRecord) -> Self {
        Self { acquisition, acquired, is_answered: AtomicBool::new(false) }
    }

    /// Only the first answer counts.
    pub(crate) fn answer(&self, kind: AcknowledgeType) {
        if !self.is_answered.swap(true, Ordering::Relaxed) {
            self.acquisition.acknowledge(self.offset(), kind);
        }
    }

    /// Starts its lock afresh (KIP-1222), and waits until the broker has done so. It needs Kafka 4.2.
    /// [`renew_locks`](crate::ShareConsumerBuilder::renew_locks) does that unasked.
    ///
    /// # Errors
    ///
    /// With [`NotAssigned`](crate::ErrorKind::NotAssigned) if the lock has ended, so that the record
    /// may be with another member, and if the broker refuses.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the renewal carries on without this future.
    pub async fn renew(&self) -> Result<()> {
        self.acquisition.renew(self.offset(), &self.is_answered).await
    }

    /// Marks it as processed.
    pub fn ack(self) {
        self.answer(AcknowledgeType::Accept);
    }

    /// Has it delivered again, to any member. After the group's limit on deliveries, which is 5
    /// by default, the broker discards it instead.
    pub fn release(self) {}

    /// Marks it as one that cannot be processed. It is not delivered again.
    pub fn reject(self) {
        self.answer(AcknowledgeType::Reject);
    }

    /// How often the group has been given it, this time included.
    pub fn delivery_count(&self) -> u32 {
        self.acquired.delivery_count.into()
    }

    /// Its topic and partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.acquisition.name
    }

    /// The record, with its timestamp and headers.
    pub fn record(&self) -> RecordRef<'_> {
        self.acquired.view(&self.acquisition.decoded_batches)
    }

    /// Its offset in its partition.
    pub fn offset(&self) -> i64 {
        self.record().offset()
    }

    /// Its key, or `None` for null.
    pub fn key(&self) -> Option<&[u8]> {
        self.record().key()
    }

    /// Its value, or `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.record().value()
    }
}

impl Drop for ShareMessage {
    fn drop(&mut self) {
        self.answer(AcknowledgeType::Release);
    }
}

impl fmt::Debug for ShareMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareMessage")
            .field("partition", self.topic_partition())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}
