//! The core as the task sees it: events in, actions and a deadline out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::{Action, Actions, LookupPurpose, OffsetResponse};
use super::context::Context;
use super::fetcher::Fetcher;
use super::log_ends::LogEnds;
use super::member::Member;
use super::offset_sync::OffsetSync;
use super::partitions::Partitions;
use super::state::State;
use super::topics::SubscribedTopics;
use super::watchdog::Watchdog;
use super::{departure, health, lookups, memory, metadata, rebalance, stall, txn_offsets};
use crate::cluster::{Broker, Snapshot};
use crate::consumer::buffer::{ConsumerBuffer, announce, assignment};
use crate::consumer::subscription::Subscription;
use crate::error::Result;
use crate::group::requests::AssignmentInputs;
use crate::group::{Outcome, Reconciler, RequestId};
use crate::rpc::fetch;
use crate::rpc::list_offsets::FoundOffsets;
use crate::rpc::metadata::ListedTopic;
use crate::runtime::Runtime;
use crate::types::{NodeId, Position};

/// After each event the caller must call [`advance`](Self::advance), carry out the actions, and then
/// wait for the next event or the deadline.
pub(crate) struct ConsumerCore {
    state: State,
    deadline: Option<Instant>,
}

impl ConsumerCore {
    pub(crate) fn new(
        cx: Context<'_>,
        buffer: Arc<ConsumerBuffer>,
        runtime: Arc<Runtime>,
        subscription: Subscription,
        snapshot: Arc<Snapshot>,
        metadata_max_age: Duration,
    ) -> Self {
        let settings = &buffer.settings;
        let stall_timeout = settings.stall_timeout.filter(|_| settings.keeps_offsets());
        let mut state = State {
            actions: Actions::new(),
            snapshot: Arc::default(),
            metadata_max_age,
            member: settings
                .group_id
                .clone()
                .map(|group| Member::new(group, buffer.clone(), runtime.clone())),
            topics: SubscribedTopics::new(cx.now, subscription, runtime.backoff()),
            partitions: Partitions::new(buffer.clone(), runtime.clone()),
            fetcher: Fetcher::default(),
            log_ends: LogEnds::new(cx.now),
            offsets: settings.keeps_offsets().then(|| OffsetSync::new(cx.now, settings, &runtime)),
            txn_requests: Vec::new(),
            reconciler: Reconciler::new(settings.group.revoke_timeout()),
            announced_as: None,
            rebalancing_since: None,
            watchdog: stall_timeout.map(|limit| Watchdog::new(cx.now, limit, buffer.is_member())),
            absence: None,
            stalled_work: None,
            closing: None,
            buffer,
            runtime,
        };
        // Partitions that were assigned by hand can be sought as soon as the consumer exists.
        metadata::on_snapshot(&mut state, cx.now, snapshot);
        rebalance::reconcile(&mut state, cx);
        Self { state, deadline: None }
    }

    /// Reads what the handles have asked for, and does all that can be done now.
    pub(crate) fn advance(&mut self, cx: Context<'_>) {
        let state = &mut self.state;
        read_mail(state, cx.now);
        let deadlines = [
            stall::watch_progress(state, cx.now),
            metadata::find_topics(state, cx.now),
            advance_group(state, cx),
            txn_offsets::reply(state, cx.now),
            advance_fetching(state, cx),
            state.reconciler.next_deadline(),
        ];
        publish_status(state, cx.now);
        let close_by = departure::finish_closing(state, cx);
        self.deadline = deadlines.into_iter().flatten().chain(close_by).min();
    }

    pub(crate) fn next_action(&mut self) -> Option<Action> {
        self.state.actions.pop_front()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(crate) fn on_metadata(&mut self, now: Instant, snapshot: Arc<Snapshot>) {
        metadata::on_snapshot(&mut self.state, now, snapshot);
    }

    pub(crate) fn on_topics_found(&mut self, now: Instant, result: Result<Vec<ListedTopic>>) {
        metadata::on_topics_found(&mut self.state, now, result);
    }

    pub(crate) fn on_connected(&mut self, now: Instant, node: NodeId, result: Result<()>) {
        self.state.fetcher.on_connected(now, node, result, &mut self.state.partitions);
    }

    pub(crate) fn on_fetch_response(
        &mut self,
        now: Instant,
        node: NodeId,
        result: Result<fetch::Response>,
    ) {
        let State { fetcher, partitions, actions, .. } = &mut self.state;
        fetcher.on_response(now, node, result, partitions, actions);
    }

    pub(crate) fn on_lookup_response(
        &mut self,
        now: Instant,
        purpose: LookupPurpose,
        result: Result<FoundOffsets>,
    ) {
        let state = &mut self.state;
        match purpose {
            LookupPurpose::LogEnds(leader) => {
                state.log_ends.on_response(leader, result, &mut state.actions)
            }
            LookupPurpose::Positions(tag) => {
                let has_started = lookups::on_response(now, tag, &result, &mut state.partitions);
                // Commit the resolved start now. Otherwise a restart would resolve `Latest` again, and
                // skip what was written in between.
                if let Some(offsets) = &mut state.offsets
                    && has_started
                    && state.buffer.settings.start != Position::Earliest
                {
                    offsets.commits.commit_now(now);
                }
            }
        }
    }

    pub(crate) fn on_coordinator_connected(&mut self, now: Instant, result: Result<Broker>) {
        if let Some(member) = &mut self.state.member {
            member.on_coordinator_connected(now, result, &mut self.state.actions);
        }
    }

    /// `inputs` are what an assignment rests on, if the request has made or checked one.
    pub(crate) fn on_membership_response(
        &mut self,
        now: Instant,
        id: RequestId,
        outcome: Outcome,
        inputs: Option<AssignmentInputs>,
    ) {
        let state = &mut self.state;
        if let Some(member) = &mut state.member {
            member.on_membership_response(now, id, outcome, inputs, &mut state.actions);
            member.review_assignment(&state.snapshot, &mut state.actions);
        }
    }

    pub(crate) fn on_offset_response(&mut self, now: Instant, response: &OffsetResponse) {
        if let Some(member) = &mut self.state.member {
            member.on_offset_response(now, response, &mut self.state.actions);
        }
        apply_offsets(&mut self.state, now, response);
    }

    pub(crate) fn on_store_response(&mut self, now: Instant, response: &OffsetResponse) {
        if let Some(offsets) = &mut self.state.offsets {
            offsets.is_store_busy = false;
        }
        apply_offsets(&mut self.state, now, response);
    }
}

fn read_mail(state: &mut State, now: Instant) {
    let mail = state.buffer.mailbox.take();
    // The demand for records changes with every fetch under streams, and while any partition is retrying.
    let is_retrying = state.partitions.owned.values().any(|partition| partition.is_retrying);
    if mail.queues_changed || is_retrying || state.buffer.is_divided() {
        state.partitions.follow_queues();
    }
    state.txn_requests.extend(mail.txn_offsets);
    if let Some(subscription) = assignment::take_new_subscription(&state.buffer) {
        metadata::on_subscription(state, now, subscription);
    }
    // These come last, so that none is missed that was asked for before a seek or a new assignment.
    if let Some(offsets) = &mut state.offsets {
        offsets.commits.on_requests(
            now,
            state.buffer.mailbox.take_commits(),
            &mut state.partitions,
        );
    }
    if let Some(closed_at) = mail.closed_at
        && state.closing.is_none()
    {
        departure::begin_closing(state, now, closed_at);
    }
}

/// Moves the assignment on, and sends the next request for the membership or for offsets.
fn advance_group(state: &mut State, cx: Context<'_>) -> Option<Instant> {
    loop {
        rebalance::reconcile(state, cx);
        // A partition that was withdrawn and then wanted again can start once it has gone.
        if std::mem::take(&mut state.partitions.has_released) && !state.buffer.is_member() {
            metadata::follow_subscription(state);
            continue;
        }
        departure::rejoin_if_recovered(state);
        rebalance::keep_time(state, cx.now);

        let State { offsets, member, partitions, snapshot, actions, buffer, .. } = state;
        let offsets = offsets.as_mut()?;
        if buffer.settings.has_store {
            let membership = member.as_ref().and_then(|member| member.membership.as_deref());
            offsets.send_to_store(cx.now, membership, partitions, snapshot, actions);
        }
        let of_member = member
            .as_mut()
            .and_then(|member| member.send(cx, offsets, partitions, snapshot, actions));
        let deadline = of_member.into_iter().chain(offsets.next_deadline(cx.now)).min();
        if !rebalance::follow_last_commit(state, cx.now) {
            return deadline;
        }
    }
}

fn advance_fetching(state: &mut State, cx: Context<'_>) -> Option<Instant> {
    let State { partitions, log_ends, fetcher, snapshot, actions, .. } = state;
    let next_retry = memory::review_retries(partitions, cx.now);
    memory::make_room(partitions);
    let next_log_ends = log_ends.send(cx.now, partitions, snapshot, actions);
    let next_fetch = fetcher.send(cx, partitions, snapshot, actions);
    [next_retry, Some(next_log_ends), next_fetch].into_iter().flatten().min()
}

fn publish_status(state: &mut State, now: Instant) {
    let has_all_topics = state.topics.is_complete(&state.snapshot);
    if !has_all_topics {
        state.actions.push_back(Action::RefreshMissingTopics);
    }
    let is_settled = has_all_topics
        && state.closing.is_none()
        && state.membership().is_none_or(|membership| membership.is_settled());
    announce::set_status(&state.buffer, is_settled, health::status(state, now));
}

fn apply_offsets(state: &mut State, now: Instant, response: &OffsetResponse) {
    let is_member = state.membership().is_some();
    if let Some(offsets) = &mut state.offsets {
        offsets.on_response(
            now,
            response,
            is_member,
            &mut state.partitions,
            &state.snapshot,
            &mut state.actions,
        );
    }
}
