//! Standard input in whole lines, handed on as soon as they arrive.

use std::io::{self, Read};

use tokio::sync::mpsc;

const READ: usize = 256 << 10;
/// The room that a line has beyond its record's bytes: JSON may spend six bytes on each of them.
const LINE_TO_RECORD: usize = 8;

/// Each item is one or more lines. Only the last of all may lack its line end.
///
/// Input without line ends must not take all the memory there is, so a line that is far too long
/// for `largest_record` is an error before it ends.
pub(crate) fn from_stdin(largest_record: usize) -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel(2);
    // A thread of its own, since a read from a terminal cannot be cancelled.
    std::thread::spawn(move || {
        let hand_on = |lines| sender.blocking_send(Ok(lines)).is_ok();
        if let Err(error) = forward(io::stdin().lock(), largest_record, hand_on) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

fn forward(
    mut input: impl Read,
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
        let (whole, rest) = read.split_at(memchr::memrchr(b'\n', read).map_or(0, |end| end + 1));
        append(&mut unfinished, whole)?;
        if !whole.is_empty() && !hand_on(std::mem::take(&mut unfinished)) {
            return Ok(());
        }
        append(&mut unfinished, rest)?;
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

/// The lines of one item, without their LF or CRLF.
pub(crate) fn split(mut lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let line =
            lines.split_off(..memchr::memchr(b'\n', lines).map_or(lines.len(), |end| end + 1))?;
        (!line.is_empty())
            .then(|| line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line))
    })
}
