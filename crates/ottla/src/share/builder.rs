//! Configuring and starting a share consumer.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::handle::ShareConsumer;
use super::settings::ShareSettings;
use crate::cluster::Cluster;
use crate::error::{Error, Result, check_name};
use crate::types::{Gather, check_topic_name};

/// Configures a [`ShareConsumer`]. It comes from
/// [`Client::share_consumer`](crate::Client::share_consumer).
#[derive(Clone)]
#[must_use]
pub struct ShareConsumerBuilder {
    cluster: Cluster,
    settings: ShareSettings,
}

impl ShareConsumerBuilder {
    pub(crate) fn new(cluster: Cluster, settings: ShareSettings) -> Self {
        Self { cluster, settings }
    }

    /// The share group. No consumer group may have the same name.
    #[doc(alias = "group.id")]
    pub fn group(mut self, id: impl AsRef<str>) -> Self {
        self.settings.group_id = Some(id.as_ref().into());
        self
    }

    /// The most records to take from a broker at once. They must all be answered before their
    /// lock ends. The default is 500. Kafka 4.1 rounds it up to whole batches.
    #[doc(alias = "max.poll.records")]
    pub fn max_records(mut self, records: usize) -> Self {
        self.settings.max_records = records;
        self
    }

    /// Renews each record's lock until it is answered (KIP-1222), for up to `limit` after it is received.
    /// One that waits to be received is kept as long. By default only `process` does that, for an hour.
    /// It needs Kafka 4.2, and on 4.1 a receive says so once a lock is due.
    #[doc(alias = "share.renew.locks.ms")]
    pub fn renew_locks(mut self, limit: Duration) -> Self {
        self.settings.renew_for = Some(limit);
        self
    }

    /// How long a broker may hold a fetch when it has no records, and so how long answers may wait
    /// behind one. The default is 500 ms.
    #[doc(alias = "fetch.max.wait.ms")]
    pub fn fetch_max_wait(mut self, wait: Duration) -> Self {
        self.settings.max_wait = wait;
        self
    }

    /// How far one batch may expand before it counts as corrupt. The default is 128 MiB.
    #[doc(alias = "max.decompressed.bytes")]
    pub fn max_decompressed_size(mut self, bytes: usize) -> Self {
        self.settings.max_decompressed_size = bytes;
        self
    }

    /// How long closing may take. The default is 30 s.
    #[doc(alias = "close.timeout.ms")]
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close_timeout = timeout;
        self
    }

    /// Joins the group, and starts reading these topics. A new group starts at their ends, unless
    /// its setting `share.auto.offset.reset` on the cluster says otherwise.
    ///
    /// # Errors
    ///
    /// If there is no group or no topic, a name is not valid, or a setting is out of range.
    pub fn subscribe(
        self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<ShareConsumer> {
        let settings = self.settings;
        let group = settings.group_id.clone();
        let group = group.ok_or_else(|| Error::invalid("a share consumer needs a group"))?;
        check_name("a group id", &group)?;
        settings.validate()?;
        let topics: BTreeSet<Arc<str>> =
            topics.into_iter().map(|topic| topic.as_ref().into()).gather();
        for topic in &topics {
            check_topic_name(topic).map_err(Error::invalid)?;
        }
        if topics.is_empty() {
            return Err(Error::invalid("a share consumer needs a topic"));
        }
        Ok(ShareConsumer::start(self.cluster, settings, group, topics))
    }
}

impl fmt::Debug for ShareConsumerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareConsumerBuilder").field("settings", &self.settings).finish()
    }
}
