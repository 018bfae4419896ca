//! Matching the batches of a ShareFetch answer with the offsets that it says were acquired. A
//! broker sends whole batches, so some records are not ours, and some offsets hold no record.

use std::collections::VecDeque;

use bytes::Bytes;
use ottla_wire::WireError;
use ottla_wire::batch::RecordLayout;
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

/// Once `room` is used up by what is decompressed, the remaining records are released.
pub(super) fn unpack(
    log: Bytes,
    mut acquired: Vec<AcquiredRecords>,
    codecs: &Codecs,
    limit: usize,
    room: &mut usize,
) -> Unpacked {
    acquired.retain(|run| (0..=run.last_offset).contains(&run.first_offset));
    acquired.sort_by_key(|run| run.first_offset);
    let (mut unpacked, mut read_to) = (Unpacked::default(), 0);
    let Some(from) = acquired.first().map(|run| run.first_offset) else { return unpacked };
    let mut fetched = Fetched::new(log, from, Vec::new()).0;
    while !fetched.is_empty() && *room > 0 {
        let decoded = fetched.decode_some(from.max(read_to), codecs, limit);
        (read_to, *room) = (decoded.next_offset, room.saturating_sub(decoded.weight));
        unpacked.parts.extend(decoded.parts);
        unpacked.failure = decoded.failure.map(|error| (read_to, error));
    }

    let (parts, mut place) = (&unpacked.parts, Place::start(&unpacked.parts));
    let records = std::iter::from_fn(|| place.advance(parts));
    let with_offset =
        |(part, layout): (usize, _)| (RecordRef::new(&parts[part], layout).offset(), part, layout);
    let mut records = records.map(with_offset).peekable();
    for run in acquired {
        let (mut next, deliveries) = (run.first_offset, run.delivery_count.max(1) as u16);
        let mut skip = |first, last, verdict| {
            unpacked.rest.extend((first <= last).then_some(Run { first, last, verdict }))
        };
        while let Some((offset, part, layout)) =
            records.next_if(|record| record.0 <= run.last_offset)
        {
            if offset >= next {
                skip(next, offset - 1, Verdict::Gap);
                unpacked.items.push_back(Item { part, layout, deliveries });
                next = offset.saturating_add(1);
            }
        }
        // Only an offset that was read and found empty is a gap.
        skip(next, run.last_offset.min(read_to - 1), Verdict::Gap);
        skip(next.max(read_to), run.last_offset, Verdict::Release);
    }
    unpacked
}
