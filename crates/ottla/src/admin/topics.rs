//! Creating topics.

use ottla_wire::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use ottla_wire::messages::{ApiKey, CreateTopicsRequest};
use ottla_wire::text;

use super::Admin;
use crate::error::{Error, ErrorKind, Refusal, Result};
use crate::types::{check_topic_name, millis};

/// From this version a topic can take the broker's defaults (KIP-464).
const FIRST_WITH_DEFAULTS: i16 = 4;

/// A topic to create. What is not set takes the broker's default, from Kafka 2.4 on.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    configs: Vec<(String, String)>,
}

impl NewTopic {
    /// A topic with this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), partitions: None, replication_factor: None, configs: Vec::new() }
    }

    /// How many partitions it has.
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// How many brokers hold each partition.
    pub fn replication_factor(self, replication_factor: i16) -> Self {
        Self { replication_factor: Some(replication_factor), ..self }
    }

    /// One of Kafka's topic settings, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.push((name.into(), value.into()));
        self
    }
}

impl Admin {
    /// Creates a topic. Other brokers may take a moment to hear of it; producers and consumers
    /// allow for that.
    ///
    /// # Errors
    ///
    /// If the broker refuses, or none answers in time. For a topic that exists already the
    /// [`broker_code`](Error::broker_code) is 36, which is also what a retry gets if the first
    /// attempt succeeded and its answer was lost.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<()> {
        check_topic_name(&topic.name).map_err(Error::invalid)?;
        let (lane, wait) = (self.cluster.lane("slow"), self.cluster.net().settings.request_timeout);
        let configs = topic.configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let creatable = CreatableTopic::default()
            .with_name(text(&topic.name))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![creatable])
            .with_timeout_ms(millis(wait));

        let attempt = || async {
            let snapshot = self.cluster.watch().fresh().await?;
            let controller = snapshot.controller.and_then(|id| snapshot.broker(id));
            let controller = controller.ok_or_else(|| {
                Error::new(ErrorKind::Connection, "the cluster has no controller")
            })?;
            let connection = lane.connect(&controller).await?;
            let version = connection.version::<CreateTopicsRequest>()?;
            if version < FIRST_WITH_DEFAULTS
                && topic.partitions.zip(topic.replication_factor).is_none()
            {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "brokers before Kafka 2.4 need both the partitions and the replication factor",
                ));
            }
            let answer = connection.send(&request, version, wait).await?;
            let result = answer.topics.first().ok_or_else(|| {
                Error::new(ErrorKind::Protocol, "the response leaves the topic out")
            })?;
            Refusal::check(ApiKey::CreateTopics, result.error_code)
                .map_err(|refusal| refusal.explained(result.error_message.as_deref()))
        };
        self.cluster
            .runtime()
            .with_retries(&format!("create topic {:?}", topic.name), attempt)
            .await
    }
}
