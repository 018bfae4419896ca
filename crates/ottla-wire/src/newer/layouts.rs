//! The versions that the message types lack, and how each differs from the one before it.

use bytes::Bytes;
use kafka_protocol::protocol::Encodable;

use super::rewrite::Field::{self, Array, Fixed, Items, New, Struct, Text, Topic};
use super::rewrite::{Added, Rewrite};
use crate::WireError;
use crate::api::ApiKey;
use crate::guard::{self, Guarded};
use crate::reader::Reader;

/// ShareFetch v2. It asks that `max_records` be kept to even within a batch (KIP-1206).
static SHARE_ACQUIRE_MODE: Added = Added { tag: 10_000, len: Some(1), default: &[1] };
/// ShareAcknowledge and ShareFetch v2: whether any acknowledgement renews a lock (KIP-1222).
pub static IS_RENEW_ACK: Added = Added { tag: 10_001, len: Some(1), default: &[0] };
/// The response to ShareAcknowledge v2: how long a renewed lock lasts.
pub static ACQUISITION_LOCK_TIMEOUT_MS: Added =
    Added { tag: 10_000, len: Some(4), default: &[0; 4] };
/// A partition in DescribeShareGroupOffsets v1: how many records are unfinished, or -1 (KIP-1226).
pub static LAG: Added = Added { tag: 10_000, len: Some(8), default: &[0xff; 8] };
/// A result of DeleteGroups v3.
pub static ERROR_MESSAGE: Added = Added { tag: 10_000, len: None, default: &[0] };
/// A result of DescribeLogDirs v5: whether the directory takes no new replicas (KIP-1066).
pub static IS_CORDONED: Added = Added { tag: 10_000, len: Some(1), default: &[0] };
/// A marker of WriteTxnMarkers v2. At 0 it may have the epoch of its transaction (KIP-1228).
static TRANSACTION_VERSION: Added = Added { tag: 10_000, len: Some(1), default: &[0] };
/// AddRaftVoter v1.
static ACK_WHEN_COMMITTED: Added = Added { tag: 10_000, len: Some(1), default: &[1] };

const COMMITTED: Field = Array(&[Topic, Array(&[Fixed(16), Text])]);
const ACKNOWLEDGED: Field = Array(&[Fixed(16), Array(&[Fixed(4), Array(&[Fixed(16), Items(1)])])]);

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Request,
    Response,
}

/// The version from which `key` gives topics by id, where the message types have only names. A
/// request must be built for it, so it is never chosen unasked.
pub const fn first_with_topic_ids(key: ApiKey) -> Option<i16> {
    match key {
        ApiKey::OffsetCommit | ApiKey::OffsetFetch => Some(10),
        ApiKey::TxnOffsetCommit => Some(6),
        _ => None,
    }
}

/// The version of `key` that the message types lack, if there is one.
pub(crate) const fn first_version(key: ApiKey) -> Option<i16> {
    match key {
        ApiKey::AddRaftVoter | ApiKey::DescribeShareGroupOffsets => Some(1),
        ApiKey::ShareAcknowledge | ApiKey::ShareFetch | ApiKey::WriteTxnMarkers => Some(2),
        ApiKey::DeleteGroups => Some(3),
        ApiKey::DescribeLogDirs => Some(5),
        ApiKey::ListOffsets => Some(11),
        _ => first_with_topic_ids(key),
    }
}

/// The fields of that version, unless they are those of the one before.
#[rustfmt::skip]
fn layout(key: ApiKey, direction: Direction) -> Option<&'static [Field]> {
    use Direction::{Request, Response};
    Some(match (key, direction) {
        (ApiKey::OffsetFetch, Request) => const { &[Array(&[Text, Text, Fixed(4), Array(&[Topic, Items(4)])]), Fixed(1)] },
        (ApiKey::OffsetFetch, Response) => const {
            &[Fixed(4), Array(&[Text, Array(&[Topic, Array(&[Fixed(16), Text, Fixed(2)])]), Fixed(2)])]
        },
        (ApiKey::OffsetCommit, Request) => const { &[Text, Fixed(4), Text, Text, COMMITTED] },
        (ApiKey::TxnOffsetCommit, Request) => const { &[Text, Text, Fixed(14), Text, Text, COMMITTED] },
        (ApiKey::OffsetCommit | ApiKey::TxnOffsetCommit, Response) => const { &[Fixed(4), Array(&[Topic, Array(&[Fixed(6)])])] },
        (ApiKey::ShareFetch, Request) => const {
            &[Text, Text, Fixed(24), New(&SHARE_ACQUIRE_MODE), New(&IS_RENEW_ACK), ACKNOWLEDGED, Array(&[Fixed(16), Items(4)])]
        },
        (ApiKey::ShareAcknowledge, Request) => const { &[Text, Text, Fixed(4), New(&IS_RENEW_ACK), ACKNOWLEDGED] },
        (ApiKey::ShareAcknowledge, Response) => const { &[
            Fixed(6), Text, New(&ACQUISITION_LOCK_TIMEOUT_MS),
            Array(&[Fixed(16), Array(&[Fixed(6), Text, Struct(&[Fixed(8)])])]),
            Array(&[Fixed(4), Text, Fixed(4), Text]),
        ] },
        (ApiKey::DescribeShareGroupOffsets, Response) => const {
            &[Fixed(4), Array(&[Text, Array(&[Text, Fixed(16), Array(&[Fixed(16), New(&LAG), Fixed(2), Text])]), Fixed(2), Text])]
        },
        (ApiKey::DeleteGroups, Response) => const { &[Fixed(4), Array(&[Text, Fixed(2), New(&ERROR_MESSAGE)])] },
        (ApiKey::DescribeLogDirs, Response) => const {
            &[Fixed(6), Array(&[Fixed(2), Text, Array(&[Text, Array(&[Fixed(21)])]), Fixed(16), New(&IS_CORDONED)])]
        },
        (ApiKey::WriteTxnMarkers, Request) => const {
            &[Array(&[Fixed(11), Array(&[Text, Items(4)]), Fixed(4), New(&TRANSACTION_VERSION)])]
        },
        (ApiKey::AddRaftVoter, Request) => const { &[Text, Fixed(24), Array(&[Text, Text, Fixed(2)]), New(&ACK_WHEN_COMMITTED)] },
        _ => return None,
    })
}

/// The version for the message types, and the layout if the bytes must be rewritten.
fn plan((key, direction, version): (ApiKey, Direction, i16)) -> (i16, Option<&'static [Field]>) {
    if first_version(key) == Some(version) {
        (version - 1, layout(key, direction))
    } else {
        (version, None)
    }
}

/// Appends any message to `out`.
pub(crate) fn encode(
    kind: (ApiKey, Direction, i16),
    message: &impl Encodable,
    out: &mut Vec<u8>,
) -> Result<(), WireError> {
    let (version, layout) = plan(kind);
    let start = out.len();
    message.encode(out, version).map_err(WireError::message)?;
    let Some(fields) = layout else { return Ok(()) };
    let typed = out.split_off(start);
    Rewrite { input: Reader(&typed), out, to_newer: true }.structure(fields)
}

/// Decodes any message, behind the guard.
pub(crate) fn decode<T: Guarded>(
    kind: (ApiKey, Direction, i16),
    mut body: Bytes,
    cap: usize,
) -> Result<T, WireError> {
    let (version, layout) = plan(kind);
    if let Some(fields) = layout {
        let mut typed = Vec::new();
        Rewrite { input: Reader(&body), out: &mut typed, to_newer: false }.structure(fields)?;
        body = typed.into();
    }
    guard::decode_within(body, version, cap)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{DeleteGroupsResponse, OffsetCommitResponse};

    use super::*;

    const KIND: (ApiKey, Direction, i16) = (ApiKey::OffsetCommit, Direction::Response, 10);

    /// No throttle; one topic, with partition 3 and error 100, and a tagged field after that.
    fn response() -> Vec<u8> {
        [&[0, 0, 0, 0, 2][..], &[7; 16], &[2, 0, 0, 0, 3, 0, 100, 1, 9, 2, 1, 1, 0, 0]].concat()
    }

    #[test]
    fn an_id_comes_as_text_in_the_field_of_the_name() {
        let decoded: OffsetCommitResponse = decode(KIND, response().into(), 1 << 20).unwrap();
        let (topic, partition) = (&decoded.topics[0], &decoded.topics[0].partitions[0]);
        assert_eq!(topic.name.as_str(), uuid::Uuid::from_bytes([7; 16]).to_string());
        assert_eq!((partition.partition_index, partition.error_code), (3, 100));
    }

    #[test]
    fn a_response_that_is_cut_short_or_claims_too_much_is_refused() {
        let whole = response();
        let cut = (0..whole.len()).map(|len| whole[..len].to_vec());
        for body in cut.chain([vec![0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f]]) {
            assert!(decode::<OffsetCommitResponse>(KIND, body.into(), 1 << 20).is_err());
        }
    }

    #[test]
    fn an_added_field_comes_among_the_tagged_ones_and_goes_back_to_its_place() {
        let kind = (ApiKey::DeleteGroups, Direction::Response, 3);
        // One result: the group "g", error 68, the message "no", and a tagged field.
        let body = [0, 0, 0, 0, 2, 2, b'g', 0, 68, 3, b'n', b'o', 1, 5, 1, 9, 0];
        let decoded: DeleteGroupsResponse = decode(kind, body.to_vec().into(), 1 << 20).unwrap();
        assert_eq!(ERROR_MESSAGE.text(&decoded.results[0].unknown_tagged_fields).unwrap(), "no");
        let mut encoded = Vec::new();
        encode(kind, &decoded, &mut encoded).unwrap();
        assert_eq!(encoded, body);
    }
}
