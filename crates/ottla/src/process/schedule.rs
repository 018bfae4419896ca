//! Which record may be handled next, and whether a partition may be read further.
//!
//! Records that must not overlap share a *lane*, and only the first of a lane is ready. Of those
//! that are ready the oldest goes first, since it is the one that commits wait for. A partition's
//! *window* reaches from its oldest unfinished record to its newest.
//!
//! A record whose partition is paused is *held*. It keeps its lane, so order survives the pause.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use crate::consumer::MessageStatus;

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

/// What to do with a record whose turn has come.
#[derive(Debug)]
pub(super) enum Action<T> {
    Start(Ticket, T),
    /// Give it to `on_held`.
    Hold(Ticket, T),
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
    held: BTreeMap<Source, Vec<(Ticket, T)>>,
    /// Whether `next_action` has dropped a record since `take_has_dropped`.
    has_dropped: bool,
    issued: u64,
}

impl<T> Schedule<T> {
    /// Each window may have `max_records`, and all of them together `max_bytes`.
    pub(super) fn new(max_records: usize, max_bytes: usize) -> Self {
        let (windows, ready, lanes, held) = Default::default();
        Self { max_records, max_bytes, windows, ready, lanes, held, has_dropped: false, issued: 0 }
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

    /// Records from before a seek are dropped. A partition that is going finishes only what lies
    /// before a record that has been started. That much saves repeating work, and anything more
    /// would only keep its next owner waiting.
    pub(super) fn next_action(
        &mut self,
        status: impl Fn(&T) -> MessageStatus,
    ) -> Option<Action<T>> {
        loop {
            let (number, (ticket, item)) = self.ready.pop_first()?;
            let started = &mut self.windows.get_mut(&ticket.source)?.started;
            match status(&item) {
                MessageStatus { is_void: true, .. } => {}
                // Once it is dropped, no later record of its lane may start, even after a resume.
                MessageStatus { is_held_back: true, is_going: true, .. } => *started = 0,
                MessageStatus { is_held_back: true, .. } => {
                    return Some(Action::Hold(ticket, item));
                }
                MessageStatus { is_going: true, .. } if number > *started => {}
                _ => {
                    *started = number.max(*started);
                    return Some(Action::Start(ticket, item));
                }
            }
            self.has_dropped = true;
            self.on_finished(ticket);
        }
    }

    pub(super) fn take_has_dropped(&mut self) -> bool {
        std::mem::take(&mut self.has_dropped)
    }

    /// Sets a record aside until `on_resumed`. Gives true if it is the first of its source.
    pub(super) fn on_held(&mut self, ticket: Ticket, item: T) -> bool {
        let held = self.held.entry(ticket.source).or_default();
        held.push((ticket, item));
        held.len() == 1
    }

    pub(super) fn on_resumed(&mut self, source: Source) {
        for job in self.held.remove(&source).unwrap_or_default() {
            self.ready.insert(job.0.number, job);
        }
    }

    /// Has `next_action` decide on every held record again.
    pub(super) fn on_stopping(&mut self) {
        while let Some(&source) = self.held.keys().next() {
            self.on_resumed(source);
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
        self.held.clear();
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

    fn start(schedule: &mut Schedule<u32>, is_going: bool) -> Option<(Ticket, u32)> {
        match schedule.next_action(|_| MessageStatus { is_going, ..Default::default() })? {
            Action::Start(ticket, item) => Some((ticket, item)),
            Action::Hold(..) => panic!("nothing is paused"),
        }
    }

    fn ready(schedule: &mut Schedule<u32>) -> (Vec<Ticket>, Vec<u32>) {
        std::iter::from_fn(|| start(schedule, false)).unzip()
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
        let (ticket, item) = start(&mut schedule, true).unwrap();
        schedule.on_finished(ticket);
        assert_eq!((item, start(&mut schedule, true).map(|(_, item)| item)), (1, None));
    }

    #[test]
    fn one_stuck_record_closes_its_window_by_count_or_by_bytes() {
        for (max_records, max_bytes, expected) in [(5, 1000, 5), (1000, 250, 31)] {
            let mut schedule = Schedule::new(max_records, max_bytes);
            let (source, mut stuck, mut read) = (schedule.on_source(), None, 0);
            while schedule.has_room(source) {
                schedule.on_record(source, None, (i64::from(read / 10), 100), read);
                let ticket = start(&mut schedule, false).unwrap().0;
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
