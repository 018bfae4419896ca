//! Client quotas, measured as a broker measures them.
//!
//! Use is summed in windows of a second, of which eleven are kept. The rate is taken over ten
//! seconds at least, so a client that has been quiet can use ten seconds' worth at once.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// A broker's defaults for `quota.window.size.seconds` and `quota.window.num`.
const WINDOW: Duration = Duration::from_secs(1);
const WINDOWS: u32 = 11;
/// What every request is taken to cost: half a millisecond, in percent of a thread's second.
const REQUEST_COST: f64 = 0.05;

/// A limit on a client's use of each broker. See [`Cluster::set_quota`](crate::Cluster::set_quota).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Quota {
    /// `producer_byte_rate`: bytes of Produce requests a second.
    ProducerByteRate,
    /// `consumer_byte_rate`: bytes of Fetch responses a second.
    ConsumerByteRate,
    /// `request_percentage`: percent of one thread's time. Every request takes half a millisecond.
    RequestPercentage,
}

impl Quota {
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            "producer_byte_rate" => Some(Self::ProducerByteRate),
            "consumer_byte_rate" => Some(Self::ConsumerByteRate),
            "request_percentage" => Some(Self::RequestPercentage),
            _ => None,
        }
    }
}

/// A broker, and the id of a client.
pub(crate) type User<'a> = (i32, &'a str);

#[derive(Debug, Default)]
pub(crate) struct Quotas {
    /// By client id. `None` is the default, for clients that have no limit of their own.
    limits: BTreeMap<(Quota, Option<String>), f64>,
    /// The start of each window, and the use within it.
    windows: BTreeMap<(Quota, i32, String), VecDeque<(Instant, f64)>>,
}

impl Quotas {
    pub(crate) fn set(&mut self, client_id: Option<&str>, quota: Quota, limit: Option<f64>) {
        let key = (quota, client_id.map(str::to_owned));
        match limit {
            Some(limit) => self.limits.insert(key, limit),
            None => self.limits.remove(&key),
        };
    }

    /// The most that one fetch can get without being throttled for ever.
    pub(crate) fn largest_fetch(&self, client_id: &str) -> Option<f64> {
        let limit = self.limit(client_id, Quota::ConsumerByteRate)?;
        Some(limit * (WINDOW * (WINDOWS - 1)).as_secs_f64())
    }

    /// Counts one request. Its throttle is never longer than a window.
    pub(crate) fn record_request(&mut self, user: User<'_>) -> Duration {
        self.record(user, Quota::RequestPercentage, REQUEST_COST).min(WINDOW)
    }

    /// Counts some use. Gives how long the client must wait for its rate to be within the quota.
    pub(crate) fn record(
        &mut self,
        (broker, client_id): User<'_>,
        quota: Quota,
        amount: f64,
    ) -> Duration {
        let Some(limit) = self.limit(client_id, quota) else { return Duration::ZERO };
        let now = Instant::now();
        let windows = self.windows.entry((quota, broker, client_id.to_owned())).or_default();
        windows.retain(|(start, _)| now - *start < WINDOW * WINDOWS);
        match windows.back_mut() {
            Some((start, used)) if now - *start < WINDOW => *used += amount,
            _ => windows.push_back((now, amount)),
        }
        let used: f64 = windows.iter().map(|(_, used)| used).sum();
        let elapsed = now - windows[0].0;
        let missing = (WINDOWS - 1).saturating_sub(elapsed.as_secs() as u32);
        let measured_over = elapsed + WINDOW * missing;
        let excess_ms = (used / limit - measured_over.as_secs_f64()) * 1000.0;
        Duration::from_millis(excess_ms.clamp(0.0, i32::MAX.into()) as u64)
    }

    fn limit(&self, client_id: &str, quota: Quota) -> Option<f64> {
        if self.limits.is_empty() {
            return None;
        }
        let own = self.limits.get(&(quota, Some(client_id.to_owned())));
        own.or(self.limits.get(&(quota, None))).copied()
    }
}
