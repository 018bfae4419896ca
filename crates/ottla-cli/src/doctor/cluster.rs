//! What the cluster says of itself and of this user, once a broker can be reached.

use std::collections::BTreeMap;

use ottla::admin::{AclOperation, AclResource, Admin};
use ottla::{Error, ErrorKind};

use super::report::{Check, Report, Status};

/// Metadata lists only the brokers that are up. One that is down shows in the replicas that it holds.
pub(super) async fn check_replicas(admin: &Admin, report: &mut Report) {
    let check = |findings| Check::passed("cluster", "replicas", findings);
    let (cluster, topics) = match tokio::try_join!(admin.cluster(), admin.list_topics()) {
        Ok(found) => found,
        Err(error) => return report.add(unanswered(check(Vec::new()), &error)),
    };
    let up = Vec::from_iter(cluster.brokers.iter().map(|broker| broker.id));
    let mut replicas_down = BTreeMap::<i32, usize>::new();
    let (mut total, mut leaderless, mut behind) = (0, 0, 0);
    for partition in topics.iter().flat_map(|topic| &topic.partitions) {
        total += 1;
        leaderless += usize::from(partition.leader.is_none());
        behind += usize::from(partition.in_sync_replicas.len() < partition.replicas.len());
        for id in partition.replicas.iter().filter(|id| !up.contains(id)) {
            *replicas_down.entry(*id).or_default() += 1;
        }
    }
    for (id, count) in &replicas_down {
        report.add(check(Vec::new()).with_problem(
            Status::Broken,
            format!("broker {id} is down, and holds replicas of {count} partitions"),
            format!("start broker {id}, or move its replicas with `ottla partitions reassign`"),
        ));
    }
    let counts = format!(
        "of the {total} partitions that this user may see, {leaderless} have no leader and {behind} have replicas out of sync"
    );
    report.add(match leaderless {
        0 => check(vec![counts]),
        _ => check(Vec::new()).with_problem(
            Status::Broken,
            counts,
            "start the brokers that hold them, which `ottla metadata` shows".to_owned(),
        ),
    });
}

/// Without a group, the user may be a producer or a consumer, so either right will do.
pub(super) async fn check_topic(
    admin: &Admin,
    topic: &str,
    is_to_be_read: bool,
    report: &mut Report,
) {
    let check = |findings| Check::passed(&format!("topic {topic}"), "rights", findings);
    let grant = |operation: &str| format!("`ottla acls grant User:NAME {operation} -t {topic}`");
    let allowed = match operations(admin, AclResource::Topic, topic).await {
        Ok(allowed) => allowed,
        Err(error) => {
            let remedy = match error.kind() {
                ErrorKind::Unauthorized => {
                    format!("have an administrator run {}, or the same with write", grant("read"))
                }
                ErrorKind::UnknownTopic => {
                    format!("check the name, or run `ottla topics create {topic}`")
                }
                _ => return report.add(unanswered(check(Vec::new()), &error)),
            };
            return report.add(check(Vec::new()).with_problem(
                Status::Broken,
                error.to_string(),
                remedy,
            ));
        }
    };
    let check = check(vec![in_words(&allowed)]);
    let (may_read, may_write) =
        (allowed.contains(&AclOperation::Read), allowed.contains(&AclOperation::Write));
    let (status, missing) = match (may_read, may_write) {
        (true, true) => return report.add(check),
        (true, false) if is_to_be_read => return report.add(check),
        (true, false) => (Status::Warning, "write"),
        (false, true) if !is_to_be_read => (Status::Warning, "read"),
        (false, _) => (Status::Broken, "read"),
    };
    let remedy = format!("have an administrator run {}", grant(missing));
    report.add(check.with_problem(status, format!("this user may not {missing} it"), remedy));
}

pub(super) async fn check_group(admin: &Admin, group: &str, report: &mut Report) {
    let check = |findings| Check::passed(&format!("group {group}"), "rights", findings);
    let remedy = format!("have an administrator run `ottla acls grant User:NAME read -g {group}`");
    report.add(match operations(admin, AclResource::Group, group).await {
        Ok(allowed) if allowed.contains(&AclOperation::Read) => check(vec![in_words(&allowed)]),
        Ok(allowed) => check(vec![in_words(&allowed)]).with_problem(
            Status::Broken,
            "this user may not join it".to_owned(),
            remedy,
        ),
        Err(error) if error.kind() == ErrorKind::Unauthorized => {
            check(Vec::new()).with_problem(Status::Broken, error.to_string(), remedy)
        }
        Err(error) if error.kind() == ErrorKind::UnknownGroup => check(vec![
            "this user may describe it; Kafka tells the other rights only once it exists"
                .to_owned(),
        ]),
        Err(error) => unanswered(check(Vec::new()), &error),
    });
}

async fn operations(
    admin: &Admin,
    kind: AclResource,
    name: &str,
) -> ottla::Result<Vec<AclOperation>> {
    Ok(admin.authorized_operations([(kind, name)]).await.all()?.concat())
}

fn in_words(allowed: &[AclOperation]) -> String {
    let names = Vec::from_iter(allowed.iter().map(|operation| format!("{operation:?}")));
    format!("allowed: {}", names.join(", "))
}

/// A broker that is too old to say breaks nothing.
fn unanswered(check: Check, error: &Error) -> Check {
    let (status, remedy) = match error.kind() {
        ErrorKind::Unsupported => (Status::Warning, "see `ottla acls list` instead"),
        ErrorKind::InvalidInput => (Status::Broken, "check the name"),
        _ => (Status::Broken, "mend what is broken above, or look in the brokers' logs"),
    };
    check.with_problem(status, error.to_string(), remedy.to_owned())
}
