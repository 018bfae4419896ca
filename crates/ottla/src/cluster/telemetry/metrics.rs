//! KIP-714's standard metrics, from the client's own counts. Times are in milliseconds. An average or a
//! maximum covers the time since the last push, and is left out if nothing happened in it.

use super::otlp::{Metric, Resource};
use crate::stats::{Distribution, Metrics, Role};

#[derive(Default)]
pub(super) struct Reading {
    pub(super) metrics: Metrics,
    pub(super) at_ms: i64,
}

struct Builder<'a> {
    prefix: &'static str,
    now: &'a Metrics,
    before: &'a Metrics,
    is_delta: bool,
    metrics: Vec<Metric>,
}

/// A client that both produces and consumes reports its connections under both names.
pub(super) fn standard(now: &Reading, before: &Reading, is_delta: bool) -> Vec<Resource> {
    let seconds = (now.at_ms - before.at_ms).max(1) as f64 / 1000.0;
    let resource = |(role, labels): (&Role, &Vec<_>)| {
        let prefix = match role {
            Role::Producer => "org.apache.kafka.producer",
            Role::Consumer => "org.apache.kafka.consumer",
        };
        let mut builder = Builder {
            prefix,
            now: &now.metrics,
            before: &before.metrics,
            is_delta,
            metrics: Vec::new(),
        };
        builder.connections(seconds);
        match role {
            Role::Producer => builder.producer(),
            Role::Consumer => builder.consumer(),
        }
        Resource { labels: labels.clone(), metrics: builder.metrics }
    };
    now.metrics.pushed.roles.iter().map(resource).collect()
}

impl Builder<'_> {
    fn connections(&mut self, seconds: f64) {
        let (now, before) = (self.now, self.before);
        self.add(
            "connection.creation.rate",
            (now.connections - before.connections) as f64 / seconds,
        );
        self.total("connection.creation.total", |metrics| metrics.connections as f64);
        for (address, broker) in &now.brokers {
            let Some(id) = broker.id else { continue };
            let earlier = before.brokers.get(address).map(|broker| &broker.request_micros);
            let first = self.metrics.len();
            self.times("node.request.latency", &window(Some(&broker.request_micros), earlier));
            for metric in &mut self.metrics[first..] {
                metric.labels.push(("node_id", format!("node-{id}")));
            }
        }
    }

    fn producer(&mut self) {
        let (now, before) = (&self.now.pushed, &self.before.pushed);
        let requests = self.requests("Produce");
        self.times("request.latency", &requests);
        self.times("record.queue.time", &now.queue_micros.since(&before.queue_micros));
        let throttles = now.produce_throttle_micros.since(&before.produce_throttle_micros);
        self.times_among("produce.throttle.time", &throttles, requests.count());
    }

    fn consumer(&mut self) {
        let (now, before) = (&self.now.pushed, &self.before.pushed);
        self.add("coordinator.assigned.partitions", now.assigned_partitions as f64);
        self.times(
            "coordinator.rebalance.latency",
            &now.rebalance_micros.since(&before.rebalance_micros),
        );
        self.total("coordinator.rebalance.latency.total", |metrics| {
            metrics.pushed.rebalance_micros.sum() as f64 / 1000.0
        });
        self.times("coordinator.commit.latency", &self.requests("OffsetCommit"));
        self.times("fetch.manager.fetch.latency", &self.requests("Fetch"));
        self.times("share.fetch.manager.fetch.latency", &self.requests("ShareFetch"));
    }

    fn requests(&self, api: &str) -> Distribution {
        window(self.now.request_micros.get(api), self.before.request_micros.get(api))
    }

    fn times(&mut self, name: &str, micros: &Distribution) {
        self.times_among(name, micros, micros.count());
    }

    /// Those of the `count` values that are not in `micros` were 0.
    fn times_among(&mut self, name: &str, micros: &Distribution, count: u64) {
        if count > 0 {
            let average = micros.sum() as f64 / count as f64;
            // A quantile is approximate, and may come out just below the average.
            let maximum = average.max(micros.quantile(1.0).unwrap_or(0) as f64);
            self.add(&format!("{name}.avg"), average / 1000.0);
            self.add(&format!("{name}.max"), maximum / 1000.0);
        }
    }

    fn total(&mut self, name: &str, count: fn(&Metrics) -> f64) {
        let base = if self.is_delta { count(self.before) } else { 0.0 };
        self.add(name, count(self.now) - base).is_total = true;
    }

    fn add(&mut self, name: &str, value: f64) -> &mut Metric {
        let name = format!("{}.{name}", self.prefix);
        self.metrics.push_mut(Metric { name, value, is_total: false, labels: Vec::new() })
    }
}

fn window(now: Option<&Distribution>, before: Option<&Distribution>) -> Distribution {
    let none = Distribution::default();
    now.unwrap_or(&none).since(before.unwrap_or(&none))
}
