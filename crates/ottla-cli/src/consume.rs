//! `ottla consume`.

use std::collections::BTreeMap;
use std::io::{BufWriter, IsTerminal, Write};

use futures_util::FutureExt;
use ottla::{
    Batch, Consumer, Control, Event, Position, ShareConsumer, ShareMessage, TopicPartition,
};

use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::print::{Format, Layout, Output, Packs, Printer, Style, unescape};
use crate::schemas::{Decoder, Dialect, Part};
use crate::terminal::{self, Progress};
use crate::values::start;
use crate::{notices, signals};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ottla consume -b localhost:9092 -t orders -o -10 -e -f '%k: %s\\n'\n  ottla consume -b localhost:9092 -t orders -r http://localhost:8081"
)]
pub(crate) struct Args {
    /// A topic to read; repeatable
    #[arg(short, long = "topic", value_name = "TOPIC", required = true)]
    topics: Vec<String>,
    /// Read in this group, and commit what has been written out
    #[arg(short, short_alias = 'G', long)]
    group: Option<String>,
    /// Join no group and commit nothing, even if the settings have a group.id
    #[arg(long, conflicts_with = "group")]
    no_group: bool,
    /// The group is a share group: members share partitions, and records come in no order
    #[arg(long, requires = "group", conflicts_with_all = ["partition", "offset", "exit"])]
    share: bool,
    /// Read only this partition
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// beginning (the default), end, an offset, -N from the end, or s@MILLIS; in a group, only where nothing is committed
    #[arg(short, long, value_name = "START", value_parser = start, allow_hyphen_values = true)]
    offset: Option<Position>,
    /// Stop after this many records
    #[arg(short, long)]
    count: Option<u64>,
    /// Stop at the end of every partition
    #[arg(short, long)]
    exit: bool,
    /// %t topic, %p partition, %o offset, %k key, %s value, %K and %S their lengths, %T timestamp, %h headers, \n, \t
    #[arg(short, long, value_parser = Format::parse, conflicts_with_all = ["json", "envelope", "delimiter", "key_delimiter"])]
    format: Option<Format>,
    /// Print each key, and then this
    #[arg(short = 'K', long, value_name = "DELIM", value_parser = unescape, conflicts_with_all = ["json", "envelope"])]
    key_delimiter: Option<String>,
    /// Print this after each record, in place of LF
    #[arg(short = 'D', long, value_name = "DELIM", value_parser = unescape, conflicts_with = "json")]
    delimiter: Option<String>,
    /// Print a null or empty key or value as NULL
    #[arg(short = 'Z', long, conflicts_with = "json")]
    name_null: bool,
    /// Print binary integers as kcat does: `key=PACK`, `value=PACK` or both, such as `>q`; repeatable
    #[arg(short = 's', long = "unpack", value_name = "PACK", conflicts_with_all = ["json", "envelope"])]
    packs: Vec<String>,
    /// Print each record in kcat's JSON, which `produce --json` does not read
    #[arg(short = 'J', long = "kcat-json", conflicts_with = "json")]
    envelope: bool,
    /// Print each record as a line of JSON
    #[arg(long)]
    json: bool,
    /// Show Avro, Protobuf and JSON Schema records as JSON, with this registry's schemas
    #[arg(short = 'r', long, value_name = "URL")]
    schema_registry: Option<String>,
}

pub(crate) async fn run(connection: &Connection, args: Args) -> Result<()> {
    let packs = Packs::parse(&args.packs).map_err(Failure::Usage)?;
    let layout = args.layout();
    let decoder = decoder(connection, &args, &layout, &packs)?;
    let client = choose_group(connection, &args)?.builder()?.connect().await?;
    let style =
        Style { escapes: std::io::stdout().is_terminal(), names_null: args.name_null, packs };
    let printer =
        Printer { layout, style, decoder, skips_bad_records: false, client: client.clone() };
    if let Some(group) = args.group.as_ref().filter(|_| args.share) {
        let most = args.count.map(|count| count.max(1) as usize).filter(|count| *count < 500);
        let builder = most.into_iter().fold(client.share_consumer(), |b, most| b.max_records(most));
        let mut consumer = builder.group(group).subscribe(&args.topics)?;
        notices::watch(consumer.health());
        let copied = copy_shared(&mut consumer, &args, printer).await;
        consumer.close().await?;
        return copied;
    }
    let builder = client.consumer();
    let builder = args.group.iter().fold(builder, |builder, group| builder.group(group));
    let builder = args.offset.into_iter().fold(builder, |builder, start| builder.start_at(start));
    let mut consumer = match args.partition {
        Some(partition) => {
            builder.assign(args.topics.iter().map(|topic| (&topic[..], partition)))?
        }
        None => builder.subscribe(&args.topics)?,
    };
    let control = consumer.control();
    notices::watch(control.health());
    tokio::spawn(signals::interrupted()?.map(move |()| control.stop()));

    let copied = copy(&mut consumer, &args, printer).await;
    consumer.close().await?;
    copied
}

/// With `-r`, it decodes each part that is shown, unless `-s` unpacks that part.
fn decoder(
    connection: &Connection,
    args: &Args,
    layout: &Layout,
    packs: &Packs,
) -> Result<Option<Decoder>> {
    if !packs.avro.is_empty() {
        return Err(Failure::Usage(
            "-s avro is only for `ottla kcat`; here -r URL is enough".into(),
        ));
    }
    let Some(url) = &args.schema_registry else { return Ok(None) };
    let mut parts = vec![Part::Key, Part::Value];
    parts.retain(|part| layout.shows(*part) && !packs.unpacks(*part));
    Decoder::new(url, &connection.properties()?, Dialect::Ottla, parts).map(Some)
}

/// The file is often a service's own, and to join its group takes records away from that service.
fn choose_group(connection: &Connection, args: &Args) -> Result<Connection> {
    if args.no_group {
        return Ok(connection.clone().with("group.id", "").with("group.instance.id", ""));
    }
    if let Some(group) = connection.only_in_file("group.id")?.filter(|_| args.group.is_none()) {
        eprintln!(
            "ottla: reading and committing as group {group:?}, which the file names; to leave that group alone, use --no-group"
        );
    }
    Ok(connection.clone())
}

/// Writing blocks this thread, but the consumer's own tasks run on others.
async fn copy(consumer: &mut Consumer, args: &Args, printer: Printer) -> Result<()> {
    // A later command in a pipeline may be writing to the same terminal.
    let progress = Progress::new(args.count, terminal::is_a_file(std::io::stdout()));
    let limit = args.count.unwrap_or(u64::MAX);
    let mut output = Output::new(printer, consumer.control(), limit, progress);
    // Each partition's last stable offset, and its high watermark.
    let mut ends = BTreeMap::new();
    while !output.is_full() {
        let event = match consumer.recv_event().now_or_never() {
            Some(event) => event,
            None => {
                output.flush()?;
                consumer.recv_event().await
            }
        };
        match event {
            Ok(Some(Event::Batch(batch))) => print(&mut output, batch)?,
            Ok(Some(Event::Revoked(_held))) => output.flush()?,
            Ok(Some(Event::PartitionCaughtUp { partition, offset, high_watermark, .. })) => {
                ends.insert(partition, (offset, high_watermark));
            }
            Ok(Some(Event::CaughtUp)) if args.exit => {
                output.flush()?;
                explain_early_ends(&consumer.control(), ends);
                break;
            }
            Ok(Some(Event::PositionReset { cause: why, .. })) => {
                eprintln!("ottla: {why}; carrying on as auto.offset.reset says")
            }
            Ok(Some(_)) => {}
            Ok(None) => break,
            Err(error) => return output.flush().and(Err(error.into())),
        }
    }
    output.flush()
}

fn print(output: &mut Output, batch: Batch) -> Result<()> {
    for record in &batch {
        output.print(batch.topic_partition(), record)?;
        if output.is_full() {
            return Ok(());
        }
    }
    output.finish(batch)
}

/// Under read_committed a partition ends at its first open transaction. Without a word, what lies
/// behind that would seem to be missing.
fn explain_early_ends(control: &Control, ends: BTreeMap<TopicPartition, (i64, i64)>) {
    for (partition, (offset, high_watermark)) in ends {
        // While other partitions caught up, the transaction may have ended, or this one been revoked.
        if offset < high_watermark && control.position(&partition) == Some(offset) {
            eprintln!(
                "ottla: stopped at offset {offset} of {partition}, where a transaction is still \
                 open, though the log goes on to {high_watermark}; run again once it has ended, or \
                 read past it with -X isolation.level=read_uncommitted"
            );
        }
    }
}

/// Records are acknowledged once they have left this process. Any others are released.
async fn copy_shared(
    consumer: &mut ShareConsumer,
    args: &Args,
    mut printer: Printer,
) -> Result<()> {
    let (mut out, mut unflushed) = (BufWriter::new(std::io::stdout().lock()), Vec::new());
    let mut interrupted = std::pin::pin!(signals::interrupted()?);
    for left in (0..args.count.unwrap_or(u64::MAX)).rev() {
        let message = match consumer.recv().now_or_never() {
            Some(message) => message,
            None => {
                out.flush()?;
                unflushed.drain(..).for_each(ShareMessage::ack);
                tokio::select! {
                    biased;
                    () = &mut interrupted => break,
                    message = consumer.recv() => message,
                }
            }
        };
        let printed = message.map_err(Failure::from).and_then(|message| {
            printer.print(&mut out, message.topic_partition(), message.record())?;
            unflushed.push(message);
            Ok(())
        });
        if left == 0 || printed.is_err() {
            out.flush()?;
            unflushed.drain(..).for_each(ShareMessage::ack);
        }
        printed?;
    }
    Ok(())
}

impl Args {
    fn layout(&self) -> Layout {
        let delimiter = self.delimiter.as_deref().unwrap_or("\n").as_bytes();
        let key_delimiter = self.key_delimiter.as_deref().map(str::as_bytes);
        match &self.format {
            _ if self.json => Layout::Json,
            _ if self.envelope => Layout::Envelope(delimiter.into()),
            Some(format) => Layout::Text(format.clone()),
            None => Layout::Text(Format::delimited(key_delimiter, delimiter)),
        }
    }
}
