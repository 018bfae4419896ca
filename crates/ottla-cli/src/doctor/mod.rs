//! `ottla doctor`: why a client with these settings cannot work. It changes nothing.

mod addresses;
mod cluster;
mod report;

use std::time::Duration;

use ottla::RetryPolicy;
use report::Report;

use crate::connection::Connection;
use crate::failure::{Failure, Result};

/// How long a question about the cluster is retried. Trouble is what this command is there to show.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ottla doctor -b localhost:9092
  ottla doctor -F client.properties -t orders -g billing

Exit status: 0 if nothing is broken, even with warnings, and otherwise 1.")]
pub(crate) struct Args {
    /// Also say what this user may do with this topic; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// The same for this group, in which the topics are to be read; repeatable
    #[arg(short, long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    /// Print a line of JSON for each check
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connection: &Connection, args: Args) -> Result<()> {
    let has_controllers = connection.properties()?.get("bootstrap.controllers").is_some();
    if has_controllers && !(args.topics.is_empty() && args.groups.is_empty()) {
        return Err(Failure::Usage(
            "only brokers can say what may be done with a topic or a group; use -b".into(),
        ));
    }
    let client = connection.builder()?.push_metrics(false).build()?;
    let mut report = Report::new(args.json);
    let diagnoses = client.diagnose().await;
    addresses::check(&diagnoses, has_controllers, &mut report);

    let is_reachable = diagnoses.iter().any(|own| own.broker.is_some() && own.failure().is_none());
    if is_reachable && !has_controllers {
        let admin = client.admin().with_retry(RetryPolicy::default().deadline(PATIENCE))?;
        cluster::check_replicas(&admin, &mut report).await;
        for topic in &args.topics {
            cluster::check_topic(&admin, topic, !args.groups.is_empty(), &mut report).await;
        }
        for group in &args.groups {
            cluster::check_group(&admin, group, &mut report).await;
        }
    }
    report.finish()
}
