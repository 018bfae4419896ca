//! Records as JSON lines, without loss: null stays `null`, and bytes that are not UTF-8 become
//! `{"base64":"…"}`. With a registry, a key or a value that has a schema is JSON itself, and the line
//! names that schema.

use std::collections::BTreeSet;
use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ottla::{Header, Record, RecordRef, TopicPartition};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::schemas::{Decoded, Encoder, Origin, Part, describe_json};

/// A tombstone deletes data, so it is never made by an omission.
const NO_VALUE: &str = r#"it has no "value"; write "value":null for a tombstone"#;

/// With a registry, `decoded` has what became of the key and of the value.
pub(crate) fn write(
    out: &mut impl Write,
    partition: &TopicPartition,
    record: RecordRef<'_>,
    decoded: Option<[Option<&Decoded>; 2]>,
) -> io::Result<()> {
    // A topic's name has no characters that need escaping.
    let (topic, partition, offset, timestamp) =
        (partition.topic(), partition.partition(), record.offset(), record.timestamp());
    write!(
        out,
        r#"{{"topic":"{topic}","partition":{partition},"offset":{offset},"timestamp":{timestamp}"#
    )?;
    if let Some([key, value]) = decoded {
        write_with_schema(out, Part::Key, record.key(), key)?;
        write_with_schema(out, Part::Value, record.value(), value)?;
    } else {
        write_bytes(out, r#","key":"#, record.key())?;
        write_bytes(out, r#","value":"#, record.value())?;
    }
    out.write_all(br#","headers":["#)?;
    for (index, header) in record.headers().enumerate() {
        write_bytes(out, if index == 0 { "[" } else { ",[" }, Some(header.name_bytes()))?;
        write_bytes(out, ",", header.value())?;
        out.write_all(b"]")?;
    }
    out.write_all(b"]}\n")
}

fn write_with_schema(
    out: &mut impl Write,
    part: Part,
    bytes: Option<&[u8]>,
    decoded: Option<&Decoded>,
) -> io::Result<()> {
    let name = part.name();
    write!(out, r#","{name}":"#)?;
    let Some(decoded) = decoded else {
        write_bytes(out, "", bytes)?;
        // Otherwise `produce` would take a plain key for JSON, if its topic has a schema for keys.
        return if bytes.is_some() { write!(out, r#","{name}_schema_id":null"#) } else { Ok(()) };
    };
    out.write_all(&decoded.json)?;
    write!(out, r#","{name}_schema_id":{}"#, decoded.schema_id)?;
    match &decoded.message {
        // A Protobuf name has no characters that need escaping.
        Some(message) => write!(out, r#","{name}_message":"{message}""#),
        None => Ok(()),
    }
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
struct Fields<V>(Vec<(String, V)>);

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Fields<V> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, V: Deserialize<'de>> Visitor<'de> for Fields<V> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("one JSON object on each line")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut names = BTreeSet::new();
        while let Some((name, value)) = entries.next_entry::<String, V>()? {
            if !names.insert(name.clone()) {
                return Err(A::Error::custom(format!("it has the field {name:?} twice")));
            }
            self.0.push((name, value));
        }
        Ok(self)
    }
}

impl<V> Fields<V> {
    fn get(&self, name: &str) -> Option<&V> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    fn take(&mut self, name: &str) -> Option<V> {
        let index = self.0.iter().position(|(known, _)| known == name)?;
        Some(self.0.remove(index).1)
    }
}

/// Fills `record` from a line. Where the line came from (topic, partition, offset) is ignored.
pub(crate) fn read<'a>(line: &[u8], record: Record<'a>) -> Result<Record<'a>, String> {
    let fields: Fields<Value> = serde_json::from_slice(line).map_err(describe_json)?;
    if fields.get("key_schema_id").or(fields.get("value_schema_id")).is_some() {
        return Err("it names a schema, so it needs -r".to_owned());
    }
    let has_value = fields.get("value").is_some();
    let record = fill(record, fields.0)?;
    if has_value { Ok(record) } else { Err(NO_VALUE.to_owned()) }
}

/// The same, where the key and the value may be JSON to encode.
pub(crate) fn read_with_schemas<'a>(
    line: &[u8],
    record: Record<'a>,
    encoder: &mut Encoder,
) -> Result<Record<'a>, String> {
    // The text is kept, because JSON Schema's data is that text, with all the digits of its numbers.
    let mut fields: Fields<&RawValue> = serde_json::from_slice(line).map_err(describe_json)?;
    fields.get("value").ok_or(NO_VALUE)?;
    let key = take_encoded(&mut fields, Part::Key, encoder)?;
    let value = take_encoded(&mut fields, Part::Value, encoder)?;
    let mut others = Vec::new();
    for (name, json) in fields.0 {
        others.push((name, parse(json)?));
    }
    fill(record.optional_key(key).optional_value(value), others)
}

fn take_encoded(
    fields: &mut Fields<&RawValue>,
    part: Part,
    encoder: &mut Encoder,
) -> Result<Option<Vec<u8>>, String> {
    let name = part.name();
    let id = fields.take(&format!("{name}_schema_id"));
    let message = fields.take(&format!("{name}_message"));
    let origin = Origin {
        schema_id: id.map_or(Ok(None), parse).map_err(|why| format!("{name}_schema_id: {why}"))?,
        message: message.map_or(Ok(None), parse).map_err(|why| format!("{name}_message: {why}"))?,
    };
    let is_plain = id.is_some() && origin.schema_id.is_none();
    // Beside an id, null is data that the schema allows, and no tombstone.
    let json = fields.take(name).filter(|json| json.get() != "null" || origin.schema_id.is_some());
    let Some(json) = json else { return Ok(None) };
    let id = if is_plain { None } else { encoder.schema_id(part, &origin)? };
    match id {
        Some(id) => encoder.encode(part, id, &origin, json.get()).map(Some),
        None => bytes(parse(json)?, &format!("the {name}")).map(Some),
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Result<T, String> {
    serde_json::from_str(json.get()).map_err(describe_json)
}

fn fill(mut record: Record<'_>, fields: Vec<(String, Value)>) -> Result<Record<'_>, String> {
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
    Ok(record)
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
