//! The retry policy, and the jittered exponential back-off that follows from it.
//!
//! No pause exceeds the policy's longest, and jitter only ever shortens one.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::error::{BrokerError, Error, Result, check_duration};

/// How long a connection attempt runs alone before another is started beside it.
pub(crate) const STAGGER: Duration = Duration::from_millis(100);

/// How many errors that say that a leader or a coordinator is changing are retried without a longer
/// pause.
const LEADERSHIP_CHANGE_RETRIES: u32 = 40;

/// The setting that limits one-off calls.
pub(crate) const API_TIMEOUT: &str = "default.api.timeout.ms";

/// How the client retries.
///
/// The back-off applies everywhere. The attempts and the deadline limit sends and one-off calls
/// only: reconnecting, fetching and group membership never give up.
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct RetryPolicy {
    pub(crate) attempts: u32,
    pub(crate) first_backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) deadline: Duration,
    /// The setting that the deadline comes from, for the error that reports it.
    pub(crate) deadline_setting: &'static str,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            attempts: u32::MAX,
            first_backoff: Duration::from_millis(50),
            max_backoff: Duration::from_secs(1),
            deadline: Duration::from_secs(120),
            deadline_setting: API_TIMEOUT,
        }
    }
}

impl RetryPolicy {
    /// How often a request is tried, the first time included. By default only the deadline
    /// limits it.
    #[doc(alias = "retries", alias = "message.send.max.retries")]
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// The pause after the first failure; each later one is twice as long, and jitter shortens each by
    /// up to a third. The default is 50 ms.
    ///
    /// Unless attempts are limited, the pause does not grow for the first 40 errors that say that a
    /// leader or a coordinator is changing.
    #[doc(alias = "retry.backoff.ms", alias = "reconnect.backoff.ms")]
    pub fn first_backoff(self, first_backoff: Duration) -> Self {
        Self { first_backoff, ..self }
    }

    /// The longest pause, unless the first is longer. The default is 1 s.
    #[doc(alias = "retry.backoff.max.ms", alias = "reconnect.backoff.max.ms")]
    pub fn max_backoff(self, max_backoff: Duration) -> Self {
        Self { max_backoff, ..self }
    }

    /// How long a send or a one-off call may take in all. The default is 120 s.
    #[doc(alias = "default.api.timeout.ms")]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// For a call that another setting limits.
    pub(crate) fn limited_by(self, setting: &'static str, deadline: Duration) -> Self {
        Self { deadline, deadline_setting: setting, ..self }
    }

    pub(crate) fn timed_out(&self, what: &str) -> Error {
        Error::timed_out(what, self.deadline, self.deadline_setting)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.attempts == 0 {
            return Err(Error::invalid("the retry policy needs at least one attempt"));
        }
        check_duration("the first back-off (retry.backoff.ms)", self.first_backoff)?;
        check_duration("the longest back-off (retry.backoff.max.ms)", self.max_backoff)?;
        check_duration("the retry deadline (default.api.timeout.ms)", self.deadline)
    }
}

/// The pauses between one run of failures.
#[derive(Debug, Clone)]
pub(crate) struct Backoff {
    first: Duration,
    max: Duration,
    failures: u32,
    /// How many leadership changes have been retried after the first pause, and how many may be.
    leadership_retries: u32,
    max_leadership_retries: u32,
    random: SmallRng,
}

impl Backoff {
    pub(crate) fn new(policy: &RetryPolicy, seed: u64) -> Self {
        // Quick retries would use up a limited number of attempts before the new leader is ready.
        let has_attempt_limit = policy.attempts != u32::MAX;
        Self {
            first: policy.first_backoff,
            max: policy.max_backoff.max(policy.first_backoff),
            failures: 0,
            leadership_retries: 0,
            max_leadership_retries: if has_attempt_limit { 0 } else { LEADERSHIP_CHANGE_RETRIES },
            random: SmallRng::seed_from_u64(seed),
        }
    }

    /// Counts a failure, and gives the pause after it.
    pub(crate) fn next(&mut self) -> Duration {
        let pause = self.first.saturating_mul(1 << self.failures.min(31)).min(self.max);
        self.failures = self.failures.saturating_add(1);
        self.jitter(pause)
    }

    /// The same, for a failure that may be a broker's error code. After one such as
    /// NOT_LEADER_OR_FOLLOWER or COORDINATOR_LOAD_IN_PROGRESS the new broker is soon ready, and a
    /// doubling pause could add as much again to the wait. So the pause stays short for a while.
    pub(crate) fn after(&mut self, broker_error: Option<BrokerError>) -> Duration {
        debug_assert!(self.leadership_retries <= self.max_leadership_retries);
        let is_leadership_change = broker_error.is_some_and(BrokerError::is_leadership_change);
        if is_leadership_change && self.leadership_retries < self.max_leadership_retries {
            self.leadership_retries += 1;
            return self.jitter(self.first);
        }
        self.next()
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
        self.leadership_retries = 0;
    }

    /// Clients that failed together must not all retry at the same moment.
    fn jitter(&mut self, pause: Duration) -> Duration {
        pause.mul_f64(self.random.random_range(2.0 / 3.0..=1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit_and_differ_between_clients() {
        let pauses = |seed| {
            let mut backoff = Backoff::new(&RetryPolicy::default(), seed);
            (0..100).map(|_| backoff.next().as_millis()).collect::<Vec<_>>()
        };
        let limits = [50, 100, 200, 400, 800].into_iter().chain(std::iter::repeat(1000));
        for (pause, limit) in pauses(1).into_iter().zip(limits) {
            assert!((limit * 2 / 3..=limit).contains(&pause), "{pause} for {limit}");
        }
        assert_ne!(pauses(1), pauses(2));
    }
}
