//! Runs every client through the workloads on one real broker, and prints the tables.
//!
//! `ROUNDS` (3), `CLIENTS` and `PARTS` (such as `W1,latency`) narrow it. With `CHART` it draws one there.

mod chart;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use ottla_bench::runner::{
    Cost, MIB, Order, Shape, Stage, build_java, finish, is_chosen, median, print_table,
};
use protocol_tests::kafka::{Listener, Secured};

/// The rivals come after `ottla`. `drop-in` is rdkafka's program on `ottla-rdkafka`.
const CLIENTS: [&str; 9] = [
    "floor",
    "drop-in",
    "ottla",
    "rdkafka",
    "krafka",
    "kacrab",
    "partitionline",
    "franz-go",
    "Java",
];
const WORKLOADS: [(&str, Shape); 6] = [
    ("W1", (6, 5_000_000, 100, "none")),
    ("W2", (6, 5_000_000, 100, "lz4")),
    ("W3", (6, 3_000_000, 100, "zstd")),
    ("W4", (6, 50_000, 10_000, "none")),
    ("TLS", (6, 5_000_000, 100, "none")),
    ("W5", (1000, 3_000_000, 100, "none")),
];
const MUSL: &str = "ottla-musl";
/// ottla's other paths and settings, with the workload that each runs on.
const PATHS: [(&str, &str); 6] = [
    ("W1", "produce-by-send"),
    ("W1", "produce-and-await"),
    ("W1", "produce-from-tasks"),
    ("W1", "consume-in-group"),
    ("W4", "produce-borrowed"),
    ("W4", "produce-on-1-connection"),
];

/// By workload, mode and client. A run that failed is `None`.
type Results = BTreeMap<(&'static str, &'static str, &'static str), Vec<Option<Cost>>>;

struct Bench {
    stage: Stage,
    broker: Secured,
    clients: Vec<&'static str>,
    rounds: usize,
    results: Results,
}

#[tokio::main]
async fn main() {
    build_java();
    let broker = Secured::start(true);
    let mut bench = Bench {
        stage: Stage::new(broker.context("bench").seeds().remove(0)),
        broker,
        clients: CLIENTS.into_iter().filter(|client| is_chosen("CLIENTS", client)).collect(),
        rounds: std::env::var("ROUNDS").map_or(3, |rounds| rounds.parse().unwrap()),
        results: Results::new(),
    };
    if is_chosen("PARTS", "latency") {
        bench.latency().await;
    }
    for (name, shape) in WORKLOADS.into_iter().filter(|workload| is_chosen("PARTS", workload.0)) {
        bench.throughput(name, shape).await;
    }
    bench.report();
    if is_chosen("PARTS", "idle") {
        let order = bench.stage.order((6, 30, 100, "none")).await;
        let cost = finish(order.to("idle").start("ottla")).unwrap();
        println!(
            "\nIdle for 30 s, a group member and a producer take {:.3}% of a core.",
            100.0 * cost.cpu / cost.elapsed
        );
    }
}

impl Bench {
    /// Everyone reads the same log, which ottla has written. Each round starts with another client.
    async fn throughput(
        &mut self,
        name: &'static str,
        shape @ (partitions, count, _, codec): Shape,
    ) {
        let applies = |client: &&str| {
            !matches!((*client, name), ("floor", "W2" | "W3" | "TLS") | ("partitionline", "W3"))
        };
        let clients = self.clients.iter().copied().filter(applies);
        let clients =
            clients.chain(Some(MUSL).filter(|_| name == "W1" && is_chosen("CLIENTS", MUSL)));
        let paths = PATHS.into_iter().filter(|path| path.0 == name).map(|path| (path.1, "ottla"));
        let mut runs: Vec<_> = clients
            .flat_map(|client| [("produce", client), ("consume", client)])
            .chain(paths)
            .collect();
        // One topic takes all the timed writes, and is emptied after each.
        let (mut log, mut sink) = (self.stage.order(shape).await, self.stage.order(shape).await);
        for order in [&mut log, &mut sink].into_iter().filter(|_| name == "TLS") {
            (order.seeds, order.ca) =
                (self.broker.address(Listener::Tls), Some(self.broker.pki.path("ca.crt")));
        }
        // Writing and reading it once also warms the broker up.
        self.stage
            .write(&log, "ottla")
            .await
            .and_then(|_| finish(log.to("consume").start("ottla")))
            .unwrap();
        // Its runs are so short that one stall of the disk can double them.
        for _ in 0..self.rounds * if name == "W4" { 3 } else { 1 } {
            for &(mode, client) in &runs {
                if self.results.get(&(name, mode, client)).is_some_and(|costs| costs[0].is_none()) {
                    continue;
                }
                let cost = match mode.starts_with("produce") {
                    true => self.stage.write(&sink.to(mode), client).await,
                    false => finish(log.to(mode).start(client)),
                };
                if mode.starts_with("produce") && partitions < 100 {
                    self.stage.empty(&sink).await;
                }
                let figures = cost.map(|cost| {
                    [cost.cpu / count as f64, cost.elapsed / 1e6, cost.peak_bytes / MIB]
                });
                eprintln!("{name} ({codec}) {mode} {client}: {figures:.0?} ns, ms, MiB");
                self.results.entry((name, mode, client)).or_default().push(cost);
            }
            runs.rotate_left(2);
        }
        self.stage.admin.delete_topics([log.topic, sink.topic]).await.all().unwrap();
    }

    /// The broker's tail shortens for as long as its JIT compiler works. So the first runs only warm
    /// it up, and each round starts with another client.
    async fn latency(&mut self) {
        const WARM_UP: usize = 4;
        let mut clients: Vec<_> =
            self.clients.iter().copied().filter(|client| *client != "floor").collect();
        let mut runs = vec!["ottla"; WARM_UP];
        // The tail varies more between rounds than between clients.
        for _ in 0..3 * self.rounds {
            runs.extend(&clients);
            clients.rotate_left(1);
        }
        for (run, client) in runs.into_iter().enumerate() {
            let order = self.stage.order((6, 50_000, 100, "none")).await;
            let order = Order { interval: Duration::from_micros(100), ..order };
            let (consumer, producer) = (order.to("consume").start(client), order.start(client));
            let cost = finish(producer).and_then(|_| finish(consumer));
            eprintln!(
                "latency {client}: {:.2?} ms",
                cost.map(|cost| [cost.median_latency / 1e6, cost.tail_latency / 1e6])
            );
            self.results
                .entry(("latency", "consume", client))
                .or_default()
                .extend((run >= WARM_UP).then_some(cost));
        }
    }

    /// `None` if it was not run, and `Some(None)` if any run failed.
    fn figure(
        &self,
        key: (&'static str, &'static str, &'static str),
        of: impl Fn(Cost) -> f64,
    ) -> Option<Option<f64>> {
        let costs: Option<Vec<_>> = self.results.get(&key)?.iter().copied().collect();
        Some(costs.and_then(|costs| median(costs.into_iter().map(of))))
    }

    /// Each client's figure, and then ottla's as a share of the best rival's.
    fn row(
        &self,
        label: String,
        (name, mode): (&'static str, &'static str),
        less_is_better: bool,
        of: impl Fn(Cost) -> f64,
    ) -> Vec<String> {
        let usual = mode.split('-').next().unwrap_or(mode);
        let figure = |client: &'static str| {
            self.figure((name, if client == "ottla" { mode } else { usual }, client), &of)
        };
        let rivals = CLIENTS[3..].iter().filter_map(|client| figure(client).flatten());
        let best = rivals.reduce(if less_is_better { f64::min } else { f64::max });
        let cells = self.clients.iter().map(|client| match figure(client) {
            None => "–".to_owned(),
            Some(None) => "failed".to_owned(),
            Some(Some(value)) => {
                let text = format!("{value:.*}", if value < 30.0 { 2 } else { 0 });
                if Some(value) == best { format!("**{text}**") } else { text }
            }
        });
        let ratio = figure("ottla")
            .flatten()
            .zip(best)
            .map_or("–".to_owned(), |(own, best)| format!("{:.2}", own / best));
        [label].into_iter().chain(cells).chain([ratio]).collect()
    }

    fn report(&self) {
        let heads = [&self.clients[..], &["ottla ÷ best rival"]].concat();
        let cases = WORKLOADS.iter().flat_map(|w| {
            ["produce", "consume"]
                .into_iter()
                .chain(PATHS.map(|path| path.1))
                .map(move |mode| (w.0, mode, w.1.1 as f64))
        });
        let cases: Vec<_> = cases
            .filter(|(name, mode, _)| self.results.contains_key(&(name, mode, "ottla")))
            .collect();
        type Figure = fn(Cost, f64) -> f64;
        let tables: [(&str, bool, Figure); 3] = [
            ("CPU for each record, in ns", true, |cost, count| cost.cpu / count),
            ("Records a second, in thousands", false, |cost, count| count * 1e6 / cost.elapsed),
            ("Peak memory, in MiB", true, |cost, _| cost.peak_bytes / MIB),
        ];
        for (title, less_is_better, of) in tables {
            let row = |&(name, mode, count): &(_, &'static str, _)| {
                self.row(
                    format!("{name} {}", mode.replace('-', " ")),
                    (name, mode),
                    less_is_better,
                    |cost| of(cost, count),
                )
            };
            print_table(title, &heads, &Vec::from_iter(cases.iter().map(row)));
        }
        for mode in ["produce", "consume"] {
            let cpu = |client| self.figure(("W1", mode, client), |cost| cost.cpu).flatten();
            if let Some((musl, glibc)) = cpu(MUSL).zip(cpu("ottla")) {
                println!(
                    "\nTo {mode} W1, ottla on musl needs {:.2} of the CPU that it does on glibc.",
                    musl / glibc
                );
            }
            if let Some((drop_in, rdkafka)) = cpu("drop-in").zip(cpu("rdkafka")) {
                let share = drop_in / rdkafka;
                println!("\nTo {mode} W1, the drop-in needs {share:.2} of rdkafka's CPU.");
            }
        }
        if is_chosen("PARTS", "latency") {
            let row = |label: &str, of: fn(Cost) -> f64| {
                self.row(label.into(), ("latency", "consume"), true, |cost| of(cost) / 1e6)
            };
            let rows = [
                row("Median", |cost| cost.median_latency),
                row("99th percentile", |cost| cost.tail_latency),
            ];
            print_table("Latency from send to receive, in ms", &heads, &rows);
        }
        if let Ok(path) = std::env::var("CHART") {
            let bars = |mode| {
                Vec::from_iter(CLIENTS[2..].iter().filter_map(|&c| {
                    Some((
                        c,
                        self.figure(("W1", mode, c), |cost| cost.cpu / WORKLOADS[0].1.1 as f64)??,
                    ))
                }))
            };
            chart::draw(
                Path::new(&path),
                [("Producing", bars("produce")), ("Consuming", bars("consume"))],
            );
        }
    }
}
