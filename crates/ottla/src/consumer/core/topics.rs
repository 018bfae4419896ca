//! The topics that a consumer was asked to read: which they are, which partitions they have, and
//! whether they exist at all.
//!
//! A topic joins a pattern's set when any broker shows it. Brokers lag, so it leaves the set only
//! once the metadata cache has found it missing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use ottla_wire::Uuid;

use super::topic_search::{Search, TopicSearch};
use crate::backoff::Backoff;
use crate::cluster::{MISSING_GRACE, Snapshot};
use crate::consumer::subscription::Subscription;
use crate::error::{Error, ErrorKind, Result};
use crate::group::{MemberSubscription, is_denied};
use crate::rpc::metadata::ListedTopic;
use crate::types::{Assignment, Gather, TopicPartition};

pub(super) struct SubscribedTopics {
    pub(super) names: BTreeSet<Arc<str>>,
    pub(super) search: TopicSearch,
    subscription: Subscription,
    since: Instant,
    origins: BTreeMap<Arc<str>, Origin>,
    /// The topics whose present problems the application has been told of.
    reported: BTreeSet<Arc<str>>,
    /// The topics that exist.
    found: BTreeSet<Arc<str>>,
    /// Those that this client may not describe.
    denied: BTreeSet<Arc<str>>,
}

/// How many of a topic's partitions are older than the subscription to it.
struct Origin {
    topic_id: Option<Uuid>,
    partition_count: i32,
}

impl SubscribedTopics {
    pub(super) fn new(now: Instant, subscription: Subscription, backoff: Backoff) -> Self {
        Self {
            names: subscription.names(),
            search: TopicSearch::new(backoff),
            subscription,
            since: now,
            origins: BTreeMap::new(),
            reported: BTreeSet::new(),
            found: BTreeSet::new(),
            denied: BTreeSet::new(),
        }
    }

    pub(super) fn on_subscription(
        &mut self,
        now: Instant,
        subscription: Subscription,
        backoff: Backoff,
    ) {
        let old = std::mem::replace(self, Self::new(now, subscription, backoff));
        if let Subscription::Pattern(_, regex) = &self.subscription {
            self.names = old.names.into_iter().filter(|topic| regex.is_match(topic)).gather();
        }
        self.origins = old.origins;
        self.origins.retain(|topic, _| self.names.contains(topic));
    }

    pub(super) fn is_pattern(&self) -> bool {
        matches!(self.subscription, Subscription::Pattern(..))
    }

    /// What to ask a group for, once that is known.
    pub(super) fn for_group(&self) -> Option<MemberSubscription> {
        let pattern = match &self.subscription {
            Subscription::Topics(_) => None,
            Subscription::Pattern(pattern, _) if self.search.listed_at.is_some() => {
                Some(pattern.clone())
            }
            Subscription::Pattern(..) | Subscription::Partitions(_) => return None,
        };
        Some(MemberSubscription {
            topics: self.names.clone(),
            pattern,
            found: self.found.clone(),
            denied: self.denied.clone(),
        })
    }

    /// Everything there is to read, for a consumer that shares it with nobody. A partition that
    /// vanishes from the metadata is kept if it is `owned`, so that its position is too.
    pub(super) fn all_partitions<'a>(
        &self,
        snapshot: &Snapshot,
        owned: impl Iterator<Item = &'a TopicPartition>,
    ) -> Assignment {
        if let Subscription::Partitions(partitions) = &self.subscription {
            return partitions.clone();
        }
        let mut all: Assignment =
            owned.filter(|name| self.names.contains(name.topic())).cloned().gather();
        for topic in &self.names {
            let indexes = 0..snapshot.partition_count(topic) as i32;
            all.extend(indexes.map(|index| TopicPartition::sharing(topic, index)));
        }
        all
    }

    /// Whether every topic has been found.
    pub(super) fn is_complete(&self, snapshot: &Snapshot) -> bool {
        (!self.is_pattern() || self.search.listed_at.is_some())
            && self.names.iter().all(|topic| snapshot.partition_count(topic) > 0)
    }

    pub(super) fn origin(&self, topic: &str) -> Option<i32> {
        self.origins.get(topic).map(|origin| origin.partition_count)
    }

    /// Gives the problems that the application has not been told of.
    pub(super) fn on_metadata(&mut self, now: Instant, snapshot: &Snapshot) -> Vec<Error> {
        let mut problems = Vec::new();
        self.found.clear();
        self.denied.clear();
        for name in self.names.clone() {
            let Some(topic) = snapshot.topics.get(&name) else { continue };
            let count = topic.partitions.len();
            if is_denied(snapshot, now, &name) {
                self.denied.insert(name.clone());
            } else if count > 0 {
                self.found.insert(name.clone());
            }
            if count > 0 || topic.is_absent() {
                self.note_origin(&name, topic.id, count as i32);
            }
            match topic.problem(&name, now).or_else(|| self.missing_partition(now, &name, count)) {
                // A topic that matched a pattern may go without that being an error.
                Some(error) if error.kind() == ErrorKind::UnknownTopic && self.is_pattern() => {
                    self.names.remove(&name);
                    self.origins.remove(&name);
                }
                Some(error) => {
                    if self.reported.insert(name) {
                        problems.push(error);
                    }
                }
                None => {
                    self.reported.remove(&name);
                }
            }
        }
        problems
    }

    /// Takes the result of a search. Gives the topics that were looked up by id and are not wanted.
    pub(super) fn on_topics_found(
        &mut self,
        now: Instant,
        result: Result<Vec<ListedTopic>>,
        matches_internal: bool,
    ) -> Vec<(Uuid, Arc<str>)> {
        let mut unwanted = Vec::new();
        // Without one, the search was for an earlier subscription.
        let Some(search) = self.search.in_flight.take() else { return unwanted };
        self.search.on_ended(now, result.as_ref().err());
        let (Subscription::Pattern(_, regex), Ok(topics)) = (&self.subscription, result) else {
            return unwanted;
        };
        for topic in topics {
            if (topic.is_internal && !matches_internal) || !regex.is_match(&topic.name) {
                if let (Search::ById, Some(id)) = (search, topic.id) {
                    unwanted.push((id, topic.name));
                }
            } else if self.names.insert(topic.name.clone()) {
                // A topic that the first listing lacked is younger than the subscription.
                let partition_count =
                    if self.search.listed_at.is_some() { 0 } else { topic.partition_count };
                self.origins.insert(topic.name, Origin { topic_id: topic.id, partition_count });
                self.search.backoff.reset();
            }
        }
        if search == Search::All {
            self.search.listed_at = Some(now);
            self.search.backoff.reset();
        }
        unwanted
    }

    fn note_origin(&mut self, name: &Arc<str>, topic_id: Option<Uuid>, partition_count: i32) {
        let origin =
            self.origins.entry(name.clone()).or_insert(Origin { topic_id, partition_count });
        let is_recreated = origin.topic_id.zip(topic_id).is_some_and(|(old, new)| old != new);
        let is_deleted = partition_count == 0 && topic_id.is_some();
        if is_recreated || is_deleted {
            *origin = Origin { topic_id, partition_count: 0 };
        }
    }

    /// An error if a partition that was assigned by hand is not among the topic's `count`.
    fn missing_partition(&self, now: Instant, topic: &str, count: usize) -> Option<Error> {
        let Subscription::Partitions(wanted) = &self.subscription else { return None };
        if count == 0 || now < self.since + MISSING_GRACE {
            return None;
        }
        let missing =
            wanted.iter().find(|name| name.topic() == topic && name.partition as usize >= count)?;
        let message =
            format!("topic {topic:?} has no partition {}: it has {count}", missing.partition);
        Some(Error::new(ErrorKind::UnknownTopic, message).about(missing))
    }
}
