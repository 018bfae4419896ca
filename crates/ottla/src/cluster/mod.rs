//! Finding and keeping brokers: bootstrap servers, the metadata cache, connection pools and
//! coordinators.
//!
//! Producers, consumers and admin calls share one [`Cluster`]. Each follows the topics that it needs
//! through a [`MetadataWatch`], and reads them from a [`Snapshot`] that only the metadata task writes.

mod any_broker;
mod bootstrap;
mod cache;
mod coordinator;
mod coordinator_client;
mod describe;
mod diagnosis;
mod handle;
mod health;
mod identity;
mod layout;
mod pool;
mod recreation;
mod refresh_schedule;
#[cfg(feature = "metrics-0_25")]
mod report;
mod settings;
mod snapshot;
mod task;
mod telemetry;
mod watch;

pub(crate) use coordinator::{Coordinator, CoordinatorConnection};
pub(crate) use coordinator_client::CoordinatorClient;
pub use diagnosis::Diagnosis;
pub(crate) use diagnosis::diagnose;
pub(crate) use handle::{Cluster, WeakCluster};
pub use health::{BrokerHealth, BrokerState, Health, MemberState, WaitingRecord};
pub(crate) use health::{HealthMonitor, HealthSource};
pub use layout::TopicLayout;
pub(crate) use layout::{add_ids, find_layout};
pub(crate) use pool::ConnectionPool;
pub(crate) use refresh_schedule::RefreshReason;
pub(crate) use settings::ClusterSettings;
pub(crate) use snapshot::{Broker, MISSING_GRACE, Snapshot, Topic};
pub(crate) use watch::MetadataWatch;
