//! Every setting that has a name. This table drives both the parser and docs/configuration.md.

use super::Settings;
use super::values::{Parsed, choice, flag, kibibytes, millis, number, optional, strategies};
use crate::consumer::{Isolation, OffsetReset, Position};
use crate::group::GroupProtocol;
use crate::producer::{Acks, Compression};

#[cfg_attr(not(test), expect(dead_code, reason = "a test writes the manual from the prose"))]
pub(super) struct Row {
    /// Java's name first, where the two clients differ.
    pub(super) names: &'static [&'static str],
    pub(super) default: &'static str,
    pub(super) meaning: &'static str,
    pub(super) set: fn(&mut Settings, &str) -> Parsed<()>,
}

const CODECS: &[(&str, Compression)] = &[
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];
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
];

macro_rules! table {
    (|$settings:ident, $value:ident| $([$($name:literal),+] = $default:literal, $meaning:literal => $set:expr;)*) => {
        pub(super) const TABLE: &[Row] = &[$(Row {
            names: &[$($name),+],
            default: $default,
            meaning: $meaning,
            set: |#[allow(unused_variables)] $settings, $value| {
                $set;
                Ok(())
            },
        }),*];
    };
}

table! { |s, v|
    ["bootstrap.servers", "metadata.broker.list"] = "none",
        "The seeds, as `host:port`, separated by commas."
        => s.cluster.seeds = vec![v.to_owned()];
    ["client.id"] = "`ottla`",
        "The name that brokers see, and apply quotas by."
        => s.net.client_id = v.to_owned();
    ["security.protocol"] = "`plaintext`",
        "Only `plaintext` is supported."
        => choice(v, &[("plaintext", ())])?;
    ["socket.connection.setup.timeout.ms"] = "10000",
        "The time to resolve, connect and agree on versions."
        => s.net.connect_timeout = millis(v)?;
    ["request.timeout.ms", "socket.timeout.ms"] = "30000",
        "The time for an answer, beyond any wait or throttle at the broker."
        => s.net.request_timeout = millis(v)?;
    ["connections.max.idle.ms"] = "180000",
        "When an unused connection is closed."
        => s.net.idle_timeout = millis(v)?;
    ["receive.message.max.bytes"] = "134217728",
        "The largest response."
        => s.net.max_response_size = number(v)?;
    ["metadata.max.age.ms", "topic.metadata.refresh.interval.ms"] = "300000",
        "When metadata is refreshed even though nothing has failed."
        => s.cluster.metadata_max_age = millis(v)?;
    ["allow.auto.create.topics"] = "`false`",
        "Whether using a missing topic asks the broker to create it."
        => s.cluster.auto_create_topics = flag(v)?;
    ["retries", "message.send.max.retries"] = "no limit",
        "How often a send or a one-off call is repeated."
        => s.retry.attempts = number::<u32>(v)?.saturating_add(1);
    ["retry.backoff.ms", "reconnect.backoff.ms"] = "50",
        "The first pause before a retry or a reconnect."
        => s.retry.first_backoff = millis(v)?;
    ["retry.backoff.max.ms", "reconnect.backoff.max.ms"] = "1000",
        "The longest such pause."
        => s.retry.max_backoff = millis(v)?;
    ["default.api.timeout.ms"] = "120000",
        "The deadline of a one-off call, and by default of a send."
        => s.retry.deadline = millis(v)?;
    ["acks", "request.required.acks"] = "`all`",
        "Who must have a record: `all`, `1` or `0`."
        => s.producer.acks = choice(v, &[("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)])?;
    ["enable.idempotence"] = "`true` with `acks=all`",
        "Whether brokers discard the duplicates that retries make."
        => s.producer.idempotence = Some(flag(v)?);
    ["compression.type", "compression.codec"] = "`none`",
        "`none`, `gzip`, `snappy`, `lz4` or `zstd`."
        => s.producer.compression = choice(v, CODECS)?;
    ["linger.ms", "queue.buffering.max.ms"] = "5",
        "How long a batch waits for more records."
        => s.producer.linger = millis(v)?;
    ["batch.size"] = "1000000",
        "The largest batch, before compression."
        => s.producer.batch_size = number(v)?;
    ["max.request.size", "message.max.bytes"] = "1048576",
        "The most record data in a request, and so the largest record."
        => s.producer.max_request_size = number(v)?;
    ["buffer.memory"] = "67108864",
        "The memory for unconfirmed records."
        => s.producer.buffer_size = number(v)?;
    ["queue.buffering.max.kbytes"] = "65536",
        "The same, in KiB."
        => s.producer.buffer_size = kibibytes(v)?;
    ["delivery.timeout.ms", "message.timeout.ms"] = "120000",
        "How long a record may take to be confirmed."
        => s.producer.delivery_timeout = Some(millis(v)?);
    ["group.id"] = "none",
        "The consumer group."
        => s.consumer.group_id = Some(v.into());
    ["group.protocol"] = "`auto`",
        "`classic`, `consumer` (KIP-848), or `auto` to let the cluster and the other settings decide."
        => s.consumer.group.protocol = choice(v, PROTOCOLS)?;
    ["group.remote.assignor"] = "the broker's",
        "The coordinator's assignor. It selects KIP-848."
        => s.consumer.group.server_assignor = optional(v);
    ["group.instance.id"] = "none",
        "The id of a static member."
        => s.consumer.group.instance_id = optional(v);
    ["client.rack"] = "none",
        "The consumer's rack, for reading from followers and for assignment."
        => s.consumer.rack = optional(v);
    ["auto.offset.reset"] = "start at the earliest; fail on a lost position",
        "`earliest` or `latest`: where to start without a commit, and where to go when a position is lost."
        => (s.consumer.start, s.consumer.reset) = choice(v, RESETS)?;
    ["isolation.level"] = "`read_committed`",
        "`read_committed` or `read_uncommitted`."
        => s.consumer.isolation = choice(v, ISOLATIONS)?;
    ["enable.auto.commit"] = "`false`",
        "Whether a record counts as processed once it is received, without `ack`."
        => s.consumer.ack_on_receipt = flag(v)?;
    ["auto.commit.interval.ms"] = "5000",
        "How often acknowledged offsets are committed; 0 for only on request, on revocation and on close."
        => s.consumer.commit_interval = Some(millis(v)?).filter(|time| !time.is_zero());
    ["partition.assignment.strategy"] = "`cooperative-sticky,range`",
        "The strategies on offer, as these names, `sticky`, `roundrobin` or Java classes. It selects the classic protocol."
        => s.consumer.group.strategies = Some(strategies(v)?);
    ["session.timeout.ms"] = "45000",
        "How long the group waits for a silent member. Under `auto` it selects the classic protocol."
        => s.consumer.group.session_timeout = Some(millis(v)?);
    ["heartbeat.interval.ms"] = "500",
        "The time between heartbeats. Under `auto` it selects the classic protocol."
        => s.consumer.group.heartbeat_interval = Some(millis(v)?);
    ["max.poll.interval.ms"] = "300000",
        "How long a rebalance waits for a member, and how long the application may make no progress."
        => (s.consumer.group.rebalance_timeout, s.consumer.stall_timeout) = (millis(v)?, Some(millis(v)?));
    ["queued.max.messages.kbytes"] = "24576",
        "The memory for records that are fetched but not yet received, in KiB."
        => s.consumer.buffer_size = kibibytes(v)?;
    ["fetch.min.bytes"] = "1",
        "How much a broker gathers before it answers a fetch."
        => s.consumer.fetch_min_bytes = number(v)?;
    ["fetch.max.wait.ms", "fetch.wait.max.ms"] = "500",
        "How long it may wait for that."
        => s.consumer.fetch_max_wait = millis(v)?;
    ["fetch.max.bytes"] = "4100000",
        "The most that one fetch asks for."
        => s.consumer.fetch_max_bytes = number(v)?;
    ["max.partition.fetch.bytes", "fetch.message.max.bytes"] = "4100000",
        "The most that one fetch asks of one partition."
        => s.consumer.partition_max_bytes = number(v)?;
}
