//! What a member tells its coordinator as it comes and goes, and where it starts by time.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ottla::{GroupProtocol, Position, TopicPartition};
use ottla_wire::messages::{ApiKey, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest};
use parking_lot::Mutex;
use protocol_tests::workload::*;
use protocol_tests::{Context, Embedded, eventually, kafka_scenarios, scenarios};

scenarios! {
    shared closing_leaves_or_stays_as_it_is_told in both since "2.4";
    shared the_coordinator_is_told_why since "3.2";
    shared a_duration_says_where_to_start_and_where_to_go_when_lost;
}

kafka_scenarios! {
    shared a_static_leader_that_returns_does_not_assign_but_sees_new_partitions since "3.2";
}

async fn closing_leaves_or_stays_as_it_is_told(cx: &Context) {
    let (client, topic) = (cx.client(), cx.topic(1).await);
    write(&client, &topic, 0..1).await;
    for (is_static, leaves) in [(false, false), (false, true), (true, false), (true, true)] {
        let group = cx.name();
        let builder = client.consumer().group(&group).start_at(Position::Earliest);
        let mut consumer =
            if is_static { builder.instance_id("i") } else { builder }.subscribe([&topic]).unwrap();
        read(&mut consumer, 1).await;
        consumer.control().leave_on_close(leaves);
        consumer.close().await.unwrap();
        let members =
            client.admin().describe_groups([&group]).await.all().unwrap().remove(0).members;
        assert_eq!(members.is_empty(), leaves, "static: {is_static}");
        assert_eq!(cx.probe.committed(&group, &topic, 0).await, Some(1));
    }
}

async fn the_coordinator_is_told_why(cx: &Context) {
    let ((builder, tap), topics) = (cx.tapped(), [cx.topic(1).await, cx.topic(1).await]);
    let reasons = Arc::new(Mutex::new(Vec::new()));
    let seen = reasons.clone();
    tap.rewrite_requests(move |request| {
        let reason = match request.key {
            ApiKey::JoinGroup => request.decode::<JoinGroupRequest>().unwrap().reason,
            ApiKey::LeaveGroup => {
                request.decode::<LeaveGroupRequest>().unwrap().members.remove(0).reason
            }
            _ => None,
        };
        seen.lock().extend(reason.map(|reason| reason.to_string()));
        None
    });
    let builder =
        builder.build().unwrap().consumer().group(cx.name()).group_protocol(GroupProtocol::Classic);
    let consumer = builder.subscribe(&topics[..1]).unwrap();
    let control = consumer.control();
    eventually("a partition", async || control.assignment().pop()).await;
    control.subscribe(&topics).unwrap();
    eventually("another", async || control.assignment().get(1).cloned()).await;
    consumer.close().await.unwrap();
    reasons.lock().dedup();
    assert_eq!(
        *reasons.lock(),
        ["the consumer has started", "its subscription has changed", "the consumer is closing"]
    );
}

async fn a_static_leader_that_returns_does_not_assign_but_sees_new_partitions(cx: &Context) {
    let (topic, group) = (cx.topic(1).await, cx.name());
    let join = async |client: ottla::ClientBuilder| {
        let builder = client
            .metadata_max_age(Duration::from_secs(1))
            .build()
            .unwrap()
            .consumer()
            .group(&group);
        let consumer = builder
            .group_protocol(GroupProtocol::Classic)
            .instance_id("i")
            .subscribe([&topic])
            .unwrap();
        eventually("a partition", async || consumer.control().assignment().pop()).await;
        consumer
    };
    join(cx.builder(cx.seeds())).await.close().await.unwrap();
    let ((builder, tap), sizes) = (cx.tapped(), Arc::new(Mutex::new(Vec::new())));
    let seen = sizes.clone();
    tap.rewrite_requests(move |request| {
        if request.key == ApiKey::SyncGroup {
            seen.lock().push(request.decode::<SyncGroupRequest>().unwrap().assignments.len());
        }
        None
    });
    let consumer = join(builder).await;
    cx.client().admin().grow_topics([(&topic, 2)]).await.all().unwrap();
    eventually("the new partition", async || consumer.control().assignment().get(1).cloned()).await;
    assert_eq!(*sizes.lock(), [0, 1]);
}

async fn a_duration_says_where_to_start_and_where_to_go_when_lost(cx: &Context) {
    let (client, topic) = (
        cx.configured("auto.offset.reset=by_duration:PT1H30M").build().unwrap(),
        cx.topic(1).await,
    );
    let now = if cx.is_simulated() { Embedded::start_time() } else { SystemTime::now() };
    let now = now.duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let producer = client.producer().build().unwrap();
    for (number, hours) in (0..).zip([3, 2, 1, 0]) {
        producer
            .send(numbered(&topic, number).timestamp(now - hours * 3_600_000))
            .await
            .unwrap()
            .await
            .unwrap();
    }
    let mut consumer = client.consumer().group(cx.name()).subscribe([&topic]).unwrap();
    assert_eq!(read(&mut consumer, 2).await, [2, 3]);
    let partition = TopicPartition::new(&topic, 0);
    consumer.control().seek(&partition, Position::Offset(1000)).await.unwrap();
    assert_eq!(read(&mut consumer, 2).await, [2, 3]);
    let ago = [(partition, Position::Ago(Duration::from_secs(9000)))];
    assert_eq!(client.admin().list_offsets(ago).await.all().unwrap(), [1]);
}
