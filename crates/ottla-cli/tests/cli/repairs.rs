//! The commands that need a cluster of a special kind, or one in trouble, against Kafka's own tools.

use protocol_tests::kafka::{Listener, PASSWORD, Peer, Quorum, with_plugins};
use protocol_tests::{Context, eventually, kafka_scenarios};
use serde_json::{Value, json};

use crate::doctor::SECURED;
use crate::tools::{kafka, ottla, shows};
use crate::{attempt, numbers, run};

kafka_scenarios! {
    shared tokens since "4.4";
    shared a_voter_is_added_and_removed since "4.4";
    shared a_hanging_transaction_is_aborted_and_a_feature_changed since "4.4";
    shared a_plan_moves_a_replica_to_another_directory since "4.4";
    shared a_share_group_is_reset since "4.4";
    alone a_reassignment_is_cancelled_and_an_unclean_leader_elected since "4.4";
}

async fn tokens(_: &Context) {
    let (server, home) = (SECURED.address(Listener::Clear), tempfile::tempdir().unwrap());
    let file = home.path().join("client.properties");
    let password: String = PASSWORD.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    let settings = format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required username=\"alice\" password=\"{password}\";"
    );
    std::fs::write(&file, settings).unwrap();
    let own = |arguments: &str| {
        run(&server, &format!("tokens {arguments} --json -F {}", file.display()), "")
    };
    let describe =
        format!("--describe --owner-principal User:alice --command-config {}", file.display());
    let theirs =
        async || Peer(vec![server.clone()]).tool("DelegationTokenCommand", &describe).await;

    let token: Value = own("create --life 12h --renewer User:carol").parse().unwrap();
    let [id, hmac] = ["id", "hmac"].map(|field| token[field].as_str().unwrap());
    let seen = theirs().await;
    assert!(seen.contains(id) && seen.contains(hmac) && seen.contains("User:carol"), "{seen}");

    let before = own("list");
    assert!(before.contains(id) && !before.contains(hmac), "{before}");
    own(&format!("renew {id} --for 1h"));
    eventually("the renewal", async || (own("list") != before).then_some(())).await;
    own(&format!("expire {id}"));
    assert!(!theirs().await.contains(id));
}

async fn a_voter_is_added_and_removed(_: &Context) {
    let quorum = Quorum::start();
    let own = |arguments: &str| {
        let controller = &quorum.addresses[0];
        attempt("", &format!("quorum {arguments} --json -X bootstrap.controllers={controller}"), "")
    };
    eventually("an observer", async || own("describe").1.contains("observer").then_some(())).await;
    let (status, _, errors) = own(&format!("add 2 CONTROLLER://{}", quorum.addresses[1]));
    assert_eq!(status, 0, "{errors}");
    assert!(own("describe").1.contains("follower"));
    assert_eq!(own("remove 2").0, 0);
    assert!(!own("describe").1.contains("follower"));
    assert_eq!(own("remove 2").0, 1);
}

async fn a_hanging_transaction_is_aborted_and_a_feature_changed(_: &Context) {
    let cx = &with_plugins("hanging");
    cx.probe.create_topic("t", 1, 1, &[]).await;
    cx.probe.leave_a_transaction_hanging("t", 777_777).await;
    let find = "find-hanging --topic t --max-transaction-timeout 1";
    assert_eq!(ottla(cx, "transactions abort --hanging")[0]["producer_id"], 777_777);
    assert!(kafka(cx, "TransactionsCommand", find).await.contains("777777"));
    ottla(cx, "transactions abort --hanging -t t --execute");
    assert!(!kafka(cx, "TransactionsCommand", find).await.contains("777777"));

    ottla(cx, "features set transaction.version=1 --execute");
    shows(cx, "features list", json!({"feature": "transaction.version", "level": 1})).await;
    let seen = kafka(cx, "FeatureCommand", "describe").await;
    let line = seen.lines().find(|line| line.contains("transaction.version")).unwrap();
    assert!(line.contains("FinalizedVersionLevel: 1"), "{line}");
}

async fn a_plan_moves_a_replica_to_another_directory(cx: &Context) {
    let (topic, home) = (cx.name(), tempfile::tempdir().unwrap());
    cx.probe.create_topic(&topic, 1, 1, &[]).await;
    let target = cx.probe.leader(&topic, 0).await % 3 + 1;
    let plan = home.path().join("plan.json");
    let reassign = |directory: &Value| {
        let entry =
            json!({"topic": topic, "partition": 0, "replicas": [target], "log_dirs": [directory]});
        std::fs::write(&plan, json!({"version": 1, "partitions": [entry]}).to_string()).unwrap();
        let arguments = format!("partitions reassign --plan {} --execute", plan.display());
        attempt(&cx.seeds().join(","), &arguments, "")
    };
    assert_eq!(reassign(&json!("/misspelt")).0, 2);
    assert_ne!(cx.probe.replicas(&topic, 0).await, [target]);
    // The first move is to a broker that has no replica yet, and the second within that broker.
    for row in ottla(cx, &format!("log-dirs --broker {target} --totals")) {
        let (status, _, errors) = reassign(&row["directory"]);
        assert_eq!(status, 0, "{errors}");
        let wanted = json!({"directory": row["directory"], "future": false});
        shows(cx, &format!("log-dirs --broker {target} -t {topic}"), wanted).await;
    }
    let verify =
        format!("--verify --preserve-throttles --reassignment-json-file {}", plan.display());
    let seen = kafka(cx, "reassign.ReassignPartitionsCommand", &verify).await;
    assert!(seen.contains("completed successfully"), "{seen}");
    // A broker that is killed soon after such a move can come back without the replica, and the
    // cluster that the other tests share would then never be in sync again.
    cx.probe.delete_topic(&topic).await;
}

async fn a_share_group_is_reset(cx: &Context) {
    let (seeds, topic, group) = (cx.seeds().join(","), cx.topic(1).await, cx.share_group().await);
    run(&seeds, &format!("produce -t {topic}"), numbers(0..10));
    let read =
        |count| run(&seeds, &format!("consume -t {topic} -g {group} --share -c {count}"), "");
    assert_eq!(read(10), numbers(0..10));
    run(&seeds, &format!("groups reset {group} --to 7 -t {topic} --execute"), "");
    let describe = format!("--describe --group {group}");
    let seen = kafka(cx, "consumer.group.ShareGroupCommand", &describe).await;
    assert!(seen.lines().any(|line| line.split_whitespace().nth(3) == Some("7")), "{seen}");
    assert_eq!(read(3), numbers(7..10));
    ottla(cx, &format!("groups delete-offsets {group} -t {topic} --execute"));
    assert_eq!(ottla(cx, &format!("groups export {group}")), [] as [Value; 0]);
}

async fn a_reassignment_is_cancelled_and_an_unclean_leader_elected(cx: &Context) {
    let topic = cx.name();
    cx.probe.create_topic(&topic, 1, 2, &[("min.insync.replicas", "1")]).await;
    let [leader, follower] = cx.probe.replicas(&topic, 0).await.try_into().unwrap();
    let bystander = &cx.seeds()[(6 - leader - follower) as usize - 1];
    let own = |arguments: &str| run(bystander, &format!("{arguments} --json"), "");
    // It fails while a dead leader is still named, and shows the partition all the same.
    let partition = || {
        let (_, output, _) = attempt(bystander, &format!("topics describe {topic} --json"), "");
        output.parse::<Value>().unwrap()["partitions"][0].take()
    };
    let theirs = async || {
        Peer(vec![bystander.clone()]).tool("reassign.ReassignPartitionsCommand", "--list").await
    };
    cx.kill(follower);
    eventually("one replica in sync", async || {
        (partition()["in_sync_replicas"] == json!([leader])).then_some(())
    })
    .await;

    own(&format!("partitions reassign -t {topic} --replicas {follower} --execute"));
    assert!(theirs().await.contains(&topic) && own("partitions status").contains(&topic));
    own(&format!("partitions cancel -t {topic}"));
    assert!(!theirs().await.contains(&topic));

    cx.kill(leader);
    eventually("no leader", async || partition()["leader"].is_null().then_some(())).await;
    cx.revive(&[follower]).await;
    assert!(own(&format!("partitions elect -t {topic} --unclean")).contains(&topic));
    assert!(partition()["leader"].is_null());
    own(&format!("partitions elect -t {topic} --unclean --execute"));
    eventually("the follower to lead", async || (partition()["leader"] == follower).then_some(()))
        .await;
}
