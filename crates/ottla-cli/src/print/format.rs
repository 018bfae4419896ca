//! The format strings of `-f`.

use std::io::{self, Write};

use ottla::{RecordRef, TopicPartition};

use super::pack::{Pack, Packs};
use crate::schemas::Part;
use crate::terminal::write_escaped;

#[derive(Debug, Clone)]
pub(crate) struct Format(Vec<Piece>);

#[derive(Debug, Clone)]
enum Piece {
    Text(Vec<u8>),
    Topic,
    Partition,
    Offset,
    Key,
    KeyLength,
    Value,
    ValueLength,
    BinaryValueLength,
    Timestamp,
    Headers,
}

/// How keys and values are written.
pub(crate) struct Style {
    /// Whether nothing in them may steer a terminal.
    pub(crate) escapes: bool,
    /// Whether one that is null or empty is `NULL`.
    pub(crate) names_null: bool,
    pub(crate) packs: Packs,
}

impl Format {
    pub(crate) fn parse(format: &str) -> Result<Self, String> {
        Self::parse_with(unescape(format)?.as_bytes(), <[u8]>::to_vec)
    }

    /// `unescape` is given each stretch of text between tokens.
    pub(crate) fn parse_with(
        mut rest: &[u8],
        unescape: impl Fn(&[u8]) -> Vec<u8>,
    ) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while !rest.is_empty() {
            let text = memchr::memchr(b'%', rest).unwrap_or(rest.len());
            let (piece, len) = match rest.get(1) {
                _ if text > 0 => (Piece::Text(unescape(&rest[..text])), text),
                Some(b't') => (Piece::Topic, 2),
                Some(b'p') => (Piece::Partition, 2),
                Some(b'o') => (Piece::Offset, 2),
                Some(b'k') => (Piece::Key, 2),
                Some(b'K') => (Piece::KeyLength, 2),
                Some(b's') => (Piece::Value, 2),
                Some(b'S') => (Piece::ValueLength, 2),
                Some(b'R') => (Piece::BinaryValueLength, 2),
                Some(b'T') => (Piece::Timestamp, 2),
                Some(b'h') => (Piece::Headers, 2),
                Some(b'%') => (Piece::Text(b"%".into()), 2),
                _ => {
                    return Err(
                        "after % comes one of t, p, o, k, K, s, S, R, T, h and %".to_owned()
                    );
                }
            };
            pieces.push(piece);
            rest = &rest[len..];
        }
        Ok(Self(pieces))
    }

    /// Each value and a delimiter, and with a `key_delimiter` the key and that in front.
    pub(crate) fn delimited(key_delimiter: Option<&[u8]>, delimiter: &[u8]) -> Self {
        let key = key_delimiter.into_iter().flat_map(|text| [Piece::Key, Piece::Text(text.into())]);
        Self(key.chain([Piece::Value, Piece::Text(delimiter.into())]).collect())
    }

    /// The text before its first token.
    pub(crate) fn leading_text(&self) -> &[u8] {
        if let Some(Piece::Text(text)) = self.0.first() { text } else { &[] }
    }

    pub(super) fn shows(&self, part: Part) -> bool {
        self.0.iter().any(|piece| {
            matches!((piece, part), (Piece::Key, Part::Key) | (Piece::Value, Part::Value))
        })
    }

    /// `key` and `value` are shown in place of the record's own, but the lengths are the record's.
    /// A null header value prints as `NULL`, and the length of a null key or value as -1, as in kcat.
    #[inline]
    pub(super) fn write(
        &self,
        out: &mut impl Write,
        partition: &TopicPartition,
        record: RecordRef<'_>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        style: &Style,
    ) -> io::Result<()> {
        let length = |field: Option<&[u8]>| field.map_or(-1, |bytes| bytes.len() as i32);
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => out.write_all(text),
            Piece::Topic => out.write_all(partition.topic().as_bytes()),
            Piece::Partition => write!(out, "{}", partition.partition()),
            Piece::Offset => write!(out, "{}", record.offset()),
            Piece::Key => style.write_field(out, key, style.packs.key.as_ref()),
            Piece::KeyLength => write!(out, "{}", length(record.key())),
            Piece::Value => style.write_field(out, value, style.packs.value.as_ref()),
            Piece::ValueLength => write!(out, "{}", length(record.value())),
            Piece::BinaryValueLength => style.write(out, &length(record.value()).to_be_bytes()),
            Piece::Timestamp => write!(out, "{}", record.timestamp()),
            Piece::Headers => record.headers().enumerate().try_for_each(|(index, header)| {
                let parts = [
                    &b","[..index.min(1)],
                    header.name_bytes(),
                    b"=",
                    header.value().unwrap_or(b"NULL"),
                ];
                parts.iter().try_for_each(|part| style.write(out, part))
            }),
        })
    }
}

impl Style {
    #[inline]
    fn write_field(
        &self,
        out: &mut impl Write,
        field: Option<&[u8]>,
        pack: Option<&Pack>,
    ) -> io::Result<()> {
        match (field.unwrap_or_default(), pack) {
            ([], _) => out.write_all(if self.names_null { b"NULL" } else { b"" }),
            (bytes, None) => self.write(out, bytes),
            (bytes, Some(pack)) => {
                let mut text = Vec::new();
                let outcome = pack.write(&mut text, bytes);
                self.write(out, &text).and(outcome)
            }
        }
    }

    #[inline]
    fn write(&self, out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
        if self.escapes { write_escaped(out, bytes, true) } else { out.write_all(bytes) }
    }
}

pub(crate) fn unescape(text: &str) -> Result<String, String> {
    let mut chars = text.chars();
    let unescaped = std::iter::from_fn(|| match chars.next()? {
        '\\' => Some(match chars.next() {
            Some('n') => Ok('\n'),
            Some('r') => Ok('\r'),
            Some('t') => Ok('\t'),
            Some('\\') => Ok('\\'),
            _ => Err(r"after \ comes one of n, r, t and \".to_owned()),
        }),
        plain => Some(Ok(plain)),
    });
    unescaped.collect()
}
