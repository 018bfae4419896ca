//! Following the metadata: new topics and partitions, their leaders, and topics that are no longer
//! written to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::Action;
use super::batch_queue::{BatchQueue, QueueSettings};
use super::context::Context;
use super::job::Job;
use super::keyless;
use super::partitions::Partition;
use super::state::State;
use super::update::update;
use crate::cluster::{Snapshot, Topic};
use crate::producer::buffer::{BufferId, PartitionBuffer};
use crate::types::TopicPartition;

/// A topic is no longer watched once it has had no records for between one and two of these.
const IDLE: Duration = Duration::from_secs(300);

/// A batch has opened or filled in `buffer`, which the core may not have seen before.
pub(super) fn on_batch(state: &mut State, cx: Context<'_>, buffer: Arc<PartitionBuffer>) {
    let id = buffer.id;
    let name = &buffer.topic;
    let topic = state.topics.by_name.entry(name.clone()).or_default();
    let was_watched = topic.last_used.replace(cx.now).is_some();
    if !was_watched {
        state.actions.push_back(Action::Watch(name.clone()));
        state.topics.newly_watched.insert(name.clone());
        state.topics.sweep_at.get_or_insert(cx.now + IDLE);
    }
    let Some(index) = buffer.partition else {
        if topic.assigned != Some(id) {
            topic.unassigned = Some(buffer.clone());
            state.topics.unresolved.insert(name.clone());
        }
        // The producer id is requested along with the topic's metadata, not after it.
        let settings = &state.accumulator.settings;
        if settings.is_idempotent()
            && !settings.is_transactional()
            && state.producer_id.current.is_none()
        {
            state.producer_id.request_new_id(&mut state.actions);
        }
        assign_if_found(state, name);
        return;
    };
    if !state.partitions.contains(id) {
        topic.partitions.push(id);
        let metadata = topic.metadata.clone();
        add_partition(state, TopicPartition::sharing(name, index), buffer.clone(), metadata);
    }
    update(state, cx, id);
}

fn add_partition(
    state: &mut State,
    name: TopicPartition,
    buffer: Arc<PartitionBuffer>,
    metadata: Arc<Topic>,
) {
    let id = buffer.id;
    let accumulator = &state.accumulator;
    let settings = QueueSettings {
        idempotent: accumulator.settings.is_idempotent(),
        transactional: accumulator.settings.is_transactional(),
        stops_at_failure: accumulator.settings.is_transactional()
            || accumulator.settings.is_gapless,
        allow_reordering: accumulator.settings.allow_reordering,
        attempts: accumulator.runtime.retry.attempts,
        delivery_timeout: accumulator.delivery_timeout,
    };
    let queue = BatchQueue::new(settings, accumulator.runtime.backoff());
    state.partitions.insert(Partition::new(name, buffer, queue, metadata.clone()));
    follow_leader(state, id, &metadata);
}

pub(super) fn on_metadata(state: &mut State, cx: Context<'_>, snapshot: &Arc<Snapshot>) {
    let before = std::mem::replace(&mut state.snapshot, snapshot.clone());
    let brokers_changed = before.brokers != snapshot.brokers || before.racks != snapshot.racks;
    let mut changed = std::mem::take(&mut state.topics.newly_watched);
    if brokers_changed {
        changed.extend(snapshot.topics.keys().cloned());
    } else if !Arc::ptr_eq(&before, snapshot) {
        add_changed_topics(&before, snapshot, &mut changed);
    }
    for name in &changed {
        if let Some(metadata) = snapshot.topics.get(name)
            && let Some(topic) = state.topics.by_name.get_mut(name)
            && topic.last_used.is_some()
            && (brokers_changed || !Arc::ptr_eq(&topic.metadata, metadata))
        {
            topic.metadata = metadata.clone();
            let partitions = topic.partitions.clone();
            keyless::publish(state, name, metadata);
            assign_if_found(state, name);
            for id in partitions {
                follow_leader(state, id, metadata);
                if state.partitions.is_busy(id) {
                    update(state, cx, id);
                }
            }
        }
    }
}

/// Walks both snapshots in step, so that a topic that has not changed costs no lookup.
fn add_changed_topics(before: &Snapshot, after: &Snapshot, changed: &mut BTreeSet<Arc<str>>) {
    let mut before = before.topics.iter().peekable();
    for (name, topic) in &after.topics {
        let mut is_same = false;
        while !is_same
            && let Some((_, old)) =
                before.next_if(|(old_name, old)| Arc::ptr_eq(old, topic) || *old_name <= name)
        {
            is_same = Arc::ptr_eq(old, topic);
        }
        if !is_same {
            changed.insert(name.clone());
        }
    }
}

fn follow_leader(state: &mut State, id: BufferId, metadata: &Arc<Topic>) {
    let partition = &mut state.partitions[id];
    if partition.metadata.id.is_some() && partition.metadata.id != metadata.id {
        tracing::warn!(partition = %partition.name, "the topic was deleted and created again");
        partition.queue.on_recreated();
    }
    partition.metadata = metadata.clone();
    if let Some(old) = partition.connection()
        && let Some(old) = state.connections.get_mut(&old)
    {
        old.ready.withdraw(id);
    }
    // A leader that the metadata does not list among the brokers is down.
    let leader = metadata.leader(partition.name.partition).node;
    partition.leader = leader.filter(|node| state.snapshot.brokers.contains_key(node));
    partition.queue.on_leader(partition.leader);
    if let Some(leader) = partition.leader {
        state.accumulator.backlog.with(|windows| windows.on_leader(id, leader));
    }
}

/// Starts to move a topic's unassigned records, once its partitions are known.
fn assign_if_found(state: &mut State, name: &str) {
    if let Some(topic) = state.topics.by_name.get_mut(name)
        && !topic.metadata.partitions.is_empty()
        && let Some(buffer) = topic.unassigned.take()
    {
        topic.assigned = Some(buffer.id);
        state.topics.unresolved.remove(name);
        if let Some(route) = state.accumulator.routes.get(name) {
            state.actions.push_back(Action::Run(Job::AssignPartitions(route.topic.clone())));
        }
    }
}

/// Stops refreshing the topics that are no longer written to. Their sequence state stays.
pub(super) fn unwatch_idle_topics(state: &mut State, now: Instant) {
    let mut is_any_watched = false;
    for (name, topic) in &mut state.topics.by_name {
        let Some(last_used) = topic.last_used else { continue };
        let holds_records = topic.partitions.iter().any(|id| state.partitions.is_busy(*id))
            || topic.unassigned.as_ref().is_some_and(|buffer| buffer.oldest().is_some());
        if holds_records || now < last_used + IDLE {
            is_any_watched = true;
            continue;
        }
        state.actions.push_back(Action::Unwatch(name.clone()));
        topic.last_used = None;
        topic.metadata = Arc::default();
        // The topic may have more partitions by the time that it is used again.
        if topic.unassigned.is_none() {
            state.accumulator.routes.suspend(name);
        }
    }
    state.topics.sweep_at = is_any_watched.then(|| now + IDLE);
}
