//! What a new release of Kafka has that ottla lacks.

use std::collections::BTreeSet;

use ottla_wire::api::SUPPORTED;
use ottla_wire::messages::{ApiKey, ApiVersionsRequest};
use ottla_wire::version::FIRST_WITH_ADDRESSEE;
use protocol_tests::kafka::Peer;
use protocol_tests::{Context, kafka_scenarios};

kafka_scenarios! {
    shared every_request_is_spoken_in_the_brokers_newest_version since "4.4";
    shared every_method_of_javas_admin_has_a_counterpart since "4.4";
}

async fn every_request_is_spoken_in_the_brokers_newest_version(cx: &Context) {
    let request = ApiVersionsRequest::default()
        .with_client_software_name("probe".into())
        .with_client_software_version("1".into());
    let offered = cx.probe.call(1, 3, &request).await.unwrap().api_keys;
    let mut behind = Vec::new();
    let mut unused = BTreeSet::new();
    for api in &offered {
        let newest = match SUPPORTED.iter().find(|own| own.0 as i16 == api.api_key) {
            Some((ApiKey::ApiVersions, ..)) => FIRST_WITH_ADDRESSEE,
            // From v4 it is for brokers, which verify a transaction on a client's behalf (KIP-890).
            Some((ApiKey::AddPartitionsToTxn, _, 3)) => continue,
            Some(own) => own.2,
            None => {
                unused.insert(api.api_key);
                continue;
            }
        };
        if newest < api.max_version {
            behind.push((api.api_key, newest, api.max_version));
        }
    }
    assert_eq!(behind, []);
    // AlterConfigs and DescribeTopicPartitions, whose work IncrementalAlterConfigs and Metadata do; the
    // five between share coordinators and leaders; and the two that Kafka Streams itself sends.
    assert_eq!(unused, [33, 75, 83, 84, 85, 86, 87, 88, 93].into());
}

async fn every_method_of_javas_admin_has_a_counterpart(_: &Context) {
    let listing = std::process::Command::new("grep")
        .args([
            "-r",
            "-h",
            "-A3",
            "doc(",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/ottla/src"),
        ])
        .output();
    let aliases = String::from_utf8(listing.unwrap().stdout).unwrap();
    let methods = Peer::admin_methods().await;
    let missing = BTreeSet::from_iter(
        methods.lines().filter(|name| !aliases.contains(&format!("\"{name}\""))),
    );
    // These are about the Java object and its own metrics.
    let own = [
        "clientInstanceId",
        "close",
        "create",
        "metrics",
        "registerMetricForSubscription",
        "unregisterMetricFromSubscription",
    ];
    assert!(methods.lines().count() > 100 && missing.is_subset(&own.into()), "{missing:?}");
}
