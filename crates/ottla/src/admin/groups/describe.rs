//! Finds out what kind of group an id names, and who its members are.
//!
//! Each kind has a request of its own, to which a group of any other kind does not exist. So they
//! are tried in turn: ConsumerGroupDescribe, ShareGroupDescribe, DescribeGroups, StreamsGroupDescribe,
//! and last ListGroups, which shows every kind but no members.

use std::collections::BTreeMap;

use bytes::Bytes;
use ottla_wire::messages::{
    ApiKey, ConsumerGroupDescribeRequest, DescribeGroupsRequest, ListGroupsRequest,
    ShareGroupDescribeRequest, StreamsGroupDescribeRequest,
};
use ottla_wire::{StrBytes, text};

use crate::admin::call::AdminConnection;
use crate::admin::response::{check_code, only_entry};
use crate::error::{BrokerError, Error, ErrorKind, Result};
use crate::group::payload::decode_assignment;
use crate::types::{Arrange, Gather, TopicPartition};

/// Each task of a Streams group reads a partition of every source topic, so a short response could
/// stand for any number of partitions.
const MAX_TASK_PARTITIONS: usize = 1_000_000;
/// From this version DescribeGroups can give the operations that the client may do (KIP-430).
const FIRST_WITH_OPERATIONS: i16 = 3;

/// The protocol that a group runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "GroupType")]
pub enum GroupKind {
    /// The classic protocol, which Kafka Connect uses too.
    Classic,
    /// KIP-848.
    Consumer,
    /// A share group.
    Share,
    /// Kafka Streams' own protocol (KIP-1071). A member has the partitions that its active tasks read.
    Streams,
    /// One that is newer than this client.
    Unknown,
}

/// A group as it is listed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ConsumerGroupListing")]
pub struct GroupListing {
    /// Its id.
    pub id: String,
    /// Its protocol.
    pub kind: GroupKind,
    /// Its state in Kafka's words, such as `Stable` or `Empty`. Before Kafka 2.6 it is empty.
    pub state: String,
}

/// A group with its members.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ConsumerGroupDescription")]
pub struct GroupInfo {
    /// Its protocol.
    pub kind: GroupKind,
    /// Its state in Kafka's words, such as `Stable` or `Empty`.
    pub state: String,
    /// The name of its assignor. It is empty if there is none.
    pub assignor: String,
    /// What its members are, such as `consumer`, `share` or `connect`. It is empty for a classic
    /// group that has only ever stored offsets.
    pub protocol_type: String,
    /// Its members, in order of id.
    pub members: Vec<MemberInfo>,
    /// A bit for each operation that the client may do on it, or `i32::MIN` if the broker has not said.
    operations: i32,
}

/// One member of a group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "MemberDescription")]
pub struct MemberInfo {
    /// Its member id.
    pub id: String,
    /// Its instance id, if it is static.
    pub instance_id: Option<String>,
    /// Its client id.
    pub client_id: String,
    /// The address that it has connected from.
    pub host: String,
    /// The partitions that it has, in order.
    pub partitions: Vec<TopicPartition>,
    /// In a classic group, what it sent to join, in the encoding of the group's protocol type.
    /// Otherwise it is empty.
    pub raw_metadata: Bytes,
    /// Likewise, what the group's leader has assigned to it.
    pub raw_assignment: Bytes,
}

impl GroupInfo {
    fn new(kind: GroupKind, state: &str, assignor: &str, mut members: Vec<MemberInfo>) -> Self {
        members.arrange_by(|a, b| a.id.cmp(&b.id));
        for member in &mut members {
            member.partitions.arrange();
        }
        let protocol_type = match kind {
            GroupKind::Consumer => "consumer",
            GroupKind::Share => "share",
            GroupKind::Streams => "streams",
            GroupKind::Classic | GroupKind::Unknown => "",
        };
        Self {
            kind,
            state: state.to_owned(),
            assignor: assignor.to_owned(),
            protocol_type: protocol_type.to_owned(),
            members,
            operations: i32::MIN,
        }
    }

    fn allowing(self, operations: i32) -> Self {
        Self { operations, ..self }
    }
}

/// Like [`describe`], for callers that can do without the members.
///
/// A broker refuses to describe a group that reads a topic which the client may not see, but still
/// gives its offsets in the other topics. Such a group is then known only as it is listed.
pub(super) async fn describe_or_list(
    connection: &AdminConnection,
    id: &str,
) -> Result<Option<GroupInfo>> {
    match describe(connection, id).await {
        Err(error) if error.kind() == ErrorKind::Unauthorized => {
            match find_in_list(connection, id).await? {
                Some(group) => Ok(Some(group)),
                None => Err(error),
            }
        }
        outcome => outcome,
    }
}

/// Gives `None` if the group does not exist. The connection must lead to its coordinator.
pub(super) async fn describe(connection: &AdminConnection, id: &str) -> Result<Option<GroupInfo>> {
    if let Some(group) = describe_consumer_group(connection, id).await? {
        return Ok(Some(group));
    }
    if let Some(group) = describe_share_group(connection, id).await? {
        return Ok(Some(group));
    }
    if let Some(group) = describe_classic_group(connection, id).await? {
        return Ok(Some(group));
    }
    if let Some(group) = describe_streams_group(connection, id).await? {
        return Ok(Some(group));
    }
    find_in_list(connection, id).await
}

pub(in crate::admin) async fn authorized_operations(
    connection: &AdminConnection,
    id: &str,
) -> Result<i32> {
    let group = describe(connection, id).await?;
    Ok(group.ok_or_else(|| Error::new(ErrorKind::UnknownGroup, "it does not exist"))?.operations)
}

async fn describe_consumer_group(
    connection: &AdminConnection,
    id: &str,
) -> Result<Option<GroupInfo>> {
    if connection.version::<ConsumerGroupDescribeRequest>().is_err() {
        return Ok(None);
    }
    let request = ConsumerGroupDescribeRequest::default()
        .with_group_ids(vec![text(id)])
        .with_include_authorized_operations(true);
    let group = only_entry(connection.send(request).await?.groups)?;
    if !is_found(ApiKey::ConsumerGroupDescribe, group.error_code, &group.error_message)? {
        return Ok(None);
    }
    let mut members = Vec::new();
    for member in &group.members {
        let mut partitions = Vec::new();
        for topic in &member.assignment.topic_partitions {
            for &index in &topic.partitions {
                partitions.push(TopicPartition::new(topic.topic_name.as_str(), index));
            }
        }
        members.push(MemberInfo {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_ref().map(ToString::to_string),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions,
            raw_metadata: Bytes::new(),
            raw_assignment: Bytes::new(),
        });
    }
    let info =
        GroupInfo::new(GroupKind::Consumer, &group.group_state, &group.assignor_name, members);
    Ok(Some(info.allowing(group.authorized_operations)))
}

async fn describe_share_group(connection: &AdminConnection, id: &str) -> Result<Option<GroupInfo>> {
    if connection.version::<ShareGroupDescribeRequest>().is_err() {
        return Ok(None);
    }
    let request = ShareGroupDescribeRequest::default()
        .with_group_ids(vec![text(id)])
        .with_include_authorized_operations(true);
    let group = only_entry(connection.send(request).await?.groups)?;
    if !is_found(ApiKey::ShareGroupDescribe, group.error_code, &group.error_message)? {
        return Ok(None);
    }
    let mut members = Vec::new();
    for member in &group.members {
        let mut partitions = Vec::new();
        for topic in &member.assignment.topic_partitions {
            for &index in &topic.partitions {
                partitions.push(TopicPartition::new(topic.topic_name.as_str(), index));
            }
        }
        members.push(MemberInfo {
            id: member.member_id.to_string(),
            // Share groups have no static members.
            instance_id: None,
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions,
            raw_metadata: Bytes::new(),
            raw_assignment: Bytes::new(),
        });
    }
    let info = GroupInfo::new(GroupKind::Share, &group.group_state, &group.assignor_name, members);
    Ok(Some(info.allowing(group.authorized_operations)))
}

async fn describe_streams_group(
    connection: &AdminConnection,
    id: &str,
) -> Result<Option<GroupInfo>> {
    if connection.version::<StreamsGroupDescribeRequest>().is_err() {
        return Ok(None);
    }
    let group = only_entry(
        connection.send(StreamsGroupDescribeRequest { group_id: id.into() }).await?.groups,
    )?;
    if !is_found(
        ApiKey::StreamsGroupDescribe,
        group.error_code,
        &group.error_message.as_deref().map(text),
    )? {
        return Ok(None);
    }
    let source_topics: BTreeMap<_, _> = group.source_topics.gather();
    let mut room = MAX_TASK_PARTITIONS;
    let mut members = Vec::new();
    for member in group.members {
        let mut partitions = Vec::new();
        for (subtopology, indexes) in &member.active_tasks {
            for topic in source_topics.get(subtopology).into_iter().flatten() {
                let too_many = || {
                    Error::new(ErrorKind::LimitExceeded, "its tasks read over a million partitions")
                };
                room = room.checked_sub(indexes.len().max(1)).ok_or_else(too_many)?;
                let topic = topic.as_str().into();
                partitions
                    .extend(indexes.iter().map(|&index| TopicPartition::sharing(&topic, index)));
            }
        }
        members.push(MemberInfo {
            id: member.member_id,
            instance_id: member.instance_id,
            client_id: member.client_id,
            host: member.client_host,
            partitions,
            raw_metadata: Bytes::new(),
            raw_assignment: Bytes::new(),
        });
    }
    let assignor = group.assignor_name.unwrap_or_default();
    Ok(Some(
        GroupInfo::new(GroupKind::Streams, &group.group_state, &assignor, members)
            .allowing(group.authorized_operations),
    ))
}

async fn describe_classic_group(
    connection: &AdminConnection,
    id: &str,
) -> Result<Option<GroupInfo>> {
    let has_operations = connection.version::<DescribeGroupsRequest>()? >= FIRST_WITH_OPERATIONS;
    let request = DescribeGroupsRequest::default()
        .with_groups(vec![text(id)])
        .with_include_authorized_operations(has_operations);
    let group = only_entry(connection.send(request).await?.groups)?;
    // Before version 6 an unknown group has no error code, and is in the state "Dead" (KIP-1043).
    if !is_found(ApiKey::DescribeGroups, group.error_code, &group.error_message)?
        || group.group_state.as_str() == "Dead"
    {
        return Ok(None);
    }
    let mut members = Vec::new();
    for member in &group.members {
        // The coordinator does not read assignments. Other protocol types, such as Kafka Connect's,
        // put something else than partitions in them.
        let mut partitions = Vec::new();
        if group.protocol_type.as_str() == "consumer"
            && let Ok((assigned, _)) = decode_assignment(&member.member_assignment)
        {
            partitions.extend(assigned);
        }
        members.push(MemberInfo {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_ref().map(ToString::to_string),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions,
            raw_metadata: member.member_metadata.clone(),
            raw_assignment: member.member_assignment.clone(),
        });
    }
    // Despite its name, `protocol_data` is the name of the assignor that the group has chosen.
    let info =
        GroupInfo::new(GroupKind::Classic, &group.group_state, &group.protocol_data, members);
    let info = info.allowing(group.authorized_operations);
    Ok(Some(GroupInfo { protocol_type: group.protocol_type.to_string(), ..info }))
}

/// GROUP_ID_NOT_FOUND and UNSUPPORTED_VERSION say only that the group is not of the request's kind.
fn is_found(api: ApiKey, code: i16, message: &Option<StrBytes>) -> Result<bool> {
    match BrokerError::check(api, code) {
        Ok(()) => Ok(true),
        Err(error) if error.rules_out_protocol() => Ok(false),
        Err(error) => Err(Error::from_broker(error, message.as_deref())),
    }
}

async fn find_in_list(connection: &AdminConnection, id: &str) -> Result<Option<GroupInfo>> {
    let listing = list(connection.clone()).await?.into_iter().find(|listing| listing.id == id);
    Ok(listing.map(|listing| GroupInfo::new(listing.kind, &listing.state, "", Vec::new())))
}

/// The groups that one broker coordinates.
pub(super) async fn list(connection: AdminConnection) -> Result<Vec<GroupListing>> {
    let response = connection.send(ListGroupsRequest::default()).await?;
    check_code(ApiKey::ListGroups, response.error_code)?;
    let mut groups = Vec::new();
    for group in &response.groups {
        let kind = match group.group_type.to_ascii_lowercase().as_str() {
            // The type is empty before version 5.
            "" | "classic" => GroupKind::Classic,
            "consumer" => GroupKind::Consumer,
            "share" => GroupKind::Share,
            "streams" => GroupKind::Streams,
            _ => GroupKind::Unknown,
        };
        let state = group.group_state.to_string();
        groups.push(GroupListing { id: group.group_id.to_string(), kind, state });
    }
    Ok(groups)
}
