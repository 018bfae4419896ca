//! The harness over real Apache Kafka.
//!
//! All tests of one binary share one cluster, which starts with the first of them. The
//! environment variable `KAFKA_VERSION` picks the release. A failed test leaves the brokers' logs
//! in `target/kafka-logs`.

mod chains;
mod cluster;
mod java;
mod kdc;
mod kerberized;
mod other_server;
mod pki;
mod process;
mod proxied;
mod quorum;
mod release;
mod secured;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, LazyLock};

pub use chains::{Certificate, Chain, Files, Form, Key};
pub use cluster::Kafka;
pub use java::{Peer, PeerRecord};
pub use kdc::{ENCTYPES, Kdc, Realms};
pub use kerberized::Kerberized;
use other_server::OtherServer;
use parking_lot::RwLock;
pub use pki::Pki;
pub use process::Process;
pub use proxied::Proxied;
pub use quorum::Quorum;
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
    require(since);
    if let Some(server) = OtherServer::start_if_chosen() {
        log_to_test_output();
        return runtime().block_on(scenario(&Context::new(Arc::new(server), name, protocol)));
    }
    let _lease = LEASE.read();
    run(&CLUSTER, name, protocol, scenario);
}

/// Runs a scenario that breaks brokers, and mends them afterwards.
pub fn alone(
    name: &str,
    since: Option<&str>,
    protocol: GroupProtocol,
    scenario: impl AsyncFnOnce(&Context),
) {
    require(since);
    let _lease = LEASE.write();
    run(&CLUSTER, name, protocol, scenario);
}

/// Runs a scenario on a cluster of its own, where committed offsets expire after one minute.
pub fn brief_offsets(
    name: &str,
    since: Option<&str>,
    protocol: GroupProtocol,
    scenario: impl AsyncFnOnce(&Context),
) {
    require(since);
    let settings = "offsets.retention.minutes=1";
    run_on_own_cluster(settings, name, protocol, scenario);
}

/// Runs a scenario on a cluster of its own, which enforces ACLs.
///
/// Clients and brokers are all `User:ANONYMOUS`, who may do anything to a resource that has no ACL.
/// So before denying an operation on the cluster resource, allow all of them there.
pub fn with_acls(
    name: &str,
    since: Option<&str>,
    protocol: GroupProtocol,
    scenario: impl AsyncFnOnce(&Context),
) {
    require(since);
    let authorizer = match Release::chosen().uses_zookeeper() {
        true => "kafka.security.auth.SimpleAclAuthorizer",
        false => "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    };
    let settings =
        format!("authorizer.class.name={authorizer}\nallow.everyone.if.no.acl.found=true");
    run_on_own_cluster(&settings, name, protocol, scenario);
}

/// A broker of the caller's own, as [`Kafka::start_with_plugins`] starts it.
pub fn with_plugins(name: &str) -> Context {
    Context::new(Arc::new(Kafka::start_with_plugins()), name, GroupProtocol::Auto)
}

/// Fails if the chosen release is older than `since`. A test cannot skip itself: one that returned
/// early would be counted as passed.
fn require(since: Option<&str>) {
    if let Some(since) = since {
        let release = Release::chosen();
        assert!(
            release.is_at_least(since),
            "this needs Kafka {since} or later: `just test-kafka {}` leaves it out",
            release.version
        );
    }
}

fn run_on_own_cluster(
    settings: &str,
    name: &str,
    protocol: GroupProtocol,
    scenario: impl AsyncFnOnce(&Context),
) {
    // Starting brokers takes every core, which would upset the timing of a scenario that runs alone.
    let _lease = LEASE.read();
    let kafka = Arc::new(Kafka::start_configured(Release::chosen(), 3, settings));
    run(&kafka, name, protocol, scenario);
}

fn run(
    kafka: &Arc<Kafka>,
    name: &str,
    protocol: GroupProtocol,
    scenario: impl AsyncFnOnce(&Context),
) {
    log_to_test_output();
    let context = Context::new(kafka.clone(), name, protocol);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        runtime().block_on(async {
            kafka.revive(&[1, 2, 3]).await;
            context.probe.in_sync().await;
            context.probe.coordinator("any").await;
            scenario(&context).await;
        });
    }));
    if let Err(panic) = outcome {
        kafka.keep_logs(name);
        resume_unwind(panic);
    }
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}
