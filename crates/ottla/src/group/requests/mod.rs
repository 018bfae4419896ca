//! Carrying out what the machine of either protocol has requested, and telling it the outcome.

mod assign;
mod classic;
mod completeness;
mod context;
mod heartbeat;

pub(crate) use assign::AssignmentInputs;
pub(crate) use context::MemberContext;

use super::membership::{Outcome, Request};
use crate::cluster::{CoordinatorConnection, MetadataWatch};

pub(crate) struct Executed {
    pub(crate) outcome: Outcome,
    /// If an assignment was made or checked: what that rests on, and a watch that keeps those topics
    /// in the cache until the caller has one of its own.
    pub(crate) inputs: Option<(AssignmentInputs, MetadataWatch)>,
}

pub(crate) async fn execute(
    member: &MemberContext,
    to: &CoordinatorConnection,
    request: Request,
) -> Executed {
    let mut inputs = None;
    let outcome = match request {
        Request::Join(member_id, subscription) => {
            classic::join(member, to, &member_id, &subscription, &mut inputs).await
        }
        Request::Assign(strategy, members) => {
            assign::assign(member, strategy, members, &mut inputs).await
        }
        Request::Sync(generation, assignments) => {
            classic::sync(member, to, &generation, assignments).await
        }
        Request::Heartbeat(generation) => classic::heartbeat(member, to, &generation).await,
        Request::Leave(member_id, reason) => classic::leave(member, to, &member_id, reason).await,
        Request::CheckCoverage(topics) => {
            assign::check_coverage(member, to, &topics, &mut inputs).await
        }
        Request::CheckAssignment(check) => {
            Ok(Outcome::Checked(completeness::check(member, to, &check).await))
        }
        Request::CheckProtocol => heartbeat::check_protocol(member, to).await,
        Request::ConsumerGroupHeartbeat(contents) => {
            heartbeat::heartbeat(member, to, contents).await
        }
    };
    Executed { outcome: outcome.unwrap_or_else(Outcome::Failed), inputs }
}
