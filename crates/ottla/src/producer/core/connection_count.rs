//! How many connections a producer uses to one broker, unless the user has chosen.
//!
//! A broker serves the requests of one connection in turn, which can hold the rate back. So can the
//! link, the broker's disk or a quota, and from here they all look alike. So the producer tries twice
//! as many connections, and keeps them only for as long as they carry more than half as many did.

use std::time::{Duration, Instant};

/// The rate is judged over at least this time and this many responses.
const INTERVAL: Duration = Duration::from_millis(100);
const LEAST_RESPONSES: u32 = 8;
/// Below this many bytes a second, a broker's one thread for a connection is not what limits it.
const LEAST_RATE: f64 = 20e6;
/// More connections must carry this many times as much.
const WORTHWHILE: f64 = 1.15;
/// They are given up once they have not done so for this long.
const PATIENCE: Duration = Duration::from_secs(2);
/// The pause after a trial that has gained nothing. It doubles with each.
const FIRST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const MOST_DOUBLINGS: usize = 3;

/// What one Produce response shows.
pub(super) struct Confirmation {
    pub(super) bytes: usize,
    /// Whether more requests were in flight behind it, and records were waiting behind those.
    pub(super) has_backlog: bool,
    /// How many partitions that connection has had in flight or waiting.
    pub(super) partitions: usize,
}

#[derive(Default)]
pub(super) struct ConnectionCount {
    /// For each doubling, the rate before it.
    rates_before: Vec<f64>,
    /// When the latest doubling was made, or last proved its worth.
    proved_at: Option<Instant>,
    /// The rate now, while the connections for a doubling are being opened.
    rate_while_opening: Option<f64>,
    interval: Option<Interval>,
    no_trial_before: Option<Instant>,
    pause: Duration,
}

struct Interval {
    began: Instant,
    bytes: usize,
    responses: u32,
    /// Those that had a backlog which could be shared out.
    held_back: u32,
}

impl ConnectionCount {
    pub(super) fn get(&self) -> usize {
        1 << self.rates_before.len()
    }

    /// Whether as many connections again are to be opened. They are used only once all are open.
    pub(super) fn is_opening(&self) -> bool {
        self.rate_while_opening.is_some()
    }

    pub(super) fn on_opened(&mut self, now: Instant) {
        if let Some(rate) = self.rate_while_opening.take() {
            self.rates_before.push(rate);
            self.proved_at = Some(now);
            self.interval = None;
        }
    }

    /// A further connection has failed, as it does where the broker limits their number.
    pub(super) fn on_failure(&mut self, now: Instant) {
        if self.get() > 1 || self.is_opening() {
            self.rates_before.clear();
            self.rate_while_opening = None;
            self.pause_trials(now);
        }
    }

    /// Gives up further connections that have not been needed lately, as after an idle spell.
    pub(super) fn on_tick(&mut self, now: Instant) {
        if self.proved_at.is_some_and(|at| now >= at + 2 * PATIENCE) {
            self.rates_before.clear();
            self.proved_at = None;
        }
    }

    pub(super) fn on_confirmed(&mut self, now: Instant, confirmation: Confirmation) {
        let fresh = Interval { began: now, bytes: 0, responses: 0, held_back: 0 };
        let Some(interval) = &mut self.interval else {
            self.interval = Some(fresh);
            return;
        };
        interval.bytes += confirmation.bytes;
        interval.responses += 1;
        interval.held_back += u32::from(confirmation.has_backlog && confirmation.partitions > 1);
        let elapsed = now.saturating_duration_since(interval.began);
        if elapsed < INTERVAL || interval.responses < LEAST_RESPONSES {
            return;
        }
        let rate = interval.bytes as f64 / elapsed.as_secs_f64();
        let is_held_back = 2 * interval.held_back >= interval.responses;
        self.interval = Some(fresh);
        self.judge(now, rate, is_held_back);
    }

    fn judge(&mut self, now: Instant, rate: f64, is_held_back: bool) {
        if self.rates_before.last().is_some_and(|before| rate < WORTHWHILE * before) {
            if self.proved_at.is_some_and(|at| now >= at + PATIENCE) {
                self.rates_before.pop();
                self.proved_at = Some(now);
                self.pause_trials(now);
            }
            return;
        }
        self.proved_at = Some(now);
        let may_try = self.no_trial_before.is_none_or(|at| now >= at);
        if is_held_back && rate >= LEAST_RATE && may_try && self.rates_before.len() < MOST_DOUBLINGS
        {
            self.rate_while_opening = Some(rate);
        }
    }

    fn pause_trials(&mut self, now: Instant) {
        let is_long_past = self.no_trial_before.is_none_or(|at| now >= at + LONGEST_PAUSE);
        self.pause = if is_long_past { FIRST_PAUSE } else { (2 * self.pause).min(LONGEST_PAUSE) };
        self.no_trial_before = Some(now + self.pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a producer that always has a backlog, and gives each count that it goes through.
    fn counts(seconds: u64, rate_on: impl Fn(usize, Duration) -> f64) -> Vec<usize> {
        let (mut count, start) = (ConnectionCount::default(), Instant::now());
        let (mut seen, mut elapsed) = (vec![1], Duration::ZERO);
        while elapsed.as_secs() < seconds {
            elapsed += Duration::from_secs_f64(1e6 / rate_on(count.get(), elapsed));
            let confirmation = Confirmation { bytes: 1_000_000, has_backlog: true, partitions: 6 };
            count.on_confirmed(start + elapsed, confirmation);
            count.on_opened(start + elapsed);
            count.on_tick(start + elapsed);
            if seen.last() != Some(&count.get()) {
                seen.push(count.get());
            }
        }
        seen
    }

    #[test]
    fn connections_are_added_for_as_long_as_that_raises_the_rate() {
        assert_eq!(counts(20, |count, _| 100e6 * count.min(2) as f64), [1, 2, 4, 2]);
        assert_eq!(counts(20, |count, _| 100e6 * count as f64), [1, 2, 4, 8]);
    }

    #[test]
    fn a_link_that_is_the_limit_is_tried_ever_more_rarely() {
        assert_eq!(counts(200, |_, _| 100e6), [1, 2, 1, 2, 1, 2, 1]);
    }

    #[test]
    fn a_slow_link_never_gets_a_second_connection() {
        assert_eq!(counts(200, |count, _| 12e6 * count as f64), [1]);
    }

    #[test]
    fn connections_are_given_up_when_the_load_falls() {
        let load = |count: usize, elapsed: Duration| match elapsed.as_secs() {
            ..5 => 100e6 * count as f64,
            _ => 10e6,
        };
        assert_eq!(counts(20, load), [1, 2, 4, 8, 4, 2, 1]);
    }
}
