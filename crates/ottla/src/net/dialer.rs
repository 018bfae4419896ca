//! Where name lookups and sockets come from.

use std::future::Future;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// What a [`Dialer`]'s methods return.
pub type DialFuture<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send + 'a>>;

/// A stream of bytes to a broker. Every tokio stream is one.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

/// The seed or advertised broker address that the client wants to reach.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct DialTarget<'a> {
    /// Its host name or IP address.
    pub host: &'a str,
    /// Its port.
    pub port: u16,
}

impl<'a> DialTarget<'a> {
    /// A target, for a dialer that passes another on to the one that it wraps.
    pub fn new(host: &'a str, port: u16) -> Self {
        Self { host, port }
    }
}

/// Resolves names and opens sockets. Supply your own for a tunnel, a proxy or a test.
///
/// Both methods run under the connect timeout, and their futures may be dropped at any point. An
/// error counts as a failed connection, and is retried.
pub trait Dialer: Send + Sync + 'static {
    /// Every address of `target`. It is called for each new connection. A dialer that does not
    /// connect by address can return one placeholder.
    fn resolve<'a>(&'a self, target: DialTarget<'a>) -> DialFuture<'a, Vec<SocketAddr>>;

    /// Opens a stream to `target`, at one of the addresses that `resolve` gave.
    fn connect<'a>(
        &'a self,
        target: DialTarget<'a>,
        address: SocketAddr,
    ) -> DialFuture<'a, Box<dyn Socket>>;
}

/// The default [`Dialer`]: the system's resolver, and TCP without Nagle's delay.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct TcpDialer;

impl TcpDialer {
    /// The dialer, for another to delegate to.
    pub const fn new() -> Self {
        Self
    }
}

impl Dialer for TcpDialer {
    fn resolve<'a>(&'a self, target: DialTarget<'a>) -> DialFuture<'a, Vec<SocketAddr>> {
        Box::pin(
            async move { Ok(tokio::net::lookup_host((target.host, target.port)).await?.collect()) },
        )
    }

    fn connect<'a>(
        &'a self,
        _: DialTarget<'a>,
        address: SocketAddr,
    ) -> DialFuture<'a, Box<dyn Socket>> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Socket>)
        })
    }
}
