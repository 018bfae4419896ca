//! Users of group consumers. They come and go, are slow, fail, seek, pause and give up on futures.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ottla::{
    Batch, Client, Consumer, Control, ErrorKind, Event, GroupProtocol, Message, Position, Receipt,
    Strategy, TopicPartition,
};
use ottla_wire::ResponseError;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::workers::Stay;
use super::{CLOSE_TIMEOUT, Dice, GROUP, TOPIC, World};

/// One consumer after another.
pub(super) async fn come_and_go(world: Arc<World>, id: u64, mut dice: Dice) {
    while world.is_busy() {
        sleep(dice.millis(0..1000)).await;
        let (client, tap) = world.client(&mut dice);
        let consumer = join(&client, &world, id, &mut dice);
        world.members.lock().push(consumer.control());
        let style = dice.below(5);
        // Some leave before they have quite joined.
        let stay = if dice.one_in(6) { dice.millis(0..200) } else { dice.millis(200..8000) };
        let until = Instant::now() + stay;
        if style >= 3 {
            let stay = Stay { world: world.clone(), tap, until: until.min(world.quiet_at) };
            match style {
                3 => stay.stream(consumer, dice.fork()).await,
                _ => stay.process(consumer, dice.fork()).await,
            }
            continue;
        }
        let mut member = Member {
            control: consumer.control(),
            consumer,
            world: world.clone(),
            owned: BTreeSet::new(),
            handlers: JoinSet::new(),
            dice: dice.fork(),
        };

        while Instant::now() < until && world.is_busy() {
            member.receive(style).await;
            member.steer().await;
        }

        let Member { consumer, mut handlers, .. } = member;
        match dice.below(3) {
            0 if !world.calm => {
                tap.sever();
                handlers.abort_all();
                drop(consumer);
            }
            1 => drop(consumer),
            _ => {
                let closed =
                    timeout(CLOSE_TIMEOUT + Duration::from_millis(1), consumer.close()).await;
                let closed = closed.expect("close has outlasted its deadline");
                assert!(
                    closed.is_ok() || !world.calm,
                    "close failed with nothing wrong: {closed:?}"
                );
            }
        }
        handlers.detach_all();
    }
}

/// A well-behaved consumer that starts from the group's commits.
pub(super) async fn read_the_rest(world: &World, mut dice: Dice) {
    let mut consumer = join(&world.client(&mut dice).0, world, u64::MAX, &mut dice);
    while !world.history.lock().everything_is_acknowledged() {
        let message = consumer.recv().await.unwrap().unwrap();
        world.history.lock().on_delivered(message.partition(), message.offset());
        world.history.lock().on_acknowledged(message.partition(), message.offset());
        message.ack();
    }
}

fn join(client: &Client, world: &World, id: u64, dice: &mut Dice) -> Consumer {
    use Strategy::{CooperativeSticky, Range, RoundRobin, Sticky};
    let mut builder = client.consumer().group(GROUP).session_timeout(world.session);
    if world.context.protocol == GroupProtocol::Classic {
        let first = if world.eager || dice.one_in(6) {
            dice.pick(&[Range, RoundRobin, Sticky])
        } else {
            CooperativeSticky
        };
        let strategies = if first == Range { vec![Range] } else { vec![first, Range] };
        builder = builder.strategies(strategies).session_timeout(dice.millis(1500..4000));
    }
    if let Some(store) = &world.store {
        builder = builder.offset_store(store.clone());
    }
    if dice.one_in(3) {
        builder = builder.rack(format!("rack-{}", 1 + dice.below(3)));
    }
    // A new instance may start while the last is still closing, which is a fault of its own.
    if world.has_static_members && id != u64::MAX && dice.one_in(2) {
        builder = builder.instance_id(format!("instance-{id}"));
    }
    if !world.calm && dice.one_in(4) {
        builder = builder.stall_timeout(dice.millis(100..1000));
    }
    let builder =
        builder.rebalance_timeout(Duration::from_secs(5)).revoke_timeout(dice.millis(100..2000));
    let builder = builder
        .commit_interval(dice.pick(&[None, Some(20), Some(500)]).map(Duration::from_millis))
        .close_timeout(CLOSE_TIMEOUT);
    let builder = builder.buffer_size(dice.pick(&[1000, 1 << 20]));
    if dice.one_in(4) { builder.subscribe_matching("t+") } else { builder.subscribe([TOPIC]) }
        .unwrap()
}

/// Asserts that a receive may fail in this way.
pub(super) fn excuse(world: &World, error: &ottla::Error) {
    let is_fault =
        matches!(error.kind(), ErrorKind::Fenced | ErrorKind::OffsetStore | ErrorKind::Stalled)
            || error.broker_code() == Some(ResponseError::UnreleasedInstanceId.code());
    assert!(
        error.kind() == ErrorKind::Abandoned || (is_fault && !world.calm),
        "a receive failed: {error}"
    );
}

enum Work {
    Message(Message),
    Batch(Batch),
}

struct Member {
    world: Arc<World>,
    consumer: Consumer,
    control: Control,
    /// By the events, for a member that takes them.
    owned: BTreeSet<TopicPartition>,
    handlers: JoinSet<()>,
    dice: Dice,
}

impl Member {
    async fn receive(&mut self, style: u64) {
        let patience = self.dice.millis(0..200);
        let received = match style {
            0 => timeout(patience, self.consumer.recv())
                .await
                .map(|got| got.map(|got| got.map(Work::Message))),
            1 => timeout(patience, self.consumer.recv_batch())
                .await
                .map(|got| got.map(|got| got.map(Work::Batch))),
            _ => timeout(patience, self.consumer.recv_event())
                .await
                .map(|got| got.map(|got| self.on_event(got.unwrap()))),
        };
        match received {
            Ok(Ok(Some(work))) => self.handle(work),
            Ok(Err(error)) => {
                excuse(&self.world, &error);
                sleep(Duration::from_millis(1)).await;
            }
            Ok(Ok(None)) | Err(_) => {}
        }
    }

    fn on_event(&mut self, event: Event) -> Option<Work> {
        self.world.history.lock().note(format!("{event:?}"));
        let gone = match &event {
            Event::Batch(batch) => {
                assert!(
                    self.owned.contains(batch.topic_partition()),
                    "{batch:?} comes outside its assignment"
                );
                &[]
            }
            Event::Assigned(assigned) => {
                assert!(
                    assigned
                        .partitions()
                        .iter()
                        .all(|partition| self.owned.insert(partition.clone())),
                    "assigned twice"
                );
                &[]
            }
            Event::Revoked(revoked) => revoked.partitions(),
            Event::Lost(lost) => {
                assert!(!self.world.calm, "partitions were lost with nothing wrong");
                self.world.history.lock().on_lost();
                lost.partitions()
            }
            _ => &[][..],
        };
        self.owned.retain(|partition| !gone.contains(partition));
        if let Event::Batch(batch) = event { Some(Work::Batch(batch)) } else { None }
    }

    fn handle(&mut self, work: Work) {
        let (partition, offsets) = match &work {
            Work::Message(message) => (message.topic_partition().clone(), vec![message.offset()]),
            Work::Batch(batch) => (
                batch.topic_partition().clone(),
                batch.iter().map(|record| record.offset()).collect(),
            ),
        };
        offsets.iter().for_each(|&offset| {
            self.world.history.lock().on_delivered(partition.partition(), offset)
        });
        self.world.check_sole_owner(&partition);
        let offsets = offsets[0]..offsets[0] + offsets.len() as i64;

        let (choice, delay) = (self.dice.below(60), self.dice.millis(0..1500));
        let receipt = match work {
            _ if choice == 0 => return,
            Work::Message(message) if choice == 1 => return message.retry_after(delay / 5),
            Work::Batch(batch) if choice == 1 => return batch.retry_after(delay / 5),
            Work::Message(message) => message.into_receipt(),
            Work::Batch(batch) => batch.into_receipt(),
        };
        assert!(
            receipt.revoked().now_or_never().is_none(),
            "{partition} is delivered after its revocation"
        );
        if choice > 8 {
            return finish(&self.world, partition.partition(), offsets, receipt);
        }
        let world = self.world.clone();
        self.handlers.spawn(async move {
            sleep(delay).await;
            // Some slow handlers fail.
            if choice > 2 {
                finish(&world, partition.partition(), offsets, receipt);
            }
        });
    }

    async fn steer(&mut self) {
        match self.dice.below(200) {
            0 => drop(self.control.subscribe([""; 0])),
            1 => drop(self.control.subscribe_matching("t+")),
            2..8 => drop(self.control.subscribe([TOPIC])),
            8 => sleep(self.dice.millis(0..1500)).await,
            _ => {}
        }
        let (assignment, patience) = (self.control.assignment(), self.dice.millis(0..300));
        if assignment.is_empty() {
            return;
        }
        let partition = self.dice.pick(&assignment);
        // Only backwards, since a seek past unfinished work is the user's own way to skip it.
        let back = self
            .dice
            .below(1 + self.world.history.lock().floor(partition.partition()).min(10) as u64);
        let position =
            Position::Offset(self.world.history.lock().floor(partition.partition()) - back as i64);
        // Any of these may fail, as the partition can go at any moment.
        match self.dice.below(150) {
            0 => drop(timeout(patience, self.control.seek(&partition, position)).await),
            1 => drop(timeout(patience, self.control.rewind()).await),
            2 => drop(self.control.pause(&partition)),
            3..12 => drop(self.control.resume(&partition)),
            12..18 => drop(timeout(patience, self.control.commit()).await),
            _ => {}
        }
    }
}

fn finish(world: &World, partition: i32, offsets: Range<i64>, receipt: Receipt) {
    offsets.for_each(|offset| world.history.lock().on_acknowledged(partition, offset));
    receipt.ack();
}
