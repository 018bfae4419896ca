//! Closing at awkward moments, and starting by time.

use std::time::Duration;

use ottla::Position;
use ottla_testkit::{Api, Effect, Fault};
use protocol_tests::eventually;
use protocol_tests::workload::*;
use tokio::time::{Instant, sleep, timeout};

use crate::{SECOND, script, script_both, spread};

#[test]
fn a_static_member_that_closes_in_its_first_join_leaves_if_told_to() {
    script_both(async |cluster, cx| {
        let client = cx.client();
        let member = |id| client.consumer().group("g").instance_id(id).subscribe(["t"]).unwrap();
        let first = member("first");
        eventually("a partition", async || first.control().assignment().pop()).await;
        for api in [Api::JoinGroup, Api::ConsumerGroupHeartbeat] {
            cluster.inject(Fault::new(api, Effect::DelayAnswer(2 * SECOND)));
        }
        let second = member("second");
        sleep(SECOND).await;
        second.control().leave_on_close(true);
        second.close().await.unwrap();
        sleep(10 * SECOND).await;
        let members = client.admin().describe_groups(["g"]).await.all().unwrap().remove(0).members;
        assert_eq!(members.len(), 1);
    });
}

#[test]
fn closing_in_a_rebalance_leaves_or_stays() {
    script_both(async |cluster, cx| {
        spread(cluster);
        let client = cx.client();
        let mut wrong = Vec::new();
        for (is_static, leaves) in [(false, false), (false, true), (true, false), (true, true)] {
            for tenths in [0, 1, 10, 31, 51] {
                let group = cx.name();
                let builder = client.consumer().group(&group);
                let one = if is_static { builder.instance_id("i") } else { builder }
                    .subscribe(["t"])
                    .unwrap();
                eventually("a partition", async || one.control().assignment().pop()).await;
                let _two = client.consumer().group(&group).subscribe(["t"]).unwrap();
                sleep(SECOND * tenths / 10).await;
                one.control().leave_on_close(leaves);
                let began = Instant::now();
                let closed = one.close().await;
                let took = began.elapsed();
                sleep(2 * SECOND).await;
                let count = client
                    .admin()
                    .describe_groups([&group])
                    .await
                    .all()
                    .unwrap()
                    .remove(0)
                    .members
                    .len();
                if count != 2 - usize::from(leaves) || closed.is_err() || took > 5 * SECOND {
                    wrong.push((is_static, leaves, tenths, count, took));
                }
            }
        }
        assert_eq!(wrong, []);
    });
}

#[test]
fn a_duration_may_reach_past_either_end_of_the_log() {
    script(async |_, cx| {
        let client = cx.client();
        write(&client, "t", 0..3).await;
        sleep(100 * SECOND).await;
        let at = |age| {
            client
                .consumer()
                .group(cx.name())
                .start_at(Position::Ago(age))
                .subscribe(["t"])
                .unwrap()
        };
        assert_eq!(read(&mut at(Duration::MAX), 3).await, [0, 1, 2]);
        let mut recent = at(SECOND);
        assert!(timeout(20 * SECOND, recent.recv()).await.is_err());
        write(&client, "t", 3..4).await;
        assert_eq!(read(&mut recent, 1).await, [3]);
    });
}
