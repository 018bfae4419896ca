//! An in-process cluster for tests, on `ottla-testkit`.
//!
//! Make one with [`MockCluster::new`], and give its address to clients. Or set
//! `test.mock.num.brokers`, and that client starts one of its own in place of `bootstrap.servers`.

use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ottla_testkit::{Api, Cluster, Effect, Fault};

use crate::client::{Client, ClientContext, DEFAULT_MOCK_PARTITIONS, start_mock_cluster};
use crate::error::{IsError, KafkaError, KafkaResult, RDKafkaErrorCode, check_no_nul};
use crate::producer::DefaultProducerContext;
use crate::types::{RDKafkaApiKey, RDKafkaRespErr};

/// The broker id that stands for all of them.
const ALL_BROKERS: i32 = -1;
/// Keeps a slip in a test from taking all the memory there is.
const MAX_PARTITIONS: usize = 100_000;

/// Brokers on loopback, whose ids count from 1. They hold everything in memory.
///
/// They serve producers, transactions, consumer groups and most admin calls. A topic that a producer
/// asks for is created with four partitions. Every broker holds every partition.
///
/// ```
/// use ottla_rdkafka::mocking::MockCluster;
/// use ottla_rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
///
/// let cluster = MockCluster::new(3)?;
/// cluster.create_topic("orders", 6, 3)?;
/// let error = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION;
/// cluster.request_errors(RDKafkaApiKey::Produce, &[error]);
///
/// let mut config = ottla_rdkafka::ClientConfig::new();
/// config.set("bootstrap.servers", cluster.bootstrap_servers());
/// # Ok::<(), ottla_rdkafka::error::KafkaError>(())
/// ```
pub struct MockCluster<'c, C: ClientContext> {
    cluster: Arc<Cluster>,
    client: PhantomData<&'c Client<C>>,
}

/// Something that has a coordinator.
pub enum MockCoordinator {
    /// A transactional id.
    Transaction(String),
    /// A group.
    Group(String),
}

impl<C: ClientContext> Client<C> {
    /// The cluster that this client has started because `test.mock.num.brokers` is set.
    pub fn mock_cluster(&self) -> Option<MockCluster<'_, C>> {
        Some(MockCluster { cluster: self.own_mock_cluster()?.clone(), client: PhantomData })
    }
}

impl MockCluster<'static, DefaultProducerContext> {
    /// Starts so many brokers. They stop when this is dropped.
    pub fn new(broker_count: i32) -> KafkaResult<Self> {
        let brokers = u16::try_from(broker_count).or(refuse(RDKafkaErrorCode::Fail))?;
        let cluster =
            start_mock_cluster(brokers, Duration::ZERO).or(refuse(RDKafkaErrorCode::Fail))?;
        Ok(Self { cluster: Arc::new(cluster), client: PhantomData })
    }
}

impl<C: ClientContext> MockCluster<'_, C> {
    /// The value for `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        self.cluster.bootstrap().join(",")
    }

    /// Fails the next requests of one kind, one with each of these errors, at whichever brokers they
    /// arrive. `RD_KAFKA_RESP_ERR__TRANSPORT` closes the connection, and `NO_ERROR` lets one through.
    pub fn request_errors(&self, api_key: RDKafkaApiKey, errors: &[RDKafkaRespErr]) {
        let Some(api) = served_api(api_key) else { return };
        for &error in errors {
            let effect = match error {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT => Effect::Disconnect,
                _ => Effect::Error(error as i16),
            };
            self.cluster.inject(Fault::new(api, effect));
        }
    }

    /// Forgets the errors that are still waiting for requests of this kind.
    pub fn clear_request_errors(&self, api_key: RDKafkaApiKey) {
        if let Some(api) = served_api(api_key) {
            self.cluster.clear_faults_of(api);
        }
    }

    /// Has Metadata and AddPartitionsToTxn give this error for a topic, until it is set to `NO_ERROR`.
    /// The topic is created if need be.
    pub fn topic_error(&self, topic: &str, error: RDKafkaRespErr) -> KafkaResult<()> {
        check_no_nul(topic)?;
        if !self.has_topic(topic) {
            self.cluster.create_topic(topic, DEFAULT_MOCK_PARTITIONS);
        }
        self.cluster.set_topic_error(topic, error.is_error().then_some(error as i16));
        Ok(())
    }

    /// Creates a topic, which must not exist. Every broker holds it, whatever the replication factor.
    pub fn create_topic(
        &self,
        topic: &str,
        partition_count: i32,
        _replication_factor: i32,
    ) -> KafkaResult<()> {
        check_no_nul(topic)?;
        if self.has_topic(topic) {
            return refuse(RDKafkaErrorCode::TopicAlreadyExists);
        }
        let Ok(partitions @ 1..=MAX_PARTITIONS) = usize::try_from(partition_count) else {
            return refuse(RDKafkaErrorCode::InvalidPartitions);
        };
        self.cluster.create_topic(topic, partitions);
        Ok(())
    }

    /// Elects a partition's leader, or with `None` leaves it without one. A missing topic is created,
    /// with this as its last partition.
    pub fn partition_leader(
        &self,
        topic: &str,
        partition: i32,
        broker_id: Option<i32>,
    ) -> KafkaResult<()> {
        self.ensure_partition(topic, partition)?;
        match broker_id {
            None | Some(-1) => self.cluster.remove_leader(topic, partition),
            Some(id) => self.cluster.move_leader(topic, partition, self.broker(id)?),
        }
        Ok(())
    }

    /// Has a partition's leader send consumers to this broker, or with -1 no longer. A missing topic is
    /// created, with this as its last partition.
    pub fn partition_follower(
        &self,
        topic: &str,
        partition: i32,
        broker_id: i32,
    ) -> KafkaResult<()> {
        self.ensure_partition(topic, partition)?;
        let follower = if broker_id == -1 { None } else { Some(self.broker(broker_id)?) };
        self.cluster.set_read_replica(topic, partition, follower);
        Ok(())
    }

    /// A follower's watermarks are always its leader's, which is what `None` asks for. Any other value
    /// is refused with [`NotImplemented`](RDKafkaErrorCode::NotImplemented).
    pub fn follower_watermarks(
        &self,
        topic: &str,
        partition: i32,
        low_watermark: Option<i64>,
        high_watermark: Option<i64>,
    ) -> KafkaResult<()> {
        if low_watermark.is_some() || high_watermark.is_some() {
            return refuse(RDKafkaErrorCode::NotImplemented);
        }
        self.ensure_partition(topic, partition)
    }

    /// Closes a broker's connections, and each new one. It keeps what it leads. -1 is all brokers.
    pub fn broker_down(&self, broker_id: i32) -> KafkaResult<()> {
        for broker in self.brokers(broker_id)? {
            self.cluster.stop(broker);
        }
        Ok(())
    }

    /// Lets clients connect to a broker again. -1 is all brokers.
    pub fn broker_up(&self, broker_id: i32) -> KafkaResult<()> {
        for broker in self.brokers(broker_id)? {
            self.cluster.resume(broker);
        }
        Ok(())
    }

    /// Holds back each of a broker's responses for so long. -1 is all brokers.
    pub fn broker_round_trip_time(&self, broker_id: i32, delay: Duration) -> KafkaResult<()> {
        for broker in self.brokers(broker_id)? {
            self.cluster.set_latency(broker, delay);
        }
        Ok(())
    }

    /// Moves a broker to a rack. -1 is all brokers.
    pub fn broker_rack(&self, broker_id: i32, rack: &str) -> KafkaResult<()> {
        check_no_nul(rack)?;
        for broker in self.brokers(broker_id)? {
            self.cluster.set_rack(broker, rack);
        }
        Ok(())
    }

    /// Chooses the coordinator of a group or a transactional id. The broker must exist.
    pub fn coordinator(&self, coordinator: MockCoordinator, broker_id: i32) -> KafkaResult<()> {
        let broker = self.broker(broker_id)?;
        match coordinator {
            MockCoordinator::Group(id) => self.cluster.move_coordinator(&id, broker),
            MockCoordinator::Transaction(id) => {
                self.cluster.move_transaction_coordinator(&id, broker);
            }
        }
        Ok(())
    }

    /// Offers only these versions of an API to new connections, or with no `max_version`, none. An API
    /// that the cluster does not serve cannot be offered.
    pub fn apiversion(
        &self,
        api_key: RDKafkaApiKey,
        min_version: Option<i16>,
        max_version: Option<i16>,
    ) -> KafkaResult<()> {
        let versions = max_version.map(|max| min_version.unwrap_or(0)..=max);
        match (served_api(api_key), versions) {
            (Some(api), Some(versions)) => self.cluster.limit_versions(api, versions),
            (Some(api), None) => self.cluster.remove_api(api),
            (None, None) => {}
            (None, Some(_)) => return refuse(RDKafkaErrorCode::UnsupportedFeature),
        }
        Ok(())
    }

    fn has_topic(&self, topic: &str) -> bool {
        self.cluster.topics().iter().any(|name| name == topic)
    }

    fn ensure_partition(&self, topic: &str, partition: i32) -> KafkaResult<()> {
        check_no_nul(topic)?;
        match usize::try_from(partition) {
            Ok(index @ ..MAX_PARTITIONS) if !self.has_topic(topic) => {
                self.cluster.create_topic(topic, index + 1);
                Ok(())
            }
            Ok(index @ ..MAX_PARTITIONS) if index < self.cluster.partitions(topic) => Ok(()),
            _ => refuse(RDKafkaErrorCode::UnknownTopicOrPartition),
        }
    }

    fn all_brokers(&self) -> RangeInclusive<i32> {
        1..=self.cluster.bootstrap().len() as i32
    }

    /// The testkit panics on a broker that does not exist.
    fn broker(&self, id: i32) -> KafkaResult<i32> {
        if self.all_brokers().contains(&id) {
            Ok(id)
        } else {
            refuse(RDKafkaErrorCode::BrokerNotAvailable)
        }
    }

    fn brokers(&self, id: i32) -> KafkaResult<RangeInclusive<i32>> {
        if id == ALL_BROKERS { Ok(self.all_brokers()) } else { Ok(self.broker(id)?..=id) }
    }
}

fn refuse<T>(code: RDKafkaErrorCode) -> KafkaResult<T> {
    Err(KafkaError::MockCluster(code))
}

/// `None` for an API that the cluster does not offer, so that no client sends it.
fn served_api(key: RDKafkaApiKey) -> Option<Api> {
    macro_rules! same_names {
        ($($name:ident)*) => {
            match key {
                $(RDKafkaApiKey::$name => Some(Api::$name),)*
                RDKafkaApiKey::ApiVersion => Some(Api::ApiVersions),
                _ => None,
            }
        };
    }
    same_names! {
        Produce Fetch ListOffsets Metadata OffsetCommit OffsetFetch FindCoordinator JoinGroup
        Heartbeat LeaveGroup SyncGroup DescribeGroups ListGroups CreateTopics DeleteTopics
        DeleteRecords InitProducerId OffsetForLeaderEpoch AddPartitionsToTxn AddOffsetsToTxn EndTxn
        TxnOffsetCommit DescribeConfigs CreatePartitions DeleteGroups IncrementalAlterConfigs
        OffsetDelete
    }
}
