//! Listing, describing and deleting groups, and removing their members.

use ottla_wire::messages::leave_group_request::MemberIdentity;
use ottla_wire::messages::{ApiKey, DeleteGroupsRequest, LeaveGroupRequest};
use ottla_wire::newer::ERROR_MESSAGE;
use ottla_wire::text;

use super::describe::{GroupInfo, GroupListing, describe, list};
use crate::admin::call::{AdminCall, AdminConnection, CallKind, Target};
use crate::admin::handle::unique_names;
use crate::admin::response::{check, check_code, only_entry};
use crate::admin::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::types::Arrange;

/// From this version LeaveGroup takes a list of members, and their instance ids (KIP-345).
const FIRST_WITH_INSTANCES: i16 = 3;

/// Groups.
impl Admin {
    /// Every group that the client may see, in order of id.
    #[doc(alias = "listGroups", alias = "listConsumerGroups", alias = "fetch_group_list")]
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let mut groups = self.runner.on_every_broker("list the groups", list).await?;
        // A group whose coordinator is changing may be listed by both brokers.
        groups.arrange_by(|a, b| a.id.cmp(&b.id));
        groups.dedup_by(|a, b| a.id == b.id);
        Ok(groups)
    }

    /// Describes groups, of whatever kind. One that does not exist is an error of the kind
    /// [`UnknownGroup`](ErrorKind::UnknownGroup).
    #[doc(alias = "describeConsumerGroups", alias = "describeShareGroups")]
    #[doc(alias = "describeClassicGroups", alias = "describeStreamsGroups")]
    pub async fn describe_groups(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String, GroupInfo> {
        let call = |id: &String| {
            AdminCall::new(Target::GroupCoordinator(id.clone()), format!("describe group {id:?}"))
        };
        let send = async |connection: AdminConnection, id: String| {
            let group = describe(&connection, &id).await?;
            group.ok_or_else(|| Error::new(ErrorKind::UnknownGroup, "it does not exist"))
        };
        self.runner.each(CallKind::Read, unique_names(ids), call, send).await
    }

    /// Deletes groups that have no members, with their offsets.
    #[doc(
        alias = "deleteConsumerGroups",
        alias = "deleteShareGroups",
        alias = "deleteStreamsGroups"
    )]
    pub async fn delete_groups(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String> {
        let call = |id: &String| {
            AdminCall::new(Target::GroupCoordinator(id.clone()), format!("delete group {id:?}"))
        };
        self.runner.each(CallKind::Change, unique_names(ids), call, delete_group).await
    }

    /// Removes members from a consumer group at once, each by its instance id or its member id. One
    /// that is still running joins again, and one that the group does not have is `Refused`.
    #[doc(alias = "removeMembersFromConsumerGroup")]
    pub async fn remove_members(
        &self,
        group: &str,
        members: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String> {
        let call = |id: &String| {
            let description = format!("remove {id:?} from group {group:?}");
            AdminCall::new(Target::GroupCoordinator(group.into()), description)
        };
        let send = |connection, id| remove_member(connection, group, id);
        self.runner.each(CallKind::Change, unique_names(members), call, send).await
    }
}

async fn delete_group(connection: AdminConnection, id: String) -> Result<()> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(&id)]);
    let response = connection.send(request).await?;
    let result = only_entry(response.results)?;
    let message = ERROR_MESSAGE.text(&result.unknown_tagged_fields);
    check(ApiKey::DeleteGroups, result.error_code, &message.as_deref().map(text))
}

/// Sends a LeaveGroup in the member's name. `id` may be either of its ids, so it is looked up first.
async fn remove_member(connection: AdminConnection, group: &str, id: String) -> Result<()> {
    let members = match describe(&connection, group).await? {
        Some(group) => group.members,
        None => Vec::new(),
    };
    let found =
        members.iter().find(|member| member.id == id || member.instance_id.as_ref() == Some(&id));
    let Some(member) = found else {
        return Err(Error::new(ErrorKind::Refused, "it has no such member"));
    };

    let mut request = LeaveGroupRequest::default().with_group_id(text(group));
    if connection.version::<LeaveGroupRequest>()? >= FIRST_WITH_INSTANCES {
        let identity = MemberIdentity::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance_id.as_deref().map(text));
        request.members.push(identity);
    } else {
        request.member_id = text(&member.id);
    }
    let response = connection.send(request).await?;
    for member in &response.members {
        check_code(ApiKey::LeaveGroup, member.error_code)?;
    }
    check_code(ApiKey::LeaveGroup, response.error_code)
}
