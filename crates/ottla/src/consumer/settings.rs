//! A consumer's settings, and the builder that sets them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Consumer, Isolation, OffsetReset, Position};
use crate::backoff::check_duration;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::group::{Assignment, GroupSettings, Strategy};
use crate::net::check_size;
use crate::types::{TopicPartition, check_topic_name};

#[derive(Debug, Clone)]
pub(crate) struct ConsumerSettings {
    pub(crate) group_id: Option<Arc<str>>,
    pub(crate) group: GroupSettings,
    pub(crate) start: Position,
    pub(crate) reset: OffsetReset,
    pub(crate) isolation: Isolation,
    pub(crate) ack_on_receipt: bool,
    pub(crate) commit_interval: Option<Duration>,
    pub(crate) buffer_size: usize,
    pub(crate) fetch_min_bytes: usize,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) partition_max_bytes: usize,
    pub(crate) fetch_max_wait: Duration,
    pub(crate) max_decompressed_size: usize,
    pub(crate) close_timeout: Duration,
}

impl Default for ConsumerSettings {
    fn default() -> Self {
        Self {
            group_id: None,
            group: GroupSettings::default(),
            start: Position::Earliest,
            reset: OffsetReset::default(),
            isolation: Isolation::default(),
            ack_on_receipt: false,
            commit_interval: Some(Duration::from_secs(5)),
            buffer_size: 24 << 20,
            fetch_min_bytes: 1,
            // Just over four full batches, and with its headers still within a pooled 4 MiB.
            fetch_max_bytes: 4_100_000,
            partition_max_bytes: 4_100_000,
            fetch_max_wait: Duration::from_millis(500),
            max_decompressed_size: 128 << 20,
            close_timeout: Duration::from_secs(30),
        }
    }
}

impl ConsumerSettings {
    /// Whether anything depends on acknowledgements.
    pub(super) fn tracks_acks(&self) -> bool {
        self.group_id.is_some() && !self.ack_on_receipt
    }

    fn validate(&self) -> Result<()> {
        if let Some(id) = &self.group_id {
            if !(1..=i16::MAX as usize).contains(&id.len()) {
                return Err(Error::invalid("a group id must have from 1 to 32,767 bytes"));
            }
            self.group.validate()?;
        }
        if self.start == Position::Committed {
            return Err(Error::invalid(
                "the start position applies where nothing is committed, so it cannot be `Committed`",
            ));
        }
        self.start.check().map_err(Error::invalid)?;
        if self.buffer_size == 0 {
            return Err(Error::invalid("the consumer's buffer size must not be 0"));
        }
        check_size("the least that a fetch waits for", self.fetch_min_bytes)?;
        check_size("the largest fetch", self.fetch_max_bytes)?;
        check_size("the largest fetch from one partition", self.partition_max_bytes)?;
        check_size("the largest decompressed batch", self.max_decompressed_size)?;
        check_duration("the longest wait of a fetch", self.fetch_max_wait)?;
        check_duration("the close timeout", self.close_timeout)?;
        self.commit_interval
            .map_or(Ok(()), |interval| check_duration("the commit interval", interval))
    }
}

/// What a consumer reads.
#[derive(Debug, Clone)]
pub(super) enum Interest {
    Topics(BTreeSet<Arc<str>>),
    Partitions(Assignment),
}

impl Interest {
    pub(super) fn topics(&self) -> BTreeSet<Arc<str>> {
        match self {
            Self::Topics(topics) => topics.clone(),
            Self::Partitions(partitions) => {
                partitions.iter().map(|partition| partition.topic.clone()).collect()
            }
        }
    }
}

/// Configures a [`Consumer`]. It comes from [`Client::consumer`](crate::Client::consumer).
#[derive(Clone)]
#[must_use]
pub struct ConsumerBuilder {
    cluster: Cluster,
    settings: ConsumerSettings,
}

/// What to read.
impl ConsumerBuilder {
    pub(crate) fn new(cluster: Cluster, settings: ConsumerSettings) -> Self {
        Self { cluster, settings }
    }

    /// Starts reading these topics. In a [`group`](Self::group) it reads its share of their
    /// partitions; otherwise it reads them all, those added later too.
    ///
    /// # Errors
    ///
    /// If there are no topics, a name is not valid, or a setting is out of range.
    pub fn subscribe(self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Consumer> {
        self.start(Interest::Topics(
            topics.into_iter().map(|topic| topic.as_ref().into()).collect(),
        ))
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
        let partitions: Assignment = partitions.into_iter().map(Into::into).collect();
        if let Some(wrong) = partitions.iter().find(|partition| partition.partition < 0) {
            return Err(Error::invalid(format!("partition {} is negative", wrong.partition)));
        }
        self.start(Interest::Partitions(partitions))
    }

    fn start(self, interest: Interest) -> Result<Consumer> {
        self.settings.validate()?;
        let topics = interest.topics();
        if topics.is_empty() {
            return Err(Error::invalid("a consumer needs at least one topic or partition"));
        }
        topics.iter().try_for_each(|topic| check_topic_name(topic)).map_err(Error::invalid)?;
        Ok(Consumer::start(self.cluster, self.settings, interest))
    }

    /// Where to start in a partition for which nothing is committed. The default is
    /// [`Position::Earliest`]. In a group any other start is committed as soon as it is known.
    pub fn start_at(mut self, position: Position) -> Self {
        self.settings.start = position;
        self
    }

    /// What to do when the position is no longer in the log. The default is to fail.
    pub fn offset_reset(mut self, reset: OffsetReset) -> Self {
        self.settings.reset = reset;
        self
    }

    /// Which records of transactions are read. The default is [`Isolation::ReadCommitted`].
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.settings.isolation = isolation;
        self
    }
}

/// Groups and commits.
impl ConsumerBuilder {
    /// The group that shares the partitions out and keeps the offsets.
    pub fn group(mut self, id: impl AsRef<str>) -> Self {
        self.settings.group_id = Some(id.as_ref().into());
        self
    }

    /// Counts each record as processed as soon as it is received. A crash can then lose records.
    /// The default is to wait for [`Message::ack`](crate::Message::ack).
    pub fn ack_on_receipt(mut self, ack_on_receipt: bool) -> Self {
        self.settings.ack_on_receipt = ack_on_receipt;
        self
    }

    /// How often acknowledged offsets are committed. The default is 5 s. With `None` they are
    /// committed only on request, on revocation and on close.
    pub fn commit_interval(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.settings.commit_interval = interval.into();
        self
    }

    /// The strategies on offer, best first. The group uses one that all of its members offer.
    /// The default is cooperative-sticky, then range.
    pub fn strategies(mut self, strategies: impl IntoIterator<Item = Strategy>) -> Self {
        self.settings.group.strategies = strategies.into_iter().collect();
        self
    }

    /// How long the group waits for a silent member before it hands its partitions on. The
    /// default is 45 s.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.settings.group.session_timeout = timeout;
        self
    }

    /// The time between heartbeats, which is also how late a member may hear of a rebalance. The
    /// default is 500 ms, or a third of a shorter session.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.settings.group.heartbeat_interval = Some(interval);
        self
    }

    /// How long a rebalance waits for this member to rejoin. The default is 300 s.
    pub fn rebalance_timeout(mut self, timeout: Duration) -> Self {
        self.settings.group.rebalance_timeout = timeout;
        self
    }

    /// How long a partition that is being revoked waits for its unanswered messages. The default
    /// is 60 s, or half of a shorter rebalance timeout.
    pub fn revoke_timeout(mut self, timeout: Duration) -> Self {
        self.settings.group.revoke_timeout = Some(timeout);
        self
    }

    /// How long closing may take in all. Half of it at most is spent on waiting for unanswered
    /// messages. The default is 30 s.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close_timeout = timeout;
        self
    }
}

/// Fetching.
impl ConsumerBuilder {
    /// The memory for records that are fetched but not yet received, over all partitions. The
    /// default is 24 MiB. It may be passed by one fetch, and by one decompressed batch.
    pub fn buffer_size(mut self, bytes: usize) -> Self {
        self.settings.buffer_size = bytes;
        self
    }

    /// How many bytes a broker gathers before it answers a fetch. The default is 1.
    pub fn fetch_min_bytes(mut self, bytes: usize) -> Self {
        self.settings.fetch_min_bytes = bytes;
        self
    }

    /// How long a broker may wait for those bytes. The default is 500 ms.
    pub fn fetch_max_wait(mut self, wait: Duration) -> Self {
        self.settings.fetch_max_wait = wait;
        self
    }

    /// The most that one fetch asks for. The default is 4,100,000. A larger batch still arrives.
    pub fn fetch_max_bytes(mut self, bytes: usize) -> Self {
        self.settings.fetch_max_bytes = bytes;
        self
    }

    /// The most that one fetch asks of one partition. The default is 4,100,000.
    pub fn partition_max_bytes(mut self, bytes: usize) -> Self {
        self.settings.partition_max_bytes = bytes;
        self
    }

    /// How far one batch may expand before it counts as corrupt. The default is 128 MiB.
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
