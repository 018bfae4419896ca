//! The Kafka wire format for ottla: bytes in, bytes out.
//!
//! Nothing here does I/O, reads a clock or takes a lock, and no input can make it panic or
//! allocate without bound. The crate is internal to ottla and promises no stability.

pub mod api;
pub mod batch;
pub mod compression;
mod error;
pub mod frame;
pub mod guard;
pub mod member;
pub mod produce;
mod reader;
pub mod share;
pub mod topic_ids;
mod varint;
pub mod version;

pub use error::WireError;
pub use kafka_protocol::protocol::{Encodable, StrBytes};
pub use kafka_protocol::{ResponseError, messages};
pub use uuid::Uuid;

/// Copies `value` into the string type that messages carry.
pub fn text<T: From<StrBytes>>(value: &str) -> T {
    StrBytes::from_string(value.to_owned()).into()
}
