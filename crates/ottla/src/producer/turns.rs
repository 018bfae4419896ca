//! Keeps one task's sends in order while some of them wait for room.
//!
//! A task may have many sends under way, as with `join_all`. Once one has to wait, those that the
//! task starts later wait behind it. Other tasks do not, since their records have no order anyway.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use tokio::sync::{Mutex as FairLock, MutexGuard};
use tokio::task;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Sender {
    Task(task::Id),
    /// One that is in `block_on`.
    Thread(ThreadId),
}

impl Sender {
    fn current() -> Self {
        task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

#[derive(Default)]
pub(super) struct Turns {
    /// For each sender with waiting sends: how many, and the lock that the oldest holds.
    waiting: Mutex<HashMap<Sender, (usize, Arc<FairLock<()>>)>>,
    /// It spares each record the lookup.
    is_anyone_waiting: AtomicBool,
}

/// One send's place behind the earlier ones of its task.
pub(super) struct Place<'a> {
    turns: &'a Turns,
    sender: Sender,
    lock: Arc<FairLock<()>>,
}

impl Turns {
    /// Whether an earlier send of the current task is waiting.
    #[inline]
    pub(super) fn has_earlier_send(&self) -> bool {
        self.is_anyone_waiting.load(Relaxed) && self.waiting.lock().contains_key(&Sender::current())
    }

    pub(super) fn join(&self) -> Place<'_> {
        let (sender, mut waiting) = (Sender::current(), self.waiting.lock());
        let (count, lock) = waiting.entry(sender).or_default();
        *count += 1;
        self.is_anyone_waiting.store(true, Relaxed);
        Place { turns: self, sender, lock: lock.clone() }
    }
}

impl Place<'_> {
    /// Its turn lasts until the guard is dropped.
    pub(super) async fn turn(&self) -> MutexGuard<'_, ()> {
        // A task that is out of budget would otherwise not get in line at once.
        task::unconstrained(self.lock.lock()).await
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut waiting = self.turns.waiting.lock();
        let Some((count, _)) = waiting.get_mut(&self.sender) else { return };
        *count -= 1;
        if *count == 0 {
            waiting.remove(&self.sender);
            self.turns.is_anyone_waiting.store(!waiting.is_empty(), Relaxed);
        }
    }
}
