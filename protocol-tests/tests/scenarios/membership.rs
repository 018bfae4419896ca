//! Which protocol a member uses, and static members.

use std::time::Duration;

use futures_util::FutureExt;
use ottla::{Consumer, ConsumerBuilder, ErrorKind, Event, GroupProtocol, Strategy};
use ottla_wire::messages::{ApiKey, FetchRequest};
use protocol_tests::workload::*;
use protocol_tests::{Context, Exchange, eventually, scenarios, within};

scenarios! {
    shared the_protocol_follows_from_the_settings_and_the_group since "4.0";
    shared a_group_keeps_its_offsets_from_one_protocol_to_the_other since "4.0";
    shared an_unknown_server_assignor_is_named since "4.0";
    shared a_static_member_restarts_without_a_rebalance in both since "2.4";
    shared two_consumers_never_share_an_instance_id in both since "2.4";
    shared a_static_member_that_returns_with_another_topic_gets_it in both since "2.4";
    alone records_come_from_the_follower_in_the_rack_until_it_fails since "2.4";
}

type Tune = fn(ConsumerBuilder) -> ConsumerBuilder;

async fn the_protocol_follows_from_the_settings_and_the_group(cx: &Context) {
    let topic = cx.topic(2).await;
    let join = async |group: &str, tune: Tune| {
        let (client, tap) = cx.tapped();
        let consumer =
            tune(client.build().unwrap().consumer().group(group)).subscribe([&topic]).unwrap();
        let control = consumer.control();
        eventually("partitions", || async { control.assignment().pop() }).await;
        let used =
            [ApiKey::JoinGroup, ApiKey::ConsumerGroupHeartbeat].map(|key| tap.requests(key) > 0);
        assert_ne!(used[0], used[1]);
        (consumer, if used[0] { GroupProtocol::Classic } else { GroupProtocol::Consumer })
    };
    const TIME: Duration = Duration::from_secs(10);
    let cases: [(Tune, _); 7] = [
        (|b| b, GroupProtocol::Consumer),
        (|b| b.rebalance_timeout(TIME).server_assignor("range"), GroupProtocol::Consumer),
        (
            |b| b.session_timeout(TIME).group_protocol(GroupProtocol::Consumer),
            GroupProtocol::Consumer,
        ),
        (|b| b.session_timeout(TIME), GroupProtocol::Classic),
        (|b| b.heartbeat_interval(TIME / 10), GroupProtocol::Classic),
        (|b| b.strategies([Strategy::Range]), GroupProtocol::Classic),
        (|b| b.group_protocol(GroupProtocol::Classic), GroupProtocol::Classic),
    ];
    for (tune, expected) in cases {
        let group = cx.name();
        let (_first, used) = join(&group, tune).await;
        assert_eq!([used, join(&group, |b| b).await.1], [expected; 2]);
    }
}

async fn a_group_keeps_its_offsets_from_one_protocol_to_the_other(cx: &Context) {
    let (topic, group) = (cx.topic(1).await, cx.name());
    write(&cx.client(), &topic, 0..3).await;
    for (protocol, number) in
        [GroupProtocol::Classic, GroupProtocol::Auto, GroupProtocol::Classic].into_iter().zip(0..)
    {
        let builder = cx.client().consumer().group(&group).group_protocol(protocol);
        let mut consumer = builder.subscribe([&topic]).unwrap();
        assert_eq!(read(&mut consumer, 1).await, [number]);
        assert_eq!(cx.probe.classic_members(&group).await, usize::from(number != 1));
        consumer.close().await.unwrap();
    }
}

async fn an_unknown_server_assignor_is_named(cx: &Context) {
    let builder = cx.client().consumer().group(cx.name()).server_assignor("nonesuch");
    let mut consumer = builder.subscribe([cx.topic(1).await]).unwrap();
    let error = within("an error", consumer.recv()).await.unwrap_err();
    assert!(error.to_string().contains("UNSUPPORTED_ASSIGNOR"), "{error}");
}

fn is_undisturbed(consumer: &mut Consumer) -> bool {
    let mut events = std::iter::from_fn(|| consumer.recv_event().now_or_never());
    events.all(|event| matches!(event, Ok(Some(Event::CaughtUp | Event::PartitionCaughtUp { .. }))))
}

async fn a_static_member_restarts_without_a_rebalance(cx: &Context) {
    let (topic, group) = (cx.topic(4).await, cx.group(Duration::from_secs(45)).await);
    let start = |id: &str| {
        let (client, tap) = cx.tapped();
        (
            client
                .build()
                .unwrap()
                .consumer()
                .group(&group)
                .instance_id(id)
                .subscribe([&topic])
                .unwrap(),
            tap,
        )
    };
    let share = async |consumer: &Consumer, count| {
        let control = consumer.control();
        eventually("a share", || async {
            Some(control.assignment()).filter(|all| all.len() == count)
        })
        .await
    };
    // The first one leads a classic group, and a leader's restart is the harder case.
    let (mut restarting, _) = start("a");
    share(&restarting, 4).await;
    let (mut staying, tap) = start("b");
    let before = [share(&restarting, 2).await, share(&staying, 2).await];
    while !is_undisturbed(&mut staying) {}
    let joins = tap.requests(ApiKey::JoinGroup);

    restarting.close().await.unwrap();
    restarting = start("a").0;
    assert_eq!([share(&restarting, 2).await, share(&staying, 2).await], before);
    let beats = || tap.requests(ApiKey::Heartbeat) + tap.requests(ApiKey::ConsumerGroupHeartbeat);
    let so_far = beats();
    eventually("heartbeats", || async { (beats() > so_far + 3).then_some(()) }).await;
    assert!(is_undisturbed(&mut staying));
    assert_eq!(tap.requests(ApiKey::JoinGroup), joins);
}

async fn a_static_member_that_returns_with_another_topic_gets_it(cx: &Context) {
    let (topics, group) = ([cx.topic(1).await, cx.topic(1).await], cx.name());
    for (count, number) in [(1, 0), (2, 1)] {
        write(&cx.client(), &topics[count - 1], number..number + 1).await;
        let builder = cx.client().consumer().group(&group).instance_id("a");
        let mut consumer = builder.subscribe(&topics[..count]).unwrap();
        assert_eq!(read(&mut consumer, 1).await, [number]);
        consumer.close().await.unwrap();
    }
}

async fn two_consumers_never_share_an_instance_id(cx: &Context) {
    let session = Duration::from_secs(5);
    let (topic, group) = (cx.topic(1).await, cx.group(session).await);
    write(&cx.client(), &topic, 0..1).await;
    let start = || {
        let builder =
            cx.client().consumer().group(&group).instance_id("a").session_timeout(session);
        builder.subscribe([&topic]).unwrap()
    };
    let mut older = start();
    read(&mut older, 1).await;
    let mut newer = start();
    let is_classic = cx.protocol == GroupProtocol::Classic;
    let (winner, loser) =
        if is_classic { (&mut newer, &mut older) } else { (&mut older, &mut newer) };
    let error = within("an error", loser.recv()).await.unwrap_err();
    assert!(error.to_string().contains("instance id"), "{error}");
    assert_eq!(error.kind() == ErrorKind::Fenced, is_classic);
    let control = winner.control();
    eventually("the partition", || async { control.assignment().pop() }).await;
    assert!(loser.control().assignment().is_empty());
}

async fn records_come_from_the_follower_in_the_rack_until_it_fails(cx: &Context) {
    let (topic, (client, tap)) = (cx.topic(1).await, cx.tapped());
    let leader = cx.probe.leader(&topic, 0).await;
    let follower = leader % 3 + 1;
    let sources = || {
        let has_records = |exchange: &Exchange| {
            let topics = exchange.answer_to::<FetchRequest>().map(|answer| answer.responses);
            topics
                .iter()
                .flatten()
                .flat_map(|t| &t.partitions)
                .any(|p| p.records.iter().any(|r| !r.is_empty()))
        };
        let sources = tap.recorded().into_iter().filter(has_records);
        let ids = sources
            .map(|e| 1 + cx.seeds().iter().position(|seed| **seed == *e.address).unwrap() as i32);
        std::collections::BTreeSet::from_iter(ids)
    };
    write(&cx.client(), &topic, 0..100).await;
    tap.record();
    let hour = Duration::from_secs(3600);
    let builder =
        client.request_timeout(hour).build().unwrap().consumer().rack(format!("rack-{follower}"));
    let mut consumer = builder.subscribe([&topic]).unwrap();
    let mut numbers = read(&mut consumer, 100).await;
    assert_eq!(sources(), [follower].into());

    cx.freeze(follower);
    write(&cx.client(), &topic, 100..200).await;
    numbers.extend(read(&mut consumer, 100).await);
    assert_eq!(sources(), [follower, leader].into());
    assert_once_in_order(&numbers, 0..200);
}
