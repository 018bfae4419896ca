//! The connections that carry a share consumer's sessions, and the requests on them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ottla_wire::messages::{ShareAcknowledgeRequest, ShareFetchRequest, ShareFetchResponse};

use crate::cluster::{Broker, Cluster, ConnectionPool, RefreshReason};
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Connection, PendingResponse};
use crate::rpc::share_acknowledge;
use crate::rpc::share_fetch::{self, PartitionRecords};
use crate::share::buffer::unpack;
use crate::share::core::{Event, Network, ShareConnection};
use crate::share::settings::MAX_DECOMPRESSED_SIZE;
use crate::types::NodeId;

/// To decode more than this is worth a thread of its own.
const HEAVY: usize = 64 << 10;

pub(super) struct SessionConnections {
    cluster: Cluster,
    pool: ConnectionPool,
    group: Arc<str>,
    member_id: String,
    max_decompressed_size: usize,
    /// A session lives and dies with one connection, so none is replaced until the core says so.
    connections: BTreeMap<NodeId, Connection>,
    dials: FuturesUnordered<BoxFuture<'static, (NodeId, Result<Connection>)>>,
    events: FuturesUnordered<BoxFuture<'static, Event>>,
}

impl SessionConnections {
    pub(super) fn new(
        cluster: Cluster,
        group: Arc<str>,
        member_id: String,
        max_decompressed_size: usize,
    ) -> Self {
        Self {
            pool: cluster.pool("share"),
            cluster,
            group,
            member_id,
            max_decompressed_size,
            connections: BTreeMap::new(),
            dials: FuturesUnordered::new(),
            events: FuturesUnordered::new(),
        }
    }

    /// It is cancel-safe, and gives `None` at once if nothing is under way.
    pub(super) async fn next_event(&mut self) -> Option<Event> {
        tokio::select! {
            biased;
            Some((node, result)) = self.dials.next() => {
                let result = result.map(|connection| {
                    // A lock may outlast the idle timeout.
                    connection.keep_open();
                    self.connections.insert(node, connection);
                });
                Some(Event::Connected(node, result))
            }
            Some(event) = self.events.next() => Some(event),
            else => None,
        }
    }

    pub(super) fn connect(&mut self, broker: Broker) {
        let pool = self.pool.clone();
        self.dials.push(async move { (broker.id, pool.connect(&broker).await) }.boxed());
    }

    pub(super) fn hang_up(&mut self, node: NodeId) {
        if let Some(connection) = self.connections.remove(&node) {
            connection.hang_up("its share session has ended");
        }
    }

    pub(super) fn fetch(&mut self, node: NodeId, params: &share_fetch::Params) {
        let sent = self.send_fetch(node, params);
        let response = async move { share_fetch::parse(sent?.await?) };
        self.events.push(response.map(move |result| Event::Fetched(node, result)).boxed());
    }

    pub(super) fn acknowledge(&mut self, node: NodeId, params: &share_acknowledge::Params) {
        let request = share_acknowledge::request(&self.group, &self.member_id, params);
        let connection = self.session_connection(node).cloned();
        let response =
            async move { share_acknowledge::parse(&connection?.call(|_| request).await?) };
        self.events.push(response.map(move |result| Event::Acknowledged(node, result)).boxed());
    }

    pub(super) fn unpack(&mut self, node: NodeId, partitions: Vec<PartitionRecords>) {
        let bytes: usize = partitions.iter().map(|records| records.batches.len()).sum();
        let runtime = self.cluster.runtime().clone();
        let batch_limit = self.max_decompressed_size;
        let job = self.cluster.runtime().job(bytes > HEAVY, move || {
            // What does not fit is released, which counts as a delivery. So a low limit on one batch
            // must not hold for the whole response.
            let mut room = batch_limit.max(MAX_DECOMPRESSED_SIZE);
            partitions
                .into_iter()
                .map(|records| unpack(records, &runtime.codecs, batch_limit, &mut room))
                .collect()
        });
        self.events.push(job.map(move |result| Event::Unpacked(node, result)).boxed());
    }

    fn send_fetch(
        &self,
        node: NodeId,
        params: &share_fetch::Params,
    ) -> Result<PendingResponse<ShareFetchResponse>> {
        let connection = self.session_connection(node)?;
        let request = share_fetch::request(&self.group, &self.member_id, params);
        Ok(connection.send(&request, connection.version::<ShareFetchRequest>()?, params.max_wait))
    }

    fn session_connection(&self, node: NodeId) -> Result<&Connection> {
        self.connections
            .get(&node)
            .ok_or_else(|| Error::new(ErrorKind::Connection, "the share session has ended"))
    }
}

impl Network for SessionConnections {
    fn check(&self, broker: &Broker, now: Instant) -> (Option<RefreshReason>, Instant) {
        self.cluster.check(broker, now)
    }

    fn connection(&self, node: NodeId) -> Option<ShareConnection> {
        let connection = self.connections.get(&node).filter(|connection| connection.is_open())?;
        Some(ShareConnection {
            link: connection.link(),
            can_renew: connection
                .accepts::<ShareAcknowledgeRequest>(share_acknowledge::FIRST_WITH_RENEWAL),
            throttled_until: connection.throttled_until(),
        })
    }
}
