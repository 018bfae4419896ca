//! ConsumerGroupHeartbeat: joining a consumer group, staying in it and leaving it, under KIP-848.
//!
//! This one API does the work of JoinGroup, SyncGroup, Heartbeat and LeaveGroup. The member epoch
//! says which is meant: 0 joins, -1 leaves, and -2 leaves but keeps a static member's place. The
//! coordinator computes the assignment, and the member confirms it by listing what it owns.
//!
//! In both directions a null field means "unchanged since the last heartbeat".
//!
//! | Version | Adds |
//! |---|---|
//! | 0 | a preview, which ottla does not use |
//! | 1 | subscription by regular expression, and a member id that the client generates (KIP-1082) |

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::ResponseError::{
    self, GroupMaxSizeReached, InvalidRegularExpression, UnsupportedAssignor,
};
use ottla_wire::messages::consumer_group_heartbeat_request::TopicPartitions;
use ottla_wire::messages::{ApiKey, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use ottla_wire::{Uuid, text};

use crate::error::{BrokerError, ErrorAction, ErrorTable};
use crate::types::{Gather, millis};

/// The oldest version that ottla uses. It came with Kafka 4.0.
pub(crate) const FIRST_RELEASED: i16 = 1;

pub(crate) struct Params<'a> {
    pub(crate) group: &'a str,
    pub(crate) member_id: &'a str,
    pub(crate) member_epoch: i32,
    pub(crate) instance_id: Option<&'a str>,
    /// `None` if the coordinator has it already.
    pub(crate) subscription: Option<Subscription<'a>>,
    /// The partitions that the member owns, by topic id. `None` if they have not changed.
    pub(crate) owned: Option<&'a BTreeMap<Uuid, BTreeSet<i32>>>,
}

/// The fields that only a full heartbeat carries.
pub(crate) struct Subscription<'a> {
    pub(crate) topics: &'a BTreeSet<Arc<str>>,
    pub(crate) pattern: Option<&'a str>,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) rack: Option<&'a str>,
    pub(crate) server_assignor: Option<&'a str>,
}

/// What a coordinator says when it accepts a heartbeat, in a consumer group or in a share group.
#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) member_epoch: i32,
    pub(crate) heartbeat_interval: Duration,
    /// The member's partitions, by topic id. `None` if they have not changed.
    pub(crate) assignment: Option<BTreeMap<Uuid, BTreeSet<i32>>>,
}

/// An error code, with the coordinator's own explanation if it gave one.
pub(crate) struct ErrorResponse {
    pub(crate) error: BrokerError,
    pub(crate) message: Option<String>,
}

pub(crate) fn request(params: &Params<'_>) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(params.group))
        .with_member_id(text(params.member_id))
        .with_member_epoch(params.member_epoch)
        .with_instance_id(params.instance_id.map(text))
        .with_topic_partitions(params.owned.map(topic_partitions));
    let Some(subscription) = &params.subscription else { return request };

    // Null would mean "unchanged", so whichever of the names and the pattern is unused goes empty.
    let names = subscription.topics.iter().map(|name| text(name)).collect();
    let pattern = text(subscription.pattern.unwrap_or(""));
    request
        .with_subscribed_topic_names(Some(names))
        .with_subscribed_topic_regex(Some(pattern))
        .with_rebalance_timeout_ms(millis(subscription.rebalance_timeout))
        .with_rack_id(subscription.rack.map(text))
        .with_server_assignor(subscription.server_assignor.map(text))
}

fn topic_partitions(owned: &BTreeMap<Uuid, BTreeSet<i32>>) -> Vec<TopicPartitions> {
    let mut topics = Vec::new();
    for (topic_id, partitions) in owned {
        let partitions = partitions.iter().copied().collect();
        topics
            .push(TopicPartitions::default().with_topic_id(*topic_id).with_partitions(partitions));
    }
    topics
}

pub(crate) fn parse(response: ConsumerGroupHeartbeatResponse) -> Result<Response, ErrorResponse> {
    if let Err(error) = check(response.error_code) {
        let message = response.error_message.map(|message| message.to_string());
        return Err(ErrorResponse { error, message });
    }
    let assignment = response.assignment.map(|assignment| {
        let mut by_topic_id = BTreeMap::new();
        for topic in assignment.topic_partitions {
            if !topic.partitions.is_empty() {
                let valid = topic.partitions.into_iter().filter(|partition| *partition >= 0);
                by_topic_id.insert(topic.topic_id, valid.gather());
            }
        }
        by_topic_id
    });
    Ok(Response {
        member_epoch: response.member_epoch,
        heartbeat_interval: Duration::from_millis(response.heartbeat_interval_ms.max(0) as u64),
        assignment,
    })
}

/// The common codes that this API returns:
///
/// | Code | Meaning |
/// |---|---|
/// | FENCED_MEMBER_EPOCH | The member has missed an epoch. It drops its partitions and joins again. |
/// | UNKNOWN_MEMBER_ID | The coordinator has removed the member, which does the same. |
/// | GROUP_ID_NOT_FOUND | For a join, the group cannot run this protocol. Later, the group is gone. |
/// | UNSUPPORTED_VERSION | The protocol is switched off in the cluster. |
/// | UNRELEASED_INSTANCE_ID | Another member has the instance id, and has not left. |
/// | FENCED_INSTANCE_ID | Another member has taken the instance id over. |
/// | UNSUPPORTED_ASSIGNOR | The coordinator has no assignor of that name. |
/// | TOPIC_AUTHORIZATION_FAILED | The client may not describe one of the topics that it named. |
/// | NOT_COORDINATOR, COORDINATOR_NOT_AVAILABLE | The coordinator has to be found again. |
/// | COORDINATOR_LOAD_IN_PROGRESS | The coordinator is still reading the group's state. |
pub(crate) fn check(code: i16) -> Result<(), BrokerError> {
    ErrorTable::new(ApiKey::ConsumerGroupHeartbeat)
        .actions(action)
        .remedy_hints(remedy_hint)
        .check(code)
}

fn action(error: ResponseError) -> Option<ErrorAction> {
    match error {
        // Coordinators compile patterns with RE2/J, whose syntax is not quite the client's.
        InvalidRegularExpression => Some(ErrorAction::NameTopics),
        _ => None,
    }
}

fn remedy_hint(error: ResponseError) -> Option<&'static str> {
    match error {
        UnsupportedAssignor => {
            Some("group.remote.assignor must be one of the broker's group.consumer.assignors")
        }
        GroupMaxSizeReached => Some("the broker's group.consumer.max.size is the limit"),
        _ => None,
    }
}
