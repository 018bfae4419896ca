//! Sending fetches and look-ups to the brokers that hold the consumer's partitions.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ottla_wire::messages::{FetchRequest, FetchResponse, OffsetForLeaderEpochRequest};

use crate::cluster::{Broker, Cluster, ConnectionPool};
use crate::consumer::core::{Lookup, LookupPurpose, LookupQueries};
use crate::consumer::position::Isolation;
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Connection, PendingResponse};
use crate::rpc::list_offsets::{self, FoundOffsets};
use crate::rpc::{fetch, offset_for_leader_epoch};
use crate::types::{FIRST_FETCH_WITH_TOPIC_IDS, Gather, NodeId};

pub(super) struct BrokerConnections {
    /// The consumer's own, because a broker reads nothing more from a connection while it holds a fetch.
    pub(super) pool: ConnectionPool,
    shared_pool: ConnectionPool,
    isolation: Isolation,
    /// The connections on which a fetch is in flight.
    pub(super) fetching: BTreeMap<NodeId, Connection>,
    events: FuturesUnordered<BoxFuture<'static, BrokerEvent>>,
}

pub(super) enum BrokerEvent {
    Connected(NodeId, Result<()>),
    Fetched(NodeId, Result<fetch::Response>),
    LookedUp(LookupPurpose, Result<FoundOffsets>),
}

impl BrokerConnections {
    pub(super) fn new(cluster: &Cluster, isolation: Isolation) -> Self {
        Self {
            pool: cluster.pool("fetch"),
            shared_pool: cluster.control().clone(),
            isolation,
            fetching: BTreeMap::new(),
            events: FuturesUnordered::new(),
        }
    }

    /// It is cancel-safe, and gives `None` at once if nothing is under way.
    pub(super) async fn next_event(&mut self) -> Option<BrokerEvent> {
        let event = self.events.next().await?;
        if let BrokerEvent::Fetched(node, _) = &event {
            self.fetching.remove(node);
        }
        Some(event)
    }

    pub(super) fn connect(&mut self, broker: Broker) {
        let pool = self.pool.clone();
        let connect =
            async move { BrokerEvent::Connected(broker.id, pool.connect(&broker).await.map(drop)) };
        self.events.push(connect.boxed());
    }

    pub(super) fn fetch(&mut self, broker: &Broker, params: &fetch::Params) {
        let node = broker.id;
        let sent = self.send_fetch(broker, params);
        let response = async move { Ok(fetch::parse(sent?.await?)?) };
        self.events.push(response.map(move |result| BrokerEvent::Fetched(node, result)).boxed());
    }

    pub(super) fn cancel_fetch(&self, node: NodeId, why: &str) {
        if let Some(connection) = self.fetching.get(&node) {
            connection.hang_up(why);
        }
    }

    pub(super) fn look_up(&mut self, lookup: Lookup) {
        let Lookup { purpose, leader, uses_fetch_connection, queries } = lookup;
        let pool = if uses_fetch_connection { &self.pool } else { &self.shared_pool };
        let response = look_up(pool.clone(), leader, self.isolation, queries);
        self.events
            .push(response.map(move |result| BrokerEvent::LookedUp(purpose, result)).boxed());
    }

    fn send_fetch(
        &mut self,
        broker: &Broker,
        params: &fetch::Params,
    ) -> Result<PendingResponse<FetchResponse>> {
        // The core has just seen it open, but another thread may have closed it since.
        let Some(connection) = self.pool.open(broker) else {
            return Err(Error::new(
                ErrorKind::Connection,
                format!("the connection to {broker} has closed"),
            ));
        };
        let newest = if params.session.by_id { i16::MAX } else { FIRST_FETCH_WITH_TOPIC_IDS - 1 };
        let version = connection.version_up_to::<FetchRequest>(newest)?;
        let response = connection.send(&fetch::request(params), version, params.max_wait);
        self.fetching.insert(broker.id, connection);
        Ok(response)
    }
}

async fn look_up(
    pool: ConnectionPool,
    leader: Broker,
    isolation: Isolation,
    queries: LookupQueries,
) -> Result<FoundOffsets> {
    let connection = pool.connect(&leader).await?;
    match queries {
        LookupQueries::ListOffsets(queries) => {
            let request = list_offsets::request(
                &queries,
                isolation as i8,
                pool.net().settings.request_timeout,
            );
            Ok(list_offsets::parse(&connection.call(|_| request).await?))
        }
        LookupQueries::OffsetForLeaderEpoch(queries) => {
            let version = connection.version::<OffsetForLeaderEpochRequest>();
            if !version.is_ok_and(|version| version >= offset_for_leader_epoch::FIRST_FOR_CONSUMERS)
            {
                // This broker cannot validate positions, so they stand as they are.
                return Ok(queries.into_iter().map(|query| (query.partition, Ok(None))).gather());
            }
            let request = offset_for_leader_epoch::request(&queries);
            Ok(offset_for_leader_epoch::parse(&connection.call(|_| request).await?))
        }
    }
}
