//! The deterministic simulation: the real client and the testkit on one thread, under paused
//! time, with faults and users that do random things. Everything follows from one seed.
//!
//! Every seed runs a storm, which has three phases: work under faults, recovery once they stop,
//! and the end of every task. `history.rs` holds its invariants. Half of the seeds also run one of
//! the `trials`. A broken invariant panics.

mod faults;
mod history;
mod members;
mod pipelines;
mod producers;
mod queues;
mod trials;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use history::History;
use ottla::{Client, Control, GroupProtocol, RetryPolicy, TopicPartition};
use ottla_testkit::{Cluster, Link, Release};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
pub use trials::run as trial;

use crate::embedded::simulate;
use crate::{Context, Embedded, MemoryStore, Tap, within};

const TOPIC: &str = "t";
const GROUP: &str = "g";
const BUSY_FOR: Duration = Duration::from_secs(6);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// What one run came to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Summary {
    /// A hash of everything that the users saw, and when.
    pub trace: u64,
    /// Records that were confirmed.
    pub confirmed: u64,
    /// Records that were reported as certainly not written.
    pub not_written: u64,
    /// Records that were reported as in doubt.
    pub unknown: u64,
    /// Deliveries to members, repeats included.
    pub delivered: u64,
    /// Times that a member heard of losing partitions.
    pub losses: u64,
    /// Records that were finished through a partition's own stream.
    pub streamed: u64,
    /// Records that were finished by a handler of `process`.
    pub processed: u64,
    /// Records that went through a pipeline exactly once.
    pub transformed: u64,
    /// Records that a share group finished.
    pub shared: u64,
    /// Records that crossed a slow link, or passed a quota.
    pub carried_slowly: u64,
    /// Brokers that were rightly reported as silent or unreachable.
    pub outages_reported: u64,
    /// Times that `PositionLost` was rightly reported.
    pub positions_lost: u64,
    /// Times that `Stalled` was rightly reported.
    pub stalls: u64,
    /// Records that failed through their own fault.
    pub rejected: u64,
}

struct World {
    cluster: Embedded,
    context: Context,
    brokers: i32,
    /// In front of the whole cluster, in some runs.
    link: Option<Link>,
    has_quotas: bool,
    /// Whether producers send some records that the topic rejects.
    has_bad_records: bool,
    /// The codes with which a fault has made a broker refuse a Produce.
    produce_errors: Mutex<Vec<i16>>,
    history: Mutex<History>,
    taps: Mutex<Vec<Tap>>,
    /// In a calm run nothing fails and nobody is killed, so stricter rules hold.
    calm: bool,
    /// Under the classic protocol, whether all members use an eager strategy.
    eager: bool,
    has_static_members: bool,
    /// Where all members keep their offsets, if not in the group.
    store: Option<MemoryStore>,
    /// The session of a KIP-848 group.
    session: Duration,
    members: Mutex<Vec<Control>>,
    pipelines: pipelines::Ledger,
    queues: queues::Ledger,
    quiet_at: Instant,
}

impl World {
    fn is_busy(&self) -> bool {
        Instant::now() < self.quiet_at
    }

    /// Under faults two members can both believe that they own a partition, for a while.
    fn check_sole_owner(&self, partition: &TopicPartition) {
        let owners = self
            .members
            .lock()
            .iter()
            .filter(|member| member.assignment().contains(partition))
            .count();
        assert!(owners == 1 || !self.calm, "{partition} has {owners} owners");
    }

    fn client(&self, dice: &mut Dice) -> (Client, Tap) {
        let retry = RetryPolicy::default().attempts(dice.attempts());
        self.client_with(retry.deadline(dice.millis(1000..20_000)), dice)
    }

    fn client_with(&self, retry: RetryPolicy, dice: &mut Dice) -> (Client, Tap) {
        let (builder, tap) = self.context.tapped();
        self.taps.lock().push(tap.clone());
        let builder = builder
            .deterministic(dice.0.random())
            .retry(retry)
            .metadata_max_age(Duration::from_secs(2));
        let builder =
            builder.request_timeout(dice.millis(500..4000)).connect_timeout(dice.millis(300..2000));
        (builder.build().unwrap(), tap)
    }
}

struct Dice(SmallRng);

impl Dice {
    fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    fn fork(&mut self) -> Self {
        Self(SmallRng::seed_from_u64(self.0.random()))
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.0.random_range(0..limit)
    }

    fn one_in(&mut self, cases: u64) -> bool {
        self.below(cases) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.0.random_range(range))
    }

    fn attempts(&mut self) -> u32 {
        self.pick(&[2, 5, u32::MAX, u32::MAX])
    }

    fn release(&mut self) -> Release {
        self.pick(&[Release::Newest, Release::Newest, Release::Kafka2_8, Release::Kafka2_1])
    }

    /// Three brokers, except in one of so many cases: a large cluster takes longer to run.
    fn cluster_size(&mut self, cases: u64) -> i32 {
        if self.one_in(cases) { self.pick(&[6, 12, 30, 100]) } else { 3 }
    }
}

/// Runs one seed's storm.
pub fn storm(seed: u64) -> Summary {
    simulate(async {
        let mut dice = Dice::new(seed);
        let release = dice.release();
        let brokers = dice.cluster_size(25);
        let calm = dice.one_in(5);
        let link = (!calm && dice.one_in(8)).then(|| Link::new(u64::MAX, dice.millis(0..100)));
        let mut builder = Cluster::builder()
            .brokers(brokers as u16)
            .pose_as(release)
            .transaction_version(dice.pick(&[0, 2]))
            .failover_delay(dice.millis(0..2500));
        if let Some(link) = &link {
            builder = builder.link(link.clone());
        }
        let cluster = Embedded::start(builder).await;
        let tasks_at_rest = alive_tasks();
        let is_modern = release == Release::Newest && !dice.one_in(4);
        let context = cluster.context_under(if is_modern {
            GroupProtocol::Consumer
        } else {
            GroupProtocol::Classic
        });
        let (session, store) = (dice.millis(1500..4000), dice.one_in(5).then(MemoryStore::default));
        if is_modern {
            context.probe.set_session(GROUP, session).await;
        }
        let has_pipelines = release != Release::Kafka2_1 && dice.one_in(3);
        let has_queues = release == Release::Newest && dice.one_in(3);
        cluster.create_topic(pipelines::OUTPUT, 2);
        if release == Release::Newest {
            context.probe.set_session(pipelines::GROUP, session).await;
            context.probe.set_group(queues::GROUP, queues::SETTINGS).await;
        }
        let limit = dice.pick(&["600", "1000000"]);
        context
            .probe
            .create_topic(TOPIC, 1 + dice.below(4) as i32, 3, &[("max.message.bytes", limit)])
            .await;
        cluster.set_topic_config(TOPIC, "message.timestamp.after.max.ms", "3600000");
        let history = Mutex::new(History::new(cluster.clone(), store.clone()));
        let quiet_at = Instant::now() + BUSY_FOR;
        let world = Arc::new(World {
            cluster,
            context,
            brokers,
            link,
            has_quotas: !calm && dice.one_in(8),
            has_bad_records: release != Release::Kafka2_1 && dice.one_in(4),
            produce_errors: Mutex::default(),
            history,
            taps: Mutex::default(),
            calm,
            eager: dice.one_in(3),
            has_static_members: !calm && release != Release::Kafka2_1,
            store,
            session,
            members: Mutex::default(),
            pipelines: Default::default(),
            queues: Default::default(),
            quiet_at,
        });

        let mut users = JoinSet::new();
        for id in 0..=dice.below(2) {
            users.spawn(producers::run(world.clone(), id, dice.fork()));
        }
        for id in 0..=dice.below(3) {
            users.spawn(members::come_and_go(world.clone(), id, dice.fork()));
        }
        if has_pipelines {
            users.spawn(pipelines::watch_output(world.clone(), dice.fork()));
            // Two of them may have the same id, and fence each other.
            for id in [0, 1, dice.below(6)].into_iter().take(1 + dice.below(3) as usize) {
                users.spawn(pipelines::come_and_go(world.clone(), id, dice.fork()));
            }
        }
        for _ in 0..u64::from(has_queues) * (1 + dice.below(3)) {
            users.spawn(queues::come_and_go(world.clone(), dice.fork()));
        }
        faults::run(&world, dice.fork()).await;
        within("every user's calls to end", users.join_all()).await;

        sleep(if world.has_quotas { faults::LONGEST_THROTTLE } else { faults::LONGEST_DELAY })
            .await;
        world.history.lock().check_log();
        within("every record to arrive", members::read_the_rest(&world, dice.fork())).await;

        let (mut transformed, mut shared) = (0, 0);
        if has_pipelines {
            transformed = within("every output", pipelines::finish(&world, dice.fork())).await;
        }
        if has_queues {
            shared = within("every shared record", queues::finish(&world, dice.fork())).await;
        }

        // The testkit notices that a client has gone only once it has answered what it holds.
        sleep(CLOSE_TIMEOUT).await;
        (1..=brokers).for_each(|broker| world.cluster.cut_connections(broker));
        sleep(Duration::from_millis(1)).await;
        assert_eq!(alive_tasks(), tasks_at_rest, "a task has outlived its handles");
        Summary { transformed, shared, ..world.history.lock().summary() }
    })
}

fn alive_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}
