//! Properties files as they are written for the other clients.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use ottla::{Client, ClientBuilder, Dialect, ErrorKind, Properties, Record};
use protocol_tests::kafka::{Listener, PASSWORD};
use protocol_tests::workload::write;
use protocol_tests::{Context, Logged, within};

use crate::{BROKER, on_the_broker, topic, works};

on_the_broker! {
    read java_files_work;
    read librdkafka_files_work;
    read each_of_librdkafkas_partitioners_places_keys_as_it_does;
    read a_reset_of_none_needs_a_commit;
}

fn from(dialect: Dialect, seed: &str, text: &str) -> ClientBuilder {
    let text = format!("\u{feff}# saved on Windows\nbootstrap.servers : {seed} \n{text}")
        .replace('\n', "\r\n");
    let text = text.replace("$PASSWORD", PASSWORD).replace("$PKI/", &BROKER.pki.path(""));
    Client::from_properties(&Properties::parse(&text).unwrap(), dialect).unwrap()
}

async fn java_files_work(cx: &Context) {
    let inline = |name| BROKER.pki.text(name).trim().replace('\n', " \\\n  ");
    let stores = "security.protocol=SSL\nssl.truststore.location=$PKI/ca.jks\nssl.truststore.password=$PASSWORD
        ssl.keystore.type=JKS\nssl.keystore.location=$PKI/client.jks\nssl.keystore.password=$PASSWORD
        ssl.key.password=key-password\nssl.enabled.protocols=TLSv1.2,TLSv1.1
        key.serializer=org.apache.kafka.common.serialization.StringSerializer\nmax.poll.records=500";
    let pem = format!(
        "security.protocol=SSL\nssl.keystore.type=PEM\nssl.truststore.certificates={}
         ssl.keystore.certificate.chain={}\nssl.keystore.key={}\nssl.key.password=$PASSWORD",
        inline("bundle.crt"),
        inline("client-chain.crt"),
        inline("client-encrypted.key")
    );
    let scram = "security.protocol=sasl_ssl\nssl.truststore.location=$PKI/ca.crt\nsasl.mechanism=SCRAM-SHA-256
        sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\
            username=\"alice\" \\\n    password=\"$PASSWORD\";\nclient.dns.lookup=use_all_dns_ips\nacks=ALL";
    let any_host = "security.protocol=SSL\nssl.truststore.location=$PKI/ca.crt\nssl.endpoint.identification.algorithm=";
    for (listener, text) in [
        (Listener::Mutual, stores),
        (Listener::Mutual, &pem),
        (Listener::Sasl, scram),
        (Listener::Elsewhere, any_host),
    ] {
        works(cx, from(Dialect::Java, &BROKER.address(listener), text)).await;
    }
}

async fn librdkafka_files_work(cx: &Context) {
    let files = "security.protocol=ssl\nssl.ca.location=$PKI/directory\nssl.certificate.location=$PKI/client-chain.crt
        ssl.key.location=$PKI/client-encrypted.key\nssl.key.password=$PASSWORD\nmessage.timeout.ms=0";
    let store = "security.protocol=ssl\nssl.ca.location=$PKI/ca.crt\nssl.keystore.location=$PKI/client.p12\nssl.keystore.password=$PASSWORD";
    let plain = "security.protocol=SASL_SSL\nenable.ssl.certificate.verification=false\nsasl.mechanisms=PLAIN
        sasl.username=alice\nsasl.password=$PASSWORD\nsocket.keepalive.enable=true\nsession.timeout.ms=45000";
    for (listener, text) in
        [(Listener::Mutual, files), (Listener::Mutual, store), (Listener::Sasl, plain)]
    {
        works(cx, from(Dialect::Librdkafka, &format!("SSL://{}", BROKER.address(listener)), text))
            .await;
    }
}

async fn each_of_librdkafkas_partitioners_places_keys_as_it_does(cx: &Context) {
    let seed = cx.seeds().remove(0);
    for name in [
        "",
        "consistent_random",
        "consistent",
        "murmur2_random",
        "murmur2",
        "fnv1a_random",
        "fnv1a",
    ] {
        let (theirs, ours) = (cx.name(), cx.name());
        for topic in [&theirs, &ours] {
            cx.probe.create_topic(topic, 7, 1, &[]).await;
        }
        // A line without a colon has no key, which only some partitioners place.
        let mut lines: Vec<_> =
            (0..300).map(|n| format!("{}é{n}:{n}", "k".repeat(n % 9))).collect();
        lines.extend((!name.is_empty() && !name.ends_with("random")).then(|| "keyless".to_owned()));
        let setting =
            if name.is_empty() { "acks=all".to_owned() } else { format!("partitioner={name}") };

        let mut kcat = Command::new("kcat");
        let mut kcat = kcat
            .args(["-P", "-K:", "-b", &seed, "-t", &theirs, "-X", &setting])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        kcat.stdin.take().unwrap().write_all((lines.join("\n") + "\n").as_bytes()).unwrap();
        assert!(kcat.wait().unwrap().success());
        let producer =
            from(Dialect::Librdkafka, &seed, &setting).build().unwrap().producer().build().unwrap();
        for line in &lines {
            let record =
                line.split_once(':').map_or(Record::new(&ours).value(line), |(key, value)| {
                    Record::new(&ours).key(key).value(value)
                });
            producer.send(record).await.unwrap();
        }
        producer.close().await.unwrap();

        let places =
            |log: Vec<Logged>| BTreeMap::from_iter(log.into_iter().map(|r| (r.value, r.partition)));
        let expected = places(cx.probe.records(&theirs).await);
        assert!(
            expected.len() == lines.len() && places(cx.probe.records(&ours).await) == expected,
            "{setting}"
        );
    }
}

async fn a_reset_of_none_needs_a_commit(cx: &Context) {
    let (topic, client) = (
        topic(cx).await,
        from(Dialect::Java, &cx.seeds()[0], "auto.offset.reset=none").build().unwrap(),
    );
    write(&client, &topic, 0..10).await;
    let mut consumer = client.consumer().group(&topic).subscribe([&topic]).unwrap();
    let error = within("an error", consumer.recv()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::PositionLost
            && error.to_string().contains("no committed offset"),
        "{error}"
    );
}
