//! A delivered record that belongs to no consumer.

use std::sync::Arc;

use bytes::Bytes;

use super::ack::Unacked;
use super::consumer_buffer::ConsumerBuffer;
use super::drain::TakenRecord;
use super::fill;
use super::prefetch::Chunk;
use super::queue::PartitionQueue;
use crate::consumer::settings::ConsumerSettings;
use crate::fetch::{Fetched, RecordCursor};
use crate::runtime::Codecs;
use crate::types::{Position, TopicPartition};

/// The record at `offset` of an uncompressed `batch`. Its queue is closed, so no answer has any effect.
pub(crate) fn take_record(name: TopicPartition, offset: i64, batch: Bytes) -> Option<TakenRecord> {
    let (mut fetched, _) = Fetched::new(batch, offset, Vec::new());
    let decoded = fetched.decode_some(offset, &Codecs::new(Arc::default()), usize::MAX);
    let mut cursor = RecordCursor::start(&decoded.decoded_batches);
    let (index, _) = cursor.advance(&decoded.decoded_batches)?;

    let buffer = ConsumerBuffer::new(ConsumerSettings::default(), false);
    let queue = PartitionQueue::new(name, 0, buffer, Position::Offset(offset));
    let claim = queue.lock().deliver(offset..offset + 1);
    fill::close(&queue);
    let chunk = Chunk {
        queue,
        decoded_batches: decoded.decoded_batches,
        first_offset: offset,
        next_offset: decoded.next_offset,
        weight: decoded.weight,
        wire_bytes: decoded.wire_bytes,
    };
    Some(TakenRecord::new(Unacked::new(Arc::new(chunk), claim), index))
}
