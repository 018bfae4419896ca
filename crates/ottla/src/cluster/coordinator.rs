//! A line to the coordinator of a group, or of a producer's transactions.
//!
//! A dead broker sends no error code, so a failed dial, a lost connection and a long silence all
//! lead to a new look-up.

use std::sync::Arc;
use std::time::Duration;

use ottla_wire::api::Request;
use ottla_wire::messages::{ApiKey, FindCoordinatorRequest};
use ottla_wire::text;

use super::{Broker, Cluster, Lane, SILENCE};
use crate::error::{Error, ErrorKind, Refusal, Result};
use crate::net::Connection;
use crate::runtime::now;
use crate::types::{Address, NodeId};

/// From this version one request can look up many keys (KIP-699).
const FIRST_BATCHED: i16 = 4;
/// How often a successor is looked for while the coordinator is unreachable or silent.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Coordinator {
    cluster: Cluster,
    /// A group's id, or a transactional id.
    key: Arc<str>,
    key_type: i8,
    lane: Lane,
}

/// An open connection to the broker that coordinated the group when last asked.
#[derive(Clone)]
pub(crate) struct Line {
    coordinator: Coordinator,
    broker: Broker,
    connection: Connection,
}

impl Coordinator {
    pub(crate) fn new(cluster: &Cluster, group: Arc<str>) -> Self {
        Self {
            cluster: cluster.clone(),
            key: group,
            key_type: 0,
            lane: cluster.lane("coordinator"),
        }
    }

    pub(crate) fn of_transactions(self) -> Self {
        Self { key_type: 1, ..self }
    }

    pub(super) fn key(&self) -> &str {
        &self.key
    }

    /// Finds the coordinator and connects to it. While it cannot be reached, live brokers are asked
    /// for its successor at a steady pace: only the dials back off.
    pub(crate) async fn connect(self) -> Result<Line> {
        let mut broker = self.find().await?;
        let give_up_at = now() + self.cluster.net().settings.connect_timeout;
        loop {
            let dial = async {
                loop {
                    match self.lane.connect(&broker).await {
                        Err(error) if error.is_passing() && now() < give_up_at => {}
                        outcome => break outcome,
                    }
                }
            };
            broker = tokio::select! {
                biased;
                connection = dial => return Ok(Line { connection: connection?, coordinator: self.clone(), broker: broker.clone() }),
                successor = self.successor(&broker, LOOK_AGAIN, LOOK_AGAIN) => successor,
            };
        }
    }

    pub(crate) async fn find(&self) -> Result<Broker> {
        let request = FindCoordinatorRequest::default().with_key_type(self.key_type);
        let request = |version| match version {
            FIRST_BATCHED.. => request.clone().with_coordinator_keys(vec![text(&self.key)]),
            _ => request.clone().with_key(text(&self.key)),
        };
        let answer = self.cluster.ask_any(request).await?;
        let (code, id, host, port) = match answer.coordinators.first() {
            Some(found) => (found.error_code, found.node_id, &found.host, found.port),
            None => (answer.error_code, answer.node_id, &answer.host, answer.port),
        };
        Refusal::check(ApiKey::FindCoordinator, code).inspect_err(|_| self.cluster.rotate())?;
        let invalid =
            || Error::new(ErrorKind::Protocol, format!("the coordinator has port {port}"));
        Ok(Broker {
            id: NodeId(id.0),
            address: Address::advertised(host, port).ok_or_else(invalid)?,
        })
    }

    /// Ends once another broker has taken over. It starts to look `after` so long.
    async fn successor(&self, of: &Broker, after: Duration, every: Duration) -> Broker {
        tokio::time::sleep(after).await;
        loop {
            match self.find().await {
                Ok(found) if found != *of => return found,
                _ => tokio::time::sleep(every).await,
            }
        }
    }
}

impl Line {
    pub(crate) fn broker(&self) -> &Broker {
        &self.broker
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Sends a request that the coordinator may hold for `wait`.
    pub(crate) async fn call<R: Request>(
        &self,
        wait: Duration,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response> {
        self.call_up_to(i16::MAX, wait, build).await
    }

    pub(crate) async fn call_up_to<R: Request>(
        &self,
        cap: i16,
        wait: Duration,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response> {
        let version = self.connection.version_up_to::<R>(cap)?;
        let every = if wait.is_zero() { LOOK_AGAIN } else { SILENCE };
        tokio::select! {
            biased;
            answer = self.connection.send(&build(version), version, wait) => Ok(answer?),
            successor = self.coordinator.successor(&self.broker, SILENCE, every) => {
                self.connection.hang_up("the coordinator has moved");
                Err(Error::new(ErrorKind::Connection, format!("{} is silent, and {successor} has taken over", self.broker)))
            }
        }
    }

    /// The coordinator may have been named by a broker that lags, so ask another next time.
    pub(crate) fn distrust(self) {
        self.coordinator.cluster.rotate();
    }
}
