//! Where a transactional producer stands with its coordinator.
//!
//! ```text
//!  needs an epoch ──initialised──▶ idle ──begin──▶ open ──a failure──▶ doomed
//!        ▲                          ▲               │ commit, abort      │ abort
//!        └─── the epoch is spent ───┴───────────────┴────────────────────┘
//! ```
//!
//! Under KIP-890 every ending brings a new epoch. Under the older protocol an epoch serves many
//! transactions, so it is *spent* once a request under it may still be on its way, or a partition's
//! sequence has a gap.

use std::collections::BTreeSet;
use std::time::Instant;

use crate::error::Error;
use crate::producer::partition::Identity;
use crate::types::TopicPartition;

#[derive(Debug, Default)]
pub(super) struct Standing {
    pub(super) identity: Option<Identity>,
    /// Whether it speaks the protocol of KIP-890, part 2.
    pub(super) is_v2: bool,
    /// Why the producer has ended.
    pub(super) fate: Option<Error>,
    unanswered: u32,
    has_gap: bool,
    open: Option<Open>,
}

#[derive(Debug, Default)]
struct Open {
    /// The partitions that may be written to, and those that wait for that.
    enrolled: BTreeSet<TopicPartition>,
    wanted: BTreeSet<TopicPartition>,
    /// When a request could first have opened it on the coordinator.
    known_since: Option<Instant>,
    doom: Option<Error>,
}

impl Standing {
    pub(super) fn needs_epoch(&self) -> bool {
        self.identity.is_none() || self.has_gap || self.unanswered > 0
    }

    pub(super) fn on_epoch(&mut self, identity: Identity) {
        (self.identity, self.unanswered, self.has_gap) = (Some(identity), 0, false);
    }

    pub(super) fn on_begin(&mut self) {
        self.open = Some(Open::default());
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn is_known(&self) -> bool {
        self.known_since().is_some()
    }

    pub(super) fn known_since(&self) -> Option<Instant> {
        self.open.as_ref()?.known_since
    }

    /// Why the open transaction cannot commit.
    pub(super) fn doom(&self) -> Option<&Error> {
        self.open.as_ref()?.doom.as_ref()
    }

    /// Only the first cause is kept. Gives true if this is it.
    pub(super) fn on_failure(&mut self, cause: &Error) -> bool {
        let open = self.open.as_mut().filter(|open| open.doom.is_none());
        open.map(|open| open.doom = Some(cause.clone())).is_some()
    }

    /// Gives false for a gap under an earlier epoch, which no longer matters.
    pub(super) fn on_gap(&mut self, under: Identity) -> bool {
        let is_current = self.identity == Some(under);
        self.has_gap |= is_current;
        is_current
    }

    /// The identity under which `partition` may be written to now, if it may.
    pub(super) fn admit(&mut self, now: Instant, partition: &TopicPartition) -> Option<Identity> {
        let open = self.open.as_mut().filter(|open| open.doom.is_none())?;
        if self.is_v2 {
            open.known_since.get_or_insert(now);
        } else if !open.enrolled.contains(partition) {
            open.wanted.insert(partition.clone());
            return None;
        }
        self.identity
    }

    pub(super) fn wanted(&self) -> Option<&BTreeSet<TopicPartition>> {
        let open = self.open.as_ref().filter(|open| open.doom.is_none())?;
        (!open.wanted.is_empty()).then_some(&open.wanted)
    }

    pub(super) fn on_enrolled(&mut self, partitions: &BTreeSet<TopicPartition>) {
        if let Some(open) = &mut self.open {
            open.wanted = &open.wanted - partitions;
            open.enrolled.extend(partitions.iter().cloned());
        }
    }

    /// A request of the open transaction is about to leave. It counts as lost until its answer.
    pub(super) fn on_asked(&mut self, now: Instant) {
        self.open.iter_mut().for_each(|open| _ = open.known_since.get_or_insert(now));
        self.unanswered += 1;
    }

    pub(super) fn on_answered(&mut self) {
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    /// `next` is what an answer under KIP-890 brings.
    pub(super) fn on_ended(&mut self, next: Option<Identity>) {
        let was_known = self.open.take().is_some_and(|open| open.known_since.is_some());
        match next {
            Some(next) => self.on_epoch(next),
            None => self.has_gap |= self.is_v2 && was_known,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Identity = Identity { id: 7, epoch: 0 };

    fn begun(is_v2: bool) -> (Standing, TopicPartition) {
        let mut standing = Standing { is_v2, ..Standing::default() };
        standing.on_epoch(FIRST);
        standing.on_begin();
        (standing, TopicPartition::new("t", 0))
    }

    #[test]
    fn under_the_older_protocol_a_partition_is_enrolled_for_each_transaction() {
        let (mut standing, partition) = begun(false);
        assert_eq!(
            (standing.admit(Instant::now(), &partition), standing.is_known()),
            (None, false)
        );
        standing.on_enrolled(&standing.wanted().unwrap().clone());
        assert_eq!(
            (standing.admit(Instant::now(), &partition), standing.wanted()),
            (Some(FIRST), None)
        );
        standing.on_ended(None);
        standing.on_begin();
        assert_eq!(
            (standing.admit(Instant::now(), &partition), standing.needs_epoch()),
            (None, false)
        );
    }

    #[test]
    fn a_lost_request_spends_the_epoch_even_if_its_retry_is_answered() {
        let (mut standing, _) = begun(false);
        standing.on_asked(Instant::now());
        standing.on_asked(Instant::now());
        standing.on_answered();
        standing.on_ended(None);
        assert!(standing.needs_epoch());
    }

    #[test]
    fn nothing_is_written_after_a_failure_and_an_old_gap_is_forgotten() {
        let (mut standing, partition) = begun(true);
        assert_eq!(
            (standing.admit(Instant::now(), &partition), standing.is_known()),
            (Some(FIRST), true)
        );
        assert!(standing.on_failure(&Error::invalid("no")) && standing.on_gap(FIRST));
        assert_eq!(standing.admit(Instant::now(), &partition), None);
        standing.on_ended(Some(Identity { epoch: 1, ..FIRST }));
        assert!(!standing.on_gap(FIRST) && !standing.needs_epoch());
    }
}
