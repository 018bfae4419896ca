//! Avro's binary encoding, to and from the JSON encoding of its specification.
//!
//! The `apache-avro` crate has no such JSON: its own loses the branch of a union and the order of a
//! map, so a record could not be written back as it was.

mod decode;
mod encode;
mod jansson;
mod schema;

pub(super) use decode::decode;
pub(super) use encode::encode;
pub(super) use schema::Schema;
