//! The security settings mean something only together, so they are gathered and then settled.

use std::collections::BTreeMap;
use std::mem::discriminant;

use super::jaas::Jaas;
use crate::error::{Error, Result};
use crate::net::NetSettings;
use crate::net::sasl::scram::Hash;
use crate::net::sasl::{Sasl, Token};
use crate::runtime::blocking;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Protocol {
    pub(super) tls: bool,
    pub(super) sasl: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mechanism {
    Plain,
    Scram(Hash),
    OAuthBearer,
    MskIam,
}

/// A path, or what the file would hold.
#[derive(Clone)]
pub(super) enum Place {
    File(String),
    Text(String),
}

impl Place {
    /// An empty value, as a template leaves one, unsets only the setting that it is given for.
    /// `probe` is librdkafka's word for the system's roots.
    pub(super) fn replace(self, slot: &mut Option<Self>) {
        let (Self::File(value) | Self::Text(value)) = &self;
        if !matches!(&**value, "" | "probe") {
            *slot = Some(self);
        } else {
            slot.take_if(|old| discriminant(old) == discriminant(&self));
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct TlsDraft {
    pub(super) trust: Option<Place>,
    pub(super) trust_password: Option<String>,
    pub(super) store: Option<Place>,
    pub(super) store_password: Option<String>,
    pub(super) certificate: Option<Place>,
    pub(super) key: Option<Place>,
    pub(super) key_password: Option<String>,
    pub(super) any_certificate: bool,
    pub(super) any_host_name: bool,
    /// Whether TLS 1.2 and TLS 1.3 are ruled out.
    pub(super) without: [bool; 2],
}

#[derive(Clone, Default)]
pub(super) struct SaslDraft {
    pub(super) mechanism: Option<Mechanism>,
    pub(super) jaas: Option<Jaas>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    pub(super) uses_msk: bool,
    pub(super) endpoint: Option<String>,
    pub(super) endpoint_trust: Option<Place>,
    endpoint_trust_password: Option<String>,
    pub(super) client_id: Option<String>,
    pub(super) client_secret: Option<String>,
    pub(super) scope: Option<String>,
    pub(super) encodes_credentials: bool,
    pub(super) extensions: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
pub(super) struct Security {
    pub(super) protocol: Option<Protocol>,
    pub(super) tls: TlsDraft,
    pub(super) sasl: SaslDraft,
}

impl Security {
    pub(super) fn apply(self, net: &mut NetSettings, seeds: &[String]) -> Result<()> {
        let has_tls =
            [&self.tls.trust, &self.tls.store, &self.tls.key].iter().any(|place| place.is_some());
        let has_sasl = self.sasl.jaas.is_some()
            || self.sasl.password.is_some()
            || self.sasl.endpoint.is_some();
        let Some(protocol) = self.protocol else {
            // Other clients would connect in plain text, and leave the reader to wonder.
            let forgotten =
                Error::invalid("there are TLS or SASL settings, but no security.protocol");
            return if has_tls || has_sasl { Err(forgotten) } else { Ok(()) };
        };
        if (has_tls && !protocol.tls) || (has_sasl && !protocol.sasl) {
            tracing::warn!("some TLS or SASL settings have no effect under this security.protocol");
        }
        if protocol.tls {
            cfg_select! {
                feature = "tls" => net.tls = Some(self.tls.settle()?),
                _ => return Err(lacking("TLS", "tls")),
            }
        }
        if protocol.sasl {
            net.sasl = self.sasl.settle(seeds)?.map(Some).ok_or_else(|| {
                Error::invalid(
                    "SASL needs sasl.mechanism with credentials: sasl.username and sasl.password, \
                     sasl.jaas.config or sasl.oauthbearer.token.endpoint.url, or else `ClientBuilder::sasl`",
                )
            });
        }
        Ok(())
    }
}

#[cfg(feature = "tls")]
impl Place {
    fn source(self, password: Option<&String>) -> crate::net::tls::TlsSource {
        use crate::net::tls::TlsSource;
        let source = match self {
            Self::File(path) => TlsSource::file(path),
            Self::Text(text) => TlsSource::bytes(text),
        };
        password.into_iter().fold(source, TlsSource::password)
    }
}

#[cfg(feature = "tls")]
impl TlsDraft {
    fn settle(self) -> Result<crate::net::tls::Tls> {
        use crate::net::tls::{Tls, TlsSource, Version};
        let trust = self.trust.map(|place| place.source(self.trust_password.as_ref()));
        let identity =
            [self.store, self.certificate, self.key].into_iter().flatten().map(|place| {
                self.key_password
                    .iter()
                    .fold(place.source(self.store_password.as_ref()), TlsSource::key_password)
            });
        let mut tls = identity.fold(trust.into_iter().fold(Tls::new(), Tls::trust), Tls::identity);
        tls.only = match self.without {
            [false, false] => None,
            [false, true] => Some(Version::Tls12),
            [true, false] => Some(Version::Tls13),
            [true, true] => {
                return Err(Error::invalid("ssl.enabled.protocols must have TLSv1.2 or TLSv1.3"));
            }
        };
        Ok(match (self.any_certificate, self.any_host_name) {
            (true, _) => tls.danger_accept_any_certificate(),
            (_, true) => tls.danger_accept_any_host_name(),
            _ => tls,
        })
    }
}

impl SaslDraft {
    /// `None` if the credentials are left to the builder.
    fn settle(mut self, seeds: &[String]) -> Result<Option<Sasl>> {
        let is_token = self.take_jaas()?;
        let account = self.username.as_deref().zip(self.password.as_deref());
        Ok(match self.mechanism {
            None => None,
            Some(Mechanism::Plain) => account.map(|(name, password)| Sasl::plain(name, password)),
            Some(Mechanism::Scram(hash)) => {
                account.map(|(name, password)| Sasl::scram(hash, name, password, is_token))
            }
            Some(Mechanism::OAuthBearer) if !self.uses_msk => self.bearer()?,
            Some(Mechanism::OAuthBearer | Mechanism::MskIam) => Some(msk(seeds)?),
        })
    }

    /// Gives true if the credentials are a delegation token.
    fn take_jaas(&mut self) -> Result<bool> {
        let Some(Jaas { module, options }) = self.jaas.take() else { return Ok(false) };
        let known =
            ["PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule", "IAMLoginModule"];
        if !known.contains(&&*module) {
            return Err(Error::invalid(format!(
                "the module in sasl.jaas.config must be one of {}",
                known.join(", ")
            )));
        }
        let mut is_token = false;
        for (name, value) in options {
            match &*name {
                "username" => self.username = Some(value),
                "password" => self.password = Some(value),
                "tokenauth" => is_token = value.eq_ignore_ascii_case("true"),
                "clientId" | "oauth.client.id" => self.client_id = Some(value),
                "clientSecret" | "oauth.client.secret" => self.client_secret = Some(value),
                "scope" | "oauth.scope" => self.scope = Some(value),
                "oauth.token.endpoint.uri" => self.endpoint = Some(value),
                "ssl.truststore.location" | "oauth.ssl.truststore.location" => {
                    self.endpoint_trust = Some(Place::File(value))
                }
                "ssl.truststore.password" | "oauth.ssl.truststore.password" => {
                    self.endpoint_trust_password = Some(value)
                }
                "ssl.truststore.type"
                | "oauth.ssl.truststore.type"
                | "serviceName"
                | "awsDebugCreds" => {}
                _ if name.starts_with("extension_") => {
                    drop(self.extensions.insert(name["extension_".len()..].into(), value))
                }
                _ => {
                    // A stray quote can turn part of a password into a name.
                    let is_plain = ["aws", "ssl.", "unsecured", "service", "oauth."]
                        .iter()
                        .any(|s| name.starts_with(s));
                    let name =
                        if is_plain { format!("the option {name}") } else { "an option".into() };
                    return Err(Error::invalid(format!(
                        "sasl.jaas.config has {name} that ottla does not support"
                    )));
                }
            }
        }
        Ok(is_token)
    }

    fn bearer(self) -> Result<Option<Sasl>> {
        let Some(endpoint) = &self.endpoint else { return Ok(None) };
        if let Some(path) = endpoint.strip_prefix("file:") {
            return Ok(Some(token_file(
                path.strip_prefix("//").unwrap_or(path).into(),
                self.extensions,
            )));
        }
        let missing = || Error::invalid("the token endpoint needs a client id and a client secret");
        let (id, secret) = self.client_id.zip(self.client_secret).ok_or_else(missing)?;
        cfg_select! {
            feature = "oidc" => {
                use crate::net::sasl::Oidc;
                use crate::net::tls::Tls;
                let oidc = Oidc::new(endpoint, id, secret)?.encode_credentials(self.encodes_credentials);
                let trust = self.endpoint_trust.map(|place| place.source(self.endpoint_trust_password.as_ref()));
                let oidc = self.scope.into_iter().fold(oidc, Oidc::scope).tls(trust.into_iter().fold(Tls::new(), Tls::trust));
                let oidc = self.extensions.into_iter().fold(oidc, |oidc, (name, value)| oidc.extension(name, value));
                Ok(Some(Sasl::oauth_bearer(oidc)))
            }
            _ => {
                drop((id, secret));
                Err(lacking("OIDC", "oidc"))
            }
        }
    }
}

/// The file is read for each login, since whatever writes it renews it.
fn token_file(path: String, extensions: BTreeMap<String, String>) -> Sasl {
    Sasl::oauth_bearer(move || {
        let (path, extensions) = (path.clone(), extensions.clone());
        async move {
            let unread = format!("cannot read {path}");
            let text = blocking(move || std::fs::read_to_string(path)).await;
            let text = text.map_err(|error| format!("{unread}: {error}"))?;
            if text.trim().is_empty() {
                // It may be in mid-write, so this is worth a retry.
                return Err(format!("{unread}: it is empty").into());
            }
            let token = Token::new(text.trim());
            Ok(extensions
                .into_iter()
                .fold(token, |token, (name, value)| token.extension(name, value)))
        }
    })
}

/// MSK takes OAUTHBEARER wherever it takes its own mechanism. Its host names carry the region.
fn msk(seeds: &[String]) -> Result<Sasl> {
    let in_host =
        seeds.iter().find_map(|seed| seed.split_once(".amazonaws.com")?.0.rsplit('.').next());
    let in_variable = || std::env::var("AWS_REGION").or(std::env::var("AWS_DEFAULT_REGION")).ok();
    let region = in_host.map(str::to_owned).or_else(in_variable);
    let region = region
        .ok_or_else(|| Error::invalid("the seeds do not show the AWS region, so set AWS_REGION"))?;
    cfg_select! {
        feature = "msk-iam" => Ok(Sasl::oauth_bearer(crate::net::sasl::MskIam::from_env(region))),
        _ => Err(lacking(&format!("IAM access to MSK in {region}"), "msk-iam")),
    }
}

#[cfg(not(all(feature = "oidc", feature = "msk-iam")))]
fn lacking(what: &str, feature: &str) -> Error {
    Error::new(
        crate::error::ErrorKind::Unsupported,
        format!("{what} needs ottla's cargo feature `{feature}`"),
    )
}
