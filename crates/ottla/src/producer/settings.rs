//! A producer's settings, and the builder that sets them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::compression::Codec;

use super::{Partitioner, Producer, Session};
use crate::cluster::Cluster;
use crate::error::{Error, Result, check_duration, check_name, check_size};

/// Who must have a record before it counts as written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// Nobody: it counts once it is on the socket, and may be lost without notice.
    None = 0,
    /// The leader alone: it is lost if the leader fails before its followers have it.
    Leader = 1,
    /// Every in-sync replica.
    #[default]
    All = -1,
}

/// How batches are compressed. Each codec has a cargo feature of its name, on by default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// gzip, at level 6.
    Gzip,
    /// Snappy.
    Snappy,
    /// LZ4.
    Lz4,
    /// zstd, at level 3.
    Zstd,
}

impl Compression {
    pub(crate) fn codec(self) -> Option<Codec> {
        match self {
            Self::None => None,
            Self::Gzip => Some(Codec::Gzip),
            Self::Snappy => Some(Codec::Snappy),
            Self::Lz4 => Some(Codec::Lz4),
            Self::Zstd => Some(Codec::Zstd),
        }
    }
}

#[derive(Clone)]
pub(crate) struct ProducerSettings {
    pub(crate) acks: Acks,
    pub(crate) idempotence: Option<bool>,
    pub(crate) allow_reordering: bool,
    pub(crate) compression: Compression,
    pub(crate) linger: Duration,
    pub(crate) batch_size: usize,
    pub(crate) max_request_size: usize,
    /// If not, a request of several batches to a slow broker may be larger.
    pub(crate) is_request_size_set: bool,
    pub(crate) buffer_size: usize,
    pub(crate) connections: usize,
    pub(crate) delivery_timeout: Option<Duration>,
    pub(crate) close_timeout: Duration,
    pub(crate) partitioner: Option<Arc<dyn Partitioner>>,
    pub(crate) transactional_id: Option<Arc<str>>,
    pub(crate) transaction_timeout: Duration,
}

impl Default for ProducerSettings {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            idempotence: None,
            allow_reordering: false,
            compression: Compression::None,
            linger: Duration::from_millis(5),
            batch_size: 1_000_000,
            max_request_size: 1 << 20,
            is_request_size_set: false,
            buffer_size: 64 << 20,
            connections: 1,
            delivery_timeout: None,
            close_timeout: Duration::from_secs(30),
            partitioner: None,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
        }
    }
}

impl ProducerSettings {
    pub(super) fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.acks == Acks::All)
    }

    fn validate(&self, delivery_timeout: Duration) -> Result<()> {
        if self.is_idempotent() && self.acks != Acks::All {
            return Err(Error::invalid("idempotence needs acks=all"));
        }
        if let Some(id) = &self.transactional_id {
            check_name("a transactional id", id)?;
            check_duration("the transaction timeout", self.transaction_timeout)?;
            if !self.is_idempotent() {
                return Err(Error::invalid("transactions need idempotence and acks=all"));
            }
        }
        self.compression.codec().map_or(Ok(()), Codec::ensure_enabled).map_err(Error::wire)?;
        check_size("the batch size", self.batch_size)?;
        check_size("the largest request", self.max_request_size)?;
        check_duration("the delivery timeout", delivery_timeout)?;
        check_duration("the close timeout", self.close_timeout)?;
        if self.buffer_size == 0 {
            return Err(Error::invalid("the producer's buffer size must not be 0"));
        }
        if !(1..=64).contains(&self.connections) {
            return Err(Error::invalid(format!(
                "a producer takes 1 to 64 connections to each broker, not {}",
                self.connections
            )));
        }
        if self.linger >= delivery_timeout {
            return Err(Error::invalid(format!(
                "the linger ({:?}) must be shorter than the delivery timeout ({delivery_timeout:?})",
                self.linger
            )));
        }
        Ok(())
    }
}

/// Configures a [`Producer`]. It comes from [`Client::producer`](crate::Client::producer).
#[derive(Clone)]
#[must_use]
pub struct ProducerBuilder {
    cluster: Cluster,
    settings: ProducerSettings,
}

impl ProducerBuilder {
    pub(crate) fn new(cluster: Cluster, settings: ProducerSettings) -> Self {
        Self { cluster, settings }
    }

    /// Who must have a record before it counts as written. The default is [`Acks::All`]; any
    /// other turns idempotence off.
    pub fn acks(mut self, acks: Acks) -> Self {
        self.settings.acks = acks;
        self
    }

    /// Whether brokers discard the duplicates that retries make. It is on by default. Without
    /// it a retry can duplicate, and one batch at a time is in flight for each partition unless
    /// [`allow_reordering`](Self::allow_reordering) is set.
    pub fn idempotence(mut self, idempotence: bool) -> Self {
        self.settings.idempotence = Some(idempotence);
        self
    }

    /// Whether a producer without idempotence may have several batches in flight for one partition.
    /// That multiplies its rate over a long round trip, but a batch that is retried is then written
    /// after later ones. The default is `false`. An idempotent producer ignores it: it has several
    /// in flight anyway, and keeps their order.
    #[doc(alias = "max.in.flight.requests.per.connection")]
    pub fn allow_reordering(mut self, allow: bool) -> Self {
        self.settings.allow_reordering = allow;
        self
    }

    /// How batches are compressed. The default is not at all.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.settings.compression = compression;
        self
    }

    /// How long a batch waits for more records. The default is 5 ms. Batches also grow for as
    /// long as their broker is busy.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.settings.linger = linger;
        self
    }

    /// The largest batch, in bytes before compression. The default is 1,000,000. It is a limit,
    /// not a reservation.
    pub fn batch_size(mut self, bytes: usize) -> Self {
        self.settings.batch_size = bytes;
        self
    }

    /// The most record data in one request, and so the largest record. The default is 1 MiB.
    /// Unless it is set, an idempotent producer may put up to four times that, in batches of
    /// several partitions, in a request to a broker that takes over a second for each.
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.settings.max_request_size = bytes;
        self.settings.is_request_size_set = true;
        self
    }

    /// The memory that unconfirmed records may take before `send` waits. The default is 64 MiB.
    /// Each sending thread may pass it by one batch.
    pub fn buffer_size(mut self, bytes: usize) -> Self {
        self.settings.buffer_size = bytes;
        self
    }

    /// How many connections to open to each broker, from 1 (the default) to 64. A broker serves one
    /// request of a connection at a time, so more of them raise the rate of a producer that it holds
    /// back. Each partition keeps to one, and so stays in order.
    pub fn connections_per_broker(mut self, count: usize) -> Self {
        self.settings.connections = count;
        self
    }

    /// How long a record may take to be confirmed, and how long `send` may wait for room. The
    /// default is the deadline of the client's [`RetryPolicy`](crate::RetryPolicy).
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.settings.delivery_timeout = Some(timeout);
        self
    }

    /// How long buffered records still have after `close`, or after the last handle is dropped.
    /// It also limits a transaction's abort. The default is 30 s.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close_timeout = timeout;
        self
    }

    /// Replaces the default, which hashes keys as the Java client does and spreads keyless
    /// records in runs of 16 KiB over the partitions that have a leader.
    /// [`KeyHash`](crate::KeyHash) has the hashes of other clients.
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.settings.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// The name under which [`build_transactional`](Self::build_transactional) writes. Give each
    /// instance of a service its own, and keep it across restarts.
    pub fn transactional_id(mut self, id: impl AsRef<str>) -> Self {
        self.settings.transactional_id = Some(id.as_ref().into());
        self
    }

    /// How long a transaction may stay open before the coordinator aborts it and fences the
    /// producer. It is also how long a dead producer holds readers up. The default is 60 s.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.settings.transaction_timeout = timeout;
        self
    }

    /// Starts the producer. It connects when it first has a record to send.
    ///
    /// # Errors
    ///
    /// If a setting is out of range or contradicts another, the codec is not in this build, or there
    /// is a transactional id.
    pub fn build(self) -> Result<Producer> {
        if self.settings.transactional_id.is_some() {
            return Err(Error::invalid(
                "a producer with a transactional id needs `build_transactional`",
            ));
        }
        Ok(self.start()?.0)
    }

    pub(crate) fn start_session(self) -> Result<(Producer, Arc<Session>)> {
        let (producer, session) = self.start()?;
        Ok((
            producer,
            session.ok_or_else(|| Error::invalid("transactions need a transactional id"))?,
        ))
    }

    fn start(self) -> Result<(Producer, Option<Arc<Session>>)> {
        let delivery_timeout =
            self.settings.delivery_timeout.unwrap_or(self.cluster.runtime().retry.deadline);
        self.settings.validate(delivery_timeout)?;
        Ok(Producer::start(self.cluster, self.settings, delivery_timeout))
    }
}

impl fmt::Debug for ProducerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerBuilder").finish_non_exhaustive()
    }
}
