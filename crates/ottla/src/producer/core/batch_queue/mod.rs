//! One partition's batches, from sealed to settled: their order, numbers, retries and doubt.
//!
//! ```text
//!  InJob ──▶ Queued ──▶ InFlight ──▶ Written, or failed
//!    ▲         ▲───retry───┤
//!    └──────too large, ────┘
//!        or invalid records
//! ```
//!
//! The rules that keep a confirmed record in the log once and in order:
//!
//! - A batch is numbered when it is first sent, and a sequence is never reused within an epoch.
//! - A batch is *in doubt* once an attempt may have been appended. Only success clears that, and
//!   a batch in doubt is never sent under another number.
//! - Giving up on a numbered batch *breaks* the sequence. Once nothing is in flight, batches in
//!   doubt fail, the epoch rises, and the rest are numbered again from 0.
//! - A broker with no state for a producer accepts any sequence, so a second batch goes in flight
//!   only after this leader has recently accepted one.
//! - The halves of a split batch share its sequences and its doubt. If the whole was appended, the
//!   broker finds the first half out of order, which breaks the sequence.
//! - A batch that loses its invalid records no longer fills its sequences, which breaks the
//!   sequence too. So a batch in doubt is never rebuilt.
//! - In a transaction only the coordinator raises the epoch, so a break lasts until it has.

#[cfg(test)]
mod tests;
mod values;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

pub(crate) use values::{
    BatchAction, BatchId, NextStep, Outcome, QueueSettings, QueuedBatch, Sequence,
};

use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, WriteOutcome};
use crate::producer::buffer::RecordError;
use crate::rpc::init_producer_id::ProducerIdAndEpoch;
use crate::types::NodeId;

/// A broker recognises a resend among a producer's last five batches.
const MAX_IN_FLIGHT: usize = 5;
/// For how long an accepted batch shows that the leader has state for this producer.
const PRODUCER_STATE_LASTS: Duration = Duration::from_secs(60);
/// A search for invalid records ends when it has found this many in a row. The topic then most
/// likely refuses them all, and finding each one would take two requests.
const MAX_REJECTED_IN_A_ROW: u32 = 16;

enum State<B> {
    /// It is being compressed, split or rebuilt.
    InJob,
    Queued(B),
    InFlight(B),
    /// Kept while an earlier batch is unsettled, because it counts towards the window.
    Written,
}

struct Entry<B> {
    id: BatchId,
    state: State<B>,
    sequence: Option<i32>,
    attempts: u32,
    in_doubt: bool,
}

impl<B> Entry<B> {
    fn is_written(&self) -> bool {
        matches!(self.state, State::Written)
    }
}

pub(super) struct BatchQueue<B> {
    settings: QueueSettings,
    queue: VecDeque<Entry<B>>,
    actions: VecDeque<BatchAction<B>>,
    ids_issued: u64,
    /// The epoch is this partition's own: brokers keep producer state for each partition.
    producer: Option<ProducerIdAndEpoch>,
    /// A producer id whose epochs this partition has used up.
    spent_id: Option<i64>,
    next_sequence: i32,
    is_broken: bool,
    /// It has not been added to the open transaction, or there is none.
    is_outside_transaction: bool,
    leader: Option<NodeId>,
    /// Where attempts are in flight, and how many. Some may be of batches that have expired.
    in_flight: Option<(NodeId, usize)>,
    /// Until when the leader is sure to have state for this producer, and so to keep batches in order.
    may_pipeline_until: Option<Instant>,
    /// After invalid records, batches go one at a time: those behind a rejected one are sent in vain.
    one_at_a_time_until: Option<Instant>,
    backoff: Backoff,
    retry_at: Option<Instant>,
    last_error: Option<Error>,
    /// How many invalid records a search has found since a batch was last appended.
    rejected_in_a_row: u32,
}

impl<B: QueuedBatch> BatchQueue<B> {
    pub(super) fn new(settings: QueueSettings, backoff: Backoff) -> Self {
        Self {
            settings,
            queue: VecDeque::new(),
            actions: VecDeque::new(),
            ids_issued: 0,
            producer: None,
            spent_id: None,
            next_sequence: 0,
            is_broken: false,
            is_outside_transaction: settings.transactional,
            leader: None,
            in_flight: None,
            may_pipeline_until: None,
            one_at_a_time_until: None,
            backoff,
            retry_at: None,
            last_error: None,
            rejected_in_a_row: 0,
        }
    }

    /// Queues a batch, or with `None` keeps its place while a job has it.
    pub(super) fn on_sealed(&mut self, batch: Option<B>) -> BatchId {
        let entry = self.entry(batch.map_or(State::InJob, State::Queued), None);
        let id = entry.id;
        // A producer may have thousands of partitions, most with one batch at a time.
        self.queue.reserve_exact(usize::from(self.queue.is_empty()));
        self.queue.push_back(entry);
        id
    }

    /// Puts what a job made of a batch in its place. The pieces share its sequence range and its
    /// doubt.
    pub(super) fn on_job_done(&mut self, id: BatchId, pieces: Vec<B>) {
        let Some(index) = self.index_of(id) else { return };
        let Some(Entry { mut sequence, in_doubt, .. }) = self.queue.remove(index) else { return };
        self.is_broken |= pieces.is_empty() && sequence.is_some();
        for (index, piece) in (index..).zip(pieces) {
            let next = sequence.map(|first| advance(first, piece.count()));
            let entry = Entry { in_doubt, ..self.entry(State::Queued(piece), sequence) };
            self.queue.insert(index, entry);
            sequence = next;
        }
    }

    pub(super) fn on_leader(&mut self, leader: Option<NodeId>) {
        if std::mem::replace(&mut self.leader, leader) != leader {
            self.may_pipeline_until = None;
            self.retry_at = None;
            self.backoff.reset();
        }
    }

    /// The topic was deleted and created again, so its log knows nothing of this producer.
    pub(super) fn on_recreated(&mut self) {
        self.is_broken = self.producer.is_some();
    }

    /// It goes on under a new producer id, once nothing is in flight. That is also what follows the
    /// last epoch of an id.
    pub(super) fn give_up_producer_id(&mut self) {
        if let Some(producer) = &mut self.producer {
            producer.epoch = i16::MAX;
            self.is_broken = true;
        }
    }

    /// Takes up `offered` if it needs a producer id. Gives false if it still needs one.
    pub(super) fn on_producer_id(&mut self, offered: Option<ProducerIdAndEpoch>) -> bool {
        if self.producer.is_none() {
            self.producer = offered.filter(|offered| Some(offered.id) != self.spent_id);
        }
        self.producer.is_some() || !self.settings.idempotent
    }

    /// In a transaction: what it may send under now, if it may. Gives false if it may not.
    pub(super) fn on_admitted(&mut self, producer: Option<ProducerIdAndEpoch>) -> bool {
        if producer.is_some() && producer != self.producer {
            self.producer = producer;
            self.is_broken = false;
            self.next_sequence = 0;
            self.may_pipeline_until = None;
            self.last_error = None;
            self.retry_at = None;
        }
        self.is_outside_transaction = producer.is_none();
        !self.is_outside_transaction
    }

    /// The producer id and epoch under which its sequence is broken.
    pub(super) fn epoch_with_gap(&self) -> Option<ProducerIdAndEpoch> {
        self.producer.filter(|_| self.is_broken)
    }

    pub(super) fn on_outcome(&mut self, now: Instant, id: BatchId, outcome: Outcome) {
        let Some((node, count)) = self.in_flight else { return };
        self.in_flight = if count > 1 { Some((node, count - 1)) } else { None };
        // The batch may have expired while it was in flight.
        let Some(index) = self.index_of(id) else { return };
        let State::InFlight(batch) =
            std::mem::replace(&mut self.queue[index].state, State::Written)
        else {
            return;
        };
        let is_oldest = self.queue.iter().take(index).all(Entry::is_written);
        let has_predecessor = !is_oldest && self.queue[index].sequence.is_some();
        // Only what the present leader says of the oldest batch shows how that leader is doing.
        let is_telling = is_oldest && Some(node) == self.leader;
        match outcome {
            Outcome::Appended(appended) => {
                if is_telling {
                    let may_pipeline =
                        !self.goes_alone(&batch) && self.one_at_a_time_until <= Some(now);
                    self.may_pipeline_until = may_pipeline.then(|| now + PRODUCER_STATE_LASTS);
                    self.last_error = None;
                    self.backoff.reset();
                }
                self.rejected_in_a_row = 0;
                self.actions.push_back(BatchAction::Settle(batch, Ok(appended)));
            }
            Outcome::Rejected { .. } if has_predecessor => self.defer(index, batch),
            Outcome::Rejected { error, records } => {
                self.one_at_a_time_until = Some(now + PRODUCER_STATE_LASTS);
                self.on_rejected(index, batch, error, records);
            }
            Outcome::Failed { next: NextStep::Split, in_doubt: false, .. }
                if has_predecessor && batch.count() == 1 =>
            {
                self.defer(index, batch);
            }
            Outcome::Failed { error, next, in_doubt } => {
                self.may_pipeline_until = None;
                let entry = &mut self.queue[index];
                entry.in_doubt |= in_doubt;
                if next == NextStep::Split && batch.count() > 1 {
                    entry.state = State::InJob;
                    self.actions.push_back(BatchAction::Split(id, batch));
                    return;
                }
                entry.state = State::Queued(batch);
                if next == NextStep::BumpEpoch && (!is_oldest || self.is_broken) {
                    // An earlier batch has failed, which is all that was wrong with this one.
                    entry.attempts -= 1;
                    return;
                }
                self.is_broken |= next == NextStep::BumpEpoch;
                let is_final = matches!(next, NextStep::Split | NextStep::GiveUp);
                if is_final || entry.attempts >= self.settings.attempts {
                    self.fail(index, error.clone());
                } else if is_telling {
                    self.retry_at = Some(now + self.backoff.after(error.broker_error()));
                }
                self.last_error = Some(error);
            }
        }
    }

    /// Queues a refused batch again, to be dealt with when it is the oldest. Failing one of its
    /// records now would break the sequence, and with it any earlier batch that is in doubt.
    fn defer(&mut self, index: usize, batch: B) {
        self.may_pipeline_until = None;
        let entry = &mut self.queue[index];
        entry.state = State::Queued(batch);
        entry.attempts -= 1;
    }

    fn on_rejected(&mut self, index: usize, batch: B, error: Error, records: Vec<RecordError>) {
        self.may_pipeline_until = None;
        self.last_error = Some(error.clone());
        let entry = &mut self.queue[index];
        let search_is_over = records.is_empty() && self.rejected_in_a_row >= MAX_REJECTED_IN_A_ROW;

        if batch.count() == 1 {
            self.rejected_in_a_row = self.rejected_in_a_row.saturating_add(1);
            entry.state = State::Queued(batch);
            self.fail(index, error);
        } else if entry.in_doubt || self.settings.stops_at_failure || search_is_over {
            entry.state = State::Queued(batch);
            self.fail(index, error.context("the record's batch was refused as a whole"));
        } else if records.is_empty() {
            entry.state = State::InJob;
            self.actions.push_back(BatchAction::Bisect(entry.id, batch));
        } else {
            entry.state = State::InJob;
            self.is_broken |= entry.sequence.is_some();
            self.actions.push_back(BatchAction::Rebuild(entry.id, batch, records));
        }
    }

    /// Fails the batches whose time is up. `why` gives the error.
    pub(super) fn on_tick(&mut self, now: Instant, why: impl Fn() -> Error) {
        self.retry_at.take_if(|at| *at <= now);
        while let Some((index, deadline)) = self.first_deadline()
            && deadline <= now
        {
            self.fail(index, why());
        }
    }

    /// Fails every batch that opened by `opened_by` and is not in a job. Those in flight are spared
    /// unless `in_flight_too`.
    pub(super) fn fail_opened_by(
        &mut self,
        opened_by: Instant,
        in_flight_too: bool,
        error: &Error,
    ) {
        self.fail_if(|batch| batch.opened() <= opened_by, in_flight_too, error);
    }

    /// Fails the queued batches that `is_doomed` picks, and with `in_flight_too` all those in flight.
    pub(super) fn fail_if(
        &mut self,
        is_doomed: impl Fn(&B) -> bool,
        in_flight_too: bool,
        error: &Error,
    ) {
        let must_fail = |entry: &Entry<B>| match &entry.state {
            State::Queued(batch) => is_doomed(batch),
            State::InFlight(_) => in_flight_too,
            State::InJob | State::Written => false,
        };
        while let Some(index) = self.queue.iter().position(must_fail) {
            self.fail(index, error.clone());
        }
    }

    pub(super) fn next_action(&mut self) -> Option<BatchAction<B>> {
        while self.queue.pop_front_if(|entry| entry.is_written()).is_some() {}
        if self.is_broken && self.in_flight.is_none() && !self.settings.transactional {
            self.bump_epoch();
        }
        let action = self.actions.pop_front();
        if action.is_none() {
            // A producer may have thousands of partitions, most of them idle.
            self.actions.shrink_to_fit();
            self.queue.shrink_to(self.queue.len() * 2);
        }
        action
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.first_deadline().map(|(_, deadline)| deadline).into_iter().chain(self.retry_at).min()
    }

    /// When its oldest batch opened.
    pub(super) fn oldest(&self) -> Option<Instant> {
        self.first_deadline().map(|(_, deadline)| deadline - self.settings.delivery_timeout)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    /// Its batches that wait to be sent.
    pub(super) fn queued(&self) -> impl Iterator<Item = &B> {
        self.queue.iter().filter_map(|entry| match &entry.state {
            State::Queued(batch) => Some(batch),
            _ => None,
        })
    }

    /// Whether it waits to send a batch again that has failed.
    pub(super) fn is_backing_off(&self) -> bool {
        self.retry_at.is_some()
    }

    pub(super) fn has_batches_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Whether it has to hear from a former leader before it can send to the new one.
    pub(super) fn awaits_former_leader(&self) -> bool {
        self.in_flight.is_some_and(|(node, _)| Some(node) != self.leader)
    }

    /// The batch that may be sent now.
    pub(super) fn ready(&self, now: Instant) -> Option<&B> {
        match &self.queue.get(self.sendable(now)?)?.state {
            State::Queued(batch) if self.in_flight.is_none() || !self.goes_alone(batch) => {
                Some(batch)
            }
            _ => None,
        }
    }

    /// Whether a batch that was sealed now could be sent at once.
    pub(super) fn wants_more(&self, now: Instant) -> bool {
        self.sendable(now) == Some(self.queue.len())
    }

    /// Gives the ready batch away to be split, if it has several records and has never been sent. A
    /// broker knows a batch that it has seen only by its exact sequences.
    pub(super) fn take_unsent(&mut self, now: Instant) -> Option<(BatchId, B)> {
        self.ready(now).filter(|batch| batch.count() > 1)?;
        let index = self.sendable(now)?;
        let entry = self
            .queue
            .get_mut(index)
            .filter(|e| e.sequence.is_none() && !e.in_doubt && e.attempts == 0)?;
        match std::mem::replace(&mut entry.state, State::InJob) {
            State::Queued(batch) => Some((entry.id, batch)),
            other => {
                entry.state = other;
                None
            }
        }
    }

    /// Puts the ready batch in flight, and gives it with its number.
    pub(super) fn dispatch(&mut self, now: Instant) -> Option<(BatchId, &mut B, Option<Sequence>)> {
        let batch = self.ready(now)?;
        let count = batch.count();
        let goes_alone = self.goes_alone(batch);
        let index = self.sendable(now)?;
        let leader = self.leader?;
        debug_assert!(
            self.in_flight.is_none_or(|(node, _)| node == leader),
            "one leader at a time"
        );
        let entry = &mut self.queue[index];
        if self.producer.is_some() && entry.sequence.is_none() {
            entry.sequence = Some(self.next_sequence);
            self.next_sequence = advance(self.next_sequence, count);
        }
        if goes_alone {
            self.may_pipeline_until = None;
        }
        self.in_flight = Some((leader, self.in_flight.map_or(1, |(_, count)| count + 1)));
        entry.attempts += 1;
        entry.state = match std::mem::replace(&mut entry.state, State::InJob) {
            State::Queued(batch) => State::InFlight(batch),
            other => other,
        };
        let State::InFlight(batch) = &mut entry.state else { return None };
        Some((entry.id, batch, self.producer.zip(entry.sequence)))
    }

    /// The place in the queue from which a batch may be sent now.
    fn sendable(&self, now: Instant) -> Option<usize> {
        let leader = self.leader?;
        let unblocked = match self.in_flight {
            None => self.retry_at.is_none_or(|at| at <= now),
            Some((node, _)) => {
                (self.settings.idempotent || self.settings.allow_reordering)
                    && node == leader
                    && self.may_pipeline_until.is_some_and(|until| now < until)
            }
        };
        let sent = |entry: &&Entry<B>| matches!(entry.state, State::InFlight(_) | State::Written);
        let index = self.queue.iter().take_while(sent).count();
        let numbered = self.producer.is_some() || !self.settings.idempotent;
        let in_window = index < MAX_IN_FLIGHT || !self.settings.idempotent;
        (unblocked && numbered && in_window && !self.is_broken && !self.is_outside_transaction)
            .then_some(index)
    }

    /// Whether the broker may forget this producer once it has the batch, and so could not keep
    /// later ones in order.
    fn goes_alone(&self, batch: &B) -> bool {
        self.settings.idempotent && batch.is_aged()
    }

    /// Mends a broken sequence, once nothing is in flight.
    fn bump_epoch(&mut self) {
        // A job will bring back pieces that have numbers under the old epoch.
        if self
            .queue
            .iter()
            .any(|entry| entry.sequence.is_some() && matches!(entry.state, State::InJob))
        {
            return;
        }
        // A batch that went after its written successor would be out of order.
        let last_written = self.queue.iter().rposition(Entry::is_written);
        for index in (0..self.queue.len()).rev() {
            if self.queue[index].in_doubt || Some(index) <= last_written {
                let error = Error::new(
                    ErrorKind::Refused,
                    "the batch cannot be sent again without the risk of a duplicate or a change of order",
                );
                self.fail(index, error.because(self.last_error.clone()));
            }
        }
        for entry in &mut self.queue {
            entry.sequence = None;
        }
        self.is_broken = false;
        self.next_sequence = 0;
        self.may_pipeline_until = None;
        // A leader accepts a higher epoch that starts at sequence 0, with no InitProducerId (KIP-360).
        if let Some(producer) = &mut self.producer {
            if producer.epoch < i16::MAX {
                producer.epoch += 1;
            } else {
                self.spent_id = Some(producer.id);
                self.producer = None;
            }
        }
    }

    fn fail(&mut self, index: usize, error: Error) {
        let Some(entry) = self.queue.remove(index) else { return };
        let (batch, in_doubt) = match entry.state {
            State::Queued(batch) => (batch, entry.in_doubt),
            State::InFlight(batch) => (batch, true),
            State::InJob | State::Written => return,
        };
        self.is_broken |= entry.sequence.is_some();
        let outcome = if in_doubt { WriteOutcome::Unknown } else { WriteOutcome::NotWritten };
        self.actions.push_back(BatchAction::Settle(batch, Err(error.with_write_outcome(outcome))));
    }

    /// Batches open in order, so the first that is present expires first.
    fn first_deadline(&self) -> Option<(usize, Instant)> {
        self.queue.iter().enumerate().find_map(|(index, entry)| match &entry.state {
            State::Queued(batch) | State::InFlight(batch) => {
                Some((index, batch.opened() + self.settings.delivery_timeout))
            }
            State::InJob | State::Written => None,
        })
    }

    fn entry(&mut self, state: State<B>, sequence: Option<i32>) -> Entry<B> {
        self.ids_issued += 1;
        Entry { id: BatchId(self.ids_issued), state, sequence, attempts: 0, in_doubt: false }
    }

    fn index_of(&self, id: BatchId) -> Option<usize> {
        self.queue.iter().position(|entry| entry.id == id)
    }
}

/// Sequences wrap from `i32::MAX` to 0.
fn advance(sequence: i32, records: u32) -> i32 {
    sequence.wrapping_add(records as i32) & i32::MAX
}
