//! The handle to one socket. Callers only enqueue and wait, so a cancelled caller can neither
//! leave half a frame nor take another's response.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_wire::WireError;
use ottla_wire::api::Request;
use ottla_wire::frame::{self, RequestHead};
use ottla_wire::messages::ProduceRequest;
use ottla_wire::version::Versions;
use tokio::sync::{mpsc, oneshot};

use super::connection_task::{self, Command, NoResponse, OutgoingRequest};
use super::context::Net;
use super::dialer::Socket;
use super::estimate::LinkEstimate;
use super::liveness::{Liveness, SILENCE};
use super::login::LoginError;
use super::status::Status;
use crate::error::{Error, ErrorKind, Result};
use crate::rpc::api_versions::SupportedVersions;
use crate::types::Address;

/// The socket closes when the last clone and the last [`PendingResponse`] are gone.
#[derive(Clone)]
pub(crate) struct Connection {
    commands: mpsc::UnboundedSender<Command>,
    shared: Arc<Shared>,
    versions: Arc<Versions>,
    is_identity_verified: bool,
    handshake_round_trip: Duration,
}

struct Shared {
    net: Arc<Net>,
    status: Arc<Status>,
    next_id: AtomicI32,
}

impl Connection {
    /// `round_trip` is how long the socket took to connect.
    pub(super) fn start(
        net: Arc<Net>,
        status: Arc<Status>,
        socket: Box<dyn Socket>,
        round_trip: Duration,
    ) -> Self {
        let mut link = net.peers.last_estimate(&status.address, status.pool);
        link.on_first_byte(0, round_trip);
        {
            let mut state = status.state();
            state.liveness = Liveness::new(link, net.settings.request_timeout);
            state.dial_due = None;
        }
        let (commands, receiver) = mpsc::unbounded_channel();
        net.runtime.spawn(connection_task::run(net.clone(), status.clone(), socket, receiver));
        let shared = Arc::new(Shared { net, status, next_id: AtomicI32::new(0) });
        Self {
            commands,
            shared,
            versions: Arc::default(),
            is_identity_verified: false,
            handshake_round_trip: round_trip,
        }
    }

    /// Takes in the outcome of the ApiVersions exchange.
    pub(super) fn with_versions(
        self,
        versions: Versions,
        is_identity_verified: bool,
        took: Duration,
    ) -> Self {
        Self {
            versions: Arc::new(versions),
            is_identity_verified,
            handshake_round_trip: took,
            ..self
        }
    }

    /// How long ApiVersions took. Unlike the link's estimate, no pipelined request shortens it.
    pub(crate) fn handshake_round_trip(&self) -> Duration {
        self.handshake_round_trip
    }

    /// Whether the broker has confirmed the cluster id and node id for which it was dialled.
    pub(crate) fn is_identity_verified(&self) -> bool {
        self.is_identity_verified
    }

    /// Authenticates, if the client uses SASL. The connection's task renews that by itself.
    pub(super) async fn log_in(&self) -> Result<(), LoginError> {
        if self.shared.net.sasl.is_none() {
            return Ok(());
        }
        let (reply, outcome) = oneshot::channel();
        let _ = self.commands.send(Command::LogIn(self.versions.clone(), reply));
        outcome.await.unwrap_or_else(|_| Err(self.why_closed().into()))
    }

    /// Exempts it from the idle timeout.
    pub(crate) fn keep_open(&self) {
        self.shared.status.state().is_kept_open = true;
    }

    /// Lets it close after a few idle seconds, if the client has connections of other pools by then.
    pub(crate) fn mark_spare(&self) {
        self.shared.status.state().is_spare = true;
        self.shared.status.changed.notify_one();
    }

    pub(super) fn status(&self) -> &Arc<Status> {
        &self.shared.status
    }

    pub(crate) fn address(&self) -> &Address {
        &self.shared.status.address
    }

    /// The newest version of `R` that this broker speaks.
    pub(crate) fn version<R: Request>(&self) -> Result<i16> {
        self.version_up_to::<R>(i16::MAX)
    }

    pub(crate) fn version_up_to<R: Request>(&self, cap: i16) -> Result<i16> {
        self.versions
            .pick_up_to::<R>(cap)
            .map_err(|error| Error::wire(error).context(self.address()))
    }

    /// The level at which the cluster had finalised a feature when this connection was made.
    pub(crate) fn feature_level(&self, name: &str) -> i16 {
        self.versions.feature_level(name)
    }

    /// Whether the broker accepts a version that the wire crate's types do not have.
    pub(crate) fn accepts<R: Request>(&self, version: i16) -> bool {
        self.versions.accepts::<R>(version)
    }

    /// Sends a request to which the broker responds at once, built for the version in use.
    pub(crate) async fn call<R: Request>(
        &self,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response> {
        let version = self.version::<R>()?;
        Ok(self.send(&build(version), version, Duration::ZERO).await?)
    }

    /// Enqueues a request that the broker may hold for `wait`. Requests go out in the order of
    /// these calls.
    pub(crate) fn send<R: Request>(
        &self,
        request: &R,
        version: i16,
        wait: Duration,
    ) -> PendingResponse<R::Response> {
        let encode = |head| frame::encode_request(head, request).map(|frame| vec![frame]);
        self.send_with::<R>(version, wait, encode, frame::decode_response::<R>)
    }

    /// Like [`send`](Self::send), with an encoder and a decoder of the caller's choice.
    pub(crate) fn send_with<'a, R: Request>(
        &'a self,
        version: i16,
        wait: Duration,
        encode: impl FnOnce(RequestHead<'a>) -> Result<Vec<Bytes>, WireError>,
        decode: fn(Bytes, i16, usize) -> Result<R::Response, WireError>,
    ) -> PendingResponse<R::Response> {
        let cap = self.shared.net.settings.max_decoded_size;
        self.enqueue::<R, _>(version, Some(wait), encode, move |frame| {
            let response = decode(frame::response_body::<R>(frame, version)?, version, cap)?;
            Ok((R::throttle_ms(&response), response))
        })
    }

    /// Sends a Produce with acks=0. No broker responds to that, so an empty response stands in
    /// once the request is on the socket.
    pub(crate) fn send_unacknowledged<'a, T: Default + Send + 'static>(
        &'a self,
        version: i16,
        encode: impl FnOnce(RequestHead<'a>) -> Result<Vec<Bytes>, WireError>,
    ) -> PendingResponse<T> {
        self.enqueue::<ProduceRequest, _>(version, None, encode, |_| Ok((0, T::default())))
    }

    fn enqueue<'a, R: Request, T: Send + 'static>(
        &'a self,
        version: i16,
        wait: Option<Duration>,
        encode: impl FnOnce(RequestHead<'a>) -> Result<Vec<Bytes>, WireError>,
        decode: impl FnOnce(Bytes) -> Result<(i32, T), WireError> + Send + 'static,
    ) -> PendingResponse<T> {
        let correlation_id = next_correlation_id(&self.shared.next_id);
        let head =
            RequestHead { version, correlation_id, client_id: &self.shared.net.settings.client_id };
        let (sender, receiver) = oneshot::channel();
        let status = self.shared.status.clone();
        // This runs in the connection's task, which has to learn of a throttle, and must close the
        // connection after a response that cannot be read.
        let complete = move |frame: Result<Bytes, NoResponse>| {
            let decoded = frame.and_then(|frame| {
                decode(frame).map_err(|error| {
                    let cause = Error::wire(error)
                        .context(format_args!("cannot read the {:?} response", R::KEY));
                    NoResponse { error: status.broken_by(cause), reached_socket: true }
                })
            });
            let throttle_ms = match &decoded {
                Ok((throttle_ms, _)) => Ok(*throttle_ms),
                Err(no_response) => Err(no_response.error.clone()),
            };
            let _ = sender.send(decoded.map(|(_, response)| response));
            throttle_ms
        };
        match encode(head) {
            Ok(buffers) => self.submit(OutgoingRequest {
                api: R::KEY,
                correlation_id,
                buffers,
                wait,
                complete: Box::new(complete),
            }),
            Err(error) => {
                let error = Error::invalid(format!("cannot encode {:?}: {error}", R::KEY));
                let _ = complete(Err(NoResponse { error, reached_socket: false }));
            }
        }
        PendingResponse { receiver, connection: self.clone() }
    }

    fn submit(&self, request: OutgoingRequest) {
        if let Err(mpsc::error::SendError(Command::Send(request))) =
            self.commands.send(Command::Send(request))
        {
            request.fail(self.why_closed(), false);
        }
    }

    /// Closes the socket now, and fails every request on it.
    pub(crate) fn hang_up(&self, why: &str) {
        self.shared.status.hang_up(Error::new(ErrorKind::Connection, why));
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.commands.is_closed() && self.shared.status.state().closed.is_none()
    }

    /// How many responses have arrived, those of the handshake included.
    pub(crate) fn responses(&self) -> u64 {
        self.shared.status.state().responses
    }

    pub(crate) fn closed_at(&self) -> Option<Instant> {
        self.shared.status.state().closed.as_ref().map(|(at, _)| *at)
    }

    /// When the broker's last announced throttle ends. Until then its silence means nothing.
    pub(crate) fn throttled_until(&self) -> Option<Instant> {
        self.shared.status.state().throttled_until
    }

    /// Whether this connection has gone without a byte for a second longer than can be explained.
    pub(crate) fn is_silent(&self, now: Instant) -> bool {
        self.shared.status.state().due().is_some_and(|due| due + SILENCE <= now)
    }

    /// Whether a response has begun to arrive, and has not ended.
    pub(crate) fn is_receiving(&self) -> bool {
        self.shared.status.state().liveness.is_receiving()
    }

    pub(crate) fn link(&self) -> LinkEstimate {
        self.shared.status.state().liveness.link()
    }

    fn why_closed(&self) -> Error {
        match &self.shared.status.state().closed {
            Some((_, error)) => error.clone(),
            None => Error::new(ErrorKind::Closed, "the tokio runtime has shut down"),
        }
    }
}

impl SupportedVersions for Connection {
    fn accepts<R: Request>(&self, version: i16) -> bool {
        Self::accepts::<R>(self, version)
    }

    fn version_up_to<R: Request>(&self, cap: i16) -> Result<i16> {
        Self::version_up_to::<R>(self, cap)
    }
}

/// The response to a request that is already on its way. Dropping it only ends the wait.
pub(crate) struct PendingResponse<T> {
    receiver: oneshot::Receiver<Result<T, NoResponse>>,
    connection: Connection,
}

impl<T> Future for PendingResponse<T> {
    type Output = Result<T, NoResponse>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match ready!(Pin::new(&mut self.receiver).poll(cx)) {
            Ok(outcome) => outcome,
            // The runtime has dropped the connection's task, perhaps after it wrote the request.
            Err(_) => Err(NoResponse { error: self.connection.why_closed(), reached_socket: true }),
        })
    }
}

/// Ids wrap from `i32::MAX` to 0.
fn next_correlation_id(counter: &AtomicI32) -> i32 {
    counter.fetch_add(1, Ordering::Relaxed) & i32::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn correlation_ids_wrap_to_zero() {
        let counter = AtomicI32::new(i32::MAX);
        assert_eq!([(); 3].map(|()| next_correlation_id(&counter)), [i32::MAX, 0, 1]);
    }
}
