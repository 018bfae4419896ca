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
pub mod newer;
pub mod produce;
mod reader;
mod varint;
pub mod version;

pub use error::WireError;
pub use kafka_protocol::ResponseError;
pub use kafka_protocol::protocol::{Encodable, StrBytes};
pub use uuid::Uuid;

/// The types of requests and responses.
pub mod messages {
    pub use kafka_protocol::messages::*;

    pub use crate::api::ApiKey;
    pub use crate::newer::messages::*;
}

/// Copies `value` into the string type that messages carry.
pub fn text<T: From<StrBytes>>(value: &str) -> T {
    StrBytes::from_string(value.to_owned()).into()
}
