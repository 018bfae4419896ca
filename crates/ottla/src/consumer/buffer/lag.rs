//! How far a partition is behind the end of its log.

#[derive(Default)]
pub(super) struct Lag {
    /// The first offset that could not be read, when last seen.
    end: Option<i64>,
    /// Whether a fetch has shown that since `take_end_is_fresh`.
    is_fresh: bool,
    pub(super) committed: Option<i64>,
    /// The first offset that was not acknowledged when the first fetch came back.
    began_at: Option<i64>,
}

impl Lag {
    /// `floor` is the first offset that is not acknowledged.
    pub(super) fn on_fetched(&mut self, end: i64, floor: Option<i64>) {
        self.end = Some(end);
        self.is_fresh = true;
        self.began_at = self.began_at.or(floor);
    }

    /// Takes the end from a ListOffsets response, unless a fetch has overtaken that.
    pub(super) fn on_listed_end(&mut self, end: i64) {
        if !self.is_fresh {
            self.end = Some(end);
        }
    }

    /// Where a new owner would start: the last commit, or without one where reading began.
    pub(super) fn restarts_at(&self) -> Option<i64> {
        self.committed.or(self.began_at)
    }

    pub(super) fn end(&self) -> Option<i64> {
        self.end
    }

    pub(super) fn take_end_is_fresh(&mut self) -> bool {
        std::mem::take(&mut self.is_fresh)
    }

    /// The number of offsets from `offset` to the end.
    pub(super) fn behind(&self, offset: Option<i64>) -> Option<i64> {
        Some(self.end?.saturating_sub(offset?).max(0))
    }
}
