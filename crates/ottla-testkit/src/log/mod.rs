//! One partition's log, with the producer state that makes appends idempotent.

mod cleanup;
mod validation;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord, RawBatch, RecordLayout};
use ottla_wire::compression::Contexts;
use ottla_wire::{ResponseError, WireError};
pub(crate) use validation::{Rejection, validate};

use crate::topic_config::TopicConfig;

/// A broker remembers this many batches of each producer, to recognise a resend.
const REMEMBERED: usize = 5;
const MAX_DECOMPRESSED: usize = 1 << 30;
pub(crate) const READ_COMMITTED: i8 = 1;

/// A record as it lies in the log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRecord {
    /// Its offset.
    pub offset: i64,
    /// Its timestamp, in milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// Its key, or `None` for null.
    pub key: Option<Bytes>,
    /// Its value, or `None` for a tombstone.
    pub value: Option<Bytes>,
    /// Its headers, as names and values.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

#[derive(Debug, Default)]
pub(crate) struct Log {
    batches: Vec<(BatchHeader, Bytes)>,
    pub(crate) start: i64,
    pub(crate) end: i64,
    /// Each leader epoch with the offset at which it began.
    epochs: Vec<(i32, i64)>,
    /// The latest batches of each producer, all of its current epoch.
    producers: BTreeMap<i64, VecDeque<BatchHeader>>,
    /// The first offset of each producer's open transaction.
    open: BTreeMap<i64, i64>,
    /// Each aborted transaction's producer, with its offsets up to its marker.
    aborted: Vec<(i64, Range<i64>)>,
    /// The offset after each closed segment.
    segment_ends: BTreeSet<i64>,
    active: cleanup::ActiveSegment,
    /// How far the cleaner has come.
    cleaned_to: i64,
    /// When the tombstones or the marker of the batch at each base offset may go (KIP-534).
    delete_horizons: BTreeMap<i64, i64>,
}

impl Log {
    pub(crate) fn epoch(&self) -> i32 {
        self.epochs.last().map_or(-1, |&(epoch, _)| epoch)
    }

    pub(crate) fn begin_epoch(&mut self) {
        self.epochs.push((self.epoch() + 1, self.end));
    }

    /// The latest epoch up to `epoch`, and the offset at which it ended (KIP-320).
    pub(crate) fn end_of_epoch(&self, epoch: i32) -> (i32, i64) {
        match self.epochs.iter().find(|&&(later, _)| later > epoch) {
            // Epochs are trimmed with the log, so none ends before its start.
            Some(&(_, start)) => (epoch, start.max(self.start)),
            None if epoch == self.epoch() => (epoch, self.end),
            None => (-1, -1),
        }
    }

    /// Appends a valid batch if it is next in its producer's sequence, and gives its offset.
    pub(crate) fn append(
        &mut self,
        batch: &RawBatch<'_>,
        config: &TopicConfig,
    ) -> Result<i64, ResponseError> {
        if let Some(offset) = self.check_sequence(&batch.header)? {
            return Ok(offset);
        }
        if batch.header.attributes.has(Attributes::TRANSACTIONAL) {
            self.open.entry(batch.header.producer_id).or_insert(self.end);
        }
        self.make_room(batch, config);
        Ok(self.append_unchecked(batch))
    }

    /// Ends a producer's transaction with a marker.
    pub(crate) fn mark(
        &mut self,
        (producer_id, producer_epoch): (i64, i16),
        committed: bool,
        now_ms: i64,
    ) {
        let first = self.open.remove(&producer_id).filter(|_| !committed);
        self.aborted.extend(first.map(|first| (producer_id, first..self.end + 1)));
        // The key is a version and the marker's type, and the value a version and a coordinator epoch.
        let (mut writer, mut body, key) =
            (BatchWriter::default(), Vec::new(), [0, 0, 0, committed.into()]);
        writer.append(
            &mut body,
            &NewRecord::new(now_ms, Some(&key), Some(&[0; 6]), std::iter::empty()),
        );
        let header = writer.header(Attributes(Attributes::TRANSACTIONAL | Attributes::CONTROL));
        let bytes =
            [&BatchHeader { producer_id, producer_epoch, ..header }.encode(&body)[..], &body]
                .concat();
        if let Ok(Some(marker)) = RawBatch::split_off(&mut &bytes[..]) {
            self.append_unchecked(&marker);
        }
    }

    /// The last stable offset under read_committed, and otherwise the end.
    pub(crate) fn visible_end(&self, isolation: i8) -> i64 {
        self.open
            .values()
            .copied()
            .filter(|_| isolation == READ_COMMITTED)
            .min()
            .map_or(self.end, |first| first.max(self.start))
    }

    /// The producer and first offset of each aborted transaction that reaches `offset`.
    pub(crate) fn aborted_from(&self, offset: i64) -> impl Iterator<Item = (i64, i64)> {
        self.aborted
            .iter()
            .filter(move |(_, span)| span.end > offset)
            .map(|(id, span)| (*id, span.start))
    }

    pub(crate) fn append_unchecked(&mut self, batch: &RawBatch<'_>) -> i64 {
        let header =
            BatchHeader { base_offset: self.end, leader_epoch: self.epoch(), ..batch.header };
        // Neither field is under the checksum.
        let mut bytes = batch.bytes.to_vec();
        bytes[..8].copy_from_slice(&header.base_offset.to_be_bytes());
        bytes[12..16].copy_from_slice(&header.leader_epoch.to_be_bytes());
        self.batches.push((header, bytes.into()));
        self.end = header.next_offset();
        remember(&mut self.producers, header);
        header.base_offset
    }

    /// Gives the offset of the original, if this batch is a resend.
    fn check_sequence(&self, new: &BatchHeader) -> Result<Option<i64>, ResponseError> {
        // With no state for a producer, a broker accepts any sequence (KIP-360).
        let Some(known) = self.producers.get(&new.producer_id) else { return Ok(None) };
        let Some(last) = known.back() else { return Ok(None) };
        let expected = match new.producer_epoch.cmp(&last.producer_epoch) {
            std::cmp::Ordering::Less => return Err(ResponseError::InvalidProducerEpoch),
            std::cmp::Ordering::Greater => 0,
            std::cmp::Ordering::Equal => {
                let same = |old: &&BatchHeader| {
                    old.base_sequence == new.base_sequence
                        && old.last_offset_delta == new.last_offset_delta
                };
                if let Some(original) = known.iter().find(same) {
                    return Ok(Some(original.base_offset));
                }
                last.base_sequence.wrapping_add(last.last_offset_delta).wrapping_add(1) & i32::MAX
            }
        };
        if new.base_sequence == expected {
            Ok(None)
        } else {
            Err(ResponseError::OutOfOrderSequenceNumber)
        }
    }

    pub(crate) fn forget_producers(&mut self) {
        self.producers.clear();
    }

    /// Drops every batch that reaches `offset` or beyond.
    pub(crate) fn truncate(&mut self, offset: i64) {
        self.batches.retain(|(header, _)| header.next_offset() <= offset);
        self.end = self.batches.last().map_or(0, |(header, _)| header.next_offset());
        self.start = self.start.min(self.end);
        self.open.retain(|_, first| *first < self.end);
        self.segment_ends.retain(|end| *end <= self.end);
        self.cleaned_to = self.cleaned_to.min(self.end);
        self.delete_horizons.retain(|base, _| *base < self.end);
        self.aborted.retain(|(_, span)| span.end <= self.end);
        for (_, start) in &mut self.epochs {
            *start = self.end.min(*start);
        }
        self.producers.clear();
        for (header, _) in &self.batches {
            remember(&mut self.producers, *header);
        }
    }

    /// Up to `limit` bytes of the batches that hold `offsets`. As on a broker, the last batch is
    /// cut off at the limit, unless it is the first and `whole_first` is set.
    pub(crate) fn read(&self, offsets: Range<i64>, limit: usize, whole_first: bool) -> Vec<u8> {
        let first =
            self.batches.partition_point(|(header, _)| header.next_offset() <= offsets.start);
        let mut out = Vec::new();
        for (_, bytes) in
            self.batches[first..].iter().take_while(|(header, _)| header.base_offset < offsets.end)
        {
            let room = limit.saturating_sub(out.len());
            if bytes.len() <= room || (out.is_empty() && whole_first) {
                out.extend_from_slice(bytes);
                continue;
            }
            if !out.is_empty() {
                out.extend_from_slice(&bytes[..room]);
            }
            break;
        }
        out
    }

    /// Every record that can be read, from the start of the log.
    pub(crate) fn records(&self, isolation: i8) -> impl Iterator<Item = StoredRecord> {
        let end = self.visible_end(isolation);
        let shown = self.batches.iter().filter(move |(header, _)| {
            let covers = |(id, span): &(i64, Range<i64>)| {
                *id == header.producer_id && span.contains(&header.base_offset)
            };
            let is_aborted = isolation == READ_COMMITTED && self.aborted.iter().any(covers);
            header.base_offset < end && !is_aborted && !header.attributes.has(Attributes::CONTROL)
        });
        let readable = shown.filter_map(|(header, bytes)| {
            Some((header, body(&RawBatch::split_off(&mut &bytes[..]).ok()??).ok()?))
        });
        let records = readable.flat_map(|(header, body)| {
            let own = |bytes| body.slice_ref(bytes);
            let records = RecordLayout::all(&body).map(|record| StoredRecord {
                offset: header.base_offset + i64::from(record.offset_delta),
                timestamp: header.timestamp(record.timestamp_delta),
                key: record.key(&body).map(own),
                value: record.value(&body).map(own),
                headers: record.headers(&body).map(|(k, v)| (own(k), v.map(own))).collect(),
            });
            records.collect::<Vec<_>>()
        });
        records.filter(|record| record.offset >= self.start)
    }
}

fn remember(producers: &mut BTreeMap<i64, VecDeque<BatchHeader>>, header: BatchHeader) {
    if header.producer_id >= 0 && !header.attributes.has(Attributes::CONTROL) {
        let known = producers.entry(header.producer_id).or_default();
        known.retain(|old| old.producer_epoch == header.producer_epoch);
        known.push_back(header);
        known.drain(..known.len().saturating_sub(REMEMBERED));
    }
}

/// The batch's records, decompressed and validated.
fn body(batch: &RawBatch<'_>) -> Result<Bytes, WireError> {
    let mut body = Vec::new();
    match batch.header.attributes.codec()? {
        Some(codec) => {
            Contexts::default().decompress(codec, batch.body(), &mut body, MAX_DECOMPRESSED)?
        }
        None => body.extend_from_slice(batch.body()),
    }
    RecordLayout::validate(&batch.header, &body)?;
    Ok(body.into())
}
