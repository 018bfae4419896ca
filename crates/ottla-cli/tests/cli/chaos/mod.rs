//! Producers and a group against real brokers that are killed, frozen and restarted, for
//! `CHAOS_SECONDS` (and for at least one fault of each kind). Some clients are tasks,
//! whose connections can be cut, and some are `ottla` processes, which can be frozen and killed.

mod pipeline;
mod queue;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ottla::{Client, Compression, Record, WriteOutcome};
use parking_lot::Mutex;
use protocol_tests::kafka::{Peer, Process, cluster};
use protocol_tests::workload::number;
use protocol_tests::{Context, Logged, Tap, eventually, kafka_scenarios, within};
use rand::seq::SliceRandom;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::start;

kafka_scenarios! {
    alone nothing_is_lost_duplicated_reordered_or_skipped in both;
}

const PARTITIONS: usize = 6;
const SESSION: Duration = Duration::from_secs(6);
/// Each producer's numbers start at its multiple of this.
const STRIDE: u64 = 1 << 40;
/// Each of the three producers sends so many records a tick.
const BURST: u64 = 10;
const TICK: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillBroker,
    FreezeBroker,
    RollingRestart,
    Election,
    CutConnections,
    FreezeClients,
    KillMember,
}

/// For each member, the partition, offset and number of what it read.
type Reads = BTreeMap<usize, Vec<(i32, i64, u64)>>;

#[derive(Default)]
struct History {
    stopping: AtomicBool,
    /// Each record's number, with its outcome if it failed.
    sent: Mutex<BTreeMap<u64, Option<WriteOutcome>>>,

    read: Mutex<Reads>,
}

struct Run<'a> {
    cx: &'a Context,
    topic: String,
    history: Arc<History>,
    taps: Vec<Tap>,
    producer: Process,
    member: Process,
    members_started: usize,
}

fn seconds() -> Duration {
    Duration::from_secs(
        std::env::var("CHAOS_SECONDS").map_or(10, |seconds| seconds.parse().unwrap()),
    )
}

async fn nothing_is_lost_duplicated_reordered_or_skipped(cx: &Context) {
    let (topic, history) = (cx.topic(PARTITIONS as i32).await, Arc::new(History::default()));
    if cx.protocol == ottla::GroupProtocol::Consumer {
        cx.probe.set_session(&topic, SESSION).await;
    }
    let (mut taps, mut producers, mut members) = (Vec::new(), Vec::new(), Vec::new());
    for (id, compression) in [(0, Compression::None), (1, Compression::Lz4)] {
        let (client, tap) = cx.tapped();
        let client = client.build().unwrap();
        taps.push(tap);
        producers.push(tokio::spawn(produce(
            client.clone(),
            topic.clone(),
            id,
            compression,
            history.clone(),
        )));
        let builder = client
            .consumer()
            .group(&topic)
            .session_timeout(SESSION)
            .commit_interval(Duration::from_secs(1));
        let consumer = builder.subscribe([&topic]).unwrap();
        members.push((
            consumer.control(),
            tokio::spawn(consume(consumer, id as usize, history.clone())),
        ));
    }
    let (mut producer, _) = start(&cx.seeds().join(","), &format!("produce -t {topic} -z snappy"));
    let feeder = feed(producer.0.stdin.take().unwrap(), history.clone());
    let member = start_member(cx, &topic, 2, &history);
    let mut run = Run { cx, topic, history, taps, producer, member, members_started: 3 };

    use Fault::*;
    let (began, mut struck) = (Instant::now(), BTreeMap::<Fault, u32>::new());
    while began.elapsed() < seconds() {
        let mut faults = [
            KillBroker,
            FreezeBroker,
            RollingRestart,
            Election,
            CutConnections,
            FreezeClients,
            KillMember,
        ];
        faults.shuffle(&mut rand::rng());
        for fault in faults {
            println!("{:4} s  {fault:?}", began.elapsed().as_secs());
            run.strike(fault).await;
            *struck.entry(fault).or_default() += 1;
            sleep(Duration::from_secs(1)).await;
        }
    }

    run.history.stopping.store(true, Ordering::SeqCst);
    within("the producers", futures_util::future::try_join_all(producers)).await.unwrap();
    feeder.join().unwrap();
    assert!(run.producer.0.wait().unwrap().success());
    let log = cx.probe.records(&run.topic).await;
    check_log(&run.history.sent.lock(), &log);
    let ends: BTreeMap<_, _> =
        log.iter().map(|record| (record.partition, record.offset + 1)).collect();
    for (partition, end) in ends {
        eventually("the last commit", || async {
            cx.probe.committed(&run.topic, &run.topic, partition).await.filter(|at| *at == end)
        })
        .await;
    }
    run.member.signal(Signal::TERM);
    assert!(run.member.0.wait().unwrap().success());
    for (control, task) in members {
        control.stop();
        task.await.unwrap();
    }
    let repeats = check_reads(&run.history.read.lock(), &log);
    let failed = run.history.sent.lock().values().flatten().count();
    let resent: u64 = run.taps.iter().map(Tap::resent_batches).sum();
    println!("{} s, {struck:?}", began.elapsed().as_secs());
    println!(
        "{} records logged, {failed} sends failed, {resent} batches resent, {repeats} records read again",
        log.len()
    );
}

impl Run<'_> {
    async fn strike(&mut self, fault: Fault) {
        let (cx, broker) = (self.cx, rand::random_range(1..=3));
        // Sometimes shorter than a broker's or a member's session, and sometimes longer.
        let a_while = sleep(Duration::from_millis(rand::random_range(500..9000)));
        match fault {
            Fault::KillBroker | Fault::FreezeBroker => {
                if fault == Fault::KillBroker {
                    cx.kill(broker)
                } else {
                    cx.freeze(broker)
                }
                a_while.await;
                self.mend(broker).await;
            }
            Fault::RollingRestart => {
                for broker in 1..=3 {
                    tokio::task::spawn_blocking(move || cluster().shut_down(broker)).await.unwrap();
                    self.mend(broker).await;
                }
            }
            Fault::Election if protocol_tests::kafka::Release::chosen().is_at_least("2.4") => {
                Peer(cx.seeds()).admin(&["elect", "PREFERRED"]).await;
            }
            // Older brokers have no request for an election.
            Fault::Election | Fault::CutConnections => {
                for tap in self.taps.iter().cycle().take(10) {
                    tap.hold_produce_answers(true);
                    sleep(Duration::from_millis(rand::random_range(0..200))).await;
                    tap.cut();
                    tap.hold_produce_answers(false);
                }
            }
            Fault::FreezeClients => {
                self.member.signal(Signal::STOP);
                self.producer.signal(Signal::STOP);
                a_while.await;
                self.member.signal(Signal::CONT);
                self.producer.signal(Signal::CONT);
            }
            Fault::KillMember => {
                self.member = start_member(cx, &self.topic, self.members_started, &self.history);
                self.members_started += 1;
            }
        }
    }

    async fn mend(&self, broker: i32) {
        self.cx.revive(&[broker]).await;
        self.cx.probe.in_sync().await;
    }
}

async fn produce(
    client: Client,
    topic: String,
    id: u64,
    compression: Compression,
    history: Arc<History>,
) {
    let (producer, mut next) =
        (client.producer().compression(compression).build().unwrap(), id * STRIDE);
    let (mut bursts, mut ticks) = (tokio::task::JoinSet::new(), tokio::time::interval(TICK));
    while !history.stopping.load(Ordering::SeqCst) {
        let mut deliveries = Vec::new();
        for number in next..next + BURST {
            let record =
                Record::new(&topic).key((number % 101).to_string()).value(number.to_string());
            deliveries.push((number, producer.send(record).await.unwrap()));
        }
        next += BURST;
        let history = history.clone();
        bursts.spawn(async move {
            for (number, delivery) in deliveries {
                let outcome = delivery.await.err().map(|error| error.write_outcome().unwrap());
                history.sent.lock().insert(number, outcome);
            }
        });
        while bursts.try_join_next().is_some() {}
        ticks.tick().await;
    }
    bursts.join_all().await;
}

/// The command ends with status 0 only if all of its input was written.
fn feed(
    mut input: impl Write + Send + 'static,
    history: Arc<History>,
) -> std::thread::JoinHandle<()> {
    std::thread::spawn(move || {
        for next in (2 * STRIDE..)
            .step_by(BURST as usize)
            .take_while(|_| !history.stopping.load(Ordering::SeqCst))
        {
            input.write_all(crate::numbers(next..next + BURST).as_bytes()).unwrap();
            history.sent.lock().extend((next..next + BURST).map(|number| (number, None)));
            std::thread::sleep(TICK);
        }
    })
}

/// One member receives in a loop, and the other runs many handlers.
async fn consume(mut consumer: ottla::Consumer, id: usize, history: Arc<History>) {
    let note = move |message: &ottla::Message| {
        let read = (message.partition(), message.offset(), number(message.value()));
        history.read.lock().entry(id).or_default().push(read);
    };
    if id == 1 {
        let handler = move |message: Arc<_>| {
            note(&message);
            std::future::ready(Ok(()))
        };
        return consumer.process(ottla::ProcessOptions::new(16), handler).await.unwrap();
    }
    while let Some(message) = consumer.recv().await.unwrap() {
        note(&message);
        message.ack();
    }
    consumer.close().await.unwrap();
}

fn start_member(cx: &Context, topic: &str, id: usize, history: &Arc<History>) -> Process {
    let settings = format!(
        "-X group.protocol={:?} -X session.timeout.ms={} -X auto.commit.interval.ms=1000",
        cx.protocol,
        SESSION.as_millis()
    );
    let (member, lines) = start(
        &cx.seeds().join(","),
        &format!(r"consume -t {topic} -g {topic} {settings} -f %p,%o,%s,\n"),
    );
    let history = history.clone();
    std::thread::spawn(move || {
        // A killed process can leave half a line, which lacks its last comma.
        for line in lines.map(Result::unwrap) {
            if let [partition, offset, number, ""] = line.split(',').collect::<Vec<_>>()[..] {
                history.read.lock().entry(id).or_default().push((
                    partition.parse().unwrap(),
                    offset.parse().unwrap(),
                    number.parse().unwrap(),
                ));
            }
        }
    });
    member
}

fn check_log(sent: &BTreeMap<u64, Option<WriteOutcome>>, log: &[Logged]) {
    let (mut logged, mut latest) = (BTreeSet::new(), BTreeMap::new());
    for record in log {
        let number = number(record.value.as_deref());
        assert!(logged.insert(number), "{number} is duplicated");
        assert!(
            latest.insert((record.partition, number / STRIDE), number) < Some(number),
            "{number} is reordered"
        );
        assert!(
            matches!(sent.get(&number), Some(None | Some(WriteOutcome::Unknown))),
            "{number} should not be there"
        );
    }
    for (number, outcome) in sent {
        assert!(outcome.is_some() || logged.contains(number), "{number} is lost");
    }
}

/// Gives how many reads were repeats.
fn check_reads(read: &Reads, log: &[Logged]) -> usize {
    let distinct: BTreeSet<_> = read.values().flatten().copied().collect();
    let logged: BTreeSet<_> = log
        .iter()
        .map(|record| (record.partition, record.offset, number(record.value.as_deref())))
        .collect();
    assert_eq!(logged.difference(&distinct).next(), None, "a record was skipped");
    assert_eq!(
        distinct.difference(&logged).next(),
        None,
        "a record was read that is not in the log"
    );
    read.values().map(Vec::len).sum::<usize>() - distinct.len()
}
