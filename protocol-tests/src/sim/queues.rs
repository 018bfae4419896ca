//! Members of a share group, which answer in every way, dawdle and vanish.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla::ShareConsumer;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{CLOSE_TIMEOUT, Dice, TOPIC, World};

pub(super) const GROUP: &str = "queue";
pub(super) const SETTINGS: &[(&str, &str)] = &[
    ("share.auto.offset.reset", "earliest"),
    ("share.record.lock.duration.ms", "2000"),
    ("share.delivery.count.limit", "10000"),
];

type Place = (i32, i64);

#[derive(Default)]
pub(super) struct Ledger {
    finished: Mutex<BTreeSet<Place>>,
    /// Those of them that a flush has vouched for, with the delivery that was answered.
    confirmed: Mutex<BTreeMap<Place, u32>>,
}

fn join(world: &World, dice: &mut Dice) -> ShareConsumer {
    let builder = world.client(dice).0.share_consumer().group(GROUP).close_timeout(CLOSE_TIMEOUT);
    builder.max_records(dice.pick(&[1, 7, 500])).subscribe([TOPIC]).unwrap()
}

/// Answers a few records, and flushes.
async fn step(world: &World, consumer: &mut ShareConsumer, dice: &mut Dice) {
    let mut answered = Vec::new();
    for _ in 0..=dice.below(30) {
        let Ok(Ok(message)) = timeout(dice.millis(1..700), consumer.recv()).await else { break };
        let (place, count) =
            ((message.topic_partition().partition(), message.offset()), message.delivery_count());
        world.history.lock().note(("shared", place, count));
        let last = world.queues.confirmed.lock().get(&place).copied();
        assert!(last.is_none_or(|last| count <= last), "{place:?} has come back after its answer");
        if world.is_busy() && dice.one_in(40) {
            sleep(dice.millis(0..3000)).await;
        }
        match dice.below(10) {
            0 => message.release(),
            1 => drop(message),
            kind => {
                if kind == 2 {
                    message.reject()
                } else {
                    message.ack()
                }
                world.queues.finished.lock().insert(place);
                answered.push((place, count));
            }
        }
    }
    if consumer.flush().await.is_ok() {
        world.queues.confirmed.lock().extend(answered);
    }
}

pub(super) async fn come_and_go(world: Arc<World>, mut dice: Dice) {
    while world.is_busy() {
        let mut consumer = join(&world, &mut dice);
        while world.is_busy() && !dice.one_in(15) {
            step(&world, &mut consumer, &mut dice).await;
        }
        if dice.one_in(2) {
            let _ = consumer.close().await;
        }
        sleep(dice.millis(1..300)).await;
    }
}

/// Ends once no record is lost.
pub(super) async fn finish(world: &World, mut dice: Dice) -> u64 {
    let partitions = 0..world.cluster.partitions(TOPIC) as i32;
    let total: usize = partitions.map(|at| world.cluster.records(TOPIC, at).len()).sum();
    let mut consumer = join(world, &mut dice);
    while world.queues.finished.lock().len() < total {
        step(world, &mut consumer, &mut dice).await;
    }
    consumer.close().await.unwrap();
    total as u64
}
