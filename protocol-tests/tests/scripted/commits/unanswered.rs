//! Commits that get no response, and may still arrive.

use ottla_testkit::{Api, Effect, Fault};
use protocol_tests::workload::*;
use tokio::time::{Instant, sleep};

use super::{by_name, receipts, t0, transactional};
use crate::{SECOND, script, script_both};

#[test]
fn a_late_renewal_does_not_move_the_commit_back_for_good() {
    script(async |cluster, cx| {
        let client = cx.builder(cx.seeds()).request_timeout(2 * SECOND).build().unwrap();
        write(&client, "t", 0..11).await;
        let start = || client.consumer().group("g").assign([("t", 0)]).unwrap();
        let mut consumer = start();
        read(&mut consumer, 1).await;
        consumer.close().await.unwrap();
        cluster.inject(Fault::new(Api::OffsetCommit, Effect::Delay(25 * SECOND)));
        let mut consumer = start();
        read(&mut consumer, 10).await;
        consumer.control().commit().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0), Some(11));
        sleep(40 * SECOND).await;
        assert_eq!(cluster.committed("g", "t", 0), Some(11));
    });
}

#[test]
fn closing_commits_again_after_a_commit_that_came_late() {
    script(async |cluster, cx| {
        let client = cx.builder(cx.seeds()).request_timeout(2 * SECOND).build().unwrap();
        write(&client, "t", 0..2).await;
        let mut consumer = client.consumer().group("g").assign([("t", 0)]).unwrap();
        cluster.inject(Fault::new(Api::OffsetCommit, Effect::Delay(10 * SECOND)));
        for _ in 0..2 {
            read(&mut consumer, 1).await;
            consumer.control().commit().await.unwrap();
        }
        sleep(15 * SECOND).await;
        assert_eq!(cluster.committed("g", "t", 0), Some(1));
        consumer.close().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0), Some(2));
    });
}

#[test]
fn an_assignment_that_comes_back_remembers_a_commit_in_doubt() {
    script(async |cluster, cx| {
        cluster.create_topic("u", 1);
        let client = cx.builder(cx.seeds()).request_timeout(2 * SECOND).build().unwrap();
        let mut consumer = client.consumer().group("g").assign([("t", 0)]).unwrap();
        let mut producer = transactional(&client).await;
        cluster.inject(Fault::new(Api::OffsetCommit, Effect::Delay(25 * SECOND)));
        while cluster.requests_seen(Api::OffsetCommit) < 2 {
            sleep(SECOND).await;
        }
        consumer.control().assign([("u", 0)]).unwrap();
        consumer.control().assign([("t", 0)]).unwrap();
        write(&client, "t", 0..10).await;
        let mut transaction = producer.begin().await.unwrap();
        transaction.ack(receipts(&mut consumer, 10).await);
        transaction.commit().await.unwrap();
        sleep(40 * SECOND).await;
        assert_eq!(cluster.committed("g", "t", 0), Some(10));
    });
}

#[test]
fn a_transaction_is_not_held_up_by_a_commit_that_was_never_sent() {
    script(async |cluster, cx| {
        let client = by_name(cx);
        write(&client, "t", 0..10).await;
        let mut consumer = client.consumer().group("g").assign([("t", 0)]).unwrap();
        let mut producer = transactional(&client).await;
        let receipt = receipts(&mut consumer, 10).await;
        consumer.control().pause(&t0()).unwrap();
        cluster.inject(Fault::new(Api::Metadata, Effect::Disconnect));
        consumer.control().commit().await.unwrap();
        let mut transaction = producer.begin().await.unwrap();
        transaction.ack(receipt);
        let began = Instant::now();
        transaction.commit().await.unwrap();
        assert!(began.elapsed() < 5 * SECOND, "{:?}", began.elapsed());
    });
}

#[test]
fn an_old_lost_answer_does_not_cost_the_first_transaction_a_rebalance() {
    script_both(async |cluster, cx| {
        let client = cx.client();
        cluster.inject(Fault::new(Api::OffsetCommit, Effect::LoseAnswer));
        let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
        sleep(600 * SECOND).await;
        write(&client, "t", 0..10).await;
        let mut producer = transactional(&client).await;
        let mut transaction = producer.begin().await.unwrap();
        transaction.ack(receipts(&mut consumer, 10).await);
        transaction.commit().await.unwrap();
    });
}
