//! Whose turn it is at one broker.
//!
//! Partitions with something to send stand in line. A request leaves once any of them is due,
//! and takes along as many of the others as fit, so that lingering batches share its cost.

use std::collections::{BTreeSet, VecDeque};

use super::slot::SlotId;

#[derive(Debug, Default)]
pub(super) struct Line {
    order: VecDeque<SlotId>,
    standing: BTreeSet<SlotId>,
    due: BTreeSet<SlotId>,
}

impl Line {
    /// A partition that is in line already keeps its place.
    pub(super) fn join(&mut self, id: SlotId, due: bool) {
        if self.standing.insert(id) {
            self.order.push_back(id);
        }
        if due {
            self.due.insert(id);
        }
    }

    /// Its place lapses when it reaches the front with nothing to send.
    pub(super) fn withdraw(&mut self, id: SlotId) {
        self.due.remove(&id);
    }

    pub(super) fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn due(&self) -> impl Iterator<Item = SlotId> {
        self.due.iter().copied()
    }

    pub(super) fn front(&self) -> Option<SlotId> {
        self.order.front().copied()
    }

    pub(super) fn advance(&mut self) {
        if let Some(id) = self.order.pop_front() {
            self.standing.remove(&id);
            self.due.remove(&id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lingering_partitions_keep_their_place_but_start_no_request() {
        let mut line = Line::default();
        line.join(SlotId(1), false);
        assert!(!line.is_due());
        line.join(SlotId(2), true);
        line.join(SlotId(1), false);
        for expected in [1, 2] {
            assert_eq!((line.is_due(), line.front()), (true, Some(SlotId(expected))));
            line.advance();
        }
        assert_eq!((line.is_due(), line.front()), (false, None));
    }
}
