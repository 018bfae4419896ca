//! Finds the broker that is in charge of each admin call.
//!
//! Nothing is cached: each round sends one Metadata request, and a FindCoordinator for each group or
//! transactional id. So a retry never repeats a lookup that has gone stale.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::{ApiKey, MetadataResponse};
use ottla_wire::text;

use super::call::{AdminCall, Target};
use super::response::{check_code, missing_from_response};
use crate::cluster::{Broker, Cluster, Coordinator};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{Address, Gather, NodeId, TopicPartition};

/// Gives each index of `pending` with the broker for the call at that index.
pub(super) async fn find_brokers(
    cluster: &Cluster,
    calls: &[AdminCall],
    pending: Vec<usize>,
) -> Vec<(usize, Result<Broker>)> {
    let targets: BTreeSet<_> = pending.iter().map(|&index| &calls[index].target).gather();
    let metadata = cluster.describe(Some(topics_of(&targets))).await.map(RoutingTable::new);

    let mut lookups = Vec::new();
    for target in &targets {
        lookups.push(find_broker(cluster, &metadata, target));
    }
    let brokers = join_all(lookups).await;
    let brokers: BTreeMap<_, _> = targets.into_iter().zip(brokers).gather();
    pending.into_iter().map(|index| (index, brokers[&calls[index].target].clone())).collect()
}

/// The topics whose leaders are needed.
fn topics_of(targets: &BTreeSet<&Target>) -> Vec<MetadataRequestTopic> {
    let mut names = BTreeSet::new();
    for target in targets {
        if let Target::Leader(partition) = target {
            names.insert(partition.topic());
        }
    }
    let topic = |name| MetadataRequestTopic::default().with_name(Some(text(name)));
    names.into_iter().map(topic).collect()
}

async fn find_broker(
    cluster: &Cluster,
    metadata: &Result<RoutingTable>,
    target: &Target,
) -> Result<Broker> {
    match target {
        Target::GroupCoordinator(id) => Coordinator::new(cluster, id.as_str().into()).find().await,
        Target::TransactionCoordinator(id) => {
            Coordinator::new(cluster, id.as_str().into()).of_transactions().find().await
        }
        _ => match metadata {
            Ok(table) => table.find(target, cluster.runtime().random()),
            Err(error) => Err(error.clone()),
        },
    }
}

/// One Metadata response, arranged for lookups.
struct RoutingTable {
    brokers: BTreeMap<i32, Address>,
    controller: i32,
    topics: BTreeMap<String, TopicLeaders>,
}

struct TopicLeaders {
    error_code: i16,
    /// The leader's id for each partition index.
    leaders: BTreeMap<i32, i32>,
}

impl RoutingTable {
    fn new(response: MetadataResponse) -> Self {
        let mut brokers = BTreeMap::new();
        for broker in &response.brokers {
            if let Some(address) = Address::advertised(&broker.host, broker.port) {
                brokers.insert(broker.node_id.0, address);
            }
        }
        let mut topics = BTreeMap::new();
        for topic in &response.topics {
            let Some(name) = &topic.name else { continue };
            let mut leaders = BTreeMap::new();
            for partition in &topic.partitions {
                leaders.insert(partition.partition_index, partition.leader_id.0);
            }
            topics.insert(name.to_string(), TopicLeaders { error_code: topic.error_code, leaders });
        }
        Self { brokers, controller: response.controller_id.0, topics }
    }

    /// Metadata lists only the brokers that are up, and gives -1 for a leader or a controller that
    /// is missing. Both may soon change, so the error is of a retriable kind.
    fn find(&self, target: &Target, random: u64) -> Result<Broker> {
        let unavailable = |why: &str| Error::new(ErrorKind::Connection, why);
        match target {
            Target::Controller => self
                .broker(self.controller)
                .ok_or_else(|| unavailable("the cluster has no controller")),
            Target::Broker(id) => {
                self.broker(*id).ok_or_else(|| unavailable(&format!("broker {id} is not up")))
            }
            Target::Leader(partition) => {
                let leader = self.leader_id(partition)?;
                self.broker(leader).ok_or_else(|| unavailable("it has no leader"))
            }
            _ => self.any_broker(random).ok_or_else(|| unavailable("no broker is up")),
        }
    }

    fn leader_id(&self, partition: &TopicPartition) -> Result<i32> {
        let topic = self.topics.get(partition.topic()).ok_or_else(missing_from_response)?;
        check_code(ApiKey::Metadata, topic.error_code)?;
        match topic.leaders.get(&partition.partition) {
            Some(id) => Ok(*id),
            None => {
                let message = format!("its topic has {} partitions", topic.leaders.len());
                Err(Error::new(ErrorKind::UnknownTopic, message))
            }
        }
    }

    fn any_broker(&self, random: u64) -> Option<Broker> {
        let index = (random as usize).checked_rem(self.brokers.len())?;
        self.broker(*self.brokers.keys().nth(index)?)
    }

    fn broker(&self, id: i32) -> Option<Broker> {
        let address = self.brokers.get(&id)?.clone();
        Some(Broker { id: NodeId(id), address })
    }
}
