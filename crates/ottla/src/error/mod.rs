//! The one error type, and the table of what brokers' error codes mean.
//!
//! An error's text is for people. Code decides by its kind, its broker error and its retriable
//! flag, and adding context or a cause changes none of those.

mod action;
mod broker_error;
mod kind;
mod limits;
#[cfg(test)]
mod tests;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::WireError;

use crate::types::TopicPartition;
pub(crate) use action::ErrorAction;
pub(crate) use broker_error::{BrokerError, ErrorTable};
pub use kind::{ErrorKind, Recovery, WriteOutcome};
pub(crate) use limits::{check_duration, check_name, check_size};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as the application's own code gives them to ottla.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What the asynchronous methods of ottla's traits return: `Box::pin(async move { .. })`.
pub type UserFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send + 'a>>;

/// How many sources of another crate's error are shown. Its chain may be endless.
const MAX_SOURCES: usize = 16;

/// Why something failed. Its text is one line that says what was tried and ends with the last
/// underlying cause. Cloning it is cheap.
///
/// [`source`](std::error::Error::source) leads through the same causes, for code that looks for a
/// certain type among them. A report needs only the text.
#[derive(Clone)]
#[doc(alias = "KafkaError", alias = "KafkaException")]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    broker_error: Option<BrokerError>,
    retriable: bool,
    partition: Option<TopicPartition>,
    outcome: Option<WriteOutcome>,
    recovery: Option<Recovery>,
    /// One of ottla's own errors that led to this one. Its text follows `message` when shown.
    cause: Option<Error>,
    /// An error from the application or another crate. Its text is part of `message` already.
    foreign: Option<Arc<BoxError>>,
}

impl Error {
    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The Kafka error code behind it, if a broker sent one.
    #[doc(alias = "RDKafkaErrorCode", alias = "error_code")]
    pub fn broker_code(&self) -> Option<i16> {
        match self.0.broker_error {
            Some(broker_error) => Some(broker_error.code()),
            None => self.last_cause()?.broker_code(),
        }
    }

    /// The partition that it concerns, if it concerns one.
    pub fn partition(&self) -> Option<&TopicPartition> {
        self.0.partition.as_ref()
    }

    /// What became of the records, for every error from a [`Producer`](crate::Producer).
    pub fn write_outcome(&self) -> Option<WriteOutcome> {
        self.0.outcome
    }

    /// What to do next, for every error from a [`Transaction`](crate::Transaction) or its producer
    /// but that of a wrong setting or call, or of `try_send`.
    pub fn recovery(&self) -> Option<Recovery> {
        self.0.recovery
    }

    /// The last thing that went wrong on the way. This error's text already includes it.
    pub fn last_cause(&self) -> Option<&Error> {
        self.0.cause.as_ref()
    }

    /// The error that the application's own code gave, if that is the cause. It can be downcast.
    /// Where that code is ottla's, as in a built-in store or token provider, the type may change.
    /// This error's text already includes it.
    pub fn application_error(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        match self.0.foreign.as_deref() {
            Some(error) => Some(&**error),
            None => self.last_cause()?.application_error(),
        }
    }

    /// An error of your own making, for a test or a fake of code that uses ottla.
    ///
    /// ```
    /// use ottla::{Error, ErrorKind, WriteOutcome};
    ///
    /// let error = Error::new(ErrorKind::TimedOut, "no broker").with_write_outcome(WriteOutcome::Unknown);
    /// assert!(error.is_retriable());
    /// assert_eq!(error.write_outcome(), Some(WriteOutcome::Unknown));
    /// ```
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        // A malformed response ends its connection, and the next connection may be sound. Likewise
        // an address that leads to the wrong cluster may be corrected in DNS.
        let retriable = matches!(
            kind,
            ErrorKind::Connection
                | ErrorKind::TimedOut
                | ErrorKind::Protocol
                | ErrorKind::WrongCluster
                | ErrorKind::BufferFull
        );
        Self(Arc::new(Inner {
            kind,
            message,
            broker_error: None,
            retriable,
            partition: None,
            outcome: None,
            recovery: None,
            cause: None,
            foreign: None,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// `what` is worded to follow "could not". `setting` is the name of the property that sets the limit.
    pub(crate) fn timed_out(what: &str, limit: Duration, setting: &str) -> Self {
        Self::new(ErrorKind::TimedOut, format!("could not {what} within {limit:?} ({setting})"))
    }

    /// Puts what was being tried in front of this error.
    pub(crate) fn context(self, what: impl fmt::Display) -> Self {
        self.edit(|inner| inner.message = format!("{what}: {}", inner.message))
    }

    /// Adds a cause, behind any that this error has already.
    pub(crate) fn because(self, cause: impl Into<Option<Error>>) -> Self {
        let Some(cause) = cause.into() else { return self };
        self.edit(|inner| {
            inner.cause = Some(match inner.cause.take() {
                Some(earlier) => earlier.because(cause),
                None => cause,
            });
        })
    }

    /// Ends the text with an error from outside, and with its sources.
    pub(crate) fn caused_by(self, error: impl Into<BoxError>) -> Self {
        let error = error.into();
        self.edit(|inner| {
            let first: &(dyn std::error::Error + 'static) = &*error;
            for link in std::iter::successors(Some(first), |link| link.source()).take(MAX_SOURCES) {
                let text = link.to_string().replace(char::is_control, " ");
                if !inner.message.ends_with(&text) {
                    inner.message = format!("{}: {text}", inner.message);
                }
                // The text of one of ottla's errors includes its sources.
                if link.is::<Self>() {
                    break;
                }
            }
            inner.foreign = Some(Arc::new(error));
        })
    }

    /// Marks an error as retriable, although others of its kind are not.
    pub(crate) fn retriable(self) -> Self {
        self.edit(|inner| inner.retriable = true)
    }

    /// Names the partition that the error concerns.
    pub(crate) fn about(self, partition: &TopicPartition) -> Self {
        self.edit(|inner| inner.partition = Some(partition.clone()))
    }

    /// The same error with this [`write_outcome`](Self::write_outcome).
    #[must_use]
    pub fn with_write_outcome(self, outcome: WriteOutcome) -> Self {
        self.edit(|inner| inner.outcome = Some(outcome))
    }

    pub(crate) fn not_written(self) -> Self {
        self.with_write_outcome(WriteOutcome::NotWritten)
    }

    /// The same error with this [`recovery`](Self::recovery).
    #[must_use]
    pub fn with_recovery(self, recovery: Recovery) -> Self {
        self.edit(|inner| inner.recovery = Some(recovery))
    }

    /// Not a `From`, which would put the wire crate in the public API.
    pub(crate) fn wire(error: WireError) -> Self {
        let kind = match error {
            WireError::NoCommonVersion(_)
            | WireError::CodecDisabled(_)
            | WireError::OldFormat(_)
            | WireError::ForeignProtocol(_) => ErrorKind::Unsupported,
            WireError::TooLarge { .. } => ErrorKind::LimitExceeded,
            _ => ErrorKind::Protocol,
        };
        Self::new(kind, error.to_string())
    }

    /// Whether the same attempt may succeed later with nobody's help, as after a time-out, a lost
    /// connection or a full buffer. The client has retried already, for as long as it was allowed to.
    ///
    /// That does not make a repeat safe: for a record see [`write_outcome`](Self::write_outcome), and
    /// in a transaction go by [`recovery`](Self::recovery).
    #[doc(alias = "RetriableException")]
    pub fn is_retriable(&self) -> bool {
        self.0.retriable
    }

    /// For an error that has aborted a transaction: says whether the same work may succeed in the
    /// next transaction.
    pub(crate) fn with_recovery_by_cause(self) -> Self {
        let recovery = if self.is_worth_repeating() { Recovery::Retry } else { Recovery::Abort };
        self.with_recovery(recovery)
    }

    fn is_worth_repeating(&self) -> bool {
        if self.is_retriable() {
            return true;
        }
        // A rebalance says nothing against the work itself.
        if self.kind() == ErrorKind::NotAssigned {
            return true;
        }
        // These concern the producer's sequence or epoch, as OUT_OF_ORDER_SEQUENCE_NUMBER,
        // TRANSACTION_ABORTABLE and INVALID_PRODUCER_EPOCH do, and an abort may renew those.
        if matches!(
            self.error_action(),
            Some(ErrorAction::BumpEpoch | ErrorAction::Abort | ErrorAction::Fenced)
        ) {
            return true;
        }
        // An error of the same kind as its cause only restates that cause.
        match self.last_cause() {
            Some(cause) => cause.kind() == self.kind() && cause.is_worth_repeating(),
            None => false,
        }
    }

    pub(crate) fn broker_error(&self) -> Option<BrokerError> {
        self.0.broker_error
    }

    pub(crate) fn error_action(&self) -> Option<ErrorAction> {
        self.0.broker_error.map(BrokerError::error_action)
    }

    /// Whether to send a FindCoordinator before the next attempt: either the broker has said so, or
    /// no response came, and then the coordinator may have moved.
    pub(crate) fn needs_new_coordinator(&self) -> bool {
        match self.error_action() {
            Some(action) => action == ErrorAction::FindCoordinator,
            None => self.is_retriable(),
        }
    }

    /// Whether the application should hear of it even though the client goes on trying.
    pub(crate) fn needs_attention(&self) -> bool {
        !self.is_retriable()
            || matches!(self.kind(), ErrorKind::WrongCluster | ErrorKind::Authentication)
    }

    /// `explanation` is the broker's own, if its response has one.
    pub(crate) fn from_broker(broker_error: BrokerError, explanation: Option<&str>) -> Self {
        Self::new(broker_error.kind(), broker_error.describe(explanation)).edit(|inner| {
            inner.broker_error = Some(broker_error);
            inner.retriable = broker_error.is_retriable();
        })
    }

    fn edit(mut self, edit: impl FnOnce(&mut Inner)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }
}

impl From<BrokerError> for Error {
    fn from(broker_error: BrokerError) -> Self {
        Self::from_broker(broker_error, None)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        match &self.0.cause {
            Some(cause) => write!(f, ": {cause}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match (&self.0.cause, &self.0.foreign) {
            (Some(cause), _) => Some(cause),
            (None, Some(foreign)) => Some(&***foreign),
            (None, None) => None,
        }
    }
}
