//! The application's handle to a producer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::buffer::{Accumulator, Delivery, Failures, Run, Ticket};
use super::purge::Purge;
use super::record::Record;
use super::settings::ProducerSettings;
use super::task::ProducerTask;
use super::transactions::TransactionManager;
use crate::cluster::{Cluster, Health, HealthMonitor};
use crate::error::{Error, ErrorKind, Result};
use crate::stats::Role;

/// Writes records. Clones share one buffer and one set of connections, and may be used from any
/// number of tasks.
///
/// By default a confirmed record is in the log exactly once, and the records of one partition
/// are in the order in which they were accepted, whatever was retried on the way.
///
/// Dropping the last clone gives buffered records the close timeout to be written, for as long
/// as the runtime lives. Only [`close`](Self::close) waits for them and reports the result.
///
/// ```no_run
/// # async fn example(client: ottla::Client) -> ottla::Result<()> {
/// use ottla::Record;
///
/// let producer = client.producer().build()?;
/// let delivery = producer.send(Record::new("orders").key("17").value("paid")).await?;
/// println!("written at offset {:?}", delivery.await?.offset());
/// producer.close().await
/// # }
/// ```
#[doc(alias = "KafkaProducer", alias = "FutureProducer")]
pub struct Producer {
    accumulator: Arc<Accumulator>,
    /// The failures that this handle has reported already.
    reported: Mutex<Failures>,
    monitor: HealthMonitor,
    _closer: Arc<CloseOnDrop>,
}

struct CloseOnDrop(Arc<Accumulator>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Producer {
    pub(super) fn start(
        cluster: Cluster,
        settings: ProducerSettings,
        delivery_timeout: Duration,
    ) -> (Self, Option<Arc<TransactionManager>>) {
        let runtime = cluster.runtime().clone();
        let labels = [
            ("transactional_id", settings.transactional_id.as_deref()),
            ("client_rack", settings.rack.as_deref()),
        ];
        runtime.stats.on_started(Role::Producer, &labels);
        let accumulator = Arc::new(Accumulator::new(settings, delivery_timeout, runtime.clone()));
        let transactions = TransactionManager::new(&cluster, &accumulator).map(Arc::new);
        let producer = Self {
            accumulator: accumulator.clone(),
            reported: Mutex::default(),
            monitor: cluster.monitor().of(accumulator.clone()),
            _closer: Arc::new(CloseOnDrop(accumulator.clone())),
        };
        runtime.stats.watch(Arc::<Accumulator>::downgrade(&accumulator));
        runtime.spawn(ProducerTask::new(cluster, accumulator, transactions.clone()).run());
        (producer, transactions)
    }

    /// Puts a record in the buffer. **The record is not written yet**: await the [`Delivery`]
    /// for that, or flush.
    ///
    /// It waits only for room: while the buffer is full, or while more is queued for the record's
    /// leader than that can take soon. One task's
    /// records for a topic keep the order in which their sends were first polled.
    ///
    /// # Errors
    ///
    /// If the record is invalid or too large, the partitioner chooses a partition that does not
    /// exist, the producer is closed, or there is no room for the delivery timeout, or for
    /// `max.block.ms` if that is set. The record
    /// is then not written.
    ///
    /// # Panics
    ///
    /// If the partitioner does. For a record that waited for its topic, the delivery fails instead.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe: if the future is dropped before it ends, the record is not sent.
    pub async fn send(&self, record: Record<'_>) -> Result<Delivery> {
        // A loop that never has to wait must still let the producer's task run.
        tokio::task::coop::consume_budget().await;
        if !self.accumulator.send_order.has_earlier_send(&record.topic)
            && let Some(delivery) = self.accumulator.append(&record, Some(Ticket::NEWCOMER))?
        {
            return Ok(delivery);
        }
        Box::pin(self.send_when_there_is_room(&record)).await
    }

    /// Sends these records in turn, as [`send`](Self::send) would, for less CPU. It gives no
    /// [`Delivery`], so a flush or the [delivery callback](crate::ProducerBuilder::on_delivery) tells
    /// of failures.
    ///
    /// Up to 32 records share one reading of the clock, so the iterator should not block.
    ///
    /// ```no_run
    /// # fn example(mut producer: ottla::Producer, lines: Vec<String>) { tokio::spawn(async move {
    /// producer.send_all(lines.iter().map(|line| ottla::Record::new("logs").value(line))).await?;
    /// producer.flush().await
    /// # }); }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `send`, at the first record that is not accepted. Those before it are in the buffer, and
    /// those after it are not taken from the iterator. Pass that as `&mut` to carry on with them.
    ///
    /// # Panics
    ///
    /// As for `send`.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before it ends, the last record that it has taken may not be sent.
    #[doc(alias = "produce_batch", alias = "send_batch")]
    pub fn send_all<'a>(
        &self,
        records: impl IntoIterator<Item = Record<'a>, IntoIter: Send>,
    ) -> impl Future<Output = Result<()>> + Send {
        // As an `async fn` it could not be spawned with a closure over references: rustc fails to
        // prove such a future `Send`, unless the signature says so.
        let mut records = records.into_iter();
        async move {
            loop {
                tokio::task::coop::consume_budget().await;
                match self.accumulator.append_run(&mut records)? {
                    Run::Continues => {}
                    Run::MustWait(record) => {
                        drop(Box::pin(self.send_when_there_is_room(&record)).await?);
                    }
                    Run::Ended => return Ok(()),
                }
            }
        }
    }

    async fn send_when_there_is_room(&self, record: &Record<'_>) -> Result<Delivery> {
        let accumulator = &self.accumulator;
        let max_block = accumulator.settings.max_block;
        // This also ends the wait behind an earlier send that is never polled again.
        let longest = accumulator.delivery_timeout.max(max_block.unwrap_or_default());
        if let Ok(appended) =
            tokio::time::timeout(longest, accumulator.append_in_turn(record)).await
            && let Some(delivery) = appended?
        {
            return Ok(delivery);
        }
        let why = if accumulator.budget.has_room() { leader_behind() } else { self.buffer_full() };
        let (limit, setting) = match max_block {
            Some(limit) => (limit, "max.block.ms"),
            None => (longest, "delivery.timeout.ms"),
        };
        let error = Error::timed_out("find room for the record", limit, setting);
        Err(error.because(why.because(self.health().trouble)).not_written())
    }

    /// Like [`send`](Self::send), but never waits, and so needs no async context. It fills the
    /// whole buffer even for a slow leader, so on a slow link what it accepts may expire.
    ///
    /// # Errors
    ///
    /// As for `send`, and with [`ErrorKind::BufferFull`] if there is no room. The error hands the
    /// record back.
    pub fn try_send<'a>(&self, record: Record<'a>) -> Result<Delivery, TrySendError<'a>> {
        let error = match self.accumulator.append(&record, None) {
            Ok(Some(delivery)) => return Ok(delivery),
            Ok(None) => self.buffer_full(),
            Err(error) => error,
        };
        Err(TrySendError(Box::new((record, error))))
    }

    /// Sends at once every record accepted so far, through any clone, and waits until each is
    /// confirmed or has failed.
    ///
    /// # Errors
    ///
    /// If any record has failed since this handle last flushed, whether or not its delivery was
    /// awaited. A clone starts from its parent's last flush, and no handle's flush hides a failure
    /// from another. So keep the clone that you flush: a fresh one would report the same failures again.
    /// The error counts the records and carries the last cause.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe: the next flush reports the same failures.
    pub async fn flush(&mut self) -> Result<()> {
        self.flush_shared().await
    }

    /// [`flush`](Self::flush) through a shared reference, for a producer that is kept in shared state.
    ///
    /// # Errors
    ///
    /// If any record has failed since the last flush of this handle that ended before this one began.
    /// So tasks that flush one handle take failures from each other: one that must hear of every
    /// failure needs a clone of its own.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe: the next flush reports the same failures.
    pub async fn flush_shared(&self) -> Result<()> {
        let mut mark = *self.reported.lock();
        self.accumulator.flush().await;
        let outcome = self.accumulator.incomplete.report(&mut mark);
        let mut reported = self.reported.lock();
        *reported = reported.later(mark);
        outcome
    }

    /// Gives up records that were accepted through any clone, as a program may that must stop now.
    /// They fail with [`ErrorKind::Purged`], and [`Error::write_outcome`] says whether each may be in
    /// the log. The producer stays open, and this waits for no broker.
    ///
    /// Records that are being compressed or partitioned fail a moment after it returns. One that
    /// another task sends until then may fail with them.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the purge carries on without this future.
    pub async fn purge(&self, which: Purge) {
        self.accumulator.purge(which).await;
    }

    /// Refuses further records on every clone, and gives those in the buffer the close timeout
    /// to be written. A producer in shared state is closed through a clone.
    ///
    /// # Errors
    ///
    /// As for [`flush`](Self::flush), counting what was still unconfirmed at the timeout.
    ///
    /// # Cancel safety
    ///
    /// Once polled, closing carries on without this future.
    pub async fn close(mut self) -> Result<()> {
        self.accumulator.close();
        self.flush().await
    }

    /// The client's health, with what holds this producer's records up. That part is at most 100 ms old.
    pub fn health(&self) -> Health {
        self.monitor.health()
    }

    fn buffer_full(&self) -> Error {
        let size = self.accumulator.settings.buffer_size;
        let message = format!("the producer's buffer of {size} bytes is full (buffer.memory)");
        Error::new(ErrorKind::BufferFull, message).not_written()
    }
}

fn leader_behind() -> Error {
    let message = "the partition's leader has as much queued as it can confirm in time";
    Error::new(ErrorKind::BufferFull, message).not_written()
}

impl Clone for Producer {
    fn clone(&self) -> Producer {
        Self {
            accumulator: self.accumulator.clone(),
            reported: Mutex::new(*self.reported.lock()),
            monitor: self.monitor.clone(),
            _closer: self._closer.clone(),
        }
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}

/// A record that [`Producer::try_send`] did not accept, and the reason. It converts to [`Error`].
pub struct TrySendError<'a>(Box<(Record<'a>, Error)>);

impl<'a> TrySendError<'a> {
    /// Why the record was not accepted.
    pub fn error(&self) -> &Error {
        &self.0.1
    }

    /// The record, to try again.
    pub fn into_record(self) -> Record<'a> {
        self.0.0
    }
}

impl From<TrySendError<'_>> for Error {
    fn from(refused: TrySendError<'_>) -> Self {
        refused.0.1
    }
}

impl fmt::Debug for TrySendError<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl fmt::Display for TrySendError<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl std::error::Error for TrySendError<'_> {}
