//! Sends admin calls to the brokers that are in charge of them, and retries them.
//!
//! It works in rounds. Each round looks the brokers up afresh, sends the pending items to them, and
//! keeps those whose failure is retriable. An item that has succeeded is never sent again, and every
//! item has a result by the retry policy's deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use ottla_wire::messages::MetadataResponse;
use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use parking_lot::Mutex;

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::outcomes::Outcomes;
use super::response::missing_from_response;
use super::route::find_brokers;
use crate::backoff::{Backoff, RetryPolicy};
use crate::cluster::{Broker, Cluster, ConnectionPool};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{Runtime, now, sleep_until};
use crate::types::{Address, Gather};

/// How long UNKNOWN_TOPIC_OR_PARTITION is retried. A broker may not have heard yet of a topic that
/// has just been created.
const UNKNOWN_TOPIC_GRACE: Duration = Duration::from_secs(2);

/// Sends one request for the items at these indexes, and gives their results in the same order.
/// It is a trait object so that the retry loop is compiled once, and not for each admin method.
type SendItems<'a> =
    dyn Fn(AdminConnection, Vec<usize>) -> BoxFuture<'a, Result<Vec<Result<()>>>> + Sync + 'a;

#[derive(Clone)]
pub(super) struct CallRunner {
    cluster: Cluster,
    policy: RetryPolicy,
    validate_only: bool,
}

impl CallRunner {
    pub(super) fn new(cluster: Cluster) -> Self {
        Self { policy: cluster.runtime().retry, cluster, validate_only: false }
    }

    pub(super) fn with_policy(self, policy: RetryPolicy) -> Self {
        Self { policy, ..self }
    }

    /// Only for calls whose requests have `validate_only`. Any other would still make its change.
    pub(super) fn validating_only(self) -> Self {
        Self { validate_only: true, ..self }
    }

    pub(super) fn runtime(&self) -> &Runtime {
        self.cluster.runtime()
    }

    /// Metadata for these topics, or for all with `None`. It may come from a bootstrap server.
    pub(super) async fn metadata(
        &self,
        description: &str,
        topics: Option<Vec<MetadataRequestTopic>>,
    ) -> Result<MetadataResponse> {
        let attempt = || self.cluster.describe(topics.clone());
        self.cluster.retry_under(self.policy, description, attempt).await
    }

    /// The same, as a producer would ask for it, and with the address that responded.
    pub(super) async fn metadata_creating(
        &self,
        topics: Option<Vec<MetadataRequestTopic>>,
    ) -> Result<(MetadataResponse, Address)> {
        let attempt = || self.cluster.describe_or_create(topics.clone());
        self.cluster.retry_under(self.policy, "fetch metadata", attempt).await
    }

    /// Sends a request to every broker that is up, and joins their lists.
    pub(super) async fn on_every_broker<V: Send, F: Future<Output = Result<Vec<V>>> + Send>(
        &self,
        description: &str,
        send: impl Fn(AdminConnection) -> F + Sync,
    ) -> Result<Vec<V>> {
        // When a broker fails, what it coordinates moves to others that may have responded already.
        // So no broker is retried alone: all of them get the request again.
        let without_retries = Self { policy: self.policy.attempts(1), ..self.clone() };
        let attempt = || async {
            let metadata = self.cluster.describe(Some(Vec::new())).await?;
            let ids = metadata.brokers.iter().map(|broker| broker.node_id.0).collect();
            let call = |&id: &i32| AdminCall::new(Target::Broker(id), format!("ask broker {id}"));
            let send = |connection, _id| send(connection);
            without_retries.each(CallKind::Read, ids, call, send).await.all()
        };
        let lists = self.cluster.retry_under(self.policy, description, attempt).await?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// Runs a call that has no items.
    pub(super) async fn one<V: Send, F: Future<Output = Result<V>> + Send>(
        &self,
        kind: CallKind,
        call: AdminCall,
        send: impl Fn(AdminConnection) -> F + Sync,
    ) -> Result<V> {
        let call = |_: &()| call.clone();
        let outcomes = self.each(kind, vec![()], call, |connection, ()| send(connection)).await;
        outcomes.all()?.pop().ok_or_else(missing_from_response)
    }

    /// Sends a request of its own for each item.
    pub(super) async fn each<I: Clone + Send + Sync, V: Send, F>(
        &self,
        kind: CallKind,
        items: Vec<I>,
        call: impl Fn(&I) -> AdminCall,
        send: impl Fn(AdminConnection, I) -> F + Sync,
    ) -> Outcomes<I, V>
    where
        F: Future<Output = Result<V>> + Send,
    {
        let send_all = |connection: AdminConnection, items: Vec<I>| {
            join_all(items.into_iter().map(|item| send(connection.clone(), item))).map(Ok)
        };
        self.in_batches_of(1, kind, items, call, send_all).await
    }

    /// Sends one request to each broker. `send` gets the items that share a broker, and gives their
    /// results in the same order.
    pub(super) async fn batched<I: Clone + Sync, V: Send, F>(
        &self,
        kind: CallKind,
        items: Vec<I>,
        call: impl Fn(&I) -> AdminCall,
        send: impl Fn(AdminConnection, Vec<I>) -> F + Sync,
    ) -> Outcomes<I, V>
    where
        F: Future<Output = Result<Vec<Result<V>>>> + Send,
    {
        self.in_batches_of(usize::MAX, kind, items, call, send).await
    }

    /// Keeps the items and their values, so that `run` needs to know only their indexes.
    async fn in_batches_of<I: Clone + Sync, V: Send, F>(
        &self,
        batch_size: usize,
        kind: CallKind,
        items: Vec<I>,
        call: impl Fn(&I) -> AdminCall,
        send: impl Fn(AdminConnection, Vec<I>) -> F + Sync,
    ) -> Outcomes<I, V>
    where
        F: Future<Output = Result<Vec<Result<V>>>> + Send,
    {
        let values = Mutex::new(BTreeMap::new());
        let send_items = |connection, indexes: Vec<usize>| {
            let batch = indexes.iter().map(|&index| items[index].clone()).collect();
            let values = &values;
            let store = move |results: Vec<Result<V>>| store_values(values, indexes, results);
            send(connection, batch).map(|results| results.map(store)).boxed()
        };
        let calls = items.iter().map(call).collect();
        let results = self.run(batch_size, kind, calls, &send_items).await;

        let mut values = values.into_inner();
        let mut outcomes = Vec::new();
        for (index, (item, result)) in items.into_iter().zip(results).enumerate() {
            let value = values.remove(&index);
            outcomes.push((item, result.and_then(|()| value.ok_or_else(missing_from_response))));
        }
        Outcomes(outcomes)
    }

    /// Gives a result for each call, in their order.
    async fn run(
        &self,
        batch_size: usize,
        kind: CallKind,
        calls: Vec<AdminCall>,
        send: &SendItems<'_>,
    ) -> Vec<Result<()>> {
        let run = Run::new(self, batch_size, kind, calls, send);
        let deadline = run.began + self.policy.deadline;
        let rounds = run
            .send_rounds(self.policy.attempts, Backoff::new(&self.policy, self.runtime().random()));
        let expired = match tokio::time::timeout_at(deadline.into(), rounds).await {
            Ok(()) => BTreeSet::new(),
            Err(_) => run.pending().gather(),
        };

        let mut results = Vec::new();
        for (index, latest) in run.results.into_inner().into_iter().enumerate() {
            let description = &run.calls[index].description;
            results.push(match latest {
                Some(result) if !expired.contains(&index) => {
                    result.map_err(|error| error.context(format_args!("cannot {description}")))
                }
                latest => {
                    let cause = match latest {
                        Some(Err(error)) => Some(error),
                        _ => self.cluster.monitor().health().trouble,
                    };
                    Err(self.policy.timed_out(description).because(cause))
                }
            });
        }
        results
    }
}

/// Moves the value of each item that has succeeded into `values`, under the item's index.
fn store_values<V>(
    values: &Mutex<BTreeMap<usize, V>>,
    indexes: Vec<usize>,
    results: Vec<Result<V>>,
) -> Vec<Result<()>> {
    let mut statuses = Vec::new();
    for (index, result) in indexes.into_iter().zip(results) {
        match result {
            Ok(value) => {
                values.lock().insert(index, value);
                statuses.push(Ok(()));
            }
            Err(error) => statuses.push(Err(error)),
        }
    }
    statuses
}

/// The calls of one admin method, while they are being sent.
struct Run<'a, 'f> {
    cluster: &'a Cluster,
    validate_only: bool,
    batch_size: usize,
    kind: CallKind,
    send: &'a SendItems<'f>,
    began: Instant,
    calls: Vec<AdminCall>,
    /// The latest result of each call. It is `None` until the first attempt has ended.
    results: Mutex<Vec<Option<Result<()>>>>,
}

impl<'a, 'f> Run<'a, 'f> {
    fn new(
        runner: &'a CallRunner,
        batch_size: usize,
        kind: CallKind,
        calls: Vec<AdminCall>,
        send: &'a SendItems<'f>,
    ) -> Self {
        let mut results = Vec::new();
        for call in &calls {
            results.push(match call.validate() {
                Ok(()) => None,
                Err(error) => Some(Err(error)),
            });
        }
        Self {
            cluster: &runner.cluster,
            validate_only: runner.validate_only,
            batch_size,
            kind,
            send,
            began: now(),
            calls,
            results: Mutex::new(results),
        }
    }

    async fn send_rounds(&self, attempts: u32, mut backoff: Backoff) {
        let own_pool = match self.kind {
            CallKind::Change => Some(self.cluster.admin_pool().await),
            CallKind::Read => None,
        };
        let pool = match &own_pool {
            Some((pool, _permit)) => pool,
            None => self.cluster.control(),
        };
        let runtime = self.cluster.runtime();
        let retrying = runtime.retrying.begin();
        for attempt in 0..attempts {
            let Some(&first) = self.pending().first() else { break };
            let latest = self.results.lock()[first].clone();
            if let Some(Err(error)) = latest {
                retrying.on_failure(&self.calls[first].description, &error);
            }
            if attempt > 0 {
                runtime.stats.on_retry();
                // The failure may have come from one broker's stale metadata, so use another's.
                self.cluster.rotate();
                sleep_until(Some(now() + backoff.next())).await;
            }
            self.send_round(pool).await;
        }
    }

    async fn send_round(&self, pool: &ConnectionPool) {
        let mut by_broker = BTreeMap::<_, Vec<usize>>::new();
        for (index, broker) in find_brokers(self.cluster, &self.calls, self.pending()).await {
            match broker {
                Ok(Broker { id, address }) => {
                    by_broker.entry((id, address)).or_default().push(index);
                }
                Err(error) => self.on_result(index, Err(error)),
            }
        }
        let mut requests = Vec::new();
        for ((id, address), indexes) in by_broker {
            for batch in indexes.chunks(self.batch_size) {
                let broker = Broker { id, address: address.clone() };
                requests.push(self.send_batch(pool, broker, batch.to_vec()));
            }
        }
        join_all(requests).await;
    }

    async fn send_batch(&self, pool: &ConnectionPool, broker: Broker, indexes: Vec<usize>) {
        let max_wait = match self.kind {
            CallKind::Change => self.cluster.net().settings.request_timeout,
            CallKind::Read => Duration::ZERO,
        };
        let outcome = match pool.connect(&broker).await {
            Ok(connection) => {
                let connection = AdminConnection::new(connection, max_wait, self.validate_only);
                (self.send)(connection, indexes.clone()).await
            }
            Err(error) => Err(error),
        };
        let results = outcome.unwrap_or_else(|error| vec![Err(error); indexes.len()]);
        debug_assert_eq!(results.len(), indexes.len(), "each item of a request gets a result");
        for (index, result) in indexes.into_iter().zip(results) {
            self.on_result(index, result);
        }
    }

    fn on_result(&self, index: usize, result: Result<()>) {
        if let Err(error) = &result {
            self.cluster.runtime().stats.on_error(error);
        }
        let previous = self.results.lock()[index].replace(result);
        debug_assert!(!matches!(previous, Some(Ok(()))), "a success is never sent again");
    }

    /// The indexes of the calls that have not been sent, or whose failure is retriable.
    fn pending(&self) -> Vec<usize> {
        let mut pending = Vec::new();
        for (index, result) in self.results.lock().iter().enumerate() {
            let is_pending = match result {
                None => true,
                Some(Ok(())) => false,
                Some(Err(error)) => self.is_retriable(error, &self.calls[index].target),
            };
            if is_pending {
                pending.push(index);
            }
        }
        pending
    }

    fn is_retriable(&self, error: &Error, target: &Target) -> bool {
        if error.kind() == ErrorKind::UnknownTopic {
            // The controller knows which topics exist. Any other broker may lag behind it.
            return *target != Target::Controller && now() < self.began + UNKNOWN_TOPIC_GRACE;
        }
        error.is_retriable()
    }
}
