use std::io::Write;

use protocol_tests::kafka::Process;
use rustix::process::Signal;

use crate::{attempt, numbers, run, start};

/// `ottla cluster`, with the topics `t` and `u` of one partition, and its bootstrap list.
pub(crate) fn cluster() -> (Process, String) {
    let (process, mut lines) = start("", "cluster --topic t:1 --topic u:1");
    (process, lines.next().unwrap().unwrap())
}

#[test]
fn the_demo_loses_nothing() {
    let output = run("", "demo", "");
    for expected in ["killed broker", "killed a member", "written 300000, read 3", "lost 0"] {
        assert!(output.contains(expected), "{output}");
    }
}

#[test]
fn lines_become_records_and_print_by_format() {
    let (_cluster, seeds) = cluster();
    run(&seeds, r"produce -t t -K \t -H a=1 -H b=x=y -z ZSTD", "k\tv\tw\r\n\nno key\n\tlast");
    let printed = run(&seeds, r"consume -t t -e -f %t/%p/%o[%k][%s]%h%%\n", "");
    assert_eq!(
        printed,
        "t/0/0[k][v\tw]a=1,b=x=y%\nt/0/1[][]a=1,b=x=y%\nt/0/2[][no key]a=1,b=x=y%\nt/0/3[][last]a=1,b=x=y%\n"
    );
}

#[test]
fn json_copies_records_without_loss() {
    let (_cluster, seeds) = cluster();
    let records = concat!(
        r#"{"topic":"t","partition":0,"offset":0,"timestamp":1700000000000,"key":null,"value":"v\n\"é","headers":[["a","1"],["a",null]]}"#,
        "\n",
        r#"{"topic":"t","partition":0,"offset":1,"timestamp":5,"key":{"base64":"/wA="},"value":null,"headers":[[{"base64":"/w=="},""]]}"#,
        "\n",
    );
    run(&seeds, "produce -t t --json", format!("\u{feff}{}\r\n", records.replace('\n', "\r\n")));
    let dump = run(&seeds, "consume -t t -e --json", "");
    assert_eq!(dump, records);
    run(&seeds, "produce -t u --json", dump);
    assert_eq!(run(&seeds, "consume -t u -e --json", ""), records.replace(r#""t","#, r#""u","#));
}

#[test]
fn bad_input_stops_at_its_line_with_a_count() {
    let (_cluster, seeds) = cluster();
    for (line, why) in [
        ("{nope", "it is not JSON: key must be a string at column 2"),
        (r#"{"value":"a","value":null}"#, r#"it has the field "value" twice"#),
        (
            r#"{"valeu":"v"}"#,
            r#"it has the unknown field "valeu"; expected key, value, headers or timestamp"#,
        ),
        (r#"{"key":"k"}"#, r#"it has no "value"; write "value":null for a tombstone"#),
        (r#"{"value":7}"#, r#"the value must be a string or {"base64":"…"}"#),
    ] {
        let (status, _, errors) = attempt(
            &seeds,
            "produce -t t --json",
            format!("{{\"value\":\"ok\"}}\n{line}\n{{\"value\":\"never\"}}\n"),
        );
        assert_eq!((status, errors), (1, format!("ottla: line 2: {why} (1 written)\n")));
    }
    let (status, _, errors) =
        attempt(&seeds, "produce -t t", format!("ok\n{}\nnever\n", "x".repeat(2 << 20)));
    assert!(status == 1 && errors.starts_with("ottla: line 2: a record that takes"), "{errors}");
    assert_eq!(run(&seeds, "consume -t t -e", ""), "ok\n".repeat(6));
}

#[test]
fn reading_starts_and_stops_where_it_is_told() {
    let (_cluster, seeds) = cluster();
    run(&seeds, "produce -t t", numbers(0..10));
    for (options, expected) in [
        ("-o 7 -e", 7..10),
        ("-o -2 -e", 8..10),
        ("-o end -e", 0..0),
        ("-o s@0 -c 3", 0..3),
        ("-p 0 -c 1", 0..1),
    ] {
        assert_eq!(
            run(&seeds, &format!("consume -t t {options}"), ""),
            numbers(expected),
            "{options}"
        );
    }
    for (options, expected) in
        [("-o 2 -c 3", 2..5), ("-o 0 -c 2", 5..7), ("-e", 7..10), ("-e", 0..0)]
    {
        assert_eq!(
            run(&seeds, &format!("consume -t t -g g {options}"), ""),
            numbers(expected),
            "{options}"
        );
    }
}

#[test]
fn records_flow_as_they_arrive_and_a_signal_commits() {
    let (_cluster, seeds) = cluster();
    let (mut producer, _) = start(&seeds, "produce -t t");
    for (signal, word) in [(Signal::INT, "one"), (Signal::TERM, "two")] {
        let (mut consumer, mut lines) = start(&seeds, "consume -t t -g g");
        writeln!(producer.0.stdin.as_mut().unwrap(), "{word}").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), word);
        consumer.signal(signal);
        assert!(consumer.0.wait().unwrap().success());
    }
    assert_eq!(run(&seeds, "consume -t t -g g -e", ""), "");
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_commits_nothing_unwritten() {
    let (_cluster, seeds) = cluster();
    let (mut consumer, lines) = start(&seeds, "consume -t t -g g");
    drop(lines);
    run(&seeds, "produce -t t", numbers(0..3));
    assert!(consumer.0.wait().unwrap().success());
    assert_eq!(run(&seeds, "consume -t t -g g -e", ""), numbers(0..3));
}

#[test]
fn topics_are_created_and_shown() {
    let (_cluster, seeds) = cluster();
    run(
        &seeds,
        "topics create new --partitions 2 --replication-factor 3 --config retention.ms=1",
        "",
    );
    let shown: serde_json::Value =
        serde_json::from_str(&run(&seeds, "metadata -t new --json", "")).unwrap();
    assert_eq!(shown["brokers"].as_array().unwrap().len(), 3);
    let partition = serde_json::json!({"partition": 1, "leader": 2, "replicas": [1, 2, 3], "in_sync_replicas": [1, 2, 3]});
    assert_eq!(shown["topics"][0]["partitions"][1], partition);
    assert!(
        run(&seeds, "metadata", "")
            .contains("\ntopic new\nPARTITION  LEADER  REPLICAS  IN SYNC REPLICAS\n")
    );
    let (status, _, errors) = attempt(&seeds, "topics create new", "");
    assert!(status == 1 && errors.contains("TOPIC_ALREADY_EXISTS"), "{errors}");
}

#[test]
fn perf_moves_the_records_that_it_reports() {
    let (_cluster, seeds) = cluster();
    assert!(
        run(&seeds, "perf produce -t t --count 5000 --size 70 -z lz4", "")
            .contains("records  5000 in")
    );
    let report: serde_json::Value =
        serde_json::from_str(&run(&seeds, "perf consume -t t --count 5000 --json", "")).unwrap();
    assert_eq!(report["records"], 5000);
    let last = run(&seeds, "consume -t t -o -1 -e -f %o:%k:%s", "");
    assert!(last.starts_with(r#"4999:key-00004999:{"user":"#) && last.len() == 18 + 70, "{last}");
}

#[test]
fn settings_come_from_a_file_and_from_flags() {
    let (_cluster, seeds) = cluster();
    let file = tempfile::NamedTempFile::new().unwrap();
    let text =
        format!("\u{feff}# ours\r\nmetadata.broker.list = {seeds}\r\nmax.request.size : 100\r\n");
    std::fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    let (produce, line) = (format!("produce -t t -F {}", file.path().display()), "x".repeat(200));
    assert!(attempt("", &produce, &line).2.contains("max.request.size of 100"));
    run("", &format!("-X max.request.size=1000 {produce} -X client.id=either-side"), &line);
}

#[test]
fn failures_are_one_line_and_wrong_usage_is_status_two() {
    let (_cluster, seeds) = cluster();
    // A port that is taken, and not listened on.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = socket.local_addr().unwrap().to_string();
    for (seeds, arguments, expected, text) in [
        (
            &closed[..],
            "metadata",
            1,
            &format!("cannot connect to {closed}: Connection refused")[..],
        ),
        (&seeds, "metadata -t nope", 1, r#"topic "nope": it does not exist"#),
        (&seeds, "produce -t nope", 1, r#"line 1: topic "nope" does not exist (0 written)"#),
        (&seeds, "consume -t t -o 99", 1, "offset 99 is not in the log"),
        (&seeds, "metadata -X lingr.ms=1", 2, "did you mean linger.ms?"),
        (&seeds, "consume -t a/b", 2, "not a valid topic name"),
        ("", "metadata", 2, "use -b HOST:PORT"),
    ] {
        let (status, output, errors) = attempt(seeds, arguments, "line\n");
        assert_eq!(
            (status, &output[..], errors.lines().count()),
            (expected, "", 1),
            "{arguments}: {errors}"
        );
        assert!(errors.contains(text), "{arguments}: {errors}");
    }
    assert_eq!(attempt(&seeds, "consume -t t -f %z", "").0, 2);
}

#[test]
#[ignore = "needs kcat, Java and Maven: use `just test-kafka`"]
fn kcat_and_java_can_use_the_embedded_cluster() {
    use protocol_tests::kafka::{Peer, PeerRecord};
    let (_cluster, seeds) = cluster();
    let kcat = |arguments: &str| {
        let output = std::process::Command::new("sh")
            .args(["-c", &format!("seq 0 99 | timeout 100 kcat -q -b {seeds} {arguments}")])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    codecs
        .iter()
        .for_each(|codec| drop(kcat(&format!("-P -t t -z {codec} -X enable.idempotence=true"))));
    let in_group = "-G kcat -X auto.offset.reset=earliest -e t";
    assert_eq!([kcat(in_group), kcat(in_group)], [numbers(0..100).repeat(5), String::new()]);
    assert_eq!(run(&seeds, "consume -t t -e", ""), numbers(0..100).repeat(5));

    let records: Vec<_> = (0..100)
        .map(|n| PeerRecord {
            timestamp: n,
            value: Some(n.to_string().into()),
            ..PeerRecord::default()
        })
        .collect();
    let java = Peer(vec![seeds.clone()]);
    let read = tokio::runtime::Runtime::new().unwrap().block_on(async {
        java.produce("u", "zstd", &records).await;
        java.consume_in_group("u", "java", 100).await
    });
    assert_eq!(read.into_iter().map(|(_, record)| record).collect::<Vec<_>>(), records);
    assert_eq!(run(&seeds, "consume -t u -g java -e", ""), "", "Java's commit is there");
}

/// Only a debug build of graviola can be told to overlook a part of the CPU.
#[cfg(all(debug_assertions, target_arch = "x86_64"))]
#[test]
fn tls_on_an_unsupported_cpu_is_an_error_that_names_the_remedy() {
    let mut command = crate::command("127.0.0.1:1", "metadata -X security.protocol=ssl");
    let output = command.env("GRAVIOLA_CPU_DISABLE_adx", "1").output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{errors}");
    assert!(errors.contains("`Tls::from_rustls`"), "{errors}");
}

#[test]
fn a_transactional_produce_writes_all_of_its_input_or_none() {
    let (_cluster, seeds) = cluster();
    let input = "{\"value\":\"0\"}\n".repeat(5000) + "broken\n";
    let (status, _, errors) = attempt(&seeds, "produce -t t --json --transactional-id a", input);
    assert!(
        status == 1 && errors.contains("line 5001") && errors.contains("nothing is written"),
        "{errors}"
    );

    let (mut process, _) = start(&seeds, "produce -t t --transactional-id a");
    process.0.stdin.as_mut().unwrap().write_all(b"interrupted\n").unwrap();
    while !run(&seeds, "consume -t t -e -X isolation.level=read_uncommitted", "")
        .contains("interrupted")
    {}
    process.signal(Signal::TERM);
    let _input = process.0.stdin.take();
    assert_eq!(process.0.wait().unwrap().code(), Some(1));

    run(&seeds, "produce -t t --transactional-id a", numbers(0..100));
    assert_eq!(run(&seeds, "consume -t t -e", ""), numbers(0..100));
}

/// On Ctrl-C the writer's end of the pipe may close before the signal is noticed.
#[test]
fn input_that_a_signal_has_cut_short_is_not_taken_for_the_whole() {
    let (_cluster, seeds) = cluster();
    for (topic, more, status, expected) in
        [("t", "--transactional-id a", 1, ""), ("u", "", 0, "whole\n")]
    {
        let (mut process, _) = start(&seeds, &format!("produce -t {topic} {more}"));
        let mut input = process.0.stdin.take().unwrap();
        input.write_all(b"whole\nhal").unwrap();
        while run(&seeds, &format!("consume -t {topic} -e -X isolation.level=read_uncommitted"), "")
            .is_empty()
        {}
        process.signal(Signal::INT);
        drop(input);
        assert_eq!(process.0.wait().unwrap().code(), Some(status));
        assert_eq!(run(&seeds, &format!("consume -t {topic} -e"), ""), expected);
    }
}
