//! Filling a Produce request from the partitions that wait for one connection.
//!
//! Batches are sealed here, at the last moment, so that they grow for as long as their broker is busy.

use std::time::{Duration, Instant};

use ottla_wire::batch::{Attributes, HEADER_LEN};

use super::action::Action;
use super::batch_queue::BatchId;
use super::broker_queue::{InFlightRequest, size_for_link};
use super::context::{ConnectionId, Context};
use super::job::{Job, JobInput};
use super::lanes::settle_on_connection;
use super::state::State;
use super::update::{may_send, update_all};
use crate::net::LinkEstimate;
use crate::producer::buffer::BufferId;
use crate::rpc::produce::PartitionBatch;
use crate::types::Address;

/// A request is sent once this many partitions are ready, however little they hold.
const MANY_PARTITIONS: usize = 64;
/// For so long after a sender was held back, more records are likely to follow.
const BACKLOG_LASTS: Duration = Duration::from_secs(10);

/// What came of a partition's turn.
enum Turn {
    Sends(BatchId, PartitionBatch),
    Passes,
    DoesNotFit,
}

/// How much the next batch of a request may carry.
#[derive(Clone, Copy)]
enum Room {
    /// It is the first, and goes whatever its size if it cannot be cut down to this.
    First(usize),
    Left(usize),
}

/// A sender that was held back brings more records after the next response. The few that it left
/// behind can wait for those, rather than take a request of their own.
pub(super) fn awaits_more(state: &mut State, cx: Context<'_>, connection: ConnectionId) -> bool {
    let queue = &state.connections[&connection];
    let (Some(last), Some(out_of_room_at)) = (queue.in_flight.back(), state.out_of_room_at) else {
        return false;
    };
    // On a slow link, a sender on another thread may be refilling the window right now.
    let link = cx.network.link(connection);
    let is_slow = link.has_shown_limit() && cx.now < out_of_room_at + BACKLOG_LASTS;
    if out_of_room_at < last.sent_at && !is_slow {
        return false;
    }
    // Two requests keep a slow link or broker busy, so a third may as well be full.
    let is_link_busy = queue.in_flight.len() > 1 && is_slow;
    let worthwhile = if is_link_busy { size_for_link(&link) } else { last.bytes };
    let due: Vec<_> = queue.ready.due().take(MANY_PARTITIONS).collect();
    let mut bytes = 0;
    for &id in &due {
        if let Some(open) = state.seal_batches(id, |_| false) {
            bytes += open.len;
        }
        if bytes >= worthwhile || !state.partitions[id].queue.wants_more(cx.now) {
            return false;
        }
    }
    due.len() < MANY_PARTITIONS
}

/// The batches of the next request, which count as in flight from now on. There may be none.
pub(super) fn drain(
    state: &mut State,
    cx: Context<'_>,
    connection: ConnectionId,
    address: &Address,
    link: &LinkEstimate,
) -> Vec<PartitionBatch> {
    let settings = &state.accumulator.settings;
    let queue = &state.connections[&connection];
    // A batch that has yet to be compressed misses this request, and starts another. So it is
    // sealed early only along with one whose time has come, or each request would cause the next.
    let may_seal = settings.compression.codec().is_none()
        || queue.ready.due().any(|id| state.partitions[id].queue.ready(cx.now).is_none());
    let link_limit = size_for_link(link);
    let limit = link_limit.min(queue.size_for_settings(link, settings));

    let mut taken = Vec::new();
    let mut served = Vec::new();
    let mut used = 0;
    while let Some(id) = state.connections[&connection].ready.front() {
        let room = match used {
            0 => Room::First(link_limit),
            _ => Room::Left(limit.saturating_sub(used)),
        };
        match take_turn(state, cx.now, id, connection, room, may_seal) {
            Turn::DoesNotFit => break,
            Turn::Passes => {}
            Turn::Sends(batch_id, batch) => {
                used += HEADER_LEN + batch.body.len();
                taken.push(((id, batch_id), batch));
            }
        }
        state.connections.entry(connection).or_default().ready.advance();
        served.push(id);
    }

    // A request nests partitions under their topics.
    taken.sort_by(|(_, a), (_, b)| a.partition.cmp(&b.partition));
    let (ids, batches): (Vec<_>, Vec<_>) = taken.into_iter().unzip();
    if !batches.is_empty() {
        state.connections.entry(connection).or_default().in_flight.push_back(InFlightRequest {
            batches: ids,
            address: address.clone(),
            sent_at: cx.now,
            bytes: batches.iter().map(|batch| batch.body.len()).sum(),
        });
    }
    update_all(state, cx, served);
    batches
}

fn take_turn(
    state: &mut State,
    now: Instant,
    id: BufferId,
    connection: ConnectionId,
    room: Room,
    may_seal: bool,
) -> Turn {
    // Its place in the queue may date from an earlier transaction, or from an earlier leader.
    let is_transactional = state.accumulator.settings.is_transactional();
    let is_admitted =
        !is_transactional || (state.partitions.is_busy(id) && may_send(state, now, id));
    let is_settled = settle_on_connection(state, now, id);
    if !is_admitted || !is_settled || state.partitions[id].connection() != Some(connection) {
        return Turn::Passes;
    }
    let fits = |len: usize| match room {
        Room::First(_) => true,
        Room::Left(left) => HEADER_LEN + len <= left,
    };
    if may_seal
        && state.partitions[id].queue.wants_more(now)
        && state.seal_batches(id, |open| fits(open.len)).is_some()
    {
        return Turn::DoesNotFit;
    }

    let partition = &mut state.partitions[id];
    let Some(len) = partition.queue.ready(now).map(|batch| batch.body.len()) else {
        return Turn::Passes;
    };
    if !fits(len) {
        return Turn::DoesNotFit;
    }
    if let Room::First(link_limit) = room
        && len > link_limit
        && let Some((batch_id, batch)) = partition.queue.take_unsent(now)
    {
        state.connections.entry(connection).or_default().splitting = Some(id);
        let input = JobInput { partition: id, id: batch_id, batch };
        state.actions.push_back(Action::Run(Job::Halve(Box::new(input))));
        return Turn::DoesNotFit;
    }

    let Some((batch_id, batch, sequence)) = partition.queue.dispatch(now) else {
        return Turn::Passes;
    };
    batch.unconfirmed.on_sent(now);
    if batch.completion.mark_sent() {
        state.accumulator.runtime.stats.on_retry();
    } else {
        let waited = now.saturating_duration_since(batch.opened).as_micros() as u64;
        state.accumulator.runtime.stats.count(|counts| counts.pushed.queue_micros.add(waited));
    }
    let mut header = batch.header;
    if let Some((producer, base_sequence)) = sequence {
        header.producer_id = producer.id;
        header.producer_epoch = producer.epoch;
        header.base_sequence = base_sequence;
        if is_transactional {
            header.attributes.0 |= Attributes::TRANSACTIONAL;
        }
    }
    let body = batch.body.clone();
    let topic_id = partition.metadata.id;
    Turn::Sends(
        batch_id,
        PartitionBatch { partition: partition.name.clone(), topic_id, header, body },
    )
}
