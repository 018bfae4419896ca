//! The records that a share consumer has acquired, on their way to the application and back.
//!
//! Records are fetched only while a receive waits. Anything taken sooner would be kept from the
//! other members, and would use up its lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::locks::{Lock, LockId};
use super::pending_acks::PendingAcks;
use super::unpack::AcquiredRecord;
use crate::cluster::{Health, HealthSource, MemberState, WaitingRecord};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::DecodedBatch;
use crate::rpc::share_acknowledge::{AcknowledgeType, AcknowledgementBatch};
use crate::rpc::share_fetch::TopicIdPartition;
use crate::runtime::now;
use crate::types::{NodeId, TopicPartition};

/// An application that does not receive is told of at most this many different errors.
const MAX_ERRORS: usize = 16;
/// For so long a receive that was cancelled still counts as waiting, so that a caller who polls with
/// a short timeout is served too.
const DEMAND_LASTS: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct ShareBuffer {
    state: Mutex<SharedState>,
    wake_handle: Notify,
    pub(crate) wake_task: Notify,
}

#[derive(Default)]
pub(crate) struct SharedState {
    /// The records that have not been received, in the order of their arrival.
    pub(crate) acquired: VecDeque<(Arc<Acquisition>, VecDeque<AcquiredRecord>)>,
    pub(crate) acks: BTreeMap<NodeId, PendingAcks>,
    /// Whether a receive has found nothing, and is still waiting.
    is_waiting: bool,
    /// Whether a receive has given a lock a renewal that the task has yet to schedule.
    has_new_renewal: bool,
    /// When a waiting receive was last cancelled.
    cancelled_at: Option<Instant>,
    /// A limit on the records in a fetch, beside that of the settings.
    pub(crate) fetch_limit: Option<usize>,
    /// For how long locks are renewed where the broker can, if the settings do not say.
    pub(crate) default_renew_for: Option<Duration>,
    pub(crate) is_flushing: bool,
    pub(crate) is_closing: bool,
    has_ended: bool,
    /// Why some acknowledgements did not count, since the application last asked.
    lost_acks: Option<Error>,
    errors: VecDeque<Error>,
    pub(crate) status: Status,
}

/// What the core last knew, for the consumer's health.
#[derive(Default)]
pub(crate) struct Status {
    pub(crate) last_error: Option<Error>,
    pub(crate) is_member: bool,
    pub(crate) leaderless: Vec<TopicPartition>,
}

/// The records that one response has locked in one partition.
pub(crate) struct Acquisition {
    pub(crate) buffer: Weak<ShareBuffer>,
    pub(crate) name: TopicPartition,
    pub(crate) id: TopicIdPartition,
    pub(crate) node: NodeId,
    pub(crate) session: u64,
    /// An acknowledgement that is given later might not reach the broker within the lock.
    pub(crate) acknowledge_until: Instant,
    /// Records that have not been received by then are left for the broker to deliver again.
    pub(crate) deliver_until: Instant,
    pub(crate) arrived_at: Instant,
    /// For how long the lock on each record is renewed unasked.
    pub(crate) renew_for: Option<Duration>,
    pub(crate) decoded_batches: Vec<DecodedBatch>,
}

impl Acquisition {
    fn lock_id(&self, offset: i64) -> LockId {
        LockId { partition: self.id, offset, arrived_at: self.arrived_at }
    }

    fn lock_ended(&self, offset: i64) -> Error {
        let message = format!("the lock on offset {offset} of {} had ended", self.name);
        Error::new(ErrorKind::NotAssigned, message).about(&self.name)
    }

    /// Has the lock renewed now, and waits until it is, or has ended.
    pub(crate) async fn renew(&self, offset: i64, is_answered: &AtomicBool) -> Result<()> {
        let buffer = self.buffer.upgrade().ok_or_else(|| self.lock_ended(offset))?;
        let asked_at = now();
        let acknowledge_until = {
            let mut state = buffer.state.lock();
            // An answer sets its flag before it takes this mutex, so none can be missed.
            let is_held = |acks: &&mut PendingAcks| {
                acks.session == self.session && !is_answered.load(Ordering::Relaxed)
            };
            let acks = state.acks.get_mut(&self.node).filter(is_held);
            let locks = &mut acks.ok_or_else(|| self.lock_ended(offset))?.locks;
            let lock = locks
                .entry(self.lock_id(offset))
                .or_insert_with(|| Lock::new(self.acknowledge_until));
            lock.renew_at = Some(asked_at);
            lock.error = None;
            lock.acknowledge_until
        };
        buffer.wake_task.notify_one();
        let renewed = buffer.until(|state| {
            let acks = state.acks.get(&self.node).filter(|_| !state.has_ended);
            match acks.and_then(|acks| acks.locks.get(&self.lock_id(offset))) {
                Some(lock) if lock.renewed_at >= Some(asked_at) => Some(Ok(())),
                Some(lock) => lock.error.clone().map(Err),
                None => Some(Err(self.lock_ended(offset))),
            }
        });
        let outcome = tokio::time::timeout_at(acknowledge_until.into(), renewed).await;
        outcome.unwrap_or_else(|_| Err(self.lock_ended(offset)))
    }

    pub(crate) fn acknowledge(&self, offset: i64, kind: AcknowledgeType) {
        let Some(buffer) = self.buffer.upgrade() else { return };
        let now = now();
        let mut state = buffer.state.lock();
        // One offset whose lock has ended would make the broker refuse all the others of its request.
        if let Some(acks) = state.acks.get_mut(&self.node)
            && acks.session == self.session
            && let renewed = acks.locks.remove(&self.lock_id(offset))
            && now < renewed.map_or(self.acknowledge_until, |lock| lock.acknowledge_until)
        {
            let is_first = acks.unsent_since.is_none();
            acks.add(
                now,
                self.id,
                AcknowledgementBatch { first_offset: offset, last_offset: offset, kind },
            );
            drop(state);
            if is_first {
                buffer.wake_task.notify_one();
            }
        } else if kind != AcknowledgeType::Release && state.lost_acks.is_none() {
            state.on_acks_lost(self.lock_ended(offset));
        }
    }
}

impl SharedState {
    pub(crate) fn wants_records(&self, now: Instant) -> bool {
        self.is_waiting || self.cancelled_at.is_some_and(|at| now < at + DEMAND_LASTS)
    }

    /// Records that wait to be received are renewed too, or each lock that ran out would count as a delivery.
    pub(crate) fn on_acquired(
        &mut self,
        now: Instant,
        acquisition: Acquisition,
        records: VecDeque<AcquiredRecord>,
    ) {
        if let Some(limit) = acquisition.renew_for {
            let locks = &mut self.acks.entry(acquisition.node).or_default().locks;
            for record in &records {
                let mut lock = Lock::new(acquisition.acknowledge_until);
                lock.keep(now, limit);
                locks.insert(
                    acquisition.lock_id(record.view(&acquisition.decoded_batches).offset()),
                    lock,
                );
            }
        }
        self.acquired.push_back((Arc::new(acquisition), records));
        self.clear_demand();
    }

    /// No more is fetched until a receive next finds nothing.
    pub(crate) fn clear_demand(&mut self) {
        self.is_waiting = false;
        self.cancelled_at = None;
    }

    /// Makes the next flush or close fail.
    pub(crate) fn on_acks_lost(&mut self, cause: Error) {
        let error = cause.context("some answers did not count, so their records may come again");
        tracing::warn!(%error, "records will be delivered again");
        self.lost_acks = Some(error);
    }

    /// Makes a receive return `error`, unless one that reads the same is waiting already.
    pub(crate) fn report(&mut self, error: Error) {
        let text = error.to_string();
        if self.errors.len() < MAX_ERRORS
            && !self.errors.iter().any(|waiting| waiting.to_string() == text)
        {
            tracing::warn!(%error, "the share consumer needs attention");
            self.errors.push_back(error);
        }
    }

    /// Whether the brokers have every acknowledgement that can still count.
    pub(crate) fn is_settled(&self) -> bool {
        self.acks.values().all(PendingAcks::is_settled)
    }

    /// What a receive gets now. If that is nothing, it counts as waiting from now on.
    pub(crate) fn take_next(
        &mut self,
        now: Instant,
    ) -> Option<Result<(Arc<Acquisition>, AcquiredRecord)>> {
        self.is_waiting = false;
        if let Some(error) = self.errors.pop_front() {
            return Some(Err(error));
        }
        if self.has_ended {
            return Some(Err(Error::new(ErrorKind::Closed, "the share consumer is closed")));
        }
        while let Some((acquisition, records)) = self.acquired.front_mut() {
            let Some(record) = records.pop_front() else {
                self.acquired.pop_front();
                continue;
            };
            let mut deliver_until = acquisition.deliver_until;
            if let Some(limit) = acquisition.renew_for
                && let Some(acks) = self.acks.get_mut(&acquisition.node)
                && let Some(lock) = acks.locks.get_mut(
                    &acquisition.lock_id(record.view(&acquisition.decoded_batches).offset()),
                )
            {
                deliver_until = deliver_until.max(lock.acknowledge_until);
                self.has_new_renewal |= lock.renew_at.is_none();
                lock.keep(now, limit);
            }
            if now < deliver_until {
                return Some(Ok((acquisition.clone(), record)));
            }
        }
        self.is_waiting = true;
        None
    }
}

impl ShareBuffer {
    /// It is cancel-safe.
    pub(crate) async fn receive(&self) -> Result<(Arc<Acquisition>, AcquiredRecord)> {
        let mut on_cancel = NoteCancellation(Some(self));
        let next = self
            .until(|state| {
                let was_waiting = state.is_waiting;
                let next = state.take_next(now());
                if std::mem::take(&mut state.has_new_renewal) || (next.is_none() && !was_waiting) {
                    self.wake_task.notify_one();
                }
                next
            })
            .await;
        on_cancel.0 = None;
        next
    }

    /// Has acknowledgements sent at once, and waits until they are settled.
    pub(crate) async fn flush(&self) {
        let _flushing = Flushing::begin(self);
        self.until(|state| (state.has_ended || state.is_settled()).then_some(())).await;
    }

    /// Fails if acknowledgements were lost since the last call.
    pub(crate) fn take_result(&self) -> Result<()> {
        self.state.lock().lost_acks.take().map_or(Ok(()), Err)
    }

    pub(crate) fn renew_by_default(&self, limit: Duration) {
        self.state.lock().default_renew_for = Some(limit);
    }

    /// From now on a fetch takes no more than so many records.
    pub(crate) fn limit_fetches(&self, records: usize) {
        self.state.lock().fetch_limit = Some(records);
    }

    pub(crate) fn request_close(&self) {
        self.state.lock().is_closing = true;
        self.wake_task.notify_one();
    }

    pub(crate) async fn ended(&self) {
        self.until(|state| state.has_ended.then_some(())).await;
    }

    /// For the core: changes the state, and has the handle look again.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut SharedState) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.wake_handle.notify_waiters();
        result
    }

    pub(crate) fn on_task_ended(&self) {
        self.change(|state| {
            state.has_ended = true;
            state.acquired.clear();
        });
    }

    async fn until<T>(&self, mut ready: impl FnMut(&mut SharedState) -> Option<T>) -> T {
        loop {
            let changed = self.wake_handle.notified();
            if let Some(result) = ready(&mut self.state.lock()) {
                return result;
            }
            changed.await;
        }
    }
}

struct NoteCancellation<'a>(Option<&'a ShareBuffer>);

impl Drop for NoteCancellation<'_> {
    fn drop(&mut self) {
        if let Some(buffer) = self.0 {
            let mut state = buffer.state.lock();
            state.cancelled_at = std::mem::take(&mut state.is_waiting).then(now);
        }
    }
}

/// While it lasts, acknowledgements do not linger.
struct Flushing<'a>(&'a ShareBuffer);

impl<'a> Flushing<'a> {
    fn begin(buffer: &'a ShareBuffer) -> Self {
        let mut state = buffer.state.lock();
        state.is_flushing = true;
        // The acknowledgements must not wait behind a new fetch.
        state.clear_demand();
        buffer.wake_task.notify_one();
        Self(buffer)
    }
}

impl Drop for Flushing<'_> {
    fn drop(&mut self) {
        self.0.state.lock().is_flushing = false;
    }
}

impl HealthSource for ShareBuffer {
    fn add_to(&self, health: &mut Health) {
        let state = self.state.lock();
        health.trouble = state.status.last_error.clone();
        health.leaderless = state.status.leaderless.clone();
        health.group = Some(if state.is_closing {
            MemberState::Closed
        } else if state.status.is_member {
            MemberState::Stable
        } else {
            MemberState::Joining
        });
        health.oldest_waiting = state.acquired.iter().find_map(|(acquisition, records)| {
            let offset = records.front()?.view(&acquisition.decoded_batches).offset();
            let name = &acquisition.name;
            Some(WaitingRecord::new(
                name.topic(),
                Some(name.partition),
                Some(offset),
                acquisition.arrived_at,
            ))
        });
    }
}
