//! Each kind of Google's Application Default Credentials.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use protocol_tests::mocks::jwt_part;
use serde_json::json;

use super::{Machine, json, make_keys};

const SETTINGS: &str = "sasl.mechanism=OAUTHBEARER
    sasl.login.callback.handler.class=com.google.cloud.hosted.kafka.auth.GcpLoginCallbackHandler
    sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;";
const ACCOUNT: &str = "/computeMetadata/v1/instance/service-accounts/default";
const IMPERSONATE: &str = "WEB/v1/projects/-/serviceAccounts/app@example.com:generateAccessToken";

fn google() -> Machine {
    Machine::new(|request| {
        let id_token =
            format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"email":"user@example.com"}"#));
        let token = |token: &str| {
            json!({"access_token": token, "expires_in": 1800, "id_token": id_token}).to_string()
        };
        let is_metadata = request.header("metadata-flavor") == "Google";
        match request.line.split('?').next().unwrap() {
            "POST /token" => (200, token("hush-own")),
            "GET /subject" if request.header("metadata") == "True" => {
                (200, r#"{"value":"hush-subject"}"#.into())
            }
            line if line.ends_with(":generateAccessToken")
                && request.header("authorization") == "Bearer hush-own" =>
            {
                (200, r#"{"accessToken":"hush-borrowed"}"#.into())
            }
            line if is_metadata && line == format!("GET {ACCOUNT}/token") => {
                (200, token("hush-instance"))
            }
            line if is_metadata && line == format!("GET {ACCOUNT}/email") => {
                (200, "vm@example.com".into())
            }
            _ => (403, r#"{"error":{"status":"PERMISSION_DENIED","message":"hush"}}"#.into()),
        }
    })
}

/// The principal and the access token, from a token in the form of Google's login handler.
fn identity(machine: &Machine, variables: &[(&str, &str)]) -> Result<String, String> {
    let token = machine.log_in(SETTINGS, variables)?;
    assert_eq!(json(&jwt_part(&token, 0)), json!({"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"}));
    let claims = json(&jwt_part(&token, 1));
    assert!(
        claims["scope"] == "kafka"
            && claims["exp"].as_u64() >= claims["iat"].as_u64().map(|at| at + 1800)
    );
    Ok(format!(
        "{} {}",
        claims["sub"].as_str().unwrap(),
        String::from_utf8(jwt_part(&token, 2)).unwrap()
    ))
}

fn with_file(machine: &Machine, file: serde_json::Value) -> Result<String, String> {
    identity(
        machine,
        &[("GOOGLE_APPLICATION_CREDENTIALS", &machine.write("google.json", &file.to_string()))],
    )
}

fn user() -> serde_json::Value {
    json!({"type": "authorized_user", "client_id": "id", "client_secret": "hush", "refresh_token": "hush-refresh", "token_uri": "WEB/token"})
}

#[test]
fn gclouds_file_comes_before_the_metadata_server() {
    let machine = google();
    assert_eq!(identity(&machine, &[]).unwrap(), "vm@example.com hush-instance");
    assert_eq!(
        identity(&machine, &[("GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL", "pod")]).unwrap(),
        "pod hush-instance"
    );
    assert!(
        identity(&machine, &[("NO_GCE_CHECK", "true")])
            .unwrap_err()
            .contains("GOOGLE_APPLICATION_CREDENTIALS is not set")
    );
    machine.write(
        ".config/gcloud/application_default_credentials.json",
        &format!("\u{feff}{}", user()),
    );
    assert_eq!(identity(&machine, &[]).unwrap(), "user@example.com hush-own");
    let form = machine.web.take_requests().pop().unwrap().form();
    assert_eq!((&*form["grant_type"], &*form["refresh_token"]), ("refresh_token", "hush-refresh"));
}

#[test]
fn a_user_or_another_platform_acts_as_a_service_account() {
    let machine = google();
    let mut file = json!({"type": "impersonated_service_account", "source_credentials": user(), "service_account_impersonation_url": IMPERSONATE});
    assert_eq!(with_file(&machine, file.clone()).unwrap(), "app@example.com hush-borrowed");
    file["service_account_impersonation_url"] = "WEB/other".into();
    assert!(
        with_file(&machine, file).unwrap_err().contains("403 Forbidden with PERMISSION_DENIED")
    );

    let by_url = json!({"url": "WEB/subject", "headers": {"Metadata": "True"}, "format": {"type": "json", "subject_token_field_name": "value"}});
    for source in [json!({"file": machine.write("subject", "hush-subject\n")}), by_url] {
        let mut file = json!({"type": "external_account", "audience": "pool", "subject_token_type": "jwt", "token_url": "WEB/token", "credential_source": source});
        assert!(
            with_file(&machine, file.clone())
                .unwrap_err()
                .contains("set GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL")
        );
        assert_eq!(
            machine.web.take_requests().pop().unwrap().form()["subject_token"],
            "hush-subject"
        );
        file["service_account_impersonation_url"] = IMPERSONATE.into();
        file["workforce_pool_user_project"] = "payer".into();
        assert_eq!(with_file(&machine, file.clone()).unwrap(), "app@example.com hush-borrowed");
        let exchange = || {
            machine
                .web
                .take_requests()
                .into_iter()
                .rfind(|request| request.line == "POST /token")
                .unwrap()
        };
        assert_eq!(exchange().form()["options"], r#"{"userProject":"payer"}"#);
        (file["client_id"], file["client_secret"]) = ("a".into(), "b".into());
        with_file(&machine, file).unwrap();
        assert_eq!(exchange().header("authorization"), "Basic YTpi");
    }
    assert!(with_file(&machine, json!({"type": "other"})).unwrap_err().contains("whose type is"));
}

#[test]
#[ignore = "needs openssl: use `just test-kafka`"]
fn a_service_accounts_key_signs_an_assertion() {
    let machine = google();
    make_keys(machine.home.path());
    // The line breaks keep any `WEB` in the key from being taken for the mock's URL.
    let key = std::fs::read_to_string(machine.home.path().join("key.pem"))
        .unwrap()
        .replace("WEB", "W\nEB");
    let file = json!({"type": "service_account", "client_email": "app@example.com", "private_key": key, "private_key_id": "k1", "token_uri": "WEB/token"});
    assert_eq!(with_file(&machine, file).unwrap(), "app@example.com hush-own");
    let assertion = &machine.web.take_requests()[0].form()["assertion"];
    assert_eq!(json(&jwt_part(assertion, 0)), json!({"alg": "RS256", "typ": "JWT", "kid": "k1"}));
    let claims = json(&jwt_part(assertion, 1));
    assert!(
        claims["iss"] == "app@example.com"
            && claims["aud"] == "https://oauth2.googleapis.com/token"
    );
    assert_eq!(claims["scope"], "https://www.googleapis.com/auth/cloud-platform");
}

#[test]
fn the_settings_for_googles_local_helper_have_no_scheme() {
    let machine = Machine::new(|_| (200, r#"{"access_token":"hush","expires_in":3599.2}"#.into()));
    let settings = |endpoint: &str| {
        format!(
            "sasl.mechanisms=OAUTHBEARER\nsasl.oauthbearer.method=oidc\nsasl.oauthbearer.token.endpoint.url={endpoint}
             sasl.oauthbearer.client.id=unused\nsasl.oauthbearer.client.secret=unused"
        )
    };
    assert_eq!(
        machine
            .log_in(&settings(&machine.web.address.replace("127.0.0.1", "localhost")), &[])
            .unwrap(),
        "hush"
    );
    assert!(
        machine
            .log_in(&settings("idp.invalid/token"), &[])
            .unwrap_err()
            .contains("must begin with https://")
    );
}
