//! `ottla partitions`.

use std::collections::{BTreeMap, HashSet};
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
  ottla partitions status -b localhost:9092
  ottla partitions cancel -t orders -b localhost:9092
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

/// Where a partition is to be.
#[derive(Clone)]
struct Placement {
    replicas: Vec<i32>,
    /// The log directory on each broker for which the plan names one.
    directories: Vec<(i32, String)>,
}

type Replicas = BTreeMap<TopicPartition, Placement>;

pub(super) async fn run(admin: &Admin, command: Command, output: Output) -> Result<()> {
    let under_way = async |selection: &Selection| {
        // A misspelt topic must not read as one that has none.
        selection.named(admin).await?;
        let mut moves = admin.list_reassignments().await?;
        moves.retain(|name, _| selection.includes(name));
        Ok::<_, Failure>(moves)
    };
    match command {
        Command::Reassign { plan: Some(path), execute, .. } => {
            reassign(admin, read_plan(&path)?, execute, output).await
        }
        Command::Reassign { selection, replicas, execute, .. } => {
            let placement = Placement { replicas, directories: Vec::new() };
            let wanted =
                selection.named(admin).await?.into_iter().map(|name| (name, placement.clone()));
            reassign(admin, wanted.collect(), execute, output).await
        }
        Command::Status(selection) => {
            let moves = under_way(&selection).await?;
            let rows = moves.iter().map(|(name, own)| row(name, json!({ "replicas": own.replicas, "adding": own.adding, "removing": own.removing })));
            output.rows(rows, "no reassignment is under way")
        }
        Command::Cancel(selection) => {
            let moves = under_way(&selection).await?;
            if moves.is_empty() {
                return output.rows([], "no reassignment is under way");
            }
            let outcomes =
                admin.reassign_partitions(moves.into_keys().map(|name| (name, None))).await;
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
        if !entry.log_dirs.is_empty() && entry.log_dirs.len() != entry.replicas.len() {
            return Err(unusable(
                path,
                format_args!(
                    "the log_dirs of {name} must be as many as its replicas; \"any\" leaves one to the broker"
                ),
            ));
        }
        let mut directories = Vec::from_iter(entry.replicas.iter().copied().zip(entry.log_dirs));
        directories.retain(|(_, directory)| directory != "any");
        if wanted
            .insert(name.clone(), Placement { replicas: entry.replicas, directories })
            .is_some()
        {
            return Err(unusable(path, format_args!("it has {name} twice")));
        }
    }
    Ok(wanted)
}

async fn reassign(admin: &Admin, wanted: Replicas, execute: bool, output: Output) -> Result<()> {
    let topics = admin.describe_topics(wanted.keys().map(TopicPartition::topic)).await.all()?;
    let brokers = Vec::from_iter(admin.cluster().await?.brokers.iter().map(|broker| broker.id));
    let mut plan = Vec::new();
    for (name, Placement { replicas: new, directories }) in &wanted {
        let mut known = topics
            .iter()
            .filter(|topic| topic.name == name.topic())
            .flat_map(|topic| &topic.partitions);
        let old = &known
            .find(|info| info.partition == name.partition())
            .ok_or_else(|| Failure::Usage(format!("there is no partition {name}")))?
            .replicas;
        let distinct = HashSet::<&i32>::from_iter(
            new.iter().filter(|id| brokers.contains(id) || old.contains(id)),
        );
        if new.is_empty() || distinct.len() < new.len() {
            return Err(Failure::Usage(format!(
                "the replicas of {name} must be different brokers among {brokers:?}, not {new:?}"
            )));
        }
        let directories =
            Vec::from_iter(directories.iter().map(|(id, path)| format!("{id}:{path}")));
        plan.push(row(name, json!({ "replicas": old, "new": new, "log_dirs": directories })));
    }
    check_directories(admin, &wanted).await?;
    if !output.preview(plan, execute) {
        return Ok(());
    }
    let replicas = wanted.iter().map(|(name, own)| (name.clone(), Some(own.replicas.clone())));
    let mut changes = Vec::new();
    let mut moves = BTreeMap::<i32, Vec<_>>::new();
    for (name, outcome) in admin.reassign_partitions(replicas).await {
        for (broker, path) in wanted[&name].directories.iter().filter(|_| outcome.is_ok()) {
            moves.entry(*broker).or_default().push((name.clone(), path));
        }
        changes.push((format!("began to reassign {name}"), outcome));
    }
    // A broker that has yet to hear of its new replica refuses to move it, and that is retried.
    for (broker, moves) in moves {
        for (name, outcome) in admin.move_replicas(broker, moves).await {
            changes.push((
                format!("began to move {name} to its directory on broker {broker}"),
                outcome,
            ));
        }
    }
    output.changed(changes, String::clone)
}

/// A misspelt directory would otherwise show only once the replicas are on their way.
async fn check_directories(admin: &Admin, wanted: &Replicas) -> Result<()> {
    let named = Vec::from_iter(wanted.values().flat_map(|placement| &placement.directories));
    let brokers = HashSet::<i32>::from_iter(named.iter().map(|(broker, _)| *broker));
    for (broker, found) in admin.describe_log_dirs(brokers).await {
        let paths = Vec::from_iter(found?.into_iter().map(|directory| directory.path));
        if let Some((_, path)) =
            named.iter().find(|(id, path)| *id == broker && !paths.contains(path))
        {
            return Err(Failure::Usage(format!(
                "broker {broker} has no log directory {path:?}; it has {paths:?}"
            )));
        }
    }
    Ok(())
}

async fn elect(
    admin: &Admin,
    selection: &Selection,
    unclean: bool,
    execute: bool,
    output: Output,
) -> Result<()> {
    selection.named(admin).await?;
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
