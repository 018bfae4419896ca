//! Membership of a classic group.
//!
//! ```text
//!     ┌──────────── any failure of a join or a sync ◀───────────────┐
//!     ▼                                                             │
//!  Joining ──▶ Assigning (leader only) ─────▶ Syncing ──▶ Stable ──▶ Leaving ──▶ Left
//!     ▲                                                     │
//!     └── asked to rejoin, once reconciled; or fenced ◀─────┘
//! ```
//!
//! One request is in flight at a time, and offsets are committed only in `Stable`, so a commit
//! never crosses a join. Heartbeats go on while partitions are being given up.
//!
//! Any rebalance may choose any strategy that all members offer. So a member that also offers an
//! eager one keeps its partitions through a join only under a leader that guards them.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::assignment_wait::AssignmentWait;
use super::membership::{AssignmentCheck, Generation, GroupAssignment, JoinSubscription};
use super::{
    Assignment, Change, GroupSettings, HeartbeatPace, LeaveMode, MemberIdentity,
    MemberSubscription, Membership, Outcome, Request, RequestId, Strategy,
};
use crate::backoff::Backoff;
use crate::error::{BrokerError, ErrorAction, ErrorKind};
use crate::rpc::join_group::JoinedMember;

const REBALANCING: &str = "the group is rebalancing";

#[derive(Debug, Clone, PartialEq)]
enum State {
    Joining,
    Assigning(Generation, Vec<JoinedMember>),
    Syncing(Generation, GroupAssignment),
    Stable { generation: Generation, rejoin: bool },
    Leaving,
    Left,
}

/// A closing member does not wait for a join, since its last generation can commit until that
/// join ends. If it has ended after all, the member has to finish it before it can commit.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Closing {
    Plainly,
    JoinDropped,
    JoinResumed,
}

/// The check that every partition of the subscribed topics has an owner.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Coverage {
    Due,
    Tried,
    Done,
}

#[derive(Debug, Clone, Copy)]
struct InFlight {
    request_id: RequestId,
    sent: Instant,
    /// The coordinator holds a join or a sync, and does not count the session meanwhile.
    is_held: bool,
}

#[derive(Debug)]
pub(crate) struct ClassicGroupMember {
    session_timeout: Duration,
    heartbeat_interval: Duration,
    pace: HeartbeatPace,
    is_static: bool,
    offers_eager: bool,
    state: State,
    subscription: MemberSubscription,
    member_id: String,
    /// Joins without a member id that got no response. One that arrives late ousts a static member.
    stray_joins: u32,
    strayed_at: Option<Instant>,
    /// A static member that returns causes no rebalance, even if its topics have changed or grown
    /// meanwhile, so it has to check. A heartbeat goes between two attempts.
    coverage: Coverage,
    /// The latest generation joined, unless the group has disowned it.
    joined: Option<Generation>,
    /// What that generation gave it, and whether it may keep that through the next join.
    assignment: Assignment,
    may_hold: bool,
    /// The generation being formed will not do, so another has to follow.
    needs_another_round: bool,
    /// As the leader of that generation, it has handed every partition out.
    has_assigned_all: bool,
    assignment_wait: AssignmentWait,
    /// The partitions that its latest join said it was still reading.
    joined_with: Assignment,
    /// Why it will join next, or is joining.
    join_reason: &'static str,
    reconciling: bool,
    closing: Option<Closing>,
    leave_mode: LeaveMode,
    /// When the coordinator may give the member up, if it has not heard from it.
    session_expires_at: Option<Instant>,
    in_flight: Option<InFlight>,
    requests_sent: u64,
    /// `None` is at once.
    next_request_at: Option<Instant>,
    backoff: Backoff,
    changes: VecDeque<Change>,
}

impl Membership for ClassicGroupMember {
    fn identity(&self) -> Option<MemberIdentity> {
        let State::Stable { generation, .. } = &self.state else { return None };
        Some(MemberIdentity { member_id: generation.member_id.clone(), epoch: generation.number })
    }

    fn is_settled(&self) -> bool {
        self.is_between_rebalances() && self.assignment_wait.is_done()
    }

    fn is_between_rebalances(&self) -> bool {
        matches!(self.state, State::Stable { rejoin: false, .. })
            && !self.reconciling
            && self.coverage == Coverage::Done
    }

    fn is_leaving(&self) -> bool {
        self.state == State::Leaving
    }

    fn has_left(&self) -> bool {
        self.state == State::Left
    }

    fn on_subscription(&mut self, subscription: MemberSubscription) {
        let old = std::mem::replace(&mut self.subscription, subscription);
        if old.topics != self.subscription.topics || !self.subscription.found.is_subset(&old.found)
        {
            self.assignment_wait.restart();
        }
        if old.topics == self.subscription.topics {
            return;
        }
        self.assignment = self.subscription.filter(&self.assignment);
        if !matches!(self.state, State::Stable { .. }) {
            self.needs_another_round = true;
            return;
        }
        if self.may_hold && self.closing.is_none() {
            self.set_target(self.assignment.clone());
        }
        self.on_rejoin_needed("its subscription has changed");
    }

    fn on_reconciled(&mut self) {
        self.reconciling = false;
        self.proceed_to_leave();
    }

    fn on_rejoin_needed(&mut self, why: &'static str) {
        let State::Stable { rejoin: rejoin @ false, .. } = &mut self.state else { return };
        *rejoin = true;
        self.join_reason = why;
        if !self.may_hold && self.closing.is_none() {
            self.set_target(Assignment::new());
        }
    }

    fn on_commit_error(&mut self, broker_error: BrokerError) {
        match broker_error.error_action() {
            ErrorAction::Rejoin if self.resume_join() => {}
            ErrorAction::Rejoin => self.on_rejoin_needed(REBALANCING),
            _ => drop(self.lose_if_fenced(broker_error)),
        }
    }

    fn on_close(&mut self, leave_mode: LeaveMode) {
        if self.closing.is_none() {
            self.closing = Some(Closing::Plainly);
            self.leave_mode = leave_mode;
            self.set_target(Assignment::new());
            self.stop_joining();
        }
    }

    fn on_outcome(&mut self, now: Instant, request_id: RequestId, outcome: Outcome) {
        let Some(request) = self.in_flight.take_if(|request| request.request_id == request_id)
        else {
            return;
        };
        // A request that timed out may never have reached the coordinator.
        if request.is_held
            && !matches!(&outcome, Outcome::Failed(error) if error.kind() == ErrorKind::TimedOut)
        {
            self.session_expires_at = self
                .session_expires_at
                .map(|session_expires_at| session_expires_at + (now - request.sent));
        }
        if let Outcome::Checked(completeness) = outcome {
            // The next heartbeat keeps its time.
            return self.assignment_wait.on_checked(now, completeness);
        }
        self.next_request_at = None;
        match (self.state.clone(), outcome) {
            (State::Joining, Outcome::IdIssued(id)) if self.member_id.is_empty() => {
                self.member_id = id
            }
            (State::Joining, Outcome::Joined(generation, members)) => {
                self.on_joined(now, generation, members)
            }
            (State::Assigning(generation, _), Outcome::Assigned { assignments, is_partial }) => {
                // Under an eager strategy nobody else is sure to start that round.
                self.needs_another_round |= is_partial && !generation.strategy.is_cooperative();
                self.has_assigned_all = !is_partial;
                self.state = State::Syncing(generation, assignments)
            }
            (State::Syncing(generation, _), Outcome::Synced { target, is_guarded }) => {
                self.on_synced(now, generation, target, is_guarded)
            }
            (State::Stable { .. }, Outcome::Accepted) => self.on_accepted(request.sent),
            (State::Stable { .. }, Outcome::CoverageChecked { is_complete }) => {
                self.coverage = Coverage::Done;
                if !is_complete {
                    self.on_rejoin_needed("a partition of its topics has no owner");
                }
            }
            // REBALANCE_IN_PROGRESS is how a heartbeat says that the member must join again.
            (State::Stable { .. }, Outcome::Refused(broker_error, _))
                if broker_error.error_action() == ErrorAction::Rejoin =>
            {
                self.on_accepted(request.sent);
                self.on_rejoin_needed(REBALANCING);
            }
            (State::Leaving, Outcome::Accepted) => self.state = State::Left,
            (_, outcome) => self.on_failure(now, outcome),
        }
        self.stop_joining();
    }

    fn next_action(&mut self, now: Instant) -> Option<Change> {
        if self.session_deadline().is_some_and(|session_expires_at| session_expires_at <= now) {
            // The id is kept. If the coordinator still knows it, nobody has to wait for it to expire.
            self.lose("the coordinator could not be reached for a whole session");
            self.interrupt();
            self.restart();
        }
        self.changes.pop_front()
    }

    fn next_request(
        &mut self,
        now: Instant,
        owned: &dyn Fn() -> Assignment,
    ) -> Option<(RequestId, Request)> {
        if self.may_rejoin() && self.in_flight.is_none() {
            self.state = State::Joining;
            self.next_request_at = None;
        }
        let is_due = self.next_request_at <= Some(now);
        if !self.may_request() || !(is_due || self.is_check_due()) {
            return None;
        }
        let member_id = self.member_id.clone();
        let request = match &self.state {
            _ if self.is_check_due() => {
                let topics = self.subscription.found.clone();
                Request::CheckAssignment(AssignmentCheck { member_id, is_classic: true, topics })
            }
            State::Joining => {
                let generation = self.joined.as_ref().map_or(-1, |generation| generation.number);
                self.joined_with = owned();
                let owned = self.joined_with.clone();
                let previous = self.assignment.clone();
                self.needs_another_round = false;
                let topics = self.subscription.topics.clone();
                let reason = self.join_reason;
                Request::Join(
                    member_id,
                    JoinSubscription { topics, owned, previous, generation, reason },
                )
            }
            State::Assigning(generation, members) => {
                Request::Assign(generation.strategy.clone(), members.clone())
            }
            State::Syncing(generation, assignments) => {
                Request::Sync(generation.clone(), assignments.clone())
            }
            State::Stable { rejoin: false, .. }
                if self.coverage == Coverage::Due && self.closing.is_none() =>
            {
                self.coverage = Coverage::Tried;
                Request::CheckCoverage(self.subscription.topics.clone())
            }
            State::Stable { generation, .. } => Request::Heartbeat(generation.clone()),
            State::Leaving => match self.leave_mode {
                LeaveMode::GiveUpPlace(why) => Request::Leave(member_id, why),
                _ => Request::Leave(member_id, LeaveMode::CLOSING),
            },
            State::Left => return None,
        };
        self.requests_sent += 1;
        let request_id = RequestId(self.requests_sent);
        let is_held = matches!(request, Request::Join(..) | Request::Sync(..));
        self.in_flight = Some(InFlight { request_id, sent: now, is_held });
        Some((request_id, request))
    }

    fn next_deadline(&self, connection_is_free: bool) -> Option<Instant> {
        self.session_deadline()
            .into_iter()
            .chain(self.next_request_at.filter(|_| connection_is_free && self.may_request()))
            .min()
    }
}

impl ClassicGroupMember {
    pub(crate) fn new(
        settings: &GroupSettings,
        subscription: MemberSubscription,
        backoff: Backoff,
    ) -> Self {
        Self {
            session_timeout: settings.session_timeout(),
            heartbeat_interval: settings.heartbeat_interval(),
            pace: HeartbeatPace::default(),
            is_static: settings.instance_id.is_some(),
            offers_eager: !settings.strategies().iter().all(Strategy::is_cooperative),
            state: State::Joining,
            subscription,
            stray_joins: 0,
            strayed_at: None,
            coverage: if settings.instance_id.is_some() { Coverage::Due } else { Coverage::Done },
            assignment: Assignment::new(),
            may_hold: false,
            needs_another_round: false,
            has_assigned_all: false,
            assignment_wait: AssignmentWait::default(),
            leave_mode: LeaveMode::KeepPlace,
            member_id: String::new(),
            joined: None,
            joined_with: Assignment::new(),
            join_reason: "the consumer has started",
            reconciling: false,
            closing: None,
            session_expires_at: None,
            in_flight: None,
            requests_sent: 0,
            next_request_at: None,
            backoff,
            changes: VecDeque::new(),
        }
    }

    fn session_deadline(&self) -> Option<Instant> {
        self.session_expires_at.filter(|_| !self.in_flight.is_some_and(|request| request.is_held))
    }

    fn may_request(&self) -> bool {
        let joins = match self.closing {
            Some(closing) => closing == Closing::JoinResumed,
            None => !self.reconciling,
        };
        let waits = self.state == State::Left || (self.state == State::Joining && !joins);
        self.in_flight.is_none() && !waits
    }

    fn is_check_due(&self) -> bool {
        matches!(self.state, State::Stable { rejoin: false, .. })
            && self.closing.is_none()
            && self.assignment_wait.is_check_due()
    }

    fn may_rejoin(&self) -> bool {
        matches!(self.state, State::Stable { rejoin: true, .. })
            && !self.reconciling
            && self.closing.is_none()
    }

    fn on_joined(
        &mut self,
        now: Instant,
        generation: Generation,
        members: Option<Vec<JoinedMember>>,
    ) {
        self.session_expires_at = Some(now + self.session_timeout);
        self.member_id.clone_from(&generation.member_id);
        self.joined = Some(generation.clone());
        self.has_assigned_all = false;
        self.state = match members {
            Some(members) => State::Assigning(generation, members),
            None => State::Syncing(generation, Vec::new()),
        };
    }

    fn on_synced(
        &mut self,
        now: Instant,
        generation: Generation,
        target: Assignment,
        guarded: bool,
    ) {
        let is_cooperative = generation.strategy.is_cooperative();
        if !is_cooperative && !guarded && !self.joined_with.is_subset(&target) {
            self.lose("the group has changed to an eager assignment strategy");
        }
        self.assignment = self.subscription.filter(&target);
        self.may_hold = is_cooperative && (guarded || !self.offers_eager);
        // What this member gives up is handed out by one more rebalance (KIP-429).
        let rejoin = !self.joined_with.is_subset(&self.assignment)
            || self.needs_another_round
            || (self.coverage != Coverage::Done && self.assignment != target);
        self.state = State::Stable { generation, rejoin };
        if rejoin {
            self.join_reason = "the last rebalance has left partitions to hand out";
            self.coverage = Coverage::Done;
        }
        // A partition that was held back is handed out by a second round, which another member
        // starts and which only a heartbeat reveals (KIP-429).
        self.pace.on_change(now);
        self.assignment_wait.on_assignment();
        if self.has_assigned_all && !rejoin {
            self.assignment_wait.on_complete_assignment();
        }
        self.on_accepted(now);
        if self.closing.is_none() {
            let keeps = self.may_hold || !rejoin;
            self.set_target(if keeps { self.assignment.clone() } else { Assignment::new() });
        }
    }

    fn on_accepted(&mut self, at: Instant) {
        self.session_expires_at = Some(at + self.session_timeout);
        let gap = self.pace.gap_after(at, self.heartbeat_interval, !self.assignment.is_empty());
        self.next_request_at = Some(at + gap);
        self.assignment_wait.on_contact(at);
        if self.coverage == Coverage::Tried {
            self.coverage = Coverage::Due;
        }
        if self.strayed_at.take_if(|strayed| at > *strayed + self.session_timeout).is_some() {
            self.stray_joins = 0;
        }
        self.backoff.reset();
    }

    fn on_failure(&mut self, now: Instant, outcome: Outcome) {
        let pause = self.backoff.after(outcome.broker_error());
        let stable = matches!(self.state, State::Stable { .. });
        self.next_request_at =
            Some(now + if stable { pause.min(self.heartbeat_interval) } else { pause });
        if outcome.broker_error().is_some_and(|broker_error| self.lose_if_fenced(broker_error)) {
            return;
        }
        if self.member_id.is_empty() && matches!(outcome, Outcome::Failed(_)) {
            self.stray_joins = self.stray_joins.saturating_add(1);
            self.strayed_at = Some(now);
        }
        let lasting = outcome.lasting_error();
        match self.state {
            State::Leaving if lasting.is_some() => {
                self.state = State::Left;
                return;
            }
            State::Assigning(..) | State::Syncing(..) => {
                self.join_reason = "the last rebalance has failed";
                self.state = State::Joining;
            }
            _ => {}
        }
        self.changes.extend(lasting.map(Change::Report));
    }

    /// Gives false if the error leaves the membership as it is.
    fn lose_if_fenced(&mut self, broker_error: BrokerError) -> bool {
        match broker_error.error_action() {
            // ILLEGAL_GENERATION.
            ErrorAction::ForgetGeneration if self.resume_join() => return true,
            ErrorAction::ForgetGeneration => {}
            // UNKNOWN_MEMBER_ID.
            ErrorAction::ForgetMemberId => self.member_id.clear(),
            // FENCED_INSTANCE_ID, which may be the work of a late join by this very member.
            ErrorAction::Fenced if self.stray_joins > 0 => {
                self.stray_joins -= 1;
                self.member_id.clear();
            }
            ErrorAction::Fenced => {
                self.lose("another consumer has taken this one's place");
                self.state = State::Left;
                self.changes.push_back(Change::Replaced(broker_error.into()));
                return true;
            }
            _ => return false,
        }
        self.lose("the group has moved on without this member");
        self.restart();
        true
    }

    fn lose(&mut self, why: &'static str) {
        // A target that has not been acted on is void too.
        self.changes.retain(|change| !matches!(change, Change::Target(_)));
        self.changes.push_back(Change::Lost(why));
        self.join_reason = why;
        self.joined_with.clear();
        self.reconciling = false;
        self.session_expires_at = None;
        self.assignment.clear();
        self.assignment_wait.restart();
    }

    fn restart(&mut self) {
        self.joined = None;
        if !matches!(self.state, State::Leaving | State::Left) {
            self.state = State::Joining;
        }
        self.proceed_to_leave();
    }

    fn set_target(&mut self, target: Assignment) {
        self.reconciling = true;
        self.changes.push_back(Change::Target(target));
    }

    fn interrupt(&mut self) {
        self.in_flight = None;
        self.changes.push_back(Change::Interrupt);
    }

    fn stop_joining(&mut self) {
        if self.state == State::Joining
            && self.closing.is_some_and(|closing| closing != Closing::JoinResumed)
        {
            if self.in_flight.is_some() {
                self.session_expires_at = None;
                self.interrupt();
            }
            if let Some(generation) = self.joined.clone() {
                self.state = State::Stable { generation, rejoin: true };
                self.closing = Some(Closing::JoinDropped);
            }
        }
        self.proceed_to_leave();
    }

    fn resume_join(&mut self) -> bool {
        let resumes = self.closing == Some(Closing::JoinDropped)
            && matches!(self.state, State::Stable { .. });
        if resumes {
            self.state = State::Joining;
            self.closing = Some(Closing::JoinResumed);
            self.next_request_at = None;
        }
        resumes
    }

    fn proceed_to_leave(&mut self) {
        if self.closing.is_none() || self.reconciling || self.state == State::Left {
            return;
        }
        if self.state != State::Leaving {
            if self.in_flight.is_some_and(|request| request.is_held) {
                self.interrupt();
            }
            self.in_flight = None;
            self.next_request_at = None;
        }
        self.session_expires_at = None;
        let keeps_place = self.leave_mode == LeaveMode::Remain
            || (self.is_static && self.leave_mode == LeaveMode::KeepPlace);
        // A static member can leave by its instance id, even if its first join has had no response.
        let leaves_for_good = self.leave_mode == LeaveMode::GiveUpPlace(LeaveMode::CLOSING);
        let may_be_known = !self.member_id.is_empty()
            || (self.is_static && leaves_for_good && self.requests_sent > 0);
        let is_done = keeps_place || !may_be_known;
        self.state = if is_done { State::Left } else { State::Leaving };
    }
}
