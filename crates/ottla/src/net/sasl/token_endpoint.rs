//! Requests to an OAuth token endpoint, and its responses (RFC 6749, section 5).

use std::time::Duration;

use bytes::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::http::request::Builder;
use hyper::{Request, StatusCode, Uri};
use serde_json::Value;

use super::Token;
use crate::error::{Error, ErrorKind, Result};
use crate::net::http::{HttpClient, kind_of, place};

pub(crate) const JWT_BEARER_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
/// For a provider that does not say how long its tokens live.
const ASSUMED_LIFE: Duration = Duration::from_secs(60);

pub(super) fn form_request(url: &Uri, fields: &[(&str, &str)]) -> (Builder, Bytes) {
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let request = Request::post(url)
        .header(ACCEPT, "application/json")
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    (request, form.into())
}

/// The body of a successful response.
pub(super) async fn call(http: &HttpClient, request: Builder, body: Bytes) -> Result<Bytes> {
    let place = request.uri_ref().map(place).unwrap_or_default();
    let outcome = async {
        let invalid = |error| Error::invalid("the request is not valid").caused_by(error);
        let response = http.send(request.body(body).map_err(invalid)?).await?;
        check_status(response.status(), response.body())?;
        Ok(response.into_body())
    };
    outcome
        .await
        .map_err(|error: Error| error.context(format_args!("cannot get a token from {place}")))
}

fn check_status(status: StatusCode, body: &[u8]) -> Result<()> {
    if status.is_success() {
        return Ok(());
    }
    // Only the error code is repeated, since a description may quote the credentials. Google's
    // APIs have theirs one level down.
    let error = &json(body)["error"];
    let code = error.as_str().or(error["status"].as_str()).unwrap_or("no token");
    let code = code.escape_debug().to_string();
    Err(Error::new(kind_of(status), format!("it answered {status} with {code:.60}")))
}

/// `Null` if it is not JSON, so that every field is then missing.
pub(super) fn json(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_default()
}

pub(super) fn read_token(response: &Value) -> Result<Token> {
    // Google gives only an ID token if the assertion has a `target_audience`.
    let token = response["access_token"].as_str().or(response["id_token"].as_str());
    let missing =
        || Error::new(ErrorKind::Authentication, "the token endpoint's response has no token");
    // Some providers give the number as text, and some with a fraction.
    let life = &response["expires_in"];
    let seconds = life.as_f64().or_else(|| life.as_str()?.parse().ok());
    let life = seconds.map_or(ASSUMED_LIFE, |seconds| Duration::from_secs(seconds as u64));
    Ok(Token::new(token.ok_or_else(missing)?).expires_in(life))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_read_as_providers_give_them() {
        for (body, seconds) in [
            (r#"{"access_token":"t","id_token":"other","expires_in":300}"#, 300),
            (r#"{"access_token":"t","expires_in":"9"}"#, 9),
            (r#"{"access_token":"t","expires_in":3598.7}"#, 3598),
            (r#"{"access_token":"t","expires_in":-1}"#, 0),
            (r#"{"id_token":"t"}"#, 60),
        ] {
            let token = read_token(&json(body.as_bytes())).unwrap();
            assert_eq!(
                (token.value.expose(), token.life),
                ("t", Some(Duration::from_secs(seconds)))
            );
        }
        assert!(!read_token(&json(b"[]")).unwrap_err().is_retriable());
    }

    #[test]
    fn a_refusal_shows_only_its_code_and_trouble_is_retried() {
        let body = br#"{"error":"invalid_client","error_description":"not hunter2"}"#;
        assert_eq!(
            format!("{:?}", check_status(StatusCode::UNAUTHORIZED, body).unwrap_err()),
            "Authentication: it answered 401 Unauthorized with invalid_client"
        );
        assert!(
            check_status(StatusCode::SERVICE_UNAVAILABLE, b"<html>").unwrap_err().is_retriable()
        );
    }
}
