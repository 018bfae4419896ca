//! Turns librdkafka's settings into ottla's.
//!
//! Where a program can tell the two defaults apart, ottla is given librdkafka's. Sizes, back-offs and
//! network timeouts that the application has not set keep ottla's defaults.
//!
//! ottla is not told of `enable.auto.commit`, `enable.auto.offset.store` or
//! `auto.commit.interval.ms`, which the consumer carries out itself, nor of the bootstrap servers and
//! the SASL credentials, which the client gives it.

use std::time::Duration;

use ottla::Properties;

use super::conflicts::strategies;
use super::native::NativeClientConfig;
use super::table::{SETTINGS, Use};
use crate::types::RDKafkaType;

const BATCH_HEADER_LEN: i64 = 61;

/// The properties for a client of this role, in ottla's librdkafka dialect.
pub(crate) fn to_properties(config: &NativeClientConfig, role: RDKafkaType) -> Properties {
    let is_producer = role == RDKafkaType::RD_KAFKA_PRODUCER;
    let mut properties = Properties::new();
    for setting in SETTINGS {
        let applies = match setting.usage {
            Use::Forward => true,
            Use::Producer => is_producer,
            Use::Consumer => !is_producer,
            Use::Tls => config.uses_tls(),
            Use::Oidc => config.uses_oidc(),
            Use::Kerberos => config.uses_kerberos() && cfg!(feature = "gssapi"),
            Use::Read | Use::Tuning | Use::Refused(_) => false,
        };
        if applies && config.is_set(setting.name) {
            properties.set(setting.name, config.text(setting.name));
        }
    }
    // To ottla, one of these alone would stand for both.
    for pair in [
        ["retry.backoff.ms", "reconnect.backoff.ms"],
        ["retry.backoff.max.ms", "reconnect.backoff.max.ms"],
    ] {
        if pair.iter().any(|name| config.is_set(name)) {
            for name in pair {
                properties.set(name, config.text(name));
            }
        }
    }
    properties.set("client.id", config.text("client.id"));
    if config.uses_oidc() {
        properties.set("sasl.mechanism", "OAUTHBEARER");
    } else if config.uses_kerberos() && cfg!(feature = "gssapi") {
        properties.set("sasl.mechanism", "GSSAPI");
    }
    let creates_topics = if config.is_set("allow.auto.create.topics") {
        config.flag("allow.auto.create.topics")
    } else {
        is_producer
    };
    properties.set("allow.auto.create.topics", creates_topics.to_string());

    if is_producer {
        add_producer_settings(config, &mut properties);
    } else {
        add_group_settings(config, &mut properties);
    }
    properties
}

fn add_producer_settings(config: &NativeClientConfig, properties: &mut Properties) {
    for name in ["queue.buffering.max.kbytes", "topic.metadata.propagation.max.ms"] {
        properties.set(name, config.text(name));
    }
    // The limit is on a record alone, which the producer checks. ottla's counts its batch's header too.
    let limit = config.number("message.max.bytes");
    properties.set("message.max.bytes", (limit + BATCH_HEADER_LEN).to_string());
    properties.set("batch.size", config.number("batch.size").min(limit).to_string());
    properties.set("enable.idempotence", config.is_idempotent().to_string());

    let timeout = config.message_timeout();
    properties.set("message.timeout.ms", timeout.unwrap_or_default().as_millis().to_string());
    // The default linger gives way to a very short timeout. One that is set has been checked.
    let longest_linger = timeout.unwrap_or(Duration::MAX) - Duration::from_micros(100);
    let linger = config.millis("linger.ms").min(longest_linger);
    properties.set("linger.ms", (linger.as_secs_f64() * 1000.0).to_string());
}

fn add_group_settings(config: &NativeClientConfig, properties: &mut Properties) {
    let protocol = config.text("group.protocol");
    properties.set("group.protocol", protocol);
    if protocol == "consumer" {
        properties.set("group.remote.assignor", config.text("group.remote.assignor"));
    } else {
        let strategies: Vec<_> = strategies(config).collect();
        properties.set("partition.assignment.strategy", strategies.join(","));
        // librdkafka takes an interval as long as the session, and ottla does not.
        let session = config.millis("session.timeout.ms");
        if config.millis("heartbeat.interval.ms") >= session {
            let interval = (session / 3).as_secs_f64() * 1000.0;
            properties.set("heartbeat.interval.ms", interval.to_string());
        }
    }
}
