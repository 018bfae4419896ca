//! kcat's mode against kcat itself, on real Kafka: the same output, status and records.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use protocol_tests::{Context, kafka_scenarios};
use tempfile::TempDir;

kafka_scenarios! {
    shared both_write_the_same_records;
    shared both_print_the_same_bytes;
    shared both_commit_the_same_offsets;
    shared both_describe_the_same_cluster;
    shared both_find_the_same_settings;
}

const INPUT: &[u8] = b"a:1\n:\nno key\n\nb:\x01\x7f\xff\"/\\\x08\x0c\t\x1b\r\nc:\n:d\ne:f:g;h;;i\n12345678:\xff\xfe\x00\x01abcd\nlast";

/// Both programs. In their arguments, `TOPIC` and `GROUP` stand for each one's own name, `FIRST` for kcat's
/// and `SECOND` for ottla's.
struct Pair {
    seeds: String,
    names: [String; 2],
    home: TempDir,
    variables: Vec<(&'static str, &'static str)>,
}

impl Pair {
    async fn new(cx: &Context, partitions: i32) -> Self {
        let home = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_ottla"), home.path().join("kcat")).unwrap();
        let names = [cx.topic(partitions).await, cx.topic(partitions).await];
        Self { seeds: cx.seeds().join(","), names, home, variables: Vec::new() }
    }

    fn write(&self, file: &str, bytes: impl AsRef<[u8]>) {
        let path = self.home.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    /// Side 0 is kcat. Arguments are separated by spaces, and `_` is a space within one.
    fn run(&self, side: usize, arguments: &str, input: &[u8]) -> (Option<i32>, String) {
        let arguments = arguments.split(' ').map(|word| {
            let word = word
                .replace('_', " ")
                .replace("SEEDS", &self.seeds)
                .replace("FIRST", &self.names[0])
                .replace("SECOND", &self.names[1]);
            word.replace("TOPIC", &self.names[side]).replace("GROUP", &self.names[side])
        });
        let mut command = Command::new("timeout");
        command.arg("60").arg([Path::new("kcat"), &self.home.path().join("kcat")][side]);
        command
            .args(arguments)
            .current_dir(&self.home)
            .env("HOME", self.home.path())
            .envs(self.variables.clone());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("cannot run kcat");
        let _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        (output.status.code(), output.stdout.escape_ascii().to_string())
    }

    /// Runs both with these arguments, and gives what they agree on.
    #[track_caller]
    fn same(&self, arguments: &str, input: &[u8]) -> (Option<i32>, String) {
        let [theirs, ours] = [0, 1].map(|side| self.run(side, arguments, input));
        assert_eq!(ours, theirs, "{arguments}");
        ours
    }
}

async fn both_write_the_same_records(cx: &Context) {
    let pair = Pair::new(cx, 5).await;
    pair.write("one", INPUT);
    pair.write("empty", "");
    let keyed = String::from_iter((0..200).map(|number| format!("key-{number}:{number}\n")));
    pair.same("-b SEEDS -t TOPIC -K:", keyed.as_bytes());
    for options in [
        "-p 1",
        "-p 1 -K : -T",
        "-p 2 -K: -Z",
        "-K: -Z -k fixed",
        "-p 0 -D ; -H a=1 -H b -H c= -H a=x=y",
        r"-p 0 -D ;; -K \x3a -z lz4",
        r"-p 3 -D \t -c 1 -z gzip",
        "-p 4 -k file one empty missing one",
        "-p 4 -l one -c 4",
        "-p 4 -X transactional.id=TOPIC",
        "missing",
        "-l one one",
        "-p 9",
        "-H =a",
        r"-D \xq",
        "-z brotli",
        "-X no.such.setting=1",
        "-s i",
        "-L -P -p 0",
        "-W",
    ] {
        pair.same(&format!("-b SEEDS -P -t TOPIC {options}"), INPUT);
    }
    for partition in 0..5 {
        let read = |topic| {
            pair.run(
                0,
                &format!("-b SEEDS -C -t {topic} -p {partition} -e -q -f %o,%K,%S,%h,%k,%s;"),
                &[],
            )
        };
        assert_eq!(read("SECOND"), read("FIRST"), "partition {partition}");
        assert!(read("FIRST").1.contains("key-"));
    }
}

async fn both_print_the_same_bytes(cx: &Context) {
    let pair = Pair::new(cx, 1).await;
    pair.run(0, "-b SEEDS -P -t FIRST -K: -H a=1 -H b -H c=", INPUT);
    pair.run(0, "-b SEEDS -P -t FIRST -K: -Z", INPUT);
    let (_, time) = pair.same("-b SEEDS -C -t FIRST -o -1 -c 1 -f %T", &[]);
    for options in [
        "-u",
        "-K| -Z -O",
        r"-D \r\n\x21%o -K \t",
        r"-D a\qb\\c",
        r"-f %t_%p_%o_%T_%K_%S_%R_%h_%k_%s_%%\n -K: -D;",
        r"-f \101\x41z\q\\_\011\0a%s\",
        "-f %",
        "-f %z",
        "-J",
        "-J -D ; -Z -s i",
        "-J -f a%sb",
        "-c 3",
        "-c 0",
        "-o 4 -c 2",
        "-o -2",
        "-o -100",
        "-o end",
        "-o 500",
        &format!("-o s@{time}"),
        &format!("-o e@{time}"),
        "-o stored",
        "-p 1",
        "-o 7 -c 1 -K| -s key=>Q$ -s value=>h_H_bBc_s",
        "-o 7 -c 1 -s >i$",
        "-s value=q",
        "-s value=H -E",
        "-s z",
        "a-file",
    ] {
        pair.same(&format!("-b SEEDS -C -t FIRST -e {options}"), &[]);
    }
    assert_eq!(pair.same("-b SEEDS -C -t no-such-topic -e", &[]).0, Some(1));
}

async fn both_commit_the_same_offsets(cx: &Context) {
    let pair = Pair::new(cx, 1).await;
    pair.run(0, "-b SEEDS -P -t FIRST", crate::numbers(0..10).as_bytes());
    for (options, expected) in [
        ("-C -t FIRST -o stored -X group.id=GROUP -X auto.offset.reset=earliest -c 2", r"0\n1\n"),
        ("-C -t FIRST -X group.id=GROUP -c 1", r"0\n"),
        ("-G GROUP -c 2 FIRST", r"2\n3\n"),
        ("-G GROUP -c 1 -X enable.auto.offset.store=false ^FIRST", r"4\n"),
        ("-G GROUP -c 1 FIRST", r"4\n"),
        ("-G GROUP -o 7 -c 1 FIRST", r"7\n"),
        ("-G GROUP -e FIRST", r"8\n9\n"),
        ("-G GROUP-new -e FIRST", ""),
    ] {
        assert_eq!(pair.same(&format!("-b SEEDS {options}"), &[]), (Some(0), expected.to_owned()));
    }
    assert_eq!(pair.same("-b SEEDS -G GROUP", &[]).0, Some(1));
}

async fn both_describe_the_same_cluster(cx: &Context) {
    let pair = Pair::new(cx, 2).await;
    pair.run(0, "-b SEEDS -P -t FIRST -p 0", b"a\nb");
    for times in [
        "-t FIRST:1:-1 -t FIRST:0:-2",
        "-t FIRST:0:1 -t FIRST:1:1 -t SECOND:0:-1",
        "-t FIRST:0:99999999999999 -J -t FIRST:1:-1",
        "-t FIRST",
    ] {
        pair.same(&format!("-b SEEDS -Q {times}"), &[]);
    }
    // Which broker responds, in what order it lists brokers and which it calls the controller are chance.
    let steady = |(status, text): (Option<i32>, String)| match text.split_once(r#"\"topics\":"#) {
        Some((_, topics)) => (status, vec![topics.to_owned()]),
        None => {
            let mut lines = Vec::from_iter(
                text.replace(" (controller)", "").split(r"\n").skip(1).map(str::to_owned),
            );
            lines.sort();
            (status, lines)
        }
    };
    for options in
        ["-t FIRST", "-t FIRST -J", "-t no-such-topic", "-t no-such-topic -J", "-t no/such"]
    {
        let [theirs, ours] =
            [0, 1].map(|side| steady(pair.run(side, &format!("-b SEEDS -L {options}"), &[])));
        assert!(ours == theirs && ours.0 == Some(0), "{options}: {ours:?} {theirs:?}");
    }
}

async fn both_find_the_same_settings(cx: &Context) {
    let mut pair = Pair::new(cx, 1).await;
    let finds_brokers = |pair: &Pair, options: &str| {
        pair.same(&format!("-C -t FIRST -e -q{options}"), &[]).0 == Some(0)
    };
    let good =
        format!("# a comment\r\n\n  bootstrap.servers={}  \r\n", pair.seeds.replace(':', r"\:"));
    pair.write("good", &good);
    pair.write("bad", "no setting");
    assert!(
        !finds_brokers(&pair, "")
            && finds_brokers(&pair, " -F good")
            && !finds_brokers(&pair, " -F good -F bad")
    );
    pair.write(".config/kafkacat.conf", &good);
    assert!(finds_brokers(&pair, "") && !finds_brokers(&pair, " -F none"));
    pair.write(".config/kcat.conf", "no setting");
    assert!(!finds_brokers(&pair, ""));
    pair.variables = vec![("KCAT_CONFIG", "good")];
    assert!(
        finds_brokers(&pair, "")
            && finds_brokers(&pair, " -F none")
            && !finds_brokers(&pair, " -F missing")
    );
}
