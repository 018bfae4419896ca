//! Dialogues between the core and its brokers. Topic "t" has two partitions, led by brokers 1 and 2.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use ottla_wire::ResponseError::{self, *};

use super::{Action, ConnectionId, Context, Network, Sender};
use crate::cluster::{Broker, RefreshReason, Snapshot};
use crate::error::{Error, ErrorKind, WriteOutcome};
use crate::net::{LinkEstimate, NoResponse};
use crate::producer::buffer::{Accumulator, Delivery};
use crate::producer::{ProducerSettings, Record};
use crate::rpc::init_producer_id::ProducerIdAndEpoch;
use crate::rpc::leader_hint::CurrentLeader;
use crate::rpc::produce::{self, Appended, PartitionError, PartitionResponse};
use crate::runtime::Runtime;
use crate::types::NodeId;

const SECOND: Duration = Duration::from_secs(1);
const LINGER: Duration = Duration::from_secs(2);
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);
const PRODUCER: ProducerIdAndEpoch = ProducerIdAndEpoch { id: 7, epoch: 0 };

#[derive(Default)]
struct FakeNetwork {
    silent: Option<NodeId>,
}

impl Network for FakeNetwork {
    fn problem(&self, broker: &Broker, _: Instant) -> Option<RefreshReason> {
        self.silent.filter(|node| *node == broker.id).map(RefreshReason::Silent)
    }

    fn client_error(&self) -> Option<Error> {
        None
    }

    fn is_open(&self, _: ConnectionId) -> bool {
        true
    }

    fn round_trip(&self, _: ConnectionId) -> Duration {
        Duration::ZERO
    }

    fn link(&self, _: ConnectionId) -> LinkEstimate {
        LinkEstimate::default()
    }

    fn is_silent(&self, connection: ConnectionId, _: Instant) -> bool {
        self.silent == Some(connection.node)
    }

    fn throttled_until(&self, _: ConnectionId) -> Option<Instant> {
        None
    }
}

struct Dialogue {
    sender: Sender,
    accumulator: Arc<Accumulator>,
    network: FakeNetwork,
    /// How far the core's time is ahead of the clock by which batches open.
    ahead: Duration,
}

impl Dialogue {
    fn with(settings: ProducerSettings) -> Self {
        let runtime = Runtime::for_test();
        let backoff = runtime.backoff();
        let accumulator = Arc::new(Accumulator::new(settings, DELIVERY_TIMEOUT, runtime));
        let sender = Sender::new(Instant::now(), accumulator.clone(), Arc::default(), backoff);
        Self { sender, accumulator, network: FakeNetwork::default(), ahead: Duration::ZERO }
    }

    /// A producer that has its metadata and its id, and has written one record to partition 0.
    fn started(linger: Duration) -> Self {
        let mut dialogue = Self::with(ProducerSettings { linger, ..ProducerSettings::default() });
        dialogue.send(0);
        dialogue.accumulator.flush().now_or_never();
        dialogue.says();
        dialogue.leaders(&[Some(1), Some(2)]);
        dialogue.event(|sender, cx| sender.on_producer_id(cx, Ok(PRODUCER)));
        assert_eq!(dialogue.says(), ["Produce to 1: t-0 epoch 0 sequence 0..1"]);
        dialogue.respond(1, appended(0));
        dialogue
    }

    fn send(&self, partition: i32) -> Delivery {
        let record = Record::new("t").partition(partition).value("v");
        self.accumulator.append(&record, None).unwrap().unwrap()
    }

    fn event<T>(&mut self, event: impl FnOnce(&mut Sender, Context<'_>) -> T) -> T {
        event(
            &mut self.sender,
            Context { now: Instant::now() + self.ahead, network: &self.network },
        )
    }

    fn leaders(&mut self, leaders: &[Option<i32>]) {
        let snapshot = Arc::new(Snapshot::for_test(&[("t", leaders)]));
        self.event(|sender, cx| sender.on_metadata(cx, &snapshot));
    }

    fn respond(&mut self, broker: i32, response: PartitionResponse) {
        self.event(|sender, cx| sender.on_response(cx, connection(broker), Ok(vec![response])));
    }

    fn lose_connection(&mut self, broker: i32) {
        let lost =
            NoResponse { error: Error::new(ErrorKind::Connection, "lost"), reached_socket: true };
        self.event(|sender, cx| sender.on_response(cx, connection(broker), Err(lost)));
    }

    fn says_after(&mut self, time: Duration) -> Vec<String> {
        self.ahead += time;
        self.says()
    }

    /// Does what the task would, running jobs in place, and gives all that was meant for the network.
    fn says(&mut self) -> Vec<String> {
        let mut said = Vec::new();
        loop {
            let mail = self.accumulator.mailbox.take();
            self.event(|sender, cx| {
                sender.on_mail(cx, mail);
                sender.on_tick(cx);
            });
            said.extend(self.event(requests));
            self.sender.start_compressing();
            let mut has_run_a_job = false;
            while let Some(action) = self.sender.next_action() {
                said.push(match action {
                    Action::Watch(topic) => format!("watch {topic}"),
                    Action::Unwatch(topic) => format!("unwatch {topic}"),
                    Action::RefreshMetadata(reason, _) => format!("Metadata: {reason:?}"),
                    Action::FollowHint(hint) => {
                        format!("follow the hint to {}", hint.leader.node.unwrap())
                    }
                    Action::Connect(id, _) => format!("connect to {}", id.node),
                    Action::HangUp(id) => format!("hang up on {}", id.node),
                    Action::InitProducerId { .. } => "InitProducerId".to_owned(),
                    Action::AddPartitionsToTxn { .. } => "AddPartitionsToTxn".to_owned(),
                    Action::Run(job) => {
                        let outputs = job.run(&self.accumulator);
                        self.event(|sender, cx| sender.on_job_done(cx, outputs));
                        has_run_a_job = true;
                        continue;
                    }
                });
            }
            if !has_run_a_job {
                said.dedup();
                return said;
            }
        }
    }
}

fn requests(sender: &mut Sender, cx: Context<'_>) -> Vec<String> {
    let mut requests = Vec::new();
    for id in sender.connections_with_work(cx) {
        while let Some(broker) = sender.broker_to_send_to(cx, id) {
            let batches = sender.drain(cx, id, &broker, &LinkEstimate::default());
            let batches: Vec<_> = (batches.iter())
                .map(|batch| {
                    let header = batch.header;
                    let sequences = header.base_sequence..header.base_sequence + header.count;
                    format!(
                        "{} epoch {} sequence {sequences:?}",
                        batch.partition, header.producer_epoch
                    )
                })
                .collect();
            if !batches.is_empty() {
                requests.push(format!("Produce to {}: {}", id.node, batches.join(", ")));
            }
        }
    }
    requests
}

fn connection(broker: i32) -> ConnectionId {
    ConnectionId { node: NodeId(broker), index: 0 }
}

fn appended(base_offset: i64) -> PartitionResponse {
    PartitionResponse::Appended(Appended {
        partition: 0,
        base_offset: Some(base_offset),
        append_time: None,
    })
}

fn refused(error: ResponseError, edit: impl FnOnce(&mut PartitionError)) -> PartitionResponse {
    let error = produce::check(error.code()).unwrap_err();
    let mut refused =
        PartitionError { error, message: None, invalid_records: [].into(), new_leader: None };
    edit(&mut refused);
    PartitionResponse::Refused(Box::new(refused))
}

fn offset(delivery: Delivery) -> i64 {
    delivery.now_or_never().unwrap().unwrap().offset().unwrap()
}

fn failure(delivery: Delivery) -> Error {
    delivery.now_or_never().unwrap().unwrap_err()
}

#[test]
fn a_first_record_waits_for_its_metadata_and_a_producer_id_at_the_same_time() {
    let mut producer = Dialogue::with(ProducerSettings::default());
    let delivery = producer.send(1);
    assert_eq!(producer.says(), ["watch t", "InitProducerId"]);
    producer.leaders(&[Some(1), Some(2)]);
    assert_eq!(producer.says_after(SECOND), ["connect to 2"]);
    producer.event(|sender, cx| sender.on_producer_id(cx, Ok(PRODUCER)));
    assert_eq!(producer.says(), ["Produce to 2: t-1 epoch 0 sequence 0..1"]);
    producer.respond(2, appended(40));
    assert_eq!(offset(delivery), 40);
}

#[test]
fn a_batch_lingers_until_its_time_is_up_or_a_flush() {
    let mut producer = Dialogue::started(LINGER);
    producer.send(0);
    producer.send(0);
    assert!(producer.says().is_empty());
    producer.accumulator.flush().now_or_never();
    assert_eq!(producer.says(), ["Produce to 1: t-0 epoch 0 sequence 1..3"]);
    producer.send(1);
    assert!(producer.says().is_empty());
    assert_eq!(producer.says_after(LINGER), ["Produce to 2: t-1 epoch 0 sequence 0..1"]);
}

#[test]
fn not_leader_or_follower_sends_the_same_batch_to_the_new_leader() {
    let mut producer = Dialogue::started(Duration::ZERO);
    let delivery = producer.send(0);
    assert_eq!(producer.says(), ["Produce to 1: t-0 epoch 0 sequence 1..2"]);
    let leader = CurrentLeader { node: NodeId(3), epoch: Some(1), address: None };
    let hint = leader.of(&("t", 0).into(), None);
    producer.respond(1, refused(NotLeaderOrFollower, |error| error.new_leader = Some(hint)));
    producer.leaders(&[Some(3), Some(2)]);
    assert_eq!(
        producer.says()[..3],
        [
            "Produce to 3: t-0 epoch 0 sequence 1..2",
            "follow the hint to 3",
            "Metadata: Failed(NodeId(1))"
        ]
    );
    producer.respond(3, appended(1));
    assert_eq!(offset(delivery), 1);
}

#[test]
fn a_batch_that_expires_after_not_leader_or_follower_may_have_been_written() {
    for (error, outcome) in [
        (NotLeaderOrFollower, WriteOutcome::Unknown),
        (NotEnoughReplicas, WriteOutcome::NotWritten),
    ] {
        let mut producer = Dialogue::started(Duration::ZERO);
        let delivery = producer.send(0);
        producer.says();
        producer.respond(1, refused(error, |_| {}));
        producer.says_after(DELIVERY_TIMEOUT);
        let failure = failure(delivery);
        assert_eq!(failure.kind(), ErrorKind::TimedOut);
        assert_eq!(
            (failure.write_outcome(), failure.broker_code()),
            (Some(outcome), Some(error.code()))
        );
    }
}

#[test]
fn a_silent_leader_is_left_only_once_it_has_a_successor() {
    let mut producer = Dialogue::started(Duration::ZERO);
    producer.send(0);
    producer.says();
    producer.network.silent = Some(NodeId(1));
    assert_eq!(producer.says_after(SECOND), ["Metadata: Silent(NodeId(1))"]);
    producer.leaders(&[Some(3), Some(2)]);
    assert_eq!(producer.says()[0], "hang up on 1");
    producer.lose_connection(1);
    assert_eq!(producer.says()[0], "Produce to 3: t-0 epoch 0 sequence 1..2");
}

#[test]
fn a_batch_that_is_too_large_goes_in_halves_under_the_same_sequences() {
    let mut producer = Dialogue::started(Duration::ZERO);
    let [first, _, _, last] = [0; 4].map(|partition| producer.send(partition));
    assert_eq!(producer.says(), ["Produce to 1: t-0 epoch 0 sequence 1..5"]);
    producer.respond(1, refused(MessageTooLarge, |_| {}));
    assert_eq!(producer.says(), ["Produce to 1: t-0 epoch 0 sequence 1..3"]);
    producer.respond(1, appended(1));
    assert_eq!(producer.says(), ["Produce to 1: t-0 epoch 0 sequence 3..5"]);
    producer.respond(1, appended(10));
    assert_eq!([offset(first), offset(last)], [1, 11]);
}

#[test]
fn an_invalid_record_fails_alone_and_the_others_go_under_a_new_epoch() {
    let mut producer = Dialogue::started(Duration::ZERO);
    let [first, invalid, last] = [0; 3].map(|partition| producer.send(partition));
    producer.says();
    producer.respond(1, refused(InvalidRecord, |error| error.invalid_records = [(1, None)].into()));
    assert_eq!(producer.says(), ["Produce to 1: t-0 epoch 1 sequence 0..2"]);
    producer.respond(1, appended(1));
    assert_eq!([offset(first), offset(last)], [1, 2]);
    assert_eq!(failure(invalid).write_outcome(), Some(WriteOutcome::NotWritten));
}

#[test]
fn a_partition_without_a_leader_holds_up_no_other() {
    let mut producer = Dialogue::started(Duration::ZERO);
    producer.leaders(&[None, Some(2)]);
    producer.send(0);
    producer.send(1);
    assert_eq!(producer.says(), ["Produce to 2: t-1 epoch 0 sequence 0..1", "Metadata: NoLeader"]);
}

#[test]
fn under_the_older_transaction_protocol_a_partition_is_added_before_its_first_batch() {
    let transactional_id = Some("ledger".into());
    let mut producer =
        Dialogue::with(ProducerSettings { transactional_id, ..ProducerSettings::default() });
    producer.accumulator.txn_state().on_epoch(PRODUCER);
    producer.accumulator.txn_state().on_begin();
    producer.send(0);
    assert_eq!(producer.says(), ["watch t"]);
    producer.leaders(&[Some(1), Some(2)]);
    assert_eq!(producer.says_after(SECOND), ["AddPartitionsToTxn", "connect to 1"]);
    producer.accumulator.txn_state().on_partitions_added(&[("t", 0).into()].into());
    producer.event(|sender, cx| sender.on_partitions_added(cx, Ok(())));
    assert_eq!(producer.says(), ["Produce to 1: t-0 epoch 0 sequence 0..1"]);

    producer.respond(1, refused(TopicAuthorizationFailed, |_| {}));
    assert_eq!(
        producer.accumulator.txn_state().abortable_error().unwrap().kind(),
        ErrorKind::Unauthorized
    );
}

#[test]
fn a_topic_that_is_no_longer_written_to_is_no_longer_refreshed() {
    let mut producer = Dialogue::started(Duration::ZERO);
    assert_eq!(producer.says_after(600 * SECOND), ["unwatch t"]);
    producer.send(0);
    assert_eq!(producer.says_after(Duration::ZERO), ["watch t"]);
}
