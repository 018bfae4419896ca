//! Numbered, keyed records, and the checks that go with them.

use std::collections::BTreeMap;
use std::ops::Range;

use ottla::{Client, Consumer, Delivery, Message, Producer, Record};

use crate::{Logged, within};

const KEYS: u64 = 97;

/// The record with this number.
pub fn numbered(topic: &str, number: u64) -> Record<'_> {
    Record::new(topic).key(format!("key-{}", number % KEYS)).value(number.to_string())
}

/// The number in a record's value.
pub fn number(value: Option<&[u8]>) -> u64 {
    std::str::from_utf8(value.unwrap()).unwrap().parse().unwrap()
}

/// Hands these records to the producer.
pub async fn send(producer: &Producer, topic: &str, numbers: Range<u64>) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    for number in numbers {
        deliveries.push(producer.send(numbered(topic, number)).await.unwrap());
    }
    deliveries
}

/// Writes these records, and waits until they are confirmed.
pub async fn write(client: &Client, topic: &str, numbers: Range<u64>) {
    let mut producer = client.producer().build().unwrap();
    send(&producer, topic, numbers).await;
    within("records to be written", producer.flush()).await.unwrap();
}

/// The next message.
pub async fn next(consumer: &mut Consumer) -> Message {
    within("a message", consumer.recv()).await.unwrap().unwrap()
}

/// Receives and acknowledges so many records, and gives their numbers.
pub async fn read(consumer: &mut Consumer, count: u64) -> Vec<u64> {
    let mut numbers = Vec::new();
    for _ in 0..count {
        let message = next(consumer).await;
        numbers.push(number(message.value()));
        message.ack();
    }
    numbers
}

/// The numbers in a log.
pub fn numbers_in(log: &[Logged]) -> Vec<u64> {
    log.iter().map(|record| number(record.value.as_deref())).collect()
}

/// Asserts that `numbers` has each of `expected` once, in order for each key.
#[track_caller]
pub fn assert_once_in_order(numbers: &[u64], expected: Range<u64>) {
    let mut latest = BTreeMap::new();
    for &number in numbers {
        assert!(expected.contains(&number), "{number} was never written");
        let before = latest.insert(number % KEYS, number);
        assert!(before < Some(number), "{number} comes after {before:?}");
    }
    assert_eq!(numbers.len() as u64, expected.end - expected.start, "records are missing");
}
