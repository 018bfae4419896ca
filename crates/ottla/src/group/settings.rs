//! A group member's settings, and the protocol that follows from them.

use std::time::Duration;

use super::Strategy;
use crate::error::{Error, Result, check_duration, check_name};

/// A member can join only if it has a strategy in common with all the others. Java and librdkafka
/// offer range by default, and aiokafka only round-robin.
const DEFAULT_STRATEGIES: &[Strategy] =
    &[Strategy::CooperativeSticky, Strategy::Range, Strategy::RoundRobin];
/// The Java client's and librdkafka's default for `heartbeat.interval.ms`.
const CLASSIC_INTERVAL: Duration = Duration::from_secs(3);

/// How the members of a group agree on who reads what.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// `Consumer` where the cluster offers it. It is `Classic` if the group has classic members
    /// already, or if strategies, a session timeout or a heartbeat interval were set.
    #[default]
    Auto,
    /// One member shares the partitions out, in rebalances that all of them join.
    Classic,
    /// The coordinator shares them out, and moves each member on its own (KIP-848, Kafka 4.0).
    Consumer,
}

#[derive(Debug, Clone)]
pub(crate) struct GroupSettings {
    pub(crate) protocol: GroupProtocol,
    pub(crate) strategies: Option<Vec<Strategy>>,
    pub(crate) server_assignor: Option<String>,
    pub(crate) instance_id: Option<String>,
    pub(crate) session_timeout: Option<Duration>,
    pub(crate) heartbeat_interval: Option<Duration>,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) revoke_timeout: Option<Duration>,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            protocol: GroupProtocol::Auto,
            strategies: None,
            server_assignor: None,
            instance_id: None,
            session_timeout: None,
            heartbeat_interval: None,
            rebalance_timeout: Duration::from_secs(300),
            revoke_timeout: None,
        }
    }
}

impl GroupSettings {
    /// It is `Auto` only if the cluster has to decide.
    pub(crate) fn protocol(&self) -> GroupProtocol {
        let timed = self.session_timeout.or(self.heartbeat_interval).is_some();
        match self.protocol {
            GroupProtocol::Auto if self.server_assignor.is_some() => GroupProtocol::Consumer,
            GroupProtocol::Auto if timed || self.strategies.is_some() => GroupProtocol::Classic,
            protocol => protocol,
        }
    }

    pub(crate) fn strategies(&self) -> &[Strategy] {
        self.strategies.as_deref().unwrap_or(DEFAULT_STRATEGIES)
    }

    pub(crate) fn session_timeout(&self) -> Duration {
        self.session_timeout.unwrap_or(Duration::from_secs(45))
    }

    /// The usual time between the heartbeats of a classic member.
    pub(crate) fn heartbeat_interval(&self) -> Duration {
        self.heartbeat_interval.unwrap_or(self.longest_heartbeat_interval().min(CLASSIC_INTERVAL))
    }

    /// The limit on the interval that a KIP-848 coordinator sets. Unless the user has set it, it
    /// lets a session survive one lost heartbeat.
    pub(crate) fn longest_heartbeat_interval(&self) -> Duration {
        self.heartbeat_interval.unwrap_or(self.session_timeout() / 3)
    }

    pub(crate) fn revoke_timeout(&self) -> Duration {
        self.revoke_timeout.unwrap_or((self.rebalance_timeout / 2).min(Duration::from_secs(60)))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_duration("the session timeout (session.timeout.ms)", self.session_timeout())?;
        if let Some(interval) = self.heartbeat_interval {
            check_duration("the heartbeat interval (heartbeat.interval.ms)", interval)?;
        } else {
            check_duration(
                "a third of the session timeout (session.timeout.ms)",
                self.heartbeat_interval(),
            )?;
        }
        check_duration("the rebalance timeout (rebalance.timeout.ms)", self.rebalance_timeout)?;
        if let Some(id) = &self.instance_id {
            check_name("an instance id", id)?;
        }
        if let Some(name) = &self.server_assignor {
            check_name("an assignor's name", name)?;
        }
        for strategy in self.strategies() {
            check_name("a strategy's name", strategy.name())?;
        }
        let is_consumer = self.protocol() == GroupProtocol::Consumer;
        let problem = if self.strategies().is_empty() {
            "a group member needs at least one assignment strategy"
        } else if is_consumer && self.strategies.is_some() {
            "strategies belong to the classic protocol; under KIP-848 name a server assignor"
        } else if !is_consumer && self.server_assignor.is_some() {
            "a server assignor belongs to KIP-848; under the classic protocol name strategies"
        } else if self.heartbeat_interval() >= self.session_timeout() {
            "the heartbeat interval must be shorter than the session timeout (heartbeat.interval.ms, session.timeout.ms)"
        } else if self.revoke_timeout() >= self.rebalance_timeout {
            "the revoke timeout must be shorter than the rebalance timeout (revoke.timeout.ms, rebalance.timeout.ms)"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}
