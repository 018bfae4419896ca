//! ottla beside librdkafka on slow links and on brokers in trouble, behind a loopback proxy.
//!
//! `ROUNDS` (3) sets how often each rate is measured. `CASES` keeps only the cases whose names
//! contain one of its parts, which semicolons divide: `CASES="idle;consume at 1 Mbit"`.
//! It fails if a target is missed.

mod clients;
mod cluster;
mod link;
mod proxy;
mod rates;
mod report;
mod requests;
mod traffic;
mod wide;

use std::process::ExitCode;

use cluster::Cluster;
use report::Row;

fn is_chosen(case: &str) -> bool {
    let wanted = std::env::var("CASES").unwrap_or_default().to_lowercase();
    wanted.split(';').any(|part| case.to_lowercase().contains(part))
}

#[tokio::main]
async fn main() -> ExitCode {
    protocol_tests::log_to_test_output();
    let rounds = std::env::var("ROUNDS").map_or(3, |rounds| rounds.parse().unwrap());
    let mut rows = Vec::new();
    let mut keep = |new: Vec<Row>| {
        for row in new {
            eprintln!("{}", row.cells().join("  "));
            rows.push(row);
        }
    };

    let cluster = Cluster::start().await;
    let plan = rates::Plan::prepare(&cluster).await;
    let (rates, long_write, idle, healthy) = tokio::join!(
        plan.measure_rates(&cluster, rounds),
        rates::long_write(&cluster),
        requests::idle_members(&cluster),
        plan.count_requests(&cluster),
    );
    keep(rates);
    keep(Vec::from_iter(long_write));
    keep(idle);
    keep(healthy);
    // These disturb the brokers, so nothing runs beside them.
    keep(requests::paused_brokers(&cluster).await);
    keep(requests::dead_broker(&cluster).await);
    drop(cluster);
    keep(Vec::from_iter(wide::one_partition(rounds).await));

    assert!(!rows.is_empty(), "CASES matches no case");
    report::print(&rows);
    if rows.iter().all(Row::is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
