//! From the bytes of a fetch to records: checking, decompressing, and hiding what a consumer
//! must not see.

mod aborted;
mod decode;
mod records;

pub(crate) use decode::{Decoded, Fetched, Survey};
pub use records::{HeaderIter, RecordRef, Records};
pub(crate) use records::{Part, Place};
