//! Which partitions keyless records go to: not those of a slow leader (KIP-794), and for choice those
//! led from the producer's rack (KIP-1123). Senders get the result as a list, so it costs them nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::broker_queue::BrokerQueue;
use super::context::ConnectionId;
use super::state::State;
use crate::cluster::Topic;
use crate::types::NodeId;

/// A leader is slow if it takes this much longer over a request than twice what the best one takes. The
/// time that records queue is no measure, since the leader that gets them all would always lose.
const MARGIN: Duration = Duration::from_millis(100);
const REMEMBERED: Duration = Duration::from_secs(30);

/// Tells senders of a topic's partitions.
pub(super) fn publish(state: &State, name: &Arc<str>, topic: &Topic) {
    let settings = &state.accumulator.settings;
    let led_by = |is_wanted: &dyn Fn(NodeId) -> bool| -> Vec<i32> {
        let leaders = (0..).zip(&topic.partitions);
        leaders
            .filter(|(_, leader)| leader.node.is_some_and(is_wanted))
            .map(|(index, _)| index)
            .collect()
    };
    let keeps_up = |node| !state.slow_leaders.contains(&node);
    let rack = settings.rack.as_ref().filter(|_| !settings.spreads_each_record);
    let is_near = |node| rack.is_some() && state.snapshot.racks.get(&node) == rack;
    let choices: [&dyn Fn(NodeId) -> bool; 3] =
        [&|node| is_near(node) && keeps_up(node), &keeps_up, &|_| true];
    let partitions = choices.into_iter().map(led_by).find(|partitions| !partitions.is_empty());
    state.accumulator.routes.set_partitions(
        name,
        topic.partitions.len(),
        &partitions.unwrap_or_default(),
    );
}

pub(super) fn review_leaders(state: &mut State, now: Instant) {
    let settings = &state.accumulator.settings;
    if !settings.is_adaptive || settings.spreads_each_record {
        return;
    }
    set_slow_leaders(state, slow_leaders(state, now));
}

/// A leader gets records again once it has caught up, which shows whether it is still slow.
pub(super) fn on_response(state: &mut State, node: NodeId) {
    let is_busy =
        |(id, queue): (&ConnectionId, &BrokerQueue)| id.node == node && queue.has_records();
    if state.slow_leaders.contains(&node) && !state.connections.iter().any(is_busy) {
        let mut others = state.slow_leaders.clone();
        others.remove(&node);
        set_slow_leaders(state, others);
    }
}

fn set_slow_leaders(state: &mut State, slow: BTreeSet<NodeId>) {
    if slow != state.slow_leaders {
        tracing::debug!(?slow, "keyless records keep away from these brokers");
        state.slow_leaders = slow;
        for (name, topic) in &state.topics.by_name {
            publish(state, name, &topic.metadata);
        }
    }
}

fn slow_leaders(state: &State, now: Instant) -> BTreeSet<NodeId> {
    let mut times = BTreeMap::<NodeId, Duration>::new();
    let mut busy = BTreeSet::new();
    for (id, queue) in &state.connections {
        let last =
            queue.last_response.filter(|(at, _)| now < *at + REMEMBERED).map(|(_, took)| took);
        let current = queue.in_flight.front().map(|request| queue.time_on(request, now));
        let is_cut_off =
            queue.has_records() && (queue.connect_error.is_some() || queue.problem.is_some());
        let time = if is_cut_off { Duration::MAX } else { last.max(current).unwrap_or_default() };
        times.entry(id.node).and_modify(|longest| *longest = time.max(*longest)).or_insert(time);
        if queue.has_records() {
            busy.insert(id.node);
        }
    }
    busy.retain(|node| times[node] > MARGIN);
    if !busy.is_empty() {
        // A leader that has not been tried lately is taken to be fast, and so gets tried.
        let leaders = state.topics.by_name.values().flat_map(|topic| &topic.metadata.partitions);
        let best = leaders
            .filter_map(|leader| leader.node)
            .map(|node| times.get(&node).copied().unwrap_or_default())
            .min();
        let limit = best.unwrap_or_default().saturating_mul(2).saturating_add(MARGIN);
        busy.retain(|node| times[node] > limit);
    }
    busy.extend(unavailable_leaders(state, now));
    busy
}

/// Those that a record has waited for beyond `partitioner.availability.timeout.ms`.
fn unavailable_leaders(state: &State, now: Instant) -> Vec<NodeId> {
    let settings = &state.accumulator.settings;
    let Some(timeout) = settings.availability_timeout else { return Vec::new() };
    let is_overdue =
        |opened: Instant| now.saturating_duration_since(opened + settings.linger) > timeout;
    let overdue = state
        .partitions
        .busy()
        .filter(|partition| partition.queue.oldest().is_some_and(is_overdue));
    overdue.filter_map(|partition| partition.leader).collect()
}
