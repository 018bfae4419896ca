//! TLS and SASL against a real broker's listeners.

mod admin;
mod certificates;
mod drop_in;
mod files;
mod grants;
mod kerberos;
mod sasl;
mod testkit;
mod tls;
mod tls_server;
mod tokens;

use std::sync::LazyLock;

use ottla::{Client, ClientBuilder, Error, ErrorKind, Tls, TlsSource};
use parking_lot::RwLock;
use protocol_tests::kafka::{Listener, Secured};
use protocol_tests::workload::*;
use protocol_tests::{Context, within};

static BROKER: LazyLock<Secured> = LazyLock::new(|| Secured::start(false));
/// A test that kills the broker has it alone.
static LEASE: RwLock<()> = RwLock::new(());

macro_rules! on_the_broker {
    ($($lease:ident $name:ident;)*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs Java, Maven and openssl: use `just test-kafka`"]
            fn kafka_since_3_5() {
                let (_lease, cx) = ($crate::LEASE.$lease(), $crate::BROKER.context(stringify!($name)));
                protocol_tests::log_to_test_output();
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.unwrap().block_on(super::$name(&cx));
            }
        }
    )*};
}
use on_the_broker;

fn file(name: &str) -> TlsSource {
    TlsSource::file(BROKER.pki.path(name))
}

fn trusting() -> Tls {
    Tls::new().trust(file("ca.crt"))
}

fn to(listener: Listener) -> ClientBuilder {
    Client::builder([BROKER.address(listener)])
}

async fn topic(cx: &Context) -> String {
    let name = cx.name();
    cx.probe.create_topic(&name, 2, 1, &[]).await;
    name
}

/// Writes records, and reads them back in a group.
async fn works(cx: &Context, builder: ClientBuilder) {
    let (topic, client) = (topic(cx).await, builder.connect().await.unwrap());
    write(&client, &topic, 0..2000).await;
    let builder = client.consumer().group(&topic).start_at(ottla::Position::Earliest);
    let mut consumer = builder.subscribe([&topic]).unwrap();
    assert_once_in_order(&read(&mut consumer, 2000).await, 0..2000);
    consumer.close().await.unwrap();
}

/// Asserts that each way to use a client fails for this reason, and without waiting for a timeout.
async fn is_refused(builder: ClientBuilder, why: &str) {
    let client = builder.retry(ottla::RetryPolicy::default().deadline(HOUR)).build().unwrap();
    let write = async { client.producer().build()?.send(numbered("t", 0)).await?.await };
    let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
    let errors: [Error; 3] = [
        within("a refusal", client.ready()).await.unwrap_err(),
        within("a refusal", write).await.unwrap_err(),
        within("a refusal", consumer.recv()).await.unwrap_err(),
    ];
    for error in errors {
        assert!(
            error.kind() == ErrorKind::Authentication && error.to_string().contains(why),
            "{error:?}"
        );
    }
}

const HOUR: std::time::Duration = std::time::Duration::from_secs(3600);
