//! The APIs that ottla speaks, each a request type tied to its response.

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Message};

use crate::guard::{self, Guarded};
use crate::{WireError, frame, topic_ids, version};

/// A request, and what answers it.
pub trait Request: Message + Encodable + HeaderVersion + Send + Sync + 'static {
    /// The API's key.
    const KEY: ApiKey;
    /// The answer.
    type Response: Guarded + HeaderVersion + Send + 'static;

    /// For how many milliseconds the broker asks to be left alone (KIP-219).
    fn throttle_ms(response: &Self::Response) -> i32;
}

const fn newest<R: Request>() -> i16 {
    match topic_ids::first_version(R::KEY) {
        Some(by_id) => by_id,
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
    ($($key:ident: $request:ty => $response:ty $(| $unthrottled:ident)?,)*) => {
        $(impl Request for $request {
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
                _ => Err(WireError::Malformed("unknown API key")),
            }
        }

        /// Every API with the oldest and newest version that can be encoded.
        pub const SUPPORTED: &[(ApiKey, i16, i16)] =
            &[$((ApiKey::$key, <$request>::VERSIONS.min, newest::<$request>())),*];
    };
}

apis! {
    AddOffsetsToTxn: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse,
    AddPartitionsToTxn: AddPartitionsToTxnRequest => AddPartitionsToTxnResponse,
    AlterClientQuotas: AlterClientQuotasRequest => AlterClientQuotasResponse,
    AlterPartitionReassignments: AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse,
    AlterReplicaLogDirs: AlterReplicaLogDirsRequest => AlterReplicaLogDirsResponse,
    AlterShareGroupOffsets: AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse,
    AlterUserScramCredentials: AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse,
    ApiVersions: ApiVersionsRequest => ApiVersionsResponse,
    ConsumerGroupDescribe: ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse,
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse,
    CreateAcls: CreateAclsRequest => CreateAclsResponse,
    CreatePartitions: CreatePartitionsRequest => CreatePartitionsResponse,
    CreateTopics: CreateTopicsRequest => CreateTopicsResponse,
    DeleteAcls: DeleteAclsRequest => DeleteAclsResponse,
    DeleteGroups: DeleteGroupsRequest => DeleteGroupsResponse,
    DeleteRecords: DeleteRecordsRequest => DeleteRecordsResponse,
    DeleteShareGroupOffsets: DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse,
    DeleteTopics: DeleteTopicsRequest => DeleteTopicsResponse,
    DescribeAcls: DescribeAclsRequest => DescribeAclsResponse,
    DescribeClientQuotas: DescribeClientQuotasRequest => DescribeClientQuotasResponse,
    DescribeConfigs: DescribeConfigsRequest => DescribeConfigsResponse,
    DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse,
    DescribeLogDirs: DescribeLogDirsRequest => DescribeLogDirsResponse,
    DescribeProducers: DescribeProducersRequest => DescribeProducersResponse,
    DescribeShareGroupOffsets: DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse,
    DescribeTransactions: DescribeTransactionsRequest => DescribeTransactionsResponse,
    DescribeUserScramCredentials: DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse,
    ElectLeaders: ElectLeadersRequest => ElectLeadersResponse,
    EndTxn: EndTxnRequest => EndTxnResponse,
    Fetch: FetchRequest => FetchResponse,
    FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse,
    Heartbeat: HeartbeatRequest => HeartbeatResponse,
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse,
    InitProducerId: InitProducerIdRequest => InitProducerIdResponse,
    JoinGroup: JoinGroupRequest => JoinGroupResponse,
    LeaveGroup: LeaveGroupRequest => LeaveGroupResponse,
    ListGroups: ListGroupsRequest => ListGroupsResponse,
    ListOffsets: ListOffsetsRequest => ListOffsetsResponse,
    ListPartitionReassignments: ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse,
    ListTransactions: ListTransactionsRequest => ListTransactionsResponse,
    Metadata: MetadataRequest => MetadataResponse,
    OffsetCommit: OffsetCommitRequest => OffsetCommitResponse,
    OffsetDelete: OffsetDeleteRequest => OffsetDeleteResponse,
    OffsetFetch: OffsetFetchRequest => OffsetFetchResponse,
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse,
    Produce: ProduceRequest => ProduceResponse,
    SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse | unthrottled,
    SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse | unthrottled,
    ShareAcknowledge: ShareAcknowledgeRequest => ShareAcknowledgeResponse,
    ShareFetch: ShareFetchRequest => ShareFetchResponse,
    ShareGroupDescribe: ShareGroupDescribeRequest => ShareGroupDescribeResponse,
    ShareGroupHeartbeat: ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse,
    SyncGroup: SyncGroupRequest => SyncGroupResponse,
    TxnOffsetCommit: TxnOffsetCommitRequest => TxnOffsetCommitResponse,
    UpdateFeatures: UpdateFeaturesRequest => UpdateFeaturesResponse,
}
