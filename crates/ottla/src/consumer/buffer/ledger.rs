//! What has been delivered from one partition, and what of that is acknowledged.
//!
//! ```text
//!   acknowledged │ outstanding, abandoned or acknowledged out of order │ not yet delivered
//!              floor                                              delivered
//! ```
//!
//! Only the floor is ever committed, and only a seek or a truncation moves a commit back. Offsets
//! that hold no record for the application count as acknowledged when delivery passes them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::types::OffsetAndEpoch;

/// The right to acknowledge a run of delivered offsets. When the partition goes back, the part of a
/// claim that lies past the new position is void: those records are delivered again, with new claims.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Claim {
    rewind_count: u64,
    pub(crate) start: i64,
    end: i64,
    /// If not, it counted as acknowledged when it was delivered.
    pub(crate) needs_ack: bool,
}

impl Claim {
    /// The claim for other offsets that were delivered with no rewind between.
    #[inline]
    pub(super) fn for_offsets(self, offsets: Range<i64>) -> Claim {
        Claim { start: offsets.start, end: offsets.end, ..self }
    }

    /// Gives up its part that ends with `offset`.
    pub(crate) fn split_through(&mut self, offset: i64) -> Claim {
        let start = std::mem::replace(&mut self.start, offset + 1);
        Claim { start, end: offset + 1, ..*self }
    }

    /// Grows to cover `next` too, if that follows straight on.
    pub(crate) fn absorb(&mut self, next: Claim) -> bool {
        let adjacent = (self.rewind_count, self.end, self.needs_ack)
            == (next.rewind_count, next.start, next.needs_ack);
        if adjacent {
            self.end = next.end;
        }
        adjacent
    }
}

/// Why some claims cannot be committed.
#[derive(Debug, PartialEq)]
pub(crate) enum CommitBlocker {
    WentBack,
    Unacknowledged(i64),
}

/// What has happened since `take_activity`.
#[derive(Debug, Default)]
pub(crate) struct Activity {
    pub(crate) delivered: bool,
    pub(crate) acknowledged: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// False while the position is being looked up.
    started: bool,
    floor: i64,
    delivered: i64,
    /// Acknowledged runs above the floor, from start to end.
    acked_above_floor: BTreeMap<i64, i64>,
    abandoned: Vec<Range<i64>>,
    /// How many offsets lie in claims that the application still holds.
    outstanding: i64,
    activity: Activity,
    /// The latest run of offsets that held nothing to deliver.
    hidden: Range<i64>,
    /// The furthest point that has been given out to be committed.
    committed: Option<OffsetAndEpoch>,
    rewind_count: u64,
    /// Each rewind, by its count, with the offset from which it has voided older claims. Both rise along the list.
    cuts: Vec<(u64, i64)>,
    /// Claims from before it have lost their cuts. Whatever was live of them is below the floor.
    oldest_tracked_rewind: u64,
    /// The leader epoch of the log from each offset on.
    epochs: VecDeque<(i64, Option<i32>)>,
}

impl Ledger {
    /// Voids every claim, and starts afresh at `at` if that is known.
    pub(crate) fn restart(&mut self, at: Option<OffsetAndEpoch>) {
        self.rewind(i64::MIN);
        let offset = at.map_or(0, |at| at.offset);
        self.started = at.is_some();
        self.floor = offset;
        self.delivered = offset;
        self.epochs = at.iter().map(|at| (at.offset - 1, at.epoch)).collect();
        self.hidden = offset..offset;
        self.committed = None;
    }

    /// Goes back to where a truncated log parts from what was delivered.
    pub(crate) fn truncate(&mut self, at: OffsetAndEpoch) {
        self.rewind(at.offset);
        self.note_epochs(&[(at.offset - 1, at.epoch)]);
        self.committed.take_if(|committed| committed.offset > at.offset);
    }

    /// Goes back to `offset`, so that it and all after it must be acknowledged again.
    pub(crate) fn rewind(&mut self, offset: i64) {
        self.rewind_count += 1;
        self.cuts.retain(|&(_, cut)| cut < offset);
        // Of the cuts below the floor, only a seek's and the latest still matter.
        let spent = self.cuts.partition_point(|&(_, cut)| cut <= self.floor);
        if spent > 2 {
            self.oldest_tracked_rewind = self.cuts[spent - 2].0;
            self.cuts.drain(1..spent - 1);
        }
        self.cuts.push((self.rewind_count, offset));
        self.floor = self.floor.min(offset);
        self.delivered = self.delivered.min(offset);
        self.acked_above_floor.split_off(&offset);
        for end in self.acked_above_floor.values_mut() {
            *end = offset.min(*end);
        }
        self.abandoned.retain(|run| run.start < offset);
        self.hidden = self.hidden.start.min(offset)..self.hidden.end.min(offset);
    }

    pub(crate) fn note_epochs(&mut self, epochs: &[(i64, Option<i32>)]) {
        for &(from, epoch) in epochs {
            self.epochs.truncate(self.epochs.partition_point(|&(offset, _)| offset < from));
            if self.epochs.back().is_none_or(|&(_, last)| last != epoch) {
                self.epochs.push_back((from, epoch));
            }
        }
        let behind = self.epochs.partition_point(|&(offset, _)| offset < self.floor);
        self.epochs.drain(..behind.saturating_sub(1));
    }

    /// Hands out `offsets`, which lie at or after the position.
    #[inline]
    pub(crate) fn deliver(&mut self, offsets: Range<i64>) -> Claim {
        self.pass(offsets.start);
        self.delivered = offsets.end;
        self.outstanding += offsets.end - offsets.start;
        self.activity.delivered = true;
        Claim {
            rewind_count: self.rewind_count,
            start: offsets.start,
            end: offsets.end,
            needs_ack: true,
        }
    }

    /// A claim to nothing, from which to make others.
    pub(super) fn empty_claim(&self, needs_ack: bool) -> Claim {
        let Self { rewind_count, delivered, .. } = *self;
        Claim { rewind_count, start: delivered, end: delivered, needs_ack }
    }

    /// Hands out `offsets`, and counts them as acknowledged.
    #[inline]
    pub(crate) fn deliver_acknowledged(&mut self, offsets: Range<i64>) -> Claim {
        let claim = self.deliver(offsets);
        self.ack(claim);
        Claim { needs_ack: false, ..claim }
    }

    /// Moves the position over offsets that hold nothing to deliver.
    #[inline]
    pub(crate) fn pass(&mut self, to: i64) {
        if to > self.delivered {
            let from = std::mem::replace(&mut self.delivered, to);
            self.mark(from..to);
            let start = if self.hidden.end == from { self.hidden.start } else { from };
            self.hidden = start..to;
        }
    }

    #[inline]
    pub(crate) fn ack(&mut self, claim: Claim) {
        let live = self.release(claim);
        self.mark(live);
    }

    pub(crate) fn ack_through(&mut self, offset: i64) {
        self.activity.acknowledged = true;
        self.mark(self.floor..self.delivered.min(offset.saturating_add(1)));
    }

    /// Takes a claim back unacknowledged, and gives what was still live of it.
    #[inline]
    pub(crate) fn release(&mut self, claim: Claim) -> Range<i64> {
        self.outstanding -= claim.end - claim.start;
        debug_assert!(self.outstanding >= 0, "a claim is released only once");
        self.activity.acknowledged = true;
        self.live(claim)
    }

    /// The part of `claim` that is not void.
    #[inline]
    pub(crate) fn live(&self, claim: Claim) -> Range<i64> {
        if claim.rewind_count == self.rewind_count {
            return claim.start..claim.end;
        }

        let cut = self.cuts.iter().find(|&&(rewind_count, _)| rewind_count > claim.rewind_count);
        claim.start..cut.map_or(claim.end, |&(_, cut)| cut.min(claim.end))
    }

    /// Gives true if this is the first claim to be abandoned since `take_abandoned`.
    pub(crate) fn abandon(&mut self, claim: Claim) -> bool {
        let live = self.release(claim);
        if live.is_empty() {
            return false;
        }
        let was_empty = self.abandoned.is_empty();
        match self.abandoned.last_mut() {
            Some(last) if last.end == live.start => last.end = live.end,
            _ => self.abandoned.push(live),
        }
        was_empty
    }

    /// The first abandoned offset that has not been acknowledged some other way since.
    pub(crate) fn take_abandoned(&mut self) -> Option<i64> {
        let floor = self.floor;
        self.abandoned.drain(..).filter(|run| run.end > floor).map(|run| run.start.max(floor)).min()
    }

    /// The next offset to deliver.
    #[inline]
    pub(crate) fn position(&self) -> Option<i64> {
        self.started.then_some(self.delivered)
    }

    pub(crate) fn committable(&self) -> Option<OffsetAndEpoch> {
        self.started.then(|| self.with_epoch(self.floor))
    }

    /// What to commit now: the floor, unless more has been committed already. The floor falls when
    /// a record that needed no answer is retried.
    pub(crate) fn commit_point(&mut self) -> Option<OffsetAndEpoch> {
        self.committed = Some(self.at_least_committed(self.committable()?));
        self.committed
    }

    fn at_least_committed(&self, at: OffsetAndEpoch) -> OffsetAndEpoch {
        self.committed.filter(|committed| committed.offset > at.offset).unwrap_or(at)
    }

    /// The place after the hidden offsets that follow `offset`, if delivery has just passed some.
    pub(crate) fn past_hidden(&self, offset: i64) -> Option<OffsetAndEpoch> {
        self.hidden.contains(&offset).then(|| self.with_epoch(self.hidden.end))
    }

    /// The position, less the hidden offsets just before it.
    pub(crate) fn end_of_records(&self) -> i64 {
        if self.hidden.end == self.delivered { self.hidden.start } else { self.delivered }
    }

    /// Whether `claim` is so old that it may be void without `live` showing that. To deliver its records
    /// again would then repeat them, which only a transaction cannot allow.
    pub(crate) fn is_too_old(&self, claim: Claim) -> bool {
        claim.rewind_count < self.oldest_tracked_rewind
    }

    /// Where the floor would be if `claims` were acknowledged, unless that leaves some of them above it.
    pub(crate) fn floor_after(&self, claims: &[Claim]) -> Result<OffsetAndEpoch, CommitBlocker> {
        if claims
            .iter()
            .any(|&claim| self.is_too_old(claim) || self.live(claim) != (claim.start..claim.end))
        {
            return Err(CommitBlocker::WentBack);
        }
        let claimed = claims.iter().map(|claim| (claim.start, claim.end));
        let mut runs: Vec<_> =
            self.acked_above_floor.iter().map(|(a, b)| (*a, *b)).chain(claimed).collect();
        runs.sort_unstable();
        let rise = |floor: i64, (start, end)| if start <= floor { floor.max(end) } else { floor };
        let floor = runs.into_iter().fold(self.floor, rise);
        let is_whole = claims.iter().all(|claim| claim.end <= floor);
        if !is_whole {
            return Err(CommitBlocker::Unacknowledged(floor));
        }
        Ok(self.at_least_committed(self.with_epoch(floor)))
    }

    /// `offset` with the leader epoch of the record before it, as a commit or a fetch quotes it.
    pub(crate) fn with_epoch(&self, offset: i64) -> OffsetAndEpoch {
        OffsetAndEpoch {
            offset,
            epoch: self
                .epochs
                .iter()
                .rfind(|&&(from, _)| from < offset)
                .and_then(|&(_, epoch)| epoch),
        }
    }

    pub(crate) fn take_activity(&mut self) -> Activity {
        std::mem::take(&mut self.activity)
    }

    /// The offset that holds commits back, if the application may still acknowledge it.
    pub(crate) fn oldest_outstanding(&self) -> Option<i64> {
        (!self.is_drained()).then_some(self.floor)
    }

    /// Whether waiting could raise the floor no further.
    #[inline]
    pub(crate) fn is_drained(&self) -> bool {
        self.outstanding == 0 || self.floor == self.delivered
    }

    #[inline]
    fn mark(&mut self, run: Range<i64>) {
        if run.start == self.floor && self.acked_above_floor.is_empty() {
            self.floor = run.end.max(self.floor);
        } else if !run.is_empty() {
            self.mark_out_of_order(run);
        }
    }

    fn mark_out_of_order(&mut self, mut run: Range<i64>) {
        while let Some((&start, &end)) = self.acked_above_floor.range(run.start..=run.end).next() {
            self.acked_above_floor.remove(&start);
            run.end = run.end.max(end);
        }
        match self.acked_above_floor.range_mut(..run.start).next_back() {
            Some((_, end)) if *end >= run.start => *end = run.end.max(*end),
            _ if run.start <= self.floor => self.floor = run.end.max(self.floor),
            _ => {
                self.acked_above_floor.insert(run.start, run.end);
            }
        }
        while let Some(first) =
            self.acked_above_floor.first_entry().filter(|first| *first.key() <= self.floor)
        {
            self.floor = first.remove().max(self.floor);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn at(offset: i64) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.restart(Some(OffsetAndEpoch::at(offset)));
        ledger
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// The model keeps a flag for each delivered offset, and for each claim the offsets that
        /// no rewind has taken from it.
        #[test]
        fn the_floor_is_the_first_offset_not_acknowledged(steps in vec((0..10u8, 0..100usize), 0..120)) {
            let mut ledger = at(0);
            let mut acked = Vec::<bool>::new();
            let mut claims = Vec::<(Claim, Range<usize>)>::new();
            for (step, number) in steps {
                let floor = acked.iter().take_while(|&&acked| acked).count();
                match step {
                    0..4 => {
                        acked.extend([true].repeat(number % 2));
                        let run = acked.len()..acked.len() + 1 + number % 3;
                        acked.resize(run.end, false);
                        claims.push((ledger.deliver(run.start as i64..run.end as i64), run));
                    }
                    4..8 if !claims.is_empty() => {
                        let (claim, run) = claims.swap_remove(number % claims.len());
                        run.for_each(|offset| acked[offset] = true);
                        ledger.ack(claim);
                    }
                    8 => {
                        let to = floor + number % (acked.len() - floor + 1);
                        acked.truncate(to);
                        claims.iter_mut().for_each(|(_, run)| run.end = run.end.min(to));
                        ledger.rewind(to as i64);
                    }
                    _ => {
                        acked.iter_mut().take(number % 20 + 1).for_each(|acked| *acked = true);
                        ledger.ack_through((number % 20) as i64);
                    }
                }
                let floor = acked.iter().take_while(|&&acked| acked).count() as i64;
                prop_assert_eq!((ledger.floor, ledger.delivered), (floor, acked.len() as i64));
            }
        }
    }

    #[test]
    fn an_acknowledgement_from_before_a_seek_does_nothing() {
        let mut ledger = at(0);
        let old = ledger.deliver(0..5);
        ledger.restart(Some(OffsetAndEpoch::at(0)));
        ledger.deliver(0..5);
        ledger.ack(old);
        assert_eq!(ledger.committable(), Some(OffsetAndEpoch::at(0)));
    }

    #[test]
    fn an_acknowledged_message_can_still_be_retried_after_later_ones_were() {
        let mut ledger = at(0);
        let early = ledger.deliver(0..3);
        ledger.ack(early);
        for retried in [5, 7, 8] {
            ledger.pass(10);
            ledger.rewind(retried);
        }
        assert_eq!(ledger.live(early), 0..3);
    }

    #[test]
    fn a_commit_carries_the_epoch_of_the_batch_before_it() {
        let mut ledger = at(10);
        ledger.note_epochs(&[(10, Some(1)), (12, Some(4))]);
        let epochs = [10, 11, 12, 13].map(|offset| ledger.with_epoch(offset).epoch);
        assert_eq!(epochs, [None, Some(1), Some(1), Some(4)]);
    }

    #[test]
    fn a_dropped_claim_is_reported_unless_it_was_acknowledged_through() {
        let mut ledger = at(0);
        let claims = [ledger.deliver(0..1), ledger.deliver(1..2)];
        assert_eq!(claims.map(|claim| ledger.abandon(claim)), [true, false]);
        assert!(ledger.is_drained());
        ledger.ack_through(0);
        assert_eq!(ledger.take_abandoned(), Some(1));
    }

    #[test]
    fn a_void_claim_stays_void_however_often_the_ledger_goes_back() {
        let mut ledger = Ledger::default();
        ledger.restart(Some(OffsetAndEpoch::at(20)));
        let first = ledger.deliver(20..30);
        let late = ledger.deliver(30..40);
        assert_eq!(ledger.floor_after(&[late]), Err(CommitBlocker::Unacknowledged(20)));
        assert_eq!(ledger.floor_after(&[late, first]), Ok(OffsetAndEpoch::at(40)));
        for offsets in [20..50, 50..60, 60..70, 70..80] {
            ledger.rewind(offsets.start);
            let again = ledger.deliver(offsets);
            ledger.ack(again);
            assert_eq!(ledger.floor_after(&[late]), Err(CommitBlocker::WentBack));
        }
    }
}
