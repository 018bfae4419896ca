//! The example against the bytes of Confluent's serializers, a testkit cluster and a mock registry.

mod registry;

use std::fmt::Debug;
use std::process::Stdio;
use std::time::Duration;

use ottla::{Client, Record};
use ottla_testkit::Cluster;
use registry::{LOGIN, MockRegistry};
use schema_registry_example::avro::{Order, OrderCodec};
use schema_registry_example::protobuf::{Money, Payment, PaymentCodec};
use schema_registry_example::{BadRecord, DecodeError, handle_next, registry};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::time::timeout;

const ORDER: &[u8] = include_bytes!("fixtures/order.bin");
const EMPTY_ORDER: &[u8] = include_bytes!("fixtures/empty-order.bin");
const PAYMENT: &[u8] = include_bytes!("fixtures/payment.bin");
const EMPTY_PAYMENT: &[u8] = include_bytes!("fixtures/empty-payment.bin");
const MONEY: &[u8] = include_bytes!("fixtures/money.bin");

/// Where the last field of `ORDER` is.
const NOTE_STARTS_AT: usize = 26;

const NO_SCHEMA_ID: &[u8] = b"{\"id\": 17}";
const UNKNOWN_SCHEMA_ID: &[u8] = &[0, 0, 0, 0, 99, 0];

const GROUP: &str = "readers";
const PARTITION: i32 = 1;
const PATIENCE: Duration = Duration::from_secs(60);

/// What `ORDER` and `EMPTY_ORDER` were made from.
fn orders() -> [Order; 2] {
    let items = vec!["tea".into(), "jam".into()];
    [
        Order { id: 1 << 40, customer: "Zoë".into(), items, note: Some("ring twice".into()) },
        Order { id: -1, customer: String::new(), items: Vec::new(), note: None },
    ]
}

/// What `PAYMENT` and `EMPTY_PAYMENT` were made from.
fn payments() -> [Payment; 2] {
    let amount = Money { currency: "EUR".into(), cents: -450 };
    [Payment { order_id: 1 << 40, amount: Some(amount) }, Payment::default()]
}

struct Shop {
    cluster: Cluster,
    client: Client,
    registry: MockRegistry,
}

impl Shop {
    async fn start() -> Self {
        let cluster = Cluster::start(1).await.unwrap();
        cluster.create_topic("orders", 2);
        cluster.create_topic("payments", 2);
        let client = Client::builder(cluster.bootstrap()).connect().await.unwrap();
        Self { cluster, client, registry: MockRegistry::start().await }
    }

    async fn write(&self, topic: &str, values: &[Option<&[u8]>]) {
        let producer = self.client.producer().build().unwrap();
        for value in values {
            let record = Record::new(topic).partition(PARTITION).optional_value(*value);
            producer.send(record).await.unwrap();
        }
        producer.close().await.unwrap();
    }

    async fn read<T>(
        &self,
        topic: &str,
        count: usize,
        decode: impl AsyncFn(&[u8]) -> Result<T, DecodeError>,
    ) -> Vec<Result<Option<T>, BadRecord>> {
        let mut consumer = self.client.consumer().group(GROUP).subscribe([topic]).unwrap();
        let mut outcomes = Vec::new();
        for _ in 0..count {
            let next = handle_next(&mut consumer, &decode, |outcome| outcomes.push(outcome));
            assert!(timeout(PATIENCE, next).await.unwrap().unwrap());
        }
        consumer.close().await.unwrap();
        outcomes
    }

    fn values(&self, topic: &str) -> Vec<Vec<u8>> {
        let records = self.cluster.records(topic, PARTITION);
        records.iter().map(|record| record.value.as_ref().unwrap().to_vec()).collect()
    }

    /// Writes the bad values and then a good one, and checks what the consumer makes of them.
    async fn assert_reported<T: Debug + PartialEq>(
        &self,
        topic: &str,
        bad: &[&[u8]],
        (good, expected): (&[u8], T),
        decode: impl AsyncFn(&[u8]) -> Result<T, DecodeError>,
    ) {
        let values: Vec<_> = bad.iter().copied().chain([good]).map(Some).collect();
        self.write(topic, &values).await;
        let mut outcomes = self.read(topic, values.len(), decode).await;
        assert_eq!(outcomes.pop().unwrap().unwrap(), Some(expected));
        for (offset, outcome) in outcomes.into_iter().enumerate() {
            let report = outcome.unwrap_err().to_string();
            let place = format!("{topic} at partition {PARTITION}, offset {offset}:");
            assert!(report.contains(&place), "{report}");
        }
        assert_eq!(self.cluster.committed(GROUP, topic, PARTITION), Some(values.len() as i64));
    }
}

#[tokio::test]
async fn avro_is_written_as_confluent_writes_it() {
    let shop = Shop::start().await;
    let codec = OrderCodec::new(&shop.registry.settings(), "orders");
    for order in orders() {
        shop.write("orders", &[Some(&codec.encode(&order).await.unwrap())]).await;
    }
    assert_eq!(shop.values("orders"), [ORDER, EMPTY_ORDER]);
}

#[tokio::test]
async fn protobuf_is_written_as_confluent_writes_it() {
    let shop = Shop::start().await;
    let codec = PaymentCodec::new(&shop.registry.settings(), "payments");
    for payment in payments() {
        shop.write("payments", &[Some(&codec.encode(&payment).await.unwrap())]).await;
    }
    assert_eq!(shop.values("payments"), [PAYMENT, EMPTY_PAYMENT]);
}

#[tokio::test]
async fn confluents_avro_and_a_tombstone_are_read() {
    let shop = Shop::start().await;
    let codec = OrderCodec::new(&shop.registry.settings(), "orders");
    shop.write("orders", &[Some(ORDER), None, Some(EMPTY_ORDER)]).await;
    let read = shop.read("orders", 3, async |bytes| codec.decode(bytes).await).await;
    let read: Vec<_> = read.into_iter().map(Result::unwrap).collect();
    let [full, empty] = orders();
    assert_eq!(read, [Some(full), None, Some(empty)]);
}

#[tokio::test]
async fn confluents_protobuf_is_read() {
    let shop = Shop::start().await;
    let codec = PaymentCodec::new(&shop.registry.settings(), "payments");
    shop.write("payments", &[Some(PAYMENT), Some(EMPTY_PAYMENT)]).await;
    let read = shop.read("payments", 2, async |bytes| codec.decode(bytes).await).await;
    let read: Vec<_> = read.into_iter().map(Result::unwrap).collect();
    assert_eq!(read, payments().map(Some));
}

#[tokio::test]
async fn bad_avro_is_reported_by_partition_and_offset_and_passed_over() {
    let shop = Shop::start().await;
    let codec = OrderCodec::new(&shop.registry.settings(), "orders");
    let mut bad = vec![NO_SCHEMA_ID, UNKNOWN_SCHEMA_ID, PAYMENT];
    bad.extend((0..NOTE_STARTS_AT).map(|length| &ORDER[..length]));
    let [order, _] = orders();
    shop.assert_reported("orders", &bad, (ORDER, order), async |bytes| codec.decode(bytes).await)
        .await;
}

/// A fault of apache-avro's, which the manual warns of.
#[tokio::test]
async fn avro_that_ends_before_an_optional_last_field_is_read_without_it() {
    let registry = MockRegistry::start().await;
    let codec = OrderCodec::new(&registry.settings(), "orders");
    let [order, _] = orders();
    let decoded = codec.decode(&ORDER[..NOTE_STARTS_AT]).await.unwrap();
    assert_eq!(decoded, Order { note: None, ..order });
}

#[tokio::test]
async fn bad_protobuf_is_reported_by_partition_and_offset_and_passed_over() {
    let shop = Shop::start().await;
    let codec = PaymentCodec::new(&shop.registry.settings(), "payments");
    // The first six bytes name `Money`, with nothing set. That alone is also a valid `Payment`.
    let empty_money = &MONEY[..6];
    let cut_short = &PAYMENT[..PAYMENT.len() - 1];
    let bad = [b"", NO_SCHEMA_ID, UNKNOWN_SCHEMA_ID, cut_short, MONEY, empty_money, ORDER];
    let [payment, _] = payments();
    let decode = async |bytes: &[u8]| codec.decode(bytes).await;
    shop.assert_reported("payments", &bad, (PAYMENT, payment), decode).await;
}

#[tokio::test]
async fn a_refused_login_or_an_untrusted_registry_passes_no_record_over() {
    let shop = Shop::start().await;
    shop.write("orders", &[Some(ORDER)]).await;
    let url = &shop.registry.url;
    let wrong_password = registry(url, Some((LOGIN.0, "wrong")), shop.registry.http());
    let wrong_certificate = registry(url, Some(LOGIN), MockRegistry::start().await.http());
    for settings in [wrong_password.unwrap(), wrong_certificate.unwrap()] {
        let codec = OrderCodec::new(&settings, "orders");
        let mut consumer = shop.client.consumer().group(GROUP).subscribe(["orders"]).unwrap();
        let decode = async |bytes: &[u8]| codec.decode(bytes).await;
        let next = handle_next(&mut consumer, decode, |outcome| panic!("handled {outcome:?}"));
        let error = timeout(PATIENCE, next).await.unwrap().unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(DecodeError::Registry(_))), "{error}");
        consumer.close().await.unwrap();
        assert_eq!(shop.cluster.committed(GROUP, "orders", PARTITION).unwrap_or(0), 0);

        let outcome = PaymentCodec::new(&settings, "payments").decode(PAYMENT).await;
        assert!(matches!(outcome, Err(DecodeError::Registry(_))), "{outcome:?}");
    }
}

#[tokio::test]
async fn the_program_prints_what_it_wrote_and_reports_a_bad_record() {
    let shop = Shop::start().await;
    shop.write("orders", &[Some(NO_SCHEMA_ID)]).await;
    let mut program = tokio::process::Command::new(env!("CARGO_BIN_EXE_schema-registry-example"))
        .args([&shop.cluster.bootstrap().join(","), &shop.registry.url])
        .env_clear()
        .env("REGISTRY_LOGIN", format!("{}:{}", LOGIN.0, LOGIN.1))
        .env("SSL_CERT_FILE", shop.registry.certificate())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();

    let [report] = first_lines(program.stderr.as_mut().unwrap()).await;
    assert!(report.contains("orders at partition 1, offset 0:"), "{report}");
    let mut printed: [String; 2] = first_lines(program.stdout.as_mut().unwrap()).await;
    printed.sort();
    let expected = [
        r#"Order { id: 17, customer: "Ada", items: ["tea"], note: None }"#,
        r#"Payment { order_id: 17, amount: Some(Money { currency: "EUR", cents: 450 }) }"#,
    ];
    assert_eq!(printed, expected);
}

async fn first_lines<const N: usize>(output: impl AsyncRead + Unpin) -> [String; N] {
    let mut output = BufReader::new(output).lines();
    let mut lines = [const { String::new() }; N];
    for line in &mut lines {
        *line = timeout(PATIENCE, output.next_line()).await.unwrap().unwrap().unwrap();
    }
    lines
}
