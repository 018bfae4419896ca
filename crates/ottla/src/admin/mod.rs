//! One-off calls that inspect or change the cluster. Start at [`Admin`].

// A method of `Admin` turns each of its items into an `AdminCall` (call.rs). The `CallRunner`
// (runner.rs) looks up the broker for each (route.rs), sends it and retries it. Every other file
// knows one kind of resource: its public types, its requests and their responses.

mod acls;
mod brokers;
mod call;
mod configs;
mod dry_run;
mod groups;
mod handle;
mod hanging;
mod log_dirs;
mod offsets;
mod operations;
mod outcomes;
mod quorum;
mod quotas;
mod replicas;
mod response;
mod route;
mod runner;
mod tokens;
mod topics;
mod transactions;
mod users;

pub use acls::{Acl, AclFilter, AclOperation, AclResource};
pub use brokers::{BrokerInfo, ClusterInfo, Feature};
pub use configs::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
pub use dry_run::DryRun;
pub use groups::{GroupInfo, GroupKind, GroupListing, Lag, MemberInfo};
pub use handle::Admin;
pub use log_dirs::{LogDir, ReplicaInfo};
pub use offsets::LogMark;
pub use outcomes::Outcomes;
pub use quorum::{QuorumInfo, QuorumReplica};
pub use quotas::QuotaEntity;
pub use replicas::{Election, Reassignment};
pub use tokens::{DelegationToken, NewDelegationToken};
pub use topics::{ClusterMetadata, NewPartitions, NewTopic, PartitionInfo, TopicInfo};
pub use transactions::{ProducerInfo, TransactionInfo};
pub use users::{ScramMechanism, ScramUser};
