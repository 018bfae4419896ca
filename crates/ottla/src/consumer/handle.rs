//! The consumer as the application holds it.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::batch::Batch;
use super::buffer::{self, ConsumerBuffer, receive};
use super::control::Control;
use super::event::Event;
use super::message::Message;
use super::receiver::{self, NextMessage, Receiver};
use super::settings::ConsumerSettings;
use super::store::OffsetStore;
use super::subscription::Subscription;
use super::task::ConsumerTask;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::stats::Role;

/// Reads records. Fetching, heartbeats, rebalances and commits go on in the background, whether
/// or not a receive is waiting.
///
/// **A receive fails only when the application must act**: a topic is missing, access is denied,
/// records are corrupt, a position is lost, a message was dropped unanswered, or work has outlasted
/// the [stall timeout](crate::ConsumerBuilder::stall_timeout). Whatever the
/// client can repair, it repairs in silence, so `recv().await?` is right. The consumer stays
/// usable after any error but [`Fenced`](crate::ErrorKind::Fenced) and [`Closed`](crate::ErrorKind::Closed).
/// `Ok(None)` comes only after [`Control::stop`].
///
/// **Every receive is cancel-safe**: a future that is dropped has taken nothing.
///
/// Dropping the consumer closes it in the background, for as long as the runtime lives.
///
/// ```no_run
/// # async fn example(client: ottla::Client) -> ottla::Result<()> {
/// # async fn handle(_: Option<&[u8]>) -> ottla::Result<()> { Ok(()) }
/// let mut consumer = client.consumer().group("billing").subscribe(["orders"])?;
/// while let Some(message) = consumer.recv().await? {
///     handle(message.value()).await?; // An early return leaves it uncommitted.
///     message.ack();
/// }
/// consumer.close().await
/// # }
/// ```
#[doc(alias = "KafkaConsumer", alias = "StreamConsumer")]
pub struct Consumer {
    pub(super) receiver: Receiver,
    pub(super) buffer: Arc<ConsumerBuffer>,
    control: Control,
    closed: oneshot::Receiver<Result<()>>,
}

impl Consumer {
    pub(super) fn start(
        cluster: Cluster,
        settings: ConsumerSettings,
        store: Option<Arc<dyn OffsetStore>>,
        subscription: Subscription,
    ) -> Self {
        let runtime = cluster.runtime().clone();
        let labels = [
            ("group_id", settings.group_id.as_deref()),
            ("group_instance_id", settings.group.instance_id.as_deref()),
            ("client_rack", settings.rack.as_deref()),
        ];
        runtime.stats.on_started(Role::Consumer, &labels);
        let buffer = ConsumerBuffer::new(settings, subscription.is_subscription());
        runtime.stats.watch(Arc::<ConsumerBuffer>::downgrade(&buffer));
        let control = Control::new(buffer.clone(), &cluster);
        let task = ConsumerTask::new(cluster, buffer.clone(), store, subscription);
        let (on_closed, closed) = oneshot::channel();
        runtime.spawn(async move {
            // Nobody listens if the consumer was dropped.
            let _ = on_closed.send(task.run().await);
        });
        Self { receiver: Receiver::new(buffer.clone(), runtime), buffer, control, closed }
    }

    /// The next record.
    ///
    /// # Errors
    ///
    /// Only when the application must act; see [`Consumer`].
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    #[doc(alias = "poll")]
    pub async fn recv(&mut self) -> Result<Option<Message>> {
        NextMessage(&mut self.receiver).await
    }

    /// The next records of one partition: as many as have arrived, up to about a megabyte.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn recv_batch(&mut self) -> Result<Option<Batch>> {
        poll_fn(|cx| self.receiver.poll_batch(cx)).await
    }

    /// The next batch or other [`Event`]. The other receives pass over events.
    ///
    /// From this call until one of those, a revocation waits for its [`Revoked`](crate::Revoked) event to be
    /// received and dropped.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn recv_event(&mut self) -> Result<Option<Event>> {
        poll_fn(|cx| self.receiver.poll_event(cx)).await
    }

    /// Like [`recv_event`](Self::recv_event), but records come one at a time, as [`Event::Message`].
    /// So a seek, a pause or a rebalance takes effect between any two of them.
    ///
    /// Every rebalance ends with an `Assigned` here, which may have no partitions. A consumer that is
    /// given its partitions by hand knows them, and gets no `Assigned`, `Revoked` or `Overdue`.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn recv_message_or_event(&mut self) -> Result<Option<Event>> {
        poll_fn(|cx| self.receiver.poll_message_or_event(cx)).await
    }

    /// A handle to commit, seek, pause and stop with.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Waits for unanswered messages, commits what is acknowledged and leaves the group, all
    /// within the close timeout.
    ///
    /// # Errors
    ///
    /// If acknowledged records could not be committed, or if the consumer has left its group in a
    /// stall while messages were unanswered. Those records will be delivered again.
    ///
    /// # Cancel safety
    ///
    /// Closing carries on without this future.
    pub async fn close(mut self) -> Result<()> {
        self.close_in_place().await
    }

    /// It must not be called again once it has ended.
    pub(crate) async fn close_in_place(&mut self) -> Result<()> {
        receive::request_close(&self.buffer);
        (&mut self.closed).await.unwrap_or_else(|_| Err(buffer::closed()))
    }
}

/// The messages of [`recv`](Consumer::recv). It ends after [`Control::stop`], and after the error
/// that ends the consumer, such as [`Fenced`](crate::ErrorKind::Fenced).
impl futures_core::Stream for Consumer {
    type Item = Result<Message>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let receiver = &mut self.get_mut().receiver;
        if receiver.has_ended {
            return receiver::cooperate(cx, |_| Poll::Ready(None));
        }
        receiver.poll_message(cx).map(Result::transpose)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        receive::request_close(&self.buffer);
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("group", &self.buffer.settings.group_id)
            .finish_non_exhaustive()
    }
}
