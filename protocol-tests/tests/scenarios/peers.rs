//! Joining groups that have members already, whichever client those are.

mod released;

use std::time::Duration;

use bytes::Bytes;
use ottla::admin::{Acl, AclOperation, AclResource};
use ottla::{Consumer, ErrorKind, Event, GroupProtocol, Strategy};
use ottla_wire::frame::{self, RequestHead};
use ottla_wire::messages::{
    ApiKey, ConsumerProtocolSubscription, JoinGroupRequest, SyncGroupRequest,
};
use ottla_wire::{Encodable, guard, text};
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, kafka_scenarios, scenarios, within};
pub(crate) use released::released_command;
use tokio::time::Instant;

use crate::consuming::until_caught_up;
use crate::rebalances::{Pair, hold_both};

scenarios! {
    shared a_group_that_offers_only_round_robin_can_be_joined;
    shared a_subscription_that_lacks_its_versions_fields_gets_partitions;
    shared empty_user_data_does_not_make_a_leader_one_of_ottlas;
    shared a_new_member_is_caught_up_only_once_it_has_its_share in both;
    shared a_part_of_its_share_is_not_enough in both;
    shared a_member_whose_share_is_empty_is_caught_up in both;
    shared a_pattern_that_the_coordinator_cannot_read_still_works in both;
    shared a_killed_member_is_replaced_within_a_heartbeat in both;
}

kafka_scenarios! {
    with_acls a_topic_without_describe_holds_no_other_up since "4.2";
}

async fn until_it_has(consumer: &Consumer, partitions: usize) {
    let control = consumer.control();
    eventually("its share", || async { (control.assignment().len() == partitions).then_some(()) })
        .await;
}

/// That is aiokafka's default.
async fn a_group_that_offers_only_round_robin_can_be_joined(cx: &Context) {
    let pair = Pair::new(cx).await;
    let first = pair.member(|builder| builder.strategies([Strategy::RoundRobin]));
    until_it_has(&first, 2).await;
    let mut second = cx.client().consumer().group(&pair.group).subscribe([&pair.topic]).unwrap();
    assert_eq!(read(&mut second, 10).await, Vec::from_iter(0..10));
}

/// kafka-go labels its subscription version 1, and leaves out the owned partitions.
async fn a_subscription_that_lacks_its_versions_fields_gets_partitions(cx: &Context) {
    let pair = Pair::new(cx).await;
    let leader = pair.member(|builder| builder.strategies([Strategy::Range]));
    until_it_has(&leader, 2).await;

    let mut subscription = 1_i16.to_be_bytes().to_vec();
    let fields = ConsumerProtocolSubscription::default().with_topics(vec![text(&pair.topic)]);
    fields.encode(&mut subscription, 0).unwrap();
    let (client, tap) = cx.tapped();
    tap.rewrite_requests(move |request| {
        if request.key != ApiKey::JoinGroup {
            return None;
        }
        let version = request.version;
        let mut join: JoinGroupRequest = guard::decode(request.body.clone(), version).unwrap();
        join.protocols[0].metadata = subscription.clone().into();
        let head = RequestHead { version, correlation_id: request.correlation_id, client_id: "go" };
        Some(frame::encode_request(head, &join).unwrap())
    });
    let builder = client.build().unwrap().consumer().group(&pair.group);
    let follower = builder.strategies([Strategy::Range]).subscribe([&pair.topic]).unwrap();
    until_it_has(&follower, 1).await;
}

/// Such a leader may hand a partition on while it is being read, so none may be kept.
async fn empty_user_data_does_not_make_a_leader_one_of_ottlas(cx: &Context) {
    for (version, given_up) in [(3_i16, 1), (0, 2)] {
        let pair = Pair::new(cx).await;
        let (client, tap) = cx.tapped();
        tap.rewrite_answers::<SyncGroupRequest>(move |response| {
            if let Some(fields) = response.assignment.get(2..) {
                assert!(fields.ends_with(&[0; 4]), "ottla's leaders write empty user data");
                response.assignment = Bytes::from([&version.to_be_bytes(), fields].concat());
            }
        });
        let builder = client.build().unwrap().consumer().group(&pair.group);
        let builder = builder.group_protocol(GroupProtocol::Classic);
        let mut first = builder.subscribe([&pair.topic]).unwrap();
        until_caught_up(&mut first).await;
        let _second = pair.member(|builder| builder);
        loop {
            if let Some(Event::Revoked(revoked)) = within("it", first.recv_event()).await.unwrap() {
                assert_eq!(revoked.partitions().len(), given_up, "version {version}");
                break;
            }
        }
    }
}

async fn a_new_member_is_caught_up_only_once_it_has_its_share(cx: &Context) {
    let pair = Pair::new(cx).await;
    let mut slow = pair.member(|builder| builder.revoke_timeout(Duration::from_secs(9)));
    let _unanswered = hold_both(&mut slow).await;
    let mut new = pair.member(|builder| builder);
    assert_eq!(until_caught_up(&mut new).await, Vec::from_iter(0..10));
}

async fn a_part_of_its_share_is_not_enough(cx: &Context) {
    let (topic, group) = (cx.topic(4).await, cx.group(Duration::from_secs(45)).await);
    let unshared = cx.topic(1).await;
    write(&cx.client(), &topic, 0..100).await;
    let builder = || cx.client().consumer().group(&group);
    let mut slow = builder().revoke_timeout(Duration::from_secs(2)).subscribe([&topic]).unwrap();
    let mut unanswered = Vec::new();
    for _ in 0..100 {
        unanswered.push(next(&mut slow).await);
    }
    let mut new = builder().subscribe([&topic, &unshared]).unwrap();
    assert!(!until_caught_up(&mut new).await.is_empty());
}

async fn a_member_whose_share_is_empty_is_caught_up(cx: &Context) {
    let (topic, group) = (cx.topic(1).await, cx.group(Duration::from_secs(45)).await);
    let join = || cx.client().consumer().group(&group).subscribe([&topic]).unwrap();
    let mut first = join();
    until_caught_up(&mut first).await;
    let began = Instant::now();
    let mut second = join();
    until_caught_up(&mut second).await;
    assert!(second.control().assignment().is_empty());
    assert!(began.elapsed() < Duration::from_secs(15), "{:?}", began.elapsed());
}

/// The RE2/J of Kafka's coordinators has no flag `x`.
async fn a_pattern_that_the_coordinator_cannot_read_still_works(cx: &Context) {
    let topic = cx.topic(1).await;
    write(&cx.client(), &topic, 0..3).await;
    let builder = cx.client().consumer().group(cx.name());
    let mut consumer = builder.subscribe_matching(&format!("(?x) {topic}")).unwrap();
    assert_eq!(until_caught_up(&mut consumer).await, [0, 1, 2]);
}

async fn a_killed_member_is_replaced_within_a_heartbeat(cx: &Context) {
    let (session, heartbeat) = (Duration::from_secs(9), Duration::from_secs(3));
    let (topic, group) = (cx.topic(2).await, cx.name());
    if cx.protocol == GroupProtocol::Consumer {
        let settings =
            [("consumer.session.timeout.ms", "9000"), ("consumer.heartbeat.interval.ms", "3000")];
        cx.probe.set_group(&group, &settings).await;
    }
    let (doomed, tap) = cx.tapped();
    let [victim, heir] = [doomed.build().unwrap(), cx.client()].map(|client| {
        client.consumer().group(&group).session_timeout(session).subscribe([&topic]).unwrap()
    });
    until_it_has(&victim, 1).await;
    until_it_has(&heir, 1).await;

    // Right after a heartbeat, so that the session ends as late as it can.
    let beats = || tap.requests(ApiKey::Heartbeat) + tap.requests(ApiKey::ConsumerGroupHeartbeat);
    let so_far = beats();
    eventually("a heartbeat", || async { (beats() > so_far).then_some(()) }).await;
    tap.sever();
    let killed = Instant::now();
    until_it_has(&heir, 2).await;
    println!("replaced after {:?}", killed.elapsed());
    assert!(killed.elapsed() < session + heartbeat + Duration::from_secs(1));
}

async fn a_topic_without_describe_holds_no_other_up(cx: &Context) {
    let client = cx.client();
    let topics = [cx.topic(1).await, cx.topic(1).await, cx.topic(1).await];
    for (topic, number) in topics.iter().zip(0..) {
        write(&client, topic, number..number + 1).await;
    }
    let denial = Acl::deny("User:ANONYMOUS", AclOperation::All, AclResource::Topic, &topics[2]);
    client.admin().create_acls([denial]).await.all().unwrap();
    for broker in 1..=3 {
        eventually("the denial", || async {
            cx.probe.leader_at(broker, &topics[2], 0).await.is_none().then_some(())
        })
        .await;
    }
    let check = |error: ottla::Error| {
        assert_eq!(error.kind(), ErrorKind::Unauthorized);
        assert!(error.to_string().contains(&topics[2]), "{error}");
    };

    for protocol in [GroupProtocol::Classic, GroupProtocol::Auto] {
        let builder = cx.client().consumer().group(cx.name()).group_protocol(protocol);
        let mut consumer = builder.subscribe(&topics).unwrap();
        check(within("the error", consumer.recv()).await.unwrap_err());
        let mut numbers = read(&mut consumer, 2).await;
        numbers.sort();
        assert_eq!(numbers, [0, 1]);
    }

    let builder = cx.client().share_consumer().group(cx.share_group().await);
    let mut consumer = builder.subscribe(&topics).unwrap();
    check(within("the error", consumer.recv()).await.unwrap_err());
    for _ in 0..2 {
        within("a record", consumer.recv()).await.unwrap().ack();
    }
}
