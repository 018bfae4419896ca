//! What goes into a partition's queue of batches, and what comes out.

use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::producer::buffer::{ProducerBatch, RecordError};
use crate::rpc::init_producer_id::ProducerIdAndEpoch;
use crate::rpc::produce::Appended;

/// What the queue needs to know of a batch.
pub(crate) trait QueuedBatch {
    fn count(&self) -> u32;
    fn opened(&self) -> Instant;
    /// Whether its timestamps are so old that the broker may forget it at once.
    fn is_aged(&self) -> bool;
}

impl QueuedBatch for ProducerBatch {
    fn count(&self) -> u32 {
        self.header.count as u32
    }

    fn opened(&self) -> Instant {
        self.opened
    }

    fn is_aged(&self) -> bool {
        self.is_aged
    }
}

/// Names a batch within its partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BatchId(pub(super) u64);

#[derive(Debug, Clone, Copy)]
pub(crate) struct QueueSettings {
    pub(crate) idempotent: bool,
    pub(crate) transactional: bool,
    /// Whether one record that fails takes all later ones with it, so that there is no use in saving
    /// the rest of its batch. That holds in a transaction, and under `enable.gapless.guarantee`.
    pub(crate) stops_at_failure: bool,
    /// Without idempotence, whether a batch may be sent while an earlier one is in flight.
    pub(crate) allow_reordering: bool,
    pub(crate) attempts: u32,
    pub(crate) delivery_timeout: Duration,
}

/// A producer id and epoch, with the sequence of a batch's first record.
pub(crate) type Sequence = (ProducerIdAndEpoch, i32);

/// How one attempt ended.
#[derive(Debug, Clone)]
pub(crate) enum Outcome {
    Appended(Appended),
    Failed {
        error: Error,
        next: NextStep,
        /// Whether the broker may have appended the batch all the same.
        in_doubt: bool,
    },
    /// The batch was not appended, because it has invalid records. The broker may name none.
    Rejected {
        error: Error,
        records: Vec<RecordError>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum NextStep {
    /// Send the same bytes under the same sequence numbers.
    Retry,
    Split,
    /// The broker does not expect these sequence numbers. Start again from 0 under a new epoch.
    BumpEpoch,
    GiveUp,
}

pub(crate) enum BatchAction<B> {
    Settle(B, Result<Appended>),
    /// It is too large. Hand the halves back through `on_job_done`.
    Split(BatchId, B),
    /// It has an invalid record somewhere. Hand the halves back likewise.
    Bisect(BatchId, B),
    /// Fail these records, and hand back a batch of the others, if any are left.
    Rebuild(BatchId, B, Vec<RecordError>),
}
