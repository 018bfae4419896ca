//! Which partitions keyless records go to: not those of a slow leader (KIP-794), and for choice those
//! led from the producer's rack (KIP-1123). Senders get the result as a list, so it costs them nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::state::State;
use crate::cluster::Topic;
use crate::types::NodeId;

/// A leader is slow once a record has waited for it this much longer than twice the best one takes.
const MARGIN: Duration = Duration::from_millis(100);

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

/// A slow leader gets records again once it has caught up, which shows whether it is still slow.
pub(super) fn review_leaders(state: &mut State, cx: Context<'_>) {
    let settings = &state.accumulator.settings;
    if !settings.is_adaptive || settings.spreads_each_record {
        return;
    }
    let slow = slow_leaders(state, cx);
    if slow != state.slow_leaders {
        tracing::debug!(?slow, "keyless records keep away from these brokers");
        state.slow_leaders = slow;
        for (name, topic) in &state.topics.by_name {
            publish(state, name, &topic.metadata);
        }
    }
}

fn slow_leaders(state: &State, cx: Context<'_>) -> BTreeSet<NodeId> {
    let settings = &state.accumulator.settings;
    let mut waits = BTreeMap::<NodeId, Duration>::new();
    for partition in state.partitions.busy() {
        if let Some((leader, opened)) = partition.leader.zip(partition.queue.oldest()) {
            let longest = waits.entry(leader).or_default();
            *longest = cx.now.saturating_duration_since(opened + settings.linger).max(*longest);
        }
    }
    // A leader that nothing waits for would still take a round trip.
    let times = state.connections.keys().map(|&id| {
        waits.get(&id.node).copied().unwrap_or_default().max(cx.network.link(id).round_trip())
    });
    let limit = MARGIN + 2 * times.min().unwrap_or_default();
    let limit = settings.availability_timeout.map_or(limit, |timeout| timeout.min(limit));
    waits.into_iter().filter(|(_, wait)| *wait > limit).map(|(leader, _)| leader).collect()
}
