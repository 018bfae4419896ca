//! The producer's task. It tells the core what has happened, and does what the core decides.

mod connections;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use connections::{ConnectionEvent, Connections};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::buffer::Accumulator;
use super::core::{Action, Job, JobOutput, Sender};
use super::transactions::{TransactionManager, retry_policy};
use crate::backoff::Backoff;
use crate::cluster::{Cluster, MetadataWatch};
use crate::error::Result;
use crate::rpc::init_producer_id::{self, ProducerIdAndEpoch};
use crate::rpc::produce::Versions;
use crate::runtime::{finish, now, sleep_until};

pub(super) struct ProducerTask {
    sender: Sender,
    accumulator: Arc<Accumulator>,
    cluster: Cluster,
    watch: MetadataWatch,
    connections: Connections,
    transactions: Option<Arc<TransactionManager>>,
    init_producer_id: Option<BoxFuture<'static, Result<ProducerIdAndEpoch>>>,
    add_partitions: Option<BoxFuture<'static, Result<()>>>,
    jobs: FuturesUnordered<BoxFuture<'static, Vec<JobOutput>>>,
}

impl ProducerTask {
    pub(super) fn new(
        cluster: Cluster,
        accumulator: Arc<Accumulator>,
        transactions: Option<Arc<TransactionManager>>,
    ) -> Self {
        let runtime = cluster.runtime();
        let policy =
            if transactions.is_some() { retry_policy(runtime.retry) } else { runtime.retry };
        let backoff = Backoff::new(&policy, runtime.random());
        Self {
            watch: cluster.watch(),
            sender: Sender::new(now(), accumulator.clone(), cluster.snapshot(), backoff),
            connections: Connections::new(
                cluster.clone(),
                accumulator.settings.fixed_connections(),
            ),
            accumulator,
            cluster,
            transactions,
            init_producer_id: None,
            add_partitions: None,
            jobs: FuturesUnordered::new(),
        }
    }

    pub(super) async fn run(self) {
        let backlog = self.accumulator.backlog.clone();
        let mut work = pin!(self.work_until_closed());
        poll_fn(|cx| backlog.wake_once_after(|| work.poll_unpin(cx))).await;
    }

    async fn work_until_closed(mut self) {
        let accumulator = self.accumulator.clone();
        let mut cluster_changes = self.cluster.changes();
        loop {
            let mut mail = accumulator.mailbox.take();
            let purges = std::mem::take(&mut mail.purges);
            let close_by = mail.closed_at.map(|at| at + accumulator.settings.close_timeout);
            let began = now();
            let cx = self.connections.context(began);
            let changes = self.cluster.changes();
            if std::mem::replace(&mut cluster_changes, changes) != changes {
                self.sender.on_new_cluster(cx);
            }
            self.sender.on_mail(cx, mail);
            for (request, done) in purges {
                self.sender.on_purge(cx, request);
                let _ = done.send(());
            }
            if close_by.is_some_and(|deadline| deadline <= began) {
                self.sender.on_close_timeout(cx);
                return;
            }
            self.sender.on_tick(cx);
            self.perform_actions();
            self.send_requests();
            self.sender.start_compressing();
            self.perform_actions();

            // With a later time, a deadline that has passed since the requests left would be missed.
            let deadline = self.sender.next_deadline(self.connections.context(began));
            let wake_at = deadline.into_iter().chain(close_by).min();
            let wakes_soon = wake_at.is_some_and(|at| at <= began + accumulator.settings.linger);
            if !accumulator.mailbox.may_sleep(wakes_soon) {
                tokio::task::coop::consume_budget().await;
                continue;
            }
            tokio::select! {
                biased;
                () = sleep_until(wake_at) => {}
                () = self.watch.changed() => {
                    self.sender.on_metadata(self.connections.context(now()), &self.watch.snapshot());
                }
                outcome = finish(&mut self.init_producer_id) => {
                    self.sender.on_producer_id(self.connections.context(now()), outcome);
                }
                outcome = finish(&mut self.add_partitions) => {
                    self.sender.on_partitions_added(self.connections.context(now()), outcome);
                }
                (id, event) = self.connections.next_event() => {
                    let cx = self.connections.context(now());
                    match event {
                        ConnectionEvent::Dialled(outcome) => self.sender.on_dialled(cx, id, outcome),
                        ConnectionEvent::Response(response) => self.sender.on_response(cx, id, response),
                    }
                }
                Some(outputs) = self.jobs.next() => {
                    self.sender.on_job_done(self.connections.context(now()), outputs);
                }
                () = accumulator.incomplete.settled(u64::MAX), if close_by.is_some() => return,
                () = accumulator.mailbox.wake_task.notified() => {}
            }
        }
    }

    fn send_requests(&mut self) {
        let settings = &self.accumulator.settings;
        for id in self.sender.connections_with_work(self.connections.context(now())) {
            while let Some(broker) =
                self.sender.broker_to_send_to(self.connections.context(now()), id)
                && let Some(connection) = self.connections.open(id, &broker)
            {
                let cx = self.connections.context(now());
                let is_transaction_v1 =
                    settings.is_transactional() && !self.accumulator.txn_state().is_v2;
                let versions = match Versions::of(&connection, is_transaction_v1) {
                    Ok(versions) => versions,
                    Err(error) => {
                        self.sender.on_unusable(cx, id, &error);
                        break;
                    }
                };
                let batches = self.sender.drain(cx, id, &broker, &connection.link());
                if !batches.is_empty() {
                    self.connections.send(id, connection, versions, settings, batches);
                }
            }
        }
    }

    fn perform_actions(&mut self) {
        while let Some(action) = self.sender.next_action() {
            match action {
                Action::Watch(topic) => self.watch.add(&topic),
                Action::Unwatch(topic) => self.watch.remove(&topic),
                Action::RefreshMetadata(reason, topics) => {
                    self.watch.request_refresh(reason, &topics)
                }
                Action::FollowHint(hint) => self.watch.hint(hint),
                Action::Connect(id, broker) => drop(self.connections.open(id, &broker)),
                Action::HangUp(id) => self.connections.hang_up(id),
                Action::InitProducerId { not_before } => {
                    let call = init_producer_id(self.cluster.clone());
                    self.init_producer_id = Some(delay_until(not_before, call).boxed());
                }
                Action::AddPartitionsToTxn { not_before } => {
                    if let Some(transactions) = self.transactions.clone() {
                        let call = async move { transactions.add_partitions().await };
                        self.add_partitions = Some(delay_until(not_before, call).boxed());
                    }
                }
                Action::Run(job) => self.start(job),
            }
        }
    }

    fn start(&mut self, job: Job) {
        let if_lost = job.output_if_lost();
        let accumulator = self.accumulator.clone();
        let running = self.cluster.runtime().job(job.is_heavy(), move || job.run(&accumulator));
        self.jobs.push(running.map(|outputs| outputs.unwrap_or(if_lost)).boxed());
    }
}

impl Drop for ProducerTask {
    /// However the task ends, no delivery is left waiting.
    fn drop(&mut self) {
        self.accumulator.stop();
    }
}

async fn delay_until<T>(not_before: Instant, call: impl Future<Output = T>) -> T {
    if not_before > now() {
        sleep_until(Some(not_before)).await;
    }
    call.await
}

async fn init_producer_id(cluster: Cluster) -> Result<ProducerIdAndEpoch> {
    let response = cluster.call_any_broker(|_| init_producer_id::request_for_idempotence()).await;
    let producer = response
        .and_then(|response| {
            Ok(init_producer_id::parse(&response).inspect_err(|_| cluster.rotate())?)
        })
        .map_err(init_producer_id::explain_if_unsupported)?;
    tracing::debug!(id = producer.id, "got a producer id");
    Ok(producer)
}
