//! Input in whole lines, handed on as soon as they arrive. Any delimiter may end a line.

use std::io::{self, Read};

use ottla::Record;
use tokio::sync::mpsc;

const READ: usize = 256 << 10;
/// The room that a line has beyond its record's bytes: JSON may spend six bytes on each of them.
const LINE_TO_RECORD: usize = 8;

/// Each item is one or more lines. Only the last of all may lack its line end.
///
/// Input without line ends must not take all the memory there is, so a line that is far too long
/// for `largest_record` is an error before it ends.
pub(crate) fn read(
    input: impl Read + Send + 'static,
    delimiter: Vec<u8>,
    largest_record: usize,
) -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel(2);
    // A thread of its own, since a read from a terminal cannot be cancelled.
    std::thread::spawn(move || {
        let hand_on = |lines| sender.blocking_send(Ok(lines)).is_ok();
        if let Err(error) = forward(input, &delimiter, largest_record, hand_on) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

fn forward(
    mut input: impl Read,
    delimiter: &[u8],
    largest_record: usize,
    mut hand_on: impl FnMut(Vec<u8>) -> bool,
) -> io::Result<()> {
    let longest_line = largest_record.saturating_mul(LINE_TO_RECORD).max(READ);
    let (mut buffer, mut unfinished) = (vec![0; READ], Vec::new());
    loop {
        let read = match input.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => &buffer[..read?],
        };
        if read.is_empty() {
            hand_on(unfinished);
            return Ok(());
        }
        // A delimiter may have begun at the end of the last read.
        let from = unfinished.len().saturating_sub(delimiter.len() - 1);
        append(&mut unfinished, read)?;
        let last = match delimiter {
            [byte] => memchr::memrchr(*byte, &unfinished[from..]),
            _ => memchr::memmem::find_iter(&unfinished[from..], delimiter).last(),
        };
        if let Some(last) = last {
            let rest = unfinished.split_off(from + last + delimiter.len());
            if !hand_on(std::mem::replace(&mut unfinished, rest)) {
                return Ok(());
            }
        }
        if unfinished.len() > longest_line {
            return Err(io::Error::other(format!(
                "it is longer than {longest_line} bytes, \
                 far beyond the producer's max.request.size of {largest_record}"
            )));
        }
    }
}

/// A failure to allocate would otherwise abort the process, with earlier lines still unsent.
fn append(line: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    if line.try_reserve(bytes.len()).is_err() {
        let length = line.len();
        return Err(io::Error::other(format!(
            "there is no memory for more than its first {length} bytes"
        )));
    }
    line.extend_from_slice(bytes);
    Ok(())
}

/// The lines of one item, without their delimiters.
pub(crate) fn split<'a>(
    mut lines: &'a [u8],
    delimiter: &'a [u8],
) -> impl Iterator<Item = &'a [u8]> {
    let finder = memchr::memmem::Finder::new(delimiter);
    std::iter::from_fn(move || {
        let end = match delimiter {
            _ if lines.is_empty() => return None,
            [byte] => memchr::memchr(*byte, lines),
            _ => finder.find(lines),
        };
        let line = &lines[..end.unwrap_or(lines.len())];
        lines = lines.get(line.len() + delimiter.len()..).unwrap_or_default();
        Some(line)
    })
}

/// How a line becomes a record's key and value.
pub(crate) struct Fields<'a> {
    pub(crate) key_delimiter: Option<&'a [u8]>,
    /// For a line that has no key of its own.
    pub(crate) default_key: Option<&'a [u8]>,
    /// Whether an empty key or value beside the key delimiter is null.
    pub(crate) is_empty_null: bool,
}

impl<'a> Fields<'a> {
    #[inline]
    pub(crate) fn fill(&self, record: Record<'a>, line: &'a [u8]) -> Record<'a> {
        self.fill_after(record, line, 0)
    }

    /// The same, where the key delimiter does not count in the first `skip` bytes.
    #[inline]
    pub(crate) fn fill_after(&self, record: Record<'a>, line: &'a [u8], skip: usize) -> Record<'a> {
        let found = self
            .key_delimiter
            .and_then(|delimiter| Some((skip + find(&line[skip..], delimiter)?, delimiter.len())));
        let Some((at, len)) = found else {
            return record.optional_key(self.default_key).value(line);
        };
        let field =
            |bytes: &'a [u8]| Some(bytes).filter(|bytes| !(self.is_empty_null && bytes.is_empty()));
        record
            .optional_key(field(&line[..at]).or(self.default_key))
            .optional_value(field(&line[at + len..]))
    }
}

/// To set up a search for several bytes takes longer than to find one.
#[inline]
fn find(line: &[u8], delimiter: &[u8]) -> Option<usize> {
    match delimiter {
        [byte] => memchr::memchr(*byte, line),
        _ => memchr::memmem::find(line, delimiter),
    }
}
