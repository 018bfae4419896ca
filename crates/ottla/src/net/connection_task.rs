//! The task that owns a socket: it writes whole frames, matches responses to requests in order,
//! and closes the connection on the first thing that goes wrong.
//!
//! Before a SASL session ends (KIP-368), it holds the next request back until all earlier ones have
//! their responses, and logs in again through the same reader and writer.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_wire::frame;
use ottla_wire::messages::ApiKey;
use ottla_wire::version::Versions;
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, oneshot};

use super::context::Net;
use super::dialer::Socket;
use super::frames::{FrameReader, FrameWriter};
use super::login::{Login, LoginError};
use super::status::Status;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::now;
use crate::stats::BrokerStats;

/// A longer throttle is cut to this, so that a wild number cannot stall a connection for days.
const MAX_THROTTLE: Duration = Duration::from_secs(300);
/// The idle timeout of a spare connection.
const SPARE_IDLE: Duration = Duration::from_secs(5);

/// Why a request has no response.
#[derive(Debug, Clone)]
pub(crate) struct NoResponse {
    pub(crate) error: Error,
    /// If not, the broker cannot have acted on it.
    pub(crate) reached_socket: bool,
}

impl From<NoResponse> for Error {
    fn from(no_response: NoResponse) -> Self {
        no_response.error
    }
}

pub(super) enum Command {
    Send(OutgoingRequest),
    LogIn(Arc<Versions>, oneshot::Sender<Result<(), LoginError>>),
}

pub(super) struct OutgoingRequest {
    pub(super) api: ApiKey,
    pub(super) correlation_id: i32,
    pub(super) buffers: Vec<Bytes>,
    /// How long the broker may hold it, or `None` if it gets no response.
    pub(super) wait: Option<Duration>,
    pub(super) complete: Complete,
}

/// Takes the response frame or the failure, and gives the throttle time in milliseconds.
type Complete = Box<dyn FnOnce(Result<Bytes, NoResponse>) -> Result<i32> + Send>;

impl OutgoingRequest {
    pub(super) fn fail(self, error: Error, reached_socket: bool) {
        let _ = (self.complete)(Err(NoResponse { error, reached_socket }));
    }
}

struct InFlightRequest {
    request: OutgoingRequest,
    /// Its place in the stream of bytes to the broker.
    bytes: Range<u64>,
    queued_at: Instant,
}

/// Why the client has chosen to close a connection.
type Reason = &'static str;

const HUNG_UP: Reason = "the client hung up";
const UNNEEDED: Reason = "it is no longer needed";

struct ConnectionTask {
    net: Arc<Net>,
    status: Arc<Status>,
    stats: Arc<BrokerStats>,
    commands: mpsc::UnboundedReceiver<Command>,
    reader: FrameReader<ReadHalf<Box<dyn Socket>>>,
    writer: FrameWriter<WriteHalf<Box<dyn Socket>>>,
    in_flight: VecDeque<InFlightRequest>,
    /// When the broker could first turn to the oldest request, or when the connection fell idle.
    /// A broker takes one request at a time, and none while it throttles (KIP-219).
    since: Instant,
    /// Some services respond to a Produce with acks=0. This many such responses may still come.
    stray_responses: u64,
    /// When to log in again, and with which versions.
    sasl_session: Option<(Instant, Arc<Versions>)>,
    /// The request that waits for that login.
    held_for_login: Option<OutgoingRequest>,
}

pub(super) async fn run(
    net: Arc<Net>,
    status: Arc<Status>,
    socket: Box<dyn Socket>,
    commands: mpsc::UnboundedReceiver<Command>,
) {
    let (read, write) = tokio::io::split(socket);
    let stats = net.runtime.stats.broker(&status.address);
    stats.count(|counts| counts.connections += 1);
    let mut task = ConnectionTask {
        stats,
        reader: FrameReader::new(read, net.runtime.buffers.clone(), net.settings.max_response_size),
        writer: FrameWriter::new(write),
        net,
        status,
        commands,
        in_flight: VecDeque::new(),
        since: now(),
        stray_responses: 0,
        sasl_session: None,
        held_for_login: None,
    };
    let ending = task.serve().await.map_err(|cause| task.with_sasl_hint(cause));
    task.close(ending);
}

impl ConnectionTask {
    async fn serve(&mut self) -> Result<Reason> {
        let net = self.net.clone();
        let status = self.status.clone();
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            let is_throttled = self.since > now();
            if self.held_for_login.is_some() && self.in_flight.is_empty() && !is_throttled {
                tokio::select! {
                    biased;
                    () = until_hung_up(&status) => return Ok(HUNG_UP),
                    renewed = self.renew_sasl_session() => renewed?,
                }
            }
            let wake_at = if is_throttled { self.since } else { self.deadline() };
            timer.as_mut().reset(wake_at.into());
            let flushed_before = self.writer.flushed();
            let may_write = self.writer.has_work() && !is_throttled;
            let on_bytes = |bytes| {
                let now = now();
                let pause = status.state().liveness.on_received(now, bytes);
                net.peers.on_pause(now, pause);
            };
            tokio::select! {
                biased;
                () = status.changed.notified() => {
                    if status.state().closed.is_some() {
                        return Ok(HUNG_UP);
                    }
                }
                () = &mut timer => {
                    // Bytes that have arrived since the timer was set have moved the deadline.
                    if !is_throttled && now() >= self.deadline() && self.on_deadline()? {
                        return Ok("it was idle");
                    }
                }
                frame = self.reader.next(on_bytes) => self.on_frame(frame?)?,
                command = self.commands.recv(), if self.held_for_login.is_none() => match command {
                    Some(Command::Send(request)) => self.on_request(request),
                    Some(Command::LogIn(versions, mut reply)) => {
                        let outcome = tokio::select! {
                            biased;
                            () = reply.closed() => return Ok(UNNEEDED),
                            outcome = self.log_in(versions) => outcome,
                        };
                        let _ = reply.send(outcome.clone());
                        outcome.map_err(|failed| failed.error)?;
                    }
                    None => return Ok(UNNEEDED),
                },
                written = self.writer.write_some(), if may_write => {
                    written?;
                    self.on_written(flushed_before);
                }
            }
        }
    }

    fn on_request(&mut self, request: OutgoingRequest) {
        // A request is not written before a throttle is over, and the session must last until then.
        let written_at = now().max(self.since);
        match &self.sasl_session {
            Some((renew_at, _)) if *renew_at <= written_at => self.held_for_login = Some(request),
            _ => self.enqueue(request),
        }
    }

    fn enqueue(&mut self, mut request: OutgoingRequest) {
        let is_oldest = self.in_flight.is_empty();
        let bytes = self.writer.push(std::mem::take(&mut request.buffers));
        self.stats.on_request(request.api, bytes.end - bytes.start);
        self.in_flight.push_back(InFlightRequest { request, bytes, queued_at: now() });
        if is_oldest {
            self.since = self.since.max(now());
            self.await_oldest();
        }
    }

    /// Starts to judge the broker by the oldest request, if there is one.
    fn await_oldest(&self) {
        if let Some(InFlightRequest { request, bytes, .. }) = self.in_flight.front() {
            let wait = request.wait.unwrap_or_default();
            let len = (bytes.end - bytes.start) as usize;
            self.status.state().liveness.on_awaiting(self.since, wait, len);
        }
    }

    fn on_written(&mut self, flushed_before: u64) {
        if self.in_flight.front().is_some_and(|oldest| flushed_before < oldest.bytes.end) {
            self.status.state().liveness.on_written(now());
        }
        // A Produce with acks=0 is complete once it has left.
        let flushed = self.writer.flushed();
        let is_complete = |oldest: &mut InFlightRequest| {
            oldest.request.wait.is_none() && oldest.bytes.end <= flushed
        };
        while let Some(oldest) = self.in_flight.pop_front_if(is_complete) {
            self.since = now();
            self.stray_responses += 1;
            self.stats.count(|counts| counts.requests_in_flight -= 1);
            self.status.state().liveness.on_done(self.since);
            let _ = (oldest.request.complete)(Ok(Bytes::new()));
            self.await_oldest();
        }
    }

    fn on_frame(&mut self, frame: Bytes) -> Result<()> {
        let id = frame::correlation_id(&frame).map_err(Error::wire)?;
        let Some(oldest) =
            self.in_flight.pop_front_if(|oldest| oldest.request.correlation_id == id)
        else {
            return self.on_stray_response();
        };
        {
            let mut state = self.status.state();
            state.responses += 1;
            state.liveness.on_done(now());
        }
        let took = now() - oldest.queued_at;
        let api = oldest.request.api;
        self.net.runtime.stats.on_response(api, took);
        self.stats.count(|counts| {
            counts.requests_in_flight -= 1;
            counts.bytes_received += (size_of::<i32>() + frame.len()) as u64;
            counts.request_micros.add(took.as_micros() as u64);
        });
        let throttle_ms = (oldest.request.complete)(Ok(frame))?;
        self.since = now();
        if throttle_ms > 0 {
            let throttle = Duration::from_millis(throttle_ms as u64).min(MAX_THROTTLE);
            self.since += throttle;
            self.net.runtime.stats.on_throttle(api, throttle);
            self.stats.count(|counts| counts.throttled += throttle);
            self.status.state().throttled_until = Some(self.since);
            tracing::debug!(address = %self.status.address, throttle_ms, "throttled by a quota");
        }
        self.await_oldest();
        Ok(())
    }

    fn on_stray_response(&mut self) -> Result<()> {
        if self.stray_responses == 0 {
            let message =
                "the peer answered a request that was not made, so it may not be a Kafka broker";
            return Err(Error::new(ErrorKind::Protocol, message));
        }
        self.stray_responses -= 1;
        Ok(())
    }

    /// When the oldest request times out, or without one when the connection has idled long enough.
    fn deadline(&self) -> Instant {
        let state = self.status.state();
        let idle_timeout =
            if state.is_spare { SPARE_IDLE } else { self.net.settings.idle_timeout() };
        state.liveness.deadline().unwrap_or(self.since + idle_timeout)
    }

    /// It fails if a request has timed out, and gives true if the connection is to close as idle.
    fn on_deadline(&mut self) -> Result<bool> {
        if let Some(oldest) = self.in_flight.front() {
            self.stats.count(|counts| counts.timeouts += 1);
            return Err(self.time_out(&oldest.request));
        }
        let (was_spare, is_kept_open) = {
            let mut state = self.status.state();
            (std::mem::take(&mut state.is_spare), state.is_kept_open)
        };
        if is_kept_open {
            self.since = now();
            return Ok(false);
        }
        // A client that has no other connections may be about to need this one, so it gets the
        // whole idle timeout after all.
        Ok(!was_spare || self.net.peers.has_connections_beyond_control())
    }

    fn time_out(&self, request: &OutgoingRequest) -> Error {
        let api = request.api;
        let limit = self.net.settings.request_timeout + request.wait.unwrap_or_default();
        let liveness = &mut self.status.state().liveness;
        liveness.on_timeout(now());
        let message = if liveness.is_receiving() {
            format!("the answer to {api:?} has stopped, or comes at less than 1 KB a second")
        } else {
            format!("no answer to {api:?} within {limit:?} (request.timeout.ms)")
        };
        Error::new(ErrorKind::TimedOut, message)
    }

    async fn log_in(&mut self, versions: Arc<Versions>) -> Result<(), LoginError> {
        let login = Login {
            net: &self.net,
            address: &self.status.address,
            versions: &versions,
            reader: &mut self.reader,
            writer: &mut self.writer,
        };
        let renew_at = login.run().await?;
        self.sasl_session = renew_at.map(|renew_at| (renew_at, versions));
        self.since = now();
        Ok(())
    }

    /// A failure here says nothing about the credentials. A broker refuses a change of principal,
    /// which new credentials may bring, so only a new connection can tell.
    async fn renew_sasl_session(&mut self) -> Result<()> {
        if let Some((_, versions)) = self.sasl_session.take() {
            self.log_in(versions).await.map_err(|failed| {
                Error::new(ErrorKind::Connection, "cannot renew the SASL session")
                    .because(failed.error)
            })?;
            tracing::debug!(address = %self.status.address, "renewed the SASL session");
        }
        if let Some(request) = self.held_for_login.take() {
            self.enqueue(request);
        }
        Ok(())
    }

    /// A SASL listener responds to ApiVersions, and hangs up on whatever else comes before a login.
    fn with_sasl_hint(&self, cause: Error) -> Error {
        let is_second_request = self.status.state().responses == 1 && !self.in_flight.is_empty();
        if self.net.sasl.is_none() && is_second_request && self.reader.is_closed_by_peer() {
            let message =
                format!("{cause} at the first request, as a listener that needs SASL does");
            Error::new(cause.kind(), message)
        } else {
            cause
        }
    }

    /// Closes the socket, and then fails every request that has no response yet.
    fn close(self, ending: Result<Reason>) {
        let lost = self.in_flight.len() as u64;
        self.stats.count(|counts| {
            counts.requests_in_flight -= lost;
            counts.requests_lost += lost;
            counts.disconnects += 1;
        });
        let Self { net, status, mut commands, reader, writer, in_flight, held_for_login, .. } =
            self;
        let written = writer.written();
        drop((reader, writer));

        let is_failure = ending.is_err();
        let error = status.broken_by(match ending {
            Ok(reason) => Error::new(ErrorKind::Connection, reason),
            Err(cause) => cause,
        });
        net.peers.on_closed(&status, is_failure.then_some(&error));
        let cause = error.last_cause().unwrap_or(&error);
        if is_failure && !in_flight.is_empty() {
            tracing::warn!(address = %status.address, pool = status.pool, %cause, "connection lost");
        } else {
            tracing::info!(address = %status.address, pool = status.pool, %cause, "connection closed");
        }

        commands.close();
        for InFlightRequest { request, bytes, .. } in in_flight {
            request.fail(error.clone(), written > bytes.start);
        }
        if let Some(request) = held_for_login {
            request.fail(error.clone(), false);
        }
        while let Ok(command) = commands.try_recv() {
            if let Command::Send(request) = command {
                request.fail(error.clone(), false);
            }
        }
    }
}

async fn until_hung_up(status: &Status) {
    while status.state().closed.is_none() {
        status.changed.notified().await;
    }
}
