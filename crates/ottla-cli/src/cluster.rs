//! `ottla cluster`.

use ottla_testkit::Cluster;
use serde_json::json;

use crate::failure::Result;
use crate::{signals, table};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ottla cluster --port 9092 --topic orders:6\n\nIt is for tests: it listens on loopback only, and stores nothing."
)]
pub(crate) struct Args {
    /// How many brokers to run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100))]
    brokers: u16,
    /// The first broker's port, which the others follow; by default any free ports
    #[arg(long, value_name = "P")]
    port: Option<u16>,
    /// Create this topic; repeatable
    #[arg(long = "topic", value_name = "NAME:PARTITIONS", value_parser = topic)]
    topics: Vec<(String, usize)>,
    /// Print the list as a line of JSON
    #[arg(long)]
    json: bool,
}

fn topic(text: &str) -> std::result::Result<(String, usize), &'static str> {
    let (name, partitions) = text.split_once(':').unwrap_or((text, "1"));
    let partitions =
        partitions.parse().ok().filter(|count| (1..=1_000_000).contains(count) && !name.is_empty());
    Ok((
        name.to_owned(),
        partitions.ok_or("expected NAME:PARTITIONS, with 1 to 1,000,000 partitions")?,
    ))
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let interrupted = signals::interrupted()?;
    let cluster =
        Cluster::builder().brokers(args.brokers).port(args.port.unwrap_or(0)).start().await?;
    args.topics.iter().for_each(|(name, partitions)| cluster.create_topic(name, *partitions));
    if args.json {
        table::say_json(&json!({ "bootstrap_servers": cluster.bootstrap() }))?;
    } else {
        table::say(cluster.bootstrap().join(","))?;
    }
    eprintln!("This cluster is for tests and stores nothing. Ctrl-C stops it.");
    interrupted.await;
    Ok(())
}
