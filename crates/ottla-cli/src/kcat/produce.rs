//! `kcat -P`.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::Path;
use std::pin::pin;

use ottla::{Client, Header, Producer, Properties, Record, Transaction};

use super::args::Args;
use super::escapes;
use crate::failure::{Failure, Result};
use crate::files::unusable;
use crate::{connection, lines, notices, signals, terminal};

pub(super) async fn run(args: &Args, client: &Client, properties: &Properties) -> Result<()> {
    let largest = connection::largest_record(properties);
    if properties.get("transactional.id").is_none_or(str::is_empty) {
        let mut producer = client.producer().build()?;
        notices::watch(producer.health());
        let copied = copy(args, largest, Sink::Producer(&producer)).await;
        let flushed = producer.flush().await;
        return copied.and(Ok(flushed?));
    }
    let mut producer =
        args.in_time(async { Ok(client.producer().build_transactional().await?) }).await?;
    let transaction = producer.begin().await?;
    match copy(args, largest, Sink::Transaction(&transaction)).await {
        Ok(Ending::Whole) => Ok(transaction.commit().await?),
        outcome => {
            args.note("Aborting the transaction");
            transaction.abort().await?;
            outcome.map(drop)
        }
    }
}

enum Ending {
    Whole,
    Interrupted,
}

enum Sink<'a> {
    Producer(&'a Producer),
    Transaction(&'a Transaction<'a>),
}

impl Sink<'_> {
    async fn send_all(
        &self,
        records: impl Iterator<Item = Record<'_>> + Send,
    ) -> ottla::Result<()> {
        match self {
            Self::Producer(producer) => producer.send_all(records).await,
            Self::Transaction(transaction) => {
                for record in records {
                    transaction.send(record).await?;
                }
                Ok(())
            }
        }
    }

    async fn send(&self, record: Record<'_>) -> ottla::Result<()> {
        self.send_all(std::iter::once(record)).await
    }
}

async fn copy(args: &Args, largest: usize, sink: Sink<'_>) -> Result<Ending> {
    let headers = args
        .headers
        .iter()
        .map(|text| header(text.as_encoded_bytes()))
        .collect::<Result<Vec<_>>>()?;
    let blank = || {
        Record::new(args.topic().unwrap_or_default())
            .optional_partition(args.partition())
            .headers(&headers)
    };
    let default_key = args.key.as_ref().map(|key| key.as_encoded_bytes());
    let input: Box<dyn Read + Send> = match &args.operands[..] {
        [] => {
            terminal::widen_pipe(std::io::stdin());
            Box::new(std::io::stdin())
        }
        [path] if args.splits_file => {
            Box::new(File::open(path).map_err(|error| unusable(Path::new(path), error))?)
        }
        _ => {
            return send_files(args, async |value| {
                sink.send(blank().optional_key(default_key).value(value)).await
            })
            .await;
        }
    };

    let delimiter = escapes::delimiter(&args.delimiter)?;
    let key_delimiter = args.key_delimiter.as_deref().map(escapes::delimiter).transpose()?;
    if delimiter.is_empty() {
        return Err(Failure::Usage("-D must not be empty when producing".into()));
    }
    let key_delimiter = key_delimiter.as_deref().filter(|delimiter| !delimiter.is_empty());
    let fields = lines::Fields { key_delimiter, default_key, is_empty_null: args.nulls };
    let mut input = lines::read(input, delimiter.clone(), largest);
    let mut interrupted = pin!(signals::interrupted()?);
    let mut tee = BufWriter::new(std::io::stdout());
    let mut left = args.limit();
    while left > 0 {
        let chunk = tokio::select! {
            biased;
            () = &mut interrupted => return Ok(Ending::Interrupted),
            chunk = input.recv() => chunk.transpose()?,
        };
        let Some(chunk) = chunk else { break };
        let lines = lines::split(&chunk, &delimiter).filter(|line| !line.is_empty());
        let lines = lines.take(left.try_into().unwrap_or(usize::MAX)).inspect(|_| left -= 1);
        if !args.tee {
            sink.send_all(lines.map(|line| fields.fill(blank(), line))).await?;
            continue;
        }
        for line in lines {
            sink.send(fields.fill(blank(), line)).await?;
            tee.write_all(line).map_err(cannot_tee)?;
        }
        tee.flush().map_err(cannot_tee)?;
    }
    Ok(Ending::Whole)
}

/// Even a closed pipe is a failure here, since the rest of the input is not produced.
fn cannot_tee(error: std::io::Error) -> Failure {
    Failure::Failed(format!("cannot print what is produced: {error}"))
}

/// As in kcat, an empty file makes no record, and it fails only if no file can be read.
async fn send_files(
    args: &Args,
    send: impl AsyncFn(Vec<u8>) -> ottla::Result<()>,
) -> Result<Ending> {
    let mut outcome = Err(Failure::Failed("no file could be read".into()));
    for path in &args.operands {
        match std::fs::read(path) {
            Ok(value) if value.is_empty() => outcome = Ok(Ending::Whole),
            Ok(value) => outcome = Ok(send(value).await.map(|_| Ending::Whole)?),
            Err(error) => eprintln!("% Cannot read {path}: {error}"),
        }
    }
    outcome
}

fn header(text: &[u8]) -> Result<Header<'_>> {
    match memchr::memchr(b'=', text) {
        None if !text.is_empty() => Ok(Header::null(text)),
        Some(at @ 1..) => Ok(Header::new(&text[..at], &text[at + 1..])),
        _ => Err(Failure::Usage("-H takes NAME=VALUE or NAME".into())),
    }
}
