//! Staying in the share group, with those of the topics that this client may describe.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::action::Action;
use super::context::Context;
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::group::{RepeatedFailures, RequestId, ShareGroupMember, ShareMemberChange, is_denied};
use crate::rpc::consumer_group_heartbeat::Response;
use crate::types::Gather;

pub(super) struct Member {
    pub(super) membership: ShareGroupMember,
    group: Arc<str>,
    topics: BTreeSet<Arc<str>>,
    failures: RepeatedFailures,
    /// Why the latest heartbeat failed.
    pub(super) heartbeat_error: Option<Error>,
    /// Why topics cannot be read, as the latest metadata has it.
    pub(super) topic_errors: Vec<Error>,
}

impl Member {
    pub(super) fn new(
        group: Arc<str>,
        member_id: String,
        topics: BTreeSet<Arc<str>>,
        backoff: Backoff,
    ) -> Self {
        Self {
            membership: ShareGroupMember::new(member_id, topics.clone(), backoff),
            group,
            topics,
            failures: RepeatedFailures::default(),
            heartbeat_error: None,
            topic_errors: Vec::new(),
        }
    }

    /// Sends a heartbeat if one is due, and gives the moment at which to look again.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) -> Option<Instant> {
        if let Some(heartbeat) = self.membership.next_heartbeat(cx.now) {
            cx.actions.push_back(Action::Heartbeat(heartbeat));
        }
        self.membership.next_deadline()
    }

    pub(super) fn on_metadata(&mut self, cx: &mut Context<'_>) {
        let snapshot = cx.snapshot;
        let mut allowed = self.topics.clone();
        allowed.retain(|topic| !is_denied(snapshot, cx.now, topic));
        // If it may describe none, it names them all, since a member cannot join without a topic.
        self.membership.on_subscription(if allowed.is_empty() {
            self.topics.clone()
        } else {
            allowed
        });

        let known: BTreeSet<String> =
            self.topic_errors.drain(..).map(|error| error.to_string()).gather();
        let of_topics =
            self.topics.iter().filter_map(|name| snapshot.topics.get(name)?.problem(name, cx.now));
        self.topic_errors.extend(of_topics);
        self.topic_errors.extend(snapshot.last_error.clone().filter(Error::needs_attention));
        for error in &self.topic_errors {
            if !known.contains(&error.to_string()) {
                cx.shared.report(error.clone());
            }
        }
    }

    /// Gives true if the assignment has changed.
    pub(super) fn on_heartbeat(
        &mut self,
        cx: &mut Context<'_>,
        request_id: RequestId,
        result: Result<Response>,
        is_topic_denied: bool,
    ) -> bool {
        let change = match result {
            Ok(response) => {
                if !self.membership.has_joined() {
                    tracing::info!(
                        group = &*self.group,
                        epoch = response.member_epoch,
                        "joined the share group"
                    );
                }
                self.heartbeat_error = None;
                self.failures.on_success();
                self.membership.on_response(cx.now, request_id, response)
            }
            Err(error) => {
                cx.runtime.stats.on_error(&error);
                let change = self.membership.on_failure(cx.now, request_id, &error);
                // A fenced member just joins again, and a denied topic is reported from the metadata.
                if change != Some(ShareMemberChange::Fenced) && !is_topic_denied {
                    let error = error
                        .context(format_args!("cannot take part in share group {:?}", self.group));
                    cx.on_retried_failure(&error, &mut self.failures);
                    self.heartbeat_error = Some(error);
                }
                change
            }
        };
        change.is_some()
    }
}
