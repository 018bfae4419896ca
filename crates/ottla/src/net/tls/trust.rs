//! Whom the client trusts, and which certificates have been revoked.

use std::cmp::Reverse;

use bytes::Bytes;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;

use super::revocation::RevocationList;
use super::source::TlsSource;
use super::x509::Fields;
use crate::error::Result;
use crate::types::Arrange;

#[derive(Debug)]
pub(super) struct Trust {
    /// Those that may issue certificates.
    pub(super) roots: RootCertStore,
    /// All that the application has named, or else those of the system's that are no authorities.
    pub(super) named: Vec<CertificateDer<'static>>,
    /// The newest first, since webpki consults only the first list of an issuer.
    pub(super) revocation_lists: Vec<RevocationList>,
}

impl Trust {
    /// Each source comes with its content.
    pub(super) fn new(
        trusted: &[(&TlsSource, &Bytes)],
        revoked: &[(&TlsSource, &Bytes)],
    ) -> Result<Self> {
        let mut named = Vec::new();
        for (source, content) in trusted {
            let mut certificates = source.parse(content, false)?.certificates;
            certificates.retain(|certificate| Fields::of(certificate).is_ok());
            if certificates.is_empty() {
                return Err(source.unusable("it holds no certificate that servers may use"));
            }
            named.extend(certificates);
        }
        // webpki takes every root for an authority. A broker whose own certificate is trusted
        // must not be able to vouch for other hosts.
        let is_authority = |certificate: &CertificateDer<'_>| {
            Fields::of(certificate).is_ok_and(|own| own.is_authority())
        };
        let mut roots = RootCertStore::empty();
        if trusted.is_empty() {
            let system = rustls_native_certs::load_native_certs().certs;
            let (authorities, others): (Vec<_>, _) = system.into_iter().partition(is_authority);
            named = others;
            if roots.add_parsable_certificates(authorities).0 == 0 && named.is_empty() {
                roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
            }
        } else {
            roots.add_parsable_certificates(named.iter().filter(|own| is_authority(own)).cloned());
        }

        let mut revocation_lists = Vec::new();
        for (source, content) in revoked {
            for der in source.revocation_lists(content)? {
                let list = RevocationList::parse(&der).map_err(|why| source.unusable(why))?;
                revocation_lists.push(list);
            }
        }
        // Of two that were issued in one second, the one that was added later comes first.
        revocation_lists.reverse();
        revocation_lists.arrange_by_key(|list| Reverse(list.issued));
        Ok(Self { roots, named, revocation_lists })
    }

    /// Whether a broker may present this certificate with no issuer to vouch for it, as in Java. With
    /// revocation lists, one that has an issuer must lead to it, or else it could not be revoked.
    pub(super) fn pins(&self, leaf: &CertificateDer<'_>) -> bool {
        self.named.contains(leaf)
            && (self.revocation_lists.is_empty()
                || Fields::of(leaf).is_ok_and(|own| own.is_self_issued()))
    }

    /// With revocation lists, the trusted certificates whose issuers are trusted too. Those count as
    /// intermediates, since a path ends at the first root, and a root is never looked up in a list.
    pub(super) fn revocable(&self) -> Vec<(&CertificateDer<'static>, Fields)> {
        if self.revocation_lists.is_empty() {
            return Vec::new();
        }
        let has_trusted_issuer = |own: &Fields| {
            !own.is_self_issued()
                && self.roots.roots.iter().any(|root| *root.subject == *own.issuer.value())
        };
        let named = self.named.iter().filter_map(|der| Some((der, Fields::of(der).ok()?)));
        named.filter(|(_, own)| own.is_authority() && has_trusted_issuer(own)).collect()
    }
}
