//! `SIM_SEEDS` chooses the seeds, as a count or as `FIRST..END`. The default is 300.
//! `SIM_ONLY=storm` or `SIM_ONLY=trial` runs just that part of each seed.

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

fn run(seed: u64) -> Summary {
    let only = std::env::var("SIM_ONLY").unwrap_or_default();
    let storm = if only == "trial" { Summary::default() } else { sim::storm(seed) };
    let trial = if only == "storm" { Summary::default() } else { sim::trial(seed) };
    Summary {
        trace: storm.trace ^ trial.trace,
        carried_slowly: trial.carried_slowly,
        outages_reported: trial.outages_reported,
        positions_lost: trial.positions_lost,
        stalls: trial.stalls,
        rejected: trial.rejected,
        ..storm
    }
}

/// Paused time stands still while a task spins, so only a real clock can notice that.
fn unless_it_spins(seed: u64) -> Result<Summary, RecvTimeoutError> {
    let (done, summary) = std::sync::mpsc::channel();
    let thread = std::thread::Builder::new().name(format!("seed {seed}"));
    thread.spawn(move || done.send(run(seed))).unwrap();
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
        ("confirmed", total(|s| s.confirmed)),
        ("not written", total(|s| s.not_written)),
        ("in doubt", total(|s| s.unknown)),
        ("delivered", total(|s| s.delivered)),
        ("losses", total(|s| s.losses)),
        ("streamed", total(|s| s.streamed)),
        ("processed", total(|s| s.processed)),
        ("transformed", total(|s| s.transformed)),
        ("shared", total(|s| s.shared)),
        ("carried slowly", total(|s| s.carried_slowly)),
        ("outages reported", total(|s| s.outages_reported)),
        ("positions lost", total(|s| s.positions_lost)),
        ("stalls", total(|s| s.stalls)),
        ("rejected", total(|s| s.rejected)),
    ];
    println!("{} seeds: {totals:?}", results.len());
    let is_whole = results.len() >= 100 && std::env::var_os("SIM_ONLY").is_none();
    assert!(!is_whole || totals.iter().all(|(_, total)| *total > 0), "the faults do not bite");
}

#[test]
fn a_seed_replays_to_the_same_trace_in_a_new_process() {
    let traces = format!("traces {:?}", (0..12).map(|seed| run(seed).trace).collect::<Vec<_>>());
    if std::env::var_os("SIM_IS_REPLAY").is_some() {
        return println!("{traces}");
    }
    let mut replay = Command::new(std::env::current_exe().unwrap());
    let output =
        replay.args(["a_seed_replays", "--nocapture"]).env("SIM_IS_REPLAY", "1").output().unwrap();
    let output = String::from_utf8(output.stdout).unwrap();
    assert!(output.contains(&traces), "{traces} became {output}");
}
