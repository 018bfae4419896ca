//! SASL mechanisms. They only turn challenges into responses; `login` carries those.

#[cfg(feature = "msk-iam")]
mod msk;
mod oauth;
#[cfg(feature = "oidc")]
mod oidc;
mod plain;
pub(crate) mod scram;

use std::fmt;
use std::sync::Arc;

#[cfg(feature = "msk-iam")]
pub use msk::MskIam;
pub use oauth::{Token, TokenContext, TokenProvider};
#[cfg(feature = "oidc")]
pub use oidc::Oidc;
use scram::{Hash, Scram};

use crate::error::{Error, Result, UserFuture, check_name};
use crate::types::Secret;

/// How the client logs in. See [`ClientBuilder::sasl`](crate::ClientBuilder::sasl).
///
/// A session that the broker limits is renewed on the live connection (KIP-368).
#[derive(Clone)]
pub struct Sasl {
    name: Arc<str>,
    mechanism: Arc<dyn SaslMechanism>,
    /// What is wrong with the credentials, to be said when the client is built.
    flaw: Option<&'static str>,
}

impl Sasl {
    /// PLAIN. It sends the password as it is, so use it with TLS.
    pub fn plain(username: impl AsRef<str>, password: impl AsRef<str>) -> Self {
        let (username, password) = (username.as_ref(), password.as_ref());
        Self::custom(plain::Plain::new(username, password)).checking(username, password)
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

    /// A mechanism of the application's own.
    pub fn custom(mechanism: impl SaslMechanism) -> Self {
        Self { name: mechanism.name().into(), mechanism: Arc::new(mechanism), flaw: None }
    }

    /// With `is_token`, the credentials are those of a delegation token (KIP-48).
    pub(crate) fn scram(hash: Hash, username: &str, password: &str, is_token: bool) -> Self {
        Self::custom(Scram::new(hash, username, Secret::new(password), is_token))
            .checking(username, password)
    }

    fn checking(self, username: &str, password: &str) -> Self {
        let flaw = match (username, password) {
            ("", _) => Some("the SASL user name is empty"),
            (_, "") => Some("the SASL password is empty"),
            _ if username.contains('\0') || password.contains('\0') => {
                Some("the SASL credentials contain a NUL")
            }
            _ => None,
        };
        Self { flaw, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        check_name("a SASL mechanism's name", &self.name)?;
        self.flaw.map_or(Ok(()), |flaw| Err(Error::invalid(flaw)))
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn start(&self, context: &SaslContext<'_>) -> Box<dyn SaslSession> {
        self.mechanism.start(context)
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").field("mechanism", &self.name).finish_non_exhaustive()
    }
}

/// The broker that a login is for, as it advertises itself.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct SaslContext<'a> {
    /// Its host name or IP address.
    pub host: &'a str,
    /// Its port.
    pub port: u16,
}

/// A SASL mechanism that ottla does not have. See [`Sasl::custom`].
pub trait SaslMechanism: Send + Sync + 'static {
    /// The name by which brokers know it.
    fn name(&self) -> &str;

    /// Begins one login. It must not block: slow work belongs in [`SaslSession::step`].
    fn start(&self, context: &SaslContext<'_>) -> Box<dyn SaslSession>;
}

/// One login. Its steps run in a task of their own, under the connect timeout.
pub trait SaslSession: Send + 'static {
    /// The next message to send, or `None` once the login is complete. The first call has no
    /// challenge, and each later one has the broker's answer to the last message.
    ///
    /// # Errors
    ///
    /// Any counts as a refusal, of kind [`Authentication`](crate::ErrorKind::Authentication), but an
    /// [`Error`](crate::Error) of ottla's keeps its own kind.
    fn step<'a>(&'a mut self, challenge: Option<&'a [u8]>) -> UserFuture<'a, Option<Vec<u8>>>;

    /// The broker has refused the login. Return true if it used cached credentials that are now
    /// discarded, and the client tries once more before it reports the refusal.
    fn rejected(&mut self) -> bool {
        false
    }
}
