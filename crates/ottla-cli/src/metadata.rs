//! `ottla metadata`.

use std::io::{self, BufWriter, Write};

use ottla::{Metadata, PartitionInfo};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show only this topic; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connection: &Connection, args: Args) -> Result<()> {
    let admin = connection.connect().await?.admin();
    let metadata = if args.topics.is_empty() {
        admin.metadata().await?
    } else {
        admin.metadata_of(&args.topics).await?
    };
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        writeln!(out, "{}", to_json(&metadata))?;
    } else {
        write_text(&mut out, &metadata)?;
    }
    Ok(out.flush()?)
}

fn write_text(out: &mut impl Write, metadata: &Metadata) -> io::Result<()> {
    writeln!(out, "cluster {}", metadata.cluster_id.as_deref().unwrap_or("without an id"))?;
    for broker in &metadata.brokers {
        let rack = broker.rack.as_ref().map(|rack| format!(" in rack {rack}")).unwrap_or_default();
        writeln!(out, "broker {} at {}:{}{rack}", broker.id, broker.host, broker.port)?;
    }
    let list = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    for topic in &metadata.topics {
        writeln!(out, "\ntopic {}{}", topic.name, if topic.internal { " (internal)" } else { "" })?;
        writeln!(out, "  PARTITION  LEADER  REPLICAS  IN SYNC")?;
        for PartitionInfo { partition, leader, replicas, in_sync_replicas, .. } in &topic.partitions
        {
            let leader = leader.map_or("none".to_owned(), |id| id.to_string());
            writeln!(
                out,
                "  {partition:>9}  {leader:>6}  {:<8}  {}",
                list(replicas),
                list(in_sync_replicas)
            )?;
        }
    }
    Ok(())
}

fn to_json(metadata: &Metadata) -> Value {
    let brokers = metadata
        .brokers
        .iter()
        .map(|b| json!({ "id": b.id, "host": b.host, "port": b.port, "rack": b.rack }));
    let topics = metadata.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|p| {
            json!({ "partition": p.partition, "leader": p.leader, "replicas": p.replicas, "in_sync_replicas": p.in_sync_replicas })
        });
        json!({ "name": topic.name, "internal": topic.internal, "partitions": Value::from_iter(partitions) })
    });
    json!({ "cluster_id": metadata.cluster_id, "brokers": Value::from_iter(brokers), "topics": Value::from_iter(topics) })
}
