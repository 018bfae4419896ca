//! The handle through which a test inspects and breaks the cluster.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::batch::RawBatch;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use crate::log::READ_COMMITTED;
use crate::state::{Broker, Condition, Partition, Shared};
use crate::{Api, ClusterBuilder, Fault, Quota, StoredRecord, api, serve};

/// How much an in-memory stream holds, like a socket's buffer.
const STREAM_BUFFER: usize = 256 << 10;

/// Kafka brokers running in this process. Dropping it stops them and discards everything.
///
/// # Panics
///
/// Except for `create_topic`, `deny_topic`, `set_topic_error`, `committed` and `connect`, a method that is given a
/// broker, topic or partition that does not exist panics, naming it.
pub struct Cluster {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

/// Starting and reaching the cluster.
impl Cluster {
    /// Starts so many brokers on free loopback ports.
    ///
    /// # Errors
    ///
    /// As for [`ClusterBuilder::start`].
    pub async fn start(brokers: u16) -> io::Result<Self> {
        Self::builder().brokers(brokers).start().await
    }

    /// Starts with other settings.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::new()
    }

    pub(crate) fn new(shared: Arc<Shared>, tasks: JoinSet<()>) -> Self {
        Self { shared, _tasks: tasks }
    }

    /// Each broker's `host:port`, in the order of their ids.
    pub fn bootstrap(&self) -> Vec<String> {
        let address = |broker: &Broker| format!("{}:{}", broker.host, broker.port);
        self.shared.peek(|state| state.brokers.values().map(address).collect())
    }

    /// Opens an in-memory stream to the broker that advertises this address.
    ///
    /// # Errors
    ///
    /// `ConnectionRefused` if there is no such broker, or it is stopped.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn connect(
        &self,
        host: &str,
        port: u16,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        let id = self.shared.peek(|state| {
            let mut up = state.brokers.iter().filter(|(_, b)| b.condition != Condition::Stopped);
            up.find(|(_, broker)| broker.host == host && broker.port == port).map(|(&id, _)| id)
        });
        let id = id.ok_or(io::ErrorKind::ConnectionRefused)?;
        let (client, server) = tokio::io::duplex(STREAM_BUFFER);
        serve::accept(&self.shared, id, server);
        Ok(client)
    }
}

/// Topics and what they hold.
impl Cluster {
    /// Creates a topic, or grows it to so many partitions.
    pub fn create_topic(&self, topic: &str, partitions: usize) {
        self.shared.change(|state| {
            state.ensure_topic(topic, partitions);
        });
    }

    /// Changes one of a topic's settings, as CreateTopics and IncrementalAlterConfigs also can. Any
    /// name is kept and described. These take effect:
    ///
    /// | Setting | Effect |
    /// |---|---|
    /// | `max.message.bytes` | A larger batch is refused. |
    /// | `message.timestamp.before.max.ms`, `.after.max.ms`, `.difference.max.ms` | A record too far from the brokers' clock is rejected. No limit by default. |
    /// | `cleanup.policy` | With `compact`, a record without a key is rejected, and closed segments are compacted whatever their dirty ratio. |
    /// | `delete.retention.ms` | How long compaction spares tombstones and transaction markers. |
    /// | `retention.ms`, `retention.bytes` | Whole segments are deleted. No limit by default. |
    /// | `segment.ms`, `segment.bytes` | When a segment is closed. |
    ///
    /// A rejected record fails its whole batch, and the response names it (KIP-467) unless the
    /// cluster poses as Kafka 2.1. Compaction and retention run at the
    /// [`cleanup_interval`](ClusterBuilder::cleanup_interval).
    ///
    /// # Panics
    ///
    /// If the value is not valid for one of these.
    pub fn set_topic_config(&self, topic: &str, name: &str, value: &str) {
        let changed = self.shared.change(|state| {
            let config = &mut state.topics.get_mut(topic)?.config;
            Some(config.with(name, Some(value)).map(|changed| *config = changed))
        });
        let changed = changed.unwrap_or_else(|| panic!("no topic {topic}"));
        assert!(changed.is_ok(), "{value} is not a valid {name}");
    }

    /// Deletes a topic, with the offsets committed for it.
    pub fn delete_topic(&self, topic: &str) {
        assert!(self.shared.change(|state| state.delete_topic(topic)), "no topic {topic}");
    }

    /// The names of the topics, in order.
    pub fn topics(&self) -> Vec<String> {
        self.shared.peek(|state| state.topics.keys().cloned().collect())
    }

    /// How many partitions a topic has.
    pub fn partitions(&self, topic: &str) -> usize {
        let count = self.shared.peek(|state| Some(state.topics.get(topic)?.partitions.len()));
        count.unwrap_or_else(|| panic!("no topic {topic}"))
    }

    /// The records of a partition, those of aborted and open transactions included. Control batches,
    /// and batches that cannot be decoded, are left out.
    pub fn records(&self, topic: &str, partition: i32) -> Vec<StoredRecord> {
        self.partition(topic, partition, |partition| partition.log.records(0).collect())
    }

    /// The records of a partition, as a consumer under read_committed sees them.
    pub fn committed_records(&self, topic: &str, partition: i32) -> Vec<StoredRecord> {
        self.partition(topic, partition, |partition| {
            partition.log.records(READ_COMMITTED).collect()
        })
    }

    /// Appends an encoded record batch at the end of the log, checking only its header. This
    /// plants what no producer can: damaged, compacted or control batches.
    ///
    /// # Panics
    ///
    /// Unless `batch` starts with a whole batch. What follows that is ignored.
    pub fn append_batch(&self, topic: &str, partition: i32, mut batch: &[u8]) {
        let batch = RawBatch::split_off(&mut batch).ok().flatten().expect("a whole batch");
        self.partition(topic, partition, |partition| partition.log.append_unchecked(&batch));
    }

    /// The broker that leads a partition.
    pub fn leader(&self, topic: &str, partition: i32) -> Option<i32> {
        self.partition(topic, partition, |partition| partition.leader)
    }

    /// The broker that coordinates a group.
    pub fn coordinator(&self, group: &str) -> Option<i32> {
        self.shared.peek(|state| state.group(group).coordinator)
    }

    /// The offset that a group has committed.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let key = (topic.to_owned(), partition);
        self.shared.peek(|state| Some(state.groups.get(group)?.offsets.get(&key)?.offset))
    }

    /// How many requests of one kind have arrived, at all brokers together.
    pub fn requests_seen(&self, api: Api) -> u64 {
        self.shared.peek(|state| state.requests_seen.get(&(api as i16)).copied().unwrap_or(0))
    }
}

/// Faults.
impl Cluster {
    /// Stops a broker as a crash would: its connections close, and others take over its work.
    pub fn stop(&self, broker: i32) {
        self.set_condition(broker, Condition::Stopped);
    }

    /// Freezes a broker, as when its host vanishes: connections stay open, and nothing answers.
    pub fn freeze(&self, broker: i32) {
        self.set_condition(broker, Condition::Frozen);
    }

    /// Brings a stopped or frozen broker back. It leads only what had no leader.
    pub fn resume(&self, broker: i32) {
        self.set_condition(broker, Condition::Running);
    }

    /// Closes every connection to a broker, which stays up.
    pub fn cut_connections(&self, broker: i32) {
        self.broker(broker, |broker| broker.incarnation += 1);
    }

    /// Makes a broker advertise another address, and closes its connections. Only
    /// [`connect`](Self::connect) follows the change; a TCP listener stays where it is.
    pub fn readvertise(&self, broker: i32, host: &str, port: u16) {
        self.broker(broker, |broker| (broker.host, broker.port) = (host.to_owned(), port));
        self.cut_connections(broker);
    }

    /// While `lagging`, a broker answers Metadata with the cluster as it is now, even after a
    /// topic has been deleted or recreated. Its other responses stay up to date.
    pub fn lag_metadata(&self, broker: i32, lagging: bool) {
        let view = self.shared.peek(|state| lagging.then(|| api::metadata::view(state, |_| true)));
        self.broker(broker, |broker| broker.stale_view = view);
    }

    /// Elects a leader for a partition, in a new leader epoch.
    pub fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        self.broker(broker, |_| {});
        self.partition(topic, partition, |partition| partition.elect(Some(broker)));
    }

    /// Leaves a partition without a leader, until [`move_leader`](Self::move_leader) gives it one.
    pub fn remove_leader(&self, topic: &str, partition: i32) {
        self.partition(topic, partition, |partition| {
            partition.elect(None);
            partition.stays_leaderless = true;
        });
    }

    /// Has a partition's leader send every consumer to this broker (KIP-392). With `None`, it goes by
    /// their racks again.
    pub fn set_read_replica(&self, topic: &str, partition: i32, broker: Option<i32>) {
        if let Some(broker) = broker {
            self.broker(broker, |_| {});
        }
        self.partition(topic, partition, |partition| partition.read_replica = broker);
    }

    /// Moves a broker to another rack.
    pub fn set_rack(&self, broker: i32, rack: &str) {
        self.broker(broker, |broker| broker.rack = rack.to_owned());
    }

    /// Holds back each of a broker's responses for so long.
    pub fn set_latency(&self, broker: i32, latency: Duration) {
        self.broker(broker, |broker| broker.latency = latency);
    }

    /// Offers only these versions of an API, as far as the cluster has them, so `0..=i16::MAX` lifts the
    /// limit. Clients learn of that on their next connection, and any other version closes theirs.
    pub fn limit_versions(&self, api: Api, versions: RangeInclusive<i16>) {
        self.shared.peek(|state| state.version_limits.insert(api as i16, Some(versions)));
    }

    /// Offers no version of an API, until [`limit_versions`](Self::limit_versions) gives it some.
    pub fn remove_api(&self, api: Api) {
        self.shared.peek(|state| state.version_limits.insert(api as i16, None));
    }

    /// Has Metadata and AddPartitionsToTxn give this error code for a topic, whether it exists or
    /// not. `None` ends that.
    pub fn set_topic_error(&self, topic: &str, code: Option<i16>) {
        self.shared.change(|state| match code {
            Some(code) => state.topic_errors.insert(topic.to_owned(), code),
            None => state.topic_errors.remove(topic),
        });
    }

    /// Moves a transactional id to another coordinator, for as long as that one is up.
    pub fn move_transaction_coordinator(&self, id: &str, broker: i32) {
        self.broker(broker, |_| {});
        self.shared.change(|state| state.transaction_coordinators.insert(id.to_owned(), broker));
    }

    /// Moves a group to another coordinator.
    pub fn move_coordinator(&self, group: &str, broker: i32) {
        self.broker(broker, |_| {});
        self.shared.change(|state| state.group(group).hand_over(Some(broker)));
    }

    /// Drops every batch that reaches `offset` or beyond and starts a new leader epoch, as an
    /// unclean election does.
    pub fn truncate(&self, topic: &str, partition: i32, offset: i64) {
        self.partition(topic, partition, |partition| {
            partition.log.truncate(offset);
            partition.log.begin_epoch();
        });
    }

    /// Drops the records before `offset`, as retention does.
    pub fn delete_records(&self, topic: &str, partition: i32, offset: i64) {
        self.partition(topic, partition, |Partition { log, .. }| {
            log.start = offset.clamp(log.start, log.end);
        });
    }

    /// Closes a partition's active segment and compacts its log now, whatever the topic's
    /// `cleanup.policy`. It stops before a segment that holds an open transaction.
    ///
    /// Each key keeps its last record. Records without a key, and aborted ones, go. A batch keeps
    /// its offsets and leader epoch. One with no record left vanishes, unless it is the last of an
    /// idempotent producer or the last that was compacted. Tombstones and transaction markers go
    /// in a later round, after `delete.retention.ms`.
    pub fn compact(&self, topic: &str, partition: i32) {
        self.partition(topic, partition, |partition| partition.log.roll());
        self.shared.change(|state| {
            let topic = state.topics.get_mut(topic)?;
            let log = &mut topic.partitions.get_mut(partition as usize)?.log;
            log.compact(&topic.config, state.release, state.clock.now_ms());
            Some(())
        });
    }

    /// While `denied`, clients may not describe, read or write a topic of this name, as if an ACL
    /// forbade it.
    pub fn deny_topic(&self, topic: &str, denied: bool) {
        self.shared.change(|state| match denied {
            true => state.denied_topics.insert(topic.to_owned()),
            false => state.denied_topics.remove(topic),
        });
    }

    /// Sets a quota, or with no `limit` lifts it. With no `client_id`, it is the default for each
    /// client id that has none of its own.
    ///
    /// As in Kafka, each broker measures for itself, and allows a burst of ten seconds' worth. A
    /// client over its quota gets its response at once, with a throttle time, and its connection
    /// is not read for that long (KIP-219). A throttled Fetch comes back empty.
    ///
    /// # Panics
    ///
    /// Unless the limit is above zero.
    pub fn set_quota(&self, client_id: Option<&str>, quota: Quota, limit: Option<f64>) {
        assert!(limit.is_none_or(|limit| limit > 0.0), "a quota must be above zero");
        self.shared.peek(|state| state.quotas.set(client_id, quota, limit));
    }

    /// Makes a partition forget its producers' sequence numbers, as when they expire.
    pub fn forget_producers(&self, topic: &str, partition: i32) {
        self.partition(topic, partition, |partition| partition.log.forget_producers());
    }

    /// Arms a fault. Where several wait for the same request, the earliest armed strikes.
    pub fn inject(&self, fault: Fault) {
        self.shared.peek(|state| state.faults.push(fault));
    }

    /// Disarms every fault that has not struck yet.
    pub fn clear_faults(&self) {
        self.shared.peek(|state| state.faults.clear());
    }

    /// The same, for one kind of request.
    pub fn clear_faults_of(&self, api: Api) {
        self.shared.peek(|state| state.faults.retain(|fault| fault.api() != api));
    }
}

impl Cluster {
    fn set_condition(&self, broker: i32, condition: Condition) {
        self.broker(broker, |_| {});
        self.shared.change(|state| state.set_condition(broker, condition));
    }

    fn broker(&self, id: i32, change: impl FnOnce(&mut Broker)) {
        let found = self.shared.change(|state| state.brokers.get_mut(&id).map(change));
        assert!(found.is_some(), "no broker {id}");
    }

    fn partition<T>(&self, topic: &str, index: i32, change: impl FnOnce(&mut Partition) -> T) -> T {
        let found = self.shared.change(|state| state.partition(topic, index).map(change));
        found.unwrap_or_else(|| panic!("no partition {index} of topic {topic}"))
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").field("bootstrap", &self.bootstrap()).finish_non_exhaustive()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.shared.change(|state| {
            state.brokers.values_mut().for_each(|broker| broker.condition = Condition::Stopped);
        });
    }
}
