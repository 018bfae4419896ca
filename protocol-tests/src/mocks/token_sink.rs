//! A broker that notes the OAUTHBEARER token of each login, and then refuses it. It stands in for
//! managed services, whose tokens Apache Kafka cannot validate.

use std::io::{Read, Write};
use std::sync::Arc;

use ottla_wire::ResponseError::SaslAuthenticationFailed;
use ottla_wire::frame::{Incoming, encode_response};
use ottla_wire::guard;
use ottla_wire::messages::api_versions_response::ApiVersion;
use ottla_wire::messages::{
    ApiKey, ApiVersionsResponse, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeResponse,
};
use parking_lot::Mutex;

/// The running broker.
pub struct TokenSink {
    /// Its `host:port`.
    pub address: String,
    last: Arc<Mutex<Option<String>>>,
}

impl TokenSink {
    /// Starts it.
    pub fn start() -> Self {
        let last = Arc::<Mutex<Option<String>>>::default();
        let seen = last.clone();
        let address = super::listen(move |mut client| {
            loop {
                let mut len = [0; 4];
                client.read_exact(&mut len)?;
                let mut frame = vec![0; u32::from_be_bytes(len) as usize];
                client.read_exact(&mut frame)?;
                let Incoming { key, version, correlation_id, body, .. } =
                    Incoming::parse(&frame.into()).unwrap();
                let response = match key {
                    ApiKey::ApiVersions => encode_response(correlation_id, version, &versions()),
                    ApiKey::SaslHandshake => {
                        encode_response(correlation_id, version, &SaslHandshakeResponse::default())
                    }
                    _ => {
                        let request: SaslAuthenticateRequest =
                            guard::decode(body, version).unwrap();
                        let message = String::from_utf8_lossy(&request.auth_bytes);
                        let token = message
                            .split('\x01')
                            .find_map(|field| field.strip_prefix("auth=Bearer "));
                        *seen.lock() = token.map(str::to_owned);
                        let refusal = SaslAuthenticateResponse::default()
                            .with_error_code(SaslAuthenticationFailed.code());
                        encode_response(correlation_id, version, &refusal)
                    }
                };
                client.write_all(&response.unwrap())?;
            }
        });
        Self { address, last }
    }

    /// The latest since the last call.
    pub fn take_token(&self) -> Option<String> {
        self.last.lock().take()
    }
}

fn versions() -> ApiVersionsResponse {
    let keys = [ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];
    let apis = keys.map(|key| ApiVersion::default().with_api_key(key as i16).with_max_version(1));
    ApiVersionsResponse::default().with_api_keys(apis.into())
}
