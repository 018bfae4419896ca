//! The order in which brokers and bootstrap servers are tried, for a request that any can serve.
//!
//! The broker that responded last comes first. A few known brokers precede the bootstrap servers, and
//! the rest follow them, so that a client is stranded neither by a cluster that has moved nor by
//! bootstrap servers that are gone (KIP-899).

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::snapshot::{Broker, Snapshot};
use crate::backoff::STAGGER;
use crate::types::{Address, Arrange, NodeId};

const BROKERS_BEFORE_BOOTSTRAP: usize = 3;
/// How long a known broker may be overdue before another is tried too.
const OVERDUE_LIMIT: Duration = Duration::from_millis(250);

/// For this long a broker that was tried in vain comes after the other brokers.
const DEMOTED_FOR: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Candidate {
    Known(Broker),
    Bootstrap(Address),
}

/// Where a request may go.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Known,
    KnownAndBootstrap,
}

#[derive(Debug)]
pub(super) struct Rotation {
    /// The bootstrap servers.
    servers: Vec<Address>,
    /// Starts at random, so that clients spread over the bootstrap servers and brokers.
    start: usize,
    last_to_respond: Option<NodeId>,
    demoted_until: BTreeMap<NodeId, Instant>,
}

impl Rotation {
    pub(super) fn new(servers: Vec<Address>, random: u64) -> Self {
        Self {
            servers,
            start: random as u16 as usize,
            last_to_respond: None,
            demoted_until: BTreeMap::new(),
        }
    }

    /// Each candidate, with how long it may be overdue before the next is tried too. Brokers that
    /// are silent or unreachable come last.
    pub(super) fn candidates(
        &self,
        now: Instant,
        snapshot: &Snapshot,
        reach: Reach,
        is_unhealthy: impl Fn(&Broker) -> bool,
    ) -> Vec<(Duration, Candidate)> {
        let mut known: Vec<Broker> = self.rotated(snapshot.all_brokers().collect());
        let is_demoted = |id| self.demoted_until.get(&id) > Some(&now);
        known.arrange_by_key(|broker| {
            (is_unhealthy(broker), Some(broker.id) != self.last_to_respond, is_demoted(broker.id))
        });
        let mut servers = self.rotated(self.servers.clone());
        // A bootstrap server with a known broker's name would be dialled just as that broker is.
        servers
            .retain(|server| reach != Reach::Known && known.iter().all(|b| b.address != *server));

        let mut order: Vec<_> =
            known.into_iter().map(|b| (OVERDUE_LIMIT, Candidate::Known(b))).collect();
        let stagger = if order.is_empty() { STAGGER } else { OVERDUE_LIMIT };
        let at = order.len().min(BROKERS_BEFORE_BOOTSTRAP);
        order.splice(
            at..at,
            servers.into_iter().map(|server| (stagger, Candidate::Bootstrap(server))),
        );
        order
    }

    /// Until it responds, a broker that has been tried is presumed to be gone.
    pub(super) fn on_tried(&mut self, now: Instant, id: NodeId) {
        self.demoted_until.retain(|_, until| *until > now);
        self.demoted_until.insert(id, now + DEMOTED_FOR);
    }

    pub(super) fn on_response(&mut self, from: Option<NodeId>) {
        self.demoted_until.retain(|id, _| Some(*id) != from);
        self.last_to_respond = from;
    }

    pub(super) fn rotate(&mut self) {
        self.last_to_respond = None;
        self.start += 1;
    }

    fn rotated<T>(&self, mut items: Vec<T>) -> Vec<T> {
        let start = self.start.checked_rem(items.len()).unwrap_or(0);
        items.rotate_left(start);
        items
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(host: &str) -> Address {
        Address::parse(host).unwrap()
    }

    fn order(rotation: &Rotation, brokers: i32) -> String {
        let brokers = (1..=brokers).map(|id| (NodeId(id), address(&format!("b{id}")))).collect();
        let snapshot = Snapshot { brokers, ..Snapshot::default() };
        let hosts = rotation
            .candidates(Instant::now(), &snapshot, Reach::KnownAndBootstrap, |_| false)
            .into_iter()
            .map(|(_, candidate)| match candidate {
                Candidate::Known(Broker { address, .. }) | Candidate::Bootstrap(address) => {
                    address.host
                }
            });
        hosts.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn bootstrap_servers_are_tried_in_rotation() {
        let mut rotation = Rotation::new(["s1", "s2", "s3"].map(address).into(), 1);
        assert_eq!(order(&rotation, 0), "s2 s3 s1");
        rotation.rotate();
        assert_eq!(order(&rotation, 0), "s3 s1 s2");
    }

    #[test]
    fn the_last_to_respond_leads_and_bootstrap_servers_come_after_three_brokers() {
        let mut rotation = Rotation::new(["s1", "b2"].map(address).into(), 0);
        rotation.on_response(Some(NodeId(4)));
        assert_eq!(order(&rotation, 5), "b4 b1 b2 s1 b3 b5");
    }
}
