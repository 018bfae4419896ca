//! Finding a coordinator, and the requests of both group protocols.

use std::time::Duration;

use ottla_wire::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use ottla_wire::messages::find_coordinator_response::Coordinator;
use ottla_wire::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use ottla_wire::messages::leave_group_response::MemberResponse;
use ottla_wire::messages::*;
use ottla_wire::{ResponseError, StrBytes, text};
use tokio::sync::oneshot;

use super::{Call, code, topic_admin};
use crate::authorizer::Resource;
use crate::group::{Classic, Kind, Parked};
use crate::state::{Shared, State};

/// From this version a new member is first told its id, and then joins with it (KIP-394).
const FIRST_TO_REQUIRE_ID: i16 = 4;
/// The type of resource by which requests for configs name a group.
const GROUP_RESOURCE: i8 = 32;

pub(super) fn find_coordinator(
    state: &mut State,
    call: &Call<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let resource = if request.key_type == 1 { Resource::TransactionalId } else { Resource::Group };
    let mut find = |key: StrBytes| {
        let id = if resource == Resource::TransactionalId {
            state.transaction_coordinator(&key)
        } else {
            state.group(&key).coordinator
        };
        let id = id.ok_or(ResponseError::CoordinatorNotAvailable);
        let id = call.admit_to(state, resource, &key).and(id);
        let found = Coordinator::default().with_key(key).with_error_code(code(&id));
        match id {
            Ok(id) => found
                .with_node_id(BrokerId(id))
                .with_host(text(&state.brokers[&id].host))
                .with_port(state.brokers[&id].port.into()),
            Err(_) => found.with_node_id(BrokerId(-1)).with_port(-1),
        }
    };
    let response = FindCoordinatorResponse::default();
    if call.version >= 4 {
        return response
            .with_coordinators(request.coordinator_keys.into_iter().map(find).collect());
    }
    let Coordinator { error_code, node_id, host, port, .. } = find(request.key);
    response.with_error_code(error_code).with_node_id(node_id).with_host(host).with_port(port)
}

pub(super) async fn join(
    shared: &Shared,
    call: &Call<'_>,
    mut request: JoinGroupRequest,
) -> JoinGroupResponse {
    let refuse = |error: ResponseError| JoinGroupResponse::default().with_error_code(error.code());
    let (name, protocol_type) = (request.group_id.clone(), request.protocol_type.clone());
    if request.member_id.is_empty() {
        match shared
            .peek(|state| Ok(call.coordinated(state, &name)?.classic.issue_id(call.client_id)))
        {
            Ok(id) if call.version < FIRST_TO_REQUIRE_ID || request.group_instance_id.is_some() => {
                request.member_id = id
            }
            Ok(id) => return refuse(ResponseError::MemberIdRequired).with_member_id(id),
            Err(error) => return refuse(error),
        }
    }
    let joined = park(shared, call, &name, |group, reply| group.join(request, reply)).await;
    joined.map_or_else(refuse, |response| response.with_protocol_type(Some(protocol_type)))
}

pub(super) async fn sync(
    shared: &Shared,
    call: &Call<'_>,
    request: SyncGroupRequest,
) -> SyncGroupResponse {
    let name = request.group_id.clone();
    let response = SyncGroupResponse::default()
        .with_protocol_type(request.protocol_type.clone())
        .with_protocol_name(request.protocol_name.clone());
    let synced = park(shared, call, &name, |group, reply| group.sync(request, reply)).await;
    response.with_error_code(code(&synced)).with_assignment(synced.unwrap_or_default())
}

async fn park<T>(
    shared: &Shared,
    call: &Call<'_>,
    name: &str,
    enter: impl FnOnce(&mut Classic, Parked<T>),
) -> Result<T, ResponseError> {
    let (reply, answer) = oneshot::channel();
    shared.change(|state| match call.coordinated(state, name)? {
        group if group.consumer.is_empty() => {
            enter(&mut group.classic, reply);
            group.note_members();
            Ok(())
        }
        _ => Err(ResponseError::InconsistentGroupProtocol),
    })?;
    // The reply is dropped when the same member asks again on another connection.
    answer.await.unwrap_or(Err(ResponseError::RebalanceInProgress))
}

pub(super) fn heartbeat(
    state: &mut State,
    call: &Call<'_>,
    request: HeartbeatRequest,
) -> HeartbeatResponse {
    let group = call.coordinated(state, &request.group_id);
    let who = (&request.member_id, &request.group_instance_id);
    let result = group.and_then(|group| group.classic.heartbeat(who, request.generation_id));
    HeartbeatResponse::default().with_error_code(code(&result))
}

pub(super) fn leave(
    state: &mut State,
    call: &Call<'_>,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let response = LeaveGroupResponse::default();
    match call.coordinated(state, &request.group_id) {
        Err(error) => response.with_error_code(error.code()),
        Ok(group) if call.version < 3 => {
            response.with_error_code(code(&group.leave((&request.member_id, &None))))
        }
        Ok(group) => {
            let members = request.members.into_iter().map(|member| {
                MemberResponse::default()
                    .with_error_code(code(
                        &group.leave((&member.member_id, &member.group_instance_id)),
                    ))
                    .with_member_id(member.member_id)
                    .with_group_instance_id(None)
            });
            response.with_members(members.collect())
        }
    }
}

pub(super) fn consumer_heartbeat(
    state: &mut State,
    call: &Call<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let allowed = state.topics.iter().filter(|(name, _)| !call.is_denied(state, name));
    let topics = allowed.map(|(name, t)| (name.clone(), t.id, t.partitions.len())).collect();
    // One name that may not be described fails the whole heartbeat. A pattern just skips it.
    let mut names = request.subscribed_topic_names.iter().flatten();
    if names.any(|name| call.is_denied(state, name)) {
        let error = ResponseError::TopicAuthorizationFailed;
        return ConsumerGroupHeartbeatResponse::default().with_error_code(error.code());
    }
    let answer = call.coordinated(state, &request.group_id).and_then(|group| {
        match group.classic.members().count() {
            0 if !group.share.is_in_use() => {
                let response = group.consumer.heartbeat(request, &topics);
                group.note_members();
                response
            }
            _ => Err(ResponseError::GroupIdNotFound),
        }
    });
    let response = ConsumerGroupHeartbeatResponse::default().with_error_code(code(&answer));
    answer.unwrap_or(response)
}

/// As in Kafka, this request sees classic members only.
pub(super) fn describe(
    state: &mut State,
    call: &Call<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let groups = request.groups.into_iter().map(|name| {
        let group = call.coordinated(state, &name);
        let described = DescribedGroup::default().with_error_code(code(&group)).with_group_id(name);
        let Ok(group) = group else { return described };
        let members = group.classic.members().map(|(id, assignment)| {
            DescribedGroupMember::default()
                .with_member_metadata(group.classic.subscription_of(&id))
                .with_client_id(Classic::client_id_of(&id))
                .with_member_id(id)
                .with_member_assignment(assignment)
        });
        let state =
            if group.kind() == Some(Kind::Classic) { group.classic.state() } else { "Dead" };
        described
            .with_protocol_type("consumer".into())
            .with_group_state(state.into())
            .with_protocol_data(group.classic.protocol())
            .with_members(members.collect())
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub(super) fn alter_configs(
    state: &mut State,
    call: &Call<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let results = request.resources.into_iter().map(|resource| {
        let kind = if resource.resource_type == GROUP_RESOURCE {
            Resource::Group
        } else {
            Resource::Topic
        };
        let result = call.admit_to(state, kind, &resource.resource_name).and_then(|()| {
            match resource.resource_type {
                GROUP_RESOURCE => alter_group_configs(state, &resource),
                topic_admin::TOPIC_RESOURCE => {
                    topic_admin::alter_configs(state, &resource, request.validate_only)
                }
                _ => Err(ResponseError::InvalidRequest),
            }
        });
        AlterConfigsResourceResponse::default()
            .with_error_code(code(&result))
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
    });
    IncrementalAlterConfigsResponse::default().with_responses(results.collect())
}

/// Only a few of a group's settings can be set.
fn alter_group_configs(
    state: &mut State,
    resource: &incremental_alter_configs_request::AlterConfigsResource,
) -> Result<(), ResponseError> {
    let group = state.group(&resource.resource_name);
    for config in &resource.configs {
        let value = config.value.as_deref();
        let millis = value.and_then(|value| value.parse::<u32>().ok());
        let time =
            millis.map(|ms| Duration::from_millis(ms.into())).ok_or(ResponseError::InvalidConfig);
        match (config.name.as_str(), value) {
            ("consumer.session.timeout.ms", _) => group.consumer.session = time?,
            ("consumer.heartbeat.interval.ms", _) => group.consumer.heartbeat_interval = time?,
            ("share.record.lock.duration.ms", _) => group.share.lock = time?,
            ("share.delivery.count.limit", Some(limit)) => {
                group.share.most_deliveries = limit.parse().or(Err(ResponseError::InvalidConfig))?
            }
            ("share.auto.offset.reset", Some(end @ ("earliest" | "latest"))) => {
                group.share.starts_at_beginning = end == "earliest"
            }
            _ => return Err(ResponseError::InvalidConfig),
        }
    }
    Ok(())
}
