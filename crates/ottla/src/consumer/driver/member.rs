//! Everything that goes to the coordinator: membership, commits and reading them back. They share
//! one connection and take turns on it.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::commits::{Commits, Offsets};
use super::partitions::{Partitions, left_out};
use crate::backoff::Backoff;
use crate::cluster::{Coordinator, Line, Snapshot};
use crate::consumer::cursor::{self, Question};
use crate::consumer::inbox::Inbox;
use crate::error::{Error, Refusal, Remedy, Result};
use crate::group::offsets::{self, Results};
use crate::group::requests::{Basis, Profile};
use crate::group::{self, Assignment, Classic, Outcome};
use crate::runtime::finish;
use crate::types::Bookmark;

pub(super) struct Member {
    /// `None` for a consumer that only keeps its offsets in the group.
    pub(super) classic: Option<Classic>,
    pub(super) commits: Commits,
    /// Why the coordinator could not be reached or used.
    pub(super) trouble: Option<Error>,
    /// What the plan rests on, if this member made it.
    basis: Option<Basis>,
    profile: Arc<Profile>,
    inbox: Arc<Inbox>,
    coordinator: Coordinator,
    line: Option<Line>,
    call: Option<BoxFuture<'static, Answer>>,
    reconnect_at: Option<Instant>,
    backoff: Backoff,
    last_was_commit: bool,
}

pub(super) enum Answer {
    Connected(Result<Line>),
    Membership(group::Token, Outcome, Option<Basis>),
    Committed(Result<Results<()>>),
    Offsets(cursor::Token, Result<Results<Option<Bookmark>>>),
}

impl Member {
    pub(super) fn new(now: Instant, profile: Profile, joins: bool, inbox: Arc<Inbox>) -> Self {
        let runtime = profile.cluster.runtime();
        Self {
            classic: joins.then(|| Classic::new(&profile.settings, runtime.backoff())),
            commits: Commits::new(now, inbox.settings.commit_interval, runtime.backoff()),
            trouble: None,
            basis: None,
            inbox,
            coordinator: Coordinator::new(&profile.cluster, profile.group.clone()),
            line: None,
            call: None,
            reconnect_at: None,
            backoff: runtime.backoff(),
            last_was_commit: false,
            profile: Arc::new(profile),
        }
    }

    /// Starts the next call if the line is free, and gives the moment at which to look again.
    pub(super) fn ask(
        &mut self,
        now: Instant,
        partitions: &mut Partitions,
        snapshot: &Snapshot,
    ) -> Option<Instant> {
        let due = self.commits.due(now, partitions, snapshot);
        if self.call.is_none() {
            self.line.take_if(|line| !line.connection().is_open());
            let unpositioned = partitions
                .owned
                .iter()
                .filter(|(_, owned)| owned.cursor.next_action(now) == Some(Question::Committed));
            let unpositioned: Assignment = unpositioned.map(|(name, _)| name.clone()).collect();
            if let Some(line) = self.line.clone() {
                self.call = self.next_call(now, line, due, unpositioned, partitions);
            } else if self.reconnect_at <= Some(now)
                && (self.classic.is_some() || due.is_some() || !unpositioned.is_empty())
            {
                self.call = Some(self.coordinator.clone().connect().map(Answer::Connected).boxed());
            }
        }
        let free = self.call.is_none() && self.line.is_some();
        let membership = self.classic.as_ref().and_then(|classic| classic.next_deadline(free));
        [self.commits.next_deadline(), self.reconnect_at]
            .into_iter()
            .flatten()
            .filter(|at| *at > now)
            .chain(membership)
            .min()
    }

    /// A commit goes before a join, but two in a row do not go before a heartbeat.
    fn next_call(
        &mut self,
        now: Instant,
        line: Line,
        due: Option<Offsets>,
        unpositioned: Assignment,
        partitions: &mut Partitions,
    ) -> Option<BoxFuture<'static, Answer>> {
        let (profile, after_commit) =
            (self.profile.clone(), std::mem::take(&mut self.last_was_commit));
        let generation = self.classic.as_ref().map(|classic| classic.generation().cloned());
        let due = due.filter(|_| generation != Some(None));
        if due.is_none() || after_commit {
            if let Some((token, request)) =
                self.classic.as_mut().and_then(|classic| classic.next_request(now))
            {
                return Some(Box::pin(async move {
                    let (outcome, basis) = profile.carry_out(&line, request).await;
                    Answer::Membership(token, outcome, basis)
                }));
            }
            if !unpositioned.is_empty() {
                let token = partitions.ask(&unpositioned, now);
                return Some(Box::pin(async move {
                    Answer::Offsets(
                        token,
                        offsets::fetch(&line, &profile.group, &unpositioned).await,
                    )
                }));
            }
        }
        let (due, generation) = (due?, generation.flatten());
        self.commits.on_sent(now, &due, partitions);
        self.last_was_commit = true;
        Some(Box::pin(async move {
            Answer::Committed(
                offsets::commit(&line, &profile.group, generation.as_ref(), &due).await,
            )
        }))
    }

    /// Ends with `None` when the topics behind this member's plan may have changed. It is
    /// cancel-safe.
    pub(super) async fn next_answer(&mut self) -> Option<Answer> {
        let news = async {
            match &self.basis {
                Some(basis) => basis.watch.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            answer = finish(&mut self.call) => Some(answer),
            () = news => None,
        }
    }

    pub(super) fn on_answer(
        &mut self,
        now: Instant,
        answer: Option<Answer>,
        partitions: &mut Partitions,
    ) {
        match answer {
            Some(Answer::Connected(Ok(line))) => {
                tracing::info!(group = &*self.profile.group, coordinator = %line.broker(), "found the coordinator");
                self.line = Some(line);
            }
            Some(Answer::Connected(Err(error))) => {
                let error = error.context(format_args!(
                    "cannot reach the coordinator of group {:?}",
                    self.profile.group
                ));
                if !error.is_passing() {
                    self.inbox.report(error.clone());
                }
                self.lose_line(now, error);
            }
            Some(Answer::Membership(token, outcome, basis)) => {
                self.on_membership(now, token, outcome, basis)
            }
            Some(Answer::Committed(answer)) => self.on_committed(now, &answer, partitions),
            Some(Answer::Offsets(token, answer)) => {
                self.judge_line(now, verdict(&answer));
                partitions.answer(now, token, |owned| {
                    let found = answer
                        .as_ref()
                        .map_err(Error::clone)?
                        .get(&owned.feed.name)
                        .ok_or_else(left_out)?;
                    owned.on_committed((*found)?);
                    Ok(())
                });
            }
            None => {}
        }
        if let Some(classic) = self.classic.as_mut().filter(|classic| classic.is_settled())
            && self.basis.take_if(|basis| basis.is_outdated()).is_some()
        {
            tracing::info!(
                group = &*self.profile.group,
                "a topic's partitions have changed, so the group must rebalance"
            );
            classic.on_rejoin_needed();
        }
    }

    fn on_membership(
        &mut self,
        now: Instant,
        token: group::Token,
        outcome: Outcome,
        basis: Option<Basis>,
    ) {
        let group = &*self.profile.group;
        match &outcome {
            Outcome::Joined(generation, members) => {
                let (member, strategy, leader) =
                    (&generation.member_id, generation.strategy.name(), members.is_some());
                tracing::info!(
                    group,
                    generation = generation.number,
                    member,
                    strategy,
                    leader,
                    "joined the group"
                );
                self.basis.take_if(|_| !leader);
            }
            Outcome::Planned(_) => self.basis = basis,
            Outcome::Refused(refusal) => {
                tracing::debug!(group, %refusal, "the coordinator refused")
            }
            _ => {}
        }
        self.judge_line(
            now,
            match &outcome {
                Outcome::Refused(refusal) => Ok(Some(*refusal)),
                Outcome::Failed(error) => Err(error.clone()),
                _ => Ok(None),
            },
        );
        self.classic.iter_mut().for_each(|classic| classic.on_outcome(now, token, outcome.clone()));
    }

    fn on_committed(
        &mut self,
        now: Instant,
        answer: &Result<Results<()>>,
        partitions: &mut Partitions,
    ) {
        let (verdict, is_member) = (verdict(answer), self.classic.is_some());
        if let (Some(classic), Ok(Some(refusal))) = (&mut self.classic, &verdict) {
            classic.on_commit_refused(*refusal);
        }
        self.judge_line(now, verdict);
        let is_fence = |refusal: Refusal| {
            is_member
                && matches!(refusal.remedy(), Remedy::ForgetGeneration | Remedy::ForgetMemberId)
        };
        if let Some(error) = self.commits.on_answer(now, answer, partitions, is_fence) {
            self.inbox.report(error);
        }
    }

    /// Keeps the line, or drops it if the answer shows that it leads nowhere.
    fn judge_line(&mut self, now: Instant, verdict: Result<Option<Refusal>>) {
        match verdict {
            Err(error) => self.lose_line(now, error),
            Ok(Some(refusal)) if refusal.remedy() == Remedy::FindCoordinator => {
                self.lose_line(now, refusal.into())
            }
            Ok(refusal) => {
                self.trouble = refusal.map(Error::from);
                self.backoff.reset();
            }
        }
    }

    fn lose_line(&mut self, now: Instant, error: Error) {
        if let Some(line) = self.line.take() {
            tracing::info!(group = &*self.profile.group, coordinator = %line.broker(), %error, "lost the coordinator");
            line.distrust();
        }
        self.reconnect_at = Some(now + self.backoff.next());
        self.trouble = Some(error);
    }

    /// Makes the call in flight fail at once.
    pub(super) fn interrupt(&self) {
        if let (Some(line), Some(_)) = (&self.line, &self.call) {
            line.connection().hang_up("its answer is no longer wanted");
        }
    }
}

/// The first refusal in an answer for many partitions.
fn verdict<T>(answer: &Result<Results<T>>) -> Result<Option<Refusal>> {
    answer
        .as_ref()
        .map_err(Error::clone)
        .map(|results| results.values().find_map(|result| result.as_ref().err().copied()))
}
