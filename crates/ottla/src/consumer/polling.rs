//! How long the next fetch from one broker may wait, and how much it may ask for.
//!
//! A long poll costs the broker least, and delays no record of the partitions in it. But a broker
//! reads nothing more from the connection until it ends, so it does delay a partition that it
//! leaves out. The only way to end it early is to reconnect.

use std::time::{Duration, Instant};

use super::ConsumerSettings;
use crate::net::LinkEstimate;

/// The wait while some partition is left out and is about to want in.
pub(super) const SHORT_POLL: Duration = Duration::from_millis(50);
const USUAL_POLL: Duration = Duration::from_millis(500);
/// A frozen leader goes unnoticed for this long, which is less than its cluster needs to replace it.
const LONGEST_POLL: Duration = Duration::from_secs(5);
/// When polls are cut off twice within `OFTEN`, they stay short for `STAY_SHORT`, so that frequent
/// seeks do not become frequent reconnects.
const OFTEN: Duration = Duration::from_secs(10);
const STAY_SHORT: Duration = Duration::from_secs(5);
/// A response may take this long on a slow link, and some round trips more: the link is idle for
/// one round trip between two fetches, which should be a small part of the whole.
const DOWNLOAD: Duration = Duration::from_secs(5);
const DOWNLOAD_ROUND_TRIPS: u32 = 20;
const LONGEST_DOWNLOAD: Duration = Duration::from_secs(10);

/// The longest pause between throttled fetches, beyond the throttle. Quotas look back 11 s.
const LONGEST_REST: Duration = Duration::from_secs(8);

/// When a partition that a fetch leaves out will want to be in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Joining {
    /// As soon as its position is known, or its stream has room.
    Soon,
    At(Instant),
}

#[derive(Debug, Default)]
pub(super) struct Polling {
    /// How many polls in a row have found nothing.
    empty: u32,
    /// How many in a row have been short for a partition that has not come.
    short: u32,
    /// How many responses in a row a quota has emptied.
    throttled: u32,
    cut_off_at: Option<Instant>,
    short_until: Option<Instant>,
    /// The largest batch of the last response that had any.
    batch_size: usize,
}

impl Polling {
    /// The wait for a fetch that leaves now.
    pub(super) fn next_wait(
        &mut self,
        now: Instant,
        settings: &ConsumerSettings,
        joining: Option<Joining>,
    ) -> Duration {
        let wait = match settings.fetch_max_wait {
            Some(wait) => wait,
            // Fewer bytes than that are delivered only when the wait ends.
            None if settings.fetch_min_bytes > 1 => USUAL_POLL,
            None => doubled(USUAL_POLL, self.empty).min(LONGEST_POLL),
        };
        let short = std::mem::take(&mut self.short);
        let limit = match joining {
            _ if self.short_until > Some(now) => SHORT_POLL,
            Some(Joining::Soon) => {
                self.short = short.saturating_add(1);
                doubled(SHORT_POLL, short)
            }
            Some(Joining::At(at)) => at.saturating_duration_since(now).max(SHORT_POLL),
            None => wait,
        };
        wait.min(limit)
    }

    /// `share` is this broker's part of the consumer's buffer.
    ///
    /// A broker cuts the last batch off at the limit, and that part is downloaded again. So the
    /// limit is a whole number of batches like the last. The first batch always comes whole.
    pub(super) fn max_bytes(
        &self,
        settings: &ConsumerSettings,
        share: usize,
        link: LinkEstimate,
    ) -> usize {
        let download = (DOWNLOAD + DOWNLOAD_ROUND_TRIPS * link.round_trip()).min(LONGEST_DOWNLOAD);
        let batch = self.batch_size.max(1);
        let by_link = link.bytes_in(download).div_ceil(batch).saturating_mul(batch);
        let limit = by_link.min(share).clamp(1, settings.fetch_max_bytes);
        if limit < batch { limit } else { limit - limit % batch }
    }

    /// Gives the least time from this fetch's start to the next one's. `largest_batch` is 0 if the
    /// response had no records.
    pub(super) fn on_response(
        &mut self,
        wait: Duration,
        largest_batch: usize,
        is_throttled: bool,
    ) -> Duration {
        let throttled = std::mem::take(&mut self.throttled);
        if largest_batch > 0 {
            self.batch_size = largest_batch;
            self.empty = 0;
            return Duration::ZERO;
        }
        if wait >= USUAL_POLL {
            self.empty = self.empty.saturating_add(1);
        }
        // A broker sends no records while a client is over its request quota, and throttles it for
        // a second at most. Fetching again after each throttle could keep it over for good.
        if is_throttled {
            self.throttled = throttled.saturating_add(1);
            return doubled(USUAL_POLL, throttled).min(LONGEST_REST);
        }
        // A broker that answers at once with nothing must not make the client spin.
        wait.clamp(Duration::from_millis(1), SHORT_POLL)
    }

    pub(super) fn on_cut_off(&mut self, now: Instant) {
        if self.cut_off_at.replace(now).is_some_and(|last| now < last + OFTEN) {
            self.short_until = Some(now + STAY_SHORT);
        }
    }
}

/// The part of the buffer that one broker's fetch may reserve, when `behind` brokers are known to
/// have more records and `caught_up` ones are not.
///
/// Fetches together get half of the buffer. A long poll keeps its reservation while it waits, so
/// those of caught-up brokers are small whenever another broker can use the room.
pub(super) fn share_of(buffer: usize, is_behind: bool, behind: usize, caught_up: usize) -> usize {
    let all = buffer / 2;
    match (behind, caught_up) {
        (0, brokers) | (brokers, 0) => all / brokers.max(1),
        _ if is_behind => (all - all / 4) / behind,
        _ => all / 4 / caught_up,
    }
}

fn doubled(time: Duration, times: u32) -> Duration {
    time * (1 << times.min(16))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty_polls(settings: &ConsumerSettings, joining: Option<Joining>) -> Vec<u128> {
        let (mut polling, now) = (Polling::default(), Instant::now());
        let poll = |_| {
            let wait = polling.next_wait(now, settings, joining);
            polling.on_response(wait, 0, false);
            wait.as_millis()
        };
        (0..6).map(poll).collect()
    }

    #[test]
    fn empty_polls_grow_unless_the_user_has_chosen_a_wait_or_a_least_size() {
        let default = ConsumerSettings::default;
        assert_eq!(empty_polls(&default(), None), [500, 1000, 2000, 4000, 5000, 5000]);
        let chosen = ConsumerSettings { fetch_max_wait: Some(USUAL_POLL), ..default() };
        assert_eq!(empty_polls(&chosen, None), [500; 6]);
        assert_eq!(
            empty_polls(&ConsumerSettings { fetch_min_bytes: 9, ..default() }, None),
            [500; 6]
        );
    }

    #[test]
    fn polls_do_not_stay_short_for_a_partition_that_does_not_come() {
        let waits = empty_polls(&ConsumerSettings::default(), Some(Joining::Soon));
        assert_eq!(waits, [50, 100, 200, 400, 500, 1000]);
    }

    #[test]
    fn a_fetch_asks_for_whole_batches() {
        let (mut polling, settings) = (Polling::default(), ConsumerSettings::default());
        polling.on_response(USUAL_POLL, 10_000, false);
        assert_eq!(polling.max_bytes(&settings, 1 << 20, LinkEstimate::default()), 40_000);
        assert_eq!(polling.max_bytes(&settings, 25_000, LinkEstimate::default()), 20_000);
    }

    #[test]
    fn the_buffer_goes_to_the_brokers_that_have_records() {
        assert_eq!(share_of(2400, true, 1, 0), 1200);
        assert_eq!(share_of(2400, true, 1, 100), 900);
        assert_eq!(share_of(2400, false, 1, 100), 3);
    }
}
