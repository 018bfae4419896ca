//! Where certificates and keys come from, and telling their formats apart.

use std::fmt;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::material::{Material, Unlock};
use super::pem;
use super::x509::Fields;
use crate::error::{Error, Result};
use crate::types::{Arrange, Secret};

/// No bundle is near this size, so a path to the wrong thing ends here.
const LARGEST: u64 = 16 << 20;

/// Certificates, keys or revocation lists. The format is recognised from the content: PEM, one
/// certificate or list in DER, or with the cargo feature `keystores`, PKCS#12 or JKS.
#[derive(Clone)]
#[must_use]
pub struct TlsSource {
    place: Place,
    password: Option<Secret>,
    key_password: Option<Secret>,
}

#[derive(Clone)]
enum Place {
    Path(PathBuf),
    Memory(Bytes),
}

impl TlsSource {
    /// A file, or a directory of PEM files.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { place: Place::Path(path.into()), password: None, key_password: None }
    }

    /// What such a file would hold.
    pub fn bytes(content: impl Into<Vec<u8>>) -> Self {
        Self { place: Place::Memory(content.into().into()), password: None, key_password: None }
    }

    /// The password of a key store, or of an encrypted PEM key.
    pub fn password(self, password: impl AsRef<str>) -> Self {
        Self { password: Some(Secret::new(password)), ..self }
    }

    /// The password of the key in a JKS store, where that is not the store's own.
    pub fn key_password(self, password: impl AsRef<str>) -> Self {
        Self { key_password: Some(Secret::new(password)), ..self }
    }

    pub(super) fn is_file(&self) -> bool {
        matches!(self.place, Place::Path(_))
    }

    pub(super) fn read(&self) -> io::Result<Bytes> {
        match &self.place {
            Place::Memory(bytes) => Ok(bytes.clone()),
            Place::Path(path) if path.is_dir() => {
                let mut files: Vec<_> =
                    path.read_dir()?.flatten().map(|entry| entry.path()).collect();
                files.arrange();
                let mut bundle = String::new();
                for file in files.iter().filter(|file| file.is_file()) {
                    // Each file may have an encoding of its own.
                    if let Ok(content) = read_file(file)
                        && pem::is_pem(&content)
                    {
                        bundle.push_str(&pem::text(&content));
                    }
                }
                Ok(bundle.into())
            }
            Place::Path(path) => read_file(path).map(Bytes::from),
        }
    }

    pub(super) fn unusable(&self, why: impl fmt::Display) -> Error {
        Error::invalid(format!("cannot use {self:?} for TLS: {why}"))
    }

    /// An error never quotes the content.
    pub(super) fn parse(&self, content: &[u8], wants_keys: bool) -> Result<Material> {
        self.open(content, wants_keys).map_err(|why| self.unusable(why))
    }

    /// For a key that signs assertions. Kafka takes one in base64 with no PEM lines around it.
    #[cfg(feature = "oidc")]
    pub(super) fn parse_keys(&self, content: &[u8]) -> Result<Material, String> {
        let is_bare = !content.is_empty() && content.is_ascii() && !pem::is_pem(content);
        if !is_bare {
            return self.open(content, true);
        }
        let label = if self.password.is_some() { "ENCRYPTED PRIVATE KEY" } else { "PRIVATE KEY" };
        let base64 = String::from_utf8_lossy(content);
        let pem = format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", base64.trim());
        self.open(pem.as_bytes(), true)
    }

    fn open(&self, content: &[u8], wants_keys: bool) -> Result<Material, String> {
        let store = self.password.as_ref().map(Secret::expose);
        let key = self.key_password.as_ref().map(Secret::expose).or(store);
        let as_given = Unlock { store, key, wants_keys };
        // Java trims a password, so files that work there have stray spaces after theirs.
        let trimmed = Unlock { store: store.map(str::trim), key: key.map(str::trim), wants_keys };
        match read_any_format(content, as_given) {
            Err(_) if (trimmed.store, trimmed.key) != (store, key) => {
                read_any_format(content, trimmed)
            }
            material => material,
        }
    }

    /// Each in DER, and at least one.
    pub(super) fn revocation_lists(&self, content: &[u8]) -> Result<Vec<Vec<u8>>> {
        if !pem::is_pem(content) {
            return Ok(vec![content.to_vec()]);
        }
        match self.parse(content, false)?.revocation_lists {
            lists if lists.is_empty() => Err(self.unusable("it holds no revocation list")),
            lists => Ok(lists),
        }
    }
}

fn read_any_format(content: &[u8], unlock: Unlock<'_>) -> Result<Material, String> {
    match content {
        [] => Err("it is empty".into()),
        [0xce, 0xce, 0xce, 0xce, ..] => Err(
            "it is a JCEKS store; convert it with `keytool -importkeystore -deststoretype PKCS12`"
                .into(),
        ),
        [0xfe, 0xed, 0xfe, 0xed, ..] => cfg_select! {
            feature = "keystores" => super::jks::read(content, unlock),
            _ => Err("JKS needs ottla's cargo feature `keystores`".into()),
        },
        _ if pem::is_pem(content) => pem::read(content, unlock),
        _ if Fields::of(content).is_ok() => {
            Ok(Material { certificates: vec![content.to_vec().into()], ..Material::default() })
        }
        [0x30, ..] => cfg_select! {
            feature = "keystores" => read_pkcs12(content, unlock),
            _ => Err("PKCS#12 needs ottla's cargo feature `keystores`".into()),
        },
        _ => Err("it is not PEM, DER, PKCS#12 or JKS".into()),
    }
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    match std::fs::File::open(path)?.take(LARGEST).read_to_end(&mut content)? as u64 {
        LARGEST => Err(io::ErrorKind::FileTooLarge.into()),
        _ => Ok(content),
    }
}

#[cfg(feature = "keystores")]
fn read_pkcs12(content: &[u8], unlock: Unlock<'_>) -> Result<Material, String> {
    use p12_keystore::error::Error::MacError;
    use rustls::pki_types::PrivateKeyDer;

    // The crate's `KeyStore` drops certificates that lack Java's mark of trust, so read the bags.
    let password = unlock.store.or(unlock.key);
    let bags = p12_keystore::Pkcs12Archive::from_pkcs12(content, password.unwrap_or_default());
    let bags = bags.map_err(|error| match (error, password) {
        (MacError(_), None) => "it is a PKCS#12 store, and needs its password".into(),
        (MacError(_), Some(_)) => "the password is wrong".into(),
        (error, _) => format!("it cannot be read as PKCS#12: {error}"),
    })?;
    let is_own = |bag: &&p12_keystore::CertificateBag| !unlock.wants_keys || !bag.trusted;
    let keys = bags.keys.iter().filter(|_| unlock.wants_keys);
    Ok(Material {
        certificates: bags
            .certs
            .iter()
            .filter(is_own)
            .map(|bag| bag.cert.as_der().to_vec().into())
            .collect(),
        keys: keys.map(|bag| PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into())).collect(),
        ..Material::default()
    })
}

impl fmt::Debug for TlsSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            // A key that was given in place of a path must not be shown.
            Place::Path(path) if pem::is_pem(path.as_os_str().as_encoded_bytes()) => {
                f.write_str("a path that is itself PEM text")
            }
            Place::Path(path) => path.fmt(f),
            Place::Memory(_) => f.write_str("the bytes in memory"),
        }
    }
}
