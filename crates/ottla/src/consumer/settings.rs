//! A consumer's settings, their defaults and their limits.

use std::sync::Arc;
use std::time::Duration;

use super::position::{Isolation, OffsetReset};
use crate::error::{Error, Result, check_duration, check_name, check_size};
use crate::group::GroupSettings;
use crate::types::Position;

/// A longer time could overflow the clock, and means "never" all the same.
pub(super) const FOREVER: Duration = Duration::from_secs(10 * 365 * 86_400);

#[derive(Debug, Clone)]
pub(crate) struct ConsumerSettings {
    pub(crate) group_id: Option<Arc<str>>,
    pub(crate) group: GroupSettings,
    /// The store itself is the task's, so that it is dropped when the consumer closes.
    pub(super) has_store: bool,
    pub(crate) rack: Option<String>,
    pub(crate) stall_timeout: Option<Duration>,
    pub(crate) start: Position,
    pub(crate) reset: OffsetReset,
    pub(crate) isolation: Isolation,
    pub(crate) ack_on_recv: bool,
    pub(crate) commit_interval: Option<Duration>,
    pub(crate) manual_commits: bool,
    pub(crate) end_events: bool,
    /// Whether a pattern can match Kafka's internal topics.
    pub(crate) matches_internal_topics: bool,
    pub(crate) buffer_size: usize,
    pub(crate) fetch_min_bytes: usize,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) partition_max_bytes: usize,
    /// `None` unless the user has set it.
    pub(crate) fetch_max_wait: Option<Duration>,
    pub(crate) max_decompressed_size: usize,
    pub(crate) close_timeout: Duration,
}

impl Default for ConsumerSettings {
    fn default() -> Self {
        Self {
            group_id: None,
            group: GroupSettings::default(),
            has_store: false,
            rack: None,
            stall_timeout: Some(Duration::from_secs(300)),
            start: Position::Earliest,
            reset: OffsetReset::default(),
            isolation: Isolation::default(),
            ack_on_recv: false,
            commit_interval: Some(Duration::from_secs(5)),
            manual_commits: false,
            end_events: false,
            matches_internal_topics: false,
            buffer_size: 24 << 20,
            fetch_min_bytes: 1,
            // Just over four full batches, and with its headers still within a pooled 4 MiB.
            fetch_max_bytes: 4_100_000,
            partition_max_bytes: 4_100_000,
            fetch_max_wait: None,
            max_decompressed_size: 128 << 20,
            close_timeout: Duration::from_secs(30),
        }
    }
}

impl ConsumerSettings {
    /// Where a partition goes when its position is lost, if anywhere.
    pub(super) fn reset_to(&self) -> Option<Position> {
        match self.reset {
            OffsetReset::Fail => None,
            OffsetReset::Earliest => Some(Position::Earliest),
            OffsetReset::Latest => Some(Position::Latest),
            // An offset that is lost once would be lost again, without end.
            OffsetReset::Start => match self.start {
                Position::Committed | Position::Offset(_) => None,
                start => Some(start),
            },
        }
    }

    /// Whether anything depends on acknowledgements.
    pub(super) fn tracks_acks(&self) -> bool {
        self.keeps_offsets() && !self.ack_on_recv
    }

    pub(super) fn keeps_offsets(&self) -> bool {
        self.group_id.is_some() || self.has_store
    }

    pub(super) fn validate(&self) -> Result<()> {
        if let Some(id) = &self.group_id {
            check_name("a group id", id)?;
            self.group.validate()?;
        }
        if let Some(rack) = &self.rack {
            check_name("a rack", rack)?;
        }
        if let Some(timeout) = self.stall_timeout {
            check_duration("the stall timeout (stall.timeout.ms)", timeout)?;
        }
        self.start.check().map_err(Error::invalid)?;
        if self.buffer_size == 0 {
            return Err(Error::invalid(
                "the consumer's buffer size (queued.max.messages.kbytes) must not be 0",
            ));
        }
        check_size("the least that a fetch waits for (fetch.min.bytes)", self.fetch_min_bytes)?;
        check_size("the largest fetch (fetch.max.bytes)", self.fetch_max_bytes)?;
        check_size(
            "the largest fetch from one partition (max.partition.fetch.bytes)",
            self.partition_max_bytes,
        )?;
        check_size(
            "the largest decompressed batch (max.decompressed.bytes)",
            self.max_decompressed_size,
        )?;
        if let Some(wait) = self.fetch_max_wait {
            check_duration("the longest wait of a fetch (fetch.max.wait.ms)", wait)?;
        }
        check_duration("the close timeout (close.timeout.ms)", self.close_timeout)?;
        if let Some(interval) = self.commit_interval {
            check_duration("the commit interval (auto.commit.interval.ms)", interval)?;
        }
        Ok(())
    }
}
