use std::net::SocketAddr;
use std::sync::Arc;

use ottla::{
    Client, ClientBuilder, DialFuture, DialTarget, Dialect, Dialer, Properties, Socket, TcpDialer,
    Tls, TlsSource,
};
use parking_lot::Mutex;
use protocol_tests::kafka::{Form, Listener, PASSWORD};
use protocol_tests::{Context, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{BROKER, file, is_refused, on_the_broker, to, trusting, works};

on_the_broker! {
    read cipher_suites_curves_and_address_families_can_be_narrowed;
    read both_versions_work_and_the_older_can_be_refused;
    read trust_is_read_from_every_format;
    read an_identity_is_read_from_every_format;
    read a_certificate_that_is_untrusted_expired_or_for_another_host_is_refused;
    read every_form_of_certificate_works_under_both_versions;
    read ciphers_that_rustls_lacks_are_named;
    read a_revoked_broker_is_refused_and_the_others_are_not;
    read of_several_keys_the_one_that_the_broker_asks_for_is_shown;
    read only_the_alarming_calls_let_those_through;
    read a_missing_or_foreign_client_certificate_is_refused;
    read a_file_that_cannot_be_used_is_named_when_the_client_is_built;
    read renewed_files_are_used_for_new_connections_and_broken_ones_are_not;
    read each_connection_names_its_own_broker_whatever_the_rewrite;
    read a_rustls_configuration_is_used_as_it_is;
    read the_wrong_kind_of_listener_is_named;
}

async fn both_versions_work_and_the_older_can_be_refused(cx: &Context) {
    works(cx, to(Listener::Tls).tls(trusting().require_tls13())).await;
    works(cx, to(Listener::Old).tls(trusting())).await;
    is_refused(to(Listener::Old).tls(trusting().require_tls13()), "no TLS version").await;
}

fn configured(listener: Listener, settings: &[(&str, &str)]) -> ClientBuilder {
    let mut properties = Properties::from_iter(settings.iter().copied());
    properties.set("bootstrap.servers", BROKER.address(listener));
    properties.set("security.protocol", "SSL");
    Client::from_properties(&properties, Dialect::Java).unwrap()
}

async fn every_form_of_certificate_works_under_both_versions(cx: &Context) {
    for form in Form::ALL {
        let root = BROKER.pki.path(&format!("{form:?}/root.crt"));
        for version in ["TLSv1.2", "TLSv1.3"] {
            println!("{form:?} under {version}");
            let settings =
                [("ssl.truststore.location", &*root), ("ssl.enabled.protocols", version)];
            works(cx, configured(Listener::Presenting(form), &settings)).await;
        }
        let unverified = Tls::new().danger_accept_any_certificate();
        to(Listener::Presenting(form)).tls(unverified).connect().await.unwrap();
    }
}

async fn ciphers_that_rustls_lacks_are_named(_: &Context) {
    for (listener, number) in [(Listener::Cbc, "0xc028"), (Listener::Dhe, "0x009f")] {
        let error = to(listener).tls(trusting()).connect().await.unwrap_err().to_string();
        assert!(error.contains(number) && error.contains("no CBC, DHE"), "{error}");
    }
}

async fn a_revoked_broker_is_refused_and_the_others_are_not(cx: &Context) {
    let (ca, list) = (BROKER.pki.path("ca.crt"), BROKER.pki.path("ca.crl"));
    let settings = [("ssl.ca.location", &*ca), ("ssl.crl.location", &list)];
    works(cx, configured(Listener::Tls, &settings)).await;
    is_refused(configured(Listener::Old, &settings), "has been revoked").await;
}

async fn of_several_keys_the_one_that_the_broker_asks_for_is_shown(_: &Context) {
    for sources in [
        vec![file("two-keys.p12").password("plain-ascii")],
        vec![file("two-keys.jks").password("plain-ascii")],
        vec![file("stranger.pem"), file("client.pem")],
        vec![file("client.pem"), file("stranger.pem")],
        vec![file("client-expired.pem"), file("client-k256.pem"), file("client-rsa.pem")],
    ] {
        let tls = sources.iter().cloned().fold(trusting(), Tls::identity);
        let connected = to(Listener::Mutual).tls(tls).connect().await;
        assert!(connected.is_ok(), "{sources:?}: {connected:?}");
    }
}

async fn trust_is_read_from_every_format(_: &Context) {
    for source in [
        file("bundle.crt"),
        file("ca.der"),
        file("directory"),
        file("ca.p12").password(PASSWORD),
        file("ca-java.p12").password("plain-ascii"),
        file("ca.jks").password(PASSWORD),
        file("ca.jks"),
        file("ca.jks").password(format!("{PASSWORD} ")),
        file("ca-trusted.crt"),
        file("ca-for-servers.crt"),
        TlsSource::bytes(BROKER.pki.text("ca.crt")),
    ] {
        let connected = to(Listener::Tls).tls(Tls::new().trust(source.clone())).connect().await;
        assert!(connected.is_ok(), "{source:?}: {connected:?}");
    }
    to(Listener::SelfSigned)
        .tls(Tls::new().trust(file("self-signed.crt")))
        .connect()
        .await
        .unwrap();
    to(Listener::Tls).tls(Tls::new().trust(file("broker.crt"))).connect().await.unwrap();
}

/// The broker knows only the root, so the intermediate has to be sent.
async fn an_identity_is_read_from_every_format(cx: &Context) {
    for sources in [
        vec![file("client.pem")],
        vec![file("intermediate.crt"), file("client.key"), file("client.crt")],
        vec![file("client-chain.crt"), file("client-encrypted.key").password(PASSWORD)],
        vec![file("client-rsa.crt"), file("client-pkcs1.key")],
        vec![file("client-v1.pem")],
        vec![file("client-p521.pem")],
        vec![file("client-p521.crt"), file("client-p521-dek.key").password(PASSWORD)],
        vec![file("client-chain.crt"), file("client-3des.key").password(PASSWORD)],
        vec![file("client-rsa.crt"), file("client-dek-aes128.key").password(PASSWORD)],
        vec![file("client-rsa.crt"), file("client-dek-aes192.key").password(PASSWORD)],
        vec![file("client-rsa.crt"), file("client-dek-des3.key").password(PASSWORD)],
        vec![
            file("client-rsa.crt"),
            TlsSource::bytes(BROKER.pki.text("client-dek-aes256.key").replace('\n', ""))
                .password(PASSWORD),
        ],
        vec![file("client.p12").password(format!("{PASSWORD}\t "))],
        vec![file("client.p12").password(PASSWORD)],
        vec![file("client.jks").password(PASSWORD).key_password("key-password")],
        vec![TlsSource::bytes(BROKER.pki.text("client.pem"))],
    ] {
        println!("{sources:?}");
        works(cx, to(Listener::Mutual).tls(sources.into_iter().fold(trusting(), Tls::identity)))
            .await;
    }
}

async fn a_certificate_that_is_untrusted_expired_or_for_another_host_is_refused(_: &Context) {
    is_refused(to(Listener::Tls).tls(Tls::new()), "not trusted").await;
    is_refused(to(Listener::Tls).tls(Tls::new().trust(file("other-ca.crt"))), "not trusted").await;
    is_refused(to(Listener::SelfSigned).tls(trusting()), "self-signed and not trusted").await;
    is_refused(to(Listener::Expired).tls(trusting()), "expired").await;
    is_refused(to(Listener::Expired).tls(Tls::new().trust(file("expired.crt"))), "expired").await;
    is_refused(
        to(Listener::Elsewhere).tls(Tls::new().trust(file("elsewhere.crt"))),
        "elsewhere.invalid",
    )
    .await;
    is_refused(to(Listener::Elsewhere).tls(trusting()), "elsewhere.invalid").await;
}

async fn only_the_alarming_calls_let_those_through(_: &Context) {
    to(Listener::Elsewhere).tls(trusting().danger_accept_any_host_name()).connect().await.unwrap();
    is_refused(to(Listener::Expired).tls(trusting().danger_accept_any_host_name()), "expired")
        .await;
    to(Listener::Expired).tls(Tls::new().danger_accept_any_certificate()).connect().await.unwrap();
}

async fn a_missing_or_foreign_client_certificate_is_refused(_: &Context) {
    for tls in [trusting(), trusting().identity(file("stranger.pem"))] {
        is_refused(to(Listener::Mutual).tls(tls), "needs a client certificate").await;
    }
}

async fn a_file_that_cannot_be_used_is_named_when_the_client_is_built(_: &Context) {
    let identity = |sources: &[TlsSource]| sources.iter().cloned().fold(Tls::new(), Tls::identity);
    for (tls, why) in [
        (Tls::new().trust(file("missing.crt")), "missing.crt\" for TLS: No such file"),
        (Tls::new().trust(file("ca.key")), "holds no certificate"),
        (Tls::new().trust(file("ca.p12")), "needs its password"),
        (Tls::new().trust(file("client.ext")), "not PEM, DER, PKCS#12 or JKS"),
        (identity(&[file("client.p12").password("hush")]), "the password is wrong"),
        (identity(&[file("client.jks").password("hush")]), "the password is wrong"),
        (identity(&[file("client.jks").password(PASSWORD)]), "the key's password is wrong"),
        (identity(&[file("client-encrypted.key")]), "needs its password"),
        (identity(&[file("client-encrypted.key").password("hush")]), "password is wrong"),
        (identity(&[file("client-3des.key").password("hush")]), "password is wrong"),
        (identity(&[file("client-dek-des3.key")]), "needs its password"),
        (identity(&[file("client-dek-des3.key").password("hush")]), "password is wrong"),
        (
            identity(&[file("client-dek-camellia128.key").password(PASSWORD)]),
            "openssl pkcs8 -topk8",
        ),
        (identity(&[file("client-k256.pem")]), "the key must be"),
        (Tls::new().trust(file("ca-for-mail.crt")), "no certificate that servers may use"),
        (Tls::new().trust(file("ca-rejected.crt")), "no certificate that servers may use"),
        (trusting().revocation_list(file("ca.crt")), "holds no revocation list"),
        (trusting().revocation_list(file("ca.der")), "not a revocation list"),
        (identity(&[file("client.crt")]), "needs one private key"),
        (identity(&[file("client.crt"), file("stranger.key")]), "no certificate for its key"),
    ] {
        let error = to(Listener::Tls).tls(tls).build().unwrap_err().to_string();
        assert!(error.contains(why) && !error.contains("hush"), "{error}");
    }
}

async fn renewed_files_are_used_for_new_connections_and_broken_ones_are_not(cx: &Context) {
    let (directory, topic) = (tempfile::tempdir().unwrap(), crate::topic(cx).await);
    let path = directory.path().join("identity.pem");
    let install = |text: &str| std::fs::write(&path, text).unwrap();
    install(&BROKER.pki.text("stranger.pem"));
    let client =
        to(Listener::Mutual).tls(trusting().identity(TlsSource::file(&path))).build().unwrap();
    client.ready().await.unwrap_err();
    install(&BROKER.pki.text("client.pem"));
    within("the new certificate", async { while client.ready().await.is_err() {} }).await;
    // Each producer has connections of its own.
    install(&BROKER.pki.text("client.pem")[..400]);
    protocol_tests::workload::write(&client, &topic, 0..1).await;
}

/// Keeps the first bytes of each connection, which are the TLS hello.
#[derive(Clone, Default)]
struct Eavesdropper(Arc<Mutex<Vec<(String, String)>>>);

impl Dialer for Eavesdropper {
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
            let (mut broker, (ours, mut theirs)) =
                (TcpDialer::new().connect(target, address).await?, tokio::io::duplex(1 << 16));
            let (heard, host) = (self.0.clone(), target.host.to_owned());
            tokio::spawn(async move {
                let mut hello = Vec::with_capacity(1 << 16);
                theirs.read_buf(&mut hello).await?;
                heard.lock().push((host, String::from_utf8_lossy(&hello).into_owned()));
                broker.write_all(&hello).await?;
                tokio::io::copy_bidirectional(&mut theirs, &mut broker).await
            });
            Ok(Box::new(ours) as Box<dyn Socket>)
        })
    }
}

async fn each_connection_names_its_own_broker_whatever_the_rewrite(cx: &Context) {
    let (heard, address) = (Eavesdropper::default(), BROKER.address(Listener::Tls));
    let port: u16 = address.rsplit(':').next().unwrap().parse().unwrap();
    let through = |seed: &str, tls| {
        let builder = Client::builder([seed]).tls(tls).dialer(heard.clone());
        builder.rewrite_address(move |_| Some(("127.0.0.1".to_owned(), port)))
    };
    works(cx, through("localhost.:1", trusting())).await;
    is_refused(through("seed.invalid:1", trusting()), "seed.invalid:1 (by way of 127.0.0.1").await;

    heard.0.lock().clear();
    works(cx, through("seed.invalid:1", trusting().danger_accept_any_host_name())).await;
    let heard = heard.0.lock();
    assert!(heard.iter().all(|(dialled, _)| dialled == "127.0.0.1"));
    assert!(heard[0].1.contains("seed.invalid") && heard.last().unwrap().1.contains("localhost"));
}

async fn a_rustls_configuration_is_used_as_it_is(cx: &Context) {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(std::fs::read(BROKER.pki.path("ca.der")).unwrap().into()).unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(rustls_graviola::default_provider().into());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let tls = Tls::from_rustls(config.with_no_client_auth());
    works(cx, to(Listener::Tls).tls(tls.clone())).await;
    assert!(to(Listener::Tls).tls(tls.require_tls13()).build().is_err());
}

async fn the_wrong_kind_of_listener_is_named(cx: &Context) {
    let plain = || Client::builder(cx.seeds());
    for (builder, why) in [
        (to(Listener::Tls), "set security.protocol to SSL"),
        (plain().tls(trusting()), "plain-text listener"),
        (to(Listener::Clear), "needs SASL"),
        (to(Listener::Sasl).tls(trusting()), "needs SASL"),
        (plain().sasl(ottla::Sasl::plain("a", "b")), "may not use SASL"),
        (Client::builder(["SASL_SSL://localhost"]), "needs security.protocol=SASL_SSL"),
    ] {
        let error = builder.connect().await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

async fn cipher_suites_curves_and_address_families_can_be_narrowed(_: &Context) {
    let connect = async |setting: &str| {
        let (broker, trust) = (BROKER.address(Listener::Old), BROKER.pki.path("ca.crt"));
        let text = format!(
            "bootstrap.servers={broker}\nsecurity.protocol=ssl\nssl.ca.location={trust}\n{setting}"
        );
        let properties = ottla::Properties::parse(&text)?;
        ottla::Client::from_properties(&properties, ottla::Dialect::Java)?.connect().await
    };
    for setting in [
        "ssl.cipher.suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        "ssl.cipher.suites=ECDHE+AES256:!aNULL",
        "ssl.curves.list=secp384r1",
        "broker.address.family=v4",
    ] {
        connect(setting).await.unwrap();
    }
    // This listener has an RSA key, TLS 1.2 and an IPv4 address.
    for setting in [
        "ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        "ssl.cipher.suites=DEFAULT:!aRSA",
        "ssl.cipher.suites=TLS_RSA_WITH_AES_128_CBC_SHA",
        "ssl.curves.list=brainpoolP256r1",
        "broker.address.family=v6",
    ] {
        let error = connect(setting).await.unwrap_err().to_string();
        assert!(error.contains(setting.split('=').next().unwrap()), "{setting}: {error}");
    }
}
