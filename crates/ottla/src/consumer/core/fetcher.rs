//! When fetches are sent. Each broker is fetched from on its own, one request at a time, for as
//! long as the memory budget has room.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::action::{Action, Actions};
use super::context::Context;
use super::fetch_plan::{self, BrokerPlan, FetchSet};
use super::fetch_response::{self, SentFetch};
use super::fetch_session::FetchSession;
use super::fetch_wait::{FetchWait, SHORT_POLL};
use super::partitions::Partitions;
use super::position::RequestTag;
use super::{fetch_size, leaders, lookups};
use crate::cluster::{Broker, Snapshot};
use crate::consumer::buffer::announce;
use crate::error::{Error, ErrorAction, ErrorKind, Result};
use crate::rpc::fetch;
use crate::runtime::Charge;
use crate::types::{Arrange, NodeId};

/// A new connection takes about so many round trips before it can fetch.
const RECONNECT_ROUND_TRIPS: u32 = 3;

#[derive(Default)]
pub(super) struct Fetcher {
    brokers: BTreeMap<NodeId, BrokerFetcher>,
}

#[derive(Default)]
struct BrokerFetcher {
    session: FetchSession,
    wait: FetchWait,
    /// The largest batch of the last response that had any.
    batch_size: usize,
    is_connecting: bool,
    /// How the last attempt to connect failed.
    connect_error: Option<ErrorKind>,
    in_flight: Option<InFlight>,
    not_before: Option<Instant>,
    last_sent: Option<Instant>,
    /// Its last response left out a partition that no response has had yet. Tansu does that
    /// whenever a fetch has no wait, so the next one has.
    needs_wait: bool,
}

struct InFlight {
    tag: RequestTag,
    /// When the broker could start on it.
    since: Instant,
    max_wait: Duration,
    /// Whether the broker is known to have records for it, and so will not hold it.
    has_backlog: bool,
    by_id: bool,
    is_cancelled: bool,
    /// The memory for its response.
    reserved: Charge,
}

impl Fetcher {
    /// Sends whatever can be sent, and gives the moment at which there may be more.
    pub(super) fn send(
        &mut self,
        cx: Context<'_>,
        partitions: &mut Partitions,
        snapshot: &Snapshot,
        actions: &mut Actions,
    ) -> Option<Instant> {
        leaders::review_followers(cx, partitions, snapshot);
        let mut plans: Vec<(Broker, BrokerPlan)> = fetch_plan::by_broker(cx.now, partitions)
            .into_iter()
            .filter_map(|(node, plan)| Some((snapshot.broker(node)?, plan)))
            .collect();
        let needed = plans.iter().map(|(broker, _)| broker);
        let mut deadlines = vec![leaders::check(cx, needed, partitions, actions)];
        self.leave_silent_brokers(cx, partitions, actions);

        let behind = plans.iter().filter(|(_, plan)| plan.is_behind).count();
        let caught_up = plans.len() - behind;
        // When memory is short, the broker that has waited longest goes first.
        plans.arrange_by_key(|(broker, _)| {
            self.brokers.get(&broker.id).and_then(|fetcher| fetcher.last_sent)
        });
        for (broker, mut plan) in plans {
            let fetcher = self.brokers.entry(broker.id).or_default();
            if !partitions.buffer.budget.has_room() {
                plan.keep_only_starving();
            }
            if !plan.is_empty() {
                deadlines.push(fetcher.cancel_long_poll(cx, broker.id, actions));
            }
            // Look-ups use the fetch connection, which is needed next anyway, unless a fetch occupies it.
            let is_free = fetcher.in_flight.as_ref().is_none_or(|fetch| fetch.is_cancelled);
            lookups::send(&broker, is_free, &mut plan, partitions, actions);
            let buffer_size = partitions.buffer.settings.buffer_size;
            let share = fetch_size::broker_share(buffer_size, plan.is_behind, behind, caught_up);
            deadlines.push(fetcher.fetch(cx, broker, plan, share, partitions, actions));
        }
        let backoffs =
            partitions.owned.values().map(|partition| partition.position.next_deadline(cx.now));
        deadlines.into_iter().chain(backoffs).flatten().filter(|at| *at > cx.now).min()
    }

    pub(super) fn on_connected(
        &mut self,
        now: Instant,
        node: NodeId,
        result: Result<()>,
        partitions: &mut Partitions,
    ) {
        let fetcher = self.brokers.entry(node).or_default();
        fetcher.is_connecting = false;
        let earlier_error = fetcher.connect_error.take();
        let Err(error) = result else { return };
        fetcher.connect_error = Some(error.kind());
        if error.needs_attention() && earlier_error != Some(error.kind()) {
            announce::report(&partitions.buffer, error.clone());
        }
        for partition in partitions.owned.values_mut() {
            partition.position.review_follower(now, |follower| follower == node);
            if partition.position.leader().node == Some(node) {
                partition.last_error = Some(error.clone());
            }
        }
    }

    pub(super) fn on_response(
        &mut self,
        now: Instant,
        node: NodeId,
        result: Result<fetch::Response>,
        partitions: &mut Partitions,
        actions: &mut Actions,
    ) {
        let fetcher = self.brokers.entry(node).or_default();
        let Some(fetch) = fetcher.in_flight.take() else { return };
        match result {
            Ok(response) => {
                fetcher.session.on_response(response.session_id);
                let sent =
                    SentFetch { tag: fetch.tag, by_id: fetch.by_id, reserved: fetch.reserved };
                let summary = fetch_response::apply(now, sent, &response, partitions, actions);
                fetcher.needs_wait = summary.is_incomplete;
                let has_records = summary.largest_batch > 0;
                if has_records {
                    fetcher.batch_size = summary.largest_batch;
                }
                let interval =
                    fetcher.wait.on_response(fetch.max_wait, has_records, response.is_throttled);
                fetcher.not_before = Some(fetch.since + interval);
            }
            Err(error) => {
                fetcher.session.reset();
                fetcher.not_before = Some(fetch.since + SHORT_POLL);
                let action = error.broker_error().map(|broker_error| broker_error.error_action());
                // Neither says anything about the partitions, which go into the next fetch as they are.
                let is_harmless = fetch.is_cancelled || action == Some(ErrorAction::ResetSession);
                partitions.on_response(now, fetch.tag, |_| {
                    if is_harmless { Ok(()) } else { Err(Error::clone(&error)) }
                });
            }
        }
    }

    /// Hangs up on a silent broker once all of its fetch's partitions have gone elsewhere.
    fn leave_silent_brokers(
        &mut self,
        cx: Context<'_>,
        partitions: &Partitions,
        actions: &mut Actions,
    ) {
        for (&node, fetcher) in &mut self.brokers {
            if let Some(fetch) = &mut fetcher.in_flight
                && !fetch.is_cancelled
                && cx
                    .network
                    .fetch_progress(node, cx.now)
                    .is_some_and(|progress| progress.is_silent)
                && !partitions
                    .owned
                    .values()
                    .any(|partition| partition.position.waits_for(fetch.tag))
            {
                fetch.is_cancelled = true;
                actions.push_back(Action::CancelFetch(
                    node,
                    "it is silent, and no partition waits for it any more",
                ));
            }
        }
    }
}

impl BrokerFetcher {
    /// If it cannot fetch now, gives the moment at which to try again.
    fn fetch(
        &mut self,
        cx: Context<'_>,
        broker: Broker,
        plan: BrokerPlan,
        share: usize,
        partitions: &mut Partitions,
        actions: &mut Actions,
    ) -> Option<Instant> {
        let FetchSet { partitions: to_fetch, lacks_end, has_backlog } = plan.fetch;
        // The first connection is opened early, while the partitions still look up their positions.
        let needs_connection = !to_fetch.is_empty() || self.last_sent.is_none();
        if self.in_flight.is_some() || !needs_connection {
            return None;
        }
        let Some(connection) = cx.network.fetch_connection(&broker) else {
            if !self.is_connecting {
                self.is_connecting = true;
                actions.push_back(Action::Connect(broker));
            }
            return None;
        };
        if to_fetch.is_empty() || self.not_before.is_some_and(|at| at > cx.now) {
            return self.not_before;
        }

        let tag = partitions.on_sent(to_fetch.keys());
        let settings = &partitions.buffer.settings;
        // Only a full request is sure to say where each log ends, and it need not wait for that.
        if lacks_end {
            self.session.reset();
        }
        let max_wait = if lacks_end && !self.needs_wait {
            Duration::ZERO
        } else {
            self.wait.next_wait(cx.now, settings, plan.next_fetchable)
        };
        let max_bytes = fetch_size::max_bytes(settings, share, connection.link, self.batch_size);
        let params = fetch::Params {
            session: self.session.next_request(to_fetch, connection.takes_topic_ids),
            max_wait,
            min_bytes: settings.fetch_min_bytes.min(max_bytes),
            max_bytes,
            isolation_level: settings.isolation as i8,
            rack: if plan.avoids_followers { None } else { settings.rack.clone() },
        };
        self.in_flight = Some(InFlight {
            tag,
            since: connection.throttled_until.map_or(cx.now, |until| until.max(cx.now)),
            max_wait,
            has_backlog: has_backlog && !self.needs_wait,
            by_id: params.session.by_id,
            is_cancelled: false,
            reserved: partitions.buffer.budget.charge(max_bytes),
        });
        self.last_sent = Some(cx.now);
        actions.push_back(Action::Fetch(broker, params));
        None
    }

    /// A partition waits to be sent to this broker. Ends a long poll that would keep it waiting for
    /// longer than reconnecting takes, or else gives the moment at which to look again. A response
    /// that has begun, or is sure to come, is never cut off.
    fn cancel_long_poll(
        &mut self,
        cx: Context<'_>,
        node: NodeId,
        actions: &mut Actions,
    ) -> Option<Instant> {
        let fetch =
            self.in_flight.as_mut().filter(|fetch| !fetch.is_cancelled && !fetch.has_backlog)?;
        let progress = cx.network.fetch_progress(node, cx.now)?;
        let surely_held_at = fetch.since + SHORT_POLL + 2 * progress.round_trip;
        if cx.now < surely_held_at {
            return Some(surely_held_at);
        }
        let reconnected_at = cx.now + 2 * SHORT_POLL + RECONNECT_ROUND_TRIPS * progress.round_trip;
        if reconnected_at < fetch.since + fetch.max_wait && !progress.is_receiving {
            fetch.is_cancelled = true;
            actions.push_back(Action::CancelFetch(
                node,
                "its fetch leaves out a partition that is wanted now",
            ));
            self.wait.on_cut_off(cx.now);
        }
        None
    }
}
