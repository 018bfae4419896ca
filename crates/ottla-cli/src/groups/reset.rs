//! `ottla groups reset`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ArgGroup;
use ottla::admin::Admin;
use ottla::{ErrorKind, Position, TopicPartition};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::files::{read_text, unusable};
use crate::output::{all_of, fail_for};
use crate::selection::Selection;
use crate::{table, values};

#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("target").required(true)),
    after_help = "Examples:
  ottla groups reset billing --to -100 -t orders -b localhost:9092 --execute
  ottla groups reset billing --shift 1 -t orders -p 3 -b localhost:9092 --execute
  ottla groups reset billing --ago 2h -b localhost:9092

Without -t, it is wherever the group has an offset. An offset outside a log means its nearer end."
)]
pub(crate) struct Args {
    /// The group
    group: String,
    /// beginning, end, an offset, -N from the end, or s@MILLIS
    #[arg(long, group = "target", value_name = "START", value_parser = start, allow_hyphen_values = true)]
    to: Option<Start>,
    /// So many offsets on from each commit, or back if it is negative
    #[arg(long, group = "target", value_name = "N", allow_negative_numbers = true)]
    shift: Option<i64>,
    /// To the first record from this time in UTC, such as 2026-01-31T09:00:00
    #[arg(long, group = "target", value_name = "TIME", value_parser = values::date)]
    date: Option<Position>,
    /// To the first record from so long ago, such as 90m
    #[arg(long, group = "target", value_name = "DURATION", value_parser = humantime::parse_duration)]
    ago: Option<Duration>,
    /// To the offsets in lines of TOPIC,PARTITION,OFFSET, as `export` and Kafka's --export write them
    #[arg(long, group = "target", value_name = "FILE")]
    from_file: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// Make the change
    #[arg(long)]
    execute: bool,
    /// Print a line of JSON for each partition
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
struct Start {
    position: Position,
    /// As in `+1`, which is an offset though it looks like a shift.
    has_plus: bool,
}

fn start(text: &str) -> std::result::Result<Start, &'static str> {
    Ok(Start { position: values::start(text)?, has_plus: text.starts_with('+') })
}

type Targets = BTreeMap<TopicPartition, Position>;

/// Where each partition is to go, before that is looked up in its log.
async fn targets(
    admin: &Admin,
    args: &Args,
    current: &BTreeMap<TopicPartition, i64>,
) -> Result<Targets> {
    if let Some(path) = &args.from_file {
        let mut saved = read_offsets(path)?;
        saved.retain(|name, _| args.selection.includes(name));
        return if saved.is_empty() {
            Err(unusable(path, "it has no offset for these partitions"))
        } else {
            Ok(saved)
        };
    }
    let mut chosen = args.selection.named(admin).await?;
    chosen.extend(current.keys().filter(|_| args.selection.topics.is_empty()).cloned());
    if chosen.is_empty() {
        return Err(Failure::Failed(format!(
            "group {:?} has no offsets; name its topics with -t",
            args.group
        )));
    }
    let same = args.to.map(|to| to.position).or(args.date).or(args.ago.map(Position::Ago));
    let target = |name: TopicPartition| {
        let shifted = current
            .get(&name)
            .zip(args.shift)
            .map(|(offset, shift)| Position::Offset(offset.saturating_add(shift).max(0)));
        let position = same
            .or(shifted)
            .ok_or_else(|| Failure::Failed(format!("{name} has no committed offset to shift")))?;
        Ok((name, position))
    };
    chosen.into_iter().map(target).collect()
}

fn read_offsets(path: &Path) -> Result<Targets> {
    let mut offsets = Targets::new();
    for (line, number) in
        read_text(path)?.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty())
    {
        // A topic's name has no comma, quote or space in it.
        let fields = Vec::from_iter(line.split(',').map(|field| field.trim().trim_matches('"')));
        let entry = match fields[..] {
            [topic, partition, offset] => partition
                .parse()
                .ok()
                .zip(offset.parse::<u64>().ok())
                .map(|(partition, offset)| (TopicPartition::new(topic, partition), offset)),
            _ => None,
        };
        let (name, offset) = entry.ok_or_else(|| {
            unusable(path, format_args!("line {number} is not TOPIC,PARTITION,OFFSET"))
        })?;
        if offsets
            .insert(name.clone(), Position::Offset(offset.try_into().unwrap_or(i64::MAX)))
            .is_some()
        {
            return Err(unusable(path, format_args!("it has {name} twice")));
        }
    }
    Ok(offsets)
}

pub(super) async fn run(admin: &Admin, args: Args) -> Result<()> {
    let current = admin.group_offsets(&args.group).await?;
    let targets = targets(admin, &args, &current).await?;
    let offsets = all_of(admin.list_offsets(targets.clone()).await)?;
    let plan = Vec::from_iter(targets.into_keys().zip(offsets));
    if let Some(Start { position: Position::Offset(offset), has_plus: true }) = args.to {
        eprintln!(
            "--to +{offset} means offset {offset}; to move on by {offset}, use --shift {offset}"
        );
    }
    let Args { group, execute, json, .. } = args;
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
    let outcomes = admin.alter_group_offsets(&group, plan.clone()).await;
    let new = BTreeMap::from_iter(plan);
    let moved = outcomes
        .clone()
        .into_iter()
        .filter(|(name, outcome)| outcome.is_ok() && current.get(name) != new.get(name))
        .count();
    // A refusal of the whole group is the same for every partition.
    let mut failures = Vec::from_iter(
        outcomes.into_iter().filter_map(|(_, outcome)| Some(outcome.err()?.to_string())),
    );
    failures.dedup();
    if let Some(last) = failures.last_mut() {
        *last += &format!(" ({moved} moved)");
    }
    fail_for(failures)?;
    eprintln!("offsets moved: {moved}");
    shown
}
