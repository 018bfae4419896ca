//! Runs an `ottla` that was built for another platform, by the command that is given, such as
//! `qemu-aarch64 PATH`: its demo, and then each codec over SASL_SSL on a real broker.

use std::io::Write;
use std::process::{Command, Stdio};

use protocol_tests::kafka::{Listener, PASSWORD, Secured};

#[tokio::main]
async fn main() {
    let demo = run("demo", "");
    assert!(demo.contains("lost 0"), "{demo}");

    let broker = Secured::start(false);
    let cx = broker.context("platform");
    let connection = format!(
        "-b {} -X security.protocol=SASL_SSL -X sasl.mechanism=SCRAM-SHA-512 -X sasl.username=alice \
         -X sasl.password={PASSWORD} -X ssl.ca.location={}",
        broker.address(Listener::Sasl),
        broker.pki.path("ca.crt")
    );
    let input: String = (0..10_000).map(|number| format!("{number}\n")).collect();
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        cx.probe.create_topic(codec, 1, 1, &[]).await;
        run(&format!("produce -t {codec} -z {codec} {connection}"), &input);
        assert!(
            run(&format!("consume -t {codec} -g {codec} -e {connection}"), "") == input,
            "{codec}"
        );
    }
    println!("the demo lost nothing, and 10,000 records in each codec went over SASL_SSL and back");
}

fn run(arguments: &str, input: &str) -> String {
    let mut words = std::env::args().skip(1);
    let mut command = Command::new(words.next().expect("give the command that runs ottla"));
    command.args(words).args(arguments.split(' '));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "`ottla {arguments}` has failed");
    String::from_utf8(output.stdout).unwrap()
}
