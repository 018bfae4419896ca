//! What is read, and what to do when a position has vanished.

/// What to do when the consumer's position is no longer in the log: retention has passed it, the
/// log was truncated, or the topic was deleted and created again.
///
/// Records may have been lost by then, so the consumer moves only if told to. When it moves, it
/// says so with [`Event::PositionReset`](crate::Event::PositionReset) and a warning in the log.
/// After a truncation all but `Fail` resume where the old and new logs part.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "AutoOffsetResetStrategy")]
pub enum OffsetReset {
    /// Return [`ErrorKind::PositionLost`](crate::ErrorKind::PositionLost), and stop the partition
    /// until a seek.
    #[default]
    Fail,
    /// Go to the oldest record.
    Earliest,
    /// Go to the end.
    Latest,
    /// Go to where [`start_at`](crate::ConsumerBuilder::start_at) says, as with Java's `by_duration`.
    /// Where that is `Committed` or an offset, it is `Fail`.
    Start,
}

/// Which records of transactions are read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "IsolationLevel")]
pub enum Isolation {
    /// All of them, those of aborted and open transactions too.
    ReadUncommitted = 0,
    /// Only those of committed transactions.
    #[default]
    ReadCommitted = 1,
}
