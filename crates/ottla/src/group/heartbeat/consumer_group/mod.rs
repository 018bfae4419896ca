//! Membership of a consumer group under KIP-848: a [`Member`] that owns its partitions exclusively.
//!
//! ```text
//!  protocol check (only if it is Auto) ──────▶ Joining ──▶ Stable ──▶ Leaving ──▶ Left
//!      ▲                                                     │           │
//!      ├────────────────── the coordinator has forgotten it ─┘           │
//!      └────────────────── it was fenced or cut off, and is not closing ─┘
//! ```
//!
//! The consumer never reads a partition that the coordinator may have given to another member. So
//! a member that is fenced, or hears nothing for a session timeout, drops everything at once. It
//! leaves before it rejoins, since a coordinator that still knows it may refuse a second join.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_wire::Uuid;

use super::member::{JOIN_EPOCH, Member, State, is_same_on_wire};
use super::reconciliation::Reconciliation;
use crate::backoff::Backoff;
use crate::error::{BrokerError, ErrorAction};
use crate::group::assignment_wait::AssignmentWait;
use crate::group::membership::{AssignmentCheck, GroupHeartbeat, PartitionsById};
use crate::group::{
    Assignment, Change, GroupProtocol, GroupSettings, LeaveMode, MemberIdentity,
    MemberSubscription, Membership, Outcome, Request, RequestId,
};

/// The epoch with which a static member leaves, and has its partitions kept for one session.
const STATIC_LEAVE_EPOCH: i32 = -2;

/// The check, before each join, that nothing calls for the classic protocol.
#[derive(Debug, Clone, Copy, PartialEq)]
enum ProtocolCheck {
    /// The settings demand KIP-848.
    NotNeeded,
    Pending,
    Passed,
}

#[derive(Debug)]
pub(crate) struct ConsumerGroupMember {
    session_timeout: Duration,
    /// The limit on the interval that the coordinator sets.
    longest_interval: Duration,
    is_static: bool,

    member: Member,
    protocol_check: ProtocolCheck,
    subscription: MemberSubscription,
    /// Whether the coordinator has accepted a heartbeat with the present subscription.
    is_subscription_accepted: bool,
    /// False once the coordinator has refused the pattern. It is then told the matching topics.
    sends_pattern: bool,
    reconciliation: Reconciliation,
    assignment_wait: AssignmentWait,
    /// When the coordinator may remove the member, unless it accepts another heartbeat first.
    session_expires_at: Option<Instant>,
    /// Since when joins have been refused with UNRELEASED_INSTANCE_ID.
    unreleased_since: Option<Instant>,
    closing: Option<LeaveMode>,
    changes: VecDeque<Change>,
}

impl Membership for ConsumerGroupMember {
    fn identity(&self) -> Option<MemberIdentity> {
        let State::Stable { epoch } = self.member.state() else { return None };
        Some(MemberIdentity { member_id: self.member.id().to_owned(), epoch })
    }

    fn is_settled(&self) -> bool {
        self.member.is_stable() && self.assignment_wait.is_done() && self.reconciliation.is_done()
    }

    fn is_leaving(&self) -> bool {
        self.member.state() == State::Leaving && self.closing.is_some()
    }

    fn has_left(&self) -> bool {
        self.member.state() == State::Left
    }

    fn resolves_patterns(&self) -> bool {
        self.sends_pattern
    }

    fn unnamed_topics(&self) -> Vec<Uuid> {
        self.reconciliation.unnamed_topics(self.member.assignment())
    }

    fn on_topic_name(&mut self, id: Uuid, name: Arc<str>) {
        self.reconciliation.on_topic_name(id, name);
    }

    fn on_subscription(&mut self, mut subscription: MemberSubscription) {
        if !self.sends_pattern {
            subscription.pattern = None;
        }
        // A topic that has just been created changes nothing in the heartbeat, but the coordinator
        // has it to assign all the same.
        let has_new_topic = !subscription.found.is_subset(&self.subscription.found);
        if has_new_topic || !is_same_on_wire(&self.subscription, &subscription) {
            self.is_subscription_accepted = false;
            self.member.schedule.send_at_once();
            self.assignment_wait.restart();
        }
        self.subscription = subscription;
        self.reconciliation.on_subscription();
    }

    fn on_reconciled(&mut self) {
        self.reconciliation.on_target_reached();
        self.send_news();
    }

    fn on_commit_error(&mut self, broker_error: BrokerError) {
        // STALE_MEMBER_EPOCH is no fencing. The next heartbeat brings the current epoch.
        if broker_error.error_action() == ErrorAction::RenewEpoch {
            self.member.resend_subscription();
            self.member.schedule.send_at_once();
        } else {
            self.lose_if_fenced(broker_error);
        }
    }

    fn on_close(&mut self, leave_mode: LeaveMode) {
        if self.closing.is_none() {
            self.closing = Some(leave_mode);
            self.reconciliation.on_close();
            self.changes.push_back(Change::Target(Assignment::new()));
        }
    }

    fn on_outcome(&mut self, now: Instant, request_id: RequestId, outcome: Outcome) {
        let Some(sent_at) = self.member.schedule.end_request(request_id) else { return };
        // A description of the group is no heartbeat, so the next heartbeat keeps its time.
        if !matches!(outcome, Outcome::Checked(_)) {
            self.member.schedule.send_at_once();
        }
        match outcome {
            Outcome::Checked(completeness) => self.assignment_wait.on_checked(now, completeness),
            Outcome::ProtocolChecked(None) => self.protocol_check = ProtocolCheck::Passed,
            Outcome::ProtocolChecked(Some(reason)) => self.fall_back(reason),
            Outcome::HeartbeatAccepted { .. } if self.member.state() == State::Leaving => {
                self.on_left()
            }
            Outcome::HeartbeatAccepted { epoch, interval, target } if epoch > JOIN_EPOCH => {
                self.on_accepted(now, epoch, target);
                self.renew_session(sent_at, interval);
            }
            failure => return self.on_failure(now, failure),
        }
        self.send_news();
    }

    fn next_action(&mut self, now: Instant) -> Option<Change> {
        if self.session_expires_at.is_some_and(|at| at <= now) {
            self.member.lose();
            self.on_lost("the coordinator could not be reached for a whole session");
            self.changes.push_back(Change::Interrupt);
        }
        self.reconciliation.on_time(now);
        if self.is_active()
            && let Some(target) =
                self.reconciliation.next_target(self.member.assignment(), &self.subscription.topics)
        {
            self.changes.push_back(Change::Target(target));
        }
        self.changes.pop_front()
    }

    fn next_request(
        &mut self,
        now: Instant,
        _: &dyn Fn() -> Assignment,
    ) -> Option<(RequestId, Request)> {
        if self.member.schedule.has_request_in_flight() {
            return None;
        }
        let request = if self.is_active() && self.assignment_wait.is_check_due() {
            Request::CheckAssignment(AssignmentCheck {
                member_id: self.member.id().to_owned(),
                is_classic: false,
                topics: self.subscription.found.clone(),
            })
        } else if !self.member.schedule.is_due(now) {
            return None;
        } else if self.is_checking_protocol() {
            Request::CheckProtocol
        } else {
            Request::ConsumerGroupHeartbeat(self.heartbeat()?)
        };
        Some((self.member.schedule.begin_request(now), request))
    }

    fn next_deadline(&self, connection_is_free: bool) -> Option<Instant> {
        let may_send = connection_is_free && !self.has_left();
        let request = if may_send { self.member.schedule.next_deadline() } else { None };
        let deadlines = [self.session_expires_at, self.reconciliation.next_deadline(), request];
        deadlines.into_iter().flatten().min()
    }
}

impl ConsumerGroupMember {
    pub(crate) fn new(
        settings: &GroupSettings,
        member_id: String,
        subscription: MemberSubscription,
        backoff: Backoff,
    ) -> Self {
        let protocol_check = match settings.protocol() {
            GroupProtocol::Auto => ProtocolCheck::Pending,
            _ => ProtocolCheck::NotNeeded,
        };
        Self {
            session_timeout: settings.session_timeout(),
            longest_interval: settings.longest_heartbeat_interval(),
            is_static: settings.instance_id.is_some(),
            member: Member::new(member_id, backoff),
            protocol_check,
            subscription,
            is_subscription_accepted: false,
            sends_pattern: true,
            reconciliation: Reconciliation::default(),
            assignment_wait: AssignmentWait::default(),
            session_expires_at: None,
            unreleased_since: None,
            closing: None,
            changes: VecDeque::new(),
        }
    }

    /// Whether it is in the group, and means to stay.
    fn is_active(&self) -> bool {
        self.member.is_stable() && self.closing.is_none()
    }

    fn is_checking_protocol(&self) -> bool {
        self.member.state() == State::Joining && self.protocol_check == ProtocolCheck::Pending
    }

    fn heartbeat(&mut self) -> Option<GroupHeartbeat> {
        let mut heartbeat = self.member.heartbeat(&self.subscription)?;
        let is_full = heartbeat.subscription.is_some();
        if self.member.state() == State::Leaving {
            if self.is_static && !matches!(self.closing, Some(LeaveMode::GiveUpPlace(_))) {
                heartbeat.identity.epoch = STATIC_LEAVE_EPOCH;
            }
        } else if is_full || !self.reconciliation.has_sent_owned() {
            heartbeat.owned = Some(self.reconciliation.send_owned());
        }
        Some(heartbeat)
    }

    fn on_accepted(&mut self, now: Instant, epoch: i32, assignment: Option<PartitionsById>) {
        let update = self.member.on_accepted(now, epoch, assignment);
        if update.is_new_assignment {
            self.reconciliation.on_assignment(now, self.member.assignment());
        }
        if update.is_new_epoch || update.is_new_assignment {
            self.assignment_wait.on_assignment();
        }
    }

    /// The coordinator restarted its session timer at some time after `sent_at`, so one that counts
    /// from then never ends later than the coordinator's.
    fn renew_session(&mut self, sent_at: Instant, interval: Duration) {
        if self.member.has_sent(&self.subscription) {
            if !self.is_subscription_accepted {
                self.is_subscription_accepted = true;
                // A coordinator may compute an assignment only after it has responded.
                self.member.schedule.expect_change(sent_at);
            }
            self.assignment_wait.on_contact(sent_at);
        }
        self.member.schedule_heartbeat(sent_at, interval.min(self.longest_interval));
        self.session_expires_at = Some(sent_at + self.session_timeout);
        self.unreleased_since = None;
    }

    /// Whatever the coordinator has not heard yet goes at once, when the consumer is at its target.
    fn send_news(&mut self) {
        if self.reconciliation.is_in_progress() || self.member.schedule.has_request_in_flight() {
            return;
        }
        match self.member.state() {
            State::Leaving | State::Left => {}
            _ if self.closing.is_some() => {
                // Only a static member has a heartbeat by which to say that it will be back.
                match self.closing == Some(LeaveMode::Remain) && !self.is_static {
                    true => self.member.on_left(),
                    false => self.member.leave(),
                }
                self.session_expires_at = None;
            }
            State::Joining => {}
            State::Stable { .. } => {
                if !self.member.has_sent(&self.subscription)
                    || !self.reconciliation.has_sent_owned()
                {
                    self.member.schedule.send_at_once();
                }
            }
        }
    }

    fn on_failure(&mut self, now: Instant, failure: Outcome) {
        let mut pause = self.member.on_failure(failure.broker_error());
        if self.session_expires_at.is_some() {
            // A long back-off must not be what lets the session expire.
            pause = pause.min(self.longest_interval);
        }
        self.handle_error(now, failure);

        let state = self.member.state();
        if self.closing.is_some() {
            self.send_news();
        }
        // A leave that has just become possible does not wait for the back-off.
        if self.member.state() == state {
            self.member.schedule.send_at(now + pause);
        }
    }

    fn handle_error(&mut self, now: Instant, failure: Outcome) {
        if self.member.state() == State::Leaving {
            // A leave is repeated only while that may help.
            if failure.lasting_error().is_some() {
                self.on_left();
            }
            return;
        }
        let Some(broker_error) = failure.broker_error() else { return self.report(failure) };
        let action = broker_error.error_action();
        let was_join = self.member.state() == State::Joining && !self.is_checking_protocol();

        if was_join && broker_error.rules_out_protocol() {
            self.member.on_join_refused();
            match self.protocol_check {
                ProtocolCheck::NotNeeded => self.report(failure),
                _ => self.fall_back("the coordinator has refused KIP-848"),
            }
        } else if was_join && action == ErrorAction::AwaitRelease {
            // UNRELEASED_INSTANCE_ID. The member in the way may be this very one, from a join whose
            // response was lost, so it leaves before it tries again. A predecessor that has died
            // is removed after a session timeout, and only a longer wait is reported.
            self.member.leave();
            let since = *self.unreleased_since.get_or_insert(now);
            if now > since + self.session_timeout * 5 / 4 {
                self.report(failure);
            }
        } else if action == ErrorAction::NameTopics && self.sends_pattern {
            self.sends_pattern = false;
            self.subscription.pattern = None;
        } else if !self.lose_if_fenced(broker_error) {
            self.report(failure);
        }
    }

    /// Tells the application of a failure, unless it is retriable.
    fn report(&mut self, failure: Outcome) {
        if let Some(error) = failure.lasting_error() {
            self.changes.push_back(Change::Report(error));
        }
    }

    /// Gives false if the error leaves the membership as it is.
    fn lose_if_fenced(&mut self, broker_error: BrokerError) -> bool {
        if broker_error.error_action() == ErrorAction::Fenced {
            // FENCED_INSTANCE_ID. The instance id is the other consumer's now, so this one stops.
            self.member.lose();
            self.on_lost("another consumer has taken this one's place");
            self.member.on_left();
            self.changes.push_back(Change::Replaced(broker_error.into()));
            return true;
        }
        let is_fenced = self.member.lose_if_fenced(broker_error);
        if is_fenced {
            self.on_lost("the group has moved on without this member");
        }
        is_fenced
    }

    fn on_lost(&mut self, reason: &'static str) {
        debug_assert_eq!(self.member.state(), State::Leaving);
        // A target that the consumer has not acted on is void too.
        self.changes.retain(|change| !matches!(change, Change::Target(_)));
        self.changes.push_back(Change::Lost(reason));
        self.reconciliation = Reconciliation::default();
        self.assignment_wait.restart();
        self.session_expires_at = None;
        self.is_subscription_accepted = false;
        if !self.member.is_registered() {
            self.on_left();
        }
    }

    fn on_left(&mut self) {
        self.member.on_left();
        if self.closing.is_none() {
            self.member.rejoin();
            // Classic members may have joined the group meanwhile.
            if self.protocol_check == ProtocolCheck::Passed {
                self.protocol_check = ProtocolCheck::Pending;
            }
        }
    }

    fn fall_back(&mut self, reason: &'static str) {
        self.member.on_left();
        if self.closing.is_none() {
            self.changes.push_back(Change::FallBack(reason));
        }
    }
}
