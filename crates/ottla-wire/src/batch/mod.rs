//! Record batches, format v2: appended to in place, and parsed by borrowing.
//!
//! A batch is a fixed [`BatchHeader`] and a body of records, which may be compressed. The two are
//! kept apart, so that a producer can number a batch without touching its records.

mod body;
mod header;
mod legacy;
mod read;
mod write;

pub use body::{Body, SharedValue};
pub use header::{Attributes, BatchHeader, HEADER_LEN, RawBatch};
pub use legacy::LegacyMessage;
pub use read::{Headers, RecordLayout, is_abort_marker};
pub use write::{BatchWriter, NewRecord};
