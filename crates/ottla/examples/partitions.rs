//! One task for each partition. Partition 0 is slow, and the others do not wait for it.
//!
//! `cargo run --example partitions`

mod setup;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ottla::{BoxError, Control, PartitionStream};
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (_cluster, client) = setup::shop().await?;
    let mut partitions =
        client.consumer().group("billing").subscribe(["orders"])?.into_partitions();

    let (mut tasks, handled) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
    while let Some(stream) = partitions.recv().await? {
        tasks.spawn(read(stream, partitions.control(), handled.clone()));
    }
    partitions.close().await?;
    Ok(tasks.join_all().await.into_iter().collect::<ottla::Result<()>>()?)
}

/// The stream ends when its partition is revoked, or the consumer is stopped.
async fn read(
    mut stream: PartitionStream,
    control: Control,
    handled: Arc<AtomicUsize>,
) -> ottla::Result<()> {
    while let Some(message) = stream.recv().await? {
        if message.partition() == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        message.ack();
        let so_far = handled.fetch_add(1, Ordering::Relaxed) + 1;
        if control.lag(stream.topic_partition()) == Some(0) {
            println!("{} is up to date, after {so_far} orders in all", stream.topic_partition());
        }
        if so_far == setup::ORDERS {
            control.stop();
        }
    }
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}
