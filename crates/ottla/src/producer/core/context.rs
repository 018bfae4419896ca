//! What the core may read of the world while it handles an event.

use std::time::{Duration, Instant};

use crate::cluster::{Broker, RefreshReason};
use crate::error::Error;
use crate::net::LinkEstimate;
use crate::types::NodeId;

/// One of the producer's connections. It may have several to each broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConnectionId {
    pub(crate) node: NodeId,
    pub(crate) index: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) now: Instant,
    pub(crate) network: &'a dyn Network,
}

/// What the connections have found out. They alone judge liveness and rate, by the bytes that arrive.
pub(crate) trait Network {
    /// What is wrong with a broker, over all of the client's connections to it.
    fn problem(&self, broker: &Broker, now: Instant) -> Option<RefreshReason>;

    /// The likeliest reason for a wait that the client as a whole knows of.
    fn client_error(&self) -> Option<Error>;

    fn is_open(&self, connection: ConnectionId) -> bool;

    /// The link of a connection that has requests in flight.
    fn link(&self, connection: ConnectionId) -> LinkEstimate;

    /// The round trip of such a connection, as its handshake showed it.
    fn round_trip(&self, connection: ConnectionId) -> Duration;

    /// Whether a response on this very connection is overdue.
    fn is_silent(&self, connection: ConnectionId, now: Instant) -> bool;

    /// When the broker's last announced throttle of this connection ends.
    fn throttled_until(&self, connection: ConnectionId) -> Option<Instant>;
}
