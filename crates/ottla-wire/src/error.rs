//! What can be wrong with bytes on the wire.

use crate::compression::Codec;

/// Bytes that cannot be read, or a message that cannot be written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    /// The bytes do not have the shape that the protocol gives them.
    #[error("malformed data: {0}")]
    Malformed(&'static str),
    /// The input is larger, or would expand further, than a limit allows.
    #[error("{what} exceeds the limit of {limit} bytes ({origin})")]
    TooLarge {
        /// The thing that is too large.
        what: &'static str,
        /// The limit in force.
        limit: usize,
        /// Where the limit comes from, which is mostly the name of a setting.
        origin: &'static str,
    },
    /// The peer answered in a protocol other than Kafka's.
    #[error("{0}")]
    ForeignProtocol(&'static str),
    /// A message from before Kafka 0.11 stands where only a batch may.
    #[error("the records use message format v{0}, which can be read but not written")]
    OldFormat(i8),
    /// A record batch does not match its checksum.
    #[error("the record batch is corrupt: its CRC-32C is {computed:#010x}, not {stored:#010x}")]
    Checksum {
        /// The checksum in the batch's header.
        stored: u32,
        /// The checksum of the bytes received.
        computed: u32,
    },
    /// A codec was left out of this build.
    #[error("{0} compression is not in this build; turn on the cargo feature `{0}`")]
    CodecDisabled(Codec),
    /// A codec refused its input.
    #[error("{0} failed: {1}")]
    Codec(Codec, String),
    /// `kafka-protocol` refused to encode or decode a message.
    #[error("{0}")]
    Message(String),
    /// The broker and this client share no version of an API.
    #[error("{0}")]
    NoCommonVersion(String),
}

impl WireError {
    pub(crate) fn message(cause: impl std::fmt::Display) -> Self {
        Self::Message(cause.to_string())
    }
}
