//! The loop of `Consumer::process`: reading the partitions' streams, and starting a task for each record.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::{JoinError, JoinSet};

use super::attempts::Attempts;
use super::options::{Order, ProcessOptions};
use super::schedule::{Action, RecordId, Schedule, StreamId};
use crate::consumer::{
    Consumer, Message, MessageStatus, PartitionStream, PartitionStreams, Receipt,
};
use crate::error::{BoxError, Error, ErrorKind, Result};

impl Consumer {
    /// Runs `handler` on every record, many at once, until [`Control::stop`](crate::Control::stop)
    /// or an error, and then closes the consumer. Concurrency is not limited by the number of
    /// partitions: by default only records with the same key wait for one another.
    ///
    /// A record is acknowledged when its handler returns `Ok`, and commits cover only the unbroken
    /// run of those. A handler that fails or panics is tried again as `options` say, unless its
    /// error is a [`PermanentFailure`](crate::PermanentFailure).
    ///
    /// A revocation, or a stop, waits for the running handlers and for the records before theirs, up
    /// to the revoke timeout or half the close timeout.
    /// Once a partition has gone, its handlers are cancelled.
    ///
    /// After a [`seek`](crate::Control::seek) no handler begins, or is tried again, for a record from
    /// before it. A [`pause`](crate::Control::pause) holds back those that have not begun. Neither
    /// cancels one that is running.
    ///
    /// ```no_run
    /// # async fn example(consumer: ottla::Consumer) -> ottla::Result<()> {
    /// # async fn charge(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
    /// let options = ottla::ProcessOptions::new(200);
    /// consumer.process(options, |message| async move { Ok(charge(message.value()).await?) }).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::Application`] if a record has failed for the last time and the options
    /// name no other way; if a dead letter cannot be written; with [`ErrorKind::Stalled`] if a member
    /// finishes no record for its stall timeout; and as for [`recv`](Self::recv) and
    /// [`close`](Self::close). What was finished is committed first. Options that are not valid
    /// close the consumer too.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels the handlers, and closes the consumer in the background. Their
    /// records are delivered again.
    pub async fn process<H, F>(self, options: ProcessOptions, handler: H) -> Result<()>
    where
        H: Fn(Arc<Message>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        options.validate()?;
        let mut streams = PartitionStreams::new(self, true);
        let window = if options.order == Order::PerPartition { 1 } else { options.window };
        let mut handlers = Handlers {
            schedule: Schedule::new(window, options.window_bytes),
            attempts: Arc::new(Attempts { handler, options, runtime: streams.runtime().clone() }),
            running: JoinSet::new(),
            paused: FuturesUnordered::new(),
        };
        let mut outcome = handlers.read_from(&mut streams).await;
        streams.begin_closing();
        loop {
            match outcome {
                Ok(()) => {
                    handlers.schedule.on_stopping();
                    handlers.start_ready(|message| MessageStatus {
                        is_going: true,
                        ..message.status()
                    });
                }
                Err(_) => handlers.schedule.on_halt(),
            }
            let Some(ended) = handlers.running.join_next().await else { break };
            outcome = outcome.and(handlers.on_ended(ended).map(drop));
        }
        outcome.and(streams.close().await)
    }
}

type Ended = (RecordId, Outcome);

enum Outcome {
    /// The record is processed, or no longer needs to be.
    Finished,
    /// Its partition was paused before its task first ran.
    HeldBack(Message),
    /// It brings its receipt along, so that the stream cannot report it as abandoned first.
    Failed(Error, Receipt),
}

struct Handlers<H> {
    attempts: Arc<Attempts<H>>,
    schedule: Schedule<Message>,
    running: JoinSet<Ended>,
    /// For each stream that has held records, the wait for the end of its pause.
    paused: FuturesUnordered<BoxFuture<'static, StreamId>>,
}

impl<H, F> Handlers<H>
where
    H: Fn(Arc<Message>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    async fn read_from(&mut self, streams: &mut PartitionStreams) -> Result<()> {
        let read = |stream_id: StreamId, mut stream: PartitionStream| async move {
            (stream.recv().await, stream_id, stream)
        };
        let mut reading = FuturesUnordered::new();
        // The streams that are not being read, until their windows have room.
        let mut parked = BTreeMap::new();
        let outcome = loop {
            let has_free_handler = self.running.len() < self.attempts.options.concurrency;
            let stream_id = tokio::select! {
                biased;
                Some(ended) = self.running.join_next() => match self.on_ended(ended) {
                    Ok(stream_id) => stream_id,
                    Err(error) => break Err(error),
                },
                Some(stream_id) = self.paused.next() => {
                    self.schedule.on_resumed(stream_id);
                    stream_id
                }
                stream = streams.recv() => match stream {
                    Ok(Some(stream)) => {
                        let stream_id = self.schedule.on_stream();
                        parked.insert(stream_id, stream);
                        stream_id
                    }
                    end => break end.map(drop),
                },
                Some((message, stream_id, stream)) = reading.next(), if has_free_handler => {
                    match message {
                        Ok(Some(message)) => {
                            self.admit(stream_id, message);
                            parked.insert(stream_id, stream);
                        }
                        Ok(None) => self.schedule.on_ended(stream_id),
                        Err(error) => {
                            parked.insert(stream_id, stream);
                            break Err(error);
                        }
                    }
                    stream_id
                }
            };
            // Records that are dropped instead of started make room too, in any window.
            let has_dropped = self.start_ready(Message::status);
            let stream_ids =
                if has_dropped { parked.keys().copied().collect() } else { Vec::new() };
            for stream_id in stream_ids.into_iter().chain([stream_id]) {
                if self.schedule.has_room(stream_id)
                    && let Some(stream) = parked.remove(&stream_id)
                {
                    reading.push(read(stream_id, stream));
                }
            }
        };
        // The streams are about to be dropped, which must not count as abandoning them.
        streams.control().stop();
        outcome
    }

    /// An order key outlasts an assignment, so a partition that comes back waits for its old handlers.
    fn admit(&mut self, stream_id: StreamId, message: Message) {
        let order_key = self.attempts.options.order.key(message.topic_partition(), message.key());
        self.schedule.on_record(stream_id, order_key, message.pinned(), message);
    }

    /// Gives true if any record was dropped instead.
    fn start_ready(&mut self, status: fn(&Message) -> MessageStatus) -> bool {
        while self.running.len() < self.attempts.options.concurrency {
            match self.schedule.next_action(status) {
                Some(Action::Start(record_id, message)) => {
                    let attempts = self.attempts.clone();
                    self.running
                        .spawn(async move { (record_id, Self::run(&attempts, message).await) });
                }
                Some(Action::Hold(record_id, message)) => self.hold(record_id, message),
                None => break,
            }
        }
        self.schedule.take_has_dropped()
    }

    async fn run(attempts: &Attempts<H>, mut message: Message) -> Outcome {
        // A task may wait long for its first turn, and a seek or a pause may have returned by then.
        let status = message.status();
        if status.is_void {
            return Outcome::Finished;
        }
        if status.is_held_back {
            return Outcome::HeldBack(message);
        }
        let receipt = message.take_receipt();
        let result = tokio::select! {
            biased;
            () = receipt.released() => return Outcome::Finished,
            result = attempts.run_to_end(Arc::new(message)) => result,
        };
        match result {
            Ok(_) => receipt.ack(),
            Err(error) => return Outcome::Failed(error, receipt),
        }
        Outcome::Finished
    }

    fn hold(&mut self, record_id: RecordId, message: Message) {
        let resumed = message.resumed();
        if self.schedule.on_held(record_id, message) {
            self.paused.push(resumed.map(move |()| record_id.stream_id).boxed());
        }
    }

    fn on_ended(&mut self, ended: Result<Ended, JoinError>) -> Result<StreamId> {
        let lost =
            |error| Error::new(ErrorKind::Application, "a handler's task ended").caused_by(error);
        let (record_id, outcome) = ended.map_err(lost)?;
        match outcome {
            Outcome::Finished => self.schedule.on_finished(record_id),
            Outcome::HeldBack(message) => self.hold(record_id, message),
            Outcome::Failed(error, _receipt) => return Err(error),
        }
        Ok(record_id.stream_id)
    }
}
