use std::time::Duration;

use futures_util::FutureExt;
use ottla::{
    Consumer, ConsumerBuilder, ErrorKind, Event, GroupProtocol, Position, Receipt, Strategy,
    TopicPartition,
};
use ottla_wire::messages::ApiKey;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, scenarios, within};

use crate::consuming::until_caught_up;

scenarios! {
    shared a_commit_stops_at_the_first_unacknowledged_record in both;
    shared acknowledged_records_are_committed_periodically_on_close_and_on_drop in both;
    shared a_dropped_message_is_reported_and_delivered_again in both;
    shared a_message_can_be_retried_later in both;
    shared rewind_returns_to_the_last_commit in both;
    shared starting_at_the_end_is_committed_at_once in both;
    shared assigned_partitions_keep_their_offsets_in_a_group;
    shared assigned_holds_delivery_back_for_a_seek;
    shared a_revocation_waits_for_unfinished_work_beyond_the_session;
    shared a_revocation_does_not_wait_for_ever_and_late_work_is_void;
    shared a_rebalance_does_not_wait_for_a_receive;
    shared a_member_that_is_cut_off_stops_by_itself in both;
    shared closing_during_a_parked_join_commits_and_leaves;
    shared a_commit_does_not_wait_for_a_long_poll in both;
    shared commit_metadata_reads_back_unchanged in both;
}

const NEVER: Duration = Duration::from_secs(3600);

struct Setup<'a> {
    cx: &'a Context,
    topic: String,
    group: String,
    partition: TopicPartition,
}

impl<'a> Setup<'a> {
    /// One partition, with the records 0 to 9.
    async fn new(cx: &'a Context) -> Self {
        Self::with_session(cx, Duration::from_secs(240)).await
    }

    async fn with_session(cx: &'a Context, session: Duration) -> Self {
        let topic = cx.topic(1).await;
        write(&cx.client(), &topic, 0..10).await;
        Self { cx, partition: (&topic[..], 0).into(), topic, group: cx.group(session).await }
    }

    /// Under the classic protocol it is eager, so that every rebalance revokes the partition.
    fn member(&self, tune: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Consumer {
        let mut builder = self.cx.client().consumer().group(&self.group).commit_interval(None);
        if self.cx.protocol != GroupProtocol::Consumer {
            builder = builder.strategies([Strategy::Range]);
        }
        tune(builder).subscribe([&self.topic]).unwrap()
    }

    /// A member that reads another topic, and so forces a rebalance but takes nothing.
    async fn bystander(&self) -> Consumer {
        self.cx.client().consumer().group(&self.group).subscribe([self.cx.topic(1).await]).unwrap()
    }

    async fn committed(&self) -> Option<i64> {
        self.cx.probe.committed(&self.group, &self.topic, 0).await
    }

    async fn until_committed(&self, offset: i64) {
        eventually("a commit", || async {
            self.committed().await.filter(|committed| *committed == offset)
        })
        .await;
    }
}

async fn a_commit_stops_at_the_first_unacknowledged_record(cx: &Context) {
    let setup = Setup::new(cx).await;
    let mut consumer = setup.member(|builder| builder);
    read(&mut consumer, 3).await;
    let (slow, mut receipt) = (next(&mut consumer).await, Receipt::default());
    read(&mut consumer, 2).await;
    for _ in 0..2 {
        receipt.merge(next(&mut consumer).await.into_receipt());
    }
    let control = consumer.control();
    control.commit().await.unwrap();
    assert_eq!(setup.committed().await, Some(3));
    slow.ack();
    control.commit().await.unwrap();
    assert_eq!(setup.committed().await, Some(6));
    receipt.ack();
    drop(next(&mut consumer).await);
    control.ack_through(&setup.partition, 8).unwrap();
    control.commit().await.unwrap();
    assert_eq!(setup.committed().await, Some(9), "what is fetched but not received stays");
    assert_eq!(read(&mut consumer, 1).await, [9]);
}

async fn acknowledged_records_are_committed_periodically_on_close_and_on_drop(cx: &Context) {
    let setup = Setup::new(cx).await;
    // A member that did not leave would hold the next one up for its whole session.
    let long_session = |builder: ConsumerBuilder| builder.session_timeout(Duration::from_secs(240));
    let mut periodic =
        setup.member(|builder| long_session(builder).commit_interval(Duration::from_millis(100)));
    read(&mut periodic, 2).await;
    setup.until_committed(2).await;
    periodic.close().await.unwrap();

    let mut closed = setup.member(long_session);
    assert_eq!(read(&mut closed, 2).await, [2, 3]);
    closed.close().await.unwrap();
    assert_eq!(setup.committed().await, Some(4));

    let mut dropped = setup.member(|builder| long_session(builder).ack_on_recv(true));
    assert_eq!(next(&mut dropped).await.offset(), 4);
    drop(dropped);
    assert_eq!(read(&mut setup.member(long_session), 1).await, [5]);
}

async fn a_dropped_message_is_reported_and_delivered_again(cx: &Context) {
    let setup = Setup::new(cx).await;
    let mut consumer = setup.member(|builder| builder);
    read(&mut consumer, 1).await;
    drop([next(&mut consumer).await, next(&mut consumer).await]);
    let error = consumer.recv().await.unwrap_err();
    assert_eq!((error.kind(), error.partition()), (ErrorKind::Abandoned, Some(&setup.partition)));
    assert!(error.to_string().contains("offset 1 "), "{error}");
    assert_eq!(read(&mut consumer, 3).await, [1, 2, 3]);
    drop(next(&mut consumer).await);
    consumer.close().await.unwrap();
    assert_eq!(setup.committed().await, Some(4));
}

async fn a_message_can_be_retried_later(cx: &Context) {
    let setup = Setup::new(cx).await;
    let mut consumer = setup.member(|builder| builder);
    let (earlier, failed, later) =
        (next(&mut consumer).await, next(&mut consumer).await, next(&mut consumer).await);
    let (delay, asked) = (Duration::from_millis(700), tokio::time::Instant::now());
    failed.retry_after(delay);
    earlier.ack();
    later.ack();
    assert_eq!(read(&mut consumer, 1).await, [1]);
    assert!(asked.elapsed() >= delay);
    consumer.control().commit().await.unwrap();
    assert_eq!(setup.committed().await, Some(2));
}

async fn rewind_returns_to_the_last_commit(cx: &Context) {
    let setup = Setup::new(cx).await;
    let mut consumer = setup.member(|builder| builder);
    read(&mut consumer, 2).await;
    consumer.control().rewind().await.unwrap();
    assert_eq!(read(&mut consumer, 4).await, [0, 1, 2, 3]);
    consumer.control().commit().await.unwrap();
    read(&mut consumer, 4).await;
    consumer.control().rewind().await.unwrap();
    assert_eq!(read(&mut consumer, 2).await, [4, 5]);
}

async fn starting_at_the_end_is_committed_at_once(cx: &Context) {
    let setup = Setup::new(cx).await;
    let mut consumer = setup.member(|builder| builder.start_at(Position::Latest));
    setup.until_committed(10).await;
    write(&cx.client(), &setup.topic, 10..11).await;
    assert_eq!(read(&mut consumer, 1).await, [10]);
}

async fn assigned_partitions_keep_their_offsets_in_a_group(cx: &Context) {
    let setup = Setup::new(cx).await;
    for expected in [[0, 1], [2, 3]] {
        let mut consumer =
            cx.client().consumer().group(&setup.group).assign([setup.partition.clone()]).unwrap();
        assert_eq!(read(&mut consumer, 2).await, expected);
        consumer.close().await.unwrap();
    }
}

async fn assigned_holds_delivery_back_for_a_seek(cx: &Context) {
    let setup = Setup::new(cx).await;
    let mut consumer = setup.member(|builder| builder);
    let Some(Event::Assigned(assigned)) = within("an event", consumer.recv_event()).await.unwrap()
    else {
        panic!("not Assigned")
    };
    assert_eq!(assigned.partitions(), std::slice::from_ref(&setup.partition));
    assert!(tokio::time::timeout(Duration::from_millis(300), consumer.recv_event()).await.is_err());
    consumer.control().seek(&setup.partition, Position::Offset(7)).await.unwrap();
    drop(assigned);
    assert_eq!(until_caught_up(&mut consumer).await, [7, 8, 9]);

    let _other = setup.bystander().await;
    let Some(Event::Revoked(revoked)) = within("an event", consumer.recv_event()).await.unwrap()
    else {
        panic!("not Revoked")
    };
    assert_eq!(setup.committed().await, None, "the last commit waits for the event");
    drop(revoked);
    assert!(matches!(
        within("an event", consumer.recv_event()).await.unwrap(),
        Some(Event::Assigned(_))
    ));
    assert_eq!(setup.committed().await, Some(10));
}

async fn a_revocation_waits_for_unfinished_work_beyond_the_session(cx: &Context) {
    let setup = Setup::new(cx).await;
    let session = Duration::from_secs(5);
    let mut consumer = setup.member(|builder| builder.session_timeout(session));
    let receipt = next(&mut consumer).await.into_receipt();
    let _other = setup.bystander().await;
    within("the revocation", receipt.revoked()).await;
    let more = tokio::time::timeout(session + Duration::from_secs(1), consumer.recv()).await;
    assert!(more.is_err(), "buffered records are not delivered once revoked");
    receipt.ack();
    assert_eq!(read(&mut consumer, 1).await, [1]);
}

async fn a_revocation_does_not_wait_for_ever_and_late_work_is_void(cx: &Context) {
    let setup = Setup::new(cx).await;
    let mut consumer = setup.member(|builder| builder.revoke_timeout(Duration::from_millis(500)));
    let stuck = next(&mut consumer).await.into_receipt();
    let _other = setup.bystander().await;
    within("the revocation", stuck.revoked()).await;
    assert_eq!(read(&mut consumer, 5).await, [0, 1, 2, 3, 4]);
    let control = consumer.control();
    assert_eq!(control.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
    stuck.ack();
    control.commit().await.unwrap();
    assert_eq!(setup.committed().await, Some(5));
}

async fn a_rebalance_does_not_wait_for_a_receive(cx: &Context) {
    let setup = Setup::new(cx).await;
    let mut idle =
        setup.member(|builder| builder.rebalance_timeout(NEVER).revoke_timeout(NEVER / 2));
    read(&mut idle, 3).await;
    until_caught_up(&mut setup.bystander().await).await;
    assert_eq!(setup.committed().await, Some(3));
}

async fn a_member_that_is_cut_off_stops_by_itself(cx: &Context) {
    let setup = Setup::with_session(cx, Duration::from_secs(4)).await;
    let (client, tap) = cx.tapped();
    let builder = client
        .build()
        .unwrap()
        .consumer()
        .group(&setup.group)
        .session_timeout(Duration::from_secs(4));
    let mut consumer = builder.commit_interval(None).subscribe([&setup.topic]).unwrap();
    let held = next(&mut consumer).await.into_receipt();
    tap.isolate(true);
    within("the session to end", held.revoked()).await;
    assert!(consumer.recv().now_or_never().is_none(), "its buffered records are gone");
    held.ack();

    let mut successor = setup.member(|builder| builder);
    assert_eq!(read(&mut successor, 6).await, [0, 1, 2, 3, 4, 5]);
    successor.close().await.unwrap();
    tap.isolate(false);
    assert_eq!(read(&mut consumer, 1).await, [6]);
}

async fn closing_during_a_parked_join_commits_and_leaves(cx: &Context) {
    let setup = Setup::new(cx).await;
    let patient = |builder: ConsumerBuilder| {
        builder.group(&setup.group).commit_interval(None).session_timeout(Duration::from_secs(240))
    };
    let ((client, tap), (other_client, other_tap)) = (cx.tapped(), cx.tapped());
    let mut consumer =
        patient(client.build().unwrap().consumer()).subscribe([&setup.topic]).unwrap();
    let message = next(&mut consumer).await;
    let mut deaf =
        patient(other_client.build().unwrap().consumer()).subscribe([cx.topic(1).await]).unwrap();
    until_caught_up(&mut deaf).await;

    // The rebalance that a third member starts now waits for one that never hears of it.
    other_tap.isolate(true);
    let joins = tap.requests(ApiKey::JoinGroup);
    let _third = setup.bystander().await;
    eventually("the join", || async { (tap.requests(ApiKey::JoinGroup) > joins).then_some(()) })
        .await;
    message.ack();
    within("the close", consumer.close()).await.unwrap();
    assert_eq!((setup.committed().await, tap.requests(ApiKey::LeaveGroup)), (Some(1), 1));
}

async fn a_commit_does_not_wait_for_a_long_poll(cx: &Context) {
    let (topic, group, client) = (cx.topic(6).await, cx.name(), cx.client());
    write(&client, &topic, 0..100).await;
    let mut consumer =
        client.consumer().group(group).fetch_max_wait(NEVER).subscribe([&topic]).unwrap();
    until_caught_up(&mut consumer).await;
    within("a commit", consumer.control().commit()).await.unwrap();
}

async fn commit_metadata_reads_back_unchanged(cx: &Context) {
    let setup = Setup::new(cx).await;
    // Starting at the end adds ottla's own marker, which shares the 4,096 characters.
    let member = || setup.member(|builder| builder.start_at(Position::FromEnd(10)));
    let (mut consumer, longest) = (member(), format!("ottla:1:;{}", "é".repeat(4069)));
    read(&mut consumer, 2).await;
    let control = consumer.control();
    assert_eq!(control.committed_metadata(&setup.partition).await.unwrap(), "");
    let refused = control.commit_with_metadata(&setup.partition, &format!("{longest}x")).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    control.commit_with_metadata(&setup.partition, &longest).await.unwrap();
    read(&mut consumer, 1).await;
    consumer.close().await.unwrap();

    let mut consumer = member();
    let assigned = within("an event", consumer.recv_event()).await.unwrap();
    consumer.control().seek(&setup.partition, Position::Offset(7)).await.unwrap();
    assert_eq!(consumer.control().committed_metadata(&setup.partition).await.unwrap(), longest);
    drop(assigned);
    assert_eq!(read(&mut consumer, 1).await, [7]);
}
