//! kacrab, by `send` and `poll`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kacrab::common::TopicPartition;
use kacrab::consumer::Consumer;
use kacrab::producer::{Producer, ProducerRecord};
use ottla_bench::job::{BUFFER, Job, Outcome};

fn main() -> Outcome {
    Job::run_async(
        async |job| if job.is_producer() { produce(job).await } else { consume(job).await },
    )
}

fn connection(job: &Job) -> Vec<(&str, &str)> {
    let tls = |ca| {
        [
            ("security.protocol", "SSL"),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", ca),
        ]
    };
    job.ca
        .as_deref()
        .into_iter()
        .flat_map(tls)
        .chain([("bootstrap.servers", &job.seeds[..])])
        .collect()
}

async fn produce(job: &Job) -> Outcome {
    let producer = connection(job)
        .into_iter()
        .fold(Producer::builder(), |builder, (name, value)| builder.set(name, value))
        .set("acks", "all")
        .set("enable.idempotence", "true")
        .set("linger.ms", job.linger().as_millis().to_string())
        .set("compression.type", &job.codec[..])
        .set("batch.size", if job.partitions > 100 { "32768" } else { "900000" })
        .set("buffer.memory", BUFFER.to_string())
        // With the default, a drain needs more requests than its connection admits, and it fails.
        .set("max.request.size", (16 << 20).to_string())
        .build()
        .await?;
    // It queues without bound, so a delivery is awaited for each 8 MB, with 32 MB ahead of it.
    let (topic, mut marks, mut bytes) = (Arc::<str>::from(job.topic), VecDeque::new(), 0);
    for (at, (key, value)) in job.records_as_bytes().enumerate() {
        bytes += key.len() + value.len();
        let delivery =
            producer.send(ProducerRecord::unassigned(topic.clone()).key(key).value(value))?;
        if at == 0 {
            // A record sent before the metadata is known takes a slow path, and so do all behind it.
            delivery.await?;
        } else if bytes > BUFFER / 8 {
            marks.push_back(delivery);
            bytes = 0;
        }
        if marks.len() > 4 {
            marks.pop_front().ok_or("none")?.await?;
        }
    }
    Ok(producer.flush().await?)
}

async fn consume(job: &mut Job) -> Outcome {
    let own = [
        ("auto.offset.reset", "earliest"),
        ("enable.auto.commit", "false"),
        ("max.poll.records", "100000"),
    ];
    let mut consumer = Consumer::from_map(connection(job).into_iter().chain(own)).await?;
    consumer.assign((0..job.partitions).map(|at| TopicPartition::new(job.topic, at)))?;
    while job.wants_more() {
        let records = consumer.poll(Duration::from_secs(1)).await?;
        records.iter().for_each(|record| job.see(record.value.as_deref().unwrap_or_default()));
    }
    Ok(())
}
