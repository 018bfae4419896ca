//! An in-process Kafka cluster for tests.
//!
//! It speaks the real protocol, over loopback TCP or in-memory streams, so any client can use
//! it. **It is for tests and stores nothing**: records and offsets live in memory, without limit,
//! until the [`Cluster`] is dropped.
//!
//! ```
//! use ottla_testkit::{Api, Cluster, Effect, Fault};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let cluster = Cluster::start(3).await?;
//! cluster.create_topic("orders", 6);
//! // Point the code under test at `cluster.bootstrap()`, then break things:
//! cluster.inject(Fault::new(Api::Produce, Effect::LoseAnswer));
//! cluster.stop(cluster.leader("orders", 0).expect("it has a leader"));
//! # Ok(())
//! # }
//! ```
//!
//! Every broker holds every partition, and replication is instant, so no failover loses records.
//! Broker `N` stands in the rack `rack-N`. A group may use either protocol, but not both at once.
//! TLS, SASL and ACLs need the cargo feature `security`. Until a test asks for a [`Link`], a [`Quota`] or
//! [retention](Cluster::set_topic_config), nothing is slow and nothing expires.

mod api;
mod authorizer;
mod builder;
mod clock;
mod cluster;
mod fault;
mod group;
mod link;
mod log;
mod quota;
mod release;
#[cfg(feature = "security")]
mod security;
mod serve;
mod socket;
mod state;
mod topic_config;
mod transaction;

pub use builder::ClusterBuilder;
pub use cluster::Cluster;
pub use fault::{Api, Effect, Fault};
pub use link::Link;
pub use log::StoredRecord;
pub use quota::Quota;
pub use release::Release;
