//! The requests of share groups. A share session ends with its connection.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::ResponseError::{self, *};
use ottla_wire::Uuid;
use ottla_wire::batch::RawBatch;
use ottla_wire::messages::share_fetch_response::{AcquiredRecords, ShareFetchableTopicResponse};
use ottla_wire::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use ottla_wire::messages::*;
use ottla_wire::newer::ACQUISITION_LOCK_TIMEOUT_MS;
use tokio::time::Instant;

use super::{Call, code, topic_name};
use crate::authorizer::{Operation, Resource};
use crate::group::Queue;
use crate::log::Log;
use crate::state::{Shared, State};

const OPEN: i32 = 0;
const CLOSE: i32 = -1;
const FIRST_WITH_RENEWAL: i16 = 2;

type Key = (Uuid, i32);
/// A group, and a member of it.
pub(crate) type Holder = (String, String);

#[derive(Debug)]
pub(crate) struct Session {
    connection: u32,
    next_epoch: i32,
    partitions: BTreeSet<Key>,
}

pub(super) fn heartbeat(
    state: &mut State,
    call: &Call<'_>,
    request: ShareGroupHeartbeatRequest,
) -> ShareGroupHeartbeatResponse {
    let mut names = request.subscribed_topic_names.iter().flatten();
    let is_denied = names.any(|name| call.is_denied(state, name));
    let topics = call.coordinated(state, &request.group_id).and_then(|group| {
        if is_denied {
            return Err(TopicAuthorizationFailed);
        }
        if group.has_consumers() || !group.offsets.is_empty() {
            return Err(GroupIdNotFound);
        }
        let (members, id) = (&mut group.share.members, request.member_id.to_string());
        let known = members.remove(&id).map(|(topics, _)| topics);
        if request.member_epoch < 0 {
            return Ok(Vec::new());
        }
        let known = known.or((request.member_epoch == 0).then(Vec::new)).ok_or(UnknownMemberId)?;
        let given =
            request.subscribed_topic_names.map(|all| all.iter().map(|t| t.to_string()).collect());
        Ok(members.entry(id).or_insert((given.unwrap_or(known), Instant::now())).0.clone())
    });
    let response = ShareGroupHeartbeatResponse::default().with_error_code(code(&topics));
    let Ok(topics) = topics else { return response };
    let assigned = topics.iter().filter_map(|name| state.topics.get(name)).map(|topic| {
        TopicPartitions::default()
            .with_topic_id(topic.id)
            .with_partitions((0..topic.partitions.len() as i32).collect())
    });
    response
        .with_member_id(Some(request.member_id))
        .with_member_epoch(if request.member_epoch < 0 { -1 } else { 1 })
        .with_heartbeat_interval_ms(5000)
        .with_assignment(Some(Assignment::default().with_topic_partitions(assigned.collect())))
}

/// The answers in one partition's acknowledgement batches, whichever request they came in.
macro_rules! answers {
    ($partition:expr) => {
        $partition.acknowledgement_batches.iter().flat_map(|batch| {
            let verdicts = batch.acknowledge_types.iter().copied().cycle();
            (batch.first_offset..=batch.last_offset).zip(verdicts)
        })
    };
}

pub(super) async fn fetch(
    shared: &Shared,
    call: &Call<'_>,
    request: ShareFetchRequest,
) -> ShareFetchResponse {
    let (holder, mut acknowledged) = (holder(&request.group_id, &request.member_id), Vec::new());
    let wanted = shared.change(|state| {
        let session = advance(state, call, &holder, request.share_session_epoch)?;
        for topic in &request.topics {
            session
                .partitions
                .extend(topic.partitions.iter().map(|p| (topic.topic_id, p.partition_index)));
        }
        for topic in &request.forgotten_topics_data {
            session
                .partitions
                .retain(|(id, at)| *id != topic.topic_id || !topic.partitions.contains(at));
        }
        let wanted = session.partitions.clone();
        for topic in &request.topics {
            for partition in
                topic.partitions.iter().filter(|p| !p.acknowledgement_batches.is_empty())
            {
                let key = (topic.topic_id, partition.partition_index);
                let found = queue(state, call, &holder, key);
                acknowledged.push((
                    key,
                    found.and_then(|(queue, _)| queue.acknowledge(&holder.1, answers!(partition))),
                ));
            }
        }
        if request.share_session_epoch == CLOSE {
            end_session(state, call.broker, &holder);
            return Ok(BTreeSet::new());
        }
        Ok(wanted)
    });
    let response = ShareFetchResponse::default().with_error_code(code(&wanted));
    let Ok(wanted) = wanted else { return response };

    let lock = shared.peek(|state| state.group(&holder.0).share.lock);
    let take = |state: &mut State| {
        let mut most = request.max_records.max(0) as usize;
        let mut room = request.max_bytes.max(1) as usize;
        let taken = wanted
            .iter()
            .map(|&key| (key, acquire(state, call, &holder, key, lock, &mut most, &mut room)));
        let taken: Vec<_> =
            taken.filter(|(_, data)| data.error_code != 0 || data.records.is_some()).collect();
        (!taken.is_empty() || wanted.is_empty()).then_some(taken)
    };
    let wait = Duration::from_millis(request.max_wait_ms.max(0) as u64);
    let mut taken = tokio::time::timeout(wait, shared.until(take)).await.unwrap_or_default();
    for (key, outcome) in acknowledged {
        let index = taken.iter().position(|(own, _)| *own == key).unwrap_or_else(|| {
            taken.push((key, Default::default()));
            taken.len() - 1
        });
        taken[index].1.acknowledge_error_code = code(&outcome);
    }
    let topics = taken.into_iter().map(|((id, index), data)| {
        ShareFetchableTopicResponse::default()
            .with_topic_id(id)
            .with_partitions(vec![data.with_partition_index(index)])
    });
    response
        .with_acquisition_lock_timeout_ms(lock.as_millis() as i32)
        .with_responses(topics.collect())
}

fn acquire(
    state: &mut State,
    call: &Call<'_>,
    holder: &Holder,
    key: Key,
    lock: Duration,
    most: &mut usize,
    room: &mut usize,
) -> share_fetch_response::PartitionData {
    let found = queue(state, call, holder, key);
    let mut data = share_fetch_response::PartitionData::default().with_error_code(code(&found));
    data.records = (data.error_code != 0).then(Default::default);
    let Ok((queue, log)) = found else { return data };
    if *room == 0 {
        return data;
    }
    // A broker reads up to the limit on bytes, but one batch at least, and acquires from that.
    let read = log.read(queue.first_free()..log.end, *room, true);
    let mut rest = &read[..];
    let mut end = log.end;
    while let Ok(Some(batch)) = RawBatch::split_off(&mut rest) {
        end = batch.header.next_offset();
    }
    let taken = queue.acquire(&holder.1, Instant::now() + lock, end, *most);
    *most -= taken.len();
    let runs = taken.chunk_by(|a, b| (a.0 + 1, a.1) == *b).map(|run| {
        AcquiredRecords::default()
            .with_first_offset(run[0].0)
            .with_last_offset(run[run.len() - 1].0)
            .with_delivery_count(run[0].1)
    });
    let span = taken.first().zip(taken.last());
    data.records = span.map(|(first, last)| log.read(first.0..last.0 + 1, usize::MAX, true).into());
    *room = room.saturating_sub(data.records.as_ref().map_or(0, |records| records.len()));
    data.with_acquired_records(runs.collect())
}

pub(super) fn acknowledge(
    state: &mut State,
    call: &Call<'_>,
    request: ShareAcknowledgeRequest,
) -> ShareAcknowledgeResponse {
    use share_acknowledge_response::{PartitionData, ShareAcknowledgeTopicResponse};
    let holder = holder(&request.group_id, &request.member_id);
    let session = match request.share_session_epoch {
        OPEN => Err(InvalidShareSessionEpoch),
        epoch => advance(state, call, &holder, epoch).map(drop),
    };
    let topics = request.topics.iter().filter(|_| session.is_ok()).map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let found = queue(state, call, &holder, (topic.topic_id, partition.partition_index));
            let outcome =
                found.and_then(|(queue, _)| queue.acknowledge(&holder.1, answers!(partition)));
            PartitionData::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(&outcome))
        });
        ShareAcknowledgeTopicResponse::default()
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    let mut response = ShareAcknowledgeResponse::default().with_responses(topics.collect());
    if call.version >= FIRST_WITH_RENEWAL {
        let lock_ms = state.group(&holder.0).share.lock.as_millis() as i32;
        ACQUISITION_LOCK_TIMEOUT_MS
            .set(&mut response.unknown_tagged_fields, &lock_ms.to_be_bytes());
    }
    if request.share_session_epoch == CLOSE {
        end_session(state, call.broker, &holder);
    }
    response.with_error_code(code(&session))
}

pub(crate) fn on_disconnect(state: &mut State, broker: i32, connection: u32) {
    let sessions = state.brokers[&broker].share_sessions.iter();
    let ended = sessions.filter(|(_, session)| session.connection == connection);
    for holder in ended.map(|(holder, _)| holder.clone()).collect::<Vec<_>>() {
        end_session(state, broker, &holder);
    }
}

fn holder(group: &Option<GroupId>, member: &Option<ottla_wire::StrBytes>) -> Holder {
    (group.as_ref().map_or("", |id| id.as_str()).into(), member.as_deref().unwrap_or("").into())
}

fn advance<'s>(
    state: &'s mut State,
    call: &Call<'_>,
    holder: &Holder,
    epoch: i32,
) -> Result<&'s mut Session, ResponseError> {
    if let Some(
        error @ (ShareSessionNotFound | InvalidShareSessionEpoch | ShareSessionLimitReached),
    ) = call.refusal
    {
        return Err(error);
    }
    if !call.may(state, Operation::Read, Resource::Group, &holder.0) {
        return Err(GroupAuthorizationFailed);
    }
    let sessions =
        &mut state.brokers.get_mut(&call.broker).ok_or(ShareSessionNotFound)?.share_sessions;
    if epoch == OPEN {
        let fresh =
            Session { connection: call.connection, next_epoch: OPEN, partitions: BTreeSet::new() };
        sessions.insert(holder.clone(), fresh);
    }
    let session = sessions.get_mut(holder).ok_or(ShareSessionNotFound)?;
    if epoch != CLOSE && epoch != session.next_epoch {
        return Err(InvalidShareSessionEpoch);
    }
    session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
    Ok(session)
}

fn end_session(state: &mut State, broker: i32, holder: &Holder) {
    state.brokers.get_mut(&broker).map(|broker| broker.share_sessions.remove(holder));
    let State { topics, groups, .. } = state;
    let is_here = |&(id, index): &Key| {
        let partition = topics
            .values()
            .find(|topic| topic.id == id)
            .and_then(|t| t.partitions.get(index as usize));
        partition.is_some_and(|partition| partition.leader == Some(broker))
    };
    groups
        .get_mut(&holder.0)
        .into_iter()
        .for_each(|group| group.share.release_all(&holder.1, is_here));
}

fn queue<'s>(
    state: &'s mut State,
    call: &Call<'_>,
    holder: &Holder,
    key: Key,
) -> Result<(&'s mut Queue, &'s Log), ResponseError> {
    let name = topic_name(state, "", key.0)?;
    call.led(state, &name, key.1, -1)?;
    let log = &state.topics[&name].partitions[key.1 as usize].log;
    Ok((state.groups.get_mut(&holder.0).ok_or(GroupIdNotFound)?.share.queue(key, log), log))
}
