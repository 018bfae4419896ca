//! Dialogues between the core and its brokers. Topic "t" has one partition, led by broker 1.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_wire::ResponseError::{self, *};
use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord};

use super::{Action, Event, Network, ShareConnection, ShareCore};
use crate::cluster::{Broker, RefreshReason, Snapshot};
use crate::error::{Error, ErrorKind};
use crate::group::RequestId;
use crate::net::LinkEstimate;
use crate::rpc::consumer_group_heartbeat::Response;
use crate::rpc::share_acknowledge::{self, AcknowledgeType};
use crate::rpc::share_fetch::{
    self, AcquiredRange, PartitionRecords, PartitionResponse, TopicIdPartition,
};
use crate::runtime::Runtime;
use crate::share::buffer::{ShareBuffer, unpack};
use crate::share::settings::ShareSettings;
use crate::types::NodeId;

const LEADER: NodeId = NodeId(1);
const LINGER: Duration = Duration::from_millis(150);
const LOCK: Duration = Duration::from_secs(30);
const NOTHING: [&str; 0] = [];

#[derive(Default)]
struct FakeNetwork {
    is_connected: Cell<bool>,
}

impl Network for FakeNetwork {
    fn check(&self, _: &Broker, now: Instant) -> (Option<RefreshReason>, Instant) {
        (None, now + LOCK)
    }

    fn connection(&self, _: NodeId) -> Option<ShareConnection> {
        self.is_connected.get().then(|| ShareConnection {
            link: LinkEstimate::default(),
            throttled_until: None,
            can_renew: true,
        })
    }
}

struct Dialogue {
    core: ShareCore,
    buffer: Arc<ShareBuffer>,
    network: FakeNetwork,
    /// How far the core's time is ahead of the clock by which acknowledgements are given.
    ahead: Duration,
    heartbeat: Option<RequestId>,
}

fn cluster(leader: i32) -> Arc<Snapshot> {
    Arc::new(Snapshot::for_test(&[("t", &[Some(leader)])]))
}

fn partition() -> TopicIdPartition {
    TopicIdPartition { topic_id: cluster(1).topics["t"].id.unwrap(), partition: 0 }
}

fn record_batch(offsets: RangeInclusive<i64>) -> Bytes {
    let mut writer = BatchWriter::default();
    let mut body = Vec::new();
    for _ in offsets.clone() {
        writer.append(&mut body, &NewRecord::new(0, None, Some(b"value"), [].into_iter()));
    }
    let header = BatchHeader { base_offset: *offsets.start(), ..writer.header(Attributes(0)) };
    [&header.encode(&body)[..], &body].concat().into()
}

impl Dialogue {
    fn joined() -> Self {
        let buffer = Arc::new(ShareBuffer::default());
        let topics = ["t".into()].into();
        let core = ShareCore::new(
            buffer.clone(),
            ShareSettings::default(),
            Runtime::for_test(),
            "g".into(),
            "m".to_owned(),
            topics,
        );
        let mut dialogue = Self {
            core,
            buffer,
            network: FakeNetwork::default(),
            ahead: Duration::ZERO,
            heartbeat: None,
        };
        assert_eq!(dialogue.hears(Event::Metadata(cluster(1))), ["Heartbeat epoch 0"]);
        assert_eq!(dialogue.heartbeat_accepted(1), NOTHING);
        dialogue
    }

    /// It has acquired offsets 0 to 2, and the application has received none.
    fn holding_records() -> Self {
        let mut dialogue = Self::joined();
        assert!(!dialogue.process(AcknowledgeType::Accept));
        assert_eq!(dialogue.says(), ["Connect to 1"]);
        dialogue.network.is_connected.set(true);
        assert_eq!(dialogue.hears(Event::Connected(LEADER, Ok(()))), ["ShareFetch epoch 0"]);
        let acquired = vec![AcquiredRange { first_offset: 0, last_offset: 2, delivery_count: 1 }];
        let result = Ok(PartitionRecords { batches: record_batch(0..=2), acquired });
        let response = share_fetch::Response {
            lock_duration: LOCK,
            partitions: vec![PartitionResponse { id: partition(), result }],
        };
        assert_eq!(dialogue.hears(Event::Fetched(LEADER, Ok(response))), NOTHING);
        dialogue
    }

    fn now(&self) -> Instant {
        Instant::now() + self.ahead
    }

    /// Receives a record and acknowledges it. If there is none, the receive is left waiting.
    fn process(&self, kind: AcknowledgeType) -> bool {
        let Some(next) = self.buffer.change(|state| state.take_next(self.now())) else {
            return false;
        };
        let (acquisition, record) = next.unwrap();
        acquisition.acknowledge(record.view(&acquisition.decoded_batches).offset(), kind);
        true
    }

    fn heartbeat_accepted(&mut self, member_epoch: i32) -> Vec<String> {
        let assignment = Some([(partition().topic_id, [0].into())].into());
        let result =
            Ok(Response { member_epoch, heartbeat_interval: Duration::from_secs(5), assignment });
        let request_id = self.heartbeat.take().unwrap();
        self.hears(Event::Heartbeat { request_id, result, is_topic_denied: false })
    }

    fn acknowledged(&mut self, error: Option<ResponseError>) -> Vec<String> {
        let error =
            error.map(|error| Error::from(share_acknowledge::check(error.code()).unwrap_err()));
        let errors = error.map(|error| (partition(), error)).into_iter().collect();
        let response = share_acknowledge::Response { errors, lock_duration: None };
        self.hears(Event::Acknowledged(LEADER, Ok(response)))
    }

    fn hears(&mut self, event: Event) -> Vec<String> {
        self.step(Some(event))
    }

    fn says(&mut self) -> Vec<String> {
        self.step(None)
    }

    /// Heartbeats, which keep their own time, are left out.
    fn says_after(&mut self, time: Duration) -> Vec<String> {
        self.ahead += time;
        let mut said = self.says();
        said.retain(|line| !line.starts_with("Heartbeat"));
        said
    }

    fn step(&mut self, event: Option<Event>) -> Vec<String> {
        self.core.on_event(self.now(), &self.network, event);
        let mut said = Vec::new();
        while let Some(action) = self.core.next_action() {
            match action {
                Action::RefreshMissingTopics => {}
                Action::Heartbeat(heartbeat) => {
                    self.heartbeat = Some(heartbeat.request_id);
                    said.push(format!("Heartbeat epoch {}", heartbeat.identity.epoch));
                }
                Action::Connect(broker) => said.push(format!("Connect to {}", broker.id)),
                Action::Fetch(_, params) => {
                    said.push(format!("ShareFetch epoch {}", params.session_epoch))
                }
                Action::Unpack(node, partitions) => {
                    let codecs = &Runtime::for_test().codecs;
                    let unpacked = partitions
                        .into_iter()
                        .map(|records| unpack(records, codecs, 1000, &mut 1000));
                    said.extend(self.hears(Event::Unpacked(node, Ok(unpacked.collect()))));
                }
                Action::Acknowledge(_, params) => {
                    let mut line = format!("ShareAcknowledge epoch {}", params.session_epoch);
                    for batch in params.acknowledgements.values().flatten() {
                        line += &format!(
                            " {:?} {}-{}",
                            batch.kind, batch.first_offset, batch.last_offset
                        );
                    }
                    said.push(line);
                }
                Action::HangUp(_) => {
                    self.network.is_connected.set(false);
                    said.push("hang up".to_owned());
                }
                other => said.push(format!("{other:?}")),
            }
        }
        said
    }
}

#[test]
fn acknowledgements_gather_while_records_are_left_and_go_before_the_next_fetch() {
    let mut dialogue = Dialogue::holding_records();
    dialogue.process(AcknowledgeType::Accept);
    dialogue.process(AcknowledgeType::Accept);
    assert_eq!(dialogue.says_after(LINGER), ["ShareAcknowledge epoch 1 Accept 0-1"]);
    assert_eq!(dialogue.acknowledged(None), NOTHING);

    dialogue.process(AcknowledgeType::Reject);
    assert!(!dialogue.process(AcknowledgeType::Accept));
    assert_eq!(dialogue.says(), ["ShareAcknowledge epoch 2 Reject 2-2"]);
    assert_eq!(dialogue.acknowledged(None), ["ShareFetch epoch 3"]);
}

#[test]
fn an_acknowledgement_is_retried_until_its_lock_ends() {
    let mut dialogue = Dialogue::holding_records();
    dialogue.process(AcknowledgeType::Accept);
    dialogue.says_after(LINGER);
    dialogue.acknowledged(Some(CoordinatorNotAvailable));
    assert_eq!(
        dialogue.says_after(Duration::from_secs(1)),
        ["ShareAcknowledge epoch 2 Accept 0-0"]
    );
    assert!(dialogue.buffer.take_result().is_ok());

    dialogue.ahead += LOCK;
    dialogue.acknowledged(Some(CoordinatorNotAvailable));
    assert_eq!(dialogue.says_after(Duration::from_secs(1)), NOTHING);
    assert!(dialogue.buffer.take_result().is_err());
}

#[test]
fn a_lost_connection_ends_the_session_with_its_records_and_acknowledgements() {
    let mut dialogue = Dialogue::holding_records();
    dialogue.process(AcknowledgeType::Accept);
    dialogue.says_after(LINGER);
    let lost = Error::new(ErrorKind::Connection, "lost");
    assert_eq!(dialogue.hears(Event::Acknowledged(LEADER, Err(lost))), ["hang up"]);
    assert!(dialogue.buffer.take_result().is_err());
    assert!(!dialogue.process(AcknowledgeType::Accept));
    assert_eq!(dialogue.says(), ["Connect to 1"]);
}

#[test]
fn records_of_a_former_leader_are_not_delivered() {
    let mut dialogue = Dialogue::holding_records();
    dialogue.hears(Event::Metadata(cluster(2)));
    dialogue.network.is_connected.set(false);
    assert!(!dialogue.process(AcknowledgeType::Accept));
    assert_eq!(dialogue.says(), ["Connect to 2"]);
}

#[test]
fn closing_acknowledges_then_closes_the_session_and_then_leaves() {
    let mut dialogue = Dialogue::holding_records();
    dialogue.process(AcknowledgeType::Accept);
    dialogue.buffer.request_close();
    assert_eq!(dialogue.says(), ["ShareAcknowledge epoch 1 Accept 0-0"]);
    assert_eq!(dialogue.acknowledged(None), ["ShareAcknowledge epoch -1"]);
    assert_eq!(dialogue.acknowledged(None), ["Heartbeat epoch -1"]);
    assert_eq!(dialogue.heartbeat_accepted(-1), ["Finish"]);
    assert!(dialogue.buffer.take_result().is_ok());
}
