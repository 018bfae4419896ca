//! What one consumer's partitions have in common: their queues, which of those have something to
//! deliver, and the notices that go before any record.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use parking_lot::Mutex;

use super::hold::Hold;
use super::mailbox::Mailbox;
use super::queue::{PartitionQueue, QueueOwner};
use crate::cluster::MemberState;
use crate::consumer::settings::ConsumerSettings;
use crate::consumer::subscription::Subscription;
use crate::error::{Error, ErrorKind};
use crate::group::MemberIdentity;
use crate::runtime::Budget;
use crate::types::TopicPartition;

pub(crate) struct ConsumerBuffer {
    pub(crate) settings: ConsumerSettings,
    /// Whether it was given topics, and not partitions.
    pub(crate) subscribes: bool,
    pub(crate) budget: Arc<Budget>,
    pub(crate) mailbox: Mailbox,
    /// `None` unless the application has chosen.
    pub(crate) leaves_on_close: Mutex<Option<bool>>,
    /// Set while a notice waits, so that the path of each record need not lock to find out.
    has_notice: AtomicBool,
    pub(super) state: Mutex<State>,
}

/// What a receive takes before any record.
pub(crate) enum Notice {
    Announcement(Announcement),
    Failure(Error),
    /// The task has ended, and this is why.
    Ended(Error),
    /// A message of this queue was dropped unacknowledged.
    Abandoned(Arc<PartitionQueue>),
    Stopped,
}

/// Each becomes the `Event` of the same name.
pub(crate) enum Announcement {
    Assigned(Hold),
    Revoked(Hold),
    Lost(Hold),
    CaughtUp,
    Stalled,
    Overdue { partition: TopicPartition, offset: i64 },
}

/// What the core last knew, for the consumer's health and its group metadata.
#[derive(Debug, Clone, Default)]
pub(crate) struct Status {
    pub(crate) last_error: Option<Error>,
    pub(crate) group: Option<MemberState>,
    /// Under which it has last joined. It outlasts a rebalance, because a transaction that quoted
    /// no member would not be fenced.
    pub(crate) identity: Option<MemberIdentity>,
    pub(crate) leaderless: Vec<TopicPartition>,
}

pub(super) type Queues = BTreeMap<TopicPartition, Arc<PartitionQueue>>;

#[derive(Default)]
pub(super) struct State {
    /// The handles' index of the core's partitions.
    pub(super) queues: Queues,
    /// Queues for partitions that were assigned by hand, until the core adopts them.
    pub(super) pending: Queues,
    pub(super) queues_made: u64,
    /// What `Control` has last asked for, and whether the core has yet to see that.
    pub(super) subscription: Option<Subscription>,
    pub(super) subscription_is_new: bool,

    /// The queues that have something to deliver, in the order of their turns.
    pub(super) ready: VecDeque<Arc<PartitionQueue>>,
    pub(super) notices: VecDeque<Notice>,
    pub(super) waker: Option<Waker>,
    /// Whether a receive has found nothing, and has not been woken since.
    pub(super) is_receiving: bool,
    /// Whether the core wants to hear when that is next so.
    pub(super) core_awaits_receive: bool,
    /// Whether each queue has a stream of its own. `ready` then lists those that may lack one.
    pub(super) has_streams: bool,
    /// Whether any single queue has ever been given a stream.
    pub(super) has_split_off: bool,
    /// Whether the latest receive was one that takes events.
    pub(super) takes_events: bool,

    /// Partitions for which no `Assigned` has been made.
    pub(super) unannounced: BTreeSet<TopicPartition>,
    /// Partitions that have not caught up.
    pub(super) behind: BTreeSet<TopicPartition>,
    /// Whether the set of partitions is final for now.
    pub(super) is_settled: bool,
    pub(super) said_caught_up: bool,

    pub(super) stopped: bool,
    pub(super) closing: bool,
    pub(super) task_ended: bool,
    /// Why the task ended, if it was not asked to.
    pub(super) fatal_error: Option<Error>,
    /// A partition went with work uncommitted, and no `commit` has returned that yet.
    pub(super) lost_work: Option<Error>,
    pub(super) status: Status,
}

impl State {
    /// What calls fail with once the consumer is closing or has ended.
    pub(super) fn end_error(&self) -> Error {
        self.fatal_error.clone().unwrap_or_else(closed)
    }
}

impl ConsumerBuffer {
    pub(crate) fn new(settings: ConsumerSettings, subscribes: bool) -> Arc<Self> {
        Arc::new(Self {
            budget: Budget::new(settings.buffer_size),
            settings,
            subscribes,
            mailbox: Mailbox::new(),
            leaves_on_close: Mutex::default(),
            has_notice: AtomicBool::new(false),
            state: Mutex::default(),
        })
    }

    /// Whether it joins a group, and does not only keep its offsets there.
    pub(crate) fn is_member(&self) -> bool {
        self.subscribes && self.settings.group_id.is_some()
    }

    #[inline]
    pub(crate) fn has_notice(&self) -> bool {
        self.has_notice.load(Ordering::Acquire)
    }

    /// Whether each partition is read through a stream of its own.
    pub(crate) fn has_streams(&self) -> bool {
        self.state.lock().has_streams
    }

    /// Whether partitions are read apart from each other, so that each needs a share of the memory.
    pub(crate) fn is_divided(&self) -> bool {
        let state = self.state.lock();
        state.has_streams || state.has_split_off
    }

    /// Whether the application reads through `recv` or `recv_batch`, which pass over events.
    pub(crate) fn skips_events(&self) -> bool {
        let state = self.state.lock();
        !state.takes_events && !state.has_streams
    }

    pub(crate) fn queues(&self) -> Vec<Arc<PartitionQueue>> {
        self.state.lock().queues.values().cloned().collect()
    }

    pub(crate) fn status(&self) -> Status {
        let state = self.state.lock();
        let mut status = state.status.clone();
        if state.task_ended && status.group.is_some() {
            status.group = Some(MemberState::Closed);
        }
        status.last_error = state.fatal_error.clone().or(status.last_error);
        status
    }

    pub(crate) fn take_lost_work(&self) -> Option<Error> {
        self.state.lock().lost_work.take()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    /// Whether the application has stopped or closed the consumer.
    pub(crate) fn is_stopping(&self) -> bool {
        let state = self.state.lock();
        state.stopped || state.closing
    }

    /// Why nothing can be steered any more, once that is so.
    pub(crate) fn end_error(&self) -> Option<Error> {
        let state = self.state.lock();
        (state.closing || state.task_ended).then(|| state.end_error())
    }

    /// Changes the state, and wakes a waiting receive if that has left something for it.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        if state.is_settled && state.behind.is_empty() && !state.said_caught_up {
            state.said_caught_up = true;
            state.notices.push_back(Notice::Announcement(Announcement::CaughtUp));
        }
        let has_notice = !state.notices.is_empty() || state.stopped || state.task_ended;
        self.has_notice.store(has_notice, Ordering::Release);
        if (has_notice || !state.ready.is_empty())
            && let Some(waker) = state.waker.take()
        {
            state.is_receiving = false;
            drop(state);
            waker.wake();
        }
        result
    }
}

impl QueueOwner for ConsumerBuffer {
    fn settings(&self) -> &ConsumerSettings {
        &self.settings
    }

    fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    fn on_ready(&self, queue: Arc<PartitionQueue>) {
        self.change(|state| {
            if !state.task_ended {
                state.ready.push_back(queue.clone());
            }
        });
    }

    fn on_abandoned(&self, queue: Arc<PartitionQueue>) {
        self.change(|state| {
            if !state.task_ended {
                state.notices.push_back(Notice::Abandoned(queue.clone()));
            }
        });
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the consumer is closed")
}
