//! The cluster itself: its brokers, features and log directories.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ottla_wire::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::update_features_request::FeatureUpdateKey;
use ottla_wire::messages::*;
use ottla_wire::text;

use super::errand::{Contact, Effect, Target, check, nested, only};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{TopicPartition, known};

/// The cluster, as one broker sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterInfo {
    /// Its id.
    pub id: Option<String>,
    /// The brokers that are up, in order of id.
    pub brokers: Vec<BrokerInfo>,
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

/// A versioned feature of the cluster, such as `transaction.version` (KIP-584).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Feature {
    /// The level in force. It is 0 if the feature is off.
    pub level: i16,
    /// The levels that the broker which answered could run at.
    pub supported: RangeInclusive<i16>,
}

/// One of a broker's log directories.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LogDir {
    /// Its path on the broker.
    pub path: String,
    /// Why it is offline, if it is.
    pub error: Option<Error>,
    /// The size of its volume, from Kafka 3.3.
    pub total_bytes: Option<u64>,
    /// The free space there.
    pub usable_bytes: Option<u64>,
    /// The replicas in it.
    pub replicas: Vec<ReplicaInfo>,
}

/// A replica in a [`LogDir`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaInfo {
    /// Its partition.
    pub partition: TopicPartition,
    /// The size of its log.
    pub bytes: u64,
    /// Whether it is a copy that will replace the one in another directory.
    pub is_future: bool,
}

/// The cluster itself.
impl Admin {
    /// The cluster's id and brokers. This and [`list_topics`](Self::list_topics) also work through
    /// a seed alone, when the advertised addresses cannot be reached.
    pub async fn cluster(&self) -> Result<ClusterInfo> {
        let answer = self.view("describe the cluster", Some(Vec::new())).await?;
        let brokers = answer.brokers.iter().map(|broker| BrokerInfo {
            id: broker.node_id.0,
            host: broker.host.to_string(),
            port: broker.port.try_into().unwrap_or_default(),
            rack: broker.rack.as_ref().map(ToString::to_string),
        });
        let mut brokers: Vec<_> = brokers.collect();
        brokers.sort_by_key(|broker| broker.id);
        Ok(ClusterInfo { id: answer.cluster_id.map(|id| id.to_string()), brokers })
    }

    pub(super) async fn view(
        &self,
        what: &str,
        topics: Option<Vec<MetadataRequestTopic>>,
    ) -> Result<MetadataResponse> {
        self.cluster.with_retries(what, || self.cluster.describe(topics.clone())).await
    }

    /// The cluster's features, by name. Before Kafka 2.7 there are none.
    pub async fn features(&self) -> Result<BTreeMap<String, Feature>> {
        self.one(Effect::Reads, Target::Any.to("describe the features"), features).await
    }

    /// Sets each feature to a level, which may be lower only if that loses no metadata.
    pub async fn update_features(
        &self,
        levels: impl IntoIterator<Item = (impl AsRef<str>, i16)>,
    ) -> Outcomes<String> {
        const UPGRADE: i8 = 1;
        const SAFE_DOWNGRADE: i8 = 2;
        let levels =
            levels.into_iter().map(|(name, level)| (name.as_ref().to_owned(), level)).collect();
        let errand =
            |(name, level): &(String, i16)| Target::Controller.to(format!("set {name} to {level}"));
        let call = async |contact: Contact, (name, level): (String, i16)| {
            let Some(feature) = features(contact.clone()).await?.remove(&name) else {
                return Err(Error::new(ErrorKind::Unsupported, "the cluster has no such feature"));
            };
            let update =
                FeatureUpdateKey::default().with_feature(text(&name)).with_max_version_level(level);
            let update = match (
                contact.connection.version::<UpdateFeaturesRequest>()?,
                level < feature.level,
            ) {
                (0, is_lower) => update.with_allow_downgrade(is_lower),
                (_, is_lower) => {
                    update.with_upgrade_type(if is_lower { SAFE_DOWNGRADE } else { UPGRADE })
                }
            };
            let request = UpdateFeaturesRequest::default().with_feature_updates(vec![update]);
            let answer = contact.ask(request.with_timeout_ms(contact.timeout_ms())).await?;
            check(ApiKey::UpdateFeatures, answer.error_code, &answer.error_message)?;
            answer
                .results
                .iter()
                .try_for_each(|r| check(ApiKey::UpdateFeatures, r.error_code, &r.error_message))
        };
        self.each(Effect::Changes, levels, errand, call).await.keyed(|(name, _)| name)
    }

    /// The log directories of these brokers, with the size of each replica.
    pub async fn describe_log_dirs(
        &self,
        brokers: impl IntoIterator<Item = i32>,
    ) -> Outcomes<i32, Vec<LogDir>> {
        let errand = |&id: &i32| {
            Target::Broker(id).to(format!("describe the log directories of broker {id}"))
        };
        let call = async |contact: Contact, _| {
            let answer = contact.ask(DescribeLogDirsRequest::default().with_topics(None)).await?;
            check(ApiKey::DescribeLogDirs, answer.error_code, &None)?;
            let dirs = answer.results.iter().map(|dir| {
                let replicas = dir.topics.iter().flat_map(|topic| {
                    topic.partitions.iter().map(|replica| ReplicaInfo {
                        partition: TopicPartition::new(
                            topic.name.as_str(),
                            replica.partition_index,
                        ),
                        bytes: replica.partition_size.max(0) as u64,
                        is_future: replica.is_future_key,
                    })
                });
                LogDir {
                    path: dir.log_dir.to_string(),
                    error: check(ApiKey::DescribeLogDirs, dir.error_code, &None).err(),
                    total_bytes: known(dir.total_bytes).map(i64::cast_unsigned),
                    usable_bytes: known(dir.usable_bytes).map(i64::cast_unsigned),
                    replicas: replicas.collect(),
                }
            });
            Ok(dirs.collect())
        };
        self.each(Effect::Reads, Vec::from_iter(brokers), errand, call).await
    }

    /// Starts moving replicas of one broker, each into the log directory at this path.
    pub async fn move_replicas(
        &self,
        broker: i32,
        moves: impl IntoIterator<Item = (TopicPartition, impl AsRef<str>)>,
    ) -> Outcomes<TopicPartition> {
        let moves =
            moves.into_iter().map(|(name, path)| (name, path.as_ref().to_owned())).collect();
        let errand = |(name, path): &(TopicPartition, String)| {
            Target::Broker(broker).to(format!("move {name} to {path}"))
        };
        let call = async |contact: Contact, (name, path): (TopicPartition, String)| {
            let topics = nested!(
                AlterReplicaLogDirTopic,
                with_name,
                with_partitions,
                [(&name, name.partition)]
            );
            let dir = AlterReplicaLogDir::default().with_path(text(&path)).with_topics(topics);
            let answer =
                contact.ask(AlterReplicaLogDirsRequest::default().with_dirs(vec![dir])).await?;
            check(
                ApiKey::AlterReplicaLogDirs,
                only(only(answer.results)?.partitions)?.error_code,
                &None,
            )
        };
        self.each(Effect::Changes, moves, errand, call).await.keyed(|(name, _)| name)
    }
}

async fn features(contact: Contact) -> Result<BTreeMap<String, Feature>> {
    let answer = contact.ask(crate::net::api_versions_request()).await?;
    check(ApiKey::ApiVersions, answer.error_code, &None)?;
    let features = answer.supported_features.iter().map(|feature| {
        let finalized = answer.finalized_features.iter().find(|other| other.name == feature.name);
        let level = finalized.map_or(0, |finalized| finalized.max_version_level);
        (
            feature.name.to_string(),
            Feature { level, supported: feature.min_version..=feature.max_version },
        )
    });
    Ok(features.collect())
}
