//! The admin calls for groups of every kind.

use ottla_wire::ResponseError::{self, *};
use ottla_wire::messages::*;
use ottla_wire::newer::LAG;
use ottla_wire::{Uuid, text};

use super::{Call, code, topic_name};
use crate::authorizer::{CLUSTER_NAME, Operation, Resource};
use crate::group::{Group, Kind, Queue};
use crate::state::State;

fn of_kind<'s>(
    state: &'s mut State,
    call: &Call<'_>,
    id: &str,
    kinds: &[Kind],
) -> Result<&'s mut Group, ResponseError> {
    let group = call.coordinated(state, id)?;
    group.kind().is_some_and(|kind| kinds.contains(&kind)).then_some(group).ok_or(GroupIdNotFound)
}

fn empty(group: &mut Group) -> Result<&mut Group, ResponseError> {
    (group.state() == "Empty").then_some(group).ok_or(NonEmptyGroup)
}

pub(super) fn list(state: &mut State, call: &Call<'_>, _: ListGroupsRequest) -> ListGroupsResponse {
    let here = state.groups.iter().filter(|(_, group)| group.coordinator == Some(call.broker));
    let sees_all = call.may(state, Operation::Describe, Resource::Cluster, CLUSTER_NAME);
    let visible = here
        .filter(|(id, _)| sees_all || call.may(state, Operation::Describe, Resource::Group, id));
    let groups = visible.filter_map(|(id, group)| {
        let listed = list_groups_response::ListedGroup::default().with_group_id(text(id));
        let kind = format!("{:?}", group.kind()?).to_lowercase();
        let protocol = if kind == "share" { "share" } else { "consumer" };
        Some(
            listed
                .with_protocol_type(text(protocol))
                .with_group_type(text(&kind))
                .with_group_state(text(group.state())),
        )
    });
    ListGroupsResponse::default().with_error_code(code(&call.admit())).with_groups(groups.collect())
}

/// The two answers have the same fields, in types of different names.
macro_rules! describe {
    ($name:ident, $request:ty, $response:ident, $module:ident, $kind:expr, $members:expr $(, $with_target:ident)?) => {
        pub(super) fn $name(state: &mut State, call: &Call<'_>, request: $request) -> $response {
            use $module::*;
            let groups = request.group_ids.into_iter().map(|id| {
                let found = of_kind(state, call, &id, &[$kind]).map(|group| group.state());
                let described = DescribedGroup::default().with_error_code(code(&found));
                let Ok(condition) = found else { return described.with_group_id(id) };
                let assignment = |partitions: &[(Uuid, i32)]| {
                    let topics = partitions.chunk_by(|a, b| a.0 == b.0).map(|same| {
                        let name = topic_name(state, "", same[0].0).unwrap_or_default();
                        TopicPartitions::default()
                            .with_topic_id(same[0].0)
                            .with_topic_name(text(&name))
                            .with_partitions(same.iter().map(|partition| partition.1).collect())
                    });
                    Assignment::default().with_topic_partitions(topics.collect())
                };
                let group = &state.groups[id.as_str()];
                let members = $members(state, group).into_iter().map(|(member, partitions)| {
                    Member::default()
                        .with_member_id(text(&member))
                        .with_assignment(assignment(&partitions))
                        $(.$with_target(assignment(&group.consumer.target_of(&member))))?
                });
                described
                    .with_members(members.collect())
                    .with_group_state(text(condition))
                    .with_group_id(id)
            });
            $response::default().with_groups(groups.collect())
        }
    };
}

type Members = Vec<(String, Vec<(Uuid, i32)>)>;

fn consumers(_: &State, group: &Group) -> Members {
    group.consumer.assignments().collect()
}

fn sharers(state: &State, group: &Group) -> Members {
    let all = |topics: &[String]| {
        let topics = topics.iter().filter_map(|name| state.topics.get(name));
        topics
            .flat_map(|topic| (0..topic.partitions.len() as i32).map(|at| (topic.id, at)))
            .collect()
    };
    group.share.members.iter().map(|(id, (topics, _))| (id.clone(), all(topics))).collect()
}

describe!(
    describe_consumers,
    ConsumerGroupDescribeRequest,
    ConsumerGroupDescribeResponse,
    consumer_group_describe_response,
    Kind::Consumer,
    consumers,
    with_target_assignment
);
describe!(
    describe_sharers,
    ShareGroupDescribeRequest,
    ShareGroupDescribeResponse,
    share_group_describe_response,
    Kind::Share,
    sharers
);

pub(super) fn delete(
    state: &mut State,
    call: &Call<'_>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let results = request.groups_names.into_iter().map(|id| {
        let found = of_kind(state, call, &id, &[Kind::Classic, Kind::Consumer, Kind::Share]);
        let outcome = found.and_then(empty).map(drop).map(|()| state.groups.remove(id.as_str()));
        delete_groups_response::DeletableGroupResult::default()
            .with_group_id(id)
            .with_error_code(code(&outcome))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}

/// Unlike Kafka, it refuses while the group has members, whichever topics they read.
pub(super) fn delete_offsets(
    state: &mut State,
    call: &Call<'_>,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    use offset_delete_response::*;
    let found = of_kind(state, call, &request.group_id, &[Kind::Classic, Kind::Consumer]);
    let response = OffsetDeleteResponse::default().with_error_code(code(&found));
    let Ok(group) = found else { return response };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let key = (topic.name.to_string(), asked.partition_index);
            let outcome = empty(group)
                .map(|group| group.offsets.remove(&key))
                .or(Err(GroupSubscribedToTopic));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(key.1)
                .with_error_code(code(&outcome))
        });
        OffsetDeleteResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    response.with_topics(topics.collect())
}

pub(super) fn share_offsets(
    state: &mut State,
    call: &Call<'_>,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse {
    use describe_share_group_offsets_response::*;
    let groups = request.groups.into_iter().map(|asked| {
        let found = call.coordinated(state, &asked.group_id);
        let starts = found.map(|group| {
            Vec::from_iter(
                group
                    .share
                    .queues
                    .iter()
                    .map(|(key, queue)| (*key, queue.start(), queue.finished())),
            )
        });
        let topics = starts.iter().flatten().filter_map(|&((id, index), start, finished)| {
            let name = topic_name(state, "", id).ok()?;
            let mut partition =
                DescribeShareGroupOffsetsResponsePartition::default().with_partition_index(index);
            if call.version >= 1 {
                let lag = state.partition(&name, index)?.log.end - start - finished;
                LAG.set(&mut partition.unknown_tagged_fields, &lag.max(0).to_be_bytes());
            }
            let topic = DescribeShareGroupOffsetsResponseTopic::default().with_topic_id(id);
            Some(
                topic
                    .with_topic_name(text(&name))
                    .with_partitions(vec![partition.with_start_offset(start)]),
            )
        });
        let group =
            DescribeShareGroupOffsetsResponseGroup::default().with_error_code(code(&starts));
        group.with_topics(topics.collect()).with_group_id(asked.group_id)
    });
    DescribeShareGroupOffsetsResponse::default().with_groups(groups.collect())
}

pub(super) fn alter_share_offsets(
    state: &mut State,
    call: &Call<'_>,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    use alter_share_group_offsets_response::*;
    let admitted =
        of_kind(state, call, &request.group_id, &[Kind::Share]).and_then(empty).map(drop);
    let topics = request.topics.iter().filter(|_| admitted.is_ok()).map(|topic| {
        let partitions =
            topic.partitions.iter().map(|asked| {
                let exists = state.partition(&topic.topic_name, asked.partition_index).is_some();
                let outcome = exists
                    .then(|| state.topics[topic.topic_name.as_str()].id)
                    .ok_or(UnknownTopicOrPartition);
                let queues = &mut state.group(&request.group_id).share.queues;
                queues.extend(outcome.map(|id| {
                    ((id, asked.partition_index), Queue::starting_at(asked.start_offset))
                }));
                AlterShareGroupOffsetsResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(code(&outcome))
            });
        AlterShareGroupOffsetsResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_topic_name(topic.topic_name.clone())
    });
    AlterShareGroupOffsetsResponse::default()
        .with_responses(topics.collect())
        .with_error_code(code(&admitted))
}

pub(super) fn delete_share_offsets(
    state: &mut State,
    call: &Call<'_>,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let admitted =
        of_kind(state, call, &request.group_id, &[Kind::Share]).and_then(empty).map(drop);
    let topics = request.topics.iter().filter(|_| admitted.is_ok()).map(|topic| {
        let id = state
            .topics
            .get(topic.topic_name.as_str())
            .map(|found| found.id)
            .ok_or(UnknownTopicOrPartition);
        state.group(&request.group_id).share.queues.retain(|key, _| Ok(key.0) != id);
        let result =
            delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic::default();
        result.with_topic_name(topic.topic_name.clone()).with_error_code(code(&id))
    });
    DeleteShareGroupOffsetsResponse::default()
        .with_responses(topics.collect())
        .with_error_code(code(&admitted))
}
