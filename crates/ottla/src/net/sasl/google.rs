//! Tokens for Google's Managed Service for Apache Kafka: an access token from Google's Application
//! Default Credentials (AIP-4110), wrapped as Google's login handler for Java wraps it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::{Request, Uri};
use serde_json::{Value, json};

use super::assertion::{Assertion, encode};
use super::secret_file::read_file;
use super::token_endpoint::{self, JWT_BEARER_GRANT, call, form_request, read_token};
use super::{Token, TokenContext, TokenProvider};
use crate::error::{Error, ErrorKind, Result, UserFuture};
use crate::net::http::{HttpClient, Proxy, parse_url};
use crate::net::tls::jws::Algorithm;
use crate::net::tls::{Tls, TlsSource};
use crate::runtime::{blocking, since_epoch};
use crate::types::Secret;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const PRINCIPAL_VARIABLE: &str = "GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL";
/// The life that is asked for, where there is a choice.
const LIFE_SECONDS: u32 = 3600;

pub(crate) struct GoogleIam(pub(crate) HttpClient);

/// An access token, and whose it is.
struct Access {
    token: Token,
    email: Option<String>,
}

impl TokenProvider for GoogleIam {
    fn token<'a>(&'a self, _: &'a TokenContext) -> UserFuture<'a, Token> {
        Box::pin(async move { Ok(wrap(self.access().await?)?) })
    }
}

impl GoogleIam {
    /// The file is read for each token, so a rotated key needs no restart.
    async fn access(&self) -> Result<Access> {
        let Some(path) = credentials_file().await else {
            return from_metadata_server().await.map_err(|error| {
                error.context(
                    "GOOGLE_APPLICATION_CREDENTIALS is not set, `gcloud auth application-default login` has \
                     left no file, and Google's metadata server gave no credentials",
                )
            });
        };
        let file = token_endpoint::json(read_file(&path).await?.expose().as_bytes());
        self.use_file(&file).await.map_err(|error| error.context(format_args!("with {path}")))
    }

    async fn use_file(&self, file: &Value) -> Result<Access> {
        let own = file.get("source_credentials").unwrap_or(file);
        let access = match own["type"].as_str() {
            Some("service_account") => self.service_account(own).await?,
            Some("authorized_user") => self.user(own).await?,
            Some("external_account") => self.external_account(own).await?,
            _ => {
                return Err(Error::invalid(
                    "it must be JSON whose type is service_account, authorized_user, external_account or \
                     impersonated_service_account",
                ));
            }
        };
        match file["service_account_impersonation_url"].as_str() {
            Some(url) => self.impersonate(access, url, &file["delegates"]).await,
            None => Ok(access),
        }
    }

    /// AIP-4112.
    async fn service_account(&self, file: &Value) -> Result<Access> {
        let email = field(file, "client_email")?;
        let assertion = Arc::new(Assertion {
            key: TlsSource::bytes(field(file, "private_key")?),
            algorithm: Algorithm::Rs256,
            key_id: file["private_key_id"].as_str().map(str::to_owned),
            claims: vec![("iss", email.into()), ("aud", TOKEN_URL.into()), ("scope", SCOPE.into())],
            template: None,
            valid_after: LIFE_SECONDS,
            valid_before: None,
            has_id: false,
        });
        let assertion = assertion.sign().await?;
        let form = [("grant_type", JWT_BEARER_GRANT), ("assertion", assertion.expose())];
        let response = self.post(&token_url(file)?, &form).await?;
        Ok(Access { token: read_token(&response)?, email: Some(email.into()) })
    }

    /// AIP-4113. The address is in the ID token that comes with the access token.
    async fn user(&self, file: &Value) -> Result<Access> {
        let mut form = vec![("grant_type", "refresh_token")];
        for name in ["client_id", "client_secret", "refresh_token"] {
            form.push((name, field(file, name)?));
        }
        let response = self.post(&token_url(file)?, &form).await?;
        let payload = response["id_token"].as_str().and_then(|token| token.split('.').nth(1));
        let payload =
            BASE64_URL_SAFE_NO_PAD.decode(payload.unwrap_or_default()).unwrap_or_default();
        let email = token_endpoint::json(&payload)["email"].as_str().map(str::to_owned);
        Ok(Access { token: read_token(&response)?, email })
    }

    /// AIP-4117: another platform's token is exchanged for one of Google's (RFC 8693).
    async fn external_account(&self, file: &Value) -> Result<Access> {
        let subject_token = self.subject_token(&file["credential_source"]).await?;
        let mut form = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("audience", field(file, "audience")?),
            ("scope", SCOPE),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("subject_token", subject_token.expose()),
            ("subject_token_type", field(file, "subject_token_type")?),
        ];
        let client = file["client_id"].as_str().zip(file["client_secret"].as_str());
        // A workforce pool must name the project that pays, unless a client id implies it.
        let project = file["workforce_pool_user_project"].as_str().filter(|_| client.is_none());
        let options = project.map(|project| json!({"userProject": project}).to_string());
        form.extend(options.as_deref().map(|options| ("options", options)));
        let (mut request, body) =
            form_request(&parse_url("token_url", field(file, "token_url")?)?, &form);
        if let Some((id, secret)) = client {
            let credentials = BASE64_STANDARD.encode(format!("{id}:{secret}"));
            request = request.header(AUTHORIZATION, format!("Basic {credentials}"));
        }
        let response = token_endpoint::json(&call(&self.0, request, body).await?);
        Ok(Access { token: read_token(&response)?, email: None })
    }

    async fn subject_token(&self, source: &Value) -> Result<Secret> {
        let text = match (source["file"].as_str(), source["url"].as_str()) {
            (Some(path), _) => read_file(path).await?,
            // A source on AWS has a URL too, but needs a signed request.
            (_, Some(url)) if source["environment_id"].is_null() => {
                let mut request = Request::get(parse_url("the credential_source", url)?);
                for (name, value) in source["headers"].as_object().into_iter().flatten() {
                    request = request.header(name, value.as_str().unwrap_or_default());
                }
                let body = call(&self.0, request, Bytes::new()).await?;
                Secret::new(String::from_utf8_lossy(&body).trim())
            }
            _ => {
                let message = "its credential_source must be a file or a URL, and not AWS, a program or a certificate";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        match source["format"]["subject_token_field_name"].as_str() {
            Some(name) => {
                Ok(Secret::new(field(&token_endpoint::json(text.expose().as_bytes()), name)?))
            }
            None => Ok(text),
        }
    }

    /// The URL ends in `serviceAccounts/EMAIL:generateAccessToken`.
    async fn impersonate(&self, own: Access, url: &str, delegates: &Value) -> Result<Access> {
        let request = Request::post(parse_url("service_account_impersonation_url", url)?)
            .header(AUTHORIZATION, format!("Bearer {}", own.token.value.expose()))
            .header(CONTENT_TYPE, "application/json");
        let body = json!({"scope": [SCOPE], "lifetime": format!("{LIFE_SECONDS}s"), "delegates": delegates});
        let response =
            token_endpoint::json(&call(&self.0, request, body.to_string().into()).await?);
        let token = Token::new(field(&response, "accessToken")?);
        let email = url.rsplit('/').next().and_then(|last| last.split(':').next());
        Ok(Access {
            token: token.expires_in(Duration::from_secs(LIFE_SECONDS.into())),
            email: email.map(str::to_owned),
        })
    }

    async fn post(&self, url: &Uri, form: &[(&str, &str)]) -> Result<Value> {
        let (request, body) = form_request(url, form);
        Ok(token_endpoint::json(&call(&self.0, request, body).await?))
    }
}

async fn credentials_file() -> Option<String> {
    if let Some(path) = variable("GOOGLE_APPLICATION_CREDENTIALS") {
        return Some(path);
    }
    let directory = match variable("CLOUDSDK_CONFIG") {
        Some(directory) => PathBuf::from(directory),
        None if cfg!(windows) => PathBuf::from(variable("APPDATA")?).join("gcloud"),
        None => std::env::home_dir()?.join(".config/gcloud"),
    };
    let path = directory.join("application_default_credentials.json");
    blocking(move || path.metadata().map(|_| path.display().to_string())).await.ok()
}

/// AIP-4115. The server is the machine's own, so no proxy can reach it.
async fn from_metadata_server() -> Result<Access> {
    if variable("NO_GCE_CHECK").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err(Error::new(ErrorKind::Authentication, "NO_GCE_CHECK is set"));
    }
    let http = HttpClient::new(Tls::new(), Proxy::None);
    let host = variable("GCE_METADATA_HOST").unwrap_or_else(|| "metadata.google.internal".into());
    let get = async |what: &str| {
        let url =
            format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/{what}");
        let request = Request::get(parse_url("GCE_METADATA_HOST", &url)?);
        call(&http, request.header("Metadata-Flavor", "Google"), Bytes::new()).await
    };
    let token = read_token(&token_endpoint::json(&get(&format!("token?scopes={SCOPE}")).await?))?;
    let email = String::from_utf8_lossy(&get("email").await?).trim().to_owned();
    Ok(Access { token, email: Some(email) })
}

/// The result has the shape of a JWT, with the access token where the signature would be.
fn wrap(access: Access) -> Result<Token> {
    let Some(principal) = variable(PRINCIPAL_VARIABLE).or(access.email) else {
        let message =
            format!("Google's credentials do not say whose they are, so set {PRINCIPAL_VARIABLE}");
        return Err(Error::invalid(message));
    };
    let life = access.token.life.unwrap_or_default();
    let now = since_epoch().as_secs();
    let header = json!({"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"});
    let expiry = now.saturating_add(life.as_secs());
    let claims = json!({"exp": expiry, "iat": now, "scope": "kafka", "sub": principal});
    let token = BASE64_URL_SAFE_NO_PAD.encode(access.token.value.expose());
    Ok(Token::new(format!("{}.{}.{token}", encode(&header), encode(&claims))).expires_in(life))
}

fn token_url(file: &Value) -> Result<Uri> {
    parse_url("token_uri", file["token_uri"].as_str().unwrap_or(TOKEN_URL))
}

fn field<'a>(object: &'a Value, name: &str) -> Result<&'a str> {
    object[name].as_str().ok_or_else(|| Error::invalid(format!("the field {name} is missing")))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
