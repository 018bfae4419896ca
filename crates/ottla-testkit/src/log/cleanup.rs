//! Segments, and the two ways in which records leave a log: retention and compaction.
//!
//! Neither changes an offset. Retention moves the log's start. Compaction leaves the start where it
//! is, and leaves gaps.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use ottla_wire::batch::{Attributes, BatchHeader, RawBatch, RecordLayout};
use ottla_wire::compression::Contexts;

use super::{Log, READ_COMMITTED, body};
use crate::release::Release;
use crate::topic_config::TopicConfig;

type Batch = (BatchHeader, Bytes);

/// The segment that is being written.
#[derive(Debug, Default)]
pub(super) struct ActiveSegment {
    /// Its age is counted in the records' own timestamps, from that of its first batch.
    first_timestamp: Option<i64>,
    bytes: i64,
}

impl Log {
    /// Starts a new segment if `batch` does not belong in the active one.
    pub(super) fn make_room(&mut self, batch: &RawBatch<'_>, config: &TopicConfig) {
        let timestamp = batch.header.max_timestamp;
        let len = batch.bytes.len() as i64;
        let age = self.active.first_timestamp.map_or(0, |first| timestamp.saturating_sub(first));
        if age > config.segment_ms || self.active.bytes + len > config.segment_bytes {
            self.roll();
        }
        self.active.first_timestamp.get_or_insert(timestamp);
        self.active.bytes += len;
    }

    /// Closes the active segment.
    pub(crate) fn roll(&mut self) {
        self.segment_ends.insert(self.end);
        self.active = ActiveSegment::default();
    }

    /// Deletes whole segments from the front, the active one too, while they are past retention.
    pub(crate) fn apply_retention(&mut self, config: &TopicConfig, now_ms: i64) {
        let mut size = size_of(self.batches_between(self.start, self.end));
        while self.start < self.end {
            let end = self.segment_ends.range(self.start + 1..).next().copied();
            let end = end.unwrap_or(self.end);
            let segment = self.batches_between(self.start, end);
            size -= size_of(segment);
            let newest = segment.iter().map(|(header, _)| header.max_timestamp).max();
            let age = now_ms.saturating_sub(newest.unwrap_or(0));
            let is_too_old = config.retention_ms.is_some_and(|limit| age > limit);
            let is_surplus = config.retention_bytes.is_some_and(|limit| size >= limit);
            if !is_too_old && !is_surplus {
                return;
            }
            if end == self.end {
                self.roll();
            }
            self.start = end;
        }
    }

    /// One round of the log cleaner, over the closed segments below any open transaction.
    pub(crate) fn compact(&mut self, config: &TopicConfig, release: Release, now_ms: i64) {
        let stable = self.visible_end(READ_COMMITTED);
        let Some(&bound) = self.segment_ends.range(..=stable).next_back() else { return };
        let is_due = |horizon: &i64| *horizon <= now_ms;
        if bound <= self.cleaned_to && !self.delete_horizons.values().any(is_due) {
            return;
        }
        self.cleaned_to = bound;
        let latest = self.latest_offsets(bound);
        // Each producer's current epoch is that of its last batch or marker.
        let epochs = self
            .batches
            .iter()
            .map(|(header, _)| (header.producer_id, header.producer_epoch))
            .collect();
        // The producers that have a batch in the log since their last marker.
        let mut in_transaction = BTreeSet::new();
        for (header, bytes) in std::mem::take(&mut self.batches) {
            let Some(records) = decode(&bytes).filter(|_| header.base_offset < bound) else {
                self.batches.push((header, bytes));
                continue;
            };
            // Tombstones, and markers whose records have gone, stay for `delete.retention.ms` after
            // the cleaner first meets them, so that a consumer on its way through can see them.
            let horizon = self.delete_horizons.remove(&header.base_offset);
            let is_past_horizon = horizon.as_ref().is_some_and(is_due);
            let mut awaits_horizon = false;
            let left = if header.attributes.has(Attributes::CONTROL) {
                let is_spent = !in_transaction.remove(&header.producer_id);
                awaits_horizon = is_spent && !is_past_horizon && header.count > 0;
                if is_spent && is_past_horizon {
                    self.aborted.retain(|(_, span)| span.end != header.next_offset());
                }
                filter(header, &bytes, &records, |_| !(is_spent && is_past_horizon))
            } else {
                if header.attributes.has(Attributes::TRANSACTIONAL) {
                    in_transaction.insert(header.producer_id);
                }
                filter(header, &bytes, &records, |record| {
                    let offset = header.base_offset + i64::from(record.offset_delta);
                    let is_latest =
                        record.key(&records).and_then(|key| latest.get(key)) == Some(&offset);
                    let is_tombstone = record.value(&records).is_none();
                    let stays = is_latest && !(is_tombstone && is_past_horizon);
                    awaits_horizon |= stays && is_tombstone;
                    stays
                })
            };
            if awaits_horizon {
                let first = now_ms.saturating_add(config.delete_retention_ms);
                self.delete_horizons.insert(header.base_offset, horizon.unwrap_or(first));
            }
            // An empty batch stays if it has a producer's state. Newer releases also
            // keep the round's last, so that a fetch can get past the gap (KAFKA-17076).
            let keeps_last = release == Release::Newest || bound == self.end;
            let ends_round = keeps_last && header.next_offset() == bound;
            if left.0.count > 0 || ends_round || self.is_last_of_producer(&header, &epochs) {
                self.batches.push(left);
            }
        }
    }

    /// Each key's last offset below `bound`. An aborted record replaces nothing.
    fn latest_offsets(&self, bound: i64) -> BTreeMap<Bytes, i64> {
        let mut latest = BTreeMap::new();
        for record in self.records(READ_COMMITTED).take_while(|record| record.offset < bound) {
            if let Some(key) = record.key {
                latest.insert(key, record.offset);
            }
        }
        latest
    }

    /// Whether the batch is what a broker would restore its producer's state from: the last one
    /// with records, unless a marker has raised the epoch since, as every marker does under KIP-890.
    fn is_last_of_producer(&self, header: &BatchHeader, epochs: &BTreeMap<i64, i16>) -> bool {
        let last = self.producers.get(&header.producer_id).and_then(|known| known.back());
        let Some(last) = last else { return false };
        let epoch = epochs[&header.producer_id];
        if last.producer_epoch == epoch {
            last.base_offset == header.base_offset
        } else {
            header.producer_epoch == epoch
        }
    }

    fn batches_between(&self, start: i64, end: i64) -> &[Batch] {
        let first = self.batches.partition_point(|(header, _)| header.next_offset() <= start);
        let count = self.batches[first..].partition_point(|(header, _)| header.base_offset < end);
        &self.batches[first..][..count]
    }
}

fn size_of(batches: &[Batch]) -> i64 {
    batches.iter().map(|(_, bytes)| bytes.len() as i64).sum()
}

/// A batch's records, unless a test has planted one that cannot be read.
fn decode(mut bytes: &[u8]) -> Option<Bytes> {
    body(&RawBatch::split_off(&mut bytes).ok()??).ok()
}

/// The batch with only some of its records. It keeps its first and last offset, its leader epoch
/// and its sequence numbers, whichever records go.
fn filter(
    mut header: BatchHeader,
    original: &Bytes,
    records: &[u8],
    mut stays: impl FnMut(&RecordLayout) -> bool,
) -> Batch {
    let mut kept = Vec::new();
    let mut timestamps = Vec::new();
    let mut start = 0;
    for record in RecordLayout::all(records) {
        if stays(&record) {
            kept.extend_from_slice(&records[start..record.end()]);
            timestamps.push(header.timestamp(record.timestamp_delta));
        }
        start = record.end();
    }
    if kept.len() == records.len() {
        return (header, original.clone());
    }
    header.count = timestamps.len() as i32;
    header.max_timestamp = timestamps.into_iter().max().unwrap_or(header.max_timestamp);
    let mut compressed = Vec::new();
    if let Ok(Some(codec)) = header.attributes.codec()
        && header.count > 0
        && Contexts::default().compress(codec, None, &kept, &mut compressed).is_ok()
    {
        kept = compressed;
    } else {
        // The lowest three bits name the codec.
        header.attributes.0 &= !7;
    }
    (header, [&header.encode(&kept)[..], &kept].concat().into())
}
