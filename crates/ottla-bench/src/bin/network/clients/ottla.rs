//! ottla's producer and group member.

use ottla::{Client, Position, Record, TopicPartition};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{Access, Destination, Membership, PAUSE_INTERVAL, PAUSED, Positions, Reporter, value};

/// Does `work` with a new client, on a runtime that ends with it.
fn run(access: &Access, reporter: &Reporter, work: impl AsyncFnOnce(Client)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let client = Client::builder(&access.seeds).client_id(&access.client_id).build().unwrap();
        tokio::select! {
            biased;
            () = reporter.stopped() => {}
            () = work(client) => {}
        }
    });
}

pub fn produce(access: &Access, mut orders: UnboundedReceiver<Destination>, reporter: &Reporter) {
    run(access, reporter, async |client| {
        let producer = client.producer().build().unwrap();
        for number in 0_u64.. {
            let Some((topic, partition)) = orders.recv().await else { break };
            let key = number.to_be_bytes();
            let mut record = Record::new(&topic).key(&key[..]).value(value(number));
            if let Some(partition) = partition {
                record = record.partition(partition);
            }
            let sent = producer.send(record).await;
            let reporter = reporter.clone();
            // A task for each, since a record without a leader must not hold up the count of others.
            tokio::spawn(async move {
                match async { sent?.await }.await {
                    Ok(_) => reporter.record(),
                    Err(error) => reporter.failure(error),
                }
            });
        }
    });
}

pub fn consume(access: &Access, membership: &Membership, reporter: &Reporter) {
    run(access, reporter, async |client| {
        let mut builder = client.consumer().group(&membership.group).start_at(Position::Earliest);
        if let Some(protocol) = membership.protocol {
            builder = builder.group_protocol(protocol);
        }
        let mut consumer = builder.subscribe(&membership.topics).unwrap();
        let mut positions = Positions::default();
        let mut must_start_pausing = membership.pauses;
        loop {
            let message = match consumer.recv().await {
                Ok(Some(message)) => message,
                Ok(None) => return reporter.failure("the consumer has ended"),
                Err(error) => {
                    reporter.failure(error);
                    // An error that lasts would otherwise take a core from the other cases.
                    tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                    continue;
                }
            };
            positions.receive(message.topic(), message.partition(), message.offset(), reporter);
            if std::mem::take(&mut must_start_pausing) {
                let topic = message.topic().to_owned();
                tokio::spawn(pause_and_resume(consumer.control(), topic, reporter.clone()));
            }
            message.ack();
        }
    });
}

async fn pause_and_resume(control: ottla::Control, topic: String, reporter: Reporter) {
    for pause in [true, false].into_iter().cycle() {
        for index in PAUSED {
            let partition = TopicPartition::new(&topic[..], index);
            let outcome =
                if pause { control.pause(&partition) } else { control.resume(&partition) };
            if let Err(error) = outcome {
                reporter.failure(error);
            }
        }
        tokio::time::sleep(PAUSE_INTERVAL).await;
    }
}
