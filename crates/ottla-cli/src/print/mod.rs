//! Records as text, for `consume` and for kcat's mode.

mod envelope;
mod format;
mod pack;

use std::io::{self, Write};

pub(crate) use format::{Format, Style, unescape};
use ottla::{Client, RecordRef, TopicPartition};
pub(crate) use pack::Packs;

use crate::json;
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
    /// The envelope names each record's broker.
    pub(crate) client: Client,
}

impl Printer {
    /// A record that does not unpack is an error of the kind `InvalidData`.
    #[inline]
    pub(crate) fn print(
        &self,
        out: &mut impl Write,
        partition: &TopicPartition,
        record: RecordRef<'_>,
    ) -> io::Result<()> {
        match &self.layout {
            Layout::Text(format) => {
                format.write(out, partition, record, &self.style).map_err(|error| {
                    let kind = error.kind();
                    if kind != io::ErrorKind::InvalidData {
                        return error;
                    }
                    io::Error::new(
                        kind,
                        format!("cannot decode offset {} of {partition}: {error}", record.offset()),
                    )
                })
            }
            // JSON escapes only some of the characters that steer a terminal.
            _ if self.style.escapes => {
                let mut line = Vec::new();
                self.print_json(&mut line, partition, record)?;
                write_escaped(out, &line, true)
            }
            _ => self.print_json(out, partition, record),
        }
    }

    fn print_json(
        &self,
        out: &mut impl Write,
        partition: &TopicPartition,
        record: RecordRef<'_>,
    ) -> io::Result<()> {
        let Layout::Envelope(end) = &self.layout else {
            return json::write(out, partition, record);
        };
        let layout = self.client.known_partitions(partition.topic());
        let leader = layout.and_then(|layout| layout.leader(partition.partition()));
        envelope::write(out, partition, record, leader.unwrap_or(-1))?;
        out.write_all(end)
    }
}
