//! Groups that ottla shares with the Java client, librdkafka and its own first release, while
//! records flow.
//!
//! Every member leaves in good order, so a record that is handled twice or out of order shows
//! that its partition had two owners. Under cooperative-sticky the other clients may give a
//! partition up without committing all that they read, so there only ottla's work must not repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use ottla::{ConsumerBuilder, Control, GroupProtocol, Strategy};
use ottla_wire::messages::{ApiKey, JoinGroupRequest};
use parking_lot::Mutex;
use protocol_tests::kafka::{Peer, Process};
use protocol_tests::workload::*;
use protocol_tests::{Context, Tap, eventually, kafka_scenarios, within};
use rustix::process::Signal;
use tokio::task::JoinHandle;

use crate::peers::released_command;

kafka_scenarios! {
    shared a_java_group_moves_to_ottla_one_instance_at_a_time_and_back;
    shared so_does_a_librdkafka_group;
    shared so_does_a_java_group_under_kip_848 since "4.0";
    shared so_do_java_groups_under_the_sticky_strategies;
    shared so_does_a_cooperative_librdkafka_group;
    shared classic_clients_can_join_a_group_that_ottla_began_under_kip_848 since "4.0";
    shared a_live_classic_group_of_ottla_can_move_to_kip_848 since "4.0";
    shared a_group_of_the_first_release_moves_to_this_one_and_back in both;
    shared the_first_release_and_this_one_read_each_others_commits in both;
}

const PARTITIONS: usize = 6;

#[derive(Clone, Copy)]
enum Kind {
    Ottla(fn(ConsumerBuilder) -> ConsumerBuilder),
    Java(&'static [&'static str]),
    Kcat(&'static [&'static str]),
    /// The `ottla` command of the first release.
    Released,
}

const OTTLA: Kind = Kind::Ottla(|builder| builder);

#[derive(Clone, Copy)]
enum Step {
    Join(Kind),
    /// The one that joined first.
    Leave,
}

enum Member {
    Own(Control, JoinHandle<()>),
    /// Java leaves when its input closes, and the commands on a signal.
    Foreign(Process, Option<Signal>, std::thread::JoinHandle<()>),
}

/// Which member handled which partition's record.
type Journal = Arc<Mutex<Vec<(usize, i32, u64)>>>;

struct Group<'a> {
    cx: &'a Context,
    topic: String,
    name: String,
    journal: Journal,
    members: BTreeMap<usize, Member>,
    taps: Vec<Tap>,
}

impl Group<'_> {
    fn start(&mut self, id: usize, kind: Kind) -> Member {
        let (journal, seeds) = (self.journal.clone(), self.cx.seeds());
        let (mut command, signal) = match kind {
            Kind::Java(settings) => (Peer(seeds).member(&self.topic, &self.name, settings), None),
            Kind::Kcat(settings) => {
                let mut kcat = Command::new("kcat");
                kcat.args([
                    "-b",
                    &seeds.join(","),
                    "-u",
                    "-q",
                    "-f",
                    "%p %s\n",
                    "-X",
                    "auto.offset.reset=earliest",
                ]);
                kcat.args(settings.iter().flat_map(|setting| ["-X", setting])).args([
                    "-G",
                    &self.name,
                    &self.topic,
                ]);
                (kcat, Some(Signal::TERM))
            }
            Kind::Released => {
                let mut command = released_member(self.cx, &self.topic, &self.name);
                command.args(["-f", "%p %s\\n"]);
                (command, Some(Signal::TERM))
            }
            Kind::Ottla(tune) => {
                let (client, tap) = self.cx.tapped();
                tap.record();
                self.taps.push(tap);
                let builder = tune(client.build().unwrap().consumer().group(&self.name));
                let mut consumer = builder.subscribe([&self.topic]).unwrap();
                return Member::Own(
                    consumer.control(),
                    tokio::spawn(async move {
                        while let Some(message) = consumer.recv().await.unwrap() {
                            journal.lock().push((id, message.partition(), number(message.value())));
                            message.ack();
                        }
                        consumer.close().await.unwrap();
                    }),
                );
            }
        };
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let reader = std::thread::spawn(move || {
            for line in lines.map(Result::unwrap) {
                let (partition, number) = line.split_once(' ').unwrap();
                journal.lock().push((id, partition.parse().unwrap(), number.parse().unwrap()));
            }
        });
        Member::Foreign(process, signal, reader)
    }

    async fn leave(&mut self) {
        match self.members.pop_first().unwrap().1 {
            Member::Own(control, task) => {
                control.stop();
                task.await.unwrap();
            }
            Member::Foreign(mut process, signal, reader) => {
                drop(process.0.stdin.take());
                signal.into_iter().for_each(|signal| process.signal(signal));
                let end = tokio::task::spawn_blocking(move || {
                    (reader.join().unwrap(), process.0.wait()).1
                });
                assert!(within("a member to leave", end).await.unwrap().unwrap().success());
            }
        }
    }

    async fn all_read(&self, sent: u64) {
        eventually("every record", || async {
            let numbers = BTreeSet::from_iter(self.journal.lock().iter().map(|entry| entry.2));
            (numbers.len() as u64 == sent).then_some(())
        })
        .await;
    }

    /// Waits until records from number `since` on are read from every partition, by every member.
    async fn shared_out(&self, since: u64) {
        eventually("every member to have its share", || async {
            let journal = self.journal.lock();
            let recent = journal.iter().filter(|entry| entry.2 >= since);
            let readers: BTreeMap<_, _> =
                recent.map(|&(id, partition, _)| (partition, id)).collect();
            let busy: BTreeSet<_> = readers.values().collect();
            (readers.len() == PARTITIONS && busy.into_iter().eq(self.members.keys())).then_some(())
        })
        .await;
    }
}

/// Gives the taps of ottla's members.
async fn run(cx: &Context, steps: &[Step]) -> Vec<Tap> {
    let (topic, name, journal) = (cx.topic(PARTITIONS as i32).await, cx.name(), Journal::default());
    if protocol_tests::kafka::Release::chosen().is_at_least("4.0") {
        cx.probe.set_session(&name, Duration::from_secs(45)).await;
    }
    let mut group = Group {
        cx,
        topic: topic.clone(),
        name,
        journal,
        members: BTreeMap::new(),
        taps: Vec::new(),
    };
    let (producer, sent) = (cx.client().producer().build().unwrap(), AtomicU64::new(0));
    let pen = tokio::sync::Mutex::new(());
    let writing = async {
        loop {
            let held = pen.lock().await;
            producer.send(numbered(&topic, sent.load(SeqCst))).await.unwrap();
            sent.fetch_add(1, SeqCst);
            drop(held);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let churn = async {
        for (id, step) in steps.iter().enumerate() {
            match step {
                Step::Join(kind) => {
                    let member = group.start(id, *kind);
                    group.members.insert(id, member);
                }
                // kcat commits a record that reaches it after its signal, and does not print it.
                Step::Leave
                    if matches!(
                        group.members.keys().next().map(|id| steps[*id]),
                        Some(Step::Join(Kind::Kcat(_)))
                    ) =>
                {
                    let _held = pen.lock().await;
                    group.all_read(sent.load(SeqCst)).await;
                    group.leave().await;
                }
                Step::Leave => group.leave().await,
            }
            group.shared_out(sent.load(SeqCst)).await;
        }
    };
    tokio::select! { biased; () = churn => {}, () = writing => {} }
    producer.close().await.unwrap();
    let (sent, numbers) = (sent.into_inner(), || {
        group.journal.lock().iter().map(|entry| entry.2).collect::<Vec<_>>()
    });
    group.all_read(sent).await;
    let commits_all = |step: &Step| match step {
        Step::Join(Kind::Java(settings) | Kind::Kcat(settings)) => {
            !settings.concat().to_lowercase().contains("cooperative")
        }
        _ => true,
    };
    if steps.iter().all(commits_all) {
        assert_once_in_order(&numbers(), 0..sent);
    }
    let mut ours = BTreeSet::new();
    for &(id, _, number) in group.journal.lock().iter() {
        assert!(!ours.contains(&number), "member {id} repeats {number}");
        ours.extend(matches!(steps[id], Step::Join(Kind::Ottla(_))).then_some(number));
    }
    group.taps
}

/// ottla follows a foreign leader, outvotes it, takes over, and then leads a foreign member.
async fn migrate(cx: &Context, old: Kind, new: Kind) -> Vec<Tap> {
    use Step::{Join, Leave};
    run(cx, &[Join(old), Join(new), Join(new), Leave, Join(old), Leave, Leave]).await
}

#[track_caller]
fn assert_led_and_followed(taps: &[Tap]) {
    let joins = |tap: &Tap| {
        tap.recorded().iter().filter_map(|e| e.answer_to::<JoinGroupRequest>()).collect::<Vec<_>>()
    };
    let joins: Vec<_> = taps.iter().flat_map(joins).filter(|join| join.error_code == 0).collect();
    let is_foreign = |id: &str| !id.starts_with("ottla-");
    assert!(joins.iter().any(|join| is_foreign(&join.leader)), "it never followed");
    assert!(
        joins.iter().flat_map(|join| &join.members).any(|m| is_foreign(&m.member_id)),
        "it never led"
    );
}

async fn a_java_group_moves_to_ottla_one_instance_at_a_time_and_back(cx: &Context) {
    assert_led_and_followed(&migrate(cx, Kind::Java(&[]), OTTLA).await);
}

async fn so_does_a_librdkafka_group(cx: &Context) {
    assert_led_and_followed(&migrate(cx, Kind::Kcat(&[]), OTTLA).await);
}

async fn so_does_a_java_group_under_kip_848(cx: &Context) {
    let taps = migrate(cx, Kind::Java(&["group.protocol=consumer"]), OTTLA).await;
    assert!(taps.iter().all(|tap| tap.requests(ApiKey::JoinGroup) == 0));
}

async fn so_do_java_groups_under_the_sticky_strategies(cx: &Context) {
    const EAGER: &[&str] = &[
        "partition.assignment.strategy=org.apache.kafka.clients.consumer.StickyAssignor",
        "heartbeat.interval.ms=500",
    ];
    const COOPERATIVE: &[&str] = &[
        "partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
        "heartbeat.interval.ms=500",
    ];
    assert_led_and_followed(
        &migrate(cx, Kind::Java(EAGER), Kind::Ottla(|b| b.strategies([Strategy::Sticky]))).await,
    );
    let cooperative = Kind::Ottla(|b| b.strategies([Strategy::CooperativeSticky]));
    assert_led_and_followed(&migrate(cx, Kind::Java(COOPERATIVE), cooperative).await);
}

async fn so_does_a_cooperative_librdkafka_group(cx: &Context) {
    let kcat = Kind::Kcat(&[
        "partition.assignment.strategy=cooperative-sticky",
        "heartbeat.interval.ms=500",
    ]);
    assert_led_and_followed(&migrate(cx, kcat, OTTLA).await);
}

async fn classic_clients_can_join_a_group_that_ottla_began_under_kip_848(cx: &Context) {
    use Step::{Join, Leave};
    let taps =
        run(cx, &[Join(OTTLA), Join(Kind::Kcat(&[])), Join(Kind::Java(&[])), Leave, Join(OTTLA)])
            .await;
    assert_eq!(taps[0].requests(ApiKey::JoinGroup), 0);
}

async fn a_live_classic_group_of_ottla_can_move_to_kip_848(cx: &Context) {
    use Step::{Join, Leave};
    let classic = Join(Kind::Ottla(|b| b.group_protocol(GroupProtocol::Classic)));
    let consumer = Join(Kind::Ottla(|b| b.group_protocol(GroupProtocol::Consumer)));
    run(cx, &[classic, classic, consumer, Leave, consumer, Leave]).await;
}

fn released_member(cx: &Context, topic: &str, group: &str) -> Command {
    let mut command = released_command();
    command.args(["consume", "-b", &cx.seeds().join(","), "-t", topic, "-g", group]);
    command.args(["-X", "client.id=released", "-X", &format!("group.protocol={:?}", cx.protocol)]);
    command
}

async fn a_group_of_the_first_release_moves_to_this_one_and_back(cx: &Context) {
    let taps = migrate(cx, Kind::Released, OTTLA).await;
    if cx.protocol == GroupProtocol::Classic {
        assert_led_and_followed(&taps);
    } else {
        assert!(taps.iter().all(|tap| tap.requests(ApiKey::JoinGroup) == 0));
    }
}

async fn the_first_release_and_this_one_read_each_others_commits(cx: &Context) {
    let (topic, group) = (cx.topic(1).await, cx.name());
    write(&cx.client(), &topic, 0..20).await;
    for first in [0, 10] {
        let mut command = released_member(cx, &topic, &group);
        let output = tokio::task::spawn_blocking(move || command.args(["-c", "5"]).output());
        let output = within("the released command", output).await.unwrap().unwrap();
        assert!(output.status.success(), "{output:?}");
        let lines = output.stdout.lines();
        let numbers = lines.map(|line| line.unwrap().parse::<u64>().unwrap());
        assert_eq!(Vec::from_iter(numbers), Vec::from_iter(first..first + 5));

        let mut consumer = cx.client().consumer().group(&group).subscribe([&topic]).unwrap();
        assert_eq!(read(&mut consumer, 5).await, Vec::from_iter(first + 5..first + 10));
        consumer.close().await.unwrap();
    }
}
