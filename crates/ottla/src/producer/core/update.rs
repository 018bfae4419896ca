//! Bringing one partition up to date: what it can take from its buffer, what has settled or expired,
//! whether it can send, and when to look at it again.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ottla_wire::batch::HEADER_LEN;

use super::action::Action;
use super::batch_queue::BatchAction;
use super::context::{ConnectionId, Context};
use super::health;
use super::job::{Job, JobInput};
use super::lanes::settle_on_connection;
use super::partitions::Partition;
use super::state::State;
use crate::cluster::{MISSING_GRACE, RefreshReason, Snapshot};
use crate::error::{Error, ErrorKind};
use crate::producer::buffer::{Accumulator, BufferId, OpenBatch, ProducerBatch};
use crate::rpc::produce::Appended;
use crate::types::TopicPartition;

pub(super) fn update_all(state: &mut State, cx: Context<'_>, ids: Vec<BufferId>) {
    for id in ids {
        update(state, cx, id);
    }
}

pub(super) fn update(state: &mut State, cx: Context<'_>, id: BufferId) {
    let has_leader = state.partitions[id].leader.is_some();
    let longest_open = longest_open(&state.accumulator, has_leader);
    let purged_through = state.purged_through;
    let mut open = state.seal_batches(id, |open| {
        cx.now >= open.opened + longest_open || Some(open.flush_number) <= purged_through
    });
    if let Some(flush_number) = purged_through {
        fail_purged(state, id, flush_number);
    }
    expire(state, cx, id);
    settle(state, cx.now, id);
    if let Some(error) = abortable_error(state, id).or_else(|| state.accumulator.halted_by()) {
        state.seal_batches(id, |_| true);
        state.partitions[id].queue.fail_if(|_| true, false, &error);
        open = None;
        settle(state, cx.now, id);
    }

    let is_busy = open.is_some() || !state.partitions[id].queue.is_idle();
    let lacks_producer_id = is_busy && !may_send(state, cx.now, id);
    let is_stalled = lacks_producer_id || (is_busy && !has_leader);
    if state.partitions.set_status(id, is_busy, is_stalled) && !has_leader {
        state.refresh_topic_of(id, RefreshReason::NoLeader);
    }

    let lingers_until = open.and_then(|open| lingers_until(&state.accumulator, cx.now, id, open));
    let is_settled = settle_on_connection(state, cx.now, id);
    let partition = &state.partitions[id];
    if is_settled && let Some(connection) = partition.connection() {
        // The leader is dialled while the producer id is on its way.
        if lacks_producer_id && let Some(leader) = state.snapshot.broker(connection.node) {
            state.actions.push_back(Action::Connect(connection, leader));
        }
        let ready = &mut state.connections.entry(connection).or_default().ready;
        if partition.queue.ready(cx.now).is_some() {
            ready.join(id, true);
        } else if open.is_some() && partition.queue.wants_more(cx.now) {
            ready.join(id, lingers_until.is_none());
        } else {
            ready.withdraw(id);
        }
    }

    let must_seal_at = open.map(|open| open.opened + longest_open);
    let timers = [lingers_until, must_seal_at, partition.queue.next_deadline()];
    state.partitions.set_timer(id, timers.into_iter().flatten().min());
}

/// Until when an open batch waits for more records, if it still does. A flush ends its linger, and so
/// does a sender that waits for the memory that it holds.
fn lingers_until(
    accumulator: &Accumulator,
    now: Instant,
    id: BufferId,
    open: OpenBatch,
) -> Option<Instant> {
    let until = open.opened + accumulator.settings.linger;
    let is_flushed = open.flush_number < accumulator.incomplete.flush_number();
    if is_flushed || until <= now || accumulator.is_room_wanted(id) { None } else { Some(until) }
}

/// Records share their batch's deadline, so a batch that cannot leave must not stay open long.
/// It is well past the linger, at which batches are sealed together and so share a request.
///
/// One that has a leader gets longer. A broker may take seconds to go round thousands of
/// partitions, and would never catch up if their batches were cut short meanwhile.
pub(super) fn longest_open(accumulator: &Accumulator, has_leader: bool) -> Duration {
    let share = accumulator.delivery_timeout / 20;
    let share = if has_leader { share } else { share.min(Duration::from_secs(1)) };
    (accumulator.settings.linger + share).min(accumulator.delivery_timeout)
}

/// For a partition that holds records. Gives false if they lack a producer id or a place in the
/// transaction, and then requests that.
pub(super) fn may_send(state: &mut State, now: Instant, id: BufferId) -> bool {
    let partition = &mut state.partitions[id];
    if !state.accumulator.settings.is_transactional() {
        let has_id = partition.queue.on_producer_id(state.producer_id.current);
        if !has_id {
            state.producer_id.request_new_id(&mut state.actions);
        }
        return has_id;
    }
    // A partition without a leader may not exist, and AddPartitionsToTxn adds all or none.
    let producer = match partition.leader {
        Some(_) => state.accumulator.txn_state().admit(now, &partition.name),
        None => None,
    };
    if producer.is_none() && state.accumulator.txn_state().partitions_to_add().is_some() {
        state.producer_id.request_add_partitions(&mut state.actions);
    }
    partition.queue.on_admitted(producer)
}

/// Why the open transaction can only abort, if so. A gap in this partition's sequence is a reason.
fn abortable_error(state: &State, id: BufferId) -> Option<Error> {
    if !state.accumulator.settings.is_transactional() {
        return None;
    }
    let Partition { name, queue, .. } = &state.partitions[id];
    let has_gap =
        queue.epoch_with_gap().is_some_and(|under| state.accumulator.txn_state().on_gap(under));
    if has_gap && !queue.is_idle() {
        let message = format!("{name} cannot go on under this producer epoch");
        let error = Error::new(ErrorKind::Connection, message).about(name);
        state.accumulator.fail_transaction(&error.because(queue.last_error().cloned()));
    }
    state.accumulator.txn_state().abortable_error().cloned()
}

/// Fails the queued batches whose flush number is `through` or lower.
fn fail_purged(state: &mut State, id: BufferId, through: u64) {
    let is_purged = |batch: &ProducerBatch| batch.completion.flush_number() <= through;
    let queue = &mut state.partitions[id].queue;
    let to_compress = |input: &mut JobInput| input.partition == id && is_purged(&input.batch);
    // A batch that has just been sealed is the last in the list, which may be long.
    while let Some(input) = state.to_compress.pop_if(to_compress) {
        queue.on_job_done(input.id, vec![input.batch]);
    }
    if queue.queued().any(is_purged) {
        queue.fail_if(is_purged, false, &purged());
    }
}

pub(super) fn purged() -> Error {
    Error::new(ErrorKind::Purged, "the application purged the record")
}

/// Fails the batches that are past the delivery timeout, and those for a topic that cannot be used.
fn expire(state: &mut State, cx: Context<'_>, id: BufferId) {
    let partition = &state.partitions[id];
    let is_overdue = partition.queue.next_deadline().is_some_and(|deadline| deadline <= cx.now);
    let cause = if is_overdue { Some(health::why_late(state, cx, partition)) } else { None };
    let problem = topic_problem(&state.snapshot, cx.now, partition);

    let timeout = state.accumulator.delivery_timeout;
    let partition = &mut state.partitions[id];
    partition.queue.on_tick(cx.now, || {
        Error::timed_out("confirm the record", timeout, "delivery.timeout.ms")
            .because(cause.clone())
    });
    if let Some(error) = problem
        && let Some(described_at) = state.snapshot.described_at.get(partition.name.topic())
        && let Some(opened_by) = final_if_opened_by(&state.accumulator, &error, *described_at)
    {
        let had_batches = !partition.queue.is_idle();
        partition.queue.fail_opened_by(opened_by, false, &error);
        if had_batches {
            state.refresh_topic_of(id, RefreshReason::Missing);
        }
    }
}

/// Why a partition cannot be written to, if waiting is not likely to help.
fn topic_problem(snapshot: &Snapshot, now: Instant, partition: &Partition) -> Option<Error> {
    let topic = partition.name.topic();
    if let Some(problem) = partition.metadata.problem(topic, now) {
        return Some(problem);
    }
    let count = partition.metadata.partitions.len();
    if count == 0 || (partition.name.partition as usize) < count || snapshot.last_error.is_some() {
        return None;
    }
    let message = format!("topic {topic:?} has no such partition: it has {count}");
    Some(Error::new(ErrorKind::UnknownTopic, message))
}

/// The latest moment at which a batch may have opened, for `problem` to be final for it. The topic
/// may have been put right since a broker last `reported` that, and brokers lag behind one another.
pub(super) fn final_if_opened_by(
    accumulator: &Accumulator,
    problem: &Error,
    reported: Instant,
) -> Option<Instant> {
    let grace = match problem.kind() {
        ErrorKind::UnknownTopic => accumulator.settings.missing_topic_wait.max(MISSING_GRACE),
        _ => Duration::from_millis(500),
    };
    reported.checked_sub(grace)
}

/// Carries out what the partition's queue has decided about its batches.
fn settle(state: &mut State, now: Instant, id: BufferId) {
    let accumulator = &state.accumulator;
    let partition = &mut state.partitions[id];
    let input = |batch_id, batch| Box::new(JobInput { partition: id, id: batch_id, batch });
    while let Some(action) = partition.queue.next_action() {
        let job = match action {
            BatchAction::Settle(batch, Ok(appended)) => {
                confirm(accumulator, partition, now, batch, appended);
                continue;
            }
            BatchAction::Settle(batch, Err(error)) => {
                fail(accumulator, partition, batch, error);
                continue;
            }
            BatchAction::Split(batch_id, batch) => {
                shrink_later_batches(accumulator, &partition.name, &batch);
                Job::Halve(input(batch_id, batch))
            }
            BatchAction::Bisect(batch_id, batch) => Job::Halve(input(batch_id, batch)),
            BatchAction::Rebuild(batch_id, batch, mut rejected) => {
                partition.buffer.count(|counts| counts.on_failed(rejected.len() as u64));
                for record in &mut rejected {
                    record.error =
                        cannot_write(&partition.name, record.error.clone()).not_written();
                }
                Job::Rebuild(input(batch_id, batch), rejected)
            }
        };
        state.actions.push_back(Action::Run(job));
    }
}

fn confirm(
    accumulator: &Accumulator,
    partition: &Partition,
    now: Instant,
    batch: ProducerBatch,
    appended: Appended,
) {
    let records = batch.header.count as u64;
    let bytes = (HEADER_LEN + batch.body.len()) as u64;
    accumulator.runtime.stats.count(|counts| {
        counts.records_written += records;
        counts.batch_bytes.add(bytes);
    });
    partition.buffer.count(|counts| counts.on_written(records, bytes));
    let ready_at = batch.opened + accumulator.settings.linger;
    batch.unconfirmed.confirm(now, now.saturating_duration_since(ready_at));
    batch.completion.settle(Ok(appended));
}

fn fail(accumulator: &Accumulator, partition: &Partition, batch: ProducerBatch, error: Error) {
    let error = cannot_write(&partition.name, error);
    partition.buffer.count(|counts| counts.on_failed(batch.header.count as u64));
    // The transaction must know first, since settling the batch may let its commit go ahead.
    if accumulator.settings.is_transactional() {
        if let Some(under) = partition.queue.epoch_with_gap() {
            accumulator.txn_state().on_gap(under);
        }
        accumulator.fail_transaction(&error);
    } else if accumulator.settings.is_gapless
        // As in librdkafka, the guarantee does not cover records that have expired.
        && !matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Purged)
    {
        accumulator.halt(&error);
    }
    batch.completion.settle(Err(error));
}

/// Makes the topic's later batches half the size of one that it has found too large.
fn shrink_later_batches(
    accumulator: &Accumulator,
    name: &TopicPartition,
    too_large: &ProducerBatch,
) {
    let bytes = too_large.body.len();
    tracing::info!(partition = %name, bytes, "splitting a batch that is too large for its topic");
    if let Some(route) = accumulator.routes.get(name.topic()) {
        route.topic.batch_limit.fetch_min(too_large.raw_len / 2, Ordering::Relaxed);
    }
}

/// Fails what a partition holds. Batches in flight are spared unless `in_flight_too`.
pub(super) fn fail_partition(
    state: &mut State,
    cx: Context<'_>,
    id: BufferId,
    in_flight_too: bool,
    error: &Error,
) {
    state.seal_batches(id, |_| true);
    let queue = &mut state.partitions[id].queue;
    for input in state.to_compress.extract_if(.., |input| input.partition == id) {
        queue.on_job_done(input.id, vec![input.batch]);
    }
    queue.fail_opened_by(cx.now, in_flight_too, error);
    update(state, cx, id);
}

/// Fails what waits for a broker that this client cannot work with.
pub(super) fn fail_waiting_for(
    state: &mut State,
    cx: Context<'_>,
    connection: ConnectionId,
    error: &Error,
) {
    for id in state.partitions.busy_ids() {
        if state.partitions[id].connection() == Some(connection) {
            fail_partition(state, cx, id, false, error);
        }
    }
}

fn cannot_write(partition: &TopicPartition, error: Error) -> Error {
    error.context(format_args!("cannot write to {partition}")).about(partition)
}
