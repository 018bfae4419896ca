//! zstd, through `zrip`'s one-shot contexts. Java's frames state no content size, and a batch may
//! hold several frames.

use zrip::{CompressContext, DecompressContext, DecompressError};

use super::{Algorithm, Fault};

/// The default of the C library and of the Java client.
const LEVEL: i32 = 3;

#[derive(Default)]
pub(super) struct Zstd {
    encoder: Option<Box<CompressContext>>,
    decoder: Option<DecompressContext>,
}

impl Algorithm for Zstd {
    fn compress(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            empty => empty.insert(Box::new(CompressContext::new(LEVEL)?)),
        };
        out.extend_from_slice(&encoder.compress(input)?);
        Ok(())
    }

    fn decompress(&mut self, input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
        match self.decoder.get_or_insert_default().decompress_into_with_limit(input, out, limit) {
            Ok(_) => Ok(()),
            Err(DecompressError::OutputTooSmall) => Err(Fault::TooLarge),
            Err(other) => Err(other.into()),
        }
    }
}
