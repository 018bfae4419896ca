//! The members of one KIP-848 group.
//!
//! Each has a *target*, and is moved towards it one heartbeat at a time: it first gives up what
//! it must, only then gets the new epoch, and is given a partition once nobody else has it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla_wire::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use ottla_wire::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use ottla_wire::{ResponseError, StrBytes, Uuid};
use regex_lite::Regex;
use tokio::time::Instant;

use super::millis;

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member has gone, and its place is kept for a session.
const AWAY: i32 = -2;

/// Each topic's name, id and number of partitions.
pub(crate) type Catalogue = Vec<(String, Uuid, usize)>;
type Partitions = BTreeSet<(Uuid, i32)>;

#[derive(Debug)]
struct Member {
    instance: Option<StrBytes>,
    epoch: i32,
    previous_epoch: i32,
    names: BTreeSet<String>,
    pattern: Option<Regex>,
    rebalance_timeout: Duration,
    heard: Instant,
    target: Partitions,
    assigned: Partitions,
    /// What it has been told to give up, and by when.
    revoking: Option<(Partitions, Instant)>,
}

impl Member {
    fn new(instance: Option<StrBytes>) -> Self {
        Self {
            instance,
            epoch: JOIN,
            previous_epoch: JOIN,
            names: BTreeSet::new(),
            pattern: None,
            rebalance_timeout: Duration::ZERO,
            heard: Instant::now(),
            target: Partitions::new(),
            assigned: Partitions::new(),
            revoking: None,
        }
    }

    fn wants(&self, topic: &str) -> bool {
        self.names.contains(topic) || self.pattern.iter().any(|pattern| pattern.is_match(topic))
    }

    fn has(&self, partition: &(Uuid, i32)) -> bool {
        self.assigned.contains(partition)
            || self.revoking.iter().any(|(revoking, _)| revoking.contains(partition))
    }
}

#[derive(Debug)]
pub(crate) struct Consumer {
    pub(crate) session: Duration,
    pub(crate) heartbeat_interval: Duration,
    epoch: i32,
    members: BTreeMap<StrBytes, Member>,
    /// The members and their topics, with the partition counts, that the targets were made for.
    basis: Vec<(StrBytes, BTreeMap<Uuid, usize>)>,
}

impl Default for Consumer {
    fn default() -> Self {
        Self {
            session: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(5),
            epoch: 0,
            members: BTreeMap::new(),
            basis: Vec::new(),
        }
    }
}

impl Consumer {
    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn assignments(&self) -> impl Iterator<Item = (String, Vec<(Uuid, i32)>)> {
        self.members
            .iter()
            .map(|(id, member)| (id.to_string(), member.assigned.iter().copied().collect()))
    }

    /// The partitions that a member is being moved towards.
    pub(crate) fn target_of(&self, member_id: &str) -> Vec<(Uuid, i32)> {
        let member = self.members.get(&ottla_wire::text::<StrBytes>(member_id));
        member.map(|member| member.target.iter().copied().collect()).unwrap_or_default()
    }

    pub(super) fn subscribes_to(&self, topic: &str) -> bool {
        self.members.values().any(|member| member.wants(topic))
    }

    pub(super) fn remove(&mut self, id: &StrBytes) -> bool {
        self.members.remove(id).is_some()
    }

    pub(crate) fn heartbeat(
        &mut self,
        request: ConsumerGroupHeartbeatRequest,
        topics: &Catalogue,
    ) -> Result<ConsumerGroupHeartbeatResponse, ResponseError> {
        let id = request.member_id.clone();
        let owned: Option<Partitions> = request.topic_partitions.as_ref().map(|topics| {
            topics.iter().flat_map(|t| t.partitions.iter().map(|&p| (t.topic_id, p))).collect()
        });
        let subscribes =
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let is_full = subscribes && request.rebalance_timeout_ms >= 0 && owned.is_some();
        let claims_nothing = owned.as_ref().is_some_and(Partitions::is_empty);
        if id.is_empty() || (request.member_epoch == JOIN && !(is_full && claims_nothing)) {
            return Err(ResponseError::InvalidRequest);
        }
        if request.server_assignor.as_deref().is_some_and(|n| !matches!(n, "uniform" | "range")) {
            return Err(ResponseError::UnsupportedAssignor);
        }
        let pattern = request.subscribed_topic_regex.as_ref().map(|pattern| {
            Regex::new(&format!("^(?:{pattern})$")).or(Err(ResponseError::InvalidRegularExpression))
        });
        let pattern = pattern.transpose()?;

        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(id.clone()));
        let member = self.admit(&request, owned.as_ref())?;
        member.heard = Instant::now();
        match request.member_epoch {
            AWAY if member.instance.is_some() => {
                (member.epoch, member.revoking) = (AWAY, None);
                return Ok(response.with_member_epoch(AWAY));
            }
            AWAY | LEAVE => {
                self.members.remove(&id);
                return Ok(response.with_member_epoch(LEAVE));
            }
            _ => {}
        }
        if let Some(names) = &request.subscribed_topic_names {
            member.names = names.iter().map(|name| name.to_string()).collect();
        }
        member.pattern = pattern.or(member.pattern.take());
        if request.rebalance_timeout_ms >= 0 {
            member.rebalance_timeout = millis(request.rebalance_timeout_ms);
        }

        let before = member.assigned.clone();
        self.set_targets(topics);
        self.reconcile(&id, owned.as_ref());
        let member = &self.members[&id];
        Ok(response
            .with_member_epoch(member.epoch)
            .with_heartbeat_interval_ms(self.heartbeat_interval.as_millis() as i32)
            .with_assignment(
                (is_full || member.assigned != before).then(|| list(&member.assigned)),
            ))
    }

    pub(super) fn admit_commit(&self, id: &StrBytes, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(id).ok_or(ResponseError::UnknownMemberId)?;
        (member.epoch == epoch).then_some(()).ok_or(ResponseError::StaleMemberEpoch)
    }

    pub(super) fn hand_over(&mut self) {
        self.members.values_mut().for_each(|member| member.heard = Instant::now());
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.members.values().map(|member| expiry(member, self.session)).min()
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.members.retain(|_, member| expiry(member, self.session) > now);
    }

    fn admit(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        owned: Option<&Partitions>,
    ) -> Result<&mut Member, ResponseError> {
        let (id, epoch, instance) =
            (&request.member_id, request.member_epoch, &request.instance_id);
        let holder =
            self.members.iter().find(|(_, m)| instance.is_some() && m.instance == *instance);
        match holder.map(|(holder, member)| (holder.clone(), member.epoch)) {
            Some((holder, AWAY)) if epoch == JOIN => {
                let heir = self.members.remove(&holder).map(|old| Member { epoch: JOIN, ..old });
                self.members.extend(heir.map(|heir| (id.clone(), heir)));
                self.basis
                    .iter_mut()
                    .filter(|row| row.0 == holder)
                    .for_each(|row| row.0 = id.clone());
                self.basis.sort();
            }
            Some(_) if epoch == JOIN => return Err(ResponseError::UnreleasedInstanceId),
            Some((holder, _)) if holder != *id => return Err(ResponseError::FencedInstanceId),
            None if epoch == JOIN && !self.members.contains_key(id) => {
                self.members.insert(id.clone(), Member::new(instance.clone()));
                self.basis.clear();
            }
            _ => {}
        }
        let member = self.members.get_mut(id).ok_or(ResponseError::UnknownMemberId)?;
        // The answer that brought the new epoch may have been lost.
        let missed_an_answer = epoch == member.previous_epoch
            && member.epoch != AWAY
            && owned.is_some_and(|owned| owned.is_subset(&member.assigned));
        if epoch < JOIN || epoch == member.epoch || missed_an_answer {
            Ok(member)
        } else {
            Err(ResponseError::FencedMemberEpoch)
        }
    }

    /// Members keep what they can, and then the most loaded give to the least.
    fn set_targets(&mut self, topics: &Catalogue) {
        let wishes = self.members.iter().map(|(id, member)| {
            let wanted = topics.iter().filter(|(name, ..)| member.wants(name));
            (id.clone(), wanted.map(|&(_, topic, count)| (topic, count)).collect())
        });
        let basis: Vec<(_, BTreeMap<_, _>)> = wishes.collect();
        if basis == self.basis {
            return;
        }
        let (mut loads, mut owners) = (vec![0; basis.len()], BTreeMap::new());
        for (place, member) in self.members.values().enumerate() {
            for &partition in member.target.iter().filter(|p| basis[place].1.contains_key(&p.0)) {
                owners.insert(partition, place);
                loads[place] += 1;
            }
        }
        let all = topics.iter().flat_map(|&(_, id, count)| (0..count as i32).map(move |p| (id, p)));
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for partition in all.clone() {
                let takers = (0..basis.len()).filter(|&at| basis[at].1.contains_key(&partition.0));
                let Some(to) = takers.min_by_key(|&at| loads[at]) else { continue };
                if owners.get(&partition).is_none_or(|&from| loads[from] > loads[to] + 1) {
                    owners.insert(partition, to).into_iter().for_each(|from| loads[from] -= 1);
                    (loads[to], moved) = (loads[to] + 1, true);
                }
            }
        }
        for (place, member) in self.members.values_mut().enumerate() {
            member.target =
                owners.iter().filter(|(_, at)| **at == place).map(|(p, _)| *p).collect();
        }
        (self.basis, self.epoch) = (basis, self.epoch + 1);
    }

    fn reconcile(&mut self, id: &StrBytes, owned: Option<&Partitions>) {
        let Some(mut member) = self.members.remove(id) else { return };
        let still_owns = |some: &Partitions| owned.is_none_or(|owned| !owned.is_disjoint(some));
        member.revoking.take_if(|(revoking, _)| !still_owns(revoking));
        if member.revoking.is_none() {
            let leaving = &member.assigned - &member.target;
            member.assigned = &member.assigned - &leaving;
            if !leaving.is_empty() && still_owns(&leaving) {
                member.revoking = Some((leaving, Instant::now() + member.rebalance_timeout));
            } else {
                let is_free = |p: &&_| !self.members.values().any(|other| other.has(p));
                member.assigned.extend(member.target.iter().filter(is_free));
                if member.epoch != self.epoch {
                    member.previous_epoch = std::mem::replace(&mut member.epoch, self.epoch);
                }
            }
        }
        self.members.insert(id.clone(), member);
    }
}

fn expiry(member: &Member, session: Duration) -> Instant {
    member.revoking.iter().map(|(_, until)| *until).fold(member.heard + session, Instant::min)
}

fn list(partitions: &Partitions) -> Assignment {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|a, b| a.0 == b.0).map(|run| {
        TopicPartitions::default()
            .with_topic_id(run[0].0)
            .with_partitions(run.iter().map(|partition| partition.1).collect())
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
