//! The harness over real Apache Kafka.
//!
//! All tests of one binary share one cluster, which starts with the first of them. The
//! environment variable `KAFKA_VERSION` picks the release. A failed test leaves the brokers' logs
//! in `target/kafka-logs`.

mod cluster;
mod java;
mod pki;
mod process;
mod release;
mod secured;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, LazyLock};

pub use cluster::Kafka;
pub use java::{Peer, PeerRecord};
use parking_lot::RwLock;
pub use pki::Pki;
pub use process::Process;
pub use release::Release;
pub use secured::{Listener, PASSWORD, Secured, unsigned_jwt};

use crate::{Context, GroupProtocol, Harness, log_to_test_output};

static CLUSTER: LazyLock<Arc<Kafka>> =
    LazyLock::new(|| Arc::new(Kafka::start(Release::chosen(), 3, false)));
static LEASE: RwLock<()> = RwLock::new(());

/// The cluster that this binary's tests share.
pub fn cluster() -> &'static Kafka {
    &CLUSTER
}

/// Runs a scenario beside others that leave the brokers alone.
pub fn shared(
    name: &str,
    since: Option<&str>,
    protocol: GroupProtocol,
    scenario: impl AsyncFnOnce(&Context),
) {
    let _lease = LEASE.read();
    run(name, since, protocol, scenario);
}

/// Runs a scenario that breaks brokers, and mends them afterwards.
pub fn alone(
    name: &str,
    since: Option<&str>,
    protocol: GroupProtocol,
    scenario: impl AsyncFnOnce(&Context),
) {
    let _lease = LEASE.write();
    run(name, since, protocol, scenario);
}

fn run(
    name: &str,
    since: Option<&str>,
    protocol: GroupProtocol,
    scenario: impl AsyncFnOnce(&Context),
) {
    if let Some(since) = since.filter(|since| !Release::chosen().is_at_least(since)) {
        // Past the capture of test output, so that it always shows.
        let _ = writeln!(
            std::io::stderr(),
            "LEFT OUT: {name} ({protocol:?}) needs Kafka {since} or later"
        );
        return;
    }
    log_to_test_output();
    let context = Context::new(CLUSTER.clone(), name, protocol);
    let runtime = || {
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
    };
    let settle = || async {
        context.probe.in_sync().await;
        context.probe.coordinator("any").await;
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        runtime().block_on(async {
            CLUSTER.revive(&[1, 2, 3]).await;
            settle().await;
            scenario(&context).await;
        });
    }));
    if let Err(panic) = outcome {
        CLUSTER.keep_logs(name);
        resume_unwind(panic);
    }
}
