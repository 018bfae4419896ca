//! A sealed batch, and the work that may still be done on it: compressing and splitting.

use std::time::Instant;

use bytes::Bytes;
use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord, RecordLayout};
use ottla_wire::compression::Codec;

use super::accumulator::{Accumulator, not_written};
use super::delivery::Promise;
use super::partition::Records;
use super::slot::RawBatch;
use crate::error::{Error, Result};
use crate::runtime::{BufferPool, Charge, Runtime};

/// A broker drops a producer's state a day after the timestamp of its last batch. A batch whose
/// records are older than this cannot count on leaving any behind.
const AGED_MS: i64 = 60 * 60 * 1000;
/// About what a batch takes beside its body: its result, and its places in a queue and a request.
pub(super) const BOOKKEEPING: usize = 768;

pub(super) struct Batch {
    pub(super) header: BatchHeader,
    pub(super) body: Bytes,
    pub(super) promise: Promise,
    /// The body's length before compression.
    pub(super) raw_len: usize,
    opened: Instant,
    aged: bool,
    charge: Charge,
}

impl Records for Batch {
    fn count(&self) -> u32 {
        self.header.count as u32
    }

    fn opened(&self) -> Instant {
        self.opened
    }

    fn is_aged(&self) -> bool {
        self.aged
    }
}

impl Batch {
    pub(super) fn seal(raw: RawBatch, runtime: &Runtime) -> Self {
        let header = raw.writer.header(Attributes::default());
        Self {
            header,
            raw_len: raw.memory.bytes.len(),
            body: runtime.buffers.share(raw.memory.bytes),
            promise: raw.promise,
            opened: raw.opened,
            aged: header.max_timestamp < runtime.wall_ms() - AGED_MS,
            charge: raw.memory.charge,
        }
    }

    /// A batch that does not shrink stays as it is, and so within the size that was checked.
    pub(super) fn compress(mut self, codec: Option<Codec>, runtime: &Runtime) -> Self {
        let Some(codec) = codec else { return self };
        match runtime.codecs.compress(codec, &self.body) {
            Ok(body) if body.len() < self.body.len() => {
                self.charge.set(BufferPool::capacity_for(body.len()) + BOOKKEEPING);
                (self.body, self.header.attributes) = (body, Some(codec).into());
            }
            Ok(_) => {}
            Err(error) => tracing::warn!(%error, "sending a batch uncompressed"),
        }
        self
    }

    /// Gives the two halves, or nothing if the records had to be failed.
    pub(super) fn split(mut self, accumulator: &Accumulator) -> Vec<Self> {
        let runtime = &accumulator.runtime;
        let body = match self.raw_body(runtime) {
            Ok(body) => body,
            Err(error) => {
                self.promise.settle(Err(not_written(error)));
                return Vec::new();
            }
        };
        let middle = self.count() / 2;
        let mut records = RecordLayout::all(&body);
        let later = self.promise.split_off(middle);
        let halves =
            [(self.promise, middle as usize), (later, usize::MAX)].map(|(promise, count)| {
                let (mut writer, mut half) = (BatchWriter::default(), Vec::new());
                for record in records.by_ref().take(count) {
                    let timestamp = self.header.timestamp(record.timestamp_delta);
                    let record = NewRecord::new(
                        timestamp,
                        record.key(&body),
                        record.value(&body),
                        record.headers(&body),
                    );
                    writer.append(&mut half, &record);
                }
                let (header, charge) = (
                    writer.header(Attributes::default()),
                    accumulator.budget.charge(half.capacity() + BOOKKEEPING),
                );
                let aged = header.max_timestamp < runtime.wall_ms() - AGED_MS;
                Self {
                    header,
                    raw_len: half.len(),
                    body: half.into(),
                    promise,
                    opened: self.opened,
                    aged,
                    charge,
                }
                .compress(accumulator.settings.compression.codec(), runtime)
            });
        halves.into()
    }

    fn raw_body(&self, runtime: &Runtime) -> Result<Bytes> {
        match self.header.attributes.codec().map_err(Error::wire)? {
            Some(codec) => {
                runtime.codecs.decompress(codec, &self.body, self.raw_len).map_err(Error::wire)
            }
            None => Ok(self.body.clone()),
        }
    }
}
