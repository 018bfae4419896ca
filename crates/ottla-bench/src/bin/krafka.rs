//! krafka, by `enqueue` and `poll`.

use std::time::Duration;

use krafka::auth::{AuthConfig, TlsConfig};
use krafka::consumer::AutoOffsetReset;
use krafka::{Compression, Kafka, Record};
use ottla_bench::job::{BUFFER, Job, Outcome};

fn main() -> Outcome {
    Job::run_async(async |job| {
        let tls = job.ca.as_ref().map(|ca| AuthConfig::ssl(TlsConfig::new().with_ca_cert(ca)));
        let kafka = Kafka::builder(&job.seeds)
            .security(tls.unwrap_or_else(AuthConfig::plaintext))
            .connect()
            .await?;
        if job.is_producer() {
            let codec = match &job.codec[..] {
                "lz4" => Compression::Lz4,
                "zstd" => Compression::Zstd,
                _ => Compression::None,
            };
            let builder = kafka.producer().idempotent(true).linger(job.linger()).compression(codec);
            let producer = builder
                .batch_size(900_000)
                .buffer_memory(BUFFER)
                .metrics_push(false)
                .build()
                .await?;
            for (key, value) in job.records_as_bytes() {
                drop(producer.enqueue(Record::new(job.topic, value).key(key)).await?);
            }
            return Ok(producer.flush().await?);
        }
        let builder = kafka
            .consumer_without_group()
            .auto_offset_reset(AutoOffsetReset::Earliest)
            .enable_auto_commit(false);
        let consumer = builder
            .max_poll_records(-1)
            .max_buffered_records(0)
            .metrics_push(false)
            .build()
            .await?;
        consumer.assign(job.topic, (0..job.partitions).collect()).await?;
        while job.wants_more() {
            let records = consumer.poll(Duration::from_secs(1)).await?;
            records.iter().for_each(|record| job.see(record.value.as_deref().unwrap_or_default()));
        }
        Ok(())
    })
}
