//! The settings while they are being read. Properties come in any order, so those that depend on
//! each other are combined at the end.

use std::time::Duration;

use super::security::Security;
use super::settings::{Dialect, Settings};
use super::values::keyless;
use crate::error::{Error, Result};
use crate::types::Position;

pub(super) struct Draft {
    pub(super) dialect: Dialect,
    pub(super) settings: Settings,
    pub(super) security: Security,
    pub(super) related: Related,
}

/// Each is `None` unless its property is given.
#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Related {
    pub(super) retry_backoff: Option<Duration>,
    pub(super) max_retry_backoff: Option<Duration>,
    pub(super) request_timeout: Option<Duration>,
    pub(super) socket_timeout: Option<Duration>,
    pub(super) metadata_max_age: Option<Duration>,
    pub(super) metadata_refresh_interval: Option<Duration>,
    pub(super) controllers: Option<String>,
    pub(super) ignores_keys: Option<bool>,
    pub(super) is_rack_aware: Option<bool>,
    pub(super) is_round_robin: Option<bool>,
    pub(super) auto_commit: Option<bool>,
    pub(super) legacy_auto_commit: Option<bool>,
    pub(super) auto_offset_store: Option<bool>,
    pub(super) start: Option<Position>,
    pub(super) rebalance_timeout: Option<Duration>,
    pub(super) stall_timeout: Option<Option<Duration>>,
}

impl Draft {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            settings: dialect.defaults(),
            security: Security::default(),
            related: Related::default(),
        }
    }

    pub(super) fn finish(self) -> Result<Settings> {
        let mut settings = self.settings;
        self.related.apply_controllers(&mut settings)?;
        self.related.apply_to_client(&mut settings);
        self.related.apply_to_producer(&mut settings);
        self.related.apply_to_consumers(&mut settings);
        self.security.apply(
            self.dialect,
            &mut settings.net,
            &settings.cluster.bootstrap_servers,
        )?;
        Ok(settings)
    }
}

impl Related {
    fn apply_controllers(&self, settings: &mut Settings) -> Result<()> {
        let Some(controllers) = &self.controllers else { return Ok(()) };
        if settings.cluster.bootstrap_servers.iter().any(|servers| !servers.is_empty()) {
            return Err(Error::invalid(
                "give bootstrap.servers or bootstrap.controllers, and not both",
            ));
        }
        settings.cluster.bootstrap_servers = vec![controllers.clone()];
        settings.net.dials_controllers = true;
        Ok(())
    }

    fn apply_to_client(&self, settings: &mut Settings) {
        let Settings { retry, net, cluster, .. } = settings;
        if let Some(pause) = self.retry_backoff.or(net.reconnect_backoff) {
            retry.first_backoff = pause;
        }
        if let Some(pause) = self.max_retry_backoff.or(net.max_reconnect_backoff) {
            retry.max_backoff = pause;
        }
        // In librdkafka each of the two limits some requests, so neither may cut the other's short.
        if let Some(timeout) = self.request_timeout.max(self.socket_timeout) {
            net.request_timeout = timeout;
        }
        let ages = [self.metadata_max_age, self.metadata_refresh_interval];
        if let Some(age) = ages.into_iter().flatten().min() {
            cluster.metadata_max_age = age;
        }
    }

    fn apply_to_producer(&self, settings: &mut Settings) {
        if self.ignores_keys == Some(true) {
            settings.producer.partitioner = Some(keyless());
        }
        settings.producer.spreads_each_record |= self.is_round_robin == Some(true);
        if self.is_rack_aware == Some(true) {
            settings.producer.rack = settings.consumer.rack.clone();
            if settings.producer.rack.is_none() {
                tracing::warn!("partitioner.rack.aware has no effect without client.rack");
            }
        }
        if settings.producer.is_gapless && !settings.producer.is_idempotent() {
            tracing::warn!(
                "enable.gapless.guarantee promises nothing without idempotence and acks=all"
            );
        }
    }

    fn apply_to_consumers(&self, settings: &mut Settings) {
        let Settings { consumer, share, .. } = settings;
        let auto_commit = self.auto_commit.or(self.legacy_auto_commit);
        consumer.ack_on_recv = auto_commit == Some(true) && self.auto_offset_store != Some(false);
        if let Some(start) = self.start {
            consumer.start = start;
        }
        if let Some(timeout) = self.rebalance_timeout {
            consumer.group.rebalance_timeout = timeout;
        }
        if let Some(timeout) = self.stall_timeout {
            consumer.stall_timeout = timeout;
        }
        // A share consumer takes these from the properties of the same names.
        share.group_id = consumer.group_id.clone();
        share.rack = consumer.rack.clone();
        share.max_bytes = consumer.fetch_max_bytes;
        share.max_decompressed_size = consumer.max_decompressed_size;
        share.close_timeout = consumer.close_timeout;
        if let Some(max_wait) = consumer.fetch_max_wait {
            share.max_wait = max_wait;
        }
    }
}
