//! A message as JSON of bounded depth and size. prost limits depth as it decodes, but starts to
//! count anew inside each `Any`, which is decoded only while it is printed.

use std::io::{self, Write};

use prost_reflect::DynamicMessage;
use serde::Serialize;
use serde_json::ser::Formatter;

use crate::schemas::limits::{MAX_DEPTH, MAX_SIZE, too_deep, too_large};

pub(super) fn to_json(message: &DynamicMessage) -> Result<Vec<u8>, String> {
    let mut serializer = serde_json::Serializer::with_formatter(Buffer(Vec::new()), Depth(0));
    message.serialize(&mut serializer).map_err(|error| error.to_string())?;
    Ok(serializer.into_inner().0)
}

struct Buffer(Vec<u8>);

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_SIZE {
            return Err(io::Error::other(too_large()));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Depth(usize);

impl Depth {
    fn open<W: Write + ?Sized>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH { Err(io::Error::other(too_deep())) } else { out.write_all(bracket) }
    }

    fn close<W: Write + ?Sized>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.0 -= 1;
        out.write_all(bracket)
    }
}

impl Formatter for Depth {
    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }

    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }
}
