//! Batches that are made of several responses.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;

use super::PartitionQueue;
use super::drain::{self, Taken, Undecoded};
use super::fill::{self, FetchResult};
use super::testing::{queue, record_batch};
use crate::error::ErrorKind;
use crate::fetch::{Fetched, Records};
use crate::runtime::{Codecs, now};

/// Gives the queue its part of a response of `response_size` bytes.
fn respond(queue: &Arc<PartitionQueue>, log: Bytes, response_size: usize) {
    let (fetched, scan) = Fetched::new(log, 0, Vec::new());
    let records = Some((fetched, Arc::new(queue.owner.budget().charge(response_size))));
    let result = FetchResult { end: i64::MAX, high_watermark: i64::MAX, records, scan: &scan };
    fill::on_fetched(queue, now(), fill::take_changes(queue, None).version, result);
}

fn decode(queue: &Arc<PartitionQueue>, mut source: Undecoded) {
    let decoded = source.decode(&Codecs::new(Arc::default()), usize::MAX);
    drain::on_decoded(queue, source, decoded);
}

/// The offsets of each batch that the queue has, and the error that follows them.
fn batches(queue: &Arc<PartitionQueue>) -> (Vec<Range<i64>>, Option<ErrorKind>) {
    let mut batches = Vec::new();
    loop {
        match drain::take(queue, true, Waker::noop()) {
            Taken::Undecoded(source) => decode(queue, source),
            Taken::Batch(unacked, start) => {
                let records = Records::new(&unacked.chunk.decoded_batches, start);
                let offsets = Vec::from_iter(records.map(|record| record.offset()));
                let range = offsets[0]..offsets[0] + offsets.len() as i64;
                assert_eq!(offsets, Vec::from_iter(range.clone()));
                batches.push(range);
                unacked.ack();
            }
            Taken::Later => {}
            Taken::Failed(error) => return (batches, Some(error.kind())),
            _ => return (batches, None),
        }
    }
}

#[test]
fn small_responses_make_one_batch_even_if_they_overlap() {
    let queue = queue();
    for offsets in [0..3, 3..5, 4..9, 9..10] {
        respond(&queue, record_batch(offsets, 0), 1000);
    }
    assert_eq!(batches(&queue), (Vec::from_iter(Some(0..10)), None));
    assert_eq!(queue.owner.budget().used(), 0);
}

#[test]
fn a_full_batch_leaves_the_rest_of_a_response_for_the_next() {
    let queue = queue();
    respond(&queue, record_batch(0..10, 0), 1000);
    respond(
        &queue,
        [record_batch(10..12_000, 0), record_batch(12_000..12_010, 0)].concat().into(),
        1000,
    );
    respond(&queue, record_batch(12_010..12_020, 0), 1000);
    assert_eq!(batches(&queue), (vec![0..12_000, 12_000..12_020], None));
    assert_eq!(queue.owner.budget().used(), 0);
}

#[test]
fn a_batch_keeps_few_large_responses_alive() {
    let queue = queue();
    for offset in 0..5 {
        respond(&queue, record_batch(offset..offset + 1, 0), 2 << 20);
    }
    assert_eq!(batches(&queue), (vec![0..2, 2..4, 4..5], None));
}

#[test]
fn the_records_before_a_corrupt_response_come_ahead_of_its_error() {
    let queue = queue();
    let mut corrupt = record_batch(3..5, 0).to_vec();
    *corrupt.last_mut().unwrap() ^= 1;
    for log in [record_batch(0..3, 0), corrupt.into(), record_batch(5..7, 0)] {
        respond(&queue, log, 1000);
    }
    assert_eq!(batches(&queue), (Vec::from_iter(Some(0..3)), Some(ErrorKind::CorruptRecords)));
}

#[test]
fn a_response_that_arrives_during_a_decoding_waits_for_the_next_batch() {
    let queue = queue();
    respond(&queue, record_batch(0..2, 0), 1000);
    respond(&queue, record_batch(2..4, 0), 1000);
    let Taken::Undecoded(source) = drain::take(&queue, true, Waker::noop()) else { panic!() };
    respond(&queue, record_batch(4..6, 0), 1000);
    decode(&queue, source);
    assert_eq!(batches(&queue), (vec![0..4, 4..6], None));
}
