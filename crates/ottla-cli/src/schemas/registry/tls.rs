//! Trust and identity for a registry over HTTPS. They are apart from those for the brokers.

use std::sync::Arc;

use ottla::Properties;
use rustls::crypto::CryptoProvider;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

/// The names in Confluent's clients for Python and for Java.
const TRUST: [&str; 2] =
    ["schema.registry.ssl.ca.location", "schema.registry.ssl.truststore.location"];
const CERTIFICATE: [&str; 2] =
    ["schema.registry.ssl.certificate.location", "schema.registry.ssl.keystore.location"];
const KEY: [&str; 2] =
    ["schema.registry.ssl.key.location", "schema.registry.ssl.keystore.location"];

struct PemFile {
    setting: &'static str,
    bytes: Vec<u8>,
}

pub(super) fn config(properties: &Properties) -> Result<TlsConfig, String> {
    let provider =
        provider().ok_or("this CPU lacks instructions that HTTPS to a registry needs")?;
    let roots = match PemFile::read(properties, TRUST)? {
        Some(file) => RootCerts::new_with_certs(&file.certificates()?),
        None => system_roots(),
    };
    let identity = match (PemFile::read(properties, CERTIFICATE)?, PemFile::read(properties, KEY)?)
    {
        (Some(chain), Some(key)) => {
            Some(ClientCert::new_with_certs(&chain.certificates()?, key.private_key()?))
        }
        (None, None) => None,
        _ => return Err(format!("{} and {} need each other", CERTIFICATE[0], KEY[0])),
    };
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(provider))
        .root_certs(roots)
        .client_cert(identity)
        .build())
}

/// Graviola builds for two architectures, and panics on their older CPUs.
fn provider() -> Option<CryptoProvider> {
    cfg_select! {
        any(target_arch = "x86_64", target_arch = "aarch64") => {
            graviola::util::is_cpu_supported().then(rustls_graviola::default_provider)
        }
        _ => None,
    }
}

/// Mozilla's stand in where the system has none, as in an empty container.
fn system_roots() -> RootCerts {
    let found = rustls_native_certs::load_native_certs().certs;
    let roots = Vec::from_iter(found.iter().map(|der| Certificate::from_der(der).to_owned()));
    if roots.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&roots) }
}

impl PemFile {
    /// Reads the file of the first of `settings` that is given.
    fn read(properties: &Properties, settings: [&'static str; 2]) -> Result<Option<Self>, String> {
        for setting in settings {
            if let Some(path) = properties.get(setting).filter(|path| !path.is_empty()) {
                let bytes = std::fs::read(path)
                    .map_err(|error| format!("cannot read {path}, the {setting}: {error}"))?;
                return Ok(Some(Self { setting, bytes }));
            }
        }
        Ok(None)
    }

    fn certificates(&self) -> Result<Vec<Certificate<'static>>, String> {
        let mut certificates = Vec::new();
        for item in parse_pem(&self.bytes).map_while(Result::ok) {
            if let PemItem::Certificate(certificate) = item {
                certificates.push(certificate);
            }
        }
        if certificates.is_empty() { Err(self.lacks("certificate")) } else { Ok(certificates) }
    }

    fn private_key(&self) -> Result<PrivateKey<'static>, String> {
        PrivateKey::from_pem(&self.bytes).map_err(|_| self.lacks("unencrypted private key"))
    }

    fn lacks(&self, what: &str) -> String {
        format!("the {} has no {what} in PEM, the only format read for a registry", self.setting)
    }
}
