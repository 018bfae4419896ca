//! Sending a request that any broker can serve, such as Metadata or FindCoordinator.
//!
//! Brokers are tried in the order that `bootstrap.rs` gives. The next one is tried as soon as the
//! earlier ones have failed or are overdue, and the first response counts.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::bootstrap::{Candidate, Reach, Rotation};
use super::identity::ClusterIdentity;
use super::pool::ConnectionPool;
use super::snapshot::{Broker, Snapshot};
use crate::error::Result;
use crate::net::{BOOTSTRAP, CONTROL, Connection, Net, all_failed, race};
use crate::runtime::{now, sleep_until};
use crate::types::{Address, NodeId};

pub(super) struct AnyBroker {
    control: ConnectionPool,
    rotation: Mutex<Rotation>,
}

/// The address and the pool of each attempt that has come to a certain step.
type Attempts = Mutex<Vec<(Address, &'static str)>>;

impl AnyBroker {
    pub(super) fn new(
        net: Arc<Net>,
        bootstrap_servers: Vec<Address>,
        identity: ClusterIdentity,
    ) -> Self {
        let rotation = Mutex::new(Rotation::new(bootstrap_servers, net.runtime.random()));
        Self { control: ConnectionPool::new(net, CONTROL, identity), rotation }
    }

    pub(super) fn control(&self) -> &ConnectionPool {
        &self.control
    }

    pub(super) fn rotate(&self) {
        self.rotation.lock().rotate();
    }

    /// Keeps a connection to a bootstrap server that has turned out to be a known broker.
    pub(super) fn adopt(&self, broker: &Broker, connection: Connection) {
        if self.control.adopt(broker, connection) {
            self.rotation.lock().on_response(Some(broker.id));
        }
    }

    pub(super) async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        snapshot: &Snapshot,
        reach: Reach,
        send: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let peers = &self.control.net().peers;
        let is_unhealthy = |broker: &Broker| peers.get(&broker.address).is_unhealthy(now());
        let unhealthy: Vec<_> = snapshot.all_brokers().filter(is_unhealthy).collect();
        let candidates = self
            .rotation
            .lock()
            .candidates(now(), snapshot, reach, |broker| unhealthy.contains(broker));

        let send = &send;
        let begun = &Attempts::default();
        let sent = &Attempts::default();
        let attempts = candidates.into_iter().map(|(overdue_limit, candidate)| {
            let target = match &candidate {
                Candidate::Known(broker) => (broker.address.clone(), CONTROL),
                Candidate::Bootstrap(address) => (address.clone(), BOOTSTRAP),
            };
            let same_target = target.clone();
            let head_start = move || async move {
                begun.lock().push(same_target);
                sleep_until(Some(now() + overdue_limit)).await;
                self.until_overdue(begun, overdue_limit).await;
            };
            let attempt = async move {
                let (id, connection) = self.connect(candidate).await?;
                // Several may have connected by now, and the response may be large.
                self.until_overdue(sent, overdue_limit).await;
                sent.lock().push(target);
                let response = send(connection).await?;
                self.rotation.lock().on_response(id);
                Ok(response)
            };
            (head_start, attempt)
        });
        race(attempts.collect()).await.map_err(|failures| {
            self.rotate();
            all_failed("no broker answered", failures)
        })
    }

    async fn connect(&self, candidate: Candidate) -> Result<(Option<NodeId>, Connection)> {
        match candidate {
            Candidate::Known(broker) => {
                self.rotation.lock().on_tried(now(), broker.id);
                Ok((Some(broker.id), self.control.connect(&broker).await?))
            }
            Candidate::Bootstrap(address) => {
                Ok((None, self.control.dial_bootstrap_server(&address).await?))
            }
        }
    }

    /// Waits until all of these attempts are overdue by `limit`. A broker that is far away, throttling
    /// or in the middle of a long response is not. To try another would only load the same link twice.
    async fn until_overdue(&self, attempts: &Attempts, limit: Duration) {
        let peers = &self.control.net().peers;
        loop {
            let attempts = attempts.lock().clone();
            let due_times =
                attempts.iter().filter_map(|(address, pool)| peers.due_in_pool(address, pool));
            match due_times.max() {
                Some(due) if due + limit > now() => sleep_until(Some(due.min(now()) + limit)).await,
                _ => return,
            }
        }
    }
}
