//! Metadata: the brokers of the cluster, and the leader of each partition of some topics.
//!
//! Any broker responds, from its own copy of the controller's log. So two responses may disagree,
//! and the later one may be the older. `cluster/snapshot.rs` decides what to believe.
//!
//! | Version | Adds |
//! |---|---|
//! | 2 | the cluster id (KIP-78) |
//! | 4 | whether a missing topic is to be created |
//! | 7 | leader epochs (KIP-320) |
//! | 10 | topic ids (KIP-516) |
//! | 13 | an error code for the whole response, for REBOOTSTRAP_REQUIRED (KIP-1102) |

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::metadata_response::MetadataResponseBroker;
use ottla_wire::messages::metadata_response::MetadataResponseTopic;
use ottla_wire::messages::{ApiKey, MetadataRequest, MetadataResponse};
use ottla_wire::messages::{DescribeClusterRequest, DescribeClusterResponse};
use ottla_wire::{ResponseError, Uuid, text};

use crate::error::{BrokerError, ErrorAction, ErrorTable};
use crate::types::{Address, NodeId, check_topic_name, known};

/// Brokers before 2.4 may report stale epochs during a reassignment.
const FIRST_WITH_SOUND_EPOCHS: i16 = 9;

#[derive(Debug, Default)]
pub(crate) struct Metadata {
    pub(crate) cluster_id: Option<String>,
    /// Those that are alive. A broker that is still starting may know of none.
    pub(crate) brokers: BTreeMap<NodeId, Address>,
    pub(crate) racks: BTreeMap<NodeId, String>,
    pub(crate) controller: Option<NodeId>,
    pub(crate) topics: BTreeMap<String, Result<TopicMetadata, BrokerError>>,
}

#[derive(Debug)]
pub(crate) struct TopicMetadata {
    pub(crate) id: Option<Uuid>,
    /// By partition.
    pub(crate) leaders: Vec<Leader>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Leader {
    /// `None` during an election.
    pub(crate) node: Option<NodeId>,
    /// It rises with each election.
    pub(crate) epoch: Option<i32>,
}

#[derive(Debug)]
pub(crate) struct ListedTopic {
    pub(crate) name: Arc<str>,
    pub(crate) id: Option<Uuid>,
    pub(crate) partition_count: i32,
    /// Whether it is one of Kafka's own, such as `__consumer_offsets`.
    pub(crate) is_internal: bool,
}

/// For these topics, or with `None` for all. An empty list gets only the brokers.
pub(crate) fn request(
    topics: Option<Vec<MetadataRequestTopic>>,
    may_create: bool,
) -> MetadataRequest {
    MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(may_create)
}

/// A controller has no Metadata. It lists the controllers by this request, as a broker does the brokers (KIP-919).
pub(crate) fn describe_cluster(to_controller: bool) -> DescribeClusterRequest {
    DescribeClusterRequest::default().with_endpoint_type(if to_controller { 2 } else { 1 })
}

/// A controller's response to that, in the form that a broker would give it for no topics.
pub(crate) fn from_controller(
    response: DescribeClusterResponse,
) -> Result<MetadataResponse, BrokerError> {
    BrokerError::check(ApiKey::DescribeCluster, response.error_code)?;
    let nodes = response.brokers.into_iter().map(|node| {
        MetadataResponseBroker::default()
            .with_node_id(node.broker_id)
            .with_host(node.host)
            .with_port(node.port)
    });
    Ok(MetadataResponse::default()
        .with_cluster_id(Some(response.cluster_id))
        .with_controller_id(response.controller_id)
        .with_brokers(nodes.collect()))
}

/// The list of topics for a [`request`].
pub(crate) fn by_name(names: impl IntoIterator<Item: AsRef<str>>) -> Vec<MetadataRequestTopic> {
    let topic = |name: &str| MetadataRequestTopic::default().with_name(Some(text(name)));
    names.into_iter().map(|name| topic(name.as_ref())).collect()
}

/// The same for topics that are known only by id.
pub(crate) fn by_id(ids: &[Uuid]) -> Vec<MetadataRequestTopic> {
    ids.iter()
        .map(|id| MetadataRequestTopic::default().with_name(None).with_topic_id(*id))
        .collect()
}

/// Only the topics themselves, for a consumer that subscribes to a pattern.
pub(crate) fn parse_listing(response: &MetadataResponse) -> Vec<ListedTopic> {
    let mut topics = Vec::new();
    for topic in &response.topics {
        if let Some(name) = &topic.name
            && check_topic_name(name).is_ok()
        {
            topics.push(ListedTopic {
                name: name.as_str().into(),
                id: if topic.topic_id.is_nil() { None } else { Some(topic.topic_id) },
                partition_count: topic.partitions.len() as i32,
                is_internal: topic.is_internal,
            });
        }
    }
    topics
}

pub(crate) fn parse(version: i16, response: &MetadataResponse) -> Result<Metadata, BrokerError> {
    check(response.error_code)?;
    let mut metadata = Metadata {
        cluster_id: response.cluster_id.as_deref().map(str::to_owned),
        controller: known(response.controller_id.0).map(NodeId),
        ..Metadata::default()
    };
    for broker in &response.brokers {
        if let Some(address) = Address::advertised(&broker.host, broker.port) {
            metadata.brokers.insert(NodeId(broker.node_id.0), address);
        }
        if let Some(rack) = &broker.rack {
            metadata.racks.insert(NodeId(broker.node_id.0), rack.to_string());
        }
    }
    for topic in &response.topics {
        if let Some(name) = &topic.name {
            metadata.topics.insert(name.as_str().to_owned(), parse_topic(version, topic));
        }
    }
    Ok(metadata)
}

fn parse_topic(version: i16, topic: &MetadataResponseTopic) -> Result<TopicMetadata, BrokerError> {
    check(topic.error_code)?;
    // Partitions come in any order. An index outside the list is nonsense, and is ignored.
    let mut leaders = vec![Leader::default(); topic.partitions.len()];
    for partition in &topic.partitions {
        if let Ok(index) = usize::try_from(partition.partition_index)
            && let Some(leader) = leaders.get_mut(index)
        {
            leader.node = known(partition.leader_id.0).map(NodeId);
            if version >= FIRST_WITH_SOUND_EPOCHS {
                leader.epoch = known(partition.leader_epoch);
            }
        }
    }
    let id = if topic.topic_id.is_nil() { None } else { Some(topic.topic_id) };
    Ok(TopicMetadata { id, leaders })
}

/// For the code of the whole response, or of one topic. A partition's own code, such as
/// LEADER_NOT_AVAILABLE, says no more than its leader of -1 does.
///
/// | Code | Means |
/// |---|---|
/// | UNKNOWN_TOPIC_OR_PARTITION | the topic does not exist, or this broker has not heard of it yet |
/// | LEADER_NOT_AVAILABLE | the topic is being created |
/// | TOPIC_AUTHORIZATION_FAILED | Describe on the topic is denied, whether or not it exists |
pub(crate) fn check(code: i16) -> Result<(), BrokerError> {
    ErrorTable::new(ApiKey::Metadata).actions(action).check(code)
}

fn action(error: ResponseError) -> Option<ErrorAction> {
    match error {
        // A proxy sends it when the brokers that it has advertised are no longer the way in.
        ResponseError::RebootstrapRequired => Some(ErrorAction::Rebootstrap),
        _ => None,
    }
}
