//! Leases, through a queue as receives and messages use it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::drain::{self, Lease, Taken, TakenRecord};
use super::fill::{self, FetchResult};
use super::testing::{queue, record_batch};
use super::{PartitionQueue, inspect, steer};
use crate::fetch::Fetched;
use crate::runtime::{Codecs, now};
use crate::types::Position;

/// Gives the queue a batch for each range of offsets, as a fetch from 0 would.
fn fetch(queue: &Arc<PartitionQueue>, batches: &[Range<i64>]) {
    let log = Vec::from_iter(batches.iter().map(|offsets| record_batch(offsets.clone(), 0)));
    let (fetched, scan) = Fetched::new(log.concat().into(), 0, Vec::new());
    let records = Some((fetched, Arc::new(queue.owner.budget().charge(0))));
    let result = FetchResult { end: i64::MAX, high_watermark: i64::MAX, records, scan: &scan };
    fill::on_fetched(queue, now(), fill::take_changes(queue, None).version, result);
}

fn receive(queue: &Arc<PartitionQueue>, lease: &mut Option<Lease>) -> Option<TakenRecord> {
    loop {
        if let Some(record) = drain::take_record(queue, lease) {
            return Some(record);
        }
        match drain::take(queue, false, Waker::noop()) {
            Taken::Undecoded(mut source) => {
                let codecs = Codecs::new(Arc::default());
                let decoded = source.decode(&codecs, usize::MAX);
                drain::on_decoded(queue, source, decoded);
            }
            Taken::Later => {}
            _ => return None,
        }
    }
}

fn floor(queue: &PartitionQueue) -> i64 {
    queue.lock().ledger.committable().unwrap().offset
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_ledger_shows_each_step_whenever_it_is_looked_at(steps in vec((0..12u8, 0..100usize), 0..150)) {
        let batches = [0..7, 7..8, 11..30, 31..32, 40..200];
        let offsets = Vec::from_iter(batches.iter().cloned().flatten());
        let queue = queue();
        fetch(&queue, &batches);
        let (mut lease, mut delivered) = (None, 0);
        let mut held = Vec::<TakenRecord>::new();
        // What is delivered and not acknowledged, and how many of `held` a seek has made void.
        let (mut open, mut void) = (BTreeSet::new(), 0);
        for (step, number) in steps {
            match step {
                0..5 => {
                    let record = receive(&queue, &mut lease).unwrap();
                    prop_assert_eq!(record.record().offset(), offsets[delivered]);
                    open.insert(offsets[delivered]);
                    delivered += 1;
                    held.push(record);
                }
                5..10 if !held.is_empty() => {
                    let index = if step == 9 { number % held.len() } else { 0 };
                    let record = held.remove(index);
                    if index < void {
                        void -= 1;
                    } else {
                        open.remove(&record.record().offset());
                    }
                    record.ack();
                }
                10 if number < 30 => {
                    steer::seek(&queue, Position::Offset(0));
                    fetch(&queue, &batches);
                    (open, void, delivered) = (BTreeSet::new(), held.len(), 0);
                }
                _ => {
                    let position = offsets[..delivered].last().map_or(0, |last| last + 1);
                    prop_assert_eq!(inspect::position(&queue), Some(position));
                    prop_assert_eq!(floor(&queue), open.first().copied().unwrap_or(position));
                }
            }
        }
    }
}

#[test]
fn nothing_is_delivered_once_a_pause_has_returned_and_no_acknowledgement_is_lost() {
    const COUNT: i64 = 200_000;
    let queue = queue();
    fetch(&queue, &[0..COUNT / 2, COUNT / 2..COUNT]);
    let is_done = AtomicBool::new(false);
    let (to_handler, records) = std::sync::mpsc::channel::<TakenRecord>();
    std::thread::scope(|scope| {
        scope.spawn(|| records.into_iter().for_each(TakenRecord::ack));
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                steer::set_paused(&queue, true);
                let position = inspect::position(&queue);
                std::thread::yield_now();
                let later = inspect::position(&queue);
                steer::set_paused(&queue, false);
                assert_eq!(later, position);
                std::thread::yield_now();
            }
        });
        let (mut lease, mut offsets) = (None, Vec::new());
        while offsets.last() != Some(&(COUNT - 1)) {
            match receive(&queue, &mut lease) {
                Some(record) => {
                    offsets.push(record.record().offset());
                    to_handler.send(record).unwrap();
                }
                None => std::thread::yield_now(),
            }
        }
        is_done.store(true, SeqCst);
        drop(to_handler);
        assert!(offsets.into_iter().eq(0..COUNT));
    });
    assert_eq!(floor(&queue), COUNT);
    assert!(!inspect::has_unacked(&queue));
}

#[test]
fn a_lease_keeps_no_records_in_memory() {
    let (queue, mut lease) = (queue(), None);
    fetch(&queue, &[0..5, 5..10]);
    let record = receive(&queue, &mut lease).unwrap();
    let chunk = Arc::downgrade(&record.unacked.chunk);
    record.ack();
    fill::close(&queue);
    assert!(lease.is_some() && chunk.upgrade().is_none());
    assert_eq!(floor(&queue), 1);
}
