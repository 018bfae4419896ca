//! Each topic is cut into one run for each of its subscribers. The first get the longer runs.

use super::{Assignment, PartitionCounts, Subscriber};
use crate::types::TopicPartition;

pub(super) fn assign(members: &[Subscriber], partitions: &PartitionCounts) -> Vec<Assignment> {
    let mut plan = vec![Assignment::new(); members.len()];
    for (topic, &count) in partitions {
        let takers: Vec<_> =
            (0..members.len()).filter(|&member| members[member].topics.contains(topic)).collect();
        let mut indexes = 0..count as i32;
        for (place, &member) in takers.iter().enumerate() {
            let share = count / takers.len() + usize::from(place < count % takers.len());
            plan[member].extend(
                indexes.by_ref().take(share).map(|index| TopicPartition::new(topic.clone(), index)),
            );
        }
    }
    plan
}
