//! `ottla doctor` on real brokers that are set up wrongly, or reached with the wrong settings.

use std::net::TcpListener;
use std::sync::LazyLock;

use protocol_tests::kafka::{Listener, PASSWORD, Proxied, Release, Secured};
use protocol_tests::{Context, eventually, kafka_scenarios};
use serde_json::Value;

use crate::{attempt, run};

kafka_scenarios! {
    shared a_sound_cluster_passes_every_step;
    shared a_wrong_advertised_address_is_named since "4.4";
    shared each_mistake_in_tls_is_named since "3.5";
    shared each_mistake_in_a_login_is_named since "3.5";
    shared a_missing_acl_is_named since "3.5";
    alone a_broker_that_is_down_is_named;
}

pub(super) static SECURED: LazyLock<Secured> = LazyLock::new(|| Secured::start(false));

fn login(user: &str, password: &str, mechanism: &str) -> String {
    format!(
        "-X security.protocol=SASL_SSL -X ssl.ca.location={} -X sasl.mechanism={mechanism} \
         -X sasl.username={user} -X sasl.password={password}",
        SECURED.pki.path("ca.crt")
    )
}

/// The first broken check, which the verdict must name too.
#[track_caller]
fn first_broken(address: &str, arguments: &str) -> Value {
    let (status, output, errors) = attempt(address, &format!("doctor --json {arguments}"), "");
    let mut checks = output.lines().map(|line| line.parse::<Value>().unwrap());
    let broken = checks.find(|check| check["status"] == "broken").expect(&output);
    assert_eq!(status, 1);
    for field in ["subject", "step", "remedy"] {
        assert!(errors.contains(broken[field].as_str().unwrap()), "{errors}");
    }
    broken
}

#[track_caller]
fn assert_broken(address: &str, arguments: &str, step: &str, words: &[&str]) {
    let check = first_broken(address, arguments);
    assert_eq!(check["step"], step, "{check:#}");
    for word in words {
        assert!(check.to_string().contains(word), "no {word:?} in {check:#}");
    }
}

fn closed_port() -> std::net::SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

async fn a_sound_cluster_passes_every_step(cx: &Context) {
    let topic = cx.topic(1).await;
    let output = run(&cx.seeds()[0], &format!("doctor -t {topic} -g {topic}"), "");
    for line in ["ok     DNS", "ok     TCP", "Produce v", "a round trip of"] {
        assert_eq!(output.matches(line).count(), 3, "{output}");
    }
    assert!(output.ends_with("nothing is broken\n"), "{output}");
    let one_of_two = run(&format!("{},{}", closed_port(), cx.seeds()[0]), "doctor", "");
    assert!(one_of_two.contains("warn   TCP"), "{one_of_two}");
    assert_broken(&closed_port().to_string(), "", "TCP", &["bootstrap server", "check the port"]);
}

async fn a_wrong_advertised_address_is_named(cx: &Context) {
    // The second leads to a broker of another cluster.
    let advertised = [closed_port(), cx.seeds()[0].parse().unwrap()];
    let proxied = Proxied::start(Release::chosen(), &advertised, "");
    let server = proxied.upstreams[0].to_string();
    let subject = format!("broker 1 at {}", advertised[0]);
    assert_broken(&server, "", "TCP", &[&subject, "advertised.listeners"]);
    let (_, output, _) = attempt(&server, "doctor", "");
    assert!(output.contains("another node answers here, not 2"), "{output}");
}

async fn each_mistake_in_tls_is_named(cx: &Context) {
    let trusting =
        |file| format!("-X security.protocol=SSL -X ssl.ca.location={}", SECURED.pki.path(file));
    let (tls, at) = (trusting("ca.crt"), |listener| SECURED.address(listener));
    let output = run(&at(Listener::Tls), &format!("doctor {tls}"), "");
    for finding in ["TLS 1.3", "CN=broker for localhost, 127.0.0.1; issued by CN=ca; expires at 20"]
    {
        assert!(output.contains(finding), "{output}");
    }
    assert_broken(&at(Listener::Tls), "", "versions", &["security.protocol=SSL"]);
    assert_broken(&cx.seeds()[0], &tls, "TLS", &["security.protocol=PLAINTEXT"]);
    let words = ["authority that is not trusted", "issued by CN=ca", "ssl.ca.location"];
    assert_broken(&at(Listener::Tls), &trusting("other-ca.crt"), "TLS", &words);
    assert_broken(&at(Listener::Expired), &tls, "TLS", &["CN=expired", "expired at 20"]);
    assert_broken(&at(Listener::Elsewhere), &tls, "TLS", &["for elsewhere.invalid"]);
    let check = first_broken(&at(Listener::Mutual), &tls);
    assert!(check["remedy"].as_str().unwrap().contains("client certificate"), "{check:#}");
}

async fn each_mistake_in_a_login_is_named(_: &Context) {
    let (sasl, clear) = (SECURED.address(Listener::Sasl), SECURED.address(Listener::Clear));
    let scram = login("alice", PASSWORD, "SCRAM-SHA-512");
    assert!(!run(&sasl, &format!("doctor {scram}"), "").contains(PASSWORD));
    assert_broken(&sasl, &login("alice", "wrong", "SCRAM-SHA-512"), "login", &["the password"]);
    let unencrypted = format!("{scram} -X security.protocol=SASL_PLAINTEXT");
    assert_broken(&clear, &unencrypted, "login", &["offers PLAIN", "set sasl.mechanism"]);
    assert_broken(&clear, "", "metadata", &["security.protocol=SASL_PLAINTEXT"]);
    assert_broken(&SECURED.address(Listener::Tls), &scram, "login", &["security.protocol=SSL"]);
}

async fn a_missing_acl_is_named(_: &Context) {
    let server = SECURED.address(Listener::Sasl);
    let [alice, bob] = ["alice", "bob"].map(|user| login(user, PASSWORD, "PLAIN"));
    run(&server, &format!("topics create guarded --replication-factor 1 {alice}"), "");
    assert_broken(
        &server,
        &format!("-t guarded {bob}"),
        "rights",
        &["topic guarded", "acls grant"],
    );

    run(&server, &format!("acls grant User:bob write -t guarded {alice}"), "");
    let output = eventually("the ACL", async || {
        let (status, output, _) = attempt(&server, &format!("doctor -t guarded {bob}"), "");
        (status == 0).then_some(output)
    })
    .await;
    assert!(output.contains("warn   rights") && output.contains("may not read"), "{output}");
    assert_broken(&server, &format!("-t guarded -g g {bob}"), "rights", &["read -t guarded"]);
    assert_broken(&server, &format!("-g g {bob}"), "rights", &["read -g g"]);
    assert_broken(&server, &format!("-t misspelt {alice}"), "rights", &["topics create misspelt"]);
}

async fn a_broker_that_is_down_is_named(cx: &Context) {
    let server = &cx.seeds()[0];
    cx.topic(1).await;
    cx.kill(2);
    // Until its session has expired, the others still list it.
    eventually("the broker to be missed", async || {
        let check = first_broken(server, "");
        assert!(check["remedy"].as_str().unwrap().starts_with("start broker 2"), "{check:#}");
        (check["step"] == "replicas").then_some(())
    })
    .await;
}
