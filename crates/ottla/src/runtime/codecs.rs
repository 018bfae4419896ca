//! Compression with pooled contexts and pooled output.

use std::sync::Arc;

use bytes::Bytes;
use ottla_wire::WireError;
use ottla_wire::compression::{Codec, Contexts};
use parking_lot::Mutex;

use super::BufferPool;

/// A first guess at how much a batch expands.
const TYPICAL_RATIO: usize = 6;

pub(crate) struct Codecs {
    idle: Mutex<Vec<Contexts>>,
    buffers: Arc<BufferPool>,
}

impl Codecs {
    pub(crate) fn new(buffers: Arc<BufferPool>) -> Self {
        Self { idle: Mutex::default(), buffers }
    }

    pub(crate) fn compress(&self, codec: Codec, input: &[u8]) -> Result<Bytes, WireError> {
        self.run(input.len(), |contexts, out| contexts.compress(codec, input, out))
    }

    pub(crate) fn decompress(
        &self,
        codec: Codec,
        input: &[u8],
        limit: usize,
    ) -> Result<Bytes, WireError> {
        let guess = input.len().saturating_mul(TYPICAL_RATIO).min(limit);
        self.run(guess, |contexts, out| contexts.decompress(codec, input, out, limit))
    }

    fn run(
        &self,
        guess: usize,
        work: impl FnOnce(&mut Contexts, &mut Vec<u8>) -> Result<(), WireError>,
    ) -> Result<Bytes, WireError> {
        let idle = self.idle.lock().pop();
        let (mut contexts, mut out) = (idle.unwrap_or_default(), self.buffers.take(guess));
        let result = work(&mut contexts, &mut out);
        self.idle.lock().push(contexts);
        result?;
        // Budgets count lengths, so a result must not hold much more than its length.
        if out.len() < out.capacity() / 2 {
            let mut fitted = self.buffers.take(out.len());
            fitted.extend_from_slice(&out);
            self.buffers.put_back(std::mem::replace(&mut out, fitted));
        }
        Ok(self.buffers.share(out))
    }
}
