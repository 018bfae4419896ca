//! Telling a refusal from an accident, and saying what to do about it.

use rustls::AlertDescription as Alert;
use rustls::{CertificateError, Error as Tls};

use crate::error::{Error, ErrorKind};

/// `None` if the error does not come from TLS.
pub(in crate::net) fn explain(error: &std::io::Error) -> Option<Error> {
    let error: &Tls = error.get_ref()?.downcast_ref()?;
    let advice = match error {
        _ if is_called(error, "UnsupportedCertVersion") => {
            "the broker's certificate is X.509 v1, which rustls does not read; issue it again with a subjectAltName"
        }
        _ if is_called(error, "CaUsedAsEndEntity") => {
            "the broker's certificate is self-signed and not trusted; add it to the trusted ones"
        }
        Tls::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => {
            "the broker's certificate is from an authority that is not trusted; name its CA certificate"
        }
        Tls::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "the broker's certificate does not have this host among its subject alternative names",
        Tls::InvalidCertificate(_) => "the broker's certificate is not valid",
        Tls::AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateRevoked
            | Alert::CertificateExpired
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::AccessDenied,
        ) => "the broker needs a client certificate that it trusts",
        Tls::AlertReceived(
            Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity,
        )
        | Tls::PeerIncompatible(_) => {
            "the broker and the client have no TLS version, cipher or certificate in common"
        }
        _ => return Some(Error::new(ErrorKind::Connection, format!("TLS failed: {error}"))),
    };
    Some(Error::new(ErrorKind::Authentication, format!("{advice} ({error})")))
}

/// rustls passes some of webpki's errors on without a variant of its own.
pub(super) fn is_called(error: &Tls, name: &str) -> bool {
    matches!(error, Tls::InvalidCertificate(CertificateError::Other(inner)) if format!("{inner:?}").contains(name))
}
