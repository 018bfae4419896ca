//! Flags and input at their limits, and in the forms that other tools take.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::embedded::cluster;
use crate::{attempt, numbers, run};

/// Runs it with 500 MB of memory at most, on 1 GB of input that has no line end.
fn capped(seeds: &str, arguments: &str) -> (Option<i32>, String) {
    let mut child = Command::new("sh")
        .args(["-c", r#"ulimit -d 500000 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_ottla")])
        .args(arguments.split(' ').chain(["-b", seeds]))
        .env_remove("RUST_LOG")
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let megabyte = vec![b'x'; 1 << 20];
    // It stops reading once it has seen enough.
    let _ = (0..1024).try_for_each(|_| input.write_all(&megabyte));
    drop(input);
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_record_of_a_gigabyte_is_refused_without_taking_that_memory() {
    let (_cluster, seeds) = cluster();
    for (arguments, expected, why) in [
        ("produce -t t", 1, "max.request.size of 1048576"),
        ("produce -t t --json", 1, "max.request.size of 1048576"),
        ("produce -t t -X max.request.size=1073741824", 1, "line 1: there is no memory for"),
        ("perf produce -t t -c 1 --size 1073741824", 2, "max.request.size of 1048576"),
    ] {
        let (status, errors) = capped(&seeds, arguments);
        assert_eq!(status, Some(expected), "{arguments}: {errors}");
        assert!(errors.contains(why), "{arguments}: {errors}");
    }
}

#[test]
fn the_largest_record_is_copied_even_if_every_byte_needs_an_escape() {
    let (_cluster, seeds) = cluster();
    let value = "\u{1}".repeat(1_000_000) + "\n";
    run(&seeds, "produce -t t", &value);
    run(&seeds, "produce -t u --json", run(&seeds, "consume -t t -e --json", ""));
    assert!(run(&seeds, "consume -t u -e", "") == value);
}

#[test]
fn numbers_at_their_limits_give_a_result_or_a_reason() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "produce -t t", numbers(0..3));
    for (arguments, expected) in [
        ("-c 0", 0..0),
        ("-c 18446744073709551615 -e", 0..3),
        ("-o -9223372036854775807 -e", 0..3),
        ("-o -0 -e", 0..0),
        ("-o s@9223372036854775807 -e", 0..0),
        ("-g queue --share -c 0", 0..0),
    ] {
        let printed = run(&seeds, &format!("consume -t t {arguments}"), "");
        assert_eq!(printed, numbers(expected), "{arguments}");
    }
    for (seeds, arguments, why) in [
        (&seeds[..], "consume -t t -o 9223372036854775807", "is not in the log"),
        (&seeds, "consume -t t -o 9223372036854775808", "expected beginning"),
        (&seeds, "groups reset g --to end -t t -p 2147483647", "has 1 partitions"),
        (&seeds, "perf produce -t t -c 0", "0 is not in"),
        ("", "cluster --brokers 3 --port 65535", "65535"),
    ] {
        let (status, _, errors) = attempt(seeds, arguments, "");
        assert!(matches!(status, 1 | 2) && errors.contains(why), "{arguments}: {status}: {errors}");
    }
}

#[test]
fn a_port_alone_means_this_machine() {
    let (_cluster, seeds) = cluster();
    let port = seeds.rsplit(':').next().unwrap();
    assert!(run(&format!(":{port}"), "topics list --json", "").contains(r#""topic":"t""#));
}

/// The file was written by release 0.1.0, and must never change.
#[test]
fn a_released_dump_goes_back_in_and_comes_out_the_same() {
    let (_cluster, seeds) = cluster();
    let dump = include_str!("dump-0.1.0.jsonl");
    run(&seeds, "produce -t t --json", dump);
    assert_eq!(run(&seeds, "consume -t t -e --json", ""), dump);
}
