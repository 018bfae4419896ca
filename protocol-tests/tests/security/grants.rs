//! Assertions, beside those of the Java client, and the grants that Strimzi's settings describe.

use std::collections::BTreeMap;
use std::process::Command;

use ottla::{Client, Dialect, Properties};
use protocol_tests::Context;
use protocol_tests::kafka::{Listener, PASSWORD, Peer, unsigned_jwt};
use protocol_tests::mocks::{WebRequest, WebServer, jwt_part};
use serde_json::{Value, json};

use crate::{BROKER, HOUR, on_the_broker};

on_the_broker! {
    read assertions_are_those_of_the_java_client;
    read librdkafkas_names_and_every_form_of_key_sign_assertions;
    read strimzis_options_choose_the_grant;
}

const MODULE: &str =
    "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";
const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

fn provider(identity: Option<&str>) -> WebServer {
    WebServer::start(identity, |_| {
        (200, json!({"access_token": unsigned_jwt("alice", HOUR), "expires_in": 3600}).to_string())
    })
}

fn settings(own: &str) -> String {
    let (broker, trust) = (BROKER.address(Listener::Sasl), BROKER.pki.path("ca.crt"));
    format!(
        "bootstrap.servers={broker}\nsecurity.protocol=SASL_SSL\nssl.truststore.type=PEM\nssl.truststore.location={trust}
         sasl.mechanism=OAUTHBEARER\n{own}"
    )
}

async fn log_in(own: &str, dialect: Dialect) -> ottla::Result<()> {
    Client::from_properties(&Properties::parse(&settings(own))?, dialect)?.connect().await.map(drop)
}

fn save(name: &str, text: &str) -> String {
    std::fs::write(BROKER.pki.path(name), text).unwrap();
    BROKER.pki.path(name)
}

/// Has openssl verify the assertion, and gives its header and its claims, with times counted from `iat`.
fn verified(assertion: &str, key: &str) -> Value {
    let header: Value = serde_json::from_slice(&jwt_part(assertion, 0)).unwrap();
    let mut signature = jwt_part(assertion, 2);
    if header["alg"] == "ES256" {
        assert_eq!(signature.len(), 64);
        let numbers = Vec::from_iter(
            signature.chunks(32).map(|number| der::asn1::Uint::new(number).unwrap()),
        );
        signature = der::Encode::to_der(&numbers).unwrap();
    }
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("signature"), signature).unwrap();
    std::fs::write(directory.path().join("text"), assertion.rsplit_once('.').unwrap().0).unwrap();
    let arguments = ["dgst", "-sha256", "-prverify", key, "-signature", "signature", "text"];
    let output = Command::new("openssl").args(arguments).current_dir(&directory).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let mut claims: Value = serde_json::from_slice(&jwt_part(assertion, 1)).unwrap();
    let issued = claims["iat"].as_i64().unwrap();
    for time in ["iat", "exp", "nbf"] {
        claims[time] = (claims[time].as_i64().unwrap() - issued).into();
    }
    claims["jti"] = claims["jti"].as_str().map(str::len).into();
    json!([header, claims])
}

fn summary(request: &WebRequest, key: &str) -> (BTreeMap<String, Value>, String) {
    let read = |(name, value): (String, String)| {
        let is_signed = name.ends_with("assertion") && value.contains('.');
        (name, if is_signed { verified(&value, key) } else { value.into() })
    };
    (request.form().into_iter().map(read).collect(), request.header("authorization").to_owned())
}

async fn assertions_are_those_of_the_java_client(_: &Context) {
    let provider = provider(None);
    let template = save(
        "template.json",
        r#"{"header":{"kid":"k1","alg":"none"},"payload":{"sub":"file","roles":["a"]}}"#,
    );
    let (rsa, ec) = (BROKER.pki.path("client-rsa.key"), BROKER.pki.path("client.key"));
    let grant = "sasl.oauthbearer.jwt.retriever.class=org.apache.kafka.common.security.oauthbearer.JwtBearerJwtRetriever";
    let signed = |key: &str| {
        format!("~private.key.file={key}\n~claim.iss=app\n~claim.sub=setting\n~claim.aud=idp\n")
    };
    let client = "sasl.oauthbearer.client.credentials.client.id=id\nsasl.oauthbearer.client.credentials.client.secret=unused\n";
    let cases = [
        (
            signed(&rsa)
                + &format!("{grant}\n~template.file={template}\nsasl.oauthbearer.scope=a b"),
            &rsa,
        ),
        (
            signed(&ec)
                + client
                + "~algorithm=ES256\n~claim.jti.include=true\n~claim.exp.seconds=90\n~claim.nbf.seconds=5",
            &ec,
        ),
    ];
    for (own, key) in cases {
        let own = format!(
            "{}\n{MODULE};\nsasl.oauthbearer.token.endpoint.url={}
             sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
            own.replace('~', "sasl.oauthbearer.assertion."),
            provider.url
        );
        Peer::request_token(&settings(&own)).await;
        let javas = summary(&provider.take_requests()[0], key);
        log_in(&own, Dialect::Java).await.unwrap();
        assert_eq!(summary(&provider.take_requests()[0], key), javas);
        assert!(javas.0.values().any(Value::is_array), "{javas:?}");
    }
}

async fn librdkafkas_names_and_every_form_of_key_sign_assertions(_: &Context) {
    let provider = provider(None);
    let key = BROKER.pki.path("client-rsa.key");
    let log_in = async |own: &str| -> ottla::Result<String> {
        let own = own.replace('~', "sasl.oauthbearer.assertion.");
        let grant = format!(
            "sasl.oauthbearer.grant.type={JWT_BEARER}\nsasl.oauthbearer.token.endpoint.url={}",
            provider.url
        );
        log_in(&format!("{grant}\n{own}"), Dialect::Librdkafka).await?;
        Ok(provider.take_requests()[0].form()["assertion"].clone())
    };
    let pem = BROKER.pki.text("client-rsa.key");
    let bare = save(
        "bare.key",
        &Vec::from_iter(pem.lines().filter(|line| !line.starts_with('-'))).concat(),
    );
    let template = save("claims.json", r#"{"header":{},"payload":{"sub":"file"}}"#);
    for own in [
        format!("~private.key.pem={}", pem.replace('\n', "\\n")),
        format!("~private.key.file={bare}"),
        format!(
            "~private.key.file={}\n~private.key.passphrase={PASSWORD}",
            BROKER.pki.path("client-dek-aes256.key")
        ),
    ] {
        let assertion =
            log_in(&format!("{own}\n~claim.sub=setting\n~jwt.template.file={template}"))
                .await
                .unwrap();
        assert_eq!(verified(&assertion, &key)[1]["sub"], "setting");
    }
    assert_eq!(
        log_in(&format!("~file={}", save("assertion", "a.b.c\r\n"))).await.unwrap(),
        "a.b.c"
    );
    for (own, why) in [
        (format!("~private.key.file={key}\n~algorithm=ES256"), "ES256 needs a key on P-256"),
        (format!("~private.key.file={key}\n~jwt.template.file={key}"), "must be JSON"),
        (format!("~private.key.file={key}.missing"), "cannot sign with"),
        (String::new(), "the JWT bearer grant needs"),
    ] {
        let error = log_in(&own).await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

async fn strimzis_options_choose_the_grant(_: &Context) {
    let provider = provider(Some(&BROKER.pki.path("elsewhere.pem")));
    let log_in = async |options: &str| {
        let trust = format!(
            r#"oauth.ssl.truststore.location="{}" oauth.ssl.truststore.type="PEM""#,
            BROKER.pki.path("ca.crt")
        );
        let own = format!(
            "sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler
             {MODULE} oauth.token.endpoint.uri=\"{}\" oauth.client.id=\"id\" {trust} {options};",
            provider.url
        );
        log_in(&own, Dialect::Java).await
    };
    assert!(
        log_in("oauth.client.secret=s")
            .await
            .unwrap_err()
            .to_string()
            .contains("elsewhere.invalid")
    );
    log_in(&format!(
        r#"oauth.access.token.location="{}""#,
        save("access", &unsigned_jwt("alice", HOUR))
    ))
    .await
    .unwrap();
    assert!(provider.take_requests().is_empty());

    let file = save("ready", "from-file\n");
    let kind = "urn%3Aietf%3Aparams%3Aoauth%3Aclient-assertion-type%3Ajwt-bearer";
    for (options, authorization, body) in [
        (
            "oauth.client.secret=s oauth.audience=kafka oauth.username.claim=sub".into(),
            "Basic aWQ6cw==",
            "client_credentials&audience=kafka".into(),
        ),
        (
            format!(r#"oauth.refresh.token=old oauth.refresh.token.location="{file}""#),
            "",
            "refresh_token&refresh_token=from-file&client_id=id".into(),
        ),
        (
            "oauth.client.secret=s oauth.password.grant.username=u oauth.password.grant.password=p"
                .into(),
            "Basic aWQ6cw==",
            "password&username=u&password=p".into(),
        ),
        (
            format!(r#"oauth.client.assertion.location="{file}""#),
            "",
            format!(
                "client_credentials&client_assertion_type={kind}&client_assertion=from-file&client_id=id"
            ),
        ),
    ] {
        log_in(&format!(r#"oauth.ssl.endpoint.identification.algorithm="" {options}"#))
            .await
            .unwrap();
        let request = provider.take_requests().remove(0);
        assert_eq!(
            (request.header("authorization"), &request.body),
            (authorization, &format!("grant_type={body}"))
        );
    }
}
