//! The settings of the other clients that ottla does not apply, and what becomes of each.

pub(super) struct Unapplied {
    /// Separated by spaces. A name that ends in a dot is a prefix.
    pub(super) names: &'static str,
    pub(super) fate: Fate,
    pub(super) reason: &'static str,
}

/// The values that come with a fate ask for nothing that ottla lacks, as an empty one does not.
pub(super) enum Fate {
    /// It has no meaning here.
    Ignored,
    /// Any other value would make a difference. It is no error, since programs that have it must go on loading.
    Warned(&'static [&'static str]),
    Refused(&'static [&'static str]),
}

use Fate::{Ignored, Refused, Warned};

impl Unapplied {
    /// The first entry that covers the name.
    pub(super) fn find(name: &str) -> Option<&'static Self> {
        let covers =
            |known: &str| name == known || (known.ends_with('.') && name.starts_with(known));
        UNAPPLIED.iter().find(|entry| entry.names.split(' ').any(covers))
    }

    /// Whether `value` asks for something that ottla does not do. A class may come with its package.
    pub(super) fn is_unmet(&self, value: &str) -> bool {
        let (Warned(harmless) | Refused(harmless)) = self.fate else { return false };
        let class = value.rsplit('.').next().unwrap_or_default();
        !value.is_empty() && !harmless.iter().any(|known| known.eq_ignore_ascii_case(class))
    }
}

const fn entry(names: &'static str, fate: Fate, reason: &'static str) -> Unapplied {
    Unapplied { names, fate, reason }
}

#[rustfmt::skip]
pub(super) const UNAPPLIED: &[Unapplied] = &[
    entry("topic.blacklist", Refused(&[]),
        "topics cannot be hidden from the client, so subscribe by name or by a narrower pattern"),
    entry("group.protocol.type", Refused(&["consumer"]),
        "ottla joins only groups of consumers"),
    entry("transaction.two.phase.commit.enable", Refused(&["false"]),
        "ottla has no two-phase commit"),
    entry("internal.throw.on.fetch.stable.offset.unsupported", Refused(&["false"]),
        "it is a switch for Kafka Streams"),
    entry("plugin.library.paths ssl.engine.location", Refused(&[]),
        "ottla loads no C libraries"),
    entry("ssl.engine.id", Refused(&["dynamic"]),
        "ottla has no OpenSSL engines"),
    entry("ssl.providers", Refused(&["default", "legacy", "default,legacy", "legacy,default"]),
        "TLS is done by rustls, which takes another provider through `Tls::from_rustls`"),
    entry("ssl.provider security.providers ssl.engine.factory.class", Refused(&["SunJSSE", "DefaultSslEngineFactory"]),
        "TLS is done by rustls, which takes another provider through `Tls::from_rustls`"),
    entry("ssl.keymanager.algorithm ssl.trustmanager.algorithm", Refused(&["PKIX", "SunX509", "NewSunX509", "SunPKIX", "X509"]),
        "certificates are chosen and verified as in PKIX"),
    entry("ssl.sigalgs.list", Refused(&[]),
        "signature algorithms can be narrowed only through `Tls::from_rustls`"),
    entry("ssl.ca.certificate.stores", Refused(&["Root"]),
        "only the system's roots are read, so export the others and give ssl.ca.location"),
    entry("sasl.login.class", Refused(&["DefaultLogin", "KerberosLogin", "OAuthBearerRefreshingLogin"]),
        "ottla runs no Java classes, so give a mechanism to `ClientBuilder::sasl`"),
    entry("sasl.oauthbearer.jwt.validator.class", Refused(&["DefaultJwtValidator", "ClientJwtValidator"]),
        "ottla leaves the validation of tokens to the broker"),
    entry("enable.sasl.oauthbearer.unsecure.jwt", Refused(&["false", "0"]),
        "ottla makes no unsigned tokens, so put one in a file and give `sasl.oauthbearer.token.endpoint.url=file:PATH`"),

    entry("interceptor.classes", Warned(&[]),
        "ottla runs no Java classes, so records pass through no interceptor"),
    entry("key.serializer value.serializer key.deserializer value.deserializer",
        Warned(&["ByteArraySerializer", "ByteBufferSerializer", "BytesSerializer", "StringSerializer",
            "ByteArrayDeserializer", "ByteBufferDeserializer", "BytesDeserializer", "StringDeserializer"]),
        "keys and values are bytes, which the application encodes and decodes"),
    entry("batch.num.messages", Warned(&["10000"]),
        "a batch is limited by batch.size alone"),
    entry("queue.buffering.max.messages", Warned(&["100000", "0"]),
        "the producer's buffer is limited by queue.buffering.max.kbytes alone"),
    entry("queuing.strategy", Warned(&["fifo"]),
        "records are always sent in order"),
    entry("delivery.report.only.error", Warned(&["false", "0"]),
        "every record is reported"),
    entry("compression.lz4.level", Warned(&["9"]),
        "LZ4 has one level here, its fast one"),
    entry("offset.store.method", Warned(&["broker"]),
        "offsets are kept by the group's coordinator, unless the consumer is given an `OffsetStore`"),
    entry("share.acknowledgement.mode", Warned(&["explicit"]),
        "each record of a share group must be acknowledged, or it is delivered again"),
    entry("metadata.recovery.strategy", Warned(&["rebootstrap"]),
        "a client that has lost every broker always goes back to the bootstrap servers"),

    entry("api.version.fallback.ms api.version.request api.version.request.timeout.ms broker.version.fallback", Ignored,
        "every broker is asked for its versions"),
    entry("bootstrap.resolve.timeout.ms broker.address.ttl enable.sparse.connections reconnect.backoff.jitter.ms \
        socket.blocking.max.ms socket.connection.setup.timeout.max.ms socket.keepalive.enable socket.max.fails", Ignored,
        "a connection is opened when it is needed, after a fresh look-up, and closed when it is silent or idle"),
    entry("receive.buffer.bytes send.buffer.bytes socket.nagle.disable socket.receive.buffer.bytes socket.send.buffer.bytes", Ignored,
        "the kernel sizes a socket's buffers, and Nagle's delay is off"),
    entry("coordinator.query.interval.ms metadata.max.idle.ms metadata.recovery. topic.metadata.refresh.fast. \
        topic.metadata.refresh.sparse", Ignored,
        "metadata is requested for the topics in use, as soon as it is in doubt"),
    entry("buffer.memory.allocation.strategy message.copy.max.bytes produce.offset.report queue.buffering.backpressure.threshold", Ignored,
        "batches grow as records come, for as long as their broker is busy, and each record is told its offset"),
    entry("check.crcs fetch.error.backoff.ms fetch.queue.backoff.ms queued.min.messages share.acquire.mode", Ignored,
        "checksums are always checked, a fetch leaves when there is room, and max.poll.records is strict"),
    entry("consume.callback.max.messages offset.store.path offset.store.sync.interval.ms topic.auto.commit.enable \
        topic.auto.commit.interval.ms topic.enable.auto.commit", Ignored,
        "they belong to librdkafka's legacy consumer"),
    entry("auto.include.jmx.reporter client.software.name client.software.version debug \
        log.connection.close log.queue log.thread.name log_level metric.reporters metrics. statistics.interval.ms", Ignored,
        "ottla logs through `tracing`, and has metrics of its own"),
    entry("builtin.features enable.random.seed enabled_events internal.termination.signal ssl.secure.random.implementation", Ignored,
        "they are about the other client's runtime"),
    entry("sasl.kerberos.ticket.renew.jitter sasl.kerberos.ticket.renew.window.factor sasl.login.refresh.buffer.seconds \
        sasl.login.refresh.min.period.seconds sasl.login.refresh.window.factor sasl.login.refresh.window.jitter \
        sasl.login.retry.backoff.max.ms sasl.login.retry.backoff.ms", Ignored,
        "a ticket or a token is renewed within three quarters of its life, and a failure is retried as a connection is"),
    entry("sasl.oauthbearer.allow.unverified.audience sasl.oauthbearer.allow.unverified.issuer sasl.oauthbearer.clock.skew.seconds \
        sasl.oauthbearer.expected.audience sasl.oauthbearer.expected.issuer sasl.oauthbearer.jwks. \
        sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name", Ignored,
        "only the broker looks into a token"),
    entry("auto.register.schemas basic.auth. bearer.auth. key.subject.name.strategy latest.compatibility.strict normalize.schemas \
        schema.registry. specific.avro.reader use.latest.version value.subject.name.strategy", Ignored,
        "they are for a Schema Registry's client"),
];
