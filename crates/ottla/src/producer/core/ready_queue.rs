//! The partitions that have something to send on one connection, in the order of their turns.
//!
//! A request leaves once any of them is due, and takes along as many of the others as fit, so that
//! lingering batches share its cost.

use std::collections::{HashSet, VecDeque};

use foldhash::fast::FixedState;

use crate::producer::buffer::BufferId;

#[derive(Debug, Default)]
pub(super) struct ReadyQueue {
    order: VecDeque<BufferId>,
    members: HashSet<BufferId, FixedState>,
    /// Its order is the same in each run, as a simulation needs.
    due: HashSet<BufferId, FixedState>,
}

impl ReadyQueue {
    /// A partition that is in the queue already keeps its place.
    pub(super) fn join(&mut self, id: BufferId, due: bool) {
        if self.members.insert(id) {
            self.order.push_back(id);
        }
        if due {
            self.due.insert(id);
        }
    }

    /// Its place lapses when it reaches the front with nothing to send.
    pub(super) fn withdraw(&mut self, id: BufferId) {
        self.due.remove(&id);
    }

    pub(super) fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn due(&self) -> impl Iterator<Item = BufferId> {
        self.due.iter().copied()
    }

    pub(super) fn front(&self) -> Option<BufferId> {
        self.order.front().copied()
    }

    pub(super) fn advance(&mut self) {
        if let Some(id) = self.order.pop_front() {
            self.members.remove(&id);
            self.due.remove(&id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lingering_partitions_keep_their_place_but_start_no_request() {
        let mut queue = ReadyQueue::default();
        queue.join(BufferId(1), false);
        assert!(!queue.is_due());
        queue.join(BufferId(2), true);
        queue.join(BufferId(1), false);
        for expected in [1, 2] {
            assert_eq!((queue.is_due(), queue.front()), (true, Some(BufferId(expected))));
            queue.advance();
        }
        assert_eq!((queue.is_due(), queue.front()), (false, None));
    }
}
