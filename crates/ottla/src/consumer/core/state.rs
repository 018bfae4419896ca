//! The parts of a consumer's core. The decisions that span several of them are functions of this.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::{Action, Actions};
use super::fetcher::Fetcher;
use super::log_ends::LogEnds;
use super::member::Member;
use super::offset_sync::OffsetSync;
use super::partitions::Partitions;
use super::topics::SubscribedTopics;
use super::watchdog::Watchdog;
use crate::cluster::Snapshot;
use crate::consumer::buffer::{ConsumerBuffer, TxnOffsetsRequest};
use crate::error::{Error, Result};
use crate::group::{MemberIdentity, Membership, Reconciler};
use crate::runtime::Runtime;

pub(super) struct State {
    pub(super) buffer: Arc<ConsumerBuffer>,
    pub(super) runtime: Arc<Runtime>,
    pub(super) actions: Actions,

    pub(super) snapshot: Arc<Snapshot>,
    pub(super) metadata_max_age: Duration,
    pub(super) topics: SubscribedTopics,

    pub(super) partitions: Partitions,
    pub(super) fetcher: Fetcher,
    pub(super) log_ends: LogEnds,

    /// With a group or an offset store.
    pub(super) offsets: Option<OffsetSync>,
    /// The transactions that wait to hear what to commit.
    pub(super) txn_requests: Vec<TxnOffsetsRequest>,

    /// With a group.
    pub(super) member: Option<Member>,
    pub(super) reconciler: Reconciler,
    /// Under which the application has last been told of a rebalance's result.
    pub(super) announced_as: Option<MemberIdentity>,
    pub(super) rebalancing_since: Option<Instant>,
    pub(super) watchdog: Option<Watchdog>,
    pub(super) absence: Option<Absence>,
    /// What closing returns, if a stall has wasted work.
    pub(super) stalled_work: Option<Error>,
    pub(super) closing: Option<Closing>,
}

/// Why a member has left its group for a while, or is leaving.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Absence {
    /// It returns with the next receive.
    Stalled,
    /// It returns at once, under a new member id, so that the coordinator refuses a late commit.
    CommitInDoubt,
}

pub(super) struct Closing {
    pub(super) deadline: Instant,
    pub(super) has_released_all: bool,
    pub(super) result: Result<()>,
}

impl State {
    /// `None` unless the consumer has joined a group, or is joining one.
    pub(super) fn membership(&self) -> Option<&dyn Membership> {
        self.member.as_ref()?.membership.as_deref()
    }

    pub(super) fn membership_mut(&mut self) -> Option<&mut Box<dyn Membership>> {
        self.member.as_mut()?.membership.as_mut()
    }

    pub(super) fn group(&self) -> Option<&str> {
        self.buffer.settings.group_id.as_deref()
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.absence == Some(Absence::Stalled)
    }

    /// A topic that is no longer wanted is followed until its partitions have gone.
    pub(super) fn watch_topics(&mut self) {
        self.partitions.forget_earlier_outside(&self.topics.names);
        let mut topics = self.topics.names.clone();
        topics.extend(self.partitions.owned.keys().map(|name| name.topic.clone()));
        self.actions.push_back(Action::WatchTopics(topics));
    }
}

impl Absence {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Stalled => "the application has stalled",
            Self::CommitInDoubt => {
                "a commit went unanswered, and could have undone a transaction's"
            }
        }
    }
}
