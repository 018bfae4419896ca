//! Coordinators that refuse a member, or a part of what it asks for.

use ottla::{ErrorKind, Event, GroupProtocol};
use ottla_testkit::{Api, Effect, Fault};
use ottla_wire::ResponseError::*;
use ottla_wire::messages::{ApiKey, ApiVersionsRequest, SyncGroupRequest};
use protocol_tests::workload::*;
use tokio::time::{sleep, timeout};

use crate::{SECOND, script, script_both};

fn unknown_errors(api: Api, times: u32) -> Fault {
    Fault::new(api, Effect::Error(UnknownServerError.code())).times(times)
}

#[test]
fn an_unknown_server_error_is_reported_once_it_lasts() {
    for (protocol, api) in [
        (GroupProtocol::Classic, Api::JoinGroup),
        (GroupProtocol::Classic, Api::SyncGroup),
        (GroupProtocol::Classic, Api::Heartbeat),
        (GroupProtocol::Classic, Api::FindCoordinator),
        (GroupProtocol::Auto, Api::DescribeGroups),
        (GroupProtocol::Auto, Api::ConsumerGroupHeartbeat),
        (GroupProtocol::Auto, Api::OffsetFetch),
    ] {
        script(async |cluster, cx| {
            cluster.inject(unknown_errors(api, u32::MAX));
            let builder = cx.client().consumer().group("g").group_protocol(protocol);
            let mut consumer = builder.subscribe(["t"]).unwrap();
            assert!(timeout(8 * SECOND, consumer.recv()).await.is_err(), "{api:?} may be brief");
            let outcome = timeout(7 * SECOND, consumer.recv()).await;
            let error = outcome.unwrap_or_else(|_| panic!("{api:?} is silent")).unwrap_err();
            assert_eq!(error.broker_code(), Some(UnknownServerError.code()));
            assert!(error.to_string().contains(&format!("{api:?}")), "{error}");

            cluster.clear_faults();
            write(&cx.client(), "t", 0..1).await;
            assert_eq!(read(&mut consumer, 1).await, [0]);
        });
    }
}

#[test]
fn so_is_one_in_a_share_group() {
    for api in [Api::ShareGroupHeartbeat, Api::ShareFetch] {
        script(async |cluster, cx| {
            cluster.inject(unknown_errors(api, u32::MAX));
            let mut consumer = cx.client().share_consumer().group("g").subscribe(["t"]).unwrap();
            assert!(timeout(8 * SECOND, consumer.recv()).await.is_err(), "{api:?} may be brief");
            let error = timeout(7 * SECOND, consumer.recv()).await.unwrap().unwrap_err();
            assert_eq!(error.broker_code(), Some(UnknownServerError.code()));
        });
    }
}

#[test]
fn unknown_server_errors_that_come_and_go_are_not_reported() {
    script_both(async |cluster, cx| {
        let mut consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        for _ in 0..5 {
            cluster.inject(unknown_errors(Api::Heartbeat, 4));
            cluster.inject(unknown_errors(Api::ConsumerGroupHeartbeat, 4));
            assert!(timeout(10 * SECOND, consumer.recv()).await.is_err());
        }
    });
}

#[test]
fn a_leader_whose_assignments_cannot_be_read_is_reported() {
    script(async |_, cx| {
        let (client, tap) = cx.tapped();
        tap.rewrite_answers::<SyncGroupRequest>(|response| response.assignment = "junk".into());
        let builder = client.build().unwrap().consumer().group("g");
        let mut consumer = builder.group_protocol(GroupProtocol::Classic).subscribe(["t"]).unwrap();
        let error = timeout(15 * SECOND, consumer.recv()).await.unwrap().unwrap_err();
        assert!(error.to_string().contains("cannot read the assignment"), "{error}");
    });
}

#[test]
fn a_topic_without_describe_holds_no_other_up_and_is_read_once_it_is_allowed() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Auto] {
        script(async |cluster, cx| {
            for (topic, number) in ["t", "u", "secret"].into_iter().zip(0..) {
                cluster.create_topic(topic, 1);
                write(&cx.client(), topic, number..number + 1).await;
            }
            cluster.deny_topic("secret", true);
            let builder = cx.client().consumer().group("g").group_protocol(protocol);
            let mut consumer = builder.subscribe(["t", "u", "secret"]).unwrap();
            let error = consumer.recv().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unauthorized);
            assert!(error.to_string().contains("secret"), "{error}");
            assert_eq!(read(&mut consumer, 2).await.iter().sum::<u64>(), 1);
            assert!(timeout(60 * SECOND, consumer.recv()).await.is_err(), "it is reported once");

            cluster.deny_topic("secret", false);
            assert_eq!(read(&mut consumer, 1).await, [2]);
        });
    }
}

#[test]
fn a_pattern_that_the_coordinator_refuses_is_resolved_by_the_member() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..1).await;
        let refusal = Effect::Error(InvalidRegularExpression.code());
        cluster.inject(Fault::new(Api::ConsumerGroupHeartbeat, refusal));
        let client = cx.builder(cx.seeds()).metadata_max_age(SECOND).build().unwrap();
        let mut consumer = client.consumer().group("g").subscribe_matching("t|u").unwrap();
        assert_eq!(read(&mut consumer, 1).await, [0]);
        cluster.create_topic("u", 1);
        write(&cx.client(), "u", 1..2).await;
        assert_eq!(read(&mut consumer, 1).await, [1]);
    });
}

#[test]
fn a_member_that_cannot_describe_its_group_allows_time_for_its_share() {
    script_both(async |cluster, cx| {
        cluster.create_topic("t", 2);
        let _first = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        sleep(20 * SECOND).await;
        let (client, tap) = cx.tapped();
        tap.rewrite_answers::<ApiVersionsRequest>(|response| {
            let hidden = [ApiKey::DescribeGroups as i16, ApiKey::ConsumerGroupDescribe as i16];
            response.api_keys.retain(|api| !hidden.contains(&api.api_key));
        });
        let mut second = client.build().unwrap().consumer().group("g").subscribe(["t"]).unwrap();
        let caught_up =
            async { while !matches!(second.recv_event().await.unwrap(), Some(Event::CaughtUp)) {} };
        timeout(15 * SECOND, caught_up).await.unwrap();
        assert_eq!(second.control().assignment().len(), 1);
    });
}

#[test]
fn a_member_that_waits_long_for_its_share_asks_little() {
    script_both(async |cluster, cx| {
        cluster.create_topic("t", 2);
        write(&cx.client(), "t", 0..20).await;
        let mut slow = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        let mut unanswered = Vec::new();
        for _ in 0..20 {
            unanswered.push(next(&mut slow).await);
        }
        let (client, tap) = cx.tapped();
        let mut new = client.build().unwrap().consumer().group("g").subscribe(["t"]).unwrap();
        assert!(timeout(55 * SECOND, new.recv_event()).await.is_err());
        assert!(matches!(new.recv_event().await.unwrap(), Some(Event::Assigned(_))));
        sleep(60 * SECOND).await;
        let described =
            tap.requests(ApiKey::DescribeGroups) + tap.requests(ApiKey::ConsumerGroupDescribe);
        assert!(described <= 4, "{described}");
    });
}

#[test]
fn the_same_holds_for_a_topic_without_describe_in_a_share_group() {
    script(async |cluster, cx| {
        for (topic, number) in ["t", "secret"].into_iter().zip(0..) {
            cluster.create_topic(topic, 1);
            write(&cx.client(), topic, number..number + 1).await;
        }
        cluster.deny_topic("secret", true);
        let builder = cx.client().share_consumer().group(cx.share_group().await);
        let mut consumer = builder.subscribe(["t", "secret"]).unwrap();
        let error = consumer.recv().await.unwrap_err();
        assert!(error.to_string().contains("secret"), "{error}");
        for topic in ["t", "secret"] {
            let message = timeout(60 * SECOND, consumer.recv()).await.unwrap().unwrap();
            assert_eq!(message.topic_partition().topic(), topic);
            message.ack();
            cluster.deny_topic("secret", false);
        }
    });
}
