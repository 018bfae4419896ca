//! A budget of bytes. A charge is returned when it is dropped, so none can leak.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

/// The limit is soft: whoever finds any room may charge any amount. Otherwise a large request could
/// starve behind small ones.
#[derive(Debug)]
pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    /// Wakes every waiter when a full budget gets room.
    pub(crate) freed: Notify,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), freed: Notify::new() })
    }

    pub(crate) fn has_room(&self) -> bool {
        self.used.load(SeqCst) < self.limit
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    pub(crate) fn is_half_used(&self) -> bool {
        self.used.load(SeqCst) >= self.limit / 2
    }

    pub(crate) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, SeqCst);
        Charge { budget: self.clone(), bytes }
    }
}

/// Bytes that count against a [`Budget`] until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Lowering a charge wakes waiters, so do that outside any lock.
    pub(crate) fn set(&mut self, bytes: usize) {
        let budget = &*self.budget;
        let previous = std::mem::replace(&mut self.bytes, bytes);
        if bytes >= previous {
            budget.used.fetch_add(bytes - previous, SeqCst);
            return;
        }
        let released = previous - bytes;
        let used_before = budget.used.fetch_sub(released, SeqCst);
        debug_assert!(used_before >= released, "a budget counts every live charge");
        if used_before >= budget.limit && used_before - released < budget.limit {
            budget.freed.notify_waiters();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
