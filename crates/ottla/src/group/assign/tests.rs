use proptest::collection::{btree_set, vec};
use proptest::prelude::{ProptestConfig, any, prop_assert, prop_assert_eq, proptest};
use proptest::test_runner::RngSeed;

use super::*;
use crate::types::TopicPartition;

const TOPICS: [&str; 3] = ["a", "b", "c"];

fn counts(sizes: &[usize]) -> PartitionCounts {
    TOPICS.iter().map(|&topic| topic.into()).zip(sizes.iter().copied()).collect()
}

fn member(topics: impl IntoIterator<Item = usize>) -> Subscriber {
    Subscriber {
        topics: topics.into_iter().map(|index| TOPICS[index].into()).collect(),
        ..Subscriber::default()
    }
}

/// Runs rounds until no member has anything to give up, checking that none takes over early.
fn settle(members: &mut [Subscriber], partitions: &PartitionCounts) -> usize {
    for round in 1..10 {
        let plan = Strategy::CooperativeSticky.assign(members, partitions);
        for (index, given) in plan.iter().enumerate() {
            let others = members.iter().enumerate().filter(|(other, _)| *other != index);
            assert!(others.into_iter().all(|(_, other)| other.owned.is_disjoint(given)));
        }
        let done = members.iter().zip(&plan).all(|(member, given)| member.owned.is_subset(given));
        members.iter_mut().zip(plan).for_each(|(member, given)| member.owned = given);
        if done {
            return round;
        }
    }
    panic!("the group never settles");
}

fn each_has_one_owner(
    members: &[Subscriber],
    plan: &[Assignment],
    partitions: &PartitionCounts,
) -> bool {
    let wanted = partitions
        .iter()
        .filter(|(topic, _)| members.iter().any(|member| member.topics.contains(*topic)));
    let wanted = wanted.flat_map(|(topic, &count)| {
        (0..count as i32).map(|index| TopicPartition::new(topic.clone(), index))
    });
    let mut given: Vec<_> = plan.iter().flatten().cloned().collect();
    given.sort();
    let subscribed = members
        .iter()
        .zip(plan)
        .all(|(member, own)| own.iter().all(|p| member.topics.contains(p.topic())));
    subscribed && given.into_iter().eq(wanted)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_partition_gets_one_owner(sizes in vec(0..12usize, 3), subscriptions in vec(btree_set(0..3usize, 0..=3), 2..7)) {
        let (partitions, mut members) = (counts(&sizes), subscriptions.into_iter().map(member).collect::<Vec<_>>());
        prop_assert!(each_has_one_owner(&members, &Strategy::Range.assign(&members, &partitions), &partitions));
        settle(&mut members[1..], &partitions);
        settle(&mut members, &partitions);
        let plan: Vec<_> = members.iter().map(|member| member.owned.clone()).collect();
        prop_assert!(each_has_one_owner(&members, &plan, &partitions));
    }

    #[test]
    fn a_change_of_members_moves_only_what_balance_needs(sizes in vec(0..20usize, 3), count in 2..8usize, joins in any::<bool>()) {
        let (partitions, mut members) = (counts(&sizes), vec![member(0..3); count]);
        settle(&mut members, &partitions);
        if joins { members.push(member(0..3)) } else { members.truncate(count - 1) }
        let before = members.clone();
        prop_assert!(settle(&mut members, &partitions) <= 2);

        let loads = || members.iter().map(|member| member.owned.len());
        prop_assert!(loads().max().unwrap() - loads().min().unwrap() <= 1);
        let moved: usize = before.iter().zip(&members).map(|(old, new)| (&old.owned - &new.owned).len()).sum();
        prop_assert_eq!(moved, if joins { sizes.iter().sum::<usize>() / (count + 1) } else { 0 });
    }
}

#[test]
fn range_gives_runs_and_the_first_members_the_longer_ones() {
    let plan = Strategy::Range.assign(&[member([0, 1]), member([0, 1])], &counts(&[3, 3]));
    assert_eq!(format!("{plan:?}"), "[{a-0, a-1, b-0, b-1}, {a-2, b-2}]");
}

#[test]
fn the_newest_claim_wins_and_equal_claims_are_both_void() {
    let claims =
        |generation| Subscriber { owned: [("a", 0).into()].into(), generation, ..member([0]) };
    let plan = |first, second| {
        format!(
            "{:?}",
            Strategy::CooperativeSticky.assign(&[claims(first), claims(second)], &counts(&[1]))
        )
    };
    assert_eq!(plan(3, 4), "[{}, {a-0}]");
    assert_eq!(plan(4, 4), "[{}, {}]");
}
