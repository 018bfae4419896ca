//! One record in the chosen layout.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use ottla::{Client, RecordRef, TopicPartition};

use super::envelope;
use super::field::Field;
use super::format::{Format, Style};
use crate::json;
use crate::schemas::{Decoder, Dialect, Error, Part};
use crate::terminal::write_escaped;

pub(crate) enum Layout {
    Text(Format),
    /// A line that `produce --json` reads.
    Json,
    /// kcat's JSON, and what follows each.
    Envelope(Vec<u8>),
}

pub(crate) struct Printer {
    pub(crate) layout: Layout,
    pub(crate) style: Style,
    pub(crate) decoder: Option<Decoder>,
    /// Whether the command goes on past a record that does not decode, as for kcat's `-E`.
    pub(crate) skips_bad_records: bool,
    /// The envelope names each record's broker.
    pub(crate) client: Client,
}

impl Layout {
    /// A part that is not shown need not be decoded.
    pub(crate) fn shows(&self, part: Part) -> bool {
        if let Self::Text(format) = self { format.shows(part) } else { true }
    }
}

impl Printer {
    /// A record that does not decode is an error of the kind `InvalidData`.
    #[inline]
    pub(crate) fn print(
        &mut self,
        out: &mut impl Write,
        partition: &TopicPartition,
        record: RecordRef<'_>,
    ) -> io::Result<()> {
        let undecodable = |kind, why: &dyn Display| {
            let offset = record.offset();
            io::Error::new(kind, format!("cannot decode offset {offset} of {partition}: {why}"))
        };
        let key = self.field(Part::Key, record.key());
        let value = self.field(Part::Value, record.value());
        let mut verdict = Ok(());
        for (part, field) in [(Part::Key, &key), (Part::Value, &value)] {
            let Field::Failed(error) = field else { continue };
            let why = format!("its {}: {error}", part.name());
            // To skip records because the registry is down would lose good ones.
            if let Error::Registry(_) = error {
                return Err(undecodable(ErrorKind::Other, &why));
            }
            verdict = verdict.and(Err(undecodable(ErrorKind::InvalidData, &why)));
        }
        let shows_failures = self.skips_bad_records && matches!(self.layout, Layout::Envelope(_));
        if verdict.is_ok() || shows_failures {
            match self.write(out, partition, record, &key, &value) {
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    return Err(undecodable(ErrorKind::InvalidData, &error));
                }
                written => written?,
            }
        }
        verdict
    }

    #[inline]
    fn field<'a>(&mut self, part: Part, bytes: Option<&'a [u8]>) -> Field<'a> {
        let Some(decoder) = self.decoder.as_mut().filter(|decoder| decoder.decodes(part)) else {
            return Field::Plain(bytes);
        };
        let is_text = matches!(self.layout, Layout::Text(_));
        let is_kcat = decoder.dialect() == Dialect::Kcat;
        match bytes {
            // Among values that are JSON a tombstone is too, so that `produce -r` reads it back.
            None if part == Part::Value && is_text && !is_kcat && !self.style.names_null => {
                Field::Plain(Some(b"null"))
            }
            None => Field::Plain(None),
            Some([]) if is_text && is_kcat => Field::Plain(bytes),
            Some(framed) => match decoder.decode(part, framed) {
                Ok(Some(decoded)) => Field::Decoded(decoded),
                Ok(None) => Field::Plain(bytes),
                Err(error) => Field::Failed(error),
            },
        }
    }

    #[inline]
    fn write(
        &self,
        out: &mut impl Write,
        partition: &TopicPartition,
        record: RecordRef<'_>,
        key: &Field<'_>,
        value: &Field<'_>,
    ) -> io::Result<()> {
        match &self.layout {
            Layout::Text(format) => {
                format.write(out, partition, record, key.text(), value.text(), &self.style)
            }
            // JSON escapes only some of the characters that steer a terminal.
            _ if self.style.escapes => {
                let mut line = Vec::new();
                self.write_json(&mut line, partition, record, key, value)?;
                write_escaped(out, &line, true)
            }
            _ => self.write_json(out, partition, record, key, value),
        }
    }

    fn write_json(
        &self,
        out: &mut impl Write,
        partition: &TopicPartition,
        record: RecordRef<'_>,
        key: &Field<'_>,
        value: &Field<'_>,
    ) -> io::Result<()> {
        let Layout::Envelope(end) = &self.layout else {
            let decoded = self.decoder.is_some().then(|| [key.decoded(), value.decoded()]);
            return json::write(out, partition, record, decoded);
        };
        let layout = self.client.known_partitions(partition.topic());
        let leader = layout.and_then(|layout| layout.leader(partition.partition()));
        envelope::write(out, partition, record, key, value, leader.unwrap_or(-1))?;
        out.write_all(end)
    }
}
