//! The loop of `ShareConsumer::process`: receiving while a handler is free, and answering for each record.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{JoinError, JoinSet};

use super::attempts::{Attempts, Ending};
use super::options::ProcessOptions;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::rpc::share_acknowledge::AcknowledgeType;
use crate::runtime::now;
use crate::share::{ShareConsumer, ShareMessage};

/// A fetch takes about as many records as the handlers finish in this time.
const LOOK_AHEAD: Duration = Duration::from_secs(1);
/// Records wait for a handler, and each lock that ran out meanwhile would bring its record nearer to being
/// discarded unseen. So locks are renewed, unless the consumer has a limit of its own, for this long.
const RENEW_FOR: Duration = Duration::from_secs(3600);

impl ShareConsumer {
    /// Runs `handler` on every record, many at once, until an error, and then closes the consumer. It
    /// is [`process_until`](Self::process_until) with nothing to stop it.
    ///
    /// # Errors
    ///
    /// As for that.
    ///
    /// # Cancel safety
    ///
    /// As for that.
    pub async fn process<H, F>(self, options: ProcessOptions, handler: H) -> Result<()>
    where
        H: Fn(Arc<ShareMessage>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.process_until(options, std::future::pending(), handler).await
    }

    /// Runs `handler` on every record, many at once, until `stop` ends or there is an error. It then
    /// gives the running handlers half the close timeout, and closes the consumer.
    ///
    /// A record is acknowledged when its handler returns `Ok` or its dead letter is written, and rejected
    /// if it is skipped. From Kafka 4.2 its lock is renewed until then, for up to an hour or the limit of
    /// [`renew_locks`](crate::ShareConsumerBuilder::renew_locks). An [`Order`](crate::Order) holds only
    /// among the records that this consumer has at one time, and the windows do not apply.
    ///
    /// ```no_run
    /// # async fn example(jobs: ottla::ShareConsumer, shutdown: impl Future<Output = ()>) -> ottla::Result<()> {
    /// # async fn render(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
    /// let options = ottla::ProcessOptions::new(16).skip_failures();
    /// jobs.process_until(options, shutdown, |job| async move { Ok(render(job.value()).await?) }).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::Application`] if a record has failed for the last time and the options name no
    /// other way; if a dead letter cannot be written; and as for [`recv`](Self::recv) and
    /// [`close`](Self::close). Unfinished records are released.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels the handlers, and closes the consumer in the background.
    pub async fn process_until<H, F>(
        mut self,
        options: ProcessOptions,
        stop: impl Future<Output = ()>,
        handler: H,
    ) -> Result<()>
    where
        H: Fn(Arc<ShareMessage>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        options.validate()?;
        self.buffer().renew_by_default(RENEW_FOR);
        let mut handlers = Handlers {
            attempts: Arc::new(Attempts { handler, options, runtime: self.runtime().clone() }),
            running: JoinSet::new(),
            waiting: HashMap::new(),
            waiting_count: 0,
            pace: Pace { since: now(), finished: 0, finished_before: 0 },
        };
        let mut outcome = handlers.read_from(&mut self, stop).await;
        handlers.waiting.clear();
        // Acknowledgements that were lost earlier have been logged, and their records delivered again.
        let _ = self.buffer().take_result();
        let finish = async {
            while let Some(ended) = handlers.running.join_next().await {
                outcome = outcome.clone().and(handlers.on_ended(ended));
            }
        };
        let _ = tokio::time::timeout(self.close_timeout() / 2, finish).await;
        handlers.running.shutdown().await;
        outcome.and(self.close().await)
    }
}

/// A record's order key, and what came of it.
type Ended = (Option<u64>, Result<()>);

struct Handlers<H> {
    attempts: Arc<Attempts<H>>,
    running: JoinSet<Ended>,
    /// For each order key that has a handler running, the records behind that one.
    waiting: HashMap<u64, VecDeque<ShareMessage>>,
    waiting_count: usize,
    pace: Pace,
}

impl<H, F> Handlers<H>
where
    H: Fn(Arc<ShareMessage>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    async fn read_from(
        &mut self,
        consumer: &mut ShareConsumer,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let concurrency = self.attempts.options.concurrency;
        let mut stop = pin!(stop);
        loop {
            // A record that waits here is kept from the other members.
            let free = concurrency.saturating_sub(self.running.len() + self.waiting_count);
            consumer.buffer().limit_fetches(free.max(self.pace.recently_finished(now())).max(1));
            let has_room = self.running.len() < concurrency && self.waiting_count < concurrency;
            tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                Some(ended) = self.running.join_next() => self.on_ended(ended)?,
                message = consumer.recv(), if has_room => self.admit(message?),
            }
        }
    }

    fn admit(&mut self, message: ShareMessage) {
        let key = self.attempts.options.order.key(message.topic_partition(), message.key());
        match key.map(|key| self.waiting.entry(key)) {
            Some(Entry::Occupied(mut behind)) => {
                behind.get_mut().push_back(message);
                self.waiting_count += 1;
                return;
            }
            Some(Entry::Vacant(free)) => drop(free.insert(VecDeque::new())),
            None => {}
        }
        self.start(key, message);
    }

    fn start(&mut self, key: Option<u64>, message: ShareMessage) {
        let attempts = self.attempts.clone();
        self.running.spawn(async move {
            // The handler may keep its message for longer, so the answer cannot wait for the drop.
            let message = Arc::new(message);
            let ending = attempts.run_to_end(message.clone()).await;
            message.answer(match ending {
                Ok(Ending::Done) => AcknowledgeType::Accept,
                Ok(Ending::Skipped) => AcknowledgeType::Reject,
                Err(_) => AcknowledgeType::Release,
            });
            (key, ending.map(drop))
        });
    }

    fn on_ended(&mut self, ended: Result<Ended, JoinError>) -> Result<()> {
        let lost =
            |error| Error::new(ErrorKind::Application, "a handler's task ended").caused_by(error);
        let (key, outcome) = ended.map_err(lost)?;
        outcome?;
        self.pace.finished += 1;
        let Some(key) = key else { return Ok(()) };
        match self.waiting.get_mut(&key).and_then(VecDeque::pop_front) {
            Some(next) => {
                self.waiting_count -= 1;
                self.start(Some(key), next);
            }
            None => drop(self.waiting.remove(&key)),
        }
        Ok(())
    }
}

/// Counts the records that are finished in each `LOOK_AHEAD`.
struct Pace {
    since: Instant,
    finished: usize,
    finished_before: usize,
}

impl Pace {
    fn recently_finished(&mut self, now: Instant) -> usize {
        let periods = (now - self.since).div_duration_f64(LOOK_AHEAD);
        if periods >= 1.0 {
            self.finished_before = (self.finished as f64 / periods) as usize;
            self.finished = 0;
            self.since = now;
        }
        self.finished.max(self.finished_before)
    }
}
