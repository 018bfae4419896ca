//! From the TLS settings to a `Tls`, for brokers or for a token endpoint.

use std::mem::discriminant;

use super::values::TlsVersions;
#[cfg(feature = "tls")]
use crate::error::{Error, Result};
#[cfg(feature = "tls")]
use crate::net::tls::{CipherList, Tls, TlsSource, Version};

/// A key or certificates: a path, or the PEM text itself.
#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub(super) enum TlsInput {
    File(String),
    Text(String),
}

impl TlsInput {
    /// An empty value, as a template leaves one, unsets only the setting that it is given for.
    /// `probe` is librdkafka's word for the system's roots.
    pub(super) fn store_in(self, slot: &mut Option<Self>) {
        let (Self::File(value) | Self::Text(value)) = &self;
        let is_unset = value.is_empty() || value == "probe";
        if !is_unset {
            *slot = Some(self);
        } else if let Some(old) = slot
            && discriminant(old) == discriminant(&self)
        {
            *slot = None;
        }
    }
}

#[derive(Clone, Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct TlsDraft {
    pub(super) trust: Option<TlsInput>,
    pub(super) trust_password: Option<String>,
    pub(super) revocation_lists: Option<String>,
    pub(super) store: Option<TlsInput>,
    pub(super) store_password: Option<String>,
    pub(super) certificate: Option<TlsInput>,
    pub(super) key: Option<TlsInput>,
    pub(super) key_password: Option<String>,
    pub(super) any_certificate: bool,
    pub(super) any_host_name: bool,
    pub(super) versions: TlsVersions,
    pub(super) cipher_suites: Option<String>,
    pub(super) curves: Option<String>,
}

#[cfg(feature = "tls")]
impl TlsInput {
    pub(super) fn source(self, password: Option<&String>) -> TlsSource {
        let source = match self {
            Self::File(path) => TlsSource::file(path),
            Self::Text(text) => TlsSource::bytes(text),
        };
        match password {
            Some(password) => source.password(password),
            None => source,
        }
    }
}

#[cfg(feature = "tls")]
impl TlsDraft {
    pub(super) fn build(self) -> Result<Tls> {
        let mut tls = Tls::new();
        if let Some(trust) = self.trust {
            tls = tls.trust(trust.source(self.trust_password.as_ref()));
        }
        if let Some(path) = self.revocation_lists {
            tls = tls.revocation_list(TlsSource::file(path));
        }
        for input in [self.store, self.certificate, self.key].into_iter().flatten() {
            let mut source = input.source(self.store_password.as_ref());
            if let Some(password) = &self.key_password {
                source = source.key_password(password);
            }
            tls = tls.identity(source);
        }
        tls.only = match (self.versions.tls_1_2, self.versions.tls_1_3) {
            (true, true) => None,
            (true, false) => Some(Version::Tls12),
            (false, true) => Some(Version::Tls13),
            (false, false) => {
                return Err(Error::invalid("ssl.enabled.protocols must have TLSv1.2 or TLSv1.3"));
            }
        };
        // Java has only IANA's names, with commas between them.
        tls.cipher_suites = self.cipher_suites.map(|list| {
            let is_javas =
                !list.contains(':') && (list.starts_with("TLS_") || list.starts_with("SSL_"));
            if is_javas { CipherList::Java(list) } else { CipherList::OpenSsl(list) }
        });
        tls.curves = self.curves;
        if self.any_certificate {
            tls = tls.danger_accept_any_certificate();
        } else if self.any_host_name {
            tls = tls.danger_accept_any_host_name();
        }
        Ok(tls)
    }
}
