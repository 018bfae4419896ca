//! Tokens from an OAuth token endpoint (RFC 6749; KIP-768).

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hyper::header::AUTHORIZATION;
use hyper::http::request::Builder;
use hyper::{Request, Uri};

use super::credential::Credential;
use super::token_endpoint::{call, form_request, json, read_token};
use super::{Token, TokenContext, TokenProvider};
use crate::error::{Result, UserFuture};
use crate::net::http::{HttpClient, parse_url, place};
use crate::net::tls::Tls;
use crate::types::Secret;

/// Gets tokens from an OpenID Connect provider with a client id and secret. It needs the cargo
/// feature `oidc`. An `https` endpoint is tried first through any proxy that `HTTPS_PROXY` names. Other
/// grants and proxies are set up through [`Properties`](crate::Properties).
///
/// ```
/// use ottla::{Oidc, Sasl};
///
/// let oidc = Oidc::new("https://login.example.com/oauth2/token", "billing", "secret")?.scope("kafka");
/// let sasl = Sasl::oauth_bearer(oidc);
/// # Ok::<(), ottla::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Oidc {
    endpoint: Uri,
    /// The client's id and secret, for the `Authorization` header.
    pub(crate) client: Option<(String, Secret)>,
    encodes_credentials: bool,
    form: Vec<(String, Credential)>,
    /// Azure's instance metadata service takes a GET with no form, and knows who is asking.
    pub(crate) is_azure_imds: bool,
    extensions: Vec<(String, String)>,
    /// A token is replaced within this time, whatever its life.
    pub(crate) longest_life: Option<Duration>,
    pub(crate) http: HttpClient,
}

impl Oidc {
    /// `endpoint` is the provider's token endpoint.
    ///
    /// # Errors
    ///
    /// If that is not an `https` or `http` URL.
    pub fn new(
        endpoint: &str,
        client_id: impl Into<String>,
        client_secret: impl AsRef<str>,
    ) -> Result<Self> {
        let client = Some((client_id.into(), Secret::new(client_secret)));
        Ok(Self { client, ..Self::at(endpoint)? }.parameter("grant_type", "client_credentials"))
    }

    /// With no client and an empty form.
    pub(crate) fn at(endpoint: &str) -> Result<Self> {
        Ok(Self {
            endpoint: parse_url("the token endpoint", endpoint)?,
            client: None,
            encodes_credentials: false,
            form: Vec::new(),
            is_azure_imds: false,
            extensions: Vec::new(),
            longest_life: None,
            http: HttpClient::default(),
        })
    }

    /// The scope to ask for.
    pub fn scope(self, scope: impl Into<String>) -> Self {
        self.parameter("scope", scope)
    }

    /// Another field of the request, such as `audience`.
    pub fn parameter(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.field(name, Credential::text(value.into()))
    }

    pub(crate) fn field(mut self, name: impl Into<String>, value: Credential) -> Self {
        self.form.push((name.into(), value));
        self
    }

    /// A SASL extension to send with each token.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }

    /// Whether the id and secret are URL-encoded before they go into the `Authorization` header,
    /// as RFC 6749 asks. By default they are not, as in the Java client and librdkafka.
    pub fn encode_credentials(self, encode: bool) -> Self {
        Self { encodes_credentials: encode, ..self }
    }

    /// TLS towards the provider. The default trusts the system's roots.
    pub fn tls(self, tls: Tls) -> Self {
        Self { http: self.http.with_tls(tls), ..self }
    }

    async fn fetch(&self) -> Result<Token> {
        let (request, body) = self.request().await?;
        let mut token = read_token(&json(&call(&self.http, request, body).await?))?;
        if let Some(longest) = self.longest_life {
            token.life = token.life.min(Some(longest));
        }
        Ok(token.with_extensions(&self.extensions))
    }

    async fn request(&self) -> Result<(Builder, Bytes)> {
        if self.is_azure_imds {
            return Ok((Request::get(&self.endpoint).header("Metadata", "true"), Bytes::new()));
        }
        let mut values = Vec::new();
        for (name, value) in &self.form {
            values.push((name, value.read().await?));
        }
        let fields =
            Vec::from_iter(values.iter().map(|(name, value)| (name.as_str(), value.expose())));
        let (mut request, body) = form_request(&self.endpoint, &fields);
        if let Some((id, secret)) = &self.client {
            let parts = [id, secret.expose()].map(|part| match self.encodes_credentials {
                true => form_urlencoded::byte_serialize(part.as_bytes()).collect(),
                false => part.to_owned(),
            });
            request = request.header(
                AUTHORIZATION,
                format!("Basic {}", BASE64_STANDARD.encode(parts.join(":"))),
            );
        }
        Ok((request, body))
    }
}

impl TokenProvider for Oidc {
    fn token<'a>(&'a self, _: &'a TokenContext) -> UserFuture<'a, Token> {
        Box::pin(async move { Ok(self.fetch().await?) })
    }
}

impl fmt::Debug for Oidc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Oidc")
            .field("endpoint", &place(&self.endpoint))
            .field("client_id", &self.client.as_ref().map(|(id, _)| id))
            .finish_non_exhaustive()
    }
}
