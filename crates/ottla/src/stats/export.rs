//! Snapshots, reported through the `metrics` crate. docs/monitoring.md lists the names.

use metrics::{Label, counter, gauge};

use super::{Distribution, Metrics};

/// Counters get what has come since `before`, so clients with the same id add up.
pub(crate) fn export(client_id: &str, now: &Metrics, before: &Metrics) {
    let labels = |more: &[(&'static str, &dyn ToString)]| {
        let more = more.iter().map(|(name, value)| Label::new(*name, value.to_string()));
        Vec::from_iter([Label::new("client_id", client_id.to_owned())].into_iter().chain(more))
    };
    type Count = fn(&Metrics) -> u64;
    let counts: [(_, Count); 11] = [
        ("ottla_records_written_total", |m| m.records_written),
        ("ottla_records_failed_total", |m| m.records_failed),
        ("ottla_batches_written_total", |m| m.batch_bytes.count()),
        ("ottla_written_bytes_total", |m| m.batch_bytes.sum()),
        ("ottla_records_read_total", |m| m.records_read),
        ("ottla_read_bytes_total", |m| m.bytes_read),
        ("ottla_retries_total", |m| m.retries),
        ("ottla_connections_total", |m| m.connections),
        ("ottla_reconnects_total", |m| m.reconnects),
        ("ottla_rebalances_total", |m| m.rebalances),
        ("ottla_throttled_milliseconds_total", |m| m.throttled.as_millis() as u64),
    ];
    for (name, count) in counts {
        counter!(name, labels(&[])).increment(count(now).wrapping_sub(count(before)));
    }
    for (code, count) in &now.errors {
        let new = count - before.errors.get(code).unwrap_or(&0);
        counter!("ottla_errors_total", labels(&[("code", code)])).increment(new);
    }

    let quantiles = |name: &'static str, own: Vec<Label>, window: &Distribution, unit: f64| {
        for share in [0.5, 0.99, 1.0] {
            let labels = [&own[..], &[Label::new("quantile", share.to_string())]].concat();
            gauge!(name, labels)
                .set(window.quantile(share).map_or(f64::NAN, |value| value as f64 * unit));
        }
    };
    quantiles("ottla_batch_bytes", labels(&[]), &now.batch_bytes.since(&before.batch_bytes), 1.0);
    for (api, times) in &now.request_micros {
        let window =
            times.since(before.request_micros.get(api).unwrap_or(&Distribution::default()));
        counter!("ottla_requests_total", labels(&[("api", api)])).increment(window.count());
        quantiles("ottla_request_seconds", labels(&[("api", api)]), &window, 1e-6);
    }

    for (side, bytes) in
        [("producer", now.producer_buffer_bytes), ("consumer", now.consumer_buffer_bytes)]
    {
        gauge!("ottla_buffer_bytes", labels(&[("side", &side)])).set(bytes as f64);
    }
    // A gauge cannot be withdrawn, so the lag of a partition that has gone becomes 0.
    for (metric, lags, earlier) in [
        ("ottla_lag", &now.lag, &before.lag),
        ("ottla_committed_lag", &now.committed_lag, &before.committed_lag),
    ] {
        for key @ (group, name) in lags.keys().chain(earlier.keys()) {
            let own = labels(&[
                ("group", group),
                ("topic", &name.topic()),
                ("partition", &name.partition),
            ]);
            gauge!(metric, own).set(lags.get(key).map_or(0.0, |lag| *lag as f64));
        }
    }
}
