//! Renewing locks (KIP-1222). Renewals have a request to themselves, since one that is refused would
//! take its partition's acknowledgements with it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ottla_wire::ResponseError::InvalidRecordState;

use super::action::Action;
use super::context::Context;
use super::session::{BrokerState, Phase, is_worth_retrying, leaves_session_open, usable_part};
use crate::error::{Error, ErrorKind, Result};
use crate::rpc::share_acknowledge::{AcknowledgeType, AcknowledgementBatch, Params, Response};
use crate::share::buffer::{LockId, PendingAcks};

/// Locks that are due within this time share a request.
const GATHER: Duration = Duration::from_secs(1);

/// When the next renewal is due. It forgets the locks that have ended.
pub(super) fn due(broker: &BrokerState, cx: &mut Context<'_>) -> Option<Instant> {
    let now = cx.now;
    let locks = &mut cx.acks(broker.node).locks;
    locks.retain(|_, lock| now < lock.acknowledge_until);
    locks.values().filter_map(|lock| lock.renew_at).min()
}

pub(super) fn send(broker: &mut BrokerState, cx: &mut Context<'_>) {
    let now = cx.now;
    let connection = cx.network.connection(broker.node);
    let (Some(session), Some(connection)) = (&mut broker.session, connection) else {
        return broker
            .end_session(cx, &Error::new(ErrorKind::Connection, "the share session has ended"));
    };
    let unsupported = (!connection.can_renew)
        .then(|| Error::new(ErrorKind::Unsupported, "renewing a lock needs Kafka 4.2 or later"));
    let mut renewed = Vec::new();
    let mut batches = PendingAcks::default();
    let mut is_any_unasked = false;
    // In each partition, the one suspect fetch that this request is for, if it is for one.
    let mut suspects = BTreeMap::new();
    for (id, lock) in &mut cx.acks(broker.node).locks {
        let suspect = lock.is_suspect.then_some(id.arrived_at);
        let is_due = lock.renew_at.is_some_and(|at| at <= now + GATHER);
        if is_due && *suspects.entry(id.partition).or_insert(suspect) == suspect {
            lock.renew_at = None;
            let kind = AcknowledgeType::Renew;
            batches.add(
                now,
                id.partition,
                AcknowledgementBatch { first_offset: id.offset, last_offset: id.offset, kind },
            );
            renewed.push(*id);
            lock.error.clone_from(&unsupported);
            is_any_unasked |= lock.kept_until.is_some();
        }
    }
    if let Some(error) = unsupported {
        if is_any_unasked && cx.settings.renew_for.is_some() {
            cx.shared.report(error);
        }
        return;
    }
    broker.phase = Phase::Renewing { locks: renewed, sent_at: now };
    let params = Params { session_epoch: session.take_epoch(), acknowledgements: batches.take() };
    cx.actions.push_back(Action::Acknowledge(broker.node, params));
}

pub(super) fn on_response(
    broker: &mut BrokerState,
    cx: &mut Context<'_>,
    renewed: Vec<LockId>,
    sent_at: Instant,
    result: Result<Response>,
) {
    if let Err(error) = &result
        && !leaves_session_open(error)
    {
        return broker.end_session(cx, error);
    }
    let now = cx.now;
    let lock_duration = result.as_ref().ok().and_then(|response| response.lock_duration);
    let until = sent_at + usable_part(lock_duration.unwrap_or_default(), cx.settings.max_wait);
    let mut retry_at = None;
    let mut refusal = None;
    let locks = &mut cx.acks(broker.node).locks;
    for id in renewed {
        // It may have been answered meanwhile.
        let Some(lock) = locks.get_mut(&id) else { continue };
        match result.as_ref().map_or_else(Some, |response| response.errors.get(&id.partition)) {
            None => {
                lock.acknowledge_until = lock.acknowledge_until.max(until);
                lock.renewed_at = Some(sent_at);
                lock.is_suspect = false;
                // The application may have asked again since this request left.
                if lock.renew_at.is_none() {
                    lock.schedule(now);
                }
                broker.locked_until = broker.locked_until.max(Some(until));
            }
            Some(error) if is_worth_retrying(error) => {
                lock.renew_at =
                    Some(*retry_at.get_or_insert_with(|| now + broker.ack_backoff.next()));
            }
            // One lock that has ended makes the broker refuse all of its partition.
            Some(error)
                if error.broker_code() == Some(InvalidRecordState.code()) && !lock.is_suspect =>
            {
                lock.is_suspect = true;
                lock.renew_at = Some(now);
            }
            Some(error) => {
                lock.error = Some(error.clone());
                refusal = Some(error);
            }
        }
    }
    if let Some(error) = refusal {
        tracing::warn!(%error, "a lock was not renewed, so its record may be delivered again");
    }
}
