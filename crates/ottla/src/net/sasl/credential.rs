//! A secret text that a login sends: a token, an assertion or a password.

#[cfg(feature = "oidc")]
use std::sync::Arc;

#[cfg(feature = "oidc")]
use super::assertion::Assertion;
use super::secret_file::read_file;
use super::{Token, TokenContext, TokenProvider};
use crate::error::{Result, UserFuture};
use crate::types::Secret;

#[derive(Debug, Clone)]
pub(crate) enum Credential {
    Text(Secret),
    /// It is read for each use, since whatever writes it renews it.
    File(String),
    /// It is signed anew for each use.
    #[cfg(feature = "oidc")]
    Signed(Arc<Assertion>),
}

impl Credential {
    pub(crate) fn text(text: impl AsRef<str>) -> Self {
        Self::Text(Secret::new(text))
    }

    pub(super) async fn read(&self) -> Result<Secret> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => read_file(path).await,
            #[cfg(feature = "oidc")]
            Self::Signed(assertion) => assertion.sign().await,
        }
    }
}

/// A token that something else has got.
pub(crate) struct ReadyToken {
    pub(crate) token: Credential,
    pub(crate) extensions: Vec<(String, String)>,
}

impl TokenProvider for ReadyToken {
    fn token<'a>(&'a self, _: &'a TokenContext) -> UserFuture<'a, Token> {
        Box::pin(async move {
            Ok(Token::new(self.token.read().await?.expose()).with_extensions(&self.extensions))
        })
    }
}
