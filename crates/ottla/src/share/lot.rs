//! Matching the batches of a ShareFetch answer with the offsets that it says were acquired. A
//! broker sends whole batches, so some records are not ours, and some offsets hold no record.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use ottla_wire::WireError;
use ottla_wire::batch::{RawBatch, RecordLayout};
use ottla_wire::messages::share_fetch_response::AcquiredRecords;

use super::verdicts::{Run, Verdict};
use crate::fetch::{Fetched, Part, Place, RecordRef};
use crate::runtime::Codecs;

/// One acquired record.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub(super) part: usize,
    pub(super) layout: RecordLayout,
    pub(super) deliveries: u16,
}

/// One partition's share of an answer.
#[derive(Default)]
pub(super) struct Unpacked {
    pub(super) parts: Vec<Part>,
    pub(super) items: VecDeque<Item>,
    /// The answers for the offsets that are not among the items.
    pub(super) rest: Vec<Run>,
    /// The offset of a batch that cannot be read, and why.
    pub(super) failure: Option<(i64, WireError)>,
}

/// The records of a batch that cannot be read are released, and the others are kept. So are all that
/// remain released, once decompression has used `room` up.
pub(super) fn unpack(
    mut log: Bytes,
    mut acquired: Vec<AcquiredRecords>,
    codecs: &Codecs,
    limit: usize,
    room: &mut usize,
) -> Unpacked {
    acquired.retain(|run| (0..=run.last_offset).contains(&run.first_offset));
    acquired.sort_by_key(|run| run.first_offset);
    let (mut unpacked, mut read_to) = (Unpacked::default(), 0);
    let Some(from) = acquired.first().map(|run| run.first_offset) else { return unpacked };
    // The offsets that are known to hold no other records than those in the parts.
    let (mut read, mut is_after_damage) = (Vec::<Range<i64>>::new(), false);
    while *room > 0 && !log.is_empty() {
        let (len, base) = match RawBatch::split_off(&mut &log[..]) {
            Ok(Some(batch)) => (batch.bytes.len(), batch.header.base_offset),
            _ => (log.len(), read_to),
        };
        let mut batch = Fetched::new(log.split_to(len), from, Vec::new()).0;
        let decoded = batch.decode_some(from.max(read_to), codecs, limit);
        if decoded.failure.is_none() {
            match read.last_mut().filter(|_| !is_after_damage) {
                Some(last) => last.end = decoded.next_offset,
                None => read
                    .push(if is_after_damage { base.max(read_to) } else { 0 }..decoded.next_offset),
            }
        }
        (read_to, *room, is_after_damage) =
            (decoded.next_offset, room.saturating_sub(decoded.weight), decoded.failure.is_some());
        unpacked.parts.extend(decoded.parts);
        unpacked.failure = unpacked.failure.or(decoded.failure.map(|error| (base, error)));
    }
    let mut skip = |mut first: i64, last: i64| {
        let mut add = |first, last, verdict| {
            unpacked.rest.extend((first <= last).then_some(Run { first, last, verdict }))
        };
        let later = &read[read.partition_point(|span| span.end <= first)..];
        for span in later.iter().take_while(|span| span.start <= last) {
            add(first, span.start - 1, Verdict::Release);
            add(first.max(span.start), last.min(span.end - 1), Verdict::Gap);
            first = span.end;
        }
        add(first, last, Verdict::Release);
    };

    let (parts, mut place) = (&unpacked.parts, Place::start(&unpacked.parts));
    let records = std::iter::from_fn(|| place.advance(parts));
    let with_offset =
        |(part, layout): (usize, _)| (RecordRef::new(&parts[part], layout).offset(), part, layout);
    let mut records = records.map(with_offset).peekable();
    for run in acquired {
        let (mut next, deliveries) = (run.first_offset, run.delivery_count.max(1) as u16);
        while let Some((offset, part, layout)) =
            records.next_if(|record| record.0 <= run.last_offset)
        {
            if offset >= next {
                skip(next, offset - 1);
                unpacked.items.push_back(Item { part, layout, deliveries });
                next = offset.saturating_add(1);
            }
        }
        skip(next, run.last_offset);
    }
    unpacked
}

#[cfg(test)]
mod tests {
    use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord};

    use super::*;

    #[test]
    fn a_damaged_batch_costs_only_its_own_records() {
        let batch = |base_offset| {
            let (mut writer, mut body) = (BatchWriter::default(), Vec::new());
            (0..2).for_each(|_| {
                writer.append(&mut body, &NewRecord::new(0, None, Some(b"v"), std::iter::empty()))
            });
            [
                &BatchHeader { base_offset, ..writer.header(Attributes::default()) }.encode(&body)
                    [..],
                &body,
            ]
            .concat()
        };
        let mut log = [0, 3, 5].map(batch);
        *log[1].last_mut().unwrap() ^= 1;
        let acquired = AcquiredRecords::default().with_first_offset(1).with_last_offset(8);
        let (codecs, mut room) = (Codecs::new(Default::default()), 1000);
        let lot = unpack(log.concat().into(), vec![acquired], &codecs, 1000, &mut room);
        let offsets = lot
            .items
            .iter()
            .map(|item| RecordRef::new(&lot.parts[item.part], item.layout).offset());
        assert_eq!((Vec::from_iter(offsets), lot.failure.unwrap().0), (vec![1, 5, 6], 3));
        let rest = Vec::from_iter(lot.rest.iter().map(|run| (run.first, run.last, run.verdict)));
        assert_eq!(rest, [(2, 4, Verdict::Release), (7, 8, Verdict::Release)]);
    }
}
