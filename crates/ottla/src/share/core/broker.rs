//! Which request one broker gets next.

use std::time::{Duration, Instant};

use super::context::Context;
use super::session::{BrokerState, Phase};
use super::{acknowledge, fetch, renew};

/// While the application has records left, its acknowledgements gather for so long.
const LINGER: Duration = Duration::from_millis(100);

/// Sends what is due, and gives the moment at which to look again.
pub(super) fn advance(broker: &mut BrokerState, cx: &mut Context<'_>) -> Option<Instant> {
    if matches!(broker.phase, Phase::Idle) {
        send_next(broker, cx);
    }
    match broker.phase {
        Phase::Idle => {
            let deadlines =
                [acknowledge_at(broker, cx), renew::due(broker, cx), broker.fetch_not_before];
            deadlines.into_iter().flatten().filter(|at| *at > cx.now).min()
        }
        Phase::Unpacking(_) | Phase::Closed => None,
        Phase::Connecting { .. }
        | Phase::Fetching(_)
        | Phase::Acknowledging(_)
        | Phase::Renewing { .. }
        | Phase::Closing => {
            let (problem, next_check) = broker.check(cx);
            if let Some(reason) = problem {
                broker.refresh_metadata(cx, reason);
            }
            next_check
        }
    }
}

fn send_next(broker: &mut BrokerState, cx: &mut Context<'_>) {
    // A steady flow of acknowledgements must not keep a renewal from its turn.
    if !cx.shared.is_closing && renew::due(broker, cx).is_some_and(|at| at <= cx.now) {
        renew::send(broker, cx);
    }
    if matches!(broker.phase, Phase::Idle)
        && acknowledge_at(broker, cx).is_some_and(|at| at <= cx.now)
    {
        acknowledge::send(broker, cx);
    }
    if !matches!(broker.phase, Phase::Idle) {
        return;
    }
    if cx.shared.is_closing {
        // The request that closes a session cannot be retried, so acknowledgements go before it.
        if cx.acks(broker.node).is_settled() {
            acknowledge::close_session(broker, cx);
        }
    } else if cx.shared.wants_records(cx.now)
        && !broker.partitions.is_empty()
        && broker.fetch_not_before.is_none_or(|at| at <= cx.now)
    {
        fetch::begin(broker, cx);
    }
}

/// When the acknowledgements that are waiting are to be sent. They go before any fetch, which the
/// broker may hold.
fn acknowledge_at(broker: &BrokerState, cx: &mut Context<'_>) -> Option<Instant> {
    let since = cx.acks(broker.node).unsent_since?;
    let is_urgent =
        cx.shared.wants_records(cx.now) || cx.shared.is_flushing || cx.shared.is_closing;
    let at = if is_urgent { cx.now } else { since + LINGER };
    Some(broker.ack_retry.map_or(at, |retry| at.max(retry.at)))
}
