//! Brokers' log directories: DescribeLogDirs and AlterReplicaLogDirs (KIP-113).

use ottla_wire::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use ottla_wire::messages::describe_log_dirs_response::DescribeLogDirsResult;
use ottla_wire::messages::{AlterReplicaLogDirsRequest, ApiKey, DescribeLogDirsRequest};
use ottla_wire::newer::IS_CORDONED;
use ottla_wire::text;

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::response::{check_code, only_entry};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{TopicPartition, known};

/// One of a broker's log directories.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[doc(alias = "LogDirDescription")]
pub struct LogDir {
    /// Its path on the broker.
    pub path: String,
    /// Why it is offline, if it is.
    pub error: Option<Error>,
    /// The size of its volume, from Kafka 3.3.
    pub total_bytes: Option<u64>,
    /// The free space there.
    pub usable_bytes: Option<u64>,
    /// Whether it takes no new replicas (KIP-1066), from Kafka 4.3.
    pub is_cordoned: bool,
    /// The replicas in it.
    pub replicas: Vec<ReplicaInfo>,
}

/// A replica in a [`LogDir`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaInfo {
    /// Its partition.
    pub partition: TopicPartition,
    /// The size of its log.
    pub bytes: u64,
    /// Whether it is a copy that will replace the one in another directory.
    pub is_future: bool,
}

/// Log directories.
impl Admin {
    /// The log directories of these brokers, with the size of each replica.
    #[doc(alias = "describeLogDirs", alias = "describeReplicaLogDirs")]
    pub async fn describe_log_dirs(
        &self,
        brokers: impl IntoIterator<Item = i32>,
    ) -> Outcomes<i32, Vec<LogDir>> {
        let call = |&id: &i32| {
            let description = format!("describe the log directories of broker {id}");
            AdminCall::new(Target::Broker(id), description)
        };
        let send = |connection, _id| describe(connection);
        self.runner.each(CallKind::Read, Vec::from_iter(brokers), call, send).await
    }

    /// Starts moving replicas of one broker, each into the log directory at this path.
    #[doc(alias = "alterReplicaLogDirs")]
    pub async fn move_replicas(
        &self,
        broker: i32,
        moves: impl IntoIterator<Item = (impl Into<TopicPartition>, impl AsRef<str>)>,
    ) -> Outcomes<TopicPartition> {
        let moves = moves
            .into_iter()
            .map(|(partition, path)| (partition.into(), path.as_ref().to_owned()))
            .collect();
        let call = |(partition, path): &(TopicPartition, String)| {
            AdminCall::new(Target::Broker(broker), format!("move {partition} to {path}"))
                .with_strings([partition.topic(), path])
        };
        let send = |connection, (partition, path)| move_replica(connection, partition, path);
        let outcomes = self.runner.each(CallKind::Change, moves, call, send).await;
        outcomes.map_keys(|(partition, _)| partition)
    }
}

async fn describe(connection: AdminConnection) -> Result<Vec<LogDir>> {
    let response = connection.send(DescribeLogDirsRequest::default().with_topics(None)).await?;
    check_code(ApiKey::DescribeLogDirs, response.error_code)?;
    // Before Kafka 3.2 the response has no error code of its own (KIP-784), and a client that is
    // not authorized gets an empty list. A broker always has a directory.
    if response.results.is_empty() {
        return Err(Error::new(ErrorKind::Unauthorized, "the broker shows none; check the ACLs"));
    }
    Ok(response.results.iter().map(log_dir).collect())
}

fn log_dir(result: &DescribeLogDirsResult) -> LogDir {
    let mut replicas = Vec::new();
    for topic in &result.topics {
        for replica in &topic.partitions {
            replicas.push(ReplicaInfo {
                partition: TopicPartition::new(topic.name.as_str(), replica.partition_index),
                bytes: replica.partition_size.max(0) as u64,
                is_future: replica.is_future_key,
            });
        }
    }
    LogDir {
        path: result.log_dir.to_string(),
        error: check_code(ApiKey::DescribeLogDirs, result.error_code).err(),
        total_bytes: known(result.total_bytes).map(i64::cast_unsigned),
        usable_bytes: known(result.usable_bytes).map(i64::cast_unsigned),
        is_cordoned: IS_CORDONED.get(&result.unknown_tagged_fields).is_some_and(|[flag]| flag != 0),
        replicas,
    }
}

async fn move_replica(
    connection: AdminConnection,
    partition: TopicPartition,
    path: String,
) -> Result<()> {
    let topic = AlterReplicaLogDirTopic::default()
        .with_name(text(partition.topic()))
        .with_partitions(vec![partition.partition]);
    let dir = AlterReplicaLogDir::default().with_path(text(&path)).with_topics(vec![topic]);
    let request = AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]);
    let response = connection.send(request).await?;
    let topic = only_entry(response.results)?;
    check_code(ApiKey::AlterReplicaLogDirs, only_entry(topic.partitions)?.error_code)
}
