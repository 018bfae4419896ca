//! `ottla log-dirs`, `ottla quorum` and `ottla features`.

use ottla::admin::{Admin, LogDir};
use serde_json::{Value, json};

use crate::connection::pair;
use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::selection::{Selection, for_showing};
use crate::values::date_text;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ottla log-dirs --broker 1 -t orders -b localhost:9092")]
pub(crate) struct LogDirs {
    /// Only on this broker; repeatable
    #[arg(long, value_name = "ID")]
    broker: Vec<i32>,
    #[command(flatten)]
    selection: Selection,
    /// Show each directory's totals, in place of its replicas
    #[arg(long, conflicts_with = "topics")]
    totals: bool,
    #[command(flatten)]
    output: Output,
}

pub(super) async fn log_dirs(admin: &Admin, mut args: LogDirs) -> Result<()> {
    if args.broker.is_empty() {
        args.broker.extend(admin.cluster().await?.brokers.iter().map(|broker| broker.id));
    }
    let mut outcomes = Vec::new();
    for (broker, found) in for_showing(admin)?.describe_log_dirs(args.broker.clone()).await {
        match found {
            Ok(directories) => outcomes.extend(
                directories.into_iter().map(|own| (broker, own.error.clone().map_or(Ok(own), Err))),
            ),
            Err(error) => outcomes.push((broker, Err(error))),
        }
    }
    let rows = |broker, directory: LogDir| {
        if args.totals {
            let bytes: u64 = directory.replicas.iter().map(|replica| replica.bytes).sum();
            return vec![json!({
                "broker": broker, "directory": directory.path, "replicas": directory.replicas.len(), "bytes": bytes,
                "usable_bytes": directory.usable_bytes, "total_bytes": directory.total_bytes, "cordoned": directory.is_cordoned,
            })];
        }
        let replicas =
            directory.replicas.iter().filter(|replica| args.selection.includes(&replica.partition));
        let row = |replica: &ottla::admin::ReplicaInfo| {
            let name = &replica.partition;
            json!({ "broker": broker, "directory": directory.path, "topic": name.topic(), "partition": name.partition(), "bytes": replica.bytes, "future": replica.is_future })
        };
        replicas.map(row).collect()
    };
    args.output.found(outcomes, "there are no such replicas", rows)
}

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla quorum describe -b localhost:9092
  ottla quorum remove 3 -X bootstrap.controllers=kafka-1:9093
  ottla quorum add 4 CONTROLLER://kafka-4:9093 -X bootstrap.controllers=kafka-1:9093")]
pub(crate) enum Quorum {
    /// Show each replica of the metadata log, and how far behind it is
    Describe,
    /// Make a voter of a controller that observes
    Add {
        /// Its node id
        id: i32,
        /// Its listeners
        #[arg(required = true, value_name = "NAME://HOST:PORT")]
        listeners: Vec<String>,
    },
    /// Take a controller's vote away
    Remove {
        /// Its node id
        id: i32,
    },
}

pub(super) async fn quorum(admin: &Admin, command: Quorum, output: Output) -> Result<()> {
    let quorum = admin.describe_quorum().await?;
    // A controller whose disk was replaced is there under both directory ids for a while.
    let directory = |id, role, replicas: &[ottla::admin::QuorumReplica]| match &Vec::from_iter(
        replicas.iter().filter(|replica| replica.id == id),
    )[..]
    {
        [one] => one.directory_id.clone().ok_or_else(|| {
            Failure::Failed("this quorum is static, which takes kraft.version 1 to change".into())
        }),
        all => Err(Failure::Failed(format!(
            "{} {role} have the id {id}, and it must be one",
            all.len()
        ))),
    };
    match command {
        Quorum::Describe => {
            let voters = quorum
                .voters
                .iter()
                .map(|own| (if own.id == quorum.leader { "leader" } else { "follower" }, own));
            let rows = voters.chain(quorum.observers.iter().map(|own| ("observer", own))).map(|(role, own)| {
                json!({
                    "node": own.id, "role": role, "directory_id": own.directory_id, "log_end": own.log_end,
                    "lag": own.log_end.map(|end| quorum.high_watermark.saturating_sub(end).max(0)),
                    "last_caught_up": own.last_caught_up.map(date_text), "listeners": own.listeners,
                })
            });
            output.rows(rows, "")
        }
        Quorum::Add { id, listeners } => {
            let outcome = admin
                .add_voter(id, &directory(id, "observers", &quorum.observers)?, &listeners)
                .await;
            output.changed_one(outcome, format!("controller {id} votes"))
        }
        Quorum::Remove { id } => {
            let outcome = admin.remove_voter(id, &directory(id, "voters", &quorum.voters)?).await;
            output.changed_one(outcome, format!("controller {id} no longer votes"))
        }
    }
}

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla features list -b localhost:9092
  ottla features set share.version=1 --execute -b localhost:9092")]
pub(crate) enum Features {
    /// Show each feature's level, and the levels that the brokers support
    List,
    /// Raise or lower levels, which cannot always be undone. Without --execute it only shows the plan
    Set {
        /// Each feature with its new level, where 0 turns it off
        #[arg(required = true, value_name = "NAME=LEVEL", value_parser = level)]
        levels: Vec<(String, i16)>,
        /// Make the change
        #[arg(long)]
        execute: bool,
    },
}

fn level(text: &str) -> std::result::Result<(String, i16), &'static str> {
    let (name, level) = pair(text)?;
    Ok((name, level.parse().or(Err("the level must be a number, as `features list` shows it"))?))
}

pub(super) async fn features(admin: &Admin, command: Features, output: Output) -> Result<()> {
    let features = admin.features().await?;
    let Features::Set { levels, execute } = command else {
        let rows = features.iter().map(|(name, own)| json!({ "feature": name, "level": own.level, "lowest": own.supported.start(), "highest": own.supported.end() }));
        return output.rows(rows, "the cluster has no features");
    };
    let plan = levels.iter().map(|(name, new)| match features.get(name) {
        Some(feature) => Ok(json!({ "feature": name, "level": feature.level, "new": new })),
        None => {
            Err(Failure::Usage(format!("there is no feature {name:?}; `features list` shows them")))
        }
    });
    if !output.preview(plan.collect::<Result<Vec<Value>>>()?, execute) {
        return Ok(());
    }
    output
        .changed(admin.update_features(levels).await, |name| format!("changed the level of {name}"))
}
