//! Taking records in: choosing each one's partition, and finding it room in a batch.
//!
//! A record costs one lock and at most one copy, with no allocation and no channel.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ottla_wire::batch::{HEADER_LEN, NewRecord};
use parking_lot::{Mutex, MutexGuard};

use super::backlog::Backlog;
use super::buffer_id::BufferId;
use super::delivery::{Completion, Delivery, PlaceInBatch};
use super::incomplete::IncompleteBatches;
use super::mailbox::{Mailbox, PurgeRequest};
use super::partition_buffer::{
    Accepted, Allocation, AppendResult, BOOKKEEPING, HeaderList, Memory, PartitionBuffer,
    PendingRecord,
};
use super::route_cache::RouteCache;
use super::routes::{Route, Routes, TopicState};
use super::send_order::SendOrder;
use super::txn_state::TxnState;
use super::windows::{Ticket, Windows};
use crate::cluster::{Health, HealthSource};
use crate::error::{Error, ErrorKind, Result};
use crate::producer::partitioner::{PartitionContext, java_partition};
use crate::producer::purge::Purge;
use crate::producer::record::Record;
use crate::producer::settings::ProducerSettings;
use crate::runtime::{Budget, BufferPool, Runtime, now, sleep_until};
use crate::stats::{Gauge, Metrics};
use crate::types::{Payload, check_topic_name};

const SMALLEST_ALLOCATION: usize = 512;
/// A value that is shorter costs less to copy than to hand to the socket by itself.
const SMALLEST_SHARED_VALUE: usize = 4 << 10;

pub(crate) struct Accumulator {
    pub(crate) settings: ProducerSettings,
    pub(crate) delivery_timeout: Duration,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) routes: Routes,
    /// The memory for unconfirmed records: `buffer.memory`.
    pub(crate) budget: Arc<Budget>,
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) incomplete: Arc<IncompleteBatches>,
    pub(crate) send_order: SendOrder,
    pub(crate) mailbox: Mailbox,
    /// It stays as it starts unless the producer has a transactional id.
    txn_state: Mutex<TxnState>,
    /// Whether records are refused, since the producer is closed or has halted.
    is_closed: AtomicBool,
    halted_by: OnceLock<Error>,
}

/// Who brings a record, which decides what may turn it away.
#[derive(Clone, Copy)]
pub(super) enum Caller {
    /// A full buffer, or a leader that has enough waiting for it.
    Send(Ticket),
    /// Only a full buffer.
    TrySend,
    /// Nothing: the record was accepted into a batch of its topic's unassigned buffer. It keeps the
    /// deadline and the flush of that batch.
    Unassigned { opened: Instant, flush_number: u64 },
}

pub(super) enum Placement<A> {
    Done(A),
    NoRoom,
    /// The topic's route has changed, so the caller must look it up again.
    Retry,
}

/// What ended a run of records.
pub(crate) enum Run<'a> {
    Continues,
    MustWait(Record<'a>),
    Ended,
}

impl Accumulator {
    pub(crate) fn new(
        settings: ProducerSettings,
        delivery_timeout: Duration,
        runtime: Arc<Runtime>,
    ) -> Self {
        let budget = Budget::new(settings.buffer_size);
        // The windows count bytes before compression, of which a request holds more.
        let expansion = if settings.compression.codec().is_some() { 2 } else { 1 };
        let request_size = settings.max_request_size.saturating_mul(expansion);
        let windows = Windows::new(delivery_timeout, settings.buffer_size, request_size);
        Self {
            backlog: Backlog::new(windows, budget.clone()),
            budget,
            incomplete: Arc::new(IncompleteBatches::new(
                settings.is_transactional(),
                settings.on_delivery.clone(),
            )),
            settings,
            delivery_timeout,
            runtime,
            routes: Routes::default(),
            send_order: SendOrder::default(),
            mailbox: Mailbox::default(),
            txn_state: Mutex::default(),
            is_closed: AtomicBool::new(false),
            halted_by: OnceLock::new(),
        }
    }

    /// Gives `None` if the buffer has no room. A caller with a `ticket` can wait, and is also told to
    /// while the record's leader has enough waiting for it.
    #[inline(always)]
    pub(crate) fn append(
        &self,
        record: &Record<'_>,
        ticket: Option<Ticket>,
    ) -> Result<Option<Delivery>> {
        let timestamp = record.timestamp.unwrap_or_else(|| self.runtime.wall_ms());
        let place = self.append_stamped(record, timestamp, ticket)?;
        Ok(place.map(|place| Delivery::new(place, timestamp)))
    }

    fn append_stamped(
        &self,
        record: &Record<'_>,
        timestamp: i64,
        ticket: Option<Ticket>,
    ) -> Result<Option<PlaceInBatch>> {
        let cache = RouteCache::take();
        self.append_by(cache.get(&self.routes, &record.topic), record, timestamp, ticket)
    }

    /// Appends up to `RUN` of these records, which share a lookup of their topic and a reading of the
    /// clock. It stops at one that has to wait.
    pub(crate) fn append_run<'a>(
        &self,
        records: &mut impl Iterator<Item = Record<'a>>,
    ) -> Result<Run<'a>> {
        const RUN: usize = 32;
        let cache = RouteCache::take();
        let (mut route, mut now_ms) = (None::<&Route>, None);
        for _ in 0..RUN {
            let Some(record) = records.next() else { return Ok(Run::Ended) };
            if self.send_order.has_earlier_send(&record.topic) {
                return Ok(Run::MustWait(record));
            }
            route = route
                .filter(|route| !route.is_replaced() && *route.name() == *record.topic)
                .or_else(|| cache.get(&self.routes, &record.topic));
            let timestamp = match record.timestamp {
                Some(own) => own,
                None => *now_ms.get_or_insert_with(|| self.runtime.wall_ms()),
            };
            if self.append_by::<()>(route, &record, timestamp, Some(Ticket::NEWCOMER))?.is_none() {
                return Ok(Run::MustWait(record));
            }
        }
        Ok(Run::Continues)
    }

    /// `known` is the topic's route, if the caller has found it.
    #[inline(always)]
    fn append_by<A: Accepted>(
        &self,
        mut known: Option<&Route>,
        record: &Record<'_>,
        timestamp: i64,
        ticket: Option<Ticket>,
    ) -> Result<Option<A>> {
        let key = record.key.as_deref();
        let value = record.value.as_deref();
        let headers =
            record.header_list().iter().map(|header| (header.name_bytes(), header.value()));
        let shared_value = record.value.as_ref().and_then(Payload::as_shared);
        let pending = PendingRecord {
            encoded: NewRecord::new(timestamp, key, value, headers),
            partition: record.partition,
            tag: record.tag,
            shared_value: shared_value.filter(|value| self.may_share(value.len())),
        };
        let len = pending.encoded.max_len();
        if len + HEADER_LEN > self.settings.max_request_size
            || record.partition.is_some_and(i32::is_negative)
            || self.is_closed.load(Ordering::Relaxed)
        {
            return Err(self.why_refused(record, len).not_written());
        }
        let caller = ticket.map_or(Caller::TrySend, Caller::Send);
        loop {
            let latest;
            let route = match known.take() {
                Some(route) => route,
                None => {
                    latest = self.latest_route(&record.topic)?;
                    &latest
                }
            };
            let topic = &route.topic;
            let placement = if !topic.awaits_metadata.load(Ordering::Acquire) {
                self.append_to_topic(route, key, value, &pending, caller)?
            } else if ticket.is_some() && topic.is_assigning.load(Ordering::SeqCst) {
                // Earlier records are moving to their partitions. A sender that added to them could
                // keep that going for ever, and would have each record copied twice.
                Placement::NoRoom
            } else {
                let placement =
                    self.append_with_allocation(topic, &topic.unassigned, &pending, caller)?;
                give_way_if_assigning(topic);
                placement
            };
            match placement {
                Placement::Done(delivery) => return Ok(Some(delivery)),
                Placement::NoRoom => return Ok(None),
                Placement::Retry => {}
            }
        }
    }

    /// A codec and the delivery callback both need a batch's records in one piece.
    #[inline]
    fn may_share(&self, value_len: usize) -> bool {
        value_len >= SMALLEST_SHARED_VALUE
            && self.settings.compression.codec().is_none()
            && self.settings.on_delivery.is_none()
    }

    /// Waits behind the current task's earlier sends to the topic, and then for room. Gives
    /// `None` if the buffer is still full after `max.block.ms`. The caller sets any other deadline.
    pub(crate) async fn append_in_turn(&self, record: &Record<'_>) -> Result<Option<Delivery>> {
        let block_until = self.settings.max_block.map(|limit| now() + limit);
        let place = self.send_order.join(&record.topic);
        let _turn = place.turn().await;
        let _claim = self.backlog.claim(place.ticket);
        loop {
            let freed = self.budget.freed.notified();
            if let Some(delivery) = self.append(record, Some(place.ticket))? {
                return Ok(Some(delivery));
            }
            tokio::select! {
                biased;
                // As in Java, only a full buffer turns the record away. A slow leader does not.
                () = sleep_until(block_until) => return self.append(record, None),
                () = freed => {}
            }
        }
    }

    #[cold]
    fn why_refused(&self, record: &Record<'_>, len: usize) -> Error {
        if self.is_closed.load(Ordering::Relaxed) {
            return self.halted_by().unwrap_or_else(closed);
        }
        if let Some(partition @ ..0) = record.partition {
            return Error::invalid(format!("partition {partition} is negative"));
        }
        let message = format!(
            "a record that takes {} bytes exceeds the producer's max.request.size of {}",
            len + HEADER_LEN,
            self.settings.max_request_size
        );
        Error::new(ErrorKind::RecordTooLarge, message)
    }

    #[cold]
    pub(super) fn latest_route(&self, name: &str) -> Result<Arc<Route>> {
        if let Some(route) = self.routes.get(name) {
            return Ok(route);
        }
        check_topic_name(name).map_err(|why| Error::invalid(why).not_written())?;
        let largest_batch = self.settings.batch_size.min(self.settings.max_request_size);
        Ok(self.routes.add_topic(
            name,
            largest_batch.saturating_sub(HEADER_LEN),
            self.runtime.random(),
        ))
    }

    /// Chooses the record's partition, and appends it there.
    #[inline(always)]
    pub(super) fn append_to_topic<'a, A: Accepted>(
        &self,
        route: &Route,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        record: &PendingRecord<'a, impl HeaderList<'a>>,
        caller: Caller,
    ) -> Result<Placement<A>> {
        let topic = &route.topic.unassigned.topic;
        let partitions = route.partitions.len() as i32;
        if partitions == 0 {
            return Ok(Placement::Retry);
        }
        let chosen = match (record.partition, &self.settings.partitioner) {
            (Some(partition), _) => Some(partition),
            (None, None) => key.map(|key| java_partition(key, partitions)),
            (None, Some(custom)) => {
                match custom.partition(&PartitionContext { topic, key, value, partitions }) {
                    Some(wrong) if !(0..partitions).contains(&wrong) => {
                        return Err(partitioner_fault(format_args!(
                            "chose partition {wrong}, but topic {topic:?} has {partitions}"
                        )));
                    }
                    chosen => chosen,
                }
            }
        };
        let partition = chosen.unwrap_or_else(|| match self.settings.spreads_each_record {
            true => route.round_robin(),
            false => route.sticky(record.encoded.max_len()),
        });
        let Some(buffer) = route.buffer(partition) else {
            // The partition may be about to be created. If not, the core fails the record.
            self.routes.add_unknown_partition(topic, partition);
            return Ok(Placement::Retry);
        };
        if let Some(delivery) =
            buffer.try_append(record, route.topic.batch_limit.load(Ordering::Relaxed))
        {
            return Ok(Placement::Done(delivery));
        }
        match self.append_with_allocation(&route.topic, buffer, record, caller)? {
            Placement::NoRoom if chosen.is_none() && self.settings.is_adaptive => {
                match self.avoid_slow_leader(route, buffer) {
                    Some(other) => self.append_with_allocation(&route.topic, other, record, caller),
                    None => Ok(Placement::NoRoom),
                }
            }
            placement => Ok(placement),
        }
    }

    /// A keyless record need not wait for a slow leader while another has room (KIP-794).
    #[cold]
    fn avoid_slow_leader<'r>(
        &self,
        route: &'r Route,
        buffer: &PartitionBuffer,
    ) -> Option<&'r Arc<PartitionBuffer>> {
        let now = now();
        self.backlog.with(|windows| {
            if !windows.is_slow(now, buffer.id) || !self.budget.has_room() {
                return None;
            }
            route.skip_to(buffer.partition?, |other| !windows.is_full(now, other.id))
        })
    }

    /// For a record that may need a new batch, or more memory for the open one. That is allocated
    /// outside the buffer's lock, and so another sender may get in between, and the step repeats.
    #[inline(never)]
    fn append_with_allocation<'a, A: Accepted>(
        &self,
        topic: &TopicState,
        buffer: &Arc<PartitionBuffer>,
        record: &PendingRecord<'a, impl HeaderList<'a>>,
        caller: Caller,
    ) -> Result<Placement<A>> {
        let mut allocation = Allocation::default();
        let placement = loop {
            let limit = topic.batch_limit.load(Ordering::Relaxed);
            let len = match buffer.append(record, limit, &mut allocation) {
                AppendResult::Added(delivery) => break Placement::Done(delivery),
                AppendResult::Opened { delivery, filled } => {
                    if !self.mailbox.on_batch_opened(buffer, filled) {
                        buffer.fail_as_stopped();
                    }
                    break Placement::Done(delivery);
                }
                AppendResult::Retired => {
                    topic.awaits_metadata.store(false, Ordering::Release);
                    break Placement::Retry;
                }
                // The batch's memory doubles, and so grows by about as much as it holds.
                AppendResult::NeedsRoom(len) => match self.room(buffer.id, len, caller) {
                    Some(_) => len,
                    None => break Placement::NoRoom,
                },
                AppendResult::NeedsBatch { least, likely } => {
                    let Some(room) = self.room(buffer.id, 0, caller) else {
                        break Placement::NoRoom;
                    };
                    allocation.opening = Some(self.open_batch(caller)?);
                    // With many partitions, guesses that are too high could use up the budget.
                    if self.budget.is_half_used() && likely < self.settings.batch_size / 2 {
                        least
                    } else {
                        likely.min(room).max(least)
                    }
                }
            };
            let len = BufferPool::capacity_for(len.max(SMALLEST_ALLOCATION));
            let is_shared = record.shared_value.is_some() && buffer.partition.is_some();
            allocation.memory = Some(Memory {
                // What lies between shared values is little, and grows by itself.
                bytes: if is_shared { Vec::new() } else { self.runtime.buffers.take(len) },
                capacity: len,
                charge: self.budget.charge(len + BOOKKEEPING),
                unconfirmed: self.backlog.add(buffer.id, len),
            });
        };
        if let Some(outgrown) = allocation.memory {
            self.runtime.buffers.put_back(outgrown.bytes);
        }
        Ok(placement)
    }

    /// A new batch's completion, and the moment from which its deadline runs.
    fn open_batch(&self, caller: Caller) -> Result<(Completion, Instant)> {
        let (opened, flush_number) = match caller {
            Caller::Unassigned { opened, flush_number } => (opened, Some(flush_number)),
            Caller::Send(_) | Caller::TrySend => (now(), None),
        };
        match Completion::new(&self.incomplete, flush_number) {
            Some(completion) => Ok((completion, opened)),
            None => Err(closed().not_written()),
        }
    }

    /// The bytes that a buffer has room for, unless a batch may not be opened or grow by `growth`.
    /// A batch may be opened with any record while there is room at all.
    fn room(&self, id: BufferId, growth: usize, caller: Caller) -> Option<usize> {
        let room = match caller {
            Caller::Unassigned { .. } => Some(usize::MAX),
            _ if !self.budget.has_room() => None,
            Caller::TrySend => Some(usize::MAX),
            Caller::Send(ticket) => {
                let now = now();
                self.backlog.with(|windows| windows.admit(now, id, growth, ticket))
            }
        };
        if room.is_none() {
            self.mailbox.on_out_of_room();
        }
        room
    }

    /// Whether senders may be waiting for the room that a buffer's open batch takes.
    pub(crate) fn is_room_wanted(&self, id: BufferId) -> bool {
        !self.budget.has_room() || self.backlog.with(|windows| windows.holds_senders(id))
    }

    pub(crate) fn txn_state(&self) -> MutexGuard<'_, TxnState> {
        self.txn_state.lock()
    }

    /// From now on the open transaction can only abort, and its buffered records fail.
    pub(crate) fn fail_transaction(&self, cause: &Error) {
        let is_first_cause = self.txn_state().on_failure(cause);
        if is_first_cause {
            self.mailbox.on_flush();
        }
    }

    /// From now on records are refused, and those that have not been sent fail.
    pub(crate) fn halt(&self, cause: &Error) {
        let message = "the producer has stopped at a record that failed (enable.gapless.guarantee), so build a new one";
        let error = Error::new(ErrorKind::Closed, message).because(cause.clone());
        if self.halted_by.set(error).is_ok() {
            self.is_closed.store(true, Ordering::Relaxed);
            self.mailbox.on_flush();
            self.budget.freed.notify_waiters();
        }
    }

    pub(crate) fn halted_by(&self) -> Option<Error> {
        self.halted_by.get().cloned()
    }

    /// Sends every record accepted so far, and waits until each is settled.
    pub(crate) async fn flush(&self) {
        let flush_number = self.incomplete.begin_flush();
        self.mailbox.on_flush();
        self.incomplete.settled(flush_number).await;
    }

    /// Has the task fail the records that `which` names, and waits until it has.
    pub(crate) async fn purge(&self, which: Purge) {
        // Like a flush, it covers the batches that have opened by now.
        let flush_number = which.takes_queued().then(|| self.incomplete.begin_flush());
        let request =
            PurgeRequest { queued_through: flush_number, in_flight: which.takes_in_flight() };
        // If the task has ended, it has failed every record already.
        let _ = self.mailbox.on_purge(request).await;
    }

    /// Refuses further records, and starts the close timeout.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.incomplete.close();
        self.incomplete.begin_flush();
        self.mailbox.on_close(now());
        self.budget.freed.notify_waiters();
    }

    /// The task has ended. This fails whatever it has not taken, now and from now on.
    pub(crate) fn stop(&self) {
        self.close();
        self.mailbox.on_stopped();
        for route in self.routes.all() {
            for buffer in route.all_buffers() {
                buffer.fail_as_stopped();
            }
        }
    }
}

impl HealthSource for Accumulator {
    fn add_to(&self, health: &mut Health) {
        let report = self.mailbox.health();
        health.trouble = report.error;
        health.leaderless = report.leaderless;
        health.oldest_waiting = report.oldest;
    }
}

impl Gauge for Accumulator {
    fn add_to(&self, metrics: &mut Metrics) {
        metrics.producer_buffer_bytes += self.budget.used();
        metrics.records_failed += self.incomplete.failed();
        for route in self.routes.all() {
            let topic = metrics.topic_mut(&route.topic.unassigned.topic);
            for buffer in route.all_buffers() {
                buffer.add_to(topic);
            }
        }
    }
}

impl Drop for Accumulator {
    /// The count of failed records outlives the producer.
    fn drop(&mut self) {
        let failed = self.incomplete.failed();
        self.runtime.stats.count(|counts| counts.records_failed += failed);
    }
}

/// `try_send` cannot wait for the job that moves earlier records to their partitions. But that job ends
/// only when it finds nothing left, which a loop of sends could prevent until the buffer is full, with
/// every record copied twice. Yielding slows the loop enough for the job to catch up.
#[cold]
fn give_way_if_assigning(topic: &TopicState) {
    if topic.is_assigning.load(Ordering::SeqCst) {
        std::thread::yield_now();
    }
}

#[cold]
pub(super) fn partitioner_fault(what: std::fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::Application, format!("the partitioner {what}")).not_written()
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer is closed")
}
