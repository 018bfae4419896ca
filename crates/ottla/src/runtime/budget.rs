//! A budget of bytes. A charge is returned when it is dropped, so none can leak.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

/// Whoever finds room may overdraw, so that a large request cannot starve behind small ones.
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

#[derive(Debug)]
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    /// Lowering a charge wakes waiters, so do that outside any lock.
    pub(crate) fn set(&mut self, bytes: usize) {
        let (Budget { limit, used, freed }, before) = (&*self.budget, self.bytes);
        self.bytes = bytes;
        if bytes >= before {
            used.fetch_add(bytes - before, SeqCst);
            return;
        }
        let total = used.fetch_sub(before - bytes, SeqCst);
        if total >= *limit && total - (before - bytes) < *limit {
            freed.notify_waiters();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
