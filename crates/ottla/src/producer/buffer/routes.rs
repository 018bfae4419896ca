//! From a topic's name to the buffers of its partitions.
//!
//! A route never changes. It is marked as replaced, so that a sender which has kept it looks again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::buffer_id::BufferId;
use super::partition_buffer::PartitionBuffer;

/// How many bytes of keyless records go to one partition before the next has its turn. Counting
/// bytes, not batches, keeps a slow broker from attracting more than its share (KIP-794).
const STICKY_RUN: usize = 16 << 10;

type Table = HashMap<Arc<str>, Arc<Route>, foldhash::fast::RandomState>;

pub(crate) struct Routes {
    /// It tells one producer's routes from another's.
    id: u64,
    latest: Mutex<Table>,
    next_buffer_id: AtomicUsize,
}

impl Default for Routes {
    fn default() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { id: MADE.fetch_add(1, Relaxed), latest: Mutex::default(), next_buffer_id: 0.into() }
    }
}

impl Drop for Routes {
    fn drop(&mut self) {
        self.latest.get_mut().values().for_each(|route| route.replaced.store(true, Relaxed));
    }
}

pub(crate) struct Route {
    /// The id of the routes that it is one of.
    pub(super) owner: u64,
    name: Arc<str>,
    pub(crate) topic: Arc<TopicState>,
    /// By partition.
    pub(crate) partitions: Vec<Arc<PartitionBuffer>>,
    /// Partitions that a record has named, but that the topic is not known to have.
    unknown_partitions: BTreeMap<i32, Arc<PartitionBuffer>>,
    /// The partitions that take turns at keyless records. Empty while none has a leader.
    for_keyless: Vec<i32>,
    replaced: AtomicBool,
}

/// The part of a route that outlives its changes.
pub(crate) struct TopicState {
    /// For records that cannot be assigned to a partition before the topic is known.
    pub(crate) unassigned: Arc<PartitionBuffer>,
    /// Whether records still go to `unassigned`.
    pub(crate) awaits_metadata: AtomicBool,
    /// Whether those are being moved to their partitions now.
    pub(crate) is_assigning: AtomicBool,
    /// The longest batch body. It shrinks when a broker finds a batch too large.
    pub(crate) batch_limit: AtomicUsize,
    keyless_bytes: AtomicUsize,
}

impl Route {
    #[inline]
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Whether the topic has a newer route.
    #[inline]
    pub(crate) fn is_replaced(&self) -> bool {
        self.replaced.load(Relaxed)
    }

    #[inline]
    pub(crate) fn buffer(&self, partition: i32) -> Option<&Arc<PartitionBuffer>> {
        self.partitions.get(partition as usize).or_else(|| self.unknown_partitions.get(&partition))
    }

    /// The partition for a keyless record of `len` bytes.
    #[inline]
    pub(crate) fn sticky(&self, len: usize) -> i32 {
        let turn = self.topic.keyless_bytes.fetch_add(len.min(STICKY_RUN), Relaxed) / STICKY_RUN;
        match self.for_keyless.len() {
            0 => (turn % self.partitions.len()) as i32,
            count => self.for_keyless[turn % count],
        }
    }

    /// The partition for a keyless record that has a turn to itself.
    pub(crate) fn round_robin(&self) -> i32 {
        self.sticky(STICKY_RUN)
    }

    /// Gives the turn for keyless records to the first partition after `partition` that takes
    /// them and is `wanted`, and gives its buffer.
    pub(crate) fn skip_to(
        &self,
        partition: i32,
        wanted: impl Fn(&PartitionBuffer) -> bool,
    ) -> Option<&Arc<PartitionBuffer>> {
        let next = self.for_keyless.partition_point(|other| *other <= partition);
        for turn in (next..self.for_keyless.len()).chain(0..next) {
            let buffer = self.buffer(self.for_keyless[turn])?;
            if wanted(buffer) {
                self.topic.keyless_bytes.store(turn * STICKY_RUN, Relaxed);
                return Some(buffer);
            }
        }
        None
    }

    pub(crate) fn all_buffers(&self) -> impl Iterator<Item = &Arc<PartitionBuffer>> {
        self.partitions
            .iter()
            .chain(self.unknown_partitions.values())
            .chain([&self.topic.unassigned])
    }
}

impl Routes {
    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Route>> {
        self.latest.lock().get(name).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Route>> {
        self.latest.lock().values().cloned().collect()
    }

    /// Gives the topic's route, which another sender may have added first.
    pub(crate) fn add_topic(&self, name: &str, batch_limit: usize, random: u64) -> Arc<Route> {
        let name: Arc<str> = name.into();
        let topic =
            self.new_topic_state(&name, batch_limit, usize::from(random as u16) * STICKY_RUN);
        let route = Arc::new(Route {
            owner: self.id,
            name: name.clone(),
            topic,
            partitions: Vec::new(),
            unknown_partitions: BTreeMap::new(),
            for_keyless: Vec::new(),
            replaced: AtomicBool::new(false),
        });
        self.latest.lock().entry(name).or_insert(route).clone()
    }

    /// Makes new records wait for fresh metadata again, as the topic's first records did.
    pub(crate) fn suspend(&self, name: &Arc<str>) {
        self.edit(name, |route| {
            let TopicState { batch_limit, keyless_bytes, .. } = &*route.topic;
            route.topic =
                self.new_topic_state(name, batch_limit.load(Relaxed), keyless_bytes.load(Relaxed));
        });
    }

    fn new_topic_state(
        &self,
        name: &Arc<str>,
        batch_limit: usize,
        keyless_bytes: usize,
    ) -> Arc<TopicState> {
        Arc::new(TopicState {
            unassigned: self.new_buffer(name, None),
            awaits_metadata: AtomicBool::new(true),
            is_assigning: AtomicBool::new(false),
            batch_limit: batch_limit.into(),
            keyless_bytes: keyless_bytes.into(),
        })
    }

    pub(crate) fn add_unknown_partition(&self, name: &Arc<str>, partition: i32) {
        self.edit(name, |route| {
            if route.buffer(partition).is_none() {
                route.unknown_partitions.insert(partition, self.new_buffer(name, Some(partition)));
            }
        });
    }

    /// Follows the metadata. A buffer lasts even if its partition goes, as its sequence state must.
    pub(crate) fn set_partitions(&self, name: &Arc<str>, count: usize, for_keyless: &[i32]) {
        let same =
            |route: Arc<Route>| route.partitions.len() == count && route.for_keyless == for_keyless;
        if count == 0 || self.get(name).is_none_or(same) {
            return;
        }
        self.edit(name, |route| {
            // A partition that a record named before it existed keeps the buffer that it has.
            route.unknown_partitions.extend((0..).zip(route.partitions.drain(..)));
            for index in 0..count as i32 {
                let buffer = route
                    .unknown_partitions
                    .remove(&index)
                    .unwrap_or_else(|| self.new_buffer(name, Some(index)));
                route.partitions.push(buffer);
            }
            route.for_keyless = for_keyless.to_vec();
        });
    }

    fn edit(&self, name: &str, edit: impl FnOnce(&mut Route)) {
        let mut latest = self.latest.lock();
        let Some(current) = latest.get_mut(name) else { return };
        let mut route = Route {
            owner: self.id,
            name: current.name.clone(),
            topic: current.topic.clone(),
            partitions: current.partitions.clone(),
            unknown_partitions: current.unknown_partitions.clone(),
            for_keyless: current.for_keyless.clone(),
            replaced: AtomicBool::new(false),
        };
        edit(&mut route);
        // This happens under the lock, so no sender goes back to the old route after the new one.
        current.replaced.store(true, Relaxed);
        *current = Arc::new(route);
    }

    fn new_buffer(&self, topic: &Arc<str>, partition: Option<i32>) -> Arc<PartitionBuffer> {
        PartitionBuffer::new(
            BufferId(self.next_buffer_id.fetch_add(1, Relaxed)),
            topic.clone(),
            partition,
        )
    }
}
