//! The client, from which producers, consumers and admin calls come.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::admin::Admin;
use crate::backoff::RetryPolicy;
use crate::cluster::{Cluster, Diagnosis, Health, TopicLayout, add_ids, diagnose, find_layout};
use crate::consumer::{ConsumerBuilder, ConsumerSettings};
use crate::error::Result;
use crate::net::sasl::Sasl;
use crate::net::{DialTarget, Dialer};
use crate::producer::{ProducerBuilder, ProducerSettings};
use crate::properties::{Dialect, Properties, Settings};
use crate::runtime::Runtime;
use crate::share::{ShareConsumerBuilder, ShareSettings};
use crate::stats::Metrics;

/// A connection to one Kafka cluster. Clones, and everything made from them, share its metadata.
///
/// Its tasks run on the tokio runtime in which it was built, and end soon after the last handle
/// that needs them is dropped. That runtime must have its time and I/O drivers, and the futures of
/// every handle must be polled inside a runtime, or else tokio panics.
#[derive(Clone)]
pub struct Client {
    cluster: Cluster,
    defaults: Arc<Defaults>,
}

/// The settings that this client's builders start from.
struct Defaults {
    producer: ProducerSettings,
    consumer: ConsumerSettings,
    share: ShareSettings,
}

impl Client {
    /// Starts from these bootstrap servers. Each is `host:port`, a host alone for port 9092, or
    /// several of those separated by commas. Any one that works is enough.
    #[doc(alias = "bootstrap.servers", alias = "metadata.broker.list")]
    pub fn builder(bootstrap_servers: impl IntoIterator<Item = impl AsRef<str>>) -> ClientBuilder {
        let mut settings = Settings::default();
        settings.cluster.bootstrap_servers =
            bootstrap_servers.into_iter().map(|server| server.as_ref().to_owned()).collect();
        ClientBuilder { settings, random_seed: None }
    }

    /// Starts from KRaft controllers, in place of brokers (KIP-919). Such a client serves only the
    /// [`admin`](Self::admin) calls that controllers answer, and does so while every broker is down. It
    /// needs Kafka 3.7.
    #[doc(alias = "bootstrap.controllers")]
    pub fn controllers(addresses: impl IntoIterator<Item = impl AsRef<str>>) -> ClientBuilder {
        let mut builder = Self::builder(addresses);
        builder.settings.net.dials_controllers = true;
        builder
    }

    /// Starts from settings named as the Java client or librdkafka name them. Those of producers
    /// and consumers become the defaults of this client's. `dialect` says whose defaults hold
    /// where the two clients differ in ways that move data.
    ///
    /// # Errors
    ///
    /// If a name is unknown, a value cannot be read, or a setting that matters is not supported.
    pub fn from_properties(properties: &Properties, dialect: Dialect) -> Result<ClientBuilder> {
        Ok(ClientBuilder { settings: properties.to_settings(dialect)?, random_seed: None })
    }

    /// Waits until a broker responds. Nothing needs this: producers and consumers wait by
    /// themselves.
    ///
    /// # Errors
    ///
    /// If none has responded within the [`RetryPolicy`]. The error names each with its cause.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn ready(&self) -> Result<()> {
        let watch = self.cluster.watch();
        self.cluster.with_retries("reach the cluster", || watch.fresh()).await?;
        Ok(())
    }

    /// How each broker is, and what is wrong, if anything. It does no I/O, so a broker that nothing
    /// needs is not looked at. Producers and consumers have a `health` that adds their own.
    pub fn health(&self) -> Health {
        self.cluster.monitor().health()
    }

    /// Tries a new connection to each bootstrap server and to each broker that they list, and says how
    /// every step went. It retries nothing and changes nothing. This is for finding out why a client
    /// cannot work; a liveness probe wants [`health`](Self::health).
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn diagnose(&self) -> Vec<Diagnosis> {
        diagnose(&self.cluster).await
    }

    /// What the client, and everything made from it, has done so far.
    #[doc(alias = "statistics", alias = "statistics.interval.ms")]
    pub fn metrics(&self) -> Metrics {
        let mut metrics = self.cluster.runtime().stats.snapshot();
        add_ids(&self.cluster.snapshot(), &mut metrics);
        metrics
    }

    /// A topic's partitions and their leaders, as a producer of this client sees them. It asks a
    /// broker only if the topic is not in use, and under
    /// [`auto_create_topics`](ClientBuilder::auto_create_topics) that creates it.
    ///
    /// # Errors
    ///
    /// If the brokers say for 5 s that the topic does not exist, if the client may not use it, or if
    /// it is not found within the [`RetryPolicy`]'s deadline.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    #[doc(alias = "partitionsFor")]
    pub async fn partitions(&self, topic: &str) -> Result<TopicLayout> {
        find_layout(&self.cluster, topic).await
    }

    /// The same with no I/O and no lock. It gives `None` unless one of this client's producers or
    /// consumers is using the topic, and has found it.
    pub fn known_partitions(&self, topic: &str) -> Option<TopicLayout> {
        TopicLayout::of(self.cluster.snapshot(), topic)
    }

    /// Configures a new producer.
    pub fn producer(&self) -> ProducerBuilder {
        ProducerBuilder::new(self.cluster.clone(), self.defaults.producer.clone())
    }

    /// Configures a new consumer.
    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder::new(self.cluster.clone(), self.defaults.consumer.clone())
    }

    /// Configures a new member of a share group, which reads topics as a queue.
    pub fn share_consumer(&self) -> ShareConsumerBuilder {
        ShareConsumerBuilder::new(self.cluster.clone(), self.defaults.share.clone())
    }

    /// Inspects and changes the cluster.
    pub fn admin(&self) -> Admin {
        Admin::new(self.cluster.clone())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("client_id", &self.cluster.net().settings.client_id)
            .finish_non_exhaustive()
    }
}

/// Configures a [`Client`].
#[derive(Clone)]
#[must_use]
#[doc(alias = "ClientConfig")]
pub struct ClientBuilder {
    settings: Settings,
    /// Set only in a simulation.
    random_seed: Option<u64>,
}

impl ClientBuilder {
    /// The name that brokers see, and apply quotas by. The default is `ottla`.
    #[doc(alias = "client.id")]
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.settings.net.client_id = id.into();
        self
    }

    /// Secures every connection with TLS.
    #[cfg(feature = "tls")]
    #[doc(alias = "security.protocol", alias = "ssl")]
    pub fn tls(mut self, tls: crate::net::tls::Tls) -> Self {
        self.settings.net.tls = Some(tls);
        self
    }

    /// Logs in on every connection.
    #[doc(alias = "security.protocol", alias = "sasl.mechanism", alias = "sasl.jaas.config")]
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.settings.net.sasl = Ok(Some(sasl));
        self
    }

    /// How the client retries.
    #[doc(alias = "retries", alias = "retry.backoff.ms")]
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.settings.retry = policy;
        self
    }

    /// The time to resolve a name, connect, secure the connection and log in. The default is 10 s.
    #[doc(alias = "socket.connection.setup.timeout.ms")]
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.net.connect_timeout = timeout;
        self
    }

    /// How long a request may go without progress, beyond any wait or throttle at the broker. The
    /// default is 30 s. A response may take longer for as long as it arrives at 1 KB a second.
    /// The client does not wait this long to leave a broker that another has replaced.
    #[doc(alias = "request.timeout.ms", alias = "socket.timeout.ms")]
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.settings.net.request_timeout = timeout;
        self
    }

    /// When an unused connection is closed. The default is 180 s, but 5 s for one that a producer or
    /// a consumer has needed only for its start.
    #[doc(alias = "connections.max.idle.ms")]
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.net.idle_timeout = Some(timeout);
        self
    }

    /// When metadata is refreshed even though nothing has failed, which is how added partitions
    /// are found. The default is 300 s.
    #[doc(alias = "metadata.max.age.ms", alias = "topic.metadata.refresh.interval.ms")]
    pub fn metadata_max_age(mut self, age: Duration) -> Self {
        self.settings.cluster.metadata_max_age = age;
        self
    }

    /// Whether using a missing topic has the broker create it. By default it does not.
    #[doc(alias = "allow.auto.create.topics")]
    pub fn auto_create_topics(mut self, create: bool) -> Self {
        self.settings.cluster.auto_create_topics = create;
        self
    }

    /// The largest response, in bytes. The default is 128 MiB.
    #[doc(alias = "receive.message.max.bytes")]
    pub fn max_response_size(mut self, bytes: usize) -> Self {
        self.settings.net.max_response_size = bytes;
        self
    }

    /// The most memory that the lists in one response may take once decoded, which limits how
    /// many elements they have. The default is 512 MiB, enough for three million partitions.
    #[doc(alias = "max.decoded.bytes")]
    pub fn max_decoded_size(mut self, bytes: usize) -> Self {
        self.settings.net.max_decoded_size = bytes;
        self
    }

    /// Whether Kafka's standard metrics of producers and consumers are pushed to a broker that subscribes
    /// to them (KIP-714). By default they are. Brokers that have no plug-in for them are sent nothing.
    #[doc(alias = "enable.metrics.push", alias = "telemetry")]
    pub fn push_metrics(mut self, push: bool) -> Self {
        self.settings.cluster.pushes_metrics = push;
        self
    }

    /// Reports the client's [`Metrics`] to the recorder of the `metrics` crate this often. It needs
    /// the cargo feature `metrics-0_25`.
    #[cfg(feature = "metrics-0_25")]
    #[doc(alias = "metric.reporters")]
    #[doc(alias = "report.metrics.interval.ms")]
    pub fn report_metrics(mut self, every: Duration) -> Self {
        self.settings.cluster.report_every = Some(every);
        self
    }

    /// Where name lookups and sockets for brokers come from. The default is [`TcpDialer`](crate::TcpDialer).
    #[doc(alias = "connect_cb", alias = "resolve_cb")]
    pub fn dialer(mut self, dialer: impl Dialer) -> Self {
        self.settings.net.dialer = Arc::new(dialer);
        self
    }

    /// Connects to another host and port in place of a bootstrap server or an advertised address,
    /// as a tunnel or a private link needs. `None` leaves the address alone. TLS still sends, and
    /// verifies, the original name.
    pub fn rewrite_address(
        mut self,
        rewrite: impl Fn(DialTarget<'_>) -> Option<(String, u16)> + Send + Sync + 'static,
    ) -> Self {
        self.settings.net.rewrite = Some(Arc::new(rewrite));
        self
    }

    /// For simulations under tokio's paused time: takes all randomness from `seed` and all time
    /// from tokio's clock, and computes in place. Only files and SCRAM use other threads. Records
    /// are then stamped from a made-up date, so this is not for real clusters.
    pub fn deterministic(mut self, seed: u64) -> Self {
        self.random_seed = Some(seed);
        self
    }

    /// Makes the client without connecting, so it works while Kafka is down. It reads the files
    /// that TLS needs.
    ///
    /// # Errors
    ///
    /// If an address, a setting or such a file is not valid, or no tokio runtime is running.
    pub fn build(self) -> Result<Client> {
        let Settings { retry, net, cluster, producer, consumer, share } = self.settings;
        retry.validate()?;
        let cluster = Cluster::start(cluster, net, Runtime::new(retry, self.random_seed)?)?;
        Ok(Client { cluster, defaults: Arc::new(Defaults { producer, consumer, share }) })
    }

    /// Makes the client, and tries each bootstrap server once, so that a wrong address shows at
    /// once. To wait for a cluster that is still starting, use [`build`](Self::build) and
    /// [`Client::ready`].
    ///
    /// # Errors
    ///
    /// As for `build`, and if no bootstrap server responds. The error names each with its cause.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build()?;
        client.cluster.watch().fresh().await?;
        Ok(client)
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("seeds", &self.settings.cluster.bootstrap_servers)
            .finish_non_exhaustive()
    }
}
