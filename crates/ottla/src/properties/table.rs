//! Every setting that has a name. This table drives both the parser and docs/configuration.md.

use std::time::Duration;

use super::security::{Mechanism, Place, Protocol};
use super::values::*;
use super::{Draft, jaas};
use crate::consumer::{Isolation, OffsetReset, Position};
use crate::group::GroupProtocol;
use crate::net::sasl::scram::Hash;
use crate::producer::{Acks, Compression};

#[cfg_attr(not(test), expect(dead_code, reason = "a test writes the manual from the prose"))]
pub(super) struct Row {
    /// Java's name first, where the two clients differ.
    pub(super) names: &'static [&'static str],
    pub(super) default: &'static str,
    pub(super) meaning: &'static str,
    pub(super) set: fn(&mut Draft, &str) -> Parsed<()>,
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
    ("none", (Position::Committed, OffsetReset::Fail)),
    ("error", (Position::Committed, OffsetReset::Fail)),
];

/// Stands for Java's commit at every poll.
const EVERY_POLL: Duration = Duration::from_millis(100);

const SECURITY: &[(&str, Protocol)] = &[
    ("plaintext", Protocol { tls: false, sasl: false }),
    ("ssl", Protocol { tls: true, sasl: false }),
    ("sasl_plaintext", Protocol { tls: false, sasl: true }),
    ("sasl_ssl", Protocol { tls: true, sasl: true }),
];
const MECHANISMS: &[(&str, Mechanism)] = &[
    ("PLAIN", Mechanism::Plain),
    ("SCRAM-SHA-256", Mechanism::Scram(Hash::Sha256)),
    ("SCRAM-SHA-512", Mechanism::Scram(Hash::Sha512)),
    ("OAUTHBEARER", Mechanism::OAuthBearer),
    ("AWS_MSK_IAM", Mechanism::MskIam),
];
/// Each with whether it stands for IAM access to MSK.
const HANDLERS: &[(&str, bool)] = &[
    ("OAuthBearerLoginCallbackHandler", false),
    ("JaasClientOauthLoginCallbackHandler", false),
    ("IAMOAuthBearerLoginCallbackHandler", true),
    ("IAMClientCallbackHandler", true),
];
const RETRIEVERS: &[(&str, bool)] = &[
    ("DefaultJwtRetriever", true),
    ("ClientCredentialsJwtRetriever", true),
    ("FileJwtRetriever", true),
];
/// Each with whether it ignores keys.
const PARTITIONERS: &[(&str, bool)] = &[
    ("DefaultPartitioner", false),
    ("RoundRobinPartitioner", true),
    ("UniformStickyPartitioner", true),
];

/// Settings of the other clients that have no meaning here. A name that ends in a dot is a prefix.
pub(super) const IGNORED: &str = "\
    api.version.fallback.ms api.version.request api.version.request.timeout.ms auto.include.jmx.reporter \
    batch.num.messages bootstrap.resolve.timeout.ms broker.address.family broker.address.ttl \
    broker.version.fallback buffer.memory.allocation.strategy check.crcs client.dns.lookup \
    client.software.name client.software.version compression.gzip.level compression.level compression.lz4.level \
    compression.zstd.level consume.callback.max.messages coordinator.query.interval.ms debug \
    delivery.report.only.error enable.gapless.guarantee enable.metrics.push enable.partition.eof \
    enable.random.seed exclude.internal.topics fetch.error.backoff.ms fetch.queue.backoff.ms interceptor.classes \
    internal.termination.signal key.deserializer key.serializer log.connection.close log.queue log.thread.name \
    log_level max.block.ms max.in.flight max.in.flight.requests.per.connection \
    message.copy.max.bytes metadata.cluster.check.enable metadata.max.idle.ms metadata.recovery. metric.reporters \
    metrics. offset.store.method partitioner.adaptive.partitioning.enable partitioner.availability.timeout.ms \
    partitioner.rack.aware produce.offset.report queue.buffering.backpressure.threshold \
    queue.buffering.max.messages queued.min.messages queuing.strategy receive.buffer.bytes \
    reconnect.backoff.jitter.ms send.buffer.bytes share.acknowledgement.mode share.acquire.mode socket.blocking.max.ms socket.connection.setup.timeout.max.ms \
    socket.keepalive.enable socket.max.fails socket.nagle.disable socket.receive.buffer.bytes \
    socket.send.buffer.bytes statistics.interval.ms sticky.partitioning.linger.ms topic.metadata.propagation.max.ms \
    topic.metadata.refresh.fast. topic.metadata.refresh.sparse value.deserializer value.serializer \
    auto.register.schemas basic.auth. bearer.auth. key.subject.name.strategy latest.compatibility.strict \
    normalize.schemas schema.registry. specific.avro.reader use.latest.version value.subject.name.strategy";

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
        => s.all.cluster.seeds = vec![v.to_owned()];
    ["client.id"] = "`ottla`",
        "The name that brokers see, and apply quotas by."
        => s.all.net.client_id = v.to_owned();
    ["socket.connection.setup.timeout.ms"] = "10000",
        "The time to resolve, connect, secure the connection and log in."
        => s.all.net.connect_timeout = millis(v)?;
    ["request.timeout.ms", "socket.timeout.ms"] = "30000",
        "How long a request may go without progress, beyond any wait or throttle at the broker."
        => s.all.net.request_timeout = millis(v)?;
    ["connections.max.idle.ms"] = "180000",
        "When an unused connection is closed."
        => s.all.net.idle_timeout = Some(limit(v)?);
    ["receive.message.max.bytes"] = "134217728",
        "The largest response."
        => s.all.net.max_response_size = size(v)?;
    ["metadata.max.age.ms"] = "300000",
        "When metadata is refreshed even though nothing has failed."
        => s.all.cluster.metadata_max_age = if v == "0" { pause(v) } else { limit(v) }?;
    ["topic.metadata.refresh.interval.ms"] = "300000",
        "The same, but 0 is never."
        => s.all.cluster.metadata_max_age = limit(v)?;
    ["allow.auto.create.topics"] = "`false`",
        "Whether using a missing topic asks the broker to create it."
        => s.all.cluster.auto_create_topics = flag(v)?;
    ["retries", "message.send.max.retries"] = "no limit",
        "How often a send or a one-off call is repeated."
        => s.all.retry.attempts = number::<u32>(v)?.saturating_add(1);
    ["retry.backoff.ms", "reconnect.backoff.ms"] = "50",
        "The first pause before a retry or a reconnect."
        => s.all.retry.first_backoff = pause(v)?;
    ["retry.backoff.max.ms", "reconnect.backoff.max.ms"] = "1000",
        "The longest such pause."
        => s.all.retry.max_backoff = pause(v)?;
    ["default.api.timeout.ms"] = "120000",
        "The deadline of a one-off call, and by default of a send."
        => s.all.retry.deadline = millis(v)?;
    ["acks", "request.required.acks"] = "`all`",
        "Who must have a record: `all`, `1` or `0`."
        => s.all.producer.acks = choice(v, &[("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)])?;
    ["enable.idempotence"] = "`true` with `acks=all`",
        "Whether brokers discard the duplicates that retries make."
        => s.all.producer.idempotence = Some(flag(v)?);
    ["compression.type", "compression.codec"] = "`none`",
        "`none`, `gzip`, `snappy`, `lz4` or `zstd`."
        => s.all.producer.compression = choice(v, CODECS)?;
    ["linger.ms", "queue.buffering.max.ms"] = "5",
        "How long a batch waits for more records."
        => s.all.producer.linger = millis(v)?;
    ["batch.size"] = "1000000",
        "The largest batch, before compression."
        => s.all.producer.batch_size = size(v)?;
    ["max.request.size", "message.max.bytes"] = "1048576",
        "The most record data in a request, and so the largest record. Unless it is set, requests to a slow broker may hold four times that."
        => (s.all.producer.max_request_size, s.all.producer.is_request_size_set) = (size(v)?, true);
    ["buffer.memory"] = "67108864",
        "The memory for unconfirmed records."
        => s.all.producer.buffer_size = number(v)?;
    ["queue.buffering.max.kbytes"] = "65536",
        "The same, in KiB."
        => s.all.producer.buffer_size = kibibytes(v)?;
    ["delivery.timeout.ms", "message.timeout.ms"] = "120000",
        "How long a record may take to be confirmed."
        => s.all.producer.delivery_timeout = Some(limit(v)?);
    ["partitioner"] = "by dialect",
        "librdkafka's `consistent_random`, `consistent`, `murmur2_random`, `murmur2`, `fnv1a_random`, `fnv1a` or `random`."
        => s.all.producer.partitioner = Some(partitioner(v)?);
    ["partitioner.class"] = "by dialect",
        "Java's `DefaultPartitioner`; or `RoundRobinPartitioner` or `UniformStickyPartitioner`, which spread every record as keyless."
        => s.all.producer.partitioner = class(v, PARTITIONERS)?.then(keyless);
    ["partitioner.ignore.keys"] = "`false`",
        "Whether every record is spread as keyless."
        => s.all.producer.partitioner = flag(v)?.then(keyless).or(s.all.producer.partitioner.take());
    ["transactional.id"] = "none",
        "The producer's name in transactions. With it, a producer needs `build_transactional`."
        => s.all.producer.transactional_id = optional(v).map(Into::into);
    ["transaction.timeout.ms"] = "60000",
        "How long a transaction may stay open."
        => s.all.producer.transaction_timeout = millis(v)?;
    ["transaction.two.phase.commit.enable"] = "`false`",
        "Only `false`."
        => choice(v, &[("false", ())])?;
    ["group.id"] = "none",
        "The consumer group."
        => s.all.consumer.group_id = optional(v).map(Into::into);
    ["group.protocol"] = "`auto`",
        "`classic`, `consumer` (KIP-848), or `auto` to let the cluster and the other settings decide."
        => s.all.consumer.group.protocol = choice(v, PROTOCOLS)?;
    ["group.remote.assignor"] = "the broker's",
        "The coordinator's assignor. It selects KIP-848."
        => s.all.consumer.group.server_assignor = optional(v);
    ["group.instance.id"] = "none",
        "The id of a static member."
        => s.all.consumer.group.instance_id = optional(v);
    ["client.rack"] = "none",
        "The consumer's rack, for reading from followers and for assignment."
        => s.all.consumer.rack = optional(v);
    ["auto.offset.reset"] = "by dialect",
        "`earliest`, `latest` or `none`: where to start without a commit, and where to go when a position is lost."
        => (s.all.consumer.start, s.all.consumer.reset) = choice(v, RESETS)?;
    ["isolation.level"] = "by dialect",
        "`read_committed` or `read_uncommitted`."
        => s.all.consumer.isolation = choice(v, ISOLATIONS)?;
    ["enable.auto.commit", "auto.commit.enable"] = "`false`",
        "Whether a record counts as processed once it is received, without `ack`."
        => s.all.consumer.ack_on_recv = flag(v)?;
    ["enable.auto.offset.store"] = "`true`",
        "`false` keeps the need for `ack` even with `enable.auto.commit=true`."
        => s.stores_by_hand = !flag(v)?;
    ["auto.commit.interval.ms"] = "5000",
        "How often acknowledged offsets are committed. 0 is every 100 ms in Java's dialect, and otherwise only on request, on revocation and on close."
        => s.all.consumer.commit_interval = Some(millis(v)?).filter(|time| !time.is_zero()).or(s.is_java.then_some(EVERY_POLL));
    ["partition.assignment.strategy"] = "`cooperative-sticky,range,roundrobin`",
        "The strategies on offer, as these names, `sticky` or Java classes. It selects the classic protocol."
        => s.all.consumer.group.strategies = Some(strategies(v)?);
    ["session.timeout.ms"] = "45000",
        "How long the group waits for a silent member. Under `auto` it selects the classic protocol."
        => s.all.consumer.group.session_timeout = Some(millis(v)?);
    ["heartbeat.interval.ms"] = "3000",
        "The time between heartbeats, by default at most a third of the session. Under `auto` it selects the classic protocol."
        => s.all.consumer.group.heartbeat_interval = Some(millis(v)?);
    ["max.poll.interval.ms"] = "300000",
        "How long a rebalance waits for a member, and how long the application may make no progress."
        => (s.all.consumer.group.rebalance_timeout, s.all.consumer.stall_timeout) = (millis(v)?, Some(millis(v)?));
    ["queued.max.messages.kbytes"] = "24576",
        "The memory for records that are fetched but not yet received, in KiB."
        => s.all.consumer.buffer_size = kibibytes(v)?;
    ["fetch.min.bytes"] = "1",
        "How much a broker gathers before it answers a fetch."
        => s.all.consumer.fetch_min_bytes = size(v)?;
    ["fetch.max.wait.ms", "fetch.wait.max.ms"] = "500",
        "How long it may wait for that. Unless it is set, empty polls grow to 5 s."
        => s.all.consumer.fetch_max_wait = Some(pause(v)?);
    ["fetch.max.bytes"] = "4100000",
        "The most that one fetch asks for."
        => s.all.consumer.fetch_max_bytes = size(v)?;
    ["max.partition.fetch.bytes", "fetch.message.max.bytes"] = "4100000",
        "The most that one fetch asks of one partition."
        => s.all.consumer.partition_max_bytes = size(v)?;
    ["max.poll.records"] = "500",
        "The most records that a share consumer takes from a broker at once. Other consumers ignore it."
        => s.all.share.max_records = number(v)?;
    ["security.protocol"] = "`plaintext`",
        "`plaintext`, `ssl`, `sasl_plaintext` or `sasl_ssl`."
        => s.security.protocol = Some(choice(v, SECURITY)?);
    ["ssl.truststore.location", "ssl.ca.location"] = "the system's roots",
        "The trusted certificates: a file in any format, or a directory of PEM files."
        => Place::File(v.into()).replace(&mut s.security.tls.trust);
    ["ssl.truststore.certificates", "ssl.ca.pem"] = "none",
        "The same, as PEM text."
        => Place::Text(v.into()).replace(&mut s.security.tls.trust);
    ["ssl.truststore.password"] = "none",
        "The password of that file."
        => s.security.tls.trust_password = optional(v);
    ["ssl.keystore.location"] = "none",
        "The client's key and chain, in one file of any format."
        => Place::File(v.into()).replace(&mut s.security.tls.store);
    ["ssl.keystore.password"] = "none",
        "The password of that file."
        => s.security.tls.store_password = optional(v);
    ["ssl.certificate.location"] = "none",
        "The client's chain, in a file of its own."
        => Place::File(v.into()).replace(&mut s.security.tls.certificate);
    ["ssl.keystore.certificate.chain", "ssl.certificate.pem"] = "none",
        "The same, as PEM text."
        => Place::Text(v.into()).replace(&mut s.security.tls.certificate);
    ["ssl.key.location"] = "none",
        "The client's key, in a file of its own."
        => Place::File(v.into()).replace(&mut s.security.tls.key);
    ["ssl.keystore.key", "ssl.key.pem"] = "none",
        "The same, as PEM text."
        => Place::Text(v.into()).replace(&mut s.security.tls.key);
    ["ssl.key.password"] = "the store's",
        "The password of the key."
        => s.security.tls.key_password = optional(v);
    ["ssl.truststore.type", "ssl.keystore.type"] = "by content",
        "`PEM`, `PKCS12` or `JKS`. The content decides, whatever this says."
        => choice(v, &[("PEM", ()), ("PKCS12", ()), ("JKS", ())])?;
    ["ssl.enabled.protocols"] = "`TLSv1.2,TLSv1.3`",
        "The versions that may be used. Older ones never are."
        => s.security.tls.without = without_versions(v)?;
    ["ssl.protocol"] = "`TLSv1.3`",
        "`TLS`, `TLSv1.2` or `TLSv1.3`. It rules no version out."
        => choice(v, &[("TLS", ()), ("TLSv1.2", ()), ("TLSv1.3", ())])?;
    ["ssl.endpoint.identification.algorithm"] = "`https`",
        "Empty or `none` accepts a trusted certificate for any host name, **which is unsafe**."
        => s.security.tls.any_host_name = choice(v, &[("https", false), ("none", true), ("", true)])?;
    ["enable.ssl.certificate.verification"] = "`true`",
        "`false` accepts any certificate, **which is unsafe**."
        => s.security.tls.any_certificate = !flag(v)?;
    ["sasl.mechanism", "sasl.mechanisms"] = "none",
        "`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER` or `AWS_MSK_IAM`."
        => s.security.sasl.mechanism = Some(choice(v, MECHANISMS)?);
    ["sasl.username"] = "none",
        "For PLAIN and SCRAM."
        => s.security.sasl.username = Some(v.to_owned());
    ["sasl.password"] = "none",
        "For PLAIN and SCRAM."
        => s.security.sasl.password = Some(v.to_owned());
    ["sasl.jaas.config"] = "none",
        "One of Kafka's login modules, or AWS's. It takes `username`, `password`, `tokenauth`, `clientId`, `clientSecret`, `scope`, `extension_NAME`, `ssl.truststore.*` and Strimzi's `oauth.*` names for those, which win over the settings of their own."
        => s.security.sasl.jaas = optional(v).as_deref().map(jaas::parse).transpose()?;
    ["sasl.login.callback.handler.class"] = "none",
        "Kafka's or Strimzi's handler for OAuth, or one of AWS's, which selects IAM."
        => s.security.sasl.uses_msk |= class(v, HANDLERS)?;
    ["sasl.client.callback.handler.class"] = "none",
        "Likewise."
        => s.security.sasl.uses_msk |= class(v, HANDLERS)?;
    ["sasl.oauthbearer.jwt.retriever.class"] = "by the endpoint",
        "Kafka's default, client-credentials or file retriever. The endpoint decides, whichever this says."
        => class(v, RETRIEVERS)?;
    ["sasl.login.refresh.window.factor", "sasl.login.refresh.window.jitter", "sasl.login.refresh.min.period.seconds", "sasl.login.refresh.buffer.seconds", "sasl.login.retry.backoff.ms", "sasl.login.retry.backoff.max.ms"] = "none",
        "No effect: a token is renewed after three quarters of its life, and asked for again as a connection is."
        => number::<f64>(v)?;
    ["sasl.oauthbearer.method"] = "by the endpoint",
        "`oidc`, or `default` for a provider that is given in code."
        => choice(v, &[("oidc", ()), ("default", ())])?;
    ["sasl.oauthbearer.token.endpoint.url"] = "none",
        "The OIDC token endpoint, or `file:PATH` for a file that holds a token."
        => s.security.sasl.endpoint = optional(v);
    ["sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"] = "none",
        "The OIDC client id."
        => s.security.sasl.client_id = optional(v);
    ["sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"] = "none",
        "The OIDC client secret."
        => s.security.sasl.client_secret = optional(v);
    ["sasl.oauthbearer.scope"] = "none",
        "The scope to ask for."
        => s.security.sasl.scope = optional(v);
    ["sasl.oauthbearer.header.urlencode"] = "`false`",
        "Whether the id and secret are URL-encoded."
        => s.security.sasl.encodes_credentials = flag(v)?;
    ["sasl.oauthbearer.extensions"] = "none",
        "SASL extensions, as `NAME=VALUE` pairs separated by commas."
        => s.security.sasl.extensions = pairs(v)?;
    ["sasl.login.connect.timeout.ms", "sasl.login.read.timeout.ms"] = "the connection's",
        "The time to get a token. It raises `socket.connection.setup.timeout.ms`, which covers that."
        => s.all.net.connect_timeout = s.all.net.connect_timeout.max(millis(v)?);
    ["https.ca.location"] = "the system's roots",
        "The certificates to trust for the token endpoint."
        => Place::File(v.into()).replace(&mut s.security.sasl.endpoint_trust);
}
