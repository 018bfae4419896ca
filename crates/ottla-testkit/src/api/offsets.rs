//! Looking offsets up in a log, and the offsets that groups commit.

use ottla_wire::messages::list_offsets_response::*;
use ottla_wire::messages::offset_commit_response::*;
use ottla_wire::messages::offset_fetch_response::*;
use ottla_wire::messages::offset_for_leader_epoch_response::*;
use ottla_wire::messages::*;
use ottla_wire::{ResponseError, StrBytes, text};

use super::{Call, code};
use crate::authorizer::Resource;
use crate::group::{Committed, Group};
use crate::state::State;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub(super) fn list_offsets(
    state: &mut State,
    call: &Call<'_>,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let led =
                call.led(state, &topic.name, asked.partition_index, asked.current_leader_epoch);
            let answer = ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code(&led));
            match (led.map(|partition| &partition.log), asked.timestamp) {
                (Err(_), _) => answer,
                (Ok(log), LATEST) => answer
                    .with_offset(log.visible_end(request.isolation_level))
                    .with_leader_epoch(if call.version >= 4 { log.epoch() } else { -1 }),
                (Ok(log), EARLIEST) => answer.with_offset(log.start),
                (Ok(log), time) => match log.records(0).find(|record| record.timestamp >= time) {
                    Some(record) => {
                        answer.with_offset(record.offset).with_timestamp(record.timestamp)
                    }
                    None => answer,
                },
            }
        });
        ListOffsetsTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

pub(super) fn offset_for_leader_epoch(
    state: &mut State,
    call: &Call<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let led = call.led(state, &topic.topic, asked.partition, asked.current_leader_epoch);
            let answer = EpochEndOffset::default()
                .with_partition(asked.partition)
                .with_error_code(code(&led));
            let (epoch, end) = led.map_or((-1, -1), |led| led.log.end_of_epoch(asked.leader_epoch));
            answer.with_leader_epoch(epoch).with_end_offset(end)
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

pub(super) fn commit(
    state: &mut State,
    call: &Call<'_>,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let admitted = call.coordinated(state, &request.group_id).and_then(|group| {
        group.admit_commit(
            (&request.member_id, &request.group_instance_id),
            request.generation_id_or_member_epoch,
        )
    });
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|asked| {
            let index = asked.partition_index;
            let result = admitted.and(call.offset_key(state, &topic.name, index));
            if let Ok(key) = result.clone() {
                let committed = Committed {
                    offset: asked.committed_offset,
                    leader_epoch: asked.committed_leader_epoch,
                    metadata: asked.committed_metadata,
                };
                let group = state.group(&request.group_id);
                // Whichever was written last wins, even if a transaction's becomes final later.
                group.pending.values_mut().for_each(|pending| drop(pending.remove(&key)));
                group.commit(key, committed);
            }
            OffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(call.late_error.unwrap_or(code(&result)))
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// From v8 the same answer comes inside a list of groups, in types of other names (KIP-709).
pub(super) fn fetch_committed(
    state: &mut State,
    call: &Call<'_>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let require_stable = request.require_stable;
    macro_rules! answer {
        ($asked:expr, $into:ident, $topic:ident, $partition:ident) => {{
            let wanted = $asked
                .topics
                .map(|all| all.into_iter().map(|t| (t.name, t.partition_indexes)).collect());
            let found = look_up(state, call, &$asked.group_id, wanted, require_stable);
            let answer = $into::default().with_error_code(code(&found));
            let topics = found.unwrap_or_default().into_iter().map(|(name, partitions)| {
                let partitions = partitions.into_iter().map(|(index, error, committed)| {
                    $partition::default()
                        .with_error_code(error)
                        .with_partition_index(index)
                        .with_committed_offset(committed.offset)
                        .with_committed_leader_epoch(committed.leader_epoch)
                        .with_metadata(committed.metadata)
                });
                $topic::default().with_name(name).with_partitions(partitions.collect())
            });
            answer.with_topics(topics.collect())
        }};
    }
    if call.version < 8 {
        return answer!(
            request,
            OffsetFetchResponse,
            OffsetFetchResponseTopic,
            OffsetFetchResponsePartition
        );
    }
    let groups = request.groups.into_iter().map(|group| {
        answer!(
            group,
            OffsetFetchResponseGroup,
            OffsetFetchResponseTopics,
            OffsetFetchResponsePartitions
        )
        .with_group_id(group.group_id)
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

type ByTopic<T> = Vec<(TopicName, Vec<T>)>;

fn look_up(
    state: &mut State,
    call: &Call<'_>,
    group: &str,
    wanted: Option<ByTopic<i32>>,
    require_stable: bool,
) -> Result<ByTopic<(i32, i16, Committed)>, ResponseError> {
    let offsets = &call.coordinated(state, group)?.offsets;
    let everything = || offsets.keys().map(|(topic, index)| (text(topic), vec![*index])).collect();
    let nothing = Committed { offset: -1, leader_epoch: -1, metadata: Some(StrBytes::new()) };
    let topics = wanted.unwrap_or_else(everything).into_iter().map(|(given, indexes)| {
        let name = call
            .topic(state, &given)
            .and_then(|name| call.admit_to(state, Resource::Topic, &name).map(|()| name));
        let Group { offsets, pending, .. } = state.group(group);
        let find = |index| {
            let key = (name.clone()?, index);
            if require_stable && pending.values().any(|offsets| offsets.contains_key(&key)) {
                return Err(ResponseError::UnstableOffsetCommit);
            }
            Ok(offsets.get(&key).unwrap_or(&nothing).clone())
        };
        let partitions = indexes.into_iter().map(|index| {
            let found = find(index);
            (index, code(&found), found.unwrap_or_else(|_| nothing.clone()))
        });
        (given, partitions.collect())
    });
    Ok(topics.collect())
}
