//! LeaveGroup: leaving a classic group, so that its rebalance need not wait for a session timeout.
//!
//! | Version | Adds |
//! |---|---|
//! | 3 | a list of members, each with its instance id, in place of one member id (KIP-345) |
//! | 5 | the reason for leaving (KIP-800) |

use ottla_wire::messages::leave_group_request::MemberIdentity;
use ottla_wire::messages::{ApiKey, LeaveGroupRequest, LeaveGroupResponse};
use ottla_wire::text;

use super::heartbeat::Member;
use crate::error::{BrokerError, ErrorTable};

const FIRST_WITH_MANY_MEMBERS: i16 = 3;
const FIRST_WITH_REASON: i16 = 5;

pub(crate) fn request(version: i16, member: Member<'_>, reason: &str) -> LeaveGroupRequest {
    let request = LeaveGroupRequest::default().with_group_id(text(member.group));
    if version < FIRST_WITH_MANY_MEMBERS {
        return request.with_member_id(text(member.member_id));
    }
    let identity = MemberIdentity::default()
        .with_member_id(text(member.member_id))
        .with_reason((version >= FIRST_WITH_REASON).then(|| text(reason)))
        .with_group_instance_id(member.instance_id.map(text));
    request.with_members(vec![identity])
}

/// The codes are those of [Heartbeat](super::heartbeat::check). A member's own code in the list is not
/// read: it can only say that the member is out already.
pub(crate) fn parse(response: &LeaveGroupResponse) -> Result<(), BrokerError> {
    ErrorTable::new(ApiKey::LeaveGroup).check(response.error_code)
}
