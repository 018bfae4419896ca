//! The one queue through which every commit goes. One is in flight at a time, and it takes its
//! offsets from the ledgers as it leaves, so an older offset can never follow a newer one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::owned::Owned;
use super::partitions::{Partitions, left_out};
use crate::backoff::Backoff;
use crate::cluster::Snapshot;
use crate::consumer::feed::Feed;
use crate::error::{Error, ErrorKind, Refusal, Result};
use crate::group::offsets::{Commit, Offsets, Results};
use crate::types::TopicPartition;

/// An offset that has been sent, with the assignment that it belongs to.
struct Sent {
    feed: Arc<Feed>,
    commit: Commit,
    /// It repeats what is committed, so nothing is lost if it fails.
    is_renewal: bool,
}

/// Those who wait for a commit that had not left when they asked.
#[derive(Default)]
struct Waiters {
    callers: Vec<oneshot::Sender<Result<()>>>,
    revocation: bool,
}

pub(super) struct Commits {
    interval: Option<Duration>,
    due: Option<Instant>,
    /// Offsets have just been read back, and are to be renewed without waiting for a commit.
    renews_now: bool,
    not_before: Option<Instant>,
    backoff: Backoff,
    waiting: Waiters,
    in_flight: Option<(Vec<Sent>, Waiters)>,
    revocation_done: bool,
    /// Why the last commit failed.
    pub(super) trouble: Option<Error>,
}

impl Commits {
    pub(super) fn new(now: Instant, interval: Option<Duration>, backoff: Backoff) -> Self {
        Self {
            interval,
            due: interval.map(|interval| now + interval),
            renews_now: false,
            not_before: None,
            backoff,
            waiting: Waiters::default(),
            in_flight: None,
            revocation_done: false,
            trouble: None,
        }
    }

    pub(super) fn on_wanted(&mut self, now: Instant) {
        self.due = Some(now);
    }

    pub(super) fn on_caller(&mut self, now: Instant, caller: oneshot::Sender<Result<()>>) {
        self.waiting.callers.retain(|caller| !caller.is_closed());
        self.waiting.callers.push(caller);
        self.on_wanted(now);
    }

    pub(super) fn on_revocation(&mut self, now: Instant) {
        self.in_flight.iter_mut().for_each(|(_, waiters)| waiters.revocation = false);
        (self.waiting.revocation, self.revocation_done) = (true, false);
        self.on_wanted(now);
    }

    pub(super) fn on_loaded(&mut self) {
        self.renews_now = true;
    }

    /// Whether the next commit is the last for some partitions.
    pub(super) fn is_for_revocation(&self) -> bool {
        self.waiting.revocation
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Whether the commit that a revocation asked for has just ended.
    pub(super) fn take_revocation_done(&mut self) -> bool {
        std::mem::take(&mut self.revocation_done)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.due
            .filter(|_| self.in_flight.is_none())
            .map(|due| due.max(self.not_before.unwrap_or(due)))
    }

    /// The offsets that are due. If nothing needs committing, the waiters are answered at once.
    pub(super) fn due(
        &mut self,
        now: Instant,
        partitions: &Partitions,
        snapshot: &Snapshot,
    ) -> Option<Offsets> {
        let is_due = self.is_due(now);
        let may_send = self.in_flight.is_none() && self.not_before <= Some(now);
        if !(is_due || (self.renews_now && may_send)) {
            return None;
        }
        // A deleted topic takes no commits, and must not hold up those of the others.
        let exists = |name: &TopicPartition| {
            snapshot.topics.get(name.topic()).is_none_or(|topic| !topic.partitions.is_empty())
        };
        let owned = partitions.owned.iter().filter(|(name, _)| exists(name));
        let select = |which: &dyn Fn(&Owned) -> Option<Commit>| -> Offsets {
            owned.clone().filter_map(|(name, own)| Some((name.clone(), which(own)?))).collect()
        };
        let mut offsets = if is_due { select(&Owned::uncommitted) } else { Offsets::new() };
        if is_due && offsets.is_empty() {
            let waiters = self.begin(now);
            self.finish(waiters, Ok(()));
        }
        offsets.extend(select(&|owned| owned.renewal(now)));
        self.renews_now &= !offsets.is_empty();
        Some(offsets).filter(|offsets| !offsets.is_empty())
    }

    fn is_due(&self, now: Instant) -> bool {
        self.next_deadline().is_some_and(|at| at <= now)
    }

    pub(super) fn on_sent(&mut self, now: Instant, offsets: &Offsets, partitions: &mut Partitions) {
        let sent = offsets.iter().filter_map(|(name, commit)| {
            let owned = partitions.owned.get_mut(name)?;
            owned.on_commit_sent(now);
            let (feed, is_renewal) = (owned.feed.clone(), owned.is_committed(commit));
            Some(Sent { feed, commit: commit.clone(), is_renewal })
        });
        let sent = sent.collect();
        let waiters = if self.is_due(now) { self.begin(now) } else { Waiters::default() };
        (self.in_flight, self.renews_now) = (Some((sent, waiters)), false);
    }

    /// Gives an error for the application, if nobody was waiting to hear it. `is_fence` says which
    /// refusals cost the member its partitions.
    pub(super) fn on_answer(
        &mut self,
        now: Instant,
        answer: &Result<Results<()>>,
        partitions: &mut Partitions,
        is_fence: impl Fn(Refusal) -> bool,
    ) -> Option<Error> {
        let (sent, waiters) = self.in_flight.take()?;
        let (mut passing, mut lasting) = (None, None);
        // Nothing can be saved for a topic that is gone, and to wait could save it into its successor.
        let is_last_call = waiters.revocation && waiters.callers.is_empty();
        for Sent { feed, commit, is_renewal } in sent {
            let result = answer
                .as_ref()
                .map_err(Error::clone)
                .and_then(|results| results.get(&feed.name).copied().ok_or_else(left_out));
            let is_moot =
                is_last_call && matches!(result, Ok(Err(refusal)) if refusal.is_absence());
            let failure = match result {
                Ok(Ok(())) => None,
                Ok(Err(refusal)) => Some((is_fence(refusal), Error::from(refusal))),
                Err(error) => Some((false, error)),
            };
            if let Some(owned) =
                partitions.owned.get_mut(&feed.name).filter(|owned| Arc::ptr_eq(&owned.feed, &feed))
            {
                match failure {
                    None => owned.on_commit_accepted(commit),
                    Some(_) if is_renewal => owned.on_renewal_failed(now),
                    Some(_) => owned.on_commit_failed(),
                }
                if answer.is_err() {
                    owned.commit_unanswered_at = Some(now);
                }
            }
            if let Some((fenced, error)) = failure.filter(|_| !is_moot && !is_renewal) {
                // A store cannot say which of its failures will pass, and this is the last chance.
                let may_pass = is_last_call && error.kind() == ErrorKind::OffsetStore;
                let kind = if fenced || may_pass || error.is_passing() {
                    &mut passing
                } else {
                    &mut lasting
                };
                *kind = Some(error.context("cannot commit").about(&feed.name));
            }
        }
        self.trouble = lasting.clone().or(passing.clone());
        self.not_before =
            self.trouble.as_ref().map(|error| now + self.backoff.after(error.refusal()));
        match (lasting, passing) {
            (Some(error), _) => {
                let unheard = waiters.callers.iter().all(|caller| caller.is_closed());
                self.finish(waiters, Err(error.clone()));
                return unheard.then_some(error);
            }
            (None, Some(error)) => {
                tracing::debug!(%error, "retrying");
                self.waiting.callers.extend(waiters.callers);
                self.waiting.revocation |= waiters.revocation;
                self.on_wanted(now);
            }
            (None, None) => {
                self.backoff.reset();
                self.finish(waiters, Ok(()));
            }
        }
        None
    }

    fn begin(&mut self, now: Instant) -> Waiters {
        self.due = self.interval.map(|interval| now + interval);
        std::mem::take(&mut self.waiting)
    }

    fn finish(&mut self, waiters: Waiters, result: Result<()>) {
        self.revocation_done |= waiters.revocation;
        waiters.callers.into_iter().for_each(|caller| drop(caller.send(result.clone())));
    }

    /// The consumer has ended, and its last commit had this result.
    pub(super) fn on_closed(&mut self, result: &Result<()>) {
        let in_flight = self.in_flight.take().map(|(_, waiters)| waiters);
        for waiters in in_flight.into_iter().chain([std::mem::take(&mut self.waiting)]) {
            self.finish(waiters, result.clone());
        }
    }
}
