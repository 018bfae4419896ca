mod every_name;
mod manual;
mod providers;

use std::time::Duration;

use super::*;
use crate::{Acks, Position, SaslMechanism, Strategy};

fn error(text: &str) -> String {
    Properties::parse(text)
        .and_then(|properties| properties.to_settings(Dialect::Ottla))
        .err()
        .unwrap()
        .to_string()
}

#[test]
fn both_clients_names_reach_the_settings() {
    let text = "acks=1\nrequest.required.acks=ALL\nqueue.buffering.max.ms=0.5\nretries=2\nauto.offset.reset=Largest\n\
                    partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor, cooperative-sticky";
    let settings = Properties::parse(text).unwrap().to_settings(Dialect::Ottla).unwrap();
    assert_eq!(
        (settings.producer.acks, settings.producer.linger),
        (Acks::All, Duration::from_micros(500))
    );
    assert_eq!((settings.retry.attempts, settings.consumer.start), (3, Position::Latest));
    assert_eq!(
        settings.consumer.group.strategies(),
        [Strategy::Range, Strategy::CooperativeSticky]
    );
}

#[test]
fn mistakes_are_named() {
    assert_eq!(
        error("lingr.ms=5"),
        r#""lingr.ms" is not a setting that ottla supports; did you mean linger.ms?"#
    );
    assert_eq!(
        error("linger.ms=-1"),
        r#"linger.ms cannot be "-1": expected a number of milliseconds"#
    );
    assert_eq!(error("acks=2"), r#"acks cannot be "2": expected one of all, -1, 1, 0"#);
    assert!(error("GROUP_ID=g").ends_with("did you mean group.id?"));
    assert!(error("key.serialiser=x").ends_with("did you mean key.serializer?"));
}

fn settings(text: &str, dialect: Dialect) -> Settings {
    Properties::parse(text).unwrap().to_settings(dialect).unwrap()
}

#[test]
fn a_dialect_sets_three_defaults_and_an_explicit_setting_wins() {
    let summary = |text, dialect| {
        let Settings { producer, consumer, .. } = settings(text, dialect);
        let record = crate::PartitionContext {
            topic: "t",
            key: Some(b"123456789"),
            value: None,
            partitions: i32::MAX,
        };
        let is_crc32 = producer.partitioner.and_then(|own| own.partition(&record))
            == Some((0xcbf4_3926_u32 % i32::MAX as u32) as i32);
        format!(
            "{is_crc32} {:?} {:?} {:?} {}",
            consumer.start, consumer.reset, consumer.isolation, consumer.ack_on_recv
        )
    };
    assert_eq!(summary("", Dialect::Java), "false Latest Latest ReadUncommitted false");
    assert_eq!(summary("", Dialect::Librdkafka), "true Latest Latest ReadCommitted false");
    assert_eq!(summary("", Dialect::Ottla), "false Earliest Fail ReadCommitted false");
    let explicit = "partitioner=murmur2\nauto.offset.reset=error\nisolation.level=READ_UNCOMMITTED\nenable.auto.commit=true";
    assert_eq!(summary(explicit, Dialect::Librdkafka), "false Committed Fail ReadUncommitted true");
}

#[test]
fn a_zero_means_what_it_does_to_the_client_that_it_was_written_for() {
    let interval =
        |dialect| settings("auto.commit.interval.ms=0", dialect).consumer.commit_interval;
    assert_eq!(interval(Dialect::Java).map(|time| time.as_millis()), Some(100));
    assert_eq!(interval(Dialect::Librdkafka), None);
    let age = |text| settings(text, Dialect::Ottla).cluster.metadata_max_age.as_millis();
    assert_eq!(
        (age("metadata.max.age.ms=0"), age("topic.metadata.refresh.interval.ms=0")),
        (1, i32::MAX as u128)
    );
}

#[test]
fn related_settings_do_not_overwrite_each_other_in_any_order() {
    let lines = [
        "retry.backoff.ms=7",
        "reconnect.backoff.ms=900",
        "retry.backoff.max.ms=70",
        "reconnect.backoff.max.ms=9000",
        "metadata.max.age.ms=90000",
        "topic.metadata.refresh.interval.ms=30000",
        "request.timeout.ms=5000",
        "socket.timeout.ms=60000",
        "enable.auto.commit=false",
        "auto.commit.enable=true",
        "stall.timeout.ms=0",
        "max.poll.interval.ms=8000",
        "start.position=earliest",
        "auto.offset.reset=latest",
    ];
    for text in [lines.join("\n"), Vec::from_iter(lines.into_iter().rev()).join("\n")] {
        let Settings { retry, net, cluster, consumer, .. } = settings(&text, Dialect::Librdkafka);
        let times = [
            retry.first_backoff,
            net.reconnect_backoff.unwrap(),
            retry.max_backoff,
            net.max_reconnect_backoff.unwrap(),
            cluster.metadata_max_age,
            net.request_timeout,
            consumer.group.rebalance_timeout,
        ];
        assert_eq!(times.map(|time| time.as_millis()), [7, 900, 70, 9000, 30000, 60000, 8000]);
        assert_eq!(
            (consumer.ack_on_recv, consumer.stall_timeout, consumer.start),
            (false, None, Position::Earliest)
        );
        assert_eq!(Properties::parse(&text).unwrap().get("retry.backoff.ms"), Some("7"));
    }
}

#[test]
fn one_back_off_alone_stands_for_both() {
    assert_eq!(
        settings("reconnect.backoff.ms=9", Dialect::Java).retry.first_backoff.as_millis(),
        9
    );
    assert_eq!(
        Properties::parse("reconnect.backoff.ms=9").unwrap().get("retry.backoff.ms"),
        Some("9")
    );
}

#[test]
fn a_refusal_gives_its_reason() {
    assert_eq!(
        error("transaction.two.phase.commit.enable=true"),
        r#"transaction.two.phase.commit.enable cannot be "true": ottla has no two-phase commit"#
    );
    assert!(
        error("partitioner.class=com.example.ByRegion")
            .ends_with("since ottla runs no Java classes")
    );
}

#[test]
fn storing_offsets_by_hand_still_needs_acknowledgements() {
    for text in [
        "enable.auto.commit=true\nenable.auto.offset.store=false",
        "enable.auto.offset.store=false\nenable.auto.commit=true",
    ] {
        assert!(!settings(text, Dialect::Librdkafka).consumer.ack_on_recv);
    }
}

#[test]
fn security_settings_that_cannot_take_effect_are_errors() {
    for text in ["sasl.mechanism=NTLM", "ssl.keystore.type=PKCS11", "ssl.sigalgs.list=ed448"] {
        assert!(error(text).contains(text.split('=').next().unwrap()), "{text}");
    }
    assert!(error("sasl.kerberos.keytab=x").contains("no security.protocol"));
    assert!(error("sasl.password=x").contains("no security.protocol"));
}

#[test]
fn both_clients_ways_to_give_credentials_choose_the_mechanism() {
    for (text, expected) in [
        (
            "sasl.mechanisms=plain\nsasl.kerberos.service.name=kafka\nsasl.username=u\nsasl.password=p",
            "PLAIN",
        ),
        (
            "sasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config=a.ScramLoginModule required \\\n  username=\"u\" \\\n  password=\"p\";",
            "SCRAM-SHA-512",
        ),
        (
            "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file:///token",
            "OAUTHBEARER",
        ),
        #[cfg(feature = "msk-iam")]
        (
            "sasl.mechanism=AWS_MSK_IAM\nbootstrap.servers=b-1.x.kafka.eu-west-1.amazonaws.com:9098\n\
          sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;\n\
          sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler",
            "OAUTHBEARER",
        ),
    ] {
        let sasl =
            settings(&format!("security.protocol=SASL_Plaintext\n{text}"), Dialect::Java).net.sasl;
        assert_eq!(sasl.unwrap().unwrap().name(), expected);
    }
    assert!(settings("security.protocol=sasl_plaintext", Dialect::Java).net.sasl.is_err());
}

#[test]
fn no_mistake_shows_a_secret() {
    for text in [
        r#"sasl.jaas.config=PlainLoginModule required password="hush"#,
        r#"sasl.jaas.config=PlainLoginModule required password="a"hush="b";"#,
        "sasl.jaas.config=hush required;",
        "ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nMIIEhush+Qw==",
        "sasl.password=\nhush",
        "sasl.pasword=hush",
        "sasl.oauthbearer.extensions=hush",
        "sasl.mechanism=oauthbearer\nsasl.oauthbearer.client.id=a\nsasl.oauthbearer.client.secret=hush\n\
         sasl.oauthbearer.token.endpoint.url=https://a:hush@example.com",
    ] {
        let text = format!("security.protocol=sasl_plaintext\n{text}");
        let shown = format!("{} {:?}", error(&text), Properties::parse(&text).unwrap());
        assert!(!shown.contains("hush"), "{shown}");
    }
}

#[test]
fn settings_that_share_a_line_show_no_secret() {
    assert!(!error("security.protocol=SASL_SSL sasl.password=hush").contains("hush"));
    for server in
        ["sasl.password=hush", "user:hush@k:9092", "Endpoint=sb://k/;SharedAccessKey=hush"]
    {
        assert!(!crate::types::Address::parse(server).unwrap_err().contains("hush"));
    }
}

#[test]
fn an_empty_path_leaves_trust_that_was_given_as_text() {
    use super::tls::TlsInput;
    let mut slot = None;
    TlsInput::Text("ca".into()).store_in(&mut slot);
    TlsInput::File(String::new()).store_in(&mut slot);
    assert!(slot.is_some());
    TlsInput::Text(String::new()).store_in(&mut slot);
    assert!(slot.is_none());
}

#[test]
fn a_duration_is_read_as_java_reads_it() {
    let start = |text: &str| {
        settings(&format!("auto.offset.reset=by_duration:{text}"), Dialect::Java).consumer.start
    };
    for (text, millis) in
        [("P7D", 604_800_000), ("pt1h30m", 5_400_000), ("P1DT0.5S", 86_400_500), ("PT0S", 0)]
    {
        assert_eq!(start(text), Position::Ago(Duration::from_millis(millis)));
    }
    for text in ["", "P", "PT", "P1M", "-PT1H", "1h", "P99999999999999999999999D"] {
        assert!(
            error(&format!("auto.offset.reset=by_duration:{text}")).contains("such as P7D"),
            "{text}"
        );
    }
}

#[test]
fn what_librdkafka_or_an_earlier_release_took_still_loads() {
    let text = "enable.idempotence=f\ncompression.codec=INHERIT\nclient.dns.lookup=\ncompression.level=fast";
    assert_eq!(settings(text, Dialect::Librdkafka).producer.idempotence, Some(false));
    assert!(error("bootstrap.servers=a\nbootstrap.controllers=b").contains("not both"));
}

#[test]
#[cfg(feature = "oidc")]
fn no_part_of_a_proxys_password_is_shown() {
    let text = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=https://a.invalid\n\
                https.proxy=http://user:hush@hush@proxy.invalid";
    assert!(error(text).contains("%40") && !error(text).contains("hush"));
}
