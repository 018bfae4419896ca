//! Moving a member from the partitions that it has to those that it should have.
//!
//! ```text
//!  Idle ─Stop─▶ Draining ─drained, or time is up─Commit─▶ Committing ─done, or time is up─Release─▶ Idle
//! ```
//!
//! Partitions are gained at once. They are always given up in this order, so that nothing is
//! delivered after the last commit, and no commit follows the release.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::types::{Assignment, Gather, TopicPartition};

/// However short the wait for unfinished work is, the commit has this long.
const LEAST_FOR_COMMIT: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Start(Assignment),
    /// Stop fetching and delivering these, and tell the application.
    Stop(Assignment),
    /// Commit what has been acknowledged.
    Commit,
    Release(Assignment),
    Reached,
}

#[derive(Debug)]
enum Phase {
    Idle,
    Draining { leaving: Assignment, until: Instant },
    Committing { leaving: Assignment, until: Instant, is_repeat: bool },
}

#[derive(Debug)]
pub(crate) struct Reconciler {
    timeout: Duration,
    target: Option<Assignment>,
    phase: Phase,
}

impl Reconciler {
    /// Draining may take `timeout`, and so may committing.
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, target: None, phase: Phase::Idle }
    }

    pub(crate) fn on_target(&mut self, target: Assignment) {
        self.target = Some(target);
    }

    /// Shortens the wait for unfinished work, now and from now on.
    pub(crate) fn shorten_timeout(&mut self, now: Instant, timeout: Duration) {
        self.timeout = self.timeout.min(timeout);
        if let Phase::Draining { until, .. } = &mut self.phase {
            *until = (now + timeout).min(*until);
        }
    }

    /// The partitions whose unfinished work is awaited.
    pub(crate) fn draining(&self) -> Option<&Assignment> {
        match &self.phase {
            Phase::Draining { leaving, .. } => Some(leaving),
            _ => None,
        }
    }

    pub(crate) fn on_drained(&mut self, now: Instant) {
        if let Phase::Draining { until, .. } = &mut self.phase {
            *until = now;
        }
    }

    /// The commit of `Step::Commit` has ended, well or not. If work on a partition
    /// finished while that was on its way, this says to commit again, but only once.
    pub(crate) fn on_committed(
        &mut self,
        now: Instant,
        is_behind: impl Fn(&TopicPartition) -> bool,
    ) -> bool {
        let Phase::Committing { leaving, until, is_repeat } = &mut self.phase else { return false };
        *is_repeat = !*is_repeat && leaving.iter().any(is_behind);
        if !*is_repeat {
            *until = now;
        }
        *is_repeat
    }

    /// The member is dropping all of its partitions at once.
    pub(crate) fn on_lost(&mut self) {
        self.target = None;
        self.phase = Phase::Idle;
    }

    /// `owned` is the consumer's table of partitions, to which each step is applied before the next.
    pub(crate) fn next_action<T>(
        &mut self,
        now: Instant,
        owned: &BTreeMap<TopicPartition, T>,
    ) -> Option<Step> {
        let wanted = self.target.iter().flatten();
        let gained: Assignment = wanted.filter(|name| !owned.contains_key(name)).cloned().gather();
        if !gained.is_empty() {
            return Some(Step::Start(gained));
        }
        if self.next_deadline().is_some_and(|until| now < until) {
            return None;
        }
        let until = now + self.timeout;
        match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Draining { leaving, .. } => {
                let until = until.max(now + LEAST_FOR_COMMIT);
                self.phase = Phase::Committing { leaving, until, is_repeat: false };
                Some(Step::Commit)
            }
            Phase::Committing { leaving, .. } => Some(Step::Release(leaving)),
            Phase::Idle => {
                let target = self.target.as_ref()?;
                let leaving: Assignment =
                    owned.keys().filter(|name| !target.contains(name)).cloned().gather();
                if !leaving.is_empty() {
                    self.phase = Phase::Draining { leaving: leaving.clone(), until };
                    Some(Step::Stop(leaving))
                } else {
                    self.target = None;
                    Some(Step::Reached)
                }
            }
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Idle => None,
            Phase::Draining { until, .. } | Phase::Committing { until, .. } => Some(until),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    struct Member {
        reconciler: Reconciler,
        owned: BTreeMap<TopicPartition, ()>,
    }

    fn steps(member: &mut Member, now: Instant) -> String {
        let mut steps = Vec::new();
        while let Some(step) = member.reconciler.next_action(now, &member.owned) {
            match &step {
                Step::Start(names) => {
                    member.owned.extend(names.iter().map(|name| (name.clone(), ())))
                }
                Step::Release(names) => member.owned.retain(|name, ()| !names.contains(name)),
                _ => {}
            }
            steps.push(step);
        }
        format!("{steps:?}")
    }

    fn moving(now: Instant) -> Member {
        let mut member = Member { reconciler: Reconciler::new(TIMEOUT), owned: BTreeMap::new() };
        member.reconciler.on_target([("t", 0).into()].into());
        assert_eq!(steps(&mut member, now), "[Start({t-0}), Reached]");
        member.reconciler.on_target([("t", 1).into()].into());
        assert_eq!(steps(&mut member, now), "[Start({t-1}), Stop({t-0})]");
        member
    }

    #[test]
    fn a_partition_is_stopped_drained_committed_and_only_then_released() {
        let now = Instant::now();
        let mut member = moving(now);
        assert!(!member.reconciler.on_committed(now, |_| false));
        assert_eq!(steps(&mut member, now), "[]", "an earlier commit does not count");
        member.reconciler.on_drained(now);
        assert_eq!(steps(&mut member, now), "[Commit]");
        assert!(!member.reconciler.on_committed(now, |_| false));
        assert_eq!(steps(&mut member, now), "[Release({t-0}), Reached]");
    }

    #[test]
    fn work_that_keeps_finishing_gets_one_more_commit() {
        let now = Instant::now();
        let mut member = moving(now);
        member.reconciler.on_drained(now);
        assert_eq!(steps(&mut member, now), "[Commit]");
        assert!(member.reconciler.on_committed(now, |_| true));
        assert_eq!(steps(&mut member, now), "[]");
        assert!(!member.reconciler.on_committed(now, |_| true));
        assert_eq!(steps(&mut member, now), "[Release({t-0}), Reached]");
    }

    #[test]
    fn a_gain_does_not_wait_for_a_revocation() {
        let now = Instant::now();
        let mut member = moving(now);
        member.reconciler.on_target([("t", 1).into(), ("t", 2).into()].into());
        assert_eq!(steps(&mut member, now), "[Start({t-2})]");
    }

    #[test]
    fn neither_wait_lasts_for_ever() {
        let now = Instant::now();
        let mut member = moving(now);
        assert_eq!(steps(&mut member, now + TIMEOUT), "[Commit]");
        assert_eq!(steps(&mut member, now + 2 * TIMEOUT), "[Release({t-0}), Reached]");
    }
}
