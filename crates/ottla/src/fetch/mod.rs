//! From the bytes of a fetch to records: checking, decompressing, and hiding what a consumer
//! must not see.

mod aborted;
mod decode;
mod headers;
mod records;

pub(crate) use decode::{Decoded, Entry, Fetched, HeaderScan, STEP};
pub use headers::{HeaderIter, HeaderRef};
pub(crate) use records::{DecodedBatch, RecordCursor, RecordIndex};
pub use records::{RecordRef, Records};
