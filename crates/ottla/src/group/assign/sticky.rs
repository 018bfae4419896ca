//! Sticky (KIP-54): keep what members had, fill up the least loaded, and then move partitions for
//! as long as that narrows a gap of two or more. Racks decide only among partitions that move.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::owners::{Owners, claims};
use super::racks::{self, RackSet};
use super::{AssignContext, GroupMember};
use crate::types::{Gather, TopicPartition};

pub(super) fn assign(group: &AssignContext) -> Owners {
    let members = group.members();
    let map = racks::Map::new(group);
    let claims = claims(members, |member| &member.previous);
    let mut assignments = GroupAssignment {
        members,
        homes: &map.homes,
        held: vec![BTreeMap::new(); members.len()],
        loads: (0..members.len()).map(|member| (0, member)).gather(),
        load: vec![0; members.len()],
    };

    // Topics with few subscribers go first, while those subscribers still have room.
    let mut topics: Vec<_> = group.counts.iter().collect();
    topics.sort_by_cached_key(|(topic, _)| group.takers(topic).len());
    let mut free = Vec::new();
    for (topic, &count) in topics {
        for index in 0..count as i32 {
            let partition = TopicPartition::sharing(topic, index);
            let owner = claims.get(&partition).copied().flatten();
            let owner = owner.filter(|&owner| members[owner].topics.contains(topic));
            let item = Item { index, racks: map.racks(&partition), owner };
            match owner {
                Some(owner) => assignments.give(owner, topic, item),
                None => free.push((topic, item)),
            }
        }
    }
    for (topic, item) in free {
        if let Some(&(_, member)) =
            assignments.loads.iter().find(|(_, member)| members[*member].topics.contains(topic))
        {
            assignments.give(member, topic, item);
        }
    }
    while let Some((from, to, topic)) = assignments.best_move() {
        if let Some(item) = assignments.take(from, to, &topic) {
            assignments.give(to, &topic, item);
        }
    }

    let mut staying = Owners::new();
    let mut moving = Owners::new();
    for (member, held) in assignments.held.into_iter().enumerate() {
        for (topic, item) in held.iter().flat_map(|(t, all)| all.iter().map(move |item| (t, item)))
        {
            let list = if item.owner == Some(member) { &mut staying } else { &mut moving };
            list.push((TopicPartition::sharing(topic, item.index), member));
        }
    }
    map.localize(&mut moving);
    [staying, moving].concat()
}

#[derive(Clone, Copy)]
struct Item {
    index: i32,
    racks: RackSet,
    /// The member that had it before.
    owner: Option<usize>,
}

struct GroupAssignment<'a> {
    members: &'a [GroupMember],
    homes: &'a [RackSet],
    /// For each member and topic, in the order given, so that what it had is the last to move.
    held: Vec<BTreeMap<Arc<str>, Vec<Item>>>,
    load: Vec<usize>,
    /// Members, from the least loaded up.
    loads: BTreeSet<(usize, usize)>,
}

impl GroupAssignment<'_> {
    fn give(&mut self, member: usize, topic: &Arc<str>, item: Item) {
        self.held[member].entry(topic.clone()).or_default().push(item);
        self.set_load(member, self.load[member] + 1);
    }

    /// Of what `from` had before, it gives up first what lies near `to`, and not near itself.
    fn take(&mut self, from: usize, to: usize, topic: &Arc<str>) -> Option<Item> {
        let held = self.held[from].get_mut(topic)?;
        let homes = self.homes;
        let mut at = held.len().checked_sub(1)?;
        if held[at].owner == Some(from) && homes[from] != homes[to] {
            let gain = |item: &Item| (item.racks & homes[to] != 0, item.racks & homes[from] == 0);
            at = (0..=at).max_by_key(|&at| gain(&held[at]))?;
        }
        let item = held.swap_remove(at);
        self.set_load(from, self.load[from] - 1);
        Some(item)
    }

    fn set_load(&mut self, member: usize, load: usize) {
        self.loads.remove(&(std::mem::replace(&mut self.load[member], load), member));
        self.loads.insert((load, member));
    }

    /// From the most loaded member that can give, to the least loaded that can take. It gives
    /// from the topic of which it has most, which spreads each topic too.
    fn best_move(&self) -> Option<(usize, usize, Arc<str>)> {
        self.loads.iter().rev().find_map(|&(high, from)| {
            self.loads.iter().take_while(|(low, _)| low + 2 <= high).find_map(|&(_, to)| {
                let wanted = self.held[from].iter().filter(|(topic, held)| {
                    !held.is_empty() && self.members[to].topics.contains(*topic)
                });
                wanted
                    .max_by_key(|(_, held)| held.len())
                    .map(|(topic, _)| (from, to, topic.clone()))
            })
        })
    }
}
