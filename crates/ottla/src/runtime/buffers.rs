//! Reuses large buffers. A fresh one costs a page fault for every 4 KiB, which on the per-record
//! paths is more than encoding the records.
//!
//! A pool never holds more than `RETAINED` bytes, and frees buffers only outside its lock.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// Below this the allocator is as quick as the pool.
const SMALLEST: usize = 16 << 10;
/// The most that is kept for reuse.
const RETAINED: usize = 16 << 20;

/// The size of `T` is a power of two.
pub(crate) struct BufferPool<T = u8>(Mutex<SizeClasses<T>>);

impl<T> Default for BufferPool<T> {
    fn default() -> Self {
        const { assert!(size_of::<T>().is_power_of_two()) };
        let by_size =
            std::array::from_fn(|_| SizeClass { spare: Vec::new(), last_requested_at: 0 });
        Self(Mutex::new(SizeClasses { by_size, bytes: 0, allocated: 0 }))
    }
}

/// All sizes here are in bytes.
struct SizeClasses<T> {
    /// By the base-2 logarithm of their capacity, rounded down.
    by_size: [SizeClass<T>; RETAINED.ilog2() as usize + 1],
    /// The capacity of all spare buffers together.
    bytes: usize,
    /// How many bytes have been allocated for want of a spare buffer.
    allocated: u64,
}

struct SizeClass<T> {
    spare: Vec<Vec<T>>,
    /// What `allocated` was when this size was last requested.
    last_requested_at: u64,
}

fn capacity_in_bytes<T>(buffer: &Vec<T>) -> usize {
    buffer.capacity() * size_of::<T>()
}

impl<T> SizeClasses<T> {
    fn take(&mut self, capacity: usize) -> Option<Vec<T>> {
        let class = self.by_size.get_mut(capacity.ilog2() as usize)?;
        class.last_requested_at = self.allocated;
        let buffer = class.spare.pop_if(|buffer| capacity_in_bytes(buffer) >= capacity)?;
        self.bytes -= capacity_in_bytes(&buffer);
        Some(buffer)
    }

    /// Counts an allocation, and gives up the sizes that nobody has wanted while memory grew.
    fn on_allocated(&mut self, capacity: usize) -> Vec<Vec<T>> {
        self.allocated += capacity as u64;
        let mut evicted = Vec::new();
        for class in &mut self.by_size {
            if self.allocated - class.last_requested_at > RETAINED as u64 {
                evicted.append(&mut class.spare);
            }
        }
        self.bytes -= evicted.iter().map(capacity_in_bytes).sum::<usize>();
        evicted
    }
}

impl BufferPool {
    /// The capacity that `take` gives for `len` bytes, at the least.
    pub(crate) fn capacity_for(len: usize) -> usize {
        if len <= RETAINED { len.next_power_of_two() } else { len }
    }

    /// Shares `buffer`, which returns here when its last slice is dropped.
    pub(crate) fn share(self: &Arc<Self>, buffer: Vec<u8>) -> Bytes {
        if buffer.capacity() < SMALLEST {
            return buffer.into();
        }
        Bytes::from_owner(self.lend(buffer))
    }
}

impl<T> BufferPool<T> {
    /// An empty buffer with room for `len` items.
    pub(crate) fn take(&self, len: usize) -> Vec<T> {
        let capacity = BufferPool::capacity_for(len * size_of::<T>());
        let mut classes = self.0.lock();
        if let Some(buffer) = classes.take(capacity) {
            return buffer;
        }
        let evicted = classes.on_allocated(capacity);
        drop(classes);
        drop(evicted);
        Vec::with_capacity(capacity / size_of::<T>())
    }

    pub(crate) fn put_back(&self, mut buffer: Vec<T>) {
        let capacity = capacity_in_bytes(&buffer);
        if !(SMALLEST..=RETAINED).contains(&capacity) {
            return;
        }
        buffer.clear();
        // Declared before the lock's guard, so that it is dropped after it.
        let mut evicted = Vec::new();
        let mut classes = self.0.lock();
        let size = capacity.ilog2() as usize;
        // Sizes that are no longer requested must not keep out the one that is.
        for other in (0..classes.by_size.len()).filter(|&other| other != size) {
            while classes.bytes + capacity > RETAINED
                && let Some(old) = classes.by_size[other].spare.pop()
            {
                classes.bytes -= capacity_in_bytes(&old);
                evicted.push(old);
            }
        }
        if classes.bytes + capacity <= RETAINED {
            classes.bytes += capacity;
            classes.by_size[size].spare.push(buffer);
        }
        debug_assert!(classes.bytes <= RETAINED);
    }

    /// Wraps `buffer`, so that it returns here when it is dropped.
    pub(crate) fn lend(self: &Arc<Self>, buffer: Vec<T>) -> PooledBuffer<T> {
        PooledBuffer { buffer, pool: AssertUnwindSafe(self.clone()) }
    }
}

pub(crate) struct PooledBuffer<T> {
    buffer: Vec<T>,
    /// It holds only empty buffers, so a panic can leave nothing in it half done. Records that
    /// applications borrow are unwind-safe through this.
    pool: AssertUnwindSafe<Arc<BufferPool<T>>>,
}

impl<T> PooledBuffer<T> {
    pub(crate) fn capacity_in_bytes(&self) -> usize {
        capacity_in_bytes(&self.buffer)
    }
}

impl<T> Deref for PooledBuffer<T> {
    type Target = Vec<T>;

    #[inline]
    fn deref(&self) -> &Vec<T> {
        &self.buffer
    }
}

impl<T> DerefMut for PooledBuffer<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.buffer
    }
}

impl<T> AsRef<[T]> for PooledBuffer<T> {
    fn as_ref(&self) -> &[T] {
        &self.buffer
    }
}

impl<T: fmt::Debug> fmt::Debug for PooledBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.buffer.fmt(f)
    }
}

impl<T> Drop for PooledBuffer<T> {
    fn drop(&mut self) {
        self.pool.put_back(std::mem::take(&mut self.buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_buffer_goes_once_memory_has_grown_without_it() {
        let pool = BufferPool::<u8>::default();
        let wanted = 1 << 20;
        let unwanted = 2 << 20;
        pool.put_back(pool.take(unwanted));
        for _ in 0..RETAINED / 4096 + 1 {
            pool.put_back(pool.take(wanted));
            pool.take(4096);
        }
        assert_eq!(pool.0.lock().bytes, wanted);
    }

    #[test]
    fn wider_items_are_reused_within_the_same_limit_in_bytes() {
        let pool = Arc::new(BufferPool::<[u8; 32]>::default());
        for _ in 0..3 {
            drop(pool.lend(pool.take(9000)));
        }
        assert_eq!(pool.0.lock().allocated, 512 << 10);
        drop(Vec::from_iter((0..100).map(|_| pool.lend(pool.take(9000)))));
        assert_eq!(pool.0.lock().bytes, RETAINED);
    }

    #[test]
    fn sizes_that_take_turns_are_allocated_once_each() {
        let pool = BufferPool::<u8>::default();
        let sizes = [8 << 20, 4 << 20, 1 << 20];
        for size in sizes.repeat(10) {
            pool.put_back(pool.take(size));
        }
        assert_eq!(pool.0.lock().allocated, sizes.iter().sum::<usize>() as u64);
    }
}
