//! A producer's settings.

use super::row::{Row, table};
use crate::producer::{Acks, Compression};
use crate::properties::values::*;

const CODECS: &[(&str, Compression)] = &[
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

#[derive(Clone, PartialEq)]
enum JavaPartitioner {
    Default,
    RoundRobin,
    UniformSticky,
}

const PARTITIONERS: &[(&str, JavaPartitioner)] = &[
    ("DefaultPartitioner", JavaPartitioner::Default),
    ("RoundRobinPartitioner", JavaPartitioner::RoundRobin),
    ("UniformStickyPartitioner", JavaPartitioner::UniformSticky),
];

table! { |draft, value|
    ["acks", "request.required.acks"] = "`all`",
        "Who must have a record: `all`, `1` or `0`."
        => draft.settings.producer.acks = choice(value, &[("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)])?;
    ["enable.idempotence"] = "`true` with `acks=all`",
        "Whether brokers discard the duplicates that retries make."
        => draft.settings.producer.idempotence = Some(flag(value)?);
    ["enable.gapless.guarantee"] = "`false`",
        "Whether the producer stops at the first batch that fails, so that no later record is written after it. As in librdkafka, one that expires does not count."
        => draft.settings.producer.is_gapless = flag(value)?;
    ["max.in.flight.requests.per.connection", "max.in.flight"] = "5, or 16 full ones",
        "A lower limit on the Produce requests in flight. It never lets records be reordered."
        => draft.settings.producer.max_in_flight = size(value)?;
    ["allow.reordering"] = "`false`",
        "Whether a producer without idempotence may have several batches in flight for one partition."
        => draft.settings.producer.allow_reordering = flag(value)?;
    ["connections.per.broker"] = "1, and more while that is faster",
        "How many connections a producer opens to each broker."
        => draft.settings.producer.connections = Some(number(value)?);
    ["compression.type", "compression.codec"] = "`none`",
        "`none`, `gzip`, `snappy`, `lz4` or `zstd`. `inherit` leaves it as it is."
        => if !value.eq_ignore_ascii_case("inherit") {
            draft.settings.producer.compression = choice(value, CODECS)?;
        };
    ["compression.level"] = "-1",
        "The [level](producing.md#compression) of gzip or zstd, or -1 for the codec's default. It wins over the next two."
        => draft.settings.producer.compression_level = level(value)?;
    ["compression.gzip.level"] = "-1",
        "The same for gzip alone."
        => draft.settings.producer.gzip_level = level(value)?;
    ["compression.zstd.level"] = "3",
        "The same for zstd alone, where -1 is a level."
        => draft.settings.producer.zstd_level = level(value)?.or(Some(-1));
    ["linger.ms", "queue.buffering.max.ms"] = "5",
        "How long a batch waits for more records."
        => draft.settings.producer.linger = millis(value)?;
    ["batch.size"] = "1000000",
        "The largest batch, before compression."
        => draft.settings.producer.batch_size = size(value)?;
    ["max.request.size", "message.max.bytes"] = "1048576",
        "The most record data in a request, and so the largest record. Unless it is set, requests to a slow broker may hold four times that."
        => {
            draft.settings.producer.max_request_size = size(value)?;
            draft.settings.producer.is_request_size_set = true;
        };
    ["buffer.memory"] = "67108864",
        "The memory for unconfirmed records."
        => draft.settings.producer.buffer_size = number(value)?;
    ["queue.buffering.max.kbytes"] = "65536",
        "The same, in KiB."
        => draft.settings.producer.buffer_size = kibibytes(value)?;
    ["max.block.ms"] = "the delivery timeout",
        "How long `send` waits for room in the buffer."
        => draft.settings.producer.max_block = Some(duration_or_zero(value)?);
    ["delivery.timeout.ms", "message.timeout.ms"] = "120000",
        "How long a record may take to be confirmed."
        => draft.settings.producer.delivery_timeout = Some(duration_or_never(value)?);
    ["topic.metadata.propagation.max.ms"] = "5000",
        "How long a record waits for a topic or a partition that does not exist. Less than the default counts as that."
        => draft.settings.producer.missing_topic_wait = millis(value)?;
    ["partitioner"] = "by dialect",
        "librdkafka's `consistent_random`, `consistent`, `murmur2_random`, `murmur2`, `fnv1a_random`, `fnv1a` or `random`."
        => draft.settings.producer.partitioner = Some(partitioner(value)?);
    ["partitioner.class"] = "by dialect",
        "Java's `DefaultPartitioner`; `UniformStickyPartitioner`, which spreads every record as keyless; or `RoundRobinPartitioner`, which gives each to the next partition."
        => if let Some(class) = class(value, PARTITIONERS)? {
            draft.settings.producer.partitioner = (class != JavaPartitioner::Default).then(keyless);
            draft.related.is_round_robin = Some(class == JavaPartitioner::RoundRobin);
        };
    ["partitioner.ignore.keys"] = "`false`",
        "Whether every record is spread as keyless."
        => draft.related.ignores_keys = Some(flag(value)?);
    ["sticky.partitioning.linger.ms"] = "none",
        "0 gives each keyless record to the next partition. Otherwise they go in runs of 16 KiB, whatever the time."
        => draft.settings.producer.spreads_each_record = millis(value)?.is_zero();
    ["partitioner.adaptive.partitioning.enable"] = "`true`",
        "Whether keyless records keep away from a slow broker."
        => draft.settings.producer.is_adaptive = flag(value)?;
    ["partitioner.availability.timeout.ms"] = "0",
        "Keyless records also keep away from a broker that a record has waited this long for, however slow the others are. 0 is no limit."
        => draft.settings.producer.availability_timeout = Some(millis(value)?).filter(|limit| !limit.is_zero());
    ["partitioner.rack.aware"] = "`false`",
        "Whether keyless records prefer leaders in `client.rack`."
        => draft.related.is_rack_aware = Some(flag(value)?);
    ["transactional.id"] = "none",
        "The producer's name in transactions. With it, a producer needs `build_transactional`."
        => draft.settings.producer.transactional_id = optional(value).map(Into::into);
    ["transaction.timeout.ms"] = "60000",
        "How long a transaction may stay open."
        => draft.settings.producer.transaction_timeout = millis(value)?;
}
