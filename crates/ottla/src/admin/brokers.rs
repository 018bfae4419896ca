//! The cluster itself: its brokers, from Metadata, and its features, from ApiVersions and
//! UpdateFeatures.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ottla_wire::messages::update_features_request::FeatureUpdateKey;
use ottla_wire::messages::{ApiKey, MetadataResponse, UpdateFeaturesRequest};
use ottla_wire::text;

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::response::{check, check_code};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::types::Arrange;

/// From this version UpdateFeatures has an upgrade type in place of `allow_downgrade` (KIP-778).
const FIRST_WITH_UPGRADE_TYPE: i16 = 1;
const UPGRADE: i8 = 1;
const SAFE_DOWNGRADE: i8 = 2;

/// The cluster, as one broker sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterInfo {
    /// Its id.
    pub id: Option<String>,
    /// The brokers that are up, in order of id.
    pub brokers: Vec<BrokerInfo>,
    /// The broker that takes changes to the cluster. Under KRaft each response names any one.
    pub controller: Option<i32>,
}

/// One broker.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "Node")]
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
    /// The levels that the broker which responded could run at.
    pub supported: RangeInclusive<i16>,
}

/// The cluster itself.
impl Admin {
    /// The cluster's id and brokers. This and [`list_topics`](Self::list_topics) also work through
    /// a bootstrap server alone, when the advertised addresses cannot be reached.
    #[doc(alias = "describeCluster", alias = "describe_cluster")]
    pub async fn cluster(&self) -> Result<ClusterInfo> {
        let response = self.runner.metadata("describe the cluster", Some(Vec::new())).await?;
        Ok(cluster_info(&response))
    }

    /// The cluster's features, by name. Before Kafka 2.7 there are none.
    #[doc(alias = "describeFeatures")]
    pub async fn features(&self) -> Result<BTreeMap<String, Feature>> {
        let call = AdminCall::new(Target::AnyBroker, "describe the features");
        self.runner.one(CallKind::Read, call, describe_features).await
    }

    /// Sets each feature to a level, which may be lower only if that loses no metadata.
    #[doc(alias = "updateFeatures")]
    pub async fn update_features(
        &self,
        levels: impl IntoIterator<Item = (impl AsRef<str>, i16)>,
    ) -> Outcomes<String> {
        let levels =
            levels.into_iter().map(|(name, level)| (name.as_ref().to_owned(), level)).collect();
        let call = |(name, level): &(String, i16)| {
            AdminCall::new(Target::Controller, format!("set {name} to {level}"))
        };
        let send = |connection, (name, level)| update_feature(connection, name, level);
        let outcomes = self.runner.each(CallKind::Change, levels, call, send).await;
        outcomes.map_keys(|(name, _)| name)
    }
}

pub(super) fn cluster_info(response: &MetadataResponse) -> ClusterInfo {
    let mut brokers = Vec::new();
    for broker in &response.brokers {
        brokers.push(BrokerInfo {
            id: broker.node_id.0,
            host: broker.host.to_string(),
            port: broker.port.try_into().unwrap_or_default(),
            rack: broker.rack.as_ref().map(ToString::to_string),
        });
    }
    brokers.arrange_by_key(|broker| broker.id);
    ClusterInfo {
        id: response.cluster_id.as_ref().map(ToString::to_string),
        brokers,
        controller: crate::types::known(response.controller_id.0),
    }
}

async fn update_feature(connection: AdminConnection, name: String, level: i16) -> Result<()> {
    // The request must say whether it is a downgrade, so the present level is read first.
    let Some(feature) = describe_features(connection.clone()).await?.remove(&name) else {
        return Err(Error::new(ErrorKind::Unsupported, "the cluster has no such feature"));
    };
    let is_downgrade = level < feature.level;
    let mut update =
        FeatureUpdateKey::default().with_feature(text(&name)).with_max_version_level(level);
    if connection.version::<UpdateFeaturesRequest>()? >= FIRST_WITH_UPGRADE_TYPE {
        update.upgrade_type = if is_downgrade { SAFE_DOWNGRADE } else { UPGRADE };
    } else {
        update.allow_downgrade = is_downgrade;
    }
    let request = UpdateFeaturesRequest::default()
        .with_feature_updates(vec![update])
        .with_timeout_ms(connection.timeout_ms());
    let response = connection.send(request).await?;
    check(ApiKey::UpdateFeatures, response.error_code, &response.error_message)?;
    for result in &response.results {
        check(ApiKey::UpdateFeatures, result.error_code, &result.error_message)?;
    }
    Ok(())
}

async fn describe_features(connection: AdminConnection) -> Result<BTreeMap<String, Feature>> {
    let response = connection.send(crate::rpc::api_versions::request()).await?;
    check_code(ApiKey::ApiVersions, response.error_code)?;
    let mut features = BTreeMap::new();
    for feature in &response.supported_features {
        // A feature that is off is left out of the finalized ones.
        let finalized = response.finalized_features.iter().find(|other| other.name == feature.name);
        let level = finalized.map_or(0, |finalized| finalized.max_version_level);
        let supported = feature.min_version..=feature.max_version;
        features.insert(feature.name.to_string(), Feature { level, supported });
    }
    Ok(features)
}
