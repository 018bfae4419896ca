//! OAUTHBEARER (RFC 7628, KIP-255), with extensions (KIP-342).

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{SaslContext, SaslMechanism, SaslSession};
use crate::error::{BoxError, Error, ErrorKind, Result, UserFuture};
use crate::runtime::{detached, now};
use crate::types::Secret;

/// No token is kept for longer, whatever its life.
const LONGEST_LIFE: Duration = Duration::from_secs(86_400);
/// While a token is still valid, its successor is waited for only so long.
const RENEWAL_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_RENEWAL: Duration = Duration::from_secs(30);

/// A bearer token. `Debug` does not show it.
#[derive(Debug, Clone)]
#[must_use]
pub struct Token {
    pub(super) value: Secret,
    pub(super) life: Option<Duration>,
    extensions: Vec<(String, Secret)>,
}

impl Token {
    /// A token for one login. Give it a life to have it used for more.
    pub fn new(value: impl AsRef<str>) -> Self {
        Self { value: Secret::new(value), life: None, extensions: Vec::new() }
    }

    /// How long it is valid from now. It is reused for three quarters of that, and for the rest
    /// only if the provider fails. More than 24 hours count as 24.
    pub fn expires_in(self, life: Duration) -> Self {
        Self { life: Some(life), ..self }
    }

    /// Sends a SASL extension with it, such as Confluent Cloud's `logicalCluster`.
    pub fn extension(mut self, name: impl Into<String>, value: impl AsRef<str>) -> Self {
        self.extensions.push((name.into(), Secret::new(value)));
        self
    }

    pub(super) fn with_extensions(self, extensions: &[(String, String)]) -> Self {
        extensions.iter().fold(self, |token, (name, value)| token.extension(name, value))
    }

    fn message(&self) -> Result<Vec<u8>> {
        let token = self.value.expose();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid(
                "the token is empty, or has a space or a character outside ASCII",
            ));
        }
        let mut message = format!("n,,\x01auth=Bearer {token}\x01");
        for (name, value) in &self.extensions {
            let is_name =
                !name.is_empty() && name != "auth" && name.bytes().all(|b| b.is_ascii_alphabetic());
            if !is_name
                || !value.expose().bytes().all(|b| b.is_ascii_graphic() || b.is_ascii_whitespace())
            {
                return Err(Error::invalid(format!(
                    "the SASL extension {name:?} needs a name of letters and a value in printable ASCII"
                )));
            }
            message += &format!("{name}={}\x01", value.expose());
        }
        Ok((message + "\x01").into())
    }
}

/// Where OAUTHBEARER tokens come from. Any suitable async closure is one.
///
/// A client makes one call at a time, in a task of its own and under a deadline. A
/// failure is retried as a failed connection is.
///
/// ```
/// # async fn ask_vault() -> std::io::Result<String> { Ok(String::new()) }
/// use std::time::Duration;
/// use ottla::{Sasl, Token};
///
/// let sasl = Sasl::oauth_bearer(async || {
///     Ok(Token::new(ask_vault().await?).expires_in(Duration::from_secs(3600)))
/// });
/// ```
pub trait TokenProvider: Send + Sync + 'static {
    /// A token that is valid now.
    ///
    /// # Errors
    ///
    /// Any is retried as a failed connection is, but an [`Error`] of ottla's keeps its own kind.
    fn token<'a>(&'a self, context: &'a TokenContext) -> UserFuture<'a, Token>;
}

/// What a token is asked for. It tells nothing yet.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TokenContext {}

impl<P, F> TokenProvider for P
where
    P: Fn() -> F + Send + Sync + 'static,
    F: Future<Output = Result<Token, BoxError>> + Send + 'static,
{
    fn token<'a>(&'a self, _: &'a TokenContext) -> UserFuture<'a, Token> {
        Box::pin(self())
    }
}

pub(super) struct OAuthBearer(Arc<Source>);

struct Source {
    provider: Box<dyn TokenProvider>,
    /// Held while the provider is asked, so that many connections make one call.
    asking: Arc<tokio::sync::Mutex<()>>,
    cached: Mutex<Option<Cached>>,
}

#[derive(Clone)]
struct Cached {
    message: Vec<u8>,
    renew_at: Instant,
    expires_at: Instant,
}

impl OAuthBearer {
    pub(super) fn new(provider: impl TokenProvider) -> Self {
        let (asking, cached) = Default::default();
        Self(Arc::new(Source { provider: Box::new(provider), asking, cached }))
    }
}

impl SaslMechanism for OAuthBearer {
    fn name(&self) -> &str {
        "OAUTHBEARER"
    }

    fn start(&self, _: &SaslContext<'_>) -> Box<dyn SaslSession> {
        Box::new(Session { source: self.0.clone(), sent: Vec::new(), was_cached: false })
    }
}

impl Source {
    /// The opening message, and whether it came from the cache.
    async fn message(self: &Arc<Self>) -> Result<(Vec<u8>, bool)> {
        if let Some(renewal) = self.renew_if_due() {
            let _ = tokio::time::timeout(RENEWAL_PATIENCE, renewal).await;
        }
        if let Some(cached) = self.valid() {
            return Ok((cached.message, true));
        }
        let _turn = self.asking.lock().await;
        match self.valid() {
            Some(cached) => Ok((cached.message, true)),
            None => Ok((self.ask().await?, false)),
        }
    }

    fn valid(&self) -> Option<Cached> {
        self.cached.lock().clone().filter(|cached| now() < cached.expires_at)
    }

    /// The renewal carries on when a login stops waiting for it.
    fn renew_if_due(self: &Arc<Self>) -> Option<impl Future + use<>> {
        let left = self.valid().filter(|old| now() >= old.renew_at)?.expires_at - now();
        let turn = self.asking.clone().try_lock_owned().ok()?;
        let source = self.clone();
        self.cached.lock().as_mut()?.renew_at = now() + left / 4;
        Some(detached(async move {
            match tokio::time::timeout(left.min(LONGEST_RENEWAL), source.ask()).await {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => tracing::warn!(%error, "using the old token"),
                Err(_) => tracing::warn!("the token provider is slow, so the old token is used"),
            }
            drop(turn);
        }))
    }

    async fn ask(&self) -> Result<Vec<u8>> {
        let asked = now();
        let token = self.provider.token(&TokenContext {}).await.map_err(|error| {
            match error.downcast::<Error>() {
                Ok(own) => *own,
                Err(foreign) => Error::new(ErrorKind::Connection, "the token provider failed")
                    .caused_by(foreign),
            }
        })?;
        let message = token.message()?;
        let life = token.life.unwrap_or_default().min(LONGEST_LIFE);
        let cached = Cached {
            message: message.clone(),
            renew_at: asked + life * 3 / 4,
            expires_at: asked + life,
        };
        *self.cached.lock() = Some(cached);
        Ok(message)
    }
}

struct Session {
    source: Arc<Source>,
    sent: Vec<u8>,
    was_cached: bool,
}

impl SaslSession for Session {
    fn step<'a>(&'a mut self, challenge: Option<&'a [u8]>) -> UserFuture<'a, Option<Vec<u8>>> {
        Box::pin(async move {
            Ok(match challenge {
                None => {
                    (self.sent, self.was_cached) = self.source.message().await?;
                    Some(self.sent.clone())
                }
                Some([]) => None,
                // It describes an error. Once that is acknowledged, the broker refuses with it.
                Some(_) => Some(vec![1]),
            })
        })
    }

    fn rejected(&mut self) -> bool {
        self.source.cached.lock().take_if(|cached| cached.message == self.sent);
        self.was_cached
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn the_message_has_the_layout_of_the_rfc_and_nothing_can_break_out_of_it() {
        let message = Token::new("t").extension("pool", "a b").message().unwrap();
        assert_eq!(message, b"n,,\x01auth=Bearer t\x01pool=a b\x01\x01");
        let token = || Token::new("hush");
        for wrong in [
            Token::new(""),
            Token::new("hush\n"),
            token().extension("auth", "x"),
            token().extension("a", "hush\x01"),
        ] {
            assert!(!format!("{} {wrong:?}", wrong.message().unwrap_err()).contains("hush"));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_provider_renews_in_the_background() {
        let calls = AtomicU32::new(0);
        let mechanism = OAuthBearer::new(move || {
            let token = Token::new(calls.fetch_add(1, Ordering::Relaxed).to_string());
            async move {
                tokio::time::sleep(Duration::from_secs(3)).await;
                Ok(token.expires_in(Duration::from_secs(100)))
            }
        });
        for (wait, token) in [(0, b'0'), (80, b'0'), (0, b'0'), (2, b'1')] {
            tokio::time::sleep(Duration::from_secs(wait)).await;
            assert_eq!(mechanism.0.message().await.unwrap().0[16], token);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_is_reused_renewed_early_and_kept_while_its_provider_fails() {
        let calls = AtomicU32::new(0);
        let mechanism = OAuthBearer::new(move || {
            let call = calls.fetch_add(1, Ordering::Relaxed);
            let token = Token::new(call.to_string()).expires_in(Duration::from_secs(100));
            async move { if call < 2 { Ok(token) } else { Err("down".into()) } }
        });
        let mut seen = Vec::new();
        for wait in [0, 70, 10, 80, 30] {
            tokio::time::sleep(Duration::from_secs(wait)).await;
            seen.push(mechanism.0.message().await.ok().map(|(message, _)| message[16] as char));
        }
        assert_eq!(seen, [Some('0'), Some('0'), Some('1'), Some('1'), None]);
    }
}
