//! What a consumer adds to its client's health and metrics.

use std::collections::BTreeMap;

use super::buffer::{ConsumerBuffer, inspect, retry};
use crate::cluster::{Health, HealthSource};
use crate::stats::{Gauge, Metrics};
use crate::types::TopicPartition;

impl HealthSource for ConsumerBuffer {
    fn add_to(&self, health: &mut Health) {
        let status = self.status();
        let queues = self.queues();
        health.trouble = status
            .last_error
            .or_else(|| queues.iter().find_map(|queue| inspect::halted_by(queue)))
            .or_else(|| queues.iter().find_map(|queue| retry::dropped_repeatedly(queue)));
        health.group = status.group;
        health.leaderless = status.leaderless;
        let waiting = queues.iter().filter_map(|queue| inspect::oldest_waiting(queue));
        health.oldest_waiting = waiting.min_by_key(|record| record.since);
    }
}

impl Gauge for ConsumerBuffer {
    fn add_to(&self, metrics: &mut Metrics) {
        metrics.consumer_buffer_bytes += self.budget.used();
        let group = self.settings.group_id.as_deref().unwrap_or_default();
        for queue in self.queues() {
            metrics.pushed.assigned_partitions += u64::from(self.is_member());
            let partitions = &mut metrics.topic_mut(queue.name.topic()).partitions;
            inspect::add_metrics(&queue, partitions.entry(queue.name.partition).or_default());
            add_lag(&mut metrics.lag, group, &queue.name, inspect::lag(&queue));
            if self.settings.keeps_offsets() {
                add_lag(
                    &mut metrics.committed_lag,
                    group,
                    &queue.name,
                    inspect::committed_lag(&queue),
                );
            }
        }
    }
}

/// Where two consumers of one client read the same partition for one group, the larger lag counts.
fn add_lag(
    lags: &mut BTreeMap<(String, TopicPartition), i64>,
    group: &str,
    partition: &TopicPartition,
    lag: Option<i64>,
) {
    if let Some(lag) = lag {
        let largest = lags.entry((group.to_owned(), partition.clone())).or_default();
        *largest = lag.max(*largest);
    }
}
