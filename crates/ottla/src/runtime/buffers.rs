//! Reuses large buffers. A fresh one costs a page fault for every 4 KiB, which on the per-record
//! paths is more than encoding the records.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// Below this the allocator is as quick as the pool.
const SMALLEST: usize = 16 << 10;
/// The most that is kept for reuse.
const RETAINED: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct BufferPool(Mutex<Shelves>);

#[derive(Default)]
struct Shelves {
    /// By the base-2 logarithm of their capacity, rounded down.
    by_size: [Vec<Vec<u8>>; RETAINED.ilog2() as usize + 1],
    bytes: usize,
}

impl BufferPool {
    /// The capacity that `take` gives for `len` bytes, at the least.
    pub(crate) fn capacity_for(len: usize) -> usize {
        if len <= RETAINED { len.next_power_of_two() } else { len }
    }

    /// An empty buffer with room for `len` bytes.
    pub(crate) fn take(&self, len: usize) -> Vec<u8> {
        let capacity = Self::capacity_for(len);
        if (SMALLEST..=RETAINED).contains(&capacity) {
            let mut shelves = self.0.lock();
            if let Some(buffer) = shelves.by_size[capacity.ilog2() as usize].pop() {
                shelves.bytes -= buffer.capacity();
                return buffer;
            }
        }
        Vec::with_capacity(capacity)
    }

    pub(crate) fn put_back(&self, mut buffer: Vec<u8>) {
        if !(SMALLEST..=RETAINED).contains(&buffer.capacity()) {
            return;
        }
        buffer.clear();
        let mut evicted = Vec::new();
        let mut shelves = self.0.lock();
        let size = buffer.capacity().ilog2() as usize;
        // Sizes that are no longer asked for must not keep out the one that is.
        for other in (0..shelves.by_size.len()).filter(|&other| other != size) {
            while shelves.bytes + buffer.capacity() > RETAINED
                && let Some(old) = shelves.by_size[other].pop()
            {
                shelves.bytes -= old.capacity();
                evicted.push(old);
            }
        }
        if shelves.bytes + buffer.capacity() <= RETAINED {
            shelves.bytes += buffer.capacity();
            shelves.by_size[size].push(buffer);
        }
    }

    /// Shares `buffer`, which returns here when its last slice is dropped.
    pub(crate) fn share(self: &Arc<Self>, buffer: Vec<u8>) -> Bytes {
        if buffer.capacity() < SMALLEST {
            return buffer.into();
        }
        Bytes::from_owner(Lent { buffer, pool: self.clone() })
    }
}

struct Lent {
    buffer: Vec<u8>,
    pool: Arc<BufferPool>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.pool.put_back(std::mem::take(&mut self.buffer));
    }
}
