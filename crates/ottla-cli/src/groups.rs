//! `ottla groups`.

use std::collections::BTreeSet;

use ottla::admin::{Admin, GroupKind};
use ottla::{ErrorKind, Position, TopicPartition};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::{Failure, Result, report_each};
use crate::table::{self, say};
use crate::terminal::escaped;
use crate::values;

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla groups describe billing -b localhost:9092
  ottla groups reset billing --to beginning -t orders -b localhost:9092             # shows the plan
  ottla groups reset billing --to beginning -t orders -b localhost:9092 --execute")]
pub(crate) enum Command {
    /// List groups of every kind
    List {
        /// Print a line of JSON for each
        #[arg(long)]
        json: bool,
    },
    /// Show a group's members, offsets and lag
    Describe {
        /// The group
        group: String,
        /// Print one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Move the offsets of a group that has no members. Without --execute it only shows the plan
    Reset(Reset),
    /// Delete groups that have no members, with their offsets
    Delete {
        /// The groups
        #[arg(required = true, value_name = "GROUP")]
        groups: Vec<String>,
    },
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ottla groups reset billing --to -100 -t orders -b localhost:9092 --execute"
)]
pub(crate) struct Reset {
    /// The group
    group: String,
    /// beginning, end, an offset, -N from the end, or s@MILLIS. An offset outside a log means its nearer end
    #[arg(long, value_name = "START", value_parser = values::start, allow_hyphen_values = true)]
    to: Position,
    /// Only in this topic; repeatable. The default is wherever the group has an offset
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Only in this partition; repeatable
    #[arg(short, long = "partition", value_name = "N", requires = "topics")]
    partitions: Vec<i32>,
    /// Make the change
    #[arg(long)]
    execute: bool,
    /// Print a line of JSON for each partition
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connection: &Connection, command: Command) -> Result<()> {
    let admin = connection.connect().await?.admin();
    match command {
        Command::List { json } => {
            let groups = admin.list_groups().await?.into_iter();
            let rows = Vec::from_iter(
                groups.map(|g| json!({ "group": g.id, "type": kind(g.kind), "state": g.state })),
            );
            if rows.is_empty() && !json {
                eprintln!("there are no groups");
            }
            table::print_or_json(&rows, json)
        }
        Command::Describe { group, json } => describe(&admin, &group, json).await,
        Command::Reset(args) => reset(&admin, args).await,
        Command::Delete { groups } => {
            report_each(admin.delete_groups(groups).await, |id| format!("deleted group {id}"))
        }
    }
}

fn kind(kind: GroupKind) -> &'static str {
    match kind {
        GroupKind::Classic => "classic",
        GroupKind::Consumer => "consumer",
        GroupKind::Share => "share",
        GroupKind::Streams => "streams",
        _ => "unknown",
    }
}

async fn describe(admin: &Admin, group: &str, json: bool) -> Result<()> {
    let info = admin.describe_groups([group]).await.all()?.remove(0);
    let (mut offsets, mut total, mut failure) = (Vec::new(), 0, None);
    for (name, lag) in admin.group_lag(group).await? {
        let lag = lag.map_err(|error| failure = Some(error)).ok();
        let owners = info.members.iter().filter(|member| member.partitions.contains(&name));
        total += lag.and_then(|lag| lag.behind()).unwrap_or(0);
        offsets.push(json!({
            "topic": name.topic(), "partition": name.partition(),
            "committed": lag.and_then(|lag| lag.committed), "end": lag.map(|lag| lag.end), "lag": lag.and_then(|lag| lag.behind()),
            "member_ids": Value::from_iter(owners.map(|member| &member.id[..])),
        }));
    }
    let members = info.members.iter().map(|m| {
        json!({ "member": m.id, "instance_id": m.instance_id, "client_id": m.client_id, "host": m.host, "partition_count": m.partitions.len() })
    });
    let (members, kind) = (Vec::from_iter(members), kind(info.kind));
    if json {
        say(
            json!({ "group": group, "type": kind, "state": info.state, "assignor": info.assignor, "lag": total, "members": members, "offsets": offsets }),
        )?;
    } else {
        say(escaped(&format!("{kind} group {group}: {}, {total} behind", info.state)))?;
        for rows in [members, offsets].iter().filter(|rows| !rows.is_empty()) {
            say("").and(table::print(rows))?;
        }
    }
    Ok(failure.map_or(Ok(()), Err)?)
}

async fn reset(
    admin: &Admin,
    Reset { group, to, topics, partitions, execute, json }: Reset,
) -> Result<()> {
    let current = admin.group_offsets(&group).await?;
    let mut chosen = BTreeSet::from_iter(current.keys().filter(|_| topics.is_empty()).cloned());
    for topic in admin.describe_topics(&topics).await.all()? {
        let all = topic.partitions.iter().map(|p| p.partition).filter(|_| partitions.is_empty());
        chosen.extend(
            all.chain(partitions.iter().copied())
                .map(|at| TopicPartition::new(&topic.name[..], at)),
        );
    }
    if chosen.is_empty() {
        return Err(Failure::Failed(format!(
            "group {group:?} has no offsets; name its topics with -t"
        )));
    }
    let targets = admin.list_offsets(chosen.iter().map(|name| (name.clone(), to))).await.all()?;
    let plan = Vec::from_iter(chosen.into_iter().zip(targets));
    let rows = plan.iter().map(|(name, new)| {
        json!({ "topic": name.topic(), "partition": name.partition(), "committed": current.get(name), "new": new })
    });
    // Whoever reads the plan may stop early, and must not thereby cancel the change in silence.
    let shown = table::print_or_json(&Vec::from_iter(rows), json);
    match admin.describe_groups([&group]).await.all() {
        Err(error) if error.kind() == ErrorKind::UnknownGroup => {
            eprintln!("group {group:?} does not exist yet, so this makes it")
        }
        Ok(found) if !found[0].members.is_empty() && !execute => {
            eprintln!("the group has members, which must stop first")
        }
        _ => {}
    }
    if !execute {
        eprintln!("nothing was changed; add --execute to move these offsets");
        return shown;
    }
    let outcomes = admin.alter_group_offsets(&group, plan).await;
    let moved = outcomes.clone().into_iter().filter(|(_, outcome)| outcome.is_ok()).count();
    let total =
        outcomes.all().map_err(|error| Failure::Failed(format!("{error} ({moved} moved)")))?.len();
    eprintln!("offsets moved: {total}");
    shown
}
