//! librdkafka's producer and group member, through rust-rdkafka.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, TopicPartitionList};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{Access, Destination, Membership, PAUSE_INTERVAL, PAUSED, Positions, Reporter, value};

impl ClientContext for Reporter {}

impl ProducerContext for Reporter {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(_) => self.record(),
            Err((error, _)) => self.failure(error),
        }
    }
}

fn config(access: &Access) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", access.seeds.join(",")).set("client.id", &access.client_id);
    config
}

pub fn produce(access: &Access, mut orders: UnboundedReceiver<Destination>, reporter: &Reporter) {
    let producer: ThreadedProducer<_> =
        config(access).create_with_context(reporter.clone()).unwrap();
    for number in 0_u64.. {
        let Some((topic, partition)) = orders.blocking_recv() else { break };
        let key = number.to_be_bytes();
        let mut record = BaseRecord::to(&topic).key(&key[..]).payload(value(number));
        record.partition = partition;
        while let Err((error, returned)) = producer.send(record) {
            if reporter.must_stop() {
                return;
            }
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                reporter.failure(error);
                break;
            }
            record = returned;
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

pub fn consume(access: &Access, membership: &Membership, reporter: &Reporter) {
    let mut config = config(access);
    config.set("group.id", &membership.group).set("auto.offset.reset", "earliest");
    if let Some(protocol) = membership.protocol {
        config.set("group.protocol", format!("{protocol:?}").to_lowercase());
    }
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&Vec::from_iter(membership.topics.iter().map(String::as_str))).unwrap();

    let mut paused_partitions = TopicPartitionList::new();
    for partition in PAUSED {
        paused_partitions.add_partition(&membership.topics[0], partition);
    }
    let mut positions = Positions::default();
    let mut next_switch = None;
    let mut is_paused = false;
    while !reporter.must_stop() {
        match consumer.poll(Duration::from_millis(20)) {
            Some(Ok(message)) => {
                positions.receive(message.topic(), message.partition(), message.offset(), reporter);
                if membership.pauses {
                    next_switch.get_or_insert_with(Instant::now);
                }
            }
            Some(Err(error)) => reporter.failure(error),
            None => {}
        }
        if next_switch.is_some_and(|due| due <= Instant::now()) {
            is_paused = !is_paused;
            let outcome = match is_paused {
                true => consumer.pause(&paused_partitions),
                false => consumer.resume(&paused_partitions),
            };
            if let Err(error) = outcome {
                reporter.failure(error);
            }
            next_switch = Some(Instant::now() + PAUSE_INTERVAL);
        }
    }
}
