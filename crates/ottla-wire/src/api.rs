//! The APIs that ottla speaks, each a request type tied to its response.

use bytes::Bytes;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Message};

use crate::guard::{self, Guarded};
use crate::messages::*;
use crate::{WireError, frame, newer, version};

/// A request, and what answers it.
pub trait Request: Message + Encodable + HeaderVersion + Send + Sync + 'static {
    /// The API's key.
    const KEY: ApiKey;
    /// The answer.
    type Response: Guarded + HeaderVersion + Send + 'static;
    /// The first release of Kafka in which ottla can use it.
    const SINCE: &'static str;
    /// The newest version in which any request of this type can be sent.
    const NEWEST: i16 = match newer::first_with_topic_ids(Self::KEY) {
        Some(_) => Self::VERSIONS.max,
        None => newest::<Self>(),
    };

    /// For how many milliseconds the broker asks to be left alone (KIP-219).
    fn throttle_ms(response: &Self::Response) -> i32;
}

const fn newest<R: Request>() -> i16 {
    match newer::first_version(R::KEY) {
        Some(version) => version,
        None => R::VERSIONS.max,
    }
}

macro_rules! throttle {
    ($response:ident) => {
        $response.throttle_time_ms
    };
    ($response:ident unthrottled) => {{
        let _ = $response;
        0
    }};
}

macro_rules! apis {
    ($($key:ident = $code:literal, $since:literal: $request:ty => $response:ty $(| $unthrottled:ident)?,)*) => {
        /// The key of an API.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[expect(missing_docs, reason = "each is named as in Kafka's protocol guide")]
        pub enum ApiKey {
            $($key = $code,)*
        }

        impl TryFrom<i16> for ApiKey {
            type Error = WireError;

            fn try_from(code: i16) -> Result<Self, WireError> {
                match code {
                    $($code => Ok(Self::$key),)*
                    _ => Err(WireError::Malformed("unknown API key")),
                }
            }
        }

        impl ApiKey {
            /// The version of the header in front of this version of its request.
            pub fn request_header_version(self, version: i16) -> i16 {
                match self {
                    $(Self::$key => <$request>::header_version(version),)*
                }
            }
        }

        $(impl Request for $request {
            const SINCE: &'static str = $since;
            const KEY: ApiKey = ApiKey::$key;
            type Response = $response;

            fn throttle_ms(response: &$response) -> i32 {
                throttle!(response $($unthrottled)?)
            }
        })*

        /// Decodes a response frame (less its length) as the client would, and discards it.
        pub fn check_response(key: ApiKey, version: i16, frame: Bytes) -> Result<(), WireError> {
            if key == ApiKey::ApiVersions {
                let body = frame::response_body::<ApiVersionsRequest>(frame, version)?;
                return version::decode_api_versions(body, version, guard::HEAP_CAP).map(drop);
            }
            match key {
                $(ApiKey::$key => {
                    let body = frame::response_body::<$request>(frame, version)?;
                    frame::decode_response::<$request>(body, version, guard::HEAP_CAP).map(drop)
                })*
            }
        }

        /// Every API with the oldest and newest version that can be encoded.
        pub const SUPPORTED: &[(ApiKey, i16, i16)] =
            &[$((ApiKey::$key, <$request>::VERSIONS.min, newest::<$request>())),*];
    };
}

// Each with its key, and the first release of Kafka in which ottla can use it.
apis! {
    AddOffsetsToTxn = 25, "2.1": AddOffsetsToTxnRequest => AddOffsetsToTxnResponse,
    AddPartitionsToTxn = 24, "2.1": AddPartitionsToTxnRequest => AddPartitionsToTxnResponse,
    AddRaftVoter = 80, "3.9": AddRaftVoterRequest => AddRaftVoterResponse,
    AlterClientQuotas = 49, "2.6": AlterClientQuotasRequest => AlterClientQuotasResponse,
    AlterPartitionReassignments = 45, "2.4": AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse,
    AlterReplicaLogDirs = 34, "2.1": AlterReplicaLogDirsRequest => AlterReplicaLogDirsResponse,
    AlterShareGroupOffsets = 91, "4.2": AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse,
    AlterUserScramCredentials = 51, "2.7": AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse,
    ApiVersions = 18, "2.1": ApiVersionsRequest => ApiVersionsResponse,
    ConsumerGroupDescribe = 69, "4.0": ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse,
    ConsumerGroupHeartbeat = 68, "4.0": ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse,
    CreateAcls = 30, "2.1": CreateAclsRequest => CreateAclsResponse,
    CreateDelegationToken = 38, "2.1": CreateDelegationTokenRequest => CreateDelegationTokenResponse,
    CreatePartitions = 37, "2.1": CreatePartitionsRequest => CreatePartitionsResponse,
    CreateTopics = 19, "2.1": CreateTopicsRequest => CreateTopicsResponse,
    DeleteAcls = 31, "2.1": DeleteAclsRequest => DeleteAclsResponse,
    DeleteGroups = 42, "2.1": DeleteGroupsRequest => DeleteGroupsResponse,
    DeleteRecords = 21, "2.1": DeleteRecordsRequest => DeleteRecordsResponse,
    DeleteShareGroupOffsets = 92, "4.2": DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse,
    DeleteTopics = 20, "2.1": DeleteTopicsRequest => DeleteTopicsResponse,
    DescribeAcls = 29, "2.1": DescribeAclsRequest => DescribeAclsResponse,
    DescribeClientQuotas = 48, "2.6": DescribeClientQuotasRequest => DescribeClientQuotasResponse,
    DescribeCluster = 60, "2.8": DescribeClusterRequest => DescribeClusterResponse,
    DescribeConfigs = 32, "2.1": DescribeConfigsRequest => DescribeConfigsResponse,
    DescribeDelegationToken = 41, "2.1": DescribeDelegationTokenRequest => DescribeDelegationTokenResponse,
    DescribeGroups = 15, "2.1": DescribeGroupsRequest => DescribeGroupsResponse,
    DescribeLogDirs = 35, "2.1": DescribeLogDirsRequest => DescribeLogDirsResponse,
    DescribeProducers = 61, "2.8": DescribeProducersRequest => DescribeProducersResponse,
    DescribeQuorum = 55, "3.3": DescribeQuorumRequest => DescribeQuorumResponse | unthrottled,
    DescribeShareGroupOffsets = 90, "4.2": DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse,
    DescribeTransactions = 65, "3.0": DescribeTransactionsRequest => DescribeTransactionsResponse,
    DescribeUserScramCredentials = 50, "2.7": DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse,
    ElectLeaders = 43, "2.2": ElectLeadersRequest => ElectLeadersResponse,
    EndTxn = 26, "2.1": EndTxnRequest => EndTxnResponse,
    ExpireDelegationToken = 40, "2.1": ExpireDelegationTokenRequest => ExpireDelegationTokenResponse,
    Fetch = 1, "2.1": FetchRequest => FetchResponse,
    FindCoordinator = 10, "2.1": FindCoordinatorRequest => FindCoordinatorResponse,
    GetTelemetrySubscriptions = 71, "3.7": GetTelemetrySubscriptionsRequest => GetTelemetrySubscriptionsResponse,
    Heartbeat = 12, "2.1": HeartbeatRequest => HeartbeatResponse,
    IncrementalAlterConfigs = 44, "2.3": IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse,
    InitProducerId = 22, "2.1": InitProducerIdRequest => InitProducerIdResponse,
    JoinGroup = 11, "2.1": JoinGroupRequest => JoinGroupResponse,
    LeaveGroup = 13, "2.1": LeaveGroupRequest => LeaveGroupResponse,
    ListConfigResources = 74, "3.7": ListConfigResourcesRequest => ListConfigResourcesResponse,
    ListGroups = 16, "2.1": ListGroupsRequest => ListGroupsResponse,
    ListOffsets = 2, "2.1": ListOffsetsRequest => ListOffsetsResponse,
    ListPartitionReassignments = 46, "2.4": ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse,
    ListTransactions = 66, "3.0": ListTransactionsRequest => ListTransactionsResponse,
    Metadata = 3, "2.1": MetadataRequest => MetadataResponse,
    OffsetCommit = 8, "2.1": OffsetCommitRequest => OffsetCommitResponse,
    OffsetDelete = 47, "2.4": OffsetDeleteRequest => OffsetDeleteResponse,
    OffsetFetch = 9, "2.1": OffsetFetchRequest => OffsetFetchResponse,
    OffsetForLeaderEpoch = 23, "2.1": OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse,
    Produce = 0, "2.1": ProduceRequest => ProduceResponse,
    PushTelemetry = 72, "3.7": PushTelemetryRequest => PushTelemetryResponse,
    RemoveRaftVoter = 81, "3.9": RemoveRaftVoterRequest => RemoveRaftVoterResponse,
    RenewDelegationToken = 39, "2.1": RenewDelegationTokenRequest => RenewDelegationTokenResponse,
    SaslAuthenticate = 36, "2.1": SaslAuthenticateRequest => SaslAuthenticateResponse | unthrottled,
    SaslHandshake = 17, "2.1": SaslHandshakeRequest => SaslHandshakeResponse | unthrottled,
    ShareAcknowledge = 79, "4.2": ShareAcknowledgeRequest => ShareAcknowledgeResponse,
    ShareFetch = 78, "4.2": ShareFetchRequest => ShareFetchResponse,
    ShareGroupDescribe = 77, "4.2": ShareGroupDescribeRequest => ShareGroupDescribeResponse,
    ShareGroupHeartbeat = 76, "4.2": ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse,
    StreamsGroupDescribe = 89, "4.2": StreamsGroupDescribeRequest => StreamsGroupDescribeResponse,
    SyncGroup = 14, "2.1": SyncGroupRequest => SyncGroupResponse,
    TxnOffsetCommit = 28, "2.1": TxnOffsetCommitRequest => TxnOffsetCommitResponse,
    UnregisterBroker = 64, "3.3": UnregisterBrokerRequest => UnregisterBrokerResponse,
    UnregisterController = 94, "4.4": UnregisterControllerRequest => UnregisterBrokerResponse,
    UpdateFeatures = 57, "2.7": UpdateFeaturesRequest => UpdateFeaturesResponse,
    WriteTxnMarkers = 27, "2.8": WriteTxnMarkersRequest => WriteTxnMarkersResponse | unthrottled,
}
