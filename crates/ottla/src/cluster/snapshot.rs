//! What the client believes about the cluster, and the rules by which responses change it.
//!
//! Brokers lag behind one another, so a response is evidence and not truth: within one topic id a
//! leader is never replaced by one of a lower epoch, and an absence counts only once it lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_wire::Uuid;

use crate::error::{BrokerError, Error, ErrorKind};
use crate::rpc::leader_hint::LeaderHint;
use crate::rpc::metadata::{Leader, Metadata, TopicMetadata};
use crate::types::{Address, NodeId, TopicPartition};

/// How long a topic or partition must stay absent to count as missing.
pub(crate) const MISSING_GRACE: Duration = Duration::from_secs(5);

pub(crate) type Topics = BTreeSet<Arc<str>>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Broker {
    pub(crate) id: NodeId,
    pub(crate) address: Address,
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "broker {} at {}", self.id, self.address)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Topic {
    pub(crate) id: Option<Uuid>,
    /// By index. Empty until the topic is found, and again once it is missing.
    pub(crate) partitions: Vec<Leader>,
    /// Why the latest response did not describe it, and since when responses have not.
    error: Option<(BrokerError, Instant)>,
    /// Since when responses have been behind what is known.
    behind_since: Option<Instant>,
}

impl Topic {
    pub(crate) fn leader(&self, partition: i32) -> Leader {
        let found = usize::try_from(partition).ok().and_then(|index| self.partitions.get(index));
        found.copied().unwrap_or_default()
    }

    /// Since when responses have been behind what is known, or have disputed the topic's id.
    pub(crate) fn behind_since(&self) -> Option<Instant> {
        self.behind_since
    }

    /// Whether the latest response contradicts what is known, so that its broker may lag.
    pub(super) fn is_disputed(&self) -> bool {
        self.behind_since.is_some() || (self.is_absent() && !self.partitions.is_empty())
    }

    /// Whether the latest response was that it does not exist.
    pub(crate) fn is_absent(&self) -> bool {
        self.error.is_some_and(|(broker_error, _)| broker_error.is_unknown_topic_or_partition())
    }

    /// Why the topic cannot be used, if waiting is not likely to help.
    pub(crate) fn problem(&self, name: &str, now: Instant) -> Option<Error> {
        let (broker_error, since) = self.error?;
        if broker_error.is_unknown_topic_or_partition() {
            if !self.partitions.is_empty() || now < since + MISSING_GRACE {
                return None;
            }
            return Some(Error::new(
                ErrorKind::UnknownTopic,
                format!("topic {name:?} does not exist"),
            ));
        }
        let error = Error::from(broker_error);
        if error.is_retriable() {
            return None;
        }
        Some(error.context(format_args!("cannot use topic {name:?}")))
    }

    /// The topic after a response that had this error code for it.
    fn after_error(&self, broker_error: BrokerError, now: Instant) -> Self {
        let since = match self.error {
            Some((last, since)) if last == broker_error => since,
            _ => now,
        };
        let is_gone = broker_error.is_unknown_topic_or_partition() && now >= since + MISSING_GRACE;
        let partitions = if is_gone { Vec::new() } else { self.partitions.clone() };
        Self { id: self.id, partitions, error: Some((broker_error, since)), behind_since: None }
    }

    /// The topic after a response that described it.
    fn merge(&self, described: &TopicMetadata, now: Instant) -> Self {
        let is_recreated = match (self.id, described.id) {
            // The leaders have confirmed the new id by now; see `recreation.rs`.
            (Some(old), Some(new)) => old != new,
            // Without ids, the only sign is that responses stay behind what is known.
            _ => self.behind_since.is_some_and(|since| now >= since + MISSING_GRACE),
        };
        let known = if is_recreated { &[][..] } else { &self.partitions };
        let mut partitions = described.leaders.clone();
        let mut is_behind = false;
        for (index, &old) in known.iter().enumerate() {
            match partitions.get_mut(index) {
                Some(new) if new.epoch.is_none() => new.epoch = old.epoch,
                Some(new) if new.epoch >= old.epoch => {}
                Some(new) => {
                    *new = old;
                    is_behind = true;
                }
                // Kafka never removes a partition, so this broker has not heard of it yet.
                None => {
                    partitions.push(old);
                    is_behind = true;
                }
            }
        }
        let behind_since = if is_behind { self.behind_since.or(Some(now)) } else { None };
        Self { id: described.id.or(self.id), partitions, error: None, behind_since }
    }
}

/// An unchanging view. A topic that has not changed keeps its `Arc` from one view to the next.
#[derive(Debug, Clone, Default)]
pub(crate) struct Snapshot {
    pub(crate) cluster_id: Option<String>,
    pub(crate) brokers: BTreeMap<NodeId, Address>,
    pub(crate) racks: BTreeMap<NodeId, String>,
    pub(crate) controller: Option<NodeId>,
    pub(crate) topics: BTreeMap<Arc<str>, Arc<Topic>>,
    /// When a response last told of each topic. Most refreshes ask about only a few.
    pub(crate) described_at: BTreeMap<Arc<str>, Instant>,
    /// The number of the latest refresh that has ended.
    pub(crate) round: u64,
    /// Why that refresh failed.
    pub(crate) last_error: Option<Error>,
}

impl Snapshot {
    pub(crate) fn broker(&self, id: NodeId) -> Option<Broker> {
        Some(Broker { id, address: self.brokers.get(&id)?.clone() })
    }

    /// It is 0 for a topic that has not been found.
    pub(crate) fn partition_count(&self, topic: &str) -> usize {
        self.topics.get(topic).map_or(0, |topic| topic.partitions.len())
    }

    /// An error if the topic is known, and has no such partition.
    pub(crate) fn lacks(&self, name: &TopicPartition) -> Option<Error> {
        let TopicPartition { topic, partition } = name;
        let count = self.partition_count(topic);
        if count == 0 || (*partition as usize) < count {
            return None;
        }
        let message = format!("topic {topic:?} has no partition {partition}: it has {count}");
        Some(Error::new(ErrorKind::UnknownTopic, message))
    }

    pub(crate) fn all_brokers(&self) -> impl Iterator<Item = Broker> {
        self.brokers.iter().map(|(&id, address)| Broker { id, address: address.clone() })
    }

    pub(super) fn is_of_another_cluster(&self, response: &Metadata) -> bool {
        self.cluster_id
            .as_ref()
            .zip(response.cluster_id.as_ref())
            .is_some_and(|(old, new)| old != new)
    }

    /// The leaders and epochs of one cluster mean nothing in another.
    pub(super) fn forget_leaders(&mut self) {
        for topic in self.topics.values_mut() {
            *topic = Arc::new(Topic { id: topic.id, ..Topic::default() });
        }
    }

    /// Takes in the response to a request for the `requested` topics. The `unconfirmed` ones have
    /// another id there, which is not to be believed yet.
    pub(super) fn apply(
        &mut self,
        requested: &Topics,
        unconfirmed: &Topics,
        response: &Metadata,
        now: Instant,
    ) {
        self.cluster_id.clone_from(&response.cluster_id);
        self.brokers.clone_from(&response.brokers);
        self.racks.clone_from(&response.racks);
        self.controller = response.controller;
        for name in requested {
            let topic = self.topics.entry(name.clone()).or_default();
            let Some(described) = response.topics.get(&**name) else { continue };
            self.described_at.insert(name.clone(), now);
            let merged = match described {
                _ if unconfirmed.contains(name) => {
                    Topic { behind_since: topic.behind_since.or(Some(now)), ..Topic::clone(topic) }
                }
                Ok(described) => topic.merge(described, now),
                Err(broker_error) => topic.after_error(*broker_error, now),
            };
            if merged != **topic {
                *topic = Arc::new(merged);
            }
        }
    }

    /// Follows a hint that is newer than what is known.
    pub(super) fn apply_hint(&mut self, hint: LeaderHint) {
        if let Some(node) = hint.leader.node
            && let Some(topic) = self.topics.get_mut(hint.partition.topic())
            && let Ok(index) = usize::try_from(hint.partition.partition)
            && let Some(known) = topic.partitions.get(index)
            && topic.id == hint.topic_id
            && hint.leader.epoch > known.epoch
        {
            if let Some(address) = hint.address {
                self.brokers.insert(node, address);
            }
            Arc::make_mut(topic).partitions[index] = hint.leader;
        }
    }
}

#[cfg(test)]
impl Snapshot {
    /// A cluster of brokers 1 to 3, at `broker-1:9092` and so on, with these topics. Each comes with
    /// the leader of each of its partitions, at leader epoch 0. Its id is derived from its name.
    pub(crate) fn for_test(topics: &[(&str, &[Option<i32>])]) -> Self {
        let mut snapshot = Self::default();
        for id in 1..=3 {
            let address = Address::parse(&format!("broker-{id}:9092")).unwrap();
            snapshot.brokers.insert(NodeId(id), address);
        }
        for &(name, leaders) in topics {
            // The high half keeps the id from being nil, which on the wire means that there is none.
            let id = Uuid::from_u64_pair(1, crc32c::crc32c(name.as_bytes()).into());
            let partitions =
                leaders.iter().map(|node| Leader { node: node.map(NodeId), epoch: Some(0) });
            let topic =
                Topic { id: Some(id), partitions: partitions.collect(), ..Topic::default() };
            snapshot.topics.insert(name.into(), Arc::new(topic));
        }
        snapshot
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rpc::metadata::check;
    use crate::types::known;

    struct Cache(Snapshot, Instant);

    impl Cache {
        fn new() -> Self {
            Self(Snapshot::default(), Instant::now())
        }

        fn respond(&mut self, id: u128, code: i16, leaders: &[(i32, i32)]) -> Vec<(i32, i32)> {
            let leaders = leaders.iter().map(|&(node, epoch)| Leader {
                node: known(node).map(NodeId),
                epoch: known(epoch),
            });
            let id = (id > 0).then(|| Uuid::from_u128(id));
            let topic = check(code).map(|()| TopicMetadata { id, leaders: leaders.collect() });
            let response =
                Metadata { topics: [("t".to_owned(), topic)].into(), ..Metadata::default() };
            self.0.apply(&["t".into()].into(), &Topics::new(), &response, self.1);
            self.leaders()
        }

        fn leaders(&self) -> Vec<(i32, i32)> {
            let plain = |l: &Leader| (l.node.map_or(-1, |node| node.0), l.epoch.unwrap_or(-1));
            self.0.topics["t"].partitions.iter().map(plain).collect()
        }
    }

    #[test]
    fn only_a_strictly_lower_epoch_is_rejected() {
        let mut cache = Cache::new();
        cache.respond(1, 0, &[(1, 5), (1, 5), (1, 5)]);
        assert_eq!(cache.respond(1, 0, &[(2, 4), (2, 5), (2, -1)]), [(1, 5), (2, 5), (2, 5)]);
    }

    #[test]
    fn an_election_without_an_epoch_does_not_erase_the_known_one() {
        let mut cache = Cache::new();
        cache.respond(1, 0, &[(1, 5)]);
        assert_eq!(cache.respond(1, 0, &[(-1, -1)]), [(-1, 5)]);
        assert_eq!(cache.respond(1, 0, &[(3, 4)]), [(-1, 5)]);
    }

    #[test]
    fn a_new_topic_id_resets_epochs_and_partitions() {
        let mut cache = Cache::new();
        cache.respond(1, 0, &[(1, 5), (1, 5)]);
        assert_eq!(cache.respond(2, 0, &[(2, 0)]), [(2, 0)]);
    }

    #[test]
    fn without_ids_a_recreated_topic_is_accepted_once_its_lower_epochs_last() {
        let mut cache = Cache::new();
        cache.respond(0, 0, &[(1, 5)]);
        assert_eq!(cache.respond(0, 0, &[(2, 0)]), [(1, 5)]);
        cache.1 += MISSING_GRACE;
        assert_eq!(cache.respond(0, 0, &[(2, 0)]), [(2, 0)]);
    }

    #[test]
    fn an_absence_counts_only_once_it_lasts() {
        let mut cache = Cache::new();
        cache.respond(1, 0, &[(1, 0), (2, 0)]);
        assert_eq!(cache.respond(1, 0, &[(1, 0)]), [(1, 0), (2, 0)]);
        assert_eq!(cache.respond(0, 3, &[]), [(1, 0), (2, 0)]);
        cache.1 += MISSING_GRACE;
        assert!(cache.0.topics["t"].problem("t", cache.1).is_none(), "one response is not enough");
        assert_eq!(cache.respond(0, 3, &[]), []);
        assert_eq!(
            cache.0.topics["t"].problem("t", cache.1).unwrap().kind(),
            ErrorKind::UnknownTopic
        );
    }

    #[test]
    fn only_a_known_topic_can_lack_a_partition() {
        let snapshot = Snapshot::for_test(&[("orders", &[Some(1), Some(2), None])]);
        assert!(snapshot.lacks(&("orders", 2).into()).is_none());
        assert!(snapshot.lacks(&("payments", 3).into()).is_none());
        let error = snapshot.lacks(&("orders", 3).into()).unwrap();
        assert_eq!(error.to_string(), r#"topic "orders" has no partition 3: it has 3"#);
    }

    #[test]
    fn a_hint_applies_only_if_it_is_newer() {
        let mut cache = Cache::new();
        cache.respond(1, 0, &[(1, 5)]);
        for (node, epoch, expected) in [(2, 5, (1, 5)), (3, 6, (3, 6))] {
            let leader = Leader { node: Some(NodeId(node)), epoch: Some(epoch) };
            let topic_id = Some(Uuid::from_u128(1));
            cache.0.apply_hint(LeaderHint {
                partition: ("t", 0).into(),
                topic_id,
                leader,
                address: None,
            });
            assert_eq!(cache.leaders(), [expected]);
        }
    }
}
