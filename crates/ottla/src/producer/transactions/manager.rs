//! The steps that begin, commit and abort a transaction, with their retries and deadlines.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::requests::TxnRequests;
use crate::backoff::RetryPolicy;
use crate::cluster::{Cluster, CoordinatorClient};
use crate::error::{Error, ErrorKind, Recovery, Result, WriteOutcome};
use crate::producer::buffer::{Accumulator, Failures};
use crate::rpc::offset_commit::TxnOffsets;
use crate::rpc::txn_offset_commit::is_stale_member;
use crate::runtime::{Runtime, now};

const TRANSACTION_TIMEOUT: &str = "transaction.timeout.ms";

pub(crate) struct TransactionManager {
    pub(crate) id: Arc<str>,
    cluster: Cluster,
    accumulator: Arc<Accumulator>,
    requests: TxnRequests,
    coordinator: CoordinatorClient,
    /// The coordinator of the group whose offsets came last.
    group_coordinator: Mutex<Option<CoordinatorClient>>,
    /// Held by AddPartitionsToTxn and by EndTxn. If the first could follow the second, it would open
    /// a transaction that nobody ends.
    coordinator_turn: tokio::sync::Mutex<()>,
    /// The failed records of earlier transactions.
    reported: Mutex<Failures>,
}

/// Whose member id and epoch go with a transaction's offsets.
#[derive(Clone, Copy, PartialEq)]
enum Membership {
    /// Each attempt gets them anew from the consumer, so a stale epoch is worth a retry.
    Current,
    /// The application has given them, so a retry would be refused again.
    Fixed,
}

/// Fails the open transaction if it is dropped with a cause.
struct FailOnDrop<'a> {
    manager: &'a TransactionManager,
    cause: Option<Error>,
}

impl Drop for FailOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(cause) = &self.cause {
            self.manager.fail(cause);
        }
    }
}

/// The coordinator responds with CONCURRENT_TRANSACTIONS for some milliseconds after each EndTxn, so
/// pauses start short.
pub(crate) fn retry_policy(client: RetryPolicy) -> RetryPolicy {
    let first_backoff = Duration::from_millis(4);
    let max_backoff = client.max_backoff.min(Duration::from_millis(200));
    RetryPolicy { attempts: u32::MAX, first_backoff, max_backoff, ..client }
}

impl TransactionManager {
    /// `None` for a producer with no transactional id.
    pub(in crate::producer) fn new(
        cluster: &Cluster,
        accumulator: &Arc<Accumulator>,
    ) -> Option<Self> {
        let id = accumulator.settings.transactional_id.clone()?;
        Some(Self {
            coordinator: CoordinatorClient::of_transactions(cluster, id.clone()),
            requests: TxnRequests::new(id.clone(), cluster.clone(), accumulator.clone()),
            id,
            cluster: cluster.clone(),
            accumulator: accumulator.clone(),
            group_coordinator: Mutex::default(),
            coordinator_turn: tokio::sync::Mutex::default(),
            reported: Mutex::default(),
        })
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        self.cluster.runtime()
    }

    pub(crate) fn closing_policy(&self) -> RetryPolicy {
        self.policy().limited_by("close.timeout.ms", self.accumulator.settings.close_timeout)
    }

    /// Ends what is left of the last transaction, and gets a new epoch if one is needed.
    pub(crate) async fn prepare(&self) -> Result<()> {
        self.abort(self.policy()).await?;
        if self.accumulator.txn_state().needs_epoch() {
            let what = format!("start transactions as {:?}", self.id);
            let attempt = || self.coordinator.attempt(|to| self.requests.init_producer_id(to));
            let outcome = self.cluster.retry_under(self.policy(), &what, attempt).await;
            outcome.map_err(|error| self.fatal_unless_retriable(error))?;
        }
        Ok(())
    }

    pub(crate) fn begin(&self) {
        self.accumulator.txn_state().on_begin();
    }

    /// Makes one attempt to add the partitions that wait for that.
    pub(in crate::producer) async fn add_partitions(&self) -> Result<()> {
        let _turn = self.coordinator_turn.lock().await;
        self.coordinator.attempt(|to| self.requests.add_partitions(to)).await
    }

    /// From now on the open transaction can only abort, and its buffered records fail.
    pub(crate) fn fail(&self, cause: &Error) {
        self.accumulator.fail_transaction(cause);
    }

    /// Writes the records, and then the offsets that each of `inputs` gives when it is called.
    pub(crate) async fn write<F: Future<Output = Result<TxnOffsets>>>(
        &self,
        inputs: &[impl Fn() -> F],
    ) -> Result<()> {
        let began = now();
        let limit = self.time_left();
        tokio::time::timeout(limit, self.confirm_records()).await.unwrap_or_else(|_| {
            self.check_not_failed()?;
            Err(Error::timed_out("confirm the records", limit, TRANSACTION_TIMEOUT)
                .because(self.why_late()))
        })?;
        for input in inputs {
            let limit = limit.saturating_sub(now() - began);
            self.write_offsets(input, Membership::Current, limit).await?;
        }
        Ok(())
    }

    /// Waits until the records so far are settled. It fails if the transaction cannot commit.
    pub(crate) async fn confirm_records(&self) -> Result<()> {
        let flushed = self.flush().await;
        // The first failure says more than the count of records that have failed because of it.
        self.check_not_failed().and(flushed)
    }

    /// Writes offsets that the application has given. Unless that succeeds, the transaction fails.
    pub(crate) async fn send_offsets(&self, offsets: Result<TxnOffsets>) -> Result<()> {
        self.check_not_failed()?;
        let cancelled = Error::new(ErrorKind::Closed, "the sending of its offsets was cancelled");
        let mut guard = FailOnDrop { manager: self, cause: Some(cancelled) };
        let outcome = match offsets {
            Ok(offsets) if offsets.offsets.is_empty() => Ok(()),
            Ok(offsets) => {
                let input = || std::future::ready(Ok(offsets.clone()));
                self.write_offsets(input, Membership::Fixed, self.time_left()).await
            }
            Err(error) => Err(error),
        };
        guard.cause = outcome.clone().err();
        outcome
    }

    fn check_not_failed(&self) -> Result<()> {
        match self.accumulator.txn_state().abortable_error() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// How long writing may take. It stops short of the coordinator's own time-out, which would end
    /// the producer too.
    fn time_left(&self) -> Duration {
        let now = now();
        let timeout = self.accumulator.settings.transaction_timeout;
        let age = now - self.accumulator.txn_state().known_since().unwrap_or(now);
        (timeout * 9 / 10).saturating_sub(age).max(timeout / 20)
    }

    async fn write_offsets<F: Future<Output = Result<TxnOffsets>>>(
        &self,
        input: impl Fn() -> F,
        membership: Membership,
        limit: Duration,
    ) -> Result<()> {
        // Under KIP-890 the group's coordinator adds the group to the transaction by itself.
        let is_group_added = AtomicBool::new(self.accumulator.txn_state().is_v2);
        let attempt = || async {
            let offsets = input().await?;
            if !is_group_added.load(Ordering::Relaxed) {
                self.coordinator
                    .attempt(|to| self.requests.add_offsets(to, &offsets.group))
                    .await?;
                is_group_added.store(true, Ordering::Relaxed);
            }
            let group_coordinator = self.coordinator_of(&offsets.group);
            match group_coordinator.attempt(|to| self.requests.commit_offsets(to, &offsets)).await {
                Err(error) if membership == Membership::Fixed && is_stale_member(&error) => {
                    let message = "the group has moved on since its metadata was taken";
                    Err(Error::new(ErrorKind::NotAssigned, message).because(error))
                }
                outcome => outcome,
            }
        };
        let policy = self.policy().limited_by(TRANSACTION_TIMEOUT, limit);
        self.cluster.retry_under(policy, "commit the input's offsets", attempt).await
    }

    /// After an error whose outcome is not `Unknown`, the transaction is still to be aborted.
    pub(crate) async fn commit(&self) -> Result<()> {
        let attempts_in_doubt = AtomicU32::new(0);
        match self.end(true, self.policy(), &attempts_in_doubt).await {
            Err(error) if attempts_in_doubt.into_inner() > 0 => {
                let error = error.context("the transaction may or may not have committed");
                let error = error.with_recovery(Recovery::Rebuild);
                self.accumulator.txn_state().fatal_error = Some(error.clone().not_written());
                Err(error.with_write_outcome(WriteOutcome::Unknown))
            }
            outcome => outcome,
        }
    }

    /// If it cannot be done by the deadline of `policy`, the next `prepare` takes it up.
    pub(crate) async fn abort(&self, policy: RetryPolicy) -> Result<()> {
        if let Some(error) = &self.accumulator.txn_state().fatal_error {
            return Err(error.clone());
        }
        if !self.accumulator.txn_state().is_open() {
            return Ok(());
        }
        let aborted = Error::new(ErrorKind::Closed, "its transaction was aborted");
        self.fail(&aborted.with_recovery(Recovery::Retry));
        // Under the older protocol, a write that followed the abort would open a transaction that
        // nobody ends. So those in flight are waited for.
        let began = now();
        if tokio::time::timeout(policy.deadline, self.flush()).await.is_err() {
            let error = policy.timed_out("settle the transaction's records");
            return Err(self.fatal_unless_retriable(error.because(self.why_late())));
        }
        let left = policy.deadline.saturating_sub(now() - began);
        let outcome = self.end(false, policy.deadline(left), &AtomicU32::new(0)).await;
        outcome.map_err(|error| self.fatal_unless_retriable(error))
    }

    /// EndTxn is repeated with the same result, id and epoch until its response is final.
    async fn end(
        &self,
        commit: bool,
        policy: RetryPolicy,
        attempts_in_doubt: &AtomicU32,
    ) -> Result<()> {
        let attempt = || async {
            let _turn = self.coordinator_turn.lock().await;
            if !self.accumulator.txn_state().is_known() {
                self.accumulator.txn_state().on_ended(None);
                return Ok(());
            }
            self.coordinator.attempt(|to| self.requests.end(to, commit, attempts_in_doubt)).await
        };
        let what = if commit { "commit the transaction" } else { "abort the transaction" };
        self.cluster.retry_under(policy, what, attempt).await
    }

    async fn flush(&self) -> Result<()> {
        self.accumulator.flush().await;
        let mut reported = *self.reported.lock();
        let outcome = self.accumulator.incomplete.report(&mut reported);
        // The transaction must know before the mark moves, or a commit could find neither.
        if let Err(error) = &outcome {
            self.fail(error);
        }
        *self.reported.lock() = reported;
        outcome
    }

    fn coordinator_of(&self, group: &str) -> CoordinatorClient {
        let mut last = self.group_coordinator.lock();
        match &*last {
            Some(coordinator) if coordinator.key() == group => coordinator.clone(),
            _ => last.insert(CoordinatorClient::of_group(&self.cluster, group.into())).clone(),
        }
    }

    fn policy(&self) -> RetryPolicy {
        retry_policy(self.runtime().retry)
    }

    fn why_late(&self) -> Option<Error> {
        self.cluster.monitor().of(self.accumulator.clone()).health().trouble
    }

    /// A failure to abort or to get an epoch ends the producer, unless waiting may cure it.
    fn fatal_unless_retriable(&self, error: Error) -> Error {
        if error.is_retriable() {
            return error.not_written().with_recovery(Recovery::Retry);
        }
        let error = error.not_written().with_recovery(Recovery::Rebuild);
        self.accumulator.txn_state().fatal_error = Some(error.clone());
        error
    }
}
