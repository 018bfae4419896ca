//! The settings of consumers and share consumers.

use std::time::Duration;

use super::row::{Row, table};
use crate::consumer::{Isolation, OffsetReset};
use crate::group::GroupProtocol;
use crate::properties::settings::Dialect;
use crate::properties::values::*;
use crate::types::Position;

const ISOLATIONS: &[(&str, Isolation)] = &[
    ("read_committed", Isolation::ReadCommitted),
    ("read_uncommitted", Isolation::ReadUncommitted),
];
const PROTOCOLS: &[(&str, GroupProtocol)] = &[
    ("auto", GroupProtocol::Auto),
    ("classic", GroupProtocol::Classic),
    ("consumer", GroupProtocol::Consumer),
];
const EARLIEST: (Position, OffsetReset) = (Position::Earliest, OffsetReset::Earliest);
const LATEST: (Position, OffsetReset) = (Position::Latest, OffsetReset::Latest);
const RESETS: &[(&str, (Position, OffsetReset))] = &[
    ("earliest", EARLIEST),
    ("latest", LATEST),
    ("smallest", EARLIEST),
    ("largest", LATEST),
    ("beginning", EARLIEST),
    ("end", LATEST),
    ("none", (Position::Committed, OffsetReset::Fail)),
    ("error", (Position::Committed, OffsetReset::Fail)),
];
const STARTS: &[(&str, Position)] = &[
    ("earliest", Position::Earliest),
    ("latest", Position::Latest),
    ("committed", Position::Committed),
];

fn offset_reset(value: &str) -> Parsed<(Position, OffsetReset)> {
    match value.strip_prefix("by_duration:") {
        Some(duration) => Ok((Position::Ago(iso_duration(duration)?), OffsetReset::Start)),
        None => choice(value, RESETS).map_err(|known| format!("{known}, by_duration:PT1H")),
    }
}

/// Stands for Java's commit at every poll.
const EVERY_POLL: Duration = Duration::from_millis(100);

/// An interval of 0 means at every poll to the Java client, and never to librdkafka.
fn commit_interval(value: &str, dialect: Dialect) -> Parsed<Option<Duration>> {
    let interval = millis(value)?;
    if !interval.is_zero() {
        Ok(Some(interval))
    } else if dialect == Dialect::Java {
        Ok(Some(EVERY_POLL))
    } else {
        Ok(None)
    }
}

table! { |draft, value|
    ["group.id"] = "none",
        "The consumer group."
        => draft.settings.consumer.group_id = optional(value).map(Into::into);
    ["group.protocol"] = "`auto`",
        "`classic`, `consumer` (KIP-848), or `auto` to let the cluster and the other settings decide."
        => draft.settings.consumer.group.protocol = choice(value, PROTOCOLS)?;
    ["group.remote.assignor"] = "the broker's",
        "The coordinator's assignor. It selects KIP-848."
        => draft.settings.consumer.group.server_assignor = optional(value);
    ["group.instance.id"] = "none",
        "The id of a static member."
        => draft.settings.consumer.group.instance_id = optional(value);
    ["client.rack"] = "none",
        "The client's rack, for reading from followers, for assignment and for `partitioner.rack.aware`."
        => draft.settings.consumer.rack = optional(value);
    ["auto.offset.reset"] = "by dialect",
        "`earliest`, `latest`, `none`, or a time back such as `by_duration:PT1H`: where to start without a commit, and where to go when a position is lost."
        => {
            let (start, reset) = offset_reset(value)?;
            draft.settings.consumer.start = start;
            draft.settings.consumer.reset = reset;
        };
    ["start.position"] = "by `auto.offset.reset`",
        "`earliest`, `latest` or `committed`: where to start without a commit."
        => draft.related.start = Some(choice(value, STARTS)?);
    ["isolation.level"] = "by dialect",
        "`read_committed` or `read_uncommitted`."
        => draft.settings.consumer.isolation = choice(value, ISOLATIONS)?;
    ["exclude.internal.topics"] = "`true`",
        "Whether a pattern leaves Kafka's internal topics out."
        => draft.settings.consumer.matches_internal_topics = !flag(value)?;
    ["enable.partition.eof"] = "`false`",
        "Whether reaching a partition's end gives an `Event::PartitionEnd`."
        => draft.settings.consumer.end_events = flag(value)?;
    ["enable.auto.commit"] = "`false`",
        "Whether a record counts as processed once it is received, without `ack`. `process` still commits only what has finished."
        => draft.related.auto_commit = Some(flag(value)?);
    ["auto.commit.enable"] = "`false`",
        "The same, unless that is given."
        => draft.related.legacy_auto_commit = Some(flag(value)?);
    ["enable.auto.offset.store"] = "`true`",
        "`false` keeps the need for `ack` even with `enable.auto.commit=true`."
        => draft.related.auto_offset_store = Some(flag(value)?);
    ["auto.commit.interval.ms"] = "5000",
        "How often acknowledged offsets are committed. 0 is every 100 ms in Java's dialect, and otherwise only on request, on revocation and on close."
        => draft.settings.consumer.commit_interval = commit_interval(value, draft.dialect)?;
    ["manual.commits"] = "`false`",
        "Whether offsets are committed only on request."
        => draft.settings.consumer.manual_commits = flag(value)?;
    ["partition.assignment.strategy"] = "`cooperative-sticky,range,roundrobin`",
        "The strategies on offer, as these names, `sticky` or Java classes. It selects the classic protocol."
        => draft.settings.consumer.group.strategies = unless_empty(value, strategies)?;
    ["session.timeout.ms"] = "45000",
        "How long the group waits for a silent member. Under `auto` it selects the classic protocol."
        => draft.settings.consumer.group.session_timeout = Some(millis(value)?);
    ["heartbeat.interval.ms"] = "3000",
        "The time between heartbeats, by default at most a third of the session. Under `auto` it selects the classic protocol."
        => draft.settings.consumer.group.heartbeat_interval = Some(millis(value)?);
    ["max.poll.interval.ms"] = "300000",
        "How long a rebalance waits for a member, and how long the application may make no progress."
        => {
            draft.settings.consumer.group.rebalance_timeout = millis(value)?;
            draft.settings.consumer.stall_timeout = Some(millis(value)?);
        };
    ["rebalance.timeout.ms"] = "by `max.poll.interval.ms`",
        "The first of those alone."
        => draft.related.rebalance_timeout = Some(millis(value)?);
    ["stall.timeout.ms"] = "by `max.poll.interval.ms`",
        "The second alone, or 0 for no limit."
        => draft.related.stall_timeout = Some(Some(millis(value)?).filter(|limit| !limit.is_zero()));
    ["revoke.timeout.ms"] = "half the rebalance timeout, up to 60000",
        "How long a revocation waits for outstanding work."
        => draft.settings.consumer.group.revoke_timeout = Some(millis(value)?);
    ["queued.max.messages.kbytes"] = "24576",
        "The memory for records that are fetched but not yet received, in KiB."
        => draft.settings.consumer.buffer_size = kibibytes(value)?;
    ["fetch.min.bytes"] = "1",
        "How much a broker gathers before it responds to a fetch."
        => draft.settings.consumer.fetch_min_bytes = size(value)?;
    ["fetch.max.wait.ms", "fetch.wait.max.ms"] = "500",
        "How long it may wait for that. Unless it is set, empty polls grow to 5 s."
        => draft.settings.consumer.fetch_max_wait = Some(short_duration(value)?);
    ["fetch.max.bytes"] = "4100000",
        "The most that one fetch requests."
        => draft.settings.consumer.fetch_max_bytes = size(value)?;
    ["max.partition.fetch.bytes", "fetch.message.max.bytes"] = "4100000",
        "The most that one fetch requests of one partition."
        => draft.settings.consumer.partition_max_bytes = size(value)?;
    ["max.decompressed.bytes"] = "134217728",
        "The largest batch, once decompressed."
        => draft.settings.consumer.max_decompressed_size = size(value)?;
    ["max.poll.records"] = "500",
        "The most records that a share consumer takes from a broker at once. Other consumers ignore it."
        => draft.settings.share.max_records = number(value)?;
    ["share.renew.locks.ms"] = "0",
        "For how long a share consumer renews the lock of a record that is not answered. With 0, only `process` does, for an hour."
        => draft.settings.share.renew_for = Some(millis(value)?).filter(|limit| !limit.is_zero());
}
