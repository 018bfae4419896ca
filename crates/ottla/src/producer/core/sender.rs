//! The face of the producer's core: every event that it takes, and everything that it gives.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::action::Action;
use super::check::{self, CHECK_INTERVAL};
use super::context::{ConnectionId, Context};
use super::job::{Job, JobOutput};
use super::partitions::Partitions;
use super::producer_id::ProducerIdSource;
use super::state::State;
use super::topics::Topics;
use super::update::{fail_partition, fail_waiting_for, purged, update, update_all};
use super::{drain, health, lanes, metadata, response};
use crate::backoff::Backoff;
use crate::cluster::{Broker, RefreshReason, Snapshot};
use crate::error::{Error, ErrorKind, Recovery, Result};
use crate::net::{LinkEstimate, NoResponse};
use crate::producer::buffer::{Accumulator, Mail, PurgeRequest};
use crate::producer::settings::Acks;
use crate::rpc::init_producer_id::ProducerIdAndEpoch;
use crate::rpc::produce::{PartitionBatch, PartitionResponse};

pub(crate) struct Sender {
    state: State,
    check_at: Option<Instant>,
}

/// Events.
impl Sender {
    /// `backoff` paces InitProducerId or AddPartitionsToTxn.
    pub(crate) fn new(
        now: Instant,
        accumulator: Arc<Accumulator>,
        snapshot: Arc<Snapshot>,
        backoff: Backoff,
    ) -> Self {
        let state = State {
            accumulator,
            snapshot,
            topics: Topics::default(),
            partitions: Partitions::default(),
            connections: BTreeMap::new(),
            connection_counts: BTreeMap::new(),
            lanes_given: BTreeMap::new(),
            producer_id: ProducerIdSource::new(now, backoff),
            slow_leaders: BTreeSet::new(),
            out_of_room_at: None,
            purged_through: None,
            to_compress: Vec::new(),
            actions: VecDeque::new(),
        };
        Self { state, check_at: None }
    }

    pub(crate) fn on_mail(&mut self, cx: Context<'_>, mail: Mail) {
        let state = &mut self.state;
        for buffer in mail.buffers {
            if buffer.partition.is_none() {
                self.check_at.get_or_insert(cx.now + CHECK_INTERVAL);
            }
            metadata::on_batch(state, cx, buffer);
        }
        if mail.is_flushing {
            state.out_of_room_at = None;
            let abortable_error = state.accumulator.txn_state().abortable_error().cloned();
            if let Some(error) = abortable_error.or_else(|| state.accumulator.halted_by()) {
                check::fail_unassigned(state, &error);
            }
            update_all(state, cx, state.partitions.busy_ids());
        } else if mail.is_out_of_room {
            state.out_of_room_at = Some(cx.now);
            // This can follow every response, so it visits only the partitions that may linger.
            let lingering = state.partitions.due_by(cx.now + state.accumulator.settings.linger);
            update_all(state, cx, lingering);
        }
    }

    /// Handles whatever is due. It may be called at any time.
    pub(crate) fn on_tick(&mut self, cx: Context<'_>) {
        let state = &mut self.state;
        while let Some(id) = state.partitions.pop_due(cx.now) {
            update(state, cx, id);
        }
        let mut has_unassigned = false;
        if self.check_at.is_some_and(|at| at <= cx.now) {
            self.check_at = None;
            has_unassigned = check::check(state, cx);
        }
        if state.topics.sweep_at.is_some_and(|at| at <= cx.now) {
            metadata::unwatch_idle_topics(state, cx.now);
        }
        if has_unassigned || state.partitions.is_any_busy() {
            self.check_at.get_or_insert(cx.now + CHECK_INTERVAL);
        }
    }

    pub(crate) fn on_metadata(&mut self, cx: Context<'_>, snapshot: &Arc<Snapshot>) {
        metadata::on_metadata(&mut self.state, cx, snapshot);
        check::leave_silent_leaders(&mut self.state, cx);
    }

    /// The client has followed its addresses to another cluster, which may have given this producer's
    /// id to another. Their batches would then be taken for each other's duplicates.
    pub(crate) fn on_new_cluster(&mut self, cx: Context<'_>) {
        let state = &mut self.state;
        if state.accumulator.settings.is_transactional() {
            let message = "the client has moved to another cluster, which knows nothing of this producer's transactions";
            let error =
                Error::new(ErrorKind::WrongCluster, message).with_recovery(Recovery::Rebuild);
            state.accumulator.txn_state().fatal_error = Some(error.clone());
            state.accumulator.fail_transaction(&error);
            return;
        }
        state.producer_id.forget(&mut state.actions);
        let ids: Vec<_> = state.partitions.all().map(|partition| partition.buffer.id).collect();
        for id in ids {
            state.partitions[id].queue.give_up_producer_id();
        }
        update_all(state, cx, state.partitions.busy_ids());
    }

    pub(crate) fn on_producer_id(&mut self, cx: Context<'_>, outcome: Result<ProducerIdAndEpoch>) {
        self.state.producer_id.on_producer_id(cx.now, outcome);
        self.resume_stalled(cx);
    }

    pub(crate) fn on_partitions_added(&mut self, cx: Context<'_>, outcome: Result<()>) {
        self.state.producer_id.on_partitions_added(cx.now, outcome);
        self.resume_stalled(cx);
    }

    fn resume_stalled(&mut self, cx: Context<'_>) {
        let state = &mut self.state;
        let error = state.producer_id.last_error.clone();
        if let Some(error) = &error {
            tracing::debug!(%error, "records must wait");
            state.accumulator.runtime.stats.on_error(error);
        }
        for id in state.partitions.stalled_ids() {
            match &error {
                Some(error) if !error.is_retriable() => fail_partition(state, cx, id, false, error),
                _ => update(state, cx, id),
            }
        }
    }

    /// An attempt to open a connection has ended.
    pub(crate) fn on_dialled(
        &mut self,
        cx: Context<'_>,
        connection: ConnectionId,
        outcome: Result<()>,
    ) {
        let state = &mut self.state;
        // A broker that refuses a further connection may well go on serving the first.
        if outcome.is_err()
            && connection.index > 0
            && state.accumulator.settings.fixed_connections().is_none()
        {
            lanes::on_failure(state, cx.now, connection.node);
            return update_all(state, cx, state.partitions.busy_ids());
        }
        let queue = state.connections.entry(connection).or_default();
        queue.connect_error = outcome.clone().err();
        let leader_may_have_moved = match outcome {
            Err(error) if !error.is_retriable() => return self.on_unusable(cx, connection, &error),
            Err(_) => true,
            // With acks=0, a closed socket is the only sign that a leader has moved.
            Ok(()) => state.accumulator.settings.acks == Acks::None && queue.has_been_used,
        };
        if leader_may_have_moved {
            let led = state
                .partitions
                .all()
                .filter(|partition| partition.connection() == Some(connection));
            let topics = led.map(|partition| partition.name.topic.clone()).collect();
            state
                .actions
                .push_back(Action::RefreshMetadata(RefreshReason::Failed(connection.node), topics));
        }
    }

    /// This client cannot work with the connection's broker, as when they share no version.
    pub(crate) fn on_unusable(&mut self, cx: Context<'_>, connection: ConnectionId, error: &Error) {
        fail_waiting_for(&mut self.state, cx, connection, error);
    }

    /// For the oldest request in flight on the connection.
    pub(crate) fn on_response(
        &mut self,
        cx: Context<'_>,
        connection: ConnectionId,
        response: Result<Vec<PartitionResponse>, NoResponse>,
    ) {
        response::on_response(&mut self.state, cx, connection, response);
    }

    pub(crate) fn on_job_done(&mut self, cx: Context<'_>, outputs: Vec<JobOutput>) {
        for JobOutput { partition, id, pieces } in outputs {
            self.state.partitions[partition].queue.on_job_done(id, pieces);
            for queue in self.state.connections.values_mut() {
                if queue.splitting == Some(partition) {
                    queue.splitting = None;
                }
            }
            update(&mut self.state, cx, partition);
        }
    }

    pub(crate) fn on_purge(&mut self, cx: Context<'_>, request: PurgeRequest) {
        let state = &mut self.state;
        let error = purged();
        state.purged_through = state.purged_through.max(request.queued_through);
        if request.queued_through.is_some() {
            check::fail_unassigned(state, &error);
        }
        for id in state.partitions.busy_ids() {
            if request.in_flight {
                state.partitions[id].queue.fail_if(|_| false, true, &error);
            }
            update(state, cx, id);
        }
    }

    /// Fails every record that is left.
    pub(crate) fn on_close_timeout(&mut self, cx: Context<'_>) {
        let state = &mut self.state;
        let timeout = state.accumulator.settings.close_timeout;
        let message = format!(
            "the producer closed, and {timeout:?} was not enough to confirm the record (close.timeout.ms)"
        );
        let error = Error::new(ErrorKind::TimedOut, message);
        check::fail_unassigned(state, &error);
        for id in state.partitions.busy_ids() {
            let cause = health::why_late(state, cx, &state.partitions[id]);
            fail_partition(state, cx, id, true, &error.clone().because(cause));
        }
    }
}

/// What is to be done.
impl Sender {
    /// The connections for which [`broker_to_send_to`](Self::broker_to_send_to) is worth calling.
    pub(crate) fn connections_with_work(&self, cx: Context<'_>) -> Vec<ConnectionId> {
        let settings = &self.state.accumulator.settings;
        let connections = self.state.connections.iter();
        connections
            .filter(|(id, queue)| queue.wants_to_send(cx, **id, settings))
            .map(|(id, _)| *id)
            .collect()
    }

    /// The connection's broker, if a request should leave for it now.
    pub(crate) fn broker_to_send_to(
        &mut self,
        cx: Context<'_>,
        connection: ConnectionId,
    ) -> Option<Broker> {
        let queue = self.state.connections.get(&connection)?;
        let wants_to_send = queue.wants_to_send(cx, connection, &self.state.accumulator.settings);
        if !wants_to_send || drain::awaits_more(&mut self.state, cx, connection) {
            return None;
        }
        self.state.snapshot.broker(connection.node)
    }

    /// The batches of that request, once its connection is open. Unless there are none, the caller
    /// must send them, and report to [`on_response`](Self::on_response).
    pub(crate) fn drain(
        &mut self,
        cx: Context<'_>,
        connection: ConnectionId,
        broker: &Broker,
        link: &LinkEstimate,
    ) -> Vec<PartitionBatch> {
        drain::drain(&mut self.state, cx, connection, &broker.address, link)
    }

    /// Turns the batches that have been sealed since the last call into jobs. Those that are
    /// compressed together come back together, and so share a request.
    pub(crate) fn start_compressing(&mut self) {
        let batches = std::mem::take(&mut self.state.to_compress);
        self.state.actions.extend(Job::compress_all(batches).into_iter().map(Action::Run));
    }

    pub(crate) fn next_action(&mut self) -> Option<Action> {
        self.state.actions.pop_front()
    }

    /// When to call [`on_tick`](Self::on_tick) and look for work again, if nothing else happens.
    pub(crate) fn next_deadline(&self, cx: Context<'_>) -> Option<Instant> {
        let state = &self.state;
        let paced = state.connections.iter().map(|(id, queue)| queue.next_deadline(cx, *id));
        let timers = [state.partitions.next_timer(), self.check_at, state.topics.sweep_at];
        timers.into_iter().chain(paced).flatten().min()
    }
}
