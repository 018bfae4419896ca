//! The members of one classic group.
//!
//! ```text
//! Empty ─join─▶ Preparing ─all joined, or time is up─▶ Completing ─leader syncs─▶ Stable
//!                   ▲─────────── a member joins, changes, leaves or expires ────────┘
//! ```
//!
//! JoinGroup and SyncGroup are parked until their phase ends, and a parked member cannot expire.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use ottla_wire::messages::join_group_response::JoinGroupResponseMember;
use ottla_wire::messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupRequest};
use ottla_wire::{ResponseError, StrBytes, text};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::millis;

pub(crate) type Parked<T> = oneshot::Sender<Result<T, ResponseError>>;
/// A member id, and the instance id of a static member (KIP-345).
pub(crate) type Identity<'a> = (&'a StrBytes, &'a Option<StrBytes>);

#[derive(Debug, Default, Clone, Copy, PartialEq)]
enum Phase {
    #[default]
    Empty,
    Preparing(Instant),
    Completing,
    Stable,
}

#[derive(Debug)]
struct Member {
    id: StrBytes,
    instance: Option<StrBytes>,
    protocols: Vec<(StrBytes, Bytes)>,
    session: Duration,
    rebalance_timeout: Duration,
    heard: Instant,
    assignment: Bytes,
    joining: Option<Parked<JoinGroupResponse>>,
    syncing: Option<Parked<Bytes>>,
}

impl Member {
    fn expires(&self) -> Option<Instant> {
        (self.joining.is_none() && self.syncing.is_none()).then(|| self.heard + self.session)
    }

    fn metadata(&self, protocol: &StrBytes) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    fn refuse_parked(&mut self, error: ResponseError) {
        answer(self.joining.take(), Err(error));
        answer(self.syncing.take(), Err(error));
    }
}

#[derive(Debug, Default)]
pub(crate) struct Classic {
    phase: Phase,
    generation: i32,
    protocol: StrBytes,
    /// In order of arrival. The first leads.
    members: Vec<Member>,
    /// Ids handed out that have not joined yet (KIP-394).
    promised: BTreeSet<StrBytes>,
    ids_issued: u64,
}

impl Classic {
    /// Each member's id and assignment.
    pub(crate) fn members(&self) -> impl Iterator<Item = (StrBytes, Bytes)> {
        self.members.iter().map(|member| (member.id.clone(), member.assignment.clone()))
    }

    /// Each member's subscription, as encoded for the group's protocol.
    pub(super) fn subscriptions(&self) -> impl Iterator<Item = &Bytes> {
        self.members.iter().filter_map(|member| member.metadata(&self.protocol))
    }

    /// The same for one member.
    pub(crate) fn subscription_of(&self, id: &StrBytes) -> Bytes {
        let member = self.members.iter().find(|member| member.id == *id);
        member.and_then(|member| member.metadata(&self.protocol)).cloned().unwrap_or_default()
    }

    /// The name of the assignor that the members have agreed on.
    pub(crate) fn protocol(&self) -> StrBytes {
        if self.members.is_empty() { StrBytes::default() } else { self.protocol.clone() }
    }

    /// The client id that [`issue_id`](Self::issue_id) has made a member id from.
    pub(crate) fn client_id_of(id: &str) -> StrBytes {
        text(id.rsplit_once('-').map_or(id, |(client_id, _)| client_id))
    }

    /// As DescribeGroups names it.
    pub(crate) fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Preparing(_) => "PreparingRebalance",
            Phase::Completing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub(crate) fn issue_id(&mut self, client_id: &str) -> StrBytes {
        self.ids_issued += 1;
        let id: StrBytes = text(&format!("{client_id}-{:08}", self.ids_issued));
        self.promised.insert(id.clone());
        id
    }

    pub(crate) fn join(&mut self, request: JoinGroupRequest, reply: Parked<JoinGroupResponse>) {
        let (id, instance) = (request.member_id, request.group_instance_id);
        let protocols: Vec<_> =
            request.protocols.into_iter().map(|p| (p.name, p.metadata)).collect();
        let holder = self.holder_of(&instance).filter(|&index| self.members[index].id != id);
        if let Some(index) = holder {
            if !self.promised.remove(&id) {
                return answer(Some(reply), Err(ResponseError::FencedInstanceId));
            }
            self.members[index].refuse_parked(ResponseError::FencedInstanceId);
            self.members[index].id = id.clone();
            // A static member that comes back to a stable group takes its place as it was.
            if self.phase == Phase::Stable && protocols.iter().any(|p| p.0 == self.protocol) {
                (self.members[index].protocols, self.members[index].heard) =
                    (protocols, Instant::now());
                return answer(Some(reply), Ok(self.join_response(index)));
            }
        }
        let others = || self.members.iter().filter(|member| member.id != id);
        if !protocols.iter().any(|(name, _)| others().all(|other| other.metadata(name).is_some())) {
            return answer(Some(reply), Err(ResponseError::InconsistentGroupProtocol));
        }
        let known = self.members.iter().position(|member| member.id == id);
        if known.is_none() && !self.promised.remove(&id) {
            return answer(Some(reply), Err(ResponseError::UnknownMemberId));
        }
        // A member that merely missed its answer gets it again, but the leader of a stable group
        // rejoins to ask for a rebalance.
        if let Some(index) = known.filter(|&index| self.members[index].protocols == protocols)
            && holder.is_none()
            && (self.phase == Phase::Completing || (self.phase == Phase::Stable && index > 0))
        {
            self.members[index].heard = Instant::now();
            return answer(Some(reply), Ok(self.join_response(index)));
        }

        let member = Member {
            id,
            instance,
            protocols,
            session: millis(request.session_timeout_ms),
            rebalance_timeout: millis(match request.rebalance_timeout_ms {
                ..0 => request.session_timeout_ms,
                given => given,
            }),
            heard: Instant::now(),
            assignment: Bytes::new(),
            joining: Some(reply),
            syncing: None,
        };
        match known {
            Some(index) => self.members[index] = member,
            None => self.members.push(member),
        }
        self.rebalance();
    }

    pub(crate) fn sync(&mut self, request: SyncGroupRequest, reply: Parked<Bytes>) {
        let index = match self
            .hear((&request.member_id, &request.group_instance_id), request.generation_id)
        {
            Ok(_) if matches!(self.phase, Phase::Preparing(_)) => {
                return answer(Some(reply), Err(ResponseError::RebalanceInProgress));
            }
            Ok(index) => index,
            Err(error) => return answer(Some(reply), Err(error)),
        };
        self.members[index].syncing = Some(reply);
        if self.phase == Phase::Completing && index == 0 {
            for member in &mut self.members {
                let given = request.assignments.iter().find(|given| given.member_id == member.id);
                member.assignment = given.map(|given| given.assignment.clone()).unwrap_or_default();
            }
            self.phase = Phase::Stable;
        }
        if self.phase == Phase::Stable {
            for member in self.members.iter_mut().filter(|member| member.syncing.is_some()) {
                member.heard = Instant::now();
                answer(member.syncing.take(), Ok(member.assignment.clone()));
            }
        }
    }

    pub(crate) fn heartbeat(
        &mut self,
        who: Identity<'_>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.hear(who, generation)?;
        match self.phase {
            Phase::Preparing(_) => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub(crate) fn admit_commit(
        &mut self,
        who: Identity<'_>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        if generation < 0 && self.phase == Phase::Empty {
            return Ok(());
        }
        self.hear(who, generation)?;
        match self.phase {
            Phase::Completing => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub(crate) fn leave(&mut self, who: Identity<'_>) -> Result<(), ResponseError> {
        // An instance id alone names whoever holds it (KIP-345).
        let holder = self.holder_of(who.1).filter(|_| who.0.is_empty());
        let index = holder.map_or_else(|| self.index_of(who), Ok)?;
        self.members.remove(index).refuse_parked(ResponseError::UnknownMemberId);
        self.rebalance();
        Ok(())
    }

    pub(super) fn hand_over(&mut self) {
        self.promised.clear();
        for member in &mut self.members {
            member.refuse_parked(ResponseError::NotCoordinator);
            member.heard = Instant::now();
        }
        if matches!(self.phase, Phase::Preparing(_)) {
            self.phase = Phase::Stable;
            self.rebalance();
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let phase = match self.phase {
            Phase::Preparing(deadline) => Some(deadline),
            _ => None,
        };
        self.members.iter().filter_map(Member::expires).chain(phase).min()
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        let overdue = matches!(self.phase, Phase::Preparing(deadline) if deadline <= now);
        let before = self.members.len();
        self.members.retain(|member| member.expires().is_none_or(|at| at > now && !overdue));
        if self.members.len() < before {
            self.rebalance();
        }
    }

    fn holder_of(&self, instance: &Option<StrBytes>) -> Option<usize> {
        self.members.iter().position(|member| instance.is_some() && member.instance == *instance)
    }

    fn index_of(&self, (id, instance): Identity<'_>) -> Result<usize, ResponseError> {
        if self.holder_of(instance).is_some_and(|index| self.members[index].id != *id) {
            return Err(ResponseError::FencedInstanceId);
        }
        self.members
            .iter()
            .position(|member| member.id == *id)
            .ok_or(ResponseError::UnknownMemberId)
    }

    fn hear(&mut self, who: Identity<'_>, generation: i32) -> Result<usize, ResponseError> {
        let index = self.index_of(who)?;
        if generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        self.members[index].heard = Instant::now();
        Ok(index)
    }

    fn rebalance(&mut self) {
        let now = Instant::now();
        if !matches!(self.phase, Phase::Preparing(_)) {
            let longest = self.members.iter().map(|member| member.rebalance_timeout).max();
            self.phase = Phase::Preparing(now + longest.unwrap_or_default());
            for member in self.members.iter_mut().filter(|member| member.syncing.is_some()) {
                member.heard = now;
                answer(member.syncing.take(), Err(ResponseError::RebalanceInProgress));
            }
        }
        if self.members.iter().any(|member| member.joining.is_none()) {
            return;
        }
        self.generation += 1;
        self.phase = if self.members.is_empty() { Phase::Empty } else { Phase::Completing };
        self.protocol = self.vote();
        for index in 0..self.members.len() {
            let response = self.join_response(index);
            self.members[index].heard = now;
            answer(self.members[index].joining.take(), Ok(response));
        }
    }

    /// Each member votes for the first of its protocols that all of them know.
    fn vote(&self) -> StrBytes {
        let common = |name: &&StrBytes| self.members.iter().all(|m| m.metadata(name).is_some());
        let mut votes = BTreeMap::<&StrBytes, usize>::new();
        for member in &self.members {
            if let Some(choice) = member.protocols.iter().map(|(name, _)| name).find(common) {
                *votes.entry(choice).or_default() += 1;
            }
        }
        let winner = votes.into_iter().max_by_key(|&(_, count)| count);
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    fn join_response(&self, index: usize) -> JoinGroupResponse {
        let shown = if index == 0 { &self.members[..] } else { &[] };
        let members = shown.iter().map(|member| {
            JoinGroupResponseMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance.clone())
                .with_metadata(member.metadata(&self.protocol).cloned().unwrap_or_default())
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_name(Some(self.protocol.clone()))
            .with_leader(self.members[0].id.clone())
            .with_member_id(self.members[index].id.clone())
            .with_members(members.collect())
    }
}

fn answer<T>(parked: Option<Parked<T>>, result: Result<T, ResponseError>) {
    if let Some(parked) = parked {
        // The client may have gone.
        let _ = parked.send(result);
    }
}
