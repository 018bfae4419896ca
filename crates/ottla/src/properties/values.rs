//! Reading the values of settings. An error says what was expected.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::group::Strategy;
use crate::producer::{KeyHash, PartitionContext, Partitioner};

pub(super) type Parsed<T> = Result<T, String>;

pub(super) fn number<T: FromStr>(value: &str) -> Parsed<T> {
    value.parse().map_err(|_| "a whole number from 0 up".to_owned())
}

pub(super) fn kibibytes(value: &str) -> Parsed<usize> {
    number::<usize>(value).map(|kib| kib.saturating_mul(1024))
}

/// librdkafka takes fractions of a millisecond.
pub(super) fn millis(value: &str) -> Parsed<Duration> {
    let nanos = value
        .parse::<f64>()
        .ok()
        .filter(|ms| ms.is_finite() && *ms >= 0.0)
        .map(|ms| (ms * 1e6) as u64);
    nanos.map(Duration::from_nanos).ok_or_else(|| "a number of milliseconds".to_owned())
}

/// Where other clients take 0 for "at once", the least that ottla takes.
pub(super) fn pause(value: &str) -> Parsed<Duration> {
    millis(value).map(|time| time.max(Duration::from_millis(1)))
}

/// Where other clients take 0 or -1 for "never", the most that ottla takes.
pub(super) fn limit(value: &str) -> Parsed<Duration> {
    let never = Duration::from_millis(i32::MAX as u64);
    if matches!(value, "0" | "-1") { Ok(never) } else { millis(value).map(|time| time.min(never)) }
}

/// A size that other clients let be 0, or as large as an integer gets.
pub(super) fn size(value: &str) -> Parsed<usize> {
    number::<usize>(value).map(|bytes| bytes.clamp(1, 1 << 30))
}

/// An empty value leaves a setting unset.
pub(super) fn optional(value: &str) -> Option<String> {
    (!value.is_empty()).then(|| value.to_owned())
}

pub(super) fn flag(value: &str) -> Parsed<bool> {
    choice(value, &[("true", true), ("false", false), ("1", true), ("0", false)])
}

pub(super) fn choice<T: Clone>(value: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    found.map(|(_, choice)| choice.clone()).ok_or_else(|| format!("one of {}", names()))
}

pub(super) fn strategies(value: &str) -> Parsed<Vec<Strategy>> {
    const CHOICES: &[(&str, Strategy)] = &[
        ("cooperative-sticky", Strategy::CooperativeSticky),
        ("range", Strategy::Range),
        ("roundrobin", Strategy::RoundRobin),
        ("sticky", Strategy::Sticky),
        ("CooperativeStickyAssignor", Strategy::CooperativeSticky),
        ("RangeAssignor", Strategy::Range),
        ("RoundRobinAssignor", Strategy::RoundRobin),
        ("StickyAssignor", Strategy::Sticky),
    ];
    let names = value
        .split(',')
        .map(|name| name.trim().trim_start_matches("org.apache.kafka.clients.consumer."));
    names.map(|name| choice(name, CHOICES)).collect()
}

/// A Java class, with or without its package.
pub(super) fn class<T: Clone>(value: &str, choices: &[(&str, T)]) -> Parsed<T> {
    choice(value.rsplit('.').next().unwrap_or_default(), choices)
}

/// librdkafka's partitioners. Those without `_random` hash a missing key as an empty one.
pub(super) fn partitioner(value: &str) -> Parsed<Arc<dyn Partitioner>> {
    let always = |hash: KeyHash| -> Arc<dyn Partitioner> {
        Arc::new(move |r: &PartitionContext<'_>| {
            Some(hash.place(r.key.unwrap_or_default(), r.partitions))
        })
    };
    let choices = [
        ("random", keyless()),
        ("consistent", always(KeyHash::Crc32)),
        ("consistent_random", Arc::new(KeyHash::Crc32)),
        ("murmur2", always(KeyHash::Murmur2)),
        ("murmur2_random", Arc::new(KeyHash::Murmur2)),
        ("fnv1a", always(KeyHash::Fnv1a)),
        ("fnv1a_random", Arc::new(KeyHash::Fnv1a)),
    ];
    choice(value, &choices)
}

pub(super) fn keyless() -> Arc<dyn Partitioner> {
    Arc::new(|_: &PartitionContext<'_>| None)
}

/// Whether a list of protocols leaves out TLS 1.2, and TLS 1.3. Older ones are never used.
pub(super) fn without_versions(value: &str) -> Parsed<[bool; 2]> {
    const VERSIONS: &[(&str, usize)] =
        &[("TLSv1.2", 0), ("TLSv1.3", 1), ("TLSv1.1", 2), ("TLSv1", 2)];
    let listed: Vec<_> =
        value.split(',').map(|name| choice(name.trim(), VERSIONS)).collect::<Parsed<_>>()?;
    Ok([0, 1].map(|version| !listed.contains(&version)))
}

pub(super) fn pairs(value: &str) -> Parsed<BTreeMap<String, String>> {
    let pairs = value.split(',').filter(|pair| !pair.trim().is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=').ok_or("NAME=VALUE pairs, separated by commas")?;
        Ok((name.trim().to_owned(), value.trim().to_owned()))
    });
    pairs.collect()
}
