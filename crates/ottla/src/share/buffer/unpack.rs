//! Matching the batches of a ShareFetch response with the offsets that it says were acquired.
//!
//! A broker sends whole batches, so some records are not this member's, and some acquired offsets
//! hold no record. Every acquired offset ends up either as a record or in an acknowledgement.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use ottla_wire::WireError;

use crate::fetch::{DecodedBatch, Entry, Fetched, RecordCursor, RecordIndex, RecordRef};
use crate::rpc::share_acknowledge::{AcknowledgeType, AcknowledgementBatch};
use crate::rpc::share_fetch::PartitionRecords;
use crate::runtime::Codecs;
use crate::types::Arrange;

#[derive(Clone, Copy)]
pub(crate) struct AcquiredRecord {
    index: RecordIndex,
    pub(crate) delivery_count: u16,
}

impl AcquiredRecord {
    pub(crate) fn view(self, decoded_batches: &[DecodedBatch]) -> RecordRef<'_> {
        self.index.record(decoded_batches)
    }
}

/// One partition's part of a response.
#[derive(Default)]
pub(crate) struct Unpacked {
    pub(crate) decoded_batches: Vec<DecodedBatch>,
    pub(crate) records: VecDeque<AcquiredRecord>,
    /// The acknowledgements for the acquired offsets that are not among the records.
    pub(crate) rest: Vec<AcknowledgementBatch>,
    /// The offset of a batch that cannot be read, and why.
    pub(crate) failure: Option<(i64, WireError)>,
}

/// The records of a batch that cannot be read are released, and the others are kept. All that remain
/// are released too, once decompression has used `room` up. `batch_limit` is the room for one batch.
pub(crate) fn unpack(
    fetched: PartitionRecords,
    codecs: &Codecs,
    batch_limit: usize,
    room: &mut usize,
) -> Unpacked {
    let PartitionRecords { batches, mut acquired } = fetched;
    acquired.retain(|range| (0..=range.last_offset).contains(&range.first_offset));
    acquired.arrange_by_key(|range| range.first_offset);
    let mut unpacked = Unpacked::default();
    let Some(first) = acquired.first() else { return unpacked };
    let decoded_spans =
        decode(batches, first.first_offset, codecs, batch_limit, room, &mut unpacked);

    let decoded_batches = &unpacked.decoded_batches;
    let mut cursor = RecordCursor::start(decoded_batches);
    let mut records = std::iter::from_fn(|| {
        let (index, record) = cursor.advance(decoded_batches)?;
        Some((record.offset(), index))
    })
    .peekable();
    for range in acquired {
        let mut next = range.first_offset;
        while let Some((offset, index)) =
            records.next_if(|(offset, ..)| *offset <= range.last_offset)
        {
            if offset >= next {
                acknowledge_missing(next, offset - 1, &decoded_spans, &mut unpacked.rest);
                unpacked
                    .records
                    .push_back(AcquiredRecord { index, delivery_count: range.delivery_count });
                next = offset.saturating_add(1);
            }
        }
        acknowledge_missing(next, range.last_offset, &decoded_spans, &mut unpacked.rest);
    }
    unpacked
}

/// Decodes batch by batch into `unpacked`. Gives the spans of offsets that are now known to hold no
/// other records than those in its decoded batches.
fn decode(
    mut batches: Bytes,
    from: i64,
    codecs: &Codecs,
    batch_limit: usize,
    room: &mut usize,
    unpacked: &mut Unpacked,
) -> Vec<Range<i64>> {
    let mut spans = Vec::<Range<i64>>::new();
    let mut decoded_to = 0;
    let mut is_after_damage = false;
    while *room > 0 && !batches.is_empty() {
        let (len, base_offset) = match Entry::split_off(&mut &batches[..]) {
            Ok(Some(entry)) => (entry.len, entry.base_offset),
            _ => (batches.len(), decoded_to),
        };
        let (mut batch, _) = Fetched::new(batches.split_to(len), from, Vec::new());
        let decoded = batch.decode_some(from.max(decoded_to), codecs, batch_limit);
        let is_damaged = decoded.failure.is_some();
        if let Some(error) = decoded.failure {
            unpacked.failure.get_or_insert((base_offset, error));
        } else if is_after_damage {
            // The offsets before this batch may have held records of the damaged one.
            spans.push(base_offset.max(decoded_to)..decoded.next_offset);
        } else if let Some(last) = spans.last_mut() {
            last.end = decoded.next_offset;
        } else {
            spans.push(0..decoded.next_offset);
        }
        is_after_damage = is_damaged;
        decoded_to = decoded.next_offset;
        *room = room.saturating_sub(decoded.weight);
        unpacked.decoded_batches.extend(decoded.decoded_batches);
    }
    spans
}

/// No record was found from `first` to `last`. Within a decoded span there is none, which is a gap.
/// Elsewhere there may be, so those offsets are released.
fn acknowledge_missing(
    mut first: i64,
    last: i64,
    decoded_spans: &[Range<i64>],
    acknowledgements: &mut Vec<AcknowledgementBatch>,
) {
    let mut add = |first_offset, last_offset, kind| {
        if first_offset <= last_offset {
            acknowledgements.push(AcknowledgementBatch { first_offset, last_offset, kind });
        }
    };
    let later = &decoded_spans[decoded_spans.partition_point(|span| span.end <= first)..];
    for span in later.iter().take_while(|span| span.start <= last) {
        add(first, span.start - 1, AcknowledgeType::Release);
        add(first.max(span.start), last.min(span.end - 1), AcknowledgeType::Gap);
        first = span.end;
    }
    add(first, last, AcknowledgeType::Release);
}

#[cfg(test)]
mod tests {
    use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord};

    use super::*;
    use crate::rpc::share_fetch::AcquiredRange;

    #[test]
    fn a_damaged_batch_costs_only_its_own_records() {
        let batch = |base_offset| {
            let mut writer = BatchWriter::default();
            let mut body = Vec::new();
            for _ in 0..2 {
                writer.append(&mut body, &NewRecord::new(0, None, Some(b"v"), std::iter::empty()));
            }
            [
                &BatchHeader { base_offset, ..writer.header(Attributes::default()) }.encode(&body)
                    [..],
                &body,
            ]
            .concat()
        };
        let mut log = [0, 3, 5].map(batch);
        *log[1].last_mut().unwrap() ^= 1;
        let acquired = vec![AcquiredRange { first_offset: 1, last_offset: 8, delivery_count: 1 }];
        let fetched = PartitionRecords { batches: log.concat().into(), acquired };
        let unpacked = unpack(fetched, &Codecs::new(Default::default()), 1000, &mut 1000);
        let offsets =
            unpacked.records.iter().map(|record| record.view(&unpacked.decoded_batches).offset());
        assert_eq!(Vec::from_iter(offsets), [1, 5, 6]);
        assert_eq!(unpacked.failure.unwrap().0, 3);
        let rest = Vec::from_iter(
            unpacked.rest.iter().map(|batch| (batch.first_offset, batch.last_offset, batch.kind)),
        );
        assert_eq!(rest, [(2, 4, AcknowledgeType::Release), (7, 8, AcknowledgeType::Release)]);
    }
}
