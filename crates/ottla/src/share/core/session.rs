//! What the core knows of one broker, and of its share session there.
//!
//! ```text
//!        ┌─▶ Connecting ─▶ Fetching ─▶ Unpacking ─┐
//!  Idle ─┼─────────────────────▲                  ├─▶ Idle
//!        ├─▶ Acknowledging, or Renewing ──────────┘
//!        └─▶ Closing ─▶ Closed
//! ```
//!
//! One request is in flight at a time, since fetches and acknowledgements both count in the session's
//! epoch. A broker ends a session, and its locks, when the connection closes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::Action;
use super::context::Context;
use crate::backoff::Backoff;
use crate::cluster::RefreshReason;
use crate::error::{Error, ErrorAction};
use crate::group::RepeatedFailures;
use crate::net::SILENCE;
use crate::rpc::share_acknowledge::Acknowledgements;
use crate::rpc::share_fetch::{INITIAL_EPOCH, TopicIdPartition};
use crate::runtime::Runtime;
use crate::share::buffer::{LockId, finishes_work};
use crate::types::{NodeId, TopicPartition};

pub(super) type Partitions = BTreeMap<TopicIdPartition, TopicPartition>;

pub(super) struct BrokerState {
    pub(super) node: NodeId,
    /// The assigned partitions that it leads.
    pub(super) partitions: Partitions,
    pub(super) phase: Phase,
    pub(super) session: Option<Session>,
    /// When the last of the session's locks ends.
    pub(super) locked_until: Option<Instant>,

    pub(super) fetch_not_before: Option<Instant>,
    pub(super) fetch_backoff: Backoff,
    pub(super) fetch_failures: RepeatedFailures,
    /// Each of the two errors is cleared only by a success of its own kind.
    pub(super) fetch_error: Option<Error>,

    /// Set while acknowledgements are being retried.
    pub(super) ack_retry: Option<AckRetry>,
    pub(super) ack_backoff: Backoff,
    pub(super) ack_error: Option<Error>,
}

pub(super) enum Phase {
    Idle,
    Connecting { began: Instant },
    Fetching(SentFetch),
    Unpacking(ArrivedFetch),
    Acknowledging(Acknowledgements),
    Renewing { locks: Vec<LockId>, sent_at: Instant },
    Closing,
    Closed,
}

pub(super) struct Session {
    next_epoch: i32,
    /// Those that the broker may have in it.
    pub(super) partitions: Partitions,
}

pub(super) struct SentFetch {
    /// When the attempt began, which is before any connecting.
    pub(super) began: Instant,
    /// When the broker could start on it.
    pub(super) sent_at: Instant,
    pub(super) opens_session: bool,
    pub(super) partitions: Partitions,
    pub(super) forgotten: Partitions,
}

pub(super) struct ArrivedFetch {
    pub(super) began: Instant,
    /// Those in which it has acquired offsets.
    pub(super) partitions: Vec<(TopicIdPartition, TopicPartition)>,
    pub(super) acknowledge_until: Instant,
    pub(super) deliver_until: Instant,
    /// What is wrong with some partition, or with the link.
    pub(super) error: Option<Error>,
}

#[derive(Clone, Copy)]
pub(super) struct AckRetry {
    pub(super) at: Instant,
    /// The end of the locks that were held at the first failure.
    pub(super) deadline: Instant,
}

impl BrokerState {
    pub(super) fn new(node: NodeId, runtime: &Runtime) -> Self {
        Self {
            node,
            partitions: Partitions::new(),
            phase: Phase::Idle,
            session: None,
            locked_until: None,
            fetch_not_before: None,
            fetch_backoff: runtime.backoff(),
            fetch_failures: RepeatedFailures::default(),
            fetch_error: None,
            ack_retry: None,
            ack_backoff: runtime.backoff(),
            ack_error: None,
        }
    }

    /// Leaves it idle, and gives what it was doing.
    pub(super) fn take_phase(&mut self) -> Phase {
        std::mem::replace(&mut self.phase, Phase::Idle)
    }

    /// The locks end with the session, so its records and its acknowledgements count no longer.
    pub(super) fn end_session(&mut self, cx: &mut Context<'_>, cause: &Error) {
        self.ack_retry = None;
        self.ack_error = None;
        if self.session.take().is_some() {
            cx.actions.push_back(Action::HangUp(self.node));
        }
        cx.shared.acquired.retain(|(acquisition, _)| acquisition.node != self.node);
        let acks = cx.acks(self.node);
        acks.on_session_ended();
        if acks.take().values().any(|batches| finishes_work(batches)) {
            cx.shared.on_acks_lost(cause.clone());
        }
    }

    /// What the connections say is wrong with the broker, and when to look again.
    pub(super) fn check(&self, cx: &Context<'_>) -> (Option<RefreshReason>, Option<Instant>) {
        let Some(broker) = cx.snapshot.broker(self.node) else { return (None, None) };
        let (problem, next_check) = cx.network.check(&broker, cx.now);
        (problem, Some(next_check))
    }

    /// Finds out whether other brokers have taken its partitions over.
    pub(super) fn refresh_metadata(&self, cx: &mut Context<'_>, reason: RefreshReason) {
        let topics: Vec<Arc<str>> =
            self.partitions.values().map(|name| name.topic.clone()).collect();
        cx.actions.push_back(Action::RefreshMetadata(reason, topics));
    }
}

impl Session {
    pub(super) fn new() -> Self {
        Self { next_epoch: INITIAL_EPOCH, partitions: Partitions::new() }
    }

    /// Gives the epoch for the next request. Epochs wrap from `i32::MAX` to 1.
    pub(super) fn take_epoch(&mut self) -> i32 {
        let epoch = self.next_epoch;
        self.next_epoch = epoch.checked_add(1).unwrap_or(1);
        epoch
    }
}

/// A broker that refuses a request for a passing reason keeps the session and its locks, and counts
/// the request's epoch as used.
pub(super) fn leaves_session_open(error: &Error) -> bool {
    error.broker_error().is_some() && error.is_retriable()
}

/// A leader stores acknowledgements with the share coordinator, and passes that one's errors on. If
/// the leader itself has changed, the locks have gone with it.
pub(super) fn is_worth_retrying(error: &Error) -> bool {
    matches!(error.error_action(), Some(ErrorAction::Retry | ErrorAction::FindCoordinator))
}

/// For how much of a lock an acknowledgement may be given. It may wait behind a fetch, and has to arrive in time.
pub(super) fn usable_part(lock: Duration, max_wait: Duration) -> Duration {
    lock - (max_wait + SILENCE).min(lock / 4)
}
