//! The settings that every connection of a client is made with.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::dialer::{DialTarget, Dialer, TcpDialer};
use super::sasl::Sasl;
#[cfg(feature = "tls")]
use super::tls::Tls;
use crate::error::{Error, Result, check_duration, check_size};

/// Gives the host and port to dial in place of an advertised one.
pub(crate) type Rewrite = dyn Fn(DialTarget<'_>) -> Option<(String, u16)> + Send + Sync;

/// The IP addresses that may be dialled.
#[derive(Debug, Clone, Copy)]
pub(crate) enum AddressFamily {
    Any,
    V4,
    V6,
}

impl AddressFamily {
    pub(super) fn includes(self, address: &SocketAddr) -> bool {
        match self {
            Self::Any => true,
            Self::V4 => address.is_ipv4(),
            Self::V6 => address.is_ipv6(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct NetSettings {
    pub(crate) client_id: String,
    pub(crate) dialer: Arc<dyn Dialer>,
    pub(crate) rewrite: Option<Arc<Rewrite>>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Tls>,
    /// An error if the properties call for SASL, and left the credentials to the builder.
    pub(crate) sasl: Result<Option<Sasl>>,
    /// Whether the client talks to KRaft controllers, in place of brokers.
    pub(crate) dials_controllers: bool,
    pub(crate) address_family: AddressFamily,
    /// Whether a bootstrap server is known to TLS and SASL by the name that its IP address has in DNS.
    #[cfg(feature = "kerberos")]
    pub(crate) uses_canonical_names: bool,
    /// The first and the longest pause between attempts to connect, if not those of the retry policy.
    pub(crate) reconnect_backoff: Option<Duration>,
    pub(crate) max_reconnect_backoff: Option<Duration>,
    pub(crate) connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
    /// `None` unless the user has set it.
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) max_response_size: usize,
    pub(crate) max_decoded_size: usize,
}

impl Default for NetSettings {
    fn default() -> Self {
        Self {
            client_id: "ottla".to_owned(),
            dialer: Arc::new(TcpDialer::new()),
            rewrite: None,
            #[cfg(feature = "tls")]
            tls: None,
            sasl: Ok(None),
            dials_controllers: false,
            address_family: AddressFamily::Any,
            #[cfg(feature = "kerberos")]
            uses_canonical_names: false,
            reconnect_backoff: None,
            max_reconnect_backoff: None,
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(30),
            idle_timeout: None,
            max_response_size: 128 << 20,
            max_decoded_size: ottla_wire::guard::HEAP_CAP,
        }
    }
}

impl NetSettings {
    pub(crate) fn validate(&self) -> Result<()> {
        if self.client_id.len() > i16::MAX as usize {
            return Err(Error::invalid("the client id is longer than 32,767 bytes"));
        }
        check_size("the largest response (receive.message.max.bytes)", self.max_response_size)?;
        check_size("the largest decoded response (max.decoded.bytes)", self.max_decoded_size)?;
        check_duration(
            "the connect timeout (socket.connection.setup.timeout.ms)",
            self.connect_timeout,
        )?;
        check_duration("the request timeout (request.timeout.ms)", self.request_timeout)?;
        check_duration("the idle timeout (connections.max.idle.ms)", self.idle_timeout())
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        // Azure's load balancers drop a connection without a word after 240 s.
        self.idle_timeout.unwrap_or(Duration::from_secs(180))
    }

    /// Other clients ignore the `SSL://` in front of a bootstrap server. To do so would send in the
    /// clear what the user means to be encrypted.
    pub(crate) fn check_scheme(&self, server: &str) -> Result<()> {
        let scheme = server.split_once("://").unwrap_or_default().0.to_ascii_uppercase();
        let has_sasl = !matches!(self.sasl, Ok(None));
        if (scheme.ends_with("SSL") && !self.has_tls()) || (scheme.starts_with("SASL") && !has_sasl)
        {
            return Err(Error::invalid(format!(
                "the bootstrap server {server:?} needs security.protocol={scheme}"
            )));
        }
        Ok(())
    }

    fn has_tls(&self) -> bool {
        cfg_select! {
            feature = "tls" => self.tls.is_some(),
            _ => false,
        }
    }
}
