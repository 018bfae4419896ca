//! Where OAUTHBEARER tokens come from.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ottla::{Client, Dialect, Oidc, Properties, Sasl, Tls, Token};
use protocol_tests::Context;
use protocol_tests::kafka::{Listener, unsigned_jwt};
use protocol_tests::mocks::WebServer;

use crate::sasl::with;
use crate::{BROKER, HOUR, is_refused, on_the_broker, trusting, works};

on_the_broker! {
    read a_cached_token_that_is_refused_is_replaced_before_anyone_hears_of_it;
    read one_oidc_token_serves_every_connection;
    read a_provider_in_trouble_is_retried_and_one_that_refuses_is_believed;
    read oidc_is_set_up_from_either_clients_properties;
}

async fn a_cached_token_that_is_refused_is_replaced_before_anyone_hears_of_it(cx: &Context) {
    let (life, calls) = (std::time::Duration::from_secs(3), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let sasl = Sasl::oauth_bearer(move || {
        let life = if counter.fetch_add(1, SeqCst) == 0 { life } else { HOUR };
        async move { Ok(Token::new(unsigned_jwt("alice", life)).expires_in(HOUR)) }
    });
    with(sasl.clone()).connect().await.unwrap();
    tokio::time::sleep(life + life / 10).await;
    works(cx, with(sasl)).await;
    assert_eq!(calls.load(SeqCst), 2);
}

/// An identity provider over HTTPS. It answers with `statuses` in turn, and the last for good.
fn provider(statuses: &'static [u16]) -> (String, WebServer) {
    let calls = AtomicUsize::new(0);
    let server = WebServer::start(Some(&BROKER.pki.path("broker.pem")), move |_| {
        match statuses[calls.fetch_add(1, SeqCst).min(statuses.len() - 1)] {
            200 => (
                200,
                format!(
                    r#"{{"access_token":"{}","expires_in":3600}}"#,
                    unsigned_jwt("alice", HOUR)
                ),
            ),
            status => (status, r#"{"error":"invalid_client"}"#.to_owned()),
        }
    });
    (format!("{}/token", server.url), server)
}

fn oidc(url: &str) -> Oidc {
    Oidc::new(url, "id", "se cret").unwrap().tls(trusting())
}

async fn one_oidc_token_serves_every_connection(cx: &Context) {
    let (url, server) = provider(&[200]);
    works(cx, with(Sasl::oauth_bearer(oidc(&url).scope("a b").parameter("audience", "k")))).await;
    let [request] = &server.take_requests()[..] else { panic!("it asked more than once") };
    assert_eq!(
        (&*request.line, request.header("authorization")),
        ("POST /token", "Basic aWQ6c2UgY3JldA==")
    );
    assert_eq!(request.body, "grant_type=client_credentials&scope=a+b&audience=k");
}

async fn a_provider_in_trouble_is_retried_and_one_that_refuses_is_believed(_: &Context) {
    let (url, _) = provider(&[503, 429, 200]);
    with(Sasl::oauth_bearer(oidc(&url))).build().unwrap().ready().await.unwrap();
    is_refused(with(Sasl::oauth_bearer(oidc(&url).tls(Tls::new()))), "not trusted").await;
    let (url, _) = provider(&[401]);
    is_refused(with(Sasl::oauth_bearer(oidc(&url))), "401 Unauthorized with invalid_client").await;
}

async fn oidc_is_set_up_from_either_clients_properties(cx: &Context) {
    let ((url, server), ca) = (provider(&[200]), BROKER.pki.path("ca.crt"));
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, unsigned_jwt("alice", HOUR) + "\n").unwrap();
    for own in [
        format!(
            "sasl.oauthbearer.token.endpoint.url={url}
             sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
             sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \\
               clientId='id' clientSecret='s' scope='kafka' extension_pool='main' ssl.truststore.location='{ca}';"
        ),
        format!(
            "sasl.oauthbearer.token.endpoint.url={url}\nsasl.oauthbearer.method=oidc\nsasl.oauthbearer.client.id=id
             sasl.oauthbearer.client.secret=s\nsasl.oauthbearer.scope=kafka\nsasl.oauthbearer.extensions=pool=main
             https.ca.location={ca}"
        ),
        format!("sasl.oauthbearer.token.endpoint.url=file://{}", token.path().display()),
    ] {
        let seed = BROKER.address(Listener::Sasl);
        let text = format!("bootstrap.servers={seed}\nsecurity.protocol=SASL_SSL\nssl.ca.location={ca}\nsasl.mechanism=OAUTHBEARER\n{own}");
        works(cx, Client::from_properties(&Properties::parse(&text).unwrap(), Dialect::Java).unwrap()).await;
    }
    let mut requests = server.take_requests();
    requests.retain(|request| {
        request.header("authorization") == "Basic aWQ6cw==" && request.body.ends_with("scope=kafka")
    });
    assert_eq!(requests.len(), 2);
}
