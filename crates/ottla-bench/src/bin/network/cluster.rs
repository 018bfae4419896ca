//! Three real brokers behind the proxy, and the topics and groups that the cases use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_wire::messages::MetadataRequest;
use protocol_tests::kafka::{Proxied, Release};
use protocol_tests::{Context, eventually};

use crate::clients::{Access, Library, Membership, Running};
use crate::link::Shape;
use crate::proxy::{Link, Proxy};

pub const PARTITIONS: i32 = 6;
/// The broker that coordinates every group.
pub const COORDINATOR: i32 = 1;
/// For what is only preparation.
const PATIENCE: Duration = Duration::from_secs(120);

/// Kafka's own defaults, where the tests' harness hurries. A pause of 5 s then moves no leader.
const SETTINGS: &str = "broker.session.timeout.ms=9000
broker.heartbeat.interval.ms=2000
replica.lag.time.max.ms=30000
log.retention.check.interval.ms=300000
log.cleaner.backoff.ms=15000
producer.id.expiration.check.interval.ms=600000";

pub fn patience() -> Instant {
    Instant::now() + PATIENCE
}

pub struct Cluster {
    /// Straight to the brokers.
    pub direct: Context,
    pub proxy: Proxy,
}

impl Cluster {
    pub async fn start() -> Self {
        let listeners = Vec::from_iter((0..3).map(|_| Proxy::listen()));
        let advertised = Vec::from_iter(listeners.iter().map(|port| port.local_addr().unwrap()));
        let kafka = Proxied::start(Release::chosen(), &advertised, SETTINGS);
        let proxy = Proxy::start(listeners, &kafka.upstreams);
        let cluster = Self { direct: kafka.context("network"), proxy };
        cluster.direct.probe.in_sync().await;

        // A broker is slow the first time that it serves each API, whoever asks.
        for library in [Library::Ottla, Library::Librdkafka] {
            let topic = cluster.topic(3).await;
            cluster.fill(library, &topic, 5000).await;
            let member = Running::member(cluster.bypass(library), cluster.group_on(&topic).await);
            assert!(member.reaches(5000, patience()).await, "{:?}", member.tally());
        }
        cluster
    }

    /// A new link, and the way onto it.
    pub fn link(&self, library: Library, shape: Shape) -> (Access, Arc<Link>) {
        let link = self.proxy.new_link(shape);
        let seeds = self.proxy.addresses.iter().map(ToString::to_string).collect();
        (Access { library, seeds, client_id: link.client_id.clone() }, link)
    }

    fn bypass(&self, library: Library) -> Access {
        Access { library, seeds: self.direct.seeds(), client_id: "direct".to_owned() }
    }

    /// Creates a topic whose six partitions are spread over the brokers.
    pub async fn topic(&self, replicas: i16) -> String {
        let name = self.direct.name();
        let configs = [("min.insync.replicas", "1"), ("file.delete.delay.ms", "0")];
        self.direct.probe.create_topic(&name, PARTITIONS, replicas, &configs).await;
        name
    }

    /// Creates a topic with so many records, in librdkafka's batches of up to 1 MB.
    pub async fn backlog(&self, records: u64) -> String {
        let topic = self.topic(1).await;
        self.fill(Library::Librdkafka, &topic, records).await;
        assert_eq!(self.logged(&topic).await, records);
        topic
    }

    async fn fill(&self, library: Library, topic: &str, records: u64) {
        let producer = Running::producer(self.bypass(library));
        for _ in 0..records {
            producer.send(topic, None);
        }
        assert!(producer.reaches(records, patience()).await, "{:?}", producer.tally());
    }

    /// How many records the brokers hold.
    pub async fn logged(&self, topic: &str) -> u64 {
        let mut records = 0;
        for partition in 0..PARTITIONS {
            records += self.direct.probe.end(topic, partition).await as u64;
        }
        records
    }

    /// The only member of a new group.
    pub async fn group_on(&self, topic: &str) -> Membership {
        loop {
            let group = self.direct.name();
            if self.direct.probe.coordinator(&group).await == COORDINATOR {
                let topics = vec![topic.to_owned()];
                return Membership { group, topics, ..Membership::default() };
            }
        }
    }

    /// The leader of each partition of every topic, or -1.
    pub async fn leaders(&self) -> BTreeMap<(String, i32), i32> {
        let request = MetadataRequest::default().with_topics(None);
        let view = eventually("metadata", || self.direct.probe.call(COORDINATOR, 7, &request));
        let mut leaders = BTreeMap::new();
        for topic in view.await.topics {
            let name = topic.name.unwrap().to_string();
            for partition in topic.partitions {
                leaders.insert((name.clone(), partition.partition_index), partition.leader_id.0);
            }
        }
        leaders
    }
}
