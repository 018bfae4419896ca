//! `topics`, `groups`, and what differs on a terminal.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::{Value, json};

use crate::embedded::cluster;
use crate::{attempt, command, numbers, run};

fn parse(line: String) -> Value {
    serde_json::from_str(&line).unwrap()
}

#[test]
fn topics_are_managed_and_shown_as_tables_or_json() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "topics create orders --partitions 1 --config retention.ms=5000", "");
    run(&seeds, "produce -t orders", numbers(0..12));
    run(&seeds, "topics grow orders --partitions 2", "");
    let expected = "\
PARTITION  LEADER  REPLICAS  IN SYNC REPLICAS  START  END
        0       1  1,2,3     1,2,3                 0   12
        1       2  1,2,3     1,2,3                 0    0

SETTING       VALUE
retention.ms  5000
";
    assert_eq!(run(&seeds, "topics describe orders", ""), expected);
    let described = parse(run(&seeds, "topics describe orders --json", ""));
    assert_eq!(
        (&described["partitions"][0]["end"], &described["configs"]),
        (&json!(12), &json!({ "retention.ms": "5000" }))
    );

    let (status, _, errors) = attempt(&seeds, "topics delete t t nothing u", "");
    assert!(
        status == 1 && errors.contains("\"nothing\"") && errors.contains("deleted topic u"),
        "{errors}"
    );
    let listed = json!({ "topic": "orders", "partition_count": 2, "replication_factor": 3, "under_replicated": 0 });
    assert_eq!(parse(run(&seeds, "topics list --json", "")), listed);
}

#[test]
fn a_reset_shows_its_plan_and_changes_nothing_without_execute() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "produce -t t", numbers(0..10));
    run(&seeds, "consume -t t -g g -c 4", "");
    let lag = || parse(run(&seeds, "groups describe g --json", ""))["offsets"][0]["lag"].clone();
    assert_eq!(run(&seeds, "groups list", ""), "GROUP  TYPE     STATE\ng      classic  Empty\n");

    let plan = "TOPIC  PARTITION  COMMITTED  NEW\nt              0          4    9\n";
    assert_eq!((run(&seeds, "groups reset g --to -1", ""), lag()), (plan.into(), json!(6)));
    assert_eq!(
        (run(&seeds, "groups reset g --to -1 --execute", ""), lag()),
        (plan.into(), json!(1))
    );
    assert_eq!(run(&seeds, "consume -t t -g g -e", ""), "9\n");

    run(&seeds, "groups delete g", "");
    let (status, _, errors) = attempt(&seeds, "groups describe g", "");
    assert!(status == 1 && errors.contains("does not exist"), "{errors}");
}

#[test]
fn completions_know_the_subcommands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run("", &format!("completions {shell}"), "").contains("replication-factor"));
    }
}

#[test]
fn control_characters_are_escaped_on_a_terminal_and_pass_through_a_pipe() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "produce -t t", b"\x1b[2J\xc2\x9b\xff\t\xc3\xa9\n");
    assert_eq!(
        command(&seeds, "consume -t t -e").output().unwrap().stdout,
        b"\x1b[2J\xc2\x9b\xff\t\xc3\xa9\n"
    );

    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&master).and(unlockpt(&master)).unwrap();
    let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    let terminal = File::options().write(true).open(name).unwrap();
    let mut consume = command(&seeds, "consume -t t -e");
    assert!(consume.stdout(Stdio::from(terminal)).status().unwrap().success());
    let expected = "\\u{1b}[2J\\u{9b}\\xff\té\r\n";
    let mut shown = vec![0; expected.len()];
    File::from(master).read_exact(&mut shown).unwrap();
    assert_eq!(String::from_utf8_lossy(&shown), expected);
}

#[test]
fn a_file_of_settings_may_be_a_pipe() {
    let (_cluster, seeds) = cluster();
    let script = r#"echo paid | "$0" produce -b "$1" -t t -F <(echo transactional.id=x)"#;
    let mut bash = std::process::Command::new("bash");
    assert!(
        bash.args(["-c", script, env!("CARGO_BIN_EXE_ottla"), &seeds]).status().unwrap().success()
    );
    assert_eq!(run(&seeds, "consume -t t -e", ""), "paid\n");
}
