//! rust-rdkafka, by its synchronous types, with a report only for what fails.

use std::time::Duration;

use ottla_bench::job::{BUFFER, Job, Outcome};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

fn main() -> Outcome {
    Job::run(|job| {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &job.seeds);
        if let Some(ca) = &job.ca {
            config.set("security.protocol", "ssl").set("ssl.ca.location", ca);
        }
        if job.is_producer() { produce(job, &mut config) } else { consume(job, &mut config) }
    })
}

fn produce(job: &Job, config: &mut ClientConfig) -> Outcome {
    let producer: BaseProducer = config
        .set("enable.idempotence", "true")
        .set("linger.ms", job.linger().as_millis().to_string())
        .set("compression.type", &job.codec)
        .set("batch.num.messages", "100000")
        .set("queue.buffering.max.messages", "1000000")
        .set("queue.buffering.max.kbytes", (BUFFER >> 10).to_string())
        .set("delivery.report.only.error", "true")
        .create()?;
    for (key, value) in job.records() {
        while let Err((error, _)) = producer.send(BaseRecord::to(job.topic).key(key).payload(value))
        {
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(producer.flush(Duration::from_secs(120))?)
}

fn consume(job: &mut Job, config: &mut ClientConfig) -> Outcome {
    let consumer: BaseConsumer = config
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "2")
        .set("queued.min.messages", "1000000")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    (0..job.partitions)
        .try_for_each(|at| partitions.add_partition_offset(job.topic, at, Offset::Offset(0)))?;
    consumer.assign(&partitions)?;
    while job.wants_more() {
        if let Some(message) = consumer.poll(Duration::from_secs(1)) {
            job.see(message?.payload().unwrap_or_default());
        }
    }
    // No other client's close is timed either.
    std::mem::forget(consumer);
    Ok(())
}
