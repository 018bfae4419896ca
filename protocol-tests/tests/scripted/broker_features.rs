//! The testkit's own features, where real Kafka cannot be their judge or would take minutes.

use std::time::Duration;

use ottla_testkit::{Cluster, Link};
use ottla_wire::messages::ApiVersionsRequest;
use protocol_tests::simulate;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use crate::{SECOND, script_on};

/// Sends `len` bytes to a client over a new connection. Gives the time taken and the largest read.
async fn download(link: &Link, len: usize) -> (Duration, usize) {
    let start = Instant::now();
    let (socket, mut server) = tokio::io::duplex(1 << 20);
    let mut client = link.carry(socket);
    tokio::spawn(async move { server.write_all(&vec![7; len]).await });
    let mut buffer = vec![0; 1 << 20];
    let mut reads = Vec::new();
    while let read @ 1.. = client.read(&mut buffer).await.unwrap() {
        reads.push(read);
    }
    assert_eq!(reads.iter().sum::<usize>(), len);
    (start.elapsed(), reads.into_iter().max().unwrap())
}

#[track_caller]
fn assert_about(took: Duration, seconds: f64) {
    assert!((took.as_secs_f64() / seconds - 1.0).abs() < 0.02, "{took:?} is not {seconds} s");
}

#[test]
fn a_link_carries_its_rate_in_small_pieces() {
    simulate(async {
        for rate in [1000, 25_000, 12_500_000] {
            let link = Link::new(rate as u64, SECOND / 5);
            let (took, largest) = download(&link, 2 * rate).await;
            // The handshake, two seconds' worth of bytes, and the way there.
            assert_about(took, 0.2 + 2.0 + 0.1);
            assert!(largest <= rate / 4, "a piece of {largest} bytes at {rate} a second");
        }
    });
}

#[test]
fn connections_share_a_link_equally() {
    simulate(async {
        let link = Link::new(100_000, Duration::ZERO);
        let (short, long) = tokio::join!(download(&link, 200_000), download(&link, 600_000));
        assert_about(short.0, 4.0);
        assert_about(long.0, 8.0);
    });
}

#[test]
fn a_new_rate_applies_to_open_connections() {
    simulate(async {
        let link = Link::new(10_000, Duration::ZERO);
        let change = async {
            sleep(SECOND).await;
            link.set_rate(0);
            sleep(5 * SECOND).await;
            link.set_rate(100_000);
        };
        let ((took, _), ()) = tokio::join!(download(&link, 110_000), change);
        assert_about(took, 7.0);
    });
}

#[test]
fn writes_run_ahead_of_a_link_but_not_without_limit() {
    simulate(async {
        let link = Link::new(1000, SECOND);
        let (socket, _reads_nothing) = tokio::io::duplex(1024);
        let mut client = link.carry(socket);
        let start = Instant::now();
        client.write_all(&[0; 100_000]).await.unwrap();
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert!(timeout(SECOND, client.write_all(&[0; 100_000])).await.is_err());

        link.set_rate(u64::MAX);
        client.write_all(&vec![0; 1 << 20]).await.unwrap();
        assert!(timeout(60 * SECOND, client.write_all(&vec![0; 5 << 20])).await.is_err());
    });
}

#[test]
fn a_cluster_behind_a_link_responds_after_a_round_trip() {
    let link = Link::new(u64::MAX, SECOND / 2);
    script_on(Cluster::builder().link(link), async |_, cx| {
        let start = Instant::now();
        cx.probe.call(1, 0, &ApiVersionsRequest::default()).await.unwrap();
        assert_about(start.elapsed(), 0.5 + 0.5);
    });
}

#[tokio::test]
async fn a_link_shapes_tcp_too() {
    let link = Link::new(500_000, Duration::from_millis(20));
    let cluster = Cluster::builder().brokers(1).link(link).start().await.unwrap();
    cluster.create_topic("t", 1);
    let client = ottla::Client::builder(cluster.bootstrap()).build().unwrap();
    let producer = client.producer().compression(ottla::Compression::None).build().unwrap();
    let start = Instant::now();
    let record = ottla::Record::new("t").value(&[0_u8; 200_000][..]);
    producer.send(record).await.unwrap().await.unwrap();
    assert!(start.elapsed() >= Duration::from_millis(400));
    assert_eq!(cluster.records("t", 0).len(), 1);
}
