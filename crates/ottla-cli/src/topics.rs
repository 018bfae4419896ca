//! `ottla topics`.

use std::collections::BTreeMap;

use ottla::admin::{Admin, ConfigResource, NewTopic, TopicInfo};
use ottla::{Position, TopicPartition};
use serde_json::{Map, Value, json};

use crate::connection::{Connection, pair};
use crate::failure::{Failure, Result};
use crate::output::{Output, fail_for};
use crate::selection::{Selection, for_showing, row};
use crate::table::{self, say, say_json};
use crate::{metadata, values};

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla topics create orders --partitions 6 --config retention.ms=86400000 -b localhost:9092
  ottla topics list --json -b localhost:9092
  ottla topics grow orders --partitions 12 -b localhost:9092
  ottla topics delete old-orders old-refunds -b localhost:9092
  ottla topics describe orders -b localhost:9092")]
pub(crate) enum Command {
    /// List topics
    List {
        /// Include Kafka's own topics
        #[arg(long)]
        internal: bool,
        /// Print a line of JSON for each
        #[arg(long)]
        json: bool,
    },
    /// Show a topic's partitions, offsets and own settings
    Describe {
        /// The topic
        name: String,
        /// Print one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Create a topic
    Create {
        /// The topic
        name: String,
        /// The default is the broker's
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// The default is the broker's
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
        replication_factor: Option<i16>,
        /// A topic setting, such as retention.ms=3600000; repeatable
        #[arg(long = "config", value_name = "K=V", value_parser = pair)]
        configs: Vec<(String, String)>,
        #[command(flatten)]
        output: Output,
    },
    /// Delete topics, with all of their records
    Delete {
        /// The topics
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Show where each partition starts and ends, by default in every topic
    #[command(
        after_help = "Example:\n  ottla topics offsets -t orders --at s@1767225600000 -b localhost:9092"
    )]
    Offsets {
        #[command(flatten)]
        selection: Selection,
        /// Also the offset that this stands for: -N from the end, or s@MILLIS
        #[arg(long, value_name = "START", value_parser = values::start, allow_hyphen_values = true)]
        at: Option<Position>,
        #[command(flatten)]
        output: Output,
    },
    /// Delete the oldest records. Without --execute it only shows the plan
    #[command(
        after_help = "Example:\n  ottla topics trim -t orders --before -1000 --execute -b localhost:9092"
    )]
    Trim {
        #[command(flatten)]
        selection: Selection,
        /// The first record to keep: an offset, -N from the end, s@MILLIS, or `end` for none
        #[arg(long, value_name = "START", value_parser = values::start, allow_hyphen_values = true, requires = "topics")]
        before: Position,
        /// Make the change
        #[arg(long)]
        execute: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Add partitions to a topic. Keys then hash to other partitions than before
    Grow {
        /// The topic
        name: String,
        /// How many it is to have in all
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: i32,
        #[command(flatten)]
        output: Output,
    },
}

pub(crate) async fn run(connection: &Connection, command: Command) -> Result<()> {
    let admin = connection.connect().await?.admin();
    match command {
        Command::List { internal, json } => {
            let topics =
                admin.list_topics().await?.into_iter().filter(|t| internal || !t.is_internal);
            let rows = topics.map(|TopicInfo { name, partitions, .. }| {
                let replicas = partitions.iter().map(|p| p.replicas.len()).min();
                let short = partitions.iter().filter(|p| p.in_sync_replicas.len() < p.replicas.len()).count();
                json!({ "topic": name, "partition_count": partitions.len(), "replication_factor": replicas, "under_replicated": short })
            });
            let rows = Vec::from_iter(rows);
            if rows.is_empty() && !json {
                eprintln!("there are no topics");
            }
            table::print_or_json(&rows, json)
        }
        Command::Describe { name, json } => describe(&admin, name, json).await,
        Command::Create { name, partitions, replication_factor, configs, output } => {
            let topic = partitions.into_iter().fold(NewTopic::new(&name), NewTopic::partitions);
            let topic = replication_factor.into_iter().fold(topic, NewTopic::replication_factor);
            let topic =
                configs.into_iter().fold(topic, |topic, (name, value)| topic.config(name, value));
            output
                .changed(admin.create_topics([topic]).await, |name| format!("created topic {name}"))
        }
        Command::Delete { names, output } => {
            output.changed(admin.delete_topics(names).await, |name| format!("deleted topic {name}"))
        }
        Command::Offsets { selection, at, output } => offsets(&admin, &selection, at, output).await,
        Command::Trim { selection, before, execute, output } => {
            trim(&admin, &selection, before, execute, output).await
        }
        Command::Grow { name, partitions, output } => output
            .changed(admin.grow_topics([(name, partitions)]).await, |name| {
                format!("topic {name} has {partitions} partitions")
            }),
    }
}

async fn describe(admin: &Admin, name: String, json: bool) -> Result<()> {
    let topic = admin.describe_topics([&name]).await.all()?.remove(0);
    let mut rows = metadata::partitions(&topic);
    let mut failures = BTreeMap::new();
    for (column, position) in [("start", Position::Earliest), ("end", Position::Latest)] {
        // A partition without a leader is what one looks for here, and must not hold the rest up.
        let led = topic.partitions.iter().filter(|p| p.leader.is_some());
        let led = led.filter(|p| !failures.contains_key(&p.partition));
        let asked =
            Vec::from_iter(led.map(|p| (TopicPartition::new(&name[..], p.partition), position)));
        let mut found = BTreeMap::new();
        for (name, offset) in for_showing(admin)?.list_offsets(asked).await {
            match offset {
                Ok(offset) => _ = found.insert(name.partition(), offset),
                Err(error) => _ = failures.insert(name.partition(), error.to_string()),
            }
        }
        for (row, partition) in rows.iter_mut().zip(&topic.partitions) {
            row[column] = json!(found.get(&partition.partition));
        }
    }
    // To read a topic's settings takes a permission of its own.
    let configs = admin.describe_configs([ConfigResource::Topic(name.clone())]).await.all();
    let configs = configs.inspect_err(|error| eprintln!("ottla: {error}")).ok();
    let own = configs.iter().flatten().flatten().filter(|entry| entry.is_own);
    if json {
        let own = configs
            .is_some()
            .then(|| Map::from_iter(own.map(|e| (e.name.clone(), json!(e.value)))));
        say_json(
            &json!({ "topic": name, "internal": topic.is_internal, "partitions": rows, "configs": own }),
        )?;
    } else {
        table::print(&rows)?;
        let own: Vec<Value> =
            own.map(|entry| json!({ "setting": entry.name, "value": entry.value })).collect();
        if !own.is_empty() {
            say("").and(table::print(&own))?;
        }
    }
    fail_for(failures.into_values().collect())
}

async fn offsets(
    admin: &Admin,
    selection: &Selection,
    at: Option<Position>,
    output: Output,
) -> Result<()> {
    let chosen = selection.named_or_all(admin).await?;
    let mut rows = Vec::from_iter(chosen.iter().map(|name| (name, Ok(row(name, json!({}))))));
    let columns =
        [("start", Some(Position::Earliest)), ("end", Some(Position::Latest)), ("at", at)];
    for (column, position) in
        columns.into_iter().filter_map(|(column, position)| Some((column, position?)))
    {
        // A partition that has failed is not waited for again.
        let (left, names): (Vec<_>, Vec<_>) = rows
            .iter_mut()
            .filter(|(_, row)| row.is_ok())
            .map(|(name, row)| (row, (*name, position)))
            .unzip();
        for (row, (_, offset)) in
            left.into_iter().zip(for_showing(admin)?.list_offsets(names).await)
        {
            match (row.as_mut(), offset) {
                (Ok(row), Ok(offset)) => row[column] = offset.into(),
                (_, outcome) => *row = outcome.map(|_| Value::Null),
            }
        }
    }
    output.found(rows, "there are no topics", |_, row| [row])
}

async fn trim(
    admin: &Admin,
    selection: &Selection,
    before: Position,
    execute: bool,
    output: Output,
) -> Result<()> {
    let chosen = selection.named(admin).await?;
    let find =
        async |position| admin.list_offsets(chosen.iter().map(|name| (name, position))).await.all();
    let (starts, kept) = (find(Position::Earliest).await?, find(before).await?);
    // An offset beyond the end is more likely a slip than a wish to delete everything.
    if let Position::Offset(offset) = before
        && let Some((name, end)) = chosen.iter().zip(&kept).find(|(_, kept)| **kept < offset)
    {
        return Err(Failure::Usage(format!(
            "{name} ends at {end}; to delete all of it, use --before end"
        )));
    }
    let plan = chosen.iter().zip(starts).zip(&kept).map(|((name, start), new)| {
        row(name, json!({ "start": start, "new": new, "deleted": new - start }))
    });
    if !output.preview(plan, execute) {
        return Ok(());
    }
    output.changed(admin.delete_records(chosen.iter().zip(kept)).await, |name| {
        format!("trimmed {name}")
    })
}
