//! Signatures for JSON Web Tokens (RFC 7518, section 3), with keys that are read as those for TLS are.

use der::Decode;
use der::asn1::UintRef;
use rustls::SignatureScheme;

use super::provider::{provider, signing_key};
use super::settings::Checks;
use super::source::TlsSource;
use crate::error::{Error, Result};

const P256_BYTES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Algorithm {
    Rs256,
    Es256,
}

impl Algorithm {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rs256 => "RS256",
            Self::Es256 => "ES256",
        }
    }
}

/// It reads the key anew, and so it blocks.
pub(in crate::net) fn sign(key: &TlsSource, algorithm: Algorithm, text: &[u8]) -> Result<Vec<u8>> {
    let unusable = |why: &str| Error::invalid(format!("cannot sign with {key:?}: {why}"));
    let content = key.read().map_err(|error| unusable(&error.to_string()))?;
    let material = key.parse_keys(&content).map_err(|why| unusable(&why))?;
    let der = material.keys.into_iter().next().ok_or_else(|| unusable("it has no private key"))?;
    let (scheme, needed) = match algorithm {
        Algorithm::Rs256 => (SignatureScheme::RSA_PKCS1_SHA256, "RS256 needs an RSA key"),
        Algorithm::Es256 => (SignatureScheme::ECDSA_NISTP256_SHA256, "ES256 needs a key on P-256"),
    };
    let key = signing_key(&*provider(Checks::All)?, der).map_err(unusable)?;
    let wrong_type = || unusable(&format!("{needed}; see sasl.oauthbearer.assertion.algorithm"));
    let signer = key.choose_scheme(&[scheme]).ok_or_else(wrong_type)?;
    let signature = signer.sign(text).map_err(|error| unusable(&error.to_string()))?;
    match algorithm {
        Algorithm::Rs256 => Ok(signature),
        Algorithm::Es256 => concatenated(&signature).map_err(|error| unusable(&error.to_string())),
    }
}

/// TLS has ECDSA's two numbers in DER. A token has them side by side, each at full width.
fn concatenated(signature: &[u8]) -> der::Result<Vec<u8>> {
    let mut both = Vec::new();
    for number in Vec::<UintRef<'_>>::from_der(signature)? {
        let digits = number.as_bytes();
        both.resize(both.len() + P256_BYTES.saturating_sub(digits.len()), 0);
        both.extend_from_slice(digits);
    }
    Ok(both)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_number_is_padded_and_a_sign_byte_is_dropped() {
        let der = [&[0x30, 38, 2, 1, 7, 2, 33, 0][..], &[0x80; 32]].concat();
        assert_eq!(concatenated(&der).unwrap(), [&[0; 31][..], &[7], &[0x80; 32]].concat());
    }
}
