//! Places to read from, and what to do when one has vanished.

/// A place in a partition, to start at or to seek to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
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
}

impl Position {
    pub(super) fn check(self) -> Result<(), String> {
        match self {
            Self::Offset(..0) | Self::Timestamp(..0) => Err(format!("{self:?} is negative")),
            _ => Ok(()),
        }
    }

    /// Whether it would mean a later place if it were looked up again later.
    pub(super) fn follows_the_end(self) -> bool {
        matches!(self, Self::Latest | Self::FromEnd(_))
    }
}

/// What to do when the consumer's position is no longer in the log: retention has passed it, the
/// log was truncated, or the topic was deleted and created again.
///
/// Records may have been lost by then, so the consumer moves only if told to. When it moves, it
/// says so with [`Event::PositionReset`](crate::Event::PositionReset) and a warning in the log.
/// After a truncation both `Earliest` and `Latest` resume where the old and new logs part.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetReset {
    /// Return [`ErrorKind::PositionLost`](crate::ErrorKind::PositionLost), and stop the partition
    /// until a seek.
    #[default]
    Fail,
    /// Go to the oldest record.
    Earliest,
    /// Go to the end.
    Latest,
}

/// Which records of transactions are read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// All of them, those of aborted and open transactions too.
    ReadUncommitted = 0,
    /// Only those of committed transactions.
    #[default]
    ReadCommitted = 1,
}
