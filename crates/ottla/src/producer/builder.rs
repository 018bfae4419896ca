//! The builder of a producer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::handle::Producer;
use super::partitioner::Partitioner;
use super::report::DeliveryReport;
use super::settings::{Acks, Compression, ProducerSettings};
use super::transactions::TransactionManager;
use crate::cluster::Cluster;
use crate::error::{Error, Result};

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
    #[doc(alias = "enable.idempotence")]
    pub fn idempotence(mut self, idempotence: bool) -> Self {
        self.settings.idempotence = Some(idempotence);
        self
    }

    /// Whether a producer without idempotence may have several batches in flight for one partition.
    /// That multiplies its rate over a long round trip, but a batch that is retried is then written
    /// after later ones. The default is `false`. An idempotent producer ignores it: it has several
    /// in flight anyway, and keeps their order.
    #[doc(alias = "max.in.flight.requests.per.connection")]
    #[doc(alias = "allow.reordering")]
    pub fn allow_reordering(mut self, allow: bool) -> Self {
        self.settings.allow_reordering = allow;
        self
    }

    /// How batches are compressed. The default is not at all.
    #[doc(alias = "compression.type")]
    pub fn compression(mut self, compression: Compression) -> Self {
        self.settings.compression = compression;
        self
    }

    /// How hard the codec works (KIP-390). gzip has the levels 0 to 9, and zstd -7 to 4; any other counts
    /// as the nearest. LZ4 and Snappy have one level.
    #[doc(
        alias = "compression.level",
        alias = "compression.gzip.level",
        alias = "compression.zstd.level"
    )]
    pub fn compression_level(mut self, level: i32) -> Self {
        self.settings.compression_level = Some(level);
        self
    }

    /// How long a batch waits for more records. The default is 5 ms. Batches also grow for as
    /// long as their broker is busy.
    #[doc(alias = "linger.ms")]
    pub fn linger(mut self, linger: Duration) -> Self {
        self.settings.linger = linger;
        self
    }

    /// The largest batch, in bytes before compression. The default is 1,000,000. It is a limit,
    /// not a reservation.
    #[doc(alias = "batch.size")]
    pub fn batch_size(mut self, bytes: usize) -> Self {
        self.settings.batch_size = bytes;
        self
    }

    /// The most record data in one request, and so the largest record. The default is 1 MiB.
    /// Unless it is set, an idempotent producer may put up to four times that, in batches of
    /// several partitions, in a request to a broker that takes over a second for each.
    #[doc(alias = "max.request.size")]
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.settings.max_request_size = bytes;
        self.settings.is_request_size_set = true;
        self
    }

    /// The memory that unconfirmed records may take before `send` waits. The default is 64 MiB.
    /// Each sending thread may pass it by one batch.
    #[doc(alias = "buffer.memory", alias = "queue.buffering.max.kbytes")]
    pub fn buffer_size(mut self, bytes: usize) -> Self {
        self.settings.buffer_size = bytes;
        self
    }

    /// How many connections to open to each broker, from 1 to 64. A broker serves one connection's
    /// requests in turn, which can hold the rate back. By default there is one, and up to eight for as
    /// long as that raises a rate of over 20 MB/s. Each partition stays in order either way.
    #[doc(alias = "connections.per.broker")]
    pub fn connections_per_broker(mut self, count: usize) -> Self {
        self.settings.connections = Some(count);
        self
    }

    /// How long a record may take to be confirmed, and how long `send` may wait for room. The
    /// default is the deadline of the client's [`RetryPolicy`](crate::RetryPolicy).
    #[doc(alias = "delivery.timeout.ms", alias = "message.timeout.ms")]
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.settings.delivery_timeout = Some(timeout);
        self
    }

    /// How long buffered records still have after `close`, or after the last handle is dropped.
    /// It also limits a transaction's abort. The default is 30 s.
    #[doc(alias = "close.timeout.ms")]
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close_timeout = timeout;
        self
    }

    /// Sends keyless records to partitions whose leader has this `broker.rack` (KIP-1123), and to the
    /// others only while there is none, or each is slow. Partitions then fill as unevenly as the
    /// producers are spread over the racks.
    #[doc(alias = "partitioner.rack.aware", alias = "client.rack")]
    pub fn prefer_rack(mut self, rack: impl Into<String>) -> Self {
        self.settings.rack = Some(rack.into());
        self
    }

    /// Replaces the default, which hashes keys as the Java client does and spreads keyless
    /// records in runs of 16 KiB over the partitions whose leader is keeping up.
    /// [`KeyHash`](crate::KeyHash) has the hashes of other clients.
    #[doc(alias = "partitioner.class")]
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.settings.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// Calls `callback` with the records of each batch, once they are confirmed or have failed for
    /// good. Every accepted record is in one report, which comes before its [`Delivery`](crate::Delivery)
    /// resolves and before a flush returns.
    ///
    /// It mostly runs on the producer's task, so it must be quick and must not wait for the producer.
    /// Pass the report on for anything more. A panic in it is logged, and changes nothing else.
    ///
    /// ```no_run
    /// # fn example(client: ottla::Client) -> ottla::Result<()> {
    /// let builder = client.producer().on_delivery(|report| {
    ///     for record in report.records() {
    ///         if let Err(error) = record.result() {
    ///             eprintln!("order {} is not confirmed: {error}", record.tag());
    ///         }
    ///     }
    /// });
    /// let producer = builder.build()?;
    /// producer.try_send(ottla::Record::new("orders").value("paid").tag(17))?;
    /// # Ok(())
    /// # }
    /// ```
    #[doc(alias = "dr_msg_cb", alias = "Callback", alias = "ProducerContext")]
    pub fn on_delivery(
        mut self,
        callback: impl Fn(DeliveryReport) + Send + Sync + 'static,
    ) -> Self {
        self.settings.on_delivery = Some(Arc::new(callback));
        self
    }

    /// The name under which [`build_transactional`](Self::build_transactional) writes. Give each
    /// instance of a service its own, and keep it across restarts.
    #[doc(alias = "transactional.id")]
    pub fn transactional_id(mut self, id: impl AsRef<str>) -> Self {
        self.settings.transactional_id = Some(id.as_ref().into());
        self
    }

    /// How long a transaction may stay open before the coordinator aborts it and fences the
    /// producer. It is also how long a dead producer holds readers up. The default is 60 s.
    #[doc(alias = "transaction.timeout.ms")]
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
        let (producer, _) = self.start()?;
        Ok(producer)
    }

    pub(crate) fn start_transactional(self) -> Result<(Producer, Arc<TransactionManager>)> {
        match self.start()? {
            (producer, Some(transactions)) => Ok((producer, transactions)),
            (_, None) => Err(Error::invalid("transactions need a transactional id")),
        }
    }

    fn start(self) -> Result<(Producer, Option<Arc<TransactionManager>>)> {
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
