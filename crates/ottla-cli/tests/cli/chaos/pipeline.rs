//! Three copies of the exactly-once example, as processes, while they and the brokers are killed
//! and frozen. Java's consumer is the judge.

#[path = "../../../../ottla/examples/exactly_once.rs"]
mod example;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ottla::{Client, Dialect, Properties};
use protocol_tests::kafka::{Peer, Process};
use protocol_tests::workload::{number, send};
use protocol_tests::{Context, eventually, kafka_scenarios, within};
use rustix::process::Signal;
use tokio::time::sleep;

use super::{SESSION, seconds};

kafka_scenarios! {
    alone each_output_is_there_once in both since "2.5";
    alone so_it_is_under_the_older_transactions in both since "4.0";
}

const RECORDS: u64 = 100_000;
const PARTITIONS: i32 = 6;

async fn each_output_is_there_once(cx: &Context) {
    let (input, output) = (cx.topic(PARTITIONS).await, cx.topic(PARTITIONS).await);
    let group = cx.group(SESSION).await;
    let settings = format!(
        "bootstrap.servers={}\ngroup.id={group}\ngroup.protocol={:?}\nsession.timeout.ms={}\ntransaction.timeout.ms=10000",
        cx.seeds().join(","),
        cx.protocol,
        SESSION.as_millis()
    );
    let start = |index: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "chaos::pipeline::copy"]).arg("--nocapture");
        command.env(
            "PIPELINE",
            format!("{input} {output} {settings}\ntransactional.id={group}-{index}"),
        );
        Process::spawn(command.stdout(Stdio::null()))
    };
    let copies = parking_lot::Mutex::new([0, 1, 2].map(start));
    let (producer, began, mut restarts) =
        (cx.client().producer().build().unwrap(), Instant::now(), 0);

    let work = async {
        let mut sent = 0;
        while began.elapsed() < seconds() || sent == 0 {
            for fault in 0..5 {
                // Records flow throughout each fault.
                let feed = async {
                    for _ in 0..200 {
                        send(&producer, &input, sent..sent + RECORDS / 1000).await;
                        sent += RECORDS / 1000;
                        sleep(Duration::from_millis(25)).await;
                    }
                };
                tokio::join!(feed, strike(cx, fault, &copies));
            }
        }
        producer.close().await.unwrap();
        for partition in 0..PARTITIONS {
            let end = cx.probe.end(&input, partition).await;
            eventually("the last transaction", || async {
                cx.probe.committed(&group, &input, partition).await.filter(|at| *at == end)
            })
            .await;
        }
        sent
    };
    // As a supervisor would: a copy that was fenced ends with an error.
    let supervise = async {
        loop {
            sleep(Duration::from_millis(500)).await;
            for (index, copy) in copies.lock().iter_mut().enumerate() {
                if copy.0.try_wait().unwrap().is_some() {
                    (*copy, restarts) = (start(index), restarts + 1);
                }
            }
        }
    };
    let sent = tokio::select! {
        sent = work => sent,
        () = supervise => unreachable!(),
    };

    let mut outputs = within("Java to see every output", async {
        loop {
            let seen = Peer(cx.seeds()).consume(&output).await;
            if seen.len() as u64 >= sent {
                break Vec::from_iter(seen.iter().map(|(_, record)| {
                    number(record.value.as_ref().unwrap().strip_prefix(b"invoice "))
                }));
            }
        }
    })
    .await;
    outputs.sort();
    assert!(outputs == Vec::from_iter(0..sent), "{} outputs for {sent} inputs", outputs.len());
    let aborted = cx.probe.records(&output).await.len() - outputs.len();
    println!(
        "{} s, {sent} records, {restarts} restarts, {aborted} aborted outputs",
        began.elapsed().as_secs()
    );
}

async fn strike(cx: &Context, fault: u32, copies: &parking_lot::Mutex<[Process; 3]>) {
    sleep(Duration::from_millis(rand::random_range(1000..2000))).await;
    let (broker, copy) = (rand::random_range(1..=3), rand::random_range(0..3));
    let signal = |signal| copies.lock()[copy].signal(signal);
    match fault {
        0 | 3 => signal(Signal::KILL),
        // Past its session, and then past its transaction's timeout too.
        1 | 4 => {
            signal(Signal::STOP);
            sleep(SESSION * fault.min(2) + Duration::from_secs(1)).await;
            signal(Signal::CONT);
        }
        _ => {
            cx.kill(broker);
            cx.revive(&[broker]).await;
            cx.probe.in_sync().await;
        }
    }
}

async fn so_it_is_under_the_older_transactions(cx: &Context) {
    cx.set_feature("transaction.version", 0).await;
    let outcome = std::panic::AssertUnwindSafe(each_output_is_there_once(cx));
    let outcome = futures_util::FutureExt::catch_unwind(outcome).await;
    cx.revive(&[1, 2, 3]).await;
    cx.set_feature("transaction.version", 2).await;
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// The body of a copy. As a test of its own, it runs the example on the testkit.
#[tokio::test]
async fn copy() {
    let Ok(job) = std::env::var("PIPELINE") else {
        return tokio::task::spawn_blocking(|| example::main().is_ok())
            .await
            .map(|ran| assert!(ran))
            .unwrap();
    };
    let [input, output, settings] = job.splitn(3, ' ').collect::<Vec<_>>()[..] else {
        unreachable!()
    };
    let client = Client::from_properties(&Properties::parse(settings).unwrap(), Dialect::Ottla);
    let client = client.unwrap().build().unwrap();
    let run = async {
        let producer = client.producer().build_transactional().await?;
        example::pipeline(client.consumer().subscribe([input])?, producer, output).await
    };
    eprintln!("a copy has ended: {:?}", run.await);
}
