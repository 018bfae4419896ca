use bytes::Bytes;
use ottla_wire::frame::{self, RequestHead};
use ottla_wire::messages::api_versions_response::ApiVersion;
use ottla_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use ottla_wire::messages::*;
use ottla_wire::produce::{Outgoing, Produce};
use ottla_wire::version::{Versions, decode_api_versions};
use ottla_wire::{Uuid, text};
use proptest::collection::vec;
use proptest::prelude::*;

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn the_vectored_produce_request_equals_the_copied_one(
        version in 3..=13i16,
        topics in vec(vec(vec(any::<u8>(), 0..200), 1..4), 0..4),
    ) {
        let head = RequestHead { version, correlation_id: 7, client_id: "c" };
        let mut expected = ProduceRequest::default().with_acks(-1).with_timeout_ms(9);
        let mut batches = Vec::new();
        for (bodies, topic) in topics.into_iter().zip(["a", "bb", "ccc"]) {
            let topic_id = Uuid::from_u128(topic.len() as u128);
            let mut data = TopicProduceData::default().with_name(text(topic)).with_topic_id(topic_id);
            for (partition, body) in (0..).zip(bodies) {
                let records = Some([&[1; 61][..], &body].concat().into());
                data.partition_data.push(PartitionProduceData::default().with_index(partition).with_records(records));
                batches.push(Outgoing { topic, topic_id, partition, header: [1; 61], body: body.into() });
            }
            expected.topic_data.push(data);
        }
        let buffers = Produce { transactional_id: None, acks: -1, timeout_ms: 9, batches: &batches }.encode(head).unwrap();
        prop_assert_eq!(buffers.concat(), frame::encode_request(head, &expected).unwrap());
    }
}

#[test]
fn other_protocols_are_named() {
    let error = |prefix| frame::length(prefix, 1 << 27).unwrap_err().to_string();
    assert!(error([0x15, 3, 3, 0]).contains("TLS"));
    assert!(error(*b"HTTP").contains("HTTP"));
    assert!(error([0x7f, 0, 0, 0]).contains("limit of 134217728 bytes"));
    assert!(error([0xff; 4]).contains("limit"));
    assert!(error([0; 4]).contains("too short"));
}

#[test]
fn the_newest_common_version_is_chosen() {
    let offer = |min, max| {
        let fetch =
            ApiVersion::default().with_api_key(1).with_min_version(min).with_max_version(max);
        Versions::new(&ApiVersionsResponse::default().with_api_keys(vec![fetch]))
    };
    assert_eq!(offer(0, 10).pick::<FetchRequest>(), Ok(10));
    assert_eq!(offer(4, 99).pick::<FetchRequest>(), Ok(18));
    assert_eq!(offer(4, 99).pick_up_to::<FetchRequest>(12), Ok(12));
    let error = offer(0, 3).pick::<FetchRequest>().unwrap_err().to_string();
    assert!(error.contains("Fetch v0 to v3"), "{error}");
    assert!(offer(0, 3).pick::<ProduceRequest>().is_err());
}

#[test]
fn a_refusal_of_api_versions_is_read_as_version_zero() {
    let body = Bytes::from_static(&[0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 2]);
    let response = decode_api_versions(body, 4, usize::MAX).unwrap();
    assert_eq!(Versions::new(&response).pick::<ApiVersionsRequest>(), Ok(2));
}
