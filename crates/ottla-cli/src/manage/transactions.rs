//! `ottla transactions`.

use std::time::Duration;

use ottla::TopicPartition;
use ottla::admin::{Admin, ProducerInfo, TransactionInfo};
use serde_json::{Value, json};

use crate::failure::Result;
use crate::output::{Output, all_of};
use crate::selection::{Selection, row};
use crate::values::date_text;

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla transactions list -b localhost:9092
  ottla transactions describe billing-1 -b localhost:9092
  ottla transactions producers -t orders -p 0 -b localhost:9092
  ottla transactions hanging -t orders -b localhost:9092
  ottla transactions abort --hanging -t orders --execute -b localhost:9092
  ottla transactions abort billing-1 --execute -b localhost:9092")]
pub(crate) enum Command {
    /// Show every transactional id
    List,
    /// Show these
    Describe {
        /// The transactional ids
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Show the producers that each partition knows
    Producers(Selection),
    /// Show the transactions that a partition has open and no coordinator does
    Hanging(Search),
    /// Abort what these ids have open and fence their producers, or abort what hangs. Without --execute it only shows which
    Abort {
        /// The transactional ids
        #[arg(value_name = "ID", required_unless_present = "hanging", conflicts_with_all = ["hanging", "topics"])]
        ids: Vec<String>,
        /// Those that `hanging` shows
        #[arg(long)]
        hanging: bool,
        #[command(flatten)]
        search: Search,
        /// Make the change
        #[arg(long)]
        execute: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Search {
    #[command(flatten)]
    selection: Selection,
    /// The brokers' transaction.max.timeout.ms, within which they end any other
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = humantime::parse_duration)]
    older_than: Duration,
}

pub(super) async fn run(admin: &Admin, command: Command, output: Output) -> Result<()> {
    let find = async |search: Search| {
        let partitions = search.selection.named_or_all(admin).await?;
        Result::Ok(admin.find_hanging_transactions(partitions, search.older_than).await?)
    };
    let producers = |name: TopicPartition, all: Vec<ProducerInfo>| {
        Vec::from_iter(all.iter().map(|one| producer_row(&name, one)))
    };
    let describe = async |ids| {
        output.found(
            admin.describe_transactions(ids).await,
            "there are no transactional ids",
            |id, info| [transaction_row(id, &info)],
        )
    };
    match command {
        Command::List => describe(admin.list_transactions().await?).await,
        Command::Describe { ids } => describe(ids).await,
        Command::Producers(selection) => output.found(
            admin.describe_producers(selection.named_or_all(admin).await?).await,
            "there are no producers",
            producers,
        ),
        Command::Hanging(search) => {
            output.found(find(search).await?, "no transaction hangs", producers)
        }
        Command::Abort { hanging: true, search, execute, .. } => {
            let mut hanging = Vec::new();
            for (name, found) in find(search).await? {
                hanging.extend(found?.into_iter().map(|producer| (name.clone(), producer)));
            }
            if !output.preview(
                hanging.iter().map(|(name, producer)| producer_row(name, producer)),
                execute,
            ) {
                return Ok(());
            }
            output.changed(admin.abort_transactions(hanging).await, |(name, producer)| {
                format!("aborted the transaction of producer {producer} in {name}")
            })
        }
        Command::Abort { ids, execute, .. } => {
            // To fence an id that is misspelt would create it.
            let known = all_of(admin.describe_transactions(&ids).await)?;
            if !output.preview(
                ids.iter().zip(&known).map(|(id, info)| transaction_row(id.clone(), info)),
                execute,
            ) {
                return Ok(());
            }
            output.changed(admin.fence_producers(ids).await, |id| format!("fenced {id}"))
        }
    }
}

fn transaction_row(id: String, info: &TransactionInfo) -> Value {
    json!({
        "transactional_id": id, "state": info.state, "producer_id": info.producer_id, "epoch": info.producer_epoch,
        "timeout_ms": info.timeout.as_millis() as u64, "began": info.began.map(date_text),
        "partitions": Value::from_iter(info.partitions.iter().map(ToString::to_string)),
    })
}

fn producer_row(name: &TopicPartition, producer: &ProducerInfo) -> Value {
    let fields = json!({
        "producer_id": producer.producer_id, "epoch": producer.producer_epoch, "last_sequence": producer.last_sequence,
        "last_write": producer.last_timestamp.map(date_text), "open_from": producer.transaction_start,
    });
    row(name, fields)
}
