//! KIP-848's one request, and finding out whether to use it.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::messages::ConsumerGroupHeartbeatRequest;
use ottla_wire::messages::DescribeGroupsRequest;

use super::context::MemberContext;
use crate::cluster::CoordinatorConnection;
use crate::error::{Error, ErrorKind, Result};
use crate::group::denial::is_due_to_a_denied_topic;
use crate::group::membership::{GroupHeartbeat, Outcome};
use crate::group::pace::broker_interval;
use crate::rpc::consumer_group_heartbeat::{self, ErrorResponse, FIRST_RELEASED};
use crate::rpc::describe_groups;

/// A KIP-848 join would convert a live classic group, which is its operator's decision.
pub(super) async fn check_protocol(
    member: &MemberContext,
    coordinator: &CoordinatorConnection,
) -> Result<Outcome> {
    if !is_offered(coordinator) {
        return Ok(Outcome::ProtocolChecked(Some("the coordinator does not offer KIP-848")));
    }
    let snapshot = member.cluster.snapshot();
    if snapshot.topics.values().any(|topic| topic.id.is_none() && !topic.partitions.is_empty()) {
        return Ok(Outcome::ProtocolChecked(Some("the cluster gives its topics no ids")));
    }
    // Some mocks lack it.
    if coordinator.connection().version::<DescribeGroupsRequest>().is_err() {
        return Ok(Outcome::ProtocolChecked(None));
    }
    let response =
        coordinator.call(Duration::ZERO, |_| describe_groups::request(&member.group)).await?;
    Ok(match describe_groups::parse(response) {
        Ok(group) if !group.members.is_empty() => {
            Outcome::ProtocolChecked(Some("the group has classic members"))
        }
        Err(broker_error) if broker_error.is_retriable() => Outcome::Refused(broker_error, None),
        // GROUP_ID_NOT_FOUND is also how DescribeGroups responds for a KIP-848 group.
        Ok(_) | Err(_) => Outcome::ProtocolChecked(None),
    })
}

pub(super) async fn heartbeat(
    member: &MemberContext,
    coordinator: &CoordinatorConnection,
    heartbeat: GroupHeartbeat,
) -> Result<Outcome> {
    if !is_offered(coordinator) {
        let broker = coordinator.broker();
        let message = format!("{broker} does not offer KIP-848, which needs Kafka 4.0 or later");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    // One topic without Describe would make the coordinator refuse the whole heartbeat.
    let names = match &heartbeat.subscription {
        Some(subscription) if subscription.pattern.is_none() => {
            &subscription.topics - &subscription.denied
        }
        _ => BTreeSet::new(),
    };
    let subscription = heartbeat.subscription.as_ref().map(|subscription| {
        consumer_group_heartbeat::Subscription {
            topics: &names,
            pattern: subscription.pattern.as_deref(),
            rebalance_timeout: member.settings.rebalance_timeout,
            rack: member.rack.as_deref(),
            server_assignor: member.settings.server_assignor.as_deref(),
        }
    });
    let request = consumer_group_heartbeat::request(&consumer_group_heartbeat::Params {
        group: &member.group,
        member_id: &heartbeat.identity.member_id,
        member_epoch: heartbeat.identity.epoch,
        instance_id: member.settings.instance_id.as_deref(),
        subscription,
        owned: heartbeat.owned.as_ref(),
    });
    let response = coordinator.call(Duration::ZERO, |_| request).await?;
    Ok(match consumer_group_heartbeat::parse(response) {
        Ok(response) => Outcome::HeartbeatAccepted {
            epoch: response.member_epoch,
            interval: broker_interval(response.heartbeat_interval),
            target: response.assignment,
        },
        Err(ErrorResponse { error, message }) => {
            if is_due_to_a_denied_topic(&member.cluster, &error.into(), &names).await {
                Outcome::TopicDenied
            } else {
                Outcome::Refused(error, message)
            }
        }
    })
}

fn is_offered(coordinator: &CoordinatorConnection) -> bool {
    let version = coordinator.connection().version::<ConsumerGroupHeartbeatRequest>();
    version.is_ok_and(|version| version >= FIRST_RELEASED)
}
