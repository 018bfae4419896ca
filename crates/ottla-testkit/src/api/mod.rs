//! Answers requests: decodes each, hands it to its handler, and encodes the result.

#[cfg(feature = "security")]
mod acls;
pub(crate) mod fetch;
mod group_admin;
mod groups;
pub(crate) mod metadata;
mod offsets;
mod produce;
mod quotas;
pub(crate) mod share;
mod topic_admin;
mod transactions;

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use ottla_wire::frame::{Incoming, encode_response};
use ottla_wire::messages::ApiKey;
use ottla_wire::{ResponseError, Uuid, WireError, newer};

use crate::authorizer::{CLUSTER_NAME, Operation, Resource};
use crate::fault::Effect;
use crate::group::Group;
use crate::quota::Quota;
use crate::state::{Partition, Shared, State};

/// The frame that answers `request`, which is empty where Kafka sends none, and how long the
/// connection is then throttled. An error closes the connection.
pub(crate) async fn answer(
    shared: &Shared,
    (broker, connection): (i32, u32),
    principal: &str,
    request: &Incoming,
    effect: Option<Effect>,
) -> Result<(Bytes, Duration), WireError> {
    let applies = matches!(request.key, ApiKey::Produce | ApiKey::OffsetCommit | ApiKey::EndTxn);
    let (refusal, late_error) = match effect {
        Some(Effect::ErrorAfterApplying(code)) if applies => (None, Some(code)),
        Some(Effect::Error(code) | Effect::ErrorAfterApplying(code)) => {
            (ResponseError::try_from_code(code), None)
        }
        _ => (None, None),
    };
    let call = Call {
        broker,
        connection,
        principal,
        api: request.key,
        version: request.version,
        has_ids_for_names: newer::first_with_topic_ids(request.key) == Some(request.version),
        client_id: &request.client_id,
        refusal,
        late_error,
        throttle: OnceLock::new(),
    };
    let frame = dispatch(shared, &call, request).await?;
    Ok((frame, call.throttle.into_inner().unwrap_or_default()))
}

async fn dispatch(
    shared: &Shared,
    call: &Call<'_>,
    incoming: &Incoming,
) -> Result<Bytes, WireError> {
    let (id, version) = (incoming.correlation_id, incoming.version);
    let is_this_one = |(key, min, max)| key == incoming.key && (min..=max).contains(&version);
    if !shared.peek(|state| state.apis().any(is_this_one)) {
        return match incoming.key {
            ApiKey::ApiVersions => encode_response(id, 0, &shared.peek(metadata::refuse_version)),
            key => Err(WireError::NoCommonVersion(format!("{key:?} v{version} is not on offer"))),
        };
    }

    macro_rules! respond {
        ($response:expr) => {{
            let mut response = $response;
            response.throttle_time_ms =
                shared.peek(|state| call.charge(state, None)).as_millis() as i32;
            incoming.respond(&response)
        }};
    }
    macro_rules! at_once {
        ($handler:path) => {{
            let request = incoming.decode()?;
            respond!(shared.change(|state| $handler(state, call, request)))
        }};
    }
    macro_rules! parked {
        ($handler:path) => {{
            let request = incoming.decode()?;
            respond!($handler(shared, call, request).await)
        }};
    }
    match incoming.key {
        ApiKey::ApiVersions => at_once!(metadata::api_versions),
        ApiKey::Metadata => at_once!(metadata::metadata),
        ApiKey::CreateTopics => at_once!(metadata::create_topics),
        ApiKey::DeleteTopics => at_once!(metadata::delete_topics),
        ApiKey::InitProducerId => at_once!(transactions::init_producer_id),
        ApiKey::AddPartitionsToTxn => at_once!(transactions::add_partitions),
        ApiKey::AddOffsetsToTxn => at_once!(transactions::add_offsets),
        ApiKey::TxnOffsetCommit => at_once!(transactions::commit_offsets),
        ApiKey::EndTxn => at_once!(transactions::end),
        ApiKey::ShareGroupHeartbeat => at_once!(share::heartbeat),
        ApiKey::ShareFetch => parked!(share::fetch),
        ApiKey::ShareAcknowledge => at_once!(share::acknowledge),
        ApiKey::Produce => {
            let size = (Quota::ProducerByteRate, incoming.body.len());
            shared.peek(|state| call.charge(state, Some(size)));
            let request = incoming.decode()?;
            let response = shared.change(|state| produce::produce(state, call, request))?;
            response.map_or(Ok(Bytes::new()), |response| respond!(response))
        }
        ApiKey::Fetch => parked!(fetch::fetch),
        ApiKey::ListOffsets => at_once!(offsets::list_offsets),
        ApiKey::OffsetForLeaderEpoch => at_once!(offsets::offset_for_leader_epoch),
        ApiKey::OffsetCommit => at_once!(offsets::commit),
        ApiKey::OffsetFetch => at_once!(offsets::fetch_committed),
        ApiKey::FindCoordinator => at_once!(groups::find_coordinator),
        ApiKey::JoinGroup => parked!(groups::join),
        ApiKey::SyncGroup => parked!(groups::sync),
        ApiKey::Heartbeat => at_once!(groups::heartbeat),
        ApiKey::LeaveGroup => at_once!(groups::leave),
        ApiKey::ConsumerGroupHeartbeat => at_once!(groups::consumer_heartbeat),
        ApiKey::DescribeGroups => at_once!(groups::describe),
        ApiKey::IncrementalAlterConfigs => at_once!(groups::alter_configs),
        ApiKey::AlterClientQuotas => at_once!(quotas::alter),
        ApiKey::CreatePartitions => at_once!(topic_admin::grow),
        ApiKey::DeleteRecords => at_once!(topic_admin::delete_records),
        ApiKey::DescribeConfigs => at_once!(topic_admin::describe_configs),
        #[cfg(feature = "security")]
        ApiKey::CreateAcls => at_once!(acls::create),
        #[cfg(feature = "security")]
        ApiKey::DescribeAcls => at_once!(acls::describe),
        #[cfg(feature = "security")]
        ApiKey::DeleteAcls => at_once!(acls::delete),
        ApiKey::ListGroups => at_once!(group_admin::list),
        ApiKey::ConsumerGroupDescribe => at_once!(group_admin::describe_consumers),
        ApiKey::ShareGroupDescribe => at_once!(group_admin::describe_sharers),
        ApiKey::DeleteGroups => at_once!(group_admin::delete),
        ApiKey::OffsetDelete => at_once!(group_admin::delete_offsets),
        ApiKey::DescribeShareGroupOffsets => at_once!(group_admin::share_offsets),
        ApiKey::AlterShareGroupOffsets => at_once!(group_admin::alter_share_offsets),
        ApiKey::DeleteShareGroupOffsets => at_once!(group_admin::delete_share_offsets),
        key => Err(WireError::NoCommonVersion(format!("{key:?} has no handler"))),
    }
}

/// The circumstances of one request.
pub(crate) struct Call<'a> {
    broker: i32,
    connection: u32,
    principal: &'a str,
    api: ApiKey,
    version: i16,
    /// Whether the fields for topics' names hold their ids, as text.
    has_ids_for_names: bool,
    client_id: &'a str,
    refusal: Option<ResponseError>,
    /// The code to answer with, although the request succeeded.
    late_error: Option<i16>,
    /// Set once the request has been counted against the client's quotas.
    throttle: OnceLock<Duration>,
}

impl Call<'_> {
    /// Counts the request and its bytes against the client's quotas, the first time that it is
    /// called. Gives the longer of the two throttles.
    fn charge(&self, state: &mut State, bytes: Option<(Quota, usize)>) -> Duration {
        let user = (self.broker, self.client_id);
        *self.throttle.get_or_init(|| {
            let for_bytes = bytes.map(|(quota, len)| state.quotas.record(user, quota, len as f64));
            state.quotas.record_request(user).max(for_bytes.unwrap_or_default())
        })
    }

    fn admit(&self) -> Result<(), ResponseError> {
        self.refusal.map_or(Ok(()), Err)
    }

    /// The same, if the ACLs allow what this request does to the resource.
    fn admit_to(&self, state: &State, resource: Resource, name: &str) -> Result<(), ResponseError> {
        self.admit()?;
        self.may(state, resource.operation_for(self.api), resource, name)
            .then_some(())
            .ok_or(resource.denial())
    }

    fn may(&self, state: &State, operation: Operation, resource: Resource, name: &str) -> bool {
        state
            .authorizer
            .as_ref()
            .is_none_or(|acls| acls.allows(self.principal, operation, resource, name))
    }

    /// Whether the ACLs or `deny_topic` forbid what this request does to a topic.
    fn is_denied(&self, state: &State, topic: &str) -> bool {
        let operation = Resource::Topic.operation_for(self.api);
        state.denied_topics.contains(topic) || !self.may(state, operation, Resource::Topic, topic)
    }

    fn may_create(&self, state: &State, topic: &str) -> bool {
        self.may(state, Operation::Create, Resource::Cluster, CLUSTER_NAME)
            || self.may(state, Operation::Create, Resource::Topic, topic)
    }

    /// The name of a topic in a request about committed offsets.
    fn topic(&self, state: &State, given: &str) -> Result<String, ResponseError> {
        if self.has_ids_for_names {
            topic_name(state, "", given.parse().unwrap_or_default())
        } else {
            Ok(given.to_owned())
        }
    }

    /// Where a group keeps the offset of a partition, if that exists.
    fn offset_key(
        &self,
        state: &mut State,
        topic: &str,
        index: i32,
    ) -> Result<(String, i32), ResponseError> {
        let name = self.topic(state, topic)?;
        self.admit_to(state, Resource::Topic, &name)?;
        state.partition(&name, index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        Ok((name, index))
    }

    /// The partition, if this broker leads it in the epoch that the client believes in.
    fn led<'s>(
        &self,
        state: &'s mut State,
        topic: &str,
        index: i32,
        epoch: i32,
    ) -> Result<&'s mut Partition, ResponseError> {
        let partition = self.held(state, topic, index, epoch)?;
        let leads = partition.leader == Some(self.broker);
        leads.then_some(partition).ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// Like `led`, for a request that a follower may answer too.
    fn held<'s>(
        &self,
        state: &'s mut State,
        topic: &str,
        index: i32,
        epoch: i32,
    ) -> Result<&'s mut Partition, ResponseError> {
        self.admit()?;
        if self.is_denied(state, topic) {
            return Err(ResponseError::TopicAuthorizationFailed);
        }
        let partition =
            state.partition(topic, index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        match partition.log.epoch() {
            current if (0..current).contains(&epoch) => Err(ResponseError::FencedLeaderEpoch),
            current if epoch > current => Err(ResponseError::UnknownLeaderEpoch),

            _ => Ok(partition),
        }
    }

    /// The group, if this broker coordinates it.
    fn coordinated<'s>(
        &self,
        state: &'s mut State,
        name: &str,
    ) -> Result<&'s mut Group, ResponseError> {
        self.admit_to(state, Resource::Group, name)?;
        let group = state.group(name);
        if group.coordinator == Some(self.broker) {
            Ok(group)
        } else {
            Err(ResponseError::NotCoordinator)
        }
    }
}

/// The name of a topic that a request gives by name, or else by id.
fn topic_name(state: &State, name: &str, id: Uuid) -> Result<String, ResponseError> {
    if !name.is_empty() {
        return Ok(name.to_owned());
    }
    let found = state.topics.iter().find(|(_, topic)| topic.id == id);
    found.map(|(name, _)| name.clone()).ok_or(ResponseError::UnknownTopicId)
}

/// The leader and its epoch, for a reply that may point to them (KIP-951).
fn leader_hint(
    state: &mut State,
    topic: &str,
    index: i32,
    error: ResponseError,
) -> Option<(i32, i32)> {
    let moved =
        matches!(error, ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch);
    let partition = state.partition(topic, index).filter(|_| moved)?;
    Some((partition.leader?, partition.log.epoch()))
}

fn code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}
