//! One ShareFetch, from connecting to handing its records to the buffer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::Action;
use super::context::{Context, ShareConnection};
use super::renew;
use super::session::{
    ArrivedFetch, BrokerState, Phase, SentFetch, Session, leaves_session_open, usable_part,
};
use crate::cluster::RefreshReason;
use crate::error::{Error, ErrorAction, ErrorKind, Result};
use crate::rpc::share_fetch::{self, PartitionError, Response};
use crate::share::buffer::{Acquisition, Unpacked};

/// The most time that a fetch should spend on the link. Locks run meanwhile, and brokers allow none
/// shorter than 15 s by default.
const DOWNLOAD_TIME: Duration = Duration::from_secs(3);
/// The longest pause after a broker has returned a fetch empty before its wait was over.
const EMPTY_FETCH_PAUSE: Duration = Duration::from_millis(500);

pub(super) fn begin(broker: &mut BrokerState, cx: &mut Context<'_>) {
    // A session that has just ended may still have its connection, until the task has hung up.
    if broker.session.is_some()
        && let Some(connection) = cx.network.connection(broker.node)
    {
        return send(broker, cx, cx.now, &connection);
    }
    if broker.session.is_some() {
        broker.end_session(cx, &connection_closed());
    }
    match cx.snapshot.broker(broker.node) {
        Some(target) => {
            broker.phase = Phase::Connecting { began: cx.now };
            cx.actions.push_back(Action::Connect(target));
        }
        None => {
            let error =
                Error::new(ErrorKind::Connection, format!("broker {} is gone", broker.node));
            finish(broker, cx, cx.now, false, Some(error));
        }
    }
}

/// The fetch goes out even if the receive that wanted it has given up. On a slow link, a caller
/// that polls with a short timeout would otherwise never be served.
pub(super) fn on_connected(broker: &mut BrokerState, cx: &mut Context<'_>, result: Result<()>) {
    let Phase::Connecting { began } = broker.take_phase() else { return };
    match result.and_then(|()| cx.network.connection(broker.node).ok_or_else(connection_closed)) {
        Ok(_) if cx.shared.is_closing || broker.partitions.is_empty() => {}
        Ok(connection) => send(broker, cx, began, &connection),
        Err(error) => finish(broker, cx, began, false, Some(error)),
    }
}

pub(super) fn on_response(
    broker: &mut BrokerState,
    cx: &mut Context<'_>,
    result: Result<Response>,
) {
    let Phase::Fetching(mut sent) = broker.take_phase() else { return };
    let response = match result {
        Ok(response) => response,
        Err(error) => return on_refused(broker, cx, sent, error),
    };
    // The locks began before the download did, at the end of the fetch's wait at the latest.
    let max_wait = cx.settings.max_wait;
    let lock = response.lock_duration;
    let locked_at = cx.now.min(sent.sent_at + max_wait);
    let acknowledge_until = locked_at + usable_part(lock, max_wait);
    let mut arrived = ArrivedFetch {
        began: sent.began,
        partitions: Vec::new(),
        acknowledge_until,
        deliver_until: acknowledge_until,
        error: None,
    };

    let mut to_unpack = Vec::new();
    for partition in response.partitions {
        let Some(name) = sent.partitions.remove(&partition.id) else { continue };
        match partition.result {
            Ok(records) if records.acquired.is_empty() => {}
            Ok(records) => {
                arrived.partitions.push((partition.id, name));
                to_unpack.push(records);
            }
            Err(PartitionError { error, new_leader }) => {
                if let Some(leader) = new_leader {
                    cx.actions.push_back(Action::FollowHint(
                        leader.of(&name, Some(partition.id.topic_id)),
                    ));
                }
                arrived.error =
                    Some(error.context(format_args!("cannot read {name}")).about(&name));
            }
        }
    }
    if to_unpack.is_empty() {
        return finish(broker, cx, arrived.began, false, arrived.error);
    }

    let download = cx.now - locked_at;
    if download > lock / 2 {
        // A broker sends whole batches, so these would be as late again. Left undelivered, they
        // would reach the group's limit on deliveries and be discarded unseen.
        arrived.deliver_until = cx.now + lock;
        let message = format!(
            "a fetch from broker {} took {download:.1?} of a lock of {lock:?}, so its records may come again; raise the group's share.record.lock.duration.ms, or produce smaller batches",
            broker.node
        );
        arrived.error.get_or_insert(Error::new(ErrorKind::TimedOut, message));
    }
    let bytes: usize = to_unpack.iter().map(|records| records.batches.len()).sum();
    cx.runtime.stats.count(|counts| counts.bytes_read += bytes as u64);
    broker.phase = Phase::Unpacking(arrived);
    cx.actions.push_back(Action::Unpack(broker.node, to_unpack));
}

pub(super) fn on_unpacked(
    broker: &mut BrokerState,
    cx: &mut Context<'_>,
    result: Result<Vec<Unpacked>>,
) {
    let Phase::Unpacking(mut arrived) = broker.take_phase() else { return };
    let unpacked = match result {
        Ok(unpacked) => unpacked,
        Err(error) => return finish(broker, cx, arrived.began, false, Some(error)),
    };
    broker.locked_until = broker.locked_until.max(Some(arrived.acknowledge_until));
    let now = cx.now;
    let mut record_count = 0;
    for ((id, name), Unpacked { decoded_batches, records, rest, failure }) in
        arrived.partitions.into_iter().zip(unpacked)
    {
        let acks = cx.acks(broker.node);
        for batch in rest {
            acks.add(now, id, batch);
        }
        if let Some((offset, cause)) = failure {
            let message =
                format!("cannot read {name} at offset {offset}, so those records are released");
            arrived.error = Some(
                Error::new(ErrorKind::CorruptRecords, message)
                    .about(&name)
                    .because(Error::wire(cause)),
            );
        }
        if records.is_empty() {
            continue;
        }
        record_count += records.len();
        let acquisition = Acquisition {
            session: acks.session,
            buffer: Arc::downgrade(cx.buffer),
            name,
            id,
            node: broker.node,
            acknowledge_until: arrived.acknowledge_until,
            deliver_until: arrived.deliver_until,
            arrived_at: now,
            renew_for: cx.settings.renew_for.or(cx.shared.default_renew_for),
            decoded_batches,
        };
        cx.shared.on_acquired(now, acquisition, records);
    }
    cx.runtime.stats.count(|counts| counts.records_read += record_count as u64);
    // Offsets that were all gaps are progress too.
    let made_progress = record_count > 0 || arrived.error.is_none();
    finish(broker, cx, arrived.began, made_progress, arrived.error);
}

fn send(
    broker: &mut BrokerState,
    cx: &mut Context<'_>,
    began: Instant,
    connection: &ShareConnection,
) {
    // A renewal cannot pass a fetch that the broker holds.
    let until_renewal =
        renew::due(broker, cx).map_or(Duration::MAX, |at| at.saturating_duration_since(cx.now));
    let session = broker.session.get_or_insert_with(Session::new);
    let mut forgotten = std::mem::replace(&mut session.partitions, broker.partitions.clone());
    forgotten.retain(|id, _| !broker.partitions.contains_key(id));
    let params = share_fetch::Params {
        session_epoch: session.take_epoch(),
        max_wait: cx.settings.max_wait.min(until_renewal),
        max_bytes: connection.link.bytes_in(DOWNLOAD_TIME).min(cx.settings.max_bytes),
        max_records: cx.settings.max_records.min(cx.shared.fetch_limit.unwrap_or(usize::MAX)),
        partitions: broker.partitions.keys().copied().collect(),
        forgotten: forgotten.keys().copied().collect(),
    };
    broker.phase = Phase::Fetching(SentFetch {
        began,
        sent_at: connection.throttled_until.map_or(cx.now, |until| until.max(cx.now)),
        opens_session: params.session_epoch == share_fetch::INITIAL_EPOCH,
        partitions: broker.partitions.clone(),
        forgotten,
    });
    cx.actions.push_back(Action::Fetch(broker.node, params));
}

/// The request has failed as a whole.
fn on_refused(broker: &mut BrokerState, cx: &mut Context<'_>, sent: SentFetch, mut error: Error) {
    if let Some(session) = &mut broker.session
        && !sent.opens_session
        && leaves_session_open(&error)
    {
        // The broker may not have forgotten what it was told to.
        session.partitions.extend(sent.forgotten);
    } else {
        broker.end_session(cx, &error);
        if error.error_action() == Some(ErrorAction::ResetSession) {
            // A new session cures it, as it does a lost connection, so the application need not hear of it.
            error = Error::new(ErrorKind::Connection, error.to_string());
        }
    }
    finish(broker, cx, sent.began, false, Some(error));
}

/// There is a pause only if nothing came, so that one failing partition does not slow the others.
fn finish(
    broker: &mut BrokerState,
    cx: &mut Context<'_>,
    began: Instant,
    made_progress: bool,
    error: Option<Error>,
) {
    if let Some(error) = &error
        && !made_progress
    {
        cx.runtime.stats.on_error(error);
        cx.runtime.stats.on_retry();
        broker.fetch_not_before = Some(cx.now + broker.fetch_backoff.after(error.broker_error()));
    } else {
        broker.fetch_backoff.reset();
        let pause = cx.settings.max_wait.min(EMPTY_FETCH_PAUSE);
        broker.fetch_not_before = if made_progress { None } else { Some(began + pause) };
    }
    match &error {
        Some(error) => {
            let (problem, _) = broker.check(cx);
            broker.refresh_metadata(cx, problem.unwrap_or(RefreshReason::Failed(broker.node)));
            cx.on_retried_failure(error, &mut broker.fetch_failures);
        }
        None => broker.fetch_failures.on_success(),
    }
    broker.fetch_error = error;
}

fn connection_closed() -> Error {
    Error::new(ErrorKind::Connection, "the connection has closed")
}
