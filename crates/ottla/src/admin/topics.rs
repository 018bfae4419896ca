//! Topics: Metadata, CreateTopics, DeleteTopics and CreatePartitions.

use std::collections::BTreeMap;

use ottla_wire::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use ottla_wire::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use ottla_wire::messages::delete_topics_request::DeleteTopicState;
use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::metadata_response::MetadataResponseTopic;
use ottla_wire::messages::{
    ApiKey, BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
    MetadataRequest, TopicName,
};
use ottla_wire::text;

use super::brokers::{ClusterInfo, cluster_info};
use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::handle::unique_names;
use super::response::{broker_ids, check, in_order};
use super::{Admin, Outcomes};
use crate::error::{BrokerError, Error, ErrorKind, Result, check_name};
use crate::types::{Arrange, check_topic_name, known};

/// From this version of CreateTopics, -1 stands for the broker's defaults (KIP-464).
const FIRST_WITH_DEFAULTS: i16 = 4;
/// From this version DeleteTopics has room for ids, and names its topics in another field.
const FIRST_WITH_IDS: i16 = 6;

/// A topic to create. What is not set takes the broker's default, from Kafka 2.4 on.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    replicas: Vec<Vec<i32>>,
    configs: Vec<(String, String)>,
}

impl NewTopic {
    /// A topic with this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: None,
            replication_factor: None,
            replicas: Vec::new(),
            configs: Vec::new(),
        }
    }

    /// How many partitions it has.
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// How many brokers hold each partition.
    pub fn replication_factor(self, replication_factor: i16) -> Self {
        Self { replication_factor: Some(replication_factor), ..self }
    }

    /// The brokers that hold each partition, the preferred leader first. Brokers refuse this together
    /// with a number of partitions or a replication factor.
    #[doc(alias = "replicasAssignments")]
    pub fn replicas(
        self,
        replicas: impl IntoIterator<Item = impl IntoIterator<Item = i32>>,
    ) -> Self {
        Self { replicas: replicas.into_iter().map(Vec::from_iter).collect(), ..self }
    }

    /// One of Kafka's topic settings, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.push((name.into(), value.into()));
        self
    }

    fn request_entry(&self, version: i16) -> Result<CreatableTopic> {
        check_topic_name(&self.name).map_err(Error::invalid)?;
        let needs_defaults = self.partitions.is_none() || self.replication_factor.is_none();
        if needs_defaults && self.replicas.is_empty() && version < FIRST_WITH_DEFAULTS {
            let message =
                "brokers before Kafka 2.4 need both the partitions and the replication factor";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let configs = self.configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let assignments = self.replicas.iter().zip(0..).map(|(brokers, index)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers.iter().copied().map(BrokerId).collect())
        });
        Ok(CreatableTopic::default()
            .with_assignments(assignments.collect())
            .with_name(text(&self.name))
            .with_num_partitions(self.partitions.unwrap_or(-1))
            .with_replication_factor(self.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect()))
    }
}

/// More partitions for a topic.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewPartitions {
    topic: String,
    total: i32,
    replicas: Option<Vec<Vec<i32>>>,
}

impl NewPartitions {
    /// As many as bring `topic` to `total`.
    pub fn new(topic: impl Into<String>, total: i32) -> Self {
        Self { topic: topic.into(), total, replicas: None }
    }

    /// The brokers that hold each new partition, the preferred leader first. By default the
    /// controller chooses them.
    pub fn replicas(
        self,
        replicas: impl IntoIterator<Item = impl IntoIterator<Item = i32>>,
    ) -> Self {
        Self { replicas: Some(replicas.into_iter().map(Vec::from_iter).collect()), ..self }
    }

    fn request_entry(&self) -> CreatePartitionsTopic {
        let assignment = |brokers: &Vec<i32>| {
            CreatePartitionsAssignment::default()
                .with_broker_ids(brokers.iter().copied().map(BrokerId).collect())
        };
        CreatePartitionsTopic::default()
            .with_name(text(&self.topic))
            .with_count(self.total)
            .with_assignments(
                self.replicas.as_ref().map(|all| all.iter().map(assignment).collect()),
            )
    }
}

/// One topic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "TopicDescription")]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// Whether Kafka keeps it for itself.
    pub is_internal: bool,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionInfo>,
}

/// One partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "TopicPartitionInfo")]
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

/// One broker's view of the cluster and of some topics, at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClusterMetadata {
    /// The `host:port` that responded.
    pub source: String,
    /// The cluster's id and brokers.
    pub cluster: ClusterInfo,
    /// Each topic in order of name, with its description or the reason why there is none.
    pub topics: Vec<(String, Result<TopicInfo>)>,
}

/// Topics.
impl Admin {
    /// The brokers and these topics, or all topics with `None`, from a single Metadata response.
    ///
    /// Unlike [`describe_topics`](Self::describe_topics), it asks as a producer does. It does not wait
    /// for a topic to appear, and under [`auto_create_topics`](crate::ClientBuilder::auto_create_topics)
    /// it has a missing one created.
    #[doc(alias = "fetch_metadata")]
    pub async fn metadata(&self, topics: Option<&[&str]>) -> Result<ClusterMetadata> {
        let mut wanted = Vec::new();
        for name in topics.unwrap_or_default() {
            check_name("a topic's name", name)?;
            wanted.push(MetadataRequestTopic::default().with_name(Some(text(name))));
        }
        let (response, source) = self.runner.metadata_creating(topics.and(Some(wanted))).await?;
        let mut topics = Vec::new();
        for topic in &response.topics {
            topics.push((name_of(&topic.name), topic_info(topic)));
        }
        topics.arrange_by(|(a, _), (b, _)| a.cmp(b));
        Ok(ClusterMetadata { source: source.to_string(), cluster: cluster_info(&response), topics })
    }

    /// Every topic that the client may see, in order of name.
    #[doc(alias = "listTopics")]
    pub async fn list_topics(&self) -> Result<Vec<TopicInfo>> {
        let response = self.runner.metadata("list the topics", None).await?;
        let mut topics = Vec::new();
        for topic in &response.topics {
            // A topic that is being deleted comes with an error, and is left out.
            if let Ok(info) = topic_info(topic) {
                topics.push(info);
            }
        }
        topics.arrange_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// Describes these topics. It creates none.
    #[doc(alias = "describeTopics")]
    pub async fn describe_topics(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String, TopicInfo> {
        let call = |name: &String| {
            AdminCall::new(Target::AnyBroker, format!("describe topic {name:?}"))
                .with_strings([name])
        };
        self.runner.batched(CallKind::Read, unique_names(names), call, describe).await
    }

    /// Creates topics. One that exists is an error of the kind [`AlreadyExists`](crate::ErrorKind::AlreadyExists).
    #[doc(alias = "createTopics")]
    pub async fn create_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Outcomes<String> {
        let call = |topic: &NewTopic| {
            let configs = topic.configs.iter().flat_map(|(name, value)| [name, value]);
            AdminCall::new(Target::Controller, format!("create topic {:?}", topic.name))
                .with_strings(configs)
        };
        let outcomes =
            self.runner.batched(CallKind::Change, Vec::from_iter(topics), call, create).await;
        outcomes.map_keys(|topic| topic.name)
    }

    /// Deletes topics, with their records and the offsets that groups have committed for them.
    #[doc(alias = "deleteTopics")]
    pub async fn delete_topics(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String> {
        let call = |name: &String| {
            AdminCall::new(Target::Controller, format!("delete topic {name:?}"))
                .with_strings([name])
        };
        self.runner.batched(CallKind::Change, unique_names(names), call, delete).await
    }

    /// Adds partitions until each topic has so many. Keys then hash to other partitions than before.
    pub async fn grow_topics(
        &self,
        topics: impl IntoIterator<Item = (impl AsRef<str>, i32)>,
    ) -> Outcomes<String> {
        let topics =
            topics.into_iter().map(|(name, total)| NewPartitions::new(name.as_ref(), total));
        self.create_partitions(Vec::from_iter(topics)).await
    }

    /// Like [`grow_topics`](Self::grow_topics), with a say in which brokers hold the new partitions.
    #[doc(alias = "createPartitions")]
    pub async fn create_partitions(
        &self,
        partitions: impl IntoIterator<Item = NewPartitions>,
    ) -> Outcomes<String> {
        let call = |NewPartitions { topic, .. }: &NewPartitions| {
            AdminCall::new(Target::Controller, format!("add partitions to topic {topic:?}"))
                .with_strings([topic])
        };
        let items = Vec::from_iter(partitions);
        let outcomes = self.runner.batched(CallKind::Change, items, call, create_partitions).await;
        outcomes.map_keys(|partitions| partitions.topic)
    }
}

async fn describe(
    connection: AdminConnection,
    names: Vec<String>,
) -> Result<Vec<Result<TopicInfo>>> {
    let mut topics = Vec::new();
    for name in &names {
        topics.push(MetadataRequestTopic::default().with_name(Some(text(name))));
    }
    let request =
        MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(false);
    let response = connection.send(request).await?;

    let mut results = BTreeMap::new();
    for topic in &response.topics {
        results.insert(name_of(&topic.name), topic_info(topic));
    }
    Ok(in_order(names, results))
}

async fn create(connection: AdminConnection, topics: Vec<NewTopic>) -> Result<Vec<Result<()>>> {
    let version = connection.version::<CreateTopicsRequest>()?;
    let mut entries = Vec::new();
    let mut not_sent = BTreeMap::new();
    for topic in &topics {
        match topic.request_entry(version) {
            Ok(entry) => entries.push(entry),
            Err(error) => {
                not_sent.insert(topic.name.clone(), Err(error));
            }
        }
    }
    let request = CreateTopicsRequest::default()
        .with_topics(entries)
        .with_validate_only(connection.validate_only)
        .with_timeout_ms(connection.timeout_ms());
    let response = connection.send(request).await?;

    let mut results = BTreeMap::new();
    for topic in &response.topics {
        let result = check(ApiKey::CreateTopics, topic.error_code, &topic.error_message);
        results.insert(topic.name.to_string(), result);
    }
    results.extend(not_sent);
    Ok(in_order(topics.into_iter().map(|topic| topic.name), results))
}

async fn delete(connection: AdminConnection, names: Vec<String>) -> Result<Vec<Result<()>>> {
    let version = connection.version::<DeleteTopicsRequest>()?;
    let mut request = DeleteTopicsRequest::default().with_timeout_ms(connection.timeout_ms());
    for name in &names {
        if version >= FIRST_WITH_IDS {
            request.topics.push(DeleteTopicState::default().with_name(Some(text(name))));
        } else {
            request.topic_names.push(text(name));
        }
    }
    let response = connection.send(request).await?;

    let mut results = BTreeMap::new();
    for topic in &response.responses {
        let result = check(ApiKey::DeleteTopics, topic.error_code, &topic.error_message);
        results.insert(name_of(&topic.name), result);
    }
    Ok(in_order(names, results))
}

async fn create_partitions(
    connection: AdminConnection,
    topics: Vec<NewPartitions>,
) -> Result<Vec<Result<()>>> {
    let entries = topics.iter().map(NewPartitions::request_entry).collect();
    let request = CreatePartitionsRequest::default()
        .with_topics(entries)
        .with_validate_only(connection.validate_only)
        .with_timeout_ms(connection.timeout_ms());
    let response = connection.send(request).await?;

    let mut results = BTreeMap::new();
    for topic in &response.results {
        let result = check(ApiKey::CreatePartitions, topic.error_code, &topic.error_message);
        results.insert(topic.name.to_string(), result);
    }
    Ok(in_order(topics.into_iter().map(|partitions| partitions.topic), results))
}

fn topic_info(topic: &MetadataResponseTopic) -> Result<TopicInfo> {
    if let Err(error) = BrokerError::check(ApiKey::Metadata, topic.error_code) {
        if error.is_unknown_topic_or_partition() {
            return Err(Error::new(ErrorKind::UnknownTopic, "it does not exist"));
        }
        return Err(error.into());
    }
    let mut partitions = Vec::new();
    for partition in &topic.partitions {
        partitions.push(PartitionInfo {
            partition: partition.partition_index,
            leader: known(partition.leader_id.0),
            replicas: broker_ids(&partition.replica_nodes),
            in_sync_replicas: broker_ids(&partition.isr_nodes),
        });
    }
    partitions.arrange_by_key(|partition| partition.partition);
    Ok(TopicInfo { name: name_of(&topic.name), is_internal: topic.is_internal, partitions })
}

/// A name is null only in the response to a request by topic id, which the admin client never sends.
fn name_of(name: &Option<TopicName>) -> String {
    name.as_ref().map(|name| name.to_string()).unwrap_or_default()
}
