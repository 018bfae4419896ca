//! kcat's JSON. Bytes that are not UTF-8 pass as they are, so it is not always valid JSON.

use std::io::{self, Write};

use ottla::{RecordRef, TopicPartition};

use super::field::Field;

pub(super) fn write(
    out: &mut impl Write,
    partition: &TopicPartition,
    record: RecordRef<'_>,
    key: &Field<'_>,
    value: &Field<'_>,
    broker: i32,
) -> io::Result<()> {
    out.write_all(br#"{"topic":"#)?;
    write_string(out, Some(partition.topic().as_bytes()))?;
    write!(out, r#","partition":{},"offset":{}"#, partition.partition(), record.offset())?;
    if record.timestamp() != -1 {
        let kind = if record.has_broker_timestamp() { "logappend" } else { "create" };
        write!(out, r#","tstype":"{kind}","ts":{}"#, record.timestamp())?;
    }
    write!(out, r#","broker":{broker}"#)?;
    // Names and values take turns in one list.
    let mut before = r#","headers":["#;
    for part in record.headers().flat_map(|header| [Some(header.name_bytes()), header.value()]) {
        out.write_all(std::mem::replace(&mut before, ",").as_bytes())?;
        write_string(out, part)?;
    }
    if before == "," {
        out.write_all(b"]")?;
    }
    write_field(out, key, "key", "key_schema_id")?;
    write_field(out, value, "payload", "value_schema_id")?;
    out.write_all(b"}")
}

fn write_field(
    out: &mut impl Write,
    field: &Field<'_>,
    name: &str,
    id_name: &str,
) -> io::Result<()> {
    write!(out, r#","{name}":"#)?;
    match field {
        Field::Plain(bytes) => write_string(out, *bytes),
        Field::Decoded(decoded) => {
            out.write_all(&decoded.json)?;
            write!(out, r#","{id_name}":{}"#, decoded.schema_id)
        }
        Field::Failed(error) => {
            write!(out, r#"null,"{name}_error":"#)?;
            write_string(out, Some(error.to_string().as_bytes()))
        }
    }
}

fn write_string(out: &mut impl Write, bytes: Option<&[u8]>) -> io::Result<()> {
    let Some(mut rest) = bytes else { return out.write_all(b"null") };
    out.write_all(b"\"")?;
    while let Some(at) = rest.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
        out.write_all(&rest[..at])?;
        match rest[at] {
            b'\x08' => out.write_all(br"\b")?,
            b'\x0c' => out.write_all(br"\f")?,
            byte @ (b'\n' | b'\r' | b'\t' | b'"' | b'\\') => {
                write!(out, "{}", byte.escape_ascii())?
            }
            byte => write!(out, r"\u{byte:04X}")?,
        }
        rest = &rest[at + 1..];
    }
    out.write_all(rest)?;
    out.write_all(b"\"")
}
