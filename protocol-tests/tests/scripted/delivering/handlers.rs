//! `process` and streams under seeks, pauses and work that hangs.

use std::sync::Arc;
use std::time::Duration;

use ottla::{
    ConsumerBuilder, Control, ErrorKind, Event, Order, Position, ProcessOptions, Record,
    RetryPolicy,
};
use parking_lot::Mutex;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, within};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::consuming::partition;
use crate::{SECOND, script, script_both};

/// `process` on 3,000 records of one key, each of which takes 10 ms.
struct OneKey {
    control: Control,
    begun: Arc<Mutex<Vec<i64>>>,
    task: JoinHandle<ottla::Result<()>>,
}

impl OneKey {
    async fn start(cx: &Context, builder: ConsumerBuilder) -> Self {
        let producer = cx.client().producer().build().unwrap();
        for _ in 0..3000 {
            producer.send(Record::new("t").key("key")).await.unwrap();
        }
        producer.close().await.unwrap();
        let consumer = builder.group("g").subscribe(["t"]).unwrap();
        let control = consumer.control();
        let begun = Arc::new(Mutex::new(Vec::new()));
        let journal = begun.clone();
        let task = tokio::spawn(consumer.process(ProcessOptions::new(8), move |message| {
            journal.lock().push(message.offset());
            async {
                sleep(SECOND / 100).await;
                Ok(())
            }
        }));
        let run = Self { control, begun, task };
        run.until_begun(100).await;
        run
    }

    async fn until_begun(&self, offset: i64) {
        eventually("a handler", || async { self.begun.lock().contains(&offset).then_some(()) })
            .await;
    }

    fn take_begun(&self) -> Vec<i64> {
        std::mem::take(&mut self.begun.lock())
    }

    async fn stop(self) {
        self.control.stop();
        timeout(SECOND, self.task).await.unwrap().unwrap().unwrap();
    }
}

#[test]
fn no_handler_begins_for_the_old_position_after_a_seek() {
    script(async |cluster, cx| {
        let run = OneKey::start(cx, cx.client().consumer()).await;
        run.control.seek(&partition(), Position::Offset(2998)).await.unwrap();
        run.take_begun();
        run.until_begun(2999).await;
        assert_eq!(run.take_begun(), [2998, 2999]);
        run.stop().await;
        assert_eq!(cluster.committed("g", "t", 0), Some(3000));
    });
}

#[test]
fn a_pause_holds_back_the_handlers_that_have_not_begun() {
    script(async |cluster, cx| {
        let run = OneKey::start(cx, cx.client().consumer().stall_timeout(SECOND)).await;
        run.control.pause(&partition()).unwrap();
        let next = run.take_begun().len() as i64;
        sleep(10 * SECOND).await;
        assert_eq!(run.take_begun(), [0; 0]);

        run.control.resume(&partition()).unwrap();
        run.until_begun(500).await;
        run.control.pause(&partition()).unwrap();
        let begun = run.take_begun();
        let end = next + begun.len() as i64;
        assert_eq!(begun, Vec::from_iter(next..end));
        sleep(SECOND).await;
        run.stop().await;
        assert_eq!(cluster.committed("g", "t", 0), Some(end));
    });
}

#[test]
fn records_that_a_pause_holds_back_hold_no_revocation_up() {
    script_both(async |cluster, cx| {
        let run = OneKey::start(cx, cx.client().consumer()).await;
        run.control.pause(&partition()).unwrap();
        let next = run.take_begun().len() as i64;
        sleep(SECOND).await;
        run.control.subscribe([""; 0]).unwrap();
        let released = eventually("the release", || async {
            run.control.assignment().is_empty().then_some(())
        });
        timeout(10 * SECOND, released).await.unwrap();
        assert_eq!((run.take_begun(), cluster.committed("g", "t", 0)), (vec![], Some(next)));
        run.stop().await;
    });
}

#[test]
fn a_failing_record_is_not_tried_again_after_a_seek_past_it() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..1).await;
        let consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        let control = consumer.control();
        let (tried, mut tries) = tokio::sync::mpsc::unbounded_channel();
        let task = tokio::spawn(consumer.process(ProcessOptions::new(1), move |_| {
            tried.send(()).unwrap();
            async { Err("a failure".into()) }
        }));
        tries.recv().await;
        control.seek(&partition(), Position::Offset(1)).await.unwrap();
        assert!(timeout(10 * SECOND, tries.recv()).await.is_err());
        control.stop();
        task.await.unwrap().unwrap();
    });
}

#[test]
fn handlers_that_all_hang_are_a_stall_even_while_more_records_are_taken_in() {
    for trickles in [false, true] {
        script(async |_, cx| {
            write(&cx.client(), "t", 0..200).await;
            let builder = cx.client().consumer().group("g").stall_timeout(SECOND);
            let consumer = builder.subscribe(["t"]).unwrap();
            let processing = consumer.process(ProcessOptions::new(200), |_| std::future::pending());
            let client = cx.client();
            tokio::spawn(async move {
                for number in (200..2000).filter(|_| trickles) {
                    write(&client, "t", number..number + 1).await;
                    sleep(SECOND / 10).await;
                }
            });
            let ended = timeout(30 * SECOND, processing).await.unwrap();
            assert_eq!(ended.unwrap_err().kind(), ErrorKind::Stalled);
        });
    }
}

#[test]
fn an_idle_stream_does_not_hide_that_another_hangs() {
    script(async |cluster, cx| {
        cluster.create_topic("u", 1);
        write(&cx.client(), "t", 0..1).await;
        let builder = cx.client().consumer().group("g").stall_timeout(SECOND);
        let mut streams = builder.subscribe(["t", "u"]).unwrap().into_partitions();
        for _ in 0..2 {
            let mut stream = streams.recv().await.unwrap().unwrap();
            tokio::spawn(async move {
                let _message = stream.recv().await;
                std::future::pending::<()>().await;
            });
        }
        let error = within("the stall", streams.recv()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Stalled);
    });
}

#[test]
fn a_consumer_with_no_group_to_leave_reports_the_record_that_hangs() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..1).await;
        let builder = cx.client().consumer().group("g").stall_timeout(SECOND);
        let mut consumer = builder.assign([partition()]).unwrap();
        let _hanging = loop {
            if let Some(Event::Batch(batch)) = consumer.recv_event().await.unwrap() {
                break batch;
            }
        };
        sleep(3 * SECOND + SECOND / 20).await;
        let overdue = async {
            while !matches!(consumer.recv_event().await, Ok(Some(Event::Overdue { .. }))) {}
        };
        timeout(SECOND / 100, overdue).await.unwrap();
    });
}

#[test]
fn an_extreme_option_is_refused_or_works() {
    let usual = || ProcessOptions::new(2).order(Order::Unordered);
    let mut all = Vec::new();
    for size in [0, 1, usize::MAX] {
        all.extend([ProcessOptions::new(size), usual().window(size), usual().window_bytes(size)]);
    }
    for time in [Duration::ZERO, 24 * 86_400 * SECOND, Duration::MAX] {
        let retry = RetryPolicy::default();
        let policies = [retry.deadline(time), retry.first_backoff(time), retry.max_backoff(time)];
        all.extend(policies.map(|policy| usual().retry(policy)));
        all.push(usual().timeout(time));
    }
    script(async |_, cx| {
        write(&cx.client(), "t", 0..3).await;
        for options in all {
            let consumer = cx.client().consumer().assign([partition()]).unwrap();
            let control = consumer.control();
            let processing = consumer.process(options.skip_failures(), move |message| {
                let offset = message.offset();
                if offset == 2 {
                    control.stop();
                }
                async move { if offset == 0 { Err("a failure".into()) } else { Ok(()) } }
            });
            if let Err(error) = within("the end", processing).await {
                assert_eq!(error.kind(), ErrorKind::InvalidInput);
            }
        }
    });
}
