//! Membership of a share group. Members may share a partition, so there is nothing to hand over:
//! a member simply reads what the latest heartbeat says.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::messages::{ApiKey, ShareGroupHeartbeatRequest};
use ottla_wire::text;

use super::Context;
use super::verdicts::Key;
use crate::cluster::{Desk, Line};
use crate::error::{Error, ErrorKind, Refusal, Remedy, Result};
use crate::group::{HeartbeatPace, broker_interval};
use crate::runtime::now;

const JOIN: i32 = 0;
const LEAVE: i32 = -1;

pub(super) struct Member {
    context: Arc<Context>,
    desk: Desk,
    epoch: i32,
    /// Whether the coordinator may have it on its books.
    is_known: bool,
}

struct Beaten {
    epoch: i32,
    interval: Duration,
    assignment: Option<BTreeSet<Key>>,
}

impl Member {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let desk = Desk::of_group(&context.cluster, context.group.clone());
        Self { context, desk, epoch: JOIN, is_known: false }
    }

    /// Stays in the group until the future is dropped.
    pub(super) async fn attend(&mut self, assign: impl Fn(BTreeSet<Key>)) {
        let (mut backoff, mut is_full) = (self.context.cluster.runtime().backoff(), true);
        let mut pace = HeartbeatPace::default();
        let mut assigned = BTreeSet::new();
        loop {
            self.is_known = true;
            let pause = match self.beat(self.epoch, is_full).await {
                Ok(Beaten { epoch, interval, assignment }) => {
                    if std::mem::replace(&mut self.epoch, epoch) == JOIN {
                        tracing::info!(
                            group = &*self.context.group,
                            epoch,
                            "joined the share group"
                        );
                        pace.on_change(now());
                    }
                    if let Some(assignment) = assignment {
                        if assignment != assigned {
                            pace.on_change(now());
                            assigned.clone_from(&assignment);
                        }
                        assign(assignment);
                    }
                    self.context
                        .tray
                        .change(|state| (state.trouble, state.is_member) = (None, true));
                    is_full = false;
                    backoff.reset();
                    pace.gap_after(now(), interval, !assigned.is_empty())
                }
                Err(error) => {
                    self.context.cluster.runtime().stats.on_error(&error);
                    let pause = backoff.after(error.refusal());
                    let is_out = matches!(
                        error.remedy(),
                        Some(Remedy::ForgetGeneration | Remedy::ForgetMemberId)
                    );
                    if is_out && std::mem::replace(&mut self.epoch, JOIN) != JOIN {
                        assign(BTreeSet::new());
                        self.context.tray.change(|state| state.is_member = false);
                    } else {
                        let what =
                            format!("cannot take part in share group {:?}", self.context.group);
                        self.is_known &= self.epoch != JOIN || error.is_passing();
                        self.context.tray.change(|state| state.on_trouble(error.context(what)));
                    }
                    // An answer with an assignment may have been lost. A full request gets it again.
                    is_full = true;
                    pause
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// It only spares the coordinator a session timeout, so it is tried once.
    pub(super) async fn leave(self) {
        if self.is_known {
            let _ = self.beat(LEAVE, false).await;
        }
    }

    async fn beat(&self, epoch: i32, is_full: bool) -> Result<Beaten> {
        let Context { group, member_id, topics, settings, .. } = &*self.context;
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(text(group))
            .with_member_id(text(member_id))
            .with_member_epoch(epoch)
            .with_rack_id(settings.rack.as_deref().filter(|_| is_full).map(text))
            .with_subscribed_topic_names(is_full.then(|| topics.iter().map(|t| text(t)).collect()));
        let outcome = self.desk.attempt(|line| ask(line, request)).await;
        outcome.map_err(|error| match error.kind() {
            ErrorKind::Unsupported => error.context(
                "the cluster has no share groups, which need Kafka 4.1 or later and the feature share.version=1",
            ),
            _ => error,
        })
    }
}

async fn ask(line: Line, request: ShareGroupHeartbeatRequest) -> Result<Beaten> {
    let is_leaving = request.member_epoch == LEAVE;
    let answer = line.call(Duration::ZERO, |_| request).await?;
    Refusal::check(ApiKey::ShareGroupHeartbeat, answer.error_code)
        .map_err(|refusal| refusal.explained(answer.error_message.as_deref()))?;
    if answer.member_epoch < JOIN && !is_leaving {
        return Err(Error::new(ErrorKind::Protocol, "the member epoch is negative"));
    }
    let assignment = answer.assignment.map(|assignment| {
        let topics = assignment.topic_partitions.into_iter();
        topics.flat_map(|t| t.partitions.into_iter().map(move |at| (t.topic_id, at))).collect()
    });
    let interval = broker_interval(answer.heartbeat_interval_ms);
    Ok(Beaten { epoch: answer.member_epoch, interval, assignment })
}
