//! zstd, through `zrip`'s one-shot contexts. Java's frames state no content size, and a batch may
//! hold several frames.

use zrip::{CompressContext, DecompressContext, DecompressError};

use super::{Algorithm, Fault};

/// The default of the C library and of the Java client.
const DEFAULT_LEVEL: i32 = 3;

#[derive(Default)]
pub(super) struct Zstd {
    encoder: Option<(i32, Box<CompressContext>)>,
    decoder: Option<DecompressContext>,
}

impl Algorithm for Zstd {
    fn compress(
        &mut self,
        level: Option<i32>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        // To the C library, 0 is the default.
        let level = level.filter(|level| *level != 0).unwrap_or(DEFAULT_LEVEL);
        let level = level.clamp(zrip::MIN_LEVEL, zrip::MAX_LEVEL);
        self.encoder.take_if(|(last_level, _)| *last_level != level);
        let (_, encoder) = match &mut self.encoder {
            Some(encoder) => encoder,
            empty => empty.insert((level, Box::new(CompressContext::new(level)?))),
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
