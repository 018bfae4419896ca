//! Which cluster the client is talking to.
//!
//! An address may come to lead to another cluster, by mistake or in a failover through DNS. By default
//! the client refuses it. With `metadata.cluster.check.enable=false` it follows.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};

pub(super) struct ClusterIdentity {
    id: Mutex<Option<Arc<str>>>,
    may_change: bool,
    changes: AtomicU32,
}

impl ClusterIdentity {
    pub(super) fn new(may_change: bool) -> Self {
        Self { id: Mutex::default(), may_change, changes: AtomicU32::new(0) }
    }

    pub(super) fn id(&self) -> Option<Arc<str>> {
        self.id.lock().clone()
    }

    /// How often the client has moved to another cluster.
    pub(super) fn changes(&self) -> u32 {
        self.changes.load(SeqCst)
    }

    /// Takes the cluster id that the broker at `address` has given.
    pub(super) fn check(&self, address: &dyn Display, id: Option<&str>) -> Result<()> {
        let Some(id) = id else { return Ok(()) };
        let mut known = self.id.lock();
        let ours = known.get_or_insert_with(|| id.into()).clone();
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
        *known = Some(id.into());
        self.changes.fetch_add(1, SeqCst);
        drop(known);
        tracing::warn!(%address, from = &*ours, to = id, "moving to another cluster");
        Ok(())
    }
}
