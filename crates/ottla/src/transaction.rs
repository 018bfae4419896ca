//! Transactions: records and consumed offsets that count together or not at all.
//!
//! Every ending runs in a task of its own, so that no cancelled caller leaves one half done. The
//! next transaction waits for it.

use std::fmt;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::cluster::Health;
use crate::consumer::{Inputs, Receipt};
use crate::error::{Error, ErrorKind, Recovery, Result, WriteOutcome};
use crate::producer::{Delivery, Producer, ProducerBuilder, Record, Session};
use crate::runtime::finish;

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
    pub async fn build_transactional(self) -> Result<TransactionalProducer> {
        let (producer, session) = self.start_session()?;
        session.prepare().await?;
        Ok(TransactionalProducer { producer, session, ending: None })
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
    producer: Producer,
    session: Arc<Session>,
    /// The last transaction's ending, until it has been heard.
    ending: Option<oneshot::Receiver<Result<()>>>,
}

impl TransactionalProducer {
    /// Begins a transaction. It waits only if the last one has left something to do.
    ///
    /// # Errors
    ///
    /// With [`Recovery::Retry`] if the coordinator cannot be reached in time, and with
    /// [`Recovery::Rebuild`] if this producer has ended.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        let _unheard = self.ended().await;
        self.session.prepare().await?;
        self.session.begin();
        Ok(Transaction { owner: self, inputs: Some(Inputs::default()) })
    }

    /// As [`Producer::health`].
    pub fn health(&self) -> Health {
        self.producer.health()
    }

    /// Waits for the last transaction to end. Dropping the producer ends it in the background.
    ///
    /// # Errors
    ///
    /// If a transaction that was dropped, or whose ending was not awaited, did not end as asked.
    ///
    /// # Cancel safety
    ///
    /// The ending carries on without this future.
    pub async fn close(mut self) -> Result<()> {
        self.ended().await
    }

    async fn ended(&mut self) -> Result<()> {
        if self.ending.is_none() {
            return Ok(());
        }
        finish(&mut self.ending).await.unwrap_or_else(|_| {
            let error = Error::new(ErrorKind::Closed, "the tokio runtime has shut down");
            Err(error.with_outcome(WriteOutcome::Unknown).with_recovery(Recovery::Rebuild))
        })
    }

    /// Commits with these inputs, or without any aborts.
    fn end(&mut self, inputs: Option<Inputs>) {
        let (producer, session) = (self.producer.clone(), self.session.clone());
        let (done, ending) = oneshot::channel();
        self.ending = Some(ending);
        self.session.runtime().spawn(async move {
            let _keeps_the_driver_alive = producer;
            let _ = done.send(match inputs {
                Some(inputs) => commit(&session, inputs).await,
                None => session.abort(session.close_timeout()).await,
            });
        });
    }
}

async fn commit(session: &Session, inputs: Inputs) -> Result<()> {
    let pledges: Vec<_> = inputs.iter().map(|input| || input.pledge()).collect();
    let outcome = match session.write(&pledges).await {
        Ok(()) => session.commit().await,
        failure => failure,
    };
    drop(pledges);
    let cause = match outcome {
        Ok(()) => {
            inputs.on_committed();
            return Ok(());
        }
        Err(error) if error.recovery() == Some(Recovery::Rebuild) => {
            inputs.on_doubt();
            return Err(error);
        }
        Err(cause) => cause,
    };
    session.fail(&cause);
    drop(inputs);
    tracing::warn!(id = &*session.id, %cause, "aborting a transaction");
    match session.abort(session.close_timeout()).await {
        Err(fate) if fate.recovery() == Some(Recovery::Rebuild) => {
            Err(fate.context("the transaction was not committed"))
        }
        _ => Err(cause
            .with_recovery_by_cause()
            .context("the transaction was aborted")
            .with_outcome(WriteOutcome::NotWritten)),
    }
}

/// An open transaction. Consumers under read_committed see all of its records or none.
///
/// Dropping it aborts it. After any abort, the records of its receipts are delivered again.
#[must_use = "dropping a transaction aborts it"]
pub struct Transaction<'a> {
    owner: &'a mut TransactionalProducer,
    /// `None` once its ending has begun.
    inputs: Option<Inputs>,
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
        self.owner.producer.send(record).await.map_err(|error| {
            self.owner.session.fail(&error);
            error.with_recovery_by_cause()
        })
    }

    /// Makes consumed records count as processed if, and only if, this transaction commits.
    ///
    /// Their consumer needs a group, and neither an offset store nor `ack_on_recv`, or else the
    /// commit aborts. From now on only transactions commit the offsets of their
    /// partitions, so bring the receipts of records that have no output too. A plain `ack` counts
    /// only with a later transaction, and without one the consumer's `close` fails.
    pub fn ack(&mut self, receipt: Receipt) {
        if let Some(Err(error)) = self.inputs.as_mut().map(|inputs| inputs.add(receipt)) {
            self.owner.session.fail(&error);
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
        self.owner.end(self.inputs.take());
        self.owner.ended().await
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
        self.begin_aborting();
        self.owner.ended().await
    }

    /// The consumer goes back at once, so that its very next receive repeats the input.
    fn begin_aborting(&mut self) {
        if self.inputs.take().is_some() {
            self.owner.end(None);
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.begin_aborting();
    }
}

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionalProducer")
            .field("id", &self.session.id)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("id", &self.owner.session.id).finish_non_exhaustive()
    }
}
