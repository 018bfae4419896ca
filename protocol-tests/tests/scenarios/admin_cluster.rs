//! The admin calls that only real Kafka serves, each judged by its effect.

use std::time::Duration;

use ottla::admin::{
    AclResource, ConfigChange, ConfigResource, Election, GroupKind, LogMark, QuotaEntity,
};
use ottla::{ErrorKind, Record, TopicPartition};
use protocol_tests::kafka::{Peer, Release};
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, kafka_scenarios};

kafka_scenarios! {
    shared settings_are_changed_one_at_a_time since "2.3";
    shared a_quota_throttles_until_it_is_removed since "2.6";
    shared a_partition_is_reassigned_and_its_preferred_leader_elected since "2.4";
    shared a_replica_is_moved_between_log_directories;
    shared an_open_transaction_is_found since "3.0";
    shared a_fenced_producer_cannot_commit;
    shared a_loggers_level_is_changed since "2.4";
    shared the_latest_timestamp_is_found since "3.0";
    shared a_streams_groups_members_are_described since "4.2";
    shared what_a_broker_is_too_old_for_names_the_release_that_it_needs;
    alone a_feature_is_lowered_and_raised since "4.0";
}

async fn settings_are_changed_one_at_a_time(cx: &Context) {
    let (client, topic) = (cx.client(), cx.topic_with(1, &[("retention.ms", "123456789")]).await);
    let (admin, resource) = (client.admin(), ConfigResource::Topic(topic.clone()));
    let own = async |resource: &ConfigResource| {
        let entries =
            admin.describe_configs([resource.clone()]).await.all().unwrap().remove(0).into_iter();
        Vec::from_iter(
            entries
                .filter(|entry| entry.is_own)
                .map(|e| format!("{}={}", e.name, e.value.unwrap())),
        )
    };
    let changes = [
        ConfigChange::set("max.message.bytes", "500"),
        ConfigChange::append("cleanup.policy", "compact"),
    ];
    admin.alter_configs([(resource.clone(), changes)]).await.all().unwrap();
    let producer = client.producer().build().unwrap();
    eventually("the limit", || async {
        let sent =
            producer.send(Record::new(&topic).key("k").value(vec![0; 1000])).await.unwrap().await;
        sent.err().filter(|error| error.kind() == ErrorKind::RecordTooLarge)
    })
    .await;

    let changes = [
        ConfigChange::unset("max.message.bytes"),
        ConfigChange::subtract("cleanup.policy", "delete"),
    ];
    admin.alter_configs([(resource.clone(), changes)]).await.all().unwrap();
    let expected = ["cleanup.policy=compact", "retention.ms=123456789"];
    eventually("the settings", || async { (own(&resource).await == expected).then_some(()) }).await;
    let error = admin
        .alter_configs([(resource, [ConfigChange::set("retention.ms", "soon")])])
        .await
        .all()
        .unwrap_err();
    assert!(error.to_string().contains("retention.ms"), "{error}");

    let (broker, setting) = (ConfigResource::Broker(2), "log.cleaner.backoff.ms");
    admin
        .alter_configs([(broker.clone(), [ConfigChange::set(setting, "501")])])
        .await
        .all()
        .unwrap();
    eventually("the broker's setting", || async {
        own(&broker).await.contains(&format!("{setting}=501")).then_some(())
    })
    .await;
}

async fn a_quota_throttles_until_it_is_removed(cx: &Context) {
    let (topic, id) = (cx.topic(1).await, cx.name());
    let (client, who) = (
        cx.builder(cx.seeds()).client_id(&id).build().unwrap(),
        QuotaEntity::new().client_id(Some(&id)),
    );
    let (admin, producer) = (cx.client().admin(), client.producer().build().unwrap());
    admin.alter_quotas([(who.clone(), "producer_byte_rate", Some(20_000.0))]).await.all().unwrap();
    eventually("a throttle", || async {
        producer.send(Record::new(&topic).value(vec![0; 20_000])).await.unwrap().await.unwrap();
        (client.metrics().throttled > Duration::ZERO).then_some(())
    })
    .await;
    let quota = || async { admin.describe_quotas().await.unwrap().remove(&who) };
    assert_eq!(eventually("the quota", quota).await["producer_byte_rate"], 20_000.0);
    admin.alter_quotas([(who.clone(), "producer_byte_rate", None)]).await.all().unwrap();
    eventually("its removal", || async { quota().await.is_none().then_some(()) }).await;
}

async fn a_partition_is_reassigned_and_its_preferred_leader_elected(cx: &Context) {
    let (client, topic) = (cx.client(), cx.topic(1).await);
    let (admin, partition) = (client.admin(), TopicPartition::new(&topic[..], 0));
    let reassign = async |to| admin.reassign_partitions([(partition.clone(), to)]).await.all();
    assert_eq!(
        admin.elect_leaders(Election::Preferred, [partition.clone()]).await.all().unwrap(),
        [false]
    );
    assert!(reassign(None).await.unwrap_err().to_string().contains("NO_REASSIGNMENT_IN_PROGRESS"));

    let leader = cx.probe.leader(&topic, 0).await;
    let (other, third) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    reassign(Some(vec![other, leader])).await.unwrap();
    eventually("the move", || async {
        (cx.probe.replicas(&topic, 0).await == [other, leader]).then_some(())
    })
    .await;
    admin.elect_leaders(Election::Preferred, [partition.clone()]).await.all().unwrap();
    eventually("the election", || async {
        (cx.probe.leader(&topic, 0).await == other).then_some(())
    })
    .await;

    // Under a throttle, a move that has something to copy stays under way.
    let producer = client.producer().build().unwrap();
    for _ in 0..20 {
        producer.send(Record::new(&topic).value(vec![0; 900_000])).await.unwrap();
    }
    producer.close().await.unwrap();
    let rate = (
        ConfigResource::Broker(third),
        [ConfigChange::set("follower.replication.throttled.rate", "1")],
    );
    let replicas = (
        ConfigResource::Topic(topic.clone()),
        [ConfigChange::set("follower.replication.throttled.replicas", "*")],
    );
    admin.alter_configs([rate, replicas]).await.all().unwrap();
    reassign(Some(vec![other, third])).await.unwrap();
    let moving = eventually("the reassignment", || async {
        admin.list_reassignments().await.unwrap().remove(&partition)
    })
    .await;
    assert_eq!((moving.adding, moving.removing), (vec![third], vec![leader]));
    reassign(None).await.unwrap();
    assert!(!admin.list_reassignments().await.unwrap().contains_key(&partition));
    admin.delete_topics([&topic]).await.all().unwrap();
}

async fn a_replica_is_moved_between_log_directories(cx: &Context) {
    let (client, topic) = (cx.client(), cx.topic(1).await);
    let (admin, partition) = (client.admin(), TopicPartition::new(&topic[..], 0));
    write(&client, &topic, 0..1000).await;
    let broker = cx.probe.leader(&topic, 0).await;
    let dirs = async || {
        let dirs = admin.describe_log_dirs([broker]).await.all().unwrap().remove(0).into_iter();
        let holds = |r: &ottla::admin::ReplicaInfo| {
            r.partition == partition && r.bytes > 10_000 && !r.is_future
        };
        Vec::from_iter(dirs.map(|dir| (dir.replicas.iter().any(holds), dir.path)))
    };
    let spare = dirs().await.into_iter().find(|(holds, _)| !holds).unwrap().1;
    let moves = [(partition.clone(), &spare[..]), (partition.clone(), "/nowhere")];
    let moved = admin.move_replicas(broker, moves).await.into_iter();
    assert_eq!(Vec::from_iter(moved.map(|(_, result)| result.is_ok())), [true, false]);
    eventually("the move", || async {
        dirs().await.contains(&(true, spare.clone())).then_some(())
    })
    .await;
}

async fn an_open_transaction_is_found(cx: &Context) {
    let (client, topic, id) = (cx.client(), cx.topic(1).await, cx.name());
    let (admin, partition) = (client.admin(), TopicPartition::new(&topic[..], 0));
    write(&client, &topic, 0..3).await;
    let mut producer = client.producer().transactional_id(&id).build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(numbered(&topic, 3)).await.unwrap().await.unwrap();

    assert!(admin.list_transactions().await.unwrap().contains(&id));
    let mut described = admin.describe_transactions([&id, &cx.name()]).await.into_iter();
    let info = described.next().unwrap().1.unwrap();
    assert!(described.next().unwrap().1.is_err());
    assert_eq!(
        (&info.state[..], &info.partitions[..], info.timeout.as_secs()),
        ("Ongoing", &[partition.clone()][..], 60)
    );
    let producers = admin.describe_producers([partition]).await.all().unwrap().remove(0);
    let open = Vec::from_iter(
        producers.iter().filter_map(|p| Some((p.producer_id, p.transaction_start?))),
    );
    assert_eq!((producers.len(), open), (2, vec![(info.producer_id, 3)]));
}

async fn a_feature_is_lowered_and_raised(cx: &Context) {
    const NAME: &str = "transaction.version";
    let admin = cx.client().admin();
    for level in [1, 2] {
        admin.update_features([(NAME, level)]).await.all().unwrap();
        cx.await_feature(NAME, level).await;
        assert_eq!(admin.features().await.unwrap()[NAME].level, level);
    }
    let refused = admin.update_features([(NAME, 99), ("no.such", 1)]).await.into_iter();
    assert_eq!(refused.filter(|(_, result)| result.is_err()).count(), 2);
}

async fn a_fenced_producer_cannot_commit(cx: &Context) {
    let (client, topic, id) = (cx.client(), cx.topic(1).await, cx.name());
    let mut producer = client.producer().transactional_id(&id).build_transactional().await.unwrap();
    let open = producer.begin().await.unwrap();
    open.send(numbered(&topic, 0)).await.unwrap().await.unwrap();
    client.admin().fence_producers([&id]).await.all().unwrap();
    assert_eq!(open.commit().await.unwrap_err().kind(), ErrorKind::Fenced);
}

async fn a_loggers_level_is_changed(cx: &Context) {
    let (admin, loggers) = (cx.client().admin(), ConfigResource::BrokerLoggers(2));
    let levels = async || admin.describe_configs([loggers.clone()]).await.all().unwrap().remove(0);
    let name = levels().await.pop().expect("a logger").name;
    admin
        .alter_configs([(loggers.clone(), [ConfigChange::set(&name, "FATAL")])])
        .await
        .all()
        .unwrap();
    assert!(
        levels()
            .await
            .iter()
            .any(|level| level.name == name && level.value.as_deref() == Some("FATAL"))
    );
}

async fn the_latest_timestamp_is_found(cx: &Context) {
    let (client, topic) = (cx.client(), cx.topic(1).await);
    let producer = client.producer().build().unwrap();
    for timestamp in [5, 9, 7] {
        producer.send(Record::new(&topic).timestamp(timestamp)).await.unwrap().await.unwrap();
    }
    let found =
        client.admin().list_marks([TopicPartition::new(&topic, 0)], LogMark::MaxTimestamp).await;
    assert_eq!(found.all().unwrap(), [Some(1)]);
}

async fn a_streams_groups_members_are_described(cx: &Context) {
    let (admin, topic, group) = (cx.client().admin(), cx.topic(2).await, cx.name());
    let coordinator = &cx.seeds()[cx.probe.coordinator(&group).await as usize - 1];
    Peer::join_streams_group(coordinator, &group, &topic).await;
    let info = admin.describe_groups([&group]).await.all().unwrap().remove(0);
    assert_eq!((info.kind, &*info.members[0].client_id), (GroupKind::Streams, "streams"));
    assert_eq!(info.members[0].partitions, [0, 1].map(|index| TopicPartition::new(&topic, index)));
}

async fn what_a_broker_is_too_old_for_names_the_release_that_it_needs(cx: &Context) {
    let (admin, topic) = (cx.client().admin(), cx.topic(1).await);
    let partition = [TopicPartition::new(&topic, 0)];
    let describe = async |resource| admin.describe_configs([resource]).await.all().map(drop);
    let hanging = admin.find_hanging_transactions(partition.clone(), Duration::ZERO).await;
    let outcomes = [
        ("2.3", admin.authorized_operations([(AclResource::Topic, &topic)]).await.all().map(drop)),
        ("2.4", describe(ConfigResource::BrokerLoggers(1)).await),
        ("2.8", hanging.and_then(|found| found.all()).map(drop)),
        ("3.3", admin.describe_quorum().await.map(drop)),
        ("3.7", admin.list_config_resources().await.map(drop)),
        ("3.7", describe(ConfigResource::ClientMetrics("any".into())).await),
        ("3.9", admin.list_marks(partition.clone(), LogMark::LatestTiered).await.all().map(drop)),
        ("4.2", admin.list_marks(partition, LogMark::EarliestPendingUpload).await.all().map(drop)),
    ];
    for (release, outcome) in outcomes {
        match outcome {
            Ok(()) => assert!(Release::chosen().is_at_least(release), "{release}"),
            Err(error) => {
                assert!(
                    !Release::chosen().is_at_least(release)
                        && error.kind() == ErrorKind::Unsupported,
                    "{error}"
                );
                assert!(error.to_string().contains(&format!("Kafka {release}")), "{error}");
            }
        }
    }
}
