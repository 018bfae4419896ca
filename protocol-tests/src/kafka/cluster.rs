//! Real brokers on loopback. The controller, or ZooKeeper, is a process of its own, so that any
//! broker can be killed.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use ottla::{Dialer, TcpDialer};
use parking_lot::Mutex;
use rustix::process::Signal;

use super::java::CLASS_PATH;
use super::process::scratch;
use super::{Process, Release};
use crate::Harness;

const CONTROLLER_ID: i32 = 100;
const START_LIMIT: Duration = Duration::from_secs(180);

const PLUGIN_SETTINGS: &str = "metric.reporters=Plugins$Telemetry
remote.log.storage.system.enable=true
remote.log.storage.manager.class.name=Plugins$Storage
remote.log.metadata.manager.listener.name=INTERNAL
remote.log.manager.task.interval.ms=500
rlmm.config.remote.log.metadata.topic.num.partitions=1
rlmm.config.remote.log.metadata.topic.replication.factor=1
rlmm.config.remote.log.metadata.topic.min.isr=1
transaction.partition.verification.enable=false
";

/// A running cluster. Dropping it ends its processes.
pub struct Kafka {
    release: Release,
    directory: PathBuf,
    brokers: Vec<Node>,
    controller: Node,
}

struct Node {
    directory: PathBuf,
    port: Mutex<u16>,
    java: Vec<String>,
    /// The process, and where in the log its output begins.
    running: Mutex<Option<(Process, usize)>>,
}

/// Changes to a cluster's setup.
pub(super) struct Extras<'a> {
    /// How many more ports `edit` needs.
    pub(super) ports: usize,
    /// Given those, rewrites each node's settings.
    pub(super) edit: &'a dyn Fn(&[u16], String) -> String,
    /// More arguments for formatting the storage.
    pub(super) format: &'a [String],
    /// More options for each JVM.
    pub(super) java: &'a [String],
}

impl Kafka {
    /// Starts so many brokers. Unless it is `for_speed`, the JVM is set to start quickly instead.
    pub fn start(release: Release, brokers: usize, for_speed: bool) -> Self {
        Self::start_with(
            release,
            brokers,
            for_speed,
            &Extras { ports: 0, edit: &|_, text| text, format: &[], java: &[] },
        )
    }

    /// Starts so many brokers with more settings, one to a line, which override the usual ones.
    pub fn start_configured(release: Release, brokers: usize, settings: &str) -> Self {
        let edit = |_: &[u16], usual: String| format!("{usual}{settings}\n");
        Self::start_with(
            release,
            brokers,
            false,
            &Extras { ports: 0, edit: &edit, format: &[], java: &[] },
        )
    }

    /// Starts one broker of the pinned release, with the plug-ins of `java/Plugins.java`. It lets any
    /// producer write in a transaction that no coordinator knows.
    pub fn start_with_plugins() -> Self {
        let edit = |_: &[u16], usual: String| usual + PLUGIN_SETTINGS;
        // The JVM takes the last class path that it is given.
        let java = ["-cp".to_owned(), CLASS_PATH.clone()];
        Self::start_with(
            Release::PINNED,
            1,
            false,
            &Extras { ports: 0, edit: &edit, format: &[], java: &java },
        )
    }

    pub(super) fn start_with(
        release: Release,
        brokers: usize,
        for_speed: bool,
        extras: &Extras<'_>,
    ) -> Self {
        let directory = tempfile::tempdir_in(scratch()).unwrap().keep();
        let (class_path, mut ports) =
            (release.class_path(), free_ports(1 + 2 * brokers + extras.ports).into_iter());
        let spare: Vec<_> = ports.by_ref().take(extras.ports).collect();
        let node = |name: String, port, main: &str, settings: String| {
            let directory = directory.join(name);
            fs::create_dir(&directory).unwrap();
            let file = directory.join("node.properties");
            let settings = (extras.edit)(&spare, settings);
            fs::write(&file, settings.replace("$DATA", &directory.join("data").to_string_lossy()))
                .unwrap();
            let tuning = if for_speed { "-Xmx2g" } else { "-Xmx512m -XX:TieredStopAtLevel=1" };
            let flags = format!(
                "{tuning} -XX:+UseSerialGC -XX:-UsePerfData -Dzookeeper.admin.enableServer=false -Dorg.slf4j.simpleLogger.showDateTime=true"
            );
            let java = (flags.split(' ').chain(["-cp", &class_path]))
                .chain(extras.java.iter().map(String::as_str))
                .chain([main, &file.to_string_lossy()])
                .map(str::to_owned)
                .collect();
            Node { directory, port: Mutex::new(port), java, running: Mutex::default() }
        };

        let quorum = ports.next().unwrap();
        let controller = match release.uses_zookeeper() {
            true => node(
                "zookeeper".into(),
                quorum,
                "org.apache.zookeeper.server.ZooKeeperServerMain",
                format!(
                    "dataDir=$DATA\nclientPort={quorum}\nclientPortAddress=127.0.0.1\ntickTime=500\nmaxSessionTimeout=60000\n"
                ),
            ),
            false => node(
                "controller".into(),
                quorum,
                "kafka.Kafka",
                controller_settings(quorum, brokers),
            ),
        };
        let brokers: Vec<_> = (1..=brokers)
            .map(|id| {
                let (port, internal) = (ports.next().unwrap(), ports.next().unwrap());
                node(
                    format!("broker-{id}"),
                    port,
                    "kafka.Kafka",
                    broker_settings(release, id, (port, internal), quorum, brokers),
                )
            })
            .collect();

        if !release.uses_zookeeper() {
            // Sixteen bytes in base64.
            let id = format!("ottla{:016x}A", rand::random::<u64>());
            let formatting: Vec<_> = brokers
                .iter()
                .chain([&controller])
                .map(|node| node.format(&id, extras.format))
                .collect();
            for mut process in formatting {
                assert!(process.0.wait().unwrap().success(), "cannot format a node's storage");
            }
        }
        controller.launch();
        controller.wait_until(|| TcpStream::connect((Ipv4Addr::LOCALHOST, quorum)).is_ok());
        brokers.iter().for_each(Node::launch);
        brokers.iter().for_each(Node::wait_until_started);
        Self { release, directory, brokers, controller }
    }

    /// Stops a broker in good order, with SIGTERM, and waits until it has gone.
    pub fn shut_down(&self, broker: i32) {
        if let Some((mut process, _)) = self.broker(broker).running.lock().take() {
            process.signal(Signal::TERM);
            process.0.wait().unwrap();
        }
    }

    /// The address of the KRaft controller.
    pub fn controller(&self) -> String {
        format!("127.0.0.1:{}", self.controller.port.lock())
    }

    /// What a broker has printed since it last started.
    pub fn output(&self, broker: i32) -> String {
        self.broker(broker).output()
    }

    /// Where a broker keeps its replica of a topic's first partition.
    pub fn log_directory(&self, broker: i32, topic: &str) -> PathBuf {
        let places = ["data", "data-spare"]
            .map(|data| self.broker(broker).directory.join(format!("{data}/{topic}-0")));
        places.into_iter().find(|place| place.exists()).unwrap()
    }

    pub(super) fn keep_logs(&self, test: &str) {
        let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/kafka-logs").join(test);
        fs::create_dir_all(&kept).unwrap();
        for node in fs::read_dir(&self.directory).unwrap().flatten() {
            let _ = fs::copy(
                node.path().join("log"),
                kept.join(node.file_name()).with_extension("log"),
            );
        }
    }

    fn broker(&self, id: i32) -> &Node {
        &self.brokers[id as usize - 1]
    }
}

impl Harness for Kafka {
    fn seeds(&self) -> Vec<String> {
        self.brokers.iter().map(|broker| format!("127.0.0.1:{}", broker.port.lock())).collect()
    }

    fn dialer(&self) -> Arc<dyn Dialer> {
        Arc::new(TcpDialer::new())
    }

    fn is_simulated(&self) -> bool {
        false
    }

    fn kill(&self, broker: i32) {
        self.broker(broker).running.lock().take();
    }

    fn freeze(&self, broker: i32) {
        self.broker(broker).running.lock().as_mut().unwrap().0.signal(Signal::STOP);
    }

    fn relocate(&self) {
        for (node, port) in self.brokers.iter().zip(free_ports(self.brokers.len())) {
            node.running.lock().take();
            let (file, old) =
                (node.java.last().unwrap(), std::mem::replace(&mut *node.port.lock(), port));
            fs::write(
                file,
                fs::read_to_string(file)
                    .unwrap()
                    .replace(&format!(":{old},"), &format!(":{port},")),
            )
            .unwrap();
        }
    }

    fn stranger(&self) -> BoxFuture<'_, Arc<dyn Harness>> {
        let release = self.release;
        Box::pin(async move {
            Arc::new(
                tokio::task::spawn_blocking(move || Self::start(release, 1, false)).await.unwrap(),
            ) as _
        })
    }

    /// Kafka 2.8 never repeats a change of the ISR that a deposed controller has failed (KAFKA-14010).
    fn stuck(&self) -> Vec<i32> {
        let is_stuck = |id: &i32| {
            self.release.uses_zookeeper()
                && self.broker(*id).output().contains("Failed to enqueue ISR change state")
        };
        (1..=self.brokers.len() as i32).filter(is_stuck).collect()
    }

    fn revive<'a>(&'a self, brokers: &'a [i32]) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let nodes = || brokers.iter().map(|&id| self.broker(id));
            let deadline = Instant::now() + START_LIMIT;
            // A broker exits if its last life's ZooKeeper session is still there, so try again.
            while !nodes()
                .map(|node| (node.launch(), node.has_started()).1)
                .fold(true, |all, up| all & up)
            {
                assert!(Instant::now() < deadline, "brokers {brokers:?} do not come back");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        })
    }
}

impl Node {
    fn format(&self, cluster_id: &str, more: &[String]) -> Process {
        let (settings, java) = (self.java.last().unwrap(), &self.java[..self.java.len() - 2]);
        let mut command = Command::new("java");
        command.args(java).args([
            "kafka.tools.StorageTool",
            "format",
            "-t",
            cluster_id,
            "-c",
            settings,
        ]);
        Process::spawn(
            command.args(more).env("LC_ALL", "C.UTF-8").stdout(Stdio::null()).stderr(Stdio::null()),
        )
    }

    /// Starts it, or thaws it if it is there already.
    fn launch(&self) {
        let mut running = self.running.lock();
        running.take_if(|(process, _)| process.0.try_wait().unwrap().is_some());
        if let Some((process, _)) = &mut *running {
            return process.signal(Signal::CONT);
        }
        let log =
            File::options().create(true).append(true).open(self.directory.join("log")).unwrap();
        let from = log.metadata().unwrap().len() as usize;
        let mut command = Command::new("java");
        command.args(&self.java).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        *running = Some((Process::spawn(&mut command), from));
    }

    fn output(&self) -> String {
        let from = self.running.lock().as_ref().map_or(0, |(_, from)| *from);
        String::from_utf8_lossy(&fs::read(self.directory.join("log")).unwrap()[from..]).into_owned()
    }

    fn has_started(&self) -> bool {
        self.output().lines().any(|line| {
            line.ends_with("Kafka Server started")
                || (line.contains("[KafkaServer id=") && line.ends_with("] started"))
        })
    }

    fn wait_until_started(&self) {
        self.wait_until(|| self.has_started());
    }

    fn wait_until(&self, ready: impl Fn() -> bool) {
        let deadline = Instant::now() + START_LIMIT;
        while !ready() {
            let ended = self.running.lock().as_mut().unwrap().0.0.try_wait().unwrap().is_some();
            assert!(
                !ended && Instant::now() < deadline,
                "a node did not start:\n{}",
                self.output()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// Ports below the ephemeral range, so that no outgoing socket takes one while its broker is down.
pub(super) fn free_ports(count: usize) -> Vec<u16> {
    let candidates = rand::random_range(15_000..30_000)..32_000;
    candidates
        .filter(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .take(count)
        .collect()
}

fn common_settings(brokers: usize) -> String {
    let min_isr = brokers.min(2);
    format!(
        "log.dirs=$DATA
auto.create.topics.enable=false
auto.leader.rebalance.enable=false
min.insync.replicas={min_isr}
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=500
replica.lag.time.max.ms=10000
replica.fetch.backoff.ms=100
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.session.timeout.ms=1000
group.consumer.max.session.timeout.ms=300000
group.consumer.min.heartbeat.interval.ms=500
offsets.retention.check.interval.ms=1000
offsets.topic.num.partitions=3
offsets.topic.replication.factor={brokers}
transaction.state.log.num.partitions=3
transaction.state.log.replication.factor={brokers}
transaction.state.log.min.isr={min_isr}
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
share.coordinator.state.topic.num.partitions=3
share.coordinator.state.topic.replication.factor={brokers}
share.coordinator.state.topic.min.isr={min_isr}
log.index.size.max.bytes=1048576
log.cleaner.dedupe.buffer.size=4194304
log.cleaner.backoff.ms=500
# Retention acts at once, and only on topics that ask for it: tests write records with old timestamps.
log.initial.task.delay.ms=0
log.retention.check.interval.ms=500
log.retention.ms=-1
producer.id.expiration.check.interval.ms=500
"
    )
}

fn kraft_settings(quorum: u16) -> String {
    format!(
        "controller.quorum.voters={CONTROLLER_ID}@127.0.0.1:{quorum}\ncontroller.listener.names=CONTROLLER\n"
    )
}

fn controller_settings(quorum: u16, brokers: usize) -> String {
    let own = format!(
        "process.roles=controller\nnode.id={CONTROLLER_ID}\nlisteners=CONTROLLER://127.0.0.1:{quorum}\n"
    );
    [own, kraft_settings(quorum), common_settings(brokers)].concat()
}

fn broker_settings(
    release: Release,
    id: usize,
    (port, internal): (u16, u16),
    quorum: u16,
    brokers: usize,
) -> String {
    let role = match release.uses_zookeeper() {
        true => format!(
            "broker.id={id}\nzookeeper.connect=127.0.0.1:{quorum}\nzookeeper.session.timeout.ms=3000\nzookeeper.connection.timeout.ms=30000\n"
        ),
        false => format!("process.roles=broker\nnode.id={id}\n{}", kraft_settings(quorum)),
    };
    let listeners = format!("CLIENT://127.0.0.1:{port},INTERNAL://127.0.0.1:{internal}");
    format!(
        "{role}listeners={listeners}
advertised.listeners={listeners}
inter.broker.listener.name=INTERNAL
broker.rack=rack-{id}
replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector
listener.security.protocol.map=CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
{}log.dirs=$DATA,$DATA-spare
",
        common_settings(brokers)
    )
}
