//! Reading offsets back, and committing them again so that they do not expire.

use ottla_testkit::{Api, Cluster, Effect, Fault};
use ottla_wire::ResponseError::CoordinatorLoadInProgress;
use protocol_tests::workload::*;
use tokio::time::sleep;

use super::{receipts, transactional};
use crate::{SECOND, script, script_both, script_on};

#[test]
fn a_new_assignment_reads_its_offsets_back_once() {
    script_both(async |cluster, cx| {
        write(&cx.client(), "t", 0..1).await;
        let mut consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        read(&mut consumer, 1).await;
        assert_eq!(cluster.requests_seen(Api::OffsetFetch), 1);
    });
}

#[test]
fn the_offset_of_a_quiet_partition_is_renewed_after_a_transaction() {
    script_on(
        Cluster::builder().brokers(1).offsets_retention(4000 * SECOND),
        async |cluster, cx| {
            let client = cx.client();
            write(&client, "t", 0..10).await;
            let mut consumer = client.consumer().group("g").assign([("t", 0)]).unwrap();
            let mut producer = transactional(&client).await;
            let mut transaction = producer.begin().await.unwrap();
            transaction.ack(receipts(&mut consumer, 10).await);
            transaction.commit().await.unwrap();
            sleep(4500 * SECOND).await;
            consumer.close().await.unwrap();
            assert_eq!(cluster.committed("g", "t", 0), Some(10));
        },
    );
}

#[test]
fn a_fenced_instance_does_not_renew_its_offset_over_its_successors() {
    script(async |cluster, cx| {
        let client = cx.client();
        write(&client, "t", 0..20).await;
        let mut instances = Vec::new();
        for _ in 0..2 {
            let mut consumer = client.consumer().group("g").assign([("t", 0)]).unwrap();
            let mut producer = transactional(&client).await;
            let mut transaction = producer.begin().await.unwrap();
            transaction.ack(receipts(&mut consumer, 10).await);
            transaction.commit().await.unwrap();
            instances.push(consumer);
        }
        instances.pop().unwrap().close().await.unwrap();
        sleep(4000 * SECOND).await;
        assert_eq!(cluster.committed("g", "t", 0), Some(20));
    });
}

#[test]
fn a_short_run_renews_though_the_first_try_meets_a_passing_error() {
    script_on(Cluster::builder().offsets_retention(60 * SECOND), async |cluster, cx| {
        let client = cx.client();
        write(&client, "t", 0..1).await;
        let start = || client.consumer().group("g").assign([("t", 0)]).unwrap();
        let mut consumer = start();
        read(&mut consumer, 1).await;
        consumer.close().await.unwrap();
        sleep(30 * SECOND).await;
        cluster
            .inject(Fault::new(Api::OffsetCommit, Effect::Error(CoordinatorLoadInProgress.code())));
        let consumer = start();
        sleep(20 * SECOND).await;
        consumer.close().await.unwrap();
        sleep(20 * SECOND).await;
        assert_eq!(cluster.committed("g", "t", 0), Some(1));
    });
}

#[test]
fn a_refused_renewal_is_no_trouble() {
    script(async |_, cx| {
        let client = cx.client();
        write(&client, "t", 0..1).await;
        let mut member = client.consumer().group("g").subscribe(["t"]).unwrap();
        read(&mut member, 1).await;
        member.control().commit().await.unwrap();
        let onlooker = cx.client().consumer().group("g").commit_interval(None);
        let onlooker = onlooker.assign([("t", 0)]).unwrap();
        sleep(600 * SECOND).await;
        let trouble = onlooker.control().health().trouble;
        assert!(trouble.is_none(), "{trouble:?}");
    });
}
