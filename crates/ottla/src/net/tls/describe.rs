//! A session and its certificates in words, for a diagnosis.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;
use x509_cert::time::Validity;

use super::x509::Fields;
use crate::net::dialer::Socket;
use crate::runtime::since_epoch;

/// The protocol and the cipher suite, and then a line for each certificate.
pub(super) fn describe_session(session: &ClientConnection) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(suite) = session.negotiated_cipher_suite() {
        let version = if suite.tls13().is_some() { "TLS 1.3" } else { "TLS 1.2" };
        lines.push(format!("{version}, {:?}", suite.suite()));
    }
    lines.extend(session.peer_certificates().into_iter().flatten().map(describe_certificate));
    lines
}

/// A line for each certificate that the peer presents. rustls keeps none from a handshake that has
/// failed, so this makes another, and breaks it off before the client has said who it is.
pub(super) async fn describe_presented_chain(
    mut config: ClientConfig,
    name: ServerName<'static>,
    socket: Box<dyn Socket>,
) -> Vec<String> {
    let reader = Arc::new(ChainReader {
        schemes: config.crypto_provider().signature_verification_algorithms.supported_schemes(),
        lines: Mutex::default(),
    });
    config.dangerous().set_certificate_verifier(reader.clone());
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    // The same form of stream as for any other handshake, so that it is compiled only once.
    let _refused = connector.connect(name, tokio::io::BufReader::new(socket)).await;
    std::mem::take(&mut reader.lines.lock())
}

/// Describes a chain, and accepts nothing.
#[derive(Debug)]
struct ChainReader {
    schemes: Vec<SignatureScheme>,
    lines: Mutex<Vec<String>>,
}

fn refusal<T>() -> Result<T, Error> {
    Err(rustls::CertificateError::ApplicationVerificationFailure.into())
}

impl ServerCertVerifier for ChainReader {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let mut lines = self.lines.lock();
        lines.push(describe_certificate(leaf));
        lines.extend(intermediates.iter().map(describe_certificate));
        refusal()
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        refusal()
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        refusal()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}

fn describe_certificate(certificate: &CertificateDer<'_>) -> String {
    let Ok(fields) = Fields::of(certificate) else {
        return "a certificate that cannot be read".to_owned();
    };
    let name = |encoded: &der::Any| match encoded.decode_as::<Name>() {
        Ok(name) => name.to_string(),
        Err(_) => "an unreadable name".to_owned(),
    };
    let mut line = format!("certificate {}", name(&fields.subject));
    let hosts = alternative_names(&fields);
    if !hosts.is_empty() {
        line += &format!(" for {}", hosts.join(", "));
    }
    line += &format!("; issued by {}", name(&fields.issuer));
    if let Some(validity) = fields.validity() {
        line += &format!("; {}", describe_validity(&validity, since_epoch()));
    }
    line
}

fn alternative_names(fields: &Fields) -> Vec<String> {
    let Ok(Some(SubjectAltName(names))) = fields.extension() else { return Vec::new() };
    let host = |name: &GeneralName| match name {
        GeneralName::DnsName(name) => Some(name.to_string()),
        GeneralName::IpAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
            let v6 = <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from);
            Some(v4.or(v6).ok()?.to_string())
        }
        _ => None,
    };
    names.iter().filter_map(host).collect()
}

fn describe_validity(validity: &Validity, now: Duration) -> String {
    const DAY: u64 = 86_400;
    let (from, until) = (validity.not_before, validity.not_after);
    match until.to_unix_duration().checked_sub(now) {
        _ if now < from.to_unix_duration() => format!("not valid before {from}"),
        None => format!("expired at {until}"),
        Some(left) if left.as_secs() < 2 * DAY => {
            format!("expires at {until}, in {} h", left.as_secs() / 3600)
        }
        Some(left) => format!("expires at {until}, in {} days", left.as_secs() / DAY),
    }
}
