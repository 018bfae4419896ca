//! Validating a broker's chain once it has been restated, with its revocation lists.
//!
//! Invariant: no two certificates of a chain have the same restated content. So the certificate
//! whose signature is checked is the one whose directory constraints are, and a forged twin without
//! them cannot borrow its signature.

use der::{Any, Tag};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
    TrustAnchor, UnixTime,
};
use webpki::{
    EndEntityCert, Error, ExpirationPolicy, KeyUsage, RevocationCheckDepth,
    RevocationOptionsBuilder, UnknownStatusPolicy, VerifiedPath,
};

use super::directory_names::DirectoryConstraints;
use super::restate::{Certificate, Restated, Role};
use super::trust::Trust;
use super::x509::{Fields, authority_key_id};
use crate::types::Arrange;

pub(super) struct Chain<'a> {
    trust: &'a Trust,
    /// The leaf, and then the intermediates that can be read.
    certificates: Vec<Certificate>,
    /// The roots that any of them names as its issuer.
    anchors: Vec<TrustAnchor<'static>>,
    /// For each of `anchors`, what has been taken out of it.
    anchor_constraints: Vec<DirectoryConstraints>,
}

impl<'a> Chain<'a> {
    pub(super) fn new(
        leaf: Certificate,
        intermediates: &[CertificateDer<'_>],
        trust: &'a Trust,
    ) -> Self {
        let mut certificates = vec![leaf];
        let revocable = trust.revocable();
        for der in intermediates.iter().chain(revocable.iter().map(|(der, _)| *der)) {
            if let Ok(new) = Certificate::restate(der, Role::Intermediate)
                && certificates.iter().all(|old| old.restated.tbs != new.restated.tbs)
            {
                certificates.push(new);
            }
        }
        let roots = trust.roots.roots.iter().filter(|root| {
            let is_root_of = |own: &Fields| {
                *root.subject == *own.subject.value()
                    && *root.subject_public_key_info == *own.public_key.value()
            };
            certificates.iter().any(|own| *own.fields.issuer.value() == *root.subject)
                && !revocable.iter().any(|(_, own)| is_root_of(own))
        });
        let (anchors, anchor_constraints) =
            roots.filter_map(|root| restate_anchor(root.clone()).ok()).unzip();
        Self { trust, certificates, anchors, anchor_constraints }
    }

    /// It has no issuers, so at best [`verify`](Self::verify) gives `UnknownIssuer`, once all that
    /// the leaf says of itself has been checked.
    pub(super) fn alone(leaf: Certificate, trust: &'a Trust) -> Self {
        Self {
            trust,
            certificates: vec![leaf],
            anchors: Vec::new(),
            anchor_constraints: Vec::new(),
        }
    }

    pub(super) fn leaf(&self) -> &Certificate {
        &self.certificates[0]
    }

    /// If not, webpki has already seen all that it would see.
    pub(super) fn is_changed(&self) -> bool {
        self.certificates.iter().any(|certificate| certificate.is_changed)
            || self.anchor_constraints.iter().any(|constraints| !constraints.is_empty())
    }

    /// Makes every check but that of the host name.
    pub(super) fn verify(
        &self,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
        now: UnixTime,
    ) -> Result<(), Error> {
        let lists = &self.trust.revocation_lists;
        let restated = self.certificates.iter().map(|certificate| &certificate.restated);
        let restated = Vec::from_iter(restated.chain(lists.iter().map(|list| &list.restated)));
        let algorithms = algorithms.iter().map(|&inner| AsSigned { inner, restated: &restated });
        let algorithms = Vec::from_iter(algorithms);
        let algorithms = Vec::from_iter(algorithms.iter().map(|algorithm| algorithm as _));

        let ders = self.certificates.iter().map(|own| CertificateDer::from(&own.restated.der[..]));
        let ders = Vec::from_iter(ders);
        let leaf = EndEntityCert::try_from(&ders[0])?;
        let verify = |revocation| {
            let check = |path: &VerifiedPath<'_>| self.check_authorities(path);
            let usage = KeyUsage::server_auth();
            let (anchors, intermediates) = (&self.anchors, &ders[1..]);
            leaf.verify_for_usage(
                &algorithms,
                anchors,
                intermediates,
                now,
                usage,
                revocation,
                Some(&check),
            )
            .map(drop)
        };

        // An authority that has a new key has a list for each, and webpki takes the first of its name.
        let key_ids = self
            .certificates
            .iter()
            .filter_map(|own| authority_key_id(own.fields.extensions.as_deref()));
        let key_ids = Vec::from_iter(key_ids);
        let mut lists = Vec::from_iter(lists);
        if !key_ids.is_empty() {
            lists.arrange_by_key(|list| {
                list.authority_key_id.as_ref().is_some_and(|id| !key_ids.contains(id))
            });
        }
        let lists = Vec::from_iter(lists.iter().map(|list| &list.parsed));
        let Ok(options) = RevocationOptionsBuilder::new(&lists) else { return verify(None) };
        let options = options.with_expiration_policy(ExpirationPolicy::Enforce);
        // As in librdkafka, there must be a list for the leaf, and need be none for an intermediate.
        verify(Some(options.with_depth(RevocationCheckDepth::EndEntity).build()))?;
        verify(Some(options.with_status_policy(UnknownStatusPolicy::Allow).build()))
    }

    /// What webpki leaves out: the key usage of each authority, and its constraints on directory names.
    fn check_authorities(&self, path: &VerifiedPath<'_>) -> Result<(), Error> {
        let mut below = vec![&self.leaf().fields];
        let allow = |constraints: &DirectoryConstraints, below: &[_]| {
            let is_allowed = below.iter().all(|&certificate| constraints.allow(certificate));
            is_allowed.then_some(()).ok_or(Error::NameConstraintViolation)
        };
        for shown in path.intermediate_certificates() {
            let der = shown.der();
            let authority = self.certificates.iter().find(|own| own.restated.der == *der);
            let authority = authority.ok_or(Error::UnknownIssuer)?;
            if !authority.fields.is_authority() {
                return Err(Error::EndEntityUsedAsCa);
            }
            allow(&authority.directory_constraints, &below)?;
            below.push(&authority.fields);
        }
        let anchor = self.anchors.iter().position(|own| std::ptr::eq(own, path.anchor()));
        allow(&self.anchor_constraints[anchor.ok_or(Error::UnknownIssuer)?], &below)
    }
}

fn restate_anchor(
    mut anchor: TrustAnchor<'static>,
) -> der::Result<(TrustAnchor<'static>, DirectoryConstraints)> {
    // An anchor holds the content of the extension's sequence, without its tag.
    let Some(content) = anchor.name_constraints.take() else {
        return Ok((anchor, DirectoryConstraints::default()));
    };
    let constraints = Any::new(Tag::Sequence, &*content)?.decode_as()?;
    let (taken, rest) = DirectoryConstraints::split(constraints);
    if let Some(rest) = rest {
        anchor.name_constraints = Some(Any::encode_from(&rest)?.value().to_vec().into());
    }
    Ok((anchor, taken))
}

/// Checks a signature against what was signed, when webpki asks about what it was shown.
#[derive(Debug)]
struct AsSigned<'a> {
    inner: &'a dyn SignatureVerificationAlgorithm,
    restated: &'a [&'a Restated],
}

impl SignatureVerificationAlgorithm for AsSigned<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        shown: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let restated = self.restated.iter().find(|restated| restated.tbs == shown);
        restated.ok_or(InvalidSignature)?.verify(self.inner, public_key, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.signature_alg_id()
    }
}
