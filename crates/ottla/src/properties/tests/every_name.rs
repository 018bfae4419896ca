//! Every setting of Java 4.4 and of librdkafka 2.16, from the lists that `just setting-names` makes,
//! and every limit and switch of the builders.

use super::super::names::{Known, find};
use super::super::providers::is_provider_setting;
use super::super::unapplied::Fate;
use crate::{Client, Dialect, Properties};

const CLIENTS: [(Dialect, &str); 2] = [
    (Dialect::Java, include_str!("java-4.4.tsv")),
    (Dialect::Librdkafka, include_str!("librdkafka-2.16.tsv")),
];

/// Each name, with its default and with other values.
fn settings(
    list: &'static str,
) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    list.lines().map(|line| match Vec::from_iter(line.split('\t'))[..] {
        [name, default, others] => (name, default, others),
        _ => panic!("{line:?}"),
    })
}

fn builds_everything(mut properties: Properties, dialect: Dialect) -> crate::Result<()> {
    // Nothing is dialled, since the test's task never yields.
    properties.set("bootstrap.servers", "127.0.0.1:1").set("group.id", "g");
    let client = Client::from_properties(&properties, dialect)?.build()?;
    client.producer().build()?;
    client.consumer().subscribe(["t"])?;
    client.share_consumer().subscribe(["t"]).map(drop)
}

#[tokio::test]
async fn each_is_accepted_at_its_default_alone_and_with_all_the_others() {
    for (dialect, list) in CLIENTS {
        let mut all = Properties::new();
        for (name, default, _) in settings(list) {
            all.set(name, default);
            let outcome = builds_everything(Properties::from_iter([(name, default)]), dialect);
            assert!(outcome.is_ok(), "{name}={default}: {outcome:?}");
            if let Some(Known::Unapplied(entry)) = find(name) {
                // Acknowledging is explicit here, and a program must be told.
                assert_eq!(entry.is_unmet(default), name == "share.acknowledgement.mode", "{name}");
            }
        }
        assert!(settings(list).count() > 140);
        builds_everything(all.clone(), dialect).unwrap();
        builds_everything(all, Dialect::Ottla).unwrap();
    }
}

/// All that a setting can change.
fn effect(name: &str, value: &str, dialect: Dialect) -> crate::Result<String> {
    let draft = Properties::from_iter([(name, value)]).to_draft(dialect)?;
    let crate::properties::Settings { retry, net, cluster, producer, consumer, share } =
        &draft.settings;
    let net = [
        format!("{} {:?} {:?}", net.client_id, net.address_family, net.idle_timeout),
        format!("{:?}", (net.reconnect_backoff, net.max_reconnect_backoff, net.connect_timeout)),
        format!("{:?}", (net.max_response_size, net.max_decoded_size, net.dials_controllers)),
        #[cfg(feature = "kerberos")]
        net.uses_canonical_names.to_string(),
    ];
    let record =
        crate::PartitionContext { topic: "t", key: Some(b"key"), value: None, partitions: 999 };
    let own = producer;
    let producer = [
        format!("{:?}", (own.acks, own.idempotence, own.compression, own.linger, own.batch_size)),
        format!(
            "{:?}",
            (own.max_request_size, own.buffer_size, own.delivery_timeout, own.max_block)
        ),
        format!(
            "{:?}",
            (own.max_in_flight, own.is_gapless, own.spreads_each_record, own.is_adaptive)
        ),
        format!("{:?}", (own.missing_topic_wait, &own.transactional_id, own.transaction_timeout)),
        format!(
            "{:?}",
            (own.compression_level, own.gzip_level, own.zstd_level, own.availability_timeout)
        ),
        format!("{:?}", own.partitioner.as_ref().map(|own| own.partition(&record))),
    ];
    Ok(format!(
        "{:?}",
        (retry, net, cluster, producer, consumer, share, draft.related, draft.security)
    ))
}

#[test]
fn another_value_takes_effect_or_is_refused_or_is_listed_with_the_reason() {
    // Their rows in the manual say why they change nothing.
    let mut only_checked = vec!["sasl.oauthbearer.method"];
    if !cfg!(feature = "kerberos") {
        only_checked.push("client.dns.lookup");
    }
    for (dialect, list) in CLIENTS {
        for (name, default, others) in settings(list) {
            if is_provider_setting(name) || only_checked.contains(&name) {
                continue;
            }
            let before = effect(name, default, dialect).unwrap();
            let mut has_consequences = false;
            for value in others.split(' ') {
                match effect(name, value, dialect) {
                    Ok(after) => has_consequences |= after != before,
                    Err(error) => {
                        assert!(
                            error.to_string().starts_with(&format!("{name} cannot be ")),
                            "{error}"
                        );
                        has_consequences = true;
                    }
                }
            }
            let is_listed = matches!(find(name), Some(Known::Unapplied(entry)) if !matches!(entry.fate, Fate::Refused(_)));
            assert_eq!(has_consequences, !is_listed, "{name}");
        }
    }
}

#[test]
fn none_that_changes_what_happens_to_records_or_to_security_is_ignored() {
    let words = "acks idempot gapless partition transaction isolation reset serializ interceptor queuing max.block \
                 delivery. message.timeout in.flight compression internal.topics blacklist acknowledgement cluster.check \
                 ssl.c ssl.k ssl.t ssl.en ssl.p ssl.sig security. jaas mechanism assertion .class";
    for (_, list) in CLIENTS {
        for (name, ..) in settings(list) {
            let is_ignored = matches!(find(name), Some(Known::Unapplied(entry)) if matches!(entry.fate, Fate::Ignored));
            assert!(!is_ignored || !words.split(' ').any(|word| name.contains(word)), "{name}");
        }
    }
}

#[test]
fn each_limit_and_switch_of_a_builder_has_a_property() {
    let mut count = 0;
    for source in [
        include_str!("../../backoff.rs"),
        include_str!("../../client.rs"),
        include_str!("../../consumer/builder.rs"),
        include_str!("../../producer/builder.rs"),
        include_str!("../../share/builder.rs"),
    ] {
        let mut aliases = Vec::new();
        for line in source.lines().map(str::trim) {
            if line.starts_with("#[doc(alias") {
                aliases.extend(line.split('"').skip(1).step_by(2));
            } else if line.starts_with("pub fn ") {
                let takes = |kind: &&str| line.ends_with(&format!("{kind}) -> Self {{"));
                if ["bool", "usize", "u32", "Duration", "Duration>>"].iter().any(takes) {
                    count += 1;
                    assert!(
                        aliases.iter().any(|name| matches!(find(name), Some(Known::Applied(_)))),
                        "{line}"
                    );
                }
                aliases.clear();
            }
        }
    }
    assert!(count > 40, "{count}");
}
