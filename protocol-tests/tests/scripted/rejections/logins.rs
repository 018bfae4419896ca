//! A login that brokers refuse for a while, as Amazon MSK's do during a rolling restart.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use ottla::{Client, DialFuture, DialTarget, Dialer, ErrorKind, Sasl, Socket};
use ottla_wire::ResponseError::SaslAuthenticationFailed;
use ottla_wire::frame::{self, Incoming};
use ottla_wire::messages::api_versions_response::ApiVersion;
use ottla_wire::messages::{
    ApiKey, ApiVersionsRequest, SaslAuthenticateResponse, SaslHandshakeResponse,
};
use protocol_tests::workload::*;
use protocol_tests::{Context, Tap};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};

use crate::{SECOND, logged, script};

/// Answers SASL requests in front of the testkit, which has none, and passes the others on.
#[derive(Clone)]
struct SaslListener {
    tap: Tap,
    refuses: Arc<AtomicBool>,
}

impl SaslListener {
    fn with_client(cx: &Context) -> (Self, Client) {
        let (builder, tap) = cx.tapped();
        tap.rewrite_answers::<ApiVersionsRequest>(|response| {
            for key in [ApiKey::SaslHandshake, ApiKey::SaslAuthenticate] {
                let api = ApiVersion::default().with_api_key(key as i16).with_max_version(1);
                response.api_keys.push(api);
            }
        });
        let listener = Self { tap, refuses: Arc::default() };
        let builder = builder.dialer(listener.clone()).sasl(Sasl::plain("user", "password"));
        (listener, builder.build().unwrap())
    }

    fn refuse(&self, refuses: bool) {
        self.refuses.store(refuses, Ordering::SeqCst);
    }

    async fn serve(self, mut client: impl Socket, mut broker: Box<dyn Socket>) -> io::Result<()> {
        loop {
            let frame = read_frame(&mut client).await?;
            let Incoming { key, version, correlation_id, .. } =
                Incoming::parse(&frame.slice(4..)).unwrap();
            match key {
                ApiKey::SaslHandshake => {
                    let response = SaslHandshakeResponse::default();
                    let response = frame::encode_response(correlation_id, version, &response);
                    client.write_all(&response.unwrap()).await?;
                }
                ApiKey::SaslAuthenticate => {
                    let refuses = self.refuses.load(Ordering::SeqCst);
                    let code = if refuses { SaslAuthenticationFailed.code() } else { 0 };
                    let response = SaslAuthenticateResponse::default().with_error_code(code);
                    let response = frame::encode_response(correlation_id, version, &response);
                    client.write_all(&response.unwrap()).await?;
                    if !refuses {
                        tokio::io::copy_bidirectional(&mut client, &mut broker).await?;
                    }
                    return Ok(());
                }
                _ => {
                    broker.write_all(&frame).await?;
                    client.write_all(&read_frame(&mut broker).await?).await?;
                }
            }
        }
    }
}

impl Dialer for SaslListener {
    fn resolve<'a>(&'a self, target: DialTarget<'a>) -> DialFuture<'a, Vec<SocketAddr>> {
        self.tap.resolve(target)
    }

    fn connect<'a>(
        &'a self,
        target: DialTarget<'a>,
        address: SocketAddr,
    ) -> DialFuture<'a, Box<dyn Socket>> {
        Box::pin(async move {
            let broker = self.tap.connect(target, address).await?;
            let (ours, theirs) = tokio::io::duplex(64 << 10);
            tokio::spawn(self.clone().serve(theirs, broker));
            Ok(Box::new(ours) as Box<dyn Socket>)
        })
    }
}

/// A whole frame, with its length.
async fn read_frame(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let len = socket.read_u32().await?;
    let mut frame = len.to_be_bytes().to_vec();
    frame.resize(4 + len as usize, 0);
    socket.read_exact(&mut frame[4..]).await?;
    Ok(frame.into())
}

#[test]
fn records_wait_while_a_login_that_has_worked_is_refused() {
    script(async |cluster, cx| {
        cluster.create_topic("new", 3);
        let (listener, client) = SaslListener::with_client(cx);
        let producer = client.producer().build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();

        listener.refuse(true);
        listener.tap.cut();
        // This one needs metadata and a producer id too, and brokers that have not been used yet.
        let newcomer = client.producer().build().unwrap();
        for number in 1..150 {
            producer.send(numbered("t", number)).await.unwrap();
            newcomer.send(numbered("new", number)).await.unwrap();
            sleep(SECOND / 100).await;
        }
        assert_eq!(logged(cluster), [0]);
        listener.refuse(false);

        producer.close().await.unwrap();
        newcomer.close().await.unwrap();
        assert_eq!(logged(cluster), Vec::from_iter(0..150));
    });
}

#[test]
fn a_login_that_stays_refused_is_named_at_the_deadline() {
    script(async |_, cx| {
        let (listener, client) = SaslListener::with_client(cx);
        let producer = client.producer().delivery_timeout(5 * SECOND).build().unwrap();
        producer.send(numbered("t", 0)).await.unwrap().await.unwrap();
        listener.refuse(true);
        listener.tap.cut();

        let began = Instant::now();
        let error = producer.send(numbered("t", 1)).await.unwrap().await.unwrap_err();
        assert_eq!((error.kind(), began.elapsed().as_secs()), (ErrorKind::TimedOut, 5));
        assert!(error.to_string().contains("SASL_AUTHENTICATION_FAILED"), "{error}");
    });
}

#[test]
fn a_login_that_has_never_worked_fails_records_at_once() {
    script(async |_, cx| {
        let (listener, client) = SaslListener::with_client(cx);
        listener.refuse(true);
        let producer = client.producer().build().unwrap();
        let began = Instant::now();
        let error = producer.send(numbered("t", 0)).await.unwrap().await.unwrap_err();
        assert_eq!((error.kind(), began.elapsed().as_secs()), (ErrorKind::Authentication, 0));
    });
}
