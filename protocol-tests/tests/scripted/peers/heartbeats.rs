//! How often members send heartbeats.

use ottla::{Consumer, ConsumerBuilder, GroupProtocol};
use ottla_testkit::Api;
use protocol_tests::{Embedded, eventually};
use tokio::time::{Instant, sleep};

use crate::{SECOND, script, script_both};

/// The heartbeats of the minute that begins in ten seconds.
async fn idle_heartbeats(cluster: &Embedded) -> u64 {
    let apis = [Api::Heartbeat, Api::ConsumerGroupHeartbeat, Api::ShareGroupHeartbeat];
    let seen = || apis.iter().map(|api| cluster.requests_seen(*api)).sum::<u64>();
    sleep(10 * SECOND).await;
    let before = seen();
    sleep(60 * SECOND).await;
    seen() - before
}

#[test]
fn an_idle_member_sends_heartbeats_at_the_usual_interval() {
    type Tune = fn(ConsumerBuilder) -> ConsumerBuilder;
    let cases: [(Tune, u64); 6] = [
        (|b| b, 12),
        (|b| b.group_protocol(GroupProtocol::Classic), 20),
        (|b| b.session_timeout(6 * SECOND), 30),
        (|b| b.session_timeout(6 * SECOND).group_protocol(GroupProtocol::Consumer), 30),
        (|b| b.heartbeat_interval(10 * SECOND), 6),
        (|b| b.heartbeat_interval(SECOND).group_protocol(GroupProtocol::Consumer), 60),
    ];
    for (tune, expected) in cases {
        script(async |cluster, cx| {
            let _member = tune(cx.client().consumer().group("g")).subscribe(["t"]).unwrap();
            assert_eq!(idle_heartbeats(cluster).await, expected);
        });
    }
}

#[test]
fn so_does_a_member_without_partitions() {
    script_both(async |cluster, cx| {
        let join = || cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        let _members = [join(), join()];
        let each = if cx.protocol == GroupProtocol::Classic { 20 } else { 12 };
        assert_eq!(idle_heartbeats(cluster).await, 2 * each);
    });
}

#[test]
fn so_does_a_share_consumer() {
    script(async |cluster, cx| {
        let _member = cx.client().share_consumer().group("g").subscribe(["t"]).unwrap();
        assert_eq!(idle_heartbeats(cluster).await, 12);
    });
}

#[test]
fn a_new_member_has_its_share_soon_after_the_others_next_heartbeat() {
    script_both(async |cluster, cx| {
        cluster.create_topic("t", 2);
        let join = || cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        let has_one = |member: &Consumer| member.control().assignment().len() == 1;
        let first = join();
        sleep(20 * SECOND).await;
        let second = join();
        eventually("a revocation", || async { has_one(&first).then_some(()) }).await;
        let revoked_at = Instant::now();
        eventually("the handover", || async { has_one(&second).then_some(()) }).await;
        assert!(revoked_at.elapsed() <= SECOND, "{:?}", revoked_at.elapsed());
    });
}
