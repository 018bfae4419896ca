//! The brokers' time of day. It moves with tokio's clock, so it follows paused time.

use std::time::{SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

#[derive(Debug)]
pub(crate) struct Clock {
    started: Instant,
    started_ms: i64,
}

impl Clock {
    pub(crate) fn starting_at(time: SystemTime) -> Self {
        let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        let started_ms = i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX);
        Self { started: Instant::now(), started_ms }
    }

    /// Milliseconds since the Unix epoch.
    pub(crate) fn now_ms(&self) -> i64 {
        self.started_ms.saturating_add(self.started.elapsed().as_millis() as i64)
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::starting_at(SystemTime::now())
    }
}
