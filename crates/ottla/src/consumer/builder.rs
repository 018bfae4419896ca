//! Configuring and starting a consumer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::handle::Consumer;
use super::position::{Isolation, OffsetReset};
use super::settings::{ConsumerSettings, FOREVER};
use super::store::OffsetStore;
use super::subscription::Subscription;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::group::{GroupProtocol, Strategy};
use crate::types::{Assignment, Position, TopicPartition};

/// Configures a [`Consumer`]. It comes from [`Client::consumer`](crate::Client::consumer).
#[derive(Clone)]
#[must_use]
pub struct ConsumerBuilder {
    cluster: Cluster,
    settings: ConsumerSettings,
    store: Option<Arc<dyn OffsetStore>>,
}

/// What to read.
impl ConsumerBuilder {
    pub(crate) fn new(cluster: Cluster, settings: ConsumerSettings) -> Self {
        Self { cluster, settings, store: None }
    }

    /// Starts reading these topics. In a [`group`](Self::group) it reads its share of their
    /// partitions; otherwise it reads them all, those added later too.
    ///
    /// # Errors
    ///
    /// If there are no topics, a name is not valid, or a setting is out of range.
    pub fn subscribe(self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Consumer> {
        self.start(Subscription::topics(topics)?)
    }

    /// Starts reading every topic whose whole name matches a regular expression, such as
    /// `orders-.*`, following topics as they come and go. Kafka's internal topics are left out.
    ///
    /// Under KIP-848 the coordinator finds new topics. Otherwise the client looks for them once
    /// in each [`metadata_max_age`](crate::ClientBuilder::metadata_max_age).
    ///
    /// # Errors
    ///
    /// If the pattern is not valid, or a setting is out of range. The syntax is RE2's, less Unicode
    /// classes and `\Q…\E`.
    pub fn subscribe_matching(self, pattern: &str) -> Result<Consumer> {
        self.start(Subscription::pattern(pattern)?)
    }

    /// Starts reading exactly these partitions. With a [`group`](Self::group) it keeps its offsets
    /// there without being a member, which works only while the group has none.
    ///
    /// # Errors
    ///
    /// If there are no partitions, one is not valid, or a setting is out of range.
    pub fn assign(
        self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<Consumer> {
        self.start(Subscription::partitions(partitions)?)
    }

    /// Starts reading exactly these partitions, each from its position, and is otherwise like
    /// [`assign`](Self::assign). There may be none yet: see
    /// [`Control::add_partitions`](crate::Control::add_partitions).
    ///
    /// # Errors
    ///
    /// If a partition or a position is not valid, or a setting is out of range.
    pub fn assign_at(
        self,
        positions: impl IntoIterator<Item = (impl Into<TopicPartition>, Position)>,
    ) -> Result<Consumer> {
        self.settings.validate()?;
        let nothing = Subscription::Partitions(Assignment::new());
        let consumer = Consumer::start(self.cluster, self.settings, self.store, nothing);
        consumer.control().add_partitions(positions)?;
        Ok(consumer)
    }

    fn start(self, subscription: Subscription) -> Result<Consumer> {
        self.settings.validate()?;
        if !matches!(subscription, Subscription::Pattern(..)) && subscription.names().is_empty() {
            return Err(Error::invalid("a consumer needs at least one topic or partition"));
        }
        Ok(Consumer::start(self.cluster, self.settings, self.store, subscription))
    }

    /// Where to start in a partition for which nothing is committed. The default is
    /// [`Position::Earliest`]. In a group any other start is committed as soon as it is known.
    ///
    /// With [`Position::Committed`], a partition without a commit counts as a lost position.
    #[doc(alias = "start.position")]
    pub fn start_at(mut self, position: Position) -> Self {
        self.settings.start = position;
        self
    }

    /// What to do when the position is no longer in the log. The default is to fail.
    #[doc(alias = "auto.offset.reset")]
    pub fn offset_reset(mut self, reset: OffsetReset) -> Self {
        self.settings.reset = reset;
        self
    }

    /// Which records of transactions are read. The default is [`Isolation::ReadCommitted`].
    #[doc(alias = "isolation.level")]
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.settings.isolation = isolation;
        self
    }

    /// Gives an [`Event::PartitionEnd`](crate::Event::PartitionEnd) each time that a partition has
    /// been delivered up to its end. The default is not to.
    #[doc(alias = "enable.partition.eof")]
    pub fn end_events(mut self, end_events: bool) -> Self {
        self.settings.end_events = end_events;
        self
    }
}

/// Groups and commits.
impl ConsumerBuilder {
    /// The group that shares the partitions out and keeps the offsets.
    #[doc(alias = "group.id")]
    pub fn group(mut self, id: impl AsRef<str>) -> Self {
        self.settings.group_id = Some(id.as_ref().into());
        self
    }

    /// Keeps offsets in `store`, and not in Kafka. A group then only shares the partitions out.
    pub fn offset_store(mut self, store: impl OffsetStore) -> Self {
        self.store = Some(Arc::new(store));
        self.settings.has_store = true;
        self
    }

    /// The group protocol. The default is [`GroupProtocol::Auto`].
    #[doc(alias = "group.protocol")]
    pub fn group_protocol(mut self, protocol: GroupProtocol) -> Self {
        self.settings.group.protocol = protocol;
        self
    }

    /// Makes this a static member (KIP-345). When it closes, its partitions wait for one session,
    /// and a consumer that starts with the same id in that time takes them without a rebalance.
    ///
    /// No two running consumers may share an id. Under the classic protocol the older one ends
    /// with [`ErrorKind::Fenced`](crate::ErrorKind::Fenced); under KIP-848 the newer one waits.
    #[doc(alias = "group.instance.id")]
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.settings.group.instance_id = Some(id.into());
        self
    }

    /// The coordinator's assignor to ask for, such as `uniform` or `range`. It selects KIP-848.
    #[doc(alias = "group.remote.assignor")]
    pub fn server_assignor(mut self, name: impl Into<String>) -> Self {
        self.settings.group.server_assignor = Some(name.into());
        self
    }

    /// Counts each record as processed as soon as it is received. A crash can then lose records.
    /// The default is to wait for [`Message::ack`](crate::Message::ack).
    #[doc(alias = "enable.auto.commit")]
    pub fn ack_on_recv(mut self, ack_on_recv: bool) -> Self {
        self.settings.ack_on_recv = ack_on_recv;
        self
    }

    /// How often acknowledged offsets are committed. The default is 5 s. With `None` they are
    /// committed only on request, on revocation and on close.
    #[doc(alias = "auto.commit.interval.ms")]
    pub fn commit_interval(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.settings.commit_interval = interval.into();
        self
    }

    /// Commits only when [`Control::commit`](crate::Control::commit) or
    /// [`commit_offsets`](crate::Control::commit_offsets) asks for it: not on a timer, and not for a
    /// start, a seek, a revocation or a close. The default is `false`.
    ///
    /// What is uncommitted when a partition goes is read again by its next owner. A partition
    /// that has never been committed starts afresh there, so at [`Position::Latest`] it skips records.
    #[doc(alias = "manual.commits")]
    pub fn manual_commits(mut self, manual_commits: bool) -> Self {
        self.settings.manual_commits = manual_commits;
        self
    }

    /// The strategies on offer, best first. The group uses one that all of its members offer.
    /// The default is cooperative-sticky, then range, then round-robin. Setting them selects the
    /// classic protocol.
    #[doc(alias = "partition.assignment.strategy")]
    pub fn strategies(mut self, strategies: impl IntoIterator<Item = Strategy>) -> Self {
        self.settings.group.strategies = Some(strategies.into_iter().collect());
        self
    }

    /// How long the group waits for a silent member before it hands its partitions on. The
    /// default is 45 s. Setting it selects the classic protocol, unless another is asked for.
    ///
    /// Under KIP-848 the broker sets the session, and does not tell it. This is then how long a
    /// member that is cut off reads on, so it should not be longer than the broker's.
    #[doc(alias = "session.timeout.ms")]
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.settings.group.session_timeout = Some(timeout);
        self
    }

    /// The time between heartbeats, which is also how late a member may hear of a rebalance. The
    /// default is 3 s, or a third of a shorter session. Under KIP-848 it is what the broker asks
    /// for, and this can only shorten it. Heartbeats go sooner for a few seconds after the member's
    /// assignment has changed. Setting it selects the classic protocol, unless another is asked for.
    #[doc(alias = "heartbeat.interval.ms")]
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.settings.group.heartbeat_interval = Some(interval);
        self
    }

    /// How long a rebalance waits for this member to rejoin. The default is 300 s.
    #[doc(alias = "rebalance.timeout.ms")]
    pub fn rebalance_timeout(mut self, timeout: Duration) -> Self {
        self.settings.group.rebalance_timeout = timeout;
        self
    }

    /// How long work may wait with no receive pending and nothing received or answered. A member
    /// then leaves its group, so that others take over, and rejoins when it next receives. The
    /// default is 300 s, and `None` is never. See [`Event::Stalled`](crate::Event::Stalled).
    ///
    /// If messages were unanswered, `recv` and `recv_batch` fail once with
    /// [`ErrorKind::Stalled`](crate::ErrorKind::Stalled), as that work will be repeated.
    #[doc(alias = "max.poll.interval.ms")]
    #[doc(alias = "stall.timeout.ms")]
    pub fn stall_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.settings.stall_timeout = timeout.into();
        self
    }

    /// How long a partition that is being revoked waits for its unanswered messages. The default
    /// is 60 s, or half of a shorter rebalance timeout.
    #[doc(alias = "revoke.timeout.ms")]
    pub fn revoke_timeout(mut self, timeout: Duration) -> Self {
        self.settings.group.revoke_timeout = Some(timeout.min(FOREVER));
        self
    }

    /// How long closing may take in all. Half of it at most is spent on waiting for unanswered
    /// messages. The default is 30 s.
    #[doc(alias = "close.timeout.ms")]
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close_timeout = timeout;
        self
    }
}

/// Fetching.
impl ConsumerBuilder {
    /// The rack, or availability zone, that the consumer runs in. It then reads from a replica
    /// there if the brokers have a rack-aware `replica.selector.class` (KIP-392), and classic
    /// groups prefer to give it partitions that have one (KIP-881).
    #[doc(alias = "client.rack")]
    pub fn rack(mut self, rack: impl Into<String>) -> Self {
        self.settings.rack = Some(rack.into());
        self
    }

    /// The memory for records that are fetched but not yet received, over all partitions. The
    /// default is 24 MiB. It may be passed by one fetch, and by one decompressed batch. While
    /// partitions wait for a [retry](crate::Message::retry_after), up to twice as much may be used.
    #[doc(alias = "queued.max.messages.kbytes")]
    pub fn buffer_size(mut self, bytes: usize) -> Self {
        self.settings.buffer_size = bytes;
        self
    }

    /// How many bytes a broker gathers before it answers a fetch. The default is 1.
    #[doc(alias = "fetch.min.bytes")]
    pub fn fetch_min_bytes(mut self, bytes: usize) -> Self {
        self.settings.fetch_min_bytes = bytes;
        self
    }

    /// How long a broker may wait for those bytes. By default it is 500 ms, and while fetches for a
    /// single byte keep coming back empty it grows to 5 s. That delays no record.
    #[doc(alias = "fetch.max.wait.ms")]
    pub fn fetch_max_wait(mut self, wait: Duration) -> Self {
        self.settings.fetch_max_wait = Some(wait);
        self
    }

    /// The most that one fetch asks for. The default is 4,100,000. A larger batch still arrives.
    #[doc(alias = "fetch.max.bytes")]
    pub fn fetch_max_bytes(mut self, bytes: usize) -> Self {
        self.settings.fetch_max_bytes = bytes;
        self
    }

    /// The most that one fetch asks of one partition. The default is 4,100,000.
    #[doc(alias = "max.partition.fetch.bytes")]
    pub fn partition_max_bytes(mut self, bytes: usize) -> Self {
        self.settings.partition_max_bytes = bytes;
        self
    }

    /// How far one batch may expand before it counts as corrupt. The default is 128 MiB.
    #[doc(alias = "max.decompressed.bytes")]
    pub fn max_decompressed_size(mut self, bytes: usize) -> Self {
        self.settings.max_decompressed_size = bytes;
        self
    }
}

impl fmt::Debug for ConsumerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}
