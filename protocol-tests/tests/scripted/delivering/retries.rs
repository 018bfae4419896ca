//! Going back: after `retry_after`, and after a message or a stream was dropped.

use std::collections::VecDeque;
use std::time::Duration;

use ottla::{Client, ErrorKind, Record};
use ottla_testkit::Api;
use protocol_tests::workload::*;
use protocol_tests::{Context, within};
use tokio::time::{Instant, sleep, timeout};

use crate::consuming::{batch, partition};
use crate::{SECOND, script};

const RECORDS: i64 = 3000;
const VALUE: [u8; 4000] = [7; 4000];
const BACKLOG: u64 = RECORDS as u64 * VALUE.len() as u64;

async fn write_backlog(cx: &Context, topic: &str) {
    let producer = cx.client().producer().batch_size(50_000).build().unwrap();
    for _ in 0..RECORDS {
        producer.send(Record::new(topic).value(&VALUE)).await.unwrap();
    }
    producer.close().await.unwrap();
}

#[track_caller]
fn assert_fetched_less_than(client: &Client, bytes: u64) {
    let fetched = client.metrics().bytes_read;
    assert!(fetched < bytes, "fetched {fetched} bytes for a backlog of {BACKLOG}");
}

#[test]
fn a_message_that_is_retried_or_dropped_comes_again_from_the_buffer() {
    for delay in [None, Some(Duration::ZERO), Some(30 * SECOND)] {
        script(async |cluster, cx| {
            write_backlog(cx, "t").await;
            cluster.create_topic("idle", 1);
            let client = cx.client();
            let builder = client.consumer().group("g").buffer_size(4 << 20);
            let mut consumer = builder.subscribe(["t", "idle"]).unwrap();
            for offset in 0..RECORDS {
                if offset % 100 == 50 {
                    let message = next(&mut consumer).await;
                    if let Some(delay) = delay {
                        message.retry_after(delay);
                    } else {
                        drop(message);
                        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Abandoned);
                    }
                }
                let message = next(&mut consumer).await;
                assert_eq!(message.offset(), offset);
                message.ack();
            }
            assert_fetched_less_than(&client, BACKLOG * 11 / 10);
        });
    }
}

#[test]
fn a_batch_that_is_retried_is_not_fetched_again() {
    script(async |_, cx| {
        write_backlog(cx, "t").await;
        let client = cx.client();
        let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
        let mut expected = 0;
        while expected < RECORDS {
            consumer.recv_batch().await.unwrap().unwrap().retry_after(SECOND / 100);
            for message in consumer.recv_batch().await.unwrap().unwrap().into_messages() {
                assert_eq!(message.offset(), expected);
                expected += 1;
                message.ack();
            }
        }
        assert_fetched_less_than(&client, BACKLOG * 11 / 10);
    });
}

#[test]
fn a_receipt_that_is_retried_late_fetches_only_what_was_let_go() {
    for buffer_size in [1, 4 << 20, 24 << 20] {
        script(async |cluster, cx| {
            write_backlog(cx, "t").await;
            let client = cx.client();
            let builder = client.consumer().group("g").buffer_size(buffer_size);
            let mut consumer = builder.subscribe(["t"]).unwrap();
            let (mut expected, mut retry_at, mut delivered) = (0, 100, 0);
            let mut receipts = VecDeque::new();
            while expected < RECORDS {
                let message = next(&mut consumer).await;
                assert_eq!(message.offset(), expected);
                receipts.push_back((expected, message.into_receipt()));
                expected += 1;
                delivered += VALUE.len() as u64;
                if receipts.len() > 200 {
                    let (offset, receipt) = receipts.pop_front().unwrap();
                    if offset == retry_at {
                        receipt.retry_after(SECOND / 100);
                        receipts.clear();
                        (expected, retry_at) = (offset, offset + 300);
                    } else {
                        receipt.ack();
                    }
                }
            }
            assert_fetched_less_than(&client, delivered * 3 / 2);
            receipts.into_iter().for_each(|(_, receipt)| receipt.ack());
            consumer.close().await.unwrap();
            assert_eq!(cluster.committed("g", "t", 0), Some(RECORDS));
        });
    }
}

#[test]
fn records_come_in_order_from_wherever_a_retry_goes_back_to() {
    for seed in 0..20_u64 {
        script(async |cluster, cx| {
            for first in (0..600).step_by(3) {
                cluster.append_batch("t", 0, &batch(&[first, first + 1, first + 2], |_| {}));
            }
            let mut state = seed;
            let mut below = |limit: usize| {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (state >> 33) as usize % limit
            };
            // Small fetches make many chunks, of which some are still held and some are let go.
            let builder = cx.client().consumer().group("g").partition_max_bytes(100 + below(400));
            let builder = builder.buffer_size([2000, 20_000, 1 << 20][below(3)]);
            let mut consumer = builder.assign([partition()]).unwrap();
            let mut unanswered = VecDeque::new();
            let mut expected = 0;
            while expected < 600 {
                let mut message = next(&mut consumer).await;
                assert_eq!(message.offset(), expected, "seed {seed}");
                let receipt = message.take_receipt();
                unanswered.push_back((expected, receipt, (below(3) == 0).then_some(message)));
                expected += 1;
                while below(15) == 0 && !unanswered.is_empty() {
                    let back = 1 + below(unanswered.len().min(12));
                    let mut later = unanswered.split_off(unanswered.len() - back);
                    let (offset, receipt, _message) = later.pop_front().unwrap();
                    receipt.retry_after(Duration::from_millis(below(3) as u64));
                    expected = offset;
                    sleep(Duration::from_millis(below(4) as u64)).await;
                }
                if unanswered.len() > 40 {
                    unanswered.pop_front().unwrap().1.ack();
                }
            }
            for (_, receipt, _) in unanswered {
                receipt.ack();
            }
            consumer.close().await.unwrap();
            assert_eq!(cluster.committed("g", "t", 0), Some(600), "seed {seed}");
        });
    }
}

#[test]
fn a_record_that_is_retried_for_ever_costs_no_more_requests_than_idling() {
    script(async |cluster, cx| {
        cluster.create_topic("t", 4);
        cluster.append_batch("t", 0, &batch(&[0], |_| {}));
        let builder = cx.client().consumer().group("g");
        let mut consumer = builder.assign([("t", 0), ("t", 3)]).unwrap();
        for _ in 0..30 {
            let message = next(&mut consumer).await;
            sleep(SECOND / 10).await;
            message.retry_after(2 * SECOND);
        }
        let fetches = cluster.requests_seen(Api::Fetch);
        assert!(fetches < 25, "{fetches} fetches in a minute");
    });
}

#[test]
fn a_partition_that_waits_for_a_retry_holds_no_other_up() {
    // The waiting partition takes the whole buffer, or many times that with one batch.
    for (buffer_size, delay) in
        [(1 << 20, 3600 * SECOND), (1000, 3600 * SECOND), (1000, SECOND / 10)]
    {
        script(async |cluster, cx| {
            write_backlog(cx, "t").await;
            cluster.create_topic("u", 1);
            let client = cx.client();
            let builder = client.consumer().group("g").buffer_size(buffer_size);
            let mut consumer = builder.subscribe(["t", "u"]).unwrap();
            let first = next(&mut consumer).await;
            sleep(SECOND).await;
            first.retry_after(delay);
            write_backlog(cx, "u").await;
            let mut expected = 0;
            within("the other partition", async {
                while expected < RECORDS {
                    let message = next(&mut consumer).await;
                    let used = client.metrics().consumer_buffer_bytes;
                    assert!(used < 2 * buffer_size + buffer_size.max(200_000), "{used}");
                    if message.topic() == "t" {
                        message.retry_after(delay);
                    } else {
                        assert_eq!(message.offset(), expected);
                        expected += 1;
                        message.ack();
                    }
                }
            })
            .await;
        });
    }
}

#[test]
fn buffered_records_that_a_truncation_took_are_not_delivered_after_a_retry() {
    script(async |cluster, cx| {
        let client = cx.client();
        write(&client, "t", 0..5).await;
        let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
        let receipt = consumer.recv_batch().await.unwrap().unwrap().into_receipt();
        write(&client, "t", 5..10).await;
        sleep(SECOND).await;
        receipt.retry_after(10 * SECOND);
        cluster.truncate("t", 0, 5);
        write(&client, "t", 100..102).await;
        assert_eq!(read(&mut consumer, 7).await, [0, 1, 2, 3, 4, 100, 101]);
    });
}

#[test]
fn a_message_that_is_dropped_each_time_backs_off_and_shows_in_health() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..3).await;
        let mut consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        let control = consumer.control();
        read(&mut consumer, 1).await;
        let began = Instant::now();
        for _ in 0..20 {
            drop(next(&mut consumer).await);
            assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Abandoned);
        }
        assert!((8 * SECOND..20 * SECOND).contains(&began.elapsed()), "{:?}", began.elapsed());
        let trouble = control.health().trouble.unwrap();
        assert_eq!(
            (trouble.kind(), trouble.partition()),
            (ErrorKind::Abandoned, Some(&partition()))
        );
        assert!(trouble.to_string().contains("offset 1 of t-0"), "{trouble}");

        assert_eq!(read(&mut consumer, 1).await, [1]);
        assert!(control.health().trouble.is_none());
        drop(next(&mut consumer).await);
        consumer.recv().await.unwrap_err();
        assert_eq!(timeout(SECOND / 100, read(&mut consumer, 1)).await.unwrap(), [2]);
    });
}

#[test]
fn a_stream_that_is_dropped_each_time_backs_off() {
    script(async |_, cx| {
        let mut streams = cx.client().consumer().assign([partition()]).unwrap().into_partitions();
        let began = Instant::now();
        for _ in 0..20 {
            drop(within("a stream", streams.recv()).await.unwrap());
            assert_eq!(streams.recv().await.unwrap_err().kind(), ErrorKind::Abandoned);
        }
        assert!((8 * SECOND..20 * SECOND).contains(&began.elapsed()), "{:?}", began.elapsed());
    });
}
