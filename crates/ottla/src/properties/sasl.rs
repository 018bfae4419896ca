//! From the SASL settings and the options of `sasl.jaas.config` to a mechanism with its credentials.

use std::time::Duration;

use super::aws;
use super::jaas::Jaas;
use super::kerberos::KerberosDraft;
use super::oauth::OAuthDraft;
use super::settings::Dialect;
use crate::error::{Error, Result};
use crate::net::sasl::Sasl;
use crate::net::sasl::aws_options::AwsOptions;
use crate::net::sasl::credential::ReadyToken;
use crate::net::sasl::scram::Hash;

const LOGIN_MODULES: [&str; 5] = [
    "PlainLoginModule",
    "ScramLoginModule",
    "OAuthBearerLoginModule",
    "IAMLoginModule",
    "Krb5LoginModule",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mechanism {
    Plain,
    Scram(Hash),
    OAuthBearer,
    MskIam,
    Gssapi,
}

/// Whose callback handler is named, where that decides the source of tokens.
#[derive(Debug, Clone, Copy)]
pub(super) enum Cloud {
    Aws,
    Google,
}

#[derive(Clone, Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct SaslDraft {
    pub(super) mechanism: Option<Mechanism>,
    pub(super) jaas: Option<Jaas>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    /// Whether those two are a delegation token (KIP-48).
    is_delegation_token: bool,
    pub(super) cloud: Option<Cloud>,
    aws: AwsOptions,
    pub(super) oauth: OAuthDraft,
    pub(super) kerberos: KerberosDraft,
}

impl SaslDraft {
    pub(super) fn has_credentials(&self) -> bool {
        self.jaas.is_some()
            || self.password.as_ref().is_some_and(|password| !password.is_empty())
            || self.oauth.is_given()
            || self.kerberos.keytab.is_some()
    }

    /// Copies the options of `sasl.jaas.config` over the settings that have the same meaning.
    pub(super) fn apply_jaas(&mut self) -> Result<()> {
        let Some(Jaas { module, mut options }) = self.jaas.take() else { return Ok(()) };
        if !LOGIN_MODULES.contains(&&*module) {
            let known = LOGIN_MODULES.join(", ");
            return Err(Error::invalid(format!(
                "the module in sasl.jaas.config must be one of {known}"
            )));
        }
        if module == "Krb5LoginModule" {
            return self.kerberos.apply_login_module(options);
        }
        self.aws = aws::take_options(&mut options);
        for (name, value) in options {
            match &*name {
                "username" => self.username = Some(value),
                "password" => self.password = Some(value),
                "tokenauth" => self.is_delegation_token = value.eq_ignore_ascii_case("true"),
                _ => match self.oauth.apply_option(&name, &value) {
                    Ok(true) => {}
                    Ok(false) => return Err(unknown_option(&name)),
                    Err(expected) => {
                        return Err(Error::invalid(format!(
                            "{name} in sasl.jaas.config must be {expected}"
                        )));
                    }
                },
            }
        }
        Ok(())
    }

    /// The time that the settings allow for getting a token.
    pub(super) fn timeout(&self) -> Duration {
        self.oauth.timeout
    }

    /// `None` if the credentials are left to the builder.
    pub(super) fn build(
        self,
        dialect: Dialect,
        bootstrap_servers: &[String],
    ) -> Result<Option<Sasl>> {
        let account = self.username.as_deref().zip(self.password.as_deref());
        Ok(match (self.mechanism, self.cloud) {
            // GSSAPI is the default of both other clients. Without a sign of it, the application may
            // be about to give a mechanism of its own.
            (None, _) if !self.kerberos.is_given() => None,
            (None | Some(Mechanism::Gssapi), _) => {
                Some(self.kerberos.build(dialect, self.username, self.password)?)
            }
            (Some(Mechanism::Plain), _) => {
                account.map(|(name, password)| Sasl::plain(name, password))
            }
            (Some(Mechanism::Scram(hash)), _) => account.map(|(name, password)| {
                Sasl::scram(hash, name, password, self.is_delegation_token)
            }),
            (Some(Mechanism::MskIam), _) | (Some(Mechanism::OAuthBearer), Some(Cloud::Aws)) => {
                Some(aws::build(self.aws, self.oauth, bootstrap_servers)?)
            }
            (Some(Mechanism::OAuthBearer), Some(Cloud::Google)) => Some(google(self.oauth)?),
            (Some(Mechanism::OAuthBearer), None) if !self.oauth.is_given() => None,
            (Some(Mechanism::OAuthBearer), None) => Some(oauth_bearer(self.oauth, dialect)?),
        })
    }
}

#[cfg_attr(not(feature = "oidc"), expect(unused_variables, reason = "only OIDC has dialects"))]
fn oauth_bearer(oauth: OAuthDraft, dialect: Dialect) -> Result<Sasl> {
    if let Some(token) = oauth.ready_token() {
        return Ok(Sasl::oauth_bearer(ReadyToken {
            token,
            extensions: Vec::from_iter(oauth.extensions),
        }));
    }
    cfg_select! {
        feature = "oidc" => Ok(Sasl::oauth_bearer(super::oidc::build(oauth, dialect)?)),
        _ => Err(super::values::missing_feature("OIDC", "oidc")),
    }
}

#[cfg(feature = "google-iam")]
fn google(oauth: OAuthDraft) -> Result<Sasl> {
    Ok(Sasl::oauth_bearer(crate::net::sasl::google::GoogleIam(super::oidc::http_client(&oauth)?)))
}

#[cfg(not(feature = "google-iam"))]
fn google(_: OAuthDraft) -> Result<Sasl> {
    Err(super::values::missing_feature("Google's login handler", "google-iam"))
}

fn unknown_option(name: &str) -> Error {
    if name.starts_with("unsecured") {
        return Error::invalid(
            "sasl.jaas.config has options for an unsigned token, which ottla does not make; put one in a file \
             and give sasl.oauthbearer.token.endpoint.url=file:PATH",
        );
    }
    // A stray quote can turn part of a password into a name.
    let is_plain =
        ["aws", "ssl.", "service", "oauth."].iter().any(|prefix| name.starts_with(prefix));
    let name = if is_plain { format!("the option {name}") } else { "an option".into() };
    Error::invalid(format!("sasl.jaas.config has {name} that ottla does not support"))
}
