//! The offsets that the application has chosen with `commit_offsets`, until they are committed.
//!
//! Only the newest offset of each partition is kept. So any number of calls share one request, and
//! a retry never sends an older offset after a newer one. A call ends when all of its partitions
//! are committed, with its own offset or a newer one, or when one of them has failed for good.

use std::collections::BTreeMap;

use super::committable;
use super::partitions::Partitions;
use crate::consumer::buffer::Reply;
use crate::error::{Error, ErrorKind, Result};
use crate::rpc::offset_commit::{Commit, Offsets};
use crate::types::{Assignment, Gather, TopicPartition};

#[derive(Default)]
pub(super) struct GivenOffsets {
    offsets: BTreeMap<TopicPartition, GivenOffset>,
    callers: Vec<Caller>,
    latest_call: CallNumber,
}

/// Calls are numbered in their order.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct CallNumber(u64);

struct GivenOffset {
    commit: Commit,
    call: CallNumber,
    /// The assignment during which it was given, if the consumer had the partition then.
    queue_id: Option<u64>,
}

struct Caller {
    call: CallNumber,
    uncommitted: Assignment,
    reply: Reply<()>,
}

impl GivenOffsets {
    pub(super) fn add(&mut self, offsets: Offsets, reply: Reply<()>, partitions: &mut Partitions) {
        self.latest_call.0 += 1;
        let call = self.latest_call;
        self.callers.push(Caller { call, uncommitted: offsets.keys().cloned().gather(), reply });
        for (name, mut commit) in offsets {
            let mut queue_id = None;
            if let Some(partition) = partitions.owned.get_mut(&name) {
                commit = committable::on_given(partition, &commit);
                queue_id = Some(partition.queue.id);
            }
            self.offsets.insert(name, GivenOffset { commit, call, queue_id });
        }
        self.reply_to_finished();
    }

    /// Gives up the offsets that must not be sent any more.
    pub(super) fn review(&mut self, partitions: &mut Partitions) {
        self.callers.retain(|caller| !caller.reply.is_closed());
        let mut taken_away = Vec::new();
        // No revocation limits how late an unassigned partition's offset is sent, so its call's deadline does.
        self.offsets.retain(|name, given| {
            given.queue_id.is_some()
                || self.callers.iter().any(|caller| caller.uncommitted.contains(name))
        });
        for (name, given) in &self.offsets {
            let has_gone = match given.queue_id {
                Some(queue_id) => partitions.still_owned(name, queue_id).is_none(),
                None => partitions.lost.contains_key(name),
            };
            if has_gone {
                taken_away.push(name.clone());
            }
        }
        for name in taken_away {
            let message = format!("{name} was taken away before its offset was committed");
            let error = Error::new(ErrorKind::NotAssigned, message).about(&name);
            self.on_result(&name, self.latest_call, Err(error));
        }
        self.reply_to_finished();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    pub(super) fn has(&self, name: &TopicPartition) -> bool {
        self.offsets.contains_key(name)
    }

    pub(super) fn to_send(&self) -> Offsets {
        self.offsets.iter().map(|(name, given)| (name.clone(), given.commit.clone())).gather()
    }

    /// The call whose offset a commit that leaves now holds for this partition.
    pub(super) fn call_of(&self, name: &TopicPartition) -> Option<CallNumber> {
        Some(self.offsets.get(name)?.call)
    }

    /// The offset that `call` gave for a partition has been committed, or has failed for good. Gives
    /// false if nobody was waiting to hear that.
    pub(super) fn on_result(
        &mut self,
        name: &TopicPartition,
        call: CallNumber,
        result: Result<()>,
    ) -> bool {
        if self.call_of(name).is_some_and(|newest| newest <= call) {
            self.offsets.remove(name);
        }
        let mut is_heard = false;
        let failed = self.callers.extract_if(.., |caller| {
            let is_concerned = caller.call <= call && caller.uncommitted.remove(name);
            is_heard |= is_concerned && !caller.reply.is_closed();
            is_concerned && result.is_err()
        });
        for caller in failed {
            let _ = caller.reply.send(result.clone());
        }
        is_heard
    }

    pub(super) fn reply_to_finished(&mut self) {
        for caller in self.callers.extract_if(.., |caller| caller.uncommitted.is_empty()) {
            // The call may have been cancelled.
            let _ = caller.reply.send(Ok(()));
        }
    }
}
