//! A connection pool: at most one connection to each broker, for one purpose.
//!
//! A broker reads nothing more from a socket until it has responded, so each kind of request that it
//! may hold has a pool of its own. Connections open when first needed. Each failure delays the next
//! attempt, so callers may simply try again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ottla_wire::version::Addressee;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::describe::describe;
use super::identity::ClusterIdentity;
use super::snapshot::Broker;
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::net::{BOOTSTRAP, CONTROL, Connection, Net, dial, is_optional};
use crate::rpc::metadata;
use crate::runtime::{OwnedTask, now, sleep_until};
use crate::types::{Address, NodeId};

#[derive(Clone)]
pub(crate) struct ConnectionPool {
    context: PoolContext,
    nodes: Arc<Mutex<BTreeMap<NodeId, Arc<Node>>>>,
}

/// A pool's entry for one broker. Its own task dials, so a caller that gives up ends nobody's attempt.
struct Node {
    address: Address,
    /// How often the client had moved to another cluster when the entry was made.
    cluster_changes: u32,
    current: Arc<Mutex<Option<Connection>>>,
    waiters: mpsc::UnboundedSender<Waiter>,
    _task: OwnedTask,
}

type Waiter = oneshot::Sender<Result<Connection>>;

impl ConnectionPool {
    pub(super) fn new(net: Arc<Net>, name: &'static str, identity: ClusterIdentity) -> Self {
        let context = PoolContext { net, name, identity: Arc::new(identity) };
        Self { context, nodes: Arc::default() }
    }

    /// An empty pool of the same client.
    pub(super) fn sibling(&self, name: &'static str) -> Self {
        Self { context: PoolContext { name, ..self.context.clone() }, nodes: Arc::default() }
    }

    pub(crate) fn net(&self) -> &Net {
        &self.context.net
    }

    /// The open connection to `broker`, if there is one.
    pub(crate) fn open(&self, broker: &Broker) -> Option<Connection> {
        let current = self.node(broker).current.lock().clone();
        current.filter(Connection::is_open)
    }

    /// The open connection to `broker`, or the outcome of the next attempt to make one.
    pub(crate) async fn connect(&self, broker: &Broker) -> Result<Connection> {
        if let Some(connection) = self.open(broker) {
            return Ok(connection);
        }
        let (waiter, outcome) = oneshot::channel();
        let _ = self.node(broker).waiters.send(waiter);
        // The task ends early only when the broker's entry is replaced, for its new address or cluster.
        let moved = || Error::new(ErrorKind::Connection, format!("{broker} has moved"));
        outcome.await.unwrap_or_else(|_| Err(moved()))
    }

    /// A connection of the caller's own.
    pub(super) async fn dial_bootstrap_server(&self, address: &Address) -> Result<Connection> {
        let outcome = dial(&self.context.net, address, None, BOOTSTRAP).await;
        outcome.inspect_err(|error| tracing::warn!(%error, "a bootstrap server is unreachable"))
    }

    /// Uses `connection` for `broker`, unless one is open already.
    pub(super) fn adopt(&self, broker: &Broker, connection: Connection) -> bool {
        let is_vacant = self.open(broker).is_none();
        if is_vacant {
            self.context.limit_idling(&connection, None);
            let _dropped_after_the_lock = self.node(broker).current.lock().replace(connection);
        }
        is_vacant
    }

    pub(super) fn identity(&self) -> &ClusterIdentity {
        &self.context.identity
    }

    fn node(&self, broker: &Broker) -> Arc<Node> {
        let cluster_changes = self.identity().changes();
        let is_current = |node: &&Arc<Node>| {
            node.address == broker.address && node.cluster_changes >= cluster_changes
        };
        if let Some(node) = self.nodes.lock().get(&broker.id).filter(is_current) {
            return node.clone();
        }
        let fresh = self.start_node(broker, cluster_changes);
        let mut nodes = self.nodes.lock();
        // Another caller may have got here first.
        if let Some(node) = nodes.get(&broker.id).filter(is_current) {
            return node.clone();
        }
        let replaced = nodes.insert(broker.id, fresh.clone());
        drop(nodes);
        let of_former_cluster = replaced.filter(|node| node.cluster_changes < cluster_changes);
        if let Some(connection) = of_former_cluster.and_then(|node| node.current.lock().clone()) {
            connection.hang_up("the client has moved to another cluster");
        }
        fresh
    }

    fn start_node(&self, broker: &Broker, cluster_changes: u32) -> Arc<Node> {
        let current = Arc::new(Mutex::new(None));
        let (waiters, queue) = mpsc::unbounded_channel();
        let task = DialTask::run(self.context.clone(), broker.clone(), current.clone(), queue);
        let _task = self.net().runtime.spawn_owned(task);
        Arc::new(Node { address: broker.address.clone(), cluster_changes, current, waiters, _task })
    }
}

#[derive(Clone)]
struct PoolContext {
    net: Arc<Net>,
    /// The pool's name, for logs.
    name: &'static str,
    /// Shared by all pools of a client.
    identity: Arc<ClusterIdentity>,
}

impl PoolContext {
    /// Producers and consumers need the control pool only at their start and when metadata expires,
    /// so its connections are spare, unless one is needed again within the idle timeout.
    /// `last_closed` is when this pool's last connection to the same broker closed.
    fn limit_idling(&self, connection: &Connection, last_closed: Option<Instant>) {
        let settings = &self.net.settings;
        let is_in_use = last_closed.is_some_and(|at| now() < at + settings.idle_timeout());
        if self.name == CONTROL && settings.idle_timeout.is_none() && !is_in_use {
            connection.mark_spare();
        }
    }
}

/// Connects to one broker whenever someone waits for that, with a back-off between attempts.
struct DialTask {
    context: PoolContext,
    broker: Broker,
    backoff: Backoff,
    retry_at: Instant,
    /// How many responses the current connection had when it became ready.
    handshake_responses: u64,
    is_failing: bool,
    was_connected: bool,
}

impl DialTask {
    async fn run(
        context: PoolContext,
        broker: Broker,
        current: Arc<Mutex<Option<Connection>>>,
        mut waiters: mpsc::UnboundedReceiver<Waiter>,
    ) {
        let mut task = Self {
            backoff: context.net.reconnect_backoff(),
            context,
            broker,
            retry_at: now(),
            handshake_responses: 0,
            is_failing: false,
            was_connected: current.lock().is_some(),
        };
        while let Some(first) = waiters.recv().await {
            let last = current.lock().clone();
            let outcome = match last {
                Some(connection) if connection.is_open() => Ok(connection),
                last => {
                    let outcome = task.reconnect(last).await;
                    let _dropped_after_the_lock =
                        std::mem::replace(&mut *current.lock(), outcome.clone().ok());
                    outcome
                }
            };
            let _ = first.send(outcome.clone());
            while let Ok(waiter) = waiters.try_recv() {
                let _ = waiter.send(outcome.clone());
            }
        }
    }

    /// `last` is the connection that has closed, if the last attempt made one.
    async fn reconnect(&mut self, last: Option<Connection>) -> Result<Connection> {
        if let Some(last) = &last {
            if last.responses() > self.handshake_responses {
                self.backoff.reset();
            } else if let Some(closed_at) = last.closed_at() {
                // A broker that accepts connections and then drops them is failing too.
                self.retry_at = closed_at + self.backoff.next();
            }
        }
        sleep_until(Some(self.retry_at)).await;
        match self.dial().await {
            Ok(connection) => {
                self.on_connected(&connection, last.and_then(|last| last.closed_at()));
                Ok(connection)
            }
            Err(error) => {
                let error = self.explain(error);
                self.on_failure(&error);
                Err(error)
            }
        }
    }

    /// Another cluster's broker may have taken over the address, so each connection checks the
    /// cluster id. A broker that confirms it during the handshake needs no Metadata request for that.
    async fn dial(&self) -> Result<Connection> {
        let PoolContext { net, name, identity } = &self.context;
        let Broker { id, address } = &self.broker;
        let cluster_id = identity.id();
        let addressee =
            cluster_id.as_deref().map(|cluster_id| Addressee { cluster_id, node_id: id.0 });
        let connection = dial(net, address, addressee, name).await?;
        if !connection.is_identity_verified() {
            let request = metadata::request(Some(Vec::new()), false);
            let (response, _) =
                describe(&connection, &request, net.settings.dials_controllers).await?;
            identity.check(address, response.cluster_id.as_deref())?;
        }
        Ok(connection)
    }

    fn on_connected(&mut self, connection: &Connection, last_closed: Option<Instant>) {
        self.handshake_responses = connection.responses();
        self.context.limit_idling(connection, last_closed);
        if self.was_connected {
            self.context.net.runtime.stats.count(|counts| counts.reconnects += 1);
        }
        self.was_connected = true;
        self.is_failing = false;
        self.retry_at = now();
    }

    fn on_failure(&mut self, error: &Error) {
        self.retry_at = now() + self.backoff.next();
        if is_optional(self.context.name) {
            tracing::debug!(pool = self.context.name, %error, "a further connection was refused");
            return;
        }
        if self.is_failing {
            tracing::debug!(pool = self.context.name, %error, "still unreachable");
        } else {
            tracing::warn!(pool = self.context.name, %error, "a broker is unreachable");
        }
        self.is_failing = true;
        self.context.net.peers.on_failure(&self.broker.address, error, self.retry_at);
    }

    /// This address came from a broker that did respond, so if it has never worked, it may be wrong.
    fn explain(&self, error: Error) -> Error {
        let peers = &self.context.net.peers;
        let Broker { id, address } = &self.broker;
        if error.kind() != ErrorKind::Connection
            || peers.get(address).was_ever_reached
            || peers.has_lost_any()
        {
            return error;
        }
        error.context(format_args!("broker {id} advertises {address}, which this client has never been able to reach (if that broker is up, correct its advertised.listeners)"))
    }
}
