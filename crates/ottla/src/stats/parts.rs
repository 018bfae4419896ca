//! The parts of a snapshot that concern one broker, one topic or one partition.

use std::collections::BTreeMap;
use std::time::Duration;

use super::distribution::Distribution;

/// All of a client's connections to one address. Counts run from the first of them, and leave out
/// what TLS and SASL exchange.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct BrokerMetrics {
    /// The id of the broker that advertises the address now. A bootstrap server may have none.
    pub id: Option<i32>,
    /// Requests that were queued on a connection, by Kafka's name for the request.
    pub requests: BTreeMap<String, u64>,
    /// Their bytes.
    pub bytes_sent: u64,
    /// The bytes of responses.
    pub bytes_received: u64,
    /// The microseconds from each request to its response, a fetch's wait included. Its count is the
    /// number of responses.
    pub request_micros: Distribution,
    /// Requests that are not complete now.
    pub requests_in_flight: u64,
    /// Requests whose connection closed before they were complete.
    pub requests_lost: u64,
    /// Connections that were closed because a request timed out.
    pub timeouts: u64,
    /// Connections that were made, whether or not their login succeeded.
    pub connections: u64,
    /// Those of them that have closed.
    pub disconnects: u64,
    /// How long the broker has throttled them.
    pub throttled: Duration,
}

/// A topic that one of the client's producers has written to, or that one of its consumers reads.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TopicMetrics {
    /// Records that producers hold now until the topic's partitions are known.
    pub records_unassigned: u64,
    /// The partitions that are in use, by index.
    pub partitions: BTreeMap<i32, PartitionMetrics>,
}

/// One partition. A producer's counts last as long as the producer, and a consumer's as long as the
/// partition stays assigned to it. Where several use the partition, counts are their sum and
/// positions their lowest.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PartitionMetrics {
    /// The id of its leader, if the client knows of one.
    pub leader: Option<i32>,
    /// Records that were confirmed.
    pub records_written: u64,
    /// The batches that they were in.
    pub batches_written: u64,
    /// The bytes of those on the wire.
    pub bytes_written: u64,
    /// Records that were accepted and then failed.
    pub records_failed: u64,
    /// Records that are buffered or in flight now.
    pub records_unconfirmed: u64,
    /// Records that were fetched and decoded.
    pub records_read: u64,
    /// The bytes of batches that were fetched, as they were on the wire.
    pub bytes_read: u64,
    /// The next offset that a consumer will deliver.
    pub position: Option<i64>,
    /// Its last commit, by a consumer that has a group or an offset store.
    pub committed: Option<i64>,
    /// The first offset that the consumer could not read, when last seen. Under read_committed an
    /// open transaction keeps it below the high watermark.
    pub readable_end: Option<i64>,
    /// The first offset in the log, in the last fetch.
    pub log_start: Option<i64>,
    /// The high watermark in the last fetch.
    pub high_watermark: Option<i64>,
}
