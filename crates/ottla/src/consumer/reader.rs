//! Reading from one partition's queue: starting each decoding, and waiting for it.
//!
//! All progress is kept here and not in a future, so every receive is cancel-safe.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::batch::Batch;
use super::buffer::drain::{self, Lease, Taken, Undecoded};
use super::buffer::{ConsumerBuffer, PartitionQueue, receive, retry};
use super::event::Event;
use super::message::Message;
use crate::error::Result;
use crate::fetch::{Decoded, RecordCursor};
use crate::runtime::Runtime;

type Decoding = BoxFuture<'static, Result<(Undecoded, Decoded)>>;

pub(super) struct Reader {
    pub(super) queue: Arc<PartitionQueue>,
    lease: Option<Lease>,
    /// The lock is never taken; it only makes the consumer `Sync`.
    decoding: parking_lot::Mutex<Option<Decoding>>,
}

pub(super) enum Read {
    /// The queue's turn is over after a batch.
    Event(Event),
    Again,
    /// Try again, after the other partitions have had their turn.
    Later,
    /// The queue will say when it has more.
    Nothing,
    /// Only for a queue that has a stream of its own.
    Ended,
}

impl Reader {
    pub(super) fn new(queue: Arc<PartitionQueue>) -> Self {
        Self { queue, lease: None, decoding: Default::default() }
    }

    pub(super) fn is_decoding(&mut self) -> bool {
        self.decoding.get_mut().is_some()
    }

    /// The next decoded record, if there is one and nothing must be said before it.
    #[inline(always)]
    pub(super) fn take_message(&mut self) -> Option<Message> {
        Some(Message { taken: drain::take_record(&self.queue, &mut self.lease)? })
    }

    /// Decoded records come only `as_batch`; otherwise they wait for [`take_message`](Self::take_message).
    pub(super) fn poll_step(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &ConsumerBuffer,
        runtime: &Arc<Runtime>,
        as_batch: bool,
    ) -> Poll<Result<Read>> {
        let queue = &self.queue;
        if let Some(decoding) = self.decoding.get_mut() {
            let outcome = ready!(decoding.poll_unpin(cx));
            *self.decoding.get_mut() = None;
            let (source, decoded) = outcome?;
            drain::on_decoded(queue, source, decoded);
            return Poll::Ready(Ok(Read::Again));
        }
        Poll::Ready(Ok(match drain::take(queue, as_batch, cx.waker()) {
            Taken::Undecoded(source) => {
                *self.decoding.get_mut() =
                    Some(decode(source, runtime, buffer.settings.max_decompressed_size));
                Read::Again
            }
            Taken::CaughtUp { offset, high_watermark } => {
                receive::on_caught_up(buffer, &queue.name);
                let partition = queue.name.clone();
                Read::Event(Event::PartitionCaughtUp { partition, offset, high_watermark })
            }
            Taken::End(offset) => {
                Read::Event(Event::PartitionEnd { partition: queue.name.clone(), offset })
            }
            Taken::Reset(error) => {
                tracing::warn!(%error, "resetting the position");
                Read::Event(Event::PositionReset { partition: queue.name.clone(), cause: error })
            }
            Taken::Abandoned => match retry::take_abandoned(queue, runtime.backoff()) {
                Some(error) => return Poll::Ready(Err(error)),
                None => Read::Again,
            },
            Taken::Failed(error) => return Poll::Ready(Err(error)),
            Taken::Batch(unacked, start) => Read::Event(Event::Batch(Batch::new(unacked, start))),
            Taken::Later => Read::Later,
            Taken::Nothing => Read::Nothing,
            Taken::Ended => Read::Ended,
        }))
    }
}

/// Decodes the first batches of `source`, on another thread if that is heavy work.
fn decode(mut source: Undecoded, runtime: &Arc<Runtime>, size_limit: usize) -> Decoding {
    let shared = runtime.clone();
    runtime.job(source.is_heavy(), move || {
        let decoded = source.decode(&shared.codecs, size_limit);
        let records = RecordCursor::start(&decoded.decoded_batches).left as u64;
        shared.stats.count(|counts| counts.records_read += records);
        (source, decoded)
    })
}
