//! Making a change of topics or partitions hold from the moment that `Control` returns.
//!
//! The core carries the change out later, so until then the buffer stands in for it:
//!
//! - A partition that is no longer wanted is *withdrawn*, and delivers nothing more.
//! - A partition that is assigned by hand gets a *pending* queue, which can be sought and paused
//!   before the core adopts it.
//!
//! A withdrawn partition that is wanted again is revoked all the same, and then starts afresh.
//! A member of a group is the exception: its group may never hear of the change, so it reads on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::consumer_buffer::{Announcement, ConsumerBuffer, Notice, Queues, State, closed};
use super::queue::PartitionQueue;
use super::{fill, steer};
use crate::consumer::subscription::Subscription;
use crate::error::Result;
use crate::types::{Assignment, Gather, Position, TopicPartition};

/// Where partitions are to be read from, other than their committed offsets.
type Starts = BTreeMap<TopicPartition, Position>;

pub(crate) fn change_subscription(
    buffer: &Arc<ConsumerBuffer>,
    subscription: Subscription,
) -> Result<()> {
    change(buffer, &Starts::new(), |_| subscription)
}

/// Edits the set of partitions that are assigned by hand, and moves those in `starts`.
pub(crate) fn change_partitions(
    buffer: &Arc<ConsumerBuffer>,
    starts: &Starts,
    edit: impl FnOnce(&mut Assignment),
) -> Result<()> {
    change(buffer, starts, |state| {
        let queues = state.queues.values().chain(state.pending.values());
        let wanted = queues.filter(|queue| !queue.is_withdrawn());
        let mut partitions = wanted.map(|queue| queue.name.clone()).gather();
        edit(&mut partitions);
        Subscription::Partitions(partitions)
    })
}

fn change(
    buffer: &Arc<ConsumerBuffer>,
    starts: &Starts,
    subscription: impl FnOnce(&State) -> Subscription,
) -> Result<()> {
    let mut state = buffer.state.lock();
    if state.task_ended {
        return Err(closed());
    }
    let subscription = subscription(&state);
    // A new queue is made at its start, so that it never delivers from anywhere else. These are older.
    let mut to_move = Vec::new();
    for (name, start) in starts {
        let current = state.queues.get(name).filter(|queue| !queue.is_withdrawn());
        if let Some(queue) = state.pending.get(name).or(current) {
            to_move.push((queue.clone(), *start));
        }
    }
    let current: Vec<_> = state.queues.values().cloned().collect();
    for queue in &current {
        let stays_withdrawn = queue.is_withdrawn() && !buffer.is_member();
        let is_withdrawn = stays_withdrawn || !subscription.includes(&queue.name);
        queue.withdrawn.store(is_withdrawn, Ordering::SeqCst);
    }
    let unwanted = replace_pending(buffer, &mut state, &subscription, starts);
    take_back_caught_up(&mut state);
    state.subscription = Some(subscription);
    state.subscription_is_new = true;
    drop(state);

    buffer.mailbox.wake_task.notify_one();
    for queue in &current {
        apply_withdrawal(queue);
    }
    for (queue, start) in to_move {
        steer::seek(&queue, start);
    }
    for queue in unwanted.values() {
        fill::close(queue);
    }
    Ok(())
}

/// The latest subscription, if the core has not seen it.
pub(crate) fn take_new_subscription(buffer: &ConsumerBuffer) -> Option<Subscription> {
    let mut state = buffer.state.lock();
    if std::mem::take(&mut state.subscription_is_new) { state.subscription.clone() } else { None }
}

/// The queues for partitions that the core is taking on.
pub(crate) fn adopt(buffer: &Arc<ConsumerBuffer>, names: Assignment) -> Vec<Arc<PartitionQueue>> {
    let mut queues = Vec::new();
    let mut state = buffer.state.lock();
    for name in names {
        let pending = state.pending.remove(&name);
        let queue = pending.unwrap_or_else(|| new_queue(buffer, &mut state, &name, None));
        // The assignment may have been made for the topics from before a change.
        let is_wanted = state.subscription.as_ref().is_none_or(|latest| latest.includes(&name));
        queue.withdrawn.store(!is_wanted, Ordering::SeqCst);
        state.queues.insert(name, queue.clone());
        queues.push(queue);
    }
    drop(state);
    for queue in &queues {
        apply_withdrawal(queue);
    }
    queues
}

/// The queue that has delivered from `partition`, which is the one to acknowledge to.
pub(crate) fn current_queue(
    buffer: &ConsumerBuffer,
    partition: &TopicPartition,
) -> Option<Arc<PartitionQueue>> {
    let state = buffer.state.lock();
    state.queues.get(partition).or(state.pending.get(partition)).cloned()
}

/// The queue that will deliver from `partition`, which is the one to seek or to pause.
pub(crate) fn next_queue(
    buffer: &ConsumerBuffer,
    partition: &TopicPartition,
) -> Option<Arc<PartitionQueue>> {
    let state = buffer.state.lock();
    state.pending.get(partition).or(state.queues.get(partition)).cloned()
}

/// The [`next_queue`] of every partition, in order.
pub(crate) fn next_queues(buffer: &ConsumerBuffer) -> Vec<Arc<PartitionQueue>> {
    let state = buffer.state.lock();
    let mut queues: BTreeMap<_, _> = state.queues.iter().gather();
    queues.extend(&state.pending);
    queues.into_values().cloned().collect()
}

fn new_queue(
    buffer: &Arc<ConsumerBuffer>,
    state: &mut State,
    name: &TopicPartition,
    start: Option<Position>,
) -> Arc<PartitionQueue> {
    state.queues_made += 1;
    let start = start.unwrap_or(Position::Committed);
    PartitionQueue::new(name.clone(), state.queues_made, buffer.clone(), start)
}

/// Gives the pending queues that are no longer wanted.
fn replace_pending(
    buffer: &Arc<ConsumerBuffer>,
    state: &mut State,
    subscription: &Subscription,
    starts: &Starts,
) -> Queues {
    let mut before = std::mem::take(&mut state.pending);
    let Subscription::Partitions(names) = subscription else { return before };
    for name in names {
        if state.queues.get(name).is_none_or(|queue| queue.is_withdrawn()) {
            let start = starts.get(name).copied();
            let queue =
                before.remove(name).unwrap_or_else(|| new_queue(buffer, state, name, start));
            state.pending.insert(name.clone(), queue);
        }
    }
    before
}

/// A `CaughtUp` that has not been received would be taken to cover the new partitions.
fn take_back_caught_up(state: &mut State) {
    let count_before = state.notices.len();
    state.notices.retain(|notice| !matches!(notice, Notice::Announcement(Announcement::CaughtUp)));
    if state.notices.len() < count_before {
        state.said_caught_up = false;
    }
    state.is_settled = false;
}

/// Copies the flag that was set under the buffer's lock into the queue's own state.
fn apply_withdrawal(queue: &Arc<PartitionQueue>) {
    queue.change(|state, after| {
        let withdrawn = queue.is_withdrawn();
        if state.withdrawn != withdrawn {
            state.withdrawn = withdrawn;
            // A partition that comes back has no pause, whether or not it was revoked meanwhile.
            state.paused &= withdrawn;
            after.wake_task = true;
            after.wake_waiters = true;
        }
    });
}
