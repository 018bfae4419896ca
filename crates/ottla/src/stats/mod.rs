//! Counting what a client does. Counts change once for a request or a batch, never for a record,
//! and levels are read from their owners only when a snapshot is taken.

mod broker;
mod distribution;
#[cfg(feature = "metrics-0_25")]
mod export;
mod parts;
mod pushed;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) use broker::BrokerStats;
pub use distribution::Distribution;
#[cfg(feature = "metrics-0_25")]
pub(crate) use export::export;
use ottla_wire::messages::ApiKey;
use parking_lot::Mutex;
pub use parts::{BrokerMetrics, PartitionMetrics, TopicMetrics};
use pushed::Pushed;
pub(crate) use pushed::Role;
use tokio::sync::Notify;

use crate::error::Error;
use crate::types::{Address, NodeId, TopicPartition};

/// Addresses without a connection are forgotten once there are this many.
const MAX_BROKERS: usize = 4096;

/// A snapshot of one client, with all of its producers and consumers. Counts run from the client's
/// start. See [`Client::metrics`](crate::Client::metrics).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
#[doc(alias = "Statistics")]
pub struct Metrics {
    /// Records that were confirmed.
    pub records_written: u64,
    /// Records that were accepted and then failed.
    pub records_failed: u64,
    /// The size of each confirmed batch on the wire. Its sum is the bytes written.
    pub batch_bytes: Distribution,
    /// Records that were fetched and decoded, for the application to receive.
    pub records_read: u64,
    /// The bytes of batches that were fetched, as they were on the wire.
    pub bytes_read: u64,
    /// The microseconds from each request to its response, by Kafka's name for the request. It
    /// includes the time for which a broker holds a fetch or a join.
    pub request_micros: BTreeMap<String, Distribution>,
    /// Batches, fetches and calls that were repeated after a failure.
    pub retries: u64,
    /// Errors in brokers' responses, by Kafka's error code.
    pub errors: BTreeMap<i16, u64>,
    /// Connections that were made.
    pub connections: u64,
    /// Those of them that replaced one that had closed.
    pub reconnects: u64,
    /// Times that a group gave a member partitions, or took some away.
    pub rebalances: u64,
    /// How long brokers have throttled the client, over all connections.
    pub throttled: Duration,
    /// The memory that producers hold for unconfirmed records now.
    pub producer_buffer_bytes: usize,
    /// The memory that consumers hold or have reserved for fetched records now.
    pub consumer_buffer_bytes: usize,
    /// How far each consumer's position is from the end of the log. The key has its group, which is
    /// empty if it has none. Of two with the same key, the larger counts.
    pub lag: BTreeMap<(String, TopicPartition), i64>,
    /// The same from the last commit, so it includes what is received and not yet acknowledged or
    /// committed. Only consumers with a group or an offset store have it.
    pub committed_lag: BTreeMap<(String, TopicPartition), i64>,
    /// Each `host:port` that the client has connected to.
    pub brokers: BTreeMap<String, BrokerMetrics>,
    /// Each topic that its producers and consumers use, by name.
    pub topics: BTreeMap<String, TopicMetrics>,
    pub(crate) pushed: Pushed,
}

impl Metrics {
    pub(crate) fn add_broker_ids(&mut self, brokers: &BTreeMap<NodeId, Address>) {
        for (id, address) in brokers {
            if let Some(broker) = self.brokers.get_mut(&address.to_string()) {
                broker.id = Some(id.0);
            }
        }
    }

    pub(crate) fn topic_mut(&mut self, name: &str) -> &mut TopicMetrics {
        self.topics.entry(name.to_owned()).or_default()
    }
}

/// Something that has levels to add to a snapshot.
pub(crate) trait Gauge: Send + Sync {
    fn add_to(&self, metrics: &mut Metrics);
}

/// One client's live counts.
#[derive(Default)]
pub(crate) struct Stats {
    counts: Mutex<Metrics>,
    /// The latencies in microseconds, by API key. They get their names only in a snapshot.
    requests: Mutex<BTreeMap<i16, Distribution>>,
    brokers: Mutex<BTreeMap<Address, Arc<BrokerStats>>>,
    gauges: Mutex<Vec<Weak<dyn Gauge>>>,
    wake_telemetry: Notify,
}

impl Stats {
    pub(crate) fn count(&self, change: impl FnOnce(&mut Metrics)) {
        change(&mut self.counts.lock());
    }

    pub(crate) fn on_response(&self, api: ApiKey, took: Duration) {
        self.requests.lock().entry(api as i16).or_default().add(took.as_micros() as u64);
    }

    pub(crate) fn on_throttle(&self, api: ApiKey, throttle: Duration) {
        let mut counts = self.counts.lock();
        counts.throttled += throttle;
        if api == ApiKey::Produce {
            counts.pushed.produce_throttle_micros.add(throttle.as_micros() as u64);
        }
    }

    /// A producer or a consumer has been made. Labels with no value are left out.
    pub(crate) fn on_started(&self, role: Role, labels: &[(&'static str, Option<&str>)]) {
        let labels = labels.iter().filter_map(|&(name, value)| Some((name, value?.to_owned())));
        self.counts.lock().pushed.roles.insert(role, labels.collect());
        self.wake_telemetry.notify_one();
    }

    pub(crate) fn on_telemetry_offered(&self) {
        self.counts.lock().pushed.is_offered = true;
        self.wake_telemetry.notify_one();
    }

    /// Waits until there are metrics to push, and a broker that takes them.
    pub(crate) async fn telemetry_is_possible(&self) {
        let is_possible = |pushed: &Pushed| pushed.is_offered && !pushed.roles.is_empty();
        while !is_possible(&self.counts.lock().pushed) {
            self.wake_telemetry.notified().await;
        }
    }

    pub(crate) fn on_retry(&self) {
        self.count(|counts| counts.retries += 1);
    }

    pub(crate) fn on_error(&self, error: &Error) {
        if let Some(code) = error.broker_code() {
            self.count(|counts| *counts.errors.entry(code).or_default() += 1);
        }
    }

    /// The counts for a connection to `address` to add to.
    pub(crate) fn broker(&self, address: &Address) -> Arc<BrokerStats> {
        let mut brokers = self.brokers.lock();
        if brokers.len() >= MAX_BROKERS {
            brokers.retain(|_, stats| Arc::strong_count(stats) > 1);
        }
        brokers.entry(address.clone()).or_default().clone()
    }

    /// Includes `gauge` in each snapshot for as long as it lives.
    pub(crate) fn watch(&self, gauge: Weak<dyn Gauge>) {
        let mut gauges = self.gauges.lock();
        gauges.retain(|gauge| gauge.strong_count() > 0);
        gauges.push(gauge);
    }

    pub(crate) fn snapshot(&self) -> Metrics {
        let mut metrics = self.counts.lock().clone();
        let requests = self.requests.lock().clone();
        for (key, micros) in requests {
            if let Ok(api) = ApiKey::try_from(key) {
                metrics.request_micros.insert(format!("{api:?}"), micros);
            }
        }
        let brokers = self.brokers.lock().clone();
        for (address, stats) in brokers {
            metrics.brokers.insert(address.to_string(), stats.snapshot());
        }
        // The list is copied because a gauge takes its owner's lock, and locks are never nested.
        let gauges = self.gauges.lock().clone();
        for gauge in gauges.iter().filter_map(Weak::upgrade) {
            gauge.add_to(&mut metrics);
        }
        metrics
    }
}
