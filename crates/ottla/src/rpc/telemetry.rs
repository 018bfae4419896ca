//! GetTelemetrySubscriptions and PushTelemetry: which metrics the brokers want, and their values (KIP-714).

use std::time::Duration;

use bytes::Bytes;
use ottla_wire::Uuid;
use ottla_wire::messages::{
    ApiKey, GetTelemetrySubscriptionsRequest, GetTelemetrySubscriptionsResponse,
    PushTelemetryRequest, PushTelemetryResponse,
};

use crate::error::{BrokerError, ErrorTable};

/// The range that Kafka allows for a subscription's `interval.ms`.
const SHORTEST_INTERVAL_MS: i32 = 100;
const LONGEST_INTERVAL_MS: i32 = 3_600_000;

pub(crate) struct Subscription {
    /// The brokers' name for this client, which it keeps for life.
    pub(crate) instance_id: Uuid,
    id: i32,
    pub(crate) interval: Duration,
    pub(crate) max_bytes: usize,
    /// Whether a total is to be given as its increase since the last push.
    pub(crate) is_delta: bool,
    /// What the names of the metrics begin with, or `*`. Empty if none is wanted.
    pub(crate) prefixes: Vec<String>,
}

impl Subscription {
    pub(crate) fn wants(&self, name: &str) -> bool {
        self.prefixes.iter().any(|prefix| prefix == "*" || name.starts_with(prefix))
    }
}

/// `instance_id` is nil at first.
pub(crate) fn subscribe(instance_id: Uuid) -> GetTelemetrySubscriptionsRequest {
    GetTelemetrySubscriptionsRequest::default().with_client_instance_id(instance_id)
}

pub(crate) fn parse_subscription(
    instance_id: Uuid,
    response: GetTelemetrySubscriptionsResponse,
) -> Result<Subscription, BrokerError> {
    ErrorTable::new(ApiKey::GetTelemetrySubscriptions).check(response.error_code)?;
    let interval_ms = response.push_interval_ms.clamp(SHORTEST_INTERVAL_MS, LONGEST_INTERVAL_MS);
    Ok(Subscription {
        instance_id: if instance_id.is_nil() { response.client_instance_id } else { instance_id },
        id: response.subscription_id,
        interval: Duration::from_millis(interval_ms as u64),
        max_bytes: response.telemetry_max_bytes.max(0) as usize,
        is_delta: response.delta_temporality,
        prefixes: response.requested_metrics.iter().map(ToString::to_string).collect(),
    })
}

/// Every broker takes metrics that are not compressed, and they come to a few kilobytes.
pub(crate) fn push(
    subscription: &Subscription,
    metrics: Bytes,
    is_last: bool,
) -> PushTelemetryRequest {
    PushTelemetryRequest::default()
        .with_client_instance_id(subscription.instance_id)
        .with_subscription_id(subscription.id)
        .with_terminating(is_last)
        .with_metrics(metrics)
}

/// | Code | Means | Action |
/// |---|---|---|
/// | UNKNOWN_SUBSCRIPTION_ID | the subscriptions have changed | ask for them again |
/// | THROTTLING_QUOTA_EXCEEDED, TELEMETRY_TOO_LARGE | too soon, or too much | push at the next interval |
/// | INVALID_REQUEST, INVALID_RECORD | the broker cannot use what this client sends | stop |
pub(crate) fn parse_push(response: &PushTelemetryResponse) -> Result<(), BrokerError> {
    ErrorTable::new(ApiKey::PushTelemetry).check(response.error_code)
}
