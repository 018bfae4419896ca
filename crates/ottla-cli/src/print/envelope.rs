//! kcat's JSON. Bytes that are not UTF-8 pass as they are, so it is not always valid JSON.

use std::io::{self, Write};

use ottla::{RecordRef, TopicPartition};

pub(super) fn write(
    out: &mut impl Write,
    partition: &TopicPartition,
    record: RecordRef<'_>,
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
    out.write_all(br#","key":"#)?;
    write_string(out, record.key())?;
    out.write_all(br#","payload":"#)?;
    write_string(out, record.value())?;
    out.write_all(b"}")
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
