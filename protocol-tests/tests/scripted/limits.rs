use ottla::{Client, ClientBuilder, Compression, ErrorKind, Record};
use protocol_tests::workload::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::{SECOND, script};

#[test]
fn each_limit_gives_a_quick_error_that_names_it() {
    script(async |cluster, cx| {
        cluster.create_topic("wide", 1000);
        for (topic, compression) in [("t", Compression::None), ("wide", Compression::Lz4)] {
            let producer = cx.client().producer().compression(compression).build().unwrap();
            producer
                .send(Record::new(topic).partition(0).value(vec![0; 500_000]))
                .await
                .unwrap()
                .await
                .unwrap();
        }
        let client = || cx.builder(cx.seeds());
        let consumer = |client: ClientBuilder| client.build().unwrap().consumer();
        for (builder, topic, kind, text) in [
            (
                consumer(client().max_response_size(100_000)),
                "t",
                ErrorKind::LimitExceeded,
                "a response exceeds the limit of 100000 bytes",
            ),
            (
                consumer(client().max_decoded_size(50_000)),
                "wide",
                ErrorKind::LimitExceeded,
                "a decoded message exceeds the limit of 50000 bytes",
            ),
            (
                consumer(client()).max_decompressed_size(100_000),
                "wide",
                ErrorKind::CorruptRecords,
                "a decompressed batch exceeds the limit of 100000 bytes",
            ),
        ] {
            let error = timeout(SECOND, builder.subscribe([topic]).unwrap().recv())
                .await
                .unwrap()
                .unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
        }
        let producer =
            client().max_decoded_size(50_000).build().unwrap().producer().build().unwrap();
        let delivery = producer.send(Record::new("wide")).await.unwrap();
        assert_eq!(
            timeout(SECOND, delivery).await.unwrap().unwrap_err().kind(),
            ErrorKind::LimitExceeded
        );
    });
}

#[test]
fn metadata_for_a_hundred_thousand_partitions_works() {
    script(async |cluster, cx| {
        cluster.create_topic("huge", 100_000);
        let client = cx.client();
        assert_eq!(
            client.admin().describe_topics(["huge"]).await.all().unwrap()[0].partitions.len(),
            100_000
        );
        client
            .producer()
            .build()
            .unwrap()
            .send(numbered("huge", 7).partition(99_999))
            .await
            .unwrap()
            .await
            .unwrap();
        assert_eq!(read(&mut client.consumer().assign([("huge", 99_999)]).unwrap(), 1).await, [7]);
    });
}

#[tokio::test]
async fn a_tls_port_and_an_http_server_are_recognised() {
    const TLS_ALERT: &[u8] = &[0x15, 3, 3, 0, 2, 2, 0x50];
    for (answer, expected) in
        [(TLS_ALERT, "answered in TLS"), (b"HTTP/1.1 400 Bad Request\r\n\r\n", "answered in HTTP")]
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connect = Client::builder([listener.local_addr().unwrap().to_string()]).connect();
        let serve = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_u32().await.unwrap();
            socket.write_all(answer).await.unwrap();
            socket
        };
        let error = tokio::join!(connect, serve).0.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(expected),
            "{error:?}"
        );
    }
}
