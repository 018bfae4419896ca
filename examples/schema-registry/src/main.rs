//! Writes an order in Avro to `orders` and a payment in Protobuf to `payments`, and then prints
//! both topics until it is interrupted.
//!
//! `cargo run -- BOOTSTRAP_SERVERS REGISTRY_URL`, with `REGISTRY_LOGIN=USER:PASSWORD` if the
//! registry needs one.

use std::fmt::Debug;

use ottla::{BoxError, Client, Record};
use schema_registry_example::avro::{Order, OrderCodec};
use schema_registry_example::protobuf::{Money, Payment, PaymentCodec};
use schema_registry_example::{BadRecord, DecodeError, handle_next, registry};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [bootstrap, url] = arguments.as_slice() else {
        return Err("usage: schema-registry-example BOOTSTRAP_SERVERS REGISTRY_URL".into());
    };
    let login = std::env::var("REGISTRY_LOGIN").ok();
    let login = match &login {
        Some(login) => Some(login.split_once(':').ok_or("REGISTRY_LOGIN must be USER:PASSWORD")?),
        None => None,
    };
    let registry = registry(url, login, reqwest::Client::builder())?;
    let orders = OrderCodec::new(&registry, "orders");
    let payments = PaymentCodec::new(&registry, "payments");
    let client = Client::builder(bootstrap.split(',')).connect().await?;

    let order = Order { id: 17, customer: "Ada".into(), items: vec!["tea".into()], note: None };
    let amount = Money { currency: "EUR".into(), cents: 450 };
    let payment = Payment { order_id: 17, amount: Some(amount) };
    let producer = client.producer().build()?;
    producer.send(Record::new("orders").key("17").value(orders.encode(&order).await?)).await?;
    producer
        .send(Record::new("payments").key("17").value(payments.encode(&payment).await?))
        .await?;
    producer.close().await?;

    tokio::try_join!(
        print_topic(&client, "orders", async |bytes| orders.decode(bytes).await),
        print_topic(&client, "payments", async |bytes| payments.decode(bytes).await),
    )?;
    Ok(())
}

async fn print_topic<T: Debug>(
    client: &Client,
    topic: &str,
    decode: impl AsyncFn(&[u8]) -> Result<T, DecodeError>,
) -> Result<(), BoxError> {
    let mut consumer = client.consumer().group(format!("{topic}-printer")).subscribe([topic])?;
    while handle_next(&mut consumer, &decode, print).await? {}
    Ok(consumer.close().await?)
}

fn print<T: Debug>(outcome: Result<Option<T>, BadRecord>) {
    match outcome {
        Ok(Some(value)) => println!("{value:?}"),
        Ok(None) => println!("a tombstone"),
        Err(bad_record) => eprintln!("{bad_record}"),
    }
}
