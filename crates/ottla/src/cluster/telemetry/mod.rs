//! The task that pushes a client's metrics to the brokers (KIP-714). It sleeps until a broker has offered
//! to take them. Its failures are only logged, since no record depends on it.

mod metrics;
mod otlp;

use std::sync::Arc;
use std::time::Duration;

use metrics::Reading;
use ottla_wire::ResponseError::{
    InvalidRecord, InvalidRequest, UnknownSubscriptionId, UnsupportedVersion,
};
use ottla_wire::Uuid;
use tokio::sync::oneshot;

use super::any_broker::AnyBroker;
use super::bootstrap::Reach;
use super::cache::MetadataCache;
use super::watch::MetadataWatch;
use crate::error::{Error, Result};
use crate::net::Connection;
use crate::rpc::telemetry::{self, Subscription};
use crate::runtime::{Runtime, now, sleep_until};

/// About how long to wait after a failure to get the subscription.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// The client has been dropped, so nobody waits for this.
const LAST_PUSH_TIMEOUT: Duration = Duration::from_secs(2);

struct Telemetry {
    any_broker: Arc<AnyBroker>,
    cache: Arc<MetadataCache>,
    runtime: Arc<Runtime>,
    instance_id: Uuid,
    subscription: Option<Subscription>,
    /// A broker remembers the clients that push to it, so one is kept to for as long as it is open.
    connection: Option<Connection>,
    started_ms: i64,
    /// The counts of the last push that was accepted.
    last: Reading,
}

/// The task ends when the result is dropped.
pub(super) fn start(any_broker: Arc<AnyBroker>, cache: Arc<MetadataCache>) -> oneshot::Sender<()> {
    let runtime = any_broker.control().net().runtime.clone();
    let (handle, ended) = oneshot::channel();
    let started_ms = runtime.wall_ms();
    let mut task = Telemetry {
        any_broker,
        cache,
        runtime: runtime.clone(),
        instance_id: Uuid::nil(),
        subscription: None,
        connection: None,
        started_ms,
        last: Reading { at_ms: started_ms, ..Reading::default() },
    };
    runtime.spawn(async move {
        tokio::select! {
            biased;
            _ = ended => {}
            () = task.run() => return,
        }
        if task.subscription.is_some() {
            let _ = tokio::time::timeout(LAST_PUSH_TIMEOUT, task.push(true)).await;
        }
    });
    handle
}

impl Telemetry {
    /// Ends only if the brokers cannot use what it sends.
    async fn run(&mut self) {
        self.runtime.stats.telemetry_is_possible().await;
        let watch = MetadataWatch::new(self.cache.clone());
        while watch.snapshot().brokers.is_empty() {
            watch.changed().await;
        }
        drop(watch);
        loop {
            let outcome = match self.subscription {
                Some(_) => self.push(false).await,
                None => self.subscribe().await,
            };
            let pause = match outcome {
                Ok(pause) => pause,
                Err(error)
                    if is_any_of(&error, &[InvalidRequest, InvalidRecord, UnsupportedVersion]) =>
                {
                    return tracing::warn!(%error, "metrics are no longer pushed");
                }
                Err(error)
                    if is_any_of(&error, &[UnknownSubscriptionId])
                        && self.subscription.is_some() =>
                {
                    self.subscription = None;
                    Duration::ZERO
                }
                Err(error) => {
                    tracing::debug!(%error, "cannot push metrics");
                    self.subscription
                        .as_ref()
                        .map_or_else(|| self.staggered(RETRY_AFTER), |known| known.interval)
                }
            };
            sleep_until(Some(now() + pause)).await;
        }
    }

    /// Gives the time until the next request.
    async fn subscribe(&mut self) -> Result<Duration> {
        let id = self.instance_id;
        let response = self.connection().await?.call(|_| telemetry::subscribe(id)).await?;
        let subscription = telemetry::parse_subscription(id, response)?;
        self.instance_id = subscription.instance_id;
        let interval = subscription.interval;
        if subscription.prefixes.is_empty() {
            return Ok(interval);
        }
        tracing::info!(instance_id = %self.instance_id, ?interval, "the brokers subscribe to metrics");
        self.subscription = Some(subscription);
        Ok(self.staggered(interval))
    }

    /// Gives the time until the next request. A broker refuses a push that comes any sooner.
    async fn push(&mut self, is_last: bool) -> Result<Duration> {
        let connection = self.connection().await?;
        let Some(subscription) = &self.subscription else { return Ok(Duration::ZERO) };
        let mut reading =
            Reading { metrics: self.runtime.stats.snapshot(), at_ms: self.runtime.wall_ms() };
        reading.metrics.add_broker_ids(&self.cache.snapshot().brokers);
        let mut resources = metrics::standard(&reading, &self.last, subscription.is_delta);
        for resource in &mut resources {
            resource.metrics.retain(|metric| subscription.wants(&metric.name));
        }
        let since_ms = if subscription.is_delta { self.last.at_ms } else { self.started_ms };
        let payload = otlp::encode(&resources, since_ms..reading.at_ms, subscription.is_delta);
        if payload.len() > subscription.max_bytes {
            tracing::warn!(
                bytes = payload.len(),
                "the metrics exceed the broker's telemetry.max.bytes"
            );
            // The operator may narrow the subscription, which only a push would otherwise show.
            let interval = subscription.interval;
            self.subscription = None;
            return Ok(interval);
        }
        let response =
            connection.call(|_| telemetry::push(subscription, payload.into(), is_last)).await?;
        telemetry::parse_push(&response)?;
        self.last = reading;
        Ok(subscription.interval)
    }

    async fn connection(&mut self) -> Result<Connection> {
        if let Some(connection) = self.connection.clone().filter(Connection::is_open) {
            return Ok(connection);
        }
        let snapshot = self.cache.snapshot();
        let connection =
            self.any_broker.call(&snapshot, Reach::Known, async |open| Ok(open)).await?;
        Ok(self.connection.insert(connection).clone())
    }

    /// Between half and one and a half times as long, so that a fleet that starts at once does not push at once.
    fn staggered(&self, time: Duration) -> Duration {
        time / 2 + time * (self.runtime.random() % 1000) as u32 / 1000
    }
}

fn is_any_of(error: &Error, codes: &[ottla_wire::ResponseError]) -> bool {
    codes.iter().any(|code| error.broker_code() == Some(code.code()))
}
