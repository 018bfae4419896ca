//! Where OAUTHBEARER tokens come from.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ottla::{Client, Dialect, Oidc, Properties, Sasl, Tls, Token};
use parking_lot::Mutex;
use protocol_tests::Context;
use protocol_tests::kafka::{Listener, unsigned_jwt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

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
async fn provider(statuses: &'static [u16]) -> (String, Arc<Mutex<Vec<String>>>) {
    let own = BROKER.pki.path("broker.pem");
    let config =
        rustls::ServerConfig::builder_with_provider(rustls_graviola::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(
        vec![CertificateDer::from_pem_file(&own).unwrap()],
        PrivateKeyDer::from_pem_file(&own).unwrap(),
    );
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let (listener, requests) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<String>>>::default());
    let (url, seen) =
        (format!("https://{}/token", listener.local_addr().unwrap()), requests.clone());
    tokio::spawn(async move {
        loop {
            let Ok(mut socket) = acceptor.accept(listener.accept().await.unwrap().0).await else {
                continue;
            };
            let mut request = Vec::new();
            while !String::from_utf8_lossy(&request).contains("grant_type")
                && socket.read_buf(&mut request).await.unwrap() > 0
            {}
            let status = statuses[seen.lock().len().min(statuses.len() - 1)];
            seen.lock().push(String::from_utf8(request).unwrap());
            let body = match status {
                200 => format!(
                    r#"{{"access_token":"{}","expires_in":3600}}"#,
                    unsigned_jwt("alice", HOUR)
                ),
                _ => r#"{"error":"invalid_client"}"#.to_owned(),
            };
            let answer = format!(
                "HTTP/1.1 {status} X\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n",
                body.len()
            );
            socket.write_all(answer.as_bytes()).await.unwrap();
            socket.flush().await.unwrap();
        }
    });
    (url, requests)
}

fn oidc(url: &str) -> Oidc {
    Oidc::new(url, "id", "se cret").unwrap().tls(trusting())
}

async fn one_oidc_token_serves_every_connection(cx: &Context) {
    let (url, requests) = provider(&[200]).await;
    works(cx, with(Sasl::oauth_bearer(oidc(&url).scope("a b").parameter("audience", "k")))).await;
    let [request] = &requests.lock().clone()[..] else { panic!("it asked more than once") };
    assert!(
        request.starts_with("POST /token HTTP/1.1") && request.contains("Basic aWQ6c2UgY3JldA=="),
        "{request}"
    );
    assert!(
        request.ends_with("\r\n\r\ngrant_type=client_credentials&scope=a+b&audience=k"),
        "{request}"
    );
}

async fn a_provider_in_trouble_is_retried_and_one_that_refuses_is_believed(_: &Context) {
    let (url, _) = provider(&[503, 429, 200]).await;
    with(Sasl::oauth_bearer(oidc(&url))).build().unwrap().ready().await.unwrap();
    is_refused(with(Sasl::oauth_bearer(oidc(&url).tls(Tls::new()))), "not trusted").await;
    let (url, _) = provider(&[401]).await;
    is_refused(with(Sasl::oauth_bearer(oidc(&url))), "401 Unauthorized with invalid_client").await;
}

async fn oidc_is_set_up_from_either_clients_properties(cx: &Context) {
    let ((url, requests), ca) = (provider(&[200]).await, BROKER.pki.path("ca.crt"));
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
    assert_eq!(
        requests
            .lock()
            .iter()
            .filter(|r| r.contains("Basic aWQ6cw==") && r.ends_with("scope=kafka"))
            .count(),
        2
    );
}
