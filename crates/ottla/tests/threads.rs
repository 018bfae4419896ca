//! One thread shows no lost wake-up, so these run the hand-offs on many, with budgets so small
//! that everyone has to wait all the time.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla::{Client, Consumer, Control, Delivery, Producer, Record};
use ottla_testkit::Cluster;
use tokio::task::JoinSet;

const TASKS: u32 = 16;
const EACH: u32 = 3000;

#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
async fn many_tasks_share_a_producer_and_answer_for_one_consumer() {
    let cluster = Cluster::start(3).await.unwrap();
    cluster.create_topic("t", 5);
    let client = Client::builder(cluster.bootstrap()).build().unwrap();
    let producer = client
        .producer()
        .buffer_size(8000)
        .batch_size(2000)
        .linger(Duration::ZERO)
        .build()
        .unwrap();
    let mut consumer = client.consumer().group("g").buffer_size(8000).subscribe(["t"]).unwrap();

    let mut tasks = JoinSet::new();
    for task in 0..TASKS {
        let mut producer = producer.clone();
        tasks.spawn(async move {
            for number in 0..EACH {
                let (key, value) = (task.to_be_bytes(), number.to_be_bytes());
                let delivery =
                    producer.send(Record::new("t").key(&key).value(&value)).await.unwrap();
                match (number + task) % 200 {
                    0 => drop(delivery.await.unwrap()),
                    100 => producer.flush().await.unwrap(),
                    _ => {}
                }
            }
        });
    }
    let everything = async {
        let mut next = BTreeMap::<Vec<u8>, u32>::new();
        for _ in 0..TASKS * EACH {
            let message = consumer.recv().await.unwrap().unwrap();
            let expected = next.entry(message.key().unwrap().to_vec()).or_default();
            assert_eq!(message.value().unwrap(), expected.to_be_bytes());
            *expected += 1;
            tokio::spawn(async move { message.ack() });
        }
        tasks.join_all().await;
        producer.close().await.unwrap();
        consumer.close().await.unwrap();
    };
    tokio::time::timeout(Duration::from_secs(120), everything).await.unwrap();
    let committed: i64 =
        (0..5).filter_map(|partition| cluster.committed("g", "t", partition)).sum();
    assert_eq!(committed, i64::from(TASKS * EACH));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
async fn a_close_that_races_with_sends_settles_every_accepted_record() {
    let cluster = Cluster::start(1).await.unwrap();
    let client = Client::builder(cluster.bootstrap()).build().unwrap();
    for round in 0..30 {
        let topic = format!("t{round}");
        cluster.create_topic(&topic, 1);
        let (producer, mut tasks) = (
            client.producer().batch_size(300).buffer_size(20_000).build().unwrap(),
            JoinSet::new(),
        );
        for _ in 0..4 {
            let (producer, topic) = (producer.clone(), topic.clone());
            tasks.spawn(async move {
                let mut deliveries = Vec::new();
                while let Ok(delivery) = producer.send(Record::new(&topic).value("v")).await {
                    deliveries.push(delivery);
                }
                futures_util::future::try_join_all(deliveries).await.unwrap().len()
            });
        }
        tokio::time::sleep(Duration::from_millis(round % 5)).await;
        producer.close().await.unwrap();
        let logged = cluster.records(&topic, 0).len();
        let accepted =
            tokio::time::timeout(Duration::from_secs(120), tasks.join_all()).await.unwrap();
        assert_eq!(accepted.iter().sum::<usize>(), logged);
    }
}

#[test]
fn handles_can_go_to_any_task() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Client, Producer, Delivery, Consumer, Control, ottla::admin::Admin, ottla::Error)>(
    );
    shareable::<(ottla::Message, ottla::Batch, ottla::Receipt, ottla::Event)>();
}

#[test]
fn when_the_runtime_goes_nothing_is_left_waiting() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (delivery, mut consumer, _producer) = runtime().block_on(async {
        let client = Client::builder(["127.0.0.1:1"]).build().unwrap();
        let producer = client.producer().build().unwrap();
        (
            producer.try_send(Record::new("t")).unwrap(),
            client.consumer().subscribe(["t"]).unwrap(),
            producer,
        )
    });
    runtime().block_on(async {
        assert_eq!(delivery.await.unwrap_err().kind(), ottla::ErrorKind::Closed);
        assert_eq!(consumer.recv().await.unwrap_err().kind(), ottla::ErrorKind::Closed);
    });
}

/// It only has to compile.
#[test]
fn so_can_the_futures_of_transactions_share_groups_and_admin_calls() {
    use ottla::admin::*;
    fn sendable(_: impl Future + Send) {}
    let _ = |client: Client,
             mut producer: ottla::TransactionalProducer,
             mut queue: ottla::ShareConsumer| {
        sendable(client.producer().build_transactional());
        sendable(client.health().changed());
        sendable(async move {
            let transaction = producer.begin().await?;
            transaction.send(ottla::Record::new("t")).await?;
            transaction.commit().await?;
            producer.begin().await?.abort().await?;
            queue.recv().await?.ack();
            queue.flush().await.and(queue.close().await).and(producer.close().await)
        });
        let (admin, at) = (client.admin(), || ottla::TopicPartition::new("t", 0));
        let (start, sha) = (ottla::Position::Earliest, ScramMechanism::Sha256);
        macro_rules! calls {
            ($($method:ident($($argument:expr),*);)*) => { $(sendable(async { admin.$method($($argument),*).await });)* };
        }
        calls! {
            cluster(); features(); update_features([("f", 1)]); describe_log_dirs([1]); move_replicas(1, [(at(), "d")]);
            list_topics(); describe_topics(["t"]); create_topics([NewTopic::new("t")]); delete_topics(["t"]);
            grow_topics([("t", 2)]); list_offsets([(at(), start)]); delete_records([(at(), 0)]);
            describe_configs([ConfigResource::AllBrokers]); alter_configs([(ConfigResource::AllBrokers, [ConfigChange::unset("c")])]);
            list_groups(); describe_groups(["g"]); delete_groups(["g"]); remove_members("g", ["m"]); group_offsets("g");
            group_lag("g"); alter_group_offsets("g", [(at(), 0)]); reset_group_offsets("g", [(at(), start)]);
            delete_group_offsets("g", [at()]); describe_acls(AclFilter::any()); create_acls([]); delete_acls([AclFilter::any()]);
            describe_quotas(); alter_quotas([(QuotaEntity::new(), "q", None)]); list_scram_users();
            set_scram_users(sha, [("u", "p")]); delete_scram_users(sha, ["u"]); elect_leaders(Election::Preferred, [at()]);
            reassign_partitions([(at(), None)]); list_reassignments(); describe_producers([at()]); list_transactions();
            describe_transactions(["x"]);
        }
    };
}

/// It only has to compile.
#[test]
fn and_so_can_those_of_consumers_and_producers_with_all_that_they_give() {
    use ottla::*;
    fn sendable(_: impl Future + Send) {}
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(
        ClientBuilder,
        ProducerBuilder,
        ConsumerBuilder,
        ShareConsumerBuilder,
        ProcessOptions,
        Properties,
    )>();
    shareable::<(
        ShareConsumer,
        ShareMessage,
        TransactionalProducer,
        admin::Admin,
        Health,
        Metrics,
        Event,
    )>();
    shareable::<(PartitionStreams, PartitionStream)>();
    let _ = |client: Client,
             mut producer: Producer,
             [mut one, two, three]: [Consumer; 3],
             at: TopicPartition| {
        sendable(Client::builder(["seed"]).connect());
        sendable(client.ready());
        sendable(async {
            producer.send(Record::new("t")).await?.await?;
            producer.flush().await.and(producer.close().await)
        });
        sendable(async {
            let control = one.control();
            control.commit().await.and(control.commit_with_metadata(&at, "").await)?;
            control.committed_metadata(&at).await?;
            control.seek(&at, Position::Earliest).await.and(control.rewind().await)?;
            let _held = (one.recv().await?, one.recv_batch().await?, one.recv_event().await?);
            Receipt::default().revoked().await;
            one.close().await
        });
        sendable(two.process(ProcessOptions::new(1), |_| async { Ok(()) }));
        sendable(async {
            let mut streams = three.into_partitions();
            streams.recv().await?.unwrap().recv().await?;
            streams.close().await
        });
        sendable(async {
            let names = [String::new()];
            client.admin().describe_topics(names.iter().map(|name| name.as_str())).await
        });
    };
}
