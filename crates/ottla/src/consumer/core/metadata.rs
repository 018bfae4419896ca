//! What new metadata, or a new subscription, sets off.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::action::Action;
use super::state::State;
use crate::cluster::{RefreshReason, Snapshot};
use crate::consumer::buffer::announce;
use crate::consumer::subscription::Subscription;
use crate::error::{Error, Result};
use crate::rpc::metadata::ListedTopic;
use crate::types::Gather;

pub(super) fn on_snapshot(state: &mut State, now: Instant, snapshot: Arc<Snapshot>) {
    let earlier_error = state.snapshot.last_error.as_ref().map(Error::kind);
    if let Some(error) = &snapshot.last_error
        && error.needs_attention()
        && earlier_error != Some(error.kind())
    {
        announce::report(&state.buffer, error.clone());
    }
    state.snapshot = snapshot;
    state.partitions.follow_metadata(&state.snapshot);
    review_topics(state, now);
    if let Some(member) = &mut state.member {
        member.review_assignment(&state.snapshot, &mut state.actions);
    }
}

pub(super) fn on_subscription(state: &mut State, now: Instant, subscription: Subscription) {
    state.topics.on_subscription(now, subscription, state.runtime.backoff());
    review_topics(state, now);
}

/// Tells the group what the consumer wants to read, or without a group takes all of that.
pub(super) fn follow_subscription(state: &mut State) {
    state.watch_topics();
    if state.closing.is_some() {
        return;
    }
    if let Some(member) = &mut state.member
        && state.buffer.subscribes
    {
        if let Some(subscription) = state.topics.for_group() {
            member.on_subscription(subscription, &mut state.actions);
        }
        return;
    }
    let owned = &state.partitions.owned;
    let mut target = state.topics.all_partitions(&state.snapshot, owned.keys());
    // A partition that was withdrawn has to be released before it can start afresh.
    target.retain(|name| owned.get(name).is_none_or(|partition| !partition.queue.is_withdrawn()));
    state.reconciler.on_target(target);
}

/// KIP-848 assigns topics by id, and may do so before this client has heard of them. A wanted topic
/// is named only from the metadata cache, so that its partitions start with the right id. Gives the
/// moment at which to look again.
pub(super) fn find_topics(state: &mut State, now: Instant) -> Option<Instant> {
    let mut unnamed = Vec::new();
    let mut list_interval = Some(state.metadata_max_age);
    if let Some(membership) = state.member.as_mut().and_then(|member| member.membership.as_mut()) {
        if membership.resolves_patterns() {
            list_interval = None;
        }
        let ids = membership.unnamed_topics();
        if !ids.is_empty() {
            let topics = state.snapshot.topics.iter();
            let names: BTreeMap<_, _> =
                topics.filter_map(|(name, topic)| Some((topic.id?, name))).gather();
            for id in ids {
                match names.get(&id) {
                    Some(&name) => membership.on_topic_name(id, name.clone()),
                    None => unnamed.push(id),
                }
            }
        }
    }
    if !unnamed.is_empty() {
        state.actions.push_back(Action::RefreshAllTopics(RefreshReason::Missing));
    }
    if !state.topics.is_pattern() {
        return None;
    }
    state.topics.search.send(now, list_interval, unnamed, &mut state.actions)
}

pub(super) fn on_topics_found(state: &mut State, now: Instant, result: Result<Vec<ListedTopic>>) {
    let was_failing = state.topics.search.last_error.is_some();
    let matches_internal = state.buffer.settings.matches_internal_topics;
    for (id, name) in state.topics.on_topics_found(now, result, matches_internal) {
        if let Some(membership) = state.membership_mut() {
            membership.on_topic_name(id, name);
        }
    }
    if let Some(error) = &state.topics.search.last_error
        && !was_failing
        && !error.is_retriable()
    {
        announce::report(&state.buffer, error.clone());
    }
    follow_subscription(state);
}

fn review_topics(state: &mut State, now: Instant) {
    for problem in state.topics.on_metadata(now, &state.snapshot) {
        announce::report(&state.buffer, problem);
    }
    state.partitions.note_origins(|topic| state.topics.origin(topic));
    follow_subscription(state);
}
