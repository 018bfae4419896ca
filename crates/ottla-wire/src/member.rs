//! The bytes that members of a classic consumer group exchange through their coordinator.
//!
//! They come from other clients, so they pass the guard like anything from a broker.

use bytes::{BufMut, Bytes};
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

/// What a member of an eager sticky group had before the rebalance. It travels in the user data
/// of its subscription, laid out as the Java client does (KIP-54, KIP-341).
#[derive(Debug, Clone, PartialEq)]
pub struct Previous {
    /// Each topic with its partitions.
    pub topics: Vec<(String, Vec<i32>)>,
    /// The generation in which it got them. The oldest layout has none, which reads as -1.
    pub generation: i32,
}

impl Previous {
    /// Its bytes.
    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        out.put_i32(self.topics.len() as i32);
        for (topic, partitions) in &self.topics {
            out.put_i16(topic.len() as i16);
            out.put_slice(topic.as_bytes());
            out.put_i32(partitions.len() as i32);
            partitions.iter().for_each(|&index| out.put_i32(index));
        }
        out.put_i32(self.generation);
        out.into()
    }

    /// Nothing is reserved ahead of the bytes that back it.
    pub fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        let (mut reader, mut topics) = (Reader(bytes), Vec::new());
        for _ in 0..reader.i32()? {
            let len = reader.i16()? as u16;
            let topic = String::from_utf8_lossy(reader.take(len.into())?).into_owned();
            let partitions = (0..reader.i32()?).map(|_| reader.i32());
            topics.push((topic, partitions.collect::<Result<_, _>>()?));
        }
        Ok(Self { topics, generation: reader.i32().unwrap_or(-1) })
    }
}
