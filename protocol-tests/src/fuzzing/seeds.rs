//! Valid inputs for each target, made by ottla's own encoders.

use ottla_testkit::{Cluster, Release};
use ottla_wire::api::SUPPORTED;
use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord};
use ottla_wire::compression::{Codec, Contexts};
use ottla_wire::messages::*;
use ottla_wire::{member, text};

use super::client::{exercise, shelf};
use crate::embedded::simulate;
use crate::{Embedded, Exchange};

const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

const SETTINGS: &str = "# seed\nacks=all\nlinger.ms : 0.5\nclient.id a\\\n\\u00e9\nsecurity.protocol=sasl_ssl\nsasl.mechanism=plain\n\
    sasl.jaas.config=a.PlainLoginModule required username='a' password=\"b\\101\";";
const PEM: &str = "-----BEGIN CERTIFICATE-----\nAQID\n-----END CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\nAA==\n-----END PRIVATE KEY-----";
/// One trusted certificate, and a checksum that nothing checks without a password.
const JKS: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\x01\0\0\0\x02\0\x01a\0\0\0\0\0\0\0\0\0\x05X.509\0\0\0\x01c01234567890123456789";
/// It has every form that is restated but version 1, which the list has.
const CERTIFICATE: &[u8] = include_bytes!("samples/certificate.der");
const REVOCATION_LIST: &[u8] = include_bytes!("samples/revocation-list.der");
/// Java has written it, in message formats 0, 1 and 2.
const OLD_FORMATS: &[u8] = include_bytes!("samples/old-formats.bin");
/// The samples are from MIT's KDC and a real broker, for a realm that a test has made.
const KERBEROS: [&[u8]; 8] = [
    b"[realms]\nR = {\n kdc = \"a\" # b\n}\ninclude c",
    b"\0\0\x81\x80\0\0\0\x01\0\0\0\0\x01a\0\0\x21\0\x01\0\0\0\x3c\0\x0a\0\0\0\0\0\x58\x01b\xc0\x0c",
    include_bytes!("samples/keytab"),
    include_bytes!("samples/ticket-cache"),
    include_bytes!("samples/as-rep.der"),
    include_bytes!("samples/enc-kdc-rep-part.der"),
    include_bytes!("samples/krb-error.der"),
    include_bytes!("samples/ap-rep-token.der"),
];

/// Each seed with the name of its target.
pub fn seeds() -> Vec<(String, Vec<u8>)> {
    let mut seeds = Vec::new();
    let mut add = |target: &str, bytes: Vec<u8>| seeds.push((target.to_owned(), bytes));
    for release in [Release::Newest, Release::Kafka2_8, Release::Kafka2_1] {
        let exchanges = converse(release);
        let script = |e: &Exchange| {
            [
                &[shelf(e.key as u8, e.version as u8)][..],
                &(e.frame.len() as u16 - 8).to_be_bytes(),
                &e.frame[8..],
            ]
            .concat()
        };
        // The longest answer to Metadata describes the topic, and serves for all of them.
        let (metadata, others): (Vec<_>, Vec<_>) =
            exchanges.iter().partition(|e| e.key == ApiKey::Metadata);
        let metadata = metadata.into_iter().max_by_key(|exchange| exchange.frame.len());
        add("client", others.into_iter().chain(metadata).flat_map(script).collect());
        add(
            "frames",
            exchanges.iter().take(4).flat_map(|exchange| exchange.frame.to_vec()).collect(),
        );
        for Exchange { key, version, frame, .. } in exchanges {
            let api = SUPPORTED.iter().position(|api| api.0 == key).unwrap();
            add(
                "response",
                [&[api as u8, (version - SUPPORTED[api].1) as u8], &frame[4..]].concat(),
            );
        }
    }
    for codec in CODECS {
        for repeats in [0, 3, 500] {
            add(
                &codec.to_string(),
                pack(
                    codec,
                    &(0..repeats)
                        .flat_map(|n| format!("line {}\n", n % 37).into_bytes())
                        .collect::<Vec<_>>(),
                ),
            );
        }
    }
    for codec in CODECS.map(Some).into_iter().chain([None]) {
        let (data, marker) =
            (Attributes::TRANSACTIONAL, Attributes::TRANSACTIONAL | Attributes::CONTROL);
        add(
            "batches",
            [
                batch(0, 0, codec),
                batch(2, data, codec),
                batch(4, marker, None),
                batch(6, data, codec),
            ]
            .concat(),
        );
    }
    add("batches", OLD_FORMATS.into());
    let owned = consumer_protocol_subscription::TopicPartition::default()
        .with_topic(text("t"))
        .with_partitions(vec![0, 2]);
    let subscription = ConsumerProtocolSubscription::default()
        .with_topics(vec![text("t"), text("u")])
        .with_owned_partitions(vec![owned]);
    add("group", member::encode(&subscription).unwrap().into());
    let given = consumer_protocol_assignment::TopicPartition::default()
        .with_topic(text("t"))
        .with_partitions(vec![1]);
    add(
        "group",
        member::encode(
            &ConsumerProtocolAssignment::default().with_assigned_partitions(vec![given]),
        )
        .unwrap()
        .into(),
    );
    for text in [SETTINGS, SETTINGS.rsplit_once("config=").unwrap().1] {
        add("settings", text.into());
    }
    for bytes in [
        &b"r=nonce,s=c2FsdA==,i=4096"[..],
        b"v=c2lnbmVk",
        PEM.as_bytes(),
        JKS,
        CERTIFICATE,
        REVOCATION_LIST,
    ] {
        add("credentials", bytes.into());
    }
    for bytes in KERBEROS {
        add("kerberos", bytes.into());
    }
    seeds
}

/// What the testkit answers to the client target's workload.
fn converse(release: Release) -> Vec<Exchange> {
    simulate(async {
        let cluster = Embedded::start(Cluster::builder().brokers(1).pose_as(release)).await;
        cluster.create_topic("t", 2);
        let (builder, tap) = cluster.context().tapped();
        tap.record();
        assert!(exercise(builder).await);
        tap.recorded()
    })
}

fn pack(codec: Codec, data: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    Contexts::default().compress(codec, None, data, &mut packed).unwrap();
    packed
}

fn batch(base_offset: i64, flags: i16, codec: Option<Codec>) -> Vec<u8> {
    let (mut writer, mut body) = (BatchWriter::default(), Vec::new());
    let headers = [(&b"name"[..], Some(&b"value"[..])), (b"null", None)];
    writer
        .append(&mut body, &NewRecord::new(5, Some(&[0; 4]), Some(b"value"), headers.into_iter()));
    writer.append(&mut body, &NewRecord::new(1 << 40, None, None, [].into_iter()));
    let body = codec.map_or(body.clone(), |codec| pack(codec, &body));
    let header = BatchHeader {
        base_offset,
        producer_id: 1,
        ..writer.header(Attributes(Attributes::from(codec).0 | flags))
    };
    [&header.encode(&body)[..], &body].concat()
}
