//! The CPU that `ottla perf` and kcat need for the same records, on one real broker.
//!
//! Each figure is a whole process's user and system time, so ottla's includes making its pool of
//! records, and kcat's includes reading them from a file.

use std::process::Command;

use protocol_tests::Harness;
use protocol_tests::kafka::{Kafka, Release};

const RECORDS: u64 = 5_000_000;
const ROUNDS: usize = 5;
const OTTLA: &str = env!("CARGO_BIN_EXE_ottla");

/// The settings under which librdkafka does the same work at the least cost.
const KCAT_PRODUCE: &str = "-X acks=all -X enable.idempotence=true -X linger.ms=5 -X batch.size=1000000 \
    -X batch.num.messages=100000 -X queue.buffering.max.kbytes=65536 -X queue.buffering.max.messages=1000000 \
    -X partitioner=murmur2_random -X delivery.report.only.error=true";
const KCAT_CONSUME: &str = "-X check.crcs=true -X queued.min.messages=1000000";

/// Runs a shell command, and gives its output with its CPU and elapsed seconds.
fn timed(command: &str) -> (String, [f64; 2]) {
    let output = Command::new("bash")
        .args(["-c", &format!("TIMEFORMAT='%3U %3S %3R'; time {command}")])
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command}: {errors}");
    let times: Vec<f64> =
        errors.lines().last().unwrap().split(' ').map(|time| time.parse().unwrap()).collect();
    (String::from_utf8(output.stdout).unwrap(), [times[0] + times[1], times[2]])
}

fn main() {
    let (kafka, scratch) = (Kafka::start(Release::chosen(), 1, true), tempfile::tempdir().unwrap());
    let (seed, file) = (&kafka.seeds()[0], scratch.path().join("records").display().to_string());
    let (mut figures, mut topics) = ([const { Vec::new() }; 4], 0..);
    let mut fresh_topic = || {
        let topic = format!("w1-{}", topics.next().unwrap());
        timed(&format!(
            "{OTTLA} -b {seed} topics create {topic} --partitions 6 --replication-factor 1"
        ));
        format!("-b {seed} -t {topic}")
    };
    // The first round warms the broker up, and is not counted.
    for round in 0..=ROUNDS {
        let (ours, theirs) = (fresh_topic(), fresh_topic());
        let mut times =
            vec![timed(&format!("{OTTLA} perf produce {ours} --count {RECORDS} --size 100")).1];
        if round == 0 {
            // Sorting by timestamp puts the partitions' records back among one another.
            timed(&format!(
                r"{OTTLA} consume {ours} -e -f '%T\t%k\t%s\n' | LC_ALL=C sort -S 2G -k1,2 | cut -f2- > {file}"
            ));
        }
        times.push(timed(&format!(r"kcat -P {theirs} -K '\t' {KCAT_PRODUCE} -l {file}")).1);
        times.push(timed(&format!("{OTTLA} perf consume {ours} --count {RECORDS}")).1);
        times.push(timed(&format!("kcat -C {ours} -q -c {RECORDS} -f '' {KCAT_CONSUME}")).1);
        for topic in [ours, theirs] {
            let (lasts, _) = timed(&format!(r"{OTTLA} consume {topic} -o -1 -e -f '%o\n'"));
            assert_eq!(
                lasts.lines().map(|last| last.parse::<u64>().unwrap() + 1).sum::<u64>(),
                RECORDS
            );
        }
        figures.iter_mut().zip(times).filter(|_| round > 0).for_each(|(all, time)| all.push(time));
    }

    let median = |all: &[[f64; 2]], which: usize| {
        let mut values: Vec<_> = all.iter().map(|time| time[which]).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    println!(
        "| | ottla, ns/record | kcat, ns/record | Ratio | ottla, records/s | kcat, records/s |\n|---|--:|--:|--:|--:|--:|"
    );
    for (name, pair) in ["Produce", "Consume"].into_iter().zip(figures.chunks(2)) {
        let [ours, theirs] = [0, 1].map(|client| median(&pair[client], 0) * 1e9 / RECORDS as f64);
        let [our_rate, their_rate] =
            [0, 1].map(|client| RECORDS as f64 / median(&pair[client], 1) / 1e6);
        println!(
            "| {name} | {ours:.0} | {theirs:.0} | {:.3} | {our_rate:.1} M | {their_rate:.1} M |",
            ours / theirs
        );
    }
}
