//! Requests to a registry. Each has a deadline, a bounded response and a few retries.
//!
//! They block the command's own thread, as its output does. The Kafka client's tasks run on others.

use std::time::Duration;

use ottla::Properties;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::Agent;

use super::endpoint::Endpoint;
use super::tls;
use crate::schemas::error::Error;

const TIMEOUT_SETTING: &str = "schema.registry.http.read.timeout.ms";
const DEFAULT_TIMEOUT_MS: u32 = 10_000;
const RETRIES: usize = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const MAX_RESPONSE_SIZE: u64 = 8 << 20;
/// How many characters of the registry's own message an error repeats.
const MAX_MESSAGE_LENGTH: usize = 200;

pub(super) struct Client {
    agent: Agent,
    /// The first is in use. One that fails goes to the back.
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct ErrorResponse {
    error_code: u32,
    #[serde(default)]
    message: String,
}

/// Why one attempt failed.
enum Failed {
    NotFound,
    Retriable(String),
    Fatal(String),
}

impl Client {
    pub(super) fn new(urls: &str, properties: &Properties) -> Result<Self, String> {
        let endpoints = Endpoint::parse_list(urls, properties)?;
        let timeout = properties.get(TIMEOUT_SETTING).map_or(Ok(DEFAULT_TIMEOUT_MS), str::parse);
        let timeout = timeout.map_err(|_| format!("{TIMEOUT_SETTING} must be a whole number"))?;
        let mut config = Agent::config_builder()
            .timeout_global(Some(Duration::from_millis(timeout.into())))
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("ottla/", env!("CARGO_PKG_VERSION")))
            .accept("application/vnd.schemaregistry.v1+json, application/json");
        if endpoints.iter().any(|endpoint| endpoint.url.starts_with("https:")) {
            config = config.tls_config(tls::config(properties)?);
        }
        Ok(Self { agent: config.build().into(), endpoints })
    }

    /// `what` names the thing at `path` in errors.
    pub(super) fn get<T: DeserializeOwned>(&mut self, path: &str, what: &str) -> Result<T, Error> {
        let mut retries_left = RETRIES.max(self.endpoints.len() - 1);
        let mut backoff = FIRST_BACKOFF;
        loop {
            let url = &self.endpoints[0].url;
            match self.attempt(path) {
                Ok(response) => return Ok(response),
                Err(Failed::NotFound) => {
                    return Err(Error::NotFound(format!("the registry at {url} has no {what}")));
                }
                Err(Failed::Retriable(_)) if retries_left > 0 => retries_left -= 1,
                Err(Failed::Retriable(why) | Failed::Fatal(why)) => {
                    return Err(Error::Registry(format!(
                        "cannot get {what} from the registry at {url}: {why}"
                    )));
                }
            }
            self.endpoints.rotate_left(1);
            std::thread::sleep(backoff);
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    fn attempt<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failed> {
        let endpoint = &self.endpoints[0];
        let mut request = self.agent.get(format!("{}{path}", endpoint.url));
        if let Some(authorization) = &endpoint.authorization {
            request = request.header("authorization", authorization);
        }
        let mut response = request.call()?;
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_SIZE).read_to_vec()?;
        let status = response.status();
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(|error| {
                let why = shorten(&error.to_string());
                Failed::Fatal(format!("its response is not a Schema Registry's: {why}"))
            });
        }
        let error = serde_json::from_slice::<ErrorResponse>(&body).ok();
        let why = match &error {
            Some(error) => format!("HTTP {status}: {}", shorten(&error.message)),
            None => format!("HTTP {status}"),
        };
        Err(match (status.as_u16(), error.map(|error| error.error_code)) {
            // No such subject, version or schema. Any other 404 comes from a wrong URL.
            (404, Some(40401..=40403)) => Failed::NotFound,
            (401, _) => Failed::Fatal(format!(
                "{why}; give USER:PASSWORD in the URL or as basic.auth.user.info"
            )),
            (408 | 429 | 500.., _) => Failed::Retriable(why),
            _ => Failed::Fatal(why),
        })
    }
}

impl From<ureq::Error> for Failed {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::BodyExceedsLimit(limit) => {
                Self::Fatal(format!("its response is larger than {} MiB", limit >> 20))
            }
            ureq::Error::Timeout(_) => {
                Self::Retriable(format!("it did not respond within {TIMEOUT_SETTING}"))
            }
            // This is how rustls reports a handshake that failed.
            ureq::Error::Io(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Self::Fatal(format!(
                    "{error}; a private CA is given as schema.registry.ssl.ca.location"
                ))
            }
            ureq::Error::Io(error) => Self::Retriable(error.to_string()),
            error => Self::Retriable(error.to_string()),
        }
    }
}

fn shorten(message: &str) -> String {
    message.chars().take(MAX_MESSAGE_LENGTH).collect()
}
