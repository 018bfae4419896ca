//! The handle through which producers, consumers and admin calls reach the cluster.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ottla_wire::api::Request;
use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::{MetadataRequest, MetadataResponse};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::any_broker::AnyBroker;
use super::bootstrap::Reach;
use super::cache::MetadataCache;
use super::describe::describe;
use super::health::HealthMonitor;
use super::identity::ClusterIdentity;
use super::pool::ConnectionPool;
use super::refresh_schedule::RefreshReason;
use super::settings::ClusterSettings;
use super::snapshot::{Broker, Snapshot, Topics};
use super::watch::MetadataWatch;
use super::{task, telemetry};
use crate::backoff::RetryPolicy;
use crate::error::{Error, ErrorKind, Result, check_duration};
use crate::net::{Connection, Net, NetSettings};
use crate::rpc::metadata;
use crate::runtime::{OwnedTask, Runtime};
use crate::types::Address;

/// So many admin calls that change the cluster may run at once. Each has connections of its own.
const MAX_ADMIN_POOLS: usize = 8;

/// The metadata task ends with its last clone.
#[derive(Clone)]
pub(crate) struct Cluster(Arc<Inner>);

/// A handle that keeps no task alive.
#[derive(Clone)]
pub(crate) struct WeakCluster(Weak<Inner>);

impl WeakCluster {
    pub(crate) fn upgrade(&self) -> Option<Cluster> {
        self.0.upgrade().map(Cluster)
    }
}

struct Inner {
    any_broker: Arc<AnyBroker>,
    cache: Arc<MetadataCache>,
    metadata_max_age: Duration,
    auto_create_topics: bool,
    monitor: HealthMonitor,
    admin_pools: Arc<Semaphore>,
    _tasks: Vec<OwnedTask>,
    /// To drop it has the telemetry task make its last push.
    _telemetry: Option<oneshot::Sender<()>>,
}

impl Cluster {
    pub(crate) fn start(
        settings: ClusterSettings,
        net: NetSettings,
        runtime: Runtime,
    ) -> Result<Self> {
        net.validate()?;
        let metadata_max_age = settings.metadata_max_age;
        let auto_create_topics = settings.auto_create_topics;
        check_duration("the metadata's maximum age (metadata.max.age.ms)", metadata_max_age)?;
        let bootstrap_servers = settings.bootstrap_addresses(&net)?;

        let net = Arc::new(Net::new(net, Arc::new(runtime))?);
        let cache = Arc::new(MetadataCache::default());
        let monitor = HealthMonitor {
            net: net.clone(),
            cache: cache.clone(),
            bootstrap_servers: bootstrap_servers[..].into(),
            owner: None,
        };
        let identity = ClusterIdentity::new(settings.may_change_cluster);
        let any_broker = Arc::new(AnyBroker::new(net.clone(), bootstrap_servers, identity));
        #[cfg(feature = "metrics-0_25")]
        let reporter = settings.report_every.map(|every| super::report::start(net.clone(), every));
        #[cfg(not(feature = "metrics-0_25"))]
        let reporter: Option<Result<OwnedTask>> = None;
        let mut tasks = Vec::from_iter(reporter.transpose()?);
        let telemetry =
            settings.pushes_metrics.then(|| telemetry::start(any_broker.clone(), cache.clone()));
        tasks.push(net.runtime.spawn_owned(task::run(settings, any_broker.clone(), cache.clone())));
        Ok(Self(Arc::new(Inner {
            any_broker,
            cache,
            metadata_max_age,
            auto_create_topics,
            monitor,
            admin_pools: Arc::new(Semaphore::new(MAX_ADMIN_POOLS)),
            _tasks: tasks,
            _telemetry: telemetry,
        })))
    }

    pub(crate) fn downgrade(&self) -> WeakCluster {
        WeakCluster(Arc::downgrade(&self.0))
    }

    pub(crate) fn monitor(&self) -> &HealthMonitor {
        &self.0.monitor
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.net().runtime
    }

    pub(crate) fn net(&self) -> &Net {
        self.control().net()
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.0.cache.snapshot()
    }

    /// How often the client has moved to another cluster. No pool gives out a connection to the new
    /// one before this has risen.
    pub(crate) fn changes(&self) -> u32 {
        self.control().identity().changes()
    }

    pub(crate) fn metadata_max_age(&self) -> Duration {
        self.0.metadata_max_age
    }

    /// Starts following the metadata, of no topic yet.
    pub(crate) fn watch(&self) -> MetadataWatch {
        MetadataWatch::new(self.0.cache.clone())
    }

    /// What is wrong with a broker, in the one view that all connections to it add up to, and when
    /// someone who waits for it should look again.
    pub(crate) fn check(&self, broker: &Broker, now: Instant) -> (Option<RefreshReason>, Instant) {
        let peer = self.net().peers.get(&broker.address);
        let problem = if peer.is_unreachable(now) {
            Some(RefreshReason::Unreachable(broker.id))
        } else if peer.is_silent(now) {
            Some(RefreshReason::Silent(broker.id))
        } else {
            None
        };
        (problem, peer.next_check(now))
    }

    /// The shared pool, for requests to which a broker responds at once.
    pub(crate) fn control(&self) -> &ConnectionPool {
        self.0.any_broker.control()
    }

    /// A pool of the caller's own, for requests that a broker may hold.
    pub(crate) fn pool(&self, name: &'static str) -> ConnectionPool {
        self.control().sibling(name)
    }

    /// A pool for one admin call, once it is that call's turn.
    pub(crate) async fn admin_pool(&self) -> (ConnectionPool, Option<OwnedSemaphorePermit>) {
        (self.pool("admin"), self.0.admin_pools.clone().acquire_owned().await.ok())
    }

    /// Takes the response of whichever broker gives one first. The request may reach more than one.
    pub(crate) async fn call_any_broker<R: Request>(
        &self,
        build: impl Fn(i16) -> R + Sync,
    ) -> Result<R::Response> {
        let build = &build;
        self.call_within(Reach::Known, |connection: Connection| async move {
            connection.call(build).await
        })
        .await
    }

    /// Makes the next [`call_any_broker`](Self::call_any_broker) start with another broker.
    pub(crate) fn rotate(&self) {
        self.0.any_broker.rotate();
    }

    /// One broker's view of these topics, or of all, past the cache. It creates none.
    pub(crate) async fn describe(
        &self,
        topics: Option<Vec<MetadataRequestTopic>>,
    ) -> Result<MetadataResponse> {
        let (response, _source) = self.fetch_metadata(metadata::request(topics, false)).await?;
        Ok(response)
    }

    /// The same, but missing topics are created if the client is set to do so. It also gives the
    /// address that responded.
    pub(crate) async fn describe_or_create(
        &self,
        topics: Option<Vec<MetadataRequestTopic>>,
    ) -> Result<(MetadataResponse, Address)> {
        self.fetch_metadata(metadata::request(topics, self.0.auto_create_topics)).await
    }

    async fn fetch_metadata(
        &self,
        request: MetadataRequest,
    ) -> Result<(MetadataResponse, Address)> {
        let wants_controllers = self.net().settings.dials_controllers;
        let request = &request;
        let call = |connection: Connection| async move {
            let (response, _) = describe(&connection, request, wants_controllers).await?;
            Ok((response, connection.address().clone()))
        };
        let (response, source) = self.call_within(Reach::KnownAndBootstrap, call).await?;
        self.control().identity().check(&"a bootstrap server", response.cluster_id.as_deref())?;
        metadata::check(response.error_code)?;
        if response.brokers.is_empty() {
            self.rotate();
            return Err(Error::new(ErrorKind::Connection, "the broker knows of no brokers yet"));
        }
        Ok((response, source))
    }

    async fn call_within<T, F: Future<Output = Result<T>>>(
        &self,
        reach: Reach,
        call: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let mut snapshot = self.snapshot();
        if snapshot.brokers.is_empty() {
            snapshot = self.watch().fresh().await?;
        }
        let outcome = self.0.any_broker.call(&snapshot, reach, call).await;
        if outcome.is_err() {
            // The brokers may all have moved, which only the bootstrap servers can tell.
            self.0.cache.request_refresh(RefreshReason::Stale, Topics::new());
        }
        outcome
    }

    /// Repeats a one-off call under `policy`. If its only attempt hangs, health gives the cause.
    pub(crate) async fn retry_under<T, F: Future<Output = Result<T>>>(
        &self,
        policy: RetryPolicy,
        what: &str,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        match self.runtime().retry_under(policy, what, attempt).await {
            Err(error) if error.kind() == ErrorKind::TimedOut && error.last_cause().is_none() => {
                Err(error.because(self.monitor().health().trouble))
            }
            outcome => outcome,
        }
    }

    /// The same, under the client's own policy.
    pub(crate) async fn with_retries<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        self.retry_under(self.runtime().retry, what, attempt).await
    }
}
