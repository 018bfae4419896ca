//! The testkit's TLS, SASL and ACLs. A real broker must give the same verdicts.

use std::time::Duration;

use ottla::admin::AclOperation::{All, Create, Describe, Read, Write};
use ottla::admin::AclResource::{Group, Topic, TransactionalId};
use ottla::admin::{Acl, AclFilter, NewTopic, ScramMechanism};
use ottla::{Client, ErrorKind, GroupProtocol, Position, Result, RetryPolicy, Sasl};
use ottla_testkit::Cluster;
use protocol_tests::kafka::Listener;
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, within};

use crate::{BROKER, file, on_the_broker, to, trusting};

on_the_broker! {
    read a_real_broker_gives_the_same_verdicts;
    read a_client_certificate_is_required_and_names_its_principal;
}

/// Gives `erin` more and more ACLs, and checks after each what she can do.
async fn judge(admin: Client, erin: impl Fn() -> Client) {
    let allow = |operation, resource, name| Acl::allow("User:erin", operation, resource, name);
    let steps = [
        (allow(Describe, Topic, "erin-t"), "describe"),
        (allow(Write, Topic, "erin-").prefixed(), "describe write"),
        (allow(Read, Topic, "erin-t"), "describe write read"),
        (allow(Read, Group, "erin-").prefixed(), "describe write read join"),
        (allow(All, TransactionalId, "erin-x"), "describe write read join transact"),
        (allow(Create, Topic, "*"), "describe write read join transact create"),
        (Acl::deny("User:erin", Read, Topic, "erin-t"), "describe write transact create"),
        (
            Acl::deny("User:erin", All, Topic, "erin-t").host("10.0.0.1"),
            "describe write transact create",
        ),
        (Acl::deny("User:erin", Write, Topic, "erin-t").host("127.0.0.1"), "describe create"),
    ];
    admin.admin().create_topics([NewTopic::new("erin-t").partitions(1)]).await.all().unwrap();
    write(&admin, "erin-t", 0..1).await;
    assert_eq!(verdicts(&erin(), 99).await, "");
    let hers = || AclFilter::any().principal("User:erin");
    for (step, (acl, expected)) in steps.into_iter().enumerate() {
        admin.admin().create_acls([acl.clone()]).await.all().unwrap();
        eventually("the ACL", async || {
            admin.admin().describe_acls(hers()).await.unwrap().contains(&acl).then_some(())
        })
        .await;
        assert_eq!(verdicts(&erin(), step).await, expected, "{acl:?}");
    }
    assert_eq!(
        erin().admin().describe_acls(hers()).await.unwrap_err().kind(),
        ErrorKind::Unauthorized
    );
    assert_eq!(
        admin.admin().delete_acls([hers().covering(Topic, "erin-t")]).await.all().unwrap()[0].len(),
        7
    );
}

/// Whatever does not work must be refused as unauthorised.
async fn verdicts(client: &Client, step: usize) -> String {
    let record = || numbered("erin-t", 1);
    let write = async { client.producer().build()?.send(record()).await?.await.map(drop) };
    let read = async {
        client
            .consumer()
            .start_at(Position::Earliest)
            .assign([("erin-t", 0)])?
            .recv()
            .await
            .map(drop)
    };
    let join = async {
        let builder =
            client.consumer().group(format!("erin-{step}")).group_protocol(GroupProtocol::Classic);
        builder.start_at(Position::Earliest).subscribe(["erin-t"])?.recv().await.map(drop)
    };
    let transact = async {
        let mut producer =
            client.producer().transactional_id("erin-x").build_transactional().await?;
        let transaction = producer.begin().await?;
        transaction.send(record()).await?;
        transaction.commit().await
    };
    let outcomes: [(&str, Result<()>); 6] = [
        ("describe", client.admin().describe_topics(["erin-t"]).await.all().map(drop)),
        ("write", within("a write", write).await),
        ("read", within("a read", read).await),
        ("join", within("a join", join).await),
        ("transact", within("a transaction", transact).await),
        (
            "create",
            client
                .admin()
                .create_topics([NewTopic::new(format!("erin-new-{step}"))])
                .await
                .all()
                .map(drop),
        ),
    ];
    for (what, outcome) in &outcomes {
        assert!(
            outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Unauthorized),
            "{what}: {outcome:?}"
        );
    }
    Vec::from_iter(outcomes.iter().filter(|(_, outcome)| outcome.is_ok()).map(|(what, _)| *what))
        .join(" ")
}

async fn a_real_broker_gives_the_same_verdicts(cx: &Context) {
    cx.client()
        .admin()
        .set_scram_users(ScramMechanism::Sha256, [("erin", "secret")])
        .await
        .all()
        .unwrap();
    let erin = || to(Listener::Sasl).tls(trusting()).sasl(Sasl::scram_sha_256("erin", "secret"));
    eventually("a login", async || erin().connect().await.ok()).await;
    judge(cx.client(), || erin().build().unwrap()).await;
}

#[tokio::test]
async fn acls_decide_what_a_user_may_do() {
    let builder = Cluster::builder().user("admin", "a").user("erin", "e").super_user("User:admin");
    let cluster = builder.start().await.unwrap();
    let client = |user, password| {
        Client::builder(cluster.bootstrap()).sasl(Sasl::plain(user, password)).build().unwrap()
    };
    judge(client("admin", "a"), || client("erin", "e")).await;
}

#[tokio::test]
async fn each_mechanism_takes_only_the_right_secret() {
    let cluster =
        Cluster::builder().user("a=b,c", "right").oauth_user("job", "right").start().await.unwrap();
    let mechanisms: [fn(&'static str) -> Sasl; 4] = [
        |secret| Sasl::plain("a=b,c", secret),
        |secret| Sasl::scram_sha_256("a=b,c", secret),
        |secret| Sasl::scram_sha_512("a=b,c", secret),
        |secret| Sasl::oauth_bearer(move || async move { Ok(ottla::Token::new(secret)) }),
    ];
    let builder = || Client::builder(cluster.bootstrap());
    for mechanism in mechanisms {
        builder().sasl(mechanism("right")).connect().await.unwrap();
        assert_eq!(
            builder().sasl(mechanism("wrong")).connect().await.unwrap_err().kind(),
            ErrorKind::Authentication
        );
    }
    let error = builder()
        .retry(RetryPolicy::default().deadline(Duration::from_secs(5)))
        .connect()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("SASL"), "{error}");
}

async fn a_client_certificate_is_required_and_names_its_principal(_: &Context) {
    let text = |name| BROKER.pki.text(name);
    let builder = Cluster::builder()
        .tls(text("broker.crt"), text("broker.key"))
        .client_certificates(text("ca.crt"));
    let cluster = builder.super_user("User:CN=client").start().await.unwrap();
    cluster.create_topic("t", 1);
    let connect = |tls| Client::builder(cluster.bootstrap()).tls(tls).connect();
    write(&connect(trusting().identity(file("client.pem"))).await.unwrap(), "t", 0..2000).await;
    let other = connect(trusting().identity(file("broker.pem"))).await.unwrap();
    assert_eq!(other.partitions("t").await.unwrap_err().kind(), ErrorKind::Unauthorized);
    for tls in [trusting(), trusting().identity(file("stranger.pem"))] {
        assert_eq!(connect(tls).await.unwrap_err().kind(), ErrorKind::Authentication);
    }
    let error =
        Cluster::builder().tls(text("broker.crt"), text("client.key")).start().await.unwrap_err();
    assert!(error.to_string().contains("the certificate and its key"), "{error}");
}
