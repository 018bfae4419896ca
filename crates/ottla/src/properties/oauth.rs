//! Where OAUTHBEARER tokens come from, as Java's, librdkafka's and Strimzi's settings describe it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::tls::{TlsDraft, TlsInput};
use super::values::{Parsed, host_name_check, number, optional, tls_versions};
use crate::net::sasl::credential::Credential;

/// Options of Strimzi's that change nothing here. They are about looking into the token, metrics and
/// retries. A store's content decides its type.
const IDLE_OPTIONS: [&str; 17] = [
    "oauth.access.token.is.jwt",
    "oauth.config.id",
    "oauth.enable.metrics",
    "oauth.fallback.username.claim",
    "oauth.fallback.username.prefix",
    "oauth.http.retries",
    "oauth.http.retry.pause.millis",
    "oauth.include.accept.header",
    "oauth.ssl.secure.random.implementation",
    "oauth.ssl.truststore.type",
    "oauth.tokens.not.jwt",
    "oauth.username.claim",
    "oauth.username.prefix",
    "serviceName",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.truststore.type",
];

#[derive(Clone, Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct OAuthDraft {
    /// A token that needs no endpoint.
    pub(super) token: Option<Credential>,
    pub(super) endpoint: Option<String>,
    pub(super) tls: TlsDraft,
    pub(super) proxy: Option<String>,
    pub(super) timeout: Duration,
    pub(super) client_id: Option<String>,
    pub(super) client_secret: Option<String>,
    pub(super) encodes_credentials: bool,
    pub(super) scope: Option<String>,
    pub(super) audience: Option<String>,
    pub(super) extensions: BTreeMap<String, String>,
    pub(super) longest_life: Option<Duration>,
    /// Java and librdkafka each have a setting that selects the JWT bearer grant.
    pub(super) has_jwt_bearer_retriever: bool,
    pub(super) has_jwt_bearer_grant: bool,
    pub(super) is_azure_imds: bool,
    /// librdkafka's `sasl.oauthbearer.config`.
    pub(super) config: Option<String>,
    /// What Strimzi sends in place of `client_credentials`.
    pub(super) grant_type: Option<String>,
    pub(super) refresh_token: Option<Credential>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    pub(super) assertion: AssertionDraft,
}

#[derive(Clone, Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct AssertionDraft {
    /// One that something else has signed.
    pub(super) ready: Option<Credential>,
    pub(super) kind: Option<String>,
    pub(super) key: Option<TlsInput>,
    pub(super) passphrase: Option<String>,
    pub(super) is_es256: bool,
    pub(super) audience: Option<String>,
    pub(super) issuer: Option<String>,
    pub(super) subject: Option<String>,
    pub(super) valid_after: Option<u32>,
    pub(super) valid_before: Option<u32>,
    pub(super) has_id: bool,
    pub(super) java_template: Option<String>,
    pub(super) librdkafka_template: Option<String>,
}

impl OAuthDraft {
    /// Takes an option of `sasl.jaas.config`, or gives false if it is not about OAuth.
    ///
    /// Options come in the order of their names, so a `.location` wins over the text, as in Strimzi.
    pub(super) fn apply_option(&mut self, name: &str, value: &str) -> Parsed<bool> {
        let text = optional(value).map(Credential::text);
        let file = optional(value).map(Credential::File);
        let own_setting = match name {
            "clientId" => &self.client_id,
            "clientSecret" => &self.client_secret,
            "scope" => &self.scope,
            _ => &None,
        };
        if own_setting.as_ref().is_some_and(|own| !own.is_empty() && own != value) {
            tracing::warn!(
                "{name} in sasl.jaas.config overrides the setting that differs from it, where Java does the reverse; give only one"
            );
        }
        match name {
            "clientId" | "oauth.client.id" => self.client_id = Some(value.into()),
            "clientSecret" | "oauth.client.secret" => self.client_secret = Some(value.into()),
            "scope" | "oauth.scope" => self.scope = optional(value),
            "oauth.audience" => self.audience = optional(value),
            "oauth.token.endpoint.uri" => self.endpoint = optional(value),
            "oauth.access.token" => self.token = text,
            "oauth.access.token.location" => self.token = file.or(self.token.take()),
            "oauth.refresh.token" => self.refresh_token = text,
            "oauth.refresh.token.location" => {
                self.refresh_token = file.or(self.refresh_token.take())
            }
            "oauth.client.assertion" => self.assertion.ready = text,
            "oauth.client.assertion.location" => {
                self.assertion.ready = file.or(self.assertion.ready.take())
            }
            "oauth.client.assertion.type" => self.assertion.kind = optional(value),
            "oauth.client.credentials.grant.type" => self.grant_type = optional(value),
            "oauth.password.grant.username" => self.username = optional(value),
            "oauth.password.grant.password" => self.password = optional(value),
            "oauth.max.token.expiry.seconds" => {
                let seconds = u64::try_from(number::<i64>(value)?).ok();
                self.longest_life = seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
            }
            "oauth.connect.timeout.seconds" | "oauth.read.timeout.seconds" => {
                self.timeout = self.timeout.max(Duration::from_secs(number(value)?));
            }
            _ if IDLE_OPTIONS.contains(&name) => {}
            _ => {
                match name.strip_prefix("extension_").or(name.strip_prefix("oauth.sasl.extension."))
                {
                    Some(extension) => drop(self.extensions.insert(extension.into(), value.into())),
                    None => return self.apply_tls_option(name.trim_start_matches("oauth."), value),
                }
            }
        }
        Ok(true)
    }

    /// These are for the connection to the token endpoint.
    fn apply_tls_option(&mut self, name: &str, value: &str) -> Parsed<bool> {
        let tls = &mut self.tls;
        match name {
            "ssl.truststore.location" => TlsInput::File(value.into()).store_in(&mut tls.trust),
            "ssl.truststore.certificates" => TlsInput::Text(value.into()).store_in(&mut tls.trust),
            "ssl.truststore.password" => tls.trust_password = optional(value),
            "ssl.keystore.location" => TlsInput::File(value.into()).store_in(&mut tls.store),
            "ssl.keystore.password" => tls.store_password = optional(value),
            "ssl.keystore.certificate.chain" => {
                TlsInput::Text(value.into()).store_in(&mut tls.certificate)
            }
            "ssl.keystore.key" => TlsInput::Text(value.into()).store_in(&mut tls.key),
            "ssl.key.password" => tls.key_password = optional(value),
            "ssl.enabled.protocols" => tls.versions = tls_versions(value)?,
            "ssl.endpoint.identification.algorithm" => tls.any_host_name = !host_name_check(value)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Whether there is anywhere to get a token from.
    pub(super) fn is_given(&self) -> bool {
        self.token.is_some() || self.endpoint.is_some() || self.is_azure_imds
    }

    /// A token that is given as it is, or in a file.
    pub(super) fn ready_token(&self) -> Option<Credential> {
        let path = self.endpoint.as_ref().and_then(|url| url.strip_prefix("file:"));
        let file =
            path.map(|path| Credential::File(path.strip_prefix("//").unwrap_or(path).into()));
        self.token.clone().or(file)
    }
}
