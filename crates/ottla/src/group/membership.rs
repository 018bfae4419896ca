//! What the machines of both protocols have in common: their inputs, outputs and requests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_wire::Uuid;

use super::assign::Strategy;
use super::assignment_wait::Completeness;
use crate::error::{BrokerError, Error};
use crate::rpc::join_group::JoinedMember;
use crate::types::{Assignment, Gather};

/// One member's state machine, under either protocol. It has one request in flight at a time.
pub(crate) trait Membership: Send {
    /// What a commit must quote, if one may be made now.
    fn identity(&self) -> Option<MemberIdentity>;

    /// Whether the member has what the group means it to have, and expects no change.
    fn is_settled(&self) -> bool;

    /// Whether a rebalance that began now would interrupt no other. The member may not be settled: it
    /// may be waiting for the very partitions that such a rebalance would hand out.
    fn is_between_rebalances(&self) -> bool {
        self.is_settled()
    }

    /// Whether it has closed, and all that remains is to tell the coordinator.
    fn is_leaving(&self) -> bool;

    fn has_left(&self) -> bool;

    /// Whether the coordinator resolves a pattern, so that the client need not list topics.
    fn resolves_patterns(&self) -> bool {
        false
    }

    /// The topics that it has been assigned by id, and knows no name for.
    fn unnamed_topics(&self) -> Vec<Uuid> {
        Vec::new()
    }

    fn on_topic_name(&mut self, _id: Uuid, _name: Arc<str>) {}

    fn on_subscription(&mut self, subscription: MemberSubscription);

    /// The consumer has reached the latest `Change::Target`.
    fn on_reconciled(&mut self);

    /// The assignment that this member made as the group's leader is out of date.
    fn on_rejoin_needed(&mut self, _why: &'static str) {}

    /// A commit was refused, which may concern the membership.
    fn on_commit_error(&mut self, broker_error: BrokerError);

    fn on_close(&mut self, leave_mode: LeaveMode);

    fn on_outcome(&mut self, now: Instant, request_id: RequestId, outcome: Outcome);

    fn next_action(&mut self, now: Instant) -> Option<Change>;

    /// The request to send now, for a caller whose connection to the coordinator is free. `owned` gives
    /// the partitions that the consumer has.
    fn next_request(
        &mut self,
        now: Instant,
        owned: &dyn Fn() -> Assignment,
    ) -> Option<(RequestId, Request)>;

    fn next_deadline(&self, connection_is_free: bool) -> Option<Instant>;
}

/// What a member wants to read.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct MemberSubscription {
    /// With a pattern, those that are known to match it.
    pub(crate) topics: BTreeSet<Arc<str>>,
    pub(crate) pattern: Option<Arc<str>>,
    /// Those of the topics that the metadata shows to exist.
    pub(crate) found: BTreeSet<Arc<str>>,
    /// Those that this client may not describe.
    pub(crate) denied: BTreeSet<Arc<str>>,
}

impl MemberSubscription {
    pub(super) fn filter(&self, partitions: &Assignment) -> Assignment {
        partitions.iter().filter(|name| self.topics.contains(name.topic())).cloned().gather()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MemberIdentity {
    pub(crate) member_id: String,
    /// The generation, or under KIP-848 the member epoch.
    pub(crate) epoch: i32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum LeaveMode {
    /// A static member's partitions wait for it, for one session (KIP-345).
    KeepPlace,
    /// Any member's do (KIP-1092).
    Remain,
    /// With the reason, for the coordinator's log.
    GiveUpPlace(&'static str),
}

impl LeaveMode {
    pub(crate) const CLOSING: &str = "the consumer is closing";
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
    /// Another consumer has this one's instance id. To join again would only oust that one.
    Replaced(Error),
    /// Start again, under the classic protocol.
    FallBack(&'static str),
}

/// By this a machine knows the outcome of a request that it has given up on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RequestId(pub(super) u64);

/// One round of a classic group.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Generation {
    pub(crate) member_id: String,
    pub(crate) number: i32,
    pub(crate) strategy: Strategy,
}

/// What a member of a classic group tells its leader.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JoinSubscription {
    pub(crate) topics: BTreeSet<Arc<str>>,
    /// What it is still reading.
    pub(crate) owned: Assignment,
    /// What it was last given, and in which generation.
    pub(crate) previous: Assignment,
    pub(crate) generation: i32,
    /// Why it joins, for the coordinator's log (KIP-800).
    pub(crate) reason: &'static str,
}

/// Each member's assignment, by member id.
pub(crate) type GroupAssignment = Vec<(String, Bytes)>;

/// Partitions by topic id.
pub(crate) type PartitionsById = BTreeMap<Uuid, BTreeSet<i32>>;

/// A KIP-848 heartbeat. It leaves out what the coordinator has already been told.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct GroupHeartbeat {
    pub(crate) identity: MemberIdentity,
    pub(crate) subscription: Option<MemberSubscription>,
    pub(crate) owned: Option<PartitionsById>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AssignmentCheck {
    pub(crate) member_id: String,
    pub(crate) is_classic: bool,
    /// The member's topics, as far as they exist.
    pub(crate) topics: BTreeSet<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Request {
    /// With the member id, which is empty until the coordinator has issued one.
    Join(String, JoinSubscription),
    /// Not for the coordinator: work out every member's assignment from its subscription.
    Assign(Strategy, Vec<JoinedMember>),
    Sync(Generation, GroupAssignment),
    Heartbeat(Generation),
    /// With the member id and the reason.
    Leave(String, &'static str),
    /// Find out whether every partition of these topics has an owner.
    CheckCoverage(BTreeSet<Arc<str>>),
    /// Find out whether the member has all that the group means it to have.
    CheckAssignment(AssignmentCheck),
    /// Find out whether anything speaks against KIP-848.
    CheckProtocol,
    ConsumerGroupHeartbeat(GroupHeartbeat),
}

#[derive(Debug, Clone)]
pub(crate) enum Outcome {
    /// The leader also hears of every member.
    Joined(Generation, Option<Vec<JoinedMember>>),
    /// MEMBER_ID_REQUIRED: join again with this id (KIP-394).
    IdIssued(String),
    Assigned {
        assignments: GroupAssignment,
        /// It holds partitions back for another round.
        is_partial: bool,
    },
    Synced {
        target: Assignment,
        /// The leader never hands on a partition that is still being read, whatever the strategy.
        is_guarded: bool,
    },
    CoverageChecked {
        is_complete: bool,
    },
    Checked(Completeness),
    /// The heartbeat named a topic that the member may not describe, as the metadata now shows.
    TopicDenied,
    /// The reason to use the classic protocol, if there is one.
    ProtocolChecked(Option<&'static str>),
    HeartbeatAccepted {
        epoch: i32,
        interval: Duration,
        /// `None` if it has not changed.
        target: Option<PartitionsById>,
    },
    Accepted,
    /// With the broker's own explanation, if it gave one.
    Refused(BrokerError, Option<String>),
    Failed(Error),
}

impl Outcome {
    pub(super) fn broker_error(&self) -> Option<BrokerError> {
        match self {
            Self::Refused(broker_error, _) => Some(*broker_error),
            _ => None,
        }
    }

    /// The failure, if waiting will not cure it.
    pub(super) fn lasting_error(self) -> Option<Error> {
        let error = match self {
            Self::Refused(broker_error, explanation) => {
                Error::from_broker(broker_error, explanation.as_deref())
            }
            Self::Failed(error) => error,
            _ => return None,
        };
        if error.is_retriable() { None } else { Some(error) }
    }
}
