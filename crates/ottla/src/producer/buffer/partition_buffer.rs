//! Where records gather for one partition: an open batch, and the full ones behind it.
//!
//! Memory and completions are got and released outside its lock, so no other lock is taken under it.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use ottla_wire::batch::{Attributes, BatchWriter, NewRecord, SharedValue};
use parking_lot::Mutex;

use super::backlog::Unconfirmed;
use super::buffer_id::BufferId;
use super::delivery::{Completion, PlaceInBatch, stopped};
use crate::error::Error;
use crate::producer::report::KeptRecords;
use crate::runtime::Charge;
use crate::stats::TopicMetrics;

/// About what a batch takes beside its body: its result, and its places in a queue and a request.
pub(crate) const BOOKKEEPING: usize = 768;

/// The headers of a record on its way into a batch.
pub(crate) trait HeaderList<'a>:
    ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone
{
}

impl<'a, H: ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone> HeaderList<'a> for H {}

/// A record on its way into a batch.
pub(crate) struct PendingRecord<'a, H> {
    pub(crate) encoded: NewRecord<'a, H>,
    /// The partition that the user chose.
    pub(crate) partition: Option<i32>,
    pub(crate) tag: u64,
    /// The value, if the batch may keep a reference to it in place of a copy.
    pub(crate) shared_value: Option<&'a Bytes>,
}

/// What a sender gets for a record that has been accepted: its place, or nothing.
pub(crate) trait Accepted {
    fn as_next_of(completion: &mut Completion) -> Self;
}

impl Accepted for PlaceInBatch {
    #[inline(always)]
    fn as_next_of(completion: &mut Completion) -> Self {
        completion.extend()
    }
}

impl Accepted for () {
    #[inline(always)]
    fn as_next_of(completion: &mut Completion) {
        completion.extend_unwatched();
    }
}

pub(crate) struct PartitionBuffer {
    pub(crate) id: BufferId,
    pub(crate) topic: Arc<str>,
    /// `None` for a topic's *unassigned* buffer, where records wait until its partitions are known.
    pub(crate) partition: Option<i32>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: Option<UnsealedBatch>,
    full: Vec<UnsealedBatch>,
    /// The next batch is likely to be as long as the last.
    last_len: usize,
    /// Set when an unassigned buffer has been emptied for the last time.
    retired: bool,
    counts: WriteCounts,
}

/// What has become of the records that have left a buffer.
#[derive(Default)]
pub(crate) struct WriteCounts {
    /// Sealed, and neither confirmed nor failed.
    pub(crate) records_sealed: u64,
    pub(crate) records_written: u64,
    pub(crate) records_failed: u64,
    pub(crate) batches_written: u64,
    pub(crate) bytes_written: u64,
}

impl WriteCounts {
    pub(crate) fn on_written(&mut self, records: u64, bytes: u64) {
        self.records_sealed = self.records_sealed.saturating_sub(records);
        self.records_written += records;
        self.batches_written += 1;
        self.bytes_written += bytes;
    }

    pub(crate) fn on_failed(&mut self, records: u64) {
        self.records_sealed = self.records_sealed.saturating_sub(records);
        self.records_failed += records;
    }
}

/// Encoded records, not yet compressed or numbered.
pub(crate) struct UnsealedBatch {
    pub(crate) memory: Memory,
    pub(crate) writer: BatchWriter,
    pub(crate) completion: Completion,
    pub(crate) opened: Instant,
    /// In an unassigned buffer, the partition that the user chose for each record.
    pub(crate) partitions: Vec<Option<i32>>,
    /// Each record's tag, up to the last that is not 0.
    pub(crate) tags: Vec<u64>,
    /// The values that it refers to, and their length together.
    pub(crate) shared_values: Vec<SharedValue>,
    shared_len: usize,
}

pub(crate) struct Memory {
    pub(crate) bytes: Vec<u8>,
    /// The length that has been charged for. Values that the batch only refers to take up part of it.
    pub(crate) capacity: usize,
    pub(crate) charge: Charge,
    pub(crate) unconfirmed: Unconfirmed,
}

/// What a sender has allocated for its next try. Whatever is left here, it releases.
#[derive(Default)]
pub(crate) struct Allocation {
    pub(crate) memory: Option<Memory>,
    pub(crate) opening: Option<(Completion, Instant)>,
}

pub(crate) enum AppendResult<A> {
    /// The record is in a batch that the task knows of.
    Added(A),
    /// The record is in a new batch, and `filled` says whether that closed an earlier one.
    Opened { delivery: A, filled: bool },
    /// The open batch needs a buffer of this many bytes.
    NeedsRoom(usize),
    /// A new batch is needed, with a buffer of `least` bytes, or better `likely`.
    NeedsBatch { least: usize, likely: usize },
    /// The topic's partitions are known now.
    Retired,
}

/// What the core needs to know of an open batch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct OpenBatch {
    pub(crate) opened: Instant,
    pub(crate) flush_number: u64,
    pub(crate) len: usize,
}

impl PartitionBuffer {
    pub(crate) fn new(id: BufferId, topic: Arc<str>, partition: Option<i32>) -> Arc<Self> {
        Arc::new(Self { id, topic, partition, state: Mutex::default() })
    }

    /// Appends to the open batch if that has room already, as it does for nearly every record.
    #[inline]
    pub(crate) fn try_append<'a, A: Accepted>(
        &self,
        record: &PendingRecord<'a, impl HeaderList<'a>>,
        limit: usize,
    ) -> Option<A> {
        let mut state = self.state.lock();
        let open = state.open.as_mut()?;
        let needed = open.len() + record.encoded.max_len();
        if needed > limit.min(open.memory.capacity) {
            return None;
        }
        Some(self.add(open, record))
    }

    /// Appends to the open batch if that stays within `limit` bytes, or else to a new one.
    pub(crate) fn append<'a, A: Accepted>(
        &self,
        record: &PendingRecord<'a, impl HeaderList<'a>>,
        limit: usize,
        allocation: &mut Allocation,
    ) -> AppendResult<A> {
        let mut state = self.state.lock();
        let len = record.encoded.max_len();
        if let Some(open) = &mut state.open
            && let needed = open.len() + len
            && needed <= limit
        {
            if needed > open.memory.capacity && !open.grow(needed, allocation) {
                return AppendResult::NeedsRoom(needed);
            }
            return AppendResult::Added(self.add(open, record));
        }
        if state.retired {
            return AppendResult::Retired;
        }
        let Some(mut batch) = UnsealedBatch::open(len, allocation) else {
            let last = state.open.as_ref().map_or(state.last_len, UnsealedBatch::len);
            return AppendResult::NeedsBatch { least: len, likely: last.max(len) };
        };
        let delivery = self.add(&mut batch, record);
        let full = state.open.replace(batch);
        let filled = full.is_some();
        state.full.extend(full);
        AppendResult::Opened { delivery, filled }
    }

    #[inline(always)]
    fn add<'a, A: Accepted>(
        &self,
        batch: &mut UnsealedBatch,
        record: &PendingRecord<'a, impl HeaderList<'a>>,
    ) -> A {
        if record.tag != 0 {
            batch.tag_next(record.tag);
        }
        match record.shared_value {
            // Records are read back from an unassigned buffer, so they must be whole there.
            Some(value) if self.partition.is_some() => batch.add_by_reference(record, value),
            _ => batch.writer.append(&mut batch.memory.bytes, &record.encoded),
        }
        prefetch(&mut batch.memory.bytes);
        if self.partition.is_none() {
            batch.partitions.push(record.partition);
        }
        A::as_next_of(&mut batch.completion)
    }

    /// Takes the full batches, oldest first, and the open one too if `seal` says so. Gives what
    /// is left open.
    pub(crate) fn take(
        &self,
        seal: impl FnOnce(OpenBatch) -> bool,
    ) -> (Vec<UnsealedBatch>, Option<OpenBatch>) {
        let mut state = self.state.lock();
        let mut taken = std::mem::take(&mut state.full);
        if let Some(sealed) = state.open.take_if(|open| seal(open.summary())) {
            state.last_len = sealed.len();
            taken.push(sealed);
        }
        (taken, state.open.as_ref().map(UnsealedBatch::summary))
    }

    /// Takes the batches that opened by `moment`, and none if there is no such moment.
    pub(crate) fn take_opened_by(&self, moment: Option<Instant>) -> Vec<UnsealedBatch> {
        let mut state = self.state.lock();
        let old = |batch: &mut UnsealedBatch| Some(batch.opened) <= moment;
        let mut taken: Vec<_> = state.full.extract_if(.., old).collect();
        taken.extend(state.open.take_if(old));
        taken
    }

    /// Fails batches that were taken from it and never sealed.
    pub(crate) fn fail(&self, batches: Vec<UnsealedBatch>, error: &Error) {
        for UnsealedBatch { memory, writer, completion, tags, .. } in batches {
            self.count(|counts| counts.records_failed += u64::from(writer.count()));
            if completion.needs_records() {
                completion.keep(KeptRecords {
                    topic: self.topic.clone(),
                    partition: self.partition,
                    header: writer.header(Attributes::default()),
                    body: memory.bytes.into(),
                    tags,
                    _charge: Some(memory.charge),
                });
            }
            completion.settle(Err(error.clone().not_written()));
        }
    }

    /// Fails all that it holds, because the producer's task has ended.
    pub(crate) fn fail_as_stopped(&self) {
        let (batches, _) = self.take(|_| true);
        if !batches.is_empty() {
            self.fail(batches, &stopped());
        }
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut WriteCounts)) {
        change(&mut self.state.lock().counts);
    }

    /// Adds its counts to those of its topic, unless it has never had a record.
    pub(crate) fn add_to(&self, topic: &mut TopicMetrics) {
        let state = self.state.lock();
        let unsealed = state.full.iter().chain(&state.open);
        let unsealed: u64 = unsealed.map(|batch| u64::from(batch.writer.count())).sum();
        let counts = &state.counts;
        let unconfirmed = unsealed + counts.records_sealed;
        let Some(partition) = self.partition else {
            topic.records_unassigned += unconfirmed;
            return;
        };
        if unconfirmed + counts.records_written + counts.records_failed > 0 {
            let metrics = topic.partitions.entry(partition).or_default();
            metrics.records_unconfirmed += unconfirmed;
            metrics.records_written += counts.records_written;
            metrics.records_failed += counts.records_failed;
            metrics.batches_written += counts.batches_written;
            metrics.bytes_written += counts.bytes_written;
        }
    }

    /// When its oldest batch opened.
    pub(crate) fn oldest(&self) -> Option<Instant> {
        let state = self.state.lock();
        state.full.first().or(state.open.as_ref()).map(|batch| batch.opened)
    }

    /// Closes the open batch to further records if it opened by `moment`.
    pub(crate) fn close_if_opened_by(&self, moment: Option<Instant>) {
        let mut state = self.state.lock();
        let old = state.open.take_if(|open| Some(open.opened) <= moment);
        state.full.extend(old);
    }

    /// Turns senders away for good, unless records are waiting.
    pub(crate) fn retire_if_empty(&self) -> bool {
        let mut state = self.state.lock();
        state.retired = state.open.is_none() && state.full.is_empty();
        state.retired
    }
}

impl UnsealedBatch {
    #[cold]
    fn open(len: usize, allocation: &mut Allocation) -> Option<Self> {
        allocation.opening.as_ref()?;
        let memory = allocation.memory.take_if(|memory| memory.capacity >= len)?;
        let (completion, opened) = allocation.opening.take()?;
        Some(Self {
            memory,
            writer: BatchWriter::default(),
            completion,
            opened,
            partitions: Vec::new(),
            tags: Vec::new(),
            shared_values: Vec::new(),
            shared_len: 0,
        })
    }

    /// Swaps its buffer for the supplied one, if that is large enough.
    #[cold]
    fn grow(&mut self, needed: usize, allocation: &mut Allocation) -> bool {
        let Some(larger) = allocation.memory.as_mut().filter(|memory| memory.capacity >= needed)
        else {
            return false;
        };
        larger.bytes.extend_from_slice(&self.memory.bytes);
        std::mem::swap(larger, &mut self.memory);
        true
    }

    /// The length of its body on the wire.
    #[inline]
    fn len(&self) -> usize {
        self.memory.bytes.len() + self.shared_len
    }

    #[inline(never)]
    fn add_by_reference<'a>(
        &mut self,
        record: &PendingRecord<'a, impl HeaderList<'a>>,
        value: &Bytes,
    ) {
        let at = self.writer.append_without_value(&mut self.memory.bytes, &record.encoded);
        self.shared_values.push(SharedValue { at, value: value.clone() });
        self.shared_len += value.len();
    }

    #[inline(never)]
    fn tag_next(&mut self, tag: u64) {
        self.tags.resize(self.writer.count() as usize, 0);
        self.tags.push(tag);
    }

    fn summary(&self) -> OpenBatch {
        OpenBatch {
            opened: self.opened,
            flush_number: self.completion.flush_number(),
            len: self.len(),
        }
    }
}

/// The next lock waits for a record's writes to reach the cache. Among a thousand open batches no
/// processor guesses where those will go, and saying so saves a quarter of the cost of a send.
#[inline(always)]
fn prefetch(body: &mut Vec<u8>) {
    cfg_select! {
        target_arch = "x86_64" => body.spare_capacity_mut().iter().step_by(64).skip(2).take(2).for_each(safe_arch::prefetch_t0),
        _ => _ = body,
    }
}
