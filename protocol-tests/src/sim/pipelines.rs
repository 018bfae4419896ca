//! Copies of a consume-transform-produce loop, which abort, vanish and give up on futures. Each
//! input record gives one output in each of two partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla::{Consumer, Recovery, TransactionalProducer, WriteOutcome};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{CLOSE_TIMEOUT, Dice, TOPIC, World};

pub(super) const GROUP: &str = "pipeline";
pub(super) const OUTPUT: &str = "out";

#[derive(Default)]
pub(super) struct Ledger {
    /// Whether each transaction has committed, where its user was told.
    told: Mutex<Vec<Option<bool>>>,
    /// What a consumer under read_committed has seen in each output partition.
    seen: Mutex<BTreeMap<i32, Vec<i64>>>,
}

async fn start(
    world: &World,
    id: u64,
    dice: &mut Dice,
) -> Option<(Consumer, TransactionalProducer)> {
    let client = world.client(dice).0;
    let producer =
        client.producer().transactional_id(format!("copy-{id}")).linger(dice.millis(0..10));
    let producer =
        producer.transaction_timeout(dice.millis(2000..6000)).close_timeout(CLOSE_TIMEOUT);
    let producer = producer.batch_size(dice.pick(&[150, 5000])).build_transactional().await.ok()?;
    let consumer =
        client.consumer().group(GROUP).session_timeout(world.session).close_timeout(CLOSE_TIMEOUT);
    Some((consumer.revoke_timeout(dice.millis(50..1500)).subscribe([TOPIC]).unwrap(), producer))
}

/// Runs one transaction. Gives false if the producer has ended.
async fn step(
    world: &World,
    consumer: &mut Consumer,
    producer: &mut TransactionalProducer,
    dice: &mut Dice,
) -> bool {
    let mut transaction = match producer.begin().await {
        Ok(transaction) => transaction,
        Err(error) => return error.recovery().unwrap() != Recovery::Rebuild,
    };
    let serial = {
        let mut told = world.pipelines.told.lock();
        told.push(Some(false));
        told.len() - 1
    };
    for _ in 0..=dice.below(3) {
        let Ok(Ok(Some(batch))) = timeout(dice.millis(1..200), consumer.recv_batch()).await else {
            continue;
        };
        for (record, partition) in batch.iter().flat_map(|record| [(record, 0), (record, 1)]) {
            let value =
                format!("{serial} {} {}", batch.topic_partition().partition(), record.offset());
            let _ = transaction
                .send(ottla::Record::new(OUTPUT).partition(partition).value(value))
                .await;
        }
        transaction.ack(batch.into_receipt());
    }
    if world.is_busy() {
        let longest = dice.pick(&[1, 1, 50, 3000]);
        sleep(dice.millis(0..longest)).await;
        match dice.below(12) {
            0 => return true,
            1 => {
                return transaction.abort().await.err().and_then(|e| e.recovery())
                    != Some(Recovery::Rebuild);
            }
            _ => {}
        }
    }
    world.pipelines.told.lock()[serial] = None;
    let patience =
        if world.is_busy() && dice.one_in(8) { dice.millis(0..20) } else { Duration::MAX };
    let Ok(outcome) = timeout(patience, transaction.commit()).await else { return true };
    let fate = outcome
        .as_ref()
        .err()
        .map(|error| (error.write_outcome().unwrap(), error.recovery().unwrap()));
    world.history.lock().note(("transaction", serial, fate));
    world.pipelines.told.lock()[serial] = match fate {
        Some((WriteOutcome::Unknown, _)) => None,
        fate => Some(fate.is_none()),
    };
    fate.is_none_or(|(_, recovery)| recovery != Recovery::Rebuild)
}

pub(super) async fn come_and_go(world: Arc<World>, id: u64, mut dice: Dice) {
    while world.is_busy() {
        if let Some((mut consumer, mut producer)) = start(&world, id, &mut dice).await {
            while world.is_busy() && !dice.one_in(25) {
                if !step(&world, &mut consumer, &mut producer, &mut dice).await {
                    break;
                }
            }
        }
        sleep(dice.millis(1..500)).await;
    }
}

pub(super) async fn watch_output(world: Arc<World>, mut dice: Dice) {
    let mut consumer = world.client(&mut dice).0.consumer().subscribe([OUTPUT]).unwrap();
    while world.is_busy() {
        if let Ok(Ok(Some(message))) = timeout(Duration::from_millis(100), consumer.recv()).await {
            world
                .pipelines
                .seen
                .lock()
                .entry(message.partition())
                .or_default()
                .push(message.offset());
        }
    }
}

/// Works until the group has committed every input, and then checks the output.
pub(super) async fn finish(world: &World, mut dice: Dice) -> u64 {
    let cluster = &world.cluster;
    let partitions = 0..cluster.partitions(TOPIC) as i32;
    let ends: Vec<_> = partitions.map(|at| (at, cluster.records(TOPIC, at).len() as i64)).collect();
    let is_done =
        || ends.iter().all(|&(at, end)| cluster.committed(GROUP, TOPIC, at).unwrap_or(0) == end);
    while !is_done() {
        let Some((mut consumer, mut producer)) = start(world, 9, &mut dice).await else { continue };
        while !is_done() && step(world, &mut consumer, &mut producer, &mut dice).await {}
        consumer.close().await.unwrap();
    }
    // What a vanished copy has left open holds readers up until its timeout.
    sleep(Duration::from_secs(30)).await;

    let inputs: Vec<_> = ends
        .iter()
        .flat_map(|&(at, end)| (0..end).map(move |offset| (at.into(), offset)))
        .collect();
    let told = world.pipelines.told.lock();
    for partition in 0..2 {
        let records = cluster.committed_records(OUTPUT, partition);
        let offsets: Vec<_> = records.iter().map(|record| record.offset).collect();
        let seen = world.pipelines.seen.lock().remove(&partition).unwrap_or_default();
        assert!(
            offsets.starts_with(&seen),
            "an aborted record was read, or a committed one skipped"
        );
        let outputs = records.iter().map(|record| {
            let text = str::from_utf8(record.value.as_deref().unwrap()).unwrap();
            let [serial, at, offset] =
                text.split(' ').map(|n| n.parse::<i64>().unwrap()).collect::<Vec<_>>()[..]
            else {
                unreachable!()
            };
            assert_ne!(
                told[serial as usize],
                Some(false),
                "transaction {serial} was said to be aborted"
            );
            (at, offset)
        });
        let mut outputs: Vec<(i64, i64)> = outputs.collect();
        outputs.sort_by_key(|output| output.0);
        assert!(outputs == inputs, "an output is missing, repeated or out of order");
    }
    inputs.len() as u64
}
