//! One-off calls that inspect or change the cluster.

mod metadata;
mod topics;

use std::fmt;

pub use metadata::{BrokerInfo, Metadata, PartitionInfo, TopicInfo};
pub use topics::NewTopic;

use crate::cluster::Cluster;

/// Inspects and changes the cluster. It comes from [`Client::admin`](crate::Client::admin).
///
/// Each call is retried under the client's [`RetryPolicy`](crate::RetryPolicy). Dropping a call's
/// future ends the wait, but a change that has been sent may still be made.
#[derive(Clone)]
pub struct Admin {
    cluster: Cluster,
}

impl Admin {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self { cluster }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}
