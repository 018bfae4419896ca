//! How many partitions a topic has and who leads them, as the metadata cache knows it.

use std::fmt;
use std::sync::Arc;

use super::handle::Cluster;
use super::snapshot::{Snapshot, Topic};
use crate::backoff::API_TIMEOUT;
use crate::error::{Error, Result};
use crate::runtime::now;
use crate::stats::Metrics;
use crate::types::check_topic_name;

/// A topic's partitions at one moment. See [`Client::partitions`](crate::Client::partitions).
#[derive(Clone)]
#[doc(alias = "PartitionInfo")]
pub struct TopicLayout {
    snapshot: Arc<Snapshot>,
    topic: Arc<Topic>,
}

impl TopicLayout {
    /// `None` unless the snapshot has the topic's partitions.
    pub(crate) fn of(snapshot: Arc<Snapshot>, topic: &str) -> Option<Self> {
        let topic =
            snapshot.topics.get(topic).filter(|topic| !topic.partitions.is_empty())?.clone();
        Some(Self { snapshot, topic })
    }

    /// How many partitions the topic has, which is at least one.
    pub fn count(&self) -> i32 {
        self.topic.partitions.len() as i32
    }

    /// The id of the broker that leads a partition, if the partition exists and has a leader.
    pub fn leader(&self, partition: i32) -> Option<i32> {
        // A leader that the metadata does not list among the brokers is down.
        let node = self.topic.leader(partition).node?;
        self.snapshot.brokers.contains_key(&node).then_some(node.0)
    }
}

impl fmt::Debug for TopicLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicLayout").field("count", &self.count()).finish_non_exhaustive()
    }
}

/// Watches a topic until it is found, is known to be unusable, or the retry deadline has passed.
pub(crate) async fn find_layout(cluster: &Cluster, topic: &str) -> Result<TopicLayout> {
    check_topic_name(topic).map_err(Error::invalid)?;
    let mut watch = cluster.watch();
    watch.add(&topic.into());
    let search = async {
        loop {
            watch.changed().await;
            let snapshot = watch.snapshot();
            if let Some(layout) = TopicLayout::of(snapshot.clone(), topic) {
                return Ok(layout);
            }
            let problem = match &snapshot.last_error {
                Some(error) if !error.is_retriable() => Some(error.clone()),
                _ => snapshot.topics.get(topic).and_then(|known| known.problem(topic, now())),
            };
            match problem {
                Some(error) => return Err(error),
                None => watch.refresh_missing_topics(),
            }
        }
    };
    let limit = cluster.runtime().retry.deadline;
    tokio::time::timeout(limit, search).await.unwrap_or_else(|_| {
        let error = Error::timed_out(&format!("find topic {topic:?}"), limit, API_TIMEOUT);
        Err(error.because(cluster.snapshot().last_error.clone()))
    })
}

/// Adds what only the metadata knows: each address's broker id, and each partition's leader.
pub(crate) fn add_ids(snapshot: &Arc<Snapshot>, metrics: &mut Metrics) {
    metrics.add_broker_ids(&snapshot.brokers);
    for (name, topic) in &mut metrics.topics {
        let Some(layout) = TopicLayout::of(snapshot.clone(), name) else { continue };
        for (index, partition) in &mut topic.partitions {
            partition.leader = layout.leader(*index);
        }
    }
}
