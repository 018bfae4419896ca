use std::fmt::Debug;

use bytes::Bytes;
use kafka_protocol::protocol::{Encodable, Message};
use ottla_wire::guard::{self, Guarded, Kind, Schema};
use ottla_wire::messages::*;
use ottla_wire::{WireError, member};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Writes a random message by the guard's table.
struct Author {
    random: SmallRng,
    version: i16,
    flexible: bool,
}

impl Author {
    fn structure(&mut self, schema: &Schema, out: &mut Vec<u8>) {
        let version = self.version;
        for field in schema.fields.iter().filter(|field| field.is_in(version)) {
            self.value(&field.kind, out);
        }
        if !self.flexible {
            return;
        }
        let known = schema.tagged.iter().filter(|(_, field)| field.is_in(version));
        let mut tags: Vec<_> = known.map(|(tag, field)| (*tag, &field.kind)).collect();
        tags.push((99, &Kind::Fixed(3)));
        tags.retain(|_| self.random.random());
        out.push(tags.len() as u8);
        for (tag, kind) in tags {
            let mut content = Vec::new();
            self.value(kind, &mut content);
            out.extend([tag as u8, content.len() as u8 | 0x80, (content.len() >> 7) as u8]);
            out.extend(content);
        }
    }

    fn value(&mut self, kind: &Kind, out: &mut Vec<u8>) {
        let count = self.random.random_range(0..3u8);
        match kind {
            Kind::Fixed(len) => return out.extend((0..*len).map(|_| self.random.random::<u8>())),
            Kind::Struct(schema) => return self.structure(schema, out),
            Kind::Optional(_) if count == 0 => return out.push(0xff),
            Kind::Optional(schema) => {
                out.push(1);
                return self.structure(schema, out);
            }
            _ if self.flexible => out.push(count + 1),
            Kind::String => out.extend([0, count]),
            _ => out.extend([0, 0, 0, count]),
        }
        for _ in 0..count {
            match kind {
                Kind::Array(element) => self.value(element, out),
                _ => out.push(b'x'),
            }
        }
    }
}

#[expect(clippy::disallowed_methods, reason = "the decoder is the judge of the guard's table")]
fn agrees_with_the_decoder<T: Guarded + Message + Encodable + PartialEq + Debug>() {
    for version in T::VERSIONS.min..=T::VERSIONS.max {
        let flexible = version >= T::SCHEMA.flexible_from;
        let mut author = Author { random: SmallRng::seed_from_u64(1), version, flexible };
        let name = format!("{} v{version}", std::any::type_name::<T>());
        for _ in 0..20 {
            let mut bytes = Vec::new();
            author.structure(T::SCHEMA, &mut bytes);
            assert_eq!(
                guard::check(T::SCHEMA, &bytes, version, usize::MAX),
                Ok(bytes.len()),
                "{name}"
            );
            let mut rest = Bytes::from(bytes.clone());
            let message = T::decode(&mut rest, version).expect(&name);
            assert!(rest.is_empty(), "{name}");

            let mut again = Vec::new();
            message.encode(&mut again, version).expect(&name);
            assert_eq!(guard::decode::<T>(again.into(), version).as_ref(), Ok(&message), "{name}");

            for _ in 0..if bytes.is_empty() { 0 } else { 20 } {
                let mut mutant = bytes.clone();
                mutant[author.random.random_range(0..bytes.len())] = author.random.random();
                let Ok(len) = guard::check(T::SCHEMA, &mutant, version, usize::MAX) else {
                    continue;
                };
                let mut rest = Bytes::from(mutant);
                if T::decode(&mut rest, version).is_ok() {
                    assert_eq!(bytes.len() - rest.len(), len, "{name}");
                }
            }
        }
    }
}

#[test]
fn the_guard_and_the_decoder_read_the_same_bytes_of_every_message() {
    macro_rules! each {
        ($($message:ty)*) => { [$(agrees_with_the_decoder::<$message>()),*].len() };
    }
    let checked = each!(
        ConsumerProtocolAssignment ConsumerProtocolSubscription
        ApiVersionsRequest ApiVersionsResponse CreateTopicsRequest CreateTopicsResponse
        DeleteTopicsRequest DeleteTopicsResponse FetchRequest FetchResponse
        FindCoordinatorRequest FindCoordinatorResponse HeartbeatRequest HeartbeatResponse
        InitProducerIdRequest InitProducerIdResponse JoinGroupRequest JoinGroupResponse
        LeaveGroupRequest LeaveGroupResponse ListOffsetsRequest ListOffsetsResponse
        MetadataRequest MetadataResponse OffsetCommitRequest OffsetCommitResponse
        OffsetFetchRequest OffsetFetchResponse ProduceRequest ProduceResponse
        OffsetForLeaderEpochRequest OffsetForLeaderEpochResponse SyncGroupRequest SyncGroupResponse
        ConsumerGroupHeartbeatRequest ConsumerGroupHeartbeatResponse
        DescribeGroupsRequest DescribeGroupsResponse
        IncrementalAlterConfigsRequest IncrementalAlterConfigsResponse
        SaslAuthenticateRequest SaslAuthenticateResponse
        SaslHandshakeRequest SaslHandshakeResponse
        AddOffsetsToTxnRequest AddOffsetsToTxnResponse
        AddPartitionsToTxnRequest AddPartitionsToTxnResponse
        EndTxnRequest EndTxnResponse
        TxnOffsetCommitRequest TxnOffsetCommitResponse
        ShareAcknowledgeRequest ShareAcknowledgeResponse
        ShareFetchRequest ShareFetchResponse
        ShareGroupHeartbeatRequest ShareGroupHeartbeatResponse
        CreatePartitionsRequest CreatePartitionsResponse
        DeleteRecordsRequest DeleteRecordsResponse
        DescribeConfigsRequest DescribeConfigsResponse
        ListGroupsRequest ListGroupsResponse
        ConsumerGroupDescribeRequest ConsumerGroupDescribeResponse
        ShareGroupDescribeRequest ShareGroupDescribeResponse
        DescribeShareGroupOffsetsRequest DescribeShareGroupOffsetsResponse
        AlterShareGroupOffsetsRequest AlterShareGroupOffsetsResponse
        DeleteShareGroupOffsetsRequest DeleteShareGroupOffsetsResponse
        OffsetDeleteRequest OffsetDeleteResponse
        DeleteGroupsRequest DeleteGroupsResponse
        CreateAclsRequest CreateAclsResponse
        DescribeAclsRequest DescribeAclsResponse
        DeleteAclsRequest DeleteAclsResponse
        DescribeClientQuotasRequest DescribeClientQuotasResponse
        AlterClientQuotasRequest AlterClientQuotasResponse
        DescribeUserScramCredentialsRequest DescribeUserScramCredentialsResponse
        AlterUserScramCredentialsRequest AlterUserScramCredentialsResponse
        ElectLeadersRequest ElectLeadersResponse
        AlterPartitionReassignmentsRequest AlterPartitionReassignmentsResponse
        ListPartitionReassignmentsRequest ListPartitionReassignmentsResponse
        DescribeLogDirsRequest DescribeLogDirsResponse
        AlterReplicaLogDirsRequest AlterReplicaLogDirsResponse
        DescribeProducersRequest DescribeProducersResponse
        ListTransactionsRequest ListTransactionsResponse
        DescribeTransactionsRequest DescribeTransactionsResponse
        UpdateFeaturesRequest UpdateFeaturesResponse
        AddRaftVoterRequest AddRaftVoterResponse
        RemoveRaftVoterRequest RemoveRaftVoterResponse
        DescribeQuorumRequest DescribeQuorumResponse
        DescribeClusterRequest DescribeClusterResponse
        WriteTxnMarkersRequest WriteTxnMarkersResponse
        ListConfigResourcesRequest ListConfigResourcesResponse
        CreateDelegationTokenRequest CreateDelegationTokenResponse
        RenewDelegationTokenRequest RenewDelegationTokenResponse
        ExpireDelegationTokenRequest ExpireDelegationTokenResponse
        DescribeDelegationTokenRequest DescribeDelegationTokenResponse
        GetTelemetrySubscriptionsRequest GetTelemetrySubscriptionsResponse
        PushTelemetryRequest PushTelemetryResponse
        UnregisterBrokerRequest UnregisterBrokerResponse
    );
    // Two APIs are written by hand.
    assert_eq!(checked, 2 + 2 * (ottla_wire::api::SUPPORTED.len() - 2), "an API is missing above");
}

#[test]
fn a_huge_count_in_a_tiny_message_is_refused() {
    let body = Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff]);
    assert!(matches!(guard::decode::<MetadataResponse>(body, 0), Err(WireError::Malformed(_))));
    let body = Bytes::from_static(&[0, 0, 0x7f, 0xff, 0xff, 0xff]);
    let subscription = member::decode::<ConsumerProtocolSubscription>(&body);
    assert!(matches!(subscription, Err(WireError::Malformed(_))));
}

#[test]
fn a_flood_of_unknown_tags_is_refused_for_the_heap_it_would_take() {
    let mut body = vec![0, 0, 0, 0, 0, 0, 0x80, 0x80, 0x01];
    body.extend([9, 0].repeat(1 << 14));
    let result = guard::decode::<HeartbeatResponse>(body.into(), 4);
    assert!(matches!(result, Err(WireError::TooLarge { .. })), "{result:?}");
}

#[test]
fn a_known_tag_cannot_smuggle_a_count_past_its_length() {
    // No topics, no throttle, and one tag that claims a byte but holds a five-byte count.
    let body = Bytes::from_static(&[1, 0, 0, 0, 0, 1, 0, 1, 0xff, 0xff, 0xff, 0xff, 0x07]);
    assert!(matches!(guard::decode::<ProduceResponse>(body, 10), Err(WireError::Malformed(_))));
}

#[test]
fn a_subscription_from_a_newer_client_is_read() {
    let subscription = ConsumerProtocolSubscription::default().with_topics(vec!["t".into()]);
    let mut bytes = member::encode(&subscription).unwrap().to_vec();
    bytes[1] = 9;
    bytes.extend(b"fields from the future");
    assert_eq!(member::decode(&bytes.into()), Ok(subscription));
}
