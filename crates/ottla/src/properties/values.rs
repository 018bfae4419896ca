//! Reading the values of settings. An error says what was expected.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use regex_lite::Regex;

use crate::group::Strategy;
use crate::producer::{KeyHash, PartitionContext, Partitioner};

/// A value, or what was expected in its place, worded to follow "expected".
pub(super) type Parsed<T> = Result<T, String>;

pub(super) fn number<T: FromStr>(value: &str) -> Parsed<T> {
    value.parse().map_err(|_| "a whole number from 0 up".to_owned())
}

pub(super) fn kibibytes(value: &str) -> Parsed<usize> {
    number::<usize>(value).map(|kib| kib.saturating_mul(1024))
}

/// librdkafka takes fractions of a millisecond.
pub(super) fn millis(value: &str) -> Parsed<Duration> {
    match value.parse::<f64>() {
        Ok(ms) if ms.is_finite() && ms >= 0.0 => Ok(Duration::from_nanos((ms * 1e6) as u64)),
        _ => Err("a number of milliseconds".to_owned()),
    }
}

/// Other clients take 0 for "at once". That becomes the shortest time that ottla accepts.
pub(super) fn short_duration(value: &str) -> Parsed<Duration> {
    millis(value).map(|time| time.max(Duration::from_millis(1)))
}

/// Other clients take 0 or -1 for "never". That becomes the longest time that ottla accepts.
pub(super) fn duration_or_never(value: &str) -> Parsed<Duration> {
    let never = Duration::from_millis(i32::MAX as u64);
    if matches!(value, "0" | "-1") { Ok(never) } else { millis(value).map(|time| time.min(never)) }
}

/// A time that may be 0, or as long as Java's `Long.MAX_VALUE`.
pub(super) fn duration_or_zero(value: &str) -> Parsed<Duration> {
    millis(value).map(|time| time.min(Duration::from_millis(i32::MAX as u64)))
}

/// Java's `Duration.parse`: ISO 8601 with nothing longer than days.
pub(super) fn iso_duration(value: &str) -> Parsed<Duration> {
    const FORM: &str = r"(?i)^P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d*)?)S)?)?$";
    let expected =
        || "days, hours, minutes and seconds in ISO 8601, such as P7D or PT1H30M".to_owned();
    let parts = Regex::new(FORM).ok().and_then(|form| form.captures(value)).ok_or_else(expected)?;
    let seconds = (parts.iter().skip(1).zip([86_400.0, 3600.0, 60.0, 1.0]))
        .filter_map(|(part, unit)| Some(part?.as_str().parse::<f64>().ok()? * unit))
        .reduce(|sum, part| sum + part);
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or_else(expected)
}

/// A codec's level, where -1 stands for its default.
pub(super) fn level(value: &str) -> Parsed<Option<i32>> {
    let level = value.parse().map_err(|_| "a whole number".to_owned())?;
    Ok(Some(level).filter(|level| *level != -1))
}

/// Other clients let a size be 0, or as large as an integer gets. It is brought into ottla's range.
pub(super) fn size(value: &str) -> Parsed<usize> {
    number::<usize>(value).map(|bytes| bytes.clamp(1, 1 << 30))
}

/// An empty value leaves a setting unset.
pub(super) fn optional(value: &str) -> Option<String> {
    if value.is_empty() { None } else { Some(value.to_owned()) }
}

/// The same, for a value that has to be read.
pub(super) fn unless_empty<T>(
    value: &str,
    read: impl FnOnce(&str) -> Parsed<T>,
) -> Parsed<Option<T>> {
    if value.is_empty() { Ok(None) } else { read(value).map(Some) }
}

/// Whether `ssl.endpoint.identification.algorithm` has host names checked.
pub(super) fn host_name_check(value: &str) -> Parsed<bool> {
    choice(value, &[("https", true), ("none", false), ("", false)])
}

pub(super) fn flag(value: &str) -> Parsed<bool> {
    let short = [("1", true), ("0", false), ("t", true), ("f", false)];
    choice(value, &short).or_else(|_| choice(value, &[("true", true), ("false", false)]))
}

pub(super) fn choice<T: Clone>(value: &str, choices: &[(&str, T)]) -> Parsed<T> {
    for (name, choice) in choices {
        if name.eq_ignore_ascii_case(value) {
            return Ok(choice.clone());
        }
    }
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    Err(format!("one of {}", names.join(", ")))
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

/// A Java class, with or without its package. None is named by an empty value.
pub(super) fn class<T: Clone>(value: &str, choices: &[(&str, T)]) -> Parsed<Option<T>> {
    let read = |class: &str| choice(class.rsplit('.').next().unwrap_or_default(), choices);
    unless_empty(value, read).map_err(|known| format!("{known}, since ottla runs no Java classes"))
}

/// librdkafka's partitioners. Those without `_random` hash a missing key as an empty one.
pub(super) fn partitioner(value: &str) -> Parsed<Arc<dyn Partitioner>> {
    let hashing_all = |hash: KeyHash| -> Arc<dyn Partitioner> {
        Arc::new(move |record: &PartitionContext<'_>| {
            Some(hash.place(record.key.unwrap_or_default(), record.partitions))
        })
    };
    let choices = [
        ("random", keyless()),
        ("consistent", hashing_all(KeyHash::Crc32)),
        ("consistent_random", Arc::new(KeyHash::Crc32)),
        ("murmur2", hashing_all(KeyHash::Murmur2)),
        ("murmur2_random", Arc::new(KeyHash::Murmur2)),
        ("fnv1a", hashing_all(KeyHash::Fnv1a)),
        ("fnv1a_random", Arc::new(KeyHash::Fnv1a)),
    ];
    choice(value, &choices)
}

/// A partitioner that treats every record as if it had no key.
pub(super) fn keyless() -> Arc<dyn Partitioner> {
    Arc::new(|_: &PartitionContext<'_>| None)
}

/// The versions of TLS that may be used.
#[derive(Debug, Clone, Copy)]
pub(super) struct TlsVersions {
    pub(super) tls_1_2: bool,
    pub(super) tls_1_3: bool,
}

impl Default for TlsVersions {
    fn default() -> Self {
        Self { tls_1_2: true, tls_1_3: true }
    }
}

pub(super) fn tls_versions(value: &str) -> Parsed<TlsVersions> {
    // Older versions may be listed, but are never used.
    const MINOR_VERSIONS: &[(&str, u8)] =
        &[("TLSv1.2", 2), ("TLSv1.3", 3), ("TLSv1.1", 1), ("TLSv1", 0)];
    let mut versions = TlsVersions { tls_1_2: false, tls_1_3: false };
    for name in value.split(',') {
        match choice(name.trim(), MINOR_VERSIONS)? {
            2 => versions.tls_1_2 = true,
            3 => versions.tls_1_3 = true,
            _ => {}
        }
    }
    Ok(versions)
}

pub(super) fn pairs(value: &str) -> Parsed<BTreeMap<String, String>> {
    let mut pairs = BTreeMap::new();
    for pair in value.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (name, value) = pair.split_once('=').ok_or("NAME=VALUE pairs, separated by commas")?;
        pairs.insert(name.trim().to_owned(), value.trim().to_owned());
    }
    Ok(pairs)
}

#[cfg(not(all(feature = "aws-credentials", feature = "google-iam", feature = "kerberos")))]
pub(super) fn missing_feature(what: &str, feature: &str) -> crate::error::Error {
    let message = format!("{what} needs ottla's cargo feature `{feature}`");
    crate::error::Error::new(crate::error::ErrorKind::Unsupported, message)
}
