//! The classic protocol's requests to the coordinator.

use std::time::Duration;

use ottla_wire::messages::JoinGroupRequest;

use super::assign::{self, AssignmentInputs};
use super::context::MemberContext;
use crate::cluster::{CoordinatorConnection, MetadataWatch};
use crate::error::{BrokerError, Error, ErrorKind, Result};
use crate::group::membership::{Generation, GroupAssignment, JoinSubscription, Outcome};
use crate::group::payload;
use crate::rpc::join_group::{self, Response};
use crate::rpc::{heartbeat, leave_group, sync_group};

pub(super) async fn join(
    member: &MemberContext,
    coordinator: &CoordinatorConnection,
    member_id: &str,
    subscription: &JoinSubscription,
    inputs: &mut Option<(AssignmentInputs, MetadataWatch)>,
) -> Result<Outcome> {
    let settings = &member.settings;
    let mut protocols = Vec::new();
    for strategy in settings.strategies() {
        let metadata =
            payload::encode_subscription(subscription, strategy, member.rack.as_deref())?;
        protocols.push((strategy.name(), metadata));
    }
    let params = join_group::Params {
        member: member.with_id(member_id),
        session_timeout: settings.session_timeout(),
        rebalance_timeout: settings.rebalance_timeout,
        protocols,
        reason: subscription.reason,
    };
    let version = coordinator.connection().version::<JoinGroupRequest>()?;
    let request = join_group::request(version, params)?;
    let response = coordinator.send(&request, version, settings.rebalance_timeout).await?;
    match join_group::parse(response) {
        Ok(Response::Joined { member_id, generation, protocol, mut members, skips_assignment }) => {
            let Some(strategy) =
                settings.strategies().iter().find(|offered| offered.name() == protocol)
            else {
                let message = format!(
                    "the coordinator chose the strategy {protocol:?}, which was not offered"
                );
                return Err(Error::new(ErrorKind::Protocol, message));
            };
            let generation =
                Generation { member_id, number: generation, strategy: strategy.clone() };
            // Such a leader syncs as a follower does, but must still notice new partitions.
            if let Some(members) = members.take_if(|_| skips_assignment) {
                assign::take_over(member, strategy, members, inputs).await?;
            }
            Ok(Outcome::Joined(generation, members))
        }
        Ok(Response::IdIssued(member_id)) => Ok(Outcome::IdIssued(member_id)),
        Err(broker_error) => Ok(Outcome::Refused(broker_error, None)),
    }
}

pub(super) async fn sync(
    member: &MemberContext,
    coordinator: &CoordinatorConnection,
    generation: &Generation,
    assignments: GroupAssignment,
) -> Result<Outcome> {
    let who = member.with_id(&generation.member_id);
    let request =
        sync_group::request(who, generation.number, generation.strategy.name(), assignments);
    let response = coordinator.call(member.settings.rebalance_timeout, |_| request).await?;
    match sync_group::parse(response) {
        Ok(assignment) => {
            let (target, is_guarded) = payload::decode_assignment(&assignment)?;
            Ok(Outcome::Synced { target, is_guarded })
        }
        Err(broker_error) => Ok(Outcome::Refused(broker_error, None)),
    }
}

pub(super) async fn heartbeat(
    member: &MemberContext,
    coordinator: &CoordinatorConnection,
    generation: &Generation,
) -> Result<Outcome> {
    let request = heartbeat::request(member.with_id(&generation.member_id), generation.number);
    let response = coordinator.call(Duration::ZERO, |_| request).await?;
    Ok(accepted_or_refused(heartbeat::parse(&response)))
}

pub(super) async fn leave(
    member: &MemberContext,
    coordinator: &CoordinatorConnection,
    member_id: &str,
    reason: &str,
) -> Result<Outcome> {
    let request = |version| leave_group::request(version, member.with_id(member_id), reason);
    let response = coordinator.call(Duration::ZERO, request).await?;
    Ok(accepted_or_refused(leave_group::parse(&response)))
}

fn accepted_or_refused(result: Result<(), BrokerError>) -> Outcome {
    match result {
        Ok(()) => Outcome::Accepted,
        Err(broker_error) => Outcome::Refused(broker_error, None),
    }
}
