//! A JSON Web Token that the client signs, to show a token endpoint who it is (RFC 7523). It serves
//! as a grant (KIP-1139), or in place of a client secret.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ottla_wire::Uuid;
use serde_json::{Map, Value};

use super::secret_file::read_file;
use crate::error::{Error, ErrorKind, Result};
use crate::net::tls::TlsSource;
use crate::net::tls::jws::{self, Algorithm};
use crate::runtime::{blocking, since_epoch};
use crate::types::Secret;

type Object = Map<String, Value>;

#[derive(Debug)]
pub(crate) struct Assertion {
    pub(crate) key: TlsSource,
    pub(crate) algorithm: Algorithm,
    pub(crate) key_id: Option<String>,
    pub(crate) claims: Vec<(&'static str, String)>,
    pub(crate) template: Option<Template>,
    /// For how many seconds it is valid from now, and has been before now, to allow for clocks that differ.
    pub(crate) valid_after: u32,
    pub(crate) valid_before: Option<u32>,
    /// Whether it has a random `jti`, by which the endpoint can refuse a replay.
    pub(crate) has_id: bool,
}

/// A JSON file with more fields, under `header` and `payload`.
#[derive(Debug, Clone)]
pub(crate) struct Template {
    pub(crate) path: String,
    /// It does in the Java client, and not in librdkafka.
    pub(crate) overrides_claims: bool,
}

impl Assertion {
    pub(super) async fn sign(self: &Arc<Self>) -> Result<Secret> {
        let (header, payload) = self.content().await?;
        let text = format!("{}.{}", encode(&header.into()), encode(&payload.into()));
        let assertion = self.clone();
        let sign = move || {
            let signature = jws::sign(&assertion.key, assertion.algorithm, text.as_bytes());
            Ok(signature.map(|bytes| format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))))
        };
        let stopped = |error| Error::new(ErrorKind::Closed, "cannot sign").caused_by(error);
        Ok(Secret::new(blocking(sign).await.map_err(stopped)??))
    }

    async fn content(&self) -> Result<(Object, Object)> {
        let (mut header, mut payload) = match &self.template {
            Some(template) => template.read().await?,
            None => Default::default(),
        };
        let template_wins = self.template.as_ref().is_some_and(|own| own.overrides_claims);
        for (name, value) in &self.claims {
            if !template_wins || !payload.contains_key(*name) {
                payload.insert((*name).into(), value.as_str().into());
            }
        }
        header.insert("alg".into(), self.algorithm.name().into());
        header.insert("typ".into(), "JWT".into());
        if let Some(id) = &self.key_id {
            header.insert("kid".into(), id.as_str().into());
        }
        let now = since_epoch().as_secs();
        payload.insert("iat".into(), now.into());
        payload.insert("exp".into(), (now + u64::from(self.valid_after)).into());
        if let Some(seconds) = self.valid_before {
            payload.insert("nbf".into(), now.saturating_sub(seconds.into()).into());
        }
        if self.has_id {
            payload.insert("jti".into(), Uuid::from_u128(rand::random()).to_string().into());
        }
        Ok((header, payload))
    }
}

impl Template {
    async fn read(&self) -> Result<(Object, Object)> {
        let invalid = |why: String| {
            let path = &self.path;
            Error::invalid(format!(
                "the template {path} must be JSON with the objects `header` and `payload`: {why}"
            ))
        };
        let text = read_file(&self.path).await?;
        let json: Value =
            serde_json::from_str(text.expose()).map_err(|error| invalid(error.to_string()))?;
        match (&json["header"], &json["payload"]) {
            (Value::Object(header), Value::Object(payload)) => {
                Ok((header.clone(), payload.clone()))
            }
            (Value::Object(header), Value::Null) => Ok((header.clone(), Object::new())),
            (Value::Null, Value::Object(payload)) => Ok((Object::new(), payload.clone())),
            _ => Err(invalid("it has something else".into())),
        }
    }
}

/// One part of a token.
pub(super) fn encode(json: &Value) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(json.to_string())
}
