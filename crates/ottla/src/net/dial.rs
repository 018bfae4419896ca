//! From an address to a connection that is ready for use: the name, the socket, TLS, versions and
//! SASL, all under one deadline.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use ottla_wire::messages::{ApiVersionsRequest, PushTelemetryRequest};
use ottla_wire::version::{
    Addressee, FIRST_WITH_ADDRESSEE, TYPED, Versions, decode_api_versions, encode_api_versions,
};
use tokio::time::timeout_at;

use super::checks::{Checklist, ConnectionStep};
use super::connection::Connection;
use super::context::Net;
use super::dialer::DialTarget;
use super::liveness::SILENCE;
use super::peers::{BOOTSTRAP, DIAGNOSIS, is_optional};
use super::race::{all_failed, race};
use super::sasl::SaslMechanism;
use super::status::Status;
use crate::backoff::STAGGER;
use crate::error::{Error, ErrorKind, Result};
use crate::rpc::api_versions::{self, Negotiation};
use crate::runtime::now;
use crate::types::Address;

/// A broker that is starting may refuse a valid login for a moment, as MSK's do in a rolling
/// restart. For so long that is taken for a failed connection, and the application is not told.
const LOGIN_GRACE: Duration = Duration::from_secs(10);

/// Resolves `address` afresh, and connects to whichever of its IP addresses responds first.
///
/// `addressee` is the broker that is expected there, and [`Connection::is_identity_verified`] tells
/// whether it has confirmed that. `pool` names the connection pool that the connection is for.
pub(crate) async fn dial(
    net: &Arc<Net>,
    address: &Address,
    addressee: Option<Addressee<'_>>,
    pool: &'static str,
) -> Result<Connection> {
    let outcome = Dial { addressee, ..Dial::new(net, address, pool) }.run().await;
    if outcome.is_ok() || !is_optional(pool) {
        net.peers.on_dialled(address, &outcome);
    }
    let connection = outcome?;
    connection.status().state().is_ready = true;
    if connection.accepts::<PushTelemetryRequest>(0) {
        net.runtime.stats.on_telemetry_offered();
    }
    net.runtime.stats.count(|counts| counts.connections += 1);
    Ok(connection)
}

pub(crate) struct Dial<'a> {
    net: &'a Arc<Net>,
    address: &'a Address,
    /// Where the application's rewrite leads instead, if it does.
    rewritten: Option<Address>,
    addressee: Option<Addressee<'a>>,
    pool: &'static str,
    #[cfg_attr(not(feature = "kerberos"), expect(dead_code))]
    is_bootstrap_server: bool,
    deadline: Instant,
    /// Only in a diagnosis.
    checklist: Option<&'a Checklist>,
}

impl<'a> Dial<'a> {
    fn new(net: &'a Arc<Net>, address: &'a Address, pool: &'static str) -> Self {
        let advertised = DialTarget::new(&address.host, address.port);
        let rewritten = net.settings.rewrite.as_ref().and_then(|rewrite| rewrite(advertised));
        Self {
            net,
            address,
            rewritten: rewritten.map(|(host, port)| Address { host: host.into(), port }),
            addressee: None,
            pool,
            is_bootstrap_server: pool == BOOTSTRAP,
            deadline: now() + net.settings.connect_timeout,
            checklist: None,
        }
    }

    /// A dial that notes each of its steps, and does not count in the client's view of the broker.
    pub(crate) fn checked(
        net: &'a Arc<Net>,
        address: &'a Address,
        is_bootstrap_server: bool,
        checklist: &'a Checklist,
    ) -> Self {
        Self {
            is_bootstrap_server,
            checklist: Some(checklist),
            ..Self::new(net, address, DIAGNOSIS)
        }
    }

    /// Whether the peer is `addressee`, or `None` if it is too old to say (KIP-1242).
    pub(crate) async fn confirm(
        connection: &Connection,
        addressee: Addressee<'_>,
    ) -> Result<Option<bool>> {
        if !connection.accepts::<ApiVersionsRequest>(FIRST_WITH_ADDRESSEE) {
            return Ok(None);
        }
        let (_, is_verified) = negotiate(connection, TYPED, Some(addressee)).await?;
        Ok(Some(is_verified))
    }

    async fn run(&self) -> Result<Connection> {
        let address = self.address;
        let name = match &self.rewritten {
            Some(rewritten) => format!("{address} (by way of {rewritten})"),
            None => address.to_string(),
        };
        let ips = self.resolve().await;
        let ips = ips.map_err(|error| error.context(format_args!("cannot resolve {name}")))?;

        let has_several = ips.len() > 1;
        let attempts = ips.iter().map(|&ip| {
            let head_start = || tokio::time::sleep(STAGGER);
            let attempt = async move {
                let opened = self.open_in_time(ip).await;
                opened.map_err(|error| if has_several { error.context(ip) } else { error })
            };
            (head_start, attempt)
        });
        let connection = race(attempts.collect()).await.map_err(|failures| {
            all_failed("no address answered", failures)
                .context(format_args!("cannot connect to {name}"))
        })?;
        tracing::info!(%address, pool = self.pool, "connected");
        Ok(connection)
    }

    fn target(&self) -> DialTarget<'_> {
        let Address { host, port } = self.rewritten.as_ref().unwrap_or(self.address);
        DialTarget::new(host, *port)
    }

    fn begin(&self, step: ConnectionStep) {
        if let Some(checklist) = self.checklist {
            checklist.begin(step);
        }
    }

    pub(crate) async fn resolve(&self) -> Result<Vec<SocketAddr>> {
        self.begin(ConnectionStep::Dns);
        // A look-up that hangs makes the broker count as silent, as a connection that hangs does.
        let _status = self.track();
        let look_up = self.net.settings.dialer.resolve(self.target());
        let mut ips = self.before_deadline(look_up.map_err(connection_error)).await?;
        if ips.is_empty() {
            return Err(connection_error("it has no address"));
        }
        ips.retain(|ip| self.net.settings.address_family.includes(ip));
        if ips.is_empty() {
            return Err(connection_error("it has no address of the broker.address.family"));
        }
        if let Some(checklist) = self.checklist {
            checklist.note(Vec::from_iter(ips.iter().map(|ip| ip.ip().to_string())).join(", "));
        }
        Ok(ips)
    }

    pub(crate) async fn open_in_time(&self, ip: SocketAddr) -> Result<Connection> {
        self.begin(ConnectionStep::Tcp);
        self.before_deadline(self.open_under_own_name(self.target(), ip)).await
    }

    /// A bootstrap server's name may be an alias for several brokers, each with a principal and a
    /// certificate in its own name (KIP-235).
    async fn open_under_own_name(
        &self,
        target: DialTarget<'_>,
        ip: SocketAddr,
    ) -> Result<Connection> {
        #[cfg(feature = "kerberos")]
        let canonical = self.canonical_address(ip).await;
        #[cfg(not(feature = "kerberos"))]
        let canonical: Option<Address> = None;
        let address = canonical.as_ref().unwrap_or(self.address);
        Dial { address, rewritten: None, ..*self }.open(target, ip).await
    }

    #[cfg(feature = "kerberos")]
    async fn canonical_address(&self, ip: SocketAddr) -> Option<Address> {
        if !self.net.settings.uses_canonical_names || !self.is_bootstrap_server {
            return None;
        }
        let look_up = move || Ok(dns_lookup::lookup_addr(&ip.ip())?);
        match crate::runtime::blocking(look_up).await {
            Ok(host) => Some(Address { host: host.into(), port: self.address.port }),
            Err(error) => {
                tracing::warn!(%ip, %error, "a bootstrap server has no canonical name");
                None
            }
        }
    }

    /// Connects to one IP address. It starts over with a new socket at most twice: for the oldest
    /// ApiVersions, and for fresh credentials.
    async fn open(&self, target: DialTarget<'_>, ip: SocketAddr) -> Result<Connection> {
        let mut version = TYPED;
        let mut may_log_in_again = true;
        // Before a login, Kafka accepts any addressee without looking at it.
        let can_confirm = self.net.sasl.is_none() && self.net.can_confirm_addressee.load(Relaxed);
        let mut addressee = if can_confirm { self.addressee } else { None };
        loop {
            let connection = self.connect(target, ip).await?;
            self.begin(ConnectionStep::Versions);
            let began = now();
            let connection = match negotiate(&connection, version, addressee.take()).await {
                Ok((versions, is_identity_verified)) => {
                    let can_confirm = versions.accepts::<ApiVersionsRequest>(FIRST_WITH_ADDRESSEE);
                    self.net.can_confirm_addressee.store(can_confirm, Relaxed);
                    connection.with_versions(versions, is_identity_verified, now() - began)
                }
                // Some servers meet a version that they do not know by hanging up, and some, such
                // as librdkafka's mock, with a response that is not in v0's format.
                Err(error)
                    if matches!(error.kind(), ErrorKind::Connection | ErrorKind::Protocol)
                        && version > 0 =>
                {
                    version = 0;
                    continue;
                }
                Err(error) => return Err(error.last_cause().cloned().unwrap_or(error)),
            };
            if let (Some(checklist), Some(sasl)) = (self.checklist, &self.net.sasl) {
                checklist.begin(ConnectionStep::Login);
                checklist.note(sasl.name().to_owned());
            }
            match connection.log_in().await {
                Ok(()) => return Ok(connection),
                Err(failed) if failed.used_cached_credentials && may_log_in_again => {
                    may_log_in_again = false;
                }
                Err(failed) => return Err(self.classify_login_error(failed.error)),
            }
        }
    }

    /// Opens the socket, and secures it if the client uses TLS.
    async fn connect(&self, target: DialTarget<'_>, ip: SocketAddr) -> Result<Connection> {
        self.begin(ConnectionStep::Tcp);
        let status = self.track();
        let began = now();
        let socket =
            self.net.settings.dialer.connect(target, ip).await.map_err(connection_error)?;
        // That took one round trip. A TLS handshake takes up to two, and carries certificates.
        let round_trip = now() - began;
        *self.net.last_connect_time.lock() = round_trip.min(SILENCE);
        status.state().dial_due = Some(now() + 3 * round_trip);
        // The certificate must name the broker, wherever a rewrite has led.
        #[cfg(feature = "tls")]
        let socket = match &self.net.tls {
            Some(tls) => {
                self.begin(ConnectionStep::Tls);
                let reconnect = async { self.net.settings.dialer.connect(target, ip).await.ok() };
                tls.connect(&self.address.host, socket, reconnect, self.checklist).await?
            }
            None => socket,
        };
        Ok(Connection::start(self.net.clone(), status, socket, round_trip))
    }

    /// A login that has never worked is wrong. One that has worked may well work again.
    fn classify_login_error(&self, error: Error) -> Error {
        let has_worked = self.net.peers.has_reached_any() && self.checklist.is_none();
        if error.kind() != ErrorKind::Authentication || !has_worked {
            return error;
        }
        let refused_since = self.net.peers.on_login_refused(self.address);
        if now() < refused_since + LOGIN_GRACE {
            return connection_error("a login that worked before has been refused").because(error);
        }
        error.retriable()
    }

    /// Makes this step count in the client's view of the broker, for as long as the status lives.
    fn track(&self) -> Arc<Status> {
        let status =
            Status::new(self.address.clone(), self.pool, self.net.settings.request_timeout);
        status.state().dial_due = Some(now() + *self.net.last_connect_time.lock());
        self.net.peers.track(status)
    }

    async fn before_deadline<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        timeout_at(self.deadline.into(), step).await.unwrap_or_else(|_| {
            let limit = self.net.settings.connect_timeout;
            Err(connection_error(format!(
                "no answer within {limit:?} (socket.connection.setup.timeout.ms)"
            )))
        })
    }
}

/// Gives the broker's versions, and whether it has confirmed that it is `addressee`.
async fn negotiate(
    connection: &Connection,
    mut version: i16,
    addressee: Option<Addressee<'_>>,
) -> Result<(Versions, bool)> {
    let request = api_versions::request();
    let send = |version, addressee| {
        let encode = |head| encode_api_versions(head, &request, addressee).map(|frame| vec![frame]);
        connection.send_with::<ApiVersionsRequest>(
            version,
            Duration::ZERO,
            encode,
            decode_api_versions,
        )
    };
    // An error here does not say which id is wrong, and behind a proxy another broker of the
    // cluster will do. So the plain request follows, and the caller checks the cluster id.
    if addressee.is_some() {
        let response = send(FIRST_WITH_ADDRESSEE, addressee).await?;
        if let Ok(Negotiation::Done(versions)) =
            api_versions::parse(FIRST_WITH_ADDRESSEE, &response)
        {
            return Ok((versions, true));
        }
    }
    loop {
        let response = send(version, None).await?;
        match api_versions::parse(version, &response)? {
            Negotiation::Done(versions) => return Ok((versions, false)),
            Negotiation::TryVersion(older) => version = older,
        }
    }
}

fn connection_error(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Connection, cause.to_string())
}
