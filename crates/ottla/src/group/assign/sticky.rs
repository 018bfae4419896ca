//! Cooperative-sticky (KIP-429): keep what members own, fill up the least loaded, and then move
//! partitions for as long as that narrows a gap of two or more.
//!
//! A partition that another member may still be reading is given to nobody in this round. Its
//! owner lets it go and rejoins, and the next round hands it out.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Assignment, PartitionCounts, Subscriber};
use crate::types::TopicPartition;

pub(super) fn assign(members: &[Subscriber], partitions: &PartitionCounts) -> Vec<Assignment> {
    let claims = claims(members);
    let mut plan = Plan {
        members,
        held: vec![BTreeMap::new(); members.len()],
        loads: (0..members.len()).map(|member| (0, member)).collect(),
        load: vec![0; members.len()],
    };

    // Topics with few subscribers go first, while those subscribers still have room.
    let mut topics: Vec<_> = partitions.iter().collect();
    topics.sort_by_cached_key(|(topic, _)| {
        members.iter().filter(|member| member.topics.contains(*topic)).count()
    });
    let mut free = Vec::new();
    for (topic, &count) in topics {
        for index in 0..count as i32 {
            match claims.get(&TopicPartition::new(topic.clone(), index)) {
                Some(&Some(owner)) if members[owner].topics.contains(topic) => {
                    plan.give(owner, topic, index)
                }
                _ => free.push((topic, index)),
            }
        }
    }
    for (topic, index) in free {
        if let Some(&(_, member)) =
            plan.loads.iter().find(|(_, member)| members[*member].topics.contains(topic))
        {
            plan.give(member, topic, index);
        }
    }
    while let Some((from, to, topic)) = plan.best_move() {
        if let Some(index) = plan.take(from, &topic) {
            plan.give(to, &topic, index);
        }
    }

    let assignments = plan.held.into_iter().enumerate().map(|(member, held)| {
        let all = held.into_iter().flat_map(|(topic, indexes)| {
            indexes.into_iter().map(move |index| TopicPartition::new(topic.clone(), index))
        });
        all.filter(|partition| claims.get(partition).is_none_or(|owner| *owner == Some(member)))
            .collect()
    });
    assignments.collect()
}

/// The owner of each claimed partition. The highest generation wins, and a tie has no winner.
fn claims(members: &[Subscriber]) -> BTreeMap<&TopicPartition, Option<usize>> {
    let mut claims = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        for partition in &member.owned {
            let (generation, owner) = claims.entry(partition).or_insert((i64::MIN, None));
            match i64::from(member.generation).cmp(generation) {
                Ordering::Greater => {
                    (*generation, *owner) = (member.generation.into(), Some(index))
                }
                Ordering::Equal => *owner = None,
                Ordering::Less => {}
            }
        }
    }
    claims.into_iter().map(|(partition, (_, owner))| (partition, owner)).collect()
}

struct Plan<'a> {
    members: &'a [Subscriber],
    /// For each member and topic, in the order given, so that what it owned is the last to move.
    held: Vec<BTreeMap<Arc<str>, Vec<i32>>>,
    load: Vec<usize>,
    /// Members, from the least loaded up.
    loads: BTreeSet<(usize, usize)>,
}

impl Plan<'_> {
    fn give(&mut self, member: usize, topic: &Arc<str>, index: i32) {
        self.held[member].entry(topic.clone()).or_default().push(index);
        self.set_load(member, self.load[member] + 1);
    }

    fn take(&mut self, member: usize, topic: &Arc<str>) -> Option<i32> {
        let index = self.held[member].get_mut(topic)?.pop()?;
        self.set_load(member, self.load[member] - 1);
        Some(index)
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
