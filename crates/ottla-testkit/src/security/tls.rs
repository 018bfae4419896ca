//! The brokers' side of TLS.

use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_cert::Certificate;
use x509_cert::der::Decode;

/// Each is PEM.
#[derive(Debug, Clone, Default)]
pub(crate) struct TlsFiles {
    pub(crate) chain_and_key: Option<(Vec<u8>, Vec<u8>)>,
    pub(crate) client_authorities: Option<Vec<u8>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Tls(Arc<ServerConfig>);

impl TlsFiles {
    pub(crate) fn load(&self) -> io::Result<Option<Tls>> {
        let Some((chain, key)) = &self.chain_and_key else {
            return match self.client_authorities {
                Some(_) => Err(invalid("client certificates", "they need `tls`")),
                None => Ok(None),
            };
        };
        let provider = Arc::new(rustls_graviola::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        let builder = match &self.client_authorities {
            Some(authorities) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(authorities)?);
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
                builder.with_client_cert_verifier(
                    verifier.map_err(|error| invalid("the clients' authorities", error))?,
                )
            }
            None => builder.with_no_client_auth(),
        };
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|error| invalid("the key, which must be PEM with no password", error))?;
        let config = builder.with_single_cert(certificates(chain)?, key);
        Ok(Some(Tls(config.map_err(|error| invalid("the certificate and its key", error))?.into())))
    }
}

impl Tls {
    /// Also gives the subject of the client's certificate, which Kafka takes for its name.
    pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        self,
        socket: S,
    ) -> io::Result<(TlsStream<S>, Option<String>)> {
        let stream = TlsAcceptor::from(self.0).accept(socket).await?;
        let own = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let own =
            own.map(|der| Certificate::from_der(der)).transpose().map_err(io::Error::other)?;
        let subject = own.map(|own| own.tbs_certificate().subject().to_string());
        Ok((stream, subject))
    }
}

fn certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .map_err(|error| invalid("a certificate", error))
}

fn invalid(what: &str, why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("cannot use {what}: {why}"))
}
