//! Consumer groups.
//!
//! A membership protocol only says which partitions this member *should* have. The
//! [`Reconciler`] then moves it from what it has to that target, and reports back. The classic
//! protocol is here; KIP-848's fits the same two inputs and outputs.

pub(crate) mod assign;
mod classic;
pub(crate) mod offsets;
mod reconcile;
pub(crate) mod requests;

use std::collections::BTreeSet;
use std::time::Duration;

pub use assign::Strategy;
pub(crate) use classic::{Change, Classic, Generation, Outcome, PerMember, Request, Token};
pub(crate) use reconcile::{Reconciler, Step};

use crate::backoff::check_duration;
use crate::error::{Error, Result};
use crate::types::TopicPartition;

pub(crate) type Assignment = BTreeSet<TopicPartition>;

#[derive(Debug, Clone)]
pub(crate) struct GroupSettings {
    pub(crate) strategies: Vec<Strategy>,
    pub(crate) session_timeout: Duration,
    pub(crate) heartbeat_interval: Option<Duration>,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) revoke_timeout: Option<Duration>,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            strategies: vec![Strategy::CooperativeSticky, Strategy::Range],
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: None,
            rebalance_timeout: Duration::from_secs(300),
            revoke_timeout: None,
        }
    }
}

impl GroupSettings {
    /// Members learn of a rebalance only through heartbeats, so these set the pace of recovery.
    pub(crate) fn heartbeat_interval(&self) -> Duration {
        self.heartbeat_interval
            .unwrap_or((self.session_timeout / 3).min(Duration::from_millis(500)))
    }

    pub(crate) fn revoke_timeout(&self) -> Duration {
        self.revoke_timeout.unwrap_or((self.rebalance_timeout / 2).min(Duration::from_secs(60)))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_duration("the session timeout", self.session_timeout)?;
        check_duration("the heartbeat interval", self.heartbeat_interval())?;
        check_duration("the rebalance timeout", self.rebalance_timeout)?;
        let problem = if self.strategies.is_empty() {
            "a group member needs at least one assignment strategy"
        } else if self.heartbeat_interval() >= self.session_timeout {
            "the heartbeat interval must be shorter than the session timeout"
        } else if self.revoke_timeout() >= self.rebalance_timeout {
            "the revoke timeout must be shorter than the rebalance timeout"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}
