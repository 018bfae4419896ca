//! `SIM_SEEDS` chooses the seeds, as a count or as `FIRST..END`. The default is 300.

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use parking_lot::Mutex;
use protocol_tests::sim::{self, Summary};

fn seeds() -> std::ops::Range<u64> {
    let chosen = std::env::var("SIM_SEEDS").unwrap_or_else(|_| "300".to_owned());
    let (first, end) = chosen.split_once("..").unwrap_or(("0", &chosen));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Paused time stands still while a task spins, so only a real clock can notice that.
fn unless_it_spins(seed: u64) -> Result<Summary, RecvTimeoutError> {
    let (done, summary) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(sim::run(seed)));
    summary.recv_timeout(Duration::from_secs(60))
}

#[test]
fn the_invariants_hold_under_every_seed() {
    if std::env::var_os("RUST_LOG").is_some() {
        protocol_tests::log_to_test_output();
    }
    let (seeds, results) = (seeds(), Mutex::new(Vec::new()));
    let next = AtomicU64::new(seeds.start);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(seed) =
                    Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed))
                {
                    let summary = unless_it_spins(seed);
                    let summary =
                        summary.inspect_err(|why| println!("seed {seed} failed: {why:?}")).ok();
                    results.lock().push((seed, summary));
                }
            });
        }
    });
    let results = results.into_inner();
    let failed: Vec<_> =
        results.iter().filter(|(_, summary)| summary.is_none()).map(|(seed, _)| seed).collect();
    assert!(
        failed.is_empty(),
        "{} seeds failed; replay one with `just sim N..N+1`: {failed:?}",
        failed.len()
    );

    let total = |part: fn(Summary) -> u64| {
        results.iter().filter_map(|(_, summary)| summary.map(part)).sum::<u64>()
    };
    let totals = [
        total(|s| s.confirmed),
        total(|s| s.not_written),
        total(|s| s.unknown),
        total(|s| s.delivered),
        total(|s| s.losses),
        total(|s| s.streamed),
        total(|s| s.processed),
        total(|s| s.transformed),
        total(|s| s.shared),
    ];
    println!(
        "{} seeds; confirmed, not written, in doubt, delivered, losses, streamed, processed, transformed, shared: {totals:?}",
        results.len()
    );
    assert!(results.len() < 100 || totals.iter().all(|total| *total > 0), "the faults do not bite");
}

#[test]
fn a_seed_replays_to_the_same_trace_in_a_new_process() {
    let traces =
        format!("traces {:?}", (0..12).map(|seed| sim::run(seed).trace).collect::<Vec<_>>());
    if std::env::var_os("SIM_IS_REPLAY").is_some() {
        return println!("{traces}");
    }
    let mut replay = Command::new(std::env::current_exe().unwrap());
    let output =
        replay.args(["a_seed_replays", "--nocapture"]).env("SIM_IS_REPLAY", "1").output().unwrap();
    let output = String::from_utf8(output.stdout).unwrap();
    assert!(output.contains(&traces), "{traces} became {output}");
}
