//! Brokers' log directories.

use ottla_wire::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use ottla_wire::messages::*;
use ottla_wire::text;

use super::errand::{Contact, Effect, Target, check, nested, only};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorKind};
use crate::types::{TopicPartition, known};

/// One of a broker's log directories.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LogDir {
    /// Its path on the broker.
    pub path: String,
    /// Why it is offline, if it is.
    pub error: Option<Error>,
    /// The size of its volume, from Kafka 3.3.
    pub total_bytes: Option<u64>,
    /// The free space there.
    pub usable_bytes: Option<u64>,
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
    pub async fn describe_log_dirs(
        &self,
        brokers: impl IntoIterator<Item = i32>,
    ) -> Outcomes<i32, Vec<LogDir>> {
        let errand = |&id: &i32| {
            Target::Broker(id).to(format!("describe the log directories of broker {id}"))
        };
        let call = async |contact: Contact, _| {
            let answer = contact.ask(DescribeLogDirsRequest::default().with_topics(None)).await?;
            check(ApiKey::DescribeLogDirs, answer.error_code, &None)?;
            // Before Kafka 3.2 that is how a broker refuses.
            if answer.results.is_empty() {
                return Err(Error::new(
                    ErrorKind::Unauthorized,
                    "the broker shows none; check the ACLs",
                ));
            }
            let dirs = answer.results.iter().map(|dir| {
                let replicas = dir.topics.iter().flat_map(|topic| {
                    topic.partitions.iter().map(|replica| ReplicaInfo {
                        partition: TopicPartition::new(
                            topic.name.as_str(),
                            replica.partition_index,
                        ),
                        bytes: replica.partition_size.max(0) as u64,
                        is_future: replica.is_future_key,
                    })
                });
                LogDir {
                    path: dir.log_dir.to_string(),
                    error: check(ApiKey::DescribeLogDirs, dir.error_code, &None).err(),
                    total_bytes: known(dir.total_bytes).map(i64::cast_unsigned),
                    usable_bytes: known(dir.usable_bytes).map(i64::cast_unsigned),
                    replicas: replicas.collect(),
                }
            });
            Ok(dirs.collect())
        };
        self.each(Effect::Reads, Vec::from_iter(brokers), errand, call).await
    }

    /// Starts moving replicas of one broker, each into the log directory at this path.
    pub async fn move_replicas(
        &self,
        broker: i32,
        moves: impl IntoIterator<Item = (impl Into<TopicPartition>, impl AsRef<str>)>,
    ) -> Outcomes<TopicPartition> {
        let moves =
            moves.into_iter().map(|(name, path)| (name.into(), path.as_ref().to_owned())).collect();
        let errand = |(name, path): &(TopicPartition, String)| {
            Target::Broker(broker)
                .to(format!("move {name} to {path}"))
                .carrying([name.topic(), path])
        };
        let call = async |contact: Contact, (name, path): (TopicPartition, String)| {
            let topics = nested!(
                AlterReplicaLogDirTopic,
                with_name,
                with_partitions,
                [(&name, name.partition)]
            );
            let dir = AlterReplicaLogDir::default().with_path(text(&path)).with_topics(topics);
            let answer =
                contact.ask(AlterReplicaLogDirsRequest::default().with_dirs(vec![dir])).await?;
            check(
                ApiKey::AlterReplicaLogDirs,
                only(only(answer.results)?.partitions)?.error_code,
                &None,
            )
        };
        self.each(Effect::Changes, moves, errand, call).await.keyed(|(name, _)| name)
    }
}
