//! Every setting of librdkafka 2.16: its values, its default, and what becomes of it here.

use super::value::Kind::{self, AnyOf, Flag, Float, Int, OneOf, Text};
use Use::*;

/// What this crate does with a setting.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    /// If it is set, ottla gets it under the same name.
    Forward,
    /// The same, for a producer only.
    Producer,
    /// The same, for a consumer only.
    Consumer,
    /// The same, if `security.protocol` has TLS.
    Tls,
    /// The same, if the client logs in with a token from an OIDC provider.
    Oidc,
    /// The same, if the client logs in with GSSAPI.
    Kerberos,
    /// This crate's code reads it, to carry it out or to translate it.
    Read,
    /// It tunes or logs something in librdkafka that ottla does in its own way, or it matters only
    /// together with something that is refused. It is checked, and has no effect.
    Tuning,
    /// Any value but the default is refused, for this reason.
    Refused(&'static str),
}

pub(super) struct Setting {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) default: &'static str,
    pub(super) usage: Use,
}

/// The setting with this name or alias. As in librdkafka, `topic.` may come before the name.
pub(super) fn find(name: &str) -> Option<&'static Setting> {
    let exactly = |name: &str| {
        let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
        let name = alias.map_or(name, |(_, name)| name);
        SETTINGS.iter().find(|setting| setting.name == name)
    };
    exactly(name).or_else(|| exactly(name.strip_prefix("topic.")?))
}

/// Each other name, with the name in the table.
const ALIASES: &[(&str, &str)] = &[
    ("bootstrap.servers", "metadata.broker.list"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("sasl.mechanism", "sasl.mechanisms"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("retries", "message.send.max.retries"),
    ("compression.type", "compression.codec"),
    ("acks", "request.required.acks"),
    ("delivery.timeout.ms", "message.timeout.ms"),
];

const MAX: i32 = i32::MAX;
const HOUR: i32 = 3_600_000;
const DAY: i32 = 24 * HOUR;

macro_rules! features_with {
    ($more:literal) => {
        concat!("gzip,snappy,ssl,sasl,regex,lz4,sasl_plain,sasl_scram,zstd,sasl_oauthbearer", $more)
    };
}

const BUILT_IN: &str = match (cfg!(feature = "curl"), cfg!(feature = "gssapi")) {
    (false, false) => features_with!(""),
    (true, false) => features_with!(",http,oidc"),
    (false, true) => features_with!(",sasl_gssapi"),
    (true, true) => features_with!(",http,oidc,sasl_gssapi"),
};

#[rustfmt::skip]
const DEBUG_CONTEXTS: &[&str] = &[
    "generic", "broker", "topic", "metadata", "feature", "queue", "msg", "protocol", "cgrp", "security", "fetch",
    "interceptor", "plugin", "consumer", "admin", "eos", "mock", "assignor", "conf", "telemetry", "all",
];
#[rustfmt::skip]
const PARTITIONERS: &[&str] =
    &["random", "consistent", "consistent_random", "murmur2", "murmur2_random", "fnv1a", "fnv1a_random"];
const RESETS: &[&str] = &["smallest", "earliest", "beginning", "largest", "latest", "end", "error"];

const OPENSSL: Use = Refused("it configures OpenSSL, and TLS is done by rustls");
const JAVA: Use = Refused("it is a setting of the Java client");

macro_rules! settings {
    ($($name:literal, $kind:expr, $default:expr, $usage:expr;)*) => {
        pub(super) const SETTINGS: &[Setting] =
            &[$(Setting { name: $name, kind: $kind, default: $default, usage: $usage }),*];
    };
}

settings! {
    // The client and its connections.
    "builtin.features", Text, BUILT_IN, Read;
    "client.id", Text, "rdkafka", Read;
    "client.software.name", Text, "", Tuning;
    "client.software.version", Text, "", Tuning;
    "client.rack", Text, "", Consumer;
    "client.dns.lookup", OneOf(&["use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"]), "use_all_dns_ips", Forward;
    "metadata.broker.list", Text, "", Read;
    "message.max.bytes", Int(1000, 1_000_000_000), "1000000", Read;
    "message.copy.max.bytes", Int(0, 1_000_000_000), "65535", Tuning;
    "receive.message.max.bytes", Int(1000, MAX), "100000000", Forward;
    "max.in.flight.requests.per.connection", Int(1, 1_000_000), "1000000", Producer;
    "socket.timeout.ms", Int(10, 300_000), "60000", Forward;
    "socket.blocking.max.ms", Int(1, 60_000), "1000", Tuning;
    "socket.send.buffer.bytes", Int(0, 100_000_000), "0", Tuning;
    "socket.receive.buffer.bytes", Int(0, 100_000_000), "0", Tuning;
    "socket.keepalive.enable", Flag, "false", Tuning;
    "socket.nagle.disable", Flag, "true", Tuning;
    "socket.max.fails", Int(0, 1_000_000), "1", Tuning;
    "socket.connection.setup.timeout.ms", Int(1000, MAX), "30000", Forward;
    "broker.address.ttl", Int(0, DAY), "1000", Tuning;
    "broker.address.family", OneOf(&["any", "v4", "v6"]), "any", Read;
    "connections.max.idle.ms", Int(0, MAX), "0", Forward;
    "enable.sparse.connections", Flag, "true", Tuning;
    "reconnect.backoff.jitter.ms", Int(0, HOUR), "0", Tuning;
    "reconnect.backoff.ms", Int(0, HOUR), "100", Forward;
    "reconnect.backoff.max.ms", Int(0, HOUR), "10000", Forward;
    "retry.backoff.ms", Int(1, 300_000), "100", Forward;
    "retry.backoff.max.ms", Int(1, 300_000), "1000", Forward;
    "api.version.request", Flag, "true", Tuning;
    "api.version.request.timeout.ms", Int(1, 300_000), "10000", Tuning;
    "api.version.fallback.ms", Int(0, 7 * DAY), "0", Tuning;
    "broker.version.fallback", Text, "0.10.0", Tuning;
    "enable.random.seed", Flag, "true", Tuning;
    "enabled_events", Int(0, MAX), "0", Tuning;
    "enable_sasl_queue", Flag, "false", Tuning;
    "internal.termination.signal", Int(0, 128), "0", Tuning;
    "plugin.library.paths", Text, "", Refused("plugins are C libraries");
    "test.mock.num.brokers", Int(0, 10_000), "0", Read;
    "test.mock.broker.rtt", Int(0, HOUR), "0", Read;

    // Metadata.
    "allow.auto.create.topics", Flag, "false", Read;
    "metadata.recovery.strategy", OneOf(&["none", "rebootstrap"]), "rebootstrap", Tuning;
    "metadata.recovery.rebootstrap.trigger.ms", Int(0, MAX), "300000", Tuning;
    "metadata.request.timeout.ms", Int(10, 900_000), "10", Tuning;
    "metadata.max.age.ms", Int(1, DAY), "900000", Tuning;
    "topic.metadata.refresh.interval.ms", Int(-1, HOUR), "300000", Forward;
    "topic.metadata.refresh.fast.interval.ms", Int(1, 60_000), "100", Tuning;
    "topic.metadata.refresh.fast.cnt", Int(0, 1000), "10", Tuning;
    "topic.metadata.refresh.sparse", Flag, "true", Tuning;
    "topic.metadata.propagation.max.ms", Int(0, HOUR), "30000", Read;
    "topic.blacklist", Text, "", Refused("topics cannot be hidden from the client");

    // Logs and statistics.
    "debug", AnyOf(DEBUG_CONTEXTS), "", Read;
    "log_level", Int(0, 7), "6", Tuning;
    "log.queue", Flag, "false", Tuning;
    "log.thread.name", Flag, "true", Tuning;
    "log.connection.close", Flag, "true", Tuning;
    "statistics.interval.ms", Int(0, DAY), "0", Read;
    "enable.metrics.push", Flag, "true", Forward;

    // TLS.
    "security.protocol", OneOf(&["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]), "plaintext", Forward;
    "ssl.key.location", Text, "", Tls;
    "ssl.key.password", Text, "", Tls;
    "ssl.key.pem", Text, "", Tls;
    "ssl.certificate.location", Text, "", Tls;
    "ssl.certificate.pem", Text, "", Tls;
    "ssl.ca.location", Text, "", Tls;
    "ssl.ca.pem", Text, "", Tls;
    "ssl.keystore.location", Text, "", Tls;
    "ssl.keystore.password", Text, "", Tls;
    "enable.ssl.certificate.verification", Flag, "true", Tls;
    "ssl.endpoint.identification.algorithm", OneOf(&["none", "https"]), "https", Tls;
    "ssl.ca.certificate.stores", Text, "Root", Refused("only the system's own roots can be read");
    "ssl.crl.location", Text, "", Tls;
    "ssl.cipher.suites", Text, "", Tls;
    "ssl.curves.list", Text, "", Tls;
    "ssl.sigalgs.list", Text, "", OPENSSL;
    "ssl.providers", Text, "", OPENSSL;
    "ssl.engine.location", Text, "", OPENSSL;
    "ssl.engine.id", Text, "dynamic", OPENSSL;
    "ssl.truststore.location", Text, "", JAVA;

    // SASL.
    "sasl.mechanisms", Text, "GSSAPI", Read;
    "sasl.username", Text, "", Read;
    "sasl.password", Text, "", Read;
    "sasl.jaas.config", Text, "", JAVA;
    "sasl.kerberos.service.name", Text, "kafka", Kerberos;
    "sasl.kerberos.principal", Text, "kafkaclient", Kerberos;
    "sasl.kerberos.kinit.cmd", Text, "", Kerberos;
    "sasl.kerberos.keytab", Text, "", Kerberos;
    "sasl.kerberos.min.time.before.relogin", Int(0, DAY), "60000", Kerberos;
    "enable.sasl.oauthbearer.unsecure.jwt", Flag, "false", Refused("make the token in `generate_oauth_token`");
    "sasl.oauthbearer.config", Text, "", Oidc;
    "sasl.oauthbearer.method", OneOf(&["default", "oidc"]), "default", Read;
    "sasl.oauthbearer.client.id", Text, "", Oidc;
    "sasl.oauthbearer.client.secret", Text, "", Oidc;
    "sasl.oauthbearer.scope", Text, "", Oidc;
    "sasl.oauthbearer.extensions", Text, "", Oidc;
    "sasl.oauthbearer.token.endpoint.url", Text, "", Oidc;
    "https.ca.location", Text, "", Oidc;
    "https.ca.pem", Text, "", Oidc;
    "sasl.oauthbearer.sub.claim.name", Text, "sub", Tuning;
    "sasl.oauthbearer.grant.type", OneOf(&["client_credentials", "urn:ietf:params:oauth:grant-type:jwt-bearer"]), "client_credentials", Oidc;
    "sasl.oauthbearer.metadata.authentication.type", OneOf(&["none", "azure_imds", "aws_iam"]), "none", Oidc;
    "sasl.oauthbearer.assertion.algorithm", OneOf(&["RS256", "ES256"]), "RS256", Oidc;
    "sasl.oauthbearer.assertion.private.key.file", Text, "", Oidc;
    "sasl.oauthbearer.assertion.private.key.passphrase", Text, "", Oidc;
    "sasl.oauthbearer.assertion.private.key.pem", Text, "", Oidc;
    "sasl.oauthbearer.assertion.file", Text, "", Oidc;
    "sasl.oauthbearer.assertion.claim.aud", Text, "", Oidc;
    "sasl.oauthbearer.assertion.claim.exp.seconds", Int(1, MAX), "300", Oidc;
    "sasl.oauthbearer.assertion.claim.iss", Text, "", Oidc;
    "sasl.oauthbearer.assertion.claim.jti.include", Flag, "false", Oidc;
    "sasl.oauthbearer.assertion.claim.nbf.seconds", Int(0, MAX), "60", Oidc;
    "sasl.oauthbearer.assertion.claim.sub", Text, "", Oidc;
    "sasl.oauthbearer.assertion.jwt.template.file", Text, "", Oidc;

    // Groups.
    "group.id", Text, "", Consumer;
    "group.instance.id", Text, "", Consumer;
    "group.protocol", OneOf(&["classic", "consumer"]), "classic", Read;
    "group.protocol.type", Text, "consumer", Refused("only groups of consumers can be joined");
    "group.remote.assignor", Text, "", Read;
    "partition.assignment.strategy", Text, "range,roundrobin", Read;
    "session.timeout.ms", Int(1, HOUR), "45000", Consumer;
    "heartbeat.interval.ms", Int(1, HOUR), "3000", Consumer;
    "max.poll.interval.ms", Int(1, DAY), "300000", Consumer;
    "coordinator.query.interval.ms", Int(1, HOUR), "600000", Tuning;

    // Offsets. Those that are only tuning belong to librdkafka's legacy consumer, which rdkafka lacks.
    "enable.auto.commit", Flag, "true", Read;
    "auto.commit.interval.ms", Int(0, DAY), "5000", Read;
    "enable.auto.offset.store", Flag, "true", Read;
    "auto.offset.reset", OneOf(RESETS), "largest", Consumer;
    "offset.store.method", OneOf(&["none", "file", "broker"]), "broker", Refused("offsets are kept by the group's coordinator");
    "auto.commit.enable", Flag, "true", Tuning;
    "offset.store.path", Text, ".", Tuning;
    "offset.store.sync.interval.ms", Int(-1, DAY), "-1", Tuning;
    "consume.callback.max.messages", Int(0, 1_000_000), "0", Tuning;

    // Fetching.
    "isolation.level", OneOf(&["read_uncommitted", "read_committed"]), "read_committed", Consumer;
    "enable.partition.eof", Flag, "false", Read;
    "check.crcs", Flag, "false", Tuning;
    "queued.min.messages", Int(1, 10_000_000), "100000", Tuning;
    "queued.max.messages.kbytes", Int(1, 2_097_151), "65536", Consumer;
    "fetch.wait.max.ms", Int(0, 300_000), "500", Consumer;
    "fetch.message.max.bytes", Int(1, 1_000_000_000), "1048576", Consumer;
    "fetch.max.bytes", Int(0, 2_147_483_135), "52428800", Consumer;
    "fetch.min.bytes", Int(0, MAX), "1", Consumer;
    "fetch.queue.backoff.ms", Int(0, 300_000), "1000", Tuning;
    "fetch.error.backoff.ms", Int(0, 300_000), "500", Tuning;
    "max.poll.records", Int(1, MAX), "500", Tuning;
    "share.acknowledgement.mode", Text, "implicit", Tuning;

    // Producing.
    "transactional.id", Text, "", Producer;
    "transaction.timeout.ms", Int(1000, MAX), "60000", Producer;
    "enable.idempotence", Flag, "false", Read;
    "enable.gapless.guarantee", Flag, "false", Refused("a record that fails does not end the producer");
    "request.required.acks", Int(-1, 1000), "-1", Producer;
    "request.timeout.ms", Int(1, 900_000), "30000", Tuning;
    "message.timeout.ms", Int(0, MAX), "300000", Read;
    "message.send.max.retries", Int(0, MAX), "2147483647", Producer;
    "queue.buffering.max.messages", Int(0, MAX), "100000", Read;
    "queue.buffering.max.kbytes", Int(1, MAX), "1048576", Read;
    "queue.buffering.max.ms", Float(0, 900_000), "5", Read;
    "queue.buffering.backpressure.threshold", Int(1, 1_000_000), "1", Tuning;
    "queuing.strategy", OneOf(&["fifo", "lifo"]), "fifo", Refused("records are sent in order");
    "batch.size", Int(1, MAX), "1000000", Producer;
    "batch.num.messages", Int(1, 1_000_000), "10000", Tuning;
    "compression.codec", OneOf(&["none", "gzip", "snappy", "lz4", "zstd"]), "none", Producer;
    "compression.level", Int(-1, 12), "-1", Producer;
    "partitioner", OneOf(PARTITIONERS), "consistent_random", Producer;
    "sticky.partitioning.linger.ms", Int(0, 900_000), "10", Producer;
    "delivery.report.only.error", Flag, "false", Read;
    "produce.offset.report", Flag, "false", Tuning;
}
