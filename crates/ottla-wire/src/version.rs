//! Choosing the version of each request from what a broker offers.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiVersionsResponse;

use crate::api::Request;
use crate::reader::Reader;
use crate::{WireError, guard};

/// The versions that one broker accepts.
#[derive(Debug, Clone, Default)]
pub struct Versions {
    apis: BTreeMap<i16, (i16, i16)>,
    features: BTreeMap<String, i16>,
}

impl Versions {
    /// Reads the ranges out of a broker's answer.
    pub fn new(response: &ApiVersionsResponse) -> Self {
        let apis = response.api_keys.iter();
        let features = response.finalized_features.iter();
        Self {
            apis: apis.map(|api| (api.api_key, (api.min_version, api.max_version))).collect(),
            features: features
                .map(|feature| (feature.name.to_string(), feature.max_version_level))
                .collect(),
        }
    }

    /// The level at which the cluster has finalised a feature (KIP-584), or 0.
    pub fn feature_level(&self, name: &str) -> i16 {
        self.features.get(name).copied().unwrap_or(0)
    }

    /// Whether the broker accepts this version of `R`.
    pub fn accepts<R: Request>(&self, version: i16) -> bool {
        self.apis.get(&(R::KEY as i16)).is_some_and(|&(min, max)| (min..=max).contains(&version))
    }

    /// The newest version of `R` that both sides speak.
    pub fn pick<R: Request>(&self) -> Result<i16, WireError> {
        self.pick_up_to::<R>(i16::MAX)
    }

    /// The newest version of `R`, no newer than `cap`, that both sides speak.
    pub fn pick_up_to<R: Request>(&self, cap: i16) -> Result<i16, WireError> {
        let (api, oldest, newest) = (R::KEY, R::VERSIONS.min, R::VERSIONS.max.min(cap));
        match self.apis.get(&(api as i16)) {
            Some(&(min, max)) if min.max(oldest) <= max.min(newest) => Ok(max.min(newest)),
            Some((min, max)) => Err(WireError::NoCommonVersion(format!(
                "the broker speaks {api:?} v{min} to v{max}, and ottla needs v{oldest} to \
                 v{newest} (Kafka 2.1 or later)"
            ))),
            None => Err(WireError::NoCommonVersion(format!("the broker does not offer {api:?}"))),
        }
    }
}

/// Decodes the answer to ApiVersions. A broker that does not know the version asked for says so
/// in a v0 body (KIP-511).
pub fn decode_api_versions(
    body: Bytes,
    version: i16,
    cap: usize,
) -> Result<ApiVersionsResponse, WireError> {
    let refused = Reader(&body).i16()? == ResponseError::UnsupportedVersion.code();
    guard::decode_within(body, if refused { 0 } else { version }, cap)
}
