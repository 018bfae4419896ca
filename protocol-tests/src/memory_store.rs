//! An offset store in memory, which can be made to fail.

use std::sync::Arc;

use ottla::{OffsetStore, StoreContext, StoredOffsets, TopicPartition, UserFuture};
use parking_lot::Mutex;

/// Clones share their offsets.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<(StoredOffsets, u32)>>);

impl MemoryStore {
    /// The offset that is stored for a partition.
    pub fn offset(&self, topic: &str, partition: i32) -> Option<i64> {
        Some(self.0.lock().0.get(&(topic, partition).into())?.offset)
    }

    /// Makes the next so many calls fail.
    pub fn fail(&self, calls: u32) {
        self.0.lock().1 = calls;
    }

    fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut StoredOffsets) -> T,
    ) -> UserFuture<'_, T> {
        let (offsets, failures) = &mut *self.0.lock();
        let result =
            if *failures > 0 { Err("it is out of order".into()) } else { Ok(work(offsets)) };
        *failures = failures.saturating_sub(1);
        Box::pin(async { result })
    }
}

impl OffsetStore for MemoryStore {
    fn load<'a>(
        &'a self,
        _: &'a [TopicPartition],
        _: &'a StoreContext,
    ) -> UserFuture<'a, StoredOffsets> {
        self.call(|all| all.clone())
    }

    fn peek<'a>(
        &'a self,
        _: &'a [TopicPartition],
        _: &'a StoreContext,
    ) -> UserFuture<'a, StoredOffsets> {
        let all = self.0.lock().0.clone();
        Box::pin(async { Ok(all) })
    }

    fn save<'a>(&'a self, offsets: &'a StoredOffsets, _: &'a StoreContext) -> UserFuture<'a, ()> {
        self.call(|all| all.extend(offsets.clone()))
    }
}
