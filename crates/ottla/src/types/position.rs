//! Places in a partition.

use std::time::Duration;

/// The timestamps by which ListOffsets names the ends of a log.
pub(crate) const LATEST: i64 = -1;
pub(crate) const EARLIEST: i64 = -2;

/// A place in a partition, to start at or to seek to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "Offset", alias = "OffsetSpec")]
pub enum Position {
    /// The oldest record that is still kept.
    Earliest,
    /// The end: only records written from now on are read.
    Latest,
    /// The group's committed offset. Without one, where this consumer began.
    Committed,
    /// This offset.
    Offset(i64),
    /// The first record with a timestamp at or after this one, in milliseconds since the Unix
    /// epoch. If there is none, the end.
    Timestamp(i64),
    /// So many offsets before the end, or the oldest record if there are fewer.
    FromEnd(u64),
    /// [`Timestamp`](Self::Timestamp) of so long before the moment at which it is looked up (KIP-1106).
    #[doc(alias = "by_duration")]
    Ago(Duration),
}

impl Position {
    /// ListOffsets gives negative timestamps meanings of their own, such as [`LATEST`].
    pub(crate) fn check(self) -> Result<(), String> {
        match self {
            Self::Offset(..0) | Self::Timestamp(..0) => Err(format!("{self:?} is negative")),
            _ => Ok(()),
        }
    }

    /// Whether it would mean a later place if it were looked up again after more was written.
    pub(crate) fn follows_the_end(self) -> bool {
        matches!(self, Self::Latest | Self::FromEnd(_) | Self::Ago(_))
    }

    /// Turns [`Ago`](Self::Ago) into a timestamp.
    pub(crate) fn at_time(self, now_ms: i64) -> Self {
        let Self::Ago(age) = self else { return self };
        let age = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
        Self::Timestamp(now_ms.saturating_sub(age).max(0))
    }
}
