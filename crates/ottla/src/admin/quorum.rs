//! The controllers' quorum under KRaft (KIP-595), its voters (KIP-853), and the registrations of nodes.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ottla_wire::messages::add_raft_voter_request::Listener;
use ottla_wire::messages::describe_quorum_request::{PartitionData, TopicData};
use ottla_wire::messages::describe_quorum_response::{Node, ReplicaState};
use ottla_wire::messages::{
    AddRaftVoterRequest, ApiKey, DescribeQuorumRequest, RemoveRaftVoterRequest,
    UnregisterBrokerRequest, UnregisterControllerRequest,
};
use ottla_wire::{Uuid, text};

use super::Admin;
use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::response::{check, only_entry};
use crate::error::{Error, Result};
use crate::types::{Address, Arrange, Gather, known};

const METADATA_TOPIC: &str = "__cluster_metadata";

/// The replicas of the cluster's metadata log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuorumInfo {
    /// The id of the active controller.
    pub leader: i32,
    /// Its epoch.
    pub leader_epoch: i32,
    /// The offset up to which the log is committed.
    pub high_watermark: i64,
    /// The controllers that vote, in order of id.
    pub voters: Vec<QuorumReplica>,
    /// The brokers, and any controllers that do not vote, likewise.
    pub observers: Vec<QuorumReplica>,
}

/// One of them. Times are in milliseconds since the Unix epoch.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuorumReplica {
    /// Its node id.
    pub id: i32,
    /// The id of its metadata directory, as Kafka's tools write it.
    pub directory_id: Option<String>,
    /// The end of its log.
    pub log_end: Option<i64>,
    /// When it last fetched from the leader.
    pub last_fetch: Option<i64>,
    /// When it last had all that the leader had.
    pub last_caught_up: Option<i64>,
    /// A voter's listeners, each as `NAME://host:port`, from Kafka 3.9.
    pub listeners: Vec<String>,
}

/// The quorum, and the nodes that it knows. They need KRaft.
impl Admin {
    /// The leader of the metadata log, and how far each replica has got.
    #[doc(alias = "describeMetadataQuorum")]
    pub async fn describe_quorum(&self) -> Result<QuorumInfo> {
        self.runner
            .one(
                CallKind::Read,
                AdminCall::new(Target::Controller, "describe the quorum"),
                describe,
            )
            .await
    }

    /// Makes a voter of a controller that has caught up as an observer. Each listener is
    /// `NAME://host:port`. It needs Kafka 3.9, and `kraft.version` 1.
    #[doc(alias = "addRaftVoter")]
    pub async fn add_voter(
        &self,
        id: i32,
        directory_id: &str,
        listeners: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        let listeners =
            Vec::from_iter(listeners.into_iter().map(|listener| listener.as_ref().to_owned()));
        let request = AddRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(id)
            .with_voter_directory_id(parse_directory_id(directory_id)?)
            .with_listeners(
                listeners.iter().map(|listener| parse_listener(listener)).collect::<Result<_>>()?,
            );
        let send = async |connection: AdminConnection| {
            let response =
                connection.send(request.clone().with_timeout_ms(connection.timeout_ms())).await?;
            check(ApiKey::AddRaftVoter, response.error_code, &response.error_message)
        };
        let call =
            AdminCall::new(Target::Controller, format!("add voter {id}")).with_strings(listeners);
        self.runner.one(CallKind::Change, call, send).await
    }

    /// Takes a controller's vote away. It needs the same.
    #[doc(alias = "removeRaftVoter")]
    pub async fn remove_voter(&self, id: i32, directory_id: &str) -> Result<()> {
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(id)
            .with_voter_directory_id(parse_directory_id(directory_id)?);
        let send = async |connection: AdminConnection| {
            let response = connection.send(request.clone()).await?;
            check(ApiKey::RemoveRaftVoter, response.error_code, &response.error_message)
        };
        self.runner
            .one(
                CallKind::Change,
                AdminCall::new(Target::Controller, format!("remove voter {id}")),
                send,
            )
            .await
    }

    /// Makes the cluster forget a broker that has gone for good. Its replicas are not moved.
    #[doc(alias = "unregisterBroker")]
    pub async fn unregister_broker(&self, id: i32) -> Result<()> {
        let send = async |connection: AdminConnection| {
            let response = connection
                .send(UnregisterBrokerRequest::default().with_broker_id(id.into()))
                .await?;
            check(ApiKey::UnregisterBroker, response.error_code, &response.error_message)
        };
        let call = AdminCall::new(Target::Controller, format!("unregister broker {id}"));
        self.runner.one(CallKind::Change, call, send).await
    }

    /// The same for a controller that no longer votes. It needs Kafka 4.4.
    #[doc(alias = "unregisterController")]
    pub async fn unregister_controller(&self, id: i32) -> Result<()> {
        let send = async |connection: AdminConnection| {
            let response =
                connection.send(UnregisterControllerRequest { controller_id: id }).await?;
            check(ApiKey::UnregisterController, response.error_code, &response.error_message)
        };
        let call = AdminCall::new(Target::Controller, format!("unregister controller {id}"));
        self.runner.one(CallKind::Change, call, send).await
    }
}

async fn describe(connection: AdminConnection) -> Result<QuorumInfo> {
    let topic = TopicData::default()
        .with_topic_name(text(METADATA_TOPIC))
        .with_partitions(vec![PartitionData::default()]);
    let response =
        connection.send(DescribeQuorumRequest::default().with_topics(vec![topic])).await?;
    check(ApiKey::DescribeQuorum, response.error_code, &response.error_message)?;
    let log = only_entry(only_entry(response.topics)?.partitions)?;
    check(ApiKey::DescribeQuorum, log.error_code, &log.error_message)?;
    Ok(QuorumInfo {
        leader: log.leader_id.0,
        leader_epoch: log.leader_epoch,
        high_watermark: log.high_watermark,
        voters: replicas(&log.current_voters, response.nodes),
        observers: replicas(&log.observers, Vec::new()),
    })
}

fn replicas(states: &[ReplicaState], nodes: Vec<Node>) -> Vec<QuorumReplica> {
    let mut listeners: std::collections::BTreeMap<_, _> =
        nodes.into_iter().map(|node| (node.node_id.0, node.listeners)).gather();
    let mut replicas = Vec::new();
    for state in states {
        let own = listeners.remove(&state.replica_id.0).unwrap_or_default();
        let directory_id = Some(state.replica_directory_id).filter(|id| !id.is_nil());
        replicas.push(QuorumReplica {
            id: state.replica_id.0,
            directory_id: directory_id.map(|id| BASE64_URL_SAFE_NO_PAD.encode(id)),
            log_end: known(state.log_end_offset),
            last_fetch: known(state.last_fetch_timestamp),
            last_caught_up: known(state.last_caught_up_timestamp),
            listeners: own
                .iter()
                .map(|one| format!("{}://{}:{}", one.name, one.host, one.port))
                .collect(),
        });
    }
    replicas.arrange_by_key(|replica| replica.id);
    replicas
}

fn parse_directory_id(id: &str) -> Result<Uuid> {
    let uuid =
        BASE64_URL_SAFE_NO_PAD.decode(id).ok().and_then(|bytes| Uuid::from_slice(&bytes).ok());
    uuid.ok_or_else(|| {
        Error::invalid(format!(
            "{id:?} is not a directory id, which has 22 characters, as in meta.properties"
        ))
    })
}

fn parse_listener(listener: &str) -> Result<Listener> {
    let Some((name, address)) = listener.split_once("://") else {
        return Err(Error::invalid(format!(
            "{listener:?} is not a listener such as CONTROLLER://host:9093"
        )));
    };
    let Address { host, port } = Address::parse(address).map_err(Error::invalid)?;
    Ok(Listener::default().with_name(text(name)).with_host(text(&host)).with_port(port))
}
