use ottla_wire::ResponseError::{self, *};

use super::*;
use crate::backoff::RetryPolicy;
use crate::error::{Error, ErrorKind};
use crate::group::assignment_wait::Completeness;
use crate::group::heartbeat::member::LEAVE_EPOCH;
use crate::group::heartbeat::reconciliation::TOPIC_NAME_TIMEOUT;
use crate::rpc::consumer_group_heartbeat;

const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
const INTERVAL: Duration = Duration::from_secs(5);
const T: Uuid = Uuid::from_u128(1);
const U: Uuid = Uuid::from_u128(2);

/// A member that subscribes to topics `t` and `u`. The test plays its coordinator and its consumer.
struct Dialogue {
    machine: ConsumerGroupMember,
    now: Instant,
    request_id: Option<RequestId>,
}

impl Dialogue {
    fn new(protocol: GroupProtocol, instance_id: Option<&str>) -> Self {
        let instance_id = instance_id.map(Into::into);
        let settings = GroupSettings { protocol, instance_id, ..Default::default() };
        let topics = ["t".into(), "u".into()].into();
        let subscription = MemberSubscription { topics, ..Default::default() };
        let backoff = Backoff::new(&RetryPolicy::default(), 0);
        let machine = ConsumerGroupMember::new(&settings, "m".into(), subscription, backoff);
        Self { machine, now: Instant::now(), request_id: None }
    }

    /// In epoch 1, with partitions 0 and 1 of `t`, and with a heartbeat due.
    fn stable(instance_id: Option<&str>) -> Self {
        let mut member = Self::new(GroupProtocol::Consumer, instance_id);
        assert_eq!(member.exchange(accepted(1, Some(&[(T, &[0, 1])]))), "0 full []");
        member.exchange(Outcome::Checked(Completeness::Complete));
        member.machine.on_topic_name(T, "t".into());
        assert_eq!(member.changes(), ["Target({t-0, t-1})"]);
        member.machine.on_reconciled();
        assert_eq!(member.exchange(accepted(1, None)), "1 [0, 1]");
        member.now += INTERVAL;
        member
    }

    /// Gives the next request, and responds to it.
    fn exchange(&mut self, outcome: Outcome) -> String {
        let request = self.request().unwrap();
        self.respond(outcome);
        request
    }

    /// A heartbeat reads as its epoch, "full" if it has the subscription, and any owned partitions.
    fn request(&mut self) -> Option<String> {
        let (request_id, request) = self.machine.next_request(self.now, &Assignment::new)?;
        self.request_id = Some(request_id);
        let Request::ConsumerGroupHeartbeat(heartbeat) = request else {
            return Some("survey".into());
        };
        let mut text = heartbeat.identity.epoch.to_string();
        if heartbeat.subscription.is_some() {
            text += " full";
        }
        if let Some(owned) = heartbeat.owned {
            text += &format!(" {:?}", Vec::from_iter(owned.values().flatten()));
        }
        Some(text)
    }

    fn respond(&mut self, outcome: Outcome) {
        self.machine.on_outcome(self.now, self.request_id.take().unwrap(), outcome);
    }

    fn changes(&mut self) -> Vec<String> {
        let name = |change| match change {
            Change::Target(_) => format!("{change:?}"),
            other => format!("{other:?}").split('(').next().unwrap().to_owned(),
        };
        std::iter::from_fn(|| self.machine.next_action(self.now)).map(name).collect()
    }
}

fn accepted(epoch: i32, assignment: Option<&[(Uuid, &[i32])]>) -> Outcome {
    let by_id = |topics: &[(Uuid, &[i32])]| {
        topics.iter().map(|(id, indexes)| (*id, indexes.iter().copied().collect())).collect()
    };
    Outcome::HeartbeatAccepted { epoch, interval: INTERVAL, target: assignment.map(by_id) }
}

fn refused(error: ResponseError) -> Outcome {
    Outcome::Refused(broker_error(error), None)
}

fn broker_error(error: ResponseError) -> BrokerError {
    consumer_group_heartbeat::check(error.code()).unwrap_err()
}

#[test]
fn a_partition_is_listed_until_it_has_been_given_up() {
    let mut member = Dialogue::stable(None);
    assert_eq!(member.exchange(accepted(1, Some(&[(T, &[0])]))), "1");
    assert_eq!(member.changes(), ["Target({t-0})"]);
    member.now += INTERVAL;
    assert_eq!(member.exchange(Outcome::Failed(Error::new(ErrorKind::Connection, "gone"))), "1");
    member.now += INTERVAL;
    assert_eq!(member.exchange(accepted(1, Some(&[(T, &[0])]))), "1 full [0, 1]");
    assert!(member.changes().is_empty());
    member.machine.on_reconciled();
    assert_eq!(member.request().unwrap(), "1 [0]");
}

#[test]
fn a_partition_that_is_taken_back_as_it_starts_is_still_listed() {
    let mut member = Dialogue::stable(None);
    member.exchange(accepted(2, Some(&[(T, &[1, 2])])));
    member.changes();
    member.now += INTERVAL;
    assert_eq!(member.exchange(accepted(2, Some(&[(T, &[1])]))), "2 [0, 1, 2]");
}

#[test]
fn a_target_is_held_until_its_topics_have_names_and_then_completed() {
    let mut member = Dialogue::stable(None);
    member.exchange(accepted(2, Some(&[(T, &[0]), (U, &[0])])));
    assert!(member.changes().is_empty());
    assert_eq!(member.machine.unnamed_topics(), [U]);
    member.now += TOPIC_NAME_TIMEOUT;
    assert_eq!(member.changes(), ["Target({t-0})"]);
    member.machine.on_topic_name(U, "u".into());
    assert_eq!(member.changes(), ["Target({t-0, u-0})"]);
}

#[test]
fn a_member_that_is_cut_off_leaves_before_it_rejoins_and_ignores_a_late_response() {
    let mut member = Dialogue::stable(None);
    member.request();
    assert_eq!(member.request(), None, "one heartbeat at a time");
    member.now += SESSION_TIMEOUT;
    assert_eq!(member.changes(), ["Lost", "Interrupt"]);
    member.respond(accepted(7, Some(&[(T, &[5])])));
    assert!(member.changes().is_empty());
    assert_eq!(member.machine.identity(), None);
    assert_eq!(member.exchange(accepted(LEAVE_EPOCH, None)), "-1");
    assert_eq!(member.request().unwrap(), "0 full []");
}

#[test]
fn a_fenced_member_leaves_first_and_a_forgotten_one_just_joins() {
    for (error, next) in
        [(FencedMemberEpoch, "-1"), (UnknownMemberId, "0 full []"), (GroupIdNotFound, "0 full []")]
    {
        let mut member = Dialogue::stable(None);
        member.exchange(refused(error));
        assert_eq!(member.changes(), ["Lost"]);
        member.now += INTERVAL;
        assert_eq!(member.request().unwrap(), next);
    }
}

#[test]
fn a_stale_epoch_in_a_commit_costs_only_a_heartbeat() {
    let mut member = Dialogue::stable(None);
    member.exchange(accepted(1, None));
    member.machine.on_commit_error(broker_error(StaleMemberEpoch));
    assert_eq!(member.exchange(accepted(2, None)), "1 full [0, 1]");
    assert!(member.changes().is_empty());
    assert_eq!(member.machine.identity().unwrap().epoch, 2);
}

#[test]
fn only_the_automatic_protocol_falls_back() {
    for error in [UnsupportedVersion, GroupIdNotFound] {
        let mut automatic = Dialogue::new(GroupProtocol::Auto, None);
        assert_eq!(automatic.exchange(Outcome::ProtocolChecked(None)), "survey");
        automatic.exchange(refused(error));
        assert_eq!(automatic.changes(), ["FallBack"]);

        let mut forced = Dialogue::new(GroupProtocol::Consumer, None);
        forced.exchange(refused(error));
        assert_eq!(forced.changes(), ["Report"]);
        assert_eq!(forced.request(), None);
    }
}

#[test]
fn the_automatic_protocol_surveys_the_group_again_before_it_rejoins() {
    let mut member = Dialogue::new(GroupProtocol::Auto, None);
    member.exchange(Outcome::ProtocolChecked(None));
    member.exchange(accepted(1, None));
    member.machine.on_commit_error(broker_error(UnknownMemberId));
    assert_eq!(member.exchange(Outcome::ProtocolChecked(None)), "survey");
    assert_eq!(member.request().unwrap(), "0 full []");
}

#[test]
fn a_closing_member_sends_heartbeats_until_it_has_drained_and_a_static_one_keeps_its_place() {
    for (instance_id, leave_mode, last) in [
        (None, LeaveMode::KeepPlace, "-1"),
        (Some("a"), LeaveMode::KeepPlace, "-2"),
        (Some("a"), LeaveMode::GiveUpPlace(""), "-1"),
    ] {
        let mut member = Dialogue::stable(instance_id);
        member.machine.on_close(leave_mode);
        assert_eq!(member.exchange(accepted(2, Some(&[(T, &[0, 1, 2])]))), "1");
        assert_eq!(member.changes(), ["Target({})"]);
        member.machine.on_reconciled();
        assert_eq!(member.exchange(accepted(LEAVE_EPOCH, None)), last);
        assert!(member.machine.has_left());
    }
}

#[test]
fn a_static_member_waits_out_a_dead_predecessor_in_silence_and_with_pauses() {
    let mut member = Dialogue::new(GroupProtocol::Consumer, Some("a"));
    let began = member.now;
    let mut requests = 0;
    while member.changes().is_empty() {
        member.now += INTERVAL / 100;
        if let Some(request) = member.request() {
            let error = if request == "-2" { FencedInstanceId } else { UnreleasedInstanceId };
            member.respond(refused(error));
            requests += 1;
        }
    }
    assert!((SESSION_TIMEOUT..2 * SESSION_TIMEOUT).contains(&(member.now - began)));
    assert!(requests < 200, "{requests}");
}
