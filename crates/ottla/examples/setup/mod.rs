//! What every example starts from: a cluster in this process, with some orders in it.

use ottla::{BoxError, Client, Record};
use ottla_testkit::Cluster;

pub(crate) const ORDERS: usize = 300;

/// The topic `orders` has three partitions. Each record's key is a customer, and its value a number.
pub(crate) async fn shop() -> Result<(Cluster, Client), BoxError> {
    let cluster = Cluster::start(1).await?;
    cluster.create_topic("orders", 3);
    let client = Client::builder(cluster.bootstrap()).connect().await?;
    let producer = client.producer().build()?;
    for number in 0..ORDERS {
        let customer = format!("customer-{}", number % 50);
        producer.send(Record::new("orders").key(customer).value(number.to_string())).await?;
    }
    producer.close().await?;
    Ok((cluster, client))
}
