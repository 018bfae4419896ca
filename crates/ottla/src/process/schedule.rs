//! Which record may be handled next, and whether a partition may be read further.
//!
//! Records that must not overlap share a *lane*, and only the first of a lane is ready. Of those
//! that are ready the oldest goes first, since it is the one that commits wait for. A partition's
//! *window* reaches from its oldest unfinished record to its newest.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

/// One assignment of one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source(u64);

/// A record's place in the schedule.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ticket {
    pub(super) source: Source,
    number: u64,
    lane: Option<u64>,
}

#[derive(Debug, Default)]
struct Window {
    slots: VecDeque<Slot>,
    bytes: usize,
    /// The buffer of the newest record.
    buffer: i64,
    /// The number of the newest record that has been started.
    started: u64,
    is_ended: bool,
}

#[derive(Debug)]
struct Slot {
    number: u64,
    is_done: bool,
    /// The last record of each buffer stands for all of it.
    bytes: usize,
}

#[derive(Debug)]
pub(super) struct Schedule<T> {
    max_records: usize,
    max_bytes: usize,
    windows: BTreeMap<Source, Window>,
    ready: BTreeMap<u64, (Ticket, T)>,
    /// Behind each record that is ready or running, those of its lane that wait.
    lanes: BTreeMap<u64, VecDeque<(Ticket, T)>>,
    issued: u64,
}

impl<T> Schedule<T> {
    /// Each window may have `max_records`, and all of them together `max_bytes`.
    pub(super) fn new(max_records: usize, max_bytes: usize) -> Self {
        let (windows, ready, lanes) = Default::default();
        Self { max_records, max_bytes, windows, ready, lanes, issued: 0 }
    }

    pub(super) fn on_source(&mut self) -> Source {
        self.issued += 1;
        self.windows.insert(Source(self.issued), Window::default());
        Source(self.issued)
    }

    /// No more records will come from it.
    pub(super) fn on_ended(&mut self, source: Source) {
        self.change_window(source, |window| window.is_ended = true);
    }

    /// The newest buffer does not count, since its other records cost nothing more.
    pub(super) fn has_room(&self, source: Source) -> bool {
        self.windows.get(&source).is_some_and(|Window { slots, bytes, .. }| {
            let older = bytes - slots.back().map_or(0, |newest| newest.bytes);
            slots.len() < self.max_records && older <= self.max_bytes / self.windows.len()
        })
    }

    /// `pinned` is a number for the buffer that the record keeps alive, and that one's size.
    pub(super) fn on_record(
        &mut self,
        source: Source,
        lane: Option<u64>,
        pinned: (i64, usize),
        item: T,
    ) {
        self.issued += 1;
        let (number, (buffer, bytes)) = (self.issued, pinned);
        self.change_window(source, |window| {
            if let Some(newest) = window.slots.back_mut().filter(|_| window.buffer == buffer) {
                window.bytes -= std::mem::take(&mut newest.bytes);
            }
            (window.buffer, window.bytes) = (buffer, window.bytes + bytes);
            window.slots.push_back(Slot { number, is_done: false, bytes });
        });
        let job = (Ticket { source, number, lane }, item);
        match lane.map(|lane| self.lanes.entry(lane)) {
            Some(Entry::Occupied(mut lane)) => return lane.get_mut().push_back(job),
            Some(Entry::Vacant(lane)) => drop(lane.insert(VecDeque::new())),
            None => {}
        }
        self.ready.insert(number, job);
    }

    /// A partition that `is_going` finishes only what lies before a record that has been started.
    /// That much saves repeating work, and anything more would only keep its next owner waiting.
    pub(super) fn next_action(&mut self, is_going: impl Fn(&T) -> bool) -> Option<(Ticket, T)> {
        loop {
            let (number, (ticket, item)) = self.ready.pop_first()?;
            let started = &mut self.windows.get_mut(&ticket.source)?.started;
            if number < *started || !is_going(&item) {
                *started = number.max(*started);
                return Some((ticket, item));
            }
            self.on_finished(ticket);
        }
    }

    pub(super) fn on_finished(&mut self, ticket: Ticket) {
        if let Some(Entry::Occupied(mut lane)) = ticket.lane.map(|lane| self.lanes.entry(lane)) {
            match lane.get_mut().pop_front() {
                Some(job) => drop(self.ready.insert(job.0.number, job)),
                None => drop(lane.remove()),
            }
        }
        self.change_window(ticket.source, |Window { slots, bytes, .. }| {
            if let Ok(at) = slots.binary_search_by_key(&ticket.number, |slot| slot.number) {
                slots[at].is_done = true;
            }
            while let Some(oldest) = slots.pop_front_if(|slot| slot.is_done) {
                *bytes -= oldest.bytes;
            }
        });
    }

    /// Drops every record that has not been started.
    pub(super) fn on_halt(&mut self) {
        self.ready.clear();
        self.lanes.clear();
    }

    fn change_window(&mut self, source: Source, change: impl FnOnce(&mut Window)) {
        if let Entry::Occupied(mut window) = self.windows.entry(source) {
            change(window.get_mut());
            if window.get().is_ended && window.get().slots.is_empty() {
                window.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ready(schedule: &mut Schedule<u32>) -> (Vec<Ticket>, Vec<u32>) {
        std::iter::from_fn(|| schedule.next_action(|_| false)).unzip()
    }

    #[test]
    fn a_lane_runs_one_record_at_a_time_and_the_oldest_goes_first() {
        let mut schedule = Schedule::new(10, 10);
        let source = schedule.on_source();
        for (item, lane) in (0..).zip([Some(1), Some(1), Some(2), None, None, Some(2)]) {
            schedule.on_record(source, lane, (0, 1), item);
        }
        let (tickets, items) = ready(&mut schedule);
        assert_eq!(items, [0, 2, 3, 4]);
        tickets.into_iter().rev().for_each(|ticket| schedule.on_finished(ticket));
        assert_eq!(ready(&mut schedule).1, [1, 5]);
    }

    #[test]
    fn a_partition_that_is_going_only_fills_its_gaps() {
        let mut schedule = Schedule::new(10, 10);
        let source = schedule.on_source();
        (0..)
            .zip([1, 1, 2, 1, 2])
            .for_each(|(item, lane)| schedule.on_record(source, Some(lane), (0, 1), item));
        ready(&mut schedule).0.into_iter().for_each(|ticket| schedule.on_finished(ticket));
        let (ticket, item) = schedule.next_action(|_| true).unwrap();
        schedule.on_finished(ticket);
        assert_eq!((item, schedule.next_action(|_| true).map(|(_, item)| item)), (1, None));
    }

    #[test]
    fn one_stuck_record_closes_its_window_by_count_or_by_bytes() {
        for (max_records, max_bytes, expected) in [(5, 1000, 5), (1000, 250, 31)] {
            let mut schedule = Schedule::new(max_records, max_bytes);
            let (source, mut stuck, mut read) = (schedule.on_source(), None, 0);
            while schedule.has_room(source) {
                schedule.on_record(source, None, (i64::from(read / 10), 100), read);
                let ticket = schedule.next_action(|_| false).unwrap().0;
                match stuck {
                    None => stuck = Some(ticket),
                    Some(_) => schedule.on_finished(ticket),
                }
                read += 1;
            }
            assert_eq!(read, expected);
            schedule.on_finished(stuck.unwrap());
            assert!(schedule.has_room(source));
            schedule.on_ended(source);
            assert!(schedule.windows.is_empty());
        }
    }
}
