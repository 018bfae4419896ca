//! Consume, transform and produce, exactly once: each order gives one invoice, whatever dies.
//!
//! `cargo run --example exactly_once`

mod setup;

use ottla::{BoxError, Consumer, Record, Recovery, TransactionalProducer};

pub(crate) async fn pipeline(
    mut orders: Consumer,
    mut producer: TransactionalProducer,
    output: &str,
) -> ottla::Result<()> {
    while let Some(mut batch) = orders.recv_batch().await? {
        let mut transaction = producer.begin().await?;
        transaction.ack(batch.take_receipt());
        let work = async {
            for order in &batch {
                let invoice = [b"invoice ", order.value().unwrap_or_default()].concat();
                transaction.send(Record::new(output).value(invoice)).await?;
            }
            transaction.commit().await
        };
        match work.await {
            // The consumer has gone back, so the same orders come again.
            Err(error) if error.recovery() == Some(Recovery::Retry) => eprintln!("{error}"),
            outcome => outcome?,
        }
    }
    orders.close().await
}

#[tokio::main]
pub(crate) async fn main() -> Result<(), BoxError> {
    let (cluster, client) = setup::shop().await?;
    cluster.create_topic("invoices", 3);
    let producer = client.producer().transactional_id("billing-1").build_transactional().await?;
    let orders = client.consumer().group("billing").subscribe(["orders"])?;
    let (control, running) =
        (orders.control(), tokio::spawn(pipeline(orders, producer, "invoices")));

    let mut invoices = client.consumer().subscribe(["invoices"])?;
    for _ in 0..setup::ORDERS {
        invoices.recv().await?;
    }
    println!("{} invoices are committed", setup::ORDERS);
    control.stop();
    Ok(running.await??)
}
