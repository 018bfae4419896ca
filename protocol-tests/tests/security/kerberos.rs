//! Logins by Kerberos, with MIT's KDC and a real broker. Each test has a KDC and principals of its own.

use std::net::{TcpListener, UdpSocket};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ottla::{Client, ClientBuilder, Dialect, ErrorKind, Kerberos, Properties, Sasl};
use ottla_rdkafka::ClientConfig;
use ottla_rdkafka::consumer::{BaseConsumer, Consumer};
use parking_lot::RwLock;
use protocol_tests::kafka::{ENCTYPES, Kdc, Kerberized, PASSWORD};
use protocol_tests::workload::write;
use protocol_tests::{Context, eventually};

use crate::{is_refused, topic, works};

static BROKER: LazyLock<Kerberized> = LazyLock::new(Kerberized::start);
/// A test that changes the broker's key has it alone.
static LEASE: RwLock<()> = RwLock::new(());

const HOME: &str = "BROKERS.TEST";

macro_rules! with_a_kdc {
    ($($lease:ident $name:ident;)*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs Java, Maven, MIT Kerberos and faketime: use `just test-kafka`"]
            fn kafka_since_3_5() {
                let (_lease, cx) = (super::LEASE.$lease(), super::BROKER.context(stringify!($name)));
                protocol_tests::log_to_test_output();
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.unwrap().block_on(super::$name(&cx, &mut super::BROKER.realms.start_kdc("")));
            }
        }
    )*};
}

with_a_kdc! {
    read a_keytab_a_cache_and_a_password_work_with_each_type_of_key;
    read connections_share_their_tickets_and_log_in_again_with_them;
    read a_short_ticket_is_outlived_and_so_is_the_kdc;
    read a_rotated_keytab_is_read_again;
    read a_refilled_cache_is_read_again_and_a_renewable_ticket_is_renewed;
    read dead_kdcs_are_passed_over_and_either_transport_will_do;
    read a_broker_in_another_realm_is_reached_by_rule_by_path_and_by_referral;
    read each_fault_says_what_to_do;
    read a_wrong_password_is_not_tried_for_each_connection;
    read a_keytab_is_found_as_java_and_mit_find_it;
    read the_files_of_java_and_of_librdkafka_work;
    read the_drop_in_logs_in_from_a_keytab_and_from_the_default_cache;
    read a_bootstrap_servers_alias_is_resolved_to_its_canonical_name;
    write a_ticket_for_the_brokers_old_key_is_replaced;
}

/// Makes a principal with `PASSWORD`, and gives the path of its keytab.
fn user(realm: &str, name: &str, options: &str) -> String {
    let words = ["addprinc", options, "-pw", PASSWORD, name].join(" ").replace("  ", " ");
    BROKER.realms.admin(realm, &words);
    let keytab = BROKER.realms.path(&format!("{}.keytab", name.replace('/', "-")));
    BROKER.realms.admin(realm, &format!("ktadd -norandkey -k {keytab} {name}"));
    keytab
}

fn at(kdc: &Kdc) -> Kerberos {
    Kerberos::new().config_file(kdc.usual_config(""))
}

fn to(kerberos: Kerberos) -> ClientBuilder {
    with(&Sasl::kerberos(kerberos))
}

/// Clients with the same `Sasl` share its tickets, and each makes a connection of its own.
fn with(sasl: &Sasl) -> ClientBuilder {
    Client::builder([BROKER.address()]).sasl(sasl.clone())
}

/// The connection goes to the broker all the same.
fn by_another_name(host: &str) -> ClientBuilder {
    let port = BROKER.address().rsplit(':').next().unwrap().parse().unwrap();
    Client::builder([format!("{host}:1")])
        .rewrite_address(move |_| Some(("127.0.0.1".into(), port)))
}

async fn issues(kdc: &Kdc, exchange: &str, count: usize) {
    eventually("a renewal", || async { (kdc.issued(exchange, "krbtgt") >= count).then_some(()) })
        .await;
}

async fn a_keytab_a_cache_and_a_password_work_with_each_type_of_key(_: &Context, kdc: &mut Kdc) {
    for enctype in ENCTYPES {
        // A special salt is random, so the KDC has to name it.
        for (kind, options) in
            [("open", "normal"), ("salted", "special"), ("preauth", "special +requires_preauth")]
        {
            let name = format!("jürgen/{enctype}-{kind}");
            let keytab = user(HOME, &name, &format!("-e {enctype}:{options}"));
            let cache = kdc.path("cache");
            kdc.kinit(&cache, &format!("-k -t {keytab} {name}"));
            // The broker offers its tickets' session keys in every type, so this chooses the one.
            let config =
                kdc.usual_config(&format!("[libdefaults]\npermitted_enctypes = {enctype}"));
            for kerberos in [
                Kerberos::new().keytab(&keytab),
                Kerberos::new().ticket_cache(format!("FILE:{cache}")),
                Kerberos::new().principal(&name).password(PASSWORD),
            ] {
                let connected = to(kerberos.clone().config_file(&config)).connect().await;
                assert!(connected.is_ok(), "{name}, {kerberos:?}: {connected:?}");
            }
            to(at(kdc).keytab(&keytab)).connect().await.unwrap();
        }
    }
}

async fn connections_share_their_tickets_and_log_in_again_with_them(cx: &Context, kdc: &mut Kdc) {
    let sasl = Sasl::kerberos(at(kdc).keytab(user(HOME, "sharing", "+requires_preauth")));
    works(cx, with(&sasl)).await;

    let client = Client::builder([BROKER.brief_address()]).sasl(sasl).connect().await.unwrap();
    let (topic, producer) = (topic(cx).await, client.producer().build().unwrap());
    let send =
        async || producer.send(ottla::Record::new(&topic).value("v")).await.unwrap().await.unwrap();
    send().await;
    let (connections, end) =
        (client.metrics().connections, Instant::now() + Duration::from_secs(5));
    while Instant::now() < end {
        send().await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(client.metrics().connections, connections);
    assert_eq!((kdc.issued("AS", "krbtgt"), kdc.issued("TGS", "kafka")), (1, 1));
}

async fn a_short_ticket_is_outlived_and_so_is_the_kdc(cx: &Context, kdc: &mut Kdc) {
    let sasl = Sasl::kerberos(at(kdc).keytab(user(HOME, "brief", "-maxlife 4s")));
    let (topic, client) = (topic(cx).await, with(&sasl).connect().await.unwrap());
    issues(kdc, "AS", 3).await;
    works(cx, with(&sasl)).await;

    kdc.stop();
    let error =
        eventually("the ticket's end", || async { with(&sasl).connect().await.err() }).await;
    assert!(
        error.is_retriable() && error.to_string().contains("cannot reach a KDC of BROKERS.TEST"),
        "{error:?}"
    );
    // A new producer needs a new connection, so this has to wait for the KDC.
    let restart = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        kdc.start(None);
    };
    tokio::join!(write(&client, &topic, 0..10), restart);

    let lasting = Sasl::kerberos(at(kdc).keytab(user(HOME, "lasting", "")));
    with(&lasting).connect().await.unwrap();
    kdc.stop();
    works(cx, with(&lasting)).await;
}

async fn a_rotated_keytab_is_read_again(cx: &Context, kdc: &mut Kdc) {
    let keytab = user(HOME, "rotating", "-maxlife 4s +requires_preauth -kvno 255");
    let sasl = Sasl::kerberos(at(kdc).keytab(&keytab));
    with(&sasl).connect().await.unwrap();
    // The first leaves the old keys in the file, and the second holes where they were.
    for command in ["ktadd -k KEYTAB rotating", "ktremove -k KEYTAB rotating old"] {
        BROKER.realms.admin(HOME, &command.replace("KEYTAB", &keytab));
        let before = kdc.issued("AS", "krbtgt");
        eventually("a login with the new key", || async {
            with(&sasl).connect().await.ok().filter(|_| kdc.issued("AS", "krbtgt") >= before + 2)
        })
        .await;
        works(cx, with(&sasl)).await;
    }
}

async fn a_refilled_cache_is_read_again_and_a_renewable_ticket_is_renewed(
    cx: &Context,
    kdc: &mut Kdc,
) {
    let (keytab, cache) = (user(HOME, "cached", ""), kdc.path("cache"));
    let kinit =
        |cache: &str, options: &str| kdc.kinit(cache, &format!("{options} -k -t {keytab} cached"));
    kinit(&cache, "-l 3s");
    let sasl = Sasl::kerberos(at(kdc).ticket_cache(&cache));
    let error =
        eventually("the ticket's end", || async { with(&sasl).connect().await.err() }).await;
    assert!(error.to_string().contains("its ticket has expired; run kinit"), "{error}");
    kinit(&cache, "-l 1h");
    eventually("the new ticket", || async { with(&sasl).connect().await.ok() }).await;

    let directory = format!("DIR:{}", kdc.path("caches"));
    kinit(&directory, "-l 12s -r 1h");
    let sasl = Sasl::kerberos(at(kdc).ticket_cache(directory));
    with(&sasl).connect().await.unwrap();
    issues(kdc, "TGS", 2).await;
    // The file's own ticket has expired by now, and a refusal for one host must not cost the renewed one.
    BROKER.realms.admin(HOME, "addprinc -randkey -allow_svr kafka/barred.test");
    is_refused(by_another_name("barred.test").sasl(sasl.clone()), "kafka/barred.test").await;
    issues(kdc, "TGS", kdc.issued("TGS", "krbtgt") + 1).await;
    works(cx, with(&sasl)).await;
}

async fn dead_kdcs_are_passed_over_and_either_transport_will_do(_: &Context, kdc: &mut Kdc) {
    let keytab = user(HOME, "roaming", "+requires_preauth");
    let connects = async |config: String| {
        to(Kerberos::new().keytab(&keytab).config_file(config)).connect().await.unwrap();
    };
    let (silent_tcp, silent_udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (tcp, udp, port) =
        (silent_tcp.local_addr().unwrap(), silent_udp.local_addr().unwrap(), kdc.port);
    connects(kdc.config(
        &format!(
            "kdc = https://proxy.invalid/\nkdc = udp/{udp}\nkdc = tcp/{tcp}\nkdc = localhost:{port}"
        ),
        "",
    ))
    .await;
    // Of the three exchanges, only the first has tried the silent one. It may have sent twice.
    silent_udp.set_nonblocking(true).unwrap();
    let mut requests = Vec::from_iter(std::iter::from_fn(|| {
        let mut request = vec![0; 2000];
        silent_udp.recv(&mut request).ok().map(|_| request)
    }));
    requests.dedup();
    assert_eq!(requests.len(), 1);

    for transport in ["udp", "tcp"] {
        connects(kdc.config(&format!("kdc = {transport}/127.0.0.1:{port}"), "")).await;
    }
    let terse = BROKER.realms.start_kdc("kdc_max_dgram_reply_size = 300");
    connects(terse.usual_config("")).await;
    let only_udp = terse.config(&format!("kdc = udp/127.0.0.1:{}", terse.port), "");
    let error =
        to(Kerberos::new().keytab(&keytab).config_file(only_udp)).connect().await.unwrap_err();
    assert!(error.to_string().contains("its reply needs TCP"), "{error}");
}

async fn a_broker_in_another_realm_is_reached_by_rule_by_path_and_by_referral(
    cx: &Context,
    kdc: &mut Kdc,
) {
    let (near, far) = (user("USERS.TEST", "near", ""), user("FAR.TEST", "far", ""));
    let rule =
        "[libdefaults]\ndefault_realm = USERS.TEST\n[domain_realm]\nlocalhost = BROKERS.TEST";
    for keytab in [&near, &far] {
        works(cx, to(at(kdc).keytab(keytab).config_file(kdc.usual_config(rule)))).await;
        // With no rule, it is found in the default realm.
        to(at(kdc).keytab(keytab)).connect().await.unwrap();
    }
    // With no path of the client's, each KDC gives a ticket for the next.
    let config = kdc.usual_config(rule);
    std::fs::write(
        &config,
        std::fs::read_to_string(&config).unwrap().split("[capaths]").next().unwrap(),
    )
    .unwrap();
    to(at(kdc).keytab(&far).config_file(config)).connect().await.unwrap();

    // Only the KDC knows this host's realm. Its ticket is not for this broker, which refuses it.
    BROKER.realms.admin(HOME, "addprinc -randkey kafka/referred.test");
    let config = kdc.usual_config("[libdefaults]\ndefault_realm = USERS.TEST");
    let builder = by_another_name("referred.test");
    is_refused(
        builder.sasl(Sasl::kerberos(at(kdc).keytab(near).config_file(config))),
        "invalid credentials",
    )
    .await;
    assert!(kdc.issued("TGS", "kafka/referred.test@BROKERS.TEST") > 0);
}

async fn each_fault_says_what_to_do(_: &Context, kdc: &mut Kdc) {
    let (keytab, open) = (user(HOME, "faulty", "+requires_preauth"), user(HOME, "open", ""));
    let (stale, old) =
        (user(HOME, "stale", "+requires_preauth"), user(HOME, "old", "-e arcfour-hmac:normal"));
    BROKER.realms.admin(HOME, "cpw -randkey stale");
    let (locked, expired) =
        (user(HOME, "locked", "-allow_tix"), user(HOME, "expired", "+needchange"));
    let cache = kdc.path("cache");
    kdc.kinit(&cache, &format!("-k -t {keytab} faulty"));
    let wrong_key = "is not the one that the KDC has";
    for (kerberos, why) in [
        (at(kdc).principal("nobody").password("hush"), "the client's principal is unknown"),
        (
            at(kdc).principal("faulty@brokers.test").password("hush"),
            "no KDC is known for the realm",
        ),
        (at(kdc).principal("faulty").password("hush"), wrong_key),
        (at(kdc).principal("open").password("hush"), wrong_key),
        (at(kdc).keytab(stale), wrong_key),
        (at(kdc).keytab(old), "no AES key"),
        (at(kdc).keytab(locked), "disabled or locked"),
        (at(kdc).keytab(expired), "kpasswd"),
        (
            at(kdc).keytab(&keytab).principal("open"),
            "no key for open@BROKERS.TEST; its first is for faulty@",
        ),
        (at(kdc).keytab(&keytab).service_name("other"), "other/localhost@BROKERS.TEST (error 7"),
        (at(kdc).keytab(&cache), "no keytab"),
        (at(kdc).keytab(kdc.path("absent")), "No such file"),
        (at(kdc).keytab(&keytab).config_file(kdc.path("absent")), "No such file"),
        (at(kdc).ticket_cache(&keytab), "no ticket cache; run kinit"),
        (at(kdc).ticket_cache(&cache).principal("open"), "belongs to faulty@BROKERS.TEST"),
        (at(kdc).ticket_cache("KEYRING:persistent:0"), "set KRB5CCNAME to FILE:"),
        (at(kdc).ticket_cache("KCM:"), "set KRB5CCNAME to FILE:"),
    ] {
        let error = to(kerberos.clone()).connect().await.unwrap_err();
        assert!(!format!("{error:?} {error} {kerberos:?}").contains("hush"), "{error}");
        is_refused(to(kerberos), why).await;
    }
    for (clock, why) in
        [("+1h", "s behind the KDC's; synchronise"), ("-1h", "s ahead of the KDC's; synchronise")]
    {
        kdc.start(Some(clock));
        for kerberos in
            [at(kdc).keytab(&keytab), at(kdc).keytab(&open), at(kdc).ticket_cache(&cache)]
        {
            is_refused(to(kerberos), why).await;
        }
    }
    let error = to(Kerberos::new().password("hush")).build().unwrap_err();
    assert!(error.to_string().contains("needs a principal"), "{error}");
}

/// Active Directory often locks an account at the third or the fifth.
async fn a_wrong_password_is_not_tried_for_each_connection(_: &Context, kdc: &mut Kdc) {
    user(HOME, "careless", "+requires_preauth");
    let sasl = Sasl::kerberos(at(kdc).principal("careless").password("hush"));
    let logins = (0..20).map(|_| with(&sasl).connect());
    for outcome in futures_util::future::join_all(logins).await {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Authentication);
    }
    let failures =
        std::fs::read_to_string(kdc.path("log")).unwrap().matches("PREAUTH_FAILED").count();
    assert!((1..=2).contains(&failures), "{failures}");
}

async fn a_keytab_is_found_as_java_and_mit_find_it(_: &Context, kdc: &mut Kdc) {
    let keytab = user(HOME, "SVC_Kafka", "+requires_preauth");
    std::fs::write(&keytab, [std::fs::read(&keytab).unwrap(), b"\r\n".into()].concat()).unwrap();
    let config =
        kdc.usual_config(&format!("[libdefaults]\ndefault_client_keytab_name = FILE:{keytab}"));
    for kerberos in [
        at(kdc).keytab(format!("file://{keytab}")).principal("svc_kafka@brokers.test"),
        at(kdc).ticket_cache(kdc.path("absent")).config_file(config),
    ] {
        to(kerberos).connect().await.unwrap();
    }
}

async fn the_files_of_java_and_of_librdkafka_work(cx: &Context, kdc: &mut Kdc) {
    let (keytab, cache) = (user(HOME, "filed", "+requires_preauth"), kdc.path("cache"));
    kdc.kinit(&cache, &format!("-k -t {keytab} filed"));
    let config = kdc.usual_config("");
    let module = "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required";
    let java = [
        format!(
            "sasl.mechanism=GSSAPI\nsasl.kerberos.service.name=kafka\nsasl.kerberos.kinit.cmd=/usr/bin/kinit
             {module} useKeyTab=true storeKey=true \\\n keyTab=\"{keytab}\" principal=\"filed@BROKERS.TEST\";"
        ),
        format!("{module} useTicketCache=true renewTGT=true ticketCache=\"{cache}\" serviceName=kafka;"),
        format!("{module} useTicketCache=true ticketCache=\"{cache}.absent\" useKeyTab=true keyTab=\"{keytab}\";"),
    ];
    let librdkafka = [
        format!("sasl.kerberos.keytab={keytab}\nsasl.kerberos.principal=filed\nsasl.kerberos.min.time.before.relogin=60000"),
        format!("sasl.mechanisms=GSSAPI\nsasl.username=filed\nsasl.password={PASSWORD}"),
        format!(
            "sasl.kerberos.principal=filed\nsasl.kerberos.ticket.cache={cache}.new
             sasl.kerberos.kinit.cmd=KRB5_CONFIG={config} kinit -c {cache}.new -k -t {keytab} %{{sasl.kerberos.principal}}"
        ),
    ];
    for (dialect, texts) in [(Dialect::Java, java), (Dialect::Librdkafka, librdkafka)] {
        for text in texts {
            let address = BROKER.address();
            let text = format!(
                "bootstrap.servers={address}\nsecurity.protocol=SASL_PLAINTEXT\njava.security.krb5.conf={config}\n{text}"
            );
            println!("{text}");
            works(
                cx,
                Client::from_properties(&Properties::parse(&text).unwrap(), dialect).unwrap(),
            )
            .await;
        }
    }
}

/// librdkafka takes `krb5.conf` and the cache from the environment, so this runs itself again with that set.
async fn the_drop_in_logs_in_from_a_keytab_and_from_the_default_cache(_: &Context, kdc: &mut Kdc) {
    let (keytab, cache) = (user(HOME, "dropped", "+requires_preauth"), kdc.path("cache"));
    kdc.kinit(&cache, &format!("-k -t {keytab} dropped"));
    for (cache, keytab) in [(&*cache, ""), ("KCM:", &*keytab)] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "kerberos::the_drop_in_needs_a_login"]);
        command.env("KRB5_CONFIG", kdc.usual_config("")).env("KRB5CCNAME", cache);
        let output =
            command.env("KERBERIZED", BROKER.address()).env("KEYTAB", keytab).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("1 passed"), "{text}");
    }
    assert_eq!(kdc.issued("TGS", "kafka"), 2);
}

/// Alone, it shows only that a client can be made with GSSAPI, which is librdkafka's default.
#[test]
fn the_drop_in_needs_a_login() {
    let (address, keytab) =
        (std::env::var("KERBERIZED").ok(), std::env::var("KEYTAB").unwrap_or_default());
    let mut config = ClientConfig::new();
    config.set("security.protocol", "sasl_plaintext").set("builtin.features", "sasl_gssapi");
    config.set("sasl.kerberos.keytab", keytab).set("sasl.kerberos.principal", "dropped");
    let consumer: BaseConsumer =
        config.set("bootstrap.servers", address.clone().unwrap_or_default()).create().unwrap();
    let patience = Duration::from_millis(if address.is_some() { 60_000 } else { 10 });
    assert_eq!(consumer.fetch_metadata(None, patience).is_ok(), address.is_some());
}

async fn a_ticket_for_the_brokers_old_key_is_replaced(cx: &Context, kdc: &mut Kdc) {
    let sasl = Sasl::kerberos(at(kdc).keytab(user(HOME, "loyal", "")));
    with(&sasl).connect().await.unwrap();
    BROKER.realms.admin(HOME, "ktadd -k broker.keytab kafka/localhost");
    BROKER.realms.admin(HOME, "ktremove -k broker.keytab kafka/localhost old");
    // The KDC's own key changes too, so the ticket-granting ticket is of no use either.
    BROKER.realms.admin(HOME, "cpw -randkey krbtgt/BROKERS.TEST");
    works(cx, with(&sasl)).await;
    assert_eq!((kdc.issued("AS", "krbtgt"), kdc.issued("TGS", "kafka")), (2, 2));
}

/// The broker's principal has the host `localhost`, which is the name that /etc/hosts gives 127.0.0.1.
async fn a_bootstrap_servers_alias_is_resolved_to_its_canonical_name(_: &Context, kdc: &mut Kdc) {
    let keytab = user(HOME, "canonical", "");
    let connect = async |lookup: &str| {
        let alias = BROKER.address().replace("localhost", "127.0.0.1");
        let settings =
            Properties::from_iter([("bootstrap.servers", &*alias), ("client.dns.lookup", lookup)]);
        let builder = Client::from_properties(&settings, Dialect::Java).unwrap();
        builder.sasl(Sasl::kerberos(at(kdc).keytab(&keytab))).connect().await
    };
    assert!(connect("use_all_dns_ips").await.unwrap_err().to_string().contains("kafka/127.0.0.1"));
    connect("resolve_canonical_bootstrap_servers_only").await.unwrap();
}
