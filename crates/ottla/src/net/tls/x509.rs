//! The outline of a certificate (RFC 5280), of any version.
//!
//! Fields stay encoded until they are needed, so an oddity in one that nothing reads, such as an
//! overlong serial number, is no reason to refuse a certificate.

use der::asn1::{BitString, OctetString};
use der::oid::db::rfc5280::ID_CE_BASIC_CONSTRAINTS;
use der::oid::{AssociatedOid, ObjectIdentifier};
use der::{Any, Decode, DecodeOwned, Encode, Sequence};
use rustls::pki_types::{ServerName, UnixTime};
use x509_cert::ext::pkix::name::DirectoryString;
use x509_cert::ext::pkix::{AuthorityKeyIdentifier, KeyUsage};
use x509_cert::name::Name;
use x509_cert::time::Validity;

/// The version field counts from zero.
pub(super) const VERSION_3: u8 = 2;

/// The envelope of a certificate or a revocation list.
#[derive(Debug, Clone, Sequence)]
pub(super) struct Signed {
    /// The part that the signature covers: "to be signed".
    pub(super) tbs: Any,
    pub(super) algorithm: Any,
    pub(super) signature: Any,
}

/// `TBSCertificate`.
#[derive(Debug, Clone, PartialEq, Sequence)]
pub(super) struct Fields {
    #[asn1(context_specific = "0", optional = "true")]
    pub(super) version: Option<u8>,
    serial_number: Any,
    pub(super) algorithm: Any,
    pub(super) issuer: Any,
    validity: Any,
    pub(super) subject: Any,
    pub(super) public_key: Any,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", optional = "true")]
    issuer_unique_id: Option<BitString>,
    #[asn1(context_specific = "2", tag_mode = "IMPLICIT", optional = "true")]
    subject_unique_id: Option<BitString>,
    #[asn1(context_specific = "3", optional = "true")]
    pub(super) extensions: Option<Vec<Extension>>,
}

/// Its identifier stays encoded, since one that is made from a UUID is too large for `der`.
#[derive(Debug, Clone, PartialEq, Sequence)]
pub(super) struct Extension {
    id: Any,
    #[asn1(default = "Default::default")]
    pub(super) critical: bool,
    value: OctetString,
}

impl Extension {
    pub(super) fn new(id: ObjectIdentifier, value: &impl Encode) -> der::Result<Self> {
        let value = OctetString::new(value.to_der()?)?;
        Ok(Self { id: Any::encode_from(&id)?, critical: false, value })
    }

    pub(super) fn is(&self, id: ObjectIdentifier) -> bool {
        self.id.value() == id.as_bytes()
    }
}

fn decode_extension<T>(extensions: Option<&[Extension]>) -> der::Result<Option<T>>
where
    T: AssociatedOid + DecodeOwned<Error = der::Error>,
{
    let found = extensions.into_iter().flatten().find(|extension| extension.is(T::OID));
    found.map(|extension| T::from_der(extension.value.as_bytes())).transpose()
}

/// Which of its issuer's keys has signed a certificate or a revocation list, if that says so.
pub(super) fn authority_key_id(extensions: Option<&[Extension]>) -> Option<OctetString> {
    decode_extension::<AuthorityKeyIdentifier>(extensions).ok()??.key_identifier
}

#[derive(Sequence)]
pub(super) struct BasicConstraints {
    #[asn1(default = "Default::default")]
    pub(super) ca: bool,
    path_len: Option<u64>,
}

impl AssociatedOid for BasicConstraints {
    const OID: ObjectIdentifier = ID_CE_BASIC_CONSTRAINTS;
}

impl Fields {
    /// The fields of a whole certificate.
    pub(super) fn of(certificate: &[u8]) -> der::Result<Self> {
        Signed::from_der(certificate)?.tbs.decode_as()
    }

    /// Leaves nothing optional, and marks it as version 3.
    pub(super) fn strip(&mut self) {
        self.version = Some(VERSION_3);
        self.issuer_unique_id = None;
        self.subject_unique_id = None;
        self.extensions = None;
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.version.unwrap_or(0) == 0 && self.extensions.is_none()
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.issuer == self.subject
    }

    pub(super) fn has_key(&self, public_key: &[u8]) -> bool {
        self.public_key.to_der().is_ok_and(|own| own == public_key)
    }

    pub(super) fn validity(&self) -> Option<Validity> {
        self.validity.decode_as().ok()
    }

    pub(super) fn is_current(&self, now: UnixTime) -> bool {
        self.validity().is_some_and(|validity| {
            let from = validity.not_before.to_unix_duration().as_secs();
            let until = validity.not_after.to_unix_duration().as_secs();
            (from..=until).contains(&now.as_secs())
        })
    }

    pub(super) fn extension<T>(&self) -> der::Result<Option<T>>
    where
        T: AssociatedOid + DecodeOwned<Error = der::Error>,
    {
        decode_extension(self.extensions.as_deref())
    }

    /// Whether this certificate's key may sign other certificates. One that does not say so may
    /// only if it is a root from before extensions existed, or has that key usage, as in OpenSSL.
    pub(super) fn is_authority(&self) -> bool {
        let (Ok(constraints), Ok(usage)) =
            (self.extension::<BasicConstraints>(), self.extension::<KeyUsage>())
        else {
            return false;
        };
        match (constraints, usage) {
            (Some(constraints), None) => constraints.ca,
            (Some(constraints), Some(usage)) => constraints.ca && usage.key_cert_sign(),
            (None, Some(usage)) => usage.key_cert_sign(),
            (None, None) => self.is_version_1() && self.is_self_issued(),
        }
    }

    /// The subject's most specific common name, which is the one that Java reads, if it has the
    /// form of a host name or of a wildcard for one.
    pub(super) fn host_in_common_name(&self) -> Option<String> {
        let subject: Name = self.subject.decode_as().ok()?;
        let names = subject.iter().filter(|part| part.oid == der::oid::db::rfc4519::COMMON_NAME);
        let name = String::from(DirectoryString::try_from(&names.last()?.value).ok()?);
        let host = name.strip_prefix("*.").unwrap_or(&name);
        matches!(ServerName::try_from(host), Ok(ServerName::DnsName(_))).then_some(name)
    }
}
