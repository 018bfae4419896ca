//! The harness over the testkit: in memory, on one thread, under paused time.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::sync::{Arc, Once};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use ottla::{DialFuture, DialTarget, Dialer, GroupProtocol, Socket};
use ottla_testkit::{Cluster, ClusterBuilder};

use crate::{Context, Harness, log_to_test_output};

thread_local!(static PANICS: Cell<u32> = const { Cell::new(0) });

/// Runs `future` on this thread under paused time. Tokio swallows a panic in a spawned task, so
/// those are counted, and fail the run too.
pub fn simulate<T>(future: impl Future<Output = T>) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let inner = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            PANICS.set(PANICS.get() + 1);
            inner(info);
        }));
    });
    let before = PANICS.get();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let output = runtime.unwrap().block_on(future);
    assert_eq!(PANICS.get(), before, "a task has panicked");
    output
}

/// A testkit cluster, and the dialer that reaches it.
#[derive(Clone)]
pub struct Embedded(Arc<Cluster>);

impl Embedded {
    /// Starts a cluster in memory. It cleans up as often as the real one of these tests.
    pub async fn start(builder: ClusterBuilder) -> Self {
        let builder = builder.start_time(Self::start_time());
        let builder = builder.cleanup_interval(Duration::from_millis(500));
        Self(Arc::new(builder.in_memory().start().await.unwrap()))
    }

    /// Where the brokers' clocks start, as a deterministic client's does: 2030-01-01.
    pub fn start_time() -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(1_893_456_000)
    }

    /// A context for a test that also scripts this cluster's faults.
    pub fn context(&self) -> Context {
        self.context_under(GroupProtocol::Auto)
    }

    /// The same, whose clients use this group protocol.
    pub fn context_under(&self, protocol: GroupProtocol) -> Context {
        Context::new(Arc::new(self.clone()), "t", protocol)
    }

    /// Runs a scenario.
    pub fn run(protocol: GroupProtocol, scenario: impl AsyncFnOnce(&Context)) {
        log_to_test_output();
        simulate(async {
            let cluster =
                Self::start(Cluster::builder().failover_delay(Duration::from_secs(3))).await;
            scenario(&cluster.context_under(protocol)).await;
        });
    }
}

impl Deref for Embedded {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Harness for Embedded {
    fn seeds(&self) -> Vec<String> {
        self.0.bootstrap()
    }

    fn dialer(&self) -> Arc<dyn Dialer> {
        Arc::new(self.clone())
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn kill(&self, broker: i32) {
        self.0.stop(broker);
    }

    fn freeze(&self, broker: i32) {
        self.0.freeze(broker);
    }

    fn relocate(&self) {
        for broker in 1..=3 {
            self.0.stop(broker);
            self.0.readvertise(broker, &format!("moved-{broker}.invalid"), 9092);
        }
    }

    fn stranger(&self) -> BoxFuture<'_, Arc<dyn Harness>> {
        Box::pin(async {
            Arc::new(Self::start(Cluster::builder().brokers(1).cluster_id("stranger")).await) as _
        })
    }

    fn revive<'a>(&'a self, brokers: &'a [i32]) -> BoxFuture<'a, ()> {
        Box::pin(async {
            // About as long as a real broker takes to start.
            tokio::time::sleep(Duration::from_secs(5)).await;
            brokers.iter().for_each(|&broker| self.0.resume(broker));
        })
    }
}

impl Dialer for Embedded {
    fn resolve<'a>(&'a self, target: DialTarget<'a>) -> DialFuture<'a, Vec<SocketAddr>> {
        Box::pin(async move { Ok(vec![(Ipv4Addr::LOCALHOST, target.port).into()]) })
    }

    fn connect<'a>(
        &'a self,
        target: DialTarget<'a>,
        _: SocketAddr,
    ) -> DialFuture<'a, Box<dyn Socket>> {
        Box::pin(async move {
            Ok(Box::new(self.0.connect(target.host, target.port)?) as Box<dyn Socket>)
        })
    }
}
