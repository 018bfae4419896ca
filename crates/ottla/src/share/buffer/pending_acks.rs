//! The acknowledgements that one broker has yet to hear, as runs of offsets.

use std::time::Instant;

use super::locks::Locks;
use crate::rpc::share_acknowledge::{AcknowledgeType, AcknowledgementBatch, Acknowledgements};
use crate::rpc::share_fetch::TopicIdPartition;
use crate::types::Arrange;

#[derive(Default)]
pub(crate) struct PendingAcks {
    /// It counts share sessions. Locks end with the session that took them.
    pub(crate) session: u64,
    unsent: Acknowledgements,
    /// When the oldest of those was given.
    pub(crate) unsent_since: Option<Instant>,
    pub(crate) is_in_flight: bool,
    pub(crate) locks: Locks,
}

impl PendingAcks {
    pub(crate) fn add(
        &mut self,
        now: Instant,
        partition: TopicIdPartition,
        batch: AcknowledgementBatch,
    ) {
        append(self.unsent.entry(partition).or_default(), batch);
        self.unsent_since.get_or_insert(now);
    }

    /// The locks end with it.
    pub(crate) fn on_session_ended(&mut self) {
        self.session += 1;
        self.locks.clear();
    }

    /// Whether the broker has every acknowledgement that can still count.
    pub(crate) fn is_settled(&self) -> bool {
        self.unsent.is_empty() && !self.is_in_flight
    }

    /// A broker refuses batches that overlap or are out of order, so they are sorted, and the first
    /// acknowledgement of an offset stands.
    pub(crate) fn take(&mut self) -> Acknowledgements {
        self.unsent_since = None;
        let mut taken = std::mem::take(&mut self.unsent);
        for batches in taken.values_mut() {
            let mut given = std::mem::take(batches);
            given.arrange_by_key(|batch| batch.first_offset);
            for mut batch in given {
                if let Some(before) = batches.last() {
                    if before.last_offset >= batch.last_offset {
                        continue;
                    }
                    batch.first_offset = batch.first_offset.max(before.last_offset + 1);
                }
                append(batches, batch);
            }
        }
        taken
    }
}

/// Whether losing them would bring finished work back. A lost release costs nothing, since the
/// broker releases the record itself when its lock ends.
pub(crate) fn finishes_work(batches: &[AcknowledgementBatch]) -> bool {
    batches
        .iter()
        .any(|batch| matches!(batch.kind, AcknowledgeType::Accept | AcknowledgeType::Reject))
}

fn append(batches: &mut Vec<AcknowledgementBatch>, batch: AcknowledgementBatch) {
    if let Some(last) = batches.last_mut()
        && last.kind == batch.kind
        && last.last_offset.checked_add(1) == Some(batch.first_offset)
    {
        last.last_offset = batch.last_offset;
    } else {
        batches.push(batch);
    }
}

#[cfg(test)]
mod tests {
    use ottla_wire::Uuid;

    use super::AcknowledgeType::*;
    use super::*;

    #[test]
    fn acknowledgements_in_any_order_become_ascending_batches_without_overlap() {
        let partition = TopicIdPartition { topic_id: Uuid::nil(), partition: 0 };
        let mut pending = PendingAcks::default();
        for (offset, kind) in
            [(3, Accept), (1, Accept), (2, Accept), (2, Release), (4, Reject), (6, Reject)]
        {
            let batch = AcknowledgementBatch { first_offset: offset, last_offset: offset, kind };
            pending.add(Instant::now(), partition, batch);
        }
        let batches = pending.take().into_values().flatten();
        let batches: Vec<_> =
            batches.map(|batch| (batch.first_offset, batch.last_offset, batch.kind)).collect();
        assert_eq!(batches, [(1, 3, Accept), (4, 4, Reject), (6, 6, Reject)]);
    }
}
