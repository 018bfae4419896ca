//! Standard input in whole lines, handed on as soon as they arrive.

use std::io::{self, Read};

use tokio::sync::mpsc;

const READ: usize = 256 << 10;
/// Input without line ends must not take all the memory there is.
const LONGEST_LINE: usize = 256 << 20;

/// Each item is one or more lines. Only the last of all may lack its line end.
pub(crate) fn from_stdin() -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel(2);
    // A thread of its own, since a read from a terminal cannot be cancelled.
    std::thread::spawn(move || {
        if let Err(error) =
            forward(io::stdin().lock(), |lines| sender.blocking_send(Ok(lines)).is_ok())
        {
            let _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

fn forward(mut input: impl Read, mut hand_on: impl FnMut(Vec<u8>) -> bool) -> io::Result<()> {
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
        unfinished.extend_from_slice(whole);
        if !whole.is_empty() && !hand_on(std::mem::take(&mut unfinished)) {
            return Ok(());
        }
        unfinished.extend_from_slice(rest);
        if unfinished.len() > LONGEST_LINE {
            return Err(io::Error::other(format!("it is longer than {LONGEST_LINE} bytes")));
        }
    }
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
