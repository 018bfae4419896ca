//! Moving a member from the partitions that it has to those that it should have.
//!
//! ```text
//!  Idle ─Stop─▶ Draining ─drained, or time is up─Commit─▶ Committing ─done, or time is up─Release─▶ Idle
//! ```
//!
//! Partitions are gained at once. They are always given up in this order, so that nothing is
//! delivered after the last commit, and no commit follows the release.

use std::time::{Duration, Instant};

use super::Assignment;
use crate::types::TopicPartition;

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
    /// The target is reached, and this is what the member owns.
    Reached(Assignment),
}

#[derive(Debug)]
enum Phase {
    Idle,
    Draining { leaving: Assignment, until: Instant },
    Committing { leaving: Assignment, until: Instant, is_repeat: bool },
}

#[derive(Debug)]
pub(crate) struct Reconciler {
    patience: Duration,
    owned: Assignment,
    target: Option<Assignment>,
    phase: Phase,
}

impl Reconciler {
    /// Draining may take `patience`, and so may committing.
    pub(crate) fn new(patience: Duration) -> Self {
        Self { patience, owned: Assignment::new(), target: None, phase: Phase::Idle }
    }

    pub(crate) fn on_target(&mut self, target: Assignment) {
        self.target = Some(target);
    }

    /// Shortens the wait for unfinished work, now and from now on.
    pub(crate) fn on_hurry(&mut self, now: Instant, patience: Duration) {
        self.patience = self.patience.min(patience);
        if let Phase::Draining { until, .. } = &mut self.phase {
            *until = (now + patience).min(*until);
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

    /// The commit that `Step::Commit` asked for has ended, well or not. If work on a partition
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

    /// Forgets everything, and gives what was owned.
    pub(crate) fn on_lost(&mut self) -> Assignment {
        (self.target, self.phase) = (None, Phase::Idle);
        std::mem::take(&mut self.owned)
    }

    pub(crate) fn next_action(&mut self, now: Instant) -> Option<Step> {
        if let Some(target) = &self.target
            && !target.is_subset(&self.owned)
        {
            let gained = target - &self.owned;
            self.owned.extend(gained.iter().cloned());
            return Some(Step::Start(gained));
        }
        if self.next_deadline().is_some_and(|until| now < until) {
            return None;
        }
        let until = now + self.patience;
        match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Draining { leaving, .. } => {
                let until = until.max(now + LEAST_FOR_COMMIT);
                self.phase = Phase::Committing { leaving, until, is_repeat: false };
                Some(Step::Commit)
            }
            Phase::Committing { leaving, .. } => {
                self.owned = &self.owned - &leaving;
                Some(Step::Release(leaving))
            }
            Phase::Idle => {
                let target = self.target.as_ref()?;
                let leaving = &self.owned - target;
                if !leaving.is_empty() {
                    self.phase = Phase::Draining { leaving: leaving.clone(), until };
                    Some(Step::Stop(leaving))
                } else {
                    self.target.take().map(Step::Reached)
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

    const PATIENCE: Duration = Duration::from_secs(60);

    fn steps(reconciler: &mut Reconciler, now: Instant) -> String {
        format!("{:?}", std::iter::from_fn(|| reconciler.next_action(now)).collect::<Vec<_>>())
    }

    fn moving(now: Instant) -> Reconciler {
        let mut reconciler = Reconciler::new(PATIENCE);
        reconciler.on_target([("t", 0).into()].into());
        assert_eq!(steps(&mut reconciler, now), "[Start({t-0}), Reached({t-0})]");
        reconciler.on_target([("t", 1).into()].into());
        assert_eq!(steps(&mut reconciler, now), "[Start({t-1}), Stop({t-0})]");
        reconciler
    }

    #[test]
    fn a_partition_is_stopped_drained_committed_and_only_then_released() {
        let now = Instant::now();
        let mut reconciler = moving(now);
        assert!(!reconciler.on_committed(now, |_| false));
        assert_eq!(steps(&mut reconciler, now), "[]", "an earlier commit does not count");
        reconciler.on_drained(now);
        assert_eq!(steps(&mut reconciler, now), "[Commit]");
        assert!(!reconciler.on_committed(now, |_| false));
        assert_eq!(steps(&mut reconciler, now), "[Release({t-0}), Reached({t-1})]");
    }

    #[test]
    fn work_that_keeps_finishing_gets_one_more_commit() {
        let now = Instant::now();
        let mut reconciler = moving(now);
        reconciler.on_drained(now);
        assert_eq!(steps(&mut reconciler, now), "[Commit]");
        assert!(reconciler.on_committed(now, |_| true));
        assert_eq!(steps(&mut reconciler, now), "[]");
        assert!(!reconciler.on_committed(now, |_| true));
        assert_eq!(steps(&mut reconciler, now), "[Release({t-0}), Reached({t-1})]");
    }

    #[test]
    fn a_gain_does_not_wait_for_a_revocation() {
        let now = Instant::now();
        let mut reconciler = moving(now);
        reconciler.on_target([("t", 1).into(), ("t", 2).into()].into());
        assert_eq!(steps(&mut reconciler, now), "[Start({t-2})]");
    }

    #[test]
    fn neither_wait_lasts_for_ever() {
        let now = Instant::now();
        let mut reconciler = moving(now);
        assert_eq!(steps(&mut reconciler, now + PATIENCE), "[Commit]");
        assert_eq!(steps(&mut reconciler, now + 2 * PATIENCE), "[Release({t-0}), Reached({t-1})]");
    }
}
