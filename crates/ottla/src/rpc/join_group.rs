//! JoinGroup: the first half of a classic group's rebalance.
//!
//! The coordinator holds every member's request until all have joined, or the rebalance timeout has
//! passed. It then starts a new generation, picks a strategy that all members offer, and makes one of
//! them the leader. Only the leader is sent the subscriptions, from which it computes the assignment.
//!
//! | Version | Adds |
//! |---|---|
//! | 1 | the rebalance timeout, apart from the session timeout (KIP-62) |
//! | 4 | MEMBER_ID_REQUIRED, so that a repeated first join does not make a second member (KIP-394) |
//! | 5 | the instance id of a static member (KIP-345) |
//! | 8 | the reason for joining (KIP-800) |
//! | 9 | telling a static leader that returns not to assign (KIP-814) |

use std::time::Duration;

use bytes::Bytes;
use ottla_wire::ResponseError::{self, GroupMaxSizeReached, MemberIdRequired};
use ottla_wire::messages::join_group_request::JoinGroupRequestProtocol;
use ottla_wire::messages::{ApiKey, JoinGroupRequest, JoinGroupResponse};
use ottla_wire::text;

use super::heartbeat::Member;
use crate::error::{BrokerError, Error, ErrorKind, ErrorTable, Result};
use crate::types::millis;

/// Kafka Connect and others use the same coordinator under other types.
pub(super) const PROTOCOL_TYPE: &str = "consumer";
const FIRST_WITH_INSTANCE_IDS: i16 = 5;
const FIRST_WITH_REASON: i16 = 8;

pub(crate) struct Params<'a> {
    /// Its id is empty at first.
    pub(crate) member: Member<'a>,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    /// The name of each strategy on offer, best first, with the member's subscription for it.
    pub(crate) protocols: Vec<(&'a str, Bytes)>,
    pub(crate) reason: &'a str,
}

pub(crate) enum Response {
    Joined {
        member_id: String,
        generation: i32,
        /// The strategy that was chosen.
        protocol: String,
        /// Only for the leader.
        members: Option<Vec<JoinedMember>>,
        skips_assignment: bool,
    },
    /// The member must join again, with this id.
    IdIssued(String),
}

/// A member as its leader hears of it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JoinedMember {
    pub(crate) id: String,
    pub(crate) instance_id: Option<String>,
    /// The coordinator passes it on unread. `group/payload.rs` reads it.
    pub(crate) subscription: Bytes,
}

pub(crate) fn request(version: i16, params: Params<'_>) -> Result<JoinGroupRequest> {
    let member = params.member;
    if member.instance_id.is_some() && version < FIRST_WITH_INSTANCE_IDS {
        return Err(Error::new(ErrorKind::Unsupported, "an instance id needs Kafka 2.3 or later"));
    }
    let protocols = params.protocols.into_iter().map(|(name, subscription)| {
        JoinGroupRequestProtocol::default().with_name(text(name)).with_metadata(subscription)
    });
    Ok(JoinGroupRequest::default()
        .with_group_id(text(member.group))
        .with_member_id(text(member.member_id))
        .with_group_instance_id(member.instance_id.map(text))
        .with_session_timeout_ms(millis(params.session_timeout))
        .with_rebalance_timeout_ms(millis(params.rebalance_timeout))
        .with_protocol_type(PROTOCOL_TYPE.into())
        .with_reason((version >= FIRST_WITH_REASON).then(|| text(params.reason)))
        .with_protocols(protocols.collect()))
}

pub(crate) fn parse(response: JoinGroupResponse) -> Result<Response, BrokerError> {
    let member_id = response.member_id.to_string();
    match check(response.error_code) {
        Ok(()) => {}
        Err(error) if error.response_error() == MemberIdRequired && !member_id.is_empty() => {
            return Ok(Response::IdIssued(member_id));
        }
        Err(error) => return Err(error),
    }
    let members = response.members.into_iter().map(|member| JoinedMember {
        id: member.member_id.to_string(),
        instance_id: member.group_instance_id.map(|id| id.to_string()),
        subscription: member.metadata,
    });
    Ok(Response::Joined {
        member_id,
        generation: response.generation_id,
        skips_assignment: response.skip_assignment,
        protocol: response.protocol_name.unwrap_or_default().to_string(),
        members: if response.leader == response.member_id { Some(members.collect()) } else { None },
    })
}

/// Besides the codes of [Heartbeat](super::heartbeat::check):
///
/// | Code | Means | Action |
/// |---|---|---|
/// | INCONSISTENT_GROUP_PROTOCOL | the members have no strategy in common with this one | tell the application |
/// | INVALID_SESSION_TIMEOUT, GROUP_MAX_SIZE_REACHED | a limit of the broker's | tell the application |
fn check(code: i16) -> Result<(), BrokerError> {
    ErrorTable::new(ApiKey::JoinGroup).remedy_hints(remedy_hint).check(code)
}

fn remedy_hint(error: ResponseError) -> Option<&'static str> {
    match error {
        GroupMaxSizeReached => Some("the broker's group.max.size is the limit"),
        _ => None,
    }
}
