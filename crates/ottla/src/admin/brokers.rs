//! The cluster itself: its brokers and features.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::update_features_request::FeatureUpdateKey;
use ottla_wire::messages::*;
use ottla_wire::text;

use super::errand::{Contact, Effect, Target, check};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};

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
