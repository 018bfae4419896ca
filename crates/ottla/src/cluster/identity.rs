//! Which cluster the client is talking to.
//!
//! An address may come to lead to another cluster, by mistake or in a failover through DNS. By default
//! the client refuses it. With `metadata.cluster.check.enable=false` it follows.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};
use crate::runtime::now;

/// In a failover, some addresses lead to the former cluster for a while yet. To follow each of them
/// would spread records over both clusters.
const NO_RETURN: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Ids {
    current: Option<Arc<str>>,
    /// The cluster that the client has left last, and when.
    former: Option<(Arc<str>, Instant)>,
}

pub(super) struct ClusterIdentity {
    ids: Mutex<Ids>,
    may_change: bool,
    changes: AtomicU32,
}

impl ClusterIdentity {
    pub(super) fn new(may_change: bool) -> Self {
        Self { ids: Mutex::default(), may_change, changes: AtomicU32::new(0) }
    }

    pub(super) fn id(&self) -> Option<Arc<str>> {
        self.ids.lock().current.clone()
    }

    /// How often the client has moved to another cluster.
    pub(super) fn changes(&self) -> u32 {
        self.changes.load(SeqCst)
    }

    /// Takes the cluster id that the broker at `address` has given.
    pub(super) fn check(&self, address: &dyn Display, id: Option<&str>) -> Result<()> {
        let Some(id) = id else { return Ok(()) };
        let mut ids = self.ids.lock();
        let ours = ids.current.get_or_insert_with(|| id.into()).clone();
        if *ours == *id {
            return Ok(());
        }
        if !self.may_change {
            let message = format!(
                "{address} belongs to cluster {id:?}, but this client began with cluster {ours:?}; build a new client \
                 to use the other one, or set metadata.cluster.check.enable=false"
            );
            return Err(Error::new(ErrorKind::WrongCluster, message));
        }
        if ids
            .former
            .as_ref()
            .is_some_and(|(former, at)| **former == *id && now() < *at + NO_RETURN)
        {
            let message =
                format!("{address} still leads to cluster {id:?}, which this client has just left");
            return Err(Error::new(ErrorKind::Connection, message));
        }
        *ids = Ids { current: Some(id.into()), former: Some((ours.clone(), now())) };
        self.changes.fetch_add(1, SeqCst);
        drop(ids);
        tracing::warn!(%address, from = &*ours, to = id, "moving to another cluster");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn addresses_that_lead_to_both_clusters_do_not_move_the_client_to_and_fro() {
        let identity = ClusterIdentity::new(true);
        let accepted = ["a", "b", "a", "b"].map(|id| identity.check(&"h:1", Some(id)).is_ok());
        assert_eq!((accepted, identity.changes()), ([true, true, false, true], 1));
        tokio::time::sleep(NO_RETURN).await;
        identity.check(&"h:1", Some("a")).unwrap();
        assert_eq!(identity.changes(), 2);
    }
}
