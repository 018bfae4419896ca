//! Transactions: records and consumed offsets that count together or not at all.
//!
//! Every ending runs in a task of its own, so that no cancelled caller leaves one half done. The
//! next transaction waits for it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::FutureExt;
use futures_util::future::Shared;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::cluster::Health;
use crate::consumer::{GroupMetadata, Receipt, StoredOffset, TxnInputs};
use crate::error::{Error, ErrorKind, Recovery, Result, WriteOutcome};
use crate::producer::{
    Delivery, Producer, ProducerBuilder, Purge, Record, TransactionManager, TrySendError,
};
use crate::types::{Gather, TopicPartition};

impl ProducerBuilder {
    /// Starts a producer that writes in transactions, under its
    /// [`transactional_id`](Self::transactional_id). Any earlier producer of that id is fenced, and
    /// what it left open is ended.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), if there is no such id, or if the coordinator refuses or
    /// cannot be reached within the [`RetryPolicy`](crate::RetryPolicy)'s deadline.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe, but may have fenced the earlier producer.
    #[doc(alias = "initTransactions", alias = "init_transactions")]
    pub async fn build_transactional(self) -> Result<TransactionalProducer> {
        let (producer, manager) = self.start_transactional()?;
        manager.prepare().await?;
        let inner =
            Inner { producer, manager, ending: Mutex::default(), is_lent: AtomicBool::new(false) };
        Ok(TransactionalProducer { inner: Arc::new(inner) })
    }
}

/// Writes in transactions, one at a time. Each of its errors has a [`Recovery`].
///
/// ```no_run
/// # async fn example(client: ottla::Client) -> ottla::Result<()> {
/// use ottla::Record;
///
/// let mut producer = client.producer().transactional_id("ledger-1").build_transactional().await?;
/// let transaction = producer.begin().await?;
/// transaction.send(Record::new("debits").key("alice").value("5")).await?;
/// transaction.send(Record::new("credits").key("bob").value("5")).await?;
/// transaction.commit().await?;
/// producer.close().await
/// # }
/// ```
pub struct TransactionalProducer {
    inner: Arc<Inner>,
}

impl TransactionalProducer {
    /// Begins a transaction. It waits only if the last one has left something to do.
    ///
    /// # Errors
    ///
    /// With [`Recovery::Retry`] if the coordinator cannot be reached in time, and with
    /// [`Recovery::Rebuild`] if this producer has ended. With [`ErrorKind::InvalidInput`] while one
    /// from [`begin_owned`](Self::begin_owned) is open.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        // The borrow keeps others from beginning, so the producer need not count as lent. It then
        // also recovers from a transaction that was leaked.
        drop(Loan::take(&self.inner)?);
        self.open(None).await
    }

    /// Begins a transaction that does not borrow the producer, so that it can be kept in a struct
    /// beside it, or moved to another task. There is still only one at a time.
    ///
    /// ```no_run
    /// struct Sink {
    ///     producer: ottla::TransactionalProducer,
    ///     open: Option<ottla::Transaction<'static>>,
    /// }
    ///
    /// impl Sink {
    ///     async fn checkpoint(&mut self) -> ottla::Result<()> {
    ///         if let Some(transaction) = self.open.take() {
    ///             transaction.commit().await?;
    ///         }
    ///         self.open = Some(self.producer.begin_owned().await?);
    ///         Ok(())
    ///     }
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`begin`](Self::begin).
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    #[doc(alias = "beginTransaction", alias = "begin_transaction")]
    pub async fn begin_owned(&self) -> Result<Transaction<'static>> {
        self.open(Some(Loan::take(&self.inner)?)).await
    }

    async fn open<'a>(&self, loan: Option<Loan>) -> Result<Transaction<'a>> {
        let inner = self.inner.clone();
        let _last_result = inner.last_ended().await;
        inner.manager.prepare().await?;
        inner.manager.begin();
        Ok(Transaction { inner, inputs: Some(TxnInputs::default()), loan, borrow: PhantomData })
    }

    /// As [`Producer::health`].
    pub fn health(&self) -> Health {
        self.inner.producer.health()
    }

    /// Waits for the last transaction to end. Dropping the producer ends it in the background.
    ///
    /// # Errors
    ///
    /// If a transaction that was dropped, or whose ending was not awaited, did not end as intended.
    /// If one from [`begin_owned`](Self::begin_owned) is still open, which can then carry on.
    ///
    /// # Cancel safety
    ///
    /// The ending carries on without this future.
    pub async fn close(self) -> Result<()> {
        let _loan = Loan::take(&self.inner)?;
        self.inner.last_ended().await
    }
}

/// The result of a transaction's ending, which both its caller and the next `begin` may wait for.
type Ending = Shared<oneshot::Receiver<Result<()>>>;

/// What a producer shares with its transaction.
struct Inner {
    producer: Producer,
    manager: Arc<TransactionManager>,
    /// The last transaction's ending, until its result has been taken.
    ending: Mutex<Option<Ending>>,
    /// Whether there is a [`Loan`].
    is_lent: AtomicBool,
}

impl Inner {
    async fn last_ended(&self) -> Result<()> {
        let ending = self.ending.lock().clone();
        match ending {
            Some(ending) => self.result_of(ending).await,
            None => Ok(()),
        }
    }

    async fn result_of(&self, ending: Ending) -> Result<()> {
        let result = ending.clone().await;
        // Another task may have begun and ended a later transaction meanwhile.
        self.ending.lock().take_if(|last| last.ptr_eq(&ending));
        result.unwrap_or_else(|_| {
            let error = Error::new(ErrorKind::Closed, "the tokio runtime has shut down");
            Err(error.with_write_outcome(WriteOutcome::Unknown).with_recovery(Recovery::Rebuild))
        })
    }

    /// Commits with these inputs, or without any aborts.
    fn end(&self, inputs: Option<TxnInputs>) -> Ending {
        let producer = self.producer.clone();
        let manager = self.manager.clone();
        let (done, ending) = oneshot::channel();
        let ending = ending.shared();
        *self.ending.lock() = Some(ending.clone());
        self.manager.runtime().spawn(async move {
            let _keeps_the_task_alive = producer;
            let _ = done.send(match inputs {
                Some(inputs) => commit(&manager, inputs).await,
                None => manager.abort(manager.closing_policy()).await,
            });
        });
        ending
    }
}

/// Does at run time what a borrow of the producer does: while it lasts, no transaction begins.
struct Loan(Arc<Inner>);

impl Loan {
    fn take(inner: &Arc<Inner>) -> Result<Self> {
        if inner.is_lent.swap(true, SeqCst) {
            return Err(Error::invalid("the producer's last transaction is still open"));
        }
        Ok(Self(inner.clone()))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.is_lent.store(false, SeqCst);
    }
}

async fn commit(manager: &TransactionManager, inputs: TxnInputs) -> Result<()> {
    let offsets: Vec<_> = inputs.iter().map(|input| || input.txn_offsets()).collect();
    let outcome = match manager.write(&offsets).await {
        Ok(()) => manager.commit().await,
        failure => failure,
    };
    drop(offsets);
    let cause = match outcome {
        Ok(()) => {
            inputs.on_committed();
            return Ok(());
        }
        Err(error) if error.recovery() == Some(Recovery::Rebuild) => {
            inputs.on_outcome_unknown();
            return Err(error);
        }
        Err(cause) => cause,
    };
    manager.fail(&cause);
    drop(inputs);
    tracing::warn!(id = &*manager.id, %cause, "aborting a transaction");
    match manager.abort(manager.closing_policy()).await {
        Err(fatal) if fatal.recovery() == Some(Recovery::Rebuild) => {
            Err(fatal.context("the transaction was not committed"))
        }
        _ => Err(cause
            .with_recovery_by_cause()
            .context("the transaction was aborted")
            .with_write_outcome(WriteOutcome::NotWritten)),
    }
}

/// An open transaction. Consumers under read_committed see all of its records or none.
///
/// Dropping it aborts it. After any abort, the records of its receipts are delivered again.
#[must_use = "dropping a transaction aborts it"]
pub struct Transaction<'a> {
    inner: Arc<Inner>,
    /// `None` once its ending has begun.
    inputs: Option<TxnInputs>,
    /// For one from `begin_owned`, until its ending has begun.
    loan: Option<Loan>,
    borrow: PhantomData<&'a mut TransactionalProducer>,
}

impl Transaction<'_> {
    /// Adds a record, as [`Producer::send`] does. There is no need to await the [`Delivery`]: if
    /// any record fails, the transaction cannot commit. Its error has a [`Recovery`] too.
    ///
    /// # Errors
    ///
    /// As for `Producer::send`. The transaction can then only abort.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe: if the future is dropped before it ends, the record is not sent.
    pub async fn send(&self, record: Record<'_>) -> Result<Delivery> {
        self.inner.producer.send(record).await.map_err(|error| {
            self.inner.manager.fail(&error);
            error.with_recovery_by_cause()
        })
    }

    /// Adds a record without waiting, as [`Producer::try_send`] does.
    ///
    /// # Errors
    ///
    /// As for `Producer::try_send`. The record is handed back, and the transaction can carry on
    /// with or without it.
    pub fn try_send<'r>(&self, record: Record<'r>) -> Result<Delivery, TrySendError<'r>> {
        self.inner.producer.try_send(record)
    }

    /// Sends the records at once, and waits until each is confirmed or has failed. They stay hidden
    /// under read_committed. A commit needs no flush before it.
    ///
    /// # Errors
    ///
    /// If the transaction can only abort.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn flush(&self) -> Result<()> {
        self.inner.manager.confirm_records().await.map_err(Error::with_recovery_by_cause)
    }

    /// Gives up records as [`Producer::purge`] does. If there are any, the transaction can only abort.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the purge carries on without this future.
    pub async fn purge(&self, which: Purge) {
        self.inner.producer.purge(which).await;
    }

    /// Gives a group offsets that count as committed if, and only if, this transaction commits. Each
    /// is the next offset to read. It is for code that tracks offsets by number. Unlike
    /// [`ack`](Self::ack), it leaves the consumer alone: a rebalance does not wait for the
    /// transaction, and after an abort it is for the application to seek back. That consumer must
    /// commit nothing by itself.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::NotAssigned`] if the group has moved on since `group` was taken; if the
    /// coordinator refuses an offset; or if it cannot be reached before the transaction would time
    /// out. The transaction can then only abort.
    ///
    /// # Cancel safety
    ///
    /// It is not cancel-safe: if the future is dropped midway, the transaction can only abort.
    #[doc(alias = "sendOffsetsToTransaction", alias = "send_offsets_to_transaction")]
    pub async fn send_offsets(
        &self,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, impl Into<StoredOffset>)>,
        group: &GroupMetadata,
    ) -> Result<()> {
        let offsets = offsets.into_iter().map(|(name, offset)| (name.into(), offset.into()));
        let offsets = group.txn_offsets(offsets.gather());
        self.inner.manager.send_offsets(offsets).await.map_err(Error::with_recovery_by_cause)
    }

    /// Makes consumed records count as processed if, and only if, this transaction commits.
    ///
    /// Their consumer needs a group, and neither an offset store nor `ack_on_recv`, or else the
    /// commit aborts. From now on only transactions commit the offsets of their
    /// partitions, so bring the receipts of records that have no output too. A plain `ack` counts
    /// only with a later transaction, and without one the consumer's `close` fails.
    #[doc(alias = "sendOffsetsToTransaction", alias = "send_offsets_to_transaction")]
    pub fn ack(&mut self, receipt: Receipt) {
        if let Some(inputs) = &mut self.inputs
            && let Err(error) = inputs.add(receipt)
        {
            self.inner.manager.fail(&error);
        }
    }

    /// Writes what is buffered and commits. It aborts instead if a record has failed, a rebalance
    /// has taken a receipt's partition, or a record before a receipt's is not acknowledged.
    ///
    /// # Errors
    ///
    /// If it has not committed. [`Error::recovery`] says what to do next. The
    /// [`write_outcome`](Error::write_outcome) is `NotWritten`, or with [`Recovery::Rebuild`] it
    /// may be `Unknown`.
    ///
    /// # Cancel safety
    ///
    /// Dropped before its first poll, it aborts. After that the commit carries on. `close` then reports
    /// its result, unless `begin` comes first, which reports only what has ended the producer.
    pub async fn commit(mut self) -> Result<()> {
        let inputs = self.inputs.take();
        let ending = self.begin_ending(inputs);
        self.inner.result_of(ending).await
    }

    /// Discards the transaction, and waits until the coordinator knows.
    ///
    /// # Errors
    ///
    /// As for [`begin`](TransactionalProducer::begin). The transaction never commits all the same.
    ///
    /// # Cancel safety
    ///
    /// The abort carries on without this future.
    pub async fn abort(mut self) -> Result<()> {
        let ending = self.begin_aborting();
        self.inner.result_of(ending).await
    }

    /// The consumer goes back at once, so that its very next receive repeats the input.
    fn begin_aborting(&mut self) -> Ending {
        self.inputs = None;
        self.begin_ending(None)
    }

    fn begin_ending(&mut self, inputs: Option<TxnInputs>) -> Ending {
        let ending = self.inner.end(inputs);
        // The next transaction may be begun from now on, and waits for the ending.
        self.loan = None;
        ending
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.inputs.is_some() {
            drop(self.begin_aborting());
        }
    }
}

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionalProducer")
            .field("id", &self.inner.manager.id)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("id", &self.inner.manager.id).finish_non_exhaustive()
    }
}
