//! Seeks and retries, and what they mean for commits, fetches and stalls.

use ottla::{ErrorKind, Position, ProcessOptions};
use ottla_testkit::Cluster;
use protocol_tests::workload::*;
use tokio::time::{Instant, sleep, timeout};

use super::{receipts, t0, transactional};
use crate::{SECOND, script, script_both, script_on};

#[test]
fn a_seek_back_before_the_first_transaction_commits_is_not_overwritten() {
    script(async |cluster, cx| {
        let client = cx.client();
        write(&client, "t", 0..20).await;
        let mut consumer = client.consumer().group("g").assign([("t", 0)]).unwrap();
        let mut producer = transactional(&client).await;
        consumer.control().seek(&t0(), Position::Offset(10)).await.unwrap();
        let mut transaction = producer.begin().await.unwrap();
        transaction.ack(receipts(&mut consumer, 1).await);
        transaction.abort().await.unwrap();
        consumer.control().seek(&t0(), Position::Offset(0)).await.unwrap();
        consumer.close().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0).unwrap_or(0), 0);
    });
}

#[test]
fn a_seek_is_prompt_while_another_partition_waits_for_a_retry() {
    script_on(Cluster::builder().brokers(1), async |cluster, cx| {
        cluster.create_topic("u", 1);
        let client = cx.client();
        write(&client, "t", 0..1).await;
        write(&client, "u", 0..1).await;
        let mut consumer = client.consumer().group("g").assign([("t", 0), ("u", 0)]).unwrap();
        let mut kept = None;
        for _ in 0..2 {
            let message = next(&mut consumer).await;
            if message.topic() == "u" {
                kept = Some(message.into_receipt());
            } else {
                message.ack();
            }
        }
        // This receive lets the records go, so the retry has to fetch again.
        assert!(timeout(SECOND, consumer.recv()).await.is_err());
        kept.unwrap().retry_after(600 * SECOND);
        for _ in 0..3 {
            sleep(19 * SECOND).await;
            let began = Instant::now();
            consumer.control().seek(&t0(), Position::Offset(0)).await.unwrap();
            read(&mut consumer, 1).await;
            assert!(began.elapsed() < SECOND, "{:?}", began.elapsed());
        }
    });
}

#[test]
fn a_member_that_has_answered_everything_has_not_stalled() {
    script(async |_, cx| {
        let client = cx.client();
        write(&client, "t", 0..1).await;
        let builder = client.consumer().group("g").stall_timeout(10 * SECOND);
        let mut member = builder.subscribe(["t"]).unwrap();
        read(&mut member, 1).await;
        sleep(30 * SECOND).await;
        assert_eq!(member.control().assignment(), [t0()]);
    });
}

#[test]
fn process_stalls_though_a_seek_drops_records() {
    script_both(async |_, cx| {
        let client = cx.client();
        write(&client, "t", 0..300).await;
        let builder = client.consumer().group("g").stall_timeout(5 * SECOND);
        let consumer = builder.subscribe(["t"]).unwrap();
        let control = consumer.control();
        let run = consumer.process(ProcessOptions::new(4), |_| std::future::pending());
        let steer = async {
            sleep(4 * SECOND).await;
            control.seek(&t0(), Position::Latest).await.unwrap();
            write(&client, "t", 0..3).await;
        };
        let (result, ()) = tokio::join!(timeout(200 * SECOND, run), steer);
        assert_eq!(result.unwrap().unwrap_err().kind(), ErrorKind::Stalled);
    });
}
