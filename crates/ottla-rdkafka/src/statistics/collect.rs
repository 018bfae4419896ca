//! Putting a report together from ottla's metrics and health.
//!
//! ottla gives totals and present states. Windows and ages come from comparing each report with the
//! one before it.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ottla::{
    BrokerHealth, BrokerMetrics, BrokerState, Distribution, Metrics, PartitionMetrics, TopicLayout,
    TopicMetrics,
};

use super::broker::{Broker, TopicPartition, Window};
use super::summary::Statistics;
use super::topic::{Partition, Topic};
use crate::util::current_time_millis;

/// librdkafka's number for an offset that is not known.
const NO_OFFSET: i64 = -1001;
/// Its index for the records that have no partition yet.
const UNASSIGNED: i32 = -1;

static CLOCK_START: LazyLock<Instant> = LazyLock::new(Instant::now);
static CLIENTS_MADE: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Collector {
    name: String,
    client_id: String,
    is_producer: bool,
    started: Instant,
    last_metrics: Metrics,
    ages: Ages,
}

/// For each field that has an age: its value in the last report, and since when it has had that.
#[derive(Default)]
struct Ages(HashMap<String, (String, Instant)>);

impl Ages {
    fn of(&mut self, now: Instant, field: String, value: impl ToString) -> Duration {
        let value = value.to_string();
        let (last, since) = self.0.entry(field).or_insert_with(|| (value.clone(), now));
        if *last != value {
            *last = value;
            *since = now;
        }
        now - *since
    }
}

impl Collector {
    pub(crate) fn new(client_id: &str, is_producer: bool) -> Self {
        let number = CLIENTS_MADE.fetch_add(1, Ordering::Relaxed) + 1;
        LazyLock::force(&CLOCK_START);
        Self {
            name: format!("{client_id}#{}-{number}", role(is_producer)),
            client_id: client_id.to_owned(),
            is_producer,
            started: Instant::now(),
            last_metrics: Metrics::default(),
            ages: Ages::default(),
        }
    }

    /// `add_own` fills in what only the producer or the consumer knows: its queue, `eos`, `cgrp` and
    /// stored offsets. Ages and lags are then derived from that.
    pub(crate) fn collect(
        &mut self,
        client: &ottla::Client,
        brokers: &[BrokerHealth],
        add_own: impl FnOnce(&mut Statistics),
    ) -> Statistics {
        let now = Instant::now();
        let metrics = client.metrics();
        let mut report = self.totals(now, &metrics);
        for health in brokers {
            let broker = self.broker(now, health, &metrics);
            report.brokers.insert(broker.name.clone(), broker);
        }
        for (name, topic) in &metrics.topics {
            let layout = client.known_partitions(name);
            report.metadata_cache_cnt += i64::from(layout.is_some());
            report.topics.insert(name.clone(), self.topic(name, topic, layout));
        }
        add_own(&mut report);
        add_led_partitions(&mut report);
        add_lags(&mut report);
        self.add_ages(now, &metrics, &mut report);
        self.last_metrics = metrics;
        report
    }

    fn totals(&self, now: Instant, metrics: &Metrics) -> Statistics {
        let sum = |count: fn(&BrokerMetrics) -> u64| {
            metrics.brokers.values().map(count).sum::<u64>() as i64
        };
        Statistics {
            name: self.name.clone(),
            client_id: self.client_id.clone(),
            client_type: role(self.is_producer).to_owned(),
            ts: (now - *CLOCK_START).as_micros() as i64,
            time: current_time_millis() / 1000,
            age: (now - self.started).as_micros() as i64,
            msg_size: metrics.producer_buffer_bytes as u64,
            tx: sum(|broker| broker.requests.values().sum()),
            tx_bytes: sum(|broker| broker.bytes_sent),
            rx: sum(|broker| broker.request_micros.count()),
            rx_bytes: sum(|broker| broker.bytes_received),
            txmsgs: metrics.records_written as i64,
            txmsg_bytes: metrics.batch_bytes.sum() as i64,
            rxmsgs: metrics.records_read as i64,
            rxmsg_bytes: metrics.bytes_read as i64,
            ..Statistics::default()
        }
    }

    fn broker(&mut self, now: Instant, health: &BrokerHealth, metrics: &Metrics) -> Broker {
        let unused = BrokerMetrics::default();
        let counts = metrics.brokers.get(&health.address).unwrap_or(&unused);
        let before = self.last_metrics.brokers.get(&health.address).unwrap_or(&unused);
        let (name, source) = match health.id {
            Some(id) => (format!("{}/{id}", health.address), "learned"),
            None => (format!("{}/bootstrap", health.address), "configured"),
        };
        let state = match health.state {
            BrokerState::Connected | BrokerState::Silent => "UP",
            BrokerState::Connecting => "CONNECT",
            BrokerState::Unreachable => "DOWN",
            _ => "INIT",
        };
        let tx = counts.requests.values().sum();
        let rx = counts.request_micros.count();
        let throttled = counts.throttled.saturating_sub(before.throttled);
        let mut idle = |direction: &str, count: u64| match count {
            0 => -1,
            _ => self.ages.of(now, format!("{name} {direction}"), count).as_micros() as i64,
        };
        Broker {
            txidle: idle("tx", tx),
            rxidle: idle("rx", rx),
            stateage: self.ages.of(now, format!("{name} state"), state).as_micros() as i64,
            name,
            nodeid: health.id.unwrap_or(-1),
            nodename: health.address.clone(),
            source: source.to_owned(),
            state: state.to_owned(),
            waitresp_cnt: counts.requests_in_flight as i64,
            tx,
            txbytes: counts.bytes_sent,
            txerrs: counts.requests_lost,
            req_timeouts: counts.timeouts,
            rx,
            rxbytes: counts.bytes_received,
            req: counts.requests.iter().map(|(api, count)| (api.clone(), *count as i64)).collect(),
            connects: Some(counts.connections as i64),
            disconnects: Some(counts.disconnects as i64),
            rtt: Some(window_of(&counts.request_micros.since(&before.request_micros))),
            throttle: Some(Window { sum: throttled.as_millis() as i64, ..Window::default() }),
            // librdkafka always gives these, so programs unwrap them.
            wakeups: Some(0),
            int_latency: Some(Window::default()),
            outbuf_latency: Some(Window::default()),
            ..Broker::default()
        }
    }

    fn topic(&self, name: &str, metrics: &TopicMetrics, layout: Option<TopicLayout>) -> Topic {
        let growth = |count: fn(&PartitionMetrics) -> u64| {
            let total = |topic: &TopicMetrics| topic.partitions.values().map(count).sum::<u64>();
            total(metrics).saturating_sub(self.last_metrics.topics.get(name).map_or(0, total))
        };
        let batches = growth(|partition| partition.batches_written);

        // librdkafka lists every partition of a topic, in use or not.
        let count = layout.as_ref().map_or(0, TopicLayout::count);
        let mut partitions = HashMap::new();
        for index in UNASSIGNED..count {
            let leader = layout.as_ref().and_then(|layout| layout.leader(index));
            partitions.insert(index, unused_partition(index, leader));
        }
        for (&index, used) in &metrics.partitions {
            let unknown = layout.is_some() && index >= count;
            partitions.insert(index, Partition { unknown, ..self.partition(index, used) });
        }
        if let Some(unassigned) = partitions.get_mut(&UNASSIGNED) {
            unassigned.msgq_cnt = metrics.records_unassigned as i64;
        }
        Topic {
            topic: name.to_owned(),
            metadata_age: 0,
            batchsize: mean_of(batches, growth(|partition| partition.bytes_written)),
            batchcnt: mean_of(batches, growth(|partition| partition.records_written)),
            partitions,
        }
    }

    fn partition(&self, index: i32, metrics: &PartitionMetrics) -> Partition {
        let fetch_state = match metrics.position {
            _ if self.is_producer => "none",
            Some(_) => "active",
            None => "offset-query",
        };
        let position = metrics.position.unwrap_or(NO_OFFSET);
        let accepted =
            metrics.records_written + metrics.records_failed + metrics.records_unconfirmed;
        Partition {
            desired: !self.is_producer,
            msgq_cnt: metrics.records_unconfirmed as i64,
            fetch_state: fetch_state.to_owned(),
            next_offset: position,
            app_offset: position,
            committed_offset: metrics.committed.unwrap_or(NO_OFFSET),
            eof_offset: metrics.readable_end.filter(|end| *end == position).unwrap_or(NO_OFFSET),
            lo_offset: metrics.log_start.unwrap_or(NO_OFFSET),
            hi_offset: metrics.high_watermark.max(metrics.readable_end).unwrap_or(NO_OFFSET),
            ls_offset: metrics.readable_end.unwrap_or(NO_OFFSET),
            txmsgs: metrics.records_written,
            txbytes: metrics.bytes_written,
            rxmsgs: metrics.records_read,
            rxbytes: metrics.bytes_read,
            msgs: accepted + metrics.records_read,
            ..unused_partition(index, metrics.leader)
        }
    }

    fn add_ages(&mut self, now: Instant, metrics: &Metrics, report: &mut Statistics) {
        let mut millis = |field: &str, value: &str| {
            self.ages.of(now, field.to_owned(), value).as_millis() as i64
        };
        if let Some(group) = &mut report.cgrp {
            group.stateage = millis("group", &group.state);
            group.rebalance_cnt = metrics.rebalances as i64;
            if metrics.rebalances > 0 {
                group.rebalance_age = millis("rebalances", &metrics.rebalances.to_string());
            }
        }
        if let Some(eos) = &mut report.eos {
            eos.idemp_stateage = millis("idempotence", &eos.idemp_state);
            eos.txn_stateage = millis("transaction", &eos.txn_state);
        }
    }
}

fn role(is_producer: bool) -> &'static str {
    if is_producer { "producer" } else { "consumer" }
}

fn unused_partition(index: i32, leader: Option<i32>) -> Partition {
    Partition {
        partition: index,
        broker: leader.unwrap_or(-1),
        leader: leader.unwrap_or(-1),
        fetch_state: "none".to_owned(),
        query_offset: NO_OFFSET,
        next_offset: NO_OFFSET,
        app_offset: NO_OFFSET,
        stored_offset: NO_OFFSET,
        committed_offset: NO_OFFSET,
        eof_offset: NO_OFFSET,
        lo_offset: NO_OFFSET,
        hi_offset: NO_OFFSET,
        ls_offset: NO_OFFSET,
        ..Partition::default()
    }
}

fn add_led_partitions(report: &mut Statistics) {
    let mut leaders: HashMap<_, _> =
        report.brokers.values_mut().map(|broker| (broker.nodeid, broker)).collect();
    for (name, topic) in &report.topics {
        for partition in topic.partitions.values().filter(|used| used.desired || used.msgs > 0) {
            if let Some(leader) = leaders.get_mut(&partition.leader).filter(|b| b.nodeid >= 0) {
                let led = TopicPartition { topic: name.clone(), partition: partition.partition };
                leader.toppars.insert(format!("{name}-{}", partition.partition), led);
            }
        }
    }
}

fn add_lags(report: &mut Statistics) {
    for partition in report.topics.values_mut().flat_map(|topic| topic.partitions.values_mut()) {
        let end = partition.ls_offset;
        let lag = |offset: i64| if (0..=end).contains(&offset) { end - offset } else { -1 };
        partition.consumer_lag = lag(partition.committed_offset);
        partition.consumer_lag_stored = lag(partition.stored_offset);
    }
}

fn mean_of(count: u64, sum: u64) -> Window {
    let avg = sum.checked_div(count).unwrap_or(0);
    Window { cnt: count as i64, sum: sum as i64, avg: avg as i64, ..Window::default() }
}

fn window_of(values: &Distribution) -> Window {
    let quantile = |share| values.quantile(share).unwrap_or(0) as i64;
    Window {
        min: quantile(0.0),
        max: quantile(1.0),
        p50: quantile(0.5),
        p75: quantile(0.75),
        p90: quantile(0.9),
        p95: quantile(0.95),
        p99: quantile(0.99),
        p99_99: quantile(0.9999),
        ..mean_of(values.count(), values.sum())
    }
}
