//! The validating pass in front of every `kafka-protocol` decode.
//!
//! That crate reserves whatever count the wire claims, so four bytes can abort the process. The
//! guard walks the message first, by a table of the same layout. It proves that each count is
//! backed by bytes, and adds up the heap that decoding will take.

#[rustfmt::skip]
mod generated;
mod schema;

use bytes::Bytes;
use kafka_protocol::protocol::Decodable;

use crate::WireError;
use crate::reader::Reader;
pub use schema::{Field, Kind, Schema};

/// A message may take this much heap, plus [`HEAP_PER_BYTE`] for each of its bytes.
const HEAP_BASE: usize = 1 << 20;
const HEAP_PER_BYTE: usize = 64;
/// The default for the most that it may take. Metadata for 100,000 partitions takes about 15 MiB.
pub const HEAP_CAP: usize = 512 << 20;
/// A generous price for an entry in the map of unknown tagged fields.
const HEAP_PER_TAG: usize = 512;

/// A message whose layout the guard knows.
pub trait Guarded: Decodable {
    /// That layout.
    const SCHEMA: &'static Schema;
}

/// Decodes a message that has passed [`check`]. Bytes after its end are ignored.
pub fn decode<T: Guarded>(body: Bytes, version: i16) -> Result<T, WireError> {
    decode_within(body, version, HEAP_CAP)
}

/// Like [`decode`], if that takes no more heap than `cap`.
pub fn decode_within<T: Guarded>(
    mut body: Bytes,
    version: i16,
    cap: usize,
) -> Result<T, WireError> {
    check(T::SCHEMA, &body, version, cap)?;
    #[expect(clippy::disallowed_methods, reason = "the one guarded call")]
    T::decode(&mut body, version).map_err(WireError::message)
}

/// Walks one message, and gives its length.
pub fn check(schema: &Schema, body: &[u8], version: i16, cap: usize) -> Result<usize, WireError> {
    let limit = body.len().saturating_mul(HEAP_PER_BYTE).saturating_add(HEAP_BASE).min(cap);
    let mut walk = Walk { version, flexible: version >= schema.flexible_from, heap: 0, limit };
    let mut reader = Reader(body);
    walk.structure(schema, &mut reader)?;
    Ok(body.len() - reader.0.len())
}

struct Walk {
    version: i16,
    flexible: bool,
    heap: usize,
    limit: usize,
}

impl Walk {
    fn structure(&mut self, schema: &Schema, reader: &mut Reader<'_>) -> Result<(), WireError> {
        for field in schema.fields {
            if field.is_in(self.version) {
                self.value(&field.kind, reader)?;
            }
        }
        if self.flexible {
            for _ in 0..reader.unsigned_varint()? {
                self.tagged(schema, reader)?;
            }
        }
        Ok(())
    }

    fn tagged(&mut self, schema: &Schema, reader: &mut Reader<'_>) -> Result<(), WireError> {
        let (tag, len) = (reader.unsigned_varint()?, reader.unsigned_varint()?);
        let mut content = Reader(reader.take(len as usize)?);
        let Some((_, field)) = schema.tagged.iter().find(|(known, _)| *known == tag) else {
            return self.charge(HEAP_PER_TAG);
        };
        // The decoder ignores a known tag's length, so anything but an exact fit would put it
        // at a place that the guard has not checked.
        self.value(&field.kind, &mut content)?;
        if content.0.is_empty() {
            Ok(())
        } else {
            Err(WireError::Malformed("a tagged field is longer than its content"))
        }
    }

    fn value(&mut self, kind: &Kind, reader: &mut Reader<'_>) -> Result<(), WireError> {
        match *kind {
            Kind::Fixed(len) => reader.take(len).map(drop),
            Kind::Struct(schema) => self.structure(schema, reader),
            Kind::Optional(schema) => match reader.take(1)? {
                [1] => self.structure(schema, reader),
                _ => Ok(()),
            },
            Kind::String | Kind::Bytes => {
                let len = self.count(kind, reader)?;
                reader.take(len).map(drop)
            }
            Kind::Array(element) => {
                let count = self.count(kind, reader)?;
                if count > reader.0.len() {
                    return Err(WireError::Malformed("an array claims more items than it has"));
                }
                self.charge(count.saturating_mul(element.size_in_memory()))?;
                (0..count).try_for_each(|_| self.value(element, reader))
            }
        }
    }

    /// Reads a length or a count. Null counts as empty.
    fn count(&self, kind: &Kind, reader: &mut Reader<'_>) -> Result<usize, WireError> {
        let count = match kind {
            _ if self.flexible => i64::from(reader.unsigned_varint()?) - 1,
            Kind::String => reader.i16()?.into(),
            _ => reader.i32()?.into(),
        };
        match count {
            ..-1 => Err(WireError::Malformed("a length is negative")),
            _ => Ok(count.max(0) as usize),
        }
    }

    fn charge(&mut self, bytes: usize) -> Result<(), WireError> {
        self.heap = self.heap.saturating_add(bytes);
        if self.heap > self.limit {
            return Err(WireError::TooLarge {
                what: "a decoded message",
                limit: self.limit,
                origin: "max.decoded.bytes, or less for a small message",
            });
        }
        Ok(())
    }
}
