//! From the OAuth settings to the request for a token: its endpoint, its grant, and how the client
//! shows who it is.

use std::net::IpAddr;
use std::sync::Arc;

use super::oauth::{AssertionDraft, OAuthDraft};
use super::settings::Dialect;
use crate::error::{Error, Result};
use crate::net::http::{HttpClient, Proxy};
use crate::net::sasl::Oidc;
use crate::net::sasl::assertion::{Assertion, Template};
use crate::net::sasl::credential::Credential;
use crate::net::sasl::token_endpoint::JWT_BEARER_GRANT;
use crate::net::tls::jws::Algorithm;
use crate::types::Secret;

const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const AZURE_IMDS: &str = "http://169.254.169.254/metadata/identity/oauth2/token";

pub(super) fn build(oauth: OAuthDraft, dialect: Dialect) -> Result<Oidc> {
    let mut oidc = Oidc::at(&url(&oauth, dialect)?)?.encode_credentials(oauth.encodes_credentials);
    oidc.http = http_client(&oauth)?;
    oidc.longest_life = oauth.longest_life;
    for (name, value) in &oauth.extensions {
        oidc = oidc.extension(name, value);
    }
    if oauth.is_azure_imds {
        oidc.is_azure_imds = true;
        oidc.http = HttpClient::new(oauth.tls.build()?, Proxy::None);
        return Ok(oidc);
    }
    oidc = match oauth.has_jwt_bearer_retriever || oauth.has_jwt_bearer_grant {
        true => with_jwt_bearer_grant(&oauth, oidc)?,
        false => with_client(&oauth, with_grant(&oauth, oidc)?, dialect)?,
    };
    for (name, value) in [("scope", oauth.scope), ("audience", oauth.audience)] {
        if let Some(value) = value {
            oidc = oidc.parameter(name, value);
        }
    }
    Ok(oidc)
}

fn with_jwt_bearer_grant(oauth: &OAuthDraft, oidc: Oidc) -> Result<Oidc> {
    let assertion = assertion(&oauth.assertion).ok_or_else(|| {
            Error::invalid(
                "the JWT bearer grant needs sasl.oauthbearer.assertion.private.key.file or sasl.oauthbearer.assertion.file",
            )
        })?;
    Ok(oidc.parameter("grant_type", JWT_BEARER_GRANT).field("assertion", assertion))
}

/// Of several, the one that Strimzi would use.
fn with_grant(oauth: &OAuthDraft, oidc: Oidc) -> Result<Oidc> {
    if let Some(token) = &oauth.refresh_token {
        return Ok(oidc
            .parameter("grant_type", "refresh_token")
            .field("refresh_token", token.clone()));
    }
    let Some(username) = &oauth.username else {
        return Ok(oidc
            .parameter("grant_type", oauth.grant_type.as_deref().unwrap_or("client_credentials")));
    };
    let missing =
        || Error::invalid("oauth.password.grant.username needs oauth.password.grant.password");
    let password = oauth.password.as_ref().ok_or_else(missing)?;
    Ok(oidc
        .parameter("grant_type", "password")
        .parameter("username", username)
        .parameter("password", password))
}

fn with_client(oauth: &OAuthDraft, mut oidc: Oidc, dialect: Dialect) -> Result<Oidc> {
    let secret = oauth.client_id.clone().zip(oauth.client_secret.as_ref().map(Secret::new));
    // Java prefers an assertion to a secret, and librdkafka has none with this grant.
    let assertion =
        assertion(&oauth.assertion).filter(|_| dialect != Dialect::Librdkafka || secret.is_none());
    let acts_for_a_user = oauth.refresh_token.is_some() || oauth.username.is_some();
    if let Some(assertion) = assertion {
        let kind = oauth.assertion.kind.as_deref().unwrap_or(JWT_ASSERTION);
        oidc = oidc.parameter("client_assertion_type", kind).field("client_assertion", assertion);
    } else if secret.is_some() {
        oidc.client = secret;
        return Ok(oidc);
    } else if !acts_for_a_user || oauth.client_id.is_none() {
        return Err(Error::invalid(
            "the token endpoint needs a client id and a client secret, or else \
                 sasl.oauthbearer.assertion.private.key.file or sasl.oauthbearer.assertion.file",
        ));
    }
    Ok(match &oauth.client_id {
        Some(id) => oidc.parameter("client_id", id),
        None => oidc,
    })
}

fn url(oauth: &OAuthDraft, dialect: Dialect) -> Result<String> {
    let url = oauth.endpoint.as_deref().unwrap_or(AZURE_IMDS);
    let url = with_scheme(url, dialect)?;
    let mut settings = oauth.config.iter().flat_map(|config| config.split(','));
    match settings.find_map(|setting| setting.trim().strip_prefix("query=")) {
        Some(query) if oauth.is_azure_imds => Ok(format!("{url}?{query}")),
        None if oauth.endpoint.is_none() => Err(Error::invalid(
            "azure_imds needs `query=` in sasl.oauthbearer.config, or sasl.oauthbearer.token.endpoint.url",
        )),
        _ => Ok(url),
    }
}

pub(super) fn http_client(oauth: &OAuthDraft) -> Result<HttpClient> {
    let proxy = match oauth.proxy.as_deref() {
        None => Proxy::FromEnv,
        Some(word) if word.eq_ignore_ascii_case("none") => Proxy::None,
        Some(url) => Proxy::parse(url).ok_or_else(|| {
            Error::invalid(
                "https.proxy must be `none`, or an HTTP proxy's URL such as http://proxy:3128, \
                 with any `@` in a password written as %40",
            )
        })?,
    };
    Ok(HttpClient::new(oauth.tls.clone().build()?, proxy))
}

/// librdkafka takes a URL without a scheme for `http`, and Google's settings rely on that for a helper
/// on the same machine. Java refuses it. To another machine, it would send the secret in the clear.
fn with_scheme(url: &str, dialect: Dialect) -> Result<String> {
    if url.contains("://") {
        return Ok(url.to_owned());
    }
    let plain = format!("http://{url}");
    let parsed = plain.parse::<hyper::Uri>().unwrap_or_default();
    let host = parsed.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        return Ok(plain);
    }
    if dialect != Dialect::Librdkafka {
        return Err(Error::invalid(
            "a token endpoint on another machine must begin with https:// or http://",
        ));
    }
    tracing::warn!("the token endpoint has no https:// in front, so it is reached in plain text");
    Ok(plain)
}

fn assertion(draft: &AssertionDraft) -> Option<Credential> {
    if draft.ready.is_some() {
        return draft.ready.clone();
    }
    let claims = [("aud", &draft.audience), ("iss", &draft.issuer), ("sub", &draft.subject)];
    let path = draft.java_template.clone().or(draft.librdkafka_template.clone());
    Some(Credential::Signed(Arc::new(Assertion {
        key: draft.key.clone()?.source(draft.passphrase.as_ref()),
        algorithm: if draft.is_es256 { Algorithm::Es256 } else { Algorithm::Rs256 },
        key_id: None,
        claims: claims
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.clone()?)))
            .collect(),
        template: path
            .map(|path| Template { path, overrides_claims: draft.java_template.is_some() }),
        valid_after: draft.valid_after.unwrap_or(300),
        valid_before: Some(draft.valid_before.unwrap_or(60)),
        has_id: draft.has_id,
    })))
}
