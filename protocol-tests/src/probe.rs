//! Looks at a cluster through bare requests, one connection each, so that the client is never
//! the judge of its own work. Every call retries until it has an answer.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::api::Request;
use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord, RawBatch, RecordLayout};
use ottla_wire::compression::{Codec, Contexts};
use ottla_wire::frame::{self, RequestHead};
use ottla_wire::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use ottla_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use ottla_wire::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use ottla_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::offset_fetch_request::OffsetFetchRequestTopic;
use ottla_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use ottla_wire::messages::*;
use ottla_wire::{ResponseError, guard, text};
use tokio::io::AsyncWriteExt;

use crate::tap::{open, read_frame};
use crate::{Harness, eventually};

const GROUP_RESOURCE: i8 = 32;

/// A record as the log holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are Kafka's")]
pub struct Logged {
    pub partition: i32,
    pub offset: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub codec: Option<Codec>,
}

/// An independent view of a cluster. It uses versions that every release from 2.1 on has.
pub struct Probe(Arc<dyn Harness>);

impl Probe {
    /// A view of this cluster.
    pub fn new(harness: Arc<dyn Harness>) -> Self {
        Self(harness)
    }

    /// Creates a topic, and waits until every broker that is up serves it.
    pub async fn create_topic(
        &self,
        name: &str,
        partitions: i32,
        replicas: i16,
        configs: &[(&str, &str)],
    ) {
        if self.0.arrange(&format!("create-topic {name} {partitions}"), configs) {
            return;
        }
        let configs = configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(partitions)
            .with_replication_factor(replicas)
            .with_configs(configs.collect());
        let request = &CreateTopicsRequest::default().with_topics(vec![topic]);
        eventually("a topic to be created", || async {
            let controller = self.metadata(Some(&[])).await.controller_id.0;
            let code = self.call(controller, 3, request).await?.topics[0].error_code;
            let exists = || async {
                self.metadata(Some(&[name])).await.topics[0].partitions.len() == partitions as usize
            };
            (code == 0 || (code == ResponseError::TopicAlreadyExists.code() && exists().await))
                .then_some(())
        })
        .await;
        for partition in 0..partitions {
            self.fetch(name, partition, 0).await;
        }
    }

    /// Deletes a topic, and waits until no broker knows it.
    pub async fn delete_topic(&self, name: &str) {
        if self.0.arrange(&format!("delete-topic {name}"), &[]) {
            return;
        }
        let request = &DeleteTopicsRequest::default()
            .with_topic_names(vec![text(name)])
            .with_timeout_ms(10_000);
        eventually("a topic to be deleted", || async {
            self.call(self.metadata(Some(&[])).await.controller_id.0, 3, request).await?;
            for broker in 1..=self.0.seeds().len() as i32 {
                self.metadata_from(broker, Some(&[name])).await?.topics[0]
                    .partitions
                    .is_empty()
                    .then_some(())?;
            }
            Some(())
        })
        .await;
    }

    /// The broker that leads a partition.
    pub async fn leader(&self, topic: &str, partition: i32) -> i32 {
        eventually("a leader", || self.current_leader(topic, partition)).await
    }

    /// The brokers that hold a partition.
    pub async fn replicas(&self, topic: &str, partition: usize) -> Vec<i32> {
        eventually("replicas", || async {
            // Older brokers list them in no particular order.
            let all = self.metadata(Some(&[topic])).await.topics.remove(0).partitions;
            let found = all.iter().find(|found| found.partition_index as usize == partition)?;
            Some(found.replica_nodes.iter().map(|id| id.0).collect())
        })
        .await
    }

    /// Waits until every replica of every partition is in sync, by every broker's account.
    pub async fn in_sync(&self) {
        let brokers = self.0.seeds().len();
        for broker in 1..=brokers as i32 {
            eventually("all replicas to be in sync", || async {
                for stuck in self.0.stuck() {
                    // Past the capture of test output, so that it always shows.
                    let _ = writeln!(std::io::stderr(), "RESTARTED: broker {stuck} was stuck");
                    self.0.kill(stuck);
                    self.0.revive(&[stuck]).await;
                }
                let view = self.metadata_from(broker, None).await?;
                let mut partitions = view.topics.iter().flat_map(|topic| &topic.partitions);
                let in_sync = partitions
                    .all(|p| p.leader_id.0 >= 0 && p.isr_nodes.len() == p.replica_nodes.len());
                (view.brokers.len() == brokers && in_sync).then_some(())
            })
            .await;
        }
    }

    /// The broker that coordinates a group.
    pub async fn coordinator(&self, group: &str) -> i32 {
        let request = &FindCoordinatorRequest::default().with_key(text(group));
        eventually("a coordinator", || async {
            let answer = self.call_any(2, request).await?;
            (answer.error_code == 0).then_some(answer.node_id.0)
        })
        .await
    }

    /// Sets the session of a KIP-848 group, and has its members beat twice a second.
    pub async fn set_session(&self, group: &str, session: Duration) {
        let [session, interval] = [session.as_millis(), 500].map(|millis| millis.to_string());
        self.set_group(
            group,
            &[
                ("consumer.session.timeout.ms", &session),
                ("consumer.heartbeat.interval.ms", &interval),
            ],
        )
        .await;
    }

    /// Changes a group's settings on the cluster.
    pub async fn set_group(&self, group: &str, configs: &[(&str, &str)]) {
        if self.0.arrange(&format!("set-group {group}"), configs) {
            return;
        }
        let configs = configs.iter().map(|(name, value)| {
            AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(GROUP_RESOURCE)
            .with_resource_name(text(group))
            .with_configs(configs.collect());
        let request = &IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let answer = eventually("a group's settings", || self.call_any(1, request)).await;
        assert_eq!(answer.responses[0].error_code, 0, "{answer:?}");
    }

    /// How many members a group has under the classic protocol.
    pub async fn classic_members(&self, group: &str) -> usize {
        let request = &DescribeGroupsRequest::default().with_groups(vec![text(group)]);
        eventually("a group's members", || async {
            let found = self.call(self.coordinator(group).await, 2, request).await?.groups.pop()?;
            (found.error_code == 0).then_some(found.members.len())
        })
        .await
    }

    /// The offset that a group has committed.
    pub async fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let wanted = OffsetFetchRequestTopic::default()
            .with_name(text(topic))
            .with_partition_indexes(vec![partition]);
        let request = &OffsetFetchRequest::default()
            .with_group_id(text(group))
            .with_topics(Some(vec![wanted]));
        eventually("a committed offset", || async {
            let answer = self.call(self.coordinator(group).await, 5, request).await?;
            let found = answer
                .topics
                .first()?
                .partitions
                .first()
                .filter(|found| (answer.error_code, found.error_code) == (0, 0))?;
            Some(Some(found.committed_offset).filter(|offset| *offset >= 0))
        })
        .await
    }

    /// A partition's high watermark.
    pub async fn end(&self, topic: &str, partition: i32) -> i64 {
        self.fetch(topic, partition, 0).await.high_watermark
    }

    /// Every record of a topic, partition by partition.
    pub async fn records(&self, topic: &str) -> Vec<Logged> {
        let partitions = eventually("a topic", || async {
            Some(self.metadata(Some(&[topic])).await.topics[0].partitions.len())
                .filter(|count| *count > 0)
        });
        let mut records = Vec::new();
        for partition in 0..partitions.await as i32 {
            let mut offset = 0;
            loop {
                let data = self.fetch(topic, partition, offset).await;
                if offset >= data.high_watermark {
                    break;
                }
                let mut log = data.records.as_deref().unwrap_or_default();
                while let Some(batch) = RawBatch::split_off(&mut log).unwrap() {
                    offset = batch.header.next_offset();
                    unpack(partition, &batch, &mut records);
                }
            }
        }
        records
    }

    async fn fetch(
        &self,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> fetch_response::PartitionData {
        let wanted = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(8 << 20);
        let request = &FetchRequest::default().with_topics(vec![
            FetchTopic::default().with_topic(text(topic)).with_partitions(vec![wanted]),
        ]);
        eventually("a fetch", || async {
            let answer =
                self.call(self.current_leader(topic, partition).await?, 10, request).await?;
            answer
                .responses
                .into_iter()
                .next()?
                .partitions
                .pop()
                .filter(|data| data.error_code == 0)
        })
        .await
    }

    /// Whether a broker leads a partition now, and knows where it ends.
    pub async fn serves(&self, broker: i32, topic: &str, partition: i32) -> bool {
        self.latest_offset_at(broker, topic, partition).await.is_some()
    }

    /// Where a partition ends, if this broker leads it.
    pub async fn latest_offset_at(&self, broker: i32, topic: &str, partition: i32) -> Option<i64> {
        let end =
            ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(-1);
        let wanted = ListOffsetsTopic::default().with_name(text(topic)).with_partitions(vec![end]);
        let request =
            ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![wanted]);
        let found = self.call(broker, 4, &request).await?.topics.pop()?.partitions.pop()?;
        (found.error_code == 0).then_some(found.offset)
    }

    /// Whether a broker coordinates a group now, and has loaded its offsets.
    pub async fn coordinates(&self, broker: i32, group: &str) -> bool {
        let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None);
        self.call(broker, 5, &request).await.is_some_and(|answer| answer.error_code == 0)
    }

    /// The leader of a partition, as one broker has it now.
    pub async fn leader_at(&self, broker: i32, topic: &str, partition: i32) -> Option<i32> {
        leader_in(&self.metadata_from(broker, Some(&[topic])).await?, partition)
    }

    async fn current_leader(&self, topic: &str, partition: i32) -> Option<i32> {
        leader_in(&self.metadata(Some(&[topic])).await, partition)
    }

    async fn metadata(&self, topics: Option<&[&str]>) -> MetadataResponse {
        let request = &metadata_request(topics);
        eventually("metadata", || async {
            self.call_any(7, request).await.filter(|view| !view.brokers.is_empty())
        })
        .await
    }

    async fn metadata_from(
        &self,
        broker: i32,
        topics: Option<&[&str]>,
    ) -> Option<MetadataResponse> {
        self.call(broker, 7, &metadata_request(topics)).await
    }

    /// Asks every broker at once, so that a frozen one delays nothing.
    async fn call_any<R: Request>(&self, version: i16, request: &R) -> Option<R::Response> {
        let calls = (1..=self.0.seeds().len() as i32).map(|broker| {
            Box::pin(async move { self.call(broker, version, request).await.ok_or(()) })
        });
        futures_util::future::select_ok(calls).await.ok().map(|(answer, _)| answer)
    }

    /// Writes a record to partition 0 on broker 1, in a transaction that no coordinator knows. The
    /// broker must be one that does not verify transactions.
    pub async fn leave_a_transaction_hanging(&self, topic: &str, producer_id: i64) {
        let (mut writer, mut body) = (BatchWriter::default(), Vec::new());
        writer.append(&mut body, &NewRecord::new(1000, None, Some(b"99"), [].into_iter()));
        let header = BatchHeader {
            producer_id,
            producer_epoch: 3,
            base_sequence: 0,
            ..writer.header(Attributes(Attributes::TRANSACTIONAL))
        };
        let data = PartitionProduceData::default()
            .with_records(Some([&header.encode(&body)[..], &body].concat().into()));
        let request = ProduceRequest::default()
            .with_transactional_id(Some(text("unknown")))
            .with_acks(-1)
            .with_timeout_ms(10_000)
            .with_topic_data(vec![
                TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]),
            ]);
        let response = self.call(1, 8, &request).await.unwrap();
        assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
    }

    /// Sends one request to one broker.
    pub async fn call<R: Request>(
        &self,
        broker: i32,
        version: i16,
        request: &R,
    ) -> Option<R::Response> {
        let (seed, dialer) =
            (self.0.seeds().get(usize::try_from(broker - 1).ok()?)?.clone(), self.0.dialer());
        let exchange = async {
            let mut socket = open(&*dialer, &seed).await.ok()?;
            let head = RequestHead { version, correlation_id: 1, client_id: "probe" };
            socket.write_all(&frame::encode_request(head, request).unwrap()).await.ok()?;
            let answer = read_frame(&mut socket).await.ok()?.slice(4..);
            Some(
                guard::decode(frame::response_body::<R>(answer, version).unwrap(), version)
                    .unwrap(),
            )
        };
        tokio::time::timeout(Duration::from_secs(5), exchange).await.ok()?
    }
}

fn leader_in(view: &MetadataResponse, partition: i32) -> Option<i32> {
    let found = view.topics[0].partitions.iter().find(|found| found.partition_index == partition);
    Some(found?.leader_id.0).filter(|leader| *leader >= 0)
}

fn metadata_request(topics: Option<&[&str]>) -> MetadataRequest {
    let named = |names: &[&str]| {
        names
            .iter()
            .map(|name| MetadataRequestTopic::default().with_name(Some(text(name))))
            .collect()
    };
    MetadataRequest::default().with_topics(topics.map(named)).with_allow_auto_topic_creation(false)
}

fn unpack(partition: i32, batch: &RawBatch<'_>, records: &mut Vec<Logged>) {
    batch.verify().unwrap();
    if batch.header.attributes.has(Attributes::CONTROL) || batch.header.count == 0 {
        return;
    }
    let (codec, mut body) = (batch.header.attributes.codec().unwrap(), batch.body().to_vec());
    if let Some(codec) = codec {
        Contexts::default().decompress(codec, batch.body(), &mut body, 1 << 30).unwrap();
    }
    records.extend(RecordLayout::all(&body).map(|record| Logged {
        partition,
        offset: batch.header.base_offset + i64::from(record.offset_delta),
        key: record.key(&body).map(<[u8]>::to_vec),
        value: record.value(&body).map(<[u8]>::to_vec),
        codec,
    }));
}
