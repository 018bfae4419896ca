//! The request versions of the Kafka releases that the cluster can pose as.

use ottla_wire::api::SUPPORTED;
use ottla_wire::messages::ApiKey;

/// A Kafka release. Posing as one limits the request versions on offer, and nothing else.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// Kafka 2.1: no topic ids, no flexible versions, no leader hints.
    Kafka2_1,
    /// Kafka 2.8: topic ids in metadata, but not in requests.
    Kafka2_8,
    /// Every version that this crate can encode.
    #[default]
    Newest,
}

/// The newest version of each API in Kafka 2.1 and in Kafka 2.8.
const NEWEST_IN: &[(ApiKey, i16, i16)] = &[
    (ApiKey::AddOffsetsToTxn, 1, 3),
    (ApiKey::AddPartitionsToTxn, 1, 3),
    (ApiKey::ApiVersions, 2, 3),
    (ApiKey::CreateAcls, 1, 2),
    (ApiKey::CreatePartitions, 1, 3),
    (ApiKey::CreateTopics, 3, 7),
    (ApiKey::DeleteAcls, 1, 2),
    (ApiKey::DeleteGroups, 1, 2),
    (ApiKey::DeleteRecords, 1, 2),
    (ApiKey::DeleteTopics, 3, 6),
    (ApiKey::DescribeAcls, 1, 2),
    (ApiKey::DescribeConfigs, 2, 4),
    (ApiKey::DescribeGroups, 2, 5),
    (ApiKey::EndTxn, 1, 3),
    (ApiKey::Fetch, 10, 12),
    (ApiKey::FindCoordinator, 2, 3),
    (ApiKey::Heartbeat, 2, 4),
    (ApiKey::InitProducerId, 1, 4),
    (ApiKey::JoinGroup, 3, 7),
    (ApiKey::LeaveGroup, 2, 4),
    (ApiKey::ListGroups, 2, 4),
    (ApiKey::ListOffsets, 4, 6),
    (ApiKey::Metadata, 7, 11),
    (ApiKey::OffsetCommit, 6, 8),
    (ApiKey::OffsetFetch, 5, 7),
    (ApiKey::OffsetForLeaderEpoch, 2, 4),
    (ApiKey::Produce, 7, 9),
    (ApiKey::SaslAuthenticate, 0, 2),
    (ApiKey::SaslHandshake, 1, 1),
    (ApiKey::SyncGroup, 2, 5),
    (ApiKey::TxnOffsetCommit, 2, 3),
];

const UNSERVED: &[ApiKey] = &[
    ApiKey::DescribeClientQuotas,
    ApiKey::DescribeUserScramCredentials,
    ApiKey::AlterUserScramCredentials,
    ApiKey::ElectLeaders,
    ApiKey::AlterPartitionReassignments,
    ApiKey::ListPartitionReassignments,
    ApiKey::DescribeLogDirs,
    ApiKey::AlterReplicaLogDirs,
    ApiKey::DescribeProducers,
    ApiKey::ListTransactions,
    ApiKey::DescribeTransactions,
    ApiKey::UpdateFeatures,
    ApiKey::AddRaftVoter,
    ApiKey::RemoveRaftVoter,
    ApiKey::CreateDelegationToken,
    ApiKey::RenewDelegationToken,
    ApiKey::ExpireDelegationToken,
    ApiKey::DescribeDelegationToken,
    ApiKey::DescribeCluster,
    ApiKey::DescribeQuorum,
    ApiKey::GetTelemetrySubscriptions,
    ApiKey::PushTelemetry,
    ApiKey::ListConfigResources,
    ApiKey::StreamsGroupDescribe,
    ApiKey::UnregisterBroker,
    ApiKey::UnregisterController,
    ApiKey::WriteTxnMarkers,
];

impl Release {
    /// Each API on offer, with its oldest and newest version.
    pub(crate) fn apis(self) -> impl Iterator<Item = (ApiKey, i16, i16)> {
        SUPPORTED.iter().filter(|api| !UNSERVED.contains(&api.0)).filter_map(
            move |&(key, min, max)| {
                let old = NEWEST_IN.iter().find(|row| row.0 == key);
                let max = match self {
                    Self::Kafka2_1 => old?.1,
                    Self::Kafka2_8 => old?.2,
                    Self::Newest => max,
                };
                // Like Kafka 4, claim v0 of these: librdkafka will not compress or log in otherwise.
                let claims_v0 = matches!(key, ApiKey::Produce | ApiKey::SaslHandshake);
                Some((key, if claims_v0 { 0 } else { min }, max))
            },
        )
    }
}
