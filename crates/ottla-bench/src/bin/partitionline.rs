//! partitionline, by `try_send` and `fetch`. It has no zstd.

use std::sync::Arc;
use std::time::Duration;

use ottla_bench::job::{BUFFER, Job, Outcome};
use partitionline::{
    Compression, Consumer, ConsumerConfig, Error, ProduceRecord, Producer, ProducerConfig,
    TlsConfig,
};

fn main() -> Outcome {
    Job::run_async(async |job| {
        let tls = job
            .ca
            .as_ref()
            .map(std::fs::read)
            .transpose()?
            .map(|ca| TlsConfig::default().ca_pem(ca));
        if job.is_producer() {
            let mut config = ProducerConfig::bootstrap([job.seeds.clone()]);
            (config.acks, config.enable_idempotence, config.linger) = (-1, true, job.linger());
            (config.batch_records, config.batch_bytes) = (32_768, 900_000);
            config.buffer_memory = BUFFER;
            (config.compression, config.tls) = (Compression::from_name(&job.codec)?, tls);
            let (producer, topic) = (Producer::new(config).await?, Arc::<str>::from(job.topic));
            for (key, value) in job.records_as_bytes() {
                while let Err(error) = producer.try_send(
                    ProduceRecord::to(topic.clone()).key(key.clone()).value(value.clone()),
                ) {
                    matches!(error, Error::QueueFull).then_some(()).ok_or(error)?;
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            }
            return Ok(producer.flush().await?);
        }
        let mut config = ConsumerConfig::bootstrap([job.seeds.clone()]);
        config.tls = tls;
        let mut consumer = Consumer::new(config).await?;
        consumer.assign_topic(job.topic, 0).await?;
        while job.wants_more() {
            let records = consumer.fetch().await?;
            records.iter().for_each(|record| job.see(record.value.as_deref().unwrap_or_default()));
        }
        Ok(())
    })
}
