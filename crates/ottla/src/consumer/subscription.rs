//! What a consumer is asked to read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex_lite::Regex;

use crate::error::{Error, Result, check_name};
use crate::types::{Assignment, Gather, TopicPartition, check_topic_name};

#[derive(Debug, Clone)]
pub(crate) enum Subscription {
    Topics(BTreeSet<Arc<str>>),
    /// The pattern as it was given, and made to match whole names.
    Pattern(Arc<str>, Regex),
    Partitions(Assignment),
}

impl Subscription {
    pub(super) fn topics(topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let topics: BTreeSet<Arc<str>> =
            topics.into_iter().map(|topic| topic.as_ref().into()).gather();
        if let Some(pattern) = topics.iter().find(|topic| topic.contains(['^', '*'])) {
            return Err(Error::invalid(format!(
                "{pattern:?} is not a valid topic name; give a pattern to `subscribe_matching`"
            )));
        }
        check_names(&topics)?;
        Ok(Self::Topics(topics))
    }

    pub(super) fn pattern(pattern: &str) -> Result<Self> {
        check_name("a pattern", pattern)?;
        // Alone first, since a stray parenthesis could pair up with those around it.
        let regex = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        let invalid =
            |error| Error::invalid(format!("{pattern:?} is not a valid pattern: {error}"));
        Ok(Self::Pattern(pattern.into(), regex.map_err(invalid)?))
    }

    pub(super) fn partitions(
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<Self> {
        Self::checked_partitions(partitions).map(Self::Partitions)
    }

    pub(super) fn checked_partitions(
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<Assignment> {
        // Partitions that share their topic's name compare quickly.
        let mut names = BTreeMap::new();
        let partitions =
            partitions.into_iter().map(Into::into).map(|TopicPartition { topic, partition }| {
                TopicPartition::sharing(names.entry(topic.clone()).or_insert(topic), partition)
            });
        let partitions: Assignment = partitions.gather();
        if let Some(wrong) = partitions.iter().find(|partition| partition.partition < 0) {
            return Err(Error::invalid(format!("partition {} is negative", wrong.partition)));
        }
        check_names(names.keys())?;
        Ok(partitions)
    }

    /// The topics that it names outright.
    pub(super) fn names(&self) -> BTreeSet<Arc<str>> {
        match self {
            Self::Topics(topics) => topics.clone(),
            Self::Pattern(..) => BTreeSet::new(),
            Self::Partitions(partitions) => {
                partitions.iter().map(|partition| partition.topic.clone()).gather()
            }
        }
    }

    pub(super) fn includes(&self, partition: &TopicPartition) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(partition.topic()),
            Self::Pattern(_, regex) => regex.is_match(partition.topic()),
            Self::Partitions(partitions) => partitions.contains(partition),
        }
    }

    pub(super) fn is_subscription(&self) -> bool {
        !matches!(self, Self::Partitions(_))
    }
}

fn check_names<'a>(topics: impl IntoIterator<Item = &'a Arc<str>>) -> Result<()> {
    for topic in topics {
        check_topic_name(topic).map_err(Error::invalid)?;
    }
    Ok(())
}
