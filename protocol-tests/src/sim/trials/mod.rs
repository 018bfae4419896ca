//! Trials: runs in which little enough goes wrong for the right outcome to be known exactly.
//!
//! In a storm nearly any delay, alarm or failure has an excuse, so a storm can only check that
//! nothing is lost or repeated. A trial draws one kind of hardship, leaves the client's timers at
//! their defaults, and checks progress, cost and alarms.

mod outages;
mod positions;
mod rejections;
mod slow_links;
mod stalls;

use std::convert::Infallible;
use std::time::Duration;

use ottla::{BrokerState, Client, GroupProtocol};
use ottla_testkit::{Cluster, ClusterBuilder, Release};
use tokio::time::{Instant, sleep};

use super::{Dice, GROUP, Summary, TOPIC};
use crate::embedded::simulate;
use crate::{Context, Embedded};

const SECOND: Duration = Duration::from_secs(1);

/// Runs the trial of a seed. Each of the five kinds has one seed in ten, and the rest have none.
pub fn run(seed: u64) -> Summary {
    simulate(async {
        let began = Instant::now();
        let dice = &mut Dice::new(!seed);
        let summary = match seed % 10 {
            1 => slow_links::run(dice).await,
            3 => outages::run(dice).await,
            5 => positions::run(dice).await,
            7 => stalls::run(dice).await,
            9 => rejections::run(dice).await,
            _ => Summary::default(),
        };
        Summary { trace: began.elapsed().as_millis() as u64, ..summary }
    })
}

/// A cluster with one topic, whose leaders and coordinator may be anywhere.
struct Stage {
    cluster: Embedded,
    context: Context,
    release: Release,
    brokers: i32,
    partitions: i32,
}

impl Stage {
    async fn new(builder: ClusterBuilder, dice: &mut Dice) -> Self {
        let release = dice.release();
        let brokers = dice.cluster_size(8);
        let partitions = 1 + dice.below(3) as i32;
        let cluster = Embedded::start(builder.pose_as(release).brokers(brokers as u16)).await;
        let protocol = match release == Release::Newest && !dice.one_in(3) {
            true => GroupProtocol::Consumer,
            false => GroupProtocol::Classic,
        };
        tracing::debug!(?release, brokers, partitions, ?protocol, "the trial's stage");
        let context = cluster.context_under(protocol);
        let stage = Self { cluster, context, release, brokers, partitions };
        stage.cluster.create_topic(TOPIC, partitions as usize);
        for partition in 0..partitions {
            stage.cluster.move_leader(TOPIC, partition, stage.any_broker(dice));
        }
        stage.cluster.move_coordinator(GROUP, stage.any_broker(dice));
        stage
    }

    async fn plain(dice: &mut Dice) -> Self {
        Self::new(Cluster::builder(), dice).await
    }

    fn any_broker(&self, dice: &mut Dice) -> i32 {
        1 + dice.below(self.brokers as u64) as i32
    }

    fn any_partition(&self, dice: &mut Dice) -> i32 {
        dice.below(self.partitions as u64) as i32
    }
}

/// The brokers that a client reports as silent or unreachable.
fn ailing_brokers(client: &Client) -> Vec<(Option<i32>, BrokerState)> {
    let states = client.health().brokers.into_iter().map(|broker| (broker.id, broker.state));
    states
        .filter(|(_, state)| matches!(state, BrokerState::Silent | BrokerState::Unreachable))
        .collect()
}

/// Panics as soon as the client blames any broker other than `culprit`.
async fn forbid_false_alarms(client: &Client, culprit: Option<i32>) -> Infallible {
    loop {
        for (id, state) in ailing_brokers(client) {
            assert!(
                id.is_some() && id == culprit,
                "alarms: healthy broker {id:?} is reported as {state:?}"
            );
        }
        sleep(SECOND / 2).await;
    }
}

/// Runs `work` with `watch` beside it.
async fn beside<T>(work: impl Future<Output = T>, watch: impl Future<Output = Infallible>) -> T {
    tokio::select! {
        biased;
        done = work => done,
        never = watch => match never {},
    }
}
