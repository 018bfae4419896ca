//! Describing brokers and topics.

use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::metadata_response::MetadataResponseTopic;
use ottla_wire::messages::{ApiKey, BrokerId};
use ottla_wire::text;

use super::Admin;
use crate::error::{Error, ErrorKind, Refusal, Result};
use crate::types::{check_topic_name, known};

/// The cluster, as one broker sees it. Each list is in order of id or name.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The cluster's id.
    pub cluster_id: Option<String>,
    /// The brokers that are up.
    pub brokers: Vec<BrokerInfo>,
    /// The topics that were asked for.
    pub topics: Vec<TopicInfo>,
}

/// One broker.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerInfo {
    /// Its id.
    pub id: i32,
    /// The host that it advertises.
    pub host: String,
    /// The port that it advertises.
    pub port: u16,
    /// Its rack.
    pub rack: Option<String>,
}

/// One topic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// Whether Kafka keeps it for itself.
    pub internal: bool,
    /// Its partitions.
    pub partitions: Vec<PartitionInfo>,
}

/// One partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// Its index.
    pub partition: i32,
    /// The broker that leads it.
    pub leader: Option<i32>,
    /// The brokers that hold it, the preferred leader first.
    pub replicas: Vec<i32>,
    /// Those of them that are in sync.
    pub in_sync_replicas: Vec<i32>,
}

impl Admin {
    /// Describes the brokers, and every topic that the client may see.
    ///
    /// # Errors
    ///
    /// If no broker answers in time.
    pub async fn metadata(&self) -> Result<Metadata> {
        self.describe(None).await
    }

    /// Describes the brokers and these topics. It creates none.
    ///
    /// # Errors
    ///
    /// If a topic does not exist or may not be seen, or no broker answers in time.
    pub async fn metadata_of(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Metadata> {
        let topics = topics.into_iter().map(|topic| {
            check_topic_name(topic.as_ref()).map_err(Error::invalid)?;
            Ok(MetadataRequestTopic::default().with_name(Some(text(topic.as_ref()))))
        });
        self.describe(Some(topics.collect::<Result<_>>()?)).await
    }

    async fn describe(&self, topics: Option<Vec<MetadataRequestTopic>>) -> Result<Metadata> {
        let attempt = || async {
            let answer = self.cluster.describe(topics.clone()).await?;
            Refusal::check(ApiKey::Metadata, answer.error_code)?;
            let brokers = answer.brokers.iter().map(|broker| BrokerInfo {
                id: broker.node_id.0,
                host: broker.host.to_string(),
                port: broker.port.try_into().unwrap_or_default(),
                rack: broker.rack.as_ref().map(ToString::to_string),
            });
            let mut metadata = Metadata {
                cluster_id: answer.cluster_id.as_ref().map(ToString::to_string),
                brokers: brokers.collect(),
                topics: answer.topics.iter().map(topic_info).collect::<Result<_>>()?,
            };
            metadata.brokers.sort_by_key(|broker| broker.id);
            metadata.topics.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(metadata)
        };
        self.cluster.runtime().with_retries("read the metadata", attempt).await
    }
}

fn topic_info(topic: &MetadataResponseTopic) -> Result<TopicInfo> {
    let name = topic.name.as_ref().map(|name| name.to_string()).unwrap_or_default();
    Refusal::check(ApiKey::Metadata, topic.error_code).map_err(|refusal| {
        match refusal.is_absence() {
            true => Error::new(ErrorKind::UnknownTopic, format!("topic {name:?} does not exist")),
            false => Error::from(refusal).context(format_args!("topic {name:?}")),
        }
    })?;
    let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
    let partitions = topic.partitions.iter().map(|partition| PartitionInfo {
        partition: partition.partition_index,
        leader: known(partition.leader_id.0),
        replicas: ids(&partition.replica_nodes),
        in_sync_replicas: ids(&partition.isr_nodes),
    });
    let mut partitions: Vec<_> = partitions.collect();
    partitions.sort_by_key(|partition| partition.partition);
    Ok(TopicInfo { name, internal: topic.is_internal, partitions })
}
