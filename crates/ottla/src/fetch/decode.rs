//! Opening fetched batches, a few at a time and only when they are about to be read, so that a
//! compressible backlog takes no more memory than it took on the wire.

use bytes::{Buf, Bytes};
use ottla_wire::WireError;
use ottla_wire::batch::{Attributes, LegacyMessage, RawBatch, RecordLayout, is_abort_marker};

use super::DecodedBatch;
use super::aborted::Aborted;
use crate::runtime::Codecs;
use crate::types::{OffsetAndEpoch, known};

/// A step ends with the batch that takes it past this many bytes of records.
pub(crate) const STEP: usize = 512 << 10;
/// More compressed bytes than this are worth a thread of their own.
const HEAVY: usize = 64 << 10;

/// What the headers of one partition's batches say, before any batch is opened.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct HeaderScan {
    /// Where the next fetch starts, if there was a whole batch.
    pub(crate) next: Option<OffsetAndEpoch>,
    /// Each leader epoch, with the offset from which it holds. A gap that compaction has left
    /// counts with the batch after it: the earlier epoch may have ended inside the gap, and a
    /// position past the end of its own epoch reads as a truncation (KIP-320).
    pub(crate) epochs: Vec<(i64, Option<i32>)>,
    /// The size of the largest batch.
    pub(crate) largest: usize,
    /// The size that the batch after them has, if the broker has cut it off.
    pub(crate) cut_off: usize,
    /// A header cannot be read. Decoding will report it once it gets there.
    pub(crate) damaged: bool,
}

/// One partition's share of a response, or what is left of it.
#[derive(Debug, Clone)]
pub(crate) struct Fetched {
    log: Bytes,
    aborted: Aborted,
    compressed: usize,
}

/// The records of one step.
#[derive(Debug, Default)]
pub(crate) struct Decoded {
    pub(crate) decoded_batches: Vec<DecodedBatch>,
    /// The offset after the last batch, whether that showed any records or not.
    pub(crate) next_offset: i64,
    /// The memory that decompression, and the table of each batch's records, have added.
    pub(crate) inflated: usize,
    /// The memory that the decoded batches keep alive, as far as it is this partition's.
    pub(crate) weight: usize,
    /// The size of the batches on the wire.
    pub(crate) wire_bytes: usize,
    /// What is wrong with the batch at `next_offset`.
    pub(crate) failure: Option<WireError>,
}

impl Decoded {
    pub(crate) fn is_complete(&self) -> bool {
        self.weight >= STEP || self.failure.is_some()
    }
}

/// What a batch, or a message in an old format, says of itself before it is opened.
pub(crate) struct Entry {
    /// For a compressed message in an old format, only its last offset is known.
    pub(crate) base_offset: i64,
    next_offset: i64,
    epoch: Option<i32>,
    pub(crate) len: usize,
    is_compressed: bool,
}

impl Entry {
    pub(crate) fn split_off(log: &mut &[u8]) -> Result<Option<Self>, WireError> {
        if LegacyMessage::is_next(log) {
            return Ok(LegacyMessage::split_off(log)?.map(|message| Self {
                base_offset: message.next_offset() - 1,
                next_offset: message.next_offset(),
                epoch: None,
                len: message.len,
                is_compressed: message.is_compressed(),
            }));
        }
        Ok(RawBatch::split_off(log)?.map(|RawBatch { header, bytes, .. }| Self {
            base_offset: header.base_offset,
            next_offset: header.next_offset(),
            epoch: known(header.leader_epoch),
            len: bytes.len(),
            is_compressed: header.attributes.codec() != Ok(None),
        }))
    }
}

impl Fetched {
    /// Takes the records of a fetch from offset `from`, less a last batch that was cut off.
    /// `aborted` lists first offsets with producer ids.
    pub(crate) fn new(mut log: Bytes, from: i64, aborted: Vec<(i64, i64)>) -> (Self, HeaderScan) {
        let mut scan = HeaderScan::default();
        let mut compressed = 0;
        let mut rest = &log[..];
        let whole = loop {
            let Entry { base_offset, next_offset: offset, epoch, len, is_compressed } =
                match Entry::split_off(&mut rest) {
                    Ok(Some(entry)) => entry,
                    Ok(None) => {
                        // A batch starts with its base offset, and the length of all that follows these two.
                        if let Some(mut length) = rest.get(8..12) {
                            scan.cut_off = 12 + length.get_i32().max(0) as usize;
                        }
                        break log.len() - rest.len();
                    }
                    Err(_) => {
                        scan.damaged = true;
                        break log.len();
                    }
                };
            scan.largest = scan.largest.max(len);
            if is_compressed {
                compressed += len;
            }
            let reached = scan.next.map_or(from, |next| next.offset);
            if offset > reached {
                if scan.next.is_none_or(|next| next.epoch != epoch) {
                    scan.epochs.push((base_offset.min(reached), epoch));
                }
                scan.next = Some(OffsetAndEpoch { offset, epoch });
            }
        };
        log.truncate(whole);
        (Self { log, aborted: Aborted::new(aborted), compressed }, scan)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.log.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.log.len()
    }

    /// Takes a copy of its bytes, so that it no longer keeps the whole response alive.
    pub(crate) fn detach(&mut self) {
        self.log = Bytes::copy_from_slice(&self.log);
    }

    pub(crate) fn are_heavy(parts: &[Self]) -> bool {
        parts.iter().map(|part| part.compressed).sum::<usize>() > HEAVY
    }

    /// Opens the next few batches. Records before offset `from` are left out.
    pub(crate) fn decode_some(&mut self, from: i64, codecs: &Codecs, limit: usize) -> Decoded {
        let mut decoded = Decoded { next_offset: from, ..Decoded::default() };
        self.decode_more(&mut decoded, codecs, limit);
        decoded
    }

    /// Adds its next few batches to a step, unless that is complete.
    pub(crate) fn decode_more(&mut self, decoded: &mut Decoded, codecs: &Codecs, limit: usize) {
        let before = self.len();
        while !self.is_empty() && !decoded.is_complete() {
            match self.decode_one(decoded, codecs, limit) {
                Ok(len) => decoded.weight += len,
                Err(error) => {
                    decoded.failure = Some(error);
                    self.log.clear();
                }
            }
        }
        decoded.wire_bytes += before - self.len();
    }

    /// Drops the leading batches that have no record to show from offset `from` on, and gives the
    /// offset after them. It decompresses nothing, and leaves any damage for decoding to report.
    pub(crate) fn skip_hidden(&mut self, from: i64) -> i64 {
        let mut next_offset = from;
        while let Ok(Some(batch)) = RawBatch::split_off(&mut &self.log[..]) {
            let header = batch.header;
            let len = batch.bytes.len();
            let is_marker = header.attributes.has(Attributes::CONTROL) && header.count > 0;
            let is_hidden = self.aborted.hides(&header)
                || is_marker
                || header.count == 0
                || header.next_offset() <= next_offset;
            if !is_hidden || batch.verify().is_err() {
                break;
            }
            if is_marker {
                let is_readable = header.attributes.codec() == Ok(None)
                    && RecordLayout::validate(&header, batch.body()).is_ok();
                if !is_readable {
                    break;
                }
                if is_abort_marker(batch.body()) {
                    self.aborted.on_abort_marker(&header);
                }
            }
            next_offset = next_offset.max(header.next_offset());
            self.log.advance(len);
        }
        next_offset
    }

    fn decode_one(
        &mut self,
        decoded: &mut Decoded,
        codecs: &Codecs,
        limit: usize,
    ) -> Result<usize, WireError> {
        if LegacyMessage::is_next(&self.log) {
            return self.decode_legacy(decoded, codecs, limit);
        }
        let batch = RawBatch::split_off(&mut &self.log[..])?
            .ok_or(WireError::Malformed("a batch is cut short"))?;
        batch.verify()?;
        let header = batch.header;
        let len = batch.bytes.len();
        let is_control = header.attributes.has(Attributes::CONTROL);
        let is_aborted = self.aborted.hides(&header);
        let mut cost = len;
        // Compaction can leave a batch with no records, and then its body may be empty too.
        if header.count > 0
            && (is_control || (!is_aborted && header.next_offset() > decoded.next_offset))
        {
            let body = match header.attributes.codec()? {
                Some(codec) => {
                    let body = codecs.decompress(codec, batch.body(), limit)?;
                    decoded.inflated += body.len();
                    body
                }
                None => self.log.slice_ref(batch.body()),
            };
            let records = codecs.parse_records(&header, &body)?;
            decoded.inflated += records.capacity_in_bytes();
            cost = cost.max(body.len() + records.capacity_in_bytes());
            if !is_control {
                decoded.decoded_batches.extend(DecodedBatch::from_offset(
                    header,
                    body,
                    records,
                    decoded.next_offset,
                ));
            } else if is_abort_marker(&body) {
                self.aborted.on_abort_marker(&header);
            }
        }
        decoded.next_offset = decoded.next_offset.max(header.next_offset());
        self.log.advance(len);
        Ok(cost)
    }

    fn decode_legacy(
        &mut self,
        decoded: &mut Decoded,
        codecs: &Codecs,
        limit: usize,
    ) -> Result<usize, WireError> {
        let message = LegacyMessage::split_off(&mut &self.log[..])?
            .ok_or(WireError::Malformed("a message is cut short"))?;
        let (header, body) =
            message.to_batch(|codec, wrapped| codecs.decompress(codec, wrapped, limit))?;
        let records = codecs.parse_records(&header, &body)?;
        let len = message.len;
        // Each message has a batch to itself, which may take more memory than its record does.
        let added = body.len() + size_of::<DecodedBatch>() + records.capacity_in_bytes();
        decoded.inflated += added;
        decoded.decoded_batches.extend(DecodedBatch::from_offset(
            header,
            body.into(),
            records,
            decoded.next_offset,
        ));
        decoded.next_offset = decoded.next_offset.max(header.next_offset());
        self.log.advance(len);
        Ok(len.max(added))
    }
}

#[cfg(test)]
mod tests {
    use ottla_wire::batch::{BatchHeader, BatchWriter, NewRecord};

    use super::*;
    use crate::fetch::{RecordCursor, Records};

    const TRANSACTIONAL: i16 = Attributes::TRANSACTIONAL;
    const MARKER: i16 = TRANSACTIONAL | Attributes::CONTROL;
    const ABORT: &[u8] = &[0, 0, 0, 0];
    const COMMIT: &[u8] = &[0, 0, 0, 1];

    fn batch(base_offset: i64, producer_id: i64, flags: i16, keys: &[&[u8]]) -> Vec<u8> {
        let mut writer = BatchWriter::default();
        let mut body = Vec::new();
        keys.iter().for_each(|key| {
            writer.append(&mut body, &NewRecord::new(0, Some(key), None, [].into_iter()))
        });
        let header = BatchHeader {
            base_offset,
            producer_id,
            leader_epoch: 3,
            ..writer.header(Attributes(flags))
        };
        [&header.encode(&body)[..], &body].concat()
    }

    fn read(batches: &[Vec<u8>], from: i64, aborted: Vec<(i64, i64)>) -> (Vec<i64>, Decoded) {
        let (mut fetched, _) = Fetched::new(batches.concat().into(), from, aborted);
        let decoded = fetched.decode_some(from, &Codecs::new(Default::default()), 1 << 20);
        (
            Records::new(&decoded.decoded_batches, RecordCursor::start(&decoded.decoded_batches))
                .map(|record| record.offset())
                .collect(),
            decoded,
        )
    }

    #[test]
    fn aborted_batches_and_markers_are_hidden_but_still_move_the_position() {
        let log = [
            batch(0, 1, TRANSACTIONAL, &[b"aborted"]),
            batch(1, 2, TRANSACTIONAL, &[b"committed"]),
            batch(2, 9, MARKER, &[ABORT]),
            batch(3, 1, MARKER, &[ABORT]),
            batch(4, 1, TRANSACTIONAL, &[b"committed"]),
            batch(5, 2, MARKER, &[COMMIT]),
            batch(6, 2, TRANSACTIONAL, &[b"aborted"]),
            batch(7, 1, MARKER, &[COMMIT]),
        ];
        let (offsets, decoded) = read(&log, 0, vec![(6, 2), (0, 1)]);
        assert_eq!((offsets, decoded.next_offset), (vec![1, 4], 8));
        assert_eq!(read(&log, 0, Vec::new()).0, [0, 1, 4, 6]);
    }

    #[test]
    fn skipping_stops_at_the_first_record_to_show() {
        let log = [
            batch(0, 1, TRANSACTIONAL, &[b"aborted"]),
            batch(1, 1, MARKER, &[ABORT]),
            batch(2, 1, TRANSACTIONAL, &[b"committed"]),
            batch(3, 1, MARKER, &[COMMIT]),
        ];
        let (mut fetched, _) = Fetched::new(log.concat().into(), 0, vec![(0, 1)]);
        assert_eq!([0, 2, 3].map(|from| fetched.skip_hidden(from)), [2, 2, 4]);
        assert!(fetched.is_empty());
    }

    #[test]
    fn a_gap_has_the_epoch_of_the_batch_after_it() {
        let (_, scan) = Fetched::new(batch(10, -1, 0, &[b"a"]).into(), 4, Vec::new());
        assert_eq!(scan.epochs, [(4, Some(3))]);
    }

    #[test]
    fn records_before_the_position_are_left_out() {
        assert_eq!(read(&[batch(5, -1, 0, &[b"a", b"b", b"c"])], 6, Vec::new()).0, [6, 7]);
    }

    #[test]
    fn sound_batches_come_before_the_failure_of_a_damaged_one() {
        let mut damaged = batch(1, -1, 0, &[b"b"]);
        damaged[62] ^= 1;
        let (offsets, decoded) = read(&[batch(0, -1, 0, &[b"a"]), damaged], 0, Vec::new());
        assert_eq!((offsets, decoded.next_offset), (vec![0], 1));
        assert!(matches!(decoded.failure, Some(WireError::Checksum { .. })));
    }

    #[test]
    fn the_survey_ends_at_the_last_whole_batch() {
        let log =
            [batch(0, -1, 0, &[b"a", b"b"]), batch(2, -1, 0, &[b"c"])[..40].to_vec()].concat();
        let (_, scan) = Fetched::new(log.into(), 0, Vec::new());
        assert_eq!(
            scan,
            HeaderScan {
                next: Some(OffsetAndEpoch { offset: 2, epoch: Some(3) }),
                epochs: vec![(0, Some(3))],
                largest: batch(0, -1, 0, &[b"a", b"b"]).len(),
                cut_off: batch(2, -1, 0, &[b"c"]).len(),
                damaged: false
            }
        );
    }
}
