//! Membership of a classic group.
//!
//! ```text
//!     ┌──────────── any failure of a join or a sync ◀───────────────┐
//!     ▼                                                             │
//!  Joining ──▶ Planning (the leader only) ──▶ Syncing ──▶ Stable ──▶ Leaving ──▶ Left
//!     ▲                                                     │
//!     └── asked to rejoin, once reconciled; or fenced ◀─────┘
//! ```
//!
//! One request is in flight at a time, and offsets are committed only in `Stable`, so a commit
//! never crosses a join. Heartbeats go on while partitions are being given up.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Assignment, GroupSettings, Strategy};
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Refusal, Remedy};

/// What a request must quote to be accepted.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Generation {
    pub(crate) member_id: String,
    pub(crate) number: i32,
    pub(crate) strategy: Strategy,
}

/// Bytes for or from each member, by member id.
pub(crate) type PerMember = Vec<(String, Bytes)>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Request {
    Join {
        member_id: String,
        owned: Assignment,
        generation: i32,
    },
    /// Not for the coordinator: work out every member's assignment from its subscription.
    Plan(Strategy, PerMember),
    Sync(Generation, PerMember),
    Heartbeat(Generation),
    Leave {
        member_id: String,
    },
}

#[derive(Debug, Clone)]
pub(crate) enum Outcome {
    /// The leader also gets every member's subscription.
    Joined(Generation, Option<PerMember>),
    IdIssued(String),
    Planned(PerMember),
    Synced(Assignment),
    Accepted,
    Refused(Refusal),
    Failed(Error),
}

/// What the consumer has to do.
#[derive(Debug, Clone)]
pub(crate) enum Change {
    /// Move to this assignment, and then call `on_reconciled`.
    Target(Assignment),
    /// Others may own the partitions already: drop them at once, without a commit.
    Lost(&'static str),
    /// Give up the request in flight, and the connection that it blocks.
    Interrupt,
    /// Tell the application. The member keeps trying.
    Report(Error),
}

#[derive(Debug, Clone, PartialEq)]
enum State {
    Joining,
    Planning(Generation, PerMember),
    Syncing(Generation, PerMember),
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Token(u64);

#[derive(Debug, Clone, Copy)]
struct InFlight {
    token: Token,
    sent: Instant,
    /// The coordinator holds a join or a sync, and does not count the session meanwhile.
    parked: bool,
}

#[derive(Debug)]
pub(crate) struct Classic {
    session_timeout: Duration,
    heartbeat_interval: Duration,
    state: State,
    member_id: String,
    /// The latest generation joined, unless the group has disowned it.
    joined: Option<Generation>,
    owned: Assignment,
    reconciling: bool,
    closing: Option<Closing>,
    /// When the coordinator may give the member up, if it has not heard from it.
    lease: Option<Instant>,
    in_flight: Option<InFlight>,
    tokens_issued: u64,
    /// `None` is at once.
    next_request_at: Option<Instant>,
    backoff: Backoff,
    changes: VecDeque<Change>,
}

impl Classic {
    pub(crate) fn new(settings: &GroupSettings, backoff: Backoff) -> Self {
        Self {
            session_timeout: settings.session_timeout,
            heartbeat_interval: settings.heartbeat_interval(),
            state: State::Joining,
            member_id: String::new(),
            joined: None,
            owned: Assignment::new(),
            reconciling: false,
            closing: None,
            lease: None,
            in_flight: None,
            tokens_issued: 0,
            next_request_at: None,
            backoff,
            changes: VecDeque::new(),
        }
    }

    /// The generation under which offsets may be committed now.
    pub(crate) fn generation(&self) -> Option<&Generation> {
        match &self.state {
            State::Stable { generation, .. } => Some(generation),
            _ => None,
        }
    }

    /// Whether the member has what the group means it to have, and expects no change.
    pub(crate) fn is_settled(&self) -> bool {
        matches!(self.state, State::Stable { rejoin: false, .. }) && !self.reconciling
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.state == State::Leaving
    }

    pub(crate) fn has_left(&self) -> bool {
        self.state == State::Left
    }

    pub(crate) fn on_reconciled(&mut self, owned: Assignment) {
        (self.owned, self.reconciling) = (owned, false);
        self.proceed_to_leave();
    }

    /// Asks for a rebalance. Under an eager strategy everything is given up first.
    pub(crate) fn on_rejoin_needed(&mut self) {
        let State::Stable { generation, rejoin: rejoin @ false } = &mut self.state else { return };
        *rejoin = true;
        if !generation.strategy.is_cooperative() && self.closing.is_none() {
            self.aim_for(Assignment::new());
        }
    }

    /// A commit was refused in a way that concerns the membership.
    pub(crate) fn on_commit_refused(&mut self, refusal: Refusal) {
        match refusal.remedy() {
            Remedy::Rejoin if self.resume_join() => {}
            Remedy::Rejoin => self.on_rejoin_needed(),
            Remedy::ForgetGeneration | Remedy::ForgetMemberId => self.fenced(refusal),
            _ => {}
        }
    }

    pub(crate) fn on_close(&mut self) {
        if self.closing.is_none() {
            self.closing = Some(Closing::Plainly);
            self.aim_for(Assignment::new());
            self.stop_joining();
        }
    }

    pub(crate) fn on_outcome(&mut self, now: Instant, token: Token, outcome: Outcome) {
        let Some(asked) = self.in_flight.take_if(|asked| asked.token == token) else { return };
        // A request that timed out may never have reached the coordinator.
        if asked.parked
            && !matches!(&outcome, Outcome::Failed(error) if error.kind() == ErrorKind::TimedOut)
        {
            self.lease = self.lease.map(|lease| lease + (now - asked.sent));
        }
        self.next_request_at = None;
        match (self.state.clone(), outcome) {
            (State::Joining, Outcome::IdIssued(id)) if self.member_id.is_empty() => {
                self.member_id = id
            }
            (State::Joining, Outcome::Joined(generation, members)) => {
                self.joined(now, generation, members)
            }
            (State::Planning(generation, _), Outcome::Planned(plan)) => {
                self.state = State::Syncing(generation, plan)
            }
            (State::Syncing(generation, _), Outcome::Synced(target)) => {
                self.synced(now, generation, target)
            }
            (State::Stable { .. }, Outcome::Accepted) => self.heard(asked.sent),
            (State::Stable { .. }, Outcome::Refused(refusal))
                if refusal.remedy() == Remedy::Rejoin =>
            {
                self.heard(asked.sent);
                self.on_rejoin_needed();
            }
            (State::Leaving, Outcome::Accepted) => self.state = State::Left,
            (_, outcome) => self.failed(now, outcome),
        }
        self.stop_joining();
    }

    pub(crate) fn next_action(&mut self, now: Instant) -> Option<Change> {
        if self.lease_deadline().is_some_and(|lease| lease <= now) {
            // The id is kept. If the coordinator still knows it, nobody has to wait for it to expire.
            self.lose("the coordinator could not be reached for a whole session");
            self.interrupt();
            self.restart();
        }
        self.changes.pop_front()
    }

    /// The request to send now, if the line to the coordinator is free.
    pub(crate) fn next_request(&mut self, now: Instant) -> Option<(Token, Request)> {
        if self.may_rejoin() && self.in_flight.is_none() {
            (self.state, self.next_request_at) = (State::Joining, None);
        }
        if !self.may_request() || self.next_request_at > Some(now) {
            return None;
        }
        let member_id = self.member_id.clone();
        let request = match &self.state {
            State::Joining => {
                let generation = self.joined.as_ref().map_or(-1, |generation| generation.number);
                Request::Join { member_id, owned: self.owned.clone(), generation }
            }
            State::Planning(generation, members) => {
                Request::Plan(generation.strategy, members.clone())
            }
            State::Syncing(generation, plan) => Request::Sync(generation.clone(), plan.clone()),
            State::Stable { generation, .. } => Request::Heartbeat(generation.clone()),
            State::Leaving => Request::Leave { member_id },
            State::Left => return None,
        };
        self.tokens_issued += 1;
        let (token, parked) = (
            Token(self.tokens_issued),
            matches!(request, Request::Join { .. } | Request::Sync(..)),
        );
        self.in_flight = Some(InFlight { token, sent: now, parked });
        Some((token, request))
    }

    pub(crate) fn next_deadline(&self, line_is_free: bool) -> Option<Instant> {
        self.lease_deadline()
            .into_iter()
            .chain(self.next_request_at.filter(|_| line_is_free && self.may_request()))
            .min()
    }

    fn lease_deadline(&self) -> Option<Instant> {
        self.lease.filter(|_| !self.in_flight.is_some_and(|asked| asked.parked))
    }

    fn may_request(&self) -> bool {
        let joins =
            self.closing.map_or(!self.reconciling, |closing| closing == Closing::JoinResumed);
        let waits = self.state == State::Left || (self.state == State::Joining && !joins);
        self.in_flight.is_none() && !waits
    }

    fn may_rejoin(&self) -> bool {
        matches!(self.state, State::Stable { rejoin: true, .. })
            && !self.reconciling
            && self.closing.is_none()
    }

    fn joined(&mut self, now: Instant, generation: Generation, members: Option<PerMember>) {
        if !generation.strategy.is_cooperative() && !self.owned.is_empty() {
            self.lose("the group has changed to an eager assignment strategy");
        }
        self.lease = Some(now + self.session_timeout);
        self.member_id.clone_from(&generation.member_id);
        self.joined = Some(generation.clone());
        self.state = match members {
            Some(members) => State::Planning(generation, members),
            None => State::Syncing(generation, Vec::new()),
        };
    }

    fn synced(&mut self, now: Instant, generation: Generation, target: Assignment) {
        // What this member gives up is handed out by one more rebalance (KIP-429).
        self.state = State::Stable { generation, rejoin: !self.owned.is_subset(&target) };
        self.heard(now);
        if self.closing.is_none() {
            self.aim_for(target);
        }
    }

    fn heard(&mut self, at: Instant) {
        self.lease = Some(at + self.session_timeout);
        self.next_request_at = Some(at + self.heartbeat_interval);
        self.backoff.reset();
    }

    fn failed(&mut self, now: Instant, outcome: Outcome) {
        let pause = self.backoff.next();
        let stable = self.generation().is_some();
        self.next_request_at =
            Some(now + if stable { pause.min(self.heartbeat_interval) } else { pause });
        let error = match outcome {
            Outcome::Refused(refusal)
                if matches!(
                    refusal.remedy(),
                    Remedy::ForgetGeneration | Remedy::ForgetMemberId
                ) =>
            {
                return self.fenced(refusal);
            }
            Outcome::Refused(refusal) => Some(Error::from(refusal)),
            Outcome::Failed(error) => Some(error),
            _ => None,
        };
        let lasting = error.filter(|error| !error.is_passing());
        match self.state {
            State::Leaving if lasting.is_some() => return self.state = State::Left,
            State::Planning(..) | State::Syncing(..) => self.state = State::Joining,
            _ => {}
        }
        self.changes.extend(lasting.map(Change::Report));
    }

    fn fenced(&mut self, refusal: Refusal) {
        if refusal.remedy() == Remedy::ForgetMemberId {
            self.member_id.clear();
        } else if self.resume_join() {
            return;
        }
        self.lose("the group has moved on without this member");
        self.restart();
    }

    fn lose(&mut self, why: &'static str) {
        // A target that has not been acted on is void too.
        self.changes.retain(|change| !matches!(change, Change::Target(_)));
        self.changes.push_back(Change::Lost(why));
        (self.owned, self.reconciling, self.lease) = (Assignment::new(), false, None);
    }

    fn restart(&mut self) {
        self.joined = None;
        if !matches!(self.state, State::Leaving | State::Left) {
            self.state = State::Joining;
        }
        self.proceed_to_leave();
    }

    fn aim_for(&mut self, target: Assignment) {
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
                self.lease = None;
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
        let resumes = self.closing == Some(Closing::JoinDropped) && self.generation().is_some();
        if resumes {
            (self.state, self.closing) = (State::Joining, Some(Closing::JoinResumed));
            self.next_request_at = None;
        }
        resumes
    }

    fn proceed_to_leave(&mut self) {
        if self.closing.is_none() || self.reconciling || self.state == State::Left {
            return;
        }
        if self.state != State::Leaving {
            if self.in_flight.is_some_and(|asked| asked.parked) {
                self.interrupt();
            }
            (self.in_flight, self.next_request_at) = (None, None);
        }
        self.lease = None;
        self.state = if self.member_id.is_empty() { State::Left } else { State::Leaving };
    }
}
