//! Users and ACLs, judged by who can then do what.

use ottla::admin::{Acl, AclFilter, AclOperation, AclResource, NewDelegationToken, ScramMechanism};
use ottla::{Client, ErrorKind, Sasl};
use protocol_tests::kafka::{Listener, PASSWORD};
use protocol_tests::workload::{numbered, read, write};
use protocol_tests::{Context, eventually};

use crate::{on_the_broker, to, topic, trusting};

on_the_broker! {
    read a_new_user_can_do_what_its_acls_allow_until_it_is_deleted;
    read a_delegation_token_logs_in_until_it_is_expired;
    read a_user_learns_what_it_may_do;
    read a_monitor_sees_a_groups_offsets_in_the_topics_that_it_may_see;
}

async fn a_new_user_can_do_what_its_acls_allow_until_it_is_deleted(cx: &Context) {
    let (admin, topic) = (cx.client().admin(), topic(cx).await);
    let log_in = |sasl| to(Listener::Sasl).tls(trusting()).sasl(sasl).connect();
    for mechanism in [ScramMechanism::Sha256, ScramMechanism::Sha512] {
        admin.set_scram_users(mechanism, [("dora", "pässword")]).await.all().unwrap();
    }
    eventually("a login", || async { log_in(Sasl::scram_sha_512("dora", "pässword")).await.ok() })
        .await;
    let dora = || log_in(Sasl::scram_sha_256("dora", "pässword"));
    let users = admin.list_scram_users().await.unwrap();
    assert_eq!(users.iter().filter(|user| user.name == "dora").count(), 2);

    let write =
        async |client: Client| client.producer().build()?.send(numbered(&topic, 0)).await?.await;
    let becomes = async |expected: Option<ErrorKind>| {
        let is_so = || async {
            (write(dora().await.unwrap()).await.err().map(|e| e.kind()) == expected).then_some(())
        };
        eventually("the ACLs to take effect", is_so).await;
    };
    becomes(Some(ErrorKind::Unauthorized)).await;
    let allow =
        Acl::allow("User:dora", AclOperation::Write, AclResource::Topic, &topic[..10]).prefixed();
    let deny =
        Acl::deny("User:dora", AclOperation::All, AclResource::Topic, &topic).host("127.0.0.1");
    admin.create_acls([allow.clone()]).await.all().unwrap();
    becomes(None).await;
    admin.create_acls([deny.clone()]).await.all().unwrap();
    becomes(Some(ErrorKind::Unauthorized)).await;

    let hers = || AclFilter::any().principal("User:dora");
    let found = async |filter| admin.describe_acls(filter).await.unwrap();
    assert_eq!(
        found(hers().covering(AclResource::Topic, &topic)).await,
        [allow.clone(), deny.clone()]
    );
    assert_eq!(
        found(hers().resource(AclResource::Topic, &topic)).await,
        std::slice::from_ref(&deny)
    );
    let refused = dora().await.unwrap().admin().delete_acls([hers()]).await.all().unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unauthorized);
    assert_eq!(admin.delete_acls([deny.clone()]).await.all().unwrap(), [[deny]]);
    becomes(None).await;

    admin.delete_scram_users(ScramMechanism::Sha256, ["dora"]).await.all().unwrap();
    let error = eventually("a refused login", || async { dora().await.err() }).await;
    assert_eq!(error.kind(), ErrorKind::Authentication);
}

async fn a_monitor_sees_a_groups_offsets_in_the_topics_that_it_may_see(cx: &Context) {
    let (client, group, [shown, hidden]) =
        (cx.client(), cx.name(), [topic(cx).await, topic(cx).await]);
    let mut member = client.consumer().group(&group).subscribe([&shown, &hidden]).unwrap();
    for topic in [&shown, &hidden] {
        write(&client, topic, 0..1).await;
        read(&mut member, 1).await;
    }
    member.control().commit().await.unwrap();
    let allow =
        |resource, name: &str| Acl::allow("User:bob", AclOperation::Describe, resource, name);
    client
        .admin()
        .create_acls([allow(AclResource::Group, &group), allow(AclResource::Topic, &shown)])
        .await
        .all()
        .unwrap();

    let monitor = to(Listener::Sasl)
        .tls(trusting())
        .sasl(Sasl::plain("bob", PASSWORD))
        .build()
        .unwrap()
        .admin();
    let seen = eventually("the offsets", || async {
        monitor.group_offsets(&group).await.ok().filter(|seen| !seen.is_empty())
    })
    .await;
    assert!(seen.keys().all(|partition| partition.topic() == shown), "{seen:?}");
}

async fn a_delegation_token_logs_in_until_it_is_expired(cx: &Context) {
    let alice = to(Listener::Sasl)
        .tls(trusting())
        .sasl(Sasl::plain("alice", PASSWORD))
        .build()
        .unwrap()
        .admin();
    let token = alice
        .create_delegation_token(
            NewDelegationToken::default().renewer("User:bob").max_life(crate::HOUR),
        )
        .await
        .unwrap();
    assert_eq!((&*token.owner, token.renewable_until - token.issued), ("User:alice", 3_600_000));
    assert!(!format!("{token:?}").contains(token.hmac()));
    let log_in = async || {
        let settings = format!(
            "bootstrap.servers={}\nsecurity.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\nssl.ca.location={}\n\
             sasl.jaas.config=ScramLoginModule required username=\"{}\" password=\"{}\" tokenauth=true;",
            crate::BROKER.address(Listener::Sasl),
            crate::BROKER.pki.path("ca.crt"),
            token.id,
            token.hmac()
        );
        Client::from_properties(&ottla::Properties::parse(&settings)?, ottla::Dialect::Java)?
            .connect()
            .await
    };
    let job = eventually("a login", async || log_in().await.ok()).await;
    write(&job, &topic(cx).await, 0..1).await;
    assert!(alice.list_delegation_tokens().await.unwrap().contains(&token));
    assert!(
        alice.renew_delegation_token(token.hmac(), Some(crate::HOUR / 2)).await.unwrap()
            < token.expires
    );
    assert_eq!(
        alice
            .create_delegation_token(NewDelegationToken::default().owner("User:erin"))
            .await
            .unwrap()
            .owner,
        "User:erin"
    );
    alice.expire_delegation_token(token.hmac()).await.unwrap();
    eventually("a refusal", async || log_in().await.err()).await;
    assert!(
        cx.client().admin().create_delegation_token(NewDelegationToken::default()).await.is_err()
    );
}

async fn a_user_learns_what_it_may_do(cx: &Context) {
    use AclOperation::{Describe, Read, Write};
    let (admin, topic, group) = (cx.client().admin(), topic(cx).await, cx.name());
    admin.alter_group_offsets(&group, [((&*topic, 0), 0)]).await.all().unwrap();
    let acls = [
        Acl::allow("User:bob", Write, AclResource::Topic, &topic),
        Acl::allow("User:bob", Read, AclResource::Group, &group),
    ];
    admin.create_acls(acls).await.all().unwrap();
    let bob = to(Listener::Sasl)
        .tls(trusting())
        .sasl(Sasl::plain("bob", PASSWORD))
        .build()
        .unwrap()
        .admin();
    let resources =
        [(AclResource::Topic, &*topic), (AclResource::Group, &group), (AclResource::Cluster, "")];
    let allowed =
        eventually("the ACLs", async || bob.authorized_operations(resources).await.all().ok())
            .await;
    assert_eq!(allowed, [vec![Write, Describe], vec![Read, Describe], vec![]]);
}
