//! The coordinator's side of one group: its offsets, and its members under either protocol.
//!
//! Unlike Kafka, it never converts a group that has members from one protocol to the other.

mod classic;
mod consumer;
mod retention;
mod share;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use classic::{Classic, Identity, Parked};
pub(crate) use consumer::Consumer;
use ottla_wire::{ResponseError, StrBytes};
pub(crate) use share::{Queue, Share};
use tokio::time::Instant;

#[derive(Debug, Clone)]
pub(crate) struct Committed {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: Option<StrBytes>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Classic,
    Consumer,
    Share,
}

#[derive(Debug, Default)]
pub(crate) struct Group {
    pub(crate) coordinator: Option<i32>,
    pub(crate) offsets: BTreeMap<(String, i32), Committed>,
    /// The offsets of open transactions, by producer id.
    pub(crate) pending: BTreeMap<i64, BTreeMap<(String, i32), Committed>>,
    pub(crate) classic: Classic,
    pub(crate) consumer: Consumer,
    pub(crate) share: Share,
    committed_at: BTreeMap<(String, i32), Instant>,
    had_classic_members: bool,
    /// When its last member went, if that was a classic one.
    emptied_at: Option<Instant>,
}

impl Group {
    /// `None` if it does not exist. One that has only offsets counts as classic.
    pub(crate) fn kind(&self) -> Option<Kind> {
        match (self.share.is_in_use(), self.consumer.is_empty()) {
            (true, _) => Some(Kind::Share),
            (_, false) => Some(Kind::Consumer),
            _ => (self.has_consumers() || !self.offsets.is_empty()).then_some(Kind::Classic),
        }
    }

    pub(crate) fn state(&self) -> &'static str {
        if self.consumer.is_empty() && self.share.members.is_empty() {
            self.classic.state()
        } else {
            "Stable"
        }
    }

    /// Removes a member of either consumer protocol.
    pub(crate) fn leave(&mut self, who: Identity<'_>) -> Result<(), ResponseError> {
        let left = if self.consumer.remove(who.0) { Ok(()) } else { self.classic.leave(who) };
        self.note_members();
        left
    }

    pub(crate) fn has_consumers(&self) -> bool {
        !self.consumer.is_empty() || self.classic.members().next().is_some()
    }

    /// `epoch` is a generation under the classic protocol.
    pub(crate) fn admit_commit(
        &mut self,
        who: Identity<'_>,
        epoch: i32,
    ) -> Result<(), ResponseError> {
        if self.consumer.is_empty() {
            self.classic.admit_commit(who, epoch)
        } else {
            self.consumer.admit_commit(who.0, epoch)
        }
    }

    /// Moves the group to another coordinator, which starts every session afresh.
    pub(crate) fn hand_over(&mut self, coordinator: Option<i32>) {
        self.coordinator = coordinator;
        self.classic.hand_over();
        self.consumer.hand_over();
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.classic
            .next_deadline()
            .into_iter()
            .chain(self.consumer.next_deadline())
            .chain(self.share.next_deadline())
            .min()
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.classic.expire(now);
        self.consumer.expire(now);
        self.share.expire(now);
        self.note_members();
    }
}

fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}
