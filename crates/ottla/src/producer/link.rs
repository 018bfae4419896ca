//! One of a producer's connections to a broker, and the requests in flight on it.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ottla_wire::messages::ProduceResponse;

use super::dispatch::Line;
use super::request::Request;
use crate::cluster::{Broker, Lane, SILENCE};
use crate::error::{Error, Result};
use crate::net::{Connection, Unanswered};
use crate::types::NodeId;

/// Batches grow while this many requests are unanswered.
const MAX_IN_FLIGHT: usize = 5;
/// A broker serves one connection's requests in turn, so a burst of small ones only makes records
/// queue there. After one of fewer bytes than this, the next waits for its answer, or for `PACE`.
const SMALL_REQUEST: usize = 16 << 10;
const PACE: Duration = Duration::from_millis(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LinkId {
    pub(super) node: NodeId,
    /// Which of the producer's lanes it belongs to.
    pub(super) lane: usize,
}

#[derive(Default)]
pub(super) struct Link {
    pub(super) line: Line,
    pub(super) in_flight: VecDeque<Request>,
    /// Why the last attempt to connect failed.
    pub(super) trouble: Option<Error>,
    dialing: Option<(Instant, BoxFuture<'static, Result<Connection>>)>,
    last_answer: Option<Instant>,
}

pub(super) enum LinkEvent {
    Dialled,
    Answered(Request, Result<ProduceResponse, Unanswered>),
}

impl Link {
    pub(super) fn wants_to_send(&self, now: Instant) -> bool {
        self.has_work() && self.paced_until() <= Some(now)
    }

    /// When it will want to send, if only its pace holds it back.
    pub(super) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        self.paced_until().filter(|until| *until > now && self.has_work())
    }

    fn has_work(&self) -> bool {
        self.line.is_due() && self.in_flight.len() < MAX_IN_FLIGHT
    }

    fn paced_until(&self) -> Option<Instant> {
        let last = self.in_flight.back()?;
        (last.bytes < SMALL_REQUEST).then(|| last.sent + PACE)
    }

    pub(super) fn has_been_used(&self) -> bool {
        self.last_answer.is_some()
    }

    /// The open connection. Without one it starts to dial.
    pub(super) fn connection(
        &mut self,
        lane: &Lane,
        broker: Broker,
        now: Instant,
    ) -> Option<Connection> {
        let open = lane.open(&broker);
        if open.is_none() && self.dialing.is_none() {
            let lane = lane.clone();
            self.dialing = Some((now, async move { lane.connect(&broker).await }.boxed()));
        }
        open
    }

    /// Whether the broker has kept a dial or a request for unusually long.
    pub(super) fn is_silent(&self, now: Instant) -> bool {
        let asked = self.in_flight.front().and_then(|oldest| {
            Some(oldest.sent).max(self.last_answer).max(oldest.connection.throttled_until())
        });
        let dialled = self.dialing.as_ref().map(|(since, _)| *since);
        asked.into_iter().chain(dialled).any(|since| now >= since + SILENCE)
    }

    /// Answers come out in the order of their requests.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<LinkEvent> {
        if let Some((_, dial)) = &mut self.dialing
            && let Poll::Ready(outcome) = dial.poll_unpin(cx)
        {
            (self.dialing, self.trouble) = (None, outcome.err());
            return Poll::Ready(LinkEvent::Dialled);
        }
        if let Some(oldest) = self.in_flight.front_mut()
            && let Poll::Ready(outcome) = oldest.reply.poll_unpin(cx)
            && let Some(request) = self.in_flight.pop_front()
        {
            self.last_answer = Some(crate::runtime::now());
            return Poll::Ready(LinkEvent::Answered(request, outcome));
        }
        Poll::Pending
    }
}
