//! Moving the records that were sent before their topic was known into their partitions' batches.
//!
//! `send` never waits for metadata. So a topic's first records go to its *unassigned* buffer, and so
//! do all later ones until that is empty, which keeps them in order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;

use bytes::Bytes;
use ottla_wire::batch::{Attributes, BatchHeader, NewRecord, RecordLayout};

use super::accumulator::{Accumulator, Caller, Placement, partitioner_fault};
use super::delivery::Delivery;
use super::partition_buffer::{PendingRecord, UnsealedBatch};
use super::routes::TopicState;
use crate::producer::report::KeptRecords;

/// For a topic whose partitions are known now. It calls the application's partitioner.
pub(crate) fn assign_partitions(accumulator: &Accumulator, topic: &TopicState) {
    let name = &topic.unassigned.topic;
    topic.is_assigning.store(true, Ordering::SeqCst);
    let mut oldest_open = None;
    while !topic.unassigned.retire_if_empty() {
        let (batches, _) = topic.unassigned.take(|_| true);
        for batch in batches {
            // Records share their batch's deadline, so much younger ones need batches of their own.
            let oldest = oldest_open.get_or_insert(batch.opened);
            if batch.opened > *oldest + accumulator.delivery_timeout / 200 {
                if let Some(route) = accumulator.routes.get(name) {
                    for buffer in &route.partitions {
                        buffer.close_if_opened_by(Some(batch.opened));
                    }
                }
                *oldest = batch.opened;
            }
            assign_batch(accumulator, name, batch);
        }
    }
    topic.awaits_metadata.store(false, Ordering::Release);
    topic.is_assigning.store(false, Ordering::SeqCst);
    accumulator.budget.freed.notify_waiters();
}

fn assign_batch(accumulator: &Accumulator, topic: &str, batch: UnsealedBatch) {
    let Some(mut route) = accumulator.routes.get(topic) else { return };
    let caller =
        Caller::Unassigned { opened: batch.opened, flush_number: batch.completion.flush_number() };
    let body = &batch.memory.bytes[..];
    let header = batch.writer.header(Attributes::default());
    let mut move_on = |layout: RecordLayout, partition, tag| {
        let key = layout.key(body);
        let value = layout.value(body);
        let timestamp = header.timestamp(layout.timestamp_delta);
        let encoded = NewRecord::new(timestamp, key, value, layout.headers(body));
        let record = PendingRecord { encoded, partition, tag, shared_value: None };
        loop {
            if route.is_replaced() {
                route = accumulator.latest_route(topic)?;
            }
            // No `send` is there to pass a partitioner's panic on to, so the record fails instead.
            let append = || accumulator.append_to_topic(&route, key, value, &record, caller);
            let Ok(placement) = catch_unwind(AssertUnwindSafe(append)) else {
                return Err(partitioner_fault(format_args!("panicked")));
            };
            if let Placement::Done(place) = placement? {
                return Ok(Delivery::new(place, timestamp));
            }
        }
    };
    let mut deliveries = Vec::with_capacity(batch.partitions.len());
    let mut start = 0;
    for (index, (layout, &partition)) in RecordLayout::all(body).zip(&batch.partitions).enumerate()
    {
        let tag = batch.tags.get(index).copied().unwrap_or(0);
        let delivery = move_on(layout, partition, tag);
        if let Err(error) = &delivery
            && batch.completion.needs_records()
        {
            let record = KeptRecords {
                topic: topic.into(),
                partition: None,
                header: BatchHeader { count: 1, ..header },
                body: Bytes::copy_from_slice(&body[start..layout.end()]),
                tags: vec![tag],
                _charge: None,
            };
            batch.completion.report_unmoved(record, error);
        }
        deliveries.push(delivery);
        start = layout.end();
    }
    batch.completion.forward(deliveries);
    accumulator.runtime.buffers.put_back(batch.memory.bytes);
}
