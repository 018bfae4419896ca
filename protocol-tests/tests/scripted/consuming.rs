use ottla::{ErrorKind, Event, GroupProtocol, OffsetReset, Position, TopicPartition};
use ottla_testkit::{Api, Effect, Fault};
use ottla_wire::ResponseError::*;
use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord};
use ottla_wire::compression::Codec;
use ottla_wire::messages::{ApiKey, ApiVersionsRequest};
use protocol_tests::workload::*;
use protocol_tests::{Context, Embedded, eventually, within};
use tokio::time::{sleep, timeout};

use crate::{SECOND, script, script_both};

pub(crate) fn partition() -> TopicPartition {
    ("t", 0).into()
}

/// An uncompressed batch of these numbers, whatever `edit` makes its header say.
pub(crate) fn batch(numbers: &[u64], edit: impl FnOnce(&mut BatchHeader)) -> Vec<u8> {
    let (mut writer, mut body) = (BatchWriter::default(), Vec::new());
    for number in numbers {
        writer.append(
            &mut body,
            &NewRecord::new(0, None, Some(number.to_string().as_bytes()), [].into_iter()),
        );
    }
    let mut header = writer.header(Attributes::default());
    edit(&mut header);
    [&header.encode(&body)[..], &body].concat()
}

#[test]
fn compacted_batches_are_passed_and_their_gaps_count_as_acknowledged() {
    script(async |cluster, cx| {
        cluster.append_batch("t", 0, &batch(&[1], |header| header.last_offset_delta = 4));
        cluster.append_batch("t", 0, &batch(&[], |header| header.last_offset_delta = 2));
        cluster.append_batch("t", 0, &batch(&[2], |header| header.last_offset_delta = 1));
        let mut consumer =
            cx.client().consumer().group("g").partition_max_bytes(1).subscribe(["t"]).unwrap();
        assert_eq!(read(&mut consumer, 2).await, [1, 2]);
        assert!(timeout(SECOND, consumer.recv()).await.is_err());
        consumer.close().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0), Some(10));
    });
}

#[test]
fn a_batch_that_cannot_be_decompressed_stops_its_partition_until_a_seek() {
    script(async |cluster, cx| {
        cluster.append_batch("t", 0, &batch(&[0], |_| {}));
        cluster.append_batch(
            "t",
            0,
            &batch(&[1], |header| header.attributes = Some(Codec::Gzip).into()),
        );
        cluster.append_batch("t", 0, &batch(&[2], |_| {}));
        let mut consumer = cx.client().consumer().subscribe(["t"]).unwrap();
        assert_eq!(read(&mut consumer, 1).await, [0]);
        let error = consumer.recv().await.unwrap_err();
        assert_eq!(
            (error.kind(), error.partition()),
            (ErrorKind::CorruptRecords, Some(&partition()))
        );
        assert!(error.to_string().contains("t-0 at offset 1"), "{error}");
        sleep(SECOND).await;
        let fetches = cluster.requests_seen(Api::Fetch);
        assert!(timeout(10 * SECOND, consumer.recv()).await.is_err());
        assert_eq!(cluster.requests_seen(Api::Fetch), fetches);
        consumer.control().seek(&partition(), Position::Offset(2)).await.unwrap();
        assert_eq!(read(&mut consumer, 1).await, [2]);
    });
}

#[test]
fn a_late_answer_does_not_undo_a_seek() {
    for api in [Api::ListOffsets, Api::OffsetFetch, Api::OffsetForLeaderEpoch, Api::Fetch] {
        script(async |cluster, cx| {
            write(&cx.client(), "t", 0..10).await;
            cluster.inject(Fault::new(api, Effect::DelayAnswer(SECOND / 2)));
            let mut consumer = cx.client().consumer().group("g").assign([partition()]).unwrap();
            if api == Api::OffsetForLeaderEpoch {
                read(&mut consumer, 1).await;
                cluster.move_leader("t", 0, 2);
            }
            eventually("the question", || async { (cluster.requests_seen(api) > 0).then_some(()) })
                .await;
            consumer.control().seek(&partition(), Position::Offset(7)).await.unwrap();
            sleep(2 * SECOND).await;
            assert_eq!(read(&mut consumer, 3).await, [7, 8, 9], "{api:?}");
        });
    }
}

#[test]
fn network_faults_during_look_ups_never_reset_the_position() {
    script_both(async |cluster, cx| {
        write(&cx.client(), "t", 0..10).await;
        let client = cx.builder(cx.seeds()).request_timeout(SECOND).build().unwrap();
        let member = || {
            client
                .consumer()
                .group("g")
                .start_at(Position::FromEnd(6))
                .offset_reset(OffsetReset::Earliest)
                .subscribe(["t"])
                .unwrap()
        };
        for expected in [[4, 5], [6, 7]] {
            for api in [Api::OffsetFetch, Api::ListOffsets, Api::OffsetForLeaderEpoch] {
                for effect in [Effect::Disconnect, Effect::Delay(3 * SECOND), Effect::LoseAnswer] {
                    cluster.inject(Fault::new(api, effect));
                }
            }
            let mut consumer = member();
            assert_eq!(read(&mut consumer, 2).await, expected);
            consumer.close().await.unwrap();
            cluster.move_leader("t", 0, 2);
        }
        assert!(cluster.requests_seen(Api::OffsetForLeaderEpoch) > 3);
    });
}

#[test]
fn a_validation_follows_the_leader_while_it_is_retried() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..1).await;
        let mut consumer = cx.client().consumer().subscribe(["t"]).unwrap();
        read(&mut consumer, 1).await;
        cluster.inject(
            Fault::new(Api::OffsetForLeaderEpoch, Effect::Error(UnknownLeaderEpoch.code()))
                .on_broker(2)
                .times(u32::MAX),
        );
        cluster.move_leader("t", 0, 2);
        eventually("retries", || async {
            (cluster.requests_seen(Api::OffsetForLeaderEpoch) > 2).then_some(())
        })
        .await;
        cluster.move_leader("t", 0, 3);
        write(&cx.client(), "t", 1..2).await;
        assert_eq!(read(&mut consumer, 1).await, [1]);
    });
}

#[test]
fn truncation_is_reported_only_if_the_application_has_seen_what_is_gone() {
    script(async |cluster, cx| {
        let client = cx.client();
        write(&client, "t", 0..5).await;
        write(&client, "t", 5..10).await;
        let consumer = |reset| cx.client().consumer().offset_reset(reset).subscribe(["t"]).unwrap();
        let (mut behind, mut strict, mut lenient) = (
            consumer(OffsetReset::Fail),
            consumer(OffsetReset::Fail),
            consumer(OffsetReset::Latest),
        );
        read(&mut behind, 3).await;
        read(&mut strict, 8).await;
        read(&mut lenient, 8).await;
        cluster.truncate("t", 0, 5);
        write(&client, "t", 100..110).await;
        sleep(2 * SECOND).await;
        assert_eq!(read(&mut behind, 3).await, [3, 4, 100]);
        assert_eq!(strict.recv().await.unwrap_err().kind(), ErrorKind::PositionLost);
        assert_eq!(read(&mut lenient, 1).await, [100]);
    });
}

#[test]
fn retention_that_passes_a_commit_is_reported() {
    script_both(async |cluster, cx| {
        write(&cx.client(), "t", 0..10).await;
        let member =
            |reset| cx.client().consumer().group("g").offset_reset(reset).subscribe(["t"]).unwrap();
        let mut consumer = member(OffsetReset::Fail);
        read(&mut consumer, 2).await;
        consumer.close().await.unwrap();
        cluster.delete_records("t", 0, 6);
        let mut consumer = member(OffsetReset::Fail);
        assert_eq!(
            within("an error", consumer.recv()).await.unwrap_err().kind(),
            ErrorKind::PositionLost
        );
        consumer.close().await.unwrap();
        assert_eq!(read(&mut member(OffsetReset::Earliest), 1).await, [6]);
    });
}

#[test]
fn overlapping_commits_never_go_backwards() {
    script_both(async |cluster, cx| {
        write(&cx.client(), "t", 0..20).await;
        let mut consumer = cx
            .client()
            .consumer()
            .group("g")
            .commit_interval(SECOND / 100)
            .subscribe(["t"])
            .unwrap();
        let mut commits = tokio::task::JoinSet::new();
        for step in 0..20 {
            cluster
                .inject(Fault::new(Api::OffsetCommit, Effect::Delay(SECOND / 100 * (20 - step))));
            read(&mut consumer, 1).await;
            let (control, cluster) = (consumer.control(), cluster.clone());
            commits.spawn(async move {
                control.commit().await.unwrap();
                for _ in 0..100 {
                    assert!(cluster.committed("g", "t", 0) > Some(step.into()));
                    sleep(SECOND / 100).await;
                }
            });
            sleep(SECOND / 30).await;
        }
        commits.join_all().await;
    });
}

#[test]
fn a_lasting_refusal_is_reported_and_reading_resumes_when_it_ends() {
    for (api, error) in [
        (Api::Fetch, TopicAuthorizationFailed),
        (Api::Metadata, TopicAuthorizationFailed),
        (Api::JoinGroup, GroupAuthorizationFailed),
        (Api::ConsumerGroupHeartbeat, GroupAuthorizationFailed),
        (Api::OffsetFetch, GroupAuthorizationFailed),
    ] {
        script(async |cluster, cx| {
            write(&cx.client(), "t", 0..1).await;
            cluster.inject(Fault::new(api, Effect::Error(error.code())).times(u32::MAX));
            let protocol =
                if api == Api::JoinGroup { GroupProtocol::Classic } else { GroupProtocol::Auto };
            let builder = cx.client().consumer().group("g").group_protocol(protocol);
            let mut consumer = builder.subscribe(["t"]).unwrap();
            assert_eq!(
                within("an error", consumer.recv()).await.unwrap_err().kind(),
                ErrorKind::Unauthorized,
                "{api:?}"
            );
            cluster.clear_faults();
            assert_eq!(read(&mut consumer, 1).await, [0]);
        });
    }
}

#[test]
fn an_event_that_is_passed_over_does_not_hide_the_record_behind_it() {
    script_both(async |_, cx| {
        let mut consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        assert!(matches!(consumer.recv_event().await.unwrap(), Some(Event::Assigned(_))));
        sleep(SECOND).await;
        write(&cx.client(), "t", 0..1).await;
        sleep(SECOND).await;
        assert_eq!(timeout(SECOND / 1000, read(&mut consumer, 1)).await.unwrap(), [0]);
    });
}

#[test]
fn unchanged_offsets_are_committed_again_every_hour() {
    script(async |cluster, cx| {
        let _consumer = cx.client().consumer().group("g").assign([partition()]).unwrap();
        sleep(2 * 3600 * SECOND + 60 * SECOND).await;
        assert_eq!(cluster.requests_seen(Api::OffsetCommit), 3);
    });
}

#[test]
fn an_old_topics_commit_does_not_stay_in_its_successor() {
    let test = async |cluster: &Embedded, cx: &Context, commits_by_id: bool| {
        write(&cx.client(), "t", 0..10).await;
        let (client, tap) = cx.tapped();
        tap.rewrite_answers::<ApiVersionsRequest>(move |response| {
            let commit =
                response.api_keys.iter_mut().find(|api| api.api_key == ApiKey::OffsetCommit as i16);
            commit.unwrap().max_version = if commits_by_id { 10 } else { 9 };
        });
        // With its buffer full it fetches nothing, and so does not notice the change.
        let mut consumer =
            client.build().unwrap().consumer().group("g").buffer_size(1).subscribe(["t"]).unwrap();
        read(&mut consumer, 4).await;
        // This uses up the check of the topic's id for one second.
        consumer.control().commit().await.unwrap();
        read(&mut consumer, 1).await;
        cluster.delete_topic("t");
        cluster.create_topic("t", 1);
        write(&cx.client(), "t", 100..120).await;
        consumer.control().commit().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0) == Some(5), !commits_by_id);
        if !commits_by_id {
            read(&mut consumer, 5).await;
        }
        assert_eq!(
            within("an error", consumer.recv()).await.unwrap_err().kind(),
            ErrorKind::PositionLost
        );
        consumer.close().await.unwrap();
        assert_eq!(
            read(&mut cx.client().consumer().group("g").subscribe(["t"]).unwrap(), 1).await,
            [100]
        );
    };
    script_both(async |cluster, cx| test(cluster, cx, true).await);
    script_both(async |cluster, cx| test(cluster, cx, false).await);
}

#[test]
fn truncation_is_noticed_at_a_position_that_was_only_looked_up() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..10).await;
        let mut consumer =
            cx.client().consumer().start_at(Position::Latest).assign([partition()]).unwrap();
        consumer.control().pause(&partition()).unwrap();
        sleep(SECOND).await;
        cluster.truncate("t", 0, 0);
        write(&cx.client(), "t", 100..120).await;
        consumer.control().resume(&partition()).unwrap();
        assert_eq!(
            within("an error", consumer.recv()).await.unwrap_err().kind(),
            ErrorKind::PositionLost
        );
    });
}

#[test]
fn a_paused_partition_does_not_shorten_the_others_polls() {
    script(async |cluster, cx| {
        cluster.create_topic("t", 4);
        let consumer = cx.client().consumer().assign([("t", 0), ("t", 3)]).unwrap();
        consumer.control().pause(&partition()).unwrap();
        sleep(10 * SECOND).await;
        assert!(cluster.requests_seen(Api::Fetch) < 25);
    });
}

#[test]
fn an_event_that_nobody_can_receive_holds_no_rebalance_up() {
    script(async |_, cx| {
        let member = || {
            cx.client()
                .consumer()
                .group("g")
                .strategies([ottla::Strategy::Range])
                .subscribe(["t"])
                .unwrap()
        };
        let mut stopped = member();
        while !matches!(stopped.recv_event().await.unwrap(), Some(Event::CaughtUp)) {}
        let mut other = member();
        sleep(2 * SECOND).await;
        stopped.control().stop();
        timeout(SECOND, other.recv_event()).await.unwrap().unwrap();
    });
}

#[test]
fn a_share_consumer_whose_receive_was_cancelled_takes_no_more_records() {
    script(async |_, cx| {
        let (client, group) = (cx.client(), cx.share_group().await);
        let join = || client.share_consumer().group(&group).subscribe(["t"]).unwrap();
        let mut distracted = join();
        assert!(tokio::time::timeout(SECOND, distracted.recv()).await.is_err());
        tokio::time::sleep(SECOND).await;
        write(&client, "t", 0..1).await;
        assert_eq!(join().recv().await.unwrap().delivery_count(), 1);
    });
}

#[test]
fn the_messages_of_a_batch_are_answered_one_by_one() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..4).await;
        let mut consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        let mut messages = consumer.recv_batch().await.unwrap().unwrap().into_messages();
        let [first, second] = [(); 2].map(|()| messages.next().unwrap());
        for (message, committed) in [(second, 0), (first, 2)] {
            message.ack();
            consumer.control().commit().await.unwrap();
            assert_eq!(cluster.committed("g", "t", 0).unwrap_or(0), committed);
        }
        drop(messages);
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ErrorKind::Abandoned);

        consumer.recv_batch().await.unwrap().unwrap().into_messages().for_each(ottla::Message::ack);
        write(&cx.client(), "t", 4..5).await;
        assert_eq!(read(&mut consumer, 1).await, [4]);
        consumer.close().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0), Some(5));
    });
}

#[test]
fn a_receipt_that_is_taken_early_answers_alone() {
    script(async |cluster, cx| {
        write(&cx.client(), "t", 0..3).await;
        let mut consumer = cx.client().consumer().group("g").subscribe(["t"]).unwrap();
        let mut batch = consumer.recv_batch().await.unwrap().unwrap();
        let receipt = batch.take_receipt();
        assert_eq!(batch.iter().count(), 3);
        batch.ack();
        consumer.control().commit().await.unwrap();
        assert_eq!(cluster.committed("g", "t", 0).unwrap_or(0), 0);
        receipt.retry_after(SECOND);
        assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);
    });
}

#[test]
fn a_first_fetch_that_a_quota_has_emptied_is_no_failure() {
    script(async |_, cx| {
        write(&cx.client(), "t", 0..1).await;
        let ((builder, tap), is_first) = (cx.tapped(), std::sync::atomic::AtomicBool::new(true));
        tap.rewrite_answers::<ottla_wire::messages::FetchRequest>(move |answer| {
            if is_first.swap(false, std::sync::atomic::Ordering::Relaxed) {
                (answer.responses, answer.throttle_time_ms) = (Vec::new(), 500);
            }
        });
        let client = builder.build().unwrap();
        assert_eq!(read(&mut client.consumer().assign([("t", 0)]).unwrap(), 1).await, [0]);
        assert_eq!((client.metrics().retries, client.metrics().throttled), (0, SECOND / 2));
    });
}
