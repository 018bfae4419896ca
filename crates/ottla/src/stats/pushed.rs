//! What is counted only to be pushed to brokers (KIP-714).

use std::collections::BTreeMap;

use super::distribution::Distribution;

/// What a client has been used as, which decides the names of its metrics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Producer,
    Consumer,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Pushed {
    /// Whether any broker has listed the requests for telemetry, as it does only if it has a plug-in.
    pub(crate) is_offered: bool,
    /// Each role, with the labels of the latest producer or consumer, such as `group_id`.
    pub(crate) roles: BTreeMap<Role, Vec<(&'static str, String)>>,
    /// From a batch's first record to its first request.
    pub(crate) queue_micros: Distribution,
    /// Only of the responses that had a throttle.
    pub(crate) produce_throttle_micros: Distribution,
    pub(crate) rebalance_micros: Distribution,
    pub(crate) assigned_partitions: u64,
}
