//! Steering a consumer from any task.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::buffer::{
    ConsumerBuffer, PartitionQueue, ack, assignment, closed, inspect, receive, steer,
};
use super::group_metadata::GroupMetadata;
use super::store::{StoredOffset, StoredOffsets};
use super::subscription::Subscription;
use super::{committed, offset_metadata};
use crate::backoff::API_TIMEOUT;
use crate::cluster::{Cluster, Health, HealthMonitor, WeakCluster};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{Assignment, Gather, Position, TopicPartition};

/// Commits, seeks and pauses for a [`Consumer`](crate::Consumer), from any task. It does not keep
/// the consumer alive. Calls take effect in their order.
///
/// A fallible method that names a partition fails with [`ErrorKind::NotAssigned`] unless the consumer
/// has it, or with [`ErrorKind::Closed`] once it is closed. Those that wait fail with [`ErrorKind::TimedOut`] at the deadline of the client's
/// [`RetryPolicy`](crate::RetryPolicy).
#[derive(Clone)]
pub struct Control {
    buffer: Arc<ConsumerBuffer>,
    cluster: WeakCluster,
    monitor: HealthMonitor,
    /// How long a call may wait.
    timeout: Duration,
}

impl Control {
    pub(super) fn new(buffer: Arc<ConsumerBuffer>, cluster: &Cluster) -> Self {
        let monitor = cluster.monitor().of(buffer.clone());
        let timeout = cluster.runtime().retry.deadline;
        Self { buffer, cluster: cluster.downgrade(), monitor, timeout }
    }

    /// Commits, for each partition, the first offset that has not been acknowledged. During a
    /// rebalance it waits for that to end, but it works while a [`Revoked`](crate::Revoked) is held. Partitions whose receipts have entered a transaction are left out.
    ///
    /// # Errors
    ///
    /// Without a group or an offset store; if that refuses; and with [`ErrorKind::NotAssigned`] if, since
    /// the last call, a partition went while it had work that was not committed. Its new owner
    /// will repeat that work.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the commit carries on without this future.
    #[doc(alias = "commitSync")]
    pub async fn commit(&self) -> Result<()> {
        self.check_keeps_offsets()?;
        let outcome = self.buffer.mailbox.request_commit(None);
        let outcome = async { outcome.await.unwrap_or_else(|_| Err(closed())) };
        let result = self.in_time("commit", outcome).await;
        // Taken after the last await, so that a call that is cancelled leaves it for the next.
        match self.buffer.take_lost_work() {
            Some(error) => Err(error),
            None => result,
        }
    }

    /// Commits exactly these offsets, whatever has been acknowledged. Each is the next one to read, so
    /// one more than that of the last record processed. The records before it count as acknowledged.
    /// No position moves, and no later commit replaces it until more has been acknowledged.
    ///
    /// A partition need not be assigned, as Kafka lets any member commit any partition. But no offset
    /// is sent for one that has been [lost](crate::Lost), or that goes while this call waits.
    ///
    /// ```no_run
    /// # async fn example(control: ottla::Control) -> ottla::Result<()> {
    /// use ottla::StoredOffset;
    ///
    /// control.commit_offsets([(("orders", 0), 18)]).await?;
    /// control.commit_offsets([(("orders", 1), StoredOffset::new(7).with_metadata("file 3"))]).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Without a group or an offset store; if that refuses; if an offset is negative or a text is
    /// too long; and with [`ErrorKind::NotAssigned`] if a partition was taken away first. The offsets
    /// of the other partitions may have been committed.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the commit of assigned partitions carries on without this future.
    #[doc(alias = "commitSync", alias = "commit_message")]
    pub async fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, impl Into<StoredOffset>)>,
    ) -> Result<()> {
        self.check_keeps_offsets()?;
        let offsets = offsets.into_iter().map(|(name, offset)| (name.into(), offset.into()));
        let offsets = offset_metadata::given_commits(offsets.gather())?;
        let outcome = self.buffer.mailbox.request_commit(Some(offsets));
        self.in_time("commit", async { outcome.await.unwrap_or_else(|_| Err(closed())) }).await
    }

    /// What the group has committed for those of these partitions that have a commit. They need not
    /// be assigned. It waits while an open transaction holds an offset for one of them.
    ///
    /// # Errors
    ///
    /// Without a group, with an offset store, if the coordinator refuses or cannot be reached in
    /// time, or if the consumer is closed.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    #[doc(alias = "committed_offsets")]
    pub async fn committed(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<StoredOffsets> {
        let settings = &self.buffer.settings;
        if settings.has_store {
            return Err(Error::invalid("this consumer commits to its offset store, so read that"));
        }
        let Some(group) = &settings.group_id else {
            return Err(Error::invalid("a consumer needs a group to have committed offsets"));
        };
        let names = Subscription::checked_partitions(partitions)?;
        committed::read(&self.cluster()?, group, &names).await
    }

    /// Who this consumer is in its group, if it has one. For a transaction, take it while a message
    /// is unanswered or between two events, under [`manual_commits`](crate::ConsumerBuilder::manual_commits).
    /// Then it cannot be newer than the assignment that the records came from.
    #[doc(alias = "groupMetadata", alias = "member_id")]
    pub fn group_metadata(&self) -> Option<GroupMetadata> {
        let settings = &self.buffer.settings;
        Some(GroupMetadata {
            group: settings.group_id.clone()?,
            identity: self.buffer.status().identity,
            instance_id: settings.group.instance_id.clone(),
        })
    }

    /// Commits, with `metadata` for one partition. That text goes with every later commit of the
    /// partition too, by any ottla consumer, until it is replaced.
    ///
    /// # Errors
    ///
    /// As for [`commit`](Self::commit), if the partition is not assigned, and if the text is
    /// longer than 4,078 UTF-16 units.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the text is set and goes with the next commit, but a dropped future may not
    /// have asked for one.
    pub async fn commit_with_metadata(
        &self,
        partition: &TopicPartition,
        metadata: &str,
    ) -> Result<()> {
        offset_metadata::check_text(metadata)?;
        let queue = self.current_queue(partition)?;
        steer::set_commit_metadata(&queue, metadata);
        let positioned = async {
            if steer::positioned(&queue).await { Ok(()) } else { Err(self.not_assigned(partition)) }
        };
        self.in_time("find the position", positioned).await?;
        self.commit().await
    }

    /// The text that is kept with a partition's commits. It is empty if there is none.
    ///
    /// # Errors
    ///
    /// If the partition is not assigned, or its commit cannot be read in time.
    ///
    /// # Cancel safety
    ///
    /// It is cancel-safe.
    pub async fn committed_metadata(&self, partition: &TopicPartition) -> Result<String> {
        let queue = self.current_queue(partition)?;
        let text = async {
            steer::commit_metadata(&queue).await.ok_or_else(|| self.not_assigned(partition))
        };
        Ok(self.in_time("read the commit", text).await?.to_string())
    }

    /// Acknowledges every record delivered from `partition`, up to and including `offset`. Their
    /// messages then need no answer.
    ///
    /// # Errors
    ///
    /// If the partition is not assigned.
    pub fn ack_through(&self, partition: &TopicPartition, offset: i64) -> Result<()> {
        ack::ack_through(&self.current_queue(partition)?, offset);
        Ok(())
    }

    /// Moves a partition, and waits until the new position is known. No receive gives anything
    /// from the old one afterwards, messages from before no longer need an answer, and the new
    /// position is the next to be committed.
    ///
    /// # Errors
    ///
    /// If the partition is not assigned, the position is negative, or it is not found in time.
    ///
    /// # Cancel safety
    ///
    /// The move takes effect at the first poll. Dropping the future ends only the wait.
    pub async fn seek(&self, partition: &TopicPartition, position: Position) -> Result<()> {
        position.check().map_err(Error::invalid)?;
        let queue = self.next_queue(partition)?;
        let moved = async {
            let has_moved = !queue.is_withdrawn()
                && steer::seek(&queue, position)
                && steer::positioned(&queue).await;
            if has_moved { Ok(()) } else { Err(self.not_assigned(partition)) }
        };
        self.in_time("find the position", moved).await
    }

    /// Returns every partition to its last commit, or without one to where this consumer began.
    ///
    /// # Errors
    ///
    /// If the commits cannot be read in time.
    ///
    /// # Cancel safety
    ///
    /// The move takes effect at the first poll. Dropping the future ends only the wait.
    pub async fn rewind(&self) -> Result<()> {
        let mut queues = assignment::next_queues(&self.buffer);
        queues.retain(|queue| !queue.is_withdrawn() && steer::seek(queue, Position::Committed));
        let moved = async {
            for queue in queues {
                steer::positioned(&queue).await;
            }
            Ok(())
        };
        self.in_time("find the committed offsets", moved).await
    }

    /// Stops delivering and fetching a partition, without moving it. Under
    /// [`process`](crate::Consumer::process) no more of its handlers begin. The pause ends with the
    /// assignment.
    ///
    /// # Errors
    ///
    /// If the partition is not assigned.
    pub fn pause(&self, partition: &TopicPartition) -> Result<()> {
        steer::set_paused(&self.next_queue(partition)?, true);
        Ok(())
    }

    /// Ends a pause.
    ///
    /// # Errors
    ///
    /// If the partition is not assigned.
    pub fn resume(&self, partition: &TopicPartition) -> Result<()> {
        steer::set_paused(&self.next_queue(partition)?, false);
        Ok(())
    }

    /// Reads these topics from now on, or with none, nothing. Other topics deliver nothing more once
    /// this returns. In the background their partitions are revoked as in a rebalance, and the new
    /// ones are found and assigned.
    ///
    /// # Errors
    ///
    /// If a name is not valid, or the consumer was started with `assign`, or is closed.
    pub fn subscribe(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        self.change_to(Subscription::topics(topics)?)
    }

    /// Like [`subscribe`](Self::subscribe), with a pattern as for
    /// [`ConsumerBuilder::subscribe_matching`](crate::ConsumerBuilder::subscribe_matching).
    ///
    /// # Errors
    ///
    /// If the pattern is not valid, or the consumer was started with `assign`, or is closed.
    pub fn subscribe_matching(&self, pattern: &str) -> Result<()> {
        self.change_to(Subscription::pattern(pattern)?)
    }

    /// Reads exactly these partitions from now on. They can be sought and paused at once. The others
    /// deliver nothing more, and are revoked in the background.
    ///
    /// # Errors
    ///
    /// If a partition is not valid, or the consumer was not started with `assign`, or is closed.
    pub fn assign(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<()> {
        self.change_to(Subscription::partitions(partitions)?)
    }

    /// Reads these partitions too, each from its position. One that it reads already is moved there.
    /// [`Position::Committed`] is where [`assign`](Self::assign) would start.
    ///
    /// # Errors
    ///
    /// As for `assign`, or if a position is negative.
    #[doc(alias = "incremental_assign")]
    pub fn add_partitions(
        &self,
        positions: impl IntoIterator<Item = (impl Into<TopicPartition>, Position)>,
    ) -> Result<()> {
        let mut starts = BTreeMap::new();
        for (partition, position) in positions {
            position.check().map_err(Error::invalid)?;
            starts.insert(partition.into(), position);
        }
        let added = Subscription::checked_partitions(starts.keys().cloned())?;
        self.check_subscribes(false)?;
        assignment::change_partitions(&self.buffer, &starts, |partitions| partitions.extend(added))
    }

    /// Stops reading these partitions, as an [`assign`](Self::assign) without them would.
    ///
    /// # Errors
    ///
    /// If the consumer was not started with `assign` or `assign_at`, or is closed.
    #[doc(alias = "incremental_unassign")]
    pub fn remove_partitions(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<()> {
        let removed: Assignment = partitions.into_iter().map(Into::into).gather();
        self.check_subscribes(false)?;
        assignment::change_partitions(&self.buffer, &BTreeMap::new(), |partitions| {
            partitions.retain(|name| !removed.contains(name));
        })
    }

    /// The partitions that the consumer has now, in order. Those that are being revoked are among them.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        assignment::next_queues(&self.buffer).iter().map(|queue| queue.name.clone()).collect()
    }

    /// The next offset to be delivered, once that is known.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        let queue = assignment::next_queue(&self.buffer, partition)?;
        inspect::position(&queue)
    }

    /// How many offsets lie between the position and the end of the log. The end is that of the last
    /// fetch, or is looked up every 5 s while the partition is not being fetched.
    #[doc(alias = "currentLag")]
    pub fn lag(&self, partition: &TopicPartition) -> Option<i64> {
        let queue = assignment::next_queue(&self.buffer, partition)?;
        inspect::lag(&queue)
    }

    /// The client's health, with this consumer's group state and what holds its partitions up.
    pub fn health(&self) -> Health {
        self.monitor.health()
    }

    /// Makes every receive return `Ok(None)`, one that is waiting too. The consumer keeps its
    /// partitions until it is closed.
    #[doc(alias = "wakeup")]
    pub fn stop(&self) {
        receive::stop(&self.buffer);
    }

    /// Whether [`stop`](Self::stop) has been called.
    pub fn is_stopped(&self) -> bool {
        self.buffer.is_stopped()
    }

    /// Chooses whether closing leaves the group (KIP-1092). By default a static member stays, and any other
    /// leaves. The partitions of one that stays are read by nobody until its session ends or it is back.
    #[doc(alias = "CloseOptions", alias = "GroupMembershipOperation")]
    pub fn leave_on_close(&self, leave: bool) {
        *self.buffer.leaves_on_close.lock() = Some(leave);
    }

    pub(crate) fn cluster(&self) -> Result<Cluster> {
        match self.buffer.end_error() {
            Some(error) => Err(error),
            None => self.cluster.upgrade().ok_or_else(closed),
        }
    }

    fn check_keeps_offsets(&self) -> Result<()> {
        if !self.buffer.settings.keeps_offsets() {
            return Err(Error::invalid("a consumer needs a group or an offset store to commit to"));
        }
        Ok(())
    }

    fn check_subscribes(&self, subscribes: bool) -> Result<()> {
        if subscribes != self.buffer.subscribes {
            return Err(Error::invalid(
                "a consumer cannot change between `subscribe` and `assign`",
            ));
        }
        Ok(())
    }

    fn change_to(&self, subscription: Subscription) -> Result<()> {
        self.check_subscribes(subscription.is_subscription())?;
        assignment::change_subscription(&self.buffer, subscription)
    }

    fn current_queue(&self, partition: &TopicPartition) -> Result<Arc<PartitionQueue>> {
        assignment::current_queue(&self.buffer, partition)
            .ok_or_else(|| self.not_assigned(partition))
    }

    pub(super) fn next_queue(&self, partition: &TopicPartition) -> Result<Arc<PartitionQueue>> {
        assignment::next_queue(&self.buffer, partition).ok_or_else(|| self.not_assigned(partition))
    }

    async fn in_time<T>(&self, what: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.timeout;
        tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
            Err(Error::timed_out(what, limit, API_TIMEOUT).because(self.health().trouble))
        })
    }

    pub(super) fn not_assigned(&self, partition: &TopicPartition) -> Error {
        if let Some(error) = self.buffer.end_error() {
            return error;
        }
        let hint = if self.buffer.queues().is_empty() {
            ", which has no partitions now; wait for `Event::Assigned`, or set `start_at`"
        } else {
            ""
        };
        let message = format!("{partition} is not assigned to this consumer{hint}");
        Error::new(ErrorKind::NotAssigned, message).about(partition)
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").finish_non_exhaustive()
    }
}
