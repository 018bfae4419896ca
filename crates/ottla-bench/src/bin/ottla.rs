//! ottla on its defaults, by its fastest path and by those that most programs take.

use std::collections::VecDeque;
use std::time::Duration;

use ottla::{Bytes, Client, Compression, Producer, Record, Tls, TlsSource};
use ottla_bench::job::{Job, Outcome};

const TASKS: u64 = 64;
/// Values of this size are given as `Bytes`, as they are to the rivals that take those.
const SHARED_FROM: usize = 4 << 10;
/// Long enough to fill every buffer.
const WAIT: Duration = Duration::from_secs(5);

fn main() -> Outcome {
    Job::run_async(async |job| {
        let mut builder = Client::builder([&job.seeds]);
        if let Some(ca) = &job.ca {
            builder = builder.tls(Tls::new().trust(TlsSource::file(ca)));
        }
        if job.mode == "produce-by-proxy" {
            let port = job.seeds.rsplit(':').next().unwrap_or_default().parse()?;
            builder = builder.rewrite_address(move |_| Some(("127.0.0.1".to_owned(), port)));
        }
        let client = builder.build()?;
        let codec = match &job.codec[..] {
            "lz4" => Compression::Lz4,
            "zstd" => Compression::Zstd,
            _ => Compression::None,
        };
        let builder = client.producer().compression(codec).linger(job.linger());
        let producer = || builder.clone().build();
        match &job.mode[..] {
            "consume" => {
                let mut consumer =
                    client.consumer().assign((0..job.partitions).map(|at| (job.topic, at)))?;
                while job.wants_more() {
                    let batch = consumer.recv_batch().await?.ok_or("stopped")?;
                    batch.iter().for_each(|record| job.see(record.value().unwrap_or_default()));
                }
            }
            "consume-in-group" => {
                let group = format!("{}-{}", job.topic, std::process::id());
                let mut consumer = client.consumer().group(group).subscribe([job.topic])?;
                while job.wants_more() {
                    let message = consumer.recv().await?.ok_or("stopped")?;
                    job.see(message.value().unwrap_or_default());
                    message.ack();
                }
                consumer.close().await?;
            }
            "consume-nothing" => {
                let mut consumer =
                    client.consumer().assign((0..job.partitions).map(|at| (job.topic, at)))?;
                consumer.recv().await?;
                tokio::time::sleep(WAIT).await;
            }
            "produce-on-1-connection" => {
                produce(job, builder.connections_per_broker(1).build()?).await?
            }
            "produce-in-vain" => {
                tokio::time::timeout(WAIT, produce(job, producer()?))
                    .await
                    .err()
                    .ok_or("it did not block")?;
            }
            "idle" => {
                let (producer, consumer) =
                    (producer()?, client.consumer().group(job.topic).subscribe([job.topic])?);
                producer.send(Record::new(job.topic).value("awake")).await?.await?;
                let mut consumer = consumer;
                let receive = async {
                    while let Ok(Some(message)) = consumer.recv().await {
                        message.ack();
                    }
                };
                tokio::time::timeout(Duration::from_secs(job.count), receive)
                    .await
                    .err()
                    .ok_or("it failed")?;
            }
            _ => produce(job, producer()?).await?,
        }
        Ok(())
    })
}

async fn produce(job: &Job, producer: Producer) -> Outcome {
    let topic = job.topic;
    let is_shared = job.size >= SHARED_FROM && job.mode != "produce-borrowed";
    let record = move |(key, value): (&'static [u8], &'static [u8])| {
        let record = Record::new(topic).key(key);
        if is_shared { record.value(Bytes::from_static(value)) } else { record.value(value) }
    };
    match &job.mode[..] {
        "produce-from-tasks" => {
            let mut tasks = tokio::task::JoinSet::new();
            for task in 0..TASKS {
                let count = job.count / TASKS + u64::from(task < job.count % TASKS);
                let (producer, records) =
                    (producer.clone(), job.pool().skip(task as usize * 1024).take(count as usize));
                tasks.spawn(async move {
                    for next in records {
                        producer.send(record(next)).await?;
                    }
                    Ok::<_, ottla::Error>(())
                });
            }
            tasks.join_all().await.into_iter().try_for_each(|outcome| outcome)?;
        }
        "produce-and-await" => {
            let mut deliveries = VecDeque::new();
            for next in job.records() {
                deliveries.push_back(producer.send(record(next)).await?);
                if deliveries.len() > 200_000 {
                    deliveries.pop_front().ok_or("none")?.await?;
                }
            }
            for delivery in deliveries {
                delivery.await?;
            }
        }
        "produce" if !job.is_paced() => producer.send_all(job.records().map(record)).await?,
        _ => {
            for next in job.records() {
                producer.send(record(next)).await?;
            }
        }
    }
    Ok(producer.close().await?)
}
