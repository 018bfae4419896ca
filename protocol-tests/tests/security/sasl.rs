use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ottla::{
    ClientBuilder, DialFuture, DialTarget, Dialer, ErrorKind, Sasl, SaslContext, SaslMechanism,
    SaslSession, Socket, TcpDialer, Token, UserFuture,
};
use protocol_tests::kafka::{Listener, PASSWORD, unsigned_jwt};
use protocol_tests::workload::*;
use protocol_tests::{Context, within};
use tokio::io::AsyncReadExt;

use crate::{HOUR, is_refused, on_the_broker, to, topic, trusting, works};

on_the_broker! {
    read every_mechanism_logs_in;
    read a_wrong_password_or_mechanism_fails_at_once;
    read what_the_acls_deny_is_reported;
    read a_mechanism_of_the_applications_own_works;
    write sessions_are_renewed_on_live_connections_under_load;
    read a_renewal_that_is_refused_leads_to_a_new_connection;
    read a_connection_that_breaks_anywhere_in_its_handshake_is_retried;
    write a_broker_that_restarts_is_logged_in_to_again;
    read no_secret_is_logged_or_shown;
}

fn mechanisms(user: &'static str, password: &'static str) -> [Sasl; 4] {
    let token =
        move || if password == PASSWORD { unsigned_jwt(user, HOUR) } else { password.into() };
    [
        Sasl::plain(user, password),
        Sasl::scram_sha_256(user, password),
        Sasl::scram_sha_512(user, password),
        Sasl::oauth_bearer(
            move || async move { Ok(Token::new(token()).extension("pool", "main")) },
        ),
    ]
}

pub(crate) fn with(sasl: Sasl) -> ClientBuilder {
    to(Listener::Sasl).tls(trusting()).sasl(sasl)
}

async fn every_mechanism_logs_in(cx: &Context) {
    for sasl in mechanisms("alice", PASSWORD) {
        works(cx, with(sasl)).await;
    }
    works(cx, to(Listener::Clear).sasl(Sasl::plain("alice", PASSWORD))).await;
}

async fn a_wrong_password_or_mechanism_fails_at_once(_: &Context) {
    for sasl in mechanisms("alice", "wrong") {
        is_refused(with(sasl), "SASL_AUTHENTICATION_FAILED").await;
    }
    is_refused(to(Listener::Clear).sasl(Sasl::scram_sha_512("alice", PASSWORD)), "offers PLAIN")
        .await;
    assert!(with(Sasl::plain("alice", "")).build().unwrap_err().to_string().contains("empty"));
}

async fn what_the_acls_deny_is_reported(cx: &Context) {
    let (topic, client) =
        (topic(cx).await, with(Sasl::plain("bob", PASSWORD)).connect().await.unwrap());
    let delivery = client.producer().build().unwrap().send(numbered(&topic, 0)).await.unwrap();
    let mut member = client.consumer().group("g").subscribe([&topic]).unwrap();
    let mut reader = client.consumer().assign([(&topic[..], 0)]).unwrap();
    for error in [
        within("a refusal", delivery).await.unwrap_err(),
        within("a refusal", member.recv()).await.unwrap_err(),
        within("a refusal", reader.recv()).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error}");
    }
}

async fn a_mechanism_of_the_applications_own_works(cx: &Context) {
    struct Own;
    impl SaslMechanism for Own {
        fn name(&self) -> &str {
            "PLAIN"
        }

        fn start(&self, broker: &SaslContext<'_>) -> Box<dyn SaslSession> {
            assert_eq!(broker.host, "127.0.0.1");
            Box::new(Own)
        }
    }
    impl SaslSession for Own {
        fn step<'a>(&'a mut self, challenge: Option<&'a [u8]>) -> UserFuture<'a, Option<Vec<u8>>> {
            Box::pin(async move {
                Ok(challenge.is_none().then(|| format!("alice\0alice\0{PASSWORD}").into()))
            })
        }
    }
    works(cx, with(Sasl::custom(Own))).await;
}

/// Counts connections, and ends each after `limit` gives so many bytes from the broker.
#[derive(Clone)]
struct Meter {
    dials: Arc<AtomicU64>,
    limit: fn(u64) -> u64,
}

impl Dialer for Meter {
    fn resolve<'a>(&'a self, target: DialTarget<'a>) -> DialFuture<'a, Vec<SocketAddr>> {
        const TCP: &TcpDialer = &TcpDialer::new();
        TCP.resolve(target)
    }

    fn connect<'a>(
        &'a self,
        target: DialTarget<'a>,
        address: SocketAddr,
    ) -> DialFuture<'a, Box<dyn Socket>> {
        Box::pin(async move {
            let (read, write) = tokio::io::split(TcpDialer::new().connect(target, address).await?);
            let limit = (self.limit)(self.dials.fetch_add(1, SeqCst));
            Ok(Box::new(tokio::io::join(read.take(limit), write)) as Box<dyn Socket>)
        })
    }
}

/// Produces and consumes through several sessions. Gives the connections made after the start.
async fn under_load(cx: &Context, sasl: Sasl) -> u64 {
    let (topic, meter) = (topic(cx).await, Meter { dials: Arc::default(), limit: |_| u64::MAX });
    let client =
        to(Listener::Brief).tls(trusting()).sasl(sasl).dialer(meter.clone()).build().unwrap();
    let mut producer = client.producer().batch_size(300).build().unwrap();
    let mut consumer = client.consumer().group(&topic).subscribe([&topic]).unwrap();
    write(&client, &topic, 0..100).await;
    send(&producer, &topic, 100..200).await;
    let mut numbers = read(&mut consumer, 200).await;
    let (began, dials, mut sent) = (Instant::now(), meter.dials.load(SeqCst), 200);
    while began.elapsed() < Duration::from_secs(5) {
        send(&producer, &topic, sent..sent + 200).await;
        numbers.extend(read(&mut consumer, 200).await);
        sent += 200;
    }
    producer.flush().await.unwrap();
    assert_once_in_order(&numbers, 0..sent);
    assert_once_in_order(&numbers_in(&cx.probe.records(&topic).await), 0..sent);
    meter.dials.load(SeqCst) - dials
}

async fn sessions_are_renewed_on_live_connections_under_load(cx: &Context) {
    for sasl in mechanisms("alice", PASSWORD) {
        // Without renewal, each of three connections would be cut twice.
        let dials = under_load(cx, sasl.clone()).await;
        assert!(dials < 3, "{sasl:?} needed {dials} more connections");
    }
}

/// A broker refuses a renewal under another name, as MSK does when a role's session changes.
async fn a_renewal_that_is_refused_leads_to_a_new_connection(cx: &Context) {
    let began = Instant::now();
    let user = move || if began.elapsed().as_secs() % 4 < 2 { "alice" } else { "carol" };
    let sasl =
        Sasl::oauth_bearer(move || async move { Ok(Token::new(unsigned_jwt(user(), HOUR))) });
    assert!(under_load(cx, sasl).await >= 3);
}

async fn a_connection_that_breaks_anywhere_in_its_handshake_is_retried(cx: &Context) {
    let meter =
        Meter { dials: Arc::default(), limit: |dial| if dial < 40 { dial * 80 } else { u64::MAX } };
    let pauses = ottla::RetryPolicy::default()
        .first_backoff(Duration::from_millis(1))
        .max_backoff(Duration::from_millis(5));
    let client = with(Sasl::scram_sha_256("alice", PASSWORD))
        .dialer(meter.clone())
        .retry(pauses)
        .build()
        .unwrap();
    write(&client, &topic(cx).await, 0..1).await;
    assert!(meter.dials.load(SeqCst) > 20);
}

async fn a_broker_that_restarts_is_logged_in_to_again(cx: &Context) {
    let (topic, client) =
        (topic(cx).await, with(Sasl::scram_sha_512("alice", PASSWORD)).build().unwrap());
    let mut consumer = client.consumer().subscribe([&topic]).unwrap();
    // The handshakes of a new producer hang, and then break.
    cx.freeze(1);
    let writing = write(&client, &topic, 0..10);
    let restart = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        cx.kill(1);
        cx.revive(&[1]).await;
    };
    tokio::join!(writing, restart);
    assert_once_in_order(&read(&mut consumer, 10).await, 0..10);
}

async fn no_secret_is_logged_or_shown(cx: &Context) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(Arc::new(log.reopen().unwrap()));
    let (_logging, mut shown) = (tracing::subscriber::set_default(logger.finish()), String::new());
    for sasl in mechanisms("alice", PASSWORD).into_iter().chain(mechanisms("alice", "hush-wrong")) {
        let tls = trusting().identity(crate::file("client.p12").password(PASSWORD));
        let builder = with(sasl.clone()).tls(tls.clone());
        shown += &format!("{sasl:?} {tls:?} {builder:?} {:?}", builder.clone().connect().await);
    }
    works(cx, with(Sasl::plain("alice", PASSWORD))).await;
    shown += &std::fs::read_to_string(log).unwrap();
    assert!(shown.contains("connected") && shown.contains("SASL_AUTHENTICATION_FAILED"));
    // Every unsigned token begins with the second.
    assert!(!shown.contains("hush") && !shown.contains("eyJhbGci"), "{shown}");
}
