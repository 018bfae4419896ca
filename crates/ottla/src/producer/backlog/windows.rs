//! How many bytes may wait for each broker before `send` is held back.
//!
//! A broker's *window* is a modest start, plus what it has confirmed in about the last quarter of
//! the delivery timeout. So a full window drains in about that time, whatever the link, and on a
//! fast link it doubles with each round trip. It counts bytes rather than measuring a rate, because
//! a quota lets its first ten seconds' worth through at full speed. Until a broker has shown that it
//! can drain the start in time, it gets only what the slowest link could.
//!
//! A broker that is down, or a partition that refuses writes, confirms nothing. Holding senders
//! back for it would also hold back their records for the others. So a partition that stays
//! *blocked* is exempt, and only the buffer limits it, unless its broker is known to be slow.
//!
//! All sizes are before compression.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::producer::slot::SlotId;
use crate::types::NodeId;

/// All windows together start with at most this many bytes for each second of the delivery timeout.
const START_RATE: f64 = 4096.0;
/// The same for one window before anything is confirmed: half of what the slowest link carries.
const UNPROVEN_START_RATE: f64 = 512.0;
/// Neither start is smaller, however short the delivery timeout.
const LEAST_START: f64 = 65_536.0;
/// A *spell* is a twelfth of the delivery timeout. A start may be this many spells' worth.
const SPELLS_IN_START: f64 = 4.0;
/// While a broker keeps up, its window may be this many spells' worth, up to `RAMP_END` bytes, so
/// that requests are soon full.
const SPELLS_IN_RAMP: f64 = 6.0;
const RAMP_END: f64 = (4 << 20) as f64;
/// The least that one window starts with, however many brokers share the link.
const LEAST_SHARE: f64 = 16_384.0;
/// A confirmation that takes longer than this is late. Trouble that lasts longer is more than the
/// few refusals that come with a new topic or a new leader.
const PATIENCE: Duration = Duration::from_secs(2);
/// Trouble that is seen again within this time has lasted: a retry may have been in flight.
const TROUBLE_GAP: Duration = Duration::from_secs(1);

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
    /// By leader. Records whose leader is not known yet share the one under `None`.
    windows: BTreeMap<Option<NodeId>, Window>,
    slots: HashMap<SlotId, SlotBacklog, foldhash::fast::RandomState>,
    must_wake: bool,
}

#[derive(Default)]
struct Window {
    /// The unconfirmed bytes of its slots, but for those that are exempt.
    queued: usize,
    confirmed: Option<Confirmed>,
    /// Whether that confirmation was late with much still waiting: the broker sets the pace.
    is_slow: bool,
    /// When one of its slots was first and last seen blocked.
    trouble: Option<(Instant, Instant)>,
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
    lately: f64,
    /// With a memory of one spell.
    in_spell: f64,
    /// The most that `in_spell` has been since the broker was last slow. It does not fade.
    best_spell: f64,
}

#[derive(Default, Clone, Copy)]
struct SlotBacklog {
    bytes: usize,
    /// It stays as it was during an election.
    leader: Option<NodeId>,
    is_exempt: bool,
}

impl Windows {
    pub(crate) fn new(delivery_timeout: Duration, buffer_size: usize) -> Self {
        Self {
            delivery_timeout,
            buffer_size,
            windows: BTreeMap::from([(None, Window::default())]),
            slots: HashMap::default(),
            must_wake: false,
        }
    }

    /// The room in the slot's window, unless a sender must wait before it adds `growth` bytes to it.
    /// A wake-up then follows when that may have changed.
    pub(crate) fn admit(
        &mut self,
        now: Instant,
        slot: SlotId,
        growth: usize,
        ticket: Ticket,
    ) -> Option<usize> {
        let SlotBacklog { leader, is_exempt, .. } = self.slot(slot);
        if is_exempt {
            return Some(usize::MAX);
        }
        let size = self.size(now, leader) as usize;
        let window = self.window_mut(leader);
        let room = size.saturating_sub(window.queued);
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

    /// Whether a sender waits for room in the window that `slot` counts against.
    pub(crate) fn holds_senders(&self, slot: SlotId) -> bool {
        self.windows[&self.slot(slot).leader].holds_senders
    }

    pub(crate) fn is_full(&self, now: Instant, slot: SlotId) -> bool {
        let SlotBacklog { leader, is_exempt, .. } = self.slot(slot);
        !is_exempt && self.fullness(now, leader) >= 1.0
    }

    /// Whether the slot's leader has lately been unable to keep up.
    pub(crate) fn is_slow(&self, now: Instant, slot: SlotId) -> bool {
        let window = &self.windows[&self.slot(slot).leader];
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

    pub(crate) fn on_leader(&mut self, slot: SlotId, leader: NodeId) {
        if self.slot(slot).leader != Some(leader) {
            self.update(slot, |slot| (slot.leader, slot.is_exempt) = (Some(leader), false));
        }
    }

    /// The slot's records cannot be sent, for a reason other than the link's rate. The driver says
    /// so again for as long as that lasts.
    pub(crate) fn on_blocked(&mut self, now: Instant, slot: SlotId) {
        let patience = self.patience();
        let window = self.window_mut(self.slot(slot).leader);
        let since = match window.trouble {
            Some((since, last)) if now <= last + TROUBLE_GAP => since,
            _ => now,
        };
        window.trouble = Some((since, now));
        if now >= since + patience && !self.slot(slot).is_exempt && !self.is_slow(now, slot) {
            self.update(slot, |slot| slot.is_exempt = true);
        }
    }

    pub(super) fn add(&mut self, slot: SlotId, bytes: usize) {
        self.update(slot, |slot| slot.bytes += bytes);
    }

    pub(super) fn remove(&mut self, slot: SlotId, bytes: usize) {
        self.update(slot, |slot| slot.bytes -= bytes);
    }

    pub(super) fn on_confirmed(
        &mut self,
        now: Instant,
        slot: SlotId,
        bytes: usize,
        latency: Duration,
    ) {
        let leader = self.slot(slot).leader;
        let is_slow = latency > self.patience() && self.fullness(now, leader) >= 0.5;
        // The batch has been on its way since the one before it was confirmed, and has faded since.
        let last = self.windows[&leader].confirmed;
        let took = last.map_or(latency, |last| latency.min(now.saturating_duration_since(last.at)));
        let credit = |memory: Duration| {
            let memories = took.div_duration_f64(memory).max(f64::EPSILON);
            bytes as f64 * -(-memories).exp_m1() / memories
        };
        let Confirmed { lately, in_spell, best_spell, .. } = self.confirmed(now, leader);
        // More than a buffer's worth would only keep the window wide for longer after a pause.
        let lately = (lately + credit(self.memory())).min(self.buffer_size as f64);
        let in_spell = in_spell + credit(self.spell());
        let best_spell = if is_slow { in_spell } else { best_spell.max(in_spell) };
        let window = self.window_mut(leader);
        window.confirmed = Some(Confirmed { at: now, latency, lately, in_spell, best_spell });
        window.is_slow = is_slow;
        let held_senders = std::mem::take(&mut window.holds_senders);
        self.must_wake |= held_senders;
        self.update(slot, |slot| {
            slot.bytes -= bytes;
            slot.is_exempt = false;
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
        let Confirmed { latency, lately, in_spell, .. } = self.confirmed(now, leader);
        if latency > self.memory() / 2 {
            self.start(leader).min(in_spell.max(LEAST_SHARE)) + lately
        } else {
            (self.start(leader) + lately).max((SPELLS_IN_RAMP * in_spell).min(RAMP_END))
        }
    }

    fn start(&self, leader: Option<NodeId>) -> f64 {
        let at_rate = |rate: f64| (rate * self.delivery_timeout.as_secs_f64()).max(LEAST_START);
        let best_spell = |window: &Window| window.confirmed.map_or(0.0, |last| last.best_spell);
        // The slow link may be the client's own, which all brokers share.
        let (sharers, best_spell) = match leader {
            Some(_) => (self.windows.len() - 1, best_spell(&self.windows[&leader])),
            None => (1, self.windows.values().map(best_spell).sum()),
        };
        let share = (at_rate(START_RATE) / sharers as f64).max(LEAST_SHARE);
        share.min(at_rate(UNPROVEN_START_RATE).max(SPELLS_IN_START * best_spell))
    }

    /// What a leader has confirmed, as it has faded by `now`.
    fn confirmed(&self, now: Instant, leader: Option<NodeId>) -> Confirmed {
        let nothing = Confirmed {
            at: now,
            latency: Duration::ZERO,
            lately: 0.0,
            in_spell: 0.0,
            best_spell: 0.0,
        };
        let last = self.windows[&leader].confirmed.unwrap_or(nothing);
        let age = now.saturating_duration_since(last.at);
        let left_of = |memory: Duration| (-age.div_duration_f64(memory)).exp();
        Confirmed {
            lately: last.lately * left_of(self.memory()),
            in_spell: last.in_spell * left_of(self.spell()),
            ..last
        }
    }

    fn memory(&self) -> Duration {
        self.delivery_timeout / 4
    }

    fn spell(&self) -> Duration {
        self.delivery_timeout / 12
    }

    fn patience(&self) -> Duration {
        PATIENCE.min(self.delivery_timeout / 4)
    }

    fn slot(&self, slot: SlotId) -> SlotBacklog {
        self.slots.get(&slot).copied().unwrap_or_default()
    }

    fn window_mut(&mut self, leader: Option<NodeId>) -> &mut Window {
        self.windows.entry(leader).or_default()
    }

    /// The one way in which a slot changes. It keeps each window's sum, and notes a wake-up.
    fn update(&mut self, id: SlotId, change: impl FnOnce(&mut SlotBacklog)) {
        let before = self.slot(id);
        let mut after = before;
        change(&mut after);
        after.is_exempt &= after.bytes > 0;
        if after.bytes == 0 && after.leader.is_none() {
            self.slots.remove(&id);
        } else {
            self.slots.insert(id, after);
        }

        let counted = |slot: SlotBacklog| if slot.is_exempt { 0 } else { slot.bytes };
        self.window_mut(after.leader).queued += counted(after);
        let window = self.window_mut(before.leader);
        window.queued -= counted(before);
        if counted(after) < counted(before) || after.leader != before.leader {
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
    const SLOT: SlotId = SlotId(0);

    fn with_one_leader() -> (Windows, Instant) {
        let mut windows = Windows::new(120 * SECOND, 64 << 20);
        windows.on_leader(SLOT, NodeId(1));
        (windows, Instant::now())
    }

    /// Adds batches until a sender is held back, and gives their number.
    fn fill(windows: &mut Windows, now: Instant, slot: SlotId) -> usize {
        let mut batches = 0;
        while windows.admit(now, slot, 0, Ticket::NEWCOMER).is_some() {
            windows.add(slot, BATCH);
            batches += 1;
        }
        batches
    }

    /// Reports `SLOT` as blocked for three seconds.
    fn block(windows: &mut Windows, now: &mut Instant) {
        for _ in 0..30 {
            *now += SECOND / 10;
            windows.on_blocked(*now, SLOT);
        }
    }

    #[test]
    fn a_window_grows_quickly_at_first_and_then_doubles() {
        let (mut windows, now) = with_one_leader();
        for expected in [7, 42, 294, 420, 813] {
            assert_eq!(fill(&mut windows, now, SLOT), expected);
            windows.on_confirmed(now, SLOT, expected * BATCH, Duration::ZERO);
            assert!(windows.take_wake_up());
        }
    }

    #[test]
    fn the_slowest_link_drains_a_full_window_within_the_delivery_timeout() {
        let (mut windows, mut now) = with_one_leader();
        for _ in 0..100 {
            fill(&mut windows, now, SLOT);
            assert!(windows.slot(SLOT).bytes <= 110_000);
            now += 10 * SECOND;
            windows.on_confirmed(now, SLOT, BATCH, 10 * SECOND);
        }
    }

    #[test]
    fn at_a_steady_rate_a_quarter_of_the_delivery_timeout_may_wait() {
        let (mut windows, mut now) = with_one_leader();
        for _ in 0..300 {
            fill(&mut windows, now, SLOT);
            now += SECOND;
            let bytes = windows.slot(SLOT).bytes.min(30 * BATCH);
            windows.on_confirmed(now, SLOT, bytes, 30 * SECOND);
        }
        let seconds_queued = windows.slot(SLOT).bytes / (30 * BATCH);
        assert!((29..=33).contains(&seconds_queued), "{seconds_queued}");
    }

    #[test]
    fn a_backlog_follows_its_partition_to_a_new_leader() {
        let (mut windows, now) = with_one_leader();
        windows.on_leader(SlotId(1), NodeId(1));
        fill(&mut windows, now, SLOT);
        assert!(windows.is_full(now, SlotId(1)));
        windows.on_leader(SLOT, NodeId(2));
        assert!(windows.take_wake_up());
        assert!(windows.is_full(now, SLOT) && !windows.is_full(now, SlotId(1)));
    }

    #[test]
    fn a_partition_that_stays_blocked_holds_nobody_back_until_it_moves_again() {
        let (mut windows, mut now) = with_one_leader();
        windows.on_leader(SlotId(1), NodeId(1));
        fill(&mut windows, now, SLOT);
        windows.on_blocked(now, SLOT);
        assert!(windows.is_full(now, SLOT));
        block(&mut windows, &mut now);
        assert!(windows.take_wake_up());
        windows.add(SLOT, 1000 * BATCH);
        assert!(!windows.is_full(now, SLOT) && !windows.is_full(now, SlotId(1)));
        windows.on_confirmed(now, SLOT, BATCH, 3 * SECOND);
        assert!(windows.is_full(now, SLOT));
    }

    #[test]
    fn a_slow_broker_keeps_its_window_through_a_short_outage() {
        let (mut windows, mut now) = with_one_leader();
        fill(&mut windows, now, SLOT);
        windows.on_confirmed(now, SLOT, BATCH, 10 * SECOND);
        fill(&mut windows, now, SLOT);
        block(&mut windows, &mut now);
        assert!(windows.is_full(now, SLOT));
        now += 60 * SECOND;
        block(&mut windows, &mut now);
        assert!(!windows.is_full(now, SLOT));
    }
}
