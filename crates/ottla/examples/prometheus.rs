//! Serves a client's metrics to Prometheus, and scrapes them once itself.
//!
//! `cargo run --example prometheus --features metrics`

mod setup;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use ottla::{BoxError, Client};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // A service would choose a fixed port.
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    PrometheusBuilder::new().with_http_listener(address).install()?;

    let (cluster, _) = setup::shop().await?;
    let client =
        Client::builder(cluster.bootstrap()).report_metrics(Duration::from_millis(100)).build()?;
    let mut consumer = client.consumer().group("billing").subscribe(["orders"])?;
    for _ in 0..setup::ORDERS {
        consumer.recv().await?.into_iter().for_each(ottla::Message::ack);
    }

    let read_all = format!("ottla_records_read_total{{client_id=\"ottla\"}} {}", setup::ORDERS);
    for _ in 0..600 {
        let page = scrape(address)?;
        if page.contains(&read_all) && page.contains("ottla_lag{") {
            println!("http://{address}/metrics says:\n{page}");
            return Ok(consumer.close().await?);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Err("the records never showed in the metrics".into())
}

fn scrape(address: SocketAddr) -> std::io::Result<String> {
    let (mut socket, mut page) = (TcpStream::connect(address)?, String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut page)?;
    Ok(page)
}

#[test]
fn it_runs() {
    main().unwrap();
}
