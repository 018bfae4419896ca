//! The format strings of `consume -f`.

use std::io::{self, Write};

use ottla::{RecordRef, TopicPartition};

use crate::terminal::write_escaped;

#[derive(Debug, Clone)]
pub(crate) struct Format(Vec<Piece>);

#[derive(Debug, Clone)]
enum Piece {
    Text(String),
    Topic,
    Partition,
    Offset,
    Key,
    Value,
    Timestamp,
    Headers,
}

impl Format {
    pub(crate) fn parse(format: &str) -> Result<Self, String> {
        let (mut pieces, format) = (Vec::new(), unescape(format)?);
        let mut rest = &format[..];
        while let Some((text, after)) = rest.split_once('%') {
            let mut chars = after.chars();
            let field = match chars.next() {
                Some('t') => Piece::Topic,
                Some('p') => Piece::Partition,
                Some('o') => Piece::Offset,
                Some('k') => Piece::Key,
                Some('s') => Piece::Value,
                Some('T') => Piece::Timestamp,
                Some('h') => Piece::Headers,
                Some('%') => Piece::Text("%".to_owned()),
                _ => return Err("after % comes one of t, p, o, k, s, T, h and %".to_owned()),
            };
            pieces.extend([Piece::Text(text.to_owned()), field]);
            rest = chars.as_str();
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(Self(pieces))
    }

    /// A null key or value prints as nothing, and a null header value as `NULL`, as in kcat.
    pub(crate) fn write<W: Write>(
        &self,
        out: &mut W,
        partition: &TopicPartition,
        record: RecordRef<'_>,
        escapes: bool,
    ) -> io::Result<()> {
        let data = |out: &mut W, bytes: &[u8]| {
            if escapes { write_escaped(out, bytes, true) } else { out.write_all(bytes) }
        };
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => out.write_all(text.as_bytes()),
            Piece::Topic => out.write_all(partition.topic().as_bytes()),
            Piece::Partition => write!(out, "{}", partition.partition()),
            Piece::Offset => write!(out, "{}", record.offset()),
            Piece::Key => data(out, record.key().unwrap_or_default()),
            Piece::Value => data(out, record.value().unwrap_or_default()),
            Piece::Timestamp => write!(out, "{}", record.timestamp()),
            Piece::Headers => record.headers().enumerate().try_for_each(|(index, header)| {
                let parts = [
                    &b","[..index.min(1)],
                    header.name_bytes(),
                    b"=",
                    header.value().unwrap_or(b"NULL"),
                ];
                parts.iter().try_for_each(|part| data(out, part))
            }),
        })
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
