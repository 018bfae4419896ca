//! What the user says about TLS: whom to trust, which certificate to present, and what to check.

use std::fmt;
use std::sync::Arc;

use rustls::ClientConfig;

use super::source::TlsSource;
use super::suites::CipherList;

/// How the client secures its connections, with TLS 1.2 or 1.3. Each broker's certificate must
/// name the host that the broker advertises. See [`ClientBuilder::tls`](crate::ClientBuilder::tls).
///
/// Files are read when the client is built, and again for each new connection, so renewed
/// certificates are picked up. If they cannot be used at that moment, the last sound ones are.
///
/// ```
/// use ottla::{Tls, TlsSource};
///
/// let public = Tls::new();
/// let mutual = Tls::new()
///     .trust(TlsSource::file("ca.pem"))
///     .identity(TlsSource::file("client.p12").password("secret"));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Tls {
    pub(super) trust: Vec<TlsSource>,
    pub(super) revoked: Vec<TlsSource>,
    pub(super) identity: Vec<TlsSource>,
    pub(super) checks: Checks,
    pub(crate) only: Option<Version>,
    pub(crate) cipher_suites: Option<CipherList>,
    /// The key exchanges that may be used, as `ssl.curves.list` has them.
    pub(crate) curves: Option<String>,
    pub(super) ready_made: Option<Arc<ClientConfig>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Checks {
    None,
    ChainOnly,
    #[default]
    All,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Version {
    Tls12,
    Tls13,
}

impl Tls {
    /// Trusts the system's roots, or where there are none, a bundled copy of Mozilla's.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses a configuration of the application's own as it is, and with it any provider. It needs
    /// the cargo feature `rustls-0_23`, and cannot be combined with the other methods.
    #[cfg(feature = "rustls-0_23")]
    pub fn from_rustls(config: impl Into<Arc<ClientConfig>>) -> Self {
        Self { ready_made: Some(config.into()), ..Self::default() }
    }

    /// Trusts every certificate in `source`, and no longer the system's. Calls add up.
    pub fn trust(mut self, source: TlsSource) -> Self {
        self.trust.push(source);
        self
    }

    /// Refuses a broker whose certificate, or whose issuer's, is on one of these lists (CRLs).
    /// Calls add up. The issuer of a broker's certificate must then have a list, and no list that
    /// is consulted may be past its next update.
    #[doc(alias = "crl")]
    pub fn revocation_list(mut self, source: TlsSource) -> Self {
        self.revoked.push(source);
        self
    }

    /// The client's own key and certificate chain, for mutual TLS. If they are in two places,
    /// call this for each. The key may be RSA, ECDSA on P-256, P-384 or P-521, or Ed25519. Of
    /// several, a broker is shown one from an authority that it asks for.
    pub fn identity(mut self, source: TlsSource) -> Self {
        self.identity.push(source);
        self
    }

    /// Refuses TLS 1.2.
    pub fn require_tls13(self) -> Self {
        Self { only: Some(Version::Tls13), ..self }
    }

    /// **Lets anyone with a certificate from a trusted authority pose as a broker**, whatever
    /// name it was issued for.
    pub fn danger_accept_any_host_name(self) -> Self {
        if self.checks == Checks::None { self } else { Self { checks: Checks::ChainOnly, ..self } }
    }

    /// **Lets anyone on the network pose as a broker**, and read passwords and records.
    pub fn danger_accept_any_certificate(self) -> Self {
        Self { checks: Checks::None, ..self }
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("trust", &self.trust)
            .field("revoked", &self.revoked)
            .field("identity", &self.identity)
            .field("checks", &self.checks)
            .finish_non_exhaustive()
    }
}
