//! `ottla groups watch`.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use console::Term;
use ottla::TopicPartition;
use ottla::admin::{Admin, Lag};
use serde_json::{Value, json};

use crate::failure::Result;
use crate::selection::{for_showing, row};
use crate::terminal::escaped;
use crate::{signals, table};

/// Members commit every few seconds, so a rate over less than this would jump about.
const WINDOW: Duration = Duration::from_secs(30);
/// On a narrow terminal these columns go, in this order.
const DISPENSABLE: [&str; 5] =
    ["committed", "owner", "written_per_s", "read_per_s", "caught_up_in_s"];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ottla groups watch billing -b localhost:9092")]
pub(crate) struct Args {
    /// The group
    group: String,
    /// The time between looks
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = humantime::parse_duration)]
    every: Duration,
    /// A partition is stuck once it has been behind for this long with no new commit
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    stuck_after: Duration,
    /// Stop after this many looks
    #[arg(short, long)]
    count: Option<u64>,
    /// Print a line of JSON for each partition at each look
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct History {
    looks: VecDeque<(Instant, Lag)>,
    /// Since when it has been behind at one commit.
    unmoved_since: Option<Instant>,
}

impl History {
    fn add(&mut self, now: Instant, lag: Lag) {
        let has_moved = self.looks.back().is_some_and(|(_, last)| last.committed != lag.committed);
        let is_behind = behind(lag) > Some(0);
        self.unmoved_since =
            is_behind.then(|| self.unmoved_since.filter(|_| !has_moved).unwrap_or(now));
        self.looks.push_back((now, lag));
        while self.looks.get(1).is_some_and(|(at, _)| now - *at >= WINDOW) {
            self.looks.pop_front();
        }
    }

    /// How fast an offset has risen, in each second.
    fn rate(&self, offset: impl Fn(&Lag) -> Option<i64>) -> Option<f64> {
        let ((from, first), (to, last)) =
            self.looks.front().zip(self.looks.back()).filter(|_| self.looks.len() > 1)?;
        Some(
            offset(last)?.saturating_sub(offset(first)?).max(0) as f64
                / (*to - *from).as_secs_f64(),
        )
    }

    fn fields(&self, lag: Lag, stuck_after: Duration) -> Value {
        let (written, read) = (self.rate(|lag| Some(lag.end)), self.rate(|lag| lag.committed));
        let gain =
            read.zip(written).map(|(read, written)| read - written).filter(|gain| *gain > 0.0);
        let left = behind(lag)
            .and_then(|lag| if lag == 0 { Some(0.0) } else { gain.map(|gain| lag as f64 / gain) });
        let whole = |number: Option<f64>| number.map(|number| number.ceil() as u64);
        json!({
            "committed": lag.committed, "lag": behind(lag), "written_per_s": whole(written), "read_per_s": whole(read),
            "caught_up_in_s": whole(left), "stuck": self.unmoved_since.is_some_and(|since| since.elapsed() >= stuck_after),
        })
    }
}

fn behind(lag: Lag) -> Option<i64> {
    lag.unfinished.or(lag.behind())
}

pub(super) async fn run(admin: &Admin, args: Args) -> Result<()> {
    let interrupted = signals::interrupted()?;
    tokio::select! {
        biased;
        () = interrupted => Ok(()),
        outcome = follow(admin, &args) => outcome,
    }
}

async fn follow(admin: &Admin, args: &Args) -> Result<()> {
    let (terminal, mut histories, mut drawn) = (Term::stdout(), BTreeMap::new(), 0);
    let mut looks = tokio::time::interval(args.every.max(Duration::from_millis(100)));
    looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        looks.tick().await;
        let (state, rows) = look(admin, args, &mut histories).await?;
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let total: i64 = rows.iter().filter_map(|row| row["lag"].as_i64()).sum();
        let heading = escaped(&format!("{}: {state}, {total} behind, at {time}", args.group));
        if args.json {
            for mut row in rows {
                row["time"] = time.clone().into();
                table::say_json(&row)?;
            }
        } else if terminal.is_term() {
            let lines = fit(heading, rows, terminal.size());
            terminal.clear_last_lines(std::mem::replace(&mut drawn, lines.len()))?;
            table::say(lines.join("\n"))?;
        } else {
            table::say(heading).and(table::print(&rows)).and(table::say(""))?;
        }
    }
    Ok(())
}

/// The group's state, and a row for each partition. One whose end cannot be read has an empty row.
async fn look(
    admin: &Admin,
    args: &Args,
    histories: &mut BTreeMap<TopicPartition, History>,
) -> Result<(String, Vec<Value>)> {
    let info = admin.describe_groups([&args.group]).await.all()?.remove(0);
    let mut rows = Vec::new();
    for (name, lag) in for_showing(admin)?.group_lag(&args.group).await? {
        let history = histories.entry(name.clone()).or_default();
        let fields = lag.map(|lag| {
            history.add(Instant::now(), lag);
            history.fields(lag, args.stuck_after)
        });
        let unknown = json!({ "committed": null, "lag": null, "written_per_s": null, "read_per_s": null, "caught_up_in_s": null, "stuck": null });
        let mut row = row(&name, fields.unwrap_or(unknown));
        let owners = info.members.iter().filter(|member| member.partitions.contains(&name));
        row["owner"] =
            Value::from_iter(owners.map(|member| {
                format!("{}@{}", member.client_id, member.host.trim_start_matches('/'))
            }));
        rows.push(row);
    }
    Ok((info.state, rows))
}

/// The lines for a terminal of so many rows and columns. Where not all fit, those that are stuck or furthest behind stay.
fn fit(heading: String, mut rows: Vec<Value>, (height, width): (u16, u16)) -> Vec<String> {
    let (room, width) = (usize::from(height).saturating_sub(4).max(1), usize::from(width));
    let hidden = rows.len().saturating_sub(room);
    if hidden > 0 {
        rows.sort_by_key(|row| std::cmp::Reverse((row["stuck"].as_bool(), row["lag"].as_i64())));
        rows.truncate(room);
    }
    for column in DISPENSABLE {
        if table::lines(&rows).iter().any(|line| line.chars().count() > width) {
            rows.iter_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|row| drop(row.shift_remove(column)));
        }
    }
    let more = (hidden > 0).then(|| format!("and {hidden} more, which are less behind"));
    let lines = [heading].into_iter().chain(table::lines(&rows)).chain(more);
    lines.map(|line| line.chars().take(width).collect()).collect()
}
