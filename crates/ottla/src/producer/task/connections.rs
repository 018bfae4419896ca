//! The producer's connections to brokers, and the Produce requests in flight on them.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ottla_wire::guard;
use ottla_wire::messages::{ProduceRequest, ProduceResponse};

use crate::cluster::{Broker, Cluster, ConnectionPool, RefreshReason};
use crate::error::{Error, Result};
use crate::net::{Connection, FURTHER_PRODUCE, LinkEstimate, NoResponse, PendingResponse};
use crate::producer::core::{ConnectionId, Context, Network};
use crate::producer::settings::{Acks, ProducerSettings};
use crate::rpc::produce::{self, PartitionBatch, PartitionResponse, Versions};

pub(super) enum ConnectionEvent {
    Dialled(Result<()>),
    /// For the oldest request in flight.
    Response(Result<Vec<PartitionResponse>, NoResponse>),
}

pub(super) struct Connections {
    cluster: Cluster,
    /// One for each index of a connection.
    pools: Vec<ConnectionPool>,
    /// Whether every connection but a broker's first is there only while it raises the rate.
    is_adaptive: bool,
    entries: BTreeMap<ConnectionId, Entry>,
}

#[derive(Default)]
struct Entry {
    dialing: Option<BoxFuture<'static, Result<Connection>>>,
    in_flight: VecDeque<PendingProduce>,
}

struct PendingProduce {
    response: PendingResponse<ProduceResponse>,
    connection: Connection,
    version: i16,
    batches: Vec<PartitionBatch>,
}

impl Connections {
    pub(super) fn new(cluster: Cluster, per_broker: Option<usize>) -> Self {
        let pools = (0..per_broker.unwrap_or(1)).map(|_| cluster.pool("produce")).collect();
        Self { cluster, pools, is_adaptive: per_broker.is_none(), entries: BTreeMap::new() }
    }

    pub(super) fn context(&self, now: Instant) -> Context<'_> {
        Context { now, network: self }
    }

    /// The open connection. Without one it starts to dial.
    pub(super) fn open(&mut self, id: ConnectionId, broker: &Broker) -> Option<Connection> {
        while self.pools.len() <= id.index {
            self.pools.push(self.cluster.pool(FURTHER_PRODUCE));
        }
        let is_spare = self.is_adaptive && id.index > 0;
        let pool = &self.pools[id.index];
        let open = pool.open(broker);
        let entry = self.entries.entry(id).or_default();
        if open.is_none() && entry.dialing.is_none() {
            let pool = pool.clone();
            let broker = broker.clone();
            let dial = async move {
                let connection = pool.connect(&broker).await?;
                if is_spare {
                    connection.mark_spare();
                }
                Ok(connection)
            };
            entry.dialing = Some(dial.boxed());
        }
        open
    }

    pub(super) fn send(
        &mut self,
        id: ConnectionId,
        connection: Connection,
        versions: Versions,
        settings: &ProducerSettings,
        mut batches: Vec<PartitionBatch>,
    ) {
        let version = versions.choose(&batches);
        let params = produce::Params {
            transactional_id: settings.transactional_id.as_deref(),
            acks: settings.acks as i16,
            request_timeout: self.cluster.net().settings.request_timeout,
        };
        let encode = |head| produce::request(head, &params, &mut batches);
        let response = match settings.acks {
            Acks::None => connection.send_unacknowledged(version, encode),
            _ => connection.send_with::<ProduceRequest>(
                version,
                Duration::ZERO,
                encode,
                guard::decode_within,
            ),
        };
        let pending = PendingProduce { response, connection, version, batches };
        self.entries.entry(id).or_default().in_flight.push_back(pending);
    }

    pub(super) fn hang_up(&self, id: ConnectionId) {
        if let Some(connection) = self.in_use(id) {
            connection.hang_up("it is silent, and another broker has taken over");
        }
    }

    /// Responses come out in the order of their requests. It is cancel-safe.
    pub(super) async fn next_event(&mut self) -> (ConnectionId, ConnectionEvent) {
        poll_fn(|cx| {
            for (&id, entry) in &mut self.entries {
                if let Some(dial) = &mut entry.dialing
                    && let Poll::Ready(outcome) = dial.poll_unpin(cx)
                {
                    entry.dialing = None;
                    return Poll::Ready((id, ConnectionEvent::Dialled(outcome.map(drop))));
                }
                if let Some(oldest) = entry.in_flight.front_mut()
                    && let Poll::Ready(outcome) = oldest.response.poll_unpin(cx)
                {
                    let parsed = outcome
                        .map(|response| produce::parse(oldest.version, &oldest.batches, &response));
                    entry.in_flight.pop_front();
                    return Poll::Ready((id, ConnectionEvent::Response(parsed)));
                }
            }
            Poll::Pending
        })
        .await
    }

    /// The socket of the latest request in flight. Any other socket with requests has closed.
    fn in_use(&self, id: ConnectionId) -> Option<&Connection> {
        Some(&self.entries.get(&id)?.in_flight.back()?.connection)
    }
}

impl Network for Connections {
    fn problem(&self, broker: &Broker, now: Instant) -> Option<RefreshReason> {
        let (problem, _) = self.cluster.check(broker, now);
        problem
    }

    fn client_error(&self) -> Option<Error> {
        self.cluster.monitor().health().trouble
    }

    fn is_open(&self, id: ConnectionId) -> bool {
        let broker = self.cluster.snapshot().broker(id.node);
        self.pools
            .get(id.index)
            .zip(broker)
            .is_some_and(|(pool, broker)| pool.open(&broker).is_some())
    }

    fn link(&self, id: ConnectionId) -> LinkEstimate {
        self.in_use(id).map(Connection::link).unwrap_or_default()
    }

    fn round_trip(&self, id: ConnectionId) -> Duration {
        self.in_use(id).map(Connection::handshake_round_trip).unwrap_or_default()
    }

    fn is_silent(&self, id: ConnectionId, now: Instant) -> bool {
        self.in_use(id).is_some_and(|connection| connection.is_silent(now))
    }

    fn throttled_until(&self, id: ConnectionId) -> Option<Instant> {
        self.in_use(id)?.throttled_until()
    }
}
