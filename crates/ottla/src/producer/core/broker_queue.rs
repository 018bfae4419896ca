//! What waits for one connection and what is in flight on it, and so whether a request may leave.
//!
//! A broker serves one connection's requests in turn. More in flight hides the round trip, and fewer
//! lets batches grow, which costs the broker less.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::batch_queue::BatchId;
use super::context::{ConnectionId, Context};
use super::ready_queue::ReadyQueue;
use crate::cluster::RefreshReason;
use crate::error::Error;
use crate::net::LinkEstimate;
use crate::producer::buffer::BufferId;
use crate::producer::settings::ProducerSettings;
use crate::types::Address;

/// Batches grow while this many requests are in flight.
const MAX_IN_FLIGHT: usize = 5;
/// After a request as large as `FULL_REQUEST` there is nothing to gain by waiting, and a fast link
/// with a long round trip needs more in flight to stay busy.
const MAX_FULL_IN_FLIGHT: usize = 16;
const FULL_REQUEST: usize = 512 << 10;
/// Within this round trip, five full requests carry a gigabyte a second, and more would only take memory.
const NEAR: Duration = Duration::from_millis(5);
/// A request may take this long on a slow link, and two such may be in flight.
const UPLOAD: Duration = Duration::from_secs(5);
/// A burst of small requests only makes records queue at the broker. After one of fewer bytes than
/// this, the next waits for its response, or for `PACE`.
const SMALL_REQUEST: usize = 16 << 10;
const PACE: Duration = Duration::from_millis(1);

pub(super) struct InFlightRequest {
    /// In the order of the request.
    pub(super) batches: Vec<(BufferId, BatchId)>,
    pub(super) address: Address,
    pub(super) sent_at: Instant,
    /// Of its batches' bodies.
    pub(super) bytes: usize,
}

#[derive(Default)]
pub(super) struct BrokerQueue {
    pub(super) ready: ReadyQueue,
    pub(super) in_flight: VecDeque<InFlightRequest>,
    /// Why the last attempt to connect failed.
    pub(super) connect_error: Option<Error>,
    /// What was wrong with the broker at the last check, if records were waiting for it then.
    pub(super) problem: Option<RefreshReason>,
    /// The partition at the front of the queue, while a job cuts its batch down to the link's size.
    pub(super) splitting: Option<BufferId>,
    /// A request beyond `max_request_size` has got no response, so the server may have such a limit.
    pub(super) has_lost_large_request: bool,
    pub(super) has_been_used: bool,
    /// When the last response came, and how long after its request had its turn.
    pub(super) last_response: Option<(Instant, Duration)>,
}

impl BrokerQueue {
    pub(super) fn wants_to_send(
        &self,
        cx: Context<'_>,
        id: ConnectionId,
        settings: &ProducerSettings,
    ) -> bool {
        self.in_flight.len() < settings.max_in_flight
            && self.has_work(cx, id)
            && self.paced_until().is_none_or(|until| until <= cx.now)
    }

    /// When it will want to send, if only its pace holds it back.
    pub(super) fn next_deadline(&self, cx: Context<'_>, id: ConnectionId) -> Option<Instant> {
        self.paced_until().filter(|until| *until > cx.now && self.has_work(cx, id))
    }

    fn has_work(&self, cx: Context<'_>, id: ConnectionId) -> bool {
        if !self.ready.is_due() || self.splitting.is_some() {
            return false;
        }
        let Some(last) = self.in_flight.back() else { return true };
        let link = cx.network.link(id);
        let is_far = cx.network.round_trip(id) > NEAR;
        let most =
            if is_far && last.bytes >= FULL_REQUEST { MAX_FULL_IN_FLIGHT } else { MAX_IN_FLIGHT };
        let bytes: usize = self.in_flight.iter().map(|request| request.bytes).sum();
        self.in_flight.len() < most && bytes / 2 < size_for_link(&link)
    }

    fn paced_until(&self) -> Option<Instant> {
        let last = self.in_flight.back()?;
        if last.bytes < SMALL_REQUEST { Some(last.sent_at + PACE) } else { None }
    }

    /// The most that the settings allow in the next request. Where the broker takes long over each,
    /// fewer and larger ones carry more. Idempotence makes it safe to try.
    pub(super) fn size_for_settings(
        &self,
        link: &LinkEstimate,
        settings: &ProducerSettings,
    ) -> usize {
        let may_exceed = !settings.is_request_size_set
            && settings.is_idempotent()
            && !self.has_lost_large_request;
        let factor = if may_exceed && link.is_slow_to_respond() { 4 } else { 1 };
        factor * settings.max_request_size
    }

    /// How long the broker has been at a request that is the oldest in flight.
    pub(super) fn time_on(&self, request: &InFlightRequest, now: Instant) -> Duration {
        let turn = self.last_response.map_or(request.sent_at, |(at, _)| at.max(request.sent_at));
        now.saturating_duration_since(turn)
    }

    pub(super) fn has_records(&self) -> bool {
        self.ready.is_due() || !self.in_flight.is_empty()
    }

    pub(super) fn is_silent(&self) -> bool {
        matches!(self.problem, Some(RefreshReason::Silent(_)))
    }
}

/// The most that the next request on a link should carry, whatever the settings allow.
pub(super) fn size_for_link(link: &LinkEstimate) -> usize {
    link.bytes_in(UPLOAD + 2 * link.round_trip()).max(link.next_size())
}
