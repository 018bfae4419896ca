//! Telling aborted batches from the rest, under read_committed (KIP-98).

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ottla_wire::batch::{Attributes, BatchHeader};

/// It must see every batch of one response, in order.
#[derive(Debug, Clone, Default)]
pub(super) struct Aborted {
    /// The first offset and producer of each aborted transaction still ahead, the nearest last.
    ahead: Vec<(i64, i64)>,
    /// Producers that are inside an aborted transaction.
    inside: BTreeSet<i64>,
}

impl Aborted {
    /// Not every broker sorts the list.
    pub(super) fn new(mut transactions: Vec<(i64, i64)>) -> Self {
        transactions.sort_unstable_by_key(|&transaction| Reverse(transaction));
        Self { ahead: transactions, inside: BTreeSet::new() }
    }

    pub(super) fn hides(&mut self, batch: &BatchHeader) -> bool {
        while let Some((_, producer)) = self.ahead.pop_if(|(first, _)| *first < batch.next_offset())
        {
            self.inside.insert(producer);
        }
        batch.attributes.has(Attributes::TRANSACTIONAL) && self.inside.contains(&batch.producer_id)
    }

    /// A marker may end a transaction that wrote nothing here.
    pub(super) fn on_abort_marker(&mut self, batch: &BatchHeader) {
        self.inside.remove(&batch.producer_id);
    }
}
