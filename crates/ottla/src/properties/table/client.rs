//! The settings of a whole client: its connections, its metadata and its retries.

use super::row::{Row, table};
use crate::net::AddressFamily;
use crate::properties::draft::Draft;
use crate::properties::values::*;

const FAMILIES: &[(&str, AddressFamily)] =
    &[("any", AddressFamily::Any), ("v4", AddressFamily::V4), ("v6", AddressFamily::V6)];
/// Each with whether it takes canonical names. `default` is from before Kafka 3.0.
const DNS_LOOKUPS: &[(&str, bool)] = &[
    ("use_all_dns_ips", false),
    ("default", false),
    ("resolve_canonical_bootstrap_servers_only", true),
];

#[cfg(feature = "kerberos")]
fn use_canonical_names(draft: &mut Draft, is_wanted: bool) {
    draft.settings.net.uses_canonical_names = is_wanted;
}

#[cfg(not(feature = "kerberos"))]
fn use_canonical_names(_: &mut Draft, is_wanted: bool) {
    if is_wanted {
        tracing::warn!("client.dns.lookup has no effect without the cargo feature `kerberos`");
    }
}

#[cfg(feature = "metrics-0_25")]
fn report_metrics(draft: &mut Draft, value: &str) -> Parsed<()> {
    draft.settings.cluster.report_every = Some(millis(value)?).filter(|every| !every.is_zero());
    Ok(())
}

#[cfg(not(feature = "metrics-0_25"))]
fn report_metrics(_: &mut Draft, value: &str) -> Parsed<()> {
    choice(value, &[("0", ())]).or(Err("0, without the cargo feature `metrics-0_25`".into()))
}

table! { |draft, value|
    ["bootstrap.servers", "metadata.broker.list"] = "none",
        "The bootstrap servers, as `host:port`, separated by commas."
        => draft.settings.cluster.bootstrap_servers = vec![value.to_owned()];
    ["bootstrap.controllers"] = "none",
        "KRaft controllers in place of those, for [admin calls](admin.md#controllers) alone."
        => draft.related.controllers = optional(value);
    ["client.id"] = "`ottla`",
        "The name that brokers see, and apply quotas by."
        => draft.settings.net.client_id = value.to_owned();
    ["client.dns.lookup"] = "`use_all_dns_ips`",
        "`resolve_canonical_bootstrap_servers_only` has TLS and Kerberos know each bootstrap server by the name that its IP address has in DNS. That needs the cargo feature `kerberos`."
        => use_canonical_names(draft, choice(value, DNS_LOOKUPS)?);
    ["broker.address.family"] = "`any`",
        "`v4` or `v6` rules the other kind of address out."
        => draft.settings.net.address_family = choice(value, FAMILIES)?;
    ["socket.connection.setup.timeout.ms"] = "10000",
        "The time to resolve, connect, secure the connection and log in."
        => draft.settings.net.connect_timeout = millis(value)?;
    ["request.timeout.ms"] = "30000",
        "How long a request may go without progress, beyond any wait or throttle at the broker."
        => draft.related.request_timeout = Some(millis(value)?);
    ["socket.timeout.ms"] = "30000",
        "The same. If both are given, the longer counts."
        => draft.related.socket_timeout = Some(millis(value)?);
    ["connections.max.idle.ms"] = "180000",
        "When an unused connection is closed."
        => draft.settings.net.idle_timeout = Some(duration_or_never(value)?);
    ["receive.message.max.bytes"] = "134217728",
        "The largest response."
        => draft.settings.net.max_response_size = size(value)?;
    ["max.decoded.bytes"] = "536870912",
        "The most memory that the lists in one response may take once decoded."
        => draft.settings.net.max_decoded_size = size(value)?;
    ["metadata.max.age.ms"] = "300000",
        "When metadata is refreshed even though nothing has failed."
        => draft.related.metadata_max_age = Some(if value == "0" { short_duration(value)? } else { duration_or_never(value)? });
    ["topic.metadata.refresh.interval.ms"] = "300000",
        "The same, but 0 is never. If both are given, the shorter counts."
        => draft.related.metadata_refresh_interval = Some(duration_or_never(value)?);
    ["metadata.cluster.check.enable"] = "`true`",
        "`false` lets the client follow its addresses to [another cluster](failures.md#failing-over-to-another-cluster)."
        => draft.settings.cluster.may_change_cluster = !flag(value)?;
    ["allow.auto.create.topics"] = "`false`",
        "Whether using a missing topic has the broker create it."
        => draft.settings.cluster.auto_create_topics = flag(value)?;
    ["retries", "message.send.max.retries"] = "no limit",
        "How often a send or a one-off call is repeated."
        => draft.settings.retry.attempts = number::<u32>(value)?.saturating_add(1);
    ["retry.backoff.ms"] = "50",
        "The first pause before a retry."
        => draft.related.retry_backoff = Some(short_duration(value)?);
    ["reconnect.backoff.ms"] = "50",
        "The first pause before a reconnect. If only one of these two is given, it sets both."
        => draft.settings.net.reconnect_backoff = Some(short_duration(value)?);
    ["retry.backoff.max.ms"] = "1000",
        "The longest pause before a retry."
        => draft.related.max_retry_backoff = Some(short_duration(value)?);
    ["reconnect.backoff.max.ms"] = "1000",
        "The longest pause before a reconnect. Likewise."
        => draft.settings.net.max_reconnect_backoff = Some(short_duration(value)?);
    ["default.api.timeout.ms"] = "120000",
        "The deadline of a one-off call, and by default of a send."
        => draft.settings.retry.deadline = millis(value)?;
    ["close.timeout.ms"] = "30000",
        "How long a producer or a consumer may take to close."
        => {
            draft.settings.producer.close_timeout = millis(value)?;
            draft.settings.consumer.close_timeout = millis(value)?;
        };
    ["enable.metrics.push"] = "`true`",
        "Whether metrics are [pushed to brokers](monitoring.md#telemetry) that subscribe to them."
        => draft.settings.cluster.pushes_metrics = flag(value)?;
    ["report.metrics.interval.ms"] = "0",
        "How often metrics are reported through the `metrics` crate, or 0 for never."
        => report_metrics(draft, value)?;
}
