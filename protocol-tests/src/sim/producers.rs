//! A user of a producer, who sends in bursts and gives up on futures at random.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ottla::{Compression, Delivery, Error, ErrorKind, Record, RetryPolicy, WriteOutcome};
use ottla_wire::ResponseError::{
    CorruptMessage, InvalidRecord, MessageTooLarge, UnknownServerError,
};
use tokio::time::{Instant, sleep, timeout};

use super::history::Name;
use super::{CLOSE_TIMEOUT, Dice, TOPIC, World};

/// A record that was accepted, with what it takes to judge its failure.
struct Sent {
    name: Name,
    delivery: Delivery,
    /// Whether the topic rejects it.
    is_bad: bool,
    /// The earliest that it may time out. `None` if it may run out of attempts before that.
    deadline: Option<Instant>,
}

pub(super) fn name_of(value: &[u8]) -> Name {
    let mut numbers = std::str::from_utf8(value)
        .unwrap()
        .split_whitespace()
        .map(|number| number.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

pub(super) async fn run(world: Arc<World>, id: u64, mut dice: Dice) {
    let attempts = dice.attempts();
    let patience = dice.millis(1000..20_000);
    let builder = world
        .client_with(RetryPolicy::default().attempts(attempts).deadline(patience), &mut dice)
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
    let (mut deliveries, mut number) = (Vec::new(), 0);
    while world.is_busy() {
        for _ in 0..=dice.pick(&[0, 2, 20]) {
            number += 1;
            let value = format!("{id} {number}{}", " ".repeat(dice.below(60) as usize));
            let record = Record::new(TOPIC).value(value);
            let record =
                if dice.one_in(4) { record } else { record.key(vec![dice.below(8) as u8]) };
            let is_bad = world.has_bad_records && dice.one_in(50);
            let record = if is_bad { record.timestamp(i64::MAX / 2) } else { record };
            // A record shares the deadline of its batch, which may have been open for a while.
            let shortest = patience - patience / 20 - Duration::from_millis(30);
            let deadline = (attempts == u32::MAX).then(|| Instant::now() + shortest);
            let accepted = match dice.below(4) {
                0 => producer.try_send(record).ok(),
                1 => timeout(dice.millis(0..50), producer.send(record))
                    .await
                    .ok()
                    .and_then(Result::ok),
                _ => producer.send(record).await.ok(),
            };
            let name = (id, number);
            deliveries.extend(accepted.map(|delivery| Sent { name, delivery, is_bad, deadline }));
        }
        if dice.one_in(12)
            && let Ok(flushed) = timeout(dice.millis(0..2000), producer.flush()).await
        {
            let failed = settle(&world, &mut deliveries);
            assert_eq!(flushed.is_err(), failed, "flush and the deliveries disagree");
        }
        sleep(dice.millis(0..300)).await;
    }

    for sent in &mut deliveries {
        sent.deadline = sent.deadline.min(Some(Instant::now() + CLOSE_TIMEOUT));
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
fn settle(world: &World, deliveries: &mut Vec<Sent>) -> bool {
    let mut failed = false;
    for Sent { name, delivery, is_bad, deadline } in deliveries.drain(..) {
        let result = delivery.now_or_never().expect("a delivery is still pending");
        match &result {
            Ok(_) => assert!(!is_bad, "{name:?} was confirmed, though the topic rejects it"),
            Err(_) if is_bad => {}
            Err(error) => {
                assert!(!world.calm, "a send failed with nothing wrong: {error}");
                assert!(
                    is_excused(world, error, deadline),
                    "failures: {name:?} failed early, through no fault of its own: {error}"
                );
            }
        }
        failed |= result.is_err();
        world.history.lock().on_sent(name, result);
    }
    failed
}

/// Whether a good record may have failed in this way by now.
fn is_excused(world: &World, error: &Error, deadline: Option<Instant>) -> bool {
    // A broker that gives one of these without naming a record has refused them all for good.
    let is_final = [InvalidRecord, MessageTooLarge, UnknownServerError].iter().any(|refusal| {
        let code = refusal.code();
        // Kafka 2.1 has no INVALID_RECORD, and says this instead.
        let is_its_stand_in =
            *refusal == InvalidRecord && error.broker_code() == Some(CorruptMessage.code());
        (error.broker_code() == Some(code) || is_its_stand_in)
            && world.produce_errors.lock().contains(&code)
    });
    is_final
        || error.write_outcome() == Some(WriteOutcome::Unknown)
        || deadline.is_none_or(|deadline| deadline <= Instant::now())
        // Faults can make brokers deny for seconds on end that the topic exists.
        || error.kind() == ErrorKind::UnknownTopic
}
