//! A share consumer's settings, their defaults and their limits.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result, check_duration, check_name, check_size};

pub(super) const MAX_DECOMPRESSED_SIZE: usize = 128 << 20;

#[derive(Debug, Clone)]
pub(crate) struct ShareSettings {
    pub(crate) group_id: Option<Arc<str>>,
    pub(crate) rack: Option<String>,
    pub(crate) max_records: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait: Duration,
    pub(crate) max_decompressed_size: usize,
    pub(crate) close_timeout: Duration,
    /// For how long the lock on each record is renewed unasked.
    pub(crate) renew_for: Option<Duration>,
}

impl Default for ShareSettings {
    fn default() -> Self {
        Self {
            group_id: None,
            rack: None,
            max_records: 500,
            max_bytes: 4_100_000,
            max_wait: Duration::from_millis(500),
            max_decompressed_size: MAX_DECOMPRESSED_SIZE,
            close_timeout: Duration::from_secs(30),
            renew_for: None,
        }
    }
}

impl ShareSettings {
    pub(super) fn validate(&self) -> Result<()> {
        if let Some(rack) = &self.rack {
            check_name("a rack", rack)?;
        }
        if !(1..=1_000_000).contains(&self.max_records) {
            return Err(Error::invalid(
                "the most records at once (max.poll.records) must be from 1 to 1,000,000",
            ));
        }
        if let Some(limit) = self.renew_for {
            check_duration("the time for which locks are renewed (share.renew.locks.ms)", limit)?;
        }
        check_size("the largest fetch (fetch.max.bytes)", self.max_bytes)?;
        check_size(
            "the largest decompressed batch (max.decompressed.bytes)",
            self.max_decompressed_size,
        )?;
        check_duration("the longest wait of a fetch (fetch.max.wait.ms)", self.max_wait)?;
        check_duration("the close timeout (close.timeout.ms)", self.close_timeout)
    }
}
