//! ShareFetch v2, which the message types lack. It is v1 with two more fields, and has v1's answer.

use bytes::Bytes;
use kafka_protocol::messages::ShareFetchRequest;
use kafka_protocol::protocol::Encodable;

use crate::WireError;
use crate::frame::{self, RequestHead};

/// From this version a broker can keep to `max_records` even within a batch (KIP-1206).
pub const FIRST_WITH_RECORD_LIMIT: i16 = 2;
/// The version whose types are at hand.
pub const TYPED: i16 = 1;

/// ShareAcquireMode is "record limit", and IsRenewAck is false.
const ADDED: [u8; 2] = [1, 0];
/// What follows them in a request without topics: two empty lists, and no tagged fields.
const EMPTY_TAIL: usize = 3;

/// Encodes a whole frame, of either version.
pub fn encode_fetch(
    head: RequestHead<'_>,
    request: &ShareFetchRequest,
) -> Result<Bytes, WireError> {
    let mut out = head.begin::<ShareFetchRequest>();
    let start = out.len();
    request.encode(&mut out, TYPED).map_err(WireError::message)?;
    if head.version >= FIRST_WITH_RECORD_LIMIT {
        let front = ShareFetchRequest::default()
            .with_group_id(request.group_id.clone())
            .with_member_id(request.member_id.clone());
        let at = start + front.compute_size(TYPED).map_err(WireError::message)? - EMPTY_TAIL;
        out.splice(at..at, ADDED);
    }
    frame::finish(out, 0)
}
