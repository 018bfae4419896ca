use std::collections::BTreeMap;

use ottla::{Compression, Event, Header, Isolation, Position, Record};
use ottla_wire::compression::Codec;
use protocol_tests::kafka::{Peer, PeerRecord};
use protocol_tests::workload::*;
use protocol_tests::{Context, eventually, kafka_scenarios, within};

use crate::consuming::until_caught_up;

kafka_scenarios! {
    shared every_codec_crosses_with_java_and_keys_land_alike;
    shared read_committed_agrees_with_java;
    shared the_brokers_timestamp_is_reported;
}

/// Enough for several blocks in every codec, with keys of every length and with high bytes.
fn samples() -> Vec<PeerRecord> {
    let sample = |n: usize| PeerRecord {
        timestamp: 1_700_000_000_000 + (n as i64 * 7919 % 3000) * 1_000_000,
        key: (n % 500 != 1).then(|| (0..n % 23).map(|index| (n * 31 + index * 97) as u8).collect()),
        value: (n % 7 != 2).then(|| format!("value {n} ").repeat(n % 40).into_bytes()),
        headers: [("a", Some(vec![n as u8])), ("é", None), ("a", Some(vec![]))][..n % 4]
            .iter()
            .map(|(name, value)| (name.to_string(), value.clone()))
            .collect(),
    };
    (0..3000).map(sample).collect()
}

async fn every_codec_crosses_with_java_and_keys_land_alike(cx: &Context) {
    let (java, client, samples) = (Peer(cx.seeds()), cx.client(), samples());
    for (name, compression, codec) in [
        ("none", Compression::None, None),
        ("gzip", Compression::Gzip, Some(Codec::Gzip)),
        ("snappy", Compression::Snappy, Some(Codec::Snappy)),
        ("lz4", Compression::Lz4, Some(Codec::Lz4)),
        ("zstd", Compression::Zstd, Some(Codec::Zstd)),
    ] {
        let forever = [("retention.ms", "-1"), ("segment.ms", "31536000000")];
        let (theirs, ours) = (cx.topic_with(3, &forever).await, cx.topic_with(3, &forever).await);
        let partitions = java.produce(&theirs, name, &samples).await;
        let mut expected: Vec<_> = partitions.into_iter().zip(samples.clone()).collect();
        expected.sort_by_key(|(partition, _)| *partition);

        let (mut consumer, mut seen) =
            (client.consumer().subscribe([&theirs]).unwrap(), Vec::new());
        while seen.len() < samples.len() {
            let message = next(&mut consumer).await;
            let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
            let headers = message
                .headers()
                .map(|header| (header.name().into_owned(), own(header.value())))
                .collect();
            seen.push((
                message.partition(),
                PeerRecord {
                    timestamp: message.timestamp(),
                    key: own(message.key()),
                    value: own(message.value()),
                    headers,
                },
            ));
        }
        seen.sort_by_key(|(partition, _)| *partition);
        assert!(seen == expected, "{name}: what Java wrote is misread");

        let producer = client
            .producer()
            .compression(compression)
            .linger(std::time::Duration::from_secs(60))
            .build()
            .unwrap();
        for (partition, sample) in &expected {
            let mut record = Record::new(&ours).timestamp(sample.timestamp);
            record = match &sample.key {
                Some(key) => record.key(key),
                None => record.partition(*partition),
            };
            let headers = sample.headers.iter().map(|(name, value)| {
                value.as_ref().map_or(Header::null(name), |value| Header::new(name, value))
            });
            record.headers_mut().extend(headers);
            producer.send(sample.value.iter().fold(record, Record::value)).await.unwrap();
        }
        producer.close().await.unwrap();
        let mut seen = java.consume(&ours).await;
        seen.sort_by_key(|(partition, _)| *partition);
        assert!(seen == expected, "{name}: Java misreads what we wrote, or finds it elsewhere");
        for topic in [theirs, ours] {
            assert!(
                cx.probe.records(&topic).await.iter().all(|record| record.codec == codec),
                "{name} was not used"
            );
        }
    }
}

async fn read_committed_agrees_with_java(cx: &Context) {
    let (java, client, topic, group) =
        (Peer(cx.seeds()), cx.client(), cx.topic(1).await, cx.name());
    let script = "a send 100\na abort\na send 1\nb send 101\na send 2\nb send 102\na commit\nb abort\nb send 3\nb commit\n\
                  a send 103\na abort\nc send 104\nb send 105\nb commit";
    java.transact(&topic, script).await;
    // Markers are written a moment after the calls that end their transactions.
    let theirs = || async {
        java.consume(&topic)
            .await
            .iter()
            .map(|(_, record)| number(record.value.as_deref()))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        eventually("the markers", || async {
            Some(theirs().await).filter(|numbers| numbers.len() >= 3)
        })
        .await,
        [1, 2, 3]
    );

    // With one batch in each fetch, some hold only a marker or only aborted records.
    for bytes in [1, 1 << 20] {
        let mut consumer =
            client.consumer().partition_max_bytes(bytes).subscribe([&topic]).unwrap();
        assert_eq!(until_caught_up(&mut consumer).await, [1, 2, 3]);
    }
    let mut dirty =
        client.consumer().isolation(Isolation::ReadUncommitted).subscribe([&topic]).unwrap();
    assert_eq!(until_caught_up(&mut dirty).await, [100, 1, 101, 2, 102, 3, 103, 104, 105]);

    // Hidden offsets count as acknowledged, up to the transaction that is still open.
    let offsets: BTreeMap<_, _> = cx
        .probe
        .records(&topic)
        .await
        .iter()
        .map(|r| (number(r.value.as_deref()), r.offset))
        .collect();
    // Starting anywhere includes starting at an abort marker, with none of its records before it.
    for start in 0..offsets[&104] {
        let mut consumer =
            client.consumer().start_at(Position::Offset(start)).subscribe([&topic]).unwrap();
        assert_eq!(
            until_caught_up(&mut consumer).await,
            Vec::from_iter((1..=3).filter(|n| offsets[n] >= start))
        );
    }
    let mut member = client.consumer().group(&group).subscribe([&topic]).unwrap();
    let caught_up = async {
        loop {
            match member.recv_event().await.unwrap().unwrap() {
                Event::Batch(batch) => batch.ack(),
                Event::PartitionCaughtUp { offset, .. } => break offset,
                _ => {}
            }
        }
    };
    assert_eq!(within("the last stable offset", caught_up).await, offsets[&104]);
    member.close().await.unwrap();
    assert_eq!(cx.probe.committed(&group, &topic, 0).await, Some(offsets[&104]));
}

async fn the_brokers_timestamp_is_reported(cx: &Context) {
    let (topic, client) =
        (cx.topic_with(1, &[("message.timestamp.type", "LogAppendTime")]).await, cx.client());
    let producer = client.producer().build().unwrap();
    let written = producer.send(Record::new(&topic).timestamp(5)).await.unwrap().await.unwrap();
    let message = next(&mut client.consumer().subscribe([&topic]).unwrap()).await;
    assert!(message.record().has_broker_timestamp() && message.timestamp() > 5);
    let by_java = Peer(cx.seeds()).consume(&topic).await[0].1.timestamp;
    assert_eq!([written.timestamp(), message.timestamp()], [by_java; 2]);
}
