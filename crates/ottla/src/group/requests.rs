//! Carrying out the classic protocol's requests.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ottla_wire::messages::join_group_request::JoinGroupRequestProtocol;
use ottla_wire::messages::leave_group_request::MemberIdentity;
use ottla_wire::messages::sync_group_request::SyncGroupRequestAssignment;
use ottla_wire::messages::*;
use ottla_wire::{member, text};

use super::assign::{PartitionCounts, Subscriber};
use super::{Assignment, Generation, GroupSettings, Outcome, PerMember, Request, Strategy};
use crate::cluster::{Cluster, Line, Watch};
use crate::error::{Error, ErrorKind, Refusal, Remedy, Result};
use crate::types::{TopicPartition, by_topic, check_topic_name, millis};

const PROTOCOL_TYPE: &str = "consumer";
/// From this version one request can remove many members (KIP-345).
const FIRST_BATCHED_LEAVE: i16 = 3;

/// Who the member is and what it wants.
pub(crate) struct Profile {
    pub(crate) cluster: Cluster,
    pub(crate) group: Arc<str>,
    pub(crate) topics: BTreeSet<Arc<str>>,
    pub(crate) settings: GroupSettings,
}

/// What a leader based its plan on. It must ask for a rebalance when that changes.
pub(crate) struct Basis {
    pub(crate) watch: Watch,
    pub(crate) partitions: PartitionCounts,
}

impl Basis {
    pub(crate) fn is_outdated(&self) -> bool {
        let snapshot = self.watch.snapshot();
        self.partitions.iter().any(|(name, &count)| {
            snapshot.topics.get(name).is_some_and(|topic| topic.partitions.len() != count)
        })
    }
}

impl Profile {
    pub(crate) async fn carry_out(
        &self,
        line: &Line,
        request: Request,
    ) -> (Outcome, Option<Basis>) {
        let outcome = match request {
            Request::Join { member_id, owned, generation } => {
                self.join(line, &member_id, &owned, generation).await
            }
            Request::Plan(strategy, members) => match self.plan(strategy, members).await {
                Ok((plan, basis)) => return (Outcome::Planned(plan), Some(basis)),
                Err(error) => Err(error),
            },
            Request::Sync(generation, plan) => self.sync(line, &generation, plan).await,
            Request::Heartbeat(generation) => self.heartbeat(line, &generation).await,
            Request::Leave { member_id } => self.leave(line, &member_id).await,
        };
        (outcome.unwrap_or_else(Outcome::Failed), None)
    }

    async fn join(
        &self,
        line: &Line,
        member_id: &str,
        owned: &Assignment,
        generation: i32,
    ) -> Result<Outcome> {
        let owned = indexes(owned).map(|(topic, indexes)| {
            consumer_protocol_subscription::TopicPartition::default()
                .with_topic(topic)
                .with_partitions(indexes)
        });
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(self.topics.iter().map(|topic| text(topic)).collect())
            .with_owned_partitions(owned.collect())
            .with_generation_id(generation);
        let metadata = member::encode(&subscription).map_err(Error::wire)?;
        let protocols = self.settings.strategies.iter().map(|strategy| {
            JoinGroupRequestProtocol::default()
                .with_name(strategy.name().into())
                .with_metadata(metadata.clone())
        });
        let request = JoinGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(member_id))
            .with_session_timeout_ms(millis(self.settings.session_timeout))
            .with_rebalance_timeout_ms(millis(self.settings.rebalance_timeout))
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(protocols.collect());

        let answer = line.call(self.settings.rebalance_timeout, |_| request).await?;
        let member_id = answer.member_id.to_string();
        match Refusal::check(ApiKey::JoinGroup, answer.error_code) {
            Err(refusal) if refusal.remedy() == Remedy::AdoptMemberId && !member_id.is_empty() => {
                return Ok(Outcome::IdIssued(member_id));
            }
            Err(refusal) => return Ok(Outcome::Refused(refusal)),
            Ok(()) => {}
        }
        let chosen = answer.protocol_name.unwrap_or_default();
        let strategy =
            self.settings.strategies.iter().find(|strategy| strategy.name() == chosen.as_str());
        let unknown = || {
            Error::new(
                ErrorKind::Protocol,
                format!("the coordinator chose the strategy {chosen:?}, which was not offered"),
            )
        };
        let members = answer
            .members
            .into_iter()
            .map(|member| (member.member_id.to_string(), member.metadata));
        let members = (answer.leader == answer.member_id).then(|| members.collect());
        Ok(Outcome::Joined(
            Generation {
                member_id,
                number: answer.generation_id,
                strategy: *strategy.ok_or_else(unknown)?,
            },
            members,
        ))
    }

    async fn plan(&self, strategy: Strategy, mut members: PerMember) -> Result<(PerMember, Basis)> {
        members.sort();
        let subscribers: Vec<_> = members.iter().map(|(id, bytes)| subscriber(id, bytes)).collect();
        let topics: BTreeSet<_> =
            subscribers.iter().flat_map(|member| &member.topics).cloned().collect();
        let mut watch = self.cluster.watch();
        topics.iter().for_each(|topic| watch.add(topic));
        let snapshot = watch.fresh().await?;
        let count =
            |name: &Arc<str>| snapshot.topics.get(name).map_or(0, |topic| topic.partitions.len());
        let partitions: PartitionCounts =
            topics.iter().map(|name| (name.clone(), count(name))).collect();

        let (counts, heavy) = (partitions.clone(), partitions.values().sum::<usize>() > 1000);
        let plan = self
            .cluster
            .runtime()
            .job(heavy, move || strategy.assign(&subscribers, &counts))
            .await?;
        let plan = members.into_iter().zip(plan).map(|((id, _), assignment)| {
            let topics = indexes(&assignment).map(|(topic, indexes)| {
                consumer_protocol_assignment::TopicPartition::default()
                    .with_topic(topic)
                    .with_partitions(indexes)
            });
            let assignment =
                ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
            Ok((id, member::encode(&assignment).map_err(Error::wire)?))
        });
        Ok((plan.collect::<Result<_>>()?, Basis { watch, partitions }))
    }

    async fn sync(&self, line: &Line, generation: &Generation, plan: PerMember) -> Result<Outcome> {
        let plan = plan.into_iter().map(|(id, bytes)| {
            SyncGroupRequestAssignment::default().with_member_id(text(&id)).with_assignment(bytes)
        });
        let request = SyncGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&generation.member_id))
            .with_generation_id(generation.number)
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(generation.strategy.name().into()))
            .with_assignments(plan.collect());
        let answer = line.call(self.settings.rebalance_timeout, |_| request).await?;
        if let Err(refusal) = Refusal::check(ApiKey::SyncGroup, answer.error_code) {
            return Ok(Outcome::Refused(refusal));
        }
        // A member that the leader left out gets no bytes at all.
        if answer.assignment.is_empty() {
            return Ok(Outcome::Synced(Assignment::new()));
        }
        let given: ConsumerProtocolAssignment =
            member::decode(&answer.assignment).map_err(|error| {
                Error::wire(error).context("cannot read the assignment from the group's leader")
            })?;
        let given = given
            .assigned_partitions
            .iter()
            .filter_map(|topic| Some((self.topics.get(topic.topic.as_str())?, &topic.partitions)));
        Ok(Outcome::Synced(
            given.flat_map(|(topic, indexes)| partitions(topic.clone(), indexes)).collect(),
        ))
    }

    async fn heartbeat(&self, line: &Line, generation: &Generation) -> Result<Outcome> {
        let request = HeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&generation.member_id))
            .with_generation_id(generation.number);
        Ok(verdict(ApiKey::Heartbeat, line.call(Duration::ZERO, |_| request).await?.error_code))
    }

    async fn leave(&self, line: &Line, member_id: &str) -> Result<Outcome> {
        let request = LeaveGroupRequest::default().with_group_id(text(&self.group));
        let request = |version| match version {
            FIRST_BATCHED_LEAVE.. => request
                .with_members(vec![MemberIdentity::default().with_member_id(text(member_id))]),
            _ => request.with_member_id(text(member_id)),
        };
        Ok(verdict(ApiKey::LeaveGroup, line.call(Duration::ZERO, request).await?.error_code))
    }
}

fn verdict(api: ApiKey, code: i16) -> Outcome {
    Refusal::check(api, code).map_or_else(Outcome::Refused, |()| Outcome::Accepted)
}

/// A member whose subscription cannot be read gets nothing, so that it cannot stop the rest.
pub(crate) fn subscriber(id: &str, bytes: &Bytes) -> Subscriber {
    let subscription =
        member::decode::<ConsumerProtocolSubscription>(bytes).unwrap_or_else(|error| {
            tracing::warn!(member = id, %error, "cannot read a member's subscription");
            Default::default()
        });
    // Before the subscription had a field for it, Java put the generation in the user data.
    let legacy = subscription
        .user_data
        .as_deref()
        .and_then(|data| data.try_into().ok())
        .map(i32::from_be_bytes);
    let topics = subscription.topics.iter().filter(|topic| check_topic_name(topic).is_ok());
    let owned = subscription
        .owned_partitions
        .iter()
        .flat_map(|topic| partitions(topic.topic.as_str().into(), &topic.partitions));
    Subscriber {
        topics: topics.map(|topic| topic.as_str().into()).collect(),
        owned: owned.collect(),
        generation: legacy
            .filter(|_| subscription.generation_id < 0)
            .unwrap_or(subscription.generation_id),
    }
}

fn partitions(topic: Arc<str>, indexes: &[i32]) -> impl Iterator<Item = TopicPartition> {
    indexes
        .iter()
        .filter(|index| **index >= 0)
        .map(move |&index| TopicPartition::new(topic.clone(), index))
}

pub(super) fn indexes(assignment: &Assignment) -> impl Iterator<Item = (TopicName, Vec<i32>)> {
    let topics = by_topic(assignment.iter().map(|partition| (partition, partition.partition)));
    topics.into_iter().map(|(topic, indexes)| (text(topic), indexes))
}
