//! Borrowed views of decoded records.

use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;

use bytes::Bytes;
use ottla_wire::batch::{Attributes, BatchHeader, RecordLayout};

use super::HeaderIter;
use crate::runtime::PooledBuffer;

/// The validated records of one batch on the wire. It has at least one to show.
#[derive(Debug)]
pub(crate) struct DecodedBatch {
    header: BatchHeader,
    pub(crate) body: Bytes,
    /// Those to show. They are kept from the check of the batch, so that none is parsed twice.
    records: PooledBuffer<RecordLayout>,
    pub(crate) last_offset: i64,
}

impl DecodedBatch {
    /// A broker sends whole batches, so the first may start before the offset asked for.
    pub(super) fn from_offset(
        header: BatchHeader,
        body: Bytes,
        mut records: PooledBuffer<RecordLayout>,
        from: i64,
    ) -> Option<Self> {
        let offset = |record: &RecordLayout| header.base_offset + i64::from(record.offset_delta);
        let early = records.partition_point(|record| offset(record) < from);
        records.drain(..early);
        Some(Self { last_offset: offset(records.last()?), header, body, records })
    }
}

/// Which record of some batches is meant.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RecordIndex {
    batch: u32,
    record: u32,
}

impl RecordIndex {
    #[inline]
    pub(crate) fn batch(self, decoded_batches: &[DecodedBatch]) -> &DecodedBatch {
        &decoded_batches[self.batch as usize]
    }

    #[inline]
    pub(crate) fn record(self, decoded_batches: &[DecodedBatch]) -> RecordRef<'_> {
        let batch = self.batch(decoded_batches);
        RecordRef::new(batch, batch.records[self.record as usize])
    }
}

/// A position among the records of some batches.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RecordCursor {
    batch_index: usize,
    record_index: usize,
    /// How many records are left, in all batches.
    pub(crate) left: usize,
}

impl RecordCursor {
    pub(crate) fn start(decoded_batches: &[DecodedBatch]) -> Self {
        Self {
            batch_index: 0,
            record_index: 0,
            left: decoded_batches.iter().map(|batch| batch.records.len()).sum(),
        }
    }

    /// The place of the first record whose offset is at least `offset`.
    pub(crate) fn at_offset(decoded_batches: &[DecodedBatch], offset: i64) -> Self {
        let skipped = decoded_batches.iter().take_while(|batch| batch.last_offset < offset).count();
        let mut cursor = Self { batch_index: skipped, ..Self::start(&decoded_batches[skipped..]) };
        if let Some(batch) = decoded_batches.get(skipped) {
            let is_earlier =
                |layout: &RecordLayout| RecordRef::new(batch, *layout).offset() < offset;
            cursor.record_index = batch.records.partition_point(is_earlier);
            cursor.left -= cursor.record_index;
        }
        cursor
    }

    /// Steps over one record, and gives it.
    #[inline(always)]
    pub(crate) fn advance<'a>(
        &mut self,
        decoded_batches: &'a [DecodedBatch],
    ) -> Option<(RecordIndex, RecordRef<'a>)> {
        let mut batch = decoded_batches.get(self.batch_index)?;
        if self.record_index == batch.records.len() {
            batch = decoded_batches.get(self.batch_index + 1)?;
            self.batch_index += 1;
            self.record_index = 0;
        }
        let layout = *batch.records.get(self.record_index)?;
        let index =
            RecordIndex { batch: self.batch_index as u32, record: self.record_index as u32 };
        self.record_index += 1;
        self.left -= 1;
        Some((index, RecordRef::new(batch, layout)))
    }

    /// Steps over at least one and at `most` so many records, whose offsets have no gap, and gives those.
    pub(crate) fn pass_run(
        &mut self,
        decoded_batches: &[DecodedBatch],
        most: u64,
    ) -> Option<Range<i64>> {
        let most_further = most.checked_sub(1)? as usize;
        let (_, first) = self.advance(decoded_batches)?;
        let following = first.batch.records[self.record_index..].iter().take(most_further);
        let further = (1..)
            .zip(following)
            .take_while(|(distance, next)| {
                next.offset_delta - first.layout.offset_delta == *distance
            })
            .count();
        self.record_index += further;
        self.left -= further;
        Some(first.offset()..first.offset() + 1 + further as i64)
    }
}

/// The records of a [`Batch`](crate::Batch), in order.
#[derive(Clone)]
pub struct Records<'a> {
    decoded_batches: &'a [DecodedBatch],
    cursor: RecordCursor,
}

impl<'a> Records<'a> {
    #[inline]
    pub(crate) fn new(decoded_batches: &'a [DecodedBatch], cursor: RecordCursor) -> Self {
        Self { decoded_batches, cursor }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = RecordRef<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<RecordRef<'a>> {
        self.cursor.advance(self.decoded_batches).map(|(_, record)| record)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.cursor.left, Some(self.cursor.left))
    }
}

impl ExactSizeIterator for Records<'_> {}
impl FusedIterator for Records<'_> {}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// A record that was read, borrowed from its [`Batch`](crate::Batch) or
/// [`Message`](crate::Message).
#[derive(Clone, Copy)]
pub struct RecordRef<'a> {
    batch: &'a DecodedBatch,
    layout: RecordLayout,
}

impl<'a> RecordRef<'a> {
    #[inline]
    fn new(batch: &'a DecodedBatch, layout: RecordLayout) -> Self {
        Self { batch, layout }
    }

    /// Its offset in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.batch.header.base_offset + i64::from(self.layout.offset_delta)
    }

    /// Its timestamp, in milliseconds since the Unix epoch. It is -1 if the producer set none.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        self.batch.header.timestamp(self.layout.timestamp_delta)
    }

    /// Whether the broker set the timestamp (`LogAppendTime`), and not the producer.
    pub fn has_broker_timestamp(&self) -> bool {
        self.batch.header.attributes.has(Attributes::LOG_APPEND_TIME)
    }

    /// Its key, or `None` for null.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.layout.key(&self.batch.body)
    }

    /// Its value, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.layout.value(&self.batch.body)
    }

    /// Its headers, in order and with repeats.
    #[inline]
    pub fn headers(&self) -> HeaderIter<'a> {
        HeaderIter(self.layout.headers(&self.batch.body))
    }

    /// The value of the last header with this name, unless there is none or that value is null.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers().filter(|header| header.name_bytes() == name.as_bytes()).last()?.value()
    }
}

impl fmt::Debug for RecordRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordRef").field("offset", &self.offset()).finish_non_exhaustive()
    }
}
