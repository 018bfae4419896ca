//! Snappy. Java writes xerial's framing and librdkafka writes one raw block, so both are read.

use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use super::{Algorithm, Fault};
use crate::reader::Reader;

const XERIAL_MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
/// The format's version and its oldest compatible one. Writers disagree on their byte order, so
/// they are not checked.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK: usize = 32 << 10;
/// The densest element is a three-byte copy of 64 bytes.
const MAX_EXPANSION: usize = 22;

#[derive(Default)]
pub(super) struct Snappy(Option<Box<Encoder>>);

impl Algorithm for Snappy {
    fn compress(&mut self, _: Option<i32>, input: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let encoder = self.0.get_or_insert_with(|| Box::new(Encoder::new()));
        out.extend_from_slice(XERIAL_MAGIC);
        out.extend_from_slice(&XERIAL_VERSIONS);
        for block in input.chunks(BLOCK) {
            let start = out.len() + 4;
            out.resize(start + max_compress_len(block.len()), 0);
            let len = encoder.compress(block, &mut out[start..])?;
            out[start - 4..start].copy_from_slice(&(len as u32).to_be_bytes());
            out.truncate(start + len);
        }
        Ok(())
    }

    fn decompress(&mut self, input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
        if !input.starts_with(XERIAL_MAGIC) {
            return block(input, out, limit);
        }
        let mut reader = Reader(input);
        while !reader.0.is_empty() {
            // Streams may be joined end to end, each with its header.
            if reader.0.starts_with(XERIAL_MAGIC) {
                reader.take(XERIAL_MAGIC.len() + XERIAL_VERSIONS.len())?;
                continue;
            }
            let len = reader.i32()? as u32;
            block(reader.take(len as usize)?, out, limit)?;
        }
        Ok(())
    }
}

fn block(input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    let (start, len) = (out.len(), decompress_len(input)?);
    if len > input.len().saturating_mul(MAX_EXPANSION) {
        return Err("a block claims more data than it can hold".into());
    }
    if len > limit - start {
        return Err(Fault::TooLarge);
    }
    out.resize(start + len, 0);
    Decoder::new().decompress(input, &mut out[start..])?;
    Ok(())
}
