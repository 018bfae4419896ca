//! SASL mechanisms. They only turn challenges into responses; `login` carries those.

#[cfg(feature = "oidc")]
pub(crate) mod assertion;
#[cfg(feature = "aws-credentials")]
pub(crate) mod aws;
#[cfg_attr(
    not(feature = "aws-credentials"),
    expect(dead_code, reason = "the properties are read in every build")
)]
pub(crate) mod aws_options;
pub(crate) mod credential;
#[cfg(feature = "google-iam")]
pub(crate) mod google;
#[cfg(feature = "kerberos")]
pub(crate) mod kerberos;
mod mechanism;
#[cfg(feature = "msk-iam")]
mod msk;
mod oauth;
#[cfg(feature = "oidc")]
mod oidc;
mod plain;
pub(crate) mod scram;
mod secret_file;
#[cfg(feature = "oidc")]
pub(crate) mod token_endpoint;

use std::fmt;
use std::sync::Arc;

#[cfg(feature = "kerberos")]
pub use kerberos::Kerberos;
pub use mechanism::{SaslContext, SaslMechanism, SaslSession};
#[cfg(feature = "msk-iam")]
pub use msk::MskIam;
pub use oauth::{Token, TokenContext, TokenProvider};
#[cfg(feature = "oidc")]
pub use oidc::Oidc;
use scram::{Hash, Scram};

use crate::error::{Error, Result, check_name};
use crate::types::Secret;

/// How the client logs in. See [`ClientBuilder::sasl`](crate::ClientBuilder::sasl).
///
/// A session that the broker limits is renewed on the live connection (KIP-368).
#[derive(Clone)]
pub struct Sasl {
    name: Arc<str>,
    mechanism: Arc<dyn SaslMechanism>,
    /// What is wrong with the credentials, to be said when the client is built.
    invalid_because: Option<&'static str>,
}

impl Sasl {
    /// PLAIN. It sends the password as it is, so use it with TLS.
    pub fn plain(username: impl AsRef<str>, password: impl AsRef<str>) -> Self {
        let username = username.as_ref();
        let password = password.as_ref();
        Self::custom(plain::Plain::new(username, password))
            .with_checked_credentials(username, password)
    }

    /// SCRAM-SHA-256.
    pub fn scram_sha_256(username: impl AsRef<str>, password: impl AsRef<str>) -> Self {
        Self::scram(Hash::Sha256, username.as_ref(), password.as_ref(), false)
    }

    /// SCRAM-SHA-512.
    pub fn scram_sha_512(username: impl AsRef<str>, password: impl AsRef<str>) -> Self {
        Self::scram(Hash::Sha512, username.as_ref(), password.as_ref(), false)
    }

    /// OAUTHBEARER, with tokens from `provider`.
    pub fn oauth_bearer(provider: impl TokenProvider) -> Self {
        Self::custom(oauth::OAuthBearer::new(provider))
    }

    /// GSSAPI, with tickets from a Kerberos KDC. It needs the cargo feature `kerberos`.
    #[cfg(feature = "kerberos")]
    pub fn kerberos(kerberos: Kerberos) -> Self {
        let invalid_because = kerberos.invalid_because();
        Self { invalid_because, ..Self::custom(kerberos::Gssapi::new(kerberos)) }
    }

    /// A mechanism of the application's own.
    pub fn custom(mechanism: impl SaslMechanism) -> Self {
        Self {
            name: mechanism.name().into(),
            mechanism: Arc::new(mechanism),
            invalid_because: None,
        }
    }

    /// With `is_token`, the credentials are those of a delegation token (KIP-48).
    pub(crate) fn scram(hash: Hash, username: &str, password: &str, is_token: bool) -> Self {
        Self::custom(Scram::new(hash, username, Secret::new(password), is_token))
            .with_checked_credentials(username, password)
    }

    fn with_checked_credentials(self, username: &str, password: &str) -> Self {
        let invalid_because = match (username, password) {
            ("", _) => Some("the SASL user name is empty"),
            (_, "") => Some("the SASL password is empty"),
            _ if username.contains('\0') || password.contains('\0') => {
                Some("the SASL credentials contain a NUL")
            }
            _ => None,
        };
        Self { invalid_because, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        check_name("a SASL mechanism's name", &self.name)?;
        match self.invalid_because {
            Some(reason) => Err(Error::invalid(reason)),
            None => Ok(()),
        }
    }
}

/// A mechanism of your own can hand a login to a built-in one, as one that rotates passwords would.
impl SaslMechanism for Sasl {
    fn name(&self) -> &str {
        &self.name
    }

    fn start(&self, context: &SaslContext<'_>) -> Box<dyn SaslSession> {
        self.mechanism.start(context)
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").field("mechanism", &self.name).finish_non_exhaustive()
    }
}
