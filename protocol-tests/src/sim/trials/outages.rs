//! A member sits idle, and then one of its brokers freezes or stops. It must be quiet before, ask
//! sparingly meanwhile, blame that broker alone, and read on afterwards.

use std::convert::Infallible;
use std::time::Duration;

use ottla::{BrokerState, Client, Consumer, GroupProtocol, Record};
use ottla_testkit::Cluster;
use ottla_wire::messages::ApiKey;
use tokio::time::{sleep, timeout};

use super::{
    Dice, GROUP, SECOND, Stage, Summary, TOPIC, ailing_brokers, beside, forbid_false_alarms,
};
use crate::Tap;

/// An idle poll lasts up to 5 s, silence takes a second more, and the looks are not continuous.
const NOTICED_WITHIN: Duration = Duration::from_secs(7);

/// How much a client has asked so far.
#[derive(Debug, Clone, Copy)]
struct Counts {
    metadata: u64,
    find_coordinator: u64,
    fetches: u64,
    heartbeats: u64,
    connections: u64,
}

impl Counts {
    async fn during(tap: &Tap, work: impl Future<Output = ()>) -> Self {
        let read = || {
            [
                tap.requests(ApiKey::Metadata),
                tap.requests(ApiKey::FindCoordinator),
                tap.requests(ApiKey::Fetch),
                tap.requests(ApiKey::Heartbeat) + tap.requests(ApiKey::ConsumerGroupHeartbeat),
                tap.requests(ApiKey::ApiVersions),
            ]
        };
        let before = read();
        work.await;
        let after = read();
        let [metadata, find_coordinator, fetches, heartbeats, connections] =
            std::array::from_fn(|index| after[index] - before[index]);
        Self { metadata, find_coordinator, fetches, heartbeats, connections }
    }
}

pub(super) async fn run(dice: &mut Dice) -> Summary {
    // Without a failover the partitions have no other replica to go to.
    let failover = dice.pick(&[9, 9, 3600]) * SECOND;
    let stage = Stage::new(Cluster::builder().failover_delay(failover), dice).await;
    let (builder, tap) = stage.context.tapped();
    let client = builder.build().unwrap();
    let mut consumer = client.consumer().group(GROUP).subscribe([TOPIC]).unwrap();
    beside(pass_records(&stage, &mut consumer), forbid_false_alarms(&client, None)).await;

    let victim = stage.cluster.leader(TOPIC, stage.any_partition(dice)).unwrap();
    let work = async {
        beside(check_idle(&stage, &tap), forbid_false_alarms(&client, None)).await;
        let outage = check_outage(&stage, &client, &tap, victim, dice);
        beside(outage, forbid_false_alarms(&client, Some(victim))).await
    };
    let outages_reported = beside(work, expect_nothing(&mut consumer)).await;

    stage.cluster.resume(victim);
    pass_records(&stage, &mut consumer).await;
    beside(sleep(10 * SECOND), expect_nothing(&mut consumer)).await;
    assert_eq!(ailing_brokers(&client), [], "alarms: a broker is blamed after it has come back");
    Summary { outages_reported, ..Summary::default() }
}

async fn check_idle(stage: &Stage, tap: &Tap) {
    sleep(20 * SECOND).await;
    let idle = Counts::during(tap, sleep(15 * SECOND)).await;
    let interval = if stage.context.protocol == GroupProtocol::Consumer { 5 } else { 3 };
    let is_quiet = idle.heartbeats <= 15 / interval + 1
        && idle.fetches <= 4 * stage.partitions as u64
        && idle.metadata + idle.find_coordinator + idle.connections == 0;
    assert!(is_quiet, "budget: an idle member made {idle:?} in 15 s");
}

/// Gives 1 if the outage lasted long enough that it had to be reported.
async fn check_outage(
    stage: &Stage,
    client: &Client,
    tap: &Tap,
    victim: i32,
    dice: &mut Dice,
) -> u64 {
    let freezes = dice.one_in(2);
    let seconds = dice.pick(&[2, 5, 8, 25, 40]);
    tracing::debug!(victim, freezes, seconds, "an outage begins");
    if freezes {
        stage.cluster.freeze(victim)
    } else {
        stage.cluster.stop(victim)
    }
    let lasts = seconds as u32 * SECOND;
    let must_be_reported = lasts > NOTICED_WITHIN;
    let outage = async {
        sleep(lasts.min(NOTICED_WITHIN)).await;
        let ailing = ailing_brokers(client);
        let is_silent = ailing.contains(&(Some(victim), BrokerState::Silent));
        let is_reported = if freezes { is_silent } else { !ailing.is_empty() };
        assert!(
            is_reported || !must_be_reported,
            "alarms: broker {victim} is out, and health has {ailing:?}"
        );
        sleep(lasts.saturating_sub(NOTICED_WITHIN)).await;
    };
    let asked = Counts::during(tap, outage).await;

    // About a silent broker, questions come a quarter of the wait apart, which makes seven in the
    // first four seconds, and then 750 ms apart. About one that refuses connections they come ten
    // a second, and after 15 s one a second. Each new connection also checks the cluster's id.
    let budget = 2 + if freezes { 2 + seconds * 4 / 3 } else { 9 * seconds.min(15) + seconds };
    let is_sparing =
        asked.metadata <= budget + asked.connections && asked.find_coordinator <= budget;
    assert!(is_sparing, "budget: {asked:?} in {seconds} s, where {budget} questions are allowed");
    let polls = stage.partitions as u64 * (5 + seconds / 2);
    assert!(
        asked.fetches <= polls,
        "budget: {asked:?} in {seconds} s, where {polls} fetches are allowed"
    );
    must_be_reported.into()
}

/// Writes a record to each partition, and sees it arrive and committed.
async fn pass_records(stage: &Stage, consumer: &mut Consumer) {
    let producer = stage.context.client().producer().build().unwrap();
    for partition in 0..stage.partitions {
        producer.send(Record::new(TOPIC).partition(partition).value("v")).await.unwrap();
    }
    producer.close().await.unwrap();
    for _ in 0..stage.partitions {
        let received = timeout(15 * SECOND, consumer.recv()).await;
        received
            .expect("progress: no record has come from a healthy cluster")
            .unwrap()
            .unwrap()
            .ack();
    }
    consumer.control().commit().await.unwrap();
}

async fn expect_nothing(consumer: &mut Consumer) -> Infallible {
    panic!("alarms: an idle member received {:?}", consumer.recv().await)
}
