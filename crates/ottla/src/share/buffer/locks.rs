//! The locks at one broker that are being renewed (KIP-1222). Any other lock lasts as long as its
//! fetch said, and has no entry here.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::rpc::share_fetch::TopicIdPartition;

/// One delivery of one record. The same offset may be acquired again while an old message for it is
/// still held, so the time at which its fetch arrived tells the two apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LockId {
    pub(crate) partition: TopicIdPartition,
    pub(crate) offset: i64,
    pub(crate) arrived_at: Instant,
}

pub(crate) struct Lock {
    /// An acknowledgement that is given later might not reach the broker within the lock.
    pub(crate) acknowledge_until: Instant,
    pub(crate) renew_at: Option<Instant>,
    /// Until when it is renewed unasked.
    pub(crate) kept_until: Option<Instant>,
    /// When the last renewal that succeeded was sent.
    pub(crate) renewed_at: Option<Instant>,
    /// Whether it is renewed only with the others of its fetch, to find out which were refused.
    pub(crate) is_suspect: bool,
    /// Why the last one failed for good.
    pub(crate) error: Option<Error>,
}

impl Lock {
    pub(crate) fn new(acknowledge_until: Instant) -> Self {
        Self {
            acknowledge_until,
            renew_at: None,
            kept_until: None,
            renewed_at: None,
            is_suspect: false,
            error: None,
        }
    }

    /// Has it renewed for as long as it is needed, up to `limit` from now.
    pub(crate) fn keep(&mut self, now: Instant, limit: Duration) {
        self.kept_until = Some(now + limit);
        if self.renew_at.is_none() && self.error.is_none() {
            self.schedule(now);
        }
    }

    /// Half of what is left allows for a slow broker, and for a retry.
    pub(crate) fn schedule(&mut self, now: Instant) {
        let is_needed = self.kept_until > Some(self.acknowledge_until);
        self.renew_at =
            is_needed.then(|| now + self.acknowledge_until.saturating_duration_since(now) / 2);
    }
}

pub(crate) type Locks = BTreeMap<LockId, Lock>;
