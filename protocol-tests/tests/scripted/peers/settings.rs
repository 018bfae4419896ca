//! The settings of groups and share groups at their extremes. Each is refused, or works.

use std::time::Duration;

use ottla::{ConsumerBuilder, ErrorKind, ShareConsumerBuilder};
use protocol_tests::within;
use protocol_tests::workload::*;
use tokio::time::timeout;

use crate::{SECOND, script, script_both};

const LONGEST: Duration = Duration::from_millis(i32::MAX as u64);
const TIMES: [Duration; 5] =
    [Duration::ZERO, Duration::from_nanos(1), Duration::from_millis(1), LONGEST, Duration::MAX];

#[test]
fn each_time_of_a_member_is_refused_by_its_name_or_works() {
    type Setter = fn(ConsumerBuilder, Duration) -> ConsumerBuilder;
    let setters: [(&str, Setter); 4] = [
        ("session timeout", ConsumerBuilder::session_timeout),
        ("heartbeat interval", ConsumerBuilder::heartbeat_interval),
        ("rebalance timeout", ConsumerBuilder::rebalance_timeout),
        ("revoke timeout", ConsumerBuilder::revoke_timeout),
    ];
    for (name, set) in setters {
        for time in TIMES {
            script_both(async |_, cx| {
                write(&cx.client(), "t", 0..1).await;
                for builder in [cx.client().consumer(), cx.client().consumer().group("g")] {
                    match set(builder, time).subscribe(["t"]) {
                        Ok(mut consumer) => {
                            assert_eq!(read(&mut consumer, 1).await, [0], "{name} {time:?}");
                            consumer.close().await.unwrap();
                        }
                        Err(error) => {
                            assert_eq!(error.kind(), ErrorKind::InvalidInput);
                            assert!(error.to_string().contains(name), "{time:?}: {error}");
                        }
                    }
                }
            });
        }
    }
}

#[test]
fn each_setting_of_a_share_consumer_is_refused_or_works() {
    type Tune = Box<dyn Fn(ShareConsumerBuilder) -> ShareConsumerBuilder>;
    let mut tunes: Vec<Tune> = Vec::new();
    for time in TIMES {
        tunes.push(Box::new(move |builder| builder.fetch_max_wait(time)));
        tunes.push(Box::new(move |builder| builder.close_timeout(time)));
    }
    for size in [0, 1, 1_000_000, 1 << 30, usize::MAX] {
        tunes.push(Box::new(move |builder| builder.max_records(size)));
        tunes.push(Box::new(move |builder| builder.max_decompressed_size(size)));
    }
    for tune in tunes {
        script(async |cluster, cx| {
            for number in 0..10 {
                cluster.append_batch("t", 0, &crate::consuming::batch(&[number], |_| {}));
            }
            let builder = tune(cx.client().share_consumer().group(cx.share_group().await));
            println!("{builder:?}");
            let mut consumer = match builder.subscribe(["t"]) {
                Ok(consumer) => consumer,
                Err(error) => return assert_eq!(error.kind(), ErrorKind::InvalidInput),
            };
            for offset in 0..10 {
                let message = within("a record", consumer.recv()).await.unwrap();
                assert_eq!((message.offset(), message.delivery_count()), (offset, 1));
                message.ack();
            }
            timeout(SECOND, consumer.close()).await.unwrap().unwrap();
        });
    }
}
