//! Settings that are each valid, and that no client can have together.

use super::native::NativeClientConfig;
use crate::types::RDKafkaType;

/// The most requests in flight for which a broker remembers a producer's sequence numbers.
const MAX_IDEMPOTENT_IN_FLIGHT: i64 = 5;

/// Gives the reason, which names the settings, if a client of this role cannot be made.
pub(crate) fn check_conflicts(
    config: &NativeClientConfig,
    role: RDKafkaType,
) -> Result<(), String> {
    let is_given = |name| !matches!(config.text(name), "" | "probe");
    if config.uses_tls() && is_given("ssl.ca.location") && is_given("ssl.ca.pem") {
        return Err("`ssl.ca.location` and `ssl.ca.pem` cannot both be set".to_owned());
    }
    let has_endpoint = !config.text("sasl.oauthbearer.token.endpoint.url").is_empty()
        || config.text("sasl.oauthbearer.metadata.authentication.type") != "none";
    if config.uses_oidc() && !has_endpoint {
        return Err(
            "`sasl.oauthbearer.method=oidc` needs `sasl.oauthbearer.token.endpoint.url`".to_owned()
        );
    }
    if config.uses_oidc() && !cfg!(feature = "curl") {
        return Err("`sasl.oauthbearer.method=oidc` needs the cargo feature `curl`".to_owned());
    }
    match role {
        RDKafkaType::RD_KAFKA_PRODUCER => check_producer(config).map_err(str::to_owned),
        RDKafkaType::RD_KAFKA_CONSUMER => check_consumer(config),
    }
}

fn check_producer(config: &NativeClientConfig) -> Result<(), &'static str> {
    if config.number("acks") > 1 {
        return Err("`acks` must be 0, 1 or `all`, since brokers accept nothing else");
    }
    if config.is_transactional() {
        if config.is_set("enable.idempotence") && !config.flag("enable.idempotence") {
            return Err("`transactional.id` requires `enable.idempotence=true`");
        }
        if config.message_timeout() > Some(config.millis("transaction.timeout.ms")) {
            return Err("`message.timeout.ms` must be set <= `transaction.timeout.ms`");
        }
    }
    if config.is_idempotent() {
        if config.number("acks") != -1 {
            return Err("`acks` must be set to `all` when `enable.idempotence` is true");
        }
        if config.number("retries") == 0 {
            return Err("`retries` must be set >= 1 when `enable.idempotence` is true");
        }
        if config.is_set("max.in.flight")
            && config.number("max.in.flight") > MAX_IDEMPOTENT_IN_FLIGHT
        {
            return Err("`max.in.flight` must be set <= 5 when `enable.idempotence` is true");
        }
    }
    if config.is_set("linger.ms")
        && config.message_timeout().is_some_and(|timeout| timeout <= config.millis("linger.ms"))
    {
        return Err("`message.timeout.ms` must be greater than `linger.ms`");
    }
    Ok(())
}

fn check_consumer(config: &NativeClientConfig) -> Result<(), String> {
    if config.text("group.protocol") == "consumer" {
        // Under KIP-848 the coordinator decides these.
        for name in ["session.timeout.ms", "heartbeat.interval.ms", "partition.assignment.strategy"]
        {
            if config.is_set(name) {
                return Err(format!("`{name}` is not supported for `group.protocol=consumer`"));
            }
        }
        return Ok(());
    }
    if config.millis("max.poll.interval.ms") < config.millis("session.timeout.ms") {
        return Err("`max.poll.interval.ms` must be >= `session.timeout.ms`".to_owned());
    }
    let strategies: Vec<_> = strategies(config).collect();
    for strategy in &strategies {
        if !matches!(*strategy, "range" | "roundrobin" | "cooperative-sticky") {
            return Err(format!("Unsupported partition.assignment.strategy: {strategy}"));
        }
    }
    if strategies.contains(&"cooperative-sticky")
        && strategies.iter().any(|strategy| *strategy != "cooperative-sticky")
    {
        return Err("`partition.assignment.strategy` cannot mix eager and cooperative strategies"
            .to_owned());
    }
    Ok(())
}

/// The names in `partition.assignment.strategy`.
pub(super) fn strategies(config: &NativeClientConfig) -> impl Iterator<Item = &str> {
    let names = config.text("partition.assignment.strategy").split(',');
    names.map(str::trim).filter(|name| !name.is_empty())
}
