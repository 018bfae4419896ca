//! `ottla::blocking`, and messages made for unit tests. No test here runs inside a runtime.

use std::time::Duration;

use ottla::{Client, ErrorKind, Message, Record, blocking};
use ottla_testkit::Cluster;
use tokio::runtime::Runtime;

/// A cluster with the topic `t`, on a runtime that the test's own thread never enters.
fn cluster() -> (Cluster, Runtime) {
    let runtime = Runtime::new().unwrap();
    let cluster = runtime.block_on(Cluster::start(1)).unwrap();
    cluster.create_topic("t", 1);
    (cluster, runtime)
}

fn connect(cluster: &Cluster) -> blocking::Client {
    blocking::Client::connect(Client::builder(cluster.bootstrap())).unwrap()
}

#[test]
fn threads_share_a_producer_and_a_consumer_commits() {
    let (cluster, _runtime) = cluster();
    let client = connect(&cluster);
    let producer = client.producer(|builder| builder.build()).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..500 {
                    producer.send(Record::new("t").value("v")).unwrap();
                }
                producer.flush().unwrap();
            });
        }
    });
    let delivery = producer.send(Record::new("t")).unwrap();
    assert_eq!(producer.wait(delivery).unwrap().offset(), Some(2000));

    let mut consumer = client.consumer(|builder| builder.group("g").subscribe(["t"])).unwrap();
    for (offset, message) in (0..2001).zip(&mut consumer) {
        let message = message.unwrap();
        assert_eq!(message.offset(), offset);
        message.ack();
    }
    assert!(consumer.recv_timeout(Duration::from_millis(20)).unwrap().is_none());
    consumer.commit().unwrap();
    assert_eq!(cluster.committed("g", "t", 0), Some(2001));

    let control = consumer.control();
    assert!(!control.is_stopped());
    std::thread::spawn(move || control.stop());
    assert!(consumer.next().is_none() && consumer.control().is_stopped());
    consumer.close().unwrap();
}

#[test]
fn dropping_writes_and_commits_even_after_the_client_has_gone() {
    let (cluster, _runtime) = cluster();
    let linger = Duration::from_secs(20);
    let producer = connect(&cluster).producer(|builder| builder.linger(linger).build()).unwrap();
    producer.send(Record::new("t").value("v")).unwrap();
    drop(producer);
    assert_eq!(cluster.records("t", 0).len(), 1);

    let consumer = connect(&cluster).consumer(|builder| builder.group("g").subscribe(["t"]));
    let mut consumer = consumer.unwrap();
    consumer.recv_batch().unwrap().unwrap().ack();
    drop(consumer);
    assert_eq!(cluster.committed("g", "t", 0), Some(1));
}

#[test]
fn dropping_inside_a_task_writes_and_commits_too() {
    let (cluster, runtime) = cluster();
    let client = connect(&cluster);
    let producer =
        client.producer(|builder| builder.linger(Duration::from_secs(20)).build()).unwrap();
    producer.send(Record::new("t").value("v")).unwrap();
    runtime.block_on(async { drop(producer) });
    assert_eq!(cluster.records("t", 0).len(), 1);

    let mut consumer = client.consumer(|builder| builder.group("g").subscribe(["t"])).unwrap();
    consumer.recv().unwrap().unwrap().ack();
    client.block_on(async { drop(consumer) });
    assert_eq!(cluster.committed("g", "t", 0), Some(1));
}

#[test]
fn a_close_reports_what_has_failed_and_a_bad_setting_is_refused() {
    let (cluster, _runtime) = cluster();
    cluster.deny_topic("t", true);
    let client = blocking::Client::build(Client::builder(cluster.bootstrap())).unwrap();
    let producer = client.producer(|builder| builder.build()).unwrap();
    producer.send(Record::new("t")).unwrap();
    assert_eq!(producer.close().unwrap_err().kind(), ErrorKind::Unauthorized);

    let error = client.consumer(|builder| builder.buffer_size(0).subscribe(["t"])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_made_up_message_takes_every_answer() {
    let record = Record::new("t").timestamp(5);
    let message = Message::from_record(&record, 3);
    assert_eq!((message.timestamp(), message.key(), message.value()), (5, None, None));
    message.ack();
    Message::from_record(&record, 0).retry_after(Duration::from_secs(1));
    Message::from_record(&record, 1 << 62).into_receipt().ack();
    assert_eq!(Message::from_record(&Record::new("t"), 0).timestamp(), -1);
}
