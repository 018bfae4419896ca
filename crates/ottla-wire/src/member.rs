//! The bytes that members of a classic consumer group exchange through their coordinator.
//!
//! They come from other clients, so they pass the guard like anything from a broker.

use bytes::Bytes;
use kafka_protocol::protocol::{Encodable, Message};

use crate::WireError;
use crate::guard::{self, Guarded};
use crate::reader::Reader;

/// Encodes a subscription or an assignment at its newest version.
pub fn encode<T: Message + Encodable>(message: &T) -> Result<Bytes, WireError> {
    let mut out = T::VERSIONS.max.to_be_bytes().to_vec();
    message.encode(&mut out, T::VERSIONS.max).map_err(WireError::message)?;
    Ok(out.into())
}

/// Decodes a subscription or an assignment. Later versions only append fields, so one that is
/// too new is read as the newest known.
pub fn decode<T: Message + Guarded>(bytes: &Bytes) -> Result<T, WireError> {
    let version = Reader(bytes).i16()?;
    guard::decode(bytes.slice(2..), version.min(T::VERSIONS.max))
}
