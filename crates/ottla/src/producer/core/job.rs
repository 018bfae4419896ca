//! Work on batches that takes enough CPU to be done away from the producer's task.

use std::sync::Arc;

use super::batch_queue::BatchId;
use crate::producer::buffer::{
    Accumulator, BufferId, ProducerBatch, RecordError, TopicState, assign_partitions,
};

/// Less than this is worked on in place, since handing it to a thread would cost more.
const LIGHT_JOB: usize = 16 << 10;
/// About this much goes to one job, so that several cores can share a backlog.
const FULL_JOB: usize = 512 << 10;

/// A batch whose partition keeps its place while a job has it.
pub(crate) struct JobInput {
    pub(super) partition: BufferId,
    pub(super) id: BatchId,
    pub(super) batch: ProducerBatch,
}

/// What a job has made of one batch. With no pieces, its records have been failed.
pub(crate) struct JobOutput {
    pub(super) partition: BufferId,
    pub(super) id: BatchId,
    pub(super) pieces: Vec<ProducerBatch>,
}

pub(crate) enum Job {
    Compress(Vec<JobInput>),
    Halve(Box<JobInput>),
    /// Fail these records, and make a batch of the others.
    Rebuild(Box<JobInput>, Vec<RecordError>),
    /// Move the records of this topic's unassigned buffer to their partitions.
    AssignPartitions(Arc<TopicState>),
}

impl Job {
    /// Shares these batches out among as many jobs as they are worth.
    pub(super) fn compress_all(batches: Vec<JobInput>) -> Vec<Self> {
        let mut jobs = Vec::new();
        let mut group = Vec::new();
        let mut bytes = 0;
        for input in batches {
            bytes += input.batch.raw_len;
            group.push(input);
            if bytes >= FULL_JOB {
                jobs.push(Self::Compress(std::mem::take(&mut group)));
                bytes = 0;
            }
        }
        if !group.is_empty() {
            jobs.push(Self::Compress(group));
        }
        jobs
    }

    /// Whether it needs a thread of its own. The application's partitioner may take any time.
    pub(crate) fn is_heavy(&self) -> bool {
        let bytes: usize = self.inputs().iter().map(|input| input.batch.raw_len).sum();
        bytes > LIGHT_JOB || matches!(self, Self::AssignPartitions(_))
    }

    /// What to report if it dies. It has then dropped its batches, which fails their records.
    pub(crate) fn output_if_lost(&self) -> Vec<JobOutput> {
        let lost = |input: &JobInput| JobOutput {
            partition: input.partition,
            id: input.id,
            pieces: Vec::new(),
        };
        self.inputs().iter().map(lost).collect()
    }

    pub(crate) fn run(self, accumulator: &Accumulator) -> Vec<JobOutput> {
        match self {
            Self::Compress(inputs) => {
                let compress = |batch: ProducerBatch| {
                    vec![batch.compress(&accumulator.settings, &accumulator.runtime)]
                };
                inputs.into_iter().map(|input| input.map(compress)).collect()
            }
            Self::Halve(input) => vec![input.map(|batch| batch.split(accumulator))],
            Self::Rebuild(input, rejected) => {
                vec![input.map(|batch| Vec::from_iter(batch.without(rejected, accumulator)))]
            }
            Self::AssignPartitions(topic) => {
                assign_partitions(accumulator, &topic);
                Vec::new()
            }
        }
    }

    fn inputs(&self) -> &[JobInput] {
        match self {
            Self::Compress(inputs) => inputs,
            Self::Halve(input) | Self::Rebuild(input, _) => std::slice::from_ref(input),
            Self::AssignPartitions(_) => &[],
        }
    }
}

impl JobInput {
    fn map(self, work: impl FnOnce(ProducerBatch) -> Vec<ProducerBatch>) -> JobOutput {
        JobOutput { partition: self.partition, id: self.id, pieces: work(self.batch) }
    }
}
