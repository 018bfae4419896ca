//! The metadata task: the only writer of the cache. It merges all demands into one request, and
//! publishes each result as a snapshot.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::{ApiKey, MetadataRequest, MetadataResponse};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::bootstrap::Reach;
use super::{ClusterSettings, Hint, Roster, Snapshot};
use crate::error::{Error, ErrorKind, Refusal, Remedy, Result};
use crate::net::Connection;
use crate::runtime::{finish, now, sleep_until};

/// The least time between two refreshes.
const QUICK_GAP: Duration = Duration::from_millis(100);
/// The gap once refreshes have followed one another for `QUICK_FOR` and changed nothing. An
/// election is over long before that.
const SLOW_GAP: Duration = Duration::from_secs(1);
const QUICK_FOR: Duration = Duration::from_secs(30);

/// A broker that is cut off from its cluster answers promptly, and never has any news. After so
/// many refreshes without any, another broker is asked.
const ROUNDS_FOR_ONE_BROKER: u64 = 10;

/// Where the task and its users meet.
#[derive(Default)]
pub(super) struct Board {
    snapshot: ArcSwap<Snapshot>,
    pub(super) demand: Mutex<Demand>,
    pub(super) wake: Notify,
}

#[derive(Default)]
pub(super) struct Demand {
    /// Each topic with the number of watches on it.
    pub(super) topics: BTreeMap<Arc<str>, usize>,
    pub(super) listeners: Vec<Weak<Notify>>,
    pub(super) hints: Vec<Hint>,
    pub(super) refresh: bool,
    /// Someone waits for a topic or an answer that they have never had, so no gap applies.
    pub(super) urgent: bool,
    pub(super) rounds_begun: u64,
}

impl Board {
    pub(super) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub(super) fn ask_for_refresh(&self) {
        if !std::mem::replace(&mut self.demand.lock().refresh, true) {
            self.wake.notify_one();
        }
    }

    fn publish(&self, new: Snapshot) {
        log_changes(&self.snapshot(), &new);
        self.snapshot.store(Arc::new(new));
        let listeners: Vec<_> =
            self.demand.lock().listeners.iter().filter_map(Weak::upgrade).collect();
        listeners.iter().for_each(|listener| listener.notify_one());
    }
}

pub(super) async fn run(settings: ClusterSettings, roster: Arc<Roster>, board: Arc<Board>) {
    let mut backoff = roster.net().runtime.backoff();
    let mut pace = Pace { allowed_at: now(), expires_at: None, failing: false, busy_since: now() };
    let mut round = None;
    loop {
        let snapshot = board.snapshot();
        let (hints, unwatched, due) = {
            let mut demand = board.demand.lock();
            // Nothing refreshes these any more, so a later watch must not find them.
            let unwatched =
                snapshot.topics.keys().filter(|name| !demand.topics.contains_key(*name));
            let unwatched: Vec<_> = unwatched.cloned().collect();
            (
                std::mem::take(&mut demand.hints),
                unwatched,
                pace.due(&demand).filter(|_| round.is_none()),
            )
        };
        if !hints.is_empty() || !unwatched.is_empty() {
            let mut snapshot = Arc::unwrap_or_clone(snapshot);
            unwatched.iter().for_each(|name| drop(snapshot.topics.remove(name)));
            hints.into_iter().for_each(|hint| snapshot.apply_hint(hint));
            board.publish(snapshot);
        }
        if due.is_some_and(|due| due <= now()) {
            round = Some(begin(&settings, &roster, &board).boxed());
            continue;
        }
        tokio::select! {
            biased;
            () = sleep_until(due) => {}
            finished = finish(&mut round) => {
                let before = board.snapshot();
                let after = conclude(&roster, &before, finished);
                match after.trouble {
                    Some(_) => pace.on_failure(now(), backoff.next()),
                    None => {
                        backoff.reset();
                        pace.on_success(now(), after.topics != before.topics, settings.metadata_max_age);
                    }
                }
                board.publish(after);
            }
            () = board.wake.notified() => {}
        }
    }
}

struct Pace {
    allowed_at: Instant,
    /// `None` until the first answer: a client does nothing until it is used.
    expires_at: Option<Instant>,
    failing: bool,
    busy_since: Instant,
}

impl Pace {
    fn due(&self, demand: &Demand) -> Option<Instant> {
        if demand.urgent && !self.failing {
            Some(now())
        } else if demand.refresh || demand.urgent || (self.failing && !demand.topics.is_empty()) {
            Some(self.allowed_at)
        } else {
            self.expires_at.filter(|_| !demand.topics.is_empty()).map(|at| at.max(self.allowed_at))
        }
    }

    fn on_failure(&mut self, now: Instant, pause: Duration) {
        (self.failing, self.allowed_at, self.busy_since) = (true, now + pause, now);
    }

    fn on_success(&mut self, now: Instant, changed: bool, max_age: Duration) {
        if changed || now > self.allowed_at + SLOW_GAP {
            self.busy_since = now;
        }
        let gap = if now < self.busy_since + QUICK_FOR { QUICK_GAP } else { SLOW_GAP };
        (self.failing, self.allowed_at, self.expires_at) = (false, now + gap, Some(now + max_age));
    }
}

struct Round {
    number: u64,
    asked: Vec<Arc<str>>,
    answer: Result<(Connection, i16, MetadataResponse)>,
}

fn begin<'a>(
    settings: &ClusterSettings,
    roster: &'a Roster,
    board: &Board,
) -> impl Future<Output = Round> + use<'a> {
    let (number, asked) = {
        let mut demand = board.demand.lock();
        (demand.refresh, demand.urgent) = (false, false);
        demand.rounds_begun += 1;
        (demand.rounds_begun, demand.topics.keys().cloned().collect::<Vec<_>>())
    };
    let topics = asked
        .iter()
        .map(|name| MetadataRequestTopic::default().with_name(Some(ottla_wire::text(name))));
    let request = MetadataRequest::default()
        .with_topics(Some(topics.collect()))
        .with_allow_auto_topic_creation(settings.auto_create_topics);
    let snapshot = board.snapshot();
    async move {
        let question = |connection| ask(roster, connection, &request);
        let mut answer = roster.ask(&snapshot, Reach::KnownAndSeeds, question).await;
        if let Ok((_, _, response)) = &answer
            && Refusal::check(ApiKey::Metadata, response.error_code).is_err()
        {
            tracing::info!("a broker asked for a new bootstrap");
            answer = roster.ask(&Snapshot::default(), Reach::KnownAndSeeds, question).await;
        }
        Round { number, asked, answer }
    }
}

async fn ask(
    roster: &Roster,
    connection: Connection,
    request: &MetadataRequest,
) -> Result<(Connection, i16, MetadataResponse)> {
    let version = connection.version::<MetadataRequest>()?;
    let response = connection.send(request, version, Duration::ZERO).await?;
    let address = connection.address();
    match Refusal::check(ApiKey::Metadata, response.error_code) {
        Err(refusal) if refusal.remedy() == Remedy::Rebootstrap => {}
        Err(refusal) => return Err(Error::from(refusal).context(address)),
        Ok(()) if response.brokers.is_empty() => {
            return Err(Error::new(
                ErrorKind::Connection,
                format!("{address} knows of no brokers yet"),
            ));
        }
        Ok(()) => roster.control().check_cluster(address, response.cluster_id.as_deref())?,
    }
    Ok((connection, version, response))
}

fn conclude(roster: &Roster, before: &Snapshot, round: Round) -> Snapshot {
    let mut after = Snapshot { round: round.number, trouble: None, ..before.clone() };
    let applied = round.answer.and_then(|(connection, version, response)| {
        Refusal::check(ApiKey::Metadata, response.error_code)?;
        after.apply(&round.asked, &response, version, now());
        if let Some(broker) =
            after.all_brokers().find(|broker| broker.address == *connection.address())
        {
            roster.adopt(&broker, connection);
        }
        Ok(())
    });
    after.trouble = applied.err();
    // The broker that answered may be the one that lags.
    let no_news =
        after.topics == before.topics && round.number.is_multiple_of(ROUNDS_FOR_ONE_BROKER);
    if no_news || after.topics.values().any(|topic| topic.is_unsettled()) {
        roster.rotate();
    }
    after
}

fn log_changes(old: &Snapshot, new: &Snapshot) {
    match (&old.trouble, &new.trouble) {
        (None, Some(error)) => tracing::warn!(%error, "cannot refresh the metadata"),
        (Some(_), None) => tracing::info!("the metadata can be refreshed again"),
        _ => {}
    }
    if old.brokers != new.brokers {
        let brokers: Vec<_> = new.all_brokers().map(|broker| broker.to_string()).collect();
        tracing::info!(?brokers, "the set of brokers changed");
    }
    for (name, new) in &new.topics {
        let Some(old) = old.topics.get(name).filter(|old| !Arc::ptr_eq(old, new)) else { continue };
        if old.id != new.id || old.partitions.len() != new.partitions.len() {
            tracing::info!(topic = &**name, partitions = new.partitions.len(), id = ?new.id, "a topic changed");
        }
        for (partition, (was, is)) in old.partitions.iter().zip(&new.partitions).enumerate() {
            if was.node != is.node {
                let (from, to) = (was.node.map(|node| node.0), is.node.map(|node| node.0));
                tracing::info!(
                    topic = &**name,
                    partition,
                    from,
                    to,
                    epoch = is.epoch,
                    "the leader changed"
                );
            }
        }
    }
}
