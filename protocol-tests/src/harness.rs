//! What a scenario can do to a cluster, whichever kind it is.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use ottla::{Client, ClientBuilder, Dialer, GroupProtocol, Properties};
use ottla_testkit::Link;
use ottla_wire::messages::ApiVersionsRequest;

use crate::{Probe, Tap};

/// Far longer than anything should take, so that only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(150);

/// Three brokers, with the ids 1 to 3. A dead one loses its partitions after about 3 s.
pub trait Harness: Send + Sync {
    /// Each broker's address, in the order of their ids.
    fn seeds(&self) -> Vec<String>;

    /// The way to the brokers.
    fn dialer(&self) -> Arc<dyn Dialer>;

    /// Whether clients must keep off other threads and clocks.
    fn is_simulated(&self) -> bool;

    /// Ends a broker with SIGKILL.
    fn kill(&self, broker: i32);

    /// Stops a broker with SIGSTOP.
    fn freeze(&self, broker: i32);

    /// Kills every broker, and gives each a new address for when it is revived.
    fn relocate(&self);

    /// Starts another cluster, of one broker.
    fn stranger(&self) -> BoxFuture<'_, Arc<dyn Harness>>;

    /// Restarts or thaws these brokers, and waits until they serve clients.
    fn revive<'a>(&'a self, brokers: &'a [i32]) -> BoxFuture<'a, ()>;

    /// The brokers whose followers cannot get back in sync until they are restarted.
    fn stuck(&self) -> Vec<i32> {
        Vec::new()
    }

    /// Sets up a topic or a group without a request, for a server that may lack the admin APIs.
    /// Returns false if the caller has to send the request.
    fn arrange(&self, _order: &str, _settings: &[(&str, &str)]) -> bool {
        false
    }
}

/// One scenario's access to a cluster.
pub struct Context {
    harness: Arc<dyn Harness>,
    /// An independent view of the cluster.
    pub probe: Probe,
    /// The group protocol that its clients' consumers use by default.
    pub protocol: GroupProtocol,
    /// Keeps this scenario's topics and groups apart from those of others.
    prefix: String,
    counter: AtomicU32,
}

impl Context {
    pub(crate) fn new(harness: Arc<dyn Harness>, prefix: &str, protocol: GroupProtocol) -> Self {
        Self {
            probe: Probe::new(harness.clone()),
            harness,
            protocol,
            prefix: match protocol {
                GroupProtocol::Auto => prefix.to_owned(),
                _ => format!("{prefix}-{protocol:?}"),
            },
            counter: AtomicU32::new(0),
        }
    }

    /// A name that no topic or group has.
    pub fn name(&self) -> String {
        format!("{}-{}", self.prefix, self.counter.fetch_add(1, Ordering::Relaxed))
    }

    /// A name for a group, whose sessions under KIP-848 last so long. A member needs the same
    /// setting itself, which under the classic protocol is all that it takes.
    pub async fn group(&self, session: Duration) -> String {
        let name = self.name();
        if self.protocol == GroupProtocol::Consumer {
            self.probe.set_session(&name, session).await;
        }
        name
    }

    /// A name for a share group that starts at the beginning.
    pub async fn share_group(&self) -> String {
        let name = self.name();
        self.probe.set_group(&name, &[("share.auto.offset.reset", "earliest")]).await;
        name
    }

    /// Changes the level of a feature on real Kafka, and waits until every broker says so.
    pub async fn set_feature(&self, name: &str, level: i16) {
        crate::kafka::Peer(self.seeds()).admin(&["feature", name, &level.to_string()]).await;
        self.await_feature(name, level).await;
    }

    /// Waits until every broker says that a feature has this level.
    pub async fn await_feature(&self, name: &str, level: i16) {
        let request = &ApiVersionsRequest::default()
            .with_client_software_name("probe".into())
            .with_client_software_version("1".into());
        for broker in 1..=3 {
            eventually("the feature's level", || async {
                let features = self.probe.call(broker, 3, request).await?.finalized_features;
                let found = features.iter().find(|feature| feature.name.as_str() == name);
                (found.map_or(0, |found| found.max_version_level) == level).then_some(())
            })
            .await;
        }
    }

    /// Creates a topic with three replicas.
    pub async fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[]).await
    }

    /// Creates a topic with three replicas and these settings.
    pub async fn topic_with(&self, partitions: i32, configs: &[(&str, &str)]) -> String {
        let name = self.name();
        self.probe.create_topic(&name, partitions, 3, configs).await;
        name
    }

    /// A client on its default settings.
    pub fn client(&self) -> Client {
        self.builder(self.seeds()).build().unwrap()
    }

    /// A client whose traffic passes through a tap.
    pub fn tapped(&self) -> (ClientBuilder, Tap) {
        let tap = Tap::new(self.dialer());
        (self.builder(self.seeds()).dialer(tap.clone()), tap)
    }

    /// A client whose traffic passes over `link`, and then through a tap.
    pub fn tapped_over(&self, link: &Link) -> (ClientBuilder, Tap) {
        let (builder, tap) = self.tapped();
        tap.set_link(link);
        (builder, tap)
    }

    /// A client with these seeds.
    pub fn builder(&self, seeds: impl IntoIterator<Item = impl AsRef<str>>) -> ClientBuilder {
        self.builder_from(Properties::new(), seeds)
    }

    /// A client with these settings, which are in the syntax of a properties file.
    pub fn configured(&self, settings: &str) -> ClientBuilder {
        self.builder_from(Properties::parse(settings).unwrap(), self.seeds())
    }

    fn builder_from(
        &self,
        mut properties: Properties,
        seeds: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> ClientBuilder {
        properties.set(
            "bootstrap.servers",
            Vec::from_iter(seeds.into_iter().map(|seed| seed.as_ref().to_owned())).join(","),
        );
        properties.set("group.protocol", format!("{:?}", self.protocol));
        let builder = Client::from_properties(&properties, ottla::Dialect::Ottla)
            .unwrap()
            .dialer(Tap::passive(self.dialer()));
        if self.is_simulated() {
            builder.deterministic(self.counter.fetch_add(1, Ordering::Relaxed).into())
        } else {
            builder
        }
    }
}

impl Deref for Context {
    type Target = dyn Harness;

    fn deref(&self) -> &Self::Target {
        &*self.harness
    }
}

/// Awaits `future`, and fails the test if it hangs.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Asks until `check` gives something, and fails the test if it never does.
pub async fn eventually<T, F: Future<Output = Option<T>>>(
    what: &str,
    mut check: impl FnMut() -> F,
) -> T {
    within(what, async {
        loop {
            match check().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(25)).await,
            }
        }
    })
    .await
}

/// Shows the client's log with a failed test's output. `RUST_LOG` sets the level.
pub fn log_to_test_output() {
    let filter = std::env::var("RUST_LOG").unwrap_or_else(|_| "ottla=info".to_owned());
    let _ = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .with_test_writer()
        .try_init();
}
