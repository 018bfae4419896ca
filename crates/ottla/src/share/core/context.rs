//! What every part of the core may read and change while it handles an event.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::action::Action;
use crate::cluster::{Broker, RefreshReason, Snapshot};
use crate::error::Error;
use crate::group::RepeatedFailures;
use crate::net::LinkEstimate;
use crate::runtime::Runtime;
use crate::share::buffer::{PendingAcks, ShareBuffer, SharedState};
use crate::share::settings::ShareSettings;
use crate::types::NodeId;

pub(super) struct Context<'a> {
    pub(super) now: Instant,
    pub(super) network: &'a dyn Network,
    pub(super) snapshot: &'a Snapshot,
    pub(super) settings: &'a ShareSettings,
    pub(super) runtime: &'a Runtime,
    pub(super) buffer: &'a Arc<ShareBuffer>,
    /// The buffer's state, which is locked for the length of the event.
    pub(super) shared: &'a mut SharedState,
    pub(super) actions: &'a mut VecDeque<Action>,
}

/// What the connections have found out. They alone judge liveness and rate, by the bytes that arrive.
pub(crate) trait Network {
    /// What is wrong with a broker, over all of the client's connections to it, and when to look again.
    fn check(&self, broker: &Broker, now: Instant) -> (Option<RefreshReason>, Instant);

    /// The connection for a broker's share session, if that is open.
    fn connection(&self, node: NodeId) -> Option<ShareConnection>;
}

pub(crate) struct ShareConnection {
    pub(crate) link: LinkEstimate,
    pub(crate) can_renew: bool,
    /// When the broker's last announced throttle ends.
    pub(crate) throttled_until: Option<Instant>,
}

impl Context<'_> {
    pub(super) fn acks(&mut self, node: NodeId) -> &mut PendingAcks {
        self.shared.acks.entry(node).or_default()
    }

    /// Reports a failure that is being retried, if waiting will not cure it or has not.
    pub(super) fn on_retried_failure(&mut self, error: &Error, repeated: &mut RepeatedFailures) {
        tracing::debug!(%error, "retrying");
        if error.needs_attention() {
            self.shared.report(error.clone());
        } else if let Some(error) = repeated.on_failure(self.now, error) {
            self.shared.report(error);
        }
    }
}
