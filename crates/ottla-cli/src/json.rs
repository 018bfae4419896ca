//! Records as JSON lines, without loss: null stays `null`, and bytes that are not UTF-8 become
//! `{"base64":"…"}`.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ottla::{Header, Record, RecordRef, TopicPartition};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::{Map, Value};

pub(crate) fn write(
    out: &mut impl Write,
    partition: &TopicPartition,
    record: RecordRef<'_>,
) -> io::Result<()> {
    // A topic's name has no characters that need escaping.
    let (topic, partition, offset, timestamp) =
        (partition.topic(), partition.partition(), record.offset(), record.timestamp());
    write!(
        out,
        r#"{{"topic":"{topic}","partition":{partition},"offset":{offset},"timestamp":{timestamp}"#
    )?;
    write_bytes(out, r#","key":"#, record.key())?;
    write_bytes(out, r#","value":"#, record.value())?;
    out.write_all(br#","headers":["#)?;
    for (index, header) in record.headers().enumerate() {
        write_bytes(out, if index == 0 { "[" } else { ",[" }, Some(header.name_bytes()))?;
        write_bytes(out, ",", header.value())?;
        out.write_all(b"]")?;
    }
    out.write_all(b"]}\n")
}

fn write_bytes(out: &mut impl Write, before: &str, bytes: Option<&[u8]>) -> io::Result<()> {
    out.write_all(before.as_bytes())?;
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => out.write_all(b"null"),
        Some((_, Ok(text))) => Ok(serde_json::to_writer(out, text)?),
        Some((bytes, Err(_))) => write!(out, r#"{{"base64":"{}"}}"#, STANDARD.encode(bytes)),
    }
}

/// An object that has no field twice. Otherwise the last would win, and might make a tombstone.
#[derive(Default)]
struct Fields(Map<String, Value>);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("one JSON object on each line")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = entries.next_entry::<String, Value>()? {
            if self.0.insert(name.clone(), value).is_some() {
                return Err(A::Error::custom(format!("it has the field {name:?} twice")));
            }
        }
        Ok(self)
    }
}

/// Fills `record` from a line. Where the line came from (topic, partition, offset) is ignored.
pub(crate) fn read<'a>(line: &[u8], mut record: Record<'a>) -> Result<Record<'a>, String> {
    let flaw = |error: serde_json::Error| {
        let text = error.to_string();
        let (what, column) = (text.split(" at line ").next().unwrap_or_default(), error.column());
        if error.is_data() {
            what.to_owned()
        } else {
            format!("it is not JSON: {what} at column {column}")
        }
    };
    let Fields(fields) = serde_json::from_slice(line).map_err(flaw)?;
    let has_value = fields.contains_key("value");
    for (name, field) in fields {
        record = match (&name[..], field) {
            ("topic" | "partition" | "offset", _)
            | ("key" | "value" | "timestamp" | "headers", Value::Null) => record,
            ("key", key) => record.key(bytes(key, "the key")?),
            ("value", value) => record.value(bytes(value, "the value")?),
            ("timestamp", time) => {
                match time.as_i64().ok_or("the timestamp must be a whole number of milliseconds")? {
                    // This is how Kafka shows a record that has none.
                    -1 => record,
                    millis => record.timestamp(millis),
                }
            }
            ("headers", headers) => {
                record.headers_mut().extend(read_headers(headers)?);
                record
            }
            _ => {
                return Err(format!(
                    "it has the unknown field {name:?}; expected key, value, headers or timestamp"
                ));
            }
        };
    }
    // A tombstone deletes data, so it is never made by an omission.
    if has_value {
        Ok(record)
    } else {
        Err(r#"it has no "value"; write "value":null for a tombstone"#.to_owned())
    }
}

fn read_headers(headers: Value) -> Result<Vec<Header<'static>>, String> {
    let pairs: Vec<(Value, Value)> = serde_json::from_value(headers)
        .map_err(|_| "the headers must be a list of [name, value] pairs")?;
    let headers = pairs.into_iter().map(|(name, value)| {
        let name = bytes(name, "a header's name")?;
        Ok(if value.is_null() {
            Header::null(name)
        } else {
            Header::new(name, bytes(value, "a header's value")?)
        })
    });
    headers.collect()
}

fn bytes(field: Value, what: &str) -> Result<Vec<u8>, String> {
    if let Value::String(text) = field {
        return Ok(text.into_bytes());
    }
    let encoded = field
        .as_object()
        .filter(|object| object.len() == 1)
        .and_then(|object| object.get("base64")?.as_str());
    let encoded =
        encoded.ok_or_else(|| format!(r#"{what} must be a string or {{"base64":"…"}}"#))?;
    STANDARD.decode(encoded).map_err(|error| format!("{what} is not valid base64: {error}"))
}
