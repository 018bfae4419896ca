//! The commands that manage a cluster, against Kafka's own tools: what one sets, the other sees.

use protocol_tests::kafka::Peer;
use protocol_tests::{Context, eventually, kafka_scenarios};
use serde_json::{Value, json};

use crate::{attempt, numbers, run};

kafka_scenarios! {
    shared settings_quotas_and_users since "4.4";
    with_acls acls since "4.4";
    shared replicas_and_logs since "4.4";
    shared a_groups_offsets since "4.4";
    shared transactions_features_and_the_quorum since "4.4";
}

pub(super) fn ottla(cx: &Context, arguments: &str) -> Vec<Value> {
    run(&cx.seeds().join(","), &format!("{arguments} --json"), "hush\n")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

pub(super) async fn kafka(cx: &Context, tool: &str, arguments: &str) -> String {
    Peer(cx.seeds()).tool(tool, arguments).await
}

/// A broker hears of a change a moment after it is made.
pub(super) async fn shows(cx: &Context, arguments: &str, wanted: Value) {
    let is_wanted =
        |row: &Value| wanted.as_object().unwrap().iter().all(|(name, value)| row[name] == *value);
    eventually(&format!("`{arguments}` to show {wanted}"), async || {
        ottla(cx, arguments).into_iter().find(is_wanted)
    })
    .await;
}

async fn settings_quotas_and_users(cx: &Context) {
    let (topic, user) = (cx.topic(1).await, cx.name());
    let of_topic = format!("--entity-type topics --entity-name {topic}");
    kafka(
        cx,
        "ConfigCommand",
        &format!("{of_topic} --alter --add-config segment.ms=777777,flush.ms=5"),
    )
    .await;
    shows(
        cx,
        &format!("configs describe -t {topic}"),
        json!({"setting": "segment.ms", "value": "777777"}),
    )
    .await;
    ottla(cx, &format!("configs set -t {topic} retention.ms=888888"));
    ottla(cx, &format!("configs set -t {topic} retention.bytes=999999 --execute"));
    ottla(cx, &format!("configs unset -t {topic} flush.ms"));
    let seen = kafka(cx, "ConfigCommand", &format!("{of_topic} --describe")).await;
    assert!(
        seen.contains("retention.bytes=999999")
            && !seen.contains("888888")
            && !seen.contains("flush.ms"),
        "{seen}"
    );

    let of_user = format!("--entity-type users --entity-name {user}");
    kafka(cx, "ConfigCommand", &format!("{of_user} --alter --add-config consumer_byte_rate=1234"))
        .await;
    shows(cx, "quotas list", json!({"user": user, "quota": "consumer_byte_rate", "limit": 1234.0}))
        .await;
    ottla(cx, &format!("quotas set --user {user} producer_byte_rate=5678"));
    ottla(cx, &format!("quotas unset --user {user} consumer_byte_rate"));
    ottla(cx, &format!("users set {user}"));
    let seen = kafka(cx, "ConfigCommand", &format!("{of_user} --describe")).await;
    assert!(
        seen.contains("producer_byte_rate=5678")
            && !seen.contains("1234")
            && seen.contains("SCRAM-SHA-512"),
        "{seen}"
    );
    shows(cx, "users list", json!({"user": user, "mechanism": "SCRAM-SHA-512"})).await;
    ottla(cx, &format!("users delete {user}"));
    eventually("the user to go", async || {
        ottla(cx, "users list").iter().all(|row| row["user"] != *user).then_some(())
    })
    .await;
}

async fn acls(cx: &Context) {
    kafka(
        cx,
        "AclCommand",
        "--add --allow-principal User:a --operation Read --operation Write --topic t",
    )
    .await;
    shows(
        cx,
        "acls list -t t",
        json!({"principal": "User:a", "operation": "Write", "permission": "allow"}),
    )
    .await;
    ottla(cx, "acls revoke User:a write -t t");
    ottla(cx, "acls grant User:b describe-configs -g g --prefix --deny --host 10.0.0.1");
    let seen = kafka(cx, "AclCommand", "--list").await;
    for part in [
        "name=g, patternType=PREFIXED",
        "User:b, host=10.0.0.1, operation=DESCRIBE_CONFIGS, permissionType=DENY",
        "operation=READ",
    ] {
        assert!(seen.contains(part) && !seen.contains("WRITE"), "{seen}");
    }
    let (status, _, errors) =
        attempt(&cx.seeds().join(","), "acls revoke User:a write alter read -t t", "");
    assert_eq!(
        (status, errors.matches("there is no ACL").count(), errors.matches("removed").count()),
        (1, 2, 1),
        "{errors}"
    );
}

async fn replicas_and_logs(cx: &Context) {
    let (topic, home) = (cx.topic(1).await, tempfile::tempdir().unwrap());
    run(&cx.seeds().join(","), &format!("produce -t {topic}"), numbers(0..10));
    assert_eq!(ottla(cx, &format!("topics trim -t {topic} --before 9"))[0]["deleted"], 9);
    ottla(cx, &format!("topics trim -t {topic} --before -4 --execute"));
    assert_eq!(
        kafka(cx, "GetOffsetShell", &format!("--topic {topic} --time earliest")).await.trim(),
        format!("{topic}:0:6")
    );
    shows(
        cx,
        &format!("topics offsets -t {topic} --at -1"),
        json!({"start": 6, "end": 10, "at": 9}),
    )
    .await;

    let mut replicas = cx.probe.replicas(&topic, 0).await;
    replicas.rotate_left(1);
    let plan = home.path().join("plan.json");
    let text = json!({"version": 1, "partitions": [{"topic": topic, "partition": 0, "replicas": replicas, "log_dirs": ["any", "any", "any"]}]});
    std::fs::write(&plan, format!("\u{feff}{text:#}\r\n")).unwrap();
    ottla(cx, &format!("partitions reassign --plan {} --execute", plan.display()));
    std::fs::write(&plan, text.to_string()).unwrap();
    let seen = kafka(
        cx,
        "reassign.ReassignPartitionsCommand",
        &format!("--verify --preserve-throttles --reassignment-json-file {}", plan.display()),
    )
    .await;
    assert!(seen.contains("is completed"), "{seen}");
    assert_eq!(ottla(cx, &format!("partitions status -t {topic}")), [] as [Value; 0]);
    assert_eq!(ottla(cx, &format!("partitions elect -t {topic}")).len(), 1);
    eventually("the preferred leader", async || {
        (cx.probe.leader(&topic, 0).await == replicas[0]).then_some(())
    })
    .await;

    let own = ottla(cx, &format!("log-dirs --broker 1 -t {topic}")).remove(0);
    let seen =
        kafka(cx, "LogDirsCommand", &format!("--describe --broker-list 1 --topic-list {topic}"))
            .await;
    assert!(
        seen.contains(&format!(r#""size":{}"#, own["bytes"]))
            && seen.contains(own["directory"].as_str().unwrap()),
        "{seen}"
    );
}

async fn a_groups_offsets(cx: &Context) {
    const TOOL: &str = "consumer.group.ConsumerGroupCommand";
    let (topic, group, home) = (cx.topic(1).await, cx.name(), tempfile::tempdir().unwrap());
    run(&cx.seeds().join(","), &format!("produce -t {topic}"), numbers(0..10));
    let saved = home.path().join("offsets.csv");
    std::fs::write(
        &saved,
        kafka(
            cx,
            TOOL,
            &format!(
                "--group {group} --topic {topic} --reset-offsets --to-offset 4 --export --dry-run"
            ),
        )
        .await,
    )
    .unwrap();
    ottla(cx, &format!("groups reset {group} --from-file {} --execute", saved.display()));
    ottla(cx, &format!("groups reset {group} --shift 3 --execute"));
    std::fs::write(&saved, run(&cx.seeds().join(","), &format!("groups export {group}"), ""))
        .unwrap();
    kafka(
        cx,
        TOOL,
        &format!("--group {group}-copy --reset-offsets --from-file {} --execute", saved.display()),
    )
    .await;
    assert_eq!(cx.probe.committed(&format!("{group}-copy"), &topic, 0).await, Some(7));
    ottla(cx, &format!("groups delete-offsets {group} -t {topic} --execute"));
    assert_eq!(cx.probe.committed(&group, &topic, 0).await, None);
}

async fn transactions_features_and_the_quorum(cx: &Context) {
    let (topic, id) = (cx.topic(1).await, cx.name());
    let mut producer =
        cx.client().producer().transactional_id(&id).build_transactional().await.unwrap();
    let open = producer.begin().await.unwrap();
    open.send(ottla::Record::new(&topic)).await.unwrap().await.unwrap();
    shows(cx, "transactions list", json!({"transactional_id": id, "state": "Ongoing"})).await;
    shows(cx, &format!("transactions producers -t {topic}"), json!({"open_from": 0})).await;
    assert_eq!(
        ottla(cx, &format!("transactions hanging -t {topic} --older-than 0s")),
        [] as [Value; 0]
    );
    let own = ottla(cx, &format!("transactions abort {id}")).remove(0);
    let describe = format!("describe --transactional-id {id}");
    let seen = kafka(cx, "TransactionsCommand", &describe).await;
    assert!(seen.contains("Ongoing") && seen.contains(&own["producer_id"].to_string()), "{seen}");
    ottla(cx, &format!("transactions abort {id} --execute"));
    assert!(!kafka(cx, "TransactionsCommand", &describe).await.contains("Ongoing"));

    let seen = kafka(cx, "FeatureCommand", "describe").await;
    for feature in
        ottla(cx, "features list").iter().filter(|row| row["feature"] != "metadata.version")
    {
        let line = seen
            .lines()
            .find(|line| line.contains(&format!(" {} ", feature["feature"].as_str().unwrap())))
            .unwrap();
        assert!(line.contains(&format!("FinalizedVersionLevel: {} ", feature["level"])), "{line}");
    }
    let leader = ottla(cx, "quorum describe").remove(0);
    let seen = kafka(cx, "MetadataQuorumCommand", "describe --replication").await;
    assert!(
        seen.lines()
            .any(|line| line.starts_with(&leader["node"].to_string()) && line.contains("Leader")),
        "{seen}"
    );
}
