//! `ottla groups`.

mod reset;
mod watch;

use ottla::admin::{Admin, GroupKind};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::output::{Output, fail_for};
use crate::selection::{Selection, for_showing, row};
use crate::table::{self, say, say_json};
use crate::terminal::escaped;

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla groups list -b localhost:9092
  ottla groups describe billing -b localhost:9092
  ottla groups reset billing --to beginning -t orders -b localhost:9092             # shows the plan
  ottla groups reset billing --to beginning -t orders -b localhost:9092 --execute
  ottla groups export billing -b localhost:9092 > offsets.csv
  ottla groups delete old-billing -b localhost:9092
  ottla groups delete-offsets billing -t old-orders -b localhost:9092 --execute")]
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
    Reset(reset::Args),
    /// Print a group's offsets as TOPIC,PARTITION,OFFSET, which `reset --from-file` reads
    Export {
        /// The group
        group: String,
        #[command(flatten)]
        output: Output,
    },
    /// Follow a group's lag, rates and owners, and mark the partitions that are stuck
    Watch(watch::Args),
    /// Delete a group's offsets in topics that it no longer reads. Without --execute it only shows which
    DeleteOffsets {
        /// The group
        #[arg(requires = "topics")]
        group: String,
        #[command(flatten)]
        selection: Selection,
        /// Make the change
        #[arg(long)]
        execute: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Delete groups that have no members, with their offsets
    Delete {
        /// The groups
        #[arg(required = true, value_name = "GROUP")]
        groups: Vec<String>,
        #[command(flatten)]
        output: Output,
    },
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
        Command::Reset(args) => reset::run(&admin, args).await,
        Command::Export { group, output } => admin
            .group_offsets(&group)
            .await?
            .iter()
            .try_for_each(|(name, offset)| match output.json {
                true => say_json(&row(name, json!({ "committed": offset }))),
                false => say(escaped(&format!("{},{},{offset}", name.topic(), name.partition()))),
            }),
        Command::Watch(args) => watch::run(&admin, args).await,
        Command::DeleteOffsets { group, selection, execute, output } => {
            let mut offsets = admin.group_offsets(&group).await?;
            offsets.retain(|name, _| selection.includes(name));
            if !output.preview(
                offsets.iter().map(|(name, offset)| row(name, json!({ "committed": offset }))),
                execute,
            ) {
                return Ok(());
            }
            output.changed(admin.delete_group_offsets(&group, offsets.into_keys()).await, |name| {
                format!("deleted the offset of {name}")
            })
        }
        Command::Delete { groups, output } => {
            output.changed(admin.delete_groups(groups).await, |id| format!("deleted group {id}"))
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
    let (mut offsets, mut total, mut failures) = (Vec::new(), 0, Vec::new());
    for (name, lag) in for_showing(admin)?.group_lag(group).await? {
        let lag = lag.map_err(|error| failures.push(error.to_string())).ok();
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
        say_json(
            &json!({ "group": group, "type": kind, "state": info.state, "assignor": info.assignor, "lag": total, "members": members, "offsets": offsets }),
        )?;
    } else {
        say(escaped(&format!("{kind} group {group}: {}, {total} behind", info.state)))?;
        for rows in [members, offsets].iter().filter(|rows| !rows.is_empty()) {
            say("").and(table::print(rows))?;
        }
    }
    fail_for(failures)
}
