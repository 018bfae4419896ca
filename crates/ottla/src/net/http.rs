//! One HTTP request at a time, for the services that hand out tokens. Each has a connection of its
//! own, since the next is minutes away. The caller sets the deadline.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Full, Limited};
use hyper::client::conn::http1::handshake;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Response, StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::dialer::Socket;
use super::race::{all_failed, race};
use super::tls::{Connector, Tls};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::runtime::blocking;

const LONGEST_RESPONSE: usize = 1 << 20;
/// How long a proxy from the environment is tried alone.
const PROXY_HEAD_START: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub(crate) enum Proxy {
    /// That of `HTTPS_PROXY` or `ALL_PROXY`, for `https` URLs outside `NO_PROXY`. Those variables are
    /// set for a whole machine, and a proxy to the internet may not reach a service next door. So if
    /// it fails, a direct connection is tried too.
    #[default]
    FromEnv,
    /// This one for every URL, and no other way.
    Given(Arc<Intercept>),
    None,
}

impl Proxy {
    /// `None` unless it is an HTTP proxy's URL, which may have a user and a password in it.
    pub(crate) fn parse(url: &str) -> Option<Self> {
        // The rest of such a password would be taken for the proxy's address.
        if url.matches('@').count() > 1 {
            return None;
        }
        let any_target = Uri::from_static("https://example.com");
        let proxy = Matcher::builder().all(url).build().intercept(&any_target)?;
        is_http(proxy.uri()).then(|| Self::Given(Arc::new(proxy)))
    }
}

#[derive(Clone, Default)]
pub(crate) struct HttpClient {
    tls: Tls,
    proxy: Proxy,
    connector: Arc<OnceCell<Connector>>,
}

impl HttpClient {
    pub(crate) fn new(tls: Tls, proxy: Proxy) -> Self {
        Self { tls, proxy, connector: Arc::default() }
    }

    pub(super) fn with_tls(self, tls: Tls) -> Self {
        Self::new(tls, self.proxy)
    }

    /// The request has a whole URL. A redirect is not followed.
    pub(super) async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let socket = self.open(request.uri()).await?;
        exchange(socket, request).await.map_err(|error| failure("the request failed", error))
    }

    async fn open(&self, url: &Uri) -> Result<Box<dyn Socket>> {
        let routes = match &self.proxy {
            Proxy::Given(proxy) => vec![Some(Intercept::clone(proxy))],
            Proxy::FromEnv
                if is_secure(url)
                    && let Some(proxy) = Matcher::from_env().intercept(url) =>
            {
                vec![Some(proxy), None]
            }
            Proxy::FromEnv | Proxy::None => vec![None],
        };
        let attempts = routes
            .into_iter()
            .map(|proxy| (|| tokio::time::sleep(PROXY_HEAD_START), self.open_by(proxy, url)));
        race(attempts.collect()).await.map_err(|failures| all_failed("cannot connect", failures))
    }

    async fn open_by(&self, proxy: Option<Intercept>, url: &Uri) -> Result<Box<dyn Socket>> {
        let Some(proxy) = proxy else { return self.secure(connect(url).await?, url).await };
        let through_proxy = async {
            if !is_http(proxy.uri()) {
                return Err(Error::new(ErrorKind::Connection, "it is not an HTTP proxy"));
            }
            let socket = self.secure(connect(proxy.uri()).await?, proxy.uri()).await?;
            let tunnel = tunnel(socket, &proxy, url).await;
            self.secure(tunnel.map_err(|error| failure("there is no tunnel", error))?, url).await
        };
        let name = place(proxy.uri());
        through_proxy.await.map_err(|error| error.context(format_args!("by the proxy {name}")))
    }

    /// Adds TLS if the URL calls for it.
    async fn secure(&self, socket: Box<dyn Socket>, url: &Uri) -> Result<Box<dyn Socket>> {
        if !is_secure(url) {
            return Ok(socket);
        }
        let tls = self.tls.clone();
        let load = async || {
            let loaded = blocking(move || Ok(Connector::new(tls))).await;
            loaded.map_err(|error| failure("cannot set up TLS", error.into()))?
        };
        let connector = self.connector.get_or_try_init(load).await?;
        connector.connect(host(url), socket, std::future::ready(None), None).await
    }
}

/// `what` names the URL in the error, which does not show it.
pub(super) fn parse_url(what: &str, text: &str) -> Result<Uri> {
    let has_no_user = |url: &Uri| url.authority().is_some_and(|at| !at.as_str().contains('@'));
    let url = text.parse().ok().filter(is_http).filter(has_no_user);
    url.ok_or_else(|| {
        Error::invalid(format!("{what} must be an https or http URL with no user in it"))
    })
}

/// A URL without its user and its query, which may hold secrets.
pub(super) fn place(url: &Uri) -> String {
    let authority = url.authority().and_then(|at| at.as_str().rsplit('@').next()).unwrap_or("");
    format!("{authority}{}", url.path().trim_end_matches('/'))
}

/// A service that is in trouble is tried again, but one that refuses is believed.
pub(super) fn kind_of(status: StatusCode) -> ErrorKind {
    let is_retriable = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    if is_retriable { ErrorKind::Connection } else { ErrorKind::Authentication }
}

async fn connect(url: &Uri) -> Result<Box<dyn Socket>> {
    match TcpStream::connect((host(url), port(url))).await {
        Ok(socket) => Ok(Box::new(socket)),
        Err(error) => Err(failure("the connection failed", error.into())),
    }
}

/// Has the proxy pass bytes to and from the URL's host (RFC 9110, section 9.3.6).
async fn tunnel(
    socket: Box<dyn Socket>,
    proxy: &Intercept,
    url: &Uri,
) -> Result<Box<dyn Socket>, BoxError> {
    let target = format!("{}:{}", url.host().unwrap_or_default(), port(url));
    let mut request = Request::connect(&target).header(HOST, &target);
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let (mut sender, connection) = handshake(TokioIo::new(socket)).await?;
    let upgrade = async {
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()).into());
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)) as Box<dyn Socket>)
    };
    beside(connection.with_upgrades(), upgrade).await
}

async fn exchange(
    socket: Box<dyn Socket>,
    mut request: Request<Bytes>,
) -> Result<Response<Bytes>, BoxError> {
    let url = std::mem::take(request.uri_mut());
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("{}{query}", url.path()).parse()?;
    request.headers_mut().insert(HOST, url.authority().map_or("", |at| at.as_str()).parse()?);
    let (mut sender, connection) = handshake(TokioIo::new(socket)).await?;
    let response = async {
        let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, LONGEST_RESPONSE).collect().await?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    beside(connection, response).await
}

/// hyper's connection does the I/O for `work`, and its failure reaches that too.
async fn beside<T>(connection: impl Future, work: impl Future<Output = T>) -> T {
    let driving = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        outcome = work => outcome,
        never = driving => never,
    }
}

fn failure(what: &str, cause: BoxError) -> Error {
    Error::new(ErrorKind::Connection, what).caused_by(cause)
}

fn is_http(url: &Uri) -> bool {
    matches!(url.scheme_str(), Some("https" | "http"))
}

fn is_secure(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if is_secure(url) { 443 } else { 80 })
}
