//! A sealed batch, and the work that may still be done on it: compressing, splitting and
//! removing invalid records.

use std::time::Instant;

use bytes::Bytes;
use ottla_wire::batch::{
    Attributes, BatchHeader, BatchWriter, HEADER_LEN, NewRecord, RecordLayout,
};
use ottla_wire::compression::Codec;

use super::accumulator::Accumulator;
use super::backlog::Unconfirmed;
use super::delivery::Promise;
use super::partition::{RecordError, Records};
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
    pub(super) unconfirmed: Unconfirmed,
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
    pub(super) fn seal(mut raw: RawBatch, runtime: &Runtime) -> Self {
        let header = raw.writer.header(Attributes::default());
        raw.memory.unconfirmed.resize(HEADER_LEN + raw.memory.bytes.len());
        Self {
            header,
            raw_len: raw.memory.bytes.len(),
            body: runtime.buffers.share(raw.memory.bytes),
            promise: raw.promise,
            unconfirmed: raw.memory.unconfirmed,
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
    pub(super) fn split(self, accumulator: &Accumulator) -> Vec<Self> {
        let middle = self.count() / 2;
        let Some((source, mut promise)) = self.unpack(&accumulator.runtime) else {
            return Vec::new();
        };
        let later = promise.split_off(middle);
        vec![
            source.select(|index| index < middle, promise, accumulator),
            source.select(|index| index >= middle, later, accumulator),
        ]
    }

    /// Fails the `rejected` records, and gives a batch of the others if there are any.
    pub(super) fn without(
        self,
        rejected: Vec<RecordError>,
        accumulator: &Accumulator,
    ) -> Option<Self> {
        let count = self.count() as usize;
        let (source, mut promise) = self.unpack(&accumulator.runtime)?;
        let indexes: Vec<_> = rejected.iter().map(|record| record.index).collect();
        promise.reject(rejected);
        let is_valid = |index| indexes.binary_search(&index).is_err();
        (indexes.len() < count).then(|| source.select(is_valid, promise, accumulator))
    }

    /// Gives nothing if the records had to be failed.
    fn unpack(self, runtime: &Runtime) -> Option<(Unpacked, Promise)> {
        match self.raw_body(runtime) {
            Ok(body) => {
                let Self { header, opened, promise, unconfirmed, charge, .. } = self;
                Some((Unpacked { header, body, opened, unconfirmed, _charge: charge }, promise))
            }
            Err(error) => {
                self.promise.abandon(error);
                None
            }
        }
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

/// A batch's records, uncompressed, from which to make other batches.
struct Unpacked {
    header: BatchHeader,
    body: Bytes,
    opened: Instant,
    unconfirmed: Unconfirmed,
    /// Kept until those are charged, so that no sender takes their room meanwhile.
    _charge: Charge,
}

impl Unpacked {
    /// A batch of the records at the indexes that `keep` accepts. It has the same deadline.
    fn select(
        &self,
        keep: impl Fn(u32) -> bool,
        promise: Promise,
        accumulator: &Accumulator,
    ) -> Batch {
        let runtime = &accumulator.runtime;
        let mut writer = BatchWriter::default();
        let mut body = Vec::new();
        for (index, record) in (0..).zip(RecordLayout::all(&self.body)) {
            if keep(index) {
                let record = NewRecord::new(
                    self.header.timestamp(record.timestamp_delta),
                    record.key(&self.body),
                    record.value(&self.body),
                    record.headers(&self.body),
                );
                writer.append(&mut body, &record);
            }
        }
        body.shrink_to_fit();
        let header = writer.header(Attributes::default());
        let batch = Batch {
            header,
            raw_len: body.len(),
            unconfirmed: self.unconfirmed.for_piece(HEADER_LEN + body.len()),
            charge: accumulator.budget.charge(body.capacity() + BOOKKEEPING),
            body: body.into(),
            promise,
            opened: self.opened,
            aged: header.max_timestamp < runtime.wall_ms() - AGED_MS,
        };
        batch.compress(accumulator.settings.compression.codec(), runtime)
    }
}
