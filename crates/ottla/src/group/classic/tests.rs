use ottla_wire::ResponseError::{self, *};
use ottla_wire::messages::ApiKey;

use super::*;
use crate::backoff::RetryPolicy;
use crate::error::Error;
use crate::group::assignment_wait::Completeness;

const SESSION: Duration = Duration::from_secs(45);
const BEAT: Duration = Duration::from_secs(3);

struct Member {
    machine: ClassicGroupMember,
    now: Instant,
    request_id: Option<RequestId>,
    /// What the latest join said that it had before.
    previous: Assignment,
    owned: Assignment,
}

fn partitions(indexes: &[i32]) -> Assignment {
    indexes.iter().map(|&index| ("t", index).into()).collect()
}

fn generation(number: i32, strategy: Strategy) -> Generation {
    Generation { member_id: "m".to_owned(), number, strategy }
}

fn refused(error: ResponseError) -> Outcome {
    Outcome::Refused(BrokerError::check(ApiKey::Heartbeat, error.code()).unwrap_err(), None)
}

fn synced(indexes: &[i32]) -> Outcome {
    Outcome::Synced { target: partitions(indexes), is_guarded: true }
}

fn unguarded(indexes: &[i32]) -> Outcome {
    Outcome::Synced { target: partitions(indexes), is_guarded: false }
}

fn subscription(topic: &str) -> MemberSubscription {
    MemberSubscription { topics: [topic.into()].into(), ..MemberSubscription::default() }
}

impl Member {
    fn new() -> Self {
        let machine = ClassicGroupMember::new(
            &GroupSettings::default(),
            subscription("t"),
            Backoff::new(&RetryPolicy::default(), 0),
        );
        Self {
            machine,
            now: Instant::now(),
            request_id: None,
            previous: Assignment::new(),
            owned: Assignment::new(),
        }
    }

    /// In generation 1, with partitions 0 and 1.
    fn stable(strategy: Strategy) -> Self {
        let mut member = Self::new();
        member.exchange(Outcome::Joined(generation(1, strategy), None));
        member.exchange(synced(&[0, 1]));
        assert_eq!(member.changes(), ["Target({t-0, t-1})"]);
        member.reconcile(&[0, 1]);
        member.exchange(Outcome::Checked(Completeness::Complete));
        member
    }

    /// Told of a rebalance by a heartbeat.
    fn rebalancing(strategy: Strategy) -> Self {
        let mut member = Self::stable(strategy);
        member.now += BEAT;
        member.exchange(refused(RebalanceInProgress));
        member
    }

    fn reconcile(&mut self, owned: &[i32]) {
        self.owned = partitions(owned);
        self.machine.on_reconciled();
    }

    fn request(&mut self) -> Option<Request> {
        let (request_id, mut request) =
            self.machine.next_request(self.now, &|| self.owned.clone())?;
        if let Request::Join(_, subscription) = &mut request {
            self.previous = std::mem::take(&mut subscription.previous);
            subscription.reason = "";
        }
        self.request_id = Some(request_id);
        Some(request)
    }

    fn respond(&mut self, outcome: Outcome) {
        self.machine.on_outcome(self.now, self.request_id.take().unwrap(), outcome);
    }

    fn exchange(&mut self, outcome: Outcome) -> Request {
        let request = self.request().unwrap();
        self.respond(outcome);
        request
    }

    fn changes(&mut self) -> Vec<String> {
        let name = |change| match change {
            Change::Lost(_) => "Lost".to_owned(),
            Change::Report(_) => "Report".to_owned(),
            Change::Replaced(_) => "Replaced".to_owned(),
            other => format!("{other:?}"),
        };
        let changes = Vec::from_iter(std::iter::from_fn(|| self.machine.next_action(self.now)));
        if changes.iter().any(|change| matches!(change, Change::Lost(_))) {
            self.owned.clear();
        }
        changes.into_iter().map(name).collect()
    }
}

fn join(member_id: &str, owned: &[i32], generation: i32) -> Option<Request> {
    let topics = subscription("t").topics;
    let owned = partitions(owned);
    let subscription =
        JoinSubscription { topics, owned, previous: Assignment::new(), generation, reason: "" };
    Some(Request::Join(member_id.to_owned(), subscription))
}

#[test]
fn a_leader_takes_its_id_joins_plans_and_syncs() {
    let mut member = Member::new();
    let first = generation(1, Strategy::Range);
    let assignments = vec![("m".to_owned(), bytes::Bytes::new())];
    member.exchange(Outcome::IdIssued("m".to_owned()));
    assert_eq!(
        Some(member.exchange(Outcome::Joined(first.clone(), Some(Vec::new())))),
        join("m", &[], -1)
    );
    assert_eq!(
        member.exchange(Outcome::Assigned { assignments: assignments.clone(), is_partial: false }),
        Request::Assign(Strategy::Range, Vec::new())
    );
    assert_eq!(member.request(), Some(Request::Sync(first, assignments)));
}

#[test]
fn an_eager_member_gives_everything_up_and_heartbeats_until_it_has() {
    let mut member = Member::rebalancing(Strategy::Range);
    assert_eq!(member.changes(), ["Target({})"]);
    for _ in 0..200 {
        member.now += BEAT;
        assert!(matches!(member.exchange(refused(RebalanceInProgress)), Request::Heartbeat(_)));
        assert!(member.changes().is_empty());
    }
    member.reconcile(&[]);
    assert_eq!(member.request(), join("m", &[], 1));
    assert_eq!(member.previous, partitions(&[0, 1]));
}

#[test]
fn a_cooperative_member_keeps_its_partitions_and_rejoins_after_giving_some_up() {
    let mut member = Member::rebalancing(Strategy::CooperativeSticky);
    assert_eq!(member.request(), join("m", &[0, 1], 1));
    assert_eq!(member.machine.identity(), None, "no commit may cross the join");
    member.respond(Outcome::Joined(generation(2, Strategy::CooperativeSticky), None));
    member.exchange(synced(&[0]));
    assert_eq!(member.changes(), ["Target({t-0})"]);
    assert_eq!(member.request(), None);
    member.reconcile(&[0]);
    assert_eq!(member.request(), join("m", &[0], 2));
}

#[test]
fn partitions_are_lost_after_a_session_without_contact_and_a_late_answer_is_ignored() {
    let mut member = Member::stable(Strategy::CooperativeSticky);
    member.now += BEAT;
    member.request();
    assert_eq!(member.machine.next_deadline(false), Some(member.now - BEAT + SESSION));
    member.now += SESSION;
    assert_eq!(member.changes(), ["Lost", "Interrupt"]);
    member.respond(Outcome::Accepted);
    assert_eq!(member.request(), join("m", &[], -1));
}

#[test]
fn the_session_clock_stops_while_a_join_is_parked() {
    let mut member = Member::rebalancing(Strategy::CooperativeSticky);
    member.request();
    member.now += 2 * SESSION;
    assert!(member.changes().is_empty());
    member.respond(Outcome::Failed(Error::new(ErrorKind::Connection, "gone")));
    assert!(member.changes().is_empty());
    member.now += SESSION;
    assert_eq!(member.changes(), ["Lost", "Interrupt"]);
}

#[test]
fn a_fenced_member_loses_its_partitions_and_an_unknown_one_its_id_too() {
    for (error, id) in [(IllegalGeneration, "m"), (UnknownMemberId, "")] {
        let mut member = Member::stable(Strategy::CooperativeSticky);
        member.now += BEAT;
        member.exchange(refused(error));
        assert_eq!(member.changes(), ["Lost"]);
        member.now += BEAT;
        assert_eq!(member.request(), join(id, &[], -1));
    }
}

#[test]
fn a_lasting_refusal_is_reported_and_retried_after_a_pause() {
    let mut member = Member::new();
    member.exchange(refused(GroupAuthorizationFailed));
    assert_eq!(member.changes(), ["Report"]);
    assert_eq!(member.request(), None);
    member.now += BEAT;
    assert_eq!(member.request(), join("", &[], -1));
}

#[test]
fn closing_during_a_parked_join_commits_under_the_old_generation_and_leaves() {
    let mut member = Member::rebalancing(Strategy::CooperativeSticky);
    member.request();
    member.machine.on_close(LeaveMode::KeepPlace);
    assert_eq!(member.changes(), ["Target({})", "Interrupt"]);
    assert_eq!(member.machine.identity().map(|quoted| quoted.epoch), Some(1));
    member.reconcile(&[]);
    assert_eq!(
        member.exchange(Outcome::Accepted),
        Request::Leave("m".to_owned(), LeaveMode::CLOSING)
    );
    assert!(member.machine.has_left());
}

#[test]
fn a_closing_member_finishes_a_join_that_has_ended_without_its_hearing() {
    let mut member = Member::rebalancing(Strategy::CooperativeSticky);
    member.request();
    member.machine.on_close(LeaveMode::KeepPlace);
    member.changes();
    member.machine.on_commit_error(
        BrokerError::check(ApiKey::OffsetCommit, IllegalGeneration.code()).unwrap_err(),
    );
    assert_eq!(member.request(), join("m", &[0, 1], 1));
    member.respond(Outcome::Joined(generation(2, Strategy::CooperativeSticky), None));
    member.exchange(synced(&[0, 1, 2]));
    assert!(member.changes().is_empty(), "nothing is lost, and nothing gained");
    assert_eq!(member.machine.identity().map(|quoted| quoted.epoch), Some(2));
}

#[test]
fn a_member_that_offers_an_eager_strategy_holds_nothing_under_a_leader_that_does_not_guard() {
    let mut member = Member::new();
    member.exchange(Outcome::Joined(generation(1, Strategy::CooperativeSticky), None));
    member.exchange(unguarded(&[0]));
    member.exchange(Outcome::Checked(Completeness::Complete));
    member.changes();
    member.reconcile(&[0]);
    member.now += BEAT;
    member.exchange(refused(RebalanceInProgress));
    assert_eq!(member.changes(), ["Target({})"]);
}

#[test]
fn a_change_to_an_eager_strategy_is_a_loss_only_if_the_leader_does_not_guard() {
    for (outcome, expected) in
        [(synced(&[0]), &["Target({})"][..]), (unguarded(&[0]), &["Lost", "Target({t-0})"])]
    {
        let mut member = Member::rebalancing(Strategy::CooperativeSticky);
        member.exchange(Outcome::Joined(generation(2, Strategy::Range), None));
        member.exchange(outcome);
        assert_eq!(member.changes(), expected);
    }
}

#[test]
fn a_wish_that_changes_during_a_join_gets_a_round_of_its_own() {
    let mut member = Member::rebalancing(Strategy::CooperativeSticky);
    member.request();
    member.machine.on_subscription(subscription("u"));
    member.respond(Outcome::Joined(generation(2, Strategy::CooperativeSticky), None));
    member.exchange(synced(&[0, 1]));
    assert_eq!(member.changes(), ["Target({})"]);
    member.reconcile(&[]);
    assert!(
        matches!(member.request(), Some(Request::Join(_, new)) if new.topics == subscription("u").topics)
    );
}

#[test]
fn a_static_member_gives_way_to_a_twin_but_not_to_a_stray_join_of_its_own() {
    for (has_strayed, expected) in [(false, &["Lost", "Replaced"][..]), (true, &["Lost"])] {
        let mut member = Member::new();
        if has_strayed {
            member.exchange(Outcome::Failed(Error::new(ErrorKind::TimedOut, "silence")));
            member.now += BEAT;
        }
        member.exchange(Outcome::Joined(generation(1, Strategy::Range), None));
        member.exchange(refused(FencedInstanceId));
        assert_eq!(member.changes(), expected);
        assert_eq!(member.machine.has_left(), !has_strayed);
    }
}

#[test]
fn a_leader_that_has_held_nothing_back_is_settled_without_asking() {
    for is_partial in [false, true] {
        let mut member = Member::new();
        let first = generation(1, Strategy::CooperativeSticky);
        member.exchange(Outcome::Joined(first, Some(Vec::new())));
        member.exchange(Outcome::Assigned { assignments: Vec::new(), is_partial });
        member.exchange(synced(&[0]));
        member.reconcile(&[0]);
        assert_eq!(member.machine.is_settled(), !is_partial);
        assert_eq!(member.request().is_some(), is_partial);
    }
}
