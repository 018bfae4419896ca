//! The locks of a share group, under slow work and faults.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla::{Order, ProcessOptions, Record};
use ottla_testkit::{Api, Effect, Fault};
use ottla_wire::messages::ShareFetchRequest;
use parking_lot::Mutex;
use protocol_tests::Context;
use protocol_tests::workload::*;
use tokio::time::{sleep, timeout};

use crate::{SECOND, script, spread};

/// Runs `process` until the queue is empty. Gives the records never handled, and the handler's calls.
async fn drain(
    cx: &Context,
    count: u64,
    options: ProcessOptions,
    renew: Option<Duration>,
    work: impl Fn(u64) -> Duration + Send + Sync + 'static,
) -> (Vec<u64>, usize) {
    let (client, group) = (cx.client(), cx.share_group().await);
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let builder = client.share_consumer().group(&group);
    let builder = match renew {
        Some(limit) => builder.renew_locks(limit),
        None => builder,
    };
    let stop = async {
        let mut before = usize::MAX;
        while std::mem::replace(&mut before, calls.lock().len()) != before {
            sleep(200 * SECOND).await;
        }
    };
    let outcome = builder
        .subscribe(["t"])
        .unwrap()
        .process_until(options, stop, move |job| {
            let number = number(job.value());
            seen.lock().push(number);
            let time = work(number);
            async move {
                sleep(time).await;
                Ok(())
            }
        })
        .await;
    outcome.unwrap();
    let calls = calls.lock();
    let unseen: Vec<_> = (0..count).filter(|number| !calls.contains(number)).collect();
    (unseen, calls.len())
}

#[test]
fn process_with_a_hot_key_handles_each_record_once() {
    script(async |_, cx| {
        let producer = cx.client().producer().build().unwrap();
        for number in 0..200 {
            producer
                .send(Record::new("t").key("k").value(number.to_string()))
                .await
                .unwrap()
                .await
                .unwrap();
        }
        let outcome = drain(cx, 200, ProcessOptions::new(16), None, |_| 2 * SECOND).await;
        assert_eq!(outcome, (vec![], 200));
    });
}

#[test]
fn process_per_partition_discards_nothing_unseen() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..300).await;
        let options = ProcessOptions::new(64).order(Order::PerPartition);
        assert_eq!(drain(cx, 300, options, None, |_| SECOND).await, (vec![], 300));
    });
}

#[test]
fn process_on_three_brokers_discards_nothing_unseen() {
    script(async |cluster, cx| {
        spread(cluster);
        write(&cx.client(), "t", 0..120).await;
        let options = ProcessOptions::new(4).order(Order::Unordered);
        assert_eq!(drain(cx, 120, options, None, |_| 15 * SECOND).await, (vec![], 120));
    });
}

#[test]
fn process_that_slows_down_discards_nothing_unseen() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..1500).await;
        let options = ProcessOptions::new(4).order(Order::Unordered);
        let work = |number| if number < 1000 { SECOND / 1000 } else { 5 * SECOND };
        assert_eq!(drain(cx, 1500, options, None, work).await.0, [0; 0]);
    });
}

#[test]
fn process_in_order_handles_each_record_once() {
    script(async |cluster, cx| {
        spread(cluster);
        write(&cx.client(), "t", 0..120).await;
        let options = ProcessOptions::new(4).order(Order::PerPartition);
        assert_eq!(
            drain(cx, 120, options, Some(600 * SECOND), |_| 15 * SECOND).await,
            (vec![], 120)
        );
    });
}

#[test]
fn a_renewal_does_not_wait_behind_a_long_fetch() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..1).await;
        let builder = cx.client().share_consumer().group(cx.share_group().await);
        let mut consumer =
            builder.renew_locks(600 * SECOND).fetch_max_wait(15 * SECOND).subscribe(["t"]).unwrap();
        let held = consumer.recv().await.unwrap();
        sleep(10 * SECOND).await;
        let again = timeout(120 * SECOND, consumer.recv()).await;
        assert!(again.is_err(), "{again:?}");
        held.ack();
        consumer.flush().await.unwrap();
    });
}

#[test]
fn a_leader_that_returns_does_not_spoil_new_locks() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..2).await;
        let builder = cx.client().share_consumer().group(cx.share_group().await);
        let mut consumer = builder.renew_locks(600 * SECOND).subscribe(["t"]).unwrap();
        let (old, other) = (consumer.recv().await.unwrap(), consumer.recv().await.unwrap());
        cluster.move_leader("t", 0, 2);
        // The new leader delivers them again.
        consumer.recv().await.unwrap().ack();
        consumer.recv().await.unwrap().ack();
        consumer.flush().await.unwrap();
        cluster.move_leader("t", 0, 1);
        write(&cx.client(), "t", 2..3).await;
        let new = consumer.recv().await.unwrap();
        assert_eq!(new.offset(), 2);
        let again = timeout(120 * SECOND, consumer.recv()).await;
        assert!(again.is_err(), "{again:?}");
        drop((old, other));
    });
}

#[test]
fn renewing_an_answered_record_spoils_no_other_lock() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..2).await;
        let builder = cx.client().share_consumer().group(cx.share_group().await);
        let consumer = builder.renew_locks(600 * SECOND).subscribe(["t"]).unwrap();
        let calls = Arc::new(Mutex::new(Vec::new()));
        let seen = calls.clone();
        let outcome = consumer
            .process_until(ProcessOptions::new(4), sleep(100 * SECOND), move |job| {
                seen.lock().push(job.offset());
                async move {
                    if job.offset() == 0 {
                        // A keep-alive task that outlives its handler.
                        tokio::spawn(async move {
                            sleep(SECOND * 27 / 2).await;
                            assert!(job.renew().await.is_err());
                        });
                    } else {
                        sleep(60 * SECOND).await;
                    }
                    Ok(())
                }
            })
            .await;
        assert_eq!(*calls.lock(), [0, 1], "{outcome:?}");
    });
}

fn crc32(bytes: &[u8]) -> u32 {
    let step = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
    !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), step))
}

fn old_message(offset: i64, value: &[u8]) -> Vec<u8> {
    let content = [
        &[1, 0][..],
        &1000i64.to_be_bytes(),
        &(-1i32).to_be_bytes(),
        &(value.len() as i32).to_be_bytes(),
        value,
    ]
    .concat();
    [
        &offset.to_be_bytes()[..],
        &(content.len() as i32 + 4).to_be_bytes(),
        &crc32(&content).to_be_bytes(),
        &content,
    ]
    .concat()
}

#[test]
fn a_share_fetch_of_old_messages_is_read_whole() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..500).await;
        let (client, tap) = cx.tapped();
        tap.rewrite_answers::<ShareFetchRequest>(|response| {
            for data in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
                let offsets = data
                    .acquired_records
                    .iter()
                    .flat_map(|range| range.first_offset..=range.last_offset);
                data.records = Some(
                    offsets
                        .flat_map(|offset| old_message(offset, &[b'x'; 8000]))
                        .collect::<Vec<u8>>()
                        .into(),
                );
            }
        });
        let builder = client.build().unwrap().share_consumer().group(cx.share_group().await);
        let mut consumer = builder.subscribe(["t"]).unwrap();
        let mut counts = BTreeMap::<u32, u32>::new();
        while let Ok(job) = timeout(100 * SECOND, consumer.recv()).await {
            let job = job.unwrap();
            *counts.entry(job.delivery_count()).or_default() += 1;
            job.ack();
        }
        assert_eq!(counts, [(1, 500)].into(), "records by delivery count");
    });
}

#[test]
fn renewals_outlast_passing_errors_and_end_with_a_close() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..3).await;
        let builder = cx.client().share_consumer().group(cx.share_group().await);
        let mut consumer = builder.renew_locks(600 * SECOND).subscribe(["t"]).unwrap();
        let (a, b) = (consumer.recv().await.unwrap(), consumer.recv().await.unwrap());
        cluster.inject(Fault::new(Api::ShareAcknowledge, Effect::Error(7)).times(4));
        sleep(100 * SECOND).await;
        a.renew().await.unwrap();
        a.ack();
        consumer.flush().await.unwrap();
        assert!(cluster.requests_seen(Api::ShareAcknowledge) < 30);
        cluster.inject(Fault::new(Api::ShareAcknowledge, Effect::DelayAnswer(2 * SECOND)));
        let close = async {
            sleep(SECOND).await;
            consumer.close().await
        };
        let (_, closed) =
            timeout(10 * SECOND, async { tokio::join!(b.renew(), close) }).await.unwrap();
        closed.unwrap();
        assert!(b.renew().await.is_err());
    });
}

#[test]
fn process_goes_on_after_a_lock_that_cannot_be_renewed() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..20).await;
        let work = drain(cx, 20, ProcessOptions::new(4), Some(600 * SECOND), |_| 50 * SECOND);
        let faults = async {
            sleep(20 * SECOND).await;
            cluster.cut_connections(1);
            sleep(60 * SECOND).await;
            cluster.move_leader("t", 0, 2);
        };
        assert_eq!(tokio::join!(work, faults).0.0, [0; 0]);
    });
}
