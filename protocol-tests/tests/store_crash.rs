//! A consumer process with a file store is killed again and again, mostly in the middle of a save.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use ottla::{Client, FileOffsetStore, OffsetStore};
use ottla_testkit::Cluster;
use protocol_tests::kafka::Process;
use protocol_tests::workload::{next, write};

/// Prints each offset before it acknowledges and commits it.
async fn consume(seeds: String, path: String) -> ! {
    let builder = Client::builder([seeds]).build().unwrap().consumer();
    let mut consumer =
        builder.offset_store(FileOffsetStore::open(path).unwrap()).subscribe(["t"]).unwrap();
    loop {
        let message = next(&mut consumer).await;
        println!("\noffset {}", message.offset());
        message.ack();
        consumer.control().commit().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_sigkill_the_consumer_resumes_at_its_stored_position() {
    if let (Ok(seeds), Ok(path)) = (std::env::var("CRASH_SEEDS"), std::env::var("CRASH_FILE")) {
        consume(seeds, path).await;
    }
    let (cluster, directory) = (Cluster::start(1).await.unwrap(), tempfile::tempdir().unwrap());
    let path = directory.path().join("offsets");
    cluster.create_topic("t", 1);
    write(&Client::builder(cluster.bootstrap()).build().unwrap(), "t", 0..50_000).await;

    let mut stored = 0;
    for round in 0..20 {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .arg("--nocapture")
            .env("CRASH_SEEDS", &cluster.bootstrap()[0])
            .env("CRASH_FILE", &path);
        let mut child = Process::spawn(command.stdout(Stdio::piped()));
        let lines = BufReader::new(child.0.stdout.take().unwrap()).lines();
        let mut offsets =
            lines.filter_map(|line| line.unwrap().strip_prefix("offset ")?.parse::<i64>().ok());
        assert_eq!(offsets.next(), Some(stored));
        let seen = offsets.nth(round).unwrap();
        drop(child);
        let last = offsets.last().unwrap_or(seen);

        let found = FileOffsetStore::open(&path)
            .unwrap()
            .load(&[("t", 0).into()], &Default::default())
            .await
            .unwrap();
        stored = found.into_values().next().unwrap().offset;
        assert!((last..=last + 1).contains(&stored), "{stored} is stored after {last}");
    }
}
