//! `kcat -C` and `kcat -G`.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, StdoutLock, Write};

use futures_util::FutureExt;
use ottla::{
    Batch, Client, Consumer, Control, Event, Position, Properties, Receipt, TopicPartition,
};

use super::args::Args;
use super::escapes;
use crate::failure::{Failure, Result};
use crate::print::{Format, Layout, Packs, Printer, Style};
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
    printer: Printer,
    control: Control,
    out: BufWriter<StdoutLock<'static>>,
    /// Records are acknowledged only once they have left this process.
    unflushed: Receipt,
    unflushed_count: usize,
    left: u64,
    /// The partitions that have reached their end under `-e`, or the stop time.
    stopped: BTreeSet<TopicPartition>,
}

/// While input never pauses, output is still flushed and acknowledged after this many records.
const FLUSH_EVERY: usize = 10_000;

pub(super) async fn run(args: &Args, client: &Client, properties: &Properties) -> Result<()> {
    let range = Range::read(&args.offsets)?;
    let style = Style {
        escapes: false,
        names_null: args.nulls,
        packs: Packs::parse(&args.packs).map_err(Failure::Usage)?,
    };
    let printer = Printer { layout: layout(args)?, style, client: client.clone() };
    let mut consumer = start(args, client, properties, &range).await?;
    let control = consumer.control();
    if !args.quiet {
        notices::watch(control.health());
    }
    let stopper = control.clone();
    tokio::spawn(signals::interrupted()?.map(move |()| stopper.stop()));
    let out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut reader = Reader {
        args,
        range,
        printer,
        control,
        out,
        unflushed: Receipt::default(),
        unflushed_count: 0,
        left: args.limit(),
        stopped: BTreeSet::new(),
    };
    let copied = reader.copy(&mut consumer).await.and(reader.flush());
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
        .map(|(_, info)| Ok(info?.partitions.len()))
        .sum::<Result<usize>>()?;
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
        while self.left > 0 {
            let event = match consumer.recv_event().now_or_never() {
                Some(event) => event,
                None => {
                    self.flush()?;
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
                Some(Event::Revoked(_held)) => self.flush()?,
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
                self.ack_before(partition, record.offset())?;
                // To drop it would count as a failure to process it.
                batch.retry_after(std::time::Duration::ZERO);
                return Ok(());
            }
            match self.printer.print(&mut self.out, partition, record) {
                Err(error)
                    if error.kind() == io::ErrorKind::InvalidData && self.args.survives_errors =>
                {
                    eprintln!("% ERROR: {error}")
                }
                outcome => outcome?,
            }
            if self.args.unbuffered {
                self.out.flush()?;
            }
            self.left -= 1;
            if self.left == 0 {
                return self.ack_before(partition, record.offset() + 1);
            }
        }
        self.unflushed_count += batch.len();
        self.unflushed.merge(batch.into_receipt());
        if self.unflushed_count >= FLUSH_EVERY { self.flush() } else { Ok(()) }
    }

    /// Reads no more of a partition, and no more at all once that holds for each.
    fn stop(&mut self, partition: &TopicPartition) {
        // If the partition has just gone, there is nothing to pause.
        let _ = self.control.pause(partition);
        self.stopped.insert(partition.clone());
        if self.stopped.len() >= self.control.assignment().len() {
            self.left = 0;
        }
    }

    fn ack_before(&mut self, partition: &TopicPartition, offset: i64) -> Result<()> {
        self.flush()?;
        let _ = self.control.ack_through(partition, offset - 1);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush()?;
        std::mem::take(&mut self.unflushed).ack();
        self.unflushed_count = 0;
        Ok(())
    }
}

fn list(partitions: &[TopicPartition]) -> String {
    Vec::from_iter(partitions.iter().map(|name| format!("{} [{}]", name.topic(), name.partition())))
        .join(", ")
}
