//! Giving each assigned partition to the state of its leader.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::Uuid;

use super::action::Action;
use super::context::Context;
use super::session::BrokerState;
use crate::cluster::RefreshReason;
use crate::rpc::share_fetch::TopicIdPartition;
use crate::types::{Gather, NodeId, TopicPartition};

/// Gives the partitions that have no leader.
pub(super) fn route(
    assignment: &BTreeMap<Uuid, BTreeSet<i32>>,
    brokers: &mut BTreeMap<NodeId, BrokerState>,
    cx: &mut Context<'_>,
) -> Vec<TopicPartition> {
    let snapshot = cx.snapshot;
    let topics: BTreeMap<_, _> = snapshot
        .topics
        .iter()
        .filter_map(|(name, topic)| Some((topic.id?, (name, topic))))
        .gather();
    for broker in brokers.values_mut() {
        broker.partitions.clear();
    }
    cx.actions.push_back(Action::RefreshMissingTopics);

    let mut leaderless = Vec::new();
    for (&topic_id, indexes) in assignment {
        let Some(&(topic_name, topic)) = topics.get(&topic_id) else {
            // The coordinator has heard of a new or recreated topic before this client has.
            cx.actions.push_back(Action::RefreshAllTopics(RefreshReason::Missing));
            continue;
        };
        for &partition in indexes {
            let name = TopicPartition::sharing(topic_name, partition);
            match topic.leader(partition).node {
                Some(node) if snapshot.brokers.contains_key(&node) => {
                    let broker =
                        brokers.entry(node).or_insert_with(|| BrokerState::new(node, cx.runtime));
                    broker.partitions.insert(TopicIdPartition { topic_id, partition }, name);
                }
                _ => leaderless.push(name),
            }
        }
    }
    if !leaderless.is_empty() {
        let topics = leaderless.iter().map(|name| name.topic.clone()).collect();
        cx.actions.push_back(Action::RefreshMetadata(RefreshReason::NoLeader, topics));
    }
    for broker in brokers.values_mut() {
        if broker.partitions.is_empty() {
            broker.fetch_error = None;
        }
    }
    // A new leader knows nothing of the old one's locks, and will deliver those records again.
    let is_led_by = |id: TopicIdPartition, node: NodeId| {
        let leader =
            topics.get(&id.topic_id).and_then(|(_, topic)| topic.leader(id.partition).node);
        leader.is_none_or(|leader| leader == node)
    };
    cx.shared.acquired.retain(|(acquisition, _)| is_led_by(acquisition.id, acquisition.node));
    for (node, acks) in &mut cx.shared.acks {
        acks.locks.retain(|id, _| is_led_by(id.partition, *node));
    }
    leaderless
}
