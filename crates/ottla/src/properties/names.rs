//! From a name to what ottla does with it, and the error for a name that it does not know.

use super::table::{Row, rows};
use super::unapplied::{UNAPPLIED, Unapplied};
use crate::error::Error;

/// A longer name is no misspelt setting, and is neither compared with the known names nor shown.
const MAX_NAME_LEN: usize = 80;

/// Where only one of two is given, it stands for both.
const STAND_INS: [[&str; 2]; 4] = [
    ["retry.backoff.ms", "reconnect.backoff.ms"],
    ["retry.backoff.max.ms", "reconnect.backoff.max.ms"],
    ["request.timeout.ms", "socket.timeout.ms"],
    ["enable.auto.commit", "auto.commit.enable"],
];

/// An earlier release took these with any value and did nothing. A value that cannot be read must still load.
const ONCE_IGNORED: &str = "broker.address.family client.dns.lookup compression.gzip.level compression.level \
    compression.zstd.level enable.gapless.guarantee enable.metrics.push enable.partition.eof \
    exclude.internal.topics max.block.ms max.in.flight max.in.flight.requests.per.connection \
    metadata.cluster.check.enable partitioner.adaptive.partitioning.enable \
    partitioner.availability.timeout.ms partitioner.rack.aware sticky.partitioning.linger.ms \
    topic.metadata.propagation.max.ms";

pub(super) fn was_ignored(name: &str) -> bool {
    ONCE_IGNORED.split(' ').any(|known| known == name)
}

pub(super) enum Known {
    Applied(&'static Row),
    Unapplied(&'static Unapplied),
}

/// kcat and most of librdkafka's bindings take `topic.` in front of a topic's settings.
pub(super) fn find(name: &str) -> Option<Known> {
    let exactly = |name: &str| match rows().find(|row| row.names.contains(&name)) {
        Some(row) => Some(Known::Applied(row)),
        None => Unapplied::find(name).map(Known::Unapplied),
    };
    exactly(name).or_else(|| exactly(name.strip_prefix("topic.")?))
}

pub(super) fn is_same_setting(one: &str, other: &str) -> bool {
    match (find(one), find(other)) {
        (Some(Known::Applied(one)), Some(Known::Applied(other))) => one.names == other.names,
        _ => one == other,
    }
}

pub(super) fn stand_in(name: &str) -> Option<&'static str> {
    let pair = STAND_INS.iter().find(|pair| pair.contains(&name))?;
    pair.iter().copied().find(|other| *other != name)
}

/// The "name" may be the rest of a password or a key that has spilled onto a line of its own. So the
/// error shows it only if it looks like a setting's name.
pub(super) fn unknown_name(name: &str) -> Error {
    let is_plain_byte =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._-".contains(&byte);
    let is_plain = name.len() <= MAX_NAME_LEN && name.bytes().all(is_plain_byte);
    let message = if let Some(nearest) = nearest_name(name) {
        format!("{name:?} is not a setting that ottla supports; did you mean {nearest}?")
    } else if is_plain && (name.contains('.') || name == "username" || name == "password") {
        format!("{name:?} is not a setting that ottla supports")
    } else {
        "one name is not that of a setting, and is not shown since it may be part of a secret; \
         look for a name with no dot in it, or in a file for a line that continues and lacks its backslash"
            .to_owned()
    };
    Error::invalid(message)
}

/// The known name that `name` is most likely a misspelling of, if any is close.
fn nearest_name(name: &str) -> Option<&'static str> {
    if name.len() > MAX_NAME_LEN {
        return None;
    }
    let normalized = name.to_lowercase().replace(['_', '-'], ".");
    let distance = |known: &str| strsim::damerau_levenshtein(&normalized, known);
    let applied = rows().flat_map(|row| row.names.iter().copied());
    let unapplied = UNAPPLIED
        .iter()
        .flat_map(|entry| entry.names.split(' '))
        .filter(|known| !known.ends_with('.'));
    let nearest =
        applied.chain(unapplied).chain(["config.providers"]).min_by_key(|known| distance(known))?;
    let max_distance = (nearest.len() / 3).min(3);
    if distance(nearest) <= max_distance { Some(nearest) } else { None }
}
