//! What a leader checks in a batch before it looks at the producer's sequence numbers.

use ottla_wire::ResponseError;
use ottla_wire::batch::{RawBatch, RecordLayout};

use super::body;
use crate::topic_config::TopicConfig;

const NO_TIMESTAMP: i64 = -1;

/// Why a batch was refused. None of it was written.
#[derive(Debug)]
pub(crate) struct Rejection {
    pub(crate) error: ResponseError,
    /// The records at fault, each with its index in the batch and the reason (KIP-467).
    pub(crate) records: Vec<(i32, String)>,
}

impl From<ResponseError> for Rejection {
    fn from(error: ResponseError) -> Self {
        Self { error, records: Vec::new() }
    }
}

/// Checks the one batch of a Produce request.
pub(crate) fn validate<'a>(
    mut bytes: &'a [u8],
    (topic, partition): (&str, i32),
    config: &TopicConfig,
    now_ms: i64,
) -> Result<RawBatch<'a>, Rejection> {
    if bytes.len() as i64 > config.max_message_bytes {
        return Err(ResponseError::MessageTooLarge.into());
    }
    let batch = RawBatch::split_off(&mut bytes).ok().flatten();
    let batch = batch.filter(|batch| batch.verify().is_ok());
    let batch = batch.ok_or(ResponseError::CorruptMessage)?;
    let dense = batch.header.count == batch.header.last_offset_delta.wrapping_add(1);
    let body = body(&batch).ok().filter(|_| dense && bytes.is_empty());
    let body = body.ok_or(ResponseError::InvalidRecord)?;

    let earliest = now_ms.saturating_sub(config.timestamp_before_max_ms);
    let latest = now_ms.saturating_add(config.timestamp_after_max_ms);
    let mut rejection = Rejection::from(ResponseError::InvalidRecord);
    for record in RecordLayout::all(&body) {
        let index = record.offset_delta;
        let timestamp = batch.header.timestamp(record.timestamp_delta);
        let is_early = timestamp < earliest && config.timestamp_before_max_ms != i64::MAX;
        if config.compacts && record.key(&body).is_none() {
            let reason = format!(
                "Compacted topic cannot accept message without key in topic partition {topic}-{partition}"
            );
            rejection.records.push((index, reason));
        } else if timestamp != NO_TIMESTAMP && (is_early || timestamp > latest) {
            let reason = format!(
                "Timestamp {timestamp} of message with offset {index} is out of range. The timestamp should be within [{earliest}, {latest}]"
            );
            rejection.records.push((index, reason));
            // The batch has one code, and a bad timestamp outranks a missing key.
            rejection.error = ResponseError::InvalidTimestamp;
        }
    }
    if rejection.records.is_empty() { Ok(batch) } else { Err(rejection) }
}
