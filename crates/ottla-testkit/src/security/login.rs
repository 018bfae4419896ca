//! SASL: PLAIN, SCRAM and OAUTHBEARER. As in Kafka, a failed login gets a response, and then the
//! connection closes.

use std::collections::BTreeMap;
use std::io;

use ottla_wire::frame::Incoming;
use ottla_wire::messages::*;
use ottla_wire::{ResponseError, text};
use sha2::{Sha256, Sha512};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::scram::Challenge;
use crate::socket::read_request;

#[derive(Debug, Clone, Default)]
pub(crate) struct Accounts {
    /// By user.
    pub(crate) passwords: BTreeMap<String, String>,
    /// The user of each OAuth token.
    pub(crate) tokens: BTreeMap<String, String>,
}

impl Accounts {
    pub(crate) fn mechanisms(&self) -> Vec<&'static str> {
        let by_password = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
            .into_iter()
            .filter(|_| !self.passwords.is_empty());
        by_password.chain((!self.tokens.is_empty()).then_some("OAUTHBEARER")).collect()
    }
}

struct Exchange<'a, S> {
    socket: &'a mut S,
    /// The request that is to be answered next.
    request: Incoming,
}

/// Carries a login on from its SaslHandshake, and gives the user's name.
pub(crate) async fn log_in(
    accounts: &Accounts,
    socket: &mut (impl AsyncRead + AsyncWrite + Unpin),
    handshake: Incoming,
) -> io::Result<String> {
    let asked: SaslHandshakeRequest = handshake.decode().map_err(io::Error::other)?;
    let offered = accounts.mechanisms();
    let mechanism = offered.iter().find(|name| **name == &*asked.mechanism);
    let response = SaslHandshakeResponse::default()
        .with_error_code(mechanism.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0))
        .with_mechanisms(offered.iter().map(|name| text(name)).collect());
    socket.write_all(&handshake.respond(&response).map_err(io::Error::other)?).await?;
    let mechanism =
        *mechanism.ok_or_else(|| io::Error::other("the SASL mechanism is not enabled"))?;

    let mut exchange = Exchange { socket, request: handshake };
    let first = exchange.receive().await?;
    let outcome = match mechanism {
        "PLAIN" => plain(accounts, &first),
        "OAUTHBEARER" => exchange.oauth_bearer(accounts, &first).await?,
        _ => exchange.scram(accounts, mechanism, &first).await?,
    };
    match outcome {
        Some((user, last_message)) => exchange.send(Ok(&last_message)).await.map(|()| user),
        None => {
            let message =
                format!("Authentication failed: the credentials for {mechanism} are not valid");
            exchange.send(Err(&message)).await?;
            Err(io::Error::other(message))
        }
    }
}

/// The user and the server's last message, if the login has succeeded.
type Outcome = Option<(String, String)>;

fn plain(accounts: &Accounts, message: &str) -> Outcome {
    let [_, user, password] = Vec::from_iter(message.split('\0'))[..] else { return None };
    (accounts.passwords.get(user)? == password).then(|| (user.to_owned(), String::new()))
}

impl<S: AsyncRead + AsyncWrite + Unpin> Exchange<'_, S> {
    async fn scram(
        &mut self,
        accounts: &Accounts,
        mechanism: &str,
        first: &str,
    ) -> io::Result<Outcome> {
        let Some(challenge) = Challenge::new(first) else { return Ok(None) };
        let Some(password) = accounts.passwords.get(&challenge.user) else { return Ok(None) };
        self.send(Ok(&challenge.text)).await?;
        let proof = self.receive().await?;
        let last_message = match mechanism {
            "SCRAM-SHA-256" => challenge.verify::<Sha256>(password, &proof),
            _ => challenge.verify::<Sha512>(password, &proof),
        };
        Ok(last_message.map(|message| (challenge.user, message)))
    }

    /// A refusal is first sent as a challenge, which the client must acknowledge (RFC 7628).
    async fn oauth_bearer(&mut self, accounts: &Accounts, message: &str) -> io::Result<Outcome> {
        let token = message.split('\x01').find_map(|field| field.strip_prefix("auth=Bearer "));
        let user = token.and_then(|token| accounts.tokens.get(token));
        if user.is_none() {
            self.send(Ok(r#"{"status":"invalid_token"}"#)).await?;
            self.receive().await?;
        }
        Ok(user.map(|user| (user.clone(), String::new())))
    }

    async fn receive(&mut self) -> io::Result<String> {
        self.request = read_request(self.socket).await?;
        if self.request.key != ApiKey::SaslAuthenticate {
            return Err(io::Error::other("a request came in the middle of a login"));
        }
        let request: SaslAuthenticateRequest = self.request.decode().map_err(io::Error::other)?;
        Ok(String::from_utf8_lossy(&request.auth_bytes).into_owned())
    }

    async fn send(&mut self, message: Result<&str, &str>) -> io::Result<()> {
        let response = SaslAuthenticateResponse::default()
            .with_error_code(message.map_or(ResponseError::SaslAuthenticationFailed.code(), |_| 0))
            .with_error_message(message.err().map(text))
            .with_auth_bytes(message.unwrap_or_default().to_owned().into());
        self.socket.write_all(&self.request.respond(&response).map_err(io::Error::other)?).await?;
        self.socket.flush().await
    }
}
