//! An operator's slips and everyday flags, on the embedded cluster.

use serde_json::Value;

use crate::embedded::cluster;
use crate::{attempt, numbers, run};

#[test]
fn kcats_flags_work_in_the_native_commands() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "topics create new --partitions 1", "");
    run(&seeds, "produce -t new -D ;; -K : -Z -k other", "a:AB;;b:;;:\n;;CD");
    assert_eq!(
        run(&seeds, "consume -t new -e -K = -D | -Z -q", ""),
        "a=AB|b=NULL|other=\n|other=CD|"
    );
    assert_eq!(run(&seeds, "consume -t new -e -f %K,%S;", ""), "1,2;1,-1;5,1;5,2;");
    assert!(
        run(&seeds, "consume -t new -c 1 -J", "").ends_with("\"key\":\"a\",\"payload\":\"AB\"}\n")
    );
    assert_eq!(run(&seeds, "consume -t new -c 1 -s value=<H", ""), "16961\n");
    let (status, output, errors) = attempt(&seeds, "consume -t new -e -s value=>H", "");
    assert!(
        status == 1 && output == "16706\n\n" && errors.contains("offset 2 of new-0"),
        "{output:?} {errors}"
    );
}

#[test]
fn kcats_mode_needs_no_kcat() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "topics create new --partitions 1", "");
    run(&seeds, "kcat -F none -t new -K:", "a:1\n\nb:2");
    assert_eq!(run(&seeds, "kcat -F none -C -t new -eq -f %o=%k%s;", ""), "0=a1;1=b2;");
    assert_eq!(attempt(&seeds, "kcat -F none -C", "").0, 1);
}

#[test]
fn a_services_file_does_not_join_its_group_in_silence() {
    let ((_cluster, seeds), file) = (cluster(), tempfile::NamedTempFile::new().unwrap());
    run(&seeds, "topics create new --partitions 1", "");
    run(&seeds, "produce -t new", numbers(0..3));
    std::fs::write(&file, "group.id=billing").unwrap();
    let consume = format!("consume -t new -e -F {}", file.path().display());
    assert_eq!(
        attempt(&seeds, &format!("{consume} --no-group"), ""),
        (0, numbers(0..3), String::new())
    );
    assert_eq!(run(&seeds, "groups list", ""), "");
    assert!(attempt(&seeds, &consume, "").2.contains("use --no-group"));
}

#[test]
fn offsets_move_by_a_shift_a_time_or_a_file() {
    let ((_cluster, seeds), file) = (cluster(), tempfile::NamedTempFile::new().unwrap());
    run(&seeds, "topics create new --partitions 1", "");
    run(&seeds, "produce -t new", numbers(0..10));
    assert!(
        attempt(&seeds, "groups reset g -t new --shift 1", "").2.contains("no committed offset")
    );
    assert!(
        attempt(&seeds, "groups reset g -t new --to +5 --execute", "").2.contains("use --shift 5")
    );
    std::fs::write(&file, "\u{feff}\"new\", 0 ,3\r\n\r\n").unwrap();
    let from_file = format!("--from-file {}", file.path().display());
    for (target, new) in [
        ("--shift 2", 7),
        ("--shift -9", 0),
        ("--shift 99", 10),
        ("--ago 1h", 0),
        ("--date 2999-01-01T00:00:00", 10),
        (&from_file, 3),
    ] {
        let plan: Value =
            run(&seeds, &format!("groups reset g {target} --json"), "").parse().unwrap();
        assert_eq!(plan["new"], new, "{target}");
    }
    assert_eq!(run(&seeds, "groups export g", ""), "new,0,5\n");
    std::fs::write(&file, "new,0,3\nnew;0;4").unwrap();
    let (status, _, errors) = attempt(&seeds, &format!("groups reset g {from_file} --execute"), "");
    assert!(status == 2 && errors.contains("line 2"), "{errors}");
}

#[test]
fn wrong_usage_changes_nothing_and_a_partial_failure_names_each_item() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "topics create new --partitions 1", "");
    run(&seeds, "produce -t new", numbers(0..3));
    for wrong in [
        "topics trim --before end --execute",
        "topics trim -t new --before 4 --execute",
        "partitions reassign -t new --replicas 1,1 --execute",
        "acls grant alice read -t new",
        "acls grant User:alice read",
        "acls grant User:alice read -t new --deny --host localhost",
        "acls grant User:alice read -t new --topic=",
        "configs set a=b",
        "configs unset -t new retension.ms",
        "doctor -X bootstrap.controllers=127.0.0.1:1 -t new",
        "groups delete-offsets g --execute",
    ] {
        assert_eq!(attempt(&seeds, wrong, "").0, 2, "{wrong}");
    }
    assert_eq!(run(&seeds, "consume -t new -e", ""), numbers(0..3));
    let (status, _, errors) =
        attempt(&seeds, "configs set -t one -t new -t two max.message.bytes=500", "");
    assert!(
        status == 1
            && ["\"one\"", "\"two\"", "of topic new"].iter().all(|part| errors.contains(part)),
        "{errors}"
    );
}

#[test]
fn slips_are_not_reported_as_success() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "topics create new --partitions 1", "");
    for (slip, words) in [
        ("partitions cancel -t nope", &["nope"][..]),
        ("partitions elect -t new -p 9", &["new-9"]),
        ("configs describe --broker 7", &["broker 7"]),
        ("configs set -t one -t two retention.ms=1 --execute", &["\"one\"", "\"two\""]),
        ("groups reset g -t one -t two --to 0 --execute", &["\"one\"", "\"two\""]),
    ] {
        let (status, _, errors) = attempt(&seeds, slip, "");
        assert!(status == 1 && words.iter().all(|word| errors.contains(word)), "{slip}: {errors}");
    }
    let (_, _, errors) = attempt(&seeds, "configs set -t new min.compaction.lag.ms=0", "");
    assert!(errors.contains("add --execute"), "{errors}");
    let (status, _, errors) = attempt(&seeds, "metadata -X sasl.password:hush", "");
    assert!(status == 2 && !errors.contains("hush"), "{errors}");
}

#[test]
fn watching_marks_a_partition_whose_commit_stands_still() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "topics create new --partitions 2", "");
    run(&seeds, "produce -t new -p 0", numbers(0..3));
    run(&seeds, "groups reset g -t new --to beginning --execute", "");
    let watch = "groups watch g -c 3 --every 100ms --stuck-after 50ms";
    let rows = Vec::from_iter(
        run(&seeds, &format!("{watch} --json"), "")
            .lines()
            .map(|line| line.parse::<Value>().unwrap()),
    );
    assert_eq!(
        [&rows[4]["lag"], &rows[4]["stuck"], &rows[5]["stuck"], &rows[5]["caught_up_in_s"]]
            .map(Value::to_string),
        ["3", "true", "false", "0"]
    );
    let text = run(&seeds, watch, "");
    assert!(text.matches("g: Empty, 3 behind").count() == 3 && !text.contains('\x1b'), "{text}");
}

#[test]
fn a_slip_gets_its_cause_and_the_way_out() {
    let (_cluster, seeds) = cluster();
    for (slip, expected, words) in [
        ("topics describe --topic t", 2, "give the name by itself"),
        ("groups describe -g g", 2, "without `-g`"),
        ("topics --list", 2, "`ottla topics list`"),
        ("consume -t t --from-beginning", 2, "that is the default"),
        ("-v kcat -L", 2, "must be the first argument"),
        ("consume -t t -o 99", 1, "`ottla topics offsets -t t`"),
        ("configs set -t t retention.ms=1h", 1, "INVALID_CONFIG"),
        ("kcat -C -t nope -e", 1, "topic \"nope\""),
    ] {
        let (status, _, errors) = attempt(&seeds, slip, "");
        assert!(status == expected && errors.contains(words), "{slip}: {errors}");
    }
}

#[test]
fn a_reset_counts_only_the_offsets_that_it_changes() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "topics create new --partitions 2", "");
    run(&seeds, "produce -t new -p 0", numbers(0..3));
    for (to, moved) in [("beginning", 2), ("end", 1)] {
        let (_, _, errors) =
            attempt(&seeds, &format!("groups reset g -t new --to {to} --execute"), "");
        assert!(errors.contains(&format!("offsets moved: {moved}")), "{errors}");
    }
}
