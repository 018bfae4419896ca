//! Playing the application in unit tests, with no runtime.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord};

use super::drain::{self, Taken, TakenRecord};
use super::{ConsumerBuffer, PartitionQueue};
use crate::consumer::settings::ConsumerSettings;
use crate::error::Result;
use crate::runtime::Codecs;
use crate::types::{Position, TopicPartition};

/// The queue of a partition that a group reads from offset 0.
pub(super) fn queue() -> Arc<PartitionQueue> {
    let settings = ConsumerSettings { group_id: Some("g".into()), ..ConsumerSettings::default() };
    let buffer = ConsumerBuffer::new(settings, false);
    PartitionQueue::new(TopicPartition::new("t", 0), 0, buffer, Position::Offset(0))
}

/// A record batch as a broker would send it, with one record at each of `offsets`.
pub(crate) fn record_batch(offsets: Range<i64>, leader_epoch: i32) -> Bytes {
    let mut writer = BatchWriter::default();
    let mut body = Vec::new();
    for _ in offsets.clone() {
        writer.append(&mut body, &NewRecord::new(0, None, Some(b"value"), [].into_iter()));
    }
    let header =
        BatchHeader { base_offset: offsets.start, leader_epoch, ..writer.header(Attributes(0)) };
    [&header.encode(&body)[..], &body].concat().into()
}

/// Receives and acknowledges up to `count` records, and gives their offsets.
pub(crate) fn receive_and_ack(queue: &Arc<PartitionQueue>, count: usize) -> Vec<i64> {
    let mut offsets = Vec::new();
    while offsets.len() < count
        && let Some(record) = receive(queue).unwrap()
    {
        offsets.push(record.record().offset());
        record.ack();
    }
    offsets
}

/// The next record, decoded in place. Events are passed over.
pub(crate) fn receive(queue: &Arc<PartitionQueue>) -> Result<Option<TakenRecord>> {
    loop {
        if let Some(record) = drain::take_record(queue, &mut None) {
            return Ok(Some(record));
        }
        match drain::take(queue, false, Waker::noop()) {
            Taken::Undecoded(mut source) => {
                let codecs = Codecs::new(Default::default());
                let decoded = source.decode(&codecs, 1 << 20);
                drain::on_decoded(queue, source, decoded);
            }
            Taken::Failed(error) => return Err(error),
            Taken::CaughtUp { .. } | Taken::Later | Taken::Reset(_) => {}
            _ => return Ok(None),
        }
    }
}
