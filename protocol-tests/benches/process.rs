//! The rate of `process` beside that of a sequential loop: one partition of a real broker, 1,000
//! keys drawn at random, and a handler that sleeps for 10 ms.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ottla::admin::NewTopic;
use ottla::{BoxError, Client, Consumer, ProcessOptions, Record};
use protocol_tests::Harness;
use protocol_tests::kafka::{Kafka, Release};

const HANDLER: Duration = Duration::from_millis(10);
const CONCURRENCY: usize = 200;
const RECORDS: usize = 100_000;
/// The loop is timed over about as long, and so over fewer records.
const IN_A_LOOP: usize = 500;
const ROUNDS: usize = 3;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let kafka = Kafka::start(Release::PINNED, 1, true);
    let client = Client::builder(kafka.seeds()).connect().await?;
    client.admin().create_topics([NewTopic::new("t").partitions(1)]).await.all()?;
    let producer = client.producer().build()?;
    for _ in 0..RECORDS {
        let key = format!("key-{}", rand::random_range(0..1000));
        producer.send(Record::new("t").key(key).value(&[0; 100])).await?;
    }
    producer.close().await?;

    println!("| Round | Loop, records/s | `process`, records/s | Ratio |\n|---|--:|--:|--:|");
    for round in 1..=ROUNDS {
        let member = async |name: &str| -> ottla::Result<Consumer> {
            let mut consumer =
                client.consumer().group(format!("{name}-{round}")).subscribe(["t"])?;
            // Joining is not timed.
            consumer.recv().await?.into_iter().for_each(ottla::Message::ack);
            Ok(consumer)
        };
        let slow = in_a_loop(member("loop").await?).await?;
        let fast = concurrently(member("process").await?).await?;
        println!("| {round} | {slow:.1} | {fast:.0} | {:.0} |", fast / slow);
    }
    Ok(())
}

async fn in_a_loop(mut consumer: Consumer) -> ottla::Result<f64> {
    let began = Instant::now();
    for _ in 0..IN_A_LOOP {
        let message = consumer.recv().await?;
        tokio::time::sleep(HANDLER).await;
        message.into_iter().for_each(ottla::Message::ack);
    }
    consumer.close().await?;
    Ok(IN_A_LOOP as f64 / began.elapsed().as_secs_f64())
}

async fn concurrently(consumer: Consumer) -> ottla::Result<f64> {
    let (began, control, done) =
        (Instant::now(), consumer.control(), Arc::new(AtomicUsize::new(1)));
    let handler = move |_| {
        let (control, done) = (control.clone(), done.clone());
        async move {
            tokio::time::sleep(HANDLER).await;
            if done.fetch_add(1, Ordering::Relaxed) + 1 == RECORDS {
                control.stop();
            }
            Ok(())
        }
    };
    consumer.process(ProcessOptions::new(CONCURRENCY), handler).await?;
    Ok((RECORDS - 1) as f64 / began.elapsed().as_secs_f64())
}
