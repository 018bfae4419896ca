//! The fixed part of a batch, and finding batches in a stretch of log.

use bytes::BufMut;

use crate::WireError;
use crate::compression::Codec;
use crate::reader::Reader;

/// The length of an encoded [`BatchHeader`].
pub const HEADER_LEN: usize = 61;
/// The base offset and the length are not counted in the length.
const UNCOUNTED: usize = 12;
/// The checksum covers everything from the attributes on.
const CHECKED_FROM: usize = 21;
const MAGIC: i8 = 2;

/// The flags of a batch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Attributes(pub i16);

impl Attributes {
    /// The broker's clock, in `max_timestamp`, stands for every record's.
    pub const LOG_APPEND_TIME: i16 = 1 << 3;
    /// The batch is part of a transaction.
    pub const TRANSACTIONAL: i16 = 1 << 4;
    /// The batch holds a marker for clients, not data.
    pub const CONTROL: i16 = 1 << 5;

    /// Whether `flag` is set.
    #[inline]
    pub fn has(self, flag: i16) -> bool {
        self.0 & flag != 0
    }

    /// How the body is compressed.
    pub fn codec(self) -> Result<Option<Codec>, WireError> {
        match self.0 & 7 {
            0 => Ok(None),
            1 => Ok(Some(Codec::Gzip)),
            2 => Ok(Some(Codec::Snappy)),
            3 => Ok(Some(Codec::Lz4)),
            4 => Ok(Some(Codec::Zstd)),
            _ => Err(WireError::Malformed("a batch names an unknown compression codec")),
        }
    }
}

impl From<Option<Codec>> for Attributes {
    fn from(codec: Option<Codec>) -> Self {
        Self(codec.map_or(0, |codec| codec as i16))
    }
}

/// What a batch says of itself. Absent numbers are -1, as on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
    /// The offset that records' deltas count from.
    pub base_offset: i64,
    /// The epoch of the leader that appended it.
    pub leader_epoch: i32,
    /// Its flags.
    pub attributes: Attributes,
    /// The delta of the last record that it ever held; compaction does not lower it.
    pub last_offset_delta: i32,
    /// The timestamp that records' deltas count from.
    pub base_timestamp: i64,
    /// The latest timestamp.
    pub max_timestamp: i64,
    /// The idempotent producer that wrote it.
    pub producer_id: i64,
    /// That producer's epoch.
    pub producer_epoch: i16,
    /// The sequence number of its first record.
    pub base_sequence: i32,
    /// How many records it holds now.
    pub count: i32,
}

impl BatchHeader {
    /// The offset after this batch, however many of its records are left.
    pub fn next_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta) + 1
    }

    /// The timestamp of a record with this delta.
    #[inline]
    pub fn timestamp(&self, delta: i64) -> i64 {
        if self.attributes.has(Attributes::LOG_APPEND_TIME) {
            self.max_timestamp
        } else {
            self.base_timestamp.wrapping_add(delta)
        }
    }

    /// Encodes the header that goes in front of `body`, with the checksum of both.
    pub fn encode(&self, body: &[u8]) -> [u8; HEADER_LEN] {
        self.encode_for_pieces([body])
    }

    /// The same, for a body that is in pieces.
    pub fn encode_for_pieces(
        &self,
        pieces: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        let (mut front, checked) = header.split_at_mut(CHECKED_FROM);
        let mut out = &mut *checked;
        out.put_i16(self.attributes.0);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.count);
        let (mut checksum, mut body_len) = (crc32c::crc32c(checked), 0);
        for piece in pieces {
            checksum = crc32c::crc32c_append(checksum, piece.as_ref());
            body_len += piece.as_ref().len();
        }
        front.put_i64(self.base_offset);
        front.put_i32((HEADER_LEN - UNCOUNTED + body_len) as i32);
        front.put_i32(self.leader_epoch);
        front.put_i8(MAGIC);
        front.put_u32(checksum);
        header
    }
}

/// A whole batch, its checksum and records not yet looked at.
#[derive(Debug, Clone, Copy)]
pub struct RawBatch<'a> {
    /// Its header.
    pub header: BatchHeader,
    /// All of it, header included.
    pub bytes: &'a [u8],
    checksum: u32,
}

impl<'a> RawBatch<'a> {
    /// Takes the first batch off `log`. Gives `None` when no whole batch is left: a broker cuts
    /// the last one off wherever the fetch's size limit falls.
    pub fn split_off(log: &mut &'a [u8]) -> Result<Option<Self>, WireError> {
        let mut reader = Reader(log);
        let (Ok(base_offset), Ok(len), Ok(leader_epoch), Ok([magic])) =
            (reader.i64(), reader.i32(), reader.i32(), reader.array())
        else {
            return Ok(None);
        };
        match magic as i8 {
            MAGIC => {}
            old @ (0 | 1) => return Err(WireError::OldFormat(old)),
            _ => return Err(WireError::Malformed("a batch has an unknown format version")),
        }
        if len < (HEADER_LEN - UNCOUNTED) as i32 {
            return Err(WireError::Malformed("a batch is shorter than its header"));
        }
        let Some((bytes, rest)) = log.split_at_checked(UNCOUNTED + len as usize) else {
            return Ok(None);
        };
        let checksum = reader.i32()? as u32;
        let header = BatchHeader {
            base_offset,
            leader_epoch,
            attributes: Attributes(reader.i16()?),
            last_offset_delta: reader.i32()?,
            base_timestamp: reader.i64()?,
            max_timestamp: reader.i64()?,
            producer_id: reader.i64()?,
            producer_epoch: reader.i16()?,
            base_sequence: reader.i32()?,
            count: reader.i32()?,
        };
        // These bounds let everything downstream add offsets without overflow.
        let offset_fits = (0..i64::MAX - (1 << 32)).contains(&base_offset);
        if !offset_fits || header.last_offset_delta < 0 || header.count < 0 {
            return Err(WireError::Malformed("a batch has an impossible offset or record count"));
        }
        *log = rest;
        Ok(Some(Self { header, bytes, checksum }))
    }

    /// The records, still compressed.
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_LEN..]
    }

    /// Compares the bytes with their checksum.
    pub fn verify(&self) -> Result<(), WireError> {
        match crc32c::crc32c(&self.bytes[CHECKED_FROM..]) {
            computed if computed == self.checksum => Ok(()),
            computed => Err(WireError::Checksum { stored: self.checksum, computed }),
        }
    }
}
