//! OffsetCommit v10, OffsetFetch v10 and TxnOffsetCommit v6, which the message types lack.
//!
//! Each is the version before it, with a topic's id wherever that has its name. So the types of
//! the older version serve, with the id as text in the name's field, and the bytes are rewritten
//! on their way out and in.

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Encodable;
use uuid::Uuid;

use crate::guard::{self, Guarded};
use crate::reader::Reader;
use crate::{WireError, varint};
use Field::{Array, Fixed, Int32s, Text, Topic};

/// The version from which `key` gives topics by id, if it is one of the three.
pub const fn first_version(key: ApiKey) -> Option<i16> {
    match key {
        ApiKey::OffsetCommit | ApiKey::OffsetFetch => Some(10),
        ApiKey::TxnOffsetCommit => Some(6),
        _ => None,
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Request,
    Response,
}

/// A field in the flexible encoding (KIP-482), or a run of fixed ones.
enum Field {
    Fixed(usize),
    Text,
    Topic,
    Int32s,
    /// Of structures with these fields.
    Array(&'static [Field]),
}

const COMMITTED: Field = Array(&[Topic, Array(&[Fixed(16), Text])]);

/// A message's fields, if this version of it has ids.
fn layout(key: ApiKey, direction: Direction, version: i16) -> Option<&'static [Field]> {
    first_version(key).filter(|first| *first == version)?;
    Some(match (key, direction) {
        (ApiKey::OffsetFetch, Direction::Request) => {
            &[Array(&[Text, Text, Fixed(4), Array(&[Topic, Int32s])]), Fixed(1)]
        }
        (ApiKey::OffsetFetch, Direction::Response) => &[
            Fixed(4),
            Array(&[Text, Array(&[Topic, Array(&[Fixed(16), Text, Fixed(2)])]), Fixed(2)]),
        ],
        (ApiKey::OffsetCommit, Direction::Request) => &[Text, Fixed(4), Text, Text, COMMITTED],
        (_, Direction::Request) => &[Text, Text, Fixed(14), Text, Text, COMMITTED],
        (_, Direction::Response) => &[Fixed(4), Array(&[Topic, Array(&[Fixed(6)])])],
    })
}

/// Appends any message to `out`.
pub(crate) fn encode(
    (key, direction, version): (ApiKey, Direction, i16),
    message: &impl Encodable,
    out: &mut Vec<u8>,
) -> Result<(), WireError> {
    let Some(fields) = layout(key, direction, version) else {
        return message.encode(out, version).map_err(WireError::message);
    };
    let mut typed = Vec::new();
    message.encode(&mut typed, version - 1).map_err(WireError::message)?;
    Rewrite { input: Reader(&typed), out, to_ids: true }.structure(fields)
}

/// Decodes any message, behind the guard.
pub(crate) fn decode<T: Guarded>(
    (key, direction, version): (ApiKey, Direction, i16),
    body: Bytes,
    cap: usize,
) -> Result<T, WireError> {
    let Some(fields) = layout(key, direction, version) else {
        return guard::decode_within(body, version, cap);
    };
    let mut typed = Vec::new();
    Rewrite { input: Reader(&body), out: &mut typed, to_ids: false }.structure(fields)?;
    guard::decode_within(typed.into(), version - 1, cap)
}

/// Every step takes at least a byte of the input, so no count can make it loop for long.
struct Rewrite<'a> {
    input: Reader<'a>,
    out: &'a mut Vec<u8>,
    to_ids: bool,
}

impl Rewrite<'_> {
    fn structure(&mut self, fields: &[Field]) -> Result<(), WireError> {
        for field in fields {
            match field {
                Fixed(len) => self.copy(*len)?,
                Text => self.copy_items(1)?,
                Int32s => self.copy_items(4)?,
                Topic => self.topic()?,
                Array(fields) => {
                    (1..self.copy_varint()?).try_for_each(|_| self.structure(fields))?
                }
            }
        }
        for _ in 0..self.copy_varint()? {
            let (_tag, len) = (self.copy_varint()?, self.copy_varint()?);
            self.copy(len)?;
        }
        Ok(())
    }

    fn topic(&mut self) -> Result<(), WireError> {
        if self.to_ids {
            let len = self.input.unsigned_varint()?.saturating_sub(1);
            let id = Uuid::try_parse_ascii(self.input.take(len as usize)?)
                .map_err(|_| WireError::Malformed("a topic is not given by its id"))?;
            self.out.extend_from_slice(id.as_bytes());
        } else {
            let text = Uuid::from_bytes(self.input.array()?).to_string();
            varint::write(self.out, text.len() as u64 + 1);
            self.out.extend_from_slice(text.as_bytes());
        }
        Ok(())
    }

    /// A count is written as one more than it is, so that 0 can stand for null.
    fn copy_items(&mut self, size: usize) -> Result<(), WireError> {
        let count = self.copy_varint()?.saturating_sub(1);
        self.copy(count.saturating_mul(size))
    }

    fn copy_varint(&mut self) -> Result<usize, WireError> {
        let value = self.input.unsigned_varint()?;
        varint::write(self.out, value.into());
        Ok(value as usize)
    }

    fn copy(&mut self, len: usize) -> Result<(), WireError> {
        self.out.extend_from_slice(self.input.take(len)?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::OffsetCommitResponse;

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
        assert_eq!(topic.name.as_str(), Uuid::from_bytes([7; 16]).to_string());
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
}
