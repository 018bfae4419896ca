//! Holds the testkit to what Kafka does: rejections, compaction, retention and quotas. These use
//! bare requests, so that only the brokers are on trial.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use ottla::{Compression, Record, Socket};
use ottla_testkit::{Cluster, Link};
use ottla_wire::api::Request;
use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord, RawBatch};
use ottla_wire::frame::{self, RequestHead};
use ottla_wire::messages::produce_response::PartitionProduceResponse;
use ottla_wire::messages::*;
use ottla_wire::{Encodable, ResponseError, guard, text};
use protocol_tests::{Context, Embedded, eventually, open, scenarios, simulate};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};

scenarios! {
    shared a_link_paces_one_client;
    shared a_compacted_topic_rejects_records_without_a_key;
    shared timestamps_out_of_range_are_rejected since "3.6";
    shared compaction_leaves_gaps_and_the_last_batch_of_a_producer;
    shared compaction_removes_tombstones_and_aborted_records;
    shared retention_deletes_whole_segments;
    shared a_produce_quota_responds_at_once_and_mutes_the_connection since "2.6";
    shared a_fetch_quota_withholds_the_records since "2.6";
    shared a_request_quota_throttles_for_a_second_at_most since "2.6";
}

protocol_tests::kafka_scenarios! {
    brief_offsets offsets_expire_by_the_rules_of_their_group since "4.0";
}

const SECOND: Duration = Duration::from_secs(1);
const HOUR_MS: i64 = 3_600_000;
const COMPACTED: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("min.cleanable.dirty.ratio", "0"),
    ("segment.ms", "1000"),
    // Kafka 2.1 counts this back from the newest clean segment, into which it merges the older ones.
    ("delete.retention.ms", "0"),
];

/// One connection, under a client id of its own.
struct Connection {
    socket: Box<dyn Socket>,
    client_id: String,
    topic: String,
}

impl Connection {
    async fn to_leader(cx: &Context, topic: &str) -> Self {
        let address = &cx.seeds()[cx.probe.leader(topic, 0).await as usize - 1];
        let socket = open(&*cx.dialer(), address).await.unwrap();
        Self { socket, client_id: cx.name(), topic: topic.to_owned() }
    }

    async fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let head = RequestHead { version, correlation_id: 1, client_id: &self.client_id };
        self.socket.write_all(&frame::encode_request(head, request).unwrap()).await.unwrap();
        let mut response = vec![0; self.socket.read_u32().await.unwrap() as usize];
        self.socket.read_exact(&mut response).await.unwrap();
        guard::decode(frame::response_body::<R>(response.into(), version).unwrap(), version)
            .unwrap()
    }

    async fn newest_produce(&mut self) -> i16 {
        let offered = self.call(0, &ApiVersionsRequest::default()).await.api_keys;
        offered.iter().find(|api| api.api_key == ApiKey::Produce as i16).unwrap().max_version
    }

    async fn produce(&mut self, version: i16, batch: Bytes) -> ProduceResponse {
        let data = produce_request::PartitionProduceData::default().with_records(Some(batch));
        let topic = produce_request::TopicProduceData::default()
            .with_name(text(&self.topic))
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000);
        self.call(version, &request.with_topic_data(vec![topic])).await
    }

    async fn write(&mut self, batch: Bytes) {
        assert_eq!(outcome(self.produce(7, batch).await).error_code, 0);
    }

    async fn fetch(&mut self, offset: i64, max_bytes: i32) -> FetchResponse {
        let partition = fetch_request::FetchPartition::default()
            .with_fetch_offset(offset)
            .with_partition_max_bytes(max_bytes);
        let topic = fetch_request::FetchTopic::default()
            .with_topic(text(&self.topic))
            .with_partitions(vec![partition]);
        self.call(10, &FetchRequest::default().with_topics(vec![topic])).await
    }

    /// The header of every batch. A broker sends no more than one segment at a time.
    async fn batches(&mut self) -> Vec<BatchHeader> {
        let mut headers: Vec<BatchHeader> = Vec::new();
        loop {
            let offset = headers.last().map_or(0, BatchHeader::next_offset);
            let data = self.fetch(offset, 1 << 20).await.responses.remove(0).partitions.remove(0);
            assert_eq!((data.error_code, data.log_start_offset), (0, 0));
            let mut log = data.records.as_deref().unwrap_or_default();
            if log.is_empty() {
                return headers;
            }
            while let Some(batch) = RawBatch::split_off(&mut log).unwrap() {
                batch.verify().unwrap();
                headers.push(batch.header);
            }
        }
    }

    async fn set_quota(&mut self, name: &str, limit: f64) {
        use alter_client_quotas_request::{EntityData, EntryData, OpData};
        let entity = EntityData::default()
            .with_entity_type(text("client-id"))
            .with_entity_name(Some(text(&self.client_id)));
        let change = OpData::default().with_key(text(name)).with_value(limit);
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![change]);
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        assert_eq!(self.call(0, &request).await.entries[0].error_code, 0);
        // No request shows when a broker has begun to enforce it, without using some of it up.
        sleep(3 * SECOND).await;
    }
}

fn outcome(mut response: ProduceResponse) -> PartitionProduceResponse {
    response.responses.remove(0).partition_responses.remove(0)
}

fn culprits(outcome: &PartitionProduceResponse) -> Vec<i32> {
    outcome.record_errors.iter().map(|error| error.batch_index).collect()
}

/// The time by the brokers' clocks, give or take the length of a scenario.
fn now_ms(cx: &Context) -> i64 {
    let time = if cx.is_simulated() { Embedded::start_time() } else { SystemTime::now() };
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// A batch of records, each given as a timestamp, a key and a value. An empty key or value is null.
fn encode(producer_id: i64, records: &[(i64, &str, &str)]) -> Bytes {
    let mut writer = BatchWriter::default();
    let mut body = Vec::new();
    for &(timestamp, key, value) in records {
        let [key, value] = [key, value].map(|text| Some(text.as_bytes()).filter(|b| !b.is_empty()));
        writer.append(&mut body, &NewRecord::new(timestamp, key, value, std::iter::empty()));
    }
    let mut header = writer.header(Attributes::default());
    if producer_id >= 0 {
        header = BatchHeader { producer_id, producer_epoch: 0, base_sequence: 0, ..header };
    }
    [&header.encode(&body)[..], &body].concat().into()
}

fn plain(timestamp: i64, keys: &[&str]) -> Bytes {
    encode(-1, &Vec::from_iter(keys.iter().map(|key| (timestamp, *key, "value"))))
}

fn large(cx: &Context, len: usize) -> Bytes {
    encode(-1, &[(now_ms(cx), "key", &"x".repeat(len))])
}

async fn a_link_paces_one_client(cx: &Context) {
    let topic = cx.topic(1).await;
    let (client, tap) = cx.tapped_over(&Link::new(100_000, SECOND / 25));
    let producer = client.build().unwrap().producer().compression(Compression::None);
    let producer = producer.build().unwrap();
    let start = Instant::now();
    producer.send(Record::new(&topic).value(vec![0; 100_000])).await.unwrap().await.unwrap();
    assert!(start.elapsed() >= SECOND);
    let traffic = tap.traffic(ApiKey::Produce);
    assert_eq!(traffic.request_bytes / 100_000, traffic.requests);
    assert!(tap.total_traffic().response_bytes > traffic.response_bytes);
    assert!(tap.open_connections() > 0);
    drop(producer);
    eventually("connections to close", || async { (tap.open_connections() == 0).then_some(()) })
        .await;
}

#[test]
fn the_testkit_rejects_and_compacts_as_the_release_that_it_poses_as() {
    for release in [ottla_testkit::Release::Kafka2_1, ottla_testkit::Release::Kafka2_8] {
        simulate(async {
            let cluster = Embedded::start(Cluster::builder().pose_as(release)).await;
            let cx = cluster.context();
            a_compacted_topic_rejects_records_without_a_key(&cx).await;
            compaction_removes_tombstones_and_aborted_records(&cx).await;
        });
    }
}

async fn a_compacted_topic_rejects_records_without_a_key(cx: &Context) {
    let topic = cx.topic_with(1, COMPACTED).await;
    let mut leader = Connection::to_leader(cx, &topic).await;
    let version = leader.newest_produce().await.min(8);
    let refused = outcome(leader.produce(version, plain(now_ms(cx), &["a", "", "b", ""])).await);
    if version == 8 {
        assert_eq!(refused.error_code, ResponseError::InvalidRecord.code());
        assert_eq!(culprits(&refused), [1, 3]);
        let reason = refused.record_errors[0].batch_index_error_message.as_ref().unwrap();
        assert!(
            reason.starts_with("Compacted topic cannot accept message without key"),
            "{reason}"
        );
    } else {
        assert_eq!(refused.error_code, ResponseError::CorruptMessage.code());
    }
    assert_eq!(cx.probe.end(&topic, 0).await, 0);
}

async fn timestamps_out_of_range_are_rejected(cx: &Context) {
    let configs = [
        ("cleanup.policy", "compact"),
        ("message.timestamp.before.max.ms", "3600000"),
        ("message.timestamp.after.max.ms", "3600000"),
    ];
    let topic = cx.topic_with(1, &configs).await;
    let mut leader = Connection::to_leader(cx, &topic).await;
    let now = now_ms(cx);
    let records = [
        (now, "", "1"),
        (now - 2 * HOUR_MS, "a", "2"),
        (now, "b", "3"),
        (now + 2 * HOUR_MS, "c", "4"),
    ];
    let refused = outcome(leader.produce(8, encode(-1, &records)).await);
    assert_eq!(refused.error_code, ResponseError::InvalidTimestamp.code());
    assert_eq!(culprits(&refused), [0, 1, 3]);
    leader.write(plain(now - HOUR_MS / 2, &["a"])).await;
    assert_eq!(cx.probe.end(&topic, 0).await, 1);
}

async fn compaction_leaves_gaps_and_the_last_batch_of_a_producer(cx: &Context) {
    let topic = cx.topic_with(1, COMPACTED).await;
    let mut leader = Connection::to_leader(cx, &topic).await;
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let producer_id = eventually("a producer id", || async {
        let response = cx.probe.call(1, 1, &request).await?;
        (response.error_code == 0).then_some(response.producer_id.0)
    })
    .await;
    let now = now_ms(cx) - 60_000;
    leader.write(plain(now, &["a", "b"])).await;
    leader.write(encode(producer_id, &[(now, "a", "value")])).await;
    leader.write(plain(now, &["c", "a", "d", "b"])).await;
    leader.write(plain(now, &["c", "b"])).await;
    let epoch = leader.batches().await[0].leader_epoch;
    // This starts a new segment, which the cleaner does not look at. So the first `d` stays.
    leader.write(plain(now + 5000, &["d"])).await;

    let records = eventually("compaction", || async {
        Some(cx.probe.records(&topic).await).filter(|records| records.len() < 10)
    })
    .await;
    assert_eq!(Vec::from_iter(records.iter().map(|record| record.offset)), [4, 5, 7, 8, 9]);
    let batches = leader.batches().await;
    let spans = batches.iter().map(|batch| (batch.base_offset..batch.next_offset(), batch.count));
    assert_eq!(Vec::from_iter(spans), [(2..3, 0), (3..7, 2), (7..9, 2), (9..10, 1)]);
    assert_eq!((batches[0].producer_id, batches[0].base_sequence), (producer_id, 0));
    assert!(batches.iter().all(|batch| batch.leader_epoch == epoch));
}

async fn compaction_removes_tombstones_and_aborted_records(cx: &Context) {
    let topic = cx.topic_with(1, COMPACTED).await;
    let mut leader = Connection::to_leader(cx, &topic).await;
    let mut now = now_ms(cx);
    leader.write(plain(now, &["kept", "deleted"])).await;
    let producer = cx.client().producer().transactional_id(cx.name());
    let mut producer = producer.build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::new(&topic).key("kept").value("no")).await.unwrap().await.unwrap();
    transaction.abort().await.unwrap();
    eventually("the marker", || async { (cx.probe.end(&topic, 0).await == 4).then_some(()) }).await;
    leader.write(encode(-1, &[(now, "deleted", "")])).await;

    // The producer's last batch stays, though empty, and keeps its marker in the log. Under KIP-890
    // the marker has a newer epoch, and is the one that stays.
    let expected = match leader.newest_produce().await {
        12.. => vec![(0, 1), (3, 0)],
        _ => vec![(0, 1), (2, 0), (3, 1)],
    };
    let mut left = Vec::new();
    for _ in 0..120 {
        // Kafka's cleaner comes back only for a new segment.
        now += 2000;
        leader.write(plain(now, &["filler"])).await;
        sleep(SECOND / 2).await;
        let batches = leader.batches().await.into_iter().filter(|batch| batch.base_offset < 5);
        left = batches.map(|batch| (batch.base_offset, batch.count)).collect();
        if left == expected {
            break;
        }
    }
    assert_eq!(left, expected);
}

async fn retention_deletes_whole_segments(cx: &Context) {
    let now = now_ms(cx);
    let old = now - 4 * HOUR_MS;
    let mixed = encode(-1, &[(old, "a", "old"), (now, "a", "young")]);
    // An old record stays while its segment has a young one. The active segment is not spared.
    for (second_batch, start) in [(mixed, 1), (plain(old, &["a", "a"]), 3)] {
        let topic = cx.topic_with(1, &[("retention.ms", "3600000"), ("segment.ms", "60000")]).await;
        let mut leader = Connection::to_leader(cx, &topic).await;
        leader.write(plain(old, &["a"])).await;
        leader.write(second_batch).await;
        let code_at = async |offset| {
            let mut leader = Connection::to_leader(cx, &topic).await;
            leader.fetch(offset, 1000).await.responses[0].partitions[0].error_code
        };
        eventually("retention", || async {
            (code_at(start - 1).await == ResponseError::OffsetOutOfRange.code()).then_some(())
        })
        .await;
        let data = leader.fetch(start, 1000).await.responses.remove(0).partitions.remove(0);
        assert_eq!((data.error_code, data.log_start_offset, data.high_watermark), (0, start, 3));
    }
}

async fn a_produce_quota_responds_at_once_and_mutes_the_connection(cx: &Context) {
    let topic = cx.topic(1).await;
    let mut leader = Connection::to_leader(cx, &topic).await;
    leader.set_quota("producer_byte_rate", 10_000.0).await;
    assert_eq!(leader.produce(7, large(cx, 90_000)).await.throttle_time_ms, 0);

    // Fourteen seconds' worth in all, measured over ten to eleven.
    let start = Instant::now();
    let response = leader.produce(7, large(cx, 50_000)).await;
    assert!((3000..4100).contains(&response.throttle_time_ms), "{response:?}");
    let throttle = Duration::from_millis(response.throttle_time_ms as u64);
    assert!(start.elapsed() < throttle);
    assert_eq!(outcome(response).error_code, 0);
    leader.call(1, &ApiVersionsRequest::default()).await;
    assert!(start.elapsed() >= throttle);
}

async fn a_fetch_quota_withholds_the_records(cx: &Context) {
    let topic = cx.topic(1).await;
    let mut leader = Connection::to_leader(cx, &topic).await;
    leader.write(large(cx, 65_000)).await;
    leader.set_quota("consumer_byte_rate", 10_000.0).await;
    let served = leader.fetch(0, 1 << 20).await;
    assert_eq!((served.throttle_time_ms, served.responses.len()), (0, 1));

    let withheld = leader.fetch(0, 1 << 20).await;
    assert!((2000..3100).contains(&withheld.throttle_time_ms), "{}", withheld.throttle_time_ms);
    assert_eq!((withheld.error_code, withheld.responses.len()), (0, 0));
    // What was withheld has not been counted, so there is room for a small response.
    assert_eq!(leader.fetch(1, 1 << 20).await.throttle_time_ms, 0);
}

async fn a_request_quota_throttles_for_a_second_at_most(cx: &Context) {
    let topic = cx.topic(1).await;
    let mut leader = Connection::to_leader(cx, &topic).await;
    leader.set_quota("request_percentage", 0.000_001).await;
    let request = MetadataRequest::default();
    assert_eq!(leader.call(7, &request).await.throttle_time_ms, 1000);
}

#[test]
fn offsets_expire_on_the_testkit_as_on_kafka() {
    simulate(async {
        let cluster = Embedded::start(Cluster::builder().offsets_retention(60 * SECOND)).await;
        offsets_expire_by_the_rules_of_their_group(&cluster.context()).await;
    });
}

async fn offsets_expire_by_the_rules_of_their_group(cx: &Context) {
    let topic = &cx.topic(2).await;
    let [simple, live, classic, modern] = &[(); 4].map(|()| cx.name());
    let member = join_classic(cx, live, topic).await;
    commit(cx, live, (&member, 1), topic, 0).await;
    let member = join_classic(cx, classic, topic).await;
    // Kafka deletes an empty group that has no offsets, and a later commit would make a simple one.
    commit(cx, classic, (&member, 1), topic, 0).await;
    let leave =
        LeaveGroupRequest::default().with_group_id(text(classic)).with_member_id(text(&member));
    assert_eq!(ask_coordinator(cx, classic, 1, &leave).await.error_code, 0);
    for epoch in [0, -1] {
        let heartbeat = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(modern))
            .with_member_id(text("member"))
            .with_member_epoch(epoch)
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(Some(vec![text(topic)]))
            .with_topic_partitions(Some(Vec::new()));
        assert_eq!(ask_coordinator(cx, modern, 1, &heartbeat).await.error_code, 0);
    }
    for group in [simple, classic, modern] {
        commit(cx, group, ("", -1), topic, 0).await;
    }
    sleep(30 * SECOND).await;
    for group in [simple, classic, modern] {
        assert!(cx.probe.committed(group, topic, 0).await.is_some());
        commit(cx, group, ("", -1), topic, 1).await;
    }

    for group in [simple, classic, modern] {
        eventually("an offset to expire", || async {
            sleep(SECOND).await;
            cx.probe.committed(group, topic, 0).await.is_none().then_some(())
        })
        .await;
        let later = cx.probe.committed(group, topic, 1).await;
        assert_eq!(later.is_none(), group == classic, "in {group}");
    }
    assert!(cx.probe.committed(live, topic, 0).await.is_some());
}

async fn ask_coordinator<R: Request>(
    cx: &Context,
    group: &str,
    version: i16,
    request: &R,
) -> R::Response {
    let coordinator = cx.probe.coordinator(group).await;
    eventually("a group to load", || async {
        cx.probe.coordinates(coordinator, group).await.then_some(())
    })
    .await;
    cx.probe.call(coordinator, version, request).await.unwrap()
}

/// Becomes the only member, in generation 1, for five minutes. Gives the member's id.
async fn join_classic(cx: &Context, group: &str, topic: &str) -> String {
    let mut subscription = vec![0, 0];
    let topics = ConsumerProtocolSubscription::default().with_topics(vec![text(topic)]);
    topics.encode(&mut subscription, 0).unwrap();
    let protocol = join_group_request::JoinGroupRequestProtocol::default()
        .with_name(text("range"))
        .with_metadata(subscription.into());
    let join = JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_session_timeout_ms(300_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol]);
    let member = ask_coordinator(cx, group, 3, &join).await.member_id;
    let sync = SyncGroupRequest::default()
        .with_group_id(text(group))
        .with_generation_id(1)
        .with_member_id(member.clone());
    assert_eq!(ask_coordinator(cx, group, 2, &sync).await.error_code, 0);
    member.to_string()
}

async fn commit(
    cx: &Context,
    group: &str,
    (member, generation): (&str, i32),
    topic: &str,
    partition: i32,
) {
    use offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
    let offset = OffsetCommitRequestPartition::default().with_partition_index(partition);
    let topic =
        OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![offset]);
    let request = OffsetCommitRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member))
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![topic]);
    assert_eq!(ask_coordinator(cx, group, 6, &request).await.topics[0].partitions[0].error_code, 0);
}
