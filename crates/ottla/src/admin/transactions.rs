//! Producers and their transactions (KIP-664).

use std::time::Duration;

use ottla_wire::messages::describe_producers_request::TopicRequest;
use ottla_wire::messages::*;
use ottla_wire::text;

use super::errand::{Contact, Effect, Target, by_partition, check, in_order, nested, only};
use super::{Admin, Outcomes, strings};
use crate::error::Result;
use crate::types::{TopicPartition, known};

/// An idempotent producer, as one partition remembers it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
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
}

/// A transactional id, as its coordinator knows it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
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
    pub async fn describe_producers(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Outcomes<TopicPartition, Vec<ProducerInfo>> {
        let errand = |name: &TopicPartition| {
            Target::Leader(name.clone()).to(format!("describe the producers of {name}"))
        };
        let call = async |contact: Contact, names: Vec<TopicPartition>| {
            let topics = nested!(
                TopicRequest,
                with_name,
                with_partition_indexes,
                names.iter().map(|name| (name, name.partition))
            );
            let answer =
                contact.ask(DescribeProducersRequest::default().with_topics(topics)).await?;
            Ok(in_order(
                names,
                by_partition!(answer.topics, name, partitions, partition_index, |entry| {
                    let producers = entry.active_producers.iter().map(|producer| ProducerInfo {
                        producer_id: producer.producer_id.0,
                        // Only this answer has it in 32 bits.
                        producer_epoch: producer.producer_epoch as i16,
                        last_sequence: known(producer.last_sequence),
                        last_timestamp: known(producer.last_timestamp),
                        transaction_start: known(producer.current_txn_start_offset),
                    });
                    check(ApiKey::DescribeProducers, entry.error_code, &entry.error_message)
                        .map(|()| producers.collect())
                }),
            ))
        };
        self.batched(Effect::Reads, partitions.into_iter().map(Into::into).collect(), errand, call)
            .await
    }

    /// Every transactional id that the client may see, in order.
    pub async fn list_transactions(&self) -> Result<Vec<String>> {
        let call = async |contact: Contact| {
            let answer = contact.ask(ListTransactionsRequest::default()).await?;
            check(ApiKey::ListTransactions, answer.error_code, &None)?;
            Ok(answer
                .transaction_states
                .iter()
                .map(|state| state.transactional_id.to_string())
                .collect())
        };
        let mut ids: Vec<_> = self.everywhere("list transactions", call).await?;
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    /// Describes transactional ids. To abort what one has open, start a producer under it.
    pub async fn describe_transactions(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String, TransactionInfo> {
        let errand = |id: &String| {
            Target::Transactions(id.clone()).to(format!("describe transactional id {id:?}"))
        };
        let call = async |contact: Contact, id: String| {
            let request =
                DescribeTransactionsRequest::default().with_transactional_ids(vec![text(&id)]);
            let found = only(contact.ask(request).await?.transaction_states)?;
            check(ApiKey::DescribeTransactions, found.error_code, &None)?;
            let partitions = found.topics.iter().flat_map(|t| {
                t.partitions.iter().map(|&at| TopicPartition::new(t.topic.as_str(), at))
            });
            Ok(TransactionInfo {
                state: found.transaction_state.to_string(),
                producer_id: found.producer_id.0,
                producer_epoch: found.producer_epoch,
                timeout: Duration::from_millis(found.transaction_timeout_ms.max(0) as u64),
                began: known(found.transaction_start_time_ms),
                partitions: partitions.collect(),
            })
        };
        self.each(Effect::Reads, strings(ids), errand, call).await
    }
}
