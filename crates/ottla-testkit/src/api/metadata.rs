//! ApiVersions, Metadata, and creating and deleting topics.

use ottla_wire::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey};
use ottla_wire::messages::create_topics_request::CreatableTopic;
use ottla_wire::messages::create_topics_response::CreatableTopicResult;
use ottla_wire::messages::delete_topics_response::DeletableTopicResult;
use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::metadata_response::*;
use ottla_wire::messages::*;
use ottla_wire::{ResponseError, text};

use super::{Call, code, topic_name};
use crate::authorizer::Resource;
use crate::release::Release;
use crate::state::{State, Topic};
use crate::topic_config::TopicConfig;

/// Keeps one request from taking all the memory there is.
pub(super) const MAX_PARTITIONS: i32 = 1_000_000;

pub(super) fn api_versions(
    state: &mut State,
    call: &Call<'_>,
    _: ApiVersionsRequest,
) -> ApiVersionsResponse {
    let apis = state.apis().map(api_version).collect();
    let feature = FinalizedFeatureKey::default()
        .with_name(text("transaction.version"))
        .with_min_version_level(state.transaction_version)
        .with_max_version_level(state.transaction_version);
    let has_features = state.release == Release::Newest && call.version >= 3;
    ApiVersionsResponse::default()
        .with_error_code(code(&call.admit()))
        .with_api_keys(apis)
        .with_finalized_features(Vec::from_iter(has_features.then_some(feature)))
}

pub(super) fn refuse_version(state: &mut State) -> ApiVersionsResponse {
    let own = state.apis().filter(|api| api.0 == ApiKey::ApiVersions);
    ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(own.map(api_version).collect())
}

fn api_version((key, min, max): (ApiKey, i16, i16)) -> ApiVersion {
    ApiVersion::default().with_api_key(key as i16).with_min_version(min).with_max_version(max)
}

pub(super) fn metadata(
    state: &mut State,
    call: &Call<'_>,
    request: MetadataRequest,
) -> MetadataResponse {
    let wanted = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
    let stale = state.brokers[&call.broker].stale_view.clone();
    let name = |asked: MetadataRequestTopic| {
        if let Some(stale) = &stale
            && asked.name.as_ref().is_none_or(|name| name.is_empty())
        {
            return stale
                .topics
                .iter()
                .find(|topic| topic.topic_id == asked.topic_id)?
                .name
                .clone();
        }
        let name = asked.name.as_ref().map_or("", |name| name.as_str());
        topic_name(state, name, asked.topic_id).ok().map(|name| text::<TopicName>(&name))
    };
    let wanted: Option<Vec<_>> = wanted.map(|topics| topics.into_iter().filter_map(name).collect());
    if let Some(partitions) = state.auto_created_partitions
        && request.allow_auto_topic_creation
        && call.refusal.is_none()
    {
        for name in wanted.iter().flatten() {
            let is_known = state.topics.contains_key(name.as_str());
            if !is_known && !call.is_denied(state, name) && call.may_create(state, name) {
                state.ensure_topic(name, partitions);
            }
        }
    }
    let mut response = stale.unwrap_or_else(|| {
        view(state, |name| wanted.as_ref().is_none_or(|all| all.iter().any(|n| n.as_str() == name)))
    });
    match call.refusal {
        // A broker that is still starting knows of no brokers.
        Some(ResponseError::BrokerNotAvailable) => response.brokers.clear(),
        Some(error @ ResponseError::RebootstrapRequired) => response.error_code = error.code(),
        _ => {}
    }
    let is_denied = |name: &TopicName| call.is_denied(state, name);
    response.topics.retain(|topic| !topic.name.as_ref().is_some_and(is_denied));
    if let Some(names) = wanted {
        let known = std::mem::take(&mut response.topics);
        let described = names.into_iter().map(|name| {
            let found = known.iter().find(|topic| topic.name.as_ref() == Some(&name));
            let absence = match is_denied(&name) {
                true => ResponseError::TopicAuthorizationFailed,
                false => ResponseError::UnknownTopicOrPartition,
            };
            let found = call.admit().and(found.ok_or(absence));
            let missing = MetadataResponseTopic::default().with_error_code(code(&found));
            found.cloned().unwrap_or(missing.with_name(Some(name)))
        });
        response.topics = described.collect();
    }
    for topic in &mut response.topics {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        if let Some(&code) = state.topic_errors.get(name) {
            topic.error_code = code;
            topic.partitions.clear();
        }
    }
    response
}

/// The cluster as the controller sees it.
pub(crate) fn view(state: &State, wanted: impl Fn(&str) -> bool) -> MetadataResponse {
    let live = state.live_brokers();
    let brokers = live.iter().map(|id| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(*id))
            .with_host(text(&state.brokers[id].host))
            .with_port(state.brokers[id].port.into())
            .with_rack(Some(text(&state.brokers[id].rack)))
    });
    let topics = state.topics.iter().filter(|(name, _)| wanted(name));
    MetadataResponse::default()
        .with_cluster_id(Some(text(&state.cluster_id)))
        .with_controller_id(BrokerId(live.first().copied().unwrap_or(-1)))
        .with_brokers(brokers.collect())
        .with_topics(topics.map(|(name, topic)| describe(state, &live, name, topic)).collect())
}

fn describe(state: &State, live: &[i32], name: &str, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(code(&partition.leader.ok_or(ResponseError::LeaderNotAvailable)))
            .with_leader_id(BrokerId(partition.leader.unwrap_or(-1)))
            .with_leader_epoch(partition.log.epoch())
            .with_replica_nodes(state.brokers.keys().copied().map(BrokerId).collect())
            .with_isr_nodes(live.iter().copied().map(BrokerId).collect())
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(name)))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect())
}

pub(super) fn create_topics(
    state: &mut State,
    call: &Call<'_>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let results = request.topics.into_iter().map(|topic| {
        let result = call.admit().and_then(|()| match call.may_create(state, &topic.name) {
            true => create(state, &topic, request.validate_only),
            false => Err(ResponseError::TopicAuthorizationFailed),
        });
        CreatableTopicResult::default()
            .with_name(topic.name)
            .with_error_code(code(&result))
            .with_error_message(None)
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn create(
    state: &mut State,
    topic: &CreatableTopic,
    validate_only: bool,
) -> Result<(), ResponseError> {
    let partitions = match topic.num_partitions {
        _ if state.topics.contains_key(topic.name.as_str()) => {
            return Err(ResponseError::TopicAlreadyExists);
        }
        // Every broker holds every partition, so only the number of assignments counts.
        -1 => topic.assignments.len().max(1),
        count @ 1..=MAX_PARTITIONS => count as usize,
        _ => return Err(ResponseError::InvalidPartitions),
    };
    let replicas = topic.replication_factor;
    if replicas != -1 && !(1..=state.brokers.len() as i16).contains(&replicas) {
        return Err(ResponseError::InvalidReplicationFactor);
    }
    let given = topic
        .configs
        .iter()
        .filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string())));
    let config = TopicConfig::parse(given.collect())?;
    if !validate_only {
        state.ensure_topic(&topic.name, partitions).config = config;
    }
    Ok(())
}

pub(super) fn delete_topics(
    state: &mut State,
    call: &Call<'_>,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let names =
        request.topics.into_iter().filter_map(|topic| topic.name).chain(request.topic_names);
    let results = names.map(|name| {
        let result = call.admit_to(state, Resource::Topic, &name).and_then(|()| {
            state.delete_topic(&name).then_some(()).ok_or(ResponseError::UnknownTopicOrPartition)
        });
        DeletableTopicResult::default().with_name(Some(name)).with_error_code(code(&result))
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}
