//! The share consumer as the application holds it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::buffer::ShareBuffer;
use super::message::ShareMessage;
use super::settings::ShareSettings;
use super::task::ShareTask;
use crate::cluster::{Cluster, Health, HealthMonitor};
use crate::error::Result;
use crate::runtime::Runtime;
use crate::stats::Role;

/// Reads topics as a queue. Any number of members can share a partition, each record is answered
/// by itself, and there is no order. A record comes at least once, until it is acknowledged,
/// rejected or over the group's limit on deliveries.
///
/// Dropping it closes it in the background, for as long as the runtime lives.
///
/// ```no_run
/// # async fn example(client: ottla::Client) -> ottla::Result<()> {
/// # async fn render(_: Option<&[u8]>) -> ottla::Result<()> { Ok(()) }
/// let mut jobs = client.share_consumer().group("renderers").subscribe(["jobs"])?;
/// loop {
///     let job = jobs.recv().await?;
///     match render(job.value()).await {
///         Ok(()) => job.ack(),
///         Err(_) if job.delivery_count() < 3 => job.release(),
///         Err(_) => job.reject(),
///     }
/// }
/// # }
/// ```
#[doc(alias = "KafkaShareConsumer")]
pub struct ShareConsumer(Handle);

struct Handle {
    buffer: Arc<ShareBuffer>,
    group: Arc<str>,
    monitor: HealthMonitor,
    runtime: Arc<Runtime>,
    close_timeout: Duration,
}

impl ShareConsumer {
    pub(super) fn start(
        cluster: Cluster,
        settings: ShareSettings,
        group: Arc<str>,
        topics: BTreeSet<Arc<str>>,
    ) -> Self {
        let runtime = cluster.runtime().clone();
        let labels = [("group_id", Some(&*group)), ("client_rack", settings.rack.as_deref())];
        runtime.stats.on_started(Role::Consumer, &labels);
        let buffer = Arc::new(ShareBuffer::default());
        let monitor = cluster.monitor().of(buffer.clone());
        let close_timeout = settings.close_timeout;
        runtime
            .spawn(ShareTask::new(cluster, buffer.clone(), settings, group.clone(), topics).run());
        Self(Handle { buffer, group, monitor, runtime, close_timeout })
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.0.runtime
    }

    pub(crate) fn close_timeout(&self) -> Duration {
        self.0.close_timeout
    }

    pub(crate) fn buffer(&self) -> &ShareBuffer {
        &self.0.buffer
    }

    /// The next record.
    ///
    /// # Errors
    ///
    /// Only when the application must act: the cluster has no share groups, a topic is missing,
    /// access is denied, records are corrupt, or a broker keeps failing without a reason. The
    /// consumer stays usable after any but `Closed`.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn recv(&mut self) -> Result<ShareMessage> {
        tokio::task::coop::consume_budget().await;
        let (acquisition, record) = self.0.buffer.receive().await?;
        Ok(ShareMessage::new(acquisition, record))
    }

    /// Sends the answers given so far, and waits until the brokers have them.
    ///
    /// # Errors
    ///
    /// If any answer since the last flush did not count, because its lock had ended or its broker
    /// failed, or if the brokers have not answered by the retry deadline. Its record may be delivered again.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    #[doc(alias = "commitSync")]
    pub async fn flush(&mut self) -> Result<()> {
        let policy = self.0.runtime.retry;
        if tokio::time::timeout(policy.deadline, self.0.buffer.flush()).await.is_err() {
            return Err(policy.timed_out("send the answers").because(self.health().trouble));
        }
        self.0.buffer.take_result()
    }

    /// The client's health, with this consumer's group state and what holds it up.
    pub fn health(&self) -> Health {
        self.0.monitor.health()
    }

    /// Sends the answers given so far, releases every other record that it holds, and leaves the
    /// group, all within the close timeout.
    ///
    /// # Errors
    ///
    /// As for [`flush`](Self::flush).
    ///
    /// # Cancel safety
    ///
    /// Closing carries on without this future.
    pub async fn close(self) -> Result<()> {
        let buffer = self.0.buffer.clone();
        drop(self);
        buffer.ended().await;
        buffer.take_result()
    }
}

impl Drop for ShareConsumer {
    fn drop(&mut self) {
        self.0.buffer.request_close();
    }
}

impl fmt::Debug for ShareConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareConsumer").field("group", &self.0.group).finish_non_exhaustive()
    }
}
