//! The per-record paths, apart from any broker: the batch codec, and the hand-off to a producer.

use divan::Bencher;
use divan::counter::ItemsCount;
use ottla::{Client, Record};
use ottla_wire::batch::{Attributes, BatchWriter, NewRecord, RawBatch, RecordLayout};

const RECORDS: usize = 8000;
const KEY: &[u8] = b"key-00000017";
const VALUE: &[u8] = &[b'v'; 100];

fn main() {
    divan::main();
}

fn encode(body: &mut Vec<u8>) -> [u8; 61] {
    let mut writer = BatchWriter::default();
    body.clear();
    for _ in 0..RECORDS {
        writer.append(
            body,
            &NewRecord::new(0, Some(KEY), Some(divan::black_box(VALUE)), std::iter::empty()),
        );
    }
    writer.header(Attributes::default()).encode(body)
}

#[divan::bench]
fn encode_and_checksum(bencher: Bencher) {
    let mut body = Vec::new();
    bencher.counter(ItemsCount::new(RECORDS)).bench_local(|| encode(&mut body));
}

#[divan::bench]
fn check_and_walk(bencher: Bencher) {
    let mut body = Vec::new();
    let log = [&encode(&mut body)[..], &body].concat();
    bencher.counter(ItemsCount::new(RECORDS)).bench_local(|| {
        let batch = RawBatch::split_off(&mut divan::black_box(&log[..])).unwrap().unwrap();
        batch.verify().and_then(|()| RecordLayout::validate(&batch.header, batch.body())).unwrap();
        RecordLayout::all(batch.body())
            .filter_map(|record| record.value(batch.body()))
            .map(<[u8]>::len)
            .sum::<usize>()
    });
}

/// The runtime runs only between samples, so this is `send` alone.
#[divan::bench]
fn hand_off(bencher: Bencher) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let cluster = runtime.block_on(ottla_testkit::Cluster::start(1)).unwrap();
    cluster.create_topic("t", 6);
    let producer = runtime
        .block_on(Client::builder(cluster.bootstrap()).connect())
        .unwrap()
        .producer()
        .build()
        .unwrap();
    let flush = || {
        runtime.block_on(async {
            producer
                .send(Record::new("t").value(""))
                .await?
                .await
                .and(producer.clone().flush().await)
        })
    };
    bencher.counter(ItemsCount::new(RECORDS)).with_inputs(|| flush().unwrap()).bench_local_values(
        |()| {
            (0..RECORDS).for_each(|_| {
                drop(producer.try_send(Record::new("t").key(KEY).value(VALUE)).unwrap())
            });
        },
    );
}
