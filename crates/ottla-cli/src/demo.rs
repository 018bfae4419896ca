//! `ottla demo`: numbered records go through a group while things die, and the count at the end
//! comes from what the members really read.

use std::time::{Duration, Instant};

use ottla::admin::NewTopic;
use ottla::{Client, ClientBuilder, Consumer, Control, Record};
use ottla_testkit::Cluster;
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::connection::{Connection, names_a_cluster};
use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::table::{say, say_json};

const RECORDS: usize = 300_000;
const PARTITIONS: i32 = 6;
const MEMBERS: usize = 3;
/// The records go out in so many rounds, with a pause between, so that there is time for faults.
const ROUNDS: usize = 100;
const PAUSE: Duration = Duration::from_millis(25);
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn run(connection: &Connection, output: Output) -> Result<()> {
    let (story, mut properties) =
        (Story { began: Instant::now(), output }, connection.properties()?);
    let embedded = match names_a_cluster(&properties) {
        true => None,
        false => Some(Cluster::builder().failover_delay(Duration::from_millis(500)).start().await?),
    };
    if let Some(cluster) = &embedded {
        properties.set("bootstrap.servers", cluster.bootstrap().join(","));
        story.tell(format!(
            "started 3 brokers in this process, on {}",
            cluster.bootstrap().join(", ")
        ))?;
    }
    let builder = Client::from_properties(&properties, ottla::Dialect::Ottla)?;
    let client = builder.clone().connect().await?;

    let topic = format!("ottla-demo-{:08x}", rand::random::<u32>());
    let replicas = client.admin().cluster().await?.brokers.len().min(3) as i16;
    client
        .admin()
        .create_topics([NewTopic::new(&topic).partitions(PARTITIONS).replication_factor(replicas)])
        .await
        .all()?;
    story.tell(format!("created topic {topic}, with {PARTITIONS} partitions"))?;

    // Real brokers allow no session shorter than 6 s.
    let session = Duration::from_secs(if embedded.is_some() { 2 } else { 6 });
    let (report, reads) = mpsc::unbounded_channel();
    let members =
        (0..MEMBERS).map(|_| Member::start(builder.clone(), &topic, session, report.clone()));
    let mut members = members.collect::<Result<Vec<_>>>()?;
    let shared_out = || {
        members
            .iter()
            .all(|member| member.control.assignment().len() == PARTITIONS as usize / MEMBERS)
    };
    let formed = async {
        while !shared_out() {
            tokio::time::sleep(PAUSE).await;
        }
    };
    tokio::time::timeout(PATIENCE, formed)
        .await
        .map_err(|_| Failure::Failed("the group did not form".to_owned()))?;
    story.tell(format!("{MEMBERS} members share them; writing {RECORDS} numbered records"))?;

    write(&client, &topic, &story, embedded.as_ref(), &mut members).await?;
    drop(report);
    count(reads, members, &story).await
}

async fn write(
    client: &Client,
    topic: &str,
    story: &Story,
    cluster: Option<&Cluster>,
    members: &mut Vec<Member>,
) -> Result<()> {
    let (producer, mut victim) = (client.producer().build()?, None);
    for (round, first) in (0..RECORDS).step_by(RECORDS / ROUNDS).enumerate() {
        for number in first..first + RECORDS / ROUNDS {
            producer
                .send(
                    Record::new(topic)
                        .key(format!("key-{}", number % 1000))
                        .value(number.to_string()),
                )
                .await?;
        }
        match (round, cluster) {
            (25, Some(cluster)) => {
                victim = cluster.leader(topic, 0);
                victim.into_iter().try_for_each(|broker| {
                    cluster.stop(broker);
                    story.tell(format!("killed broker {broker}, which leads partition 0"))
                })?;
            }
            (50, _) => {
                members.pop();
                story.tell("killed a member: it neither commits nor leaves")?;
            }
            (75, Some(cluster)) => victim.into_iter().try_for_each(|broker| {
                cluster.resume(broker);
                story.tell(format!("restarted broker {broker}"))
            })?,
            _ => {}
        }
        tokio::time::sleep(PAUSE).await;
    }
    producer.close().await?;
    story.tell("every record is confirmed")
}

async fn count(
    mut reads: mpsc::UnboundedReceiver<Vec<usize>>,
    mut members: Vec<Member>,
    story: &Story,
) -> Result<()> {
    let (mut seen, mut distinct, mut total) = (vec![false; RECORDS], 0, 0);
    while let Ok(Some(numbers)) = tokio::time::timeout(PATIENCE, reads.recv()).await {
        total += numbers.len();
        let first_reads = numbers.into_iter().filter(|&number| {
            seen.get_mut(number).is_some_and(|seen| !std::mem::replace(seen, true))
        });
        distinct += first_reads.count();
        if distinct == RECORDS {
            members.iter().for_each(|member| member.control.stop());
        }
    }
    for member in &mut members {
        member.control.stop();
        (&mut member.task).await.map_err(|error| Failure::Failed(error.to_string()))??;
    }
    story.tell("the other members have taken over, finished and left")?;
    let (lost, duplicated) = (RECORDS - distinct, total - distinct);
    if story.output.json {
        say_json(
            &json!({ "written": RECORDS, "read": total, "lost": lost, "duplicated": duplicated }),
        )?;
    } else {
        say(format!("\nwritten {RECORDS}, read {total}, lost {lost}, duplicated {duplicated}"))?;
        if duplicated > 0 {
            say(
                "(A killed member's work since its last commit is done again. That is at-least-once delivery.)",
            )?;
        }
    }
    if lost > 0 { Err(Failure::Failed(format!("{lost} records were never read"))) } else { Ok(()) }
}

/// A group member on a runtime of its own. Dropping it is like killing its process.
struct Member {
    control: Control,
    task: JoinHandle<ottla::Result<()>>,
    runtime: Option<Runtime>,
}

impl Member {
    fn start(
        builder: ClientBuilder,
        topic: &str,
        session: Duration,
        report: mpsc::UnboundedSender<Vec<usize>>,
    ) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let consumer = {
            let _inside = runtime.enter();
            builder.build().and_then(|client| {
                client
                    .consumer()
                    .group(topic)
                    .session_timeout(session)
                    .commit_interval(Duration::from_millis(200))
                    .subscribe([topic])
            })
        };
        match consumer {
            Ok(consumer) => Ok(Self {
                control: consumer.control(),
                task: runtime.spawn(read(consumer, report)),
                runtime: Some(runtime),
            }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error.into())
            }
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn read(
    mut consumer: Consumer,
    report: mpsc::UnboundedSender<Vec<usize>>,
) -> ottla::Result<()> {
    while let Some(batch) = consumer.recv_batch().await? {
        let numbers =
            batch.iter().filter_map(|record| str::from_utf8(record.value()?).ok()?.parse().ok());
        if report.send(numbers.collect()).is_ok() {
            batch.ack();
        }
    }
    consumer.close().await
}

struct Story {
    began: Instant,
    output: Output,
}

impl Story {
    fn tell(&self, what: impl std::fmt::Display) -> Result<()> {
        let seconds = self.began.elapsed().as_secs_f64();
        if self.output.json {
            return say_json(&json!({ "seconds": seconds, "event": what.to_string() }));
        }
        say(format!("{seconds:5.1} s  {what}"))
    }
}
