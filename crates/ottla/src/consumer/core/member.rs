//! The consumer's dealings with its group: which request goes to the coordinator next, and who hears
//! of the response.

use std::sync::Arc;
use std::time::Instant;

use super::action::{Action, Actions, OffsetResponse};
use super::context::Context;
use super::coordinator::{CoordinatorState, RequestResult, failure_in};
use super::offset_sync::{Due, OffsetSync};
use super::partitions::Partitions;
use crate::cluster::{Broker, Snapshot};
use crate::consumer::buffer::{ConsumerBuffer, announce};
use crate::error::{Error, Result};
use crate::group::offsets::CommitOutcome;
use crate::group::requests::AssignmentInputs;
use crate::group::{
    ClassicGroupMember, ConsumerGroupMember, GroupProtocol, MemberSubscription, Membership,
    Outcome, RepeatedFailures, RequestId,
};
use crate::runtime::Runtime;
use crate::types::Assignment;

pub(super) struct Member {
    /// `None` until there is a subscription, and so for good if the consumer only keeps its offsets here.
    pub(super) membership: Option<Box<dyn Membership>>,
    pub(super) coordinator: CoordinatorState,
    group: Arc<str>,
    subscription: MemberSubscription,
    /// What the group's assignment rests on, if this member has made it.
    assignment_inputs: Option<AssignmentInputs>,
    last_request_was_for_offsets: bool,
    /// The partitions that the latest commit only renews. Their errors are no matter for the health.
    renewals: Assignment,
    /// These three are kept apart, since one kind of request may succeed while another never does.
    lookup_failures: RepeatedFailures,
    membership_failures: RepeatedFailures,
    offset_fetch_failures: RepeatedFailures,
    buffer: Arc<ConsumerBuffer>,
    runtime: Arc<Runtime>,
}

impl Member {
    pub(super) fn new(group: Arc<str>, buffer: Arc<ConsumerBuffer>, runtime: Arc<Runtime>) -> Self {
        Self {
            membership: None,
            coordinator: CoordinatorState::new(group.clone(), runtime.backoff()),
            group,
            subscription: MemberSubscription::default(),
            assignment_inputs: None,
            last_request_was_for_offsets: false,
            renewals: Assignment::new(),
            lookup_failures: RepeatedFailures::default(),
            membership_failures: RepeatedFailures::default(),
            offset_fetch_failures: RepeatedFailures::default(),
            buffer,
            runtime,
        }
    }

    pub(super) fn on_subscription(
        &mut self,
        subscription: MemberSubscription,
        actions: &mut Actions,
    ) {
        let has_changed = self.subscription != subscription;
        self.subscription = subscription;
        match &mut self.membership {
            Some(membership) if has_changed => {
                membership.on_subscription(self.subscription.clone())
            }
            Some(_) => {}
            None => self.join(self.buffer.settings.group.protocol(), actions),
        }
    }

    /// Starts a new membership. The old one must have left.
    pub(super) fn join(&mut self, protocol: GroupProtocol, actions: &mut Actions) {
        let settings = &self.buffer.settings.group;
        let subscription = self.subscription.clone();
        let backoff = self.runtime.backoff();
        self.membership = Some(if protocol == GroupProtocol::Classic {
            Box::new(ClassicGroupMember::new(settings, subscription, backoff))
        } else {
            // Under KIP-848 a member makes up its own id (KIP-1082).
            let member_id = format!("{:016x}{:016x}", self.runtime.random(), self.runtime.random());
            Box::new(ConsumerGroupMember::new(settings, member_id, subscription, backoff))
        });
        self.set_assignment_inputs(None, actions);
    }

    /// Whether it has left, and no response for that membership can still come.
    pub(super) fn is_out(&self) -> bool {
        !self.coordinator.is_busy
            && self.membership.as_ref().is_some_and(|membership| membership.has_left())
    }

    /// Sends the next request if the connection is free, and gives the moment at which to look again.
    pub(super) fn send(
        &mut self,
        cx: Context<'_>,
        offsets: &mut OffsetSync,
        partitions: &mut Partitions,
        snapshot: &Snapshot,
        actions: &mut Actions,
    ) -> Option<Instant> {
        let due =
            if self.buffer.settings.has_store { None } else { offsets.due(cx.now, partitions) };
        let is_in_group = self.membership.as_ref().is_some_and(|membership| !membership.has_left());
        self.coordinator.connect(cx, is_in_group || due.is_some(), actions);

        let must_not_join = self.membership.as_ref().is_some_and(|membership| {
            membership.identity().is_none()
                && !membership.is_leaving()
                && partitions.has_unheard_loss()
        });
        if self.coordinator.is_free() {
            let due = due.filter(|due| due.is_allowed(self.membership.as_deref()));
            let identity = self.membership.as_ref().and_then(|membership| membership.identity());
            // A request for offsets goes before a join, but two in a row do not go before a heartbeat.
            let is_turn_of_membership =
                std::mem::take(&mut self.last_request_was_for_offsets) || due.is_none();
            if is_turn_of_membership
                && !must_not_join
                && let Some(membership) = &mut self.membership
                && let Some((id, request)) = membership.next_request(cx.now, &|| partitions.names())
            {
                self.coordinator.send(Action::Membership(id, request), actions);
            } else if let Some(due) = due {
                if let Due::Commit(commit) = &due {
                    self.renewals.clone_from(&commit.renewals);
                }
                let request = offsets.begin(cx.now, due, partitions, snapshot);
                self.coordinator.send(Action::Offsets(identity, request), actions);
                self.last_request_was_for_offsets = true;
            }
        }
        let is_free = self.coordinator.is_free() && !must_not_join;
        let of_membership =
            self.membership.as_ref().and_then(|membership| membership.next_deadline(is_free));
        self.coordinator.next_deadline(cx.now).into_iter().chain(of_membership).min()
    }

    pub(super) fn on_coordinator_connected(
        &mut self,
        now: Instant,
        result: Result<Broker>,
        actions: &mut Actions,
    ) {
        match result {
            Ok(broker) => {
                self.coordinator.on_connected(broker);
                self.lookup_failures.on_success();
            }
            Err(error) => {
                let error = error.context(format_args!(
                    "cannot reach the coordinator of group {:?}",
                    self.group
                ));
                if error.needs_attention() {
                    announce::report(&self.buffer, error.clone());
                } else if let Some(error) = self.lookup_failures.on_failure(now, &error) {
                    announce::report(&self.buffer, error);
                }
                self.coordinator.on_result(now, Err(error), actions);
            }
        }
    }

    pub(super) fn on_membership_response(
        &mut self,
        now: Instant,
        id: RequestId,
        outcome: Outcome,
        inputs: Option<AssignmentInputs>,
        actions: &mut Actions,
    ) {
        self.log(&outcome);
        let mut result: RequestResult = Ok(None);
        match &outcome {
            // A join brings inputs only to a leader that is spared the assigning (KIP-814).
            Outcome::Joined(_, None) | Outcome::Assigned { .. } => {
                self.set_assignment_inputs(inputs, actions)
            }
            // Before Kafka 3.2 a static leader that returns is not told that it leads.
            Outcome::CoverageChecked { .. } if self.assignment_inputs.is_none() => {
                self.set_assignment_inputs(inputs, actions)
            }
            // A join alone is no success, since the sync after it may fail every time.
            Outcome::Synced { .. } | Outcome::Accepted | Outcome::HeartbeatAccepted { .. } => {
                self.membership_failures.on_success()
            }
            Outcome::Refused(broker_error, _) => {
                self.runtime.stats.on_error(&Error::from(*broker_error));
                result = Ok(Some(*broker_error));
            }
            Outcome::Failed(error) => result = Err(error.clone()),
            _ => {}
        }
        if let Some(error) = failure_in(&result)
            && let Some(error) = self.membership_failures.on_failure(now, &error)
        {
            announce::report(&self.buffer, self.explain(error));
        }
        self.coordinator.on_result(now, result, actions);
        if let Some(membership) = &mut self.membership {
            membership.on_outcome(now, id, outcome);
        }
    }

    /// Takes from the response what concerns the membership and the connection.
    pub(super) fn on_offset_response(
        &mut self,
        now: Instant,
        response: &OffsetResponse,
        actions: &mut Actions,
    ) {
        let result =
            response.partition_errors().map(|errors| errors.first().map(|(_, error)| *error));
        match (response, &result) {
            (OffsetResponse::Committed(_), Ok(Some(broker_error))) => {
                self.runtime.stats.on_error(&Error::from(*broker_error));
                if let Some(membership) = &mut self.membership {
                    membership.on_commit_error(*broker_error);
                }
            }
            (OffsetResponse::Committed(_), _) => {}
            (OffsetResponse::Fetched(_), _) => match failure_in(&result) {
                Some(error) => {
                    if let Some(error) = self.offset_fetch_failures.on_failure(now, &error) {
                        announce::report(&self.buffer, self.explain(error));
                    }
                }
                None => self.offset_fetch_failures.on_success(),
            },
        }
        self.coordinator.on_result(now, result, actions);
        if let OffsetResponse::Committed(CommitOutcome { results: Ok(results), .. }) = response
            && self.coordinator.is_connected()
        {
            let mut new_offsets = results.iter().filter(|(name, _)| !self.renewals.contains(name));
            self.coordinator.last_error =
                new_offsets.find_map(|(_, result)| result.err()).map(Error::from);
        }
    }

    /// The coordinator of a classic group knows nothing of topics. It is the leader that must start a
    /// rebalance when one gains partitions.
    pub(super) fn review_assignment(&mut self, snapshot: &Snapshot, actions: &mut Actions) {
        if let Some(membership) = &mut self.membership
            && membership.is_between_rebalances()
            && self.assignment_inputs.as_ref().is_some_and(|inputs| inputs.is_outdated(snapshot))
        {
            tracing::info!(
                group = &*self.group,
                "a topic's partitions have changed, so the group must rebalance"
            );
            membership.on_rejoin_needed("a topic's partitions have changed");
            self.set_assignment_inputs(None, actions);
        }
    }

    pub(super) fn explain(&self, error: Error) -> Error {
        error.context(format_args!("cannot take part in group {:?}", self.group))
    }

    fn set_assignment_inputs(&mut self, inputs: Option<AssignmentInputs>, actions: &mut Actions) {
        if inputs.is_some() || self.assignment_inputs.is_some() {
            let topics = inputs.as_ref().map(AssignmentInputs::topics).unwrap_or_default();
            actions.push_back(Action::WatchGroupTopics(topics));
        }
        self.assignment_inputs = inputs;
    }

    fn log(&self, outcome: &Outcome) {
        let group = &*self.group;
        let is_joining =
            self.membership.as_ref().is_some_and(|membership| membership.identity().is_none());
        match outcome {
            Outcome::Joined(generation, members) => tracing::info!(
                group,
                generation = generation.number,
                member = generation.member_id,
                strategy = generation.strategy.name(),
                leader = members.is_some(),
                "joined the group"
            ),
            Outcome::HeartbeatAccepted { epoch: epoch @ 1.., .. } if is_joining => {
                tracing::info!(group, epoch, "joined the group")
            }
            Outcome::Refused(broker_error, why) => {
                tracing::debug!(group, %broker_error, why, "the coordinator refused")
            }
            _ => {}
        }
    }
}
