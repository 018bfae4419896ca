//! Neither per-record path allocates. The whole client runs on the counted thread, jobs included,
//! and the cluster on others.

use ottla::{Client, Compression, Header, Record};
use ottla_testkit::Cluster;
use tokio::runtime::{Builder, Runtime};

const WARM_UP: u64 = 10_000;
const RECORDS: u64 = 100_000;
/// Batches and requests do allocate, but there are thousands of records in each.
const AT_MOST: u64 = RECORDS / 50;

fn allocations(runtime: &Runtime, work: impl Future<Output = ()>) -> u64 {
    allocation_counter::measure(|| runtime.block_on(work)).count_total
}

#[test]
fn no_record_allocates() {
    for compression in [Compression::None, Compression::Lz4] {
        let (brokers, runtime) =
            (Runtime::new().unwrap(), Builder::new_current_thread().enable_all().build().unwrap());
        let cluster = brokers.block_on(Cluster::start(1)).unwrap();
        cluster.create_topic("t", 3);
        let client = runtime
            .block_on(Client::builder(cluster.bootstrap()).deterministic(1).connect())
            .unwrap();

        // Batches leave when they are full, so their number does not depend on the machine's speed.
        let producer =
            client.producer().compression(compression).linger(std::time::Duration::from_secs(100));
        let (mut producer, headers) = (producer.build().unwrap(), [Header::new("trace", "abc")]);
        let mut produce = async |count: u64| {
            for number in 0..count {
                let key = number.to_be_bytes();
                producer
                    .send(Record::new("t").key(&key).value(&[7; 100]).headers(&headers))
                    .await
                    .unwrap();
            }
            producer.flush().await.unwrap();
        };
        runtime.block_on(produce(WARM_UP));
        let producing = allocations(&runtime, produce(RECORDS));

        let mut consumer = client.consumer().group("g").subscribe(["t"]).unwrap();
        let consuming = allocations(&runtime, async {
            for _ in 0..RECORDS {
                let message = consumer.recv().await.unwrap().unwrap();
                assert_eq!((message.value().unwrap().len(), message.headers().count()), (100, 1));
                message.ack();
            }
        });

        let mut consumer = client.consumer().subscribe(["t"]).unwrap();
        let by_batch = allocations(&runtime, async {
            let mut bytes = 0;
            while bytes < 100 * RECORDS as usize {
                let batch = consumer.recv_batch().await.unwrap().unwrap();
                bytes += batch.iter().map(|record| record.value().unwrap().len()).sum::<usize>();
            }
        });
        println!(
            "{compression:?}: {producing} producing, {consuming} consuming, {by_batch} by batch"
        );
        assert!([producing, consuming, by_batch].iter().all(|count| (1..AT_MOST).contains(count)));
    }
}

/// Copying a table of all topics for each new one would show here, whatever the machine's speed.
#[test]
fn first_sends_cost_the_same_for_each_of_many_topics() {
    let bytes_for_each = |count: u64| {
        let brokers = Runtime::new().unwrap();
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let cluster = brokers.block_on(Cluster::start(1)).unwrap();
        let topics: Vec<_> = (0..count).map(|number| format!("topic-{number}")).collect();
        for topic in &topics {
            cluster.create_topic(topic, 1);
        }
        let connect = Client::builder(cluster.bootstrap()).deterministic(1).connect();
        let mut producer = runtime.block_on(connect).unwrap().producer().build().unwrap();
        let first_sends = async {
            for topic in &topics {
                producer.try_send(Record::new(topic).value("first")).unwrap();
            }
            producer.flush().await.unwrap();
        };
        allocation_counter::measure(|| runtime.block_on(first_sends)).bytes_total / count
    };
    let (among_few, among_many) = (bytes_for_each(250), bytes_for_each(2000));
    assert!(among_many < among_few * 3 / 2, "{among_few} bytes for each, and then {among_many}");
}
