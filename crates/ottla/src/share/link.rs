//! The share session with one broker. Fetches and acknowledgements take turns, since both count
//! in the session's epoch. A broker ends a session, and its locks, when the connection closes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_wire::messages::{ApiKey, ShareAcknowledgeRequest, ShareFetchResponse};

use super::lot::unpack;
use super::tray::{Lease, State};
use super::verdicts::{Key, Verdicts};
use super::{Context, requests};
use crate::cluster::{Doubt, Hint, Watch};
use crate::error::{Error, ErrorKind, Refusal, Remedy, Result};
use crate::net::{Connection, SILENCE};
use crate::runtime::{now, sleep_until};
use crate::types::{NodeId, TopicPartition};

/// While the application has records left, its answers gather for so long.
const LINGER: Duration = Duration::from_millis(100);
const OPEN: i32 = 0;
const CLOSE: i32 = -1;
/// More than this is worth a thread of its own.
const HEAVY: usize = 64 << 10;

type Partitions = BTreeMap<Key, TopicPartition>;

enum Task {
    Fetch(Partitions),
    Acknowledge(Verdicts),
    Close(Verdicts),
}

struct Session {
    connection: Connection,
    epoch: i32,
    partitions: Partitions,
}

pub(super) struct Link {
    context: Arc<Context>,
    node: NodeId,
    watch: Watch,
    session: Option<Session>,
}

impl Link {
    pub(super) fn new(context: Arc<Context>, node: NodeId) -> Self {
        Self { watch: context.cluster.watch(), context, node, session: None }
    }

    pub(super) async fn run(mut self) {
        let (mut backoff, mut fetch_at) = (self.context.cluster.runtime().backoff(), None);
        loop {
            match self.next_task(fetch_at).await {
                Task::Fetch(partitions) => match self.fetch(partitions).await {
                    Ok(()) => backoff.reset(),
                    Err(error) => {
                        self.on_failure();
                        self.context.cluster.runtime().stats.on_error(&error);
                        self.context.cluster.runtime().stats.on_retry();
                        fetch_at = Some(now() + backoff.after(error.refusal()));
                        self.context.tray.change(|state| state.on_trouble(error));
                    }
                },
                Task::Acknowledge(verdicts) => self.acknowledge(verdicts, false).await,
                Task::Close(verdicts) => return self.acknowledge(verdicts, true).await,
            }
        }
    }

    async fn next_task(&self, fetch_at: Option<Instant>) -> Task {
        let (tray, node) = (&self.context.tray, self.node);
        let task = |state: &mut State| {
            let now = now();
            let (is_hungry, post) = (state.is_hungry(now), state.posts.get_mut(&node)?);
            let is_urgent = is_hungry || state.is_flushing;
            let is_due = post.unsent_since.is_some_and(|since| is_urgent || now >= since + LINGER);
            if is_due || state.is_closing {
                let verdicts = std::mem::take(&mut post.verdicts);
                (post.unsent_since, post.is_acknowledging) = (None, !verdicts.is_empty());
                return Some(if state.is_closing {
                    Task::Close(verdicts)
                } else {
                    Task::Acknowledge(verdicts)
                });
            }
            let may_fetch = is_hungry && !post.partitions.is_empty() && fetch_at <= Some(now);
            may_fetch.then(|| Task::Fetch(post.partitions.clone()))
        };
        loop {
            let lingered = async {
                let since = tray.until(|state| state.posts.get(&node)?.unsent_since).await;
                sleep_until(Some(since + LINGER)).await;
            };
            let rested = sleep_until(fetch_at.filter(|at| *at > now()));
            tokio::select! {
                biased;
                task = tray.until(task) => return task,
                () = lingered => {}
                () = rested => {}
            }
        }
    }

    async fn fetch(&mut self, partitions: Partitions) -> Result<()> {
        if self.session.as_ref().is_some_and(|session| !session.connection.is_open()) {
            self.end_session(&Error::new(ErrorKind::Connection, "the connection has closed"));
        }
        let mut session = match self.session.take() {
            Some(session) => session,
            None => {
                let gone =
                    || Error::new(ErrorKind::Connection, format!("broker {} is gone", self.node));
                let broker = self.watch.snapshot().broker(self.node).ok_or_else(gone)?;
                let dial = self.context.lane.connect(&broker);
                let connection = self.watchfully(dial).await?;
                // A lock may outlast the idle timeout.
                connection.keep_open();
                Session { connection, epoch: OPEN, partitions: Partitions::new() }
            }
        };
        let before = std::mem::replace(&mut session.partitions, partitions.clone());
        let forgotten = before.into_keys().filter(|key| !partitions.contains_key(key));
        let epoch = session.advance_epoch();
        let reply = requests::fetch(
            &self.context,
            &session.connection,
            epoch,
            partitions.keys().copied(),
            forgotten,
        );
        self.session = Some(session);
        let answer = self.watchfully(reply).await.and_then(|answer| {
            Refusal::check(ApiKey::ShareFetch, answer.error_code)
                .map_err(|refusal| refusal.explained(answer.error_message.as_deref()))?;
            Ok(answer)
        });
        match answer {
            Ok(answer) => self.take_in(answer, partitions).await,
            Err(error) => {
                self.end_session(&error);
                if error.remedy() == Some(Remedy::ResetSession) {
                    return Err(Error::new(ErrorKind::Connection, error.to_string()));
                }
                Err(error)
            }
        }
    }

    /// It fails only if nothing came, so that one troubled partition does not slow the others.
    async fn take_in(&self, mut answer: ShareFetchResponse, mut asked: Partitions) -> Result<()> {
        // An answer may wait behind a fetch, and has to arrive before the lock ends.
        let lock = Duration::from_millis(answer.acquisition_lock_timeout_ms.max(1) as u64);
        let until = now() + lock - (self.context.settings.max_wait + SILENCE).min(lock / 4);
        let (mut packed, mut failure, mut bytes) = (Vec::new(), None, 0);
        for topic in std::mem::take(&mut answer.responses) {
            for data in topic.partitions {
                let key = (topic.topic_id, data.partition_index);
                let Some(name) = asked.remove(&key) else { continue };
                if let Err(refusal) = Refusal::check(ApiKey::ShareFetch, data.error_code) {
                    let leader = (data.current_leader.leader_id, data.current_leader.leader_epoch);
                    let endpoints =
                        answer.node_endpoints.iter().map(|e| (e.node_id.0, &*e.host, e.port));
                    let hint = Hint::read(&name, Some(key.0), leader, endpoints);
                    hint.filter(|_| refusal.remedy() == Remedy::FindLeader && leader.1 > 0)
                        .into_iter()
                        .for_each(|hint| self.watch.hint(hint));
                    let error = refusal.explained(data.error_message.as_deref());
                    failure = Some(error.context(format_args!("cannot read {name}")).about(&name));
                } else if !data.acquired_records.is_empty() {
                    let log = data.records.unwrap_or_default();
                    bytes += log.len();
                    packed.push((key, name, log, data.acquired_records));
                }
            }
        }
        let context = self.context.clone();
        let lots = self.context.cluster.runtime().job(bytes > HEAVY, move || {
            let (codecs, limit) =
                (&context.cluster.runtime().codecs, context.settings.max_decompressed_size);
            let mut room = limit;
            let lots = packed.into_iter().map(|(key, name, log, acquired)| {
                (key, name, unpack(log, acquired, codecs, limit, &mut room))
            });
            lots.collect::<Vec<_>>()
        });
        let (lots, tray, node) = (lots.await?, Arc::downgrade(&self.context.tray), self.node);
        let records: usize = lots.iter().map(|(.., lot)| lot.items.len()).sum();
        self.context.cluster.runtime().stats.count(|counts| {
            counts.records_read += records as u64;
            counts.bytes_read += bytes as u64;
        });
        let is_fruitful = self.context.tray.change(|state| {
            let count = state.lots.len();
            for (key, name, lot) in lots {
                let post = state.posts.entry(node).or_default();
                lot.rest.into_iter().for_each(|run| _ = post.add(now(), key, run));
                let session = post.session;
                if let Some((offset, cause)) = lot.failure {
                    let message = format!(
                        "cannot read {name} at offset {offset}, so those records are released"
                    );
                    let error = Error::new(ErrorKind::CorruptRecords, message).about(&name);
                    failure = Some(error.because(Error::wire(cause)));
                }
                if !lot.items.is_empty() {
                    let lease = Lease {
                        tray: tray.clone(),
                        name,
                        key,
                        node,
                        session,
                        until,
                        since: now(),
                        parts: lot.parts,
                    };
                    state.lots.push_back((Arc::new(lease), lot.items));
                    state.on_fed();
                }
            }
            state.lots.len() > count
        });
        match failure {
            Some(error) if is_fruitful => {
                self.on_failure();
                self.context.tray.change(|state| state.on_trouble(error));
                Ok(())
            }
            failure => failure.map_or(Ok(()), Err),
        }
    }

    /// Answers are never repeated: the records of those that fail are delivered again.
    async fn acknowledge(&mut self, verdicts: Verdicts, is_last: bool) {
        let (mut refused, had_any) = (None, !verdicts.is_empty());
        if let Some(session) = &mut self.session {
            let epoch = if is_last { CLOSE } else { session.advance_epoch() };
            let (request, connection) =
                (requests::acknowledge(&self.context, epoch, verdicts), session.connection.clone());
            let reply = connection.call::<ShareAcknowledgeRequest>(|_| request);
            match self.watchfully(reply).await.and_then(requests::first_refusal) {
                Ok(refusal) => refused = refusal,
                Err(error) => {
                    self.end_session(&error);
                    refused = Some(error);
                }
            }
        }
        self.context.tray.change(|state| {
            state.posts.entry(self.node).or_default().is_acknowledging = false;
            refused.filter(|_| had_any).into_iter().for_each(|error| state.forfeit(error));
        });
    }

    fn end_session(&mut self, cause: &Error) {
        self.session
            .take()
            .iter()
            .for_each(|s| s.connection.hang_up("its share session has ended"));
        self.context.tray.change(|state| {
            state.lots.retain(|(lease, _)| lease.node != self.node);
            let post = state.posts.entry(self.node).or_default();
            (post.session, post.verdicts) = (post.session + 1, Verdicts::default());
            if post.unsent_since.take().is_some() {
                state.forfeit(cause.clone());
            }
        });
    }

    /// While this broker is silent, others are asked whether they have taken over.
    async fn watchfully<T>(&self, step: impl Future<Output = T>) -> T {
        let mut step = std::pin::pin!(step);
        loop {
            let (doubt, check_at) = self.check();
            if let Some(doubt) = doubt {
                self.watch.doubt(doubt, &self.topics());
            }
            tokio::select! {
                biased;
                output = &mut step => return output,
                () = sleep_until(check_at) => {}
                () = self.watch.changed() => {}
            }
        }
    }

    fn on_failure(&self) {
        self.watch.doubt(self.check().0.unwrap_or(Doubt::Failed(self.node)), &self.topics());
    }

    fn check(&self) -> (Option<Doubt>, Option<Instant>) {
        let Some(broker) = self.watch.snapshot().broker(self.node) else { return (None, None) };
        let (doubt, check_at) = self.context.cluster.check(&broker, now());
        (doubt, Some(check_at))
    }

    /// The topics that are read from this broker.
    fn topics(&self) -> Vec<Arc<str>> {
        self.context.tray.change(|state| {
            let partitions =
                state.posts.get(&self.node).into_iter().flat_map(|p| p.partitions.values());
            partitions.map(|name| name.topic.clone()).collect()
        })
    }
}

impl Session {
    /// Gives the epoch for the next request. Epochs wrap from `i32::MAX` to 1.
    fn advance_epoch(&mut self) -> i32 {
        let next = self.epoch.checked_add(1).unwrap_or(1);
        std::mem::replace(&mut self.epoch, next)
    }
}
