//! Sending acknowledgements to a broker, and retrying them for as long as their locks last.

use super::action::Action;
use super::context::Context;
use super::renew;
use super::session::{AckRetry, BrokerState, Phase, is_worth_retrying, leaves_session_open};
use crate::error::{Error, ErrorKind, Result};
use crate::rpc::share_acknowledge::{Acknowledgements, FINAL_EPOCH, Params, Response};
use crate::share::buffer::finishes_work;

pub(super) fn send(broker: &mut BrokerState, cx: &mut Context<'_>) {
    let Some(session) = &mut broker.session else {
        return broker
            .end_session(cx, &Error::new(ErrorKind::Connection, "the share session has ended"));
    };
    let acks = cx.acks(broker.node);
    acks.is_in_flight = true;
    let acknowledgements = acks.take();
    broker.phase = Phase::Acknowledging(acknowledgements.clone());
    let params = Params { session_epoch: session.take_epoch(), acknowledgements };
    cx.actions.push_back(Action::Acknowledge(broker.node, params));
}

/// Has the broker release all that is still acquired. If this request fails, the broker does the same
/// when the connection closes.
pub(super) fn close_session(broker: &mut BrokerState, cx: &mut Context<'_>) {
    cx.acks(broker.node).on_session_ended();
    if broker.session.is_none() {
        broker.phase = Phase::Closed;
        return;
    }
    broker.phase = Phase::Closing;
    let params = Params { session_epoch: FINAL_EPOCH, acknowledgements: Acknowledgements::new() };
    cx.actions.push_back(Action::Acknowledge(broker.node, params));
}

pub(super) fn on_response(
    broker: &mut BrokerState,
    cx: &mut Context<'_>,
    result: Result<Response>,
) {
    let sent = match broker.take_phase() {
        Phase::Acknowledging(sent) => sent,
        Phase::Renewing { locks, sent_at } => {
            return renew::on_response(broker, cx, locks, sent_at, result);
        }
        _ => {
            broker.phase = Phase::Closed;
            return;
        }
    };
    if let Err(error) = &result
        && !leaves_session_open(error)
    {
        broker.end_session(cx, error);
    }
    let now = cx.now;
    let deadline = broker.ack_retry.take().map(|retry| retry.deadline).or(broker.locked_until);
    let acks = cx.acks(broker.node);
    acks.is_in_flight = false;
    broker.ack_error = None;
    let mut lost_because = None;
    for (id, batches) in sent {
        let error = match &result {
            Ok(response) => response.errors.get(&id),
            Err(error) => Some(error),
        };
        let Some(error) = error else { continue };
        if let Some(deadline) = deadline
            && now < deadline
            && is_worth_retrying(error)
        {
            broker.ack_retry.get_or_insert_with(|| AckRetry {
                at: (now + broker.ack_backoff.next()).min(deadline),
                deadline,
            });
            broker.ack_error = Some(error.clone());
            for batch in batches {
                acks.add(now, id, batch);
            }
        } else if finishes_work(&batches) {
            lost_because = Some(error.clone());
        }
    }
    if let Some(error) = lost_because {
        cx.shared.on_acks_lost(error);
    }
    match broker.ack_retry {
        Some(_) => cx.runtime.stats.on_retry(),
        None => broker.ack_backoff.reset(),
    }
}
