//! The bytes that the members of a classic group exchange: subscriptions and assignments.
//!
//! An assignment never carries user data, with which a broker would refuse to move the group to
//! KIP-848. It does tell empty user data from null: in version 3, empty says that the leader guards
//! partitions.

use std::sync::Arc;

use bytes::Bytes;
use ottla_wire::guard::{self, Guarded};
use ottla_wire::member::{self, Previous};
use ottla_wire::messages::*;
use ottla_wire::{WireError, text};

use super::membership::JoinSubscription;
use super::{Assignment, GroupMember, Strategy};
use crate::error::{Error, Result};
use crate::types::{Gather, TopicPartition, by_topic, check_topic_name};

/// Before subscriptions had a field for it, Java's cooperative-sticky put the generation in the
/// user data, and such leaders still look there. They ignore what follows.
const AFTER_GENERATION: &[u8] = b"ottla";

/// The version of ottla's assignments. Other leaders that write empty user data, such as
/// kafka-python and aiokafka, write version 0, and Java's write null.
const GUARDING_VERSION: i16 = 3;
/// The newest version of a subscription that appends a field.
const NEWEST_SUBSCRIPTION: i16 = 3;

pub(super) fn encode_subscription(
    subscription: &JoinSubscription,
    strategy: &Strategy,
    rack: Option<&str>,
) -> Result<Bytes> {
    let JoinSubscription { topics, owned, previous, generation, .. } = subscription;
    let user_data = match strategy {
        Strategy::CooperativeSticky => {
            Some([&generation.to_be_bytes(), AFTER_GENERATION].concat().into())
        }
        Strategy::Sticky => {
            let topics = indexes(previous).map(|(topic, all)| (topic.to_string(), all)).collect();
            Some(Previous { topics, generation: *generation }.encode())
        }
        Strategy::Custom(custom) => custom.user_data.clone(),
        Strategy::Range | Strategy::RoundRobin => None,
    };
    let owned = indexes(owned).map(|(topic, indexes)| {
        consumer_protocol_subscription::TopicPartition::default()
            .with_topic(topic)
            .with_partitions(indexes)
    });
    let subscription = ConsumerProtocolSubscription::default()
        .with_topics(topics.iter().map(|topic| text(topic)).collect())
        .with_user_data(user_data)
        .with_owned_partitions(owned.collect())
        .with_generation_id(*generation)
        .with_rack_id(rack.map(text));
    member::encode(&subscription).map_err(Error::wire)
}

/// A member whose subscription cannot be read gets nothing, so that it cannot stop the rest.
pub(crate) fn decode_subscription(
    id: String,
    instance_id: Option<String>,
    subscription: &Bytes,
    strategy: &Strategy,
) -> GroupMember {
    let subscription = read_subscription(subscription).unwrap_or_else(|error| {
        tracing::warn!(member = id, %error, "cannot read a member's subscription");
        Default::default()
    });
    let topics = subscription.topics.iter().filter(|topic| check_topic_name(topic).is_ok());
    let owned = subscription.owned_partitions.iter();
    let owned: Assignment = owned.flat_map(|t| partitions(&t.topic, &t.partitions)).gather();
    let mut member = GroupMember {
        id,
        instance_id,
        rack: subscription.rack_id.as_deref().filter(|rack| !rack.is_empty()).map(Arc::from),
        topics: topics.map(|topic| topic.as_str().into()).gather(),
        previous: owned.clone(),
        owned,
        generation: subscription.generation_id,
        user_data: subscription.user_data.unwrap_or_default(),
    };
    match (strategy, Previous::decode(&member.user_data)) {
        (Strategy::Sticky, Ok(Previous { topics, generation })) => {
            member.previous = topics.iter().flat_map(|(name, all)| partitions(name, all)).gather();
            member.generation = member.generation.max(generation);
        }
        (Strategy::CooperativeSticky, _) if member.generation < 0 => {
            member.generation = java_generation(&member).unwrap_or(member.generation);
        }
        _ => {}
    }
    member
}

/// Some clients claim a later version than they write: kafka-go says 1, and has no field for owned
/// partitions. Bytes that end within a field stay unreadable, as they may hide such partitions.
fn read_subscription(bytes: &Bytes) -> Result<ConsumerProtocolSubscription, WireError> {
    let error = match member::decode(bytes) {
        Ok(subscription) => return Ok(subscription),
        Err(error) => error,
    };
    let Some(claimed) = version_of(bytes) else { return Err(error) };
    let fields = bytes.slice(2..);
    for version in 0..claimed.min(NEWEST_SUBSCRIPTION) {
        let len =
            guard::check(ConsumerProtocolSubscription::SCHEMA, &fields, version, guard::HEAP_CAP);
        if len.is_ok_and(|len| len == fields.len()) {
            return guard::decode(fields, version);
        }
    }
    Err(error)
}

fn version_of(bytes: &[u8]) -> Option<i16> {
    bytes.first_chunk().copied().map(i16::from_be_bytes)
}

/// The partitions that a member was still reading when it joined.
pub(super) fn owned_partitions(subscription: &Bytes) -> Assignment {
    let owned = read_subscription(subscription).unwrap_or_default().owned_partitions;
    owned.iter().flat_map(|topic| partitions(&topic.topic, &topic.partitions)).gather()
}

/// The user data of a Java member under cooperative-sticky.
pub(super) fn java_generation(member: &GroupMember) -> Option<i32> {
    member.user_data[..].try_into().ok().map(i32::from_be_bytes)
}

pub(super) fn encode_assignment(assignment: &Assignment, is_guarded: bool) -> Result<Bytes> {
    let topics = indexes(assignment).map(|(topic, indexes)| {
        consumer_protocol_assignment::TopicPartition::default()
            .with_topic(topic)
            .with_partitions(indexes)
    });
    let assignment = ConsumerProtocolAssignment::default()
        .with_assigned_partitions(topics.collect())
        .with_user_data(is_guarded.then(Bytes::new));
    member::encode(&assignment).map_err(Error::wire)
}

/// Gives the partitions, and whether the leader guards them.
pub(crate) fn decode_assignment(bytes: &Bytes) -> Result<(Assignment, bool)> {
    // A member that the leader left out gets no bytes at all.
    if bytes.is_empty() {
        return Ok((Assignment::new(), false));
    }
    let assignment: ConsumerProtocolAssignment = member::decode(bytes).map_err(|error| {
        Error::wire(error).context("cannot read the assignment from the group's leader")
    })?;
    let all =
        assignment.assigned_partitions.iter().flat_map(|t| partitions(&t.topic, &t.partitions));
    let is_guarded = version_of(bytes) == Some(GUARDING_VERSION)
        && assignment.user_data.as_ref().is_some_and(Bytes::is_empty);
    Ok((all.gather(), is_guarded))
}

fn partitions<'a>(topic: &str, all: &'a [i32]) -> impl Iterator<Item = TopicPartition> + use<'a> {
    let topic: Arc<str> = topic.into();
    let indexes = all.iter().filter(|index| **index >= 0);
    indexes.map(move |&index| TopicPartition::sharing(&topic, index))
}

fn indexes(assignment: &Assignment) -> impl Iterator<Item = (TopicName, Vec<i32>)> {
    let topics = by_topic(assignment.iter().map(|partition| (partition, partition.partition)));
    topics.into_iter().map(|(topic, indexes)| (text(topic), indexes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_says_whether_its_leader_guards() {
        for is_guarded in [true, false] {
            let bytes = encode_assignment(&[("t", 0).into()].into(), is_guarded).unwrap();
            assert_eq!(decode_assignment(&bytes).unwrap().1, is_guarded);
        }
    }

    #[test]
    fn a_subscription_may_end_between_fields_but_not_within_one() {
        let owned: Assignment = [("t", 0).into()].into();
        let topics = ["t".into()].into();
        let subscription = JoinSubscription {
            reason: "",
            topics,
            owned,
            previous: Assignment::new(),
            generation: 1,
        };
        let whole = encode_subscription(&subscription, &Strategy::Range, None).unwrap();
        let readable =
            (0..=whole.len()).filter_map(|len| read_subscription(&whole.slice(..len)).ok());
        let owned_topics = readable.map(|subscription| subscription.owned_partitions.len());
        assert_eq!(Vec::from_iter(owned_topics), [0, 1, 1, 1], "one for each version");
    }
}
