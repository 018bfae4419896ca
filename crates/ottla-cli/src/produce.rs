//! `ottla produce`.

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use ottla::{Delivery, Header, Record, WriteOutcome, Written};
use tokio::time::timeout;

use crate::connection::{Connection, largest_record, pair};
use crate::failure::{Failure, Result};
use crate::schemas::{Encoder, ProduceFlags};
use crate::terminal::{self, Progress};
use crate::values::{Codec, compressed};
use crate::{json, lines, notices, print, signals};

/// The longest that a signal is expected to take to be noticed.
const SIGNAL_LAG: Duration = Duration::from_millis(250);
/// Each unconfirmed line takes memory here, which the producer's buffer does not count.
const MOST_PENDING: usize = 500_000;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  printf '17:paid\\n' | ottla produce -b localhost:9092 -t orders -K :\n  echo '{\"id\":17}' | ottla produce -b localhost:9092 -t orders -r http://localhost:8081\n\nKeys are hashed as the Java client does it. For kcat's partitions, add -X partitioner=consistent_random."
)]
pub(crate) struct Args {
    /// The topic to write to
    #[arg(short, long)]
    topic: String,
    /// Write to this partition, whatever the key
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// What precedes this in a line is the key; a line without it has none
    #[arg(short = 'K', long, value_name = "DELIM", value_parser = delimiter, conflicts_with = "json")]
    key_delimiter: Option<String>,
    /// This ends each record, in place of LF or CRLF
    #[arg(short = 'D', long, value_name = "DELIM", value_parser = delimiter, conflicts_with = "json")]
    delimiter: Option<String>,
    /// The key of each record that has none of its own
    #[arg(short, long, conflicts_with = "json")]
    key: Option<String>,
    /// With -K, an empty key or value is null, so that `17:` is a tombstone
    #[arg(short = 'Z', long, requires = "key_delimiter")]
    empty_is_null: bool,
    /// Add this header to every record; repeatable
    #[arg(short = 'H', long = "header", value_name = "K=V", value_parser = pair)]
    headers: Vec<(String, String)>,
    /// Compress batches
    #[arg(short = 'z', long, value_name = "CODEC", ignore_case = true)]
    compression: Option<Codec>,
    /// Read JSON lines, as `consume --json` writes them
    #[arg(long)]
    json: bool,
    /// Write all of the input in one transaction, or none of it
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
    #[command(flatten)]
    schemas: ProduceFlags,
}

fn delimiter(text: &str) -> std::result::Result<String, String> {
    if text.is_empty() { Err("it must not be empty".to_owned()) } else { print::unescape(text) }
}

pub(crate) async fn run(connection: &Connection, args: Args) -> Result<()> {
    let properties = connection.properties()?;
    let encoder = Encoder::new(&args.schemas, &args.topic, &properties)?;
    let client = connection.builder()?.connect().await?;
    let builder = compressed(client.producer(), args.compression);
    let largest_record = largest_record(&properties);
    let id = args
        .transactional_id
        .as_deref()
        .or(properties.get("transactional.id").filter(|id| !id.is_empty()));
    let Some(id) = id else {
        let mut producer = builder.build()?;
        notices::watch(producer.health());
        let mut tally =
            copy(&args, encoder, largest_record, false, async |record| producer.send(record).await)
                .await?;
        // Each failure is also in its delivery, which knows its line.
        let _ = producer.flush().await;
        while tally.settle_some().await.is_some() {}
        return tally.verdict();
    };

    // There is no producer to watch until the coordinator has given it an id.
    let watching = notices::watch(client.health());
    let mut producer = builder.transactional_id(id).build_transactional().await?;
    watching.abort();
    notices::watch(producer.health());
    let transaction = producer.begin().await?;
    let mut tally =
        copy(&args, encoder, largest_record, true, async |record| transaction.send(record).await)
            .await?;
    let why = match tally.first_failure.take() {
        Some((line, why)) => format!("line {line}: {why}"),
        None if tally.was_interrupted => "interrupted".to_owned(),
        None => return Ok(transaction.commit().await?),
    };
    // If this fails, the coordinator aborts it when its time is up.
    let _ = transaction.abort().await;
    Err(Failure::Failed(format!("{why} (the transaction was aborted, so nothing is written)")))
}

/// Sends lines until the input ends, one fails, or a signal comes.
async fn copy(
    args: &Args,
    mut encoder: Option<Encoder>,
    largest_record: usize,
    is_atomic: bool,
    send: impl AsyncFn(Record<'_>) -> ottla::Result<Delivery>,
) -> Result<Tally> {
    let headers: Vec<_> =
        args.headers.iter().map(|(name, value)| Header::new(name, value)).collect();
    let delimiter = args.delimiter.as_deref().unwrap_or("\n").as_bytes();
    let mut input = lines::read(std::io::stdin(), delimiter.into(), largest_record);
    let mut interrupted = pin!(signals::interrupted()?);
    let (mut tally, mut line) = (Tally::default(), 0);
    let is_typed = std::io::stdin().is_terminal();
    if is_typed {
        eprintln!("each line becomes a record; end with Ctrl-D");
    }
    let progress = Progress::new(None, !is_typed);
    while tally.first_failure.is_none() {
        progress.set(tally.written);
        let chunk = tokio::select! {
            biased;
            () = &mut interrupted => return Ok(Tally { was_interrupted: true, ..tally }),
            Some(()) = tally.settle_some() => continue,
            chunk = input.recv(), if tally.pending.len() < MOST_PENDING => chunk,
        };
        let chunk = match chunk {
            Some(Ok(chunk)) => chunk,
            Some(Err(error)) => {
                tally.fail(line + 1, error);
                break;
            }
            None => break,
        };
        // Ctrl-C also ends whatever feeds this command, and that may be noticed before the signal is.
        let may_be_cut = !chunk.ends_with(delimiter) && (is_atomic || !chunk.is_empty());
        if may_be_cut
            && !terminal::is_a_file(std::io::stdin())
            && timeout(SIGNAL_LAG, &mut interrupted).await.is_ok()
        {
            return Ok(Tally { was_interrupted: true, ..tally });
        }
        let takes_crlf = args.delimiter.is_none() && chunk.ends_with(delimiter);
        for text in lines::split(&chunk, delimiter) {
            let text = text.strip_suffix(b"\r").filter(|_| takes_crlf).unwrap_or(text);
            line += 1;
            let sent = match args.record(text, &headers, encoder.as_mut()) {
                Ok(Some(record)) => send(record).await.map_err(|error| error.to_string()),
                Ok(None) => continue,
                Err(why) => Err(why),
            };
            match sent {
                Ok(delivery) => tally.pending.push_back((line, delivery)),
                Err(why) => {
                    tally.fail(line, why);
                    break;
                }
            }
        }
    }
    Ok(tally)
}

impl Args {
    fn record<'a>(
        &'a self,
        mut line: &'a [u8],
        headers: &'a [Header<'a>],
        encoder: Option<&mut Encoder>,
    ) -> std::result::Result<Option<Record<'a>>, String> {
        let record = self
            .partition
            .into_iter()
            .fold(Record::new(&self.topic).headers(headers), Record::partition);
        if self.json || encoder.is_some() {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            if line.trim_ascii().is_empty() {
                return Ok(None);
            }
        }
        let fields = lines::Fields {
            key_delimiter: self.key_delimiter.as_deref().map(str::as_bytes),
            default_key: self.key.as_deref().map(str::as_bytes),
            is_empty_null: self.empty_is_null,
        };
        let record = match encoder {
            None if self.json => json::read(line, record)?,
            None => fields.fill(record, line),
            Some(encoder) if self.json => json::read_with_schemas(line, record, encoder)?,
            Some(encoder) => {
                let skip = fields.key_delimiter.map_or(0, |_| Encoder::leading_json(line));
                encoder.encode_record(fields.fill_after(record, line, skip))?
            }
        };
        Ok(Some(record))
    }
}

/// What has become of the lines so far.
#[derive(Default)]
struct Tally {
    pending: VecDeque<(u64, Delivery)>,
    written: u64,
    in_doubt: u64,
    was_interrupted: bool,
    first_failure: Option<(u64, String)>,
}

impl Tally {
    /// Waits for the oldest delivery, and takes all that are ready. It is cancel-safe.
    async fn settle_some(&mut self) -> Option<()> {
        let mut outcome = (&mut self.pending.front_mut()?.1).await;
        loop {
            let (line, _) = self.pending.pop_front()?;
            self.count(line, outcome);
            let Some(next) =
                self.pending.front_mut().and_then(|(_, delivery)| delivery.now_or_never())
            else {
                return Some(());
            };
            outcome = next;
        }
    }

    fn count(&mut self, line: u64, outcome: ottla::Result<Written>) {
        match outcome {
            Ok(_) => self.written += 1,
            Err(error) => {
                self.in_doubt += u64::from(error.write_outcome() == Some(WriteOutcome::Unknown));
                self.fail(line, error);
            }
        }
    }

    fn fail(&mut self, line: u64, why: impl ToString) {
        if self.first_failure.as_ref().is_none_or(|(first, _)| line < *first) {
            self.first_failure = Some((line, why.to_string()));
        }
    }

    fn verdict(self) -> Result<()> {
        let Some((line, why)) = self.first_failure else { return Ok(()) };
        let doubt =
            if self.in_doubt > 0 { format!(", {} in doubt", self.in_doubt) } else { String::new() };
        Err(Failure::Failed(format!("line {line}: {why} ({} written{doubt})", self.written)))
    }
}
