//! From an address to a connection that is ready for use: the name, the socket, TLS, versions and
//! SASL, all under one deadline.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use ottla_wire::messages::{ApiKey, ApiVersionsRequest};
use ottla_wire::version::{Versions, decode_api_versions};
use ottla_wire::{ResponseError, frame};
use tokio::time::timeout_at;

use super::{Connection, DialTarget, Net, all_failed, race};
use crate::backoff::STAGGER;
use crate::error::{Error, ErrorKind, Refusal, Result};
use crate::runtime::now;
use crate::types::Address;

/// The newest ApiVersions that the wire crate encodes.
const NEWEST: i16 = 4;

impl Net {
    /// Resolves `address` afresh, and connects to whichever of its IP addresses answers first.
    pub(crate) async fn dial(
        self: &Arc<Self>,
        address: &Address,
        lane: &'static str,
    ) -> Result<Connection> {
        let dial = self.peers.on_dial(address);
        let outcome = self.resolve_and_open(address, lane).await;
        dial.ended(&outcome);
        outcome.inspect(|connection| {
            self.peers.on_connected(connection.status());
            self.runtime.stats.count(|counts| counts.connections += 1);
        })
    }

    async fn resolve_and_open(
        self: &Arc<Self>,
        address: &Address,
        lane: &'static str,
    ) -> Result<Connection> {
        let deadline = now() + self.settings.connect_timeout;
        let advertised = DialTarget { host: &address.host, port: address.port };
        let rewritten = self.settings.rewrite.as_ref().and_then(|rewrite| rewrite(advertised));
        let target =
            rewritten.as_ref().map_or(advertised, |(host, port)| DialTarget::new(host, *port));
        let name = match &rewritten {
            Some((host, port)) => format!("{address} (by way of {host}:{port})"),
            None => address.to_string(),
        };
        let found = self.before(deadline, async {
            match self.settings.dialer.resolve(target).await {
                Ok(found) if found.is_empty() => Err(broken("it has no address")),
                found => found.map_err(broken),
            }
        });
        let found =
            found.await.map_err(|error| error.context(format_args!("cannot resolve {name}")))?;

        let attempts = found.iter().map(|&ip| {
            let several = found.len() > 1;
            (STAGGER, async move {
                let opened = self.before(deadline, self.open(address, target, ip, lane)).await;
                opened.map_err(|error| if several { error.context(ip) } else { error })
            })
        });
        let connection = race(attempts.collect()).await.map_err(|failures| {
            all_failed("no address answered", failures)
                .context(format_args!("cannot connect to {name}"))
        })?;
        tracing::info!(%address, lane, "connected");
        Ok(connection)
    }

    async fn before<T>(
        &self,
        deadline: Instant,
        step: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let late = || broken(format!("no answer within {:?}", self.settings.connect_timeout));
        timeout_at(deadline.into(), step).await.unwrap_or_else(|_| Err(late()))
    }

    async fn open(
        self: &Arc<Self>,
        address: &Address,
        target: DialTarget<'_>,
        ip: SocketAddr,
        lane: &'static str,
    ) -> Result<Connection> {
        let (mut version, mut may_log_in_again) = (NEWEST, true);
        loop {
            let socket = self.settings.dialer.connect(target, ip).await.map_err(broken)?;
            // The certificate must name the broker, wherever a rewrite has led.
            #[cfg(feature = "tls")]
            let socket = match &self.tls {
                Some(tls) => tls.connect(&address.host, socket).await?,
                None => socket,
            };
            let connection = Connection::start(self.clone(), address.clone(), lane, socket);
            let connection = match negotiate(&connection, version).await {
                Ok(versions) => connection.speaking(versions),
                // Some services hang up on a version that they do not know.
                Err(error) if error.kind() == ErrorKind::Connection && version > 0 => {
                    version = 0;
                    continue;
                }
                Err(error) => return Err(error.last_cause().cloned().unwrap_or(error)),
            };
            match connection.log_in().await {
                Ok(()) => return Ok(connection),
                Err(refused) if refused.is_stale && std::mem::take(&mut may_log_in_again) => {}
                Err(refused) => return Err(refused.error),
            }
        }
    }
}

pub(crate) fn api_versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name("ottla".into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into())
}

async fn negotiate(connection: &Connection, mut version: i16) -> Result<Versions> {
    let request = api_versions_request();
    loop {
        let encode = |head| frame::encode_request(head, &request).map(|frame| vec![frame]);
        let reply = connection.send_with::<ApiVersionsRequest>(
            version,
            Default::default(),
            encode,
            decode_api_versions,
        );
        let response = reply.await?;
        let offered = Versions::new(&response);
        if response.error_code != ResponseError::UnsupportedVersion.code() || version == 0 {
            Refusal::check(ApiKey::ApiVersions, response.error_code)?;
            return Ok(offered);
        }
        // Brokers before 2.4 refuse without saying what they would accept.
        version = offered.pick_up_to::<ApiVersionsRequest>(version - 1).unwrap_or(0);
    }
}

fn broken(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Connection, cause.to_string())
}
