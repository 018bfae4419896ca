//! Producers and their transactions: DescribeProducers, ListTransactions and DescribeTransactions
//! (KIP-664).

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::messages::describe_producers_request::TopicRequest;
use ottla_wire::messages::describe_producers_response::ProducerState;
use ottla_wire::messages::{
    ApiKey, DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest,
};
use ottla_wire::text;

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::handle::unique_names;
use super::response::{check, check_code, in_order, only_entry};
use super::{Admin, Outcomes};
use crate::error::Result;
use crate::types::{Arrange, TopicPartition, by_topic, known};

/// An idempotent producer, as one partition remembers it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ProducerState")]
pub struct ProducerInfo {
    /// Its producer id.
    pub producer_id: i64,
    /// Its epoch.
    pub producer_epoch: i16,
    /// The sequence number of its last record.
    pub last_sequence: Option<i32>,
    /// The timestamp of its last batch, in milliseconds since the Unix epoch.
    pub last_timestamp: Option<i64>,
    /// Where its open transaction begins. Consumers under read_committed stop there.
    pub transaction_start: Option<i64>,
    /// The epoch of the coordinator that last ended one of its transactions here.
    pub coordinator_epoch: Option<i32>,
}

/// A transactional id, as its coordinator knows it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "TransactionDescription")]
pub struct TransactionInfo {
    /// Its state in Kafka's words, such as `Ongoing` or `CompleteCommit`.
    pub state: String,
    /// The producer id that has it.
    pub producer_id: i64,
    /// That producer's epoch.
    pub producer_epoch: i16,
    /// How long a transaction may stay open.
    pub timeout: Duration,
    /// When its latest transaction began, in milliseconds since the Unix epoch.
    pub began: Option<i64>,
    /// The partitions in that transaction, until it has ended.
    pub partitions: Vec<TopicPartition>,
}

/// Producers and transactions. They need Kafka 3.0.
impl Admin {
    /// The producers that each partition remembers.
    #[doc(alias = "describeProducers")]
    pub async fn describe_producers(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Outcomes<TopicPartition, Vec<ProducerInfo>> {
        let partitions = partitions.into_iter().map(Into::into).collect();
        let call = |partition: &TopicPartition| {
            let description = format!("describe the producers of {partition}");
            AdminCall::new(Target::Leader(partition.clone()), description)
        };
        self.runner.batched(CallKind::Read, partitions, call, active_producers).await
    }

    /// Every transactional id that the client may see, in order.
    #[doc(alias = "listTransactions")]
    pub async fn list_transactions(&self) -> Result<Vec<String>> {
        let mut ids = self.runner.on_every_broker("list transactions", transactional_ids).await?;
        // An id whose coordinator is changing may be listed by both brokers.
        ids.arrange();
        ids.dedup();
        Ok(ids)
    }

    /// Describes transactional ids. To abort what one has open, [fence](Self::fence_producers) it.
    #[doc(alias = "describeTransactions")]
    pub async fn describe_transactions(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String, TransactionInfo> {
        let call = |id: &String| {
            let description = format!("describe transactional id {id:?}");
            AdminCall::new(Target::TransactionCoordinator(id.clone()), description)
        };
        self.runner.each(CallKind::Read, unique_names(ids), call, describe_transaction).await
    }
}

async fn active_producers(
    connection: AdminConnection,
    partitions: Vec<TopicPartition>,
) -> Result<Vec<Result<Vec<ProducerInfo>>>> {
    let mut topics = Vec::new();
    for (name, indexes) in by_topic(partitions.iter().map(|p| (p, p.partition))) {
        topics.push(TopicRequest::default().with_name(text(name)).with_partition_indexes(indexes));
    }
    let response = connection.send(DescribeProducersRequest::default().with_topics(topics)).await?;

    let mut results = BTreeMap::new();
    for topic in &response.topics {
        for entry in &topic.partitions {
            let partition = TopicPartition::new(topic.name.as_str(), entry.partition_index);
            let result = check(ApiKey::DescribeProducers, entry.error_code, &entry.error_message);
            let producers = entry.active_producers.iter().map(producer_info);
            results.insert(partition, result.map(|()| producers.collect()));
        }
    }
    Ok(in_order(partitions, results))
}

fn producer_info(producer: &ProducerState) -> ProducerInfo {
    ProducerInfo {
        producer_id: producer.producer_id.0,
        // An epoch has 16 bits, although this response carries it in 32.
        producer_epoch: producer.producer_epoch as i16,
        last_sequence: known(producer.last_sequence),
        last_timestamp: known(producer.last_timestamp),
        transaction_start: known(producer.current_txn_start_offset),
        coordinator_epoch: known(producer.coordinator_epoch),
    }
}

/// The ids that one broker coordinates.
async fn transactional_ids(connection: AdminConnection) -> Result<Vec<String>> {
    let response = connection.send(ListTransactionsRequest::default()).await?;
    check_code(ApiKey::ListTransactions, response.error_code)?;
    let states = response.transaction_states.iter();
    Ok(states.map(|state| state.transactional_id.to_string()).collect())
}

async fn describe_transaction(connection: AdminConnection, id: String) -> Result<TransactionInfo> {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(&id)]);
    let response = connection.send(request).await?;
    let transaction = only_entry(response.transaction_states)?;
    check_code(ApiKey::DescribeTransactions, transaction.error_code)?;

    let mut partitions = Vec::new();
    for topic in &transaction.topics {
        for &index in &topic.partitions {
            partitions.push(TopicPartition::new(topic.topic.as_str(), index));
        }
    }
    Ok(TransactionInfo {
        state: transaction.transaction_state.to_string(),
        producer_id: transaction.producer_id.0,
        producer_epoch: transaction.producer_epoch,
        timeout: Duration::from_millis(transaction.transaction_timeout_ms.max(0) as u64),
        began: known(transaction.transaction_start_time_ms),
        partitions,
    })
}
