//! ottla alone, on its defaults, where size or misfortune could make it swell or slow down.

mod proxy;

use std::net::TcpListener;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ottla::{Client, Consumer, Strategy};
use ottla_bench::job::KEY_LEN;
use ottla_bench::runner::{Cost, MIB, Order, Stage, finish, print_table};
use protocol_tests::kafka::{Kafka, Release};
use protocol_tests::{Harness, eventually};
use tracing::Subscriber;
use tracing::span::Id;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

const ROUND_TRIP: Duration = Duration::from_millis(20);
const MEMBERS: usize = 100;

#[tokio::main]
async fn main() {
    let kafka = Kafka::start(Release::chosen(), 1, true);
    let (stage, mut rows) = (Stage::new(kafka.seeds().remove(0)), Vec::new());
    let mut note = |label: &str, order: &Order, cost: Option<Cost>| {
        let cost = cost.unwrap_or_else(|| panic!("{label} failed"));
        let cpu = if order.mode.contains('-') {
            "–".into()
        } else {
            format!("{:.0}", cost.cpu / order.count as f64)
        };
        let row = vec![label.to_owned(), format!("{:.0}", cost.peak_bytes / MIB), cpu];
        eprintln!("{row:?} MiB, ns");
        rows.push(row);
    };

    let far = stage.order((1, 5_000_000, 100, "none")).await;
    let (w1, more) = (
        stage.order((6, 5_000_000, 100, "none")).await,
        stage.order((6, 50_000_000, 100, "none")).await,
    );
    // Records that are all alike, and so shrink several hundredfold.
    let dense = stage.order((6, 200_000, 10_000, "zstd")).await;
    std::fs::write(
        &dense.pool,
        (0..600)
            .flat_map(|at| format!("{at:KEY_LEN$}{:10000}", "").into_bytes())
            .collect::<Vec<_>>(),
    )
    .unwrap();
    for (label, order) in [
        ("W1", &w1),
        ("W1, ten times the records", &more),
        ("Batches that expand a hundredfold", &dense),
    ] {
        note(&format!("{label}: produce"), order, stage.write(order, "ottla").await);
        note(&format!("{label}: consume"), order, finish(order.to("consume").start("ottla")));
        let stopped = order.to("consume-nothing");
        note(&format!("{label}: stop reading"), &stopped, finish(stopped.start("ottla")));
    }
    stage.admin.delete_topics([&more.topic]).await.all().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let down =
        Order { seeds: silent.local_addr().unwrap().to_string(), ..w1.to("produce-in-vain") };
    note("Produce with the brokers down", &down, finish(down.start("ottla")));

    let far = Order {
        seeds: proxy::start(stage.seed.clone(), ROUND_TRIP).await,
        ..far.to("produce-by-proxy")
    };
    let round_trips =
        stage.write(&far, "ottla").await.unwrap().elapsed / ROUND_TRIP.as_nanos() as f64;

    let wide = stage.order((10_000, 5_000_000, 100, "none")).await;
    note("10,000 partitions: produce", &wide, stage.write(&wide, "ottla").await);
    note("10,000 partitions: consume", &wide, finish(wide.to("consume").start("ottla")));
    print_table("Scale", &["Peak MiB", "CPU for each record, in ns"], &rows);
    // No batch is larger than 1 MB, so there were at least this many.
    let batches = (far.count as usize * (KEY_LEN + far.size)) as f64 / 1e6;
    println!(
        "\nAt {ROUND_TRIP:?} a round trip, one partition carries at least {:.1} batches in each.",
        batches / round_trips
    );
    rebalance(&wide).await;
}

/// When the assignor last began, and the longest that it has taken.
static ASSIGNING: Mutex<(Option<Instant>, Duration)> = Mutex::new((None, Duration::ZERO));

struct Stopwatch;

impl<S: Subscriber> Layer<S> for Stopwatch {
    fn on_enter(&self, _: &Id, _: Context<'_, S>) {
        ASSIGNING.lock().unwrap().0 = Some(Instant::now());
    }

    fn on_exit(&self, _: &Id, _: Context<'_, S>) {
        let (began, longest) = &mut *ASSIGNING.lock().unwrap();
        *longest = began.take().unwrap().elapsed().max(*longest);
    }
}

async fn rebalance(order: &Order) {
    tracing_subscriber::registry()
        .with(Stopwatch.with_filter(filter_fn(|span| span.name() == "assign")))
        .init();
    let client = Client::builder([&order.seeds]).build().unwrap();
    for strategy in [Strategy::CooperativeSticky, Strategy::Range, Strategy::RoundRobin] {
        let builder = client
            .consumer()
            .group(format!("{strategy:?}"))
            .strategies([strategy.clone()])
            .start_at(ottla::Position::Latest);
        let members = Vec::from_iter(
            (0..MEMBERS).map(|_| builder.clone().subscribe([&order.topic]).unwrap()),
        );
        let has_share = |member: &Consumer| {
            member.control().assignment().len() == order.partitions as usize / MEMBERS
        };
        eventually("equal shares", || async { members.iter().all(has_share).then_some(()) }).await;
        let longest = std::mem::take(&mut ASSIGNING.lock().unwrap().1);
        println!(
            "{strategy:?} shares 10,000 partitions among {MEMBERS} members in at most {longest:.0?}."
        );
    }
}
