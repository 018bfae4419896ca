//! From a topic's name to the slots of its partitions. Senders read this without a lock; a change
//! replaces it whole.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arc_swap::{ArcSwap, Guard};

use super::slot::{Slot, SlotId};
use crate::cluster::Leader;

/// How many bytes of keyless records go to one partition before the next has its turn. Counting
/// bytes, not batches, keeps a slow broker from attracting more than its share (KIP-794).
const STICKY_RUN: usize = 16 << 10;

pub(super) type Table = HashMap<Arc<str>, Arc<Route>, foldhash::fast::RandomState>;

#[derive(Default)]
pub(super) struct Routes {
    table: ArcSwap<Table>,
    next_id: AtomicUsize,
}

#[derive(Clone)]
pub(super) struct Route {
    pub(super) topic: Arc<TopicState>,
    /// By partition.
    pub(super) slots: Vec<Arc<Slot>>,
    /// Partitions that a record has named, but that the topic is not known to have.
    strays: BTreeMap<i32, Arc<Slot>>,
    with_leader: Vec<i32>,
}

/// The part of a route that outlives its changes.
pub(super) struct TopicState {
    pub(super) waiting: Arc<Slot>,
    /// Whether records still go to `waiting`.
    pub(super) is_waiting: AtomicBool,
    /// Whether those are being moved to their partitions now.
    pub(super) is_moving: AtomicBool,
    /// The longest batch body. It shrinks when a broker finds a batch too large.
    pub(super) batch_limit: AtomicUsize,
    keyless_bytes: AtomicUsize,
}

impl Route {
    #[inline]
    pub(super) fn slot(&self, partition: i32) -> Option<&Arc<Slot>> {
        self.slots.get(partition as usize).or_else(|| self.strays.get(&partition))
    }

    /// The partition for a keyless record of `len` bytes.
    #[inline]
    pub(super) fn sticky(&self, len: usize) -> i32 {
        let turn = self.topic.keyless_bytes.fetch_add(len.min(STICKY_RUN), Relaxed) / STICKY_RUN;
        match self.with_leader.len() {
            0 => (turn % self.slots.len()) as i32,
            led => self.with_leader[turn % led],
        }
    }

    pub(super) fn all_slots(&self) -> impl Iterator<Item = &Arc<Slot>> {
        self.slots.iter().chain(self.strays.values()).chain([&self.topic.waiting])
    }
}

impl Routes {
    #[inline]
    pub(super) fn load(&self) -> Guard<Arc<Table>> {
        self.table.load()
    }

    pub(super) fn add_topic(&self, name: &str, batch_limit: usize, random: u64) {
        let name: Arc<str> = name.into();
        let topic = self.waiting(&name, batch_limit, usize::from(random as u16) * STICKY_RUN);
        let route = Arc::new(Route {
            topic,
            slots: Vec::new(),
            strays: BTreeMap::new(),
            with_leader: Vec::new(),
        });
        self.table.rcu(|table| {
            let mut table = Table::clone(table);
            table.entry(name.clone()).or_insert_with(|| route.clone());
            table
        });
    }

    /// Makes new records wait for fresh metadata again, as the topic's first records did.
    pub(super) fn suspend(&self, name: &Arc<str>) {
        self.edit(name, |route| {
            let TopicState { batch_limit, keyless_bytes, .. } = &*route.topic;
            route.topic =
                self.waiting(name, batch_limit.load(Relaxed), keyless_bytes.load(Relaxed));
        });
    }

    fn waiting(
        &self,
        name: &Arc<str>,
        batch_limit: usize,
        keyless_bytes: usize,
    ) -> Arc<TopicState> {
        Arc::new(TopicState {
            waiting: self.new_slot(name, None),
            is_waiting: AtomicBool::new(true),
            is_moving: AtomicBool::new(false),
            batch_limit: batch_limit.into(),
            keyless_bytes: keyless_bytes.into(),
        })
    }

    pub(super) fn add_stray(&self, name: &Arc<str>, partition: i32) {
        self.edit(name, |route| {
            if route.slot(partition).is_none() {
                route.strays.insert(partition, self.new_slot(name, Some(partition)));
            }
        });
    }

    /// Follows the metadata. A slot lasts even if its partition goes, as its sequence state must.
    pub(super) fn set_partitions(&self, name: &Arc<str>, leaders: &[Leader]) {
        let with_leader: Vec<i32> =
            (0..).zip(leaders).filter(|(_, l)| l.node.is_some()).map(|(index, _)| index).collect();
        let same = |route: &Arc<Route>| {
            route.slots.len() == leaders.len() && route.with_leader == with_leader
        };
        if leaders.is_empty() || self.load().get(name).is_none_or(same) {
            return;
        }
        self.edit(name, |route| {
            route.strays.extend((0..).zip(route.slots.drain(..)));
            for index in 0..leaders.len() as i32 {
                let slot =
                    route.strays.remove(&index).unwrap_or_else(|| self.new_slot(name, Some(index)));
                route.slots.push(slot);
            }
            route.with_leader.clone_from(&with_leader);
        });
    }

    fn edit(&self, name: &str, edit: impl Fn(&mut Route)) {
        self.table.rcu(|table| {
            let mut table = Table::clone(table);
            table.get_mut(name).map(Arc::make_mut).map(&edit);
            table
        });
    }

    fn new_slot(&self, topic: &Arc<str>, partition: Option<i32>) -> Arc<Slot> {
        Slot::new(SlotId(self.next_id.fetch_add(1, Relaxed)), topic.clone(), partition)
    }
}
