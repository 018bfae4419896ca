//! What takes a broker with plug-ins: telemetry and tiered storage. It also lets a transaction hang.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ottla::admin::{ConfigChange, ConfigResource, LogMark};
use ottla::{Client, Position, Record, TopicPartition};
use ottla_wire::messages::ApiKey;
use protocol_tests::kafka::Kafka;
use protocol_tests::workload::*;
use protocol_tests::{Context, Harness, Probe, Tap, eventually, kafka_scenarios, scenarios};

scenarios! {
    shared nothing_is_sent_to_brokers_that_take_no_telemetry;
}

kafka_scenarios! {
    shared the_standard_metrics_reach_a_brokers_plugin since "4.4";
    shared the_tiers_of_a_log_are_found_and_read since "4.4";
    shared a_hanging_transaction_is_found_and_aborted since "4.4";
}

static KAFKA: LazyLock<Arc<Kafka>> = LazyLock::new(|| Arc::new(Kafka::start_with_plugins()));

async fn topic(cx: &Context, configs: &[(&str, &str)]) -> (String, Client) {
    let name = cx.name();
    Probe::new(KAFKA.clone()).create_topic(&name, 1, 1, configs).await;
    (name, Client::builder(KAFKA.seeds()).build().unwrap())
}

async fn nothing_is_sent_to_brokers_that_take_no_telemetry(cx: &Context) {
    let ((builder, tap), topic) = (cx.tapped(), cx.topic(1).await);
    let client = builder.build().unwrap();
    write(&client, &topic, 0..10).await;
    assert_eq!(tap.requests(ApiKey::GetTelemetrySubscriptions), 0);
}

/// The `KIND VALUE LABELS` of each push of each metric, by its name after `org.apache.kafka.`.
fn pushed(client_id: &str, is_last: bool) -> BTreeMap<String, Vec<String>> {
    let mut metrics = BTreeMap::<_, Vec<_>>::new();
    let prefix = format!("PUSHED {client_id} {is_last} org.apache.kafka.");
    for line in KAFKA.output(1).lines().filter_map(|line| line.strip_prefix(&prefix)) {
        let (name, rest) = line.split_once(' ').unwrap();
        metrics.entry(name.to_owned()).or_default().push(rest.to_owned());
    }
    metrics
}

async fn the_standard_metrics_reach_a_brokers_plugin(cx: &Context) {
    let (topic, admin) = topic(cx, &[]).await;
    let subscription = ConfigResource::ClientMetrics("all".into());
    let subscribe = async |prefix: &str| {
        let changes =
            [ConfigChange::set("metrics", prefix), ConfigChange::set("interval.ms", "300")];
        admin.admin().alter_configs([(subscription.clone(), changes)]).await.all().unwrap();
    };
    subscribe("org.apache.kafka.producer.").await;
    let is_listed = async || {
        admin.admin().list_config_resources().await.unwrap().contains(&subscription).then_some(())
    };
    eventually("the subscription", is_listed).await;

    let tap = Tap::new(KAFKA.dialer());
    let silent =
        Client::builder(KAFKA.seeds()).dialer(tap.clone()).push_metrics(false).build().unwrap();
    write(&silent, &topic, 0..1).await;
    let client = Client::builder(KAFKA.seeds()).client_id("pusher").build().unwrap();
    write(&client, &topic, 1..10).await;
    let first = eventually("a push", async || {
        Some(pushed("pusher", false)).filter(|all| all.contains_key("producer.request.latency.avg"))
    })
    .await;
    assert!(first.keys().all(|name| name.starts_with("producer.")), "{first:?}");

    subscribe("*").await;
    let mut consumer =
        client.consumer().group(&topic).start_at(Position::Earliest).subscribe([&topic]).unwrap();
    read(&mut consumer, 10).await;
    let times = "producer.node.request.latency producer.request.latency producer.record.queue.time producer.produce.throttle.time \
                 consumer.node.request.latency consumer.coordinator.commit.latency consumer.coordinator.rebalance.latency \
                 consumer.fetch.manager.fetch.latency";
    let all = eventually("every metric", async || {
        // Each new member has a rebalance and a commit, whenever the new subscription has come into force.
        let mut other = client
            .consumer()
            .group(cx.name())
            .start_at(Position::Earliest)
            .subscribe([&topic])
            .unwrap();
        read(&mut other, 1).await;
        other.close().await.unwrap();
        let all = pushed("pusher", false);
        times
            .split(' ')
            .all(|name| {
                all.contains_key(&format!("{name}.avg")) && all.contains_key(&format!("{name}.max"))
            })
            .then_some(all)
    })
    .await;
    let value = |line: &String| line.split(' ').nth(1).unwrap().parse::<f64>().unwrap();
    assert!(all["producer.node.request.latency.avg"][0].ends_with("node_id=node-1"));
    assert!((0.01..30_000.0).contains(&value(&all["producer.request.latency.avg"][0])));
    assert!(
        all["consumer.coordinator.assigned.partitions"]
            .iter()
            .any(|line| value(line) >= 1.0 && line.contains("group_id="))
    );
    assert!(
        all["consumer.coordinator.rebalance.latency.total"][0]
            .starts_with("AGGREGATION_TEMPORALITY_DELTA")
    );

    consumer.close().await.unwrap();
    let connections = client.metrics().connections as f64;
    drop(client);
    let last = eventually("the last push", async || {
        pushed("pusher", true).remove("producer.connection.creation.total")
    })
    .await;
    let earlier = pushed("pusher", false).remove("producer.connection.creation.total").unwrap();
    assert!(
        (connections..=connections + 1.0).contains(&earlier.iter().chain(&last).map(value).sum()),
        "{earlier:?} {last:?}"
    );
    assert_eq!(tap.requests(ApiKey::GetTelemetrySubscriptions), 0);
}

async fn the_tiers_of_a_log_are_found_and_read(cx: &Context) {
    let tiered = [
        ("remote.storage.enable", "true"),
        ("segment.bytes", "1048576"),
        ("local.retention.bytes", "1"),
    ];
    let (topic, client) = topic(cx, &tiered).await;
    let (admin, partition) = (client.admin(), TopicPartition::new(&topic, 0));
    let mark = async |mark| admin.list_marks([&partition], mark).await.all().unwrap()[0];
    assert_eq!(mark(LogMark::LatestTiered).await, None);
    let producer = client.producer().build().unwrap();
    // Each fills most of a segment, so the next begins another.
    for timestamp in [5, 9, 7] {
        producer
            .send(Record::new(&topic).value(vec![1; 700_000]).timestamp(timestamp))
            .await
            .unwrap()
            .await
            .unwrap();
    }
    eventually("two segments to leave the disk", async || {
        (mark(LogMark::EarliestLocal).await == Some(2)).then_some(())
    })
    .await;
    assert_eq!(mark(LogMark::LatestTiered).await, Some(1));
    assert_eq!(mark(LogMark::EarliestPendingUpload).await, Some(2));
    let mut consumer = client.consumer().assign([&partition]).unwrap();
    for offset in 0..3 {
        assert_eq!(next(&mut consumer).await.offset(), offset);
    }
}

async fn a_hanging_transaction_is_found_and_aborted(cx: &Context) {
    let (topic, client) = topic(cx, &[]).await;
    Probe::new(KAFKA.clone()).leave_a_transaction_hanging(&topic, 777_777).await;
    let mut healthy =
        client.producer().transactional_id(cx.name()).build_transactional().await.unwrap();
    let open = healthy.begin().await.unwrap();
    open.send(numbered(&topic, 0).timestamp(1000)).await.unwrap().await.unwrap();

    let (admin, partition) = (client.admin(), TopicPartition::new(&topic, 0));
    let find = async || {
        admin
            .find_hanging_transactions([&partition], Duration::from_secs(900))
            .await
            .unwrap()
            .all()
            .unwrap()
            .remove(0)
    };
    let [hanging] = find().await.try_into().unwrap();
    assert_eq!((hanging.producer_id, hanging.transaction_start), (777_777, Some(0)));
    open.commit().await.unwrap();
    admin.abort_transactions([(&partition, hanging)]).await.all().unwrap();
    assert_eq!(find().await, []);
    let mut consumer = client.consumer().assign([&partition]).unwrap();
    assert_eq!(read(&mut consumer, 1).await, [0]);
}
