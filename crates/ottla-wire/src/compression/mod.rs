//! Kafka's four codecs, in pure Rust. Output is bounded, and contexts are reused.

#[cfg(feature = "gzip")]
mod gzip;
#[cfg(feature = "lz4")]
mod lz4;
#[cfg(feature = "snappy")]
mod snappy;
#[cfg(feature = "zstd")]
mod zstd;

use std::fmt;

use crate::WireError;

/// A compression codec, numbered as in a batch's attributes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    /// RFC 1952.
    Gzip = 1,
    /// Snappy, under xerial framing or raw.
    Snappy = 2,
    /// The LZ4 frame format.
    Lz4 = 3,
    /// RFC 8878.
    Zstd = 4,
}

impl Codec {
    /// Fails if the codec's cargo feature is off.
    pub fn ensure_enabled(self) -> Result<(), WireError> {
        Contexts::default().get(self).map(drop)
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

/// The working memory of every codec, allocated on first use and kept for the next batch.
#[derive(Default)]
pub struct Contexts {
    #[cfg(feature = "gzip")]
    gzip: gzip::Gzip,
    #[cfg(feature = "snappy")]
    snappy: snappy::Snappy,
    #[cfg(feature = "lz4")]
    lz4: lz4::Lz4,
    #[cfg(feature = "zstd")]
    zstd: zstd::Zstd,
}

impl Contexts {
    /// Replaces the contents of `out` with `input` compressed. A level that the codec lacks counts as
    /// the nearest that it has.
    pub fn compress(
        &mut self,
        codec: Codec,
        level: Option<i32>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), WireError> {
        out.clear();
        self.get(codec)?.compress(level, input, out).map_err(|fault| fault.into_error(codec, 0))
    }

    /// Replaces the contents of `out` with `input` decompressed, if that fits in `limit` bytes.
    pub fn decompress(
        &mut self,
        codec: Codec,
        input: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), WireError> {
        out.clear();
        let result = self.get(codec)?.decompress(input, out, limit);
        let result = if out.len() > limit { Err(Fault::TooLarge) } else { result };
        result.map_err(|fault| fault.into_error(codec, limit))
    }

    fn get(&mut self, codec: Codec) -> Result<&mut dyn Algorithm, WireError> {
        match codec {
            #[cfg(feature = "gzip")]
            Codec::Gzip => Ok(&mut self.gzip),
            #[cfg(feature = "snappy")]
            Codec::Snappy => Ok(&mut self.snappy),
            #[cfg(feature = "lz4")]
            Codec::Lz4 => Ok(&mut self.lz4),
            #[cfg(feature = "zstd")]
            Codec::Zstd => Ok(&mut self.zstd),
            #[allow(unreachable_patterns, reason = "reachable when a feature is off")]
            _ => Err(WireError::CodecDisabled(codec)),
        }
    }
}

trait Algorithm {
    fn compress(
        &mut self,
        level: Option<i32>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Fault>;

    /// May pass `limit` by one block before it stops.
    fn decompress(&mut self, input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault>;
}

enum Fault {
    TooLarge,
    Invalid(String),
}

impl<E: fmt::Display> From<E> for Fault {
    fn from(cause: E) -> Self {
        Self::Invalid(cause.to_string())
    }
}

impl Fault {
    fn into_error(self, codec: Codec, limit: usize) -> WireError {
        match self {
            Self::TooLarge => WireError::TooLarge {
                what: "a decompressed batch",
                limit,
                origin: "max.decompressed.bytes",
            },
            Self::Invalid(cause) => WireError::Codec(codec, cause),
        }
    }
}
