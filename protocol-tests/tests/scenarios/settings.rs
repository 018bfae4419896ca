//! Settings of the other clients that change what happens to records.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla::{ErrorKind, OffsetReset, Record, WriteOutcome};
use ottla_wire::messages::ApiKey;
use protocol_tests::workload::*;
use protocol_tests::{
    Context, GroupProtocol, Probe, Tap, eventually, kafka_scenarios, scenarios, within,
};

scenarios! {
    shared each_record_goes_to_the_next_partition;
    shared a_gapless_producer_stops_at_the_first_failure;
    shared a_gapless_producer_stops_at_a_missing_topic_too;
    shared a_higher_level_compresses_better;
    shared a_send_waits_for_room_no_longer_than_it_may_block;
    shared one_request_is_in_flight_if_that_is_the_limit;
    alone a_client_that_may_follows_its_addresses_to_another_cluster;
}

kafka_scenarios! {
    shared a_pattern_can_match_an_internal_topic;
}

async fn each_record_goes_to_the_next_partition(cx: &Context) {
    for (setting, has_keys) in [
        ("partitioner.class=org.apache.kafka.clients.producer.RoundRobinPartitioner", true),
        ("sticky.partitioning.linger.ms=0", false),
    ] {
        let topic = cx.topic(4).await;
        let producer = cx.configured(setting).build().unwrap().producer().build().unwrap();
        for _ in 0..100 {
            let record = Record::new(&topic).value("1");
            producer.send(if has_keys { record.key("same") } else { record }).await.unwrap();
        }
        producer.close().await.unwrap();
        for partition in 0..4 {
            assert_eq!(cx.probe.end(&topic, partition).await, 25, "{setting}");
        }
    }
}

async fn a_gapless_producer_stops_at_the_first_failure(cx: &Context) {
    let topic = cx.topic_with(1, &[("cleanup.policy", "compact")]).await;
    let client = cx.configured("enable.gapless.guarantee=true\nbatch.size=200").build().unwrap();
    let producer = client.producer().build().unwrap();
    producer.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
    let mut deliveries = Vec::new();
    for number in 1..300 {
        // A compacted topic refuses a record without a key.
        let record =
            if number == 50 { Record::new(&topic).value("50") } else { numbered(&topic, number) };
        deliveries.extend(producer.try_send(record).ok());
    }
    let mut confirmed = 1;
    for delivery in deliveries {
        match delivery.await {
            Ok(_) => confirmed += 1,
            Err(error) => {
                assert_eq!(error.write_outcome(), Some(WriteOutcome::NotWritten), "{error}")
            }
        }
    }
    assert!((30..=50).contains(&confirmed), "{confirmed}");
    assert_eq!(numbers_in(&cx.probe.records(&topic).await), Vec::from_iter(0..confirmed));
    let error = producer.send(numbered(&topic, 300)).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Closed && error.to_string().contains("enable.gapless.guarantee"),
        "{error}"
    );
}

async fn a_send_waits_for_room_no_longer_than_it_may_block(cx: &Context) {
    let (topic, tap) = (cx.topic(1).await, Tap::new(cx.dialer()));
    let settings = "max.block.ms=100\nbuffer.memory=100000\ndelivery.timeout.ms=3600000";
    let producer =
        cx.configured(settings).dialer(tap.clone()).build().unwrap().producer().build().unwrap();
    producer.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
    tap.hold_produce_answers(true);
    let mut sent = 1;
    let error = loop {
        match within("a refusal", producer.send(numbered(&topic, sent))).await {
            Ok(_) => sent += 1,
            Err(error) => break error,
        }
    };
    let text = error.to_string();
    assert!(text.contains("100ms (max.block.ms)") && text.contains("buffer.memory"), "{text}");
    tap.hold_produce_answers(false);
    producer.close().await.unwrap();
    assert_eq!(numbers_in(&cx.probe.records(&topic).await), Vec::from_iter(0..sent));
}

async fn one_request_is_in_flight_if_that_is_the_limit(cx: &Context) {
    let (topic, tap) = (cx.topic(1).await, Tap::new(cx.dialer()));
    let settings = "max.in.flight.requests.per.connection=1\nbatch.size=100";
    let producer =
        cx.configured(settings).dialer(tap.clone()).build().unwrap().producer().build().unwrap();
    producer.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
    tap.hold_produce_answers(true);
    let before = tap.requests(ApiKey::Produce);
    send(&producer, &topic, 1..50).await;
    eventually("a response", || async { (tap.held_answers() > 0).then_some(()) }).await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(tap.requests(ApiKey::Produce), before + 1);
    tap.hold_produce_answers(false);
    producer.close().await.unwrap();
}

async fn a_client_that_may_follows_its_addresses_to_another_cluster(cx: &Context) {
    let (topic, stranger, tap) = (cx.topic(2).await, cx.stranger().await, Tap::new(cx.dialer()));
    let other = Probe::new(stranger.clone());
    other.create_topic(&topic, 2, 1, &[]).await;
    let client =
        cx.configured("metadata.cluster.check.enable=false").dialer(tap.clone()).build().unwrap();
    let mut producer = client.producer().build().unwrap();
    let mut consumer =
        client.consumer().offset_reset(OffsetReset::Earliest).subscribe([&topic]).unwrap();
    send(&producer, &topic, 0..100).await;
    producer.flush().await.unwrap();
    read(&mut consumer, 100).await;
    let mut transactional =
        client.producer().transactional_id(cx.name()).build_transactional().await.unwrap();
    let producer_ids = tap.requests(ApiKey::InitProducerId);

    tap.redirect(stranger.dialer(), &stranger.seeds()[0]);
    tap.cut();
    // Until the client has noticed, a batch may go to a socket that is closed, and so be in doubt.
    eventually("the other cluster", || async { client.admin().metadata(Some(&[])).await.ok() })
        .await;
    send(&producer, &topic, 100..140).await;
    within("the records", producer.flush()).await.unwrap();
    assert_once_in_order(&numbers_in(&other.records(&topic).await), 100..140);
    assert!(
        tap.requests(ApiKey::InitProducerId) > producer_ids,
        "the old producer id may be another's there"
    );
    assert_eq!(BTreeSet::from_iter(read(&mut consumer, 40).await), BTreeSet::from_iter(100..140));
    let write = async {
        let transaction = transactional.begin().await?;
        transaction.send(numbered(&topic, 0)).await?;
        transaction.commit().await
    };
    assert_eq!(within("a refusal", write).await.unwrap_err().kind(), ErrorKind::WrongCluster);
}

async fn a_pattern_can_match_an_internal_topic(cx: &Context) {
    let client = cx.configured("exclude.internal.topics=false").build().unwrap();
    let builder = client.consumer().group(cx.name()).group_protocol(GroupProtocol::Classic);
    // The group's own joining has written to the topic.
    let mut consumer = builder.subscribe_matching("__consumer_off.*").unwrap();
    let message = next(&mut consumer).await;
    assert_eq!(message.topic(), "__consumer_offsets");
    message.ack();
}

async fn a_gapless_producer_stops_at_a_missing_topic_too(cx: &Context) {
    let (topic, client) =
        (cx.topic(1).await, cx.configured("enable.gapless.guarantee=true").build().unwrap());
    let producer = client.producer().build().unwrap();
    let missing = producer.send(numbered(&cx.name(), 0)).await.unwrap().await;
    assert_eq!(missing.unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!(producer.send(numbered(&topic, 1)).await.unwrap_err().kind(), ErrorKind::Closed);
}

async fn a_higher_level_compresses_better(cx: &Context) {
    let topic = cx.topic(1).await;
    let text =
        String::from_iter((0..20_000_u64).map(|number| format!("{} ", number * number % 977)));
    let size = async |codec: &str, level: &str| {
        let client = cx
            .configured(&format!("compression.type={codec}\ncompression.{level}"))
            .build()
            .unwrap();
        client
            .producer()
            .build()
            .unwrap()
            .send(Record::new(&topic).value(&text[..]))
            .await
            .unwrap()
            .await
            .unwrap();
        client.metrics().batch_bytes.sum()
    };
    for (codec, low, high, beyond) in [("gzip", 1, 9, 12), ("zstd", -7, 4, 22)] {
        let best = size(codec, &format!("{codec}.level={high}")).await;
        assert!(best < size(codec, &format!("{codec}.level={low}")).await, "{codec}");
        assert_eq!(size(codec, &format!("level={beyond}")).await, best, "{codec}");
    }
    let records = cx.probe.records(&topic).await;
    assert!(
        records.len() == 6
            && records.iter().all(|record| record.value.as_deref() == Some(text.as_bytes()))
    );
}
