//! `ottla perf`: a fixed workload through the public API, on the settings given.

mod report;
mod workload;

use std::hint::black_box;
use std::time::Instant;

use ottla::{Delivery, Event, Record};
use report::Meter;
use tokio::sync::mpsc;

use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::notices;
use crate::terminal::Progress;
use crate::values::{Codec, compressed};

/// About this many sends are timed.
const SAMPLES: u64 = 2000;

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla perf produce -t scratch -c 1000000 --size 1000 -z lz4 -b localhost:9092
  ottla perf consume -t scratch -c 1000000 -b localhost:9092")]
pub(crate) enum Command {
    /// Write log-like records; the latency is from a send to its confirmation
    Produce {
        #[command(flatten)]
        run: Run,
        /// The length of each value
        #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = clap::value_parser!(u32).range(..=1 << 30))]
        size: u32,
        /// Compress batches
        #[arg(short = 'z', long, value_name = "CODEC", ignore_case = true)]
        compression: Option<Codec>,
    },
    /// Read a topic from its start, without a group; the latency is the wait for each batch
    Consume {
        #[command(flatten)]
        run: Run,
    },
}

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The topic, which must exist
    #[arg(short, long)]
    topic: String,
    /// How many records
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Print the result as one line of JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connection: &Connection, command: Command) -> Result<()> {
    // On a worker, like most programs, so that the client's tasks can share its thread.
    let connection = connection.clone();
    let measured = tokio::spawn(async move {
        match command {
            Command::Produce { run, size, compression } => {
                produce(&connection, run, size as usize, compression).await
            }
            Command::Consume { run } => consume(&connection, run).await,
        }
    });
    measured.await.map_err(|error| Failure::Failed(error.to_string()))?
}

async fn produce(
    connection: &Connection,
    run: Run,
    size: usize,
    codec: Option<Codec>,
) -> Result<()> {
    let largest = crate::connection::largest_record(&connection.properties()?);
    if size > largest {
        return Err(Failure::Usage(format!(
            "--size {size} exceeds the producer's max.request.size of {largest}"
        )));
    }
    let pool = workload::pool(size);
    let meter = Meter::start();
    let mut producer =
        compressed(connection.builder()?.connect().await?.producer(), codec).build()?;
    let (sample, mut samples) = mpsc::unbounded_channel::<(Instant, Delivery)>();
    let timing = tokio::spawn(async move {
        let mut latencies = Vec::new();
        while let Some((sent, delivery)) = samples.recv().await {
            delivery.await?;
            latencies.push(sent.elapsed());
        }
        Ok::<_, ottla::Error>(latencies)
    });

    notices::watch(producer.health());
    let (mut bytes, progress) = (0, Progress::new(Some(run.count), true));
    let mut records = (0..run.count).zip(pool.iter().cycle()).map(|(count, (key, value))| {
        bytes += (key.len() + value.len()) as u64;
        (count, Record::new(&run.topic).key(key).value(value))
    });
    while let Some((count, timed)) = records.next() {
        progress.set(count);
        let sent = Instant::now();
        // The timing task ends at the first failure, and then there is no point in going on.
        if sample.send((sent, producer.send(timed).await?)).is_err() {
            break;
        }
        let untimed = records.by_ref().take((run.count / SAMPLES) as usize);
        producer.send_all(untimed.map(|(_, record)| record)).await?;
    }
    producer.flush().await?;
    drop((sample, progress));
    let latencies = timing.await.map_err(|error| Failure::Failed(error.to_string()))??;
    meter.report(run.count, bytes, latencies, run.json)
}

async fn consume(connection: &Connection, run: Run) -> Result<()> {
    let meter = Meter::start();
    let mut consumer = connection.builder()?.connect().await?.consumer().subscribe([&run.topic])?;
    notices::watch(consumer.control().health());
    let (mut records, mut bytes, mut latencies) = (0, 0, Vec::new());
    let progress = Progress::new(Some(run.count), true);
    while records < run.count {
        progress.set(records);
        let asked = Instant::now();
        match consumer.recv_event().await? {
            Some(Event::Batch(batch)) => {
                latencies.push(asked.elapsed());
                for record in
                    batch.iter().take((run.count - records).try_into().unwrap_or(usize::MAX))
                {
                    let value = record.value().unwrap_or_default();
                    black_box(value.last().copied());
                    bytes += (record.key().map_or(0, <[u8]>::len) + value.len()) as u64;
                    records += 1;
                }
                batch.ack();
            }
            Some(Event::CaughtUp) => {
                eprintln!("reached the end after {records} records; waiting for more")
            }
            _ => {}
        }
    }
    drop(progress);
    meter.report(records, bytes, latencies, run.json)
}
