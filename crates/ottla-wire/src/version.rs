//! Choosing the version of each request from what a broker offers.

use std::collections::HashMap;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::Encodable;

use crate::api::Request;
use crate::frame::{self, RequestHead};
use crate::reader::Reader;
use crate::{WireError, guard, varint};

/// The newest ApiVersions whose types are at hand.
pub const TYPED: i16 = 4;
/// From this version ApiVersions can name the broker that is meant, and any other refuses it
/// (KIP-1242). It is v4 with two more fields, and has v4's answer.
pub const FIRST_WITH_ADDRESSEE: i16 = 5;

/// The broker that a connection is meant to reach.
#[derive(Debug, Clone, Copy)]
pub struct Addressee<'a> {
    /// The id of its cluster.
    pub cluster_id: &'a str,
    /// Its own id.
    pub node_id: i32,
}

/// The versions that one broker accepts.
#[derive(Debug, Clone, Default)]
pub struct Versions {
    apis: HashMap<i16, (i16, i16)>,
    features: HashMap<String, i16>,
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
        let (api, oldest, newest) = (R::KEY, R::VERSIONS.min, R::NEWEST.min(cap));
        let since = R::SINCE;
        match self.apis.get(&(api as i16)) {
            Some(&(min, max)) if min.max(oldest) <= max.min(newest) => Ok(max.min(newest)),
            Some((min, max)) => Err(WireError::NoCommonVersion(format!(
                "the broker speaks {api:?} v{min} to v{max}, and ottla needs v{oldest} to \
                 v{newest} (Kafka {since} or later)"
            ))),
            None => Err(WireError::NoCommonVersion(format!(
                "the broker does not offer {api:?}, which needs Kafka {since} or later"
            ))),
        }
    }
}

/// Encodes a whole ApiVersions frame. Only v5 has an `addressee`, and it must.
pub fn encode_api_versions(
    head: RequestHead<'_>,
    request: &ApiVersionsRequest,
    addressee: Option<Addressee<'_>>,
) -> Result<Bytes, WireError> {
    let Some(Addressee { cluster_id, node_id }) = addressee else {
        return frame::encode_request(head, request);
    };
    let mut out = head.begin::<ApiVersionsRequest>();
    request.encode(&mut out, TYPED).map_err(WireError::message)?;
    let no_tagged_fields = out.pop();
    varint::write(&mut out, cluster_id.len() as u64 + 1);
    out.put_slice(cluster_id.as_bytes());
    out.put_i32(node_id);
    out.extend(no_tagged_fields);
    frame::finish(out, 0)
}

/// Decodes the answer to ApiVersions. A broker that does not know the version asked for says so
/// in a v0 body (KIP-511).
pub fn decode_api_versions(
    body: Bytes,
    version: i16,
    cap: usize,
) -> Result<ApiVersionsResponse, WireError> {
    let refused = Reader(&body).i16()? == ResponseError::UnsupportedVersion.code();
    guard::decode_within(body, if refused { 0 } else { version.min(TYPED) }, cap)
}
