//! The cases that count what a client asks of the brokers while it is idle, or they are in trouble.
//!
//! A dead client asks for nothing, so each case ends by checking that its clients still work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ottla::GroupProtocol;
use ottla::admin::NewTopic;
use ottla_bench::runner::Stage;
use protocol_tests::eventually;
use tokio::time::sleep;

use crate::clients::{Library, Membership, Running};
use crate::cluster::{COORDINATOR, Cluster, PARTITIONS, patience};
use crate::is_chosen;
use crate::link::Shape;
use crate::proxy::Link;
use crate::report::{Row, Target};
use crate::traffic::Traffic;

const LIBRARIES: [Library; 2] = [Library::Ottla, Library::Librdkafka];
const IDLE_AFTER: Duration = Duration::from_secs(10);
const KILLED: i32 = 3;

/// The same client of each library, each on a link of its own. ottla's is the first.
struct Pair {
    clients: [(Running, Arc<Link>); 2],
    /// The first check that either has failed, which voids the comparison.
    fault: Option<String>,
}

impl Pair {
    fn producers(cluster: &Cluster) -> Self {
        let clients = LIBRARIES.map(|library| {
            let (access, link) = cluster.link(library, Shape::NEARBY);
            (Running::producer(access), link)
        });
        Self { clients, fault: None }
    }

    async fn members(
        cluster: &Cluster,
        topics: &[String],
        protocol: Option<GroupProtocol>,
    ) -> Self {
        let member = async |library| {
            let (access, link) = cluster.link(library, Shape::NEARBY);
            let group = cluster.group_on(&topics[0]).await;
            let membership = Membership { topics: topics.to_vec(), protocol, ..group };
            (Running::member(access, membership), link)
        };
        Self { clients: [member(LIBRARIES[0]).await, member(LIBRARIES[1]).await], fault: None }
    }

    /// Has each producer send a record.
    fn send(&self, topic: &str, partition: i32) {
        for (producer, _) in &self.clients {
            producer.send(topic, Some(partition));
        }
    }

    /// Waits until each has written or read so many records.
    async fn expect(&mut self, records: u64, deadline: Instant) {
        for (library, (client, _)) in LIBRARIES.into_iter().zip(&self.clients) {
            if !client.reaches(records, deadline).await {
                let fault = format!("{library:?} did not reach {records}: {:?}", client.tally());
                self.fault.get_or_insert(fault);
            }
        }
    }

    fn take_traffic(&self) -> [Traffic; 2] {
        self.clients.each_ref().map(|(_, link)| link.take_traffic())
    }
}

/// Producers, and members that read what both of them write.
struct Flow {
    producers: Pair,
    members: Pair,
    /// How many records each producer must have had confirmed.
    due: u64,
}

impl Flow {
    async fn start(cluster: &Cluster, topics: &[String], protocol: Option<GroupProtocol>) -> Self {
        let members = Pair::members(cluster, topics, protocol).await;
        Self { producers: Pair::producers(cluster), members, due: 0 }
    }

    fn send(&mut self, topic: &str, partition: i32) {
        self.producers.send(topic, partition);
        self.due += 1;
    }

    async fn arrives(&mut self) {
        let deadline = patience();
        self.producers.expect(self.due, deadline).await;
        self.members.expect(2 * self.due, deadline).await;
    }

    /// Checks that a record gets through each partition of a topic.
    async fn passes_through(&mut self, topic: &str) {
        for partition in 0..PARTITIONS {
            self.send(topic, partition);
        }
        self.arrives().await;
    }
}

fn requests_row(case: &str, traffic: &[Traffic; 2], share: f64, fault: Option<String>) -> Row {
    let [ours, theirs] = traffic;
    Row {
        case: case.to_owned(),
        measure: "requests",
        ottla: ours.requests() as f64,
        yardstick: theirs.requests() as f64,
        target: Target::AtMost(share),
        fault,
        note: format!("ottla sent {}; librdkafka {}", ours.by_api(), theirs.by_api()),
    }
}

fn no_more(case: &str, measure: &'static str, [ours, theirs]: [u64; 2]) -> Row {
    Row {
        case: case.to_owned(),
        measure,
        ottla: ours as f64,
        yardstick: theirs as f64,
        target: Target::AtMost(1.0),
        fault: None,
        note: String::new(),
    }
}

/// No more requests in all than librdkafka, and no more bytes of metadata.
pub fn requests_and_metadata(
    case: &str,
    traffic: &[Traffic; 2],
    fault: Option<String>,
) -> [Row; 2] {
    let bytes = traffic.each_ref().map(|traffic| traffic.metadata_bytes);
    [requests_row(case, traffic, 1.0, fault), no_more(case, "metadata bytes", bytes)]
}

/// A minute in the life of a member that has had no record for ten seconds.
pub async fn idle_members(cluster: &Cluster) -> Vec<Row> {
    let protocols = [("classic", GroupProtocol::Classic), ("KIP-848", GroupProtocol::Consumer)];
    let cases = protocols.map(async |(label, protocol)| {
        let case = format!("Idle member, {label}");
        if !is_chosen(&case) {
            return Vec::new();
        }
        let topics = [cluster.topic(3).await];
        let mut flow = Flow::start(cluster, &topics, Some(protocol)).await;
        flow.passes_through(&topics[0]).await;
        sleep(IDLE_AFTER).await;
        flow.members.take_traffic();
        sleep(Duration::from_secs(60)).await;
        let traffic = flow.members.take_traffic();
        flow.passes_through(&topics[0]).await;
        let connections = traffic.each_ref().map(|traffic| traffic.most_connections);
        vec![
            requests_row(&case, &traffic, 0.5, flow.members.fault),
            no_more(&case, "connections", connections),
        ]
    });
    join_all(cases).await.into_iter().flatten().collect()
}

/// The coordinator is frozen for 5 s, and then another broker. Each has 2 s to recover.
pub async fn paused_brokers(cluster: &Cluster) -> Vec<Row> {
    const CASE: &str = "Two brokers pause";
    if !is_chosen(CASE) {
        return Vec::new();
    }
    let quiet_topic = [cluster.topic(3).await];
    let busy_topic = [cluster.topic(3).await];
    let mut quiet = Flow::start(cluster, &quiet_topic, None).await;
    let mut busy = Flow::start(cluster, &busy_topic, None).await;
    quiet.passes_through(&quiet_topic[0]).await;
    busy.passes_through(&busy_topic[0]).await;
    sleep(IDLE_AFTER).await;

    for pair in [&quiet.members, &busy.members, &busy.producers] {
        pair.take_traffic();
    }
    let pauses = async {
        for broker in [COORDINATOR, 2] {
            cluster.direct.freeze(broker);
            sleep(Duration::from_secs(5)).await;
            cluster.direct.revive(&[broker]).await;
            sleep(Duration::from_secs(2)).await;
        }
    };
    let writes = async {
        for partition in (0..PARTITIONS).cycle() {
            busy.send(&busy_topic[0], partition);
            sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        biased;
        () = pauses => {}
        () = writes => {}
    }
    let traffic = [&quiet.members, &busy.members, &busy.producers].map(Pair::take_traffic);
    quiet.passes_through(&quiet_topic[0]).await;
    busy.passes_through(&busy_topic[0]).await;

    let clients = [
        ("idle member", quiet.members.fault),
        ("member reading 10 records a second", busy.members.fault),
        ("producer of 5 a second", busy.producers.fault),
    ];
    let mut rows = Vec::new();
    for ((client, fault), traffic) in clients.into_iter().zip(traffic) {
        rows.push(requests_row(&format!("{CASE}, {client}"), &traffic, 2.0, fault));
    }
    rows
}

/// Unreplicated topics, with clients that use all of their partitions.
struct Outage {
    case: &'static str,
    flow: Flow,
    /// The partitions that keep their leader, and those that lose it.
    healthy: Vec<(String, i32)>,
    doomed: Vec<(String, i32)>,
}

impl Outage {
    async fn prepare(cluster: &Cluster, case: &'static str, topics: Vec<String>) -> Self {
        let mut flow = Flow::start(cluster, &topics, None).await;
        let mut healthy = Vec::new();
        let mut doomed = Vec::new();
        for ((topic, partition), leader) in cluster.leaders().await {
            if topics.contains(&topic) {
                flow.send(&topic, partition);
                let list = if leader == KILLED { &mut doomed } else { &mut healthy };
                list.push((topic, partition));
            }
        }
        flow.arrives().await;
        Self { case, flow, healthy, doomed }
    }
}

/// A broker is killed for good. The count covers 45 s, from 15 s after its partitions lost their
/// leader. All that time each producer holds a record for each of them.
pub async fn dead_broker(cluster: &Cluster) -> Vec<Row> {
    const FEW: &str = "Leaderless partitions";
    const MANY: &str = "2,000 topics with a broker down";
    let mut outages = Vec::new();
    if is_chosen(FEW) {
        outages.push(Outage::prepare(cluster, FEW, vec![cluster.topic(1).await]).await);
    }
    if is_chosen(MANY) {
        outages.push(Outage::prepare(cluster, MANY, many_topics(cluster).await).await);
    }
    let Some(first) = outages.first() else { return Vec::new() };

    let _port = cluster.proxy.refuse(KILLED).await;
    cluster.direct.kill(KILLED);
    let (topic, partition) = &first.doomed[0];
    eventually("the partitions to lose their leader", || async {
        let leader = cluster.direct.probe.leader_at(COORDINATOR, topic, *partition).await;
        leader.is_none().then_some(())
    })
    .await;
    for outage in &outages {
        for (topic, partition) in &outage.doomed {
            outage.flow.producers.send(topic, *partition);
        }
    }
    let take_traffic = || {
        let flows = outages.iter().map(|outage| &outage.flow);
        Vec::from_iter(flows.map(|flow| [&flow.members, &flow.producers].map(Pair::take_traffic)))
    };
    sleep(Duration::from_secs(15)).await;
    take_traffic();
    sleep(Duration::from_secs(45)).await;
    let traffic = take_traffic();

    let mut rows = Vec::new();
    for (outage, [of_members, of_producers]) in outages.into_iter().zip(traffic) {
        let Outage { case, mut flow, healthy, .. } = outage;
        for (topic, partition) in healthy {
            flow.send(&topic, partition);
        }
        flow.arrives().await;
        let (member, producer) = (format!("{case}, member"), format!("{case}, producer"));
        rows.extend(requests_and_metadata(&member, &of_members, flow.members.fault));
        rows.extend(requests_and_metadata(&producer, &of_producers, flow.producers.fault));
    }
    rows
}

async fn many_topics(cluster: &Cluster) -> Vec<String> {
    let names = Vec::from_iter((0..2000).map(|number| format!("one-of-many-{number:04}")));
    let admin = Stage::new(cluster.direct.seeds().remove(0)).admin;
    for some in names.chunks(200) {
        let topics = some.iter().map(|name| {
            NewTopic::new(name)
                .partitions(1)
                .replication_factor(1)
                .config("min.insync.replicas", "1")
        });
        admin.create_topics(topics).await.all().unwrap();
        // A broker that is given them all at once falls behind with its heartbeats.
        for name in &some[some.len() - 10..] {
            cluster.direct.probe.end(name, 0).await;
        }
    }
    names
}
