//! Rarer troubles, each of which some client has got wrong.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ottla::{
    DialFuture, DialTarget, Dialer, ErrorKind, OffsetReset, Position, Record, RetryPolicy, Socket,
    WriteOutcome,
};
use ottla_wire::messages::join_group_request::JoinGroupRequestProtocol;
use ottla_wire::messages::*;
use ottla_wire::{member, text};
use parking_lot::Mutex;
use protocol_tests::kafka::Peer;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, kafka_scenarios, open, scenarios, within};

use crate::consuming::until_caught_up;

scenarios! {
    alone a_cluster_that_has_moved_is_found_through_its_seed;
    alone another_cluster_on_the_same_address_is_refused;
    shared a_refused_batch_does_not_take_those_behind_it_along;
    shared a_stale_claim_does_not_win_a_partition;
    shared a_waiting_receive_is_never_evicted in both;
    shared only_received_records_are_committed_on_receipt in both;
    shared close_ends_at_its_deadline_when_no_broker_answers in both;
    alone tasks_end_after_a_drop_even_if_the_topic_is_gone in both;
}

kafka_scenarios! {
    alone an_unclean_election_is_noticed since "2.4";
    alone a_write_that_fails_after_its_append_is_unknown;
    shared a_producer_that_the_broker_has_forgotten_carries_on;
    shared a_broker_confirms_its_cluster_without_a_metadata_request since "4.4";
    shared a_compacted_topic_is_read_to_its_end;
    shared throttling_is_no_timeout since "2.6";
    shared an_added_partition_is_read_from_its_beginning in both;
}

/// Leads the name `seed` to an address that can change, as DNS or a load balancer would.
struct Alias(Arc<dyn Dialer>, Arc<Mutex<String>>);

impl Dialer for Alias {
    fn resolve<'a>(&'a self, target: DialTarget<'a>) -> DialFuture<'a, Vec<SocketAddr>> {
        self.0.resolve(if target.host == "seed" { DialTarget::new("127.0.0.1", 1) } else { target })
    }

    fn connect<'a>(
        &'a self,
        target: DialTarget<'a>,
        address: SocketAddr,
    ) -> DialFuture<'a, Box<dyn Socket>> {
        let current = self.1.lock().clone();
        if target.host == "seed" {
            Box::pin(async move { open(&*self.0, &current).await })
        } else {
            self.0.connect(target, address)
        }
    }
}

async fn a_cluster_that_has_moved_is_found_through_its_seed(cx: &Context) {
    let (topic, seed) = (cx.topic(3).await, Arc::new(Mutex::new(cx.seeds().remove(0))));
    let client = cx.builder(["seed"]).dialer(Alias(cx.dialer(), seed.clone())).build().unwrap();
    let consumer = client.consumer().group(cx.name()).session_timeout(Duration::from_secs(240));
    let (mut producer, mut consumer) =
        (client.producer().build().unwrap(), consumer.subscribe([&topic]).unwrap());
    send(&producer, &topic, 0..100).await;
    let mut numbers = read(&mut consumer, 100).await;
    cx.relocate();
    *seed.lock() = cx.seeds().remove(0);
    cx.revive(&[1, 2, 3]).await;
    send(&producer, &topic, 100..200).await;
    within("the moved cluster", producer.flush()).await.unwrap();
    numbers.extend(read(&mut consumer, 100).await);
    assert_once_in_order(&numbers, 0..200);
    consumer.close().await.unwrap();
}

async fn another_cluster_on_the_same_address_is_refused(cx: &Context) {
    let (topic, stranger, (client, tap)) = (cx.topic(1).await, cx.stranger().await, cx.tapped());
    let client = client.build().unwrap();
    let producer = client.producer().delivery_timeout(Duration::from_secs(8)).build().unwrap();
    let mut consumer = client.consumer().subscribe([&topic]).unwrap();
    producer.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
    read(&mut consumer, 1).await;
    let produced = tap.requests(ApiKey::Produce);

    tap.redirect(stranger.dialer(), &stranger.seeds()[0]);
    tap.cut();
    assert_eq!(
        within("an error", consumer.recv()).await.unwrap_err().kind(),
        ErrorKind::WrongCluster
    );
    let error = producer.send(numbered(&topic, 1)).await.unwrap().await.unwrap_err();
    assert_eq!(
        error.last_cause().map(ottla::Error::kind),
        Some(ErrorKind::WrongCluster),
        "{error}"
    );
    assert_eq!(tap.requests(ApiKey::Produce), produced);
}

async fn a_broker_confirms_its_cluster_without_a_metadata_request(cx: &Context) {
    let (topic, (client, tap)) = (cx.topic(1).await, cx.tapped());
    let producer = client.build().unwrap().producer().build().unwrap();
    producer.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
    let (metadata, dials) = (tap.requests(ApiKey::Metadata), tap.dials());
    assert!(metadata < dials, "{metadata} Metadata requests on {dials} connections");
}

async fn a_refused_batch_does_not_take_those_behind_it_along(cx: &Context) {
    let (topic, (client, tap)) =
        (cx.topic_with(1, &[("max.message.bytes", "4000")]).await, cx.tapped());
    let mut producer = client.build().unwrap().producer().batch_size(300).build().unwrap();
    producer.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
    let produced = tap.requests(ApiKey::Produce);
    tap.hold_produce_answers(true);
    let refused = producer.send(Record::new(&topic).value(&[0; 5000])).await.unwrap();
    send(&producer, &topic, 1..100).await;
    eventually("five batches in flight", || async {
        (tap.requests(ApiKey::Produce) == produced + 5).then_some(())
    })
    .await;
    tap.hold_produce_answers(false);
    assert!(producer.flush().await.unwrap_err().to_string().starts_with("1 record not written"));
    assert_eq!(refused.await.unwrap_err().kind(), ErrorKind::RecordTooLarge);
    assert_eq!(numbers_in(&cx.probe.records(&topic).await), Vec::from_iter(0..100));
}

async fn a_stale_claim_does_not_win_a_partition(cx: &Context) {
    let (topic, group) = (cx.topic(1).await, cx.name());
    let owner = cx.client().consumer().group(&group).group_protocol(ottla::GroupProtocol::Classic);
    let mut owner = owner.subscribe([&topic]).unwrap();
    until_caught_up(&mut owner).await;

    let claim = consumer_protocol_subscription::TopicPartition::default()
        .with_topic(text(&topic))
        .with_partitions(vec![0]);
    let subscription = ConsumerProtocolSubscription::default()
        .with_topics(vec![text(&topic)])
        .with_owned_partitions(vec![claim])
        .with_generation_id(0);
    let protocol = JoinGroupRequestProtocol::default()
        .with_name("cooperative-sticky".into())
        .with_metadata(member::encode(&subscription).unwrap());
    let join = JoinGroupRequest::default()
        .with_group_id(text(&group))
        .with_session_timeout_ms(30_000)
        .with_rebalance_timeout_ms(30_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol]);
    let coordinator = cx.probe.coordinator(&group).await;
    let joined = cx.probe.call(coordinator, 3, &join).await.unwrap();
    let sync = SyncGroupRequest::default()
        .with_group_id(text(&group))
        .with_member_id(joined.member_id)
        .with_generation_id(joined.generation_id);
    let given = cx.probe.call(coordinator, 2, &sync).await.unwrap().assignment;
    assert_eq!(
        member::decode::<ConsumerProtocolAssignment>(&given).unwrap().assigned_partitions,
        []
    );
    assert_eq!(owner.control().assignment(), [(&topic[..], 0).into()]);
}

async fn a_waiting_receive_is_never_evicted(cx: &Context) {
    let builder = cx.client().consumer().group(cx.name()).rebalance_timeout(Duration::from_secs(2));
    let builder = builder.stall_timeout(Duration::from_secs(2));
    let mut consumer = builder.subscribe([cx.topic(1).await]).unwrap();
    until_caught_up(&mut consumer).await;
    let event = tokio::time::timeout(Duration::from_secs(4), consumer.recv_event()).await;
    assert!(event.is_err(), "{event:?}");
}

async fn only_received_records_are_committed_on_receipt(cx: &Context) {
    let (topic, group, (client, tap)) = (cx.topic(1).await, cx.name(), cx.tapped());
    write(&cx.client(), &topic, 0..100).await;
    let builder = client.build().unwrap().consumer().group(&group).ack_on_recv(true);
    let mut consumer =
        builder.commit_interval(Duration::from_millis(50)).subscribe([&topic]).unwrap();
    drop([next(&mut consumer).await, next(&mut consumer).await]);
    let committed = eventually("a commit", || async {
        cx.probe.committed(&group, &topic, 0).await.filter(|offset| *offset >= 2)
    });
    assert_eq!(committed.await, 2);
    tap.sever();
}

async fn close_ends_at_its_deadline_when_no_broker_answers(cx: &Context) {
    let (topic, (client, tap)) = (cx.topic(1).await, cx.tapped());
    write(&cx.client(), &topic, 0..1).await;
    let hour = Duration::from_secs(3600);
    let builder = client
        .request_timeout(hour)
        .connect_timeout(hour)
        .build()
        .unwrap()
        .consumer()
        .group(cx.name());
    let mut consumer = builder
        .session_timeout(Duration::from_secs(240))
        .close_timeout(Duration::from_secs(1))
        .subscribe([&topic])
        .unwrap();
    let (message, control) = (next(&mut consumer).await, consumer.control());
    tap.isolate(true);
    message.ack();
    let (committed, closed) =
        within("the close", async { tokio::join!(control.commit(), consumer.close()) }).await;
    assert!(committed.is_err());
    assert!(closed.unwrap_err().to_string().contains("will be repeated"));
}

async fn tasks_end_after_a_drop_even_if_the_topic_is_gone(cx: &Context) {
    let (topic, tasks) =
        (cx.topic(1).await, || tokio::runtime::Handle::current().metrics().num_alive_tasks());
    write(&cx.client(), &topic, 0..1).await;
    let mut consumer = cx.client().consumer().group(cx.name()).subscribe([&topic]).unwrap();
    let message = next(&mut consumer).await;
    cx.probe.delete_topic(&topic).await;
    message.ack();
    tokio::spawn(async { drop(consumer) }).await.unwrap();
    // The testkit keeps one task, for its clock.
    eventually("every task to end", || async {
        (tasks() == usize::from(cx.is_simulated())).then_some(())
    })
    .await;
}

async fn an_unclean_election_is_noticed(cx: &Context) {
    let (topic, client) = (cx.name(), cx.client());
    cx.probe
        .create_topic(
            &topic,
            1,
            2,
            &[("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")],
        )
        .await;
    let leader = cx.probe.leader(&topic, 0).await;
    let follower =
        cx.probe.replicas(&topic, 0).await.into_iter().find(|replica| *replica != leader).unwrap();
    let mut producer = client.producer().build().unwrap();
    let mut write_early = async |numbers| {
        send(&producer, &topic, numbers).await;
        within("a write", producer.flush()).await.unwrap();
    };
    write_early(0..10).await;
    cx.kill(follower);
    write_early(10..20).await;
    let mut strict = client.consumer().subscribe([&topic]).unwrap();
    let mut lenient =
        client.consumer().offset_reset(OffsetReset::Latest).subscribe([&topic]).unwrap();
    read(&mut strict, 20).await;
    read(&mut lenient, 20).await;

    cx.kill(leader);
    cx.revive(&[follower]).await;
    write(&client, &topic, 100..130).await;
    let error = within("an error", strict.recv()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::PositionLost
            && error.to_string().ends_with("truncated to offset 10"),
        "{error}"
    );
    assert_eq!(read(&mut lenient, 30).await, Vec::from_iter(100..130));

    // The log has lost the first producer's last sequence numbers, so it starts a new epoch.
    assert_eq!(
        producer.send(numbered(&topic, 200)).await.unwrap().await.unwrap().offset(),
        Some(40)
    );
}

async fn a_write_that_fails_after_its_append_is_unknown(cx: &Context) {
    let topic = cx.topic(1).await;
    let client = cx
        .builder(cx.seeds())
        .retry(RetryPolicy::default().attempts(1))
        .request_timeout(Duration::from_secs(5));
    let producer = client.build().unwrap().producer().build().unwrap();
    producer.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
    let leader = cx.probe.leader(&topic, 0).await;
    (1..=3).filter(|broker| *broker != leader).for_each(|follower| cx.freeze(follower));
    let error = producer.send(numbered(&topic, 1)).await.unwrap().await.unwrap_err();
    assert_eq!(error.write_outcome(), Some(WriteOutcome::Unknown), "{error}");
    cx.revive(&[1, 2, 3]).await;
    cx.probe.in_sync().await;
    producer.send(numbered(&topic, 2)).await.unwrap().await.unwrap();
    assert_eq!(numbers_in(&cx.probe.records(&topic).await), [0, 1, 2]);
}

async fn a_producer_that_the_broker_has_forgotten_carries_on(cx: &Context) {
    let (topic, java) = (cx.topic_with(1, &[("retention.ms", "-1")]).await, Peer(cx.seeds()));
    let producer = cx.client().producer().build().unwrap();
    // New brokers forget a producer by the age of its last record, and old ones when that is deleted.
    let long_ago = SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(30 * 86_400);
    producer
        .send(numbered(&topic, 0).timestamp(long_ago.as_millis() as i64))
        .await
        .unwrap()
        .await
        .unwrap();
    match protocol_tests::kafka::Release::chosen().is_at_least("3.9") {
        true => java.admin(&["await-forgotten", &topic]).await,
        false => java.admin(&["delete-records", &topic, "1"]).await,
    }
    assert_eq!(producer.send(numbered(&topic, 1)).await.unwrap().await.unwrap().offset(), Some(1));
}

async fn a_compacted_topic_is_read_to_its_end(cx: &Context) {
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let (topic, client) = (cx.topic_with(1, &settings).await, cx.client());
    // The first batch will lose its last record, and the second all of them. It is the last of its
    // producer, so the broker keeps it, empty.
    for keys in [&["kept", "a"][..], &["a", "b"], &["a", "b"]] {
        let producer = client.producer().linger(Duration::from_secs(60)).build().unwrap();
        for key in keys {
            producer.send(Record::new(&topic).key(key).value("0")).await.unwrap();
        }
        producer.close().await.unwrap();
    }
    let producer = client.producer().build().unwrap();
    eventually("the cleaner", || async {
        producer.send(Record::new(&topic).key("roll").value("1")).await.unwrap().await.unwrap();
        (cx.probe.records(&topic).await[1].offset == 4).then_some(())
    })
    .await;
    let mut consumer = client.consumer().partition_max_bytes(1).subscribe([&topic]).unwrap();
    for offset in [0, 4, 5] {
        assert_eq!(next(&mut consumer).await.offset(), offset);
    }
    until_caught_up(&mut consumer).await;
}

async fn throttling_is_no_timeout(cx: &Context) {
    let (topic, name, (client, tap)) = (cx.topic(1).await, cx.name(), cx.tapped());
    Peer(cx.seeds()).admin(&["quota", &name, "producer_byte_rate", "10000"]).await;
    tap.record();
    let client = client.client_id(&name).request_timeout(Duration::from_secs(5)).build().unwrap();
    let mut producer = client.producer().build().unwrap();
    // The broker allows ten seconds' worth at first, so this one earns about eight of throttle.
    producer.send(Record::new(&topic).value(vec![0; 180_000])).await.unwrap().await.unwrap();
    let dials = tap.dials();

    send(&producer, &topic, 0..100).await;
    within("the throttle to end", producer.flush()).await.unwrap();

    let answer =
        tap.recorded().into_iter().find(|exchange| exchange.key == ApiKey::Produce).unwrap();
    let body =
        ottla_wire::frame::response_body::<ProduceRequest>(answer.frame.slice(4..), answer.version)
            .unwrap();
    assert!(
        ottla_wire::guard::decode::<ProduceResponse>(body, answer.version)
            .unwrap()
            .throttle_time_ms
            > 5000
    );
    assert_eq!((tap.dials(), tap.resent_batches()), (dials, 0));
}

async fn an_added_partition_is_read_from_its_beginning(cx: &Context) {
    let topic = cx.topic(1).await;
    let client = cx.builder(cx.seeds()).metadata_max_age(Duration::from_secs(8)).build().unwrap();
    let mut consumer =
        client.consumer().group(cx.name()).start_at(Position::Latest).subscribe([&topic]).unwrap();
    until_caught_up(&mut consumer).await;
    Peer(cx.seeds()).admin(&["grow", &topic, "2"]).await;
    cx.client()
        .producer()
        .build()
        .unwrap()
        .send(numbered(&topic, 7).partition(1))
        .await
        .unwrap()
        .await
        .unwrap();
    assert_eq!(read(&mut consumer, 1).await, [7]);
}
