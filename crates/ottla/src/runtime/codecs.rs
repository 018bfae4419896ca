//! Compressing and opening batches, with pooled contexts and pooled output.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use ottla_wire::WireError;
use ottla_wire::batch::{BatchHeader, RecordLayout};
use ottla_wire::compression::{Codec, Contexts};
use parking_lot::Mutex;

use super::{BufferPool, PooledBuffer};

/// How much a batch expands is kept in sixteenths.
const RATIO_UNIT: usize = 16;
const FIRST_GUESS: usize = 4 * RATIO_UNIT;
/// One batch that expands a thousandfold must not have that much set aside for the next.
const HIGHEST_GUESS: usize = 16 * RATIO_UNIT;

pub(crate) struct Codecs {
    /// The codecs' working memory, which is costly to set up. A call takes one set and returns it.
    idle: Mutex<Vec<Contexts>>,
    buffers: Arc<BufferPool>,
    layouts: Arc<BufferPool<RecordLayout>>,
    /// How much the last batch expanded. A buffer of the wrong size costs a copy.
    ratio: AtomicUsize,
}

impl Codecs {
    pub(crate) fn new(buffers: Arc<BufferPool>) -> Self {
        Self { idle: Mutex::default(), buffers, layouts: Arc::default(), ratio: FIRST_GUESS.into() }
    }

    /// Checks the records of an uncompressed body, and gives where each lies.
    pub(crate) fn parse_records(
        &self,
        header: &BatchHeader,
        body: &[u8],
    ) -> Result<PooledBuffer<RecordLayout>, WireError> {
        let empty = self.layouts.take(RecordLayout::most_in(header, body));
        Ok(self.layouts.lend(RecordLayout::parse_all(header, body, empty)?))
    }

    pub(crate) fn compress(
        &self,
        codec: Codec,
        level: Option<i32>,
        input: &[u8],
    ) -> Result<Bytes, WireError> {
        self.run(input.len(), |contexts, out| contexts.compress(codec, level, input, out))
    }

    pub(crate) fn decompress(
        &self,
        codec: Codec,
        input: &[u8],
        limit: usize,
    ) -> Result<Bytes, WireError> {
        let expected_len = input.len().saturating_mul(self.ratio.load(Relaxed)) / RATIO_UNIT;
        let output = self.run(expected_len.min(limit), |contexts, out| {
            contexts.decompress(codec, input, out, limit)
        })?;
        let ratio = output.len().saturating_mul(RATIO_UNIT) / input.len().max(1);
        self.ratio.store(ratio.min(HIGHEST_GUESS), Relaxed);
        Ok(output)
    }

    fn run(
        &self,
        expected_len: usize,
        work: impl FnOnce(&mut Contexts, &mut Vec<u8>) -> Result<(), WireError>,
    ) -> Result<Bytes, WireError> {
        let idle = self.idle.lock().pop();
        let mut contexts = idle.unwrap_or_default();
        let mut out = self.buffers.take(expected_len);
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
