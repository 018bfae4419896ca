//! The consumer's task. It passes events between the machines for membership, reconciliation,
//! cursors and commits, and does no heavy work, so heartbeats stay punctual.

mod commits;
mod exchange;
mod fetcher;
mod lookup;
mod member;
mod partitions;
mod subscription;

use std::sync::Arc;
use std::time::{Duration, Instant};

use fetcher::Fetcher;
use member::Member;
use partitions::Partitions;
use subscription::Subscription;

use super::feed::Feed;
use super::inbox::Inbox;
use super::{Interest, Position};
use crate::cluster::{Cluster, Snapshot, Watch};
use crate::error::{Error, ErrorKind, Result};
use crate::group::requests::Profile;
use crate::group::{Assignment, Change, Classic, Reconciler, Step};
use crate::runtime::{now, sleep_until};

/// Leaving only spares the others a session timeout, so it is not worth a long wait.
const LEAVE_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Driver {
    inbox: Arc<Inbox>,
    watch: Watch,
    snapshot: Arc<Snapshot>,
    subscription: Subscription,
    reconciler: Reconciler,
    partitions: Partitions,
    fetcher: Fetcher,
    member: Option<Member>,
    closing: Option<Closing>,
}

struct Closing {
    deadline: Instant,
    released: bool,
    result: Result<()>,
}

impl Driver {
    pub(super) fn new(cluster: Cluster, inbox: Arc<Inbox>, interest: Interest) -> Self {
        let (now, settings, mut watch) = (now(), &inbox.settings, cluster.watch());
        let subscription = Subscription::new(now, interest);
        subscription.topics.iter().for_each(|topic| watch.add(topic));
        let member = settings.group_id.clone().map(|group| {
            let profile = Profile {
                cluster: cluster.clone(),
                group,
                topics: subscription.topics.clone(),
                settings: settings.group.clone(),
            };
            Member::new(now, profile, subscription.is_of_topics(), inbox.clone())
        });
        let mut driver = Self {
            watch,
            snapshot: Arc::default(),
            subscription,
            reconciler: Reconciler::new(settings.group.revoke_timeout()),
            partitions: Partitions::new(inbox.clone(), cluster.runtime().clone()),
            fetcher: Fetcher::new(cluster, inbox.clone()),
            member,
            closing: None,
            inbox,
        };
        // Partitions that were assigned by hand can be steered as soon as the consumer exists.
        driver.on_metadata(now);
        driver.reconcile(now);
        driver
    }

    pub(super) async fn run(mut self) -> Result<()> {
        let inbox = self.inbox.clone();
        loop {
            let (now, room) = (now(), inbox.budget.freed.notified());
            let wake_at = self.advance(now);
            if let Some(result) = self.end(now) {
                return result;
            }
            let member = async {
                match &mut self.member {
                    Some(member) => member.next_answer().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = sleep_until(wake_at) => {}
                answer = member => {
                    if let Some(member) = &mut self.member {
                        member.on_answer(crate::runtime::now(), answer, &mut self.partitions);
                    }
                }
                () = self.watch.changed() => self.on_metadata(crate::runtime::now()),
                Some(reply) = self.fetcher.next_reply() => {
                    let now = crate::runtime::now();
                    let started = self.fetcher.on_reply(now, reply, &mut self.partitions, &self.watch);
                    // After a crash, any other start would be looked up again, and be later.
                    if started && inbox.settings.start != Position::Earliest {
                        self.member.iter_mut().for_each(|member| member.commits.on_wanted(now));
                    }
                }
                () = inbox.wake_driver.notified() => {}
                () = room => {}
            }
        }
    }

    /// Does all that can be done now, and gives the moment at which there is more.
    fn advance(&mut self, now: Instant) -> Option<Instant> {
        self.hear_requests(now);
        let mut wake_at = Vec::new();
        loop {
            self.reconcile(now);
            let Some(member) = &mut self.member else { break };
            wake_at = member.ask(now, &mut self.partitions, &self.snapshot).into_iter().collect();
            if !member.commits.take_revocation_done() {
                break;
            }
            self.reconciler.on_committed(now);
        }
        if !self.inbox.budget.has_room() {
            self.partitions
                .owned
                .values()
                .filter(|owned| !owned.wants_records)
                .for_each(|owned| owned.feed.shed());
        }
        wake_at.extend(self.fetcher.ask(now, &mut self.partitions, &self.snapshot, &self.watch));

        let complete = self.subscription.is_complete(&self.snapshot);
        if !complete {
            self.watch.refresh();
        }
        let settled = complete
            && self.closing.is_none()
            && self.classic().is_none_or(|classic| classic.is_settled());
        self.inbox.set_status(settled, self.trouble());
        wake_at
            .into_iter()
            .chain(self.reconciler.next_deadline())
            .chain(self.closing.as_ref().map(|closing| closing.deadline))
            .min()
    }

    fn hear_requests(&mut self, now: Instant) {
        let requests = self.inbox.take_requests();
        if requests.touched {
            self.partitions.follow_feeds();
        }
        if let Some(member) = &mut self.member {
            requests.commits.into_iter().for_each(|caller| member.commits.on_caller(now, caller));
        }
        if let Some(asked_at) = requests.close.filter(|_| self.closing.is_none()) {
            let timeout = self.inbox.settings.close_timeout;
            self.closing =
                Some(Closing { deadline: asked_at + timeout, released: false, result: Ok(()) });
            self.reconciler.on_hurry(now, timeout / 2);
            match self.classic() {
                Some(classic) => classic.on_close(),
                None => self.reconciler.on_target(Assignment::new()),
            }
        }
    }

    fn on_metadata(&mut self, now: Instant) {
        let before = std::mem::replace(&mut self.snapshot, self.watch.snapshot());
        if let Some(error) = &self.snapshot.trouble
            && error.needs_attention()
            && before.trouble.as_ref().is_none_or(|before| before.kind() != error.kind())
        {
            self.inbox.report(error.clone());
        }
        self.partitions.follow_metadata(&self.snapshot);
        self.subscription
            .on_metadata(now, &self.snapshot)
            .into_iter()
            .for_each(|error| self.inbox.report(error));
        if self.classic().is_none() && self.closing.is_none() {
            // A partition that vanishes is kept, so that its position is if it comes back.
            let mut target = self.subscription.everything(&self.snapshot);
            target.extend(self.partitions.owned.keys().cloned());
            self.reconciler.on_target(target);
        }
    }

    fn reconcile(&mut self, now: Instant) {
        loop {
            if let Some(change) = self.classic().and_then(|classic| classic.next_action(now)) {
                self.on_change(change);
                continue;
            }
            let drained = |leaving: &Assignment| {
                self.partitions.feeds(leaving).iter().all(|feed| feed.is_drained())
            };
            if self.reconciler.draining().is_some_and(drained) {
                self.reconciler.on_drained(now);
            }
            match self.reconciler.next_action(now) {
                Some(step) => self.on_step(now, step),
                None => return,
            }
        }
    }

    fn on_change(&mut self, change: Change) {
        match change {
            Change::Target(target) => self.reconciler.on_target(target),
            Change::Lost(why) => {
                let partitions = self.reconciler.on_lost();
                if !partitions.is_empty() {
                    tracing::warn!(
                        group = self.inbox.settings.group_id.as_deref(),
                        ?partitions,
                        why,
                        "partitions lost"
                    );
                    self.release(&partitions, Some(why));
                }
            }
            Change::Interrupt => self.member.iter().for_each(Member::interrupt),
            Change::Report(error) => {
                let group = self.inbox.settings.group_id.as_deref().unwrap_or_default();
                self.inbox
                    .report(error.context(format_args!("cannot take part in group {group:?}")));
            }
        }
    }

    fn on_step(&mut self, now: Instant, step: Step) {
        let group = self.inbox.settings.group_id.as_deref();
        match step {
            Step::Start(partitions) => {
                tracing::info!(group, ?partitions, "partitions assigned");
                let start = self.inbox.settings.start;
                self.partitions.add(partitions, &self.snapshot, |name| {
                    self.subscription.start_of(name, start)
                });
            }
            Step::Stop(partitions) => {
                tracing::info!(group, ?partitions, "revoking partitions");
                let feeds = self.partitions.feeds(&partitions);
                feeds.iter().for_each(Feed::begin_revoking);
                self.inbox.on_revoking(feeds);
            }
            Step::Commit => match &mut self.member {
                Some(member) => member.commits.on_revocation(now),
                None => self.reconciler.on_committed(now),
            },
            Step::Release(partitions) => {
                tracing::info!(group, ?partitions, "partitions released");
                self.release(&partitions, None);
            }
            Step::Reached(owned) => {
                self.closing.iter_mut().for_each(|closing| closing.released = owned.is_empty());
                self.classic().into_iter().for_each(|classic| classic.on_reconciled(owned.clone()));
            }
        }
    }

    /// Gives partitions up, and records it if that wastes work.
    fn release(&mut self, names: &Assignment, lost: Option<&str>) {
        let cause = lost.map(|why| Error::new(ErrorKind::NotAssigned, why)).or(self.trouble());
        let leaving = || names.iter().filter_map(|name| self.partitions.owned.get(name));
        let wasted = |owned: &partitions::Owned| {
            let message = format!(
                "{} went before its work was committed, so that work will be repeated",
                owned.feed.name
            );
            Error::new(ErrorKind::NotAssigned, message)
                .about(&owned.feed.name)
                .because(cause.clone())
        };
        if let Some(member) = &mut self.member {
            let acknowledged = leaving().find(|owned| owned.has_uncommitted_work()).map(wasted);
            if let Some(error) = acknowledged
                .clone()
                .or_else(|| leaving().find(|owned| owned.feed.has_work_out()).map(wasted))
            {
                tracing::warn!(%error, "work is lost");
                member.commits.on_forfeited(error);
            }
            if let (Some(closing), Some(error)) = (&mut self.closing, acknowledged) {
                closing.result = Err(error);
            }
        }
        self.partitions.remove(names, lost.is_some());
    }

    /// The result of closing, once that is over.
    fn end(&mut self, now: Instant) -> Option<Result<()>> {
        let (left, leaving) = self
            .classic()
            .map_or((None, false), |classic| (Some(classic.has_left()), classic.is_leaving()));
        let closing = self.closing.as_mut()?;
        if leaving && closing.deadline > now + LEAVE_PATIENCE {
            closing.deadline = now + LEAVE_PATIENCE;
            self.inbox.wake_driver.notify_one();
        }
        if !left.unwrap_or(closing.released) && now < closing.deadline {
            return None;
        }
        let rest = self.reconciler.on_lost();
        self.release(&rest, None);
        tracing::info!(
            group = self.inbox.settings.group_id.as_deref(),
            left,
            "the consumer has closed"
        );
        let result = self.closing.take()?.result;
        self.member.iter_mut().for_each(|member| member.commits.on_closed(&result));
        Some(result)
    }

    fn classic(&mut self) -> Option<&mut Classic> {
        self.member.as_mut()?.classic.as_mut()
    }

    /// The likeliest reason for a wait.
    fn trouble(&self) -> Option<Error> {
        let member = self
            .member
            .as_ref()
            .and_then(|member| member.trouble.clone().or(member.commits.trouble.clone()));
        member.or(self.snapshot.trouble.clone()).or(self.partitions.trouble.clone())
    }
}
