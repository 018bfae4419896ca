//! The budget for Metadata requests: how often the client sends one while something is wrong, and
//! about which topics.
//!
//! Producers and consumers request a refresh for as long as they have a reason, as often as they
//! like. All reasons of a client share one request, which goes at the pace of the most pressing. A
//! thousand clients see the same sick broker, so each names only the topics concerned, and of many
//! only a sample until one of those has changed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::snapshot::Topics;
use crate::net::SILENCE;
use crate::types::{Gather, NodeId};

/// The least time between two refreshes.
const QUICK: Duration = Duration::from_millis(100);
/// With the odd new connection to another broker, this stays under one request a second.
const SLOW: Duration = Duration::from_millis(1250);
/// A dead broker is fenced, and its partitions get new leaders, after 9 s by default.
const ELECTED_WITHIN: Duration = Duration::from_secs(15);
/// This leaves time to reach a silent broker's successor within a second of its election.
const SLOW_FOR_SILENCE: Duration = Duration::from_millis(750);
/// A reason that nobody has given for so long is over, and the next one starts at a quick pace.
const LAPSES_AFTER: Duration = Duration::from_secs(3);
const SMALLEST_SAMPLE: usize = 8;
/// Samples are large enough to go round all topics in this many requests.
const SAMPLES: usize = 16;

/// Why newer metadata may help.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RefreshReason {
    /// This broker sends nothing. Most pauses end by themselves.
    Silent(NodeId),
    /// This broker cannot be connected to. It has probably died, and an election is coming.
    Unreachable(NodeId),
    /// This broker has refused a request, or dropped the connection that it was on.
    Failed(NodeId),
    /// A partition has no leader.
    NoLeader,
    /// A topic or a partition has not been found.
    Missing,
    /// Brokers disagree, or none of the known ones has answered.
    Stale,
}

impl RefreshReason {
    fn broker(self) -> Option<NodeId> {
        match self {
            Self::Silent(id) | Self::Unreachable(id) | Self::Failed(id) => Some(id),
            Self::NoLeader | Self::Missing | Self::Stale => None,
        }
    }

    /// The time between two requests, once the reason has lasted for `age`.
    pub(super) fn gap(self, age: Duration) -> Duration {
        match self {
            Self::Silent(_) => ((SILENCE + age) / 4).min(SLOW_FOR_SILENCE),
            Self::Unreachable(_) if age < ELECTED_WITHIN => QUICK,
            Self::Unreachable(_) => SLOW,
            _ => (age / 10).clamp(QUICK, SLOW),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct RefreshSchedule {
    open: BTreeMap<RefreshReason, OpenReason>,
    sent_at: Option<Instant>,
}

#[derive(Debug)]
struct OpenReason {
    since: Instant,
    given_at: Instant,
    /// Its topics, if it has been given since the last request.
    pending: Option<Topics>,
    /// The topics that the request in flight has left out.
    left_out: Topics,
    /// The topics that it has named.
    sample: Topics,
    /// Where among its topics the next sample starts.
    next_sample: usize,
}

impl RefreshSchedule {
    /// Gives true if the reason has not been given since the last request.
    pub(super) fn request_refresh(
        &mut self,
        now: Instant,
        reason: RefreshReason,
        topics: Topics,
    ) -> bool {
        self.open.retain(|_, open| open.pending.is_some() || now < open.given_at + LAPSES_AFTER);
        if !self.open.contains_key(&reason) {
            tracing::debug!(?reason, "the metadata needs a refresh");
        }
        // When a connection to a silent broker times out, that is no news to hurry for.
        let mut since = now;
        for (other, open) in &self.open {
            if reason.broker().is_some() && other.broker() == reason.broker() {
                since = since.min(open.since);
            }
        }
        let open = self.open.entry(reason).or_insert_with(|| OpenReason {
            since,
            given_at: now,
            pending: None,
            left_out: Topics::new(),
            sample: Topics::new(),
            next_sample: 0,
        });
        open.given_at = now;
        let is_news = open.pending.is_none();
        open.pending.get_or_insert_default().extend(topics);
        is_news
    }

    /// When the next request is due.
    pub(super) fn due(&self, now: Instant) -> Option<Instant> {
        let pending = self.open.iter().filter(|(_, open)| open.pending.is_some());
        let due_times = pending.map(|(reason, open)| match self.sent_at {
            Some(at) => at + reason.gap(at.saturating_duration_since(open.since)),
            None => now,
        });
        due_times.min()
    }

    /// Gives the topics to name in a request that leaves now.
    pub(super) fn on_request_sent(&mut self, now: Instant) -> Topics {
        self.sent_at = Some(now);
        let mut named = Topics::new();
        for open in self.open.values_mut() {
            let topics = open.pending.take().unwrap_or_default();
            let size = SMALLEST_SAMPLE.max(topics.len().div_ceil(SAMPLES)).min(topics.len());
            let start = open.next_sample.checked_rem(topics.len()).unwrap_or(0);
            open.next_sample = start + size;
            open.sample = topics.iter().cycle().skip(start).take(size).cloned().gather();
            open.left_out = &topics - &open.sample;
            named.extend(open.sample.iter().cloned());
        }
        named
    }

    /// Gives the topics that are worth a request at once, since others like them have changed.
    pub(super) fn on_response(&mut self, has_changed: impl Fn(&str) -> bool) -> Topics {
        let mut next = Topics::new();
        for open in self.open.values_mut() {
            let left_out = std::mem::take(&mut open.left_out);
            if std::mem::take(&mut open.sample).iter().any(|topic| has_changed(topic)) {
                next.extend(left_out);
            }
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topics(count: usize) -> Topics {
        (0..count).map(|index| format!("t{index}").into()).collect()
    }

    /// How many requests leave in `seconds`, while these reasons are given after each.
    fn requests(reasons: &[RefreshReason], seconds: std::ops::Range<u64>) -> usize {
        let mut all = RefreshSchedule::default();
        let start = Instant::now();
        let mut now = start;
        let mut count = 0;
        while (now - start).as_secs() < seconds.end {
            for reason in reasons {
                all.request_refresh(now, *reason, topics(1));
            }
            now = all.due(now).unwrap();
            all.on_request_sent(now);
            count += usize::from(seconds.contains(&(now - start).as_secs()));
        }
        count
    }

    #[test]
    fn a_pause_of_five_seconds_costs_a_few_requests() {
        assert_eq!(requests(&[RefreshReason::Silent(NodeId(1))], 0..4), 8);
    }

    #[test]
    fn many_dead_brokers_cost_ten_requests_a_second_and_then_under_one() {
        let reasons: Vec<_> = (0..30).map(|id| RefreshReason::Unreachable(NodeId(id))).collect();
        assert_eq!(requests(&reasons, 0..15), 150);
        assert_eq!(requests(&reasons, 16..76), 48);
    }

    #[test]
    fn samples_go_round_until_one_has_changed() {
        let mut schedule = RefreshSchedule::default();
        let now = Instant::now();
        let mut seen = Topics::new();
        for _ in 0..SAMPLES {
            assert!(schedule.on_response(|_| false).is_empty());
            schedule.request_refresh(now, RefreshReason::NoLeader, topics(1600));
            let sample = schedule.on_request_sent(now);
            assert_eq!(sample.len(), 100);
            seen.extend(sample);
        }
        assert_eq!(seen.len(), 1600);
        assert_eq!(schedule.on_response(|_| true).len(), 1500);
    }
}
