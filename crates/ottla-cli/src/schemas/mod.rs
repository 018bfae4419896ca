//! Records that carry the id of a schema in a Schema Registry, to and from JSON.
//!
//! `Decoder` and `Encoder` choose a schema for each key and value, and `Catalog` fetches and applies
//! it. Without the feature `schemas` the flags still parse, but no `Catalog` can be opened.

#![cfg_attr(not(feature = "schemas"), allow(dead_code))]

#[cfg(feature = "schemas")]
mod avro;
#[cfg_attr(not(feature = "schemas"), path = "absent.rs")]
mod catalog;
mod decoded;
mod decoder;
mod encoder;
mod error;
mod flags;
#[cfg(feature = "schemas")]
mod json_schema;
#[cfg(feature = "schemas")]
mod limits;
#[cfg(feature = "schemas")]
mod protobuf;
#[cfg(feature = "schemas")]
mod registry;
#[cfg(feature = "schemas")]
mod repeats;
#[cfg(feature = "schemas")]
mod varint;

pub(crate) use decoded::{Decoded, Dialect, Part};
pub(crate) use decoder::Decoder;
pub(crate) use encoder::{Encoder, Origin};
pub(crate) use error::{Error, describe_json};
pub(crate) use flags::ProduceFlags;
