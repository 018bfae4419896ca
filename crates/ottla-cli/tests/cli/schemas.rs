//! `-r`, against a mock registry and records that Confluent's serializers wrote.

mod registry;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use protocol_tests::kafka::Process;
use registry::Registry;
use serde_json::{Value, json};

use crate::embedded::cluster;
use crate::{attempt, command, run};

macro_rules! example {
    ($include:ident, $path:literal) => {
        $include!(concat!("../../../../examples/schema-registry/", $path))
    };
}

const ORDER: &[u8] = example!(include_bytes, "tests/fixtures/order.bin");
const ORDER_JSON: &str =
    r#"{"id":1099511627776,"customer":"Zoë","items":["tea","jam"],"note":{"string":"ring twice"}}"#;
const SAMPLE: &[u8] = include_bytes!("schemas/sample.bin");
const MONEY: &[u8] = example!(include_bytes, "tests/fixtures/money.bin");
const MONEY_JSON: &str = r#"{"currency":"EUR","cents":"-450"}"#;

/// Confluent's bytes, their JSON, and the flags that choose their schema.
const FIXTURES: [(&[u8], &str, &str); 8] = [
    (ORDER, ORDER_JSON, ""),
    (
        example!(include_bytes, "tests/fixtures/empty-order.bin"),
        r#"{"id":-1,"customer":"","items":[],"note":null}"#,
        "--value-schema 1",
    ),
    (MONEY, MONEY_JSON, "--value-schema payments"),
    (
        example!(include_bytes, "tests/fixtures/payment.bin"),
        r#"{"orderId":"1099511627776","amount":{"currency":"EUR","cents":"-450"}}"#,
        "--value-schema payments@2 --value-message shop.Payment",
    ),
    (
        example!(include_bytes, "tests/fixtures/empty-payment.bin"),
        "{}",
        "--value-schema payments@latest --value-message Payment",
    ),
    (
        SAMPLE,
        r#"{"ok":true,"count":-2147483648,"ratio":0.1,"reals":[1.0,-0.0,1e+21,1.5e-7,"Infinity"],"price":"ÿj","at":1700000000000,"tag":"\u0001ÿ","state":"DONE","extra":{"z":{"long":9223372036854775807},"a":{"string":"😀\n"},"m":null,"s":{"lab.State":"NEW"}},"next":null}"#,
        "--value-schema samples",
    ),
    (
        include_bytes!("schemas/event.bin"),
        r#"{"seenAt":"2023-11-14T22:13:20.005Z","retries":0,"deltas":[-1,2],"flags":{"a":true},"blob":"/w=="}"#,
        "--value-schema events --value-message Event.Detail",
    ),
    (
        include_bytes!("schemas/user.bin"),
        r#"{"name":"Zoë","age":1152921504606846976}"#,
        "--value-schema users",
    ),
];

type Pair<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

struct Setup {
    _cluster: Process,
    seeds: String,
    registry: Registry,
}

impl Setup {
    fn new() -> Self {
        Self::with(Registry::start())
    }

    fn with(registry: Registry) -> Self {
        registry.add(1, "t-value", "AVRO", example!(include_str, "schemas/order.avsc"), &[]);
        registry.add(
            2,
            "payments",
            "PROTOBUF",
            example!(include_str, "schemas/payment.proto"),
            &[],
        );
        registry.add(3, "samples", "AVRO", include_str!("schemas/sample.avsc"), &[]);
        registry.add(4, "events", "PROTOBUF", include_str!("schemas/event.proto"), &[]);
        registry.add(5, "users", "JSON", include_str!("schemas/user.json"), &[]);
        let (_cluster, seeds) = cluster();
        Self { _cluster, seeds, registry }
    }

    /// Runs with `-r`.
    #[track_caller]
    fn run(&self, arguments: &str, input: &str) -> String {
        run(&self.seeds, &format!("{arguments} -r {}", self.registry.url), input)
    }

    /// Runs with `-r`, expects the status 1 and `cause`, and gives the output.
    #[track_caller]
    fn fail(&self, arguments: &str, input: &str, cause: &str) -> String {
        let arguments = format!("{arguments} -r {}", self.registry.url);
        let (status, output, errors) = attempt(&self.seeds, &arguments, input);
        assert!(status == 1 && errors.contains(cause), "{arguments}: {status}: {errors}");
        output
    }

    /// Writes keys and values to `t` as they are.
    fn load(&self, records: &[Pair<'_>]) {
        let field =
            |bytes: Option<&[u8]>| bytes.map(|bytes| json!({ "base64": STANDARD.encode(bytes) }));
        let lines = records.iter().map(|(key, value)| {
            format!("{}\n", json!({ "key": field(*key), "value": field(*value) }))
        });
        run(&self.seeds, "produce -t t --json", String::from_iter(lines));
    }

    /// Each key and value, without a registry.
    fn dump(&self, topic: &str) -> Vec<(Value, Value)> {
        let dump = run(&self.seeds, &format!("consume -t {topic} -e --json"), "");
        let records = dump.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        records.map(|record| (record["key"].clone(), record["value"].clone())).collect()
    }
}

fn framed(id: u32, data: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), data].concat()
}

#[test]
fn confluents_records_decode_and_encode_to_the_same_bytes() {
    let setup = Setup::new();
    setup.load(&FIXTURES.map(|(bytes, ..)| (None, Some(bytes))));
    let printed = setup.run("consume -t t -e", "");
    assert_eq!(Vec::from_iter(printed.lines()), FIXTURES.map(|(_, json, _)| json));
    assert_eq!(setup.registry.state.lock().requests.len(), 5, "each schema is fetched once");

    for (_, json, flags) in FIXTURES {
        setup.run(&format!("produce -t t {flags}"), json);
    }
    let records = setup.dump("t");
    assert_eq!(records[..FIXTURES.len()], records[FIXTURES.len()..]);
    assert!(setup.registry.state.lock().requests.iter().all(|request| request.starts_with("GET ")));
}

#[test]
fn json_lines_copy_mixed_schemas_plain_keys_and_nulls() {
    let setup = Setup::new();
    setup.registry.add(6, "u-key", "AVRO", r#"["null","string"]"#, &[]);
    let null_datum = framed(6, &[0]);
    let unknown_id = framed(99, b"by chance");
    let longs = [17_i64.to_be_bytes(), (1_i64 << 24).to_be_bytes()];
    setup.load(&FIXTURES.map(|(bytes, ..)| (Some(bytes), Some(bytes))));
    setup.load(&[
        (Some(b"plain"), None),
        (Some(b""), Some(&null_datum)),
        (Some(&null_datum), None),
        (Some(&unknown_id), Some(ORDER)),
        (Some(&longs[0]), Some(ORDER)),
        (Some(&longs[1]), Some(ORDER)),
        (None, None),
    ]);
    let lines = setup.run("consume -t t -e --json", "");
    let expected =
        format!(r#""value":{MONEY_JSON},"value_schema_id":2,"value_message":"shop.Money""#);
    assert!(lines.contains(&expected), "{lines}");
    setup.run("produce -t u --json", &lines);
    assert_eq!(setup.dump("u"), setup.dump("t"));

    let (status, _, errors) = attempt(&setup.seeds, "produce -t u --json", &lines);
    assert!(status == 1 && errors.contains("needs -r"), "{errors}");
}

#[test]
fn a_flag_overrides_the_id_in_a_json_line() {
    let setup = Setup::new();
    let line = format!(r#"{{"value":{ORDER_JSON},"value_schema_id":99}}"#);
    setup.fail("produce -t u --json", &line, "has no schema 99");
    setup.run("produce -t u --json --value-schema t-value", &line);
    setup.load(&[(None, Some(ORDER))]);
    assert_eq!(setup.dump("u"), setup.dump("t"));
}

#[test]
fn delimited_lines_copy_keys_and_nulls() {
    for key in [&b"plain"[..], MONEY] {
        let setup = Setup::new();
        if key == MONEY {
            setup.registry.add(
                2,
                "u-key",
                "PROTOBUF",
                example!(include_str, "schemas/payment.proto"),
                &[],
            );
        }
        setup.load(&[(Some(key), Some(ORDER)), (None, Some(ORDER)), (Some(key), None)]);
        let lines = setup.run("consume -t t -e -K :", "");
        assert!(lines.ends_with(":null\n"), "{lines}");
        setup.run("produce -t u -K : --value-schema 1", &lines);
        assert_eq!(setup.dump("u"), setup.dump("t"));
    }
}

#[test]
fn every_layout_shows_json_and_only_what_is_shown_is_decoded() {
    let setup = Setup::new();
    setup.load(&[(Some(MONEY), Some(ORDER)), (Some(MONEY), Some(b"text"))]);
    let formatted = setup.run("consume -t t -c 1 -f %k|%S|%s", "");
    assert_eq!(formatted, format!("{MONEY_JSON}|{}|{ORDER_JSON}", ORDER.len()));
    let envelope = setup.run("consume -t t -c 1 -J", "");
    let end = format!(
        r#""key":{MONEY_JSON},"key_schema_id":2,"payload":{ORDER_JSON},"value_schema_id":1}}"#
    );
    assert!(envelope.trim_end().ends_with(&end), "{envelope}");
    assert_eq!(setup.run("consume -t t -e -f %k", ""), MONEY_JSON.repeat(2));
    assert_eq!(
        setup.run("consume -t t -e -o 1 -K = -s value=s", ""),
        format!("{MONEY_JSON}=text\n")
    );
}

#[test]
fn avro_input_may_leave_out_defaults_and_obvious_branches() {
    let setup = Setup::new();
    let input = r#"{"id":1,"customer":"a","items":[]}

        {"note":"b","id":2,"customer":"a","items":[]}"#;
    setup.run("produce -t t", input);
    let expected = r#"{"id":1,"customer":"a","items":[],"note":null}
{"id":2,"customer":"a","items":[],"note":{"string":"b"}}
"#;
    assert_eq!(setup.run("consume -t t -e", ""), expected);
}

#[test]
fn references_are_followed_in_each_type_of_schema() {
    let setup = Setup::new();
    let add = |id, subject, kind, text, references: &[_]| {
        setup.registry.add(id, subject, kind, text, references)
    };
    let avro = r#"{"type":"record","name":"shop.Box","fields":[{"name":"order","type":"Order"}]}"#;
    add(10, "a%2Fbox", "AVRO", avro, &[("shop.Order", "t-value", 1)]);
    add(
        11,
        "boxes",
        "AVRO",
        r#"["shop.Box","shop.Order"]"#,
        &[("shop.Box", "a/box", 10), ("shop.Order", "t-value", 1)],
    );
    let proto = r#"syntax = "proto3";
        import "shop/payment.proto";
        import "confluent/meta.proto";
        import "google/type/date.proto";
        message Bill {
          shop.Money total = 1 [(confluent.field_meta) = { params: [{ key: "a", value: "}" }] }];
          google.type.Date due = 2;
        }"#;
    add(12, "bills", "PROTOBUF", proto, &[("shop/payment.proto", "payments", 2)]);
    add(13, "teams", "JSON", r#"{"items":{"$ref":"user.json"}}"#, &[("user.json", "users", 5)]);
    let records = [
        (11, format!(r#"{{"shop.Box":{{"order":{ORDER_JSON}}}}}"#)),
        (12, format!(r#"{{"total":{MONEY_JSON},"due":{{"year":2030}}}}"#)),
        (13, r#"[{"name": "a", "weight": 0.1000000000000000000001}]"#.to_owned()),
    ];
    for (id, json) in records {
        setup.run(&format!("produce -t t --value-schema {id}"), &json);
        assert_eq!(setup.run("consume -t t -e -o -1", "").trim_end(), json);
    }
    setup.fail("produce -t t --value-schema teams", "[{}]", "at /0: missing properties 'name'");
}

#[test]
fn bad_input_names_its_line_and_is_not_written() {
    let setup = Setup::new();
    setup.registry.add(6, "old", "PROTOBUF", "message M { required int32 a = 1; }", &[]);
    let endless = r#"{"type":"record","name":"R","fields":[{"name":"r","type":"R","default":{}}]}"#;
    setup.registry.add(7, "endless", "AVRO", endless, &[]);
    let file = concat!("file://", env!("CARGO_MANIFEST_DIR"), "/tests/cli/schemas/user.json");
    setup.registry.add(8, "file", "JSON", &json!({ "$ref": file }).to_string(), &[]);
    setup.registry.add(9, "loop", "JSON", r##"{"allOf":[{"$ref":"#"}]}"##, &[]);
    let mut doubling =
        json!({ "$ref": "#/definitions/0", "definitions": { "50": { "type": "string" } } });
    for level in 0..50 {
        let next = json!({ "$ref": format!("#/definitions/{}", level + 1) });
        doubling["definitions"][level.to_string()] = json!({ "allOf": [next, next] });
    }
    setup.registry.add(10, "doubling", "JSON", &doubling.to_string(), &[]);
    let modern = r#"{"$schema":"https://json-schema.org/draft/2020-12/schema","$id":"https://example.com/a","prefixItems":[{"$ref":"user.json"}]}"#;
    setup.registry.add(11, "modern", "JSON", modern, &[("user.json", "users", 5)]);
    for (flags, line, cause) in [
        ("1", "{", "it is not JSON"),
        ("1", r#"{"id":1}"#, r#"the field "customer" is missing"#),
        ("1", r#"{"id":1.5}"#, "at /id: expected long, not 1.5"),
        ("1", r#"{"id":1,"customer":"","items":[7]}"#, "at /items/0: expected string"),
        ("1", r#"{"id":1,"customer":"","items":[],"nots":""}"#, r#"no field "nots""#),
        ("1 --value-message M", "{}", "only Protobuf"),
        ("2", r#"{"cent":1}"#, "cent"),
        ("2", "{} {}", "trailing characters"),
        ("2 --value-message Nope", "{}", "among shop.Money, shop.Payment"),
        ("3", r#"{"ok":true,"count":2147483648}"#, "expected int"),
        ("5", r#"{"name":"a","age":-1}"#, "at /age"),
        ("old", "{}", "required field M.a"),
        ("endless", "{}", "nested more than"),
        ("file", r#"{"name":"a"}"#, "not among the schema's references"),
        ("loop", "{}", "with schema 9"),
        ("doubling", "1", "it is not valid"),
        ("modern", "[{}]", "at /0: missing"),
        ("nope", "{}", r#"has no subject "nope""#),
        ("users@7", "{}", r#"has no version 7 of subject "users""#),
        ("1 -k a --key-schema nope", ORDER_JSON, "--key-schema"),
    ] {
        setup.fail(&format!("produce -t t --value-schema {flags}"), line, cause);
    }
    assert_eq!(setup.dump("t"), []);
    setup.fail(
        "produce -t t",
        &format!("{ORDER_JSON}\n[]\n{ORDER_JSON}\n"),
        "line 2: cannot encode the value",
    );
    assert_eq!(setup.dump("t").len(), 1);
}

#[test]
fn a_group_commits_up_to_a_record_that_does_not_decode() {
    let setup = Setup::new();
    setup.load(&[(None, Some(ORDER)), (Some(b"k"), Some(&ORDER[..12])), (None, Some(ORDER))]);
    let consume = "consume -t t -g g -e -K :";
    assert_eq!(setup.fail(consume, "", "cannot decode offset 1 of t"), format!(":{ORDER_JSON}\n"));
    assert_eq!(setup.fail(consume, "", "the data ends too soon"), "");
    assert_eq!(run(&setup.seeds, "consume -t t -g g -e -f %o", ""), "12");
}

#[test]
fn hostile_records_and_schemas_fail_within_bounds() {
    let setup = Setup::new();
    let add = |id, kind, text: &str, references: &[_]| {
        setup.registry.add(id, &format!("s{id}"), kind, text, references)
    };
    let wide = json!({ "type": "record", "name": "R", "fields": [{ "name": "n".repeat(5000), "type": "null" }] });
    add(10, "AVRO", &json!({ "type": "array", "items": wide }).to_string(), &[]);
    add(11, "AVRO", r#"{"type":"record","name":"R","fields":[{"name":"r","type":"R"}]}"#, &[]);
    add(12, "AVRO", r#""int""#, &[("me", "s12", 12)]);
    add(13, "AVRO", &"[".repeat(100_000), &[]);
    add(14, "AVRO", &" ".repeat(9 << 20), &[]);
    add(
        15,
        "PROTOBUF",
        &format!("option (a) = {}{};", "{a:".repeat(50_000), "}".repeat(50_000)),
        &[],
    );
    add(
        16,
        "PROTOBUF",
        r#"syntax = "proto3"; import "google/protobuf/any.proto"; message M { google.protobuf.Any a = 1; }"#,
        &[],
    );
    setup.registry.state.lock().bodies.insert("/schemas/ids/17".into(), "<html>".into());
    let field = |tag: u8, bytes: &[u8]| {
        [&[tag, bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8][..], bytes].concat()
    };
    let nested_any = (0..500).fold(Vec::new(), |inner, _| {
        field(10, &[field(10, b"type.googleapis.com/M"), field(18, &inner)].concat())
    });
    let cases = [
        (b"text".to_vec(), "does not start with a zero byte"),
        (Vec::new(), "does not start with a zero byte"),
        (framed(99, b""), "has no schema 99"),
        ([ORDER, b"!"].concat(), "1 bytes are left over"),
        (framed(2, &[2, 18]), "name no message"),
        (framed(2, &[0, 10, 99]), "with schema 2"),
        (framed(5, b"{"), "not JSON"),
        (framed(10, &[0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]), "more than 64 MiB"),
        (framed(11, b""), "nested more than"),
        (framed(12, &[0]), "form a cycle"),
        (framed(13, b""), "recursion limit"),
        (framed(14, b""), "larger than 8 MiB"),
        (framed(15, &[0]), "nested more than"),
        (framed(16, &[&[0], &nested_any[..]].concat()), "nested more than"),
        (framed(17, b""), "not a Schema Registry's"),
    ];
    setup.load(&Vec::from_iter(cases.iter().map(|(bytes, _)| (None, Some(&bytes[..])))));
    for (offset, (_, cause)) in cases.iter().enumerate() {
        assert_eq!(setup.fail(&format!("consume -t t -c 1 -o {offset}"), "", cause), "");
    }
}

#[test]
fn requests_are_retried_a_few_times_and_have_a_deadline() {
    let setup = Setup::new();
    setup.load(&[(None, Some(ORDER))]);
    setup.registry.state.lock().outages = 2;
    setup.run("consume -t t -e", "");
    setup.registry.state.lock().outages = 100;
    setup.fail("consume -t t -e", "", r"503 Service Unavailable: busy \u{1b}[2J");
    assert_eq!(setup.registry.state.lock().outages, 96);
    setup.fail("kcat -C -t t -e -E -s avro", "", "503");

    setup.registry.state.lock().outages = 0;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let consume = format!(
        "consume -t t -e -X schema.registry.http.read.timeout.ms=500 -r http://{}",
        silent.local_addr().unwrap()
    );
    let (status, _, errors) = attempt(&setup.seeds, &consume, "");
    assert!(status == 1 && errors.contains("did not respond"), "{errors}");
    run(&setup.seeds, &format!("{consume},{}/", setup.registry.url), "");
}

#[test]
fn https_takes_a_private_ca_and_a_login_that_is_never_printed() {
    let directory = tempfile::tempdir().unwrap();
    let setup = Setup::with(Registry::start_with_tls(directory.path()));
    setup.registry.state.lock().login = Some("Basic bWU6czNjcmV0L0A=");
    setup.load(&[(None, Some(ORDER))]);
    setup.fail("consume -t t -e", "", "schema.registry.ssl.ca.location");

    let ca = directory.path().join("certificate.pem");
    let consume = format!("consume -t t -e -X schema.registry.ssl.ca.location={}", ca.display());
    setup.fail(&consume, "", "401");
    for setting in ["basic.auth.user.info", "schema.registry.basic.auth.user.info"] {
        setup.run(&format!("{consume} -X {setting}=me:s3cret/@"), "");
    }
    let with_login = |login: &str| setup.registry.url.replace("://", &format!("://{login}@"));
    for (arguments, expected) in [
        (format!("{consume} -r {}", with_login("me:s3cret%2F%40")), 0),
        (format!("{consume} -r {}", with_login("me:s3cret/@")), 0),
        (format!("{consume} -X basic.auth.user.info=me:s3cret -r {}", setup.registry.url), 1),
        (format!("{consume} -r {}", with_login("me:s3cret")), 1),
        (format!("{consume} -r ftp://me:s3cret@127.0.0.1"), 2),
        (format!("{consume} -r http://127.0.0.1:s3cret"), 2),
        (
            format!(
                "kcat -X dump -X basic.auth.user.info=me:s3cret -X schema.registry.url={}",
                with_login("me:s3cret")
            ),
            0,
        ),
    ] {
        let output = command(&setup.seeds, &arguments).env("RUST_LOG", "trace").output().unwrap();
        let all = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert_eq!(output.status.code(), Some(expected), "{arguments}");
        let leak = all
            .lines()
            .find(|line| ["s3cret", "bWU6", "Basic"].iter().any(|secret| line.contains(secret)));
        assert_eq!(leak, None, "{arguments}");
    }
}

#[test]
fn kcat_prints_avro_as_its_c_library_does() {
    let setup = Setup::new();
    setup.load(&[(Some(b"k"), Some(ORDER)), (None, Some(SAMPLE)), (Some(ORDER), None)]);
    let order = r#"{"id": 1099511627776, "customer": "Zo\u00EB", "items": ["tea", "jam"], "note": {"string": "ring twice"}}"#;
    let sample = r#"{"ok": true, "count": -2147483648, "ratio": 0.10000000149011612, "reals": [1.0, -0.0, 1e21, 1.4999999999999999e-7, "Infinity"], "price": "\u00FFj", "at": 1700000000000, "tag": "\u0001\u00FF", "state": "DONE", "extra": {"z": {"long": 9223372036854775807}, "a": {"string": "\uD83D\uDE00\n"}, "m": null, "s": {"State": "NEW"}}, "next": null}"#;
    assert_eq!(setup.run("kcat -C -t t -e -s value=avro", ""), format!("{order}\n{sample}\n\n"));
    assert_eq!(
        setup.run("kcat -C -t t -e -o 2 -Z -K : -s key=avro", ""),
        format!("{order}:NULL\n")
    );
    let envelope = setup.run("kcat -C -t t -c 1 -J -s value=avro", "");
    assert!(envelope.contains(&format!(r#""key":"k","payload":{order},"value_schema_id":1}}"#)));
    setup.run("produce -t u --value-schema samples", sample);
    assert_eq!(setup.dump("u")[0], setup.dump("t")[1]);

    setup.fail("kcat -C -t t -e -K : -s avro", "", "offset 0 of t");
    let survived = setup.run("kcat -C -t t -e -E -J -s avro", "");
    assert!(survived.contains(r#""key":null,"key_error":"#) && survived.lines().count() == 3);
    setup.fail("kcat -C -t t -e", "", "-r needs -s avro");
    let (status, _, errors) = attempt(&setup.seeds, "kcat -C -t t -e -s avro", "");
    assert!(status == 1 && errors.contains("-s avro needs -r"), "{errors}");
    let by_setting =
        format!("kcat -C -t t -c 1 -s avro -X schema.registry.url={}", setup.registry.url);
    assert_eq!(run(&setup.seeds, &by_setting, ""), format!("{order}\n"));
}

#[test]
fn what_would_change_in_silence_is_refused_or_named() {
    let setup = Setup::new();
    setup.fail("produce -t t --value-schema users", r#"{"name":1,"name":"a"}"#, "twice");
    let list = "consume -t t -e -r http://u:hush@127.0.0.1:1,u:hush@127.0.0.1:2";
    let (status, _, errors) = attempt(&setup.seeds, list, "");
    assert!(status == 2 && errors.contains("each URL") && !errors.contains("hush"), "{errors}");

    // Field 15, which the schema lacks.
    setup.load(&[(None, Some(&[MONEY, &[15 << 3, 1]].concat()))]);
    let (_, output, errors) =
        attempt(&setup.seeds, &format!("consume -t t -e -r {}", setup.registry.url), "");
    assert!(
        output.contains(MONEY_JSON) && errors.contains("fields that its schema lacks"),
        "{errors}"
    );
}
