//! Everything that the cluster knows, behind one lock, and the controller's part: elections.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use ottla_wire::Uuid;
use ottla_wire::messages::{ApiKey, MetadataResponse};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::api::fetch::Session;
use crate::api::share;
use crate::authorizer::Authorizer;
use crate::clock::Clock;
use crate::fault::Fault;
use crate::group::Group;
use crate::link::Link;
use crate::log::Log;
use crate::quota::Quotas;
use crate::release::Release;
#[cfg(feature = "security")]
use crate::security::{Accounts, Tls};
use crate::topic_config::TopicConfig;
use crate::transaction::Transactor;

/// Longer than any test, and short enough to add to an instant.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Debug)]
pub(crate) struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

impl Shared {
    pub(crate) fn new(state: State) -> Self {
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// Uses the state without waking those who wait on it.
    pub(crate) fn peek<T>(&self, look: impl FnOnce(&mut State) -> T) -> T {
        look(&mut self.state.lock())
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = self.peek(change);
        self.changed.notify_waiters();
        result
    }

    pub(crate) async fn until<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = self.peek(&mut ready) {
                return result;
            }
            changed.await;
        }
    }

    /// Expires members and silent brokers as their time comes.
    pub(crate) async fn keep_time(&self) {
        loop {
            let deadline = self.until(|state| state.next_deadline()).await;
            let sooner = self.until(|state| state.next_deadline().filter(|&next| next < deadline));
            if tokio::time::timeout_at(deadline, sooner).await.is_err() {
                self.change(|state| state.expire(Instant::now()));
            }
        }
    }

    /// Applies retention and compaction at intervals. While nothing is subject to them, it sets no
    /// timer, so that a test can skip days of paused time at no cost.
    pub(crate) async fn keep_clean(&self) {
        loop {
            let interval =
                self.until(|state| state.needs_cleanup().then_some(state.cleanup_interval));
            tokio::time::sleep(interval.await).await;
            self.change(State::clean_up);
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Running,
    Frozen,
    Stopped,
}

#[derive(Debug)]
pub(crate) struct Broker {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) rack: String,
    /// How long each of its responses waits.
    pub(crate) latency: Duration,
    pub(crate) condition: Condition,
    /// Raised to close all of its connections.
    pub(crate) incarnation: u64,
    /// Whether the controller has given up on it.
    pub(crate) fenced: bool,
    pub(crate) fence_at: Option<Instant>,
    pub(crate) sessions: BTreeMap<i32, Session>,
    pub(crate) share_sessions: BTreeMap<share::Holder, share::Session>,
    /// What it answers to Metadata while it lags behind the controller.
    pub(crate) stale_view: Option<MetadataResponse>,
}

impl Broker {
    pub(crate) fn new(id: i32, host: String, port: u16) -> Self {
        Self {
            host,
            port,
            rack: format!("rack-{id}"),
            latency: Duration::ZERO,
            condition: Condition::Running,
            incarnation: 0,
            fenced: false,
            fence_at: None,
            sessions: BTreeMap::new(),
            share_sessions: BTreeMap::new(),
            stale_view: None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) config: TopicConfig,
    pub(crate) partitions: Vec<Partition>,
}

#[derive(Debug, Default)]
pub(crate) struct Partition {
    pub(crate) leader: Option<i32>,
    /// Whether a test has taken its leader away, so that no failover gives it another.
    pub(crate) stays_leaderless: bool,
    /// The broker to which its leader sends every consumer, whatever their racks.
    pub(crate) read_replica: Option<i32>,
    pub(crate) log: Log,
}

impl Partition {
    pub(crate) fn elect(&mut self, leader: Option<i32>) {
        self.leader = leader;
        self.stays_leaderless = false;
        self.log.begin_epoch();
    }
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) cluster_id: String,
    pub(crate) release: Release,
    pub(crate) failover_delay: Duration,
    pub(crate) link: Option<Link>,
    pub(crate) clock: Clock,
    pub(crate) cleanup_interval: Duration,
    pub(crate) offsets_retention: Option<Duration>,
    pub(crate) quotas: Quotas,
    #[cfg(feature = "security")]
    pub(crate) tls: Option<Tls>,
    #[cfg(feature = "security")]
    pub(crate) accounts: Accounts,
    /// Without one, everyone may do everything.
    pub(crate) authorizer: Option<Authorizer>,
    /// The topics that no client may describe, read or write.
    pub(crate) denied_topics: BTreeSet<String>,
    /// The error code that Metadata gives for each of these topics.
    pub(crate) topic_errors: BTreeMap<String, i16>,
    /// How many partitions a topic gets that Metadata creates. With `None`, it creates none.
    pub(crate) auto_created_partitions: Option<usize>,
    /// The versions that may be offered of each of these API keys.
    pub(crate) version_limits: BTreeMap<i16, Option<RangeInclusive<i16>>>,
    /// The transactional ids whose coordinators a test has chosen.
    pub(crate) transaction_coordinators: BTreeMap<String, i32>,
    pub(crate) brokers: BTreeMap<i32, Broker>,
    pub(crate) topics: BTreeMap<String, Topic>,
    pub(crate) groups: BTreeMap<String, Group>,
    pub(crate) transactors: BTreeMap<String, Transactor>,
    pub(crate) transaction_version: i16,
    pub(crate) faults: Vec<Fault>,
    pub(crate) requests_seen: BTreeMap<i16, u64>,
    ids_issued: u32,
}

impl State {
    /// A number that no topic, producer or fetch session has had.
    pub(crate) fn next_id(&mut self) -> u32 {
        self.ids_issued += 1;
        self.ids_issued
    }

    fn serves(&self, api: ApiKey) -> bool {
        match api {
            ApiKey::SaslHandshake | ApiKey::SaslAuthenticate => self.has_sasl(),
            ApiKey::CreateAcls | ApiKey::DescribeAcls | ApiKey::DeleteAcls => {
                self.authorizer.is_some()
            }
            _ => true,
        }
    }

    pub(crate) fn has_sasl(&self) -> bool {
        cfg_select! {
            feature = "security" => !self.accounts.mechanisms().is_empty(),
            _ => false,
        }
    }

    pub(crate) fn live_brokers(&self) -> Vec<i32> {
        self.brokers.iter().filter(|(_, broker)| !broker.fenced).map(|(&id, _)| id).collect()
    }

    /// Creates the topic if need be, and grows it to `partitions`.
    pub(crate) fn ensure_topic(&mut self, name: &str, partitions: usize) -> &mut Topic {
        let (id, live) = (Uuid::from_u64_pair(1, self.next_id().into()), self.live_brokers());
        let fresh = Topic { id, config: TopicConfig::default(), partitions: Vec::new() };
        let topic = self.topics.entry(name.to_owned()).or_insert(fresh);
        for index in topic.partitions.len()..partitions {
            let mut partition = Partition::default();
            partition.elect(spread(&live, index));
            topic.partitions.push(partition);
        }
        topic
    }

    pub(crate) fn delete_topic(&mut self, name: &str) -> bool {
        for group in self.groups.values_mut() {
            group.offsets.retain(|(topic, _), _| topic != name);
        }
        self.topics.remove(name).is_some()
    }

    pub(crate) fn partition(&mut self, topic: &str, index: i32) -> Option<&mut Partition> {
        self.topics.get_mut(topic)?.partitions.get_mut(usize::try_from(index).ok()?)
    }

    pub(crate) fn group(&mut self, name: &str) -> &mut Group {
        let coordinator = spread(&self.live_brokers(), name.len());
        self.groups.entry(name.to_owned()).or_insert_with(|| {
            let mut group = Group::default();
            group.hand_over(coordinator);
            group
        })
    }

    pub(crate) fn transaction_coordinator(&self, id: &str) -> Option<i32> {
        let live = self.live_brokers();
        let chosen = self.transaction_coordinators.get(id).filter(|broker| live.contains(broker));
        chosen.copied().or(spread(&live, id.len()))
    }

    /// Each API on offer, with its oldest and newest version.
    pub(crate) fn apis(&self) -> impl Iterator<Item = (ApiKey, i16, i16)> {
        self.release.apis().filter(|api| self.serves(api.0)).filter_map(
            |(key, mut min, mut max)| {
                if let Some(limit) = self.version_limits.get(&(key as i16)) {
                    let limit = limit.as_ref()?;
                    min = min.max(*limit.start());
                    max = max.min(*limit.end());
                }
                (min <= max).then_some((key, min, max))
            },
        )
    }

    pub(crate) fn set_condition(&mut self, id: i32, condition: Condition) {
        let Some(broker) = self.brokers.get_mut(&id) else { return };
        broker.condition = condition;
        if condition == Condition::Stopped {
            broker.incarnation += 1;
            broker.sessions.clear();
        }
        if condition == Condition::Running {
            (broker.fenced, broker.fence_at) = (false, None);
        } else if !broker.fenced {
            broker.fence_at.get_or_insert(Instant::now() + self.failover_delay);
        }
        self.expire(Instant::now());
    }

    fn needs_cleanup(&self) -> bool {
        let has_offsets = || self.groups.values().any(|group| !group.offsets.is_empty());
        self.topics.values().any(|topic| topic.config.needs_cleanup())
            || (self.offsets_retention.is_some() && has_offsets())
    }

    fn clean_up(&mut self) {
        let now_ms = self.clock.now_ms();
        for topic in self.topics.values_mut().filter(|topic| topic.config.needs_cleanup()) {
            for partition in &mut topic.partitions {
                if topic.config.deletes {
                    partition.log.apply_retention(&topic.config, now_ms);
                }
                if topic.config.compacts {
                    partition.log.compact(&topic.config, self.release, now_ms);
                }
            }
        }
        if let Some(retention) = self.offsets_retention {
            for group in self.groups.values_mut() {
                group.expire_offsets(Instant::now(), retention);
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        let groups = self.groups.values().filter(|group| self.is_running(group.coordinator));
        let fences = self.brokers.values().filter_map(|broker| broker.fence_at);
        groups
            .filter_map(Group::next_deadline)
            .chain(fences)
            .chain(self.transactors.values().filter_map(Transactor::deadline))
            .min()
    }

    fn is_running(&self, broker: Option<i32>) -> bool {
        broker.is_some_and(|id| self.brokers[&id].condition == Condition::Running)
    }

    fn expire(&mut self, now: Instant) {
        let overdue =
            self.transactors.iter().filter(|(_, own)| own.deadline().is_some_and(|at| at <= now));
        overdue.map(|(id, _)| id.clone()).collect::<Vec<_>>().iter().for_each(|id| self.oust(id));
        for broker in self.brokers.values_mut() {
            broker.fenced |= broker.fence_at.take_if(|at| *at <= now).is_some();
        }
        let live = self.live_brokers();
        let successor = |holder: Option<i32>, index| {
            let next = spread(&live, index);
            (holder.is_none_or(|id| !live.contains(&id)) && next != holder).then_some(next)
        };
        for topic in self.topics.values_mut() {
            for (index, partition) in topic.partitions.iter_mut().enumerate() {
                if !partition.stays_leaderless
                    && let Some(leader) = successor(partition.leader, index)
                {
                    partition.elect(leader);
                }
            }
        }
        for (name, group) in &mut self.groups {
            if let Some(coordinator) = successor(group.coordinator, name.len()) {
                group.hand_over(coordinator);
            }
            if group.coordinator.is_some_and(|id| self.brokers[&id].condition == Condition::Running)
            {
                group.expire(now);
            }
        }
    }
}

fn spread(brokers: &[i32], index: usize) -> Option<i32> {
    index.checked_rem(brokers.len()).map(|index| brokers[index])
}
