//! Transactions that will not end by themselves (KIP-664), and producers that must stop.
//!
//! A transaction *hangs* when a partition has it open and its coordinator does not, so that no marker
//! will ever come. Consumers under read_committed then never get past it.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use ottla_wire::messages::{
    ApiKey, InitProducerIdRequest, ListTransactionsRequest, WriteTxnMarkersRequest,
};
use ottla_wire::{ResponseError, text};

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::handle::{partition_items, unique_names};
use super::response::{check_code, only_entry};
use super::{Admin, Outcomes, ProducerInfo};
use crate::error::{Error, Result};
use crate::rpc::init_producer_id;
use crate::types::TopicPartition;

/// Hanging transactions, and fencing.
impl Admin {
    /// In each partition, the producers whose open transaction hangs and has not been written to for
    /// `older_than`. Brokers end any other within their `transaction.max.timeout.ms`. It needs Kafka 3.0.
    ///
    /// The client must be allowed to describe every transactional id, or one that it cannot see will
    /// seem to hang.
    ///
    /// # Errors
    ///
    /// If the coordinators cannot be asked. Each partition has its own result.
    #[doc(alias = "find-hanging")]
    pub async fn find_hanging_transactions(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
        older_than: Duration,
    ) -> Result<Outcomes<TopicPartition, Vec<ProducerInfo>>> {
        let partitions = Vec::from_iter(partitions.into_iter().map(Into::<TopicPartition>::into));
        let age = i64::try_from(older_than.as_millis()).unwrap_or(i64::MAX);
        let written_by = self.runner.runtime().wall_ms().saturating_sub(age);
        let Outcomes(mut found) = self.describe_producers(partitions.clone()).await;
        let mut producer_ids = BTreeSet::new();
        for producers in found.iter_mut().flat_map(|(_, producers)| producers) {
            producers.retain(|open| {
                open.transaction_start.is_some() && open.last_timestamp <= Some(written_by)
            });
            producer_ids.extend(producers.iter().map(|open| open.producer_id));
        }
        if producer_ids.is_empty() {
            return Ok(Outcomes(found));
        }

        let coordinated = self.partitions_in_transactions(&producer_ids).await?;
        // A transaction that ended between the two looks is known to no coordinator either.
        let afterwards = self.describe_producers(partitions).await;
        for ((partition, result), (_, now)) in found.iter_mut().zip(afterwards) {
            match (result.as_mut(), now) {
                (Ok(producers), Ok(now)) => producers.retain(|open| {
                    now.contains(open)
                        && !coordinated.contains(&(open.producer_id, partition.clone()))
                }),
                (Ok(_), Err(error)) => *result = Err(error),
                (Err(_), _) => {}
            }
        }
        Ok(Outcomes(found))
    }

    /// Each partition that a coordinator has in a transaction of one of these producers.
    async fn partitions_in_transactions(
        &self,
        producer_ids: &BTreeSet<i64>,
    ) -> Result<BTreeSet<(i64, TopicPartition)>> {
        let list = |connection| transactional_ids_of(connection, producer_ids);
        let ids = self.runner.on_every_broker("list transactions", list).await?;
        let mut partitions = BTreeSet::new();
        for (_, transaction) in self.describe_transactions(ids).await {
            match transaction {
                Ok(own) => partitions
                    .extend(own.partitions.into_iter().map(|name| (own.producer_id, name))),
                Err(error)
                    if error.broker_code()
                        == Some(ResponseError::TransactionalIdNotFound.code()) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(partitions)
    }

    /// Writes an abort marker for each producer's open transaction in that partition. Use it only for
    /// those that [hang](Self::find_hanging_transactions): any other would be aborted here, and might
    /// commit elsewhere. Each outcome has its partition and producer id. It needs Kafka 3.0.
    #[doc(alias = "abortTransaction")]
    pub async fn abort_transactions(
        &self,
        transactions: impl IntoIterator<Item = (impl Into<TopicPartition>, ProducerInfo)>,
    ) -> Outcomes<(TopicPartition, i64)> {
        let call = |(partition, producer): &(TopicPartition, ProducerInfo)| {
            let description = format!(
                "abort the transaction of producer {} in {partition}",
                producer.producer_id
            );
            AdminCall::new(Target::Leader(partition.clone()), description)
        };
        let send =
            |connection, (partition, producer)| write_abort_marker(connection, partition, producer);
        let outcomes =
            self.runner.each(CallKind::Change, partition_items(transactions), call, send).await;
        outcomes.map_keys(|(partition, producer)| (partition, producer.producer_id))
    }

    /// Fences the producer that has each transactional id, and aborts what it has open.
    #[doc(alias = "fenceProducers", alias = "forceTerminateTransaction")]
    pub async fn fence_producers(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String> {
        let call = |id: &String| {
            AdminCall::new(
                Target::TransactionCoordinator(id.clone()),
                format!("fence transactional id {id:?}"),
            )
        };
        self.runner.each(CallKind::Change, unique_names(ids), call, fence).await
    }
}

async fn transactional_ids_of(
    connection: AdminConnection,
    producer_ids: &BTreeSet<i64>,
) -> Result<Vec<String>> {
    let filters = producer_ids.iter().map(|&id| id.into()).collect();
    let response = connection
        .send(ListTransactionsRequest::default().with_producer_id_filters(filters))
        .await?;
    check_code(ApiKey::ListTransactions, response.error_code)?;
    Ok(response.transaction_states.iter().map(|state| state.transactional_id.to_string()).collect())
}

async fn write_abort_marker(
    connection: AdminConnection,
    partition: TopicPartition,
    producer: ProducerInfo,
) -> Result<()> {
    if producer.transaction_start.is_none() {
        return Err(Error::invalid("it has none open"));
    }
    let topic = WritableTxnMarkerTopic::default()
        .with_name(text(partition.topic()))
        .with_partition_indexes(vec![partition.partition]);
    let marker = WritableTxnMarker::default()
        .with_producer_id(producer.producer_id.into())
        .with_producer_epoch(producer.producer_epoch)
        .with_transaction_result(false)
        .with_topics(vec![topic])
        // A leader refuses a marker from an older coordinator than the last that it has heard from.
        .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or(0));
    let response =
        connection.send(WriteTxnMarkersRequest::default().with_markers(vec![marker])).await?;
    let result = only_entry(only_entry(only_entry(response.markers)?.topics)?.partitions)?;
    check_code(ApiKey::WriteTxnMarkers, result.error_code)
}

/// It takes the id as a new producer would, and then writes nothing.
async fn fence(connection: AdminConnection, id: String) -> Result<()> {
    // The coordinator wants a transaction timeout, which the next real producer replaces.
    let timeout = Duration::from_secs(1);
    let request = init_producer_id::request(
        connection.version::<InitProducerIdRequest>()?,
        &id,
        timeout,
        None,
    )?;
    init_producer_id::parse(&connection.send(request).await?)?;
    Ok(())
}
