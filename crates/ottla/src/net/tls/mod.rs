//! TLS through rustls, on a provider that needs no C compiler.

mod chain;
mod connector;
mod describe;
mod directory_names;
mod encrypted_key;
mod explain;
mod identity;
#[cfg(feature = "keystores")]
mod jks;
#[cfg(feature = "oidc")]
pub(crate) mod jws;
mod material;
#[cfg(feature = "rare-signatures")]
mod p521;
mod pem;
mod probe;
mod provider;
mod pss;
mod restate;
mod revocation;
mod settings;
mod source;
mod suites;
mod trust;
mod verifier;
mod x509;

pub(super) use connector::Connector;
pub(super) use explain::explain;
pub use settings::Tls;
pub(crate) use settings::Version;
pub use source::TlsSource;
pub(crate) use suites::CipherList;

/// The parsers that are ottla's own, and the restating of certificates. A PEM key is not decrypted, since its file sets the cost.
#[cfg(feature = "fuzzing")]
pub(crate) fn fuzz(data: &[u8]) -> bool {
    let unlock = material::Unlock { store: None, key: None, wants_keys: true };
    let is_pem = pem::is_pem(data) && pem::read(data, unlock).is_ok();
    let role = restate::Role::Leaf { is_name_checked: true };
    let certificate = restate::Certificate::restate(data, role);
    if let Ok(own) = &certificate {
        own.directory_constraints.allow(&own.fields);
    }
    let is_read = is_pem | certificate.is_ok() | revocation::RevocationList::parse(data).is_ok();
    cfg_select! {
        feature = "keystores" => is_read | jks::read(data, material::Unlock { key: Some("p"), ..unlock }).is_ok(),
        _ => is_read,
    }
}
