//! The admin calls for topics, offsets and groups, each judged by its effect.

use ottla::admin::{
    Acl, AclFilter, AclOperation, AclResource, ConfigChange, ConfigResource, Election, GroupKind,
    NewTopic, QuotaEntity, ScramMechanism,
};
use ottla::{ErrorKind, GroupProtocol, Position, TopicPartition};
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, scenarios, within};

scenarios! {
    shared topics_are_created_grown_and_deleted_each_with_its_own_result;
    shared extreme_arguments_fail_at_once_and_alone;
    shared offsets_are_listed_and_records_deleted;
    shared a_group_is_described_reset_and_deleted in both;
    shared a_member_is_removed in both since "2.4";
    shared a_groups_offsets_are_deleted since "2.4";
    shared a_share_group_is_described_reset_and_deleted since "4.2";
    alone a_call_follows_its_leader_and_its_coordinator;
}

async fn topics_are_created_grown_and_deleted_each_with_its_own_result(cx: &Context) {
    let (admin, old, new, missing) = (cx.client().admin(), cx.topic(1).await, cx.name(), cx.name());
    let topic = |name: &str| NewTopic::new(name).partitions(2).replication_factor(3);
    let results = admin.create_topics([topic(&old), topic("no good"), topic(&new)]).await;
    let errors: Vec<_> =
        results.into_iter().map(|(_, r)| r.err().map(|e| (e.kind(), e.broker_code()))).collect();
    assert_eq!(
        errors,
        [Some((ErrorKind::AlreadyExists, Some(36))), Some((ErrorKind::InvalidInput, None)), None]
    );

    let leader = cx.probe.leader(&new, 1).await;
    let mut described = admin.describe_topics([&missing, &new]).await.into_iter();
    assert_eq!(described.next().unwrap().1.unwrap_err().kind(), ErrorKind::UnknownTopic);
    let partitions = described.next().unwrap().1.unwrap().partitions;
    assert_eq!(
        (partitions.len(), partitions[1].leader, partitions[1].replicas.len()),
        (2, Some(leader), 3)
    );
    let brokers = admin.cluster().await.unwrap().brokers;
    assert_eq!(
        Vec::from_iter(brokers.iter().map(|b| format!("{}:{}", b.host, b.port))),
        cx.seeds()
    );

    let grown = admin.grow_topics([(&new, 5), (&old, 1)]).await.into_iter();
    assert_eq!(Vec::from_iter(grown.map(|(_, result)| result.is_ok())), [true, false]);
    cx.probe.leader(&new, 4).await;

    let deleted = admin.delete_topics([&missing, &new]).await.into_iter();
    assert_eq!(
        Vec::from_iter(deleted.map(|(_, r)| r.err().map(|e| e.kind()))),
        [Some(ErrorKind::UnknownTopic), None]
    );
    eventually("the deletion", || async {
        let names =
            Vec::from_iter(admin.list_topics().await.unwrap().into_iter().map(|topic| topic.name));
        (names.contains(&old) && !names.contains(&new)).then_some(())
    })
    .await;
}

async fn offsets_are_listed_and_records_deleted(cx: &Context) {
    let (client, topic) = (cx.client(), cx.topic_with(3, &[("retention.ms", "-1")]).await);
    let (admin, producer) = (client.admin(), client.producer().build().unwrap());
    for number in 0..30 {
        let record =
            numbered(&topic, number).partition(number as i32 % 3).timestamp(1000 * number as i64);
        producer.send(record).await.unwrap();
    }
    producer.close().await.unwrap();
    let at = |partition| TopicPartition::new(&topic[..], partition);
    let deleted = admin.delete_records([(at(0), 4), (at(1), 11), (at(2), -1)]).await.into_iter();
    assert_eq!(Vec::from_iter(deleted.map(|(_, result)| result.ok())), [Some(4), None, Some(0)]);
    assert_eq!(next(&mut client.consumer().assign([at(0)]).unwrap()).await.offset(), 4);

    use Position::*;
    let cases = [
        (0, Earliest, Some(4)),
        (0, Latest, Some(10)),
        (0, Offset(1), Some(4)),
        (0, FromEnd(100), Some(4)),
        (1, Timestamp(6500), Some(2)),
        (1, Timestamp(99_000), Some(10)),
        (2, FromEnd(3), Some(7)),
        (2, Offset(50), Some(10)),
        (2, Committed, None),
        (3, Latest, None),
    ];
    let found =
        admin.list_offsets(cases.map(|(partition, position, _)| (at(partition), position))).await;
    assert_eq!(
        Vec::from_iter(found.into_iter().map(|(_, offset)| offset.ok())),
        cases.map(|case| case.2)
    );
}

async fn a_group_is_described_reset_and_deleted(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(1).await, cx.name());
    let (admin, partition) = (client.admin(), TopicPartition::new(&topic[..], 0));
    assert_eq!(
        admin.describe_groups([&group]).await.all().unwrap_err().kind(),
        ErrorKind::UnknownGroup
    );
    write(&client, &topic, 0..10).await;
    let mut consumer = client.consumer().group(&group).subscribe([&topic]).unwrap();
    read(&mut consumer, 4).await;
    consumer.control().commit().await.unwrap();

    let kind = if cx.protocol == GroupProtocol::Classic {
        GroupKind::Classic
    } else {
        GroupKind::Consumer
    };
    let info = admin.describe_groups([&group]).await.all().unwrap().remove(0);
    assert_eq!(
        (info.kind, &info.state[..], &info.members[0].partitions[..]),
        (kind, "Stable", &[partition.clone()][..])
    );
    assert!(admin.list_groups().await.unwrap().iter().any(|g| g.id == group && g.kind == kind));
    let lag = admin.group_lag(&group).await.unwrap().all().unwrap()[0];
    assert_eq!((lag.committed, lag.end, lag.behind()), (Some(4), 10, Some(6)));
    let reset = || admin.reset_group_offsets(&group, [(partition.clone(), Position::FromEnd(2))]);
    for error in
        [reset().await.all().unwrap_err(), admin.delete_groups([&group]).await.all().unwrap_err()]
    {
        assert!(error.to_string().contains("stop them first"), "{error}");
    }

    consumer.close().await.unwrap();
    assert_eq!(reset().await.all().unwrap(), [8]);
    assert_eq!(cx.probe.committed(&group, &topic, 0).await, Some(8));
    admin.delete_groups([&group]).await.all().unwrap();
    assert_eq!(cx.probe.committed(&group, &topic, 0).await, None);
    assert_eq!(
        admin.delete_groups([&group]).await.all().unwrap_err().kind(),
        ErrorKind::UnknownGroup
    );
}

/// A static member that has closed keeps its place, until it is removed.
async fn a_member_is_removed(cx: &Context) {
    let (client, topic, group) =
        (cx.client(), cx.topic(1).await, cx.group(std::time::Duration::from_secs(300)).await);
    write(&client, &topic, 0..2).await;
    let builder =
        client.consumer().group(&group).session_timeout(std::time::Duration::from_secs(300));
    let mut first = builder.clone().instance_id("first").subscribe([&topic]).unwrap();
    read(&mut first, 1).await;
    first.close().await.unwrap();

    let members = client.admin().describe_groups([&group]).await.all().unwrap().remove(0).members;
    let name = members[0].instance_id.as_ref().unwrap_or(&members[0].id);
    let removed = client.admin().remove_members(&group, [name, "nobody"]).await.into_iter();
    assert_eq!(Vec::from_iter(removed.map(|(_, result)| result.is_ok())), [true, false]);
    assert_eq!(read(&mut builder.subscribe([&topic]).unwrap(), 1).await, [1]);
}

async fn a_groups_offsets_are_deleted(cx: &Context) {
    let (admin, topic, group) = (cx.client().admin(), cx.topic(2).await, cx.name());
    let at = |partition| TopicPartition::new(&topic[..], partition);
    admin.alter_group_offsets(&group, [(at(0), 5), (at(1), 7)]).await.all().unwrap();
    admin.delete_group_offsets(&group, [at(0)]).await.all().unwrap();
    assert_eq!(cx.probe.committed(&group, &topic, 0).await, None);
    assert_eq!(admin.group_offsets(&group).await.unwrap(), [(at(1), 7)].into());
}

async fn a_share_group_is_described_reset_and_deleted(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(1).await, cx.share_group().await);
    let (admin, partition) = (client.admin(), TopicPartition::new(&topic[..], 0));
    write(&client, &topic, 0..10).await;
    let join = || client.share_consumer().group(&group).subscribe([&topic]).unwrap();
    let mut consumer = join();
    for _ in 0..10 {
        within("a record", consumer.recv()).await.unwrap().ack();
    }
    consumer.flush().await.unwrap();
    let info = admin.describe_groups([&group]).await.all().unwrap().remove(0);
    assert_eq!(
        (info.kind, &info.members[0].partitions[..]),
        (GroupKind::Share, &[partition.clone()][..])
    );
    assert!(admin.group_lag(&group).await.unwrap().all().unwrap()[0].committed.is_some());
    consumer.close().await.unwrap();

    admin
        .reset_group_offsets(&group, [(partition.clone(), Position::Offset(7))])
        .await
        .all()
        .unwrap();
    assert_eq!(admin.group_offsets(&group).await.unwrap(), [(partition.clone(), 7)].into());
    let mut consumer = join();
    assert_eq!(within("a record", consumer.recv()).await.unwrap().offset(), 7);
    consumer.close().await.unwrap();
    if !cx.is_simulated() {
        // The testkit forgets a group as soon as it has no offsets.
        admin.delete_group_offsets(&group, [partition]).await.all().unwrap();
        assert!(admin.group_offsets(&group).await.unwrap().is_empty());
    }
    admin.delete_groups([&group]).await.all().unwrap();
    assert!(admin.list_groups().await.unwrap().iter().all(|listed| listed.id != group));
}

async fn a_call_follows_its_leader_and_its_coordinator(cx: &Context) {
    let (client, topic, group) = (cx.client(), cx.topic(3).await, cx.name());
    write(&client, &topic, 0..300).await;
    cx.kill(cx.probe.coordinator(&group).await);
    let all =
        (0..3).map(|partition| (TopicPartition::new(&topic[..], partition), Position::Latest));
    // Every call must succeed. But before Kafka 2.2 a new leader may report an older end (KIP-207).
    let ends = eventually("the whole log's end", || async {
        let ends = client.admin().reset_group_offsets(&group, all.clone()).await.all().unwrap();
        (ends.iter().sum::<i64>() == 300).then_some(ends)
    })
    .await;
    assert_eq!(cx.probe.committed(&group, &topic, 2).await, Some(ends[2]));
}

/// A broker hangs up on a string of more than 32,767 bytes, which would pass for a lost connection.
async fn extreme_arguments_fail_at_once_and_alone(cx: &Context) {
    let (topic, client) = (cx.topic(1).await, cx.client());
    let admin = client.admin();
    write(&client, &topic, 0..3).await;
    let long = &"x".repeat(32_768)[..];

    let sound = NewTopic::new(cx.name()).partitions(1).replication_factor(1);
    let unsound = NewTopic::new(cx.name()).partitions(1).replication_factor(1).config("a", long);
    let mut created = admin.create_topics([sound, unsound]).await.into_iter();
    created.next().unwrap().1.unwrap();
    let mut described = admin.describe_topics([&topic[..], long]).await.into_iter();
    described.next().unwrap().1.unwrap();

    let acl = Acl::allow(long, AclOperation::Read, AclResource::Topic, &topic);
    let change = (ConfigResource::Topic(topic.clone()), [ConfigChange::set("a", long)]);
    let quota = (QuotaEntity::new().user(Some(long)), "producer_byte_rate", None);
    let errors = [
        created.next().unwrap().1.err(),
        described.next().unwrap().1.err(),
        admin.delete_topics([long]).await.all().err(),
        admin.grow_topics([(long, 2)]).await.all().err(),
        admin.describe_configs([ConfigResource::Group(long.into())]).await.all().err(),
        admin.alter_configs([change]).await.all().err(),
        admin.create_acls([acl.clone()]).await.all().err(),
        admin.delete_acls([acl]).await.all().err(),
        admin.describe_acls(AclFilter::any().principal(long)).await.err(),
        admin.alter_quotas([quota]).await.all().err(),
        admin.set_scram_users(ScramMechanism::Sha256, [(long, "hush")]).await.all().err(),
        admin.delete_scram_users(ScramMechanism::Sha256, [long]).await.all().err(),
        admin.elect_leaders(Election::Preferred, [(long, 0)]).await.all().err(),
        admin.reassign_partitions([((long, 0), None)]).await.all().err(),
        admin.move_replicas(1, [((&topic[..], 0), long)]).await.all().err(),
    ];
    for (index, error) in errors.into_iter().enumerate() {
        assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::InvalidInput), "call {index}");
    }

    let partition = TopicPartition::new(&topic[..], 0);
    let positions =
        [Position::Offset(i64::MAX), Position::FromEnd(u64::MAX), Position::Timestamp(i64::MAX)];
    let found = admin.list_offsets(positions.map(|position| (partition.clone(), position))).await;
    assert_eq!(found.all().unwrap(), [3, 0, 3]);
    assert_eq!(admin.delete_records([(partition.clone(), i64::MIN)]).await.all().unwrap(), [0]);
    let refused = [
        admin.delete_records([(partition, i64::MAX)]).await.all().err(),
        admin.grow_topics([(&topic, i32::MIN)]).await.all().err(),
        admin.list_offsets([((&topic[..], i32::MIN), Position::Latest)]).await.all().err(),
    ];
    for error in refused.map(Option::unwrap) {
        assert_ne!(error.kind(), ErrorKind::TimedOut, "{error}");
    }
}
