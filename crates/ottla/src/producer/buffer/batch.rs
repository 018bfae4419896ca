//! A sealed batch, and the work that may still be done on it: compressing, splitting and
//! removing invalid records.

use std::time::Instant;

use bytes::Bytes;
use ottla_wire::batch::{
    Attributes, BatchHeader, BatchWriter, Body, HEADER_LEN, NewRecord, RecordLayout,
};

use super::accumulator::Accumulator;
use super::backlog::Unconfirmed;
use super::delivery::{Completion, RecordError};
use super::partition_buffer::{BOOKKEEPING, Memory, PartitionBuffer, UnsealedBatch};
use crate::error::{Error, Result};
use crate::producer::report::KeptRecords;
use crate::producer::settings::ProducerSettings;
use crate::runtime::{BufferPool, Charge, Runtime};

/// A broker drops a producer's state a day after the timestamp of its last batch. A batch whose
/// records are older than this cannot count on leaving any behind.
const AGED_MS: i64 = 60 * 60 * 1000;

pub(crate) struct ProducerBatch {
    pub(crate) header: BatchHeader,
    pub(crate) body: Body,
    pub(crate) completion: Completion,
    /// The body's length before compression.
    pub(crate) raw_len: usize,
    pub(crate) unconfirmed: Unconfirmed,
    pub(crate) opened: Instant,
    /// Whether its timestamps are so old that the broker may forget its producer at once.
    pub(crate) is_aged: bool,
    charge: Charge,
}

impl ProducerBatch {
    pub(crate) fn seal(
        batch: UnsealedBatch,
        buffer: &PartitionBuffer,
        accumulator: &Accumulator,
    ) -> Self {
        let runtime = &accumulator.runtime;
        let Memory { mut bytes, mut charge, mut unconfirmed, .. } = batch.memory;
        let header = batch.writer.header(Attributes::default());
        if !batch.shared_values.is_empty() {
            // The rest of its capacity has been charged for those values.
            bytes.shrink_to_fit();
        }
        let body = Body::new(runtime.buffers.share(bytes), batch.shared_values);
        unconfirmed.on_sealed(HEADER_LEN + body.len());
        buffer.count(|counts| counts.records_sealed += header.count as u64);
        if batch.completion.needs_records() {
            // The report outlives the batch, so it takes the charge for these bytes. The batch is
            // charged again for any that it makes of them.
            batch.completion.keep(KeptRecords {
                topic: buffer.topic.clone(),
                partition: buffer.partition,
                header,
                body: body.joined(),
                tags: batch.tags,
                _charge: Some(std::mem::replace(&mut charge, accumulator.budget.charge(0))),
            });
        }
        Self {
            header,
            raw_len: body.len(),
            body,
            completion: batch.completion,
            unconfirmed,
            opened: batch.opened,
            is_aged: header.max_timestamp < runtime.wall_ms() - AGED_MS,
            charge,
        }
    }

    /// A batch that does not shrink stays as it is, and so within the size that was checked.
    pub(crate) fn compress(mut self, settings: &ProducerSettings, runtime: &Runtime) -> Self {
        let Some(codec) = settings.compression.codec() else { return self };
        match runtime.codecs.compress(codec, settings.level(), &self.body.joined()) {
            Ok(body) if body.len() < self.body.len() => {
                self.charge.set(BufferPool::capacity_for(body.len()) + BOOKKEEPING);
                self.body = body.into();
                self.header.attributes = Some(codec).into();
            }
            Ok(_) => {}
            Err(error) => tracing::warn!(%error, "sending a batch uncompressed"),
        }
        self
    }

    /// Gives the two halves, or nothing if the records had to be failed.
    pub(crate) fn split(self, accumulator: &Accumulator) -> Vec<Self> {
        let middle = self.header.count as u32 / 2;
        let Some((source, mut completion)) = self.unpack(&accumulator.runtime) else {
            return Vec::new();
        };
        let later = completion.split_off(middle);
        vec![
            source.select(|index| index < middle, completion, accumulator),
            source.select(|index| index >= middle, later, accumulator),
        ]
    }

    /// Fails the `rejected` records, and gives a batch of the others if there are any.
    pub(crate) fn without(
        self,
        rejected: Vec<RecordError>,
        accumulator: &Accumulator,
    ) -> Option<Self> {
        let count = self.header.count as usize;
        let (source, mut completion) = self.unpack(&accumulator.runtime)?;
        let indexes: Vec<_> = rejected.iter().map(|record| record.index).collect();
        completion.reject(rejected);
        let is_valid = |index| indexes.binary_search(&index).is_err();
        (indexes.len() < count).then(|| source.select(is_valid, completion, accumulator))
    }

    /// Gives nothing if the records had to be failed.
    fn unpack(self, runtime: &Runtime) -> Option<(Unpacked, Completion)> {
        match self.raw_body(runtime) {
            Ok(body) => {
                let Self { header, opened, completion, unconfirmed, charge, .. } = self;
                Some((Unpacked { header, body, opened, unconfirmed, _charge: charge }, completion))
            }
            Err(error) => {
                self.completion.abandon(error);
                None
            }
        }
    }

    fn raw_body(&self, runtime: &Runtime) -> Result<Bytes> {
        match self.header.attributes.codec().map_err(Error::wire)? {
            Some(codec) => runtime
                .codecs
                .decompress(codec, &self.body.joined(), self.raw_len)
                .map_err(Error::wire),
            None => Ok(self.body.joined()),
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
        completion: Completion,
        accumulator: &Accumulator,
    ) -> ProducerBatch {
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
        let batch = ProducerBatch {
            header,
            raw_len: body.len(),
            unconfirmed: self.unconfirmed.for_piece(HEADER_LEN + body.len()),
            charge: accumulator.budget.charge(body.capacity() + BOOKKEEPING),
            body: body.into(),
            completion,
            opened: self.opened,
            is_aged: header.max_timestamp < runtime.wall_ms() - AGED_MS,
        };
        batch.compress(&accumulator.settings, runtime)
    }
}
