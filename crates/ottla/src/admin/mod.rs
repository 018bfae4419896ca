//! One-off calls that inspect or change the cluster. Start at [`Admin`].

// `route` finds the broker for each item, and `errand` retries. Every other file knows one kind of resource.

mod acls;
mod brokers;
mod configs;
mod errand;
mod groups;
mod log_dirs;
mod offsets;
mod outcomes;
mod quotas;
mod replicas;
mod route;
mod topics;
mod transactions;
mod users;

use std::fmt;

pub use acls::{Acl, AclFilter, AclOperation, AclResource};
pub use brokers::{BrokerInfo, ClusterInfo, Feature};
pub use configs::{ConfigChange, ConfigEntry, ConfigResource};
pub use groups::{GroupInfo, GroupKind, GroupListing, Lag, MemberInfo};
pub use log_dirs::{LogDir, ReplicaInfo};
pub use outcomes::Outcomes;
pub use quotas::QuotaEntity;
pub use replicas::{Election, Reassignment};
pub use topics::{NewTopic, PartitionInfo, TopicInfo};
pub use transactions::{ProducerInfo, TransactionInfo};
pub use users::{ScramMechanism, ScramUser};

use crate::backoff::RetryPolicy;
use crate::cluster::Cluster;

/// Inspects and changes the cluster. It comes from [`Client::admin`](crate::Client::admin).
///
/// A call that takes many items gives [`Outcomes`], with a result for each. Every item goes to the
/// broker that is in charge of it, and is retried by itself under the client's
/// [`RetryPolicy`]. In a list of names, one that is given twice counts once.
///
/// # Errors
///
/// An item or a call fails if the broker refuses it, is too old for it, or does not answer in time.
/// If the answer to a change is lost, its retry may be refused because the change has been made.
///
/// # Cancel safety
///
/// Dropping a call's future ends the wait, but a change that has been sent may still be made.
///
/// ```no_run
/// # async fn example(client: ottla::Client) -> ottla::Result<()> {
/// use ottla::admin::NewTopic;
///
/// let admin = client.admin();
/// admin.create_topics([NewTopic::new("orders").partitions(6)]).await.all()?;
/// for (partition, lag) in admin.group_lag("billing").await? {
///     println!("{partition}: {:?}", lag?.behind());
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Admin {
    cluster: Cluster,
    policy: RetryPolicy,
}

impl Admin {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self { policy: cluster.runtime().retry, cluster }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}

fn strings(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    names
        .into_iter()
        .map(|name| name.as_ref().to_owned())
        .filter(|name| seen.insert(name.clone()))
        .collect()
}
