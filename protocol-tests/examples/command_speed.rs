//! Times the `ottla` whose path is given, beside kcat and Kafka's own tools, on one real broker.
//!
//! `ROUNDS` (3) sets the number of interleaved rounds. Each figure is their median.

use std::io::{BufWriter, Write};
use std::process::Command;

use protocol_tests::Harness;
use protocol_tests::kafka::{Kafka, Release};

const RECORDS: usize = 5_000_000;

/// ottla's arguments, and the class and the arguments of the tool that Kafka's script starts.
#[rustfmt::skip]
const ADMIN: [(&str, &str, &str); 16] = [
    ("topics describe t", "TopicCommand", "--describe --topic t"),
    ("topics offsets -t t", "GetOffsetShell", "--topic t"),
    ("topics trim -t t --before 0 --execute", "DeleteRecordsCommand", "--offset-json-file trim.json"),
    ("configs describe -t t", "ConfigCommand", "--describe --topic t"),
    ("configs set -t t flush.ms=9000", "ConfigCommand", "--alter --topic t --add-config flush.ms=9001"),
    ("quotas set --user u producer_byte_rate=9000", "ConfigCommand", "--alter --user u --add-config producer_byte_rate=9001"),
    ("acls list", "AclCommand", "--list"),
    ("acls grant User:u read -t other", "AclCommand", "--add --allow-principal User:v --operation Read --topic other"),
    ("partitions status", "reassign.ReassignPartitionsCommand", "--list"),
    ("partitions elect", "LeaderElectionCommand", "--election-type preferred --all-topic-partitions"),
    ("log-dirs", "LogDirsCommand", "--describe"),
    ("quorum describe", "MetadataQuorumCommand", "describe --replication"),
    ("features list", "FeatureCommand", "describe"),
    ("transactions list", "TransactionsCommand", "list"),
    ("groups reset g --to 1 -t t --execute", "consumer.group.ConsumerGroupCommand", "--group g --topic t --reset-offsets --to-offset 2 --execute"),
    ("groups describe g", "consumer.group.ConsumerGroupCommand", "--group g --describe"),
];

struct Stage {
    directory: tempfile::TempDir,
    rounds: usize,
}

fn main() {
    let ottla = std::fs::canonicalize(std::env::args().nth(1).expect("give the binary's path"));
    let ottla = ottla.unwrap().display().to_string();
    let settings = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n\
                    allow.everyone.if.no.acl.found=true";
    let kafka = Kafka::start_configured(Release::PINNED, 1, settings);
    let broker = kafka.seeds().remove(0);
    let stage = Stage::new();
    for topic in ["t", "sink"] {
        stage.time(&format!("{ottla} topics create {topic} --partitions 6 --config file.delete.delay.ms=0 -b {broker}"));
    }
    stage.time(&format!("{ottla} produce -t t -K : -b {broker} <w1"));

    println!("| CPU for each record of W1, in ns | kcat | ottla kcat | Ratio |\n|---|--:|--:|--:|");
    let empty = format!("{ottla} topics trim -t sink --before end --execute -b {broker}");
    let programs = ["kcat".to_owned(), format!("{ottla} kcat")];
    let produce = programs
        .clone()
        .map(|kcat| format!("{empty} && cat w1 | measure {kcat} -P -t sink -K : -b {broker}"));
    let consume = programs
        .map(|kcat| format!("measure {kcat} -C -t t -K : -e -q -b {broker} | has_every_record"));
    for (name, scripts) in [("Produce", produce), ("Consume", consume)] {
        let [theirs, own] = stage.medians(scripts, |(_, cpu)| cpu * 1e9 / RECORDS as f64);
        println!("| {name} | {theirs:.0} | {own:.0} | {:.2} |", own / theirs);
    }

    println!("\n| Time to its end, in ms | Kafka's | ottla | Ratio |\n|---|--:|--:|--:|");
    // The options of kafka-run-class.sh.
    let java = format!("java -Xmx256M -server -XX:+UseG1GC -cp '{}'", Release::PINNED.class_path());
    for (own, class, arguments) in ADMIN {
        let scripts = [
            format!(
                "measure {java} org.apache.kafka.tools.{class} --bootstrap-server {broker} {arguments}"
            ),
            format!("measure {ottla} {own} -b {broker}"),
        ];
        let name = Vec::from_iter(own.split(' ').take(2)).join(" ");
        let [theirs, own] = stage.medians(scripts, |(elapsed, _)| elapsed * 1e3);
        println!("| `{name}` | {theirs:.0} | {own:.0} | {:.3} |", own / theirs);
    }
}

impl Stage {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut lines = BufWriter::new(std::fs::File::create(directory.path().join("w1")).unwrap());
        for number in 0..RECORDS {
            let line = format!(
                r#"{{"user":{},"path":"/item/{}","status":200}}"#,
                number % 999_983,
                number % 99_991
            );
            writeln!(lines, "key-{:08}:{}", number % 65_536, &line.repeat(3)[..100]).unwrap();
        }
        lines.flush().unwrap();
        let trim = r#"{"version":1,"partitions":[{"topic":"t","partition":0,"offset":0}]}"#;
        std::fs::write(directory.path().join("trim.json"), trim).unwrap();
        Self {
            directory,
            rounds: std::env::var("ROUNDS").map_or(3, |rounds| rounds.parse().unwrap()),
        }
    }

    fn medians(&self, scripts: [String; 2], figure: impl Fn((f64, f64)) -> f64) -> [f64; 2] {
        let mut figures = [Vec::new(), Vec::new()];
        for _ in 0..self.rounds {
            for (script, figures) in scripts.iter().zip(&mut figures) {
                figures.push(figure(self.time(script)));
            }
        }
        figures.map(|mut own| {
            own.sort_by(f64::total_cmp);
            own[own.len() / 2]
        })
    }

    /// The elapsed time and the CPU, in seconds, of the command that follows `measure` in the script.
    fn time(&self, script: &str) -> (f64, f64) {
        let prelude = format!(
            r#"set -o pipefail; TIMEFORMAT='%3R %3U %3S'; echo 0 0 0 >times
            measure() {{ {{ time "$@" 2>&3; }} 3>&2 2>times; }}
            has_every_record() {{ [ "$(wc -l)" = {RECORDS} ]; }}"#
        );
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("{prelude}\n{script}")]).env("LC_ALL", "C");
        let output = shell.current_dir(&self.directory).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        let times = std::fs::read_to_string(self.directory.path().join("times")).unwrap();
        let times =
            Vec::from_iter(times.split_whitespace().map(|time| time.parse::<f64>().unwrap()));
        (times[0], times[1] + times[2])
    }
}
