//! `ottla metadata`.

use ottla::admin::TopicInfo;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::table::{self, say, say_json};
use crate::terminal::escaped;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ottla metadata -b localhost:9092 -t orders")]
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
    let cluster = admin.cluster().await?;
    let topics = match &args.topics[..] {
        [] => admin.list_topics().await?,
        names => admin.describe_topics(names).await.all()?,
    };
    let brokers = cluster.brokers.iter();
    let brokers = Vec::from_iter(
        brokers.map(|b| json!({ "id": b.id, "host": b.host, "port": b.port, "rack": b.rack })),
    );
    if args.json {
        let topics = topics.iter().map(
            |t| json!({ "topic": t.name, "internal": t.is_internal, "partitions": partitions(t) }),
        );
        return say_json(
            &json!({ "cluster_id": cluster.id, "brokers": brokers, "topics": Value::from_iter(topics) }),
        );
    }
    say(format!("cluster {}", escaped(cluster.id.as_deref().unwrap_or("without an id"))))?;
    table::print(&brokers)?;
    topics.iter().try_for_each(|topic| {
        say(format!(
            "\ntopic {}{}",
            escaped(&topic.name),
            if topic.is_internal { " (internal)" } else { "" }
        ))?;
        table::print(&partitions(topic))
    })
}

pub(crate) fn partitions(topic: &TopicInfo) -> Vec<Value> {
    let rows = topic.partitions.iter().map(|p| {
        json!({ "partition": p.partition, "leader": p.leader, "replicas": p.replicas, "in_sync_replicas": p.in_sync_replicas })
    });
    rows.collect()
}
