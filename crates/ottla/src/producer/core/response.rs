//! What a Produce response, or the lack of one, does to each batch of its request.
//!
//! | The broker says | The batch |
//! |---|---|
//! | no error, DUPLICATE_SEQUENCE_NUMBER | is confirmed |
//! | NOT_LEADER_OR_FOLLOWER, or any other code that may pass | is sent again unchanged, to whoever leads by then |
//! | nothing: the connection is lost | likewise |
//! | MESSAGE_TOO_LARGE, RECORD_LIST_TOO_LARGE | is sent in halves |
//! | INVALID_RECORD, INVALID_TIMESTAMP, CORRUPT_MESSAGE | is sent without its invalid records |
//! | OUT_OF_ORDER_SEQUENCE_NUMBER, UNKNOWN_PRODUCER_ID, INVALID_PRODUCER_EPOCH | is numbered again under a new epoch |
//! | any other code | fails |
//!
//! A batch that may have been appended all the same is *in doubt* from then on. That is so after
//! NOT_LEADER_OR_FOLLOWER too, which a leader also sends when it is deposed while it waits for its
//! followers. [`batch_queue`](super::batch_queue) has the rules that keep a resend of such a batch safe.

use super::action::Action;
use super::batch_queue::{NextStep, Outcome};
use super::context::{ConnectionId, Context};
use super::state::State;
use super::update::{update, update_all};
use super::{keyless, lanes};
use crate::cluster::RefreshReason;
use crate::error::{Error, ErrorAction, ErrorKind};
use crate::net::NoResponse;
use crate::producer::buffer::{BufferId, RecordError};
use crate::producer::settings::Acks;
use crate::rpc::produce::{self, Appended, PartitionError, PartitionResponse};
use crate::types::Address;

/// For the oldest request on a connection. A response has an entry for each of its batches.
pub(super) fn on_response(
    state: &mut State,
    cx: Context<'_>,
    connection: ConnectionId,
    response: Result<Vec<PartitionResponse>, NoResponse>,
) {
    let queue = state.connections.entry(connection).or_default();
    let Some(request) = queue.in_flight.pop_front() else { return };
    queue.has_been_used = true;
    if response.is_ok() {
        queue.last_response = Some((cx.now, queue.time_on(&request, cx.now)));
    }
    if response.is_err() && request.bytes > state.accumulator.settings.max_request_size {
        queue.has_lost_large_request = true;
    }

    if response.is_ok() {
        keyless::on_response(state, connection.node);
        lanes::on_confirmed(state, cx, connection, &request);
    }
    let has_lost_lanes = response.is_err() && lanes::on_failure(state, cx.now, connection.node);

    let mut entries = response.map(Vec::into_iter);
    for (id, batch_id) in request.batches {
        let outcome = match &mut entries {
            Ok(entries) => {
                let entry = entries.next().unwrap_or(PartitionResponse::LeftOut);
                outcome_of(state, id, entry, &request.address)
            }
            Err(NoResponse { error, reached_socket }) => Outcome::Failed {
                error: error.clone(),
                next: NextStep::Retry,
                in_doubt: *reached_socket,
            },
        };
        if let Outcome::Failed { error, .. } | Outcome::Rejected { error, .. } = &outcome {
            state.accumulator.runtime.stats.on_error(error);
        }
        if let Outcome::Failed { next: NextStep::Retry, .. } = &outcome {
            state.refresh_topic_of(id, RefreshReason::Failed(connection.node));
        }
        state.partitions[id].queue.on_outcome(cx.now, batch_id, outcome);
        update(state, cx, id);
    }
    if has_lost_lanes {
        update_all(state, cx, state.partitions.busy_ids());
    }
}

fn outcome_of(
    state: &mut State,
    id: BufferId,
    entry: PartitionResponse,
    from: &Address,
) -> Outcome {
    let at_unknown_offset = || {
        let partition = state.partitions[id].name.partition;
        Outcome::Appended(Appended { partition, base_offset: None, append_time: None })
    };
    let refused = match entry {
        PartitionResponse::Appended(appended) => return Outcome::Appended(appended),
        PartitionResponse::Refused(refused) => refused,
        PartitionResponse::LeftOut if state.accumulator.settings.acks == Acks::None => {
            return at_unknown_offset();
        }
        PartitionResponse::LeftOut => {
            let message = "the Produce response leaves the partition out";
            let error = Error::new(ErrorKind::Protocol, message);
            return Outcome::Failed { error, next: NextStep::Retry, in_doubt: true };
        }
    };
    let next = match refused.error.error_action() {
        ErrorAction::AlreadyWritten => return at_unknown_offset(),
        ErrorAction::DropRecords => return rejection(&refused, from),
        ErrorAction::Split => NextStep::Split,
        ErrorAction::BumpEpoch => NextStep::BumpEpoch,
        ErrorAction::Fail | ErrorAction::Abort | ErrorAction::Fenced => NextStep::GiveUp,
        // NOT_LEADER_OR_FOLLOWER comes here, as `FindLeader`.
        _ => NextStep::Retry,
    };
    let error = Error::from_broker(refused.error, refused.message.as_deref()).context(from);
    let in_doubt = produce::may_follow_append(refused.error);
    // With the new leader's name, the resend need not wait for a Metadata response (KIP-951).
    if let Some(hint) = refused.new_leader {
        state.actions.push_back(Action::FollowHint(hint));
    }
    Outcome::Failed { error, next, in_doubt }
}

/// For a batch with invalid records. The first one's reason stands for the batch.
fn rejection(refused: &PartitionError, from: &Address) -> Outcome {
    let explain = |reason: Option<&str>| {
        Error::from_broker(refused.error, reason.or(refused.message.as_deref())).context(from)
    };
    let records: Vec<_> = (refused.invalid_records.iter())
        .map(|(&index, reason)| RecordError { index, error: explain(reason.as_deref()) })
        .collect();
    let error = match records.first() {
        Some(first) => first.error.clone(),
        None => explain(None),
    };
    Outcome::Rejected { error, records }
}
