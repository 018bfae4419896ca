//! A producer's settings.

use std::sync::Arc;
use std::time::Duration;

use ottla_wire::compression::Codec;

use super::partitioner::Partitioner;
use super::report::DeliveryCallback;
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
    /// gzip, by default at level 6.
    Gzip,
    /// Snappy.
    Snappy,
    /// LZ4.
    Lz4,
    /// zstd, by default at level 3.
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
    /// The level for any codec, and failing that Java's level for each.
    pub(crate) compression_level: Option<i32>,
    pub(crate) gzip_level: Option<i32>,
    pub(crate) zstd_level: Option<i32>,
    pub(crate) linger: Duration,
    pub(crate) batch_size: usize,
    pub(crate) max_request_size: usize,
    /// If not, a request of several batches to a slow broker may be larger.
    pub(crate) is_request_size_set: bool,
    pub(crate) buffer_size: usize,
    /// To each broker. With `None` the producer finds out how many are worth having.
    pub(crate) connections: Option<usize>,
    pub(crate) delivery_timeout: Option<Duration>,
    /// How long `send` waits for room, if not for the delivery timeout.
    pub(crate) max_block: Option<Duration>,
    /// A limit on the requests in flight on one connection, beside the producer's own.
    pub(crate) max_in_flight: usize,
    /// Whether the producer stops at the first batch that fails, so that none is written after it.
    pub(crate) is_gapless: bool,
    /// Whether each keyless record goes to the next partition, in place of a run of them.
    pub(crate) spreads_each_record: bool,
    /// Whether keyless records keep away from slow leaders (KIP-794).
    pub(crate) is_adaptive: bool,
    /// The wait that makes a leader slow, however slow the others are.
    pub(crate) availability_timeout: Option<Duration>,
    /// The rack whose leaders keyless records prefer (KIP-1123).
    pub(crate) rack: Option<String>,
    pub(crate) close_timeout: Duration,
    /// How long a record waits for its topic to be created, if longer than brokers may lag.
    pub(crate) missing_topic_wait: Duration,
    pub(crate) partitioner: Option<Arc<dyn Partitioner>>,
    pub(crate) on_delivery: Option<DeliveryCallback>,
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
            compression_level: None,
            gzip_level: None,
            zstd_level: None,
            linger: Duration::from_millis(5),
            batch_size: 1_000_000,
            max_request_size: 1 << 20,
            is_request_size_set: false,
            buffer_size: 64 << 20,
            connections: None,
            delivery_timeout: None,
            max_block: None,
            max_in_flight: usize::MAX,
            is_gapless: false,
            spreads_each_record: false,
            is_adaptive: true,
            availability_timeout: None,
            rack: None,
            missing_topic_wait: Duration::ZERO,
            close_timeout: Duration::from_secs(30),
            partitioner: None,
            on_delivery: None,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
        }
    }
}

impl ProducerSettings {
    /// The number of connections to each broker, unless that may change. With acks=0 a partition could
    /// not tell when it is safe to move to another.
    pub(crate) fn fixed_connections(&self) -> Option<usize> {
        self.connections.or((self.acks == Acks::None).then_some(1))
    }

    pub(crate) fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.acks == Acks::All)
    }

    pub(crate) fn level(&self) -> Option<i32> {
        self.compression_level.or(match self.compression {
            Compression::Gzip => self.gzip_level,
            Compression::Zstd => self.zstd_level,
            _ => None,
        })
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.transactional_id.is_some()
    }

    pub(super) fn validate(&self, delivery_timeout: Duration) -> Result<()> {
        if self.is_idempotent() && self.acks != Acks::All {
            return Err(Error::invalid("idempotence needs acks=all"));
        }
        if let Some(id) = &self.transactional_id {
            check_name("a transactional id", id)?;
            check_duration(
                "the transaction timeout (transaction.timeout.ms)",
                self.transaction_timeout,
            )?;
            if !self.is_idempotent() {
                return Err(Error::invalid("transactions need idempotence and acks=all"));
            }
        }
        if let Some(codec) = self.compression.codec() {
            codec.ensure_enabled().map_err(Error::wire)?;
        }
        check_size("the batch size (batch.size)", self.batch_size)?;
        check_size("the largest request (max.request.size)", self.max_request_size)?;
        check_duration("the delivery timeout (delivery.timeout.ms)", delivery_timeout)?;
        check_duration("the close timeout (close.timeout.ms)", self.close_timeout)?;
        if self.buffer_size == 0 {
            return Err(Error::invalid("the producer's buffer size (buffer.memory) must not be 0"));
        }
        if let Some(count @ (0 | 65..)) = self.connections {
            return Err(Error::invalid(format!(
                "a producer takes 1 to 64 connections to each broker (connections.per.broker), not {count}"
            )));
        }
        if self.linger >= delivery_timeout {
            return Err(Error::invalid(format!(
                "the linger ({:?}) must be shorter than the delivery timeout ({delivery_timeout:?}); see linger.ms and delivery.timeout.ms",
                self.linger
            )));
        }
        Ok(())
    }
}
