//! What the application is given and told when it retries, drops, steers, stalls or lags.

mod handlers;
mod retries;

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use ottla::{
    Client, Compression, ConsumerBuilder, ErrorKind, Event, GroupProtocol, Position, Record,
};
use ottla_testkit::Api;
use ottla_wire::messages::FetchRequest;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, within};
use tokio::time::{sleep, timeout};

use crate::consuming::{batch, partition};
use crate::{SECOND, script, script_both};

#[test]
fn a_commit_after_a_compaction_gap_has_the_epoch_of_the_record_after_it() {
    script(async |cluster, cx| {
        // Offsets 0 and 1 are of the first epoch, and 2 and 3 of the second. Only 3 survives.
        cluster.append_batch("t", 0, &batch(&[0, 1], |_| {}));
        let mut consumer = cx.client().consumer().group("g").assign([partition()]).unwrap();
        read(&mut consumer, 1).await;
        consumer.close().await.unwrap();
        cluster.move_leader("t", 0, 2);
        cluster.append_batch("t", 0, &batch(&[2], |_| {}));
        cluster.append_batch("t", 0, &batch(&[3], |_| {}));
        let (builder, tap) = cx.tapped();
        tap.rewrite_answers::<FetchRequest>(|response| {
            for data in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
                if let Some(log) = data.records.as_mut().filter(|log| !log.is_empty()) {
                    *log = log.slice(log.len() - batch(&[3], |_| {}).len()..);
                }
            }
        });
        let client = builder.build().unwrap();
        for _ in 0..2 {
            let mut consumer = client.consumer().group("g").assign([partition()]).unwrap();
            assert_eq!(next(&mut consumer).await.offset(), 3);
            consumer.close().await.unwrap();
            assert_eq!(cluster.committed("g", "t", 0), Some(3));
        }
    });
}

#[test]
fn a_truncation_that_takes_only_a_marker_loses_no_position() {
    script(async |cluster, cx| {
        let builder = cx.client().producer().transactional_id("x");
        let mut producer = builder.build_transactional().await.unwrap();
        write(&cx.client(), "t", 0..1).await;
        let transaction = producer.begin().await.unwrap();
        transaction.send(numbered("t", 1)).await.unwrap().await.unwrap();
        transaction.abort().await.unwrap();

        let mut consumer = cx.client().consumer().group("g").assign([partition()]).unwrap();
        assert_eq!(read(&mut consumer, 1).await, [0]);
        assert!(timeout(SECOND, consumer.recv()).await.is_err());
        assert_eq!(consumer.control().position(&partition()), Some(3));
        cluster.truncate("t", 0, 1);
        write(&cx.client(), "t", 100..104).await;
        assert_eq!(read(&mut consumer, 4).await, [100, 101, 102, 103]);
    });
}

#[test]
fn caught_up_is_not_said_of_partitions_that_were_assigned_before_the_latest_call() {
    script(async |cluster, cx| {
        cluster.create_topic("u", 1);
        write(&cx.client(), "u", 0..1).await;
        let mut consumer = cx.client().consumer().assign([partition()]).unwrap();
        while !matches!(consumer.recv_event().await, Ok(Some(Event::PartitionCaughtUp { .. }))) {}
        consumer.control().assign([partition(), ("u", 0).into()]).unwrap();
        loop {
            match within("a batch", consumer.recv_event()).await.unwrap().unwrap() {
                Event::Batch(_) => break,
                event => assert!(!matches!(event, Event::CaughtUp)),
            }
        }
    });
}

async fn fenced_consumer(cx: &Context) -> ottla::Consumer {
    let start = || {
        let builder = cx.client().consumer().group("g").group_protocol(GroupProtocol::Classic);
        builder.instance_id("a").subscribe(["t"]).unwrap()
    };
    let older = start();
    let control = older.control();
    eventually("the partition", || async { control.assignment().pop() }).await;
    let _newer = start();
    eventually("the fence", || async { control.assignment().is_empty().then_some(()) }).await;
    older
}

#[test]
fn a_stream_ends_after_a_final_error() {
    script(async |_, cx| {
        let items: Vec<_> = fenced_consumer(cx).await.take(3).collect().await;
        assert!(matches!(&items[..], [Err(error)] if error.kind() == ErrorKind::Fenced));
        let items: Vec<_> = fenced_consumer(cx).await.into_partitions().take(3).collect().await;
        assert!(matches!(&items[..], [Err(error)] if error.kind() == ErrorKind::Fenced));
    });
}

/// Calls `receive` in a loop, and checks that another task gets to run meanwhile.
async fn assert_yields(what: &str, mut receive: impl AsyncFnMut()) {
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        receive().await;
    }
    assert!(other.is_finished(), "{what} never yields");
}

#[test]
fn every_receive_yields_even_if_it_has_nothing_to_wait_for() {
    script(async |_, cx| {
        let stopped = cx.client().consumer().assign([partition()]).unwrap();
        stopped.control().stop();
        for mut consumer in [fenced_consumer(cx).await, stopped] {
            assert_yields("recv", async || drop(consumer.recv().await)).await;
            assert_yields("recv_batch", async || drop(consumer.recv_batch().await)).await;
            assert_yields("recv_event", async || drop(consumer.recv_event().await)).await;
            let mut streams = consumer.into_partitions();
            assert_yields("the wait for a stream", async || drop(streams.recv().await)).await;
        }
        let mut streams = cx.client().consumer().assign([partition()]).unwrap().into_partitions();
        let mut stream = streams.recv().await.unwrap().unwrap();
        streams.control().stop();
        assert_yields("a stream's recv", async || drop(stream.recv().await)).await;
        assert_yields("a stream's recv_batch", async || drop(stream.recv_batch().await)).await;
    });
}

#[test]
fn work_that_outlasts_the_stall_timeout_fails_the_next_receive_and_the_close() {
    script_both(async |cluster, cx| {
        write(&cx.client(), "t", 0..2).await;
        let builder = cx.client().consumer().group("g").stall_timeout(SECOND);
        let mut consumer = builder.subscribe(["t"]).unwrap();
        let work_slowly = async |consumer: &mut ottla::Consumer| {
            let message = next(consumer).await;
            assert_eq!(message.offset(), 0);
            sleep(3 * SECOND).await;
            message.ack();
        };
        work_slowly(&mut consumer).await;
        let error = consumer.recv().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Stalled);
        assert!(error.to_string().contains("stall_timeout"), "{error}");
        work_slowly(&mut consumer).await;
        assert_eq!(consumer.close().await.unwrap_err().kind(), ErrorKind::Stalled);
        assert_eq!(cluster.committed("g", "t", 0).unwrap_or(0), 0);
    });
}

#[test]
fn a_stall_that_wastes_no_work_is_no_error() {
    script_both(async |_, cx| {
        write(&cx.client(), "t", 0..3).await;
        let builder = cx.client().consumer().group("g").stall_timeout(SECOND);
        let mut consumer = builder.subscribe(["t"]).unwrap();
        for expected in 0..2 {
            assert_eq!(read(&mut consumer, 1).await, [expected]);
            sleep(3 * SECOND).await;
            assert_eq!(consumer.control().assignment(), []);
        }
        consumer.close().await.unwrap();
    });
}

#[test]
fn the_lag_follows_the_log_while_nothing_is_fetched() {
    script(async |cluster, cx| {
        let client = cx.client();
        write(&client, "t", 0..10).await;
        let mut consumer = client.consumer().group("g").buffer_size(1).subscribe(["t"]).unwrap();
        read(&mut consumer, 2).await;
        let _hanging = next(&mut consumer).await;
        write(&client, "t", 10..50).await;
        let key = ("g".to_owned(), partition());
        eventually("the lag", || async { (client.metrics().lag[&key] == 47).then_some(()) }).await;
        assert_eq!(consumer.control().lag(&partition()), Some(47));
        assert_eq!(client.metrics().committed_lag[&key], 48);

        let before = cluster.requests_seen(Api::ListOffsets);
        sleep(60 * SECOND).await;
        assert!(cluster.requests_seen(Api::ListOffsets) - before <= 12);
    });
}

#[test]
fn a_consumer_that_is_fetching_does_not_ask_where_the_log_ends() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..1).await;
        let mut consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        read(&mut consumer, 1).await;
        let before = cluster.requests_seen(Api::ListOffsets);
        assert!(timeout(60 * SECOND, consumer.recv()).await.is_err());
        assert_eq!(cluster.requests_seen(Api::ListOffsets), before);
    });
}

#[test]
fn a_partition_that_is_paused_while_it_is_decoded_holds_no_other_up() {
    script(async |cluster, cx| {
        cluster.create_topic("u", 1);
        let mut state = 1_u64;
        let noise = Vec::from_iter((0..900_000).map(|_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 60) as u8
        }));
        let producer = cx.client().producer().compression(Compression::Gzip).build().unwrap();
        producer.send(Record::new("t").value(noise)).await.unwrap().await.unwrap();

        // A deterministic client would decode in place, and leave nothing to cancel.
        let client = Client::builder(cx.seeds()).dialer(cluster.clone()).build().unwrap();
        let builder = client.consumer().buffer_size(256 << 10);
        let mut consumer = builder.assign([("t", 0), ("u", 0)]).unwrap();
        sleep(10 * SECOND).await;
        assert!(consumer.recv().now_or_never().is_none());
        consumer.control().pause(&partition()).unwrap();
        sleep(SECOND).await;
        write(&cx.client(), "u", 0..1).await;
        // Any timer of the driver's would hide a lost wake-up in the end.
        assert_eq!(timeout(SECOND, read(&mut consumer, 1)).await.unwrap(), [0]);
        consumer.control().resume(&partition()).unwrap();
        assert_eq!(next(&mut consumer).await.value().unwrap().len(), 900_000);
    });
}

#[test]
fn an_extreme_setting_is_refused_or_works() {
    type Setter<T> = fn(ConsumerBuilder, T) -> ConsumerBuilder;
    let durations: [Setter<Duration>; 8] = [
        ConsumerBuilder::revoke_timeout,
        ConsumerBuilder::rebalance_timeout,
        ConsumerBuilder::session_timeout,
        ConsumerBuilder::heartbeat_interval,
        ConsumerBuilder::close_timeout,
        ConsumerBuilder::fetch_max_wait,
        |builder, time| builder.stall_timeout(time),
        |builder, time| builder.commit_interval(time),
    ];
    let sizes: [Setter<usize>; 5] = [
        ConsumerBuilder::buffer_size,
        ConsumerBuilder::fetch_min_bytes,
        ConsumerBuilder::fetch_max_bytes,
        ConsumerBuilder::partition_max_bytes,
        ConsumerBuilder::max_decompressed_size,
    ];
    script(async |_, cx| {
        write(&cx.client(), "t", 0..2).await;
        for has_group in [false, true] {
            let base = || {
                let builder = cx.client().consumer();
                if has_group { builder.group(cx.name()) } else { builder }
            };
            let mut builders = Vec::new();
            for time in
                [Duration::ZERO, Duration::from_nanos(1), 24 * 86_400 * SECOND, Duration::MAX]
            {
                builders.extend(durations.map(|set| set(base(), time)));
            }
            for size in [0, 1, 1 << 30, usize::MAX] {
                builders.extend(sizes.map(|set| set(base(), size)));
            }
            for builder in builders {
                println!("{builder:?}");
                match builder.subscribe(["t"]) {
                    Ok(mut consumer) => {
                        assert_eq!(read(&mut consumer, 1).await, [0]);
                        next(&mut consumer).await.retry_after(Duration::MAX);
                        within("the close", consumer.close()).await.unwrap();
                    }
                    Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidInput),
                }
            }
        }
    });
}

#[test]
fn extreme_offsets_and_delays_break_nothing() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..2).await;
        let mut consumer = cx.client().consumer().group("g").assign([partition()]).unwrap();
        let control = consumer.control();
        next(&mut consumer).await.retry_after(Duration::ZERO);
        next(&mut consumer).await.retry_after(Duration::MAX);
        assert!(timeout(60 * SECOND, consumer.recv()).await.is_err());
        for offset in [i64::MIN, i64::MAX] {
            control.ack_through(&partition(), offset).unwrap();
        }
        control.seek(&partition(), Position::Offset(i64::MAX)).await.unwrap();
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::PositionLost);
        assert_eq!(control.lag(&partition()), Some(0));
        control.seek(&partition(), Position::Timestamp(i64::MAX)).await.unwrap();
        assert_eq!(control.position(&partition()), Some(2));
        control.seek(&partition(), Position::FromEnd(u64::MAX)).await.unwrap();
        assert_eq!(read(&mut consumer, 2).await, [0, 1]);
    });
}
