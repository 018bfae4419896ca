//! One real broker with a listener for each kind of security, and with ACLs.
//!
//! `alice`, `CN=client` and anonymous clients may do anything, and `bob` nothing.

use std::fmt::Write;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::cluster::Extras;
use super::{Form, Kafka, Pki, Release};
use crate::{Context, GroupProtocol};

/// Of every user and key store. SASLprep would change it, and a narrow character set break it.
pub const PASSWORD: &str = "hush-pä§wörd-Ⅸ";

/// A listener of the broker.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Listener {
    /// TLS, advertised as `localhost`, as `Presenting` is. The others are advertised as `127.0.0.1`.
    Tls,
    /// TLS 1.2 only, with an RSA key.
    Old,
    /// TLS, and a client certificate is required.
    Mutual,
    /// TLS with a certificate that has expired.
    Expired,
    /// TLS with a certificate for another host.
    Elsewhere,
    /// TLS with a certificate that is its own authority.
    SelfSigned,
    /// SASL over TLS, with every mechanism.
    Sasl,
    /// SASL in plain text, with PLAIN only.
    Clear,
    /// Like `Sasl`, with sessions of two seconds.
    Brief,
    /// TLS 1.2 with only CBC ciphers.
    Cbc,
    /// TLS 1.2 with only DHE ciphers.
    Dhe,
    /// TLS with a chain in this form.
    Presenting(Form),
}

/// Each with its protocol and its key store.
fn listeners() -> Vec<(Listener, &'static str, String)> {
    let fixed = [
        (Listener::Tls, "SSL", "broker"),
        (Listener::Old, "SSL", "broker-rsa"),
        (Listener::Mutual, "SSL", "broker"),
        (Listener::Expired, "SSL", "expired"),
        (Listener::Elsewhere, "SSL", "elsewhere"),
        (Listener::SelfSigned, "SSL", "self-signed"),
        (Listener::Sasl, "SASL_SSL", "broker"),
        (Listener::Clear, "SASL_PLAINTEXT", "broker"),
        (Listener::Brief, "SASL_SSL", "broker"),
        (Listener::Cbc, "SSL", "broker-rsa"),
        (Listener::Dhe, "SSL", "broker-rsa"),
    ];
    let fixed = fixed.map(|(listener, protocol, store)| (listener, protocol, store.to_owned()));
    let forms =
        Form::ALL.map(|form| (Listener::Presenting(form), "SSL", format!("{form:?}/store")));
    fixed.into_iter().chain(forms).collect()
}

/// The running broker.
pub struct Secured {
    /// Its certificates, and those for clients.
    pub pki: Pki,
    kafka: Arc<Kafka>,
    ports: Vec<u16>,
}

impl Secured {
    /// Starts it, on the chosen release. See [`Kafka::start`] for `for_speed`.
    pub fn start(for_speed: bool) -> Self {
        // The first release that can format its storage with SCRAM users (KIP-900).
        super::require(Some("3.5"));
        let (pki, ports) = (Pki::make(PASSWORD), OnceLock::new());
        let release = Release::chosen();
        let users = ["256", "512"].iter().flat_map(|bits| {
            ["alice", "bob"].map(|name| {
                [
                    "--add-scram".to_owned(),
                    format!("SCRAM-SHA-{bits}=[name={name},password={PASSWORD}]"),
                ]
            })
        });
        let edit = |spare: &[u16], settings: String| {
            secure(&pki, ports.get_or_init(|| spare.to_vec()), settings)
        };
        let extras = Extras {
            ports: listeners().len(),
            edit: &edit,
            format: &Vec::from_iter(users.flatten()),
            java: &[format!("-Djava.security.properties={}", pki.path("java.security"))],
        };
        let kafka = Arc::new(Kafka::start_with(release, 1, for_speed, &extras));
        Self { pki, kafka, ports: ports.into_inner().unwrap() }
    }

    /// The `host:port` that a listener advertises.
    pub fn address(&self, listener: Listener) -> String {
        let index = listeners().iter().position(|(own, ..)| *own == listener).unwrap();
        format!("{}:{}", host(listener), self.ports[index])
    }

    /// Access through the broker's plain-text listener.
    pub fn context(&self, name: &str) -> Context {
        Context::new(self.kafka.clone(), name, GroupProtocol::Auto)
    }
}

fn host(listener: Listener) -> &'static str {
    if matches!(listener, Listener::Tls | Listener::Presenting(_)) {
        "localhost"
    } else {
        "127.0.0.1"
    }
}

fn secure(pki: &Pki, ports: &[u16], mut settings: String) -> String {
    settings += "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:alice;User:carol;User:CN=client
delegation.token.secret.key=of-this-test
";
    if settings.contains("process.roles=controller") {
        return settings;
    }
    // Java reads this file as Latin-1.
    let password: String = PASSWORD.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    let module = |name: &str, options: &str| {
        format!("org.apache.kafka.common.security.{name}LoginModule required {options};")
    };
    let mechanisms = [
        (
            "plain",
            module("plain.Plain", &format!(r#"user_alice="{password}" user_bob="{password}""#)),
        ),
        ("scram-sha-256", module("scram.Scram", "")),
        ("scram-sha-512", module("scram.Scram", "")),
        (
            "oauthbearer",
            module("oauthbearer.OAuthBearer", r#"unsecuredLoginStringClaim_sub="broker""#),
        ),
    ];
    for ((listener, protocol, store), port) in listeners().into_iter().zip(ports) {
        let name = format!("{listener:?}").to_uppercase().replace(['(', ')'], "");
        settings = settings
            .replace("\nlisteners=", &format!("\nlisteners={name}://127.0.0.1:{port},"))
            .replace(
                "advertised.listeners=",
                &format!("advertised.listeners={name}://{}:{port},", host(listener)),
            )
            .replace("protocol.map=", &format!("protocol.map={name}:{protocol},"));
        let mut set = |key: &str, value: &str| {
            writeln!(settings, "listener.name.{}.{key}={value}", name.to_lowercase()).unwrap()
        };
        set("ssl.keystore.type", "PEM");
        set("ssl.keystore.location", &pki.path(&format!("{store}.pem")));
        set("ssl.truststore.type", "PEM");
        set("ssl.truststore.location", &pki.path("ca.crt"));
        match listener {
            Listener::Old => set("ssl.enabled.protocols", "TLSv1.2"),
            Listener::Cbc => set("ssl.cipher.suites", "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA384"),
            Listener::Dhe => set("ssl.cipher.suites", "TLS_DHE_RSA_WITH_AES_256_GCM_SHA384"),
            Listener::Mutual => set("ssl.client.auth", "required"),
            Listener::Clear => set("sasl.enabled.mechanisms", "PLAIN"),
            _ => set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER"),
        }
        for (mechanism, jaas) in &mechanisms {
            set(&format!("{mechanism}.sasl.jaas.config"), jaas);
            if listener == Listener::Brief {
                set(&format!("{mechanism}.connections.max.reauth.ms"), "2000");
            }
        }
    }
    settings
}

/// A token for `user`, of the unsigned kind that a broker accepts by default.
pub fn unsigned_jwt(user: &str, life: Duration) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let claims = format!(
        r#"{{"sub":"{user}","iat":{},"exp":{}}}"#,
        now.as_secs() - 10,
        (now + life).as_secs_f64()
    );
    [r#"{"alg":"none"}"#, &claims, ""].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}
