//! A share group (KIP-932). Every member is assigned every partition of its topics.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::{ResponseError, Uuid};
use tokio::time::Instant;

use crate::log::Log;

/// A broker's default for `group.share.session.timeout.ms`.
const SESSION: Duration = Duration::from_secs(45);
const RELEASE: i8 = 2;
const RENEW: i8 = 4;

#[derive(Debug)]
pub(crate) struct Share {
    pub(crate) starts_at_beginning: bool,
    pub(crate) lock: Duration,
    pub(crate) most_deliveries: i16,
    /// Each member's topics, and when it was last heard.
    pub(crate) members: BTreeMap<String, (Vec<String>, Instant)>,
    pub(crate) queues: BTreeMap<(Uuid, i32), Queue>,
}

#[derive(Debug)]
pub(crate) struct Queue {
    leader_epoch: i32,
    most_deliveries: i16,
    lock: Duration,
    /// The first offset that has never been handed out.
    next: i64,
    /// The unfinished offsets before that.
    open: BTreeMap<i64, Ticket>,
}

#[derive(Debug, Default)]
struct Ticket {
    deliveries: i16,
    holder: Option<(String, Instant)>,
}

impl Default for Share {
    fn default() -> Self {
        let (members, queues) = Default::default();
        Self {
            starts_at_beginning: false,
            lock: Duration::from_secs(30),
            most_deliveries: 5,
            members,
            queues,
        }
    }
}

impl Share {
    pub(crate) fn is_in_use(&self) -> bool {
        !self.members.is_empty() || !self.queues.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.members.values().map(|(_, heard)| *heard + SESSION).min()
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.members.retain(|_, (_, heard)| *heard + SESSION > now);
    }

    /// Locks lapse with time, and with the leader that gave them.
    pub(crate) fn queue(&mut self, key: (Uuid, i32), log: &Log) -> &mut Queue {
        let next = if self.starts_at_beginning { log.start } else { log.end };
        let queue = self.queues.entry(key).or_insert(Queue::starting_at(next));
        queue.most_deliveries = self.most_deliveries;
        queue.lock = self.lock;
        let is_new_leader = std::mem::replace(&mut queue.leader_epoch, log.epoch()) != log.epoch();
        queue.release(|_, until| is_new_leader || until <= Instant::now());
        queue.next = queue.next.max(log.start);
        queue.open.retain(|offset, _| *offset >= log.start);
        queue
    }

    pub(crate) fn release_all(&mut self, member: &str, is_here: impl Fn(&(Uuid, i32)) -> bool) {
        let here = self.queues.iter_mut().filter(|(key, _)| is_here(key));
        here.for_each(|(_, queue)| queue.release(|holder, _| holder == member));
    }
}

impl Queue {
    pub(crate) fn starting_at(next: i64) -> Self {
        Self {
            leader_epoch: -1,
            most_deliveries: 0,
            lock: Duration::ZERO,
            next,
            open: BTreeMap::new(),
        }
    }

    /// The first offset that is not finished.
    pub(crate) fn start(&self) -> i64 {
        self.open.keys().next().copied().unwrap_or(self.next)
    }

    /// How many offsets after that are finished.
    pub(crate) fn finished(&self) -> i64 {
        self.next - self.start() - self.open.len() as i64
    }

    /// The first offset that could be acquired now.
    pub(crate) fn first_free(&self) -> i64 {
        let free = self.open.iter().find(|(_, ticket)| ticket.holder.is_none());
        free.map_or(self.next, |(offset, _)| *offset)
    }

    /// Gives offsets before `end` with their delivery counts, in order.
    pub(crate) fn acquire(
        &mut self,
        member: &str,
        until: Instant,
        end: i64,
        most: usize,
    ) -> Vec<(i64, i16)> {
        let free = self.open.range(..end).filter(|(_, ticket)| ticket.holder.is_none());
        let offsets: Vec<_> =
            free.map(|(offset, _)| *offset).chain(self.next..end).take(most).collect();
        let taken = offsets.into_iter().map(|offset| {
            self.next = self.next.max(offset + 1);
            let ticket = self.open.entry(offset).or_default();
            (ticket.deliveries, ticket.holder) =
                (ticket.deliveries + 1, Some((member.into(), until)));
            (offset, ticket.deliveries)
        });
        taken.collect()
    }

    /// As on a broker, one offset that the member does not hold spoils them all.
    pub(crate) fn acknowledge(
        &mut self,
        member: &str,
        answers: impl Iterator<Item = (i64, i8)> + Clone,
    ) -> Result<(), ResponseError> {
        let holds = |offset| self.open.get(&offset)?.holder.as_ref().filter(|(id, _)| id == member);
        if answers.clone().any(|(offset, _)| holds(offset).is_none()) {
            return Err(ResponseError::InvalidRecordState);
        }
        for (offset, verdict) in answers {
            match self.open.get_mut(&offset) {
                Some(ticket) if verdict == RELEASE => ticket.holder = None,
                Some(ticket) if verdict == RENEW => {
                    ticket.holder = Some((member.into(), Instant::now() + self.lock))
                }
                _ => drop(self.open.remove(&offset)),
            }
        }
        self.release(|_, _| false);
        Ok(())
    }

    fn release(&mut self, is_over: impl Fn(&str, Instant) -> bool) {
        self.open.retain(|_, ticket| {
            ticket.holder.take_if(|(holder, until)| is_over(holder, *until));
            ticket.holder.is_some() || ticket.deliveries < self.most_deliveries
        });
    }
}
