//! The Java client, as an independent judge. It always comes from the
//! pinned release, whichever the brokers do.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::process::scratch;
use super::{Process, Release};

/// The pinned release's jars, and the classes of `java/`.
pub(super) static CLASS_PATH: LazyLock<String> = LazyLock::new(|| {
    let (jars, classes) = (Release::PINNED.class_path(), scratch().join("classes"));
    let sources = ["Peer", "Internals", "Plugins"]
        .map(|name| format!("{}/java/{name}.java", env!("CARGO_MANIFEST_DIR")));
    let compiled = Command::new("javac")
        .args(["-proc:none", "-cp", &jars, "-d"])
        .arg(&classes)
        .args(sources)
        .output();
    let compiled = compiled.expect("cannot run `javac`");
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
    format!("{jars}:{}", classes.display())
});

type Field = Option<Vec<u8>>;

/// A record as the Java client sends or sees it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the fields are Kafka's")]
pub struct PeerRecord {
    pub timestamp: i64,
    pub key: Field,
    pub value: Field,
    pub headers: Vec<(String, Field)>,
}

/// Runs `java/Peer.java` against these seeds.
pub struct Peer(pub Vec<String>);

impl Peer {
    /// Asks for a token, with the settings in this text of a properties file.
    pub async fn request_token(settings: &str) {
        java(["Peer", "", "login"].map(str::to_owned).into(), settings.to_owned()).await;
    }

    /// Writes a log segment in message formats 0, 1 and 2, each in four codecs. Of the offsets up to 47, every
    /// fourth from 2 is missing. A value is its offset, and a timestamp 1000 more.
    pub async fn write_old_segment(path: &str) {
        internals(&["old-segment", path]).await;
    }

    /// Joins a Streams group whose topology reads one topic, and goes silent once it has tasks.
    pub async fn join_streams_group(coordinator: &str, group: &str, topic: &str) {
        internals(&["streams", coordinator, group, topic]).await;
    }

    /// Runs one of Kafka's own tools, such as `AclCommand`, against these seeds, and gives its output.
    pub async fn tool(&self, name: &str, arguments: &str) -> String {
        let class = format!("org.apache.kafka.tools.{name}");
        let start = [class, "--bootstrap-server".into(), self.0.join(",")];
        java(
            start.into_iter().chain(arguments.split_whitespace().map(str::to_owned)).collect(),
            String::new(),
        )
        .await
    }

    /// The name of each method of Java's `Admin`, one to a line.
    pub async fn admin_methods() -> String {
        internals(&["admin-methods"]).await
    }

    /// Writes records, and gives the partition of each.
    pub async fn produce(&self, topic: &str, codec: &str, records: &[PeerRecord]) -> Vec<i32> {
        let input = records.iter().map(|record| format!("{}\n", line(record))).collect();
        self.run(&["produce", topic, codec], input)
            .await
            .lines()
            .map(|partition| partition.parse().unwrap())
            .collect()
    }

    /// Reads a topic to its end under read_committed, and gives each record with its partition.
    pub async fn consume(&self, topic: &str) -> Vec<(i32, PeerRecord)> {
        self.run(&["consume", topic], String::new()).await.lines().map(parse).collect()
    }

    /// Reads so many records as a member of a classic group, commits, and gives them.
    pub async fn consume_in_group(
        &self,
        topic: &str,
        group: &str,
        count: usize,
    ) -> Vec<(i32, PeerRecord)> {
        self.run(&["group", topic, group, &count.to_string()], String::new())
            .await
            .lines()
            .map(parse)
            .collect()
    }

    /// The command of a group member on Java's defaults but for `settings`, each `NAME=VALUE`. It
    /// prints each record's partition and value, and leaves when its input closes.
    pub fn member(&self, topic: &str, group: &str, settings: &[&str]) -> Command {
        let mut command = jvm();
        command.args(["Peer", &self.0.join(","), "member", topic, group]).args(settings);
        command
    }

    /// The command of a share group's member. It prints each value and a comma, and acknowledges it.
    pub fn share_member(&self, topic: &str, group: &str) -> Command {
        let mut command = jvm();
        command.args(["Peer", &self.0.join(","), "share", topic, group]);
        command
    }

    /// Runs transactions. Each line is a producer's name and `send VALUE`, `commit` or `abort`.
    /// A transaction that is not ended stays open.
    pub async fn transact(&self, topic: &str, script: &str) {
        self.run(&["transact", topic], script.to_owned()).await;
    }

    /// Makes one call of Java's admin client. `Peer.java` lists them.
    pub async fn admin(&self, call: &[&str]) {
        self.run(call, String::new()).await;
    }

    async fn run(&self, arguments: &[&str], input: String) -> String {
        let seeds = self.0.join(",");
        java(
            [&["Peer", &seeds], arguments].concat().into_iter().map(str::to_owned).collect(),
            input,
        )
        .await
    }
}

async fn internals(arguments: &[&str]) -> String {
    let arguments = ["Internals"].iter().chain(arguments);
    java(arguments.map(|&argument| argument.to_owned()).collect(), String::new()).await
}

pub(super) fn jvm() -> Command {
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
    command.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", &CLASS_PATH]);
    command
}

async fn java(arguments: Vec<String>, input: String) -> String {
    let run = move || {
        let errors = tempfile::NamedTempFile::new_in(scratch()).unwrap();
        let mut command = jvm();
        command.args(&arguments);
        let mut process = Process::spawn(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.reopen().unwrap()),
        );
        process.0.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let mut output = String::new();
        process.0.stdout.take().unwrap().read_to_string(&mut output).unwrap();
        assert!(
            process.0.wait().unwrap().success(),
            "java {arguments:?}: {}",
            std::fs::read_to_string(&errors).unwrap()
        );
        output
    };
    tokio::task::spawn_blocking(run).await.unwrap()
}

/// Fields are `-` for null, or else `x` and their bytes in hex.
fn line(record: &PeerRecord) -> String {
    let field = |bytes: Option<&[u8]>| {
        bytes.map_or("-".to_owned(), |bytes| {
            bytes.iter().fold("x".to_owned(), |text, byte| text + &format!("{byte:02x}"))
        })
    };
    let headers = record
        .headers
        .iter()
        .flat_map(|(name, value)| [field(Some(name.as_bytes())), field(value.as_deref())]);
    let fields = [
        record.timestamp.to_string(),
        field(record.key.as_deref()),
        field(record.value.as_deref()),
    ];
    fields.into_iter().chain(headers).collect::<Vec<_>>().join(" ")
}

fn parse(line: &str) -> (i32, PeerRecord) {
    let field = |word: &str| -> Field {
        let hex = word.strip_prefix('x')?;
        Some(
            (0..hex.len())
                .step_by(2)
                .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
                .collect(),
        )
    };
    let words: Vec<_> = line.split(' ').collect();
    let headers = words[4..]
        .chunks(2)
        .map(|pair| (String::from_utf8(field(pair[0]).unwrap()).unwrap(), field(pair[1])));
    let record = PeerRecord {
        timestamp: words[1].parse().unwrap(),
        key: field(words[2]),
        value: field(words[3]),
        headers: headers.collect(),
    };
    (words[0].parse().unwrap(), record)
}
