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
    /// What has been confirmed since the count last changed, or was last reviewed. A single
    /// interval's rate is too noisy to keep connections by.
    period: Option<Interval>,
    /// The rate now, while the connections for a doubling are being opened.
    rate_while_opening: Option<f64>,
    interval: Option<Interval>,
    no_trial_before: Option<Instant>,
    pause: Duration,
}

#[derive(Clone, Copy)]
struct Interval {
    began: Instant,
    bytes: usize,
    responses: u32,
    /// Those that had a backlog which could be shared out.
    held_back: u32,
}

impl Interval {
    fn from(began: Instant) -> Self {
        Self { began, bytes: 0, responses: 0, held_back: 0 }
    }

    fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.began)
    }

    fn rate(&self, now: Instant) -> f64 {
        self.bytes as f64 / self.age(now).max(INTERVAL).as_secs_f64()
    }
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
            self.period = Some(Interval::from(now));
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

    /// Gives up further connections that have not been worth having lately. It may be called at any time.
    pub(super) fn on_tick(&mut self, now: Instant) {
        let Some(period) = self.period.filter(|period| period.age(now) >= PATIENCE) else { return };
        let count = self.get();
        while self.rates_before.pop_if(|before| period.rate(now) < WORTHWHILE * *before).is_some() {
        }
        if self.get() < count {
            self.rate_while_opening = None;
            self.pause_trials(now);
        }
        self.period = Some(Interval::from(now));
    }

    pub(super) fn on_confirmed(&mut self, now: Instant, confirmation: Confirmation) {
        self.on_tick(now);
        let (Some(interval), Some(period)) = (&mut self.interval, &mut self.period) else {
            self.interval = Some(Interval::from(now));
            self.period.get_or_insert(Interval::from(now));
            return;
        };
        period.bytes += confirmation.bytes;
        interval.bytes += confirmation.bytes;
        interval.responses += 1;
        interval.held_back += u32::from(confirmation.has_backlog && confirmation.partitions > 1);
        if interval.age(now) < INTERVAL || interval.responses < LEAST_RESPONSES {
            return;
        }
        let is_held_back = 2 * interval.held_back >= interval.responses;
        let (latest, mean) = (interval.rate(now), period.rate(now));
        self.interval = Some(Interval::from(now));

        let has_gained =
            self.rates_before.last().is_none_or(|before| latest.min(mean) >= WORTHWHILE * before);
        let may_try = self.no_trial_before.is_none_or(|at| now >= at)
            && self.rates_before.len() < MOST_DOUBLINGS;
        let is_worth_trying = is_held_back && latest >= LEAST_RATE && has_gained && may_try;
        self.rate_while_opening = is_worth_trying.then_some(latest.max(mean));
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
    fn noise_keeps_no_connections() {
        let noisy =
            |_, elapsed: Duration| if elapsed.as_millis() % 1000 < 800 { 100e6 } else { 140e6 };
        assert_eq!(counts(20, noisy).last(), Some(&1));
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
        // The period in which the load falls has a mean between the two rates.
        assert_eq!(counts(20, load), [1, 2, 4, 8, 4, 1]);
    }
}
