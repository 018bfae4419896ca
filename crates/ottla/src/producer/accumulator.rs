//! The sending side of a producer. A record costs one lock and one copy, with no allocation and
//! no channel; the driver hears only of batches.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ottla_wire::batch::{Attributes, HEADER_LEN, NewRecord, RecordLayout};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::batch::BOOKKEEPING;
use super::delivery::{Delivery, Promise};
use super::partitioner::{PartitionContext, java_partition};
use super::report::Report;
use super::routes::{Route, Routes, TopicState};
use super::slot::{Appending, Entry, HeaderList, Memory, RawBatch, Slot, Supplies};
use super::tally::Tally;
use super::{ProducerSettings, Record};
use crate::error::{Error, ErrorKind, Result, WriteOutcome};
use crate::runtime::{Budget, BufferPool, Runtime, now};
use crate::types::check_topic_name;

const SMALLEST_BUFFER: usize = 512;

pub(super) struct Accumulator {
    pub(super) settings: ProducerSettings,
    pub(super) delivery_timeout: Duration,
    pub(super) runtime: Arc<Runtime>,
    pub(super) routes: Routes,
    pub(super) budget: Arc<Budget>,
    pub(super) tally: Arc<Tally>,
    pub(super) news: Mutex<News>,
    pub(super) wake_driver: Notify,
    closed: AtomicBool,
}

/// What senders have to tell the driver.
#[derive(Default)]
pub(super) struct News {
    /// Slots in which a batch has opened or filled.
    pub(super) slots: Vec<Arc<Slot>>,
    /// A flush, a close or the end of a transaction concerns every batch.
    pub(super) hurry: bool,
    /// A sender waits for the room that lingering batches hold.
    pub(super) cramped: bool,
    pub(super) closed_at: Option<Instant>,
    /// Set by the driver while it will wake within the linger anyway.
    pub(super) watchful: bool,
    /// Set by the driver when it has ended.
    pub(super) stopped: bool,
    pub(super) report: Report,
}

/// The batch in which a record waited for its topic.
#[derive(Clone, Copy)]
struct Origin {
    opened: Instant,
    generation: u64,
}

enum Placing {
    Done(Delivery),
    NoRoom,
    /// The routes have changed.
    Again,
}

impl Accumulator {
    pub(super) fn new(
        settings: ProducerSettings,
        delivery_timeout: Duration,
        runtime: Arc<Runtime>,
    ) -> Self {
        Self {
            budget: Budget::new(settings.buffer_size),
            settings,
            delivery_timeout,
            runtime,
            routes: Routes::default(),
            tally: Arc::default(),
            news: Mutex::default(),
            wake_driver: Notify::new(),
            closed: AtomicBool::new(false),
        }
    }

    /// Gives `None` if the buffer has no room. One that `can_wait` is also told to while earlier
    /// records move to their partitions, or else it could keep that going, and be copied twice too.
    pub(super) fn append(&self, record: &Record<'_>, can_wait: bool) -> Result<Option<Delivery>> {
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let headers =
            record.header_list().iter().map(|header| (header.name_bytes(), header.value()));
        let timestamp = record.timestamp.unwrap_or_else(|| self.runtime.wall_ms());
        let entry = Entry {
            encoded: NewRecord::new(timestamp, key, value, headers),
            timestamp,
            partition: record.partition,
        };
        let len = entry.encoded.max_len();
        if len + HEADER_LEN > self.settings.max_request_size
            || timestamp < 0
            || record.partition.is_some_and(i32::is_negative)
            || self.closed.load(Ordering::Relaxed)
        {
            return Err(self.refusal(record, len));
        }
        loop {
            let routes = self.routes.load();
            let Some(route) = routes.get(&*record.topic) else {
                self.add_topic(&record.topic)?;
                continue;
            };
            let placing = if route.topic.is_waiting.load(Ordering::Acquire) {
                if can_wait && route.topic.is_moving.load(Ordering::SeqCst) {
                    return Ok(None);
                }
                self.place(&route.topic, &route.topic.waiting, &entry, None)?
            } else {
                self.route(route, key, value, &entry, None)?
            };
            match placing {
                Placing::Done(delivery) => return Ok(Some(delivery)),
                Placing::NoRoom => return Ok(None),
                Placing::Again => {}
            }
        }
    }

    #[cold]
    fn refusal(&self, record: &Record<'_>, len: usize) -> Error {
        let limit = self.settings.max_request_size;
        not_written(match (record.partition, record.timestamp) {
            _ if self.closed.load(Ordering::Relaxed) => closed(),
            (Some(partition @ ..0), _) => {
                Error::invalid(format!("partition {partition} is negative"))
            }
            (_, Some(timestamp @ ..0)) => {
                Error::invalid(format!("timestamp {timestamp} is negative"))
            }
            _ => Error::new(
                ErrorKind::RecordTooLarge,
                format!(
                    "a record that takes {} bytes exceeds the producer's max.request.size of {limit}",
                    len + HEADER_LEN
                ),
            ),
        })
    }

    #[cold]
    fn add_topic(&self, name: &str) -> Result<()> {
        check_topic_name(name).map_err(|why| not_written(Error::invalid(why)))?;
        let limit =
            self.settings.batch_size.min(self.settings.max_request_size).saturating_sub(HEADER_LEN);
        self.routes.add_topic(name, limit, self.runtime.random());
        Ok(())
    }

    /// Chooses the record's partition, and appends it there.
    #[inline]
    fn route<'a>(
        &self,
        route: &Route,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        entry: &Entry<'a, impl HeaderList<'a>>,
        origin: Option<Origin>,
    ) -> Result<Placing> {
        let (topic, partitions) = (&route.topic.waiting.topic, route.slots.len() as i32);
        let chosen = match (entry.partition, &self.settings.partitioner) {
            _ if partitions == 0 => return Ok(Placing::Again),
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
        let partition = chosen.unwrap_or_else(|| route.sticky(entry.encoded.max_len()));
        let Some(slot) = route.slot(partition) else {
            self.routes.add_stray(topic, partition);
            return Ok(Placing::Again);
        };
        self.place(&route.topic, slot, entry, origin)
    }

    #[inline]
    fn place<'a>(
        &self,
        topic: &TopicState,
        slot: &Arc<Slot>,
        entry: &Entry<'a, impl HeaderList<'a>>,
        origin: Option<Origin>,
    ) -> Result<Placing> {
        let mut supplies = Supplies::default();
        let placing = loop {
            let len = match slot.append(
                entry,
                topic.batch_limit.load(Ordering::Relaxed),
                &mut supplies,
            ) {
                Appending::Added(delivery) => break Placing::Done(delivery),
                Appending::Opened { delivery, filled } => {
                    self.announce(slot, filled);
                    break Placing::Done(delivery);
                }
                Appending::Retired => {
                    topic.is_waiting.store(false, Ordering::Release);
                    break Placing::Again;
                }
                // Records that change batches have paid already.
                _ if origin.is_none() && !self.budget.has_room() => {
                    if !std::mem::replace(&mut self.news.lock().cramped, true) {
                        self.wake_driver.notify_one();
                    }
                    break Placing::NoRoom;
                }
                Appending::NeedsRoom(len) => len,
                Appending::NeedsBatch { least, likely } => {
                    let promise = Promise::new(&self.tally, origin.map(|origin| origin.generation));
                    let promise = promise.ok_or_else(|| not_written(closed()))?;
                    supplies.opening =
                        Some((promise, origin.map_or_else(now, |origin| origin.opened)));
                    if self.budget.is_half_used() && likely < self.settings.batch_size / 2 {
                        least
                    } else {
                        likely
                    }
                }
            };
            let len = BufferPool::capacity_for(len.max(SMALLEST_BUFFER));
            supplies.memory = Some(Memory {
                bytes: self.runtime.buffers.take(len),
                charge: self.budget.charge(len + BOOKKEEPING),
            });
        };
        if let Some(outgrown) = supplies.memory {
            self.runtime.buffers.put_back(outgrown.bytes);
        }
        Ok(placing)
    }

    fn announce(&self, slot: &Arc<Slot>, filled: bool) {
        let mut news = self.news.lock();
        if news.stopped {
            drop(news);
            // Dropping the batches fails their records.
            return drop(slot.take(|_| true));
        }
        let wake = filled || slot.partition.is_none() || (news.slots.is_empty() && !news.watchful);
        news.slots.push(slot.clone());
        drop(news);
        if wake {
            self.wake_driver.notify_one();
        }
    }

    /// Makes the driver look again at every batch.
    pub(super) fn hurry(&self) {
        if !std::mem::replace(&mut self.news.lock().hurry, true) {
            self.wake_driver.notify_one();
        }
    }

    /// Sends every record accepted so far, and waits until each is settled.
    pub(super) async fn drain(&self) {
        let generation = self.tally.end_generation();
        self.hurry();
        self.tally.settled(generation).await;
    }

    /// Refuses further records, and starts the close timeout.
    pub(super) fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        self.tally.close();
        self.tally.end_generation();
        self.news.lock().closed_at.get_or_insert_with(now);
        self.hurry();
        self.budget.freed.notify_waiters();
    }

    /// Fails whatever the driver has not taken, now and from now on.
    pub(super) fn stop(&self) {
        self.close();
        self.news.lock().stopped = true;
        self.routes
            .load()
            .values()
            .flat_map(|route| route.all_slots())
            .for_each(|slot| drop(slot.take(|_| true)));
    }

    /// Moves the records that waited for their topic into their partitions' batches, in order.
    pub(super) fn rehome(&self, topic: &TopicState) {
        topic.is_moving.store(true, Ordering::SeqCst);
        while !topic.waiting.retire_if_empty() {
            for batch in topic.waiting.take(|_| true).0 {
                self.rehome_batch(&topic.waiting.topic, batch);
            }
        }
        topic.is_waiting.store(false, Ordering::Release);
        topic.is_moving.store(false, Ordering::SeqCst);
        self.budget.freed.notify_waiters();
    }

    fn rehome_batch(&self, topic: &str, batch: RawBatch) {
        let origin = Some(Origin { opened: batch.opened, generation: batch.promise.generation() });
        let (body, header) = (&batch.memory.bytes[..], batch.writer.header(Attributes::default()));
        let homes = RecordLayout::all(body).zip(&batch.chosen).map(|(record, &partition)| {
            let (key, value, timestamp) =
                (record.key(body), record.value(body), header.timestamp(record.timestamp_delta));
            let entry = Entry {
                encoded: NewRecord::new(timestamp, key, value, record.headers(body)),
                timestamp,
                partition,
            };
            loop {
                let attempt = AssertUnwindSafe(|| {
                    self.route(&self.routes.load()[topic], key, value, &entry, origin)
                });
                let panicked = |_| partitioner_fault(format_args!("panicked"));
                if let Placing::Done(delivery) = catch_unwind(attempt).map_err(panicked)?? {
                    return Ok(delivery);
                }
            }
        });
        let homes = homes.collect();
        batch.promise.forward(homes);
        self.runtime.buffers.put_back(batch.memory.bytes);
    }
}

pub(super) fn not_written(error: Error) -> Error {
    error.with_outcome(WriteOutcome::NotWritten)
}

#[cold]
fn partitioner_fault(what: std::fmt::Arguments<'_>) -> Error {
    not_written(Error::new(ErrorKind::Application, format!("the partitioner {what}")))
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer is closed")
}
