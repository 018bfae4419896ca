//! Reading the values of settings. An error says what was expected.

use std::str::FromStr;
use std::time::Duration;

use crate::group::Strategy;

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
