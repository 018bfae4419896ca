//! Users of `into_partitions` and of `process`.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla::{Consumer, ErrorKind, Message, Order, PartitionStream, ProcessOptions, RetryPolicy};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::members::excuse;
use super::{CLOSE_TIMEOUT, Dice, World};
use crate::Tap;

/// One consumer's time in the group.
pub(super) struct Stay {
    pub(super) world: Arc<World>,
    pub(super) tap: Tap,
    pub(super) until: Instant,
}

/// The lanes in which one consumer's handlers are running.
type Running = Arc<Mutex<BTreeSet<(i32, Vec<u8>)>>>;

struct Occupied(Running, (i32, Vec<u8>));

impl Drop for Occupied {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

impl Stay {
    pub(super) async fn stream(self, consumer: Consumer, mut dice: Dice) {
        let (mut streams, mut readers) = (consumer.into_partitions(), JoinSet::new());
        while let Ok(next) = timeout_at(self.until, streams.recv()).await {
            match next {
                Ok(stream) => {
                    drop(readers.spawn(read(self.world.clone(), stream.unwrap(), dice.fork())))
                }
                Err(error) if error.kind() == ErrorKind::Fenced => break,
                Err(error) => excuse(&self.world, &error),
            }
        }
        if !self.world.calm && dice.one_in(3) {
            return self.tap.sever();
        }
        let closed = streams.close().await;
        assert!(closed.is_ok() || !self.world.calm, "close failed with nothing wrong: {closed:?}");
        timeout(CLOSE_TIMEOUT, readers.join_all())
            .await
            .expect("a stream has outlasted its consumer");
    }

    pub(super) async fn process(self, consumer: Consumer, mut dice: Dice) {
        let (order, control) = (
            dice.pick(&[Order::PerKey, Order::PerKey, Order::PerPartition, Order::Unordered]),
            consumer.control(),
        );
        let options = ProcessOptions::new(dice.pick(&[1, 4, 50]))
            .order(order)
            .window(dice.pick(&[3, 100]))
            .window_bytes(dice.pick(&[0, 1 << 20]))
            .retry(RetryPolicy::default().attempts(dice.pick(&[2, 5])));
        let (world, running, shared) =
            (self.world.clone(), Running::default(), Mutex::new(dice.fork()));
        let processing = consumer.process(options, move |message| {
            handle(world.clone(), running.clone(), order, message, shared.lock().fork())
        });
        let ending = async {
            sleep_until(self.until).await;
            if !self.world.calm && dice.one_in(3) {
                return self.tap.sever();
            }
            control.stop();
            sleep(CLOSE_TIMEOUT + dice.millis(1..2)).await;
            panic!("process has outlasted the close timeout");
        };
        tokio::select! {
            biased;
            ended = processing => match ended {
                Err(error) if error.kind() == ErrorKind::Application => {}
                Err(error) if error.kind() == ErrorKind::NotAssigned => assert!(!self.world.calm, "{error}"),
                ended => ended.unwrap_or_else(|error| excuse(&self.world, &error)),
            },
            () = ending => {}
        }
    }
}

async fn read(world: Arc<World>, mut stream: PartitionStream, mut dice: Dice) {
    let pace = dice.pick(&[1, 20, 400]);
    while !dice.one_in(100) {
        let message = match timeout(dice.millis(0..200), stream.recv()).await {
            Ok(Ok(Some(message))) => message,
            Ok(Ok(None)) => return,
            Ok(Err(error)) => {
                excuse(&world, &error);
                continue;
            }
            Err(_) => continue,
        };
        world.history.lock().on_delivered(message.partition(), message.offset());
        world.check_sole_owner(stream.topic_partition());
        sleep(dice.millis(0..pace)).await;
        if !dice.one_in(50) {
            let mut history = world.history.lock();
            history.on_acknowledged(message.partition(), message.offset());
            history.on_streamed();
            message.ack();
        }
    }
}

async fn handle(
    world: Arc<World>,
    running: Running,
    order: Order,
    message: Arc<Message>,
    mut dice: Dice,
) -> Result<(), ottla::BoxError> {
    let lane = |key: Option<&[u8]>| match order {
        Order::PerKey => key.map(<[u8]>::to_vec),
        Order::PerPartition => Some(Vec::new()),
        _ => None,
    };
    let (partition, offset, own) = (message.partition(), message.offset(), lane(message.key()));
    world.history.lock().on_handling(partition, offset, |key| own.is_some() && lane(key) == own);
    world.check_sole_owner(message.topic_partition());
    let _occupied = own.map(|own| {
        assert!(running.lock().insert((partition, own.clone())), "two handlers share a key");
        Occupied(running, (partition, own))
    });
    let longest = dice.pick(&[1, 1, 10, 10, 50, 1000]);
    sleep(dice.millis(0..longest)).await;
    match dice.below(20) {
        0 => return Err("a failure".into()),
        1 => std::panic::resume_unwind(Box::new("a panic")),
        _ => world.history.lock().on_handled(partition, offset),
    }
    Ok(())
}
