//! The least that a client can do: one blocking thread that encodes, checksums and writes, or
//! reads, checksums and walks. It has no metadata, partitioning, retries or compression.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::{Bytes, BytesMut};
use ottla_bench::job::{Job, Outcome};
use ottla_wire::api::Request;
use ottla_wire::batch::{Attributes, BatchWriter, NewRecord, RawBatch, RecordLayout};
use ottla_wire::frame::{self, RequestHead};
use ottla_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use ottla_wire::messages::{FetchRequest, ProduceRequest};
use ottla_wire::produce::{Outgoing, Produce};
use ottla_wire::{guard, text};

const HEAD: RequestHead<'_> = RequestHead { version: 11, correlation_id: 0, client_id: "floor" };
const BATCH: usize = 980_000;
const IN_FLIGHT: usize = 5;

fn main() -> Outcome {
    Job::run(|job| {
        let socket = TcpStream::connect(&job.seeds)?;
        socket.set_nodelay(true)?;
        let mut line = Line { socket, buffer: BytesMut::new() };
        if job.is_producer() { produce(job, &mut line) } else { consume(job, &mut line) }
    })
}

struct Line {
    socket: TcpStream,
    buffer: BytesMut,
}

impl Line {
    /// The buffer is used again, and is never cleared.
    fn answer<R: Request>(&mut self, read: impl FnOnce(R::Response) -> Outcome) -> Outcome {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        self.buffer.resize(self.buffer.len().max(length), 0);
        self.socket.read_exact(&mut self.buffer[..length])?;
        let whole = std::mem::take(&mut self.buffer).freeze();
        read(guard::decode(
            frame::response_body::<R>(whole.slice(..length), HEAD.version)?,
            HEAD.version,
        )?)?;
        self.buffer = whole.into();
        Ok(())
    }
}

fn produce(job: &Job, line: &mut Line) -> Outcome {
    let (mut records, mut body, mut sent) =
        (job.records().peekable(), Vec::with_capacity(1 << 20), 0);
    let timestamp = (ottla_bench::job::wall_ns() / 1_000_000) as i64;
    while records.peek().is_some() {
        let mut writer = BatchWriter::default();
        while let Some((key, value)) = records.next_if(|_| body.len() < BATCH) {
            writer.append(
                &mut body,
                &NewRecord::new(timestamp, Some(key), Some(value), std::iter::empty()),
            );
        }
        let (header, whole) =
            (writer.header(Attributes::default()).encode(&body), Bytes::from(body));
        let partition = sent as i32 % job.partitions;
        let batches = [Outgoing {
            topic: job.topic,
            topic_id: Default::default(),
            partition,
            header,
            body: whole.clone().into(),
        }];
        for buffer in
            (Produce { transactional_id: None, acks: -1, timeout_ms: 30_000, batches: &batches })
                .encode(HEAD)?
        {
            line.socket.write_all(&buffer)?;
        }
        drop(batches);
        body = whole.into();
        body.clear();
        sent += 1;
        if sent > IN_FLIGHT {
            line.answer::<ProduceRequest>(|_| Ok(()))?;
        }
    }
    (0..sent.min(IN_FLIGHT)).try_for_each(|_| line.answer::<ProduceRequest>(|_| Ok(())))
}

fn consume(job: &mut Job, line: &mut Line) -> Outcome {
    let wanted = FetchPartition::default().with_partition_max_bytes(4 << 20);
    let mut open: Vec<_> =
        (0..job.partitions).map(|at| wanted.clone().with_partition(at)).collect();
    while job.wants_more() {
        let asked = open[open.len().saturating_sub(16)..].to_vec();
        let topic = FetchTopic::default().with_topic(text(job.topic)).with_partitions(asked);
        let request = FetchRequest::default()
            .with_max_bytes(4 << 20)
            .with_min_bytes(1)
            .with_topics(vec![topic]);
        line.socket.write_all(&frame::encode_request(HEAD, &request)?)?;
        line.answer::<FetchRequest>(|answer| {
            for data in answer.responses.iter().flat_map(|topic| &topic.partitions) {
                let at = open
                    .iter()
                    .rposition(|own| own.partition == data.partition_index)
                    .ok_or("a stray")?;
                let mut log = data.records.as_deref().unwrap_or_default();
                while let Some(batch) = RawBatch::split_off(&mut log)? {
                    batch.verify()?;
                    RecordLayout::all(batch.body())
                        .for_each(|r| job.see(r.value(batch.body()).unwrap_or_default()));
                    open[at].fetch_offset = batch.header.next_offset();
                }
                if open[at].fetch_offset >= data.high_watermark {
                    open.remove(at);
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}
