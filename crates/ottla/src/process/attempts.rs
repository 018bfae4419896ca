//! One record's way through its handler: the tries, and what follows the last failure.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;

use super::options::{OnFailure, ProcessOptions};
use super::permanent::PermanentFailure;
use crate::backoff::Backoff;
use crate::consumer::Message;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::fetch::RecordRef;
use crate::producer::{Producer, Record};
use crate::runtime::{Runtime, now, panic_text};
use crate::share::ShareMessage;
use crate::types::TopicPartition;

/// The cause in a dead letter is cut to so many characters, so that the letter still fits.
const LONGEST_CAUSE: usize = 1000;

pub(super) struct Attempts<H> {
    pub(super) handler: H,
    pub(super) options: ProcessOptions,
    pub(super) runtime: Arc<Runtime>,
}

/// The message of either kind of consumer.
pub(super) trait Received {
    fn topic_partition(&self) -> &TopicPartition;

    fn record(&self) -> RecordRef<'_>;

    /// Whether a seek has left it behind.
    fn is_void(&self) -> bool;
}

impl Received for Message {
    fn topic_partition(&self) -> &TopicPartition {
        self.topic_partition()
    }

    fn record(&self) -> RecordRef<'_> {
        self.record()
    }

    fn is_void(&self) -> bool {
        self.status().is_void
    }
}

impl Received for ShareMessage {
    fn topic_partition(&self) -> &TopicPartition {
        self.topic_partition()
    }

    fn record(&self) -> RecordRef<'_> {
        self.record()
    }

    /// Not even when its lock has ended: one that always outlasts its lock must still get its dead letter.
    fn is_void(&self) -> bool {
        false
    }
}

pub(super) enum Ending {
    /// It was handled, it has a dead letter, or a seek has left it behind.
    Done,
    Skipped,
}

/// How one try has failed.
struct Failure {
    error: Error,
    is_permanent: bool,
}

impl<H> Attempts<H> {
    pub(super) async fn run_to_end<M: Received, F>(&self, message: Arc<M>) -> Result<Ending>
    where
        H: Fn(Arc<M>) -> F,
        F: Future<Output = Result<(), BoxError>>,
    {
        let policy = &self.options.retry;
        let partition = message.topic_partition();
        let offset = message.record().offset();
        let deadline = now() + policy.deadline;
        let mut backoff = None;
        let mut attempts = 0;
        let cause = loop {
            attempts += 1;
            let Err(Failure { error, is_permanent }) = self.try_once(message.clone()).await else {
                return Ok(Ending::Done);
            };
            if message.is_void() {
                return Ok(Ending::Done);
            }
            let pause =
                backoff.get_or_insert_with(|| Backoff::new(policy, self.runtime.random())).next();
            if is_permanent || attempts >= policy.attempts || now() + pause > deadline {
                break error;
            }
            tracing::debug!(%partition, offset, attempts, %error, "retrying");
            tokio::time::sleep(pause).await;
            if message.is_void() {
                return Ok(Ending::Done);
            }
        };

        let tries = if attempts == 1 { "1 try".into() } else { format!("{attempts} tries") };
        let what = format!("gave up on offset {offset} of {partition} after {tries}");
        let error = cause.clone().context(what).about(partition);
        match &self.options.on_failure {
            OnFailure::Stop => return Err(error),
            OnFailure::Skip => {
                tracing::warn!(%error, "skipping a record");
                return Ok(Ending::Skipped);
            }
            // It would come back, and fail, for ever.
            OnFailure::DeadLetter(_, topic) if topic == partition.topic() => {
                return Err(error.context("a record of the dead-letter topic itself has failed"));
            }
            OnFailure::DeadLetter(producer, topic) => {
                let unwritten = |failure: Error| {
                    failure
                        .context(format_args!("{error}; and cannot write it to {topic:?}"))
                        .about(partition)
                };
                write_dead_letter(producer, topic, &*message, attempts, &cause)
                    .await
                    .map_err(unwritten)?;
                tracing::warn!(%error, topic, "wrote a dead letter");
            }
        }
        Ok(Ending::Done)
    }

    async fn try_once<M, F>(&self, message: Arc<M>) -> Result<(), Failure>
    where
        H: Fn(Arc<M>) -> F,
        F: Future<Output = Result<(), BoxError>>,
    {
        let fault = |what: &str| Error::new(ErrorKind::Application, format!("the handler {what}"));
        let passing = |error| Failure { error, is_permanent: false };
        let call = AssertUnwindSafe(async { (self.handler)(message).await }).catch_unwind();
        let outcome = match self.options.timeout {
            Some(limit) => tokio::time::timeout(limit, call)
                .await
                .map_err(|_| passing(fault(&format!("did not end within {limit:?}"))))?,
            None => call.await,
        };
        let Err(cause) = outcome.map_err(|panic| passing(fault(&panic_text(panic))))? else {
            return Ok(());
        };
        Err(match cause.downcast::<PermanentFailure>() {
            Ok(permanent) => {
                Failure { error: fault("failed").caused_by(permanent.0), is_permanent: true }
            }
            Err(cause) => passing(fault("failed").caused_by(cause)),
        })
    }
}

/// The letter is stamped afresh, or retention might take it at once.
async fn write_dead_letter(
    producer: &Producer,
    topic: &str,
    message: &impl Received,
    attempts: u32,
    cause: &Error,
) -> Result<()> {
    let letter = Record::from_received(topic, message.record())
        .header("ottla.topic", message.topic_partition().topic())
        .header("ottla.partition", message.topic_partition().partition.to_string())
        .header("ottla.offset", message.record().offset().to_string())
        .header("ottla.timestamp", message.record().timestamp().to_string())
        .header("ottla.attempts", attempts.to_string())
        .header("ottla.error", format!("{:.LONGEST_CAUSE$}", cause.to_string()));
    producer.send(letter).await?.await.map(drop)
}
