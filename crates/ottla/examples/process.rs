//! Fifty handlers on three partitions, in order for each customer, with a dead-letter topic.
//!
//! `cargo run --example process`

mod setup;

use std::sync::Arc;
use std::time::Duration;

use ottla::{BoxError, Message, ProcessOptions, RetryPolicy};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (cluster, client) = setup::shop().await?;
    cluster.create_topic("orders.failed", 1);

    let consumer = client.consumer().group("billing").subscribe(["orders"])?;
    let control = consumer.control();
    let options = ProcessOptions::new(50)
        .retry(RetryPolicy::default().attempts(3))
        .dead_letter(client.producer().build()?, "orders.failed");
    let processing = tokio::spawn(consumer.process(options, charge));

    let mut letters = client.consumer().subscribe(["orders.failed"])?;
    if let Some(letter) = letters.recv().await? {
        for header in letter.headers() {
            println!("{}: {}", header.name(), str::from_utf8(header.value().unwrap_or_default())?);
        }
    }
    // A service would do this on SIGTERM. Running handlers finish and are committed, and the rest is read again.
    control.stop();
    Ok(processing.await??)
}

async fn charge(order: Arc<Message>) -> Result<(), BoxError> {
    let number: u32 = str::from_utf8(order.value().unwrap_or_default())?.parse()?;
    tokio::time::sleep(Duration::from_millis(10)).await;
    if number == 213 { Err("the card was declined".into()) } else { Ok(()) }
}

#[test]
fn it_runs() {
    main().unwrap();
}
