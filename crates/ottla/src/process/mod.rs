//! Running many handlers at once over a consumer's records.
//!
//! Records are taken from the partitions' streams only while a handler is free, wait in the
//! [`schedule`], and each go through their [`attempts`] in a task of their own. The consumer's
//! ledger does the rest: no commit passes a record until its task has acknowledged it.

mod attempts;
mod options;
mod schedule;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use attempts::Work;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
pub use options::{Order, ProcessOptions};
use schedule::{Action, Schedule, Source, Ticket};
use tokio::task::{JoinError, JoinSet};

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
    /// run of those. A handler that fails or panics is tried again as `options` say.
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
        let mut pool = Pool {
            schedule: Schedule::new(window, options.window_bytes),
            work: Arc::new(Work { handler, options, runtime: streams.runtime().clone() }),
            running: JoinSet::new(),
            paused: FuturesUnordered::new(),
        };
        let mut outcome = pool.feed_from(&mut streams).await;
        streams.begin_closing();
        loop {
            match outcome {
                Ok(()) => {
                    pool.schedule.on_stopping();
                    pool.start_ready(|message| MessageStatus {
                        is_going: true,
                        ..message.status()
                    });
                }
                Err(_) => pool.schedule.on_halt(),
            }
            let Some(ended) = pool.running.join_next().await else { break };
            outcome = outcome.and(pool.on_ended(ended).map(drop));
        }
        outcome.and(streams.close().await)
    }
}

type Ended = (Ticket, Outcome);

enum Outcome {
    /// The record is processed, or no longer needs to be.
    Finished,
    /// Its partition was paused before its task first ran.
    HeldBack(Message),
    /// It brings its receipt along, so that the stream cannot report it as abandoned first.
    Failed(Error, Receipt),
}

struct Pool<H> {
    work: Arc<Work<H>>,
    schedule: Schedule<Message>,
    running: JoinSet<Ended>,
    /// For each source that has held records, the wait for the end of its pause.
    paused: FuturesUnordered<BoxFuture<'static, Source>>,
}

impl<H, F> Pool<H>
where
    H: Fn(Arc<Message>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    async fn feed_from(&mut self, streams: &mut PartitionStreams) -> Result<()> {
        let read = |source: Source, mut stream: PartitionStream| async move {
            (stream.recv().await, source, stream)
        };
        let (mut reading, mut full) = (FuturesUnordered::new(), BTreeMap::new());
        let outcome = loop {
            let has_free_handler = self.running.len() < self.work.options.concurrency;
            let source = tokio::select! {
                biased;
                Some(ended) = self.running.join_next() => match self.on_ended(ended) {
                    Ok(source) => source,
                    Err(error) => break Err(error),
                },
                Some(source) = self.paused.next() => {
                    self.schedule.on_resumed(source);
                    source
                }
                stream = streams.recv() => match stream {
                    Ok(Some(stream)) => {
                        let source = self.schedule.on_source();
                        full.insert(source, stream);
                        source
                    }
                    end => break end.map(drop),
                },
                Some((message, source, stream)) = reading.next(), if has_free_handler => {
                    match message {
                        Ok(Some(message)) => {
                            self.admit(source, message);
                            full.insert(source, stream);
                        }
                        Ok(None) => self.schedule.on_ended(source),
                        Err(error) => {
                            full.insert(source, stream);
                            break Err(error);
                        }
                    }
                    source
                }
            };
            // Records that are dropped instead of started make room too, in any window.
            let has_dropped = self.start_ready(Message::status);
            let sources = if has_dropped { full.keys().copied().collect() } else { Vec::new() };
            for source in sources.into_iter().chain([source]) {
                if self.schedule.has_room(source) {
                    reading.extend(full.remove(&source).map(|stream| read(source, stream)));
                }
            }
        };
        // The streams are about to be dropped, which must not count as abandoning them.
        streams.control().stop();
        outcome
    }

    /// A lane outlasts an assignment, so a partition that comes back waits for its old handlers.
    fn admit(&mut self, source: Source, message: Message) {
        let lane = match self.work.options.order {
            Order::PerKey => message.key(),
            Order::PerPartition => Some(&[][..]),
            Order::Unordered => None,
        };
        // Keys that collide only wait for one another.
        let hasher = foldhash::quality::FixedState::default();
        let lane = lane.map(|key| hasher.hash_one((message.topic_partition(), key)));
        self.schedule.on_record(source, lane, message.pinned(), message);
    }

    /// Gives true if any record was dropped instead.
    fn start_ready(&mut self, status: fn(&Message) -> MessageStatus) -> bool {
        while self.running.len() < self.work.options.concurrency {
            match self.schedule.next_action(status) {
                Some(Action::Start(ticket, message)) => {
                    let work = self.work.clone();
                    self.running.spawn(async move { (ticket, Self::run(&work, message).await) });
                }
                Some(Action::Hold(ticket, message)) => self.hold(ticket, message),
                None => break,
            }
        }
        self.schedule.take_has_dropped()
    }

    async fn run(work: &Work<H>, mut message: Message) -> Outcome {
        // A task may wait long for its first turn, and a seek or a pause may have returned by then.
        let status = message.status();
        if status.is_void {
            return Outcome::Finished;
        }
        if status.is_held_back {
            return Outcome::HeldBack(message);
        }
        let receipt = message.take_receipt();
        let settled = tokio::select! {
            biased;
            () = receipt.released() => return Outcome::Finished,
            settled = work.settle(Arc::new(message)) => settled,
        };
        match settled {
            Ok(()) => receipt.ack(),
            Err(error) => return Outcome::Failed(error, receipt),
        }
        Outcome::Finished
    }

    fn hold(&mut self, ticket: Ticket, message: Message) {
        let resumed = message.resumed();
        if self.schedule.on_held(ticket, message) {
            self.paused.push(resumed.map(move |()| ticket.source).boxed());
        }
    }

    fn on_ended(&mut self, ended: Result<Ended, JoinError>) -> Result<Source> {
        let lost =
            |error| Error::new(ErrorKind::Application, "a handler's task ended").caused_by(error);
        let (ticket, outcome) = ended.map_err(lost)?;
        match outcome {
            Outcome::Finished => self.schedule.on_finished(ticket),
            Outcome::HeldBack(message) => self.hold(ticket, message),
            Outcome::Failed(error, _receipt) => return Err(error),
        }
        Ok(ticket.source)
    }
}
