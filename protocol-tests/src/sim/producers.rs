//! A user of a producer, who sends in bursts and gives up on futures at random.

use std::sync::Arc;

use futures_util::FutureExt;
use ottla::{Compression, Delivery, Record};
use tokio::time::{sleep, timeout};

use super::history::Name;
use super::{CLOSE_TIMEOUT, Dice, TOPIC, World};

pub(super) fn name_of(value: &[u8]) -> Name {
    let mut numbers = std::str::from_utf8(value)
        .unwrap()
        .split_whitespace()
        .map(|number| number.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

pub(super) async fn run(world: Arc<World>, id: u64, mut dice: Dice) {
    let builder = world
        .client(&mut dice)
        .0
        .producer()
        .linger(dice.millis(0..30))
        .connections_per_broker(1 + id as usize % 2)
        .close_timeout(CLOSE_TIMEOUT);
    let builder =
        builder.batch_size(dice.pick(&[150, 500, 5000])).buffer_size(dice.pick(&[2000, 1 << 20]));
    let mut producer = builder
        .compression(dice.pick(&[Compression::None, Compression::None, Compression::Lz4]))
        .build()
        .unwrap();
    let (mut deliveries, mut number) = (Vec::<(Name, Delivery)>::new(), 0);
    while world.is_busy() {
        for _ in 0..=dice.pick(&[0, 2, 20]) {
            number += 1;
            let value = format!("{id} {number}{}", " ".repeat(dice.below(60) as usize));
            let record = Record::new(TOPIC).value(value);
            let record =
                if dice.one_in(4) { record } else { record.key(vec![dice.below(8) as u8]) };
            let accepted = match dice.below(4) {
                0 => producer.try_send(record).ok(),
                1 => timeout(dice.millis(0..50), producer.send(record))
                    .await
                    .ok()
                    .and_then(Result::ok),
                _ => producer.send(record).await.ok(),
            };
            deliveries.extend(accepted.map(|delivery| ((id, number), delivery)));
        }
        if dice.one_in(12)
            && let Ok(flushed) = timeout(dice.millis(0..2000), producer.flush()).await
        {
            let failed = settle(&world, &mut deliveries);
            assert_eq!(flushed.is_err(), failed, "flush and the deliveries disagree");
        }
        sleep(dice.millis(0..300)).await;
    }

    if dice.one_in(2) {
        let closed = producer.close().await;
        assert_eq!(
            closed.is_err(),
            settle(&world, &mut deliveries),
            "close and the deliveries disagree"
        );
    } else {
        drop(producer);
        sleep(CLOSE_TIMEOUT + dice.millis(1..2)).await;
        settle(&world, &mut deliveries);
    }
}

/// Takes results that all have to be there by now, and gives true if any is a failure.
fn settle(world: &World, deliveries: &mut Vec<(Name, Delivery)>) -> bool {
    let mut failed = false;
    for (name, delivery) in deliveries.drain(..) {
        let result = delivery.now_or_never().expect("a delivery is still pending");
        assert!(result.is_ok() || !world.calm, "a send failed with nothing wrong: {result:?}");
        failed |= result.is_err();
        world.history.lock().on_sent(name, result);
    }
    failed
}
