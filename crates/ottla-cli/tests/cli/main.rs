//! The command, run as a user runs it.

mod both;
mod chaos;
mod doctor;
mod embedded;
mod extremes;
mod kcat;
#[cfg(all(feature = "aws-credentials", feature = "google-iam"))]
mod logins;
mod managing;
mod operating;
mod real;
mod repairs;
#[cfg(feature = "schemas")]
mod schemas;
mod tools;
mod waiting;

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use protocol_tests::kafka::Process;

fn command(seeds: &str, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ottla"));
    command.args(arguments.split_whitespace()).env_remove("RUST_LOG");
    command.args(["-b", seeds].iter().filter(|_| !seeds.is_empty()));
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// Runs to the end, and gives the exit status, the output and the errors.
fn attempt(seeds: &str, arguments: &str, input: impl AsRef<[u8]>) -> (i32, String, String) {
    let mut child = command(seeds, arguments).stderr(Stdio::piped()).spawn().unwrap();
    // It may end without reading everything.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    (output.status.code().unwrap(), text(&output.stdout), text(&output.stderr))
}

#[track_caller]
fn run(seeds: &str, arguments: &str, input: impl AsRef<[u8]>) -> String {
    let (status, output, errors) = attempt(seeds, arguments, input);
    assert_eq!(status, 0, "{arguments}: {errors}");
    output
}

/// Starts it, and gives its lines of output as they come.
fn start(seeds: &str, arguments: &str) -> (Process, std::io::Lines<BufReader<ChildStdout>>) {
    let mut process = Process::spawn(&mut command(seeds, arguments));
    let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
    (process, lines)
}

fn numbers(range: std::ops::Range<u64>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[cfg(not(feature = "schemas"))]
#[test]
fn without_schemas_the_flag_says_how_to_get_them() {
    for command in ["consume", "produce"] {
        let (status, _, errors) = attempt("", &format!("{command} -t t -r http://127.0.0.1"), "");
        assert!(status == 2 && errors.contains("--features schemas"), "{errors}");
    }
}
