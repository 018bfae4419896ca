//! Which of the connections to its leader each partition uses.
//!
//! A partition changes connection only while it has nothing in flight, since a batch could otherwise
//! overtake an earlier one. With acks=0 nobody knows what is in flight, so their number is then fixed.

use std::collections::BTreeSet;
use std::time::Instant;

use super::action::Action;
use super::broker_queue::InFlightRequest;
use super::connection_count::Confirmation;
use super::context::{ConnectionId, Context};
use super::state::State;
use crate::producer::buffer::BufferId;
use crate::producer::settings::Acks;
use crate::types::NodeId;

/// Moves the partition to the connection that it should use, if it can. Gives false if it must first
/// wait for its batches in flight, and so may send no more.
pub(super) fn settle_on_connection(state: &mut State, now: Instant, id: BufferId) -> bool {
    let acks = state.accumulator.settings.acks;
    let partition = &mut state.partitions[id];
    let Some(current) = partition.connection() else { return true };
    let count = match state.connection_counts.get_mut(&current.node) {
        Some(count) => {
            count.on_tick(now);
            count.get()
        }
        None => state.accumulator.settings.fixed_connections().unwrap_or(1),
    };
    let lane = match partition.lane {
        Some((leader, lane)) if leader == current.node || acks == Acks::None => lane,
        _ => {
            let given = state.lanes_given.entry(current.node).or_default();
            let lane = std::mem::replace(given, *given + 1);
            partition.lane = Some((current.node, lane));
            lane
        }
    };
    let wanted = lane % count;
    if wanted == current.index {
        return true;
    }
    if let Some(queue) = state.connections.get_mut(&current) {
        queue.ready.withdraw(id);
    }
    if partition.queue.has_batches_in_flight() {
        return false;
    }
    partition.connection_index = wanted;
    true
}

/// `request` has had its response.
pub(super) fn on_confirmed(
    state: &mut State,
    cx: Context<'_>,
    connection: ConnectionId,
    request: &InFlightRequest,
) {
    if state.accumulator.settings.fixed_connections().is_some() {
        return;
    }
    let is_throttled = cx.network.throttled_until(connection).is_some_and(|until| until > cx.now);
    let queue = &state.connections[&connection];
    let is_more_waiting = queue.ready.is_due() || state.out_of_room_at >= Some(request.sent_at);
    let sent = queue.in_flight.iter().chain([request]).flat_map(|request| &request.batches);
    let mut partitions = BTreeSet::new();
    for (id, _) in sent {
        partitions.insert(*id);
        if partitions.len() > 1 {
            break;
        }
    }
    let confirmation = Confirmation {
        bytes: request.bytes,
        has_backlog: queue.in_flight.len() > 1 && is_more_waiting && !is_throttled,
        partitions: partitions.len(),
    };
    let count = state.connection_counts.entry(connection.node).or_default();
    count.on_confirmed(cx.now, confirmation);
    if !count.is_opening() {
        return;
    }
    let further = (count.get()..2 * count.get()).map(|index| ConnectionId { index, ..connection });
    if further.clone().all(|id| cx.network.is_open(id)) {
        count.on_opened(cx.now);
        tracing::debug!(
            broker = connection.node.0,
            connections = count.get(),
            "trying more connections"
        );
    } else if let Some(broker) = state.snapshot.broker(connection.node) {
        state.actions.extend(further.map(|id| Action::Connect(id, broker.clone())));
    }
}

/// A connection to the broker has broken, or could not be opened. Gives true if further ones may
/// have been in use, whose partitions must then be updated.
pub(super) fn on_failure(state: &mut State, now: Instant, node: NodeId) -> bool {
    let Some(count) = state.connection_counts.get_mut(&node) else { return false };
    let had_several = count.get() > 1;
    count.on_failure(now);
    had_several
}
