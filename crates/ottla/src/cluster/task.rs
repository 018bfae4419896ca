//! The metadata task: the only writer of the cache. It merges what all users want into one request,
//! which names only the topics that are new, suspect or due, and publishes each result as a snapshot.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use ottla_wire::messages::MetadataRequest;

use super::any_broker::AnyBroker;
use super::bootstrap::Reach;
use super::cache::MetadataCache;
use super::describe::describe;
use super::recreation;
use super::refresh_schedule::RefreshReason;
use super::settings::ClusterSettings;
use super::snapshot::{Snapshot, Topics};
use crate::backoff::Backoff;
use crate::error::{BrokerError, Error, ErrorAction, ErrorKind, Result};
use crate::net::Connection;
use crate::rpc::metadata::{self, Metadata};
use crate::runtime::{finish, now, sleep_until};
use crate::types::Gather;

/// A broker that is cut off from its cluster responds promptly, and never has any news. After so
/// many responses without any, the next request goes to another broker.
const ROUNDS_FOR_ONE_BROKER: u32 = 10;
/// A new topic may not have reached every broker yet, so this many are tried for a missing one.
const SECOND_OPINIONS: u32 = 3;
/// Each change of broker may cost a connection, so after this many rounds it happens less often.
const MANY_ROUNDS: u32 = 15 * ROUNDS_FOR_ONE_BROKER;

struct MetadataTask {
    settings: ClusterSettings,
    any_broker: Arc<AnyBroker>,
    cache: Arc<MetadataCache>,
    backoff: Backoff,
    /// Set while requests fail.
    retry_at: Option<Instant>,
    /// When all topics are due. `None` until the first response: an unused client sends nothing.
    expires_at: Option<Instant>,
    rounds_without_news: u32,
}

/// One Metadata request, and what came of it.
struct Round {
    number: u64,
    requested: Topics,
    /// Whether it named every topic that is watched.
    is_full: bool,
    outcome: Result<Response>,
}

struct Response {
    connection: Connection,
    metadata: Metadata,
    /// The topics whose new id is not to be believed yet.
    unconfirmed: Topics,
}

pub(super) async fn run(
    settings: ClusterSettings,
    any_broker: Arc<AnyBroker>,
    cache: Arc<MetadataCache>,
) {
    let mut task = MetadataTask {
        backoff: any_broker.control().net().runtime.backoff(),
        settings,
        any_broker,
        cache: cache.clone(),
        retry_at: None,
        expires_at: None,
        rounds_without_news: 0,
    };
    let mut round = None;
    loop {
        // A topic's entry must go before a request for it leaves, and not while one is out.
        task.apply_local_changes(round.is_none());
        let due = if round.is_none() { task.due() } else { None };
        if due.is_some_and(|due| due <= now()) {
            round = Some(task.begin_round().boxed());
            continue;
        }
        tokio::select! {
            biased;
            () = sleep_until(due) => {}
            finished = finish(&mut round) => task.on_round(finished),
            () = cache.wake_task.notified() => {}
        }
    }
}

impl MetadataTask {
    /// Publishes what needs no request: leader hints, and the removal of topics that nobody watches.
    fn apply_local_changes(&self, may_remove_topics: bool) {
        let mut requests = self.cache.requests.lock();
        let hints = std::mem::take(&mut requests.hints);
        let unwatched =
            if may_remove_topics { std::mem::take(&mut requests.unwatched) } else { Topics::new() };
        drop(requests);
        if hints.is_empty() && unwatched.is_empty() {
            return;
        }
        let before = self.cache.snapshot();
        let mut after = Snapshot::clone(&before);
        for name in &unwatched {
            after.topics.remove(name);
            after.described_at.remove(name);
        }
        let hinted: Topics = hints.iter().map(|hint| hint.partition.topic.clone()).gather();
        for hint in hints {
            after.apply_hint(hint);
        }
        log_changes(&before, &after, &hinted);
        self.cache.publish(after);
    }

    /// When the next request is to leave, if there is a reason for one.
    fn due(&self) -> Option<Instant> {
        let requests = self.cache.requests.lock();
        let urgent = requests.urgent.as_ref().map(|_| now());
        let scheduled = requests.schedule.due(now());
        let periodic =
            if requests.topics.is_empty() { None } else { self.retry_at.or(self.expires_at) };
        let due = [urgent, scheduled, periodic].into_iter().flatten().min()?;
        Some(due.max(self.retry_at.unwrap_or(due)))
    }

    fn begin_round(&self) -> impl Future<Output = Round> + use<> {
        let mut requests = self.cache.requests.lock();
        requests.rounds_begun += 1;
        let number = requests.rounds_begun;
        let mut requested = requests.urgent.take().unwrap_or_default();
        requested.extend(requests.schedule.on_request_sent(now()));
        requested.retain(|name| requests.topics.contains_key(name));
        if self.expires_at.is_some_and(|at| at <= now()) {
            requested = requests.topics.keys().cloned().gather();
        }
        let is_full = requested.len() == requests.topics.len();
        drop(requests);

        let topics = metadata::by_name(&requested);
        let request = metadata::request(Some(topics), self.settings.auto_create_topics);
        let any_broker = self.any_broker.clone();
        let snapshot = self.cache.snapshot();
        async move {
            let outcome = refresh(&any_broker, &snapshot, &request).await;
            Round { number, requested, is_full, outcome }
        }
    }

    fn on_round(&mut self, round: Round) {
        let Round { number, requested, is_full, outcome } = round;
        let before = self.cache.snapshot();
        let mut after = Snapshot { round: number, last_error: None, ..Snapshot::clone(&before) };
        match outcome {
            Ok(Response { connection, metadata, unconfirmed }) => {
                if before.is_of_another_cluster(&metadata) {
                    after.forget_leaders();
                    self.cache.requests.lock().refresh_at_once(after.topics.keys().cloned());
                }
                after.apply(&requested, &unconfirmed, &metadata, now());
                let responder = after.all_brokers().find(|b| b.address == *connection.address());
                if let Some(broker) = responder {
                    self.any_broker.adopt(&broker, connection);
                }
                self.retry_at = None;
                self.backoff.reset();
                if is_full || self.expires_at.is_none() {
                    self.expires_at = Some(now() + self.settings.metadata_max_age);
                }
                self.follow_up(&before, &after, &requested);
                if !unconfirmed.is_empty() {
                    self.cache.request_refresh(RefreshReason::Stale, unconfirmed);
                }
            }
            Err(error) => {
                after.last_error = Some(error);
                self.retry_at = Some(now() + self.backoff.next());
                if !requested.is_empty() {
                    self.cache.requests.lock().refresh_at_once(requested.iter().cloned());
                }
            }
        }
        log_changes(&before, &after, &requested);
        self.cache.publish(after);
    }

    /// Decides what the next request names and where it goes, from what a response has changed.
    fn follow_up(&mut self, before: &Snapshot, after: &Snapshot, requested: &Topics) {
        let has_changed = |name: &&Arc<str>| {
            let old = before.topics.get(*name).map(|topic| (topic.id, &topic.partitions));
            let new = after.topics.get(*name).map(|topic| (topic.id, &topic.partitions));
            old != new
        };
        let changed: Topics = requested.iter().filter(has_changed).cloned().gather();
        let brokers_changed = before.brokers != after.brokers;
        let mut requests = self.cache.requests.lock();
        let likely_changed =
            requests.schedule.on_response(|name| brokers_changed || changed.contains(name));
        if !likely_changed.is_empty() {
            requests.refresh_at_once(likely_changed);
        }
        drop(requests);

        let rounds = if changed.is_empty() { self.rounds_without_news.wrapping_add(1) } else { 0 };
        self.rounds_without_news = rounds;
        let period = if rounds < MANY_ROUNDS { ROUNDS_FOR_ONE_BROKER } else { MANY_ROUNDS / 3 };
        let topics = || requested.iter().filter_map(|name| after.topics.get(name));
        let may_be_cut_off = rounds > 0 && rounds.is_multiple_of(period);
        let may_lag = topics().any(|topic| topic.is_disputed())
            || (rounds < SECOND_OPINIONS && topics().any(|topic| topic.partitions.is_empty()));
        if may_be_cut_off || may_lag {
            self.any_broker.rotate();
        }
    }
}

async fn refresh(
    any_broker: &AnyBroker,
    known: &Snapshot,
    request: &MetadataRequest,
) -> Result<Response> {
    let send = |connection| send(any_broker, connection, request);
    let mut outcome = any_broker.call(known, Reach::KnownAndBootstrap, send).await?;
    if outcome.is_err() {
        tracing::info!("a broker asked for a new bootstrap");
        // With no known brokers, only the bootstrap servers are left to try.
        outcome = any_broker.call(&Snapshot::default(), Reach::KnownAndBootstrap, send).await?;
    }
    let (connection, metadata) = outcome?;
    let unconfirmed = match known.is_of_another_cluster(&metadata) {
        true => Topics::new(),
        false => recreation::unconfirmed(any_broker.control(), known, &metadata).await,
    };
    Ok(Response { connection, metadata, unconfirmed })
}

/// The inner error is REBOOTSTRAP_REQUIRED (KIP-1102), which is final: after any other failure, the
/// next broker is tried.
async fn send(
    any_broker: &AnyBroker,
    connection: Connection,
    request: &MetadataRequest,
) -> Result<Result<(Connection, Metadata), BrokerError>> {
    let wants_controllers = any_broker.control().net().settings.dials_controllers;
    let (response, version) = describe(&connection, request, wants_controllers).await?;
    let address = connection.address();
    let metadata = match metadata::parse(version, &response) {
        Ok(metadata) => metadata,
        Err(error) if error.error_action() == ErrorAction::Rebootstrap => return Ok(Err(error)),
        Err(error) => return Err(Error::from(error).context(address)),
    };
    if response.brokers.is_empty() {
        let message = format!("{address} knows of no brokers yet");
        return Err(Error::new(ErrorKind::Connection, message));
    }
    any_broker.control().identity().check(address, metadata.cluster_id.as_deref())?;
    Ok(Ok((connection, metadata)))
}

fn log_changes(old: &Snapshot, new: &Snapshot, topics: &Topics) {
    match (&old.last_error, &new.last_error) {
        (None, Some(error)) => tracing::warn!(%error, "cannot refresh the metadata"),
        (Some(_), None) => tracing::info!("the metadata can be refreshed again"),
        _ => {}
    }
    if old.brokers != new.brokers {
        let brokers: Vec<_> = new.all_brokers().map(|broker| broker.to_string()).collect();
        tracing::info!(?brokers, "the set of brokers changed");
    }
    for name in topics {
        let Some((old, new)) = old.topics.get(name).zip(new.topics.get(name)) else { continue };
        let topic = &**name;
        if old.id != new.id || old.partitions.len() != new.partitions.len() {
            tracing::info!(topic, partitions = new.partitions.len(), id = ?new.id, "a topic changed");
        }
        for (partition, (was, is)) in old.partitions.iter().zip(&new.partitions).enumerate() {
            if was.node != is.node {
                let from = was.node.map(|node| node.0);
                let to = is.node.map(|node| node.0);
                tracing::info!(topic, partition, from, to, epoch = is.epoch, "the leader changed");
            }
        }
    }
}
