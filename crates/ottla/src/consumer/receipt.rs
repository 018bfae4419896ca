//! The duty to acknowledge records, apart from the records.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::buffer::ack::{self, Unacked};
use super::buffer::{Claim, PartitionQueue, retry, steer};
use crate::types::Arrange;

/// Stands for messages that have been taken in but are not safe yet, as in a sink that gathers
/// rows before it writes them. It holds no payload, and receipts merge into one.
///
/// Dropping it unanswered abandons its messages, as dropping them would have.
///
/// ```no_run
/// # async fn example(mut consumer: ottla::Consumer) -> ottla::Result<()> {
/// # async fn write(_: Vec<Vec<u8>>) -> ottla::Result<()> { Ok(()) }
/// let mut every_second = tokio::time::interval(std::time::Duration::from_secs(1));
/// let mut stopped = false;
/// while !stopped {
///     let (mut rows, mut receipt) = (Vec::new(), ottla::Receipt::default());
///     while rows.len() < 1000 && !stopped {
///         let message = tokio::select! {
///             biased;
///             () = receipt.revoked() => break, // A rebalance waits for these rows.
///             _ = every_second.tick() => break,
///             message = consumer.recv() => message?,
///         };
///         stopped = message.is_none();
///         if let Some(message) = message {
///             rows.extend(message.value().map(<[u8]>::to_vec));
///             receipt.merge(message.into_receipt());
///         }
///     }
///     write(rows).await?;
///     receipt.ack();
/// }
/// consumer.close().await
/// # }
/// ```
#[derive(Default)]
#[must_use = "dropping a receipt abandons its messages"]
pub struct Receipt {
    /// Kept apart, so that the receipt of one message allocates nothing.
    latest: Option<(Arc<PartitionQueue>, Claim)>,
    earlier: Vec<(Arc<PartitionQueue>, Claim)>,
}

impl Receipt {
    pub(super) fn take_from(unacked: &mut Unacked) -> Self {
        Self { latest: Some((unacked.queue().clone(), unacked.take_claim())), earlier: Vec::new() }
    }

    /// Takes over the messages of another receipt, of any partition.
    pub fn merge(&mut self, mut other: Receipt) {
        for (queue, claim) in other.drain() {
            let absorbed = self
                .latest
                .as_mut()
                .is_some_and(|(own, run)| Arc::ptr_eq(own, &queue) && run.absorb(claim));
            if !absorbed {
                self.earlier.extend(self.latest.replace((queue, claim)));
            }
        }
    }

    /// Marks all of its messages as processed.
    pub fn ack(mut self) {
        for (queue, claim) in self.drain() {
            ack::ack(&queue, claim);
        }
    }

    /// Has each of its partitions delivered again from its first message there, after `delay`.
    pub fn retry_after(mut self, delay: Duration) {
        for (queue, claim) in self.drain() {
            retry::retry_after(&queue, claim, delay);
        }
    }

    /// Ends when any of its partitions is being revoked or has been lost, which is the moment to finish or to
    /// give up. An empty receipt never does.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn revoked(&self) {
        let mut queues: Vec<_> =
            self.earlier.iter().chain(&self.latest).map(|(queue, _)| queue).collect();
        queues.arrange_by_key(|queue| &queue.name);
        queues.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let mut revocations: FuturesUnordered<_> =
            queues.into_iter().map(|queue| steer::revoked(queue)).collect();
        if revocations.next().await.is_none() {
            std::future::pending::<()>().await;
        }
    }

    /// For the receipt of one message: ends once its acknowledgement would no longer count.
    pub(crate) async fn released(&self) {
        if let Some((queue, _)) = &self.latest {
            steer::released(queue).await;
        }
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = (Arc<PartitionQueue>, Claim)> {
        self.earlier.drain(..).chain(self.latest.take())
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        for (queue, claim) in self.drain() {
            if claim.needs_ack {
                ack::abandon(&queue, claim);
            }
        }
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").finish_non_exhaustive()
    }
}
