//! Following the topics that a consumer was asked to read: which partitions they have, and
//! whether they exist at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use crate::cluster::{MISSING_GRACE, Snapshot};
use crate::consumer::{Interest, Position};
use crate::error::{Error, ErrorKind};
use crate::group::Assignment;
use crate::types::TopicPartition;

pub(super) struct Subscription {
    pub(super) topics: BTreeSet<Arc<str>>,
    interest: Interest,
    since: Instant,
    /// How many partitions each topic had when it was first heard of.
    first_counts: BTreeMap<Arc<str>, usize>,
    reported: BTreeSet<Arc<str>>,
}

impl Subscription {
    pub(super) fn new(now: Instant, interest: Interest) -> Self {
        Self {
            topics: interest.topics(),
            interest,
            since: now,
            first_counts: BTreeMap::new(),
            reported: BTreeSet::new(),
        }
    }

    pub(super) fn is_of_topics(&self) -> bool {
        matches!(self.interest, Interest::Topics(_))
    }

    /// Everything there is to read, for a consumer that shares it with nobody.
    pub(super) fn everything(&self, snapshot: &Snapshot) -> Assignment {
        match &self.interest {
            Interest::Partitions(partitions) => partitions.clone(),
            Interest::Topics(topics) => {
                let all = |topic: &Arc<str>| {
                    let topic = topic.clone();
                    (0..count(snapshot, &topic) as i32)
                        .map(move |index| TopicPartition::new(topic.clone(), index))
                };
                topics.iter().flat_map(all).collect()
            }
        }
    }

    /// Whether every topic has been found.
    pub(super) fn is_complete(&self, snapshot: &Snapshot) -> bool {
        self.topics.iter().all(|topic| count(snapshot, topic) > 0)
    }

    /// Every record of a partition that appeared after the consumer is one "from now on".
    pub(super) fn start_of(&self, name: &TopicPartition, start: Position) -> Position {
        let is_new = self
            .first_counts
            .get(name.topic())
            .is_some_and(|&count| name.partition as usize >= count);
        if is_new && start.follows_the_end() { Position::Earliest } else { start }
    }

    /// Gives the problems that the application has not been told of.
    pub(super) fn on_metadata(&mut self, now: Instant, snapshot: &Snapshot) -> Vec<Error> {
        let mut problems = Vec::new();
        for (name, topic) in
            self.topics.iter().filter_map(|name| Some((name, snapshot.topics.get(name)?)))
        {
            if !topic.partitions.is_empty() || topic.is_absent() {
                self.first_counts.entry(name.clone()).or_insert(topic.partitions.len());
            }
            let problem = topic
                .problem(name, now)
                .or_else(|| self.absent_partition(now, name, topic.partitions.len()));
            match problem {
                Some(error) => problems.extend(self.reported.insert(name.clone()).then_some(error)),
                None => drop(self.reported.remove(name)),
            }
        }
        problems
    }

    fn absent_partition(&self, now: Instant, topic: &str, count: usize) -> Option<Error> {
        let Interest::Partitions(wanted) = &self.interest else { return None };
        let absent =
            wanted.iter().find(|name| name.topic() == topic && name.partition as usize >= count)?;
        let message =
            format!("topic {topic:?} has no partition {}: it has {count}", absent.partition);
        (count > 0 && now >= self.since + MISSING_GRACE)
            .then(|| Error::new(ErrorKind::UnknownTopic, message).about(absent))
    }
}

fn count(snapshot: &Snapshot, topic: &str) -> usize {
    snapshot.topics.get(topic).map_or(0, |topic| topic.partitions.len())
}
