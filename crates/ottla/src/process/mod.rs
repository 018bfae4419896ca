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
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
pub use options::{Order, ProcessOptions};
use schedule::{Schedule, Source, Ticket};
use tokio::task::{JoinError, JoinSet};

use crate::consumer::{Consumer, Message, PartitionStream, PartitionStreams, Receipt};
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
        };
        let mut outcome = pool.feed_from(&mut streams).await;
        streams.begin_closing();
        loop {
            match outcome {
                Ok(()) => pool.start_ready(|_| true),
                Err(_) => pool.schedule.on_halt(),
            }
            let Some(ended) = pool.running.join_next().await else { break };
            outcome = outcome.and(pool.on_ended(ended).map(drop));
        }
        outcome.and(streams.close().await)
    }
}

/// A failure brings its receipt along, so that the stream cannot report it as abandoned first.
type Ended = (Ticket, Result<(), (Error, Receipt)>);

struct Pool<H> {
    work: Arc<Work<H>>,
    schedule: Schedule<Message>,
    running: JoinSet<Ended>,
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
            self.start_ready(Message::is_revoked);
            let has_free_handler = self.running.len() < self.work.options.concurrency;
            let source = tokio::select! {
                biased;
                Some(ended) = self.running.join_next() => match self.on_ended(ended) {
                    Ok(source) => source,
                    Err(error) => break Err(error),
                },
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
            if self.schedule.has_room(source) {
                reading.extend(full.remove(&source).map(|stream| read(source, stream)));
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

    fn start_ready(&mut self, is_going: fn(&Message) -> bool) {
        while self.running.len() < self.work.options.concurrency
            && let Some((ticket, mut message)) = self.schedule.next_action(is_going)
        {
            let (work, receipt) = (self.work.clone(), message.take_receipt());
            self.running.spawn(async move {
                let settled = tokio::select! {
                    biased;
                    () = receipt.released() => return (ticket, Ok(())),
                    settled = work.settle(Arc::new(message)) => settled,
                };
                match settled {
                    Ok(()) => receipt.ack(),
                    Err(error) => return (ticket, Err((error, receipt))),
                }
                (ticket, Ok(()))
            });
        }
    }

    fn on_ended(&mut self, ended: Result<Ended, JoinError>) -> Result<Source> {
        let lost =
            |error| Error::new(ErrorKind::Application, "a handler's task ended").caused_by(error);
        let (ticket, result) = ended.map_err(lost)?;
        result.map_err(|(error, _receipt)| error)?;
        self.schedule.on_finished(ticket);
        Ok(ticket.source)
    }
}
