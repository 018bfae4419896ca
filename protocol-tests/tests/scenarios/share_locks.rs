//! Share groups: renewing locks, lag, and `process`.

use std::sync::Arc;
use std::time::Duration;

use ottla::{ErrorKind, ProcessOptions, RetryPolicy};
use parking_lot::Mutex;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, scenarios, within};
use tokio::time::{sleep, timeout};

scenarios! {
    shared a_lock_lasts_for_as_long_as_it_is_renewed since "4.2";
    shared the_lag_counts_what_is_not_finished since "4.2";
    shared handlers_finish_each_record_or_write_its_dead_letter since "4.2";
    shared a_failure_ends_processing_and_releases_the_record since "4.2";
}

/// The shortest that a broker allows by default.
const LOCK: Duration = Duration::from_secs(15);

async fn a_lock_lasts_for_as_long_as_it_is_renewed(cx: &Context) {
    let client = cx.client();
    // Gives how often the record has been delivered to a rival by the time that two locks would have ended.
    let hold = async |limit: Option<Duration>, by_hand: bool| {
        let (topic, group) = (cx.topic(1).await, cx.share_group().await);
        cx.probe.set_group(&group, &[("share.record.lock.duration.ms", "15000")]).await;
        write(&client, &topic, 0..1).await;
        let member = || client.share_consumer().group(&group);
        let mut holder = limit
            .map_or(member(), |limit| member().renew_locks(limit))
            .subscribe([&topic])
            .unwrap();
        let message = within("a record", holder.recv()).await.unwrap();
        let mut rival = member().subscribe([&topic]).unwrap();
        let renewing = async {
            for _ in 0..if by_hand { 9 } else { 0 } {
                sleep(LOCK / 3).await;
                message.renew().await.unwrap();
            }
            // It may come back to the holder too.
            holder.recv().await
        };
        let again = async {
            tokio::select! { biased; again = rival.recv() => again, again = renewing => again }
        };
        let again = timeout(2 * LOCK + LOCK / 2, again)
            .await
            .ok()
            .map(|again| again.unwrap().delivery_count());
        match again {
            Some(_) => {
                assert_eq!(message.renew().await.unwrap_err().kind(), ErrorKind::NotAssigned)
            }
            None => {
                message.ack();
                holder.flush().await.unwrap();
            }
        }
        again
    };
    let outcomes = tokio::join!(
        hold(None, true),
        hold(Some(10 * LOCK), false),
        hold(Some(LOCK), false),
        hold(None, false)
    );
    assert_eq!(outcomes, (None, None, Some(2), Some(2)));
}

async fn the_lag_counts_what_is_not_finished(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(1).await, cx.share_group().await);
    write(&client, &topic, 0..10).await;
    let mut consumer = client.share_consumer().group(&group).subscribe([&topic]).unwrap();
    let _first = within("a record", consumer.recv()).await.unwrap();
    for _ in 0..3 {
        within("a record", consumer.recv()).await.unwrap().ack();
    }
    consumer.flush().await.unwrap();
    let lag = eventually("the lag", async || {
        client
            .admin()
            .group_lag(&group)
            .await
            .unwrap()
            .all()
            .unwrap()
            .pop()
            .filter(|lag| lag.unfinished == Some(7))
    });
    assert_eq!(lag.await.behind(), Some(10));
}

async fn handlers_finish_each_record_or_write_its_dead_letter(cx: &Context) {
    let (client, topic, dead, group) =
        (cx.client(), cx.topic(2).await, cx.topic(1).await, cx.share_group().await);
    write(&client, &topic, 0..200).await;
    let tries = Arc::new(Mutex::new(Vec::new()));
    let options = ProcessOptions::new(8)
        .retry(RetryPolicy::default().attempts(2))
        .dead_letter(client.producer().build().unwrap(), &dead);
    let is_finished = eventually("an empty queue", async || {
        let lags = client.admin().group_lag(&group).await.ok()?.all().ok()?;
        (lags.len() == 2 && lags.iter().all(|lag| lag.unfinished == Some(0))).then_some(())
    });
    let seen = tries.clone();
    let consumer = client.share_consumer().group(&group).subscribe([&topic]).unwrap();
    let processing = consumer.process_until(options, is_finished, move |record| {
        let number = number(record.value());
        seen.lock().push(number);
        async move { if number % 50 == 7 { Err("it is bad".into()) } else { Ok(()) } }
    });
    processing.await.unwrap();
    let mut letters = numbers_in(&cx.probe.records(&dead).await);
    letters.sort_unstable();
    assert_eq!((letters, tries.lock().len()), (vec![7, 57, 107, 157], 204));
}

async fn a_failure_ends_processing_and_releases_the_record(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(1).await, cx.share_group().await);
    write(&client, &topic, 0..1).await;
    let join = || client.share_consumer().group(&group).subscribe([&topic]).unwrap();
    let options = ProcessOptions::new(1).retry(RetryPolicy::default().attempts(1));
    let error = within("a failure", join().process(options, |_| async { Err("it is bad".into()) }))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Application);
    assert_eq!(within("the record", join().recv()).await.unwrap().delivery_count(), 2);
}
