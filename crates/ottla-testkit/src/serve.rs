//! A broker's side of one connection. Like Kafka, it reads nothing more until it has answered.

use std::io;
use std::sync::Arc;

#[cfg(feature = "security")]
use ottla_wire::messages::ApiKey;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::Instant;

use crate::api;
use crate::authorizer::ANONYMOUS;
use crate::fault::Effect;
use crate::link::SEND_BUFFER;
#[cfg(feature = "security")]
use crate::security::log_in;
use crate::socket::read_request;
use crate::state::{Condition, Shared};

/// Accepts connections. A stopped broker keeps its port, so that nothing else takes it, and
/// closes each connection at once.
pub(crate) async fn listen(shared: Arc<Shared>, broker: i32, listener: TcpListener) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                let _ = socket.set_nodelay(true);
                accept(&shared, broker, socket);
            }
            Err(error) => {
                tracing::warn!(broker, %error, "cannot accept a connection");
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        }
    }
}

/// Serves a new connection, through the cluster's link if it has one.
pub(crate) fn accept(
    shared: &Arc<Shared>,
    broker: i32,
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    if let Some(link) = shared.peek(|state| state.link.clone()) {
        let (far_end, served) = tokio::io::duplex(SEND_BUFFER);
        tokio::spawn(link.relay(socket, far_end));
        tokio::spawn(serve(shared.clone(), broker, served));
    } else {
        tokio::spawn(serve(shared.clone(), broker, socket));
    }
}

async fn serve(shared: Arc<Shared>, broker: i32, socket: impl AsyncRead + AsyncWrite + Unpin) {
    let (incarnation, connection) =
        shared.peek(|state| (state.brokers[&broker].incarnation, state.next_id()));
    let cut = shared.until(|state| {
        let now = &state.brokers[&broker];
        (now.condition == Condition::Stopped || now.incarnation != incarnation).then_some(())
    });
    tokio::select! {
        biased;
        () = cut => {}
        Err(error) = secure(&shared, (broker, connection), socket) => {
            tracing::debug!(broker, %error, "connection closed");
        }
    }
    shared.change(|state| api::share::on_disconnect(state, broker, connection));
}

#[cfg(not(feature = "security"))]
async fn secure(
    shared: &Shared,
    ids: (i32, u32),
    socket: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    converse(shared, ids, Some(ANONYMOUS.to_owned()), socket).await
}

#[cfg(feature = "security")]
async fn secure(
    shared: &Shared,
    ids: (i32, u32),
    socket: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let (tls, needs_login) = shared.peek(|state| (state.tls.clone(), state.has_sasl()));
    let principal = |subject: Option<String>| {
        (!needs_login).then(|| subject.map_or(ANONYMOUS.to_owned(), |name| format!("User:{name}")))
    };
    let Some(tls) = tls else { return converse(shared, ids, principal(None), socket).await };
    let (socket, subject) = tls.accept(socket).await?;
    converse(shared, ids, principal(subject), socket).await
}

/// `principal` is `None` until the client has logged in.
#[cfg_attr(not(feature = "security"), expect(unused_mut, reason = "nobody logs in"))]
async fn converse(
    shared: &Shared,
    (broker, connection): (i32, u32),
    mut principal: Option<String>,
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let thawed = || {
        shared.until(|state| (state.brokers[&broker].condition != Condition::Frozen).then_some(()))
    };
    loop {
        let request = read_request(&mut socket).await?;
        thawed().await;
        let effect = shared.peek(|state| {
            *state.requests_seen.entry(request.key as i16).or_default() += 1;
            state.faults.iter_mut().find_map(|fault| fault.strike(request.key, broker))
        });
        match effect {
            Some(Effect::Disconnect) => return Err(io::Error::other("injected fault")),
            Some(Effect::Delay(delay)) => {
                tokio::time::sleep(delay).await;
                thawed().await;
            }
            _ => {}
        }
        #[cfg(feature = "security")]
        if principal.is_none() && request.key != ApiKey::ApiVersions {
            if request.key != ApiKey::SaslHandshake {
                return Err(io::Error::other("a request came before the login"));
            }
            let accounts = shared.peek(|state| state.accounts.clone());
            principal = Some(format!("User:{}", log_in(&accounts, &mut socket, request).await?));
            continue;
        }
        let who = principal.as_deref().unwrap_or(ANONYMOUS);
        let (answer, throttle) = api::answer(shared, (broker, connection), who, &request, effect)
            .await
            .map_err(io::Error::other)?;
        match effect {
            Some(Effect::LoseAnswer) => return Err(io::Error::other("injected fault")),
            Some(Effect::DelayAnswer(delay)) => tokio::time::sleep(delay).await,
            _ => {}
        }
        let latency = shared.peek(|state| state.brokers[&broker].latency);
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        thawed().await;
        // The response goes at once, and the next request is not read until the throttle is over
        // (KIP-219).
        let muted_until = Instant::now() + throttle;
        socket.write_all(&answer).await?;
        socket.flush().await?;
        if !throttle.is_zero() {
            tokio::time::sleep_until(muted_until).await;
        }
    }
}
