//! `kcat -C` and `kcat -G`.

use std::collections::BTreeSet;

use futures_util::FutureExt;
use ottla::{Batch, Client, Consumer, Control, Event, Position, Properties, TopicPartition};

use super::args::Args;
use super::escapes;
use crate::failure::{Failure, Result};
use crate::print::{Format, Layout, Output, Packs, Printer, Style};
use crate::schemas::{Decoder, Dialect};
use crate::terminal::Progress;
use crate::{notices, signals, values};

/// What the `-o` flags say.
#[derive(Default)]
struct Range {
    /// `None` is the mode's default.
    start: Option<Position>,
    start_time: Option<i64>,
    stop_time: Option<i64>,
}

struct Reader<'a> {
    args: &'a Args,
    range: Range,
    control: Control,
    output: Output,
    /// The partitions that have reached their end under `-e`, or the stop time.
    stopped: BTreeSet<TopicPartition>,
    has_stopped_all: bool,
}

pub(super) async fn run(args: &Args, client: &Client, properties: &Properties) -> Result<()> {
    let range = Range::read(&args.offsets)?;
    let packs = Packs::parse(&args.packs).map_err(Failure::Usage)?;
    let layout = layout(args)?;
    let printer = Printer {
        decoder: decoder(args, properties, &layout, &packs)?,
        layout,
        style: Style { escapes: false, names_null: args.nulls, packs },
        skips_bad_records: args.survives_errors,
        client: client.clone(),
    };
    let mut consumer = start(args, client, properties, &range).await?;
    let control = consumer.control();
    if !args.quiet {
        notices::watch(control.health());
    }
    let stopper = control.clone();
    tokio::spawn(signals::interrupted()?.map(move |()| stopper.stop()));
    let output = Output::new(printer, control.clone(), args.limit(), Progress::new(None, false));
    let mut reader =
        Reader { args, range, control, output, stopped: BTreeSet::new(), has_stopped_all: false };
    let copied = reader.copy(&mut consumer).await.and(reader.output.flush());
    consumer.close().await?;
    copied
}

impl Range {
    fn read(given: &[String]) -> Result<Self> {
        let mut range = Self::default();
        for text in given {
            let wrong = || {
                Failure::Usage(format!(
                    "-o takes beginning, end, stored, an offset, -N, s@MILLIS or e@MILLIS, not {text:?}"
                ))
            };
            // To kcat, a time of 0 is none.
            let time = |millis: &str| {
                Ok::<_, Failure>(
                    Some(millis.parse::<u64>().map_err(|_| wrong())? as i64)
                        .filter(|time| *time > 0),
                )
            };
            match text.split_once('@') {
                Some(("s", millis)) => range.start_time = time(millis)?,
                Some(("e", millis)) => range.stop_time = time(millis)?,
                _ if text == "stored" => range.start = Some(Position::Committed),
                _ => range.start = Some(values::start(text).map_err(|_| wrong())?),
            }
        }
        Ok(range)
    }
}

/// kcat puts the delimiters into a format, so their tokens and backslashes count again there.
fn layout(args: &Args) -> Result<Layout> {
    let delimiter = escapes::delimiter(&args.delimiter)?;
    let format = match (&args.format, &args.key_delimiter) {
        (Some(format), _) => format.as_encoded_bytes().to_vec(),
        (None, _) if args.json => delimiter,
        (None, Some(key)) => [&b"%k"[..], &escapes::delimiter(key)?, b"%s", &delimiter].concat(),
        (None, None) => [&b"%s"[..], &delimiter].concat(),
    };
    let format = Format::parse_with(&format, escapes::text).map_err(Failure::Usage)?;
    Ok(if args.json {
        Layout::Envelope(format.leading_text().to_vec())
    } else {
        Layout::Text(format)
    })
}

/// As in kcat, the setting `schema.registry.url` may stand for `-r`.
fn decoder(
    args: &Args,
    properties: &Properties,
    layout: &Layout,
    packs: &Packs,
) -> Result<Option<Decoder>> {
    if packs.avro.is_empty() {
        return Ok(None);
    }
    let url = args.registry.as_deref().or(properties.get("schema.registry.url"));
    let url = url.ok_or_else(|| Failure::Usage("-s avro needs -r URL".into()))?;
    let mut parts = packs.avro.clone();
    parts.retain(|part| layout.shows(*part));
    Decoder::new(url, properties, Dialect::Kcat, parts).map(Some)
}

async fn start(
    args: &Args,
    client: &Client,
    properties: &Properties,
    range: &Range,
) -> Result<Consumer> {
    let never_commits = ["enable.auto.commit", "enable.auto.offset.store"]
        .iter()
        .any(|name| matches!(properties.get(name), Some("false" | "0")));
    let builder =
        client.consumer().end_events(true).ack_on_recv(false).manual_commits(never_commits);
    if args.group.is_some() {
        if !args.operands.iter().any(|topic| topic.starts_with('^')) {
            return Ok(builder.subscribe(&args.operands)?);
        }
        // librdkafka's patterns need only match the start of a name.
        let pattern = |topic: &String| {
            topic
                .strip_prefix('^')
                .map_or_else(|| topic.replace('.', r"\."), |start| format!("(?:{start}).*"))
        };
        return Ok(builder
            .subscribe_matching(&Vec::from_iter(args.operands.iter().map(pattern)).join("|"))?);
    }

    let topic = args.topic().unwrap_or_default();
    let metadata =
        args.in_time(async { Ok(client.admin().metadata(Some(&[topic])).await?) }).await?;
    let count = metadata
        .topics
        .into_iter()
        .map(|(_, info)| info.map(|info| info.partitions.len()))
        .sum::<ottla::Result<usize>>()
        .map_err(|error| Failure::Failed(format!("cannot read topic {topic:?}: {error}")))?;
    let partitions =
        (0..count as i32).filter(|index| args.partition().is_none_or(|only| only == *index));
    let partitions = Vec::from_iter(partitions.map(|index| (topic, index)));
    if partitions.is_empty() {
        return Err(Failure::Failed(format!(
            "topic {topic:?} has no such partition: it has {count}"
        )));
    }
    Ok(
        match range
            .start_time
            .map(Position::Timestamp)
            .or(range.start)
            .unwrap_or(Position::Earliest)
        {
            Position::Committed if properties.get("group.id").is_none_or(str::is_empty) => {
                return Err(Failure::Usage("-o stored needs -X group.id=GROUP".into()));
            }
            Position::Committed => builder.assign(partitions)?,
            start => builder.start_at(start).assign(partitions)?,
        },
    )
}

impl Reader<'_> {
    async fn copy(&mut self, consumer: &mut Consumer) -> Result<()> {
        while !self.output.is_full() && !self.has_stopped_all {
            let event = match consumer.recv_event().now_or_never() {
                Some(event) => event,
                None => {
                    self.output.flush()?;
                    consumer.recv_event().await
                }
            };
            match event? {
                Some(Event::Batch(batch)) => self.print(batch)?,
                Some(Event::Assigned(assigned)) if self.args.group.is_some() => {
                    self.args.note(format_args!("Assigned: {}", list(assigned.partitions())));
                    for partition in assigned.partitions() {
                        self.stopped.remove(partition);
                        if let Some(start) =
                            self.range.start.filter(|start| *start != Position::Committed)
                        {
                            assigned.start_at(partition, start)?;
                        }
                    }
                }
                Some(Event::Revoked(_held)) => self.output.flush()?,
                Some(Event::PartitionEnd { partition, offset, .. }) => {
                    self.args.note(format_args!(
                        "Reached end of topic {} at offset {offset}",
                        list(std::slice::from_ref(&partition))
                    ));
                    if self.args.exits && self.args.group.is_none() {
                        self.stop(&partition);
                    }
                }
                Some(Event::CaughtUp) if self.args.exits && self.args.group.is_some() => break,
                Some(Event::PositionReset { cause, .. }) => self.args.note(cause),
                Some(_) => {}
                None => break,
            }
        }
        Ok(())
    }

    fn print(&mut self, batch: Batch) -> Result<()> {
        let partition = batch.topic_partition();
        for record in &batch {
            if self.range.stop_time.is_some_and(|stop| record.timestamp() >= stop) {
                self.stop(partition);
                self.output.ack_before(partition, record.offset())?;
                // To drop it would count as a failure to process it.
                batch.retry_after(std::time::Duration::ZERO);
                return Ok(());
            }
            self.output.print(partition, record)?;
            if self.output.is_full() {
                return Ok(());
            }
            if self.args.unbuffered {
                self.output.flush()?;
            }
        }
        self.output.finish(batch)
    }

    /// Reads no more of a partition, and no more at all once that holds for each.
    fn stop(&mut self, partition: &TopicPartition) {
        // If the partition has just gone, there is nothing to pause.
        let _ = self.control.pause(partition);
        self.stopped.insert(partition.clone());
        self.has_stopped_all = self.stopped.len() >= self.control.assignment().len();
    }
}

fn list(partitions: &[TopicPartition]) -> String {
    Vec::from_iter(partitions.iter().map(|name| format!("{} [{}]", name.topic(), name.partition())))
        .join(", ")
}
