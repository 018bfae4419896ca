//! Slow links, on the testkit and on real Kafka. The cases that take minutes are scripted.

use std::time::Duration;

use ottla::{BrokerState, Client, Record};
use ottla_testkit::Link;
use ottla_wire::messages::ApiKey;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, scenarios, within};

scenarios! {
    shared a_response_may_take_longer_than_the_request_timeout;
    shared a_backlog_is_written_in_pieces_that_fit_the_link;
    shared an_idle_member_keeps_one_connection_to_fetch_and_one_to_its_coordinator in both;
}

const ROUND_TRIP: Duration = Duration::from_millis(40);

async fn write_kilobytes(client: &Client, topic: &str, count: usize) {
    let mut producer = client.producer().linger(Duration::from_secs(1)).build().unwrap();
    for _ in 0..count {
        producer.try_send(Record::new(topic).value(vec![7; 1000])).unwrap();
    }
    within("the records", producer.flush()).await.unwrap();
}

async fn a_response_may_take_longer_than_the_request_timeout(cx: &Context) {
    let topic = cx.topic(1).await;
    let producer = cx.client().producer().build().unwrap();
    producer.send(Record::new(&topic).value(vec![7; 900_000])).await.unwrap().await.unwrap();

    let (client, tap) = cx.tapped_over(&Link::new(125_000, ROUND_TRIP));
    let client = client.request_timeout(Duration::from_secs(4)).build().unwrap();
    let mut consumer = client.consumer().subscribe([&topic]).unwrap();
    assert_eq!(next(&mut consumer).await.value().unwrap().len(), 900_000);
    assert!(tap.traffic(ApiKey::Fetch).response_bytes < 1_000_000, "it was fetched once");
}

async fn a_backlog_is_written_in_pieces_that_fit_the_link(cx: &Context) {
    let topic = cx.topic(1).await;
    let (client, tap) = cx.tapped_over(&Link::new(125_000, ROUND_TRIP));
    write_kilobytes(&client.build().unwrap(), &topic, 900).await;
    assert_eq!(cx.probe.end(&topic, 0).await, 900);
    assert!(tap.requests(ApiKey::Produce) >= 3, "one request would take seven seconds");
    assert_eq!(tap.resent_batches(), 0);
}

async fn an_idle_member_keeps_one_connection_to_fetch_and_one_to_its_coordinator(cx: &Context) {
    let (topic, (client, tap)) = (cx.topic(1).await, cx.tapped());
    write(&cx.client(), &topic, 0..1).await;
    let client = client.build().unwrap();
    let mut consumer = client.consumer().group(cx.name()).subscribe([&topic]).unwrap();
    read(&mut consumer, 1).await;
    eventually("two connections", || async { (tap.open_connections() == 2).then_some(()) }).await;
    assert!(client.health().brokers.iter().any(|broker| broker.state == BrokerState::Connected));
}
