//! Message formats 0 and 1, which Kafka wrote before 0.11 and which old logs still hold.
//!
//! ```text
//! offset i64 │ size i32 │ CRC-32 │ magic i8 │ attributes i8 │ timestamp i64, in format 1 │ key │ value
//! ```
//!
//! A compressed *wrapper* message has more such messages in its value, and the offset of the last of
//! them. Each message is read as a batch of today's format, so nothing else need know of these.

use super::{Attributes, BatchHeader, BatchWriter, NewRecord};
use crate::WireError;
use crate::compression::Codec;
use crate::reader::Reader;

const NO_TIMESTAMP: i64 = -1;
const OUT_OF_ORDER: WireError =
    WireError::Malformed("an old message has offsets that are out of order");

/// A whole message in a log, its checksum not yet looked at.
#[derive(Debug, Clone, Copy)]
pub struct LegacyMessage<'a> {
    offset: i64,
    /// Its size in the log.
    pub len: usize,
    checksum: u32,
    /// All that the checksum covers.
    content: &'a [u8],
}

struct Fields<'a> {
    magic: u8,
    attributes: Attributes,
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

impl<'a> LegacyMessage<'a> {
    /// Whether the log begins with one. Every format has its number at the same place.
    pub fn is_next(log: &[u8]) -> bool {
        matches!(log.get(16), Some(0 | 1))
    }

    /// Takes the first message off `log`. Gives `None` if it is cut off.
    pub fn split_off(log: &mut &'a [u8]) -> Result<Option<Self>, WireError> {
        let mut reader = Reader(log);
        let (Ok(offset), Ok(size)) = (reader.i64(), reader.i32()) else { return Ok(None) };
        // The bound lets everything downstream add offsets without overflow.
        if size < 14 || !(0..i64::MAX - (1 << 32)).contains(&offset) {
            return Err(WireError::Malformed("an old message has an impossible offset or size"));
        }
        let Ok(mut message) = reader.take(size as usize).map(Reader) else { return Ok(None) };
        let checksum = message.i32()? as u32;
        let len = log.len() - reader.0.len();
        *log = reader.0;
        Ok(Some(Self { offset, len, checksum, content: message.0 }))
    }

    /// The offset after its last record.
    pub fn next_offset(&self) -> i64 {
        self.offset + 1
    }

    /// Whether it wraps others.
    pub fn is_compressed(&self) -> bool {
        self.content.get(1).is_some_and(|attributes| attributes & 7 != 0)
    }

    /// Its records, as the header and the uncompressed body of a batch.
    pub fn to_batch<B: AsRef<[u8]>>(
        &self,
        decompress: impl FnOnce(Codec, &[u8]) -> Result<B, WireError>,
    ) -> Result<(BatchHeader, Vec<u8>), WireError> {
        let outer = self.fields()?;
        let mut records = Records::default();
        let mut base_offset = self.offset;
        if let Some(codec) = outer.attributes.codec()? {
            let inner = decompress(codec, outer.value.unwrap_or_default())?;
            let (first, last) = records.add_wrapped(inner.as_ref(), outer.magic)?;
            // In format 1 the inner offsets count from the start of the wrapper as it was written.
            base_offset = if outer.magic == 0 { first } else { self.offset - (last - first) };
            if base_offset < 0 || base_offset + (last - first) > self.offset {
                return Err(OUT_OF_ORDER);
            }
        } else {
            records.add(0, &outer);
        }

        let has_broker_time = outer.magic == 1 && outer.attributes.has(Attributes::LOG_APPEND_TIME);
        let mut header = records.writer.header(Attributes::default());
        header.base_offset = base_offset;
        header.last_offset_delta =
            i32::try_from(self.offset - base_offset).or(Err(OUT_OF_ORDER))?;
        if has_broker_time {
            header.attributes = Attributes(Attributes::LOG_APPEND_TIME);
            header.max_timestamp = outer.timestamp;
        }
        Ok((header, records.body))
    }

    fn fields(&self) -> Result<Fields<'a>, WireError> {
        let computed = crc32fast::hash(self.content);
        if computed != self.checksum {
            return Err(WireError::Checksum { stored: self.checksum, computed });
        }
        let mut reader = Reader(self.content);
        let [magic, attributes] = reader.array()?;
        let timestamp = if magic == 0 { NO_TIMESTAMP } else { reader.i64()? };
        let mut field =
            || usize::try_from(reader.i32()?).ok().map(|len| reader.take(len)).transpose();
        let key = field()?;
        let value = field()?;
        Ok(Fields { magic, attributes: Attributes(attributes.into()), timestamp, key, value })
    }
}

#[derive(Default)]
struct Records {
    writer: BatchWriter,
    body: Vec<u8>,
}

impl Records {
    fn add(&mut self, offset_delta: i32, fields: &Fields<'_>) {
        let record = NewRecord::new(fields.timestamp, fields.key, fields.value, std::iter::empty());
        self.writer.append_at(&mut self.body, offset_delta, &record);
    }

    /// Gives the first and the last of their own offsets. Compaction may have left gaps between them.
    fn add_wrapped(&mut self, mut messages: &[u8], magic: u8) -> Result<(i64, i64), WireError> {
        let mut span = None;
        while !messages.is_empty() {
            let message = LegacyMessage::split_off(&mut messages)?;
            let message = message.ok_or(WireError::Malformed("a wrapped message is cut short"))?;
            let fields = message.fields()?;
            if fields.magic != magic || message.is_compressed() {
                return Err(WireError::Malformed(
                    "a wrapped message is of another format, or wraps more",
                ));
            }
            let first = match span {
                Some((_, last)) if message.offset <= last => return Err(OUT_OF_ORDER),
                Some((first, _)) => first,
                None => message.offset,
            };
            self.add(i32::try_from(message.offset - first).or(Err(OUT_OF_ORDER))?, &fields);
            span = Some((first, message.offset));
        }
        span.ok_or(WireError::Malformed("a compressed message wraps no others"))
    }
}
