//! Writing OpenTelemetry's `MetricsData`, the Protobuf message that PushTelemetry carries. Only gauges and
//! sums of one number are needed. The field numbers are those of OpenTelemetry's `metrics.proto`.

use std::ops::Range;

type Labels = Vec<(&'static str, String)>;

pub(super) struct Resource {
    pub(super) labels: Labels,
    pub(super) metrics: Vec<Metric>,
}

pub(super) struct Metric {
    pub(super) name: String,
    pub(super) value: f64,
    /// Otherwise it is a gauge.
    pub(super) is_total: bool,
    pub(super) labels: Labels,
}

/// `period` is the time that the totals cover, in milliseconds since the Unix epoch.
pub(super) fn encode(resources: &[Resource], period: Range<i64>, is_delta: bool) -> Vec<u8> {
    const RESOURCE_METRICS: u8 = 1;
    const RESOURCE: u8 = 1;
    const ATTRIBUTES: u8 = 1;
    const SCOPE_METRICS: u8 = 2;
    const METRICS: u8 = 2;
    let resource_metrics = |resource: &Resource| {
        let metrics =
            resource.metrics.iter().flat_map(|one| bytes(METRICS, &metric(one, &period, is_delta)));
        let fields = [
            bytes(RESOURCE, &attributes(ATTRIBUTES, &resource.labels)),
            bytes(SCOPE_METRICS, &Vec::from_iter(metrics)),
        ];
        bytes(RESOURCE_METRICS, &fields.concat())
    };
    resources.iter().flat_map(resource_metrics).collect()
}

fn metric(metric: &Metric, period: &Range<i64>, is_delta: bool) -> Vec<u8> {
    const NAME: u8 = 1;
    const GAUGE: u8 = 5;
    const SUM: u8 = 7;
    const DATA_POINTS: u8 = 1;
    const TEMPORALITY: u8 = 2;
    const IS_MONOTONIC: u8 = 3;
    let point = bytes(DATA_POINTS, &data_point(metric, period));
    let data = if metric.is_total {
        let temporality = if is_delta { 1 } else { 2 };
        bytes(SUM, &[point, number(TEMPORALITY, temporality), number(IS_MONOTONIC, 1)].concat())
    } else {
        bytes(GAUGE, &point)
    };
    [bytes(NAME, metric.name.as_bytes()), data].concat()
}

fn data_point(metric: &Metric, period: &Range<i64>) -> Vec<u8> {
    const START_TIME: u8 = 2;
    const TIME: u8 = 3;
    const AS_DOUBLE: u8 = 4;
    const ATTRIBUTES: u8 = 7;
    let nanos = |ms: i64| (ms as u64).saturating_mul(1_000_000);
    let fields = [
        fixed64(START_TIME, nanos(period.start)),
        fixed64(TIME, nanos(period.end)),
        fixed64(AS_DOUBLE, metric.value.to_bits()),
        attributes(ATTRIBUTES, &metric.labels),
    ];
    fields.concat()
}

fn attributes(field: u8, labels: &Labels) -> Vec<u8> {
    const KEY: u8 = 1;
    const VALUE: u8 = 2;
    const STRING_VALUE: u8 = 1;
    let key_value = |(key, value): &(&str, String)| {
        let value = bytes(STRING_VALUE, value.as_bytes());
        bytes(field, &[bytes(KEY, key.as_bytes()), bytes(VALUE, &value)].concat())
    };
    labels.iter().flat_map(key_value).collect()
}

// A field begins with its number, and in the low three bits with how its length is found.

fn number(field: u8, value: usize) -> Vec<u8> {
    [&[field << 3], &varint(value)[..]].concat()
}

fn fixed64(field: u8, bits: u64) -> Vec<u8> {
    [&[field << 3 | 1], &bits.to_le_bytes()[..]].concat()
}

fn bytes(field: u8, value: &[u8]) -> Vec<u8> {
    [&[field << 3 | 2], &varint(value.len())[..], value].concat()
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut encoded = Vec::new();
    while value >= 0x80 {
        encoded.push(value as u8 | 0x80);
        value >>= 7;
    }
    encoded.push(value as u8);
    encoded
}
