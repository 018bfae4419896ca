//! The flags that choose partitions.

use std::collections::BTreeSet;

use ottla::admin::Admin;
use ottla::{RetryPolicy, TopicPartition};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::output::all_of;

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Only in this topic; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC")]
    pub(crate) topics: Vec<String>,
    /// Only in this partition; repeatable
    #[arg(short, long = "partition", value_name = "N", requires = "topics")]
    pub(crate) partitions: Vec<i32>,
}

impl Selection {
    /// Those of the topics that are named. With none, it is empty.
    pub(crate) async fn named(&self, admin: &Admin) -> Result<BTreeSet<TopicPartition>> {
        let mut chosen = BTreeSet::new();
        for topic in all_of(admin.describe_topics(&self.topics).await)? {
            let all = Vec::from_iter(topic.partitions.iter().map(|info| info.partition));
            if let Some(missing) = self.partitions.iter().find(|index| !all.contains(index)) {
                let (name, count) = (&topic.name, all.len());
                return Err(Failure::Failed(format!(
                    "there is no partition {name}-{missing}: its topic has {count} partitions"
                )));
            }
            let indexes = if self.partitions.is_empty() { &all } else { &self.partitions };
            chosen.extend(indexes.iter().map(|index| TopicPartition::new(&topic.name[..], *index)));
        }
        Ok(chosen)
    }

    /// The same, but with no topic named it is every partition of the cluster.
    pub(crate) async fn named_or_all(&self, admin: &Admin) -> Result<BTreeSet<TopicPartition>> {
        if !self.topics.is_empty() {
            return self.named(admin).await;
        }
        let mut all = BTreeSet::new();
        for topic in admin.list_topics().await? {
            all.extend(
                topic
                    .partitions
                    .iter()
                    .map(|info| TopicPartition::new(&topic.name[..], info.partition)),
            );
        }
        Ok(all)
    }

    pub(crate) fn includes(&self, name: &TopicPartition) -> bool {
        (self.topics.is_empty() || self.topics.iter().any(|topic| topic == name.topic()))
            && (self.partitions.is_empty() || self.partitions.contains(&name.partition()))
    }
}

/// A row that begins with the partition, and goes on with the fields of `rest`.
pub(crate) fn row(name: &TopicPartition, rest: Value) -> Value {
    let mut row = json!({ "topic": name.topic(), "partition": name.partition() });
    if let (Value::Object(row), Value::Object(rest)) = (&mut row, rest) {
        row.extend(rest);
    }
    row
}

/// For reading offsets that are only to be shown. A partition without a leader is often what the
/// reader is looking for, and must not hold the others up. These attempts outlast an election.
pub(crate) fn for_showing(admin: &Admin) -> Result<Admin> {
    Ok(admin.clone().with_retry(RetryPolicy::default().attempts(8))?)
}
