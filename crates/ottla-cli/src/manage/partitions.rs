//! `ottla partitions`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ottla::TopicPartition;
use ottla::admin::{Admin, Election};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::files::{read_text, unusable};
use crate::output::Output;
use crate::selection::{Selection, row};

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla partitions reassign -t orders -p 0 --replicas 2,3,4 -b localhost:9092   # shows the plan
  ottla partitions reassign --plan plan.json --execute -b localhost:9092
  ottla partitions elect -t orders -b localhost:9092")]
pub(crate) enum Command {
    /// Give partitions other replicas. Without --execute it only shows the plan
    Reassign {
        /// A plan in the JSON of kafka-reassign-partitions
        #[arg(long, value_name = "FILE", required_unless_present = "replicas", conflicts_with_all = ["replicas", "topics"])]
        plan: Option<PathBuf>,
        #[command(flatten)]
        selection: Selection,
        /// The brokers, with the preferred leader first
        #[arg(long, value_name = "ID,…", value_delimiter = ',', requires = "topics")]
        replicas: Vec<i32>,
        /// Make the change
        #[arg(long)]
        execute: bool,
    },
    /// Show the reassignments that are under way
    Status(Selection),
    /// Stop them, and return their partitions to the replicas that they had
    Cancel(Selection),
    /// Make the preferred replica the leader, by default of every partition
    Elect {
        #[command(flatten)]
        selection: Selection,
        /// Give each partition that has no leader one that is out of sync, which loses records
        #[arg(long)]
        unclean: bool,
        /// Needed with --unclean
        #[arg(long, requires = "unclean")]
        execute: bool,
    },
}

#[derive(serde::Deserialize)]
struct Plan {
    partitions: Vec<Planned>,
}

#[derive(serde::Deserialize)]
struct Planned {
    topic: String,
    partition: i32,
    replicas: Vec<i32>,
    #[serde(default)]
    log_dirs: Vec<String>,
}

type Replicas = BTreeMap<TopicPartition, Vec<i32>>;

pub(super) async fn run(admin: &Admin, command: Command, output: Output) -> Result<()> {
    let under_way = async |selection: &Selection| {
        let mut moves = admin.list_reassignments().await?;
        moves.retain(|name, _| selection.includes(name));
        Ok::<_, Failure>(moves)
    };
    match command {
        Command::Reassign { plan: Some(path), execute, .. } => {
            reassign(admin, read_plan(&path)?, execute, output).await
        }
        Command::Reassign { selection, replicas, execute, .. } => {
            let wanted =
                selection.named(admin).await?.into_iter().map(|name| (name, replicas.clone()));
            reassign(admin, wanted.collect(), execute, output).await
        }
        Command::Status(selection) => {
            let moves = under_way(&selection).await?;
            let rows = moves.iter().map(|(name, own)| row(name, json!({ "replicas": own.replicas, "adding": own.adding, "removing": own.removing })));
            output.rows(rows, "no reassignment is under way")
        }
        Command::Cancel(selection) => {
            let outcomes = admin
                .reassign_partitions(
                    under_way(&selection).await?.into_keys().map(|name| (name, None)),
                )
                .await;
            output.changed(outcomes, |name| format!("cancelled the reassignment of {name}"))
        }
        Command::Elect { selection, unclean, execute } => {
            elect(admin, &selection, unclean, execute, output).await
        }
    }
}

fn read_plan(path: &Path) -> Result<Replicas> {
    let plan: Plan =
        serde_json::from_str(&read_text(path)?).map_err(|error| unusable(path, error))?;
    let mut wanted = Replicas::new();
    for entry in plan.partitions {
        let name = TopicPartition::new(entry.topic, entry.partition);
        if entry.log_dirs.iter().any(|directory| directory != "any") {
            return Err(unusable(
                path,
                format_args!("it names a log directory for {name}, and only \"any\" is supported"),
            ));
        }
        if wanted.insert(name.clone(), entry.replicas).is_some() {
            return Err(unusable(path, format_args!("it has {name} twice")));
        }
    }
    Ok(wanted)
}

async fn reassign(admin: &Admin, wanted: Replicas, execute: bool, output: Output) -> Result<()> {
    let topics = admin
        .describe_topics(BTreeSet::from_iter(wanted.keys().map(TopicPartition::topic)))
        .await
        .all()?;
    let brokers =
        BTreeSet::from_iter(admin.cluster().await?.brokers.iter().map(|broker| broker.id));
    let mut plan = Vec::new();
    for (name, new) in &wanted {
        let mut known = topics
            .iter()
            .filter(|topic| topic.name == name.topic())
            .flat_map(|topic| &topic.partitions);
        let old = &known
            .find(|info| info.partition == name.partition())
            .ok_or_else(|| Failure::Usage(format!("there is no partition {name}")))?
            .replicas;
        let distinct =
            BTreeSet::from_iter(new.iter().filter(|id| brokers.contains(id) || old.contains(id)));
        if new.is_empty() || distinct.len() < new.len() {
            return Err(Failure::Usage(format!(
                "the replicas of {name} must be different brokers among {brokers:?}, not {new:?}"
            )));
        }
        plan.push(row(name, json!({ "replicas": old, "new": new })));
    }
    if !output.preview(plan, execute) {
        return Ok(());
    }
    let outcomes = admin
        .reassign_partitions(wanted.into_iter().map(|(name, replicas)| (name, Some(replicas))))
        .await;
    output.changed(outcomes, |name| format!("began to reassign {name}"))
}

async fn elect(
    admin: &Admin,
    selection: &Selection,
    unclean: bool,
    execute: bool,
    output: Output,
) -> Result<()> {
    let topics = match &selection.topics[..] {
        [] => admin.list_topics().await?,
        names => admin.describe_topics(names).await.all()?,
    };
    let mut needed = Vec::new();
    for topic in &topics {
        let is_needed = |info: &&ottla::admin::PartitionInfo| {
            if unclean {
                info.leader.is_none()
            } else {
                info.leader.as_ref() != info.replicas.first()
            }
        };
        needed.extend(
            topic
                .partitions
                .iter()
                .filter(is_needed)
                .map(|info| TopicPartition::new(&topic.name[..], info.partition)),
        );
    }
    needed.retain(|name| selection.includes(name));
    if needed.is_empty() {
        return output.rows([], "no partition needs an election");
    }
    if unclean && !output.preview(needed.iter().map(|name| row(name, json!({}))), execute) {
        return Ok(());
    }
    let kind = if unclean { Election::Unclean } else { Election::Preferred };
    output.changed(admin.elect_leaders(kind, needed).await, |name| {
        format!("elected the leader of {name}")
    })
}
