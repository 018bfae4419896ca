//! How many bytes may wait for each broker before `send` is held back.
//!
//! A broker's *window* is a modest start, plus what it has confirmed in about the last quarter of
//! the delivery timeout. So a full window drains in about that time, whatever the link, and on a
//! fast link it doubles with each round trip. It counts bytes rather than measuring a rate, because
//! a quota lets its first ten seconds' worth through at full speed. Until a broker has shown that it
//! can drain the start in time, it gets only what the slowest link could.
//!
//! That alone would let a fast sender fill the whole buffer. So while a broker keeps confirming, and
//! it or the codec has work enough, only a few requests' worth may wait *unsent*. More would add memory and latency, and
//! no speed. Once the broker pauses, the whole window is open again.
//!
//! A broker that is down, or a partition that refuses writes, confirms nothing. Holding senders
//! back for it would also hold back their records for the others. So a partition that stays
//! *blocked* is exempt, and only the buffer limits it, unless its broker is known to be slow.
//!
//! All sizes are before compression.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::buffer_id::BufferId;
use crate::types::{Gather, NodeId};

/// All windows together start with at most this many bytes for each second of the delivery timeout.
const START_RATE: f64 = 4096.0;
/// The same for one window before anything is confirmed: half of what the slowest link carries.
const UNPROVEN_START_RATE: f64 = 512.0;
/// Neither start is smaller, however short the delivery timeout.
const LEAST_START: f64 = 65_536.0;
/// Confirmed bytes are summed over a long term and a short one. A start may be this many times the
/// best short-term sum.
const START_FACTOR: f64 = 4.0;
/// While a broker keeps up, its window may be this many times the short-term sum, up to `RAMP_END`
/// bytes, so that requests are soon full.
const RAMP_FACTOR: f64 = 6.0;
const RAMP_END: f64 = (4 << 20) as f64;
/// The least that one window starts with, however many brokers share the link.
const LEAST_SHARE: f64 = 16_384.0;
/// A confirmation that takes longer than this is late. A partition that is blocked for longer has
/// more than the few errors that come with a new topic or a new leader.
const LATE_AFTER: Duration = Duration::from_secs(2);
/// A partition that is seen blocked again within this time has stayed so: a retry may have been
/// in flight.
const BLOCKED_GAP: Duration = Duration::from_secs(1);

/// What may wait unsent for a busy broker: so many requests, and so much for each partition that has
/// records, since small batches cost a broker more.
const UNSENT_REQUESTS: usize = 4;
const UNSENT_PER_PARTITION: usize = 64 << 10;
/// A broker that has confirmed nothing for this long has paused.
const PAUSED_AFTER: Duration = Duration::from_millis(250);

/// A send that has waited longer has a lower one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

impl Ticket {
    /// For a send that has not waited.
    pub(crate) const NEWCOMER: Self = Self(u64::MAX);
}

pub(crate) struct Windows {
    delivery_timeout: Duration,
    buffer_size: usize,
    request_size: usize,
    /// By leader. Records whose leader is not known yet share the one under `None`.
    windows: BTreeMap<Option<NodeId>, Window>,
    buffers: HashMap<BufferId, BufferBacklog, foldhash::fast::RandomState>,
    must_wake: bool,
}

#[derive(Default)]
struct Window {
    /// The unconfirmed bytes of its partitions, but for those that are exempt.
    queued: usize,
    /// The part of those that has been sealed, and the part of that which has been sent.
    sealed: usize,
    sent: usize,
    /// How many partitions they are in.
    partitions: usize,
    /// When it last confirmed a batch, or was sent one while it had none.
    progress_at: Option<Instant>,
    /// What may be added although too much is unsent, as after a pause. It is half of what leaves,
    /// so that senders slow down and do not stop until the backlog has gone.
    credit: usize,
    confirmed: Option<Confirmed>,
    /// Whether the last confirmation was late with much still waiting: the broker sets the pace.
    is_slow: bool,
    /// When one of its partitions was first and last seen blocked.
    blocked: Option<(Instant, Instant)>,
    holds_senders: bool,
    /// The oldest send that it has turned away. That gets the next room, so that none starves.
    first_in_line: Option<Ticket>,
}

/// Confirmed bytes fade exponentially, so at a steady rate they add up to that rate times the
/// length of the memory.
#[derive(Clone, Copy)]
struct Confirmed {
    /// When the last batch was.
    at: Instant,
    /// How long that had been ready to leave.
    latency: Duration,
    /// With a memory of a quarter of the delivery timeout.
    long_term: f64,
    /// With a memory of a twelfth of the delivery timeout.
    short_term: f64,
    /// The most that `short_term` has been since the broker was last slow. It does not fade.
    best_short_term: f64,
}

#[derive(Default, Clone, Copy)]
struct BufferBacklog {
    bytes: usize,
    sealed: usize,
    sent: usize,
    /// It stays as it was during an election.
    leader: Option<NodeId>,
    is_exempt: bool,
}

impl Window {
    fn room_for_unsent(&self, now: Instant, request_size: usize) -> usize {
        if self.sealed < request_size || !self.is_flowing(now) {
            return usize::MAX;
        }
        let limit = UNSENT_REQUESTS * request_size + UNSENT_PER_PARTITION * self.partitions;
        limit.saturating_sub(self.queued - self.sent).max(self.credit)
    }

    /// Whether the broker keeps confirming, and none of its partitions is blocked.
    fn is_flowing(&self, now: Instant) -> bool {
        self.progress_at.is_some_and(|at| now < at + PAUSED_AFTER)
            && self.blocked.is_none_or(|(_, last)| now > last + BLOCKED_GAP)
    }
}

impl Windows {
    pub(crate) fn new(delivery_timeout: Duration, buffer_size: usize, request_size: usize) -> Self {
        Self {
            delivery_timeout,
            buffer_size,
            // A small limit on requests says nothing of how many a connection carries.
            request_size: request_size.max(1 << 20),
            windows: [(None, Window::default())].gather(),
            buffers: HashMap::default(),
            must_wake: false,
        }
    }

    /// The room in the partition's window, unless a sender must wait before it adds `growth` bytes to it.
    /// A wake-up then follows when that may have changed.
    pub(crate) fn admit(
        &mut self,
        now: Instant,
        buffer: BufferId,
        growth: usize,
        ticket: Ticket,
    ) -> Option<usize> {
        let BufferBacklog { leader, is_exempt, .. } = self.backlog(buffer);
        if is_exempt {
            return Some(usize::MAX);
        }
        let size = self.size(now, leader) as usize;
        let request_size = self.request_size;
        let window = self.window_mut(leader);
        let room =
            size.saturating_sub(window.queued).min(window.room_for_unsent(now, request_size));
        let is_behind = window.first_in_line.is_some_and(|first| first < ticket);
        if room > growth && !is_behind {
            return Some(room);
        }
        if !is_behind && ticket != Ticket::NEWCOMER {
            window.first_in_line = Some(ticket);
        }
        window.holds_senders = true;
        None
    }

    /// A send that waited has ended, one way or another.
    pub(super) fn on_left(&mut self, ticket: Ticket) {
        for window in self.windows.values_mut() {
            self.must_wake |= window.first_in_line.take_if(|first| *first == ticket).is_some();
        }
    }

    /// Whether a sender waits for room in the window that `buffer` counts against.
    pub(crate) fn holds_senders(&self, buffer: BufferId) -> bool {
        self.windows[&self.backlog(buffer).leader].holds_senders
    }

    pub(crate) fn is_full(&self, now: Instant, buffer: BufferId) -> bool {
        let BufferBacklog { leader, is_exempt, .. } = self.backlog(buffer);
        !is_exempt && self.fullness(now, leader) >= 1.0
    }

    /// Whether the partition's leader has lately been unable to keep up.
    pub(crate) fn is_slow(&self, now: Instant, buffer: BufferId) -> bool {
        let window = &self.windows[&self.backlog(buffer).leader];
        let is_recent = |last: Confirmed| now < last.at + self.delivery_timeout / 2;
        window.is_slow && window.confirmed.is_some_and(is_recent)
    }

    /// Whether a broker other than this one has confirmed records, and has room for many more.
    pub(crate) fn another_keeps_up(&self, now: Instant, node: NodeId) -> bool {
        self.windows.iter().any(|(&leader, window)| {
            leader != Some(node)
                && window.confirmed.is_some()
                && !window.is_slow
                && self.fullness(now, leader) < 0.5
        })
    }

    pub(crate) fn on_leader(&mut self, buffer: BufferId, leader: NodeId) {
        if self.backlog(buffer).leader != Some(leader) {
            self.update(buffer, |backlog| {
                backlog.leader = Some(leader);
                backlog.is_exempt = false;
            });
        }
    }

    /// The partition's records cannot be sent, for a reason other than the link's rate. The core says
    /// so again for as long as that lasts.
    pub(crate) fn on_blocked(&mut self, now: Instant, buffer: BufferId) {
        let late_after = self.late_after();
        let window = self.window_mut(self.backlog(buffer).leader);
        let since = match window.blocked {
            Some((since, last)) if now <= last + BLOCKED_GAP => since,
            _ => now,
        };
        window.blocked = Some((since, now));
        if now >= since + late_after
            && !self.backlog(buffer).is_exempt
            && !self.is_slow(now, buffer)
        {
            self.update(buffer, |backlog| backlog.is_exempt = true);
        }
    }

    /// Lets senders try again at each broker that has paused. The core calls it while records wait.
    pub(crate) fn on_tick(&mut self, now: Instant) {
        for window in self.windows.values_mut().filter(|window| window.holds_senders) {
            if !window.is_flowing(now) && window.progress_at.take().is_some() {
                self.must_wake = true;
            }
        }
    }

    pub(super) fn on_sent(&mut self, now: Instant, buffer: BufferId, bytes: usize) {
        let request_size = self.request_size;
        let window = self.window_mut(self.backlog(buffer).leader);
        if window.sent == 0 {
            window.progress_at = Some(now);
        }
        let makes_room =
            window.holds_senders && window.room_for_unsent(now, request_size) < request_size;
        window.credit = (window.credit + bytes / 2).min(2 * request_size);
        self.must_wake |= makes_room;
        self.update(buffer, |backlog| backlog.sent += bytes);
    }

    /// These sealed bytes are about to leave the backlog.
    pub(super) fn on_settled(&mut self, buffer: BufferId, bytes: usize, was_sent: bool) {
        self.update(buffer, |backlog| {
            backlog.sealed -= bytes;
            backlog.sent -= if was_sent { bytes } else { 0 };
        });
    }

    /// A batch that counted for `before` bytes while it was open now counts for `after`.
    pub(super) fn on_sealed(&mut self, buffer: BufferId, before: usize, after: usize) {
        self.update(buffer, |backlog| {
            backlog.bytes = backlog.bytes - before + after;
            backlog.sealed += after;
        });
    }

    pub(super) fn add(&mut self, buffer: BufferId, bytes: usize) {
        let window = self.window_mut(self.backlog(buffer).leader);
        window.credit = window.credit.saturating_sub(bytes);
        self.update(buffer, |backlog| backlog.bytes += bytes);
    }

    pub(super) fn remove(&mut self, buffer: BufferId, bytes: usize) {
        self.update(buffer, |backlog| backlog.bytes -= bytes);
    }

    pub(super) fn on_confirmed(
        &mut self,
        now: Instant,
        buffer: BufferId,
        bytes: usize,
        latency: Duration,
    ) {
        let leader = self.backlog(buffer).leader;
        let is_slow = latency > self.late_after() && self.fullness(now, leader) >= 0.5;
        // The batch has been on its way since the one before it was confirmed, and has faded since.
        let last = self.windows[&leader].confirmed;
        let took = last.map_or(latency, |last| latency.min(now.saturating_duration_since(last.at)));
        let credit = |memory: Duration| {
            let memories = took.div_duration_f64(memory).max(f64::EPSILON);
            bytes as f64 * -(-memories).exp_m1() / memories
        };
        let Confirmed { long_term, short_term, best_short_term, .. } = self.confirmed(now, leader);
        // More than a buffer's worth would only keep the window wide for longer after a pause.
        let long_term = (long_term + credit(self.long_memory())).min(self.buffer_size as f64);
        let short_term = short_term + credit(self.short_memory());
        let best_short_term = if is_slow { short_term } else { best_short_term.max(short_term) };
        let window = self.window_mut(leader);
        window.confirmed =
            Some(Confirmed { at: now, latency, long_term, short_term, best_short_term });
        window.is_slow = is_slow;
        window.progress_at = Some(now);
        let held_senders = std::mem::take(&mut window.holds_senders);
        self.must_wake |= held_senders;
        self.update(buffer, |backlog| {
            backlog.bytes -= bytes;
            backlog.is_exempt = false;
        });
    }

    pub(super) fn take_wake_up(&mut self) -> bool {
        std::mem::take(&mut self.must_wake)
    }

    /// The share of its window that a leader's unconfirmed records take.
    fn fullness(&self, now: Instant, leader: Option<NodeId>) -> f64 {
        self.windows[&leader].queued as f64 / self.size(now, leader)
    }

    fn size(&self, now: Instant, leader: Option<NodeId>) -> f64 {
        let Confirmed { latency, long_term, short_term, .. } = self.confirmed(now, leader);
        if latency > self.long_memory() / 2 {
            // Confirmations are so late that a generous start could make records expire.
            self.start(leader).min(short_term.max(LEAST_SHARE)) + long_term
        } else {
            (self.start(leader) + long_term).max((RAMP_FACTOR * short_term).min(RAMP_END))
        }
    }

    fn start(&self, leader: Option<NodeId>) -> f64 {
        let at_rate = |rate: f64| (rate * self.delivery_timeout.as_secs_f64()).max(LEAST_START);
        let best_short_term =
            |window: &Window| window.confirmed.map_or(0.0, |last| last.best_short_term);
        // The slow link may be the client's own, which all brokers share.
        let (sharers, best_short_term) = match leader {
            Some(_) => (self.windows.len() - 1, best_short_term(&self.windows[&leader])),
            None => (1, self.windows.values().map(best_short_term).sum()),
        };
        let share = (at_rate(START_RATE) / sharers as f64).max(LEAST_SHARE);
        share.min(at_rate(UNPROVEN_START_RATE).max(START_FACTOR * best_short_term))
    }

    /// What a leader has confirmed, as it has faded by `now`.
    fn confirmed(&self, now: Instant, leader: Option<NodeId>) -> Confirmed {
        let nothing = Confirmed {
            at: now,
            latency: Duration::ZERO,
            long_term: 0.0,
            short_term: 0.0,
            best_short_term: 0.0,
        };
        let last = self.windows[&leader].confirmed.unwrap_or(nothing);
        let age = now.saturating_duration_since(last.at);
        let left_of = |memory: Duration| (-age.div_duration_f64(memory)).exp();
        Confirmed {
            long_term: last.long_term * left_of(self.long_memory()),
            short_term: last.short_term * left_of(self.short_memory()),
            ..last
        }
    }

    fn long_memory(&self) -> Duration {
        self.delivery_timeout / 4
    }

    fn short_memory(&self) -> Duration {
        self.delivery_timeout / 12
    }

    fn late_after(&self) -> Duration {
        LATE_AFTER.min(self.delivery_timeout / 4)
    }

    fn backlog(&self, buffer: BufferId) -> BufferBacklog {
        self.buffers.get(&buffer).copied().unwrap_or_default()
    }

    fn window_mut(&mut self, leader: Option<NodeId>) -> &mut Window {
        self.windows.entry(leader).or_default()
    }

    /// The one way in which a partition's backlog changes. It keeps each window's sum, and notes a wake-up.
    fn update(&mut self, id: BufferId, change: impl FnOnce(&mut BufferBacklog)) {
        let before = self.backlog(id);
        let mut after = before;
        change(&mut after);
        after.is_exempt &= after.bytes > 0;
        if after.bytes == 0 && after.leader.is_none() {
            self.buffers.remove(&id);
        } else {
            self.buffers.insert(id, after);
        }

        let counted = |backlog: BufferBacklog| match backlog.is_exempt {
            true => BufferBacklog { leader: backlog.leader, ..BufferBacklog::default() },
            false => backlog,
        };
        let (before, after) = (counted(before), counted(after));
        let window = self.window_mut(after.leader);
        window.queued += after.bytes;
        window.sealed += after.sealed;
        window.sent += after.sent;
        window.partitions += usize::from(after.bytes > 0);
        let window = self.window_mut(before.leader);
        window.queued -= before.bytes;
        window.sealed -= before.sealed;
        window.sent -= before.sent;
        window.partitions -= usize::from(before.bytes > 0);
        if after.bytes < before.bytes || after.leader != before.leader {
            let held_senders = std::mem::take(&mut window.holds_senders);
            self.must_wake |= held_senders;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const BATCH: usize = 10_000;
    const BUFFER: BufferId = BufferId(0);

    fn with_one_leader() -> (Windows, Instant) {
        let mut windows = Windows::new(120 * SECOND, 64 << 20, 1 << 20);
        windows.on_leader(BUFFER, NodeId(1));
        (windows, Instant::now())
    }

    /// Adds batches until a sender is held back, and gives their number.
    fn fill(windows: &mut Windows, now: Instant, buffer: BufferId) -> usize {
        let mut batches = 0;
        while windows.admit(now, buffer, 0, Ticket::NEWCOMER).is_some() {
            windows.add(buffer, BATCH);
            batches += 1;
        }
        batches
    }

    fn send(windows: &mut Windows, now: Instant, bytes: usize) {
        windows.on_sealed(BUFFER, bytes, bytes);
        windows.on_sent(now, BUFFER, bytes);
    }

    /// Reports `BUFFER` as blocked for three seconds.
    fn block(windows: &mut Windows, now: &mut Instant) {
        for _ in 0..30 {
            *now += SECOND / 10;
            windows.on_blocked(*now, BUFFER);
        }
    }

    #[test]
    fn a_window_grows_quickly_at_first_and_then_doubles() {
        let (mut windows, now) = with_one_leader();
        for expected in [7, 42, 294, 420, 813] {
            assert_eq!(fill(&mut windows, now, BUFFER), expected);
            windows.on_confirmed(now, BUFFER, expected * BATCH, Duration::ZERO);
            assert!(windows.take_wake_up());
        }
    }

    #[test]
    fn little_waits_for_a_codec_that_is_slower_than_the_sender() {
        let (mut windows, now) = with_one_leader();
        windows.add(BUFFER, 64 << 20);
        windows.on_confirmed(now, BUFFER, 64 << 20, Duration::ZERO);
        windows.add(BUFFER, 5 << 20);
        assert!(
            windows.admit(now, BUFFER, 0, Ticket::NEWCOMER).is_some(),
            "open batches may linger"
        );
        windows.on_sealed(BUFFER, 5 << 20, 5 << 20);
        assert!(windows.admit(now, BUFFER, 0, Ticket::NEWCOMER).is_none());
        windows.on_sent(now, BUFFER, 2 << 20);
        assert!(windows.take_wake_up());
        assert!(windows.admit(now, BUFFER, 0, Ticket::NEWCOMER).is_some());
    }

    #[test]
    fn the_slowest_link_drains_a_full_window_within_the_delivery_timeout() {
        let (mut windows, mut now) = with_one_leader();
        for _ in 0..100 {
            fill(&mut windows, now, BUFFER);
            assert!(windows.backlog(BUFFER).bytes <= 110_000);
            now += 10 * SECOND;
            windows.on_confirmed(now, BUFFER, BATCH, 10 * SECOND);
        }
    }

    #[test]
    fn at_a_steady_rate_a_quarter_of_the_delivery_timeout_may_wait() {
        let (mut windows, mut now) = with_one_leader();
        for _ in 0..300 {
            fill(&mut windows, now, BUFFER);
            now += SECOND;
            let bytes = windows.backlog(BUFFER).bytes.min(30 * BATCH);
            windows.on_confirmed(now, BUFFER, bytes, 30 * SECOND);
        }
        let seconds_queued = windows.backlog(BUFFER).bytes / (30 * BATCH);
        assert!((29..=33).contains(&seconds_queued), "{seconds_queued}");
    }

    /// A broker that has confirmed much, and has 2 MB in flight.
    fn busy_and_fast() -> (Windows, Instant) {
        let (mut windows, now) = with_one_leader();
        windows.add(BUFFER, 6200 * BATCH);
        windows.on_confirmed(now, BUFFER, 6000 * BATCH, Duration::ZERO);
        send(&mut windows, now, 200 * BATCH);
        assert_eq!(fill(&mut windows, now, BUFFER), 426);
        windows.take_wake_up();
        (windows, now)
    }

    #[test]
    fn only_a_few_requests_wait_unsent_for_a_broker_that_keeps_confirming() {
        let (mut windows, now) = busy_and_fast();
        send(&mut windows, now, 100 * BATCH);
        assert!(windows.take_wake_up());
        assert_eq!(fill(&mut windows, now, BUFFER), 100);
    }

    #[test]
    fn the_whole_window_opens_when_the_broker_pauses_or_a_partition_is_blocked() {
        for is_blocked in [false, true] {
            let (mut windows, mut now) = busy_and_fast();
            windows.on_tick(now);
            assert!(!windows.take_wake_up());
            if is_blocked {
                windows.on_blocked(now, BUFFER);
            } else {
                now += PAUSED_AFTER;
            }
            windows.on_tick(now);
            assert!(windows.take_wake_up());
            assert!(fill(&mut windows, now, BUFFER) > 5000);

            // Once it flows again, senders get half of the room that each request leaves.
            now += 2 * BLOCKED_GAP;
            windows.on_settled(BUFFER, 50 * BATCH, true);
            windows.on_confirmed(now, BUFFER, 50 * BATCH, Duration::ZERO);
            windows.remove(BUFFER, 2000 * BATCH);
            assert_eq!(fill(&mut windows, now, BUFFER), 0);
            send(&mut windows, now, 100 * BATCH);
            assert_eq!(fill(&mut windows, now, BUFFER), 50);
        }
    }

    #[test]
    fn a_backlog_follows_its_partition_to_a_new_leader() {
        let (mut windows, now) = with_one_leader();
        windows.on_leader(BufferId(1), NodeId(1));
        fill(&mut windows, now, BUFFER);
        assert!(windows.is_full(now, BufferId(1)));
        windows.on_leader(BUFFER, NodeId(2));
        assert!(windows.take_wake_up());
        assert!(windows.is_full(now, BUFFER) && !windows.is_full(now, BufferId(1)));
    }

    #[test]
    fn a_partition_that_stays_blocked_holds_nobody_back_until_it_moves_again() {
        let (mut windows, mut now) = with_one_leader();
        windows.on_leader(BufferId(1), NodeId(1));
        fill(&mut windows, now, BUFFER);
        windows.on_blocked(now, BUFFER);
        assert!(windows.is_full(now, BUFFER));
        block(&mut windows, &mut now);
        assert!(windows.take_wake_up());
        windows.add(BUFFER, 1000 * BATCH);
        assert!(!windows.is_full(now, BUFFER) && !windows.is_full(now, BufferId(1)));
        windows.on_confirmed(now, BUFFER, BATCH, 3 * SECOND);
        assert!(windows.is_full(now, BUFFER));
    }

    #[test]
    fn a_slow_broker_keeps_its_window_through_a_short_outage() {
        let (mut windows, mut now) = with_one_leader();
        fill(&mut windows, now, BUFFER);
        windows.on_confirmed(now, BUFFER, BATCH, 10 * SECOND);
        fill(&mut windows, now, BUFFER);
        block(&mut windows, &mut now);
        assert!(windows.is_full(now, BUFFER));
        now += 60 * SECOND;
        block(&mut windows, &mut now);
        assert!(!windows.is_full(now, BUFFER));
    }
}
