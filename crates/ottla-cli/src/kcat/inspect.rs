//! `kcat -L` and `kcat -Q`.

use std::fmt::Write as _;
use std::io::Write;

use ottla::admin::{ClusterMetadata, PartitionInfo, TopicInfo};
use ottla::{Client, ErrorKind, Position, TopicPartition};
use serde_json::{Map, Value, json};

use super::args::Args;
use crate::failure::{Failure, Result};

/// librdkafka's text, which scripts look for.
const NO_LEADER: &str = "Broker: Leader not available";

pub(super) async fn list(args: &Args, client: &Client) -> Result<()> {
    let topic = args.topic().map(|topic| [topic]);
    let metadata = client.admin().metadata(topic.as_ref().map(|topic| &topic[..])).await?;
    print(if args.json { as_json(args, &metadata).to_string() } else { as_text(args, &metadata) })
}

/// The id and the name of the broker that responded. A bootstrap server may have no id.
fn source(metadata: &ClusterMetadata) -> (i32, String) {
    let address = &metadata.source;
    match metadata
        .cluster
        .brokers
        .iter()
        .find(|broker| format!("{}:{}", broker.host, broker.port) == *address)
    {
        Some(broker) => (broker.id, format!("{address}/{}", broker.id)),
        None => (-1, format!("{address}/bootstrap")),
    }
}

fn partitions(topic: &ottla::Result<TopicInfo>) -> &[PartitionInfo] {
    topic.as_ref().map_or(&[], |topic| &topic.partitions)
}

/// librdkafka's texts, for the codes that Metadata gives a topic.
fn error_text(error: &ottla::Error) -> String {
    match error.broker_code() {
        _ if error.kind() == ErrorKind::UnknownTopic => "Broker: Unknown topic or partition".into(),
        Some(5) => NO_LEADER.into(),
        Some(17) => "Broker: Invalid topic".into(),
        Some(29) => "Broker: Topic authorization failed".into(),
        _ => error.to_string(),
    }
}

fn as_text(args: &Args, metadata: &ClusterMetadata) -> String {
    let (id, name) = source(metadata);
    let ids = |ids: &[i32]| Vec::from_iter(ids.iter().map(i32::to_string)).join(",");
    let mut text = format!(
        "Metadata for {} (from broker {id}: {name}):\n",
        args.topic().unwrap_or("all topics")
    );
    let mut line = |line: String| _ = writeln!(text, "{line}");
    line(format!(" {} brokers:", metadata.cluster.brokers.len()));
    for broker in &metadata.cluster.brokers {
        let role =
            if metadata.cluster.controller == Some(broker.id) { " (controller)" } else { "" };
        line(format!("  broker {} at {}:{}{role}", broker.id, broker.host, broker.port));
    }
    line(format!(" {} topics:", metadata.topics.len()));
    for (name, topic) in &metadata.topics {
        let error = match topic.as_ref().map_err(error_text) {
            Ok(_) => String::new(),
            Err(text) if text == NO_LEADER => format!(" {text} (try again)"),
            Err(text) => format!(" {text}"),
        };
        line(format!("  topic \"{name}\" with {} partitions:{error}", partitions(topic).len()));
        for PartitionInfo { partition, leader, replicas, in_sync_replicas, .. } in partitions(topic)
        {
            let error = if leader.is_none() { format!(", {NO_LEADER}") } else { String::new() };
            let leader = leader.unwrap_or(-1);
            line(format!(
                "    partition {partition}, leader {leader}, replicas: {}, isrs: {}{error}",
                ids(replicas),
                ids(in_sync_replicas)
            ));
        }
    }
    text
}

fn as_json(args: &Args, metadata: &ClusterMetadata) -> Value {
    let (id, name) = source(metadata);
    let ids = |ids: &[i32]| Value::from_iter(ids.iter().map(|id| json!({ "id": id })));
    let without_nulls = |mut object: Value| {
        object
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        object
    };
    let partition = |info: &PartitionInfo| {
        without_nulls(json!({
            "partition": info.partition, "error": info.leader.is_none().then_some(NO_LEADER), "leader": info.leader.unwrap_or(-1),
            "replicas": ids(&info.replicas), "isrs": ids(&info.in_sync_replicas),
        }))
    };
    let topics = metadata.topics.iter().map(|(name, topic)| {
        let partitions = Value::from_iter(partitions(topic).iter().map(partition));
        without_nulls(json!({ "topic": name, "error": topic.as_ref().err().map(error_text), "partitions": partitions }))
    });
    let brokers = metadata.cluster.brokers.iter().map(
        |broker| json!({ "id": broker.id, "name": format!("{}:{}", broker.host, broker.port) }),
    );
    json!({
        "originating_broker": { "id": id, "name": name }, "query": { "topic": args.topic().unwrap_or("*") },
        "controllerid": metadata.cluster.controller.unwrap_or(-1), "brokers": Value::from_iter(brokers), "topics": Value::from_iter(topics),
    })
}

pub(super) async fn query(args: &Args, client: &Client) -> Result<()> {
    let mut asked = args.topics.iter().map(|text| read_query(text)).collect::<Result<Vec<_>>>()?;
    asked.sort_by(|(one, _), (other, _)| one.cmp(other));
    let admin = client.admin();
    // The ends are read first. A time that no record has reached then gives one of them or more, and -1 here.
    let ends = admin
        .list_stable_offsets(asked.iter().map(|(name, _)| (name, Position::Latest)))
        .await
        .all()?;
    let found = admin.list_stable_offsets(asked.clone()).await.all()?;
    let mut text = String::new();
    let mut topics = Map::new();
    for (((name, position), offset), end) in asked.iter().zip(found).zip(ends) {
        let offset =
            if matches!(position, Position::Timestamp(_)) && offset >= end { -1 } else { offset };
        let (topic, partition) = (name.topic(), name.partition());
        let _ = writeln!(text, "{topic} [{partition}] offset {offset}");
        let entry = topics.entry(topic).or_insert_with(|| json!({ "topic": topic }));
        entry[partition.to_string()] = json!({ "partition": partition, "offset": offset });
    }
    print(if args.json { Value::from(topics).to_string() } else { text })
}

fn read_query(text: &str) -> Result<(TopicPartition, Position)> {
    let read = || {
        let [topic, partition, time] = Vec::from_iter(text.split(':'))[..] else { return None };
        let position = match time.parse().ok()? {
            -1 => Position::Latest,
            -2 => Position::Earliest,
            time => Position::Timestamp(time),
        };
        Some((TopicPartition::new(topic, partition.parse().ok()?), position))
    };
    read()
        .ok_or_else(|| Failure::Usage(format!("-Q takes -t TOPIC:PARTITION:MILLIS, not {text:?}")))
}

fn print(text: String) -> Result<()> {
    let mut out = std::io::stdout().lock();
    Ok(out.write_all(text.as_bytes()).and_then(|()| out.flush())?)
}
