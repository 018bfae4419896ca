//! Groups whose members run in tasks of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ottla::{
    AssignContext, Assignor, BoxError, Consumer, ConsumerBuilder, Control, CustomStrategy,
    Strategy, TopicPartition,
};
use parking_lot::Mutex;
use protocol_tests::workload::*;
use protocol_tests::{Context, Tap, eventually, scenarios};
use tokio::task::JoinHandle;

scenarios! {
    shared the_others_take_over_from_a_killed_members_last_commit in both;
    alone the_same_holds_when_the_coordinator_is_killed_too in both;
    shared incremental_rebalances_repeat_nothing in both;
    shared eager_rebalances_repeat_nothing;
    shared a_change_between_cooperative_and_eager_repeats_nothing;
    shared a_custom_assignor_decides;
    shared members_get_the_partitions_in_their_racks since "2.4";
}

const SESSION: Duration = Duration::from_secs(12);

/// Which member processed which number.
type Journal = Arc<Mutex<Vec<(usize, u64)>>>;

struct Member {
    control: Control,
    tap: Tap,
    task: JoinHandle<()>,
}

struct Group<'a> {
    cx: &'a Context,
    topic: String,
    name: String,
    commit_interval: Option<Duration>,
    journal: Journal,
}

impl<'a> Group<'a> {
    async fn new(cx: &'a Context, partitions: i32, commit_interval: Option<Duration>) -> Self {
        Self {
            cx,
            topic: cx.topic(partitions).await,
            name: cx.group(SESSION).await,
            commit_interval,
            journal: Journal::default(),
        }
    }

    fn join(&self, id: usize, tune: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Member {
        let (client, tap) = self.cx.tapped();
        let consumer = client.build().unwrap().consumer().group(&self.name);
        let consumer = consumer.session_timeout(SESSION).commit_interval(self.commit_interval);
        let consumer = tune(consumer).subscribe([&self.topic]).unwrap();
        Member {
            control: consumer.control(),
            tap,
            task: tokio::spawn(work(id, consumer, self.journal.clone())),
        }
    }

    async fn shared_out(&self, members: &[Member], partitions: usize) {
        eventually("an even assignment", || async {
            let shares: Vec<_> = members.iter().map(|member| member.control.assignment()).collect();
            let all: BTreeSet<_> = shares.iter().flatten().collect();
            let even = shares.iter().all(|share| {
                share.len().abs_diff(partitions / members.len())
                    <= usize::from(!partitions.is_multiple_of(members.len()))
                    && !share.is_empty()
            });
            (even && all.len() == partitions && shares.concat().len() == partitions).then_some(())
        })
        .await;
    }

    async fn processed(&self, count: u64) {
        let distinct = || {
            self.journal.lock().iter().map(|(_, number)| *number).collect::<BTreeSet<_>>().len()
                as u64
        };
        eventually("records to be processed", || async { (distinct() == count).then_some(()) })
            .await;
    }
}

async fn work(id: usize, mut consumer: Consumer, journal: Journal) {
    while let Some(message) = consumer.recv().await.unwrap() {
        journal.lock().push((id, number(message.value())));
        message.ack();
    }
    consumer.close().await.unwrap();
}

async fn leave(member: Member) {
    member.control.stop();
    member.task.await.unwrap();
}

async fn the_others_take_over_from_a_killed_members_last_commit(cx: &Context) {
    kill_a_member(cx, false).await;
}

async fn the_same_holds_when_the_coordinator_is_killed_too(cx: &Context) {
    kill_a_member(cx, true).await;
}

async fn kill_a_member(cx: &Context, and_the_coordinator: bool) {
    let (group, client) = (Group::new(cx, 3, None).await, cx.client());
    let mut members: Vec<_> = (0..3).map(|id| group.join(id, |builder| builder)).collect();
    group.shared_out(&members, 3).await;
    write(&client, &group.topic, 0..1000).await;
    group.processed(1000).await;
    for member in &members {
        member.control.commit().await.unwrap();
    }
    write(&client, &group.topic, 1000..2000).await;
    group.processed(2000).await;

    // Nothing more gets out of it, so it neither commits nor leaves.
    let victim = members.remove(0);
    victim.tap.sever();
    victim.task.abort();
    if and_the_coordinator {
        cx.kill(cx.probe.coordinator(&group.name).await);
    }
    write(&client, &group.topic, 2000..3000).await;
    group.shared_out(&members, 3).await;
    group.processed(3000).await;
    for member in members {
        leave(member).await;
    }

    let mut processors = BTreeMap::<u64, Vec<usize>>::new();
    group
        .journal
        .lock()
        .iter()
        .for_each(|&(id, number)| processors.entry(number).or_default().push(id));
    assert!(processors.values().any(|ids| ids.len() == 2), "the victim had no uncommitted work");
    for (number, ids) in processors {
        let uncommitted = ids[0] == 0 && number >= 1000;
        assert_eq!(ids.len(), 1 + usize::from(uncommitted), "{number} was processed by {ids:?}");
    }
}

async fn incremental_rebalances_repeat_nothing(cx: &Context) {
    come_and_go(cx, |_, builder| builder).await;
}

async fn eager_rebalances_repeat_nothing(cx: &Context) {
    for strategy in [Strategy::Range, Strategy::RoundRobin, Strategy::Sticky] {
        come_and_go(cx, |_, builder| builder.strategies([strategy.clone()])).await;
    }
}

async fn a_change_between_cooperative_and_eager_repeats_nothing(cx: &Context) {
    come_and_go(
        cx,
        |id, builder| if id == 2 { builder.strategies([Strategy::Range]) } else { builder },
    )
    .await;
}

/// Everything goes to the member with the greatest user data.
struct Highest;

impl Assignor for Highest {
    fn assign(&self, group: &AssignContext) -> Result<BTreeMap<TopicPartition, String>, BoxError> {
        let winner = group.members().iter().max_by_key(|member| member.user_data()).unwrap();
        Ok(group.partitions().map(|partition| (partition, winner.id().to_owned())).collect())
    }
}

async fn a_custom_assignor_decides(cx: &Context) {
    let (group, mut members) = (Group::new(cx, 3, None).await, Vec::new());
    for id in 0..3 {
        let strategy = CustomStrategy::new("highest", Highest).cooperative().user_data(vec![id]);
        members.push(group.join(id.into(), |builder| builder.strategies([strategy.into()])));
        group.shared_out(&members[id.into()..], 3).await;
        write(&cx.client(), &group.topic, u64::from(id) * 100..u64::from(id + 1) * 100).await;
        group.processed(u64::from(id + 1) * 100).await;
    }
    let journal = group.journal.lock();
    assert!(journal.len() == 300 && journal.iter().all(|&(id, number)| id as u64 == number / 100));
}

/// The testkit has every partition in every rack, so there this checks only the bytes.
async fn members_get_the_partitions_in_their_racks(cx: &Context) {
    let (mut group, topic) = (Group::new(cx, 1, None).await, cx.name());
    cx.probe.create_topic(&topic, 6, 1, &[]).await;
    group.topic = topic;
    let members = [1, 2, 3].map(|id| {
        group.join(id, |builder| builder.rack(format!("rack-{id}")).strategies([Strategy::Range]))
    });
    group.shared_out(&members, 6).await;
    for (member, broker) in members.iter().zip(1..) {
        let mut near = BTreeSet::new();
        for index in 0..6 {
            let is_near = cx.probe.replicas(&group.topic, index as usize).await.contains(&broker);
            near.extend(is_near.then_some(index));
        }
        let own = BTreeSet::from_iter(member.control.assignment().iter().map(|p| p.partition()));
        assert_eq!(
            (&own & &near).len(),
            near.len().min(2),
            "it has {own:?}, and {near:?} are near"
        );
    }
}

/// Commits run all the time, so that they meet every phase of a rebalance.
async fn come_and_go(cx: &Context, tune: impl Fn(usize, ConsumerBuilder) -> ConsumerBuilder) {
    let group = Group::new(cx, 6, Some(Duration::from_millis(5))).await;
    let (producer, mut sent) = (cx.client().producer().build().unwrap(), 0);
    let writing = async {
        loop {
            producer.send(numbered(&group.topic, sent)).await.unwrap();
            sent += 1;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let mut members = Vec::new();
    let churn = async {
        for id in 0..5 {
            members.push(group.join(id, |builder| tune(id, builder)));
            group.shared_out(&members, 6).await;
            if members.len() == 3 {
                leave(members.remove(0)).await;
                group.shared_out(&members, 6).await;
            }
        }
    };
    tokio::select! {
        biased;
        () = churn => {}
        () = writing => {}
    }
    producer.close().await.unwrap();
    group.processed(sent).await;
    for member in members {
        leave(member).await;
    }
    let numbers: Vec<_> = group.journal.lock().iter().map(|(_, number)| *number).collect();
    assert_once_in_order(&numbers, 0..sent);
}
